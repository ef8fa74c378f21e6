"""`explain` says what real calls do, and changes nothing."""

import collections
import copy
import dataclasses
import functools
import logging
import random
import time
import types

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.spatial
import scipy.special
from support import LARGE, same, values

import fuseops
from fuseops import fuse

pytestmark = pytest.mark.breaks

STEPS = 0


@dataclasses.dataclass(slots=True)
class Layer:
    w: np.ndarray
    history: collections.deque


class Model:
    built = 0

    def __init__(self):
        self.layer, self.rng = Layer(np.ones(LARGE), collections.deque()), np.random.default_rng(0)
        self.ticks, self.frame, self.counts = iter(range(99)), pd.DataFrame({"a": [1.0, 2]}), collections.Counter()

    def state(self):
        parts = self.layer.w, list(self.layer.history), self.rng.bit_generator.state, self.frame.to_numpy()
        shared = STEPS, Model.built, np.random.get_state()[1:3], random.getstate()
        return copy.deepcopy((*parts, *shared, dict(self.counts), self.ticks.__length_hint__(), sorted(vars(self))))

    def step(self, x):
        global STEPS
        STEPS += 1
        Model.built += 1
        self.layer.w -= x * self.rng.random() + np.random.rand() + time.thread_time() + next(self.ticks)
        self.layer.history.append(self.layer.w.max())
        self.layer.w = self.layer.w + fuseops.random.normal(self.rng, LARGE)
        self.frame["b"] = self.frame["a"] * 2
        self.counts["steps"] += 1
        self.extra = 1
        x *= 2
        return self.layer.w * 2


def untraced(model, x):
    locals()
    return model.step(x)


def after_giving_up(model, x):
    model.kept = [x]
    x += 1
    return model.step(x)


@pytest.mark.parametrize(
    "function", [Model.step, untraced, after_giving_up, lambda m, x: (x.dtype.type(x), m.step(x))[1]]
)
def test_state_is_left_as_it_was(function):
    model, x = Model(), values(LARGE)
    before, weights, frame = model.state(), model.layer.w, model.frame
    plan = fuse(function).explain(model, x)
    same((model.state(), x), (before, values(LARGE)))
    assert model.layer.w is weights and model.frame is frame and plan.outputs == [((LARGE,), np.float64)]


def test_captured_state_is_left_as_it_was_when_the_call_raises():
    weights, calls = np.ones(LARGE), 0

    def step(x):
        nonlocal calls, weights
        calls += 1
        weights -= x
        print(weights[0])
        raise KeyError

    with pytest.raises(KeyError):
        fuse(step).explain(np.ones(LARGE))
    assert calls == 0 and (weights == 1).all()


def test_no_output_is_written(tmp_path, capsys, caplog):
    def checkpoint(x, path):
        print("saving")
        logging.getLogger("run").warning("saving")
        np.save(path, x * 2)
        return x + 1

    def report(x, path):
        y = np.sort(x * 2, kind="heapsort")
        with open(path, "w") as file:
            file.write(str(y[0]))

    path = str(tmp_path / "x.npy")
    assert len(fuse(checkpoint).explain(values(9), path).kernels) == 2
    assert "explain stops here" in fuse(report).explain(values(9), path).breaks[-1].reason
    assert fuse(lambda x: checkpoint(x.dtype.type(x), path)).explain(values(9)).is_plain
    assert not list(tmp_path.iterdir()) and not capsys.readouterr().out and not caplog.records


def test_a_generator_is_not_advanced():
    batches = (np.full(3, n) for n in range(2))
    plan = fuse(lambda x: x * 2 + next(batches)).explain(values(3))
    assert "explain stops here" in plan.breaks[-1].reason and next(batches)[0] == 0


def test_keys_caches_shapes_and_callbacks_are_left_as_they_were():
    rng, seen = np.random.default_rng(0), []
    table = functools.cache(lambda n: rng.random(n))

    def step(x):
        scratch = table(len(x))
        scratch += x + fuseops.random.normal(rng, 4)
        x.shape = 2, 2
        return scipy.optimize.brentq(lambda t: seen.append(t) or t - 0.5, 0, 1)

    fuse(step).explain(x := values(4))
    assert (x.shape, seen, table.cache_info().currsize) == ((4,), [], 0)
    assert rng.random() == np.random.default_rng(0).random()


def test_arguments_that_overlap_still_do():
    def step(p, g):
        p -= g

    x = values(100)
    assert not fuse(step).explain(x[:50], x[50:]).breaks
    assert "overlap" in fuse(step).explain(x[1:], x[:-1]).breaks[0].reason
    assert "overlap" in fuse(lambda p: step(p, x[:-1])).explain(x[1:]).breaks[0].reason
    same(x, values(100))


def by_element(x):
    for index in range(1, len(x)):
        x[index] = max({x[index], x[index - 1]})  # a set keeps the loop from compiling


@pytest.mark.defaults
@pytest.mark.parametrize(
    ("function", "size", "way"),
    [
        (lambda x, box: x * 2, 9, "replayed"),
        (lambda x, box: np.sort(x, kind="heapsort") * 2, 9, "replayed"),
        (lambda x, box: setattr(box, "y", x * 2), 9, "replayed"),
        (lambda x, box: (time.thread_time(), x * 2), LARGE, "traced"),
        (lambda x, box: (time.thread_time(), x * 2), 9, "plain"),
        (lambda x, box: by_element(x), 3000, "plain"),
        (lambda x, box: lambda: x, LARGE, "plain"),
    ],
)
def test_it_says_how_calls_run(function, size, way):
    fused, args = fuse(function), (values(size), types.SimpleNamespace())
    plan = fused.explain(*args)
    assert fused.stats() == (0, 0, 0)
    for _ in range(3):
        fused(*args)
    assert getattr(fused.stats(), way) >= 2
    last_line = {"replayed": "later calls replay", "traced": "not replayed", "plain": "plain NumPy"}[way]
    assert last_line in str(plan).splitlines()[-1] and bool(plan.kernels) == (way != "plain")


@pytest.mark.defaults
def test_it_says_when_branches_have_kept_changing():
    fused = fuse(lambda x: x * len(range(int(x[0]))))
    assert fused.explain(np.ones(LARGE)).not_replayed is None
    for n in range(1, 5):
        fused(np.full(LARGE, float(n)))
    assert "keep changing" in fused.explain(np.ones(LARGE)).not_replayed


def test_a_repeated_break_is_listed_once_with_what_to_change():
    plan = fuse(lambda x: [float(each) for each in x * 2]).explain(values(50))
    assert len(plan.breaks) == 50 and str(plan).count("float()") == 1 and ", 50 times\n    Keep the" in str(plan)


def test_a_break_inside_a_library_is_at_the_users_line():
    plan = fuse(lambda x: scipy.spatial.distance.sqeuclidean(x, x, abs(x))).explain(values(50))
    assert {each.filename for each in plan.breaks} == {__file__}


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: np.linalg.eigvals(np.outer(x, x)), "np.linalg.eigvals"),
        (lambda x: (x * 2).byteswap(), ".byteswap()"),
        (lambda x: scipy.special.struve(1, x, signature="dd->d"), "scipy.special.struve()"),
        (lambda x: np.hypot.reduceat(x, [0, 2]), "np.hypot.reduceat"),
        (lambda x: x.astype(object) * 2, "`*`"),
    ],
)
def test_functions_are_named_as_users_spell_them(function, name):
    assert fuse(function).explain(values(9)).breaks[-1].reason.startswith(name)


def test_a_notebook_gets_escaped_html():
    shown = fuse(lambda x: np.isin(x, [1]) < 2).explain(values(9))._repr_html_()
    assert "&lt;lambda&gt;" in shown and shown.count("<details>") == 1 and "np.isin is not fused" in shown


@pytest.mark.breaks("uses locals")
def test_a_function_that_cannot_be_copied_is_not_traced_again():
    fused, x = fuseops.fuse(lambda x: locals()["x"].max()), np.arange(300_000.0)
    assert [fused(x), fused(x)] == [299_999, 299_999] and fused.stats() == (0, 0, 2)
    assert "uses locals()" in fused.explain(x).breaks[0].reason

"""Whether a call uses kernels or plain NumPy follows from the call alone, and `stats` and `explain` say which."""

import copy
import math
import sys
import types

import numpy as np
import pytest
import scipy.spatial
from support import LARGE, same, same_story, values

import fuseops
from fuseops import fuse

pytestmark = [pytest.mark.defaults, pytest.mark.breaks]


class Chaos:
    def __init__(self, n):
        self.x, self.steps = np.linspace(0, 6, n), 0

    def step(self):
        self.steps += 1
        self.x = self.x + 3 * np.sin(self.x) + np.tanh(self.x - self.x.mean())


@pytest.mark.parametrize(("size", "stats"), [(1000, (89, 1, 0)), (LARGE, (89, 1, 0))])
def test_a_chaotic_simulation_repeats(size, stats):
    step, runs = fuse(Chaos.step), [Chaos(size) for _ in range(3)]
    for run in runs:
        for _ in range(30):
            step(run)
    same([run.x for run in runs[1:]], [runs[0].x] * 2)
    assert step.stats() == stats and step.explain(runs[0]).is_plain == bool(stats[2])


DATA = types.SimpleNamespace(rows=values(LARGE))
LOG = []


def noted(x):
    LOG.insert(0, 1)
    return np.tanh(x).sum()


def newton(x):
    for _ in range(30):
        if abs(step := np.tanh(x) / 2).max() <= 1e-3:
            break
        x = x - step
    return x


def solve(x):
    x += 1
    return noted(x) if x.sum() > 0 else x


def sample(n):
    return noted(np.random.default_rng(0).random((n, 3)))


def grid(n):
    LOG.insert(0, 1)
    return np.tanh(np.ones((n, n))).sum()


@pytest.mark.parametrize(
    ("function", "little", "much"),
    [
        (noted, values(10), values(LARGE)),
        (newton, values(10), values(LARGE)),
        (solve, values(10), values(LARGE)),
        (lambda box: noted(box["x"][0]), {"x": [values(10)]}, {"x": [values(LARGE)]}),
        (sample, 10, LARGE),
        (grid, 10, 500),
    ],
)
def test_the_order_of_calls_changes_no_bit(function, little, much, traces):
    fused, alone = fuse(function), [fuse(function)(copy.deepcopy(x)) for x in (little, much)]
    same(alone[0], function(copy.deepcopy(little)))
    traces.clear()
    for index in (0, 0, 1, 0, 1, 1, 0):
        same(fused(copy.deepcopy((little, much)[index])), alone[index])
    stats = fused.stats()
    assert stats.plain == 4 and len(traces) == 1 + stats.traced


class Trainer:
    def __init__(self):
        self.rows, self.w, self.rng, self.i = values(LARGE, 2), np.zeros(2), np.random.default_rng(0), 0

    def batch(self):
        self.w = self.w + self.rows[self.rng.integers(0, LARGE, 32)].mean(0)

    def forced(self):
        self.w = self.w * 0.5 + self.rows[self.i]
        self.i += 1

    def metropolis(self):
        proposal = self.w + self.rng.normal(size=2)
        if np.log(self.rng.random()) < np.exp(-proposal).sum():
            self.w = proposal


@pytest.mark.parametrize(("name", "stats"), [("batch", (19, 1, 0)), ("forced", (18, 2, 0)), ("metropolis", (19, 1, 0))])
def test_small_work_beside_a_large_array_is_replayed(name, stats, traces):
    mine, theirs, fused = Trainer(), Trainer(), fuse(getattr(Trainer, name))
    for _ in range(20):
        fused(mine), getattr(theirs, name)()
    same(mine.w, theirs.w, rtol=1e-13)
    assert fused.stats() == stats and len(traces) == stats[1]


def test_a_counter_is_no_size():
    chaos, step = Chaos(10), fuse(lambda chaos: LOG.insert(0, 1) or chaos.step())
    chaos.steps = 10**6
    step(chaos)
    assert step.stats() == (0, 0, 1)


def test_a_large_array_that_is_read_later_counts():
    fused = fuse(lambda k: LOG.insert(0, 1) or (DATA.rows * k).max())
    assert fused(2.0) == DATA.rows.max() * 2 and fused.stats() == (0, 1, 0)


def softplus(x):
    return np.log(1 + np.exp(x))


def in_two_lines(x):
    LOG.insert(0, 1)
    p = 1 / (1 + np.exp(x))
    return -np.log(p)


def negative_log(p):
    return -np.log(p)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: LOG.insert(0, 1) or softplus(x),
        in_two_lines,
        lambda x: LOG.insert(0, 1) or negative_log(1 / (1 + np.exp(x))),
        lambda x: LOG.insert(0, 1) or next(np.log1p(e) for e in [np.exp(x)]),
    ],
)
def test_a_rewrite_that_comes_after_an_effect_fires_on_every_call(function):
    fused = fuse(function)
    assert [fused(np.array([800.0]))[0] for _ in range(6)] == [800] * 6


def test_a_library_function_is_traced_or_not_whatever_came_before():
    x, fused = values(LARGE), fuse(lambda x, w: scipy.spatial.distance.sqeuclidean(x, -x, w))
    fresh = fused.explain(x, None)
    fused(x.astype(object)[:250_000], None)
    assert fresh.kernels and fused.explain(x, None) == fresh


def test_a_replay_of_large_arrays_does_not_serve_a_call_that_would_be_plain():
    def settle(x):
        for _ in range(1100):
            x = (lambda: np.tanh(x) + 0.5)()
        return x

    fused = fuse(settle)
    fused(values(5)), fused(values(1))
    assert fused.stats() == (0, 1, 1)


def test_changing_shapes_are_never_left_to_numpy():
    fused = fuse(lambda x: x - x[0])
    for n in range(400, 100, -1):
        same(fused(np.arange(n)), np.arange(n))
    assert fused.stats() == (298, 2, 0)


def test_errstate_is_replayed_under_the_same_settings():
    fused = fuse(lambda x: 1 / (x - 1))
    for _ in range(2):
        with np.errstate(divide="raise"):
            same(fused(np.zeros(3)), -np.ones(3))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        fused(np.ones(3))
    assert fused(np.ones(3))[0] == np.inf and fused.stats().replayed == 1


def sweep(lattice, rng, log):
    n = len(lattice)
    for _ in range(n * n):
        i, j = rng.integers(0, n, 2)
        if rng.random() < 0.5 + lattice[i, j] * lattice[i - 1, j] / 4:
            lattice[i, j] *= -1
        log.append([int(i), int(j)])


def distance(a, b):
    return sum(abs(p - q) for p, q in zip(a, b, strict=True))


def pairs(points, x):
    return x * sum(distance(a, b) for a in points for b in points)


def growing(n, box, x):
    box.rows = rows = []
    for index in range(n):
        rows.append([index, x[0]])
        box.last = distance((index, 1), (2, 3))
    return x * len(rows)


def python_calls(function, *args):
    """The work of a call, counted so that no other process can disturb it."""
    count = 0

    def note(frame, event, arg):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (sweep, lambda n: (np.ones((int(n**0.5),) * 2), np.random.default_rng(0), [])),
        (lambda *args: LOG.insert(0, 1) or pairs(*args), lambda n: ([(i, 1.5) for i in range(int(n**0.5))], DATA.rows)),
        (growing, lambda n: (n, types.SimpleNamespace(), DATA.rows)),
    ],
)
def test_a_first_call_is_linear_in_its_work(function, arguments, monkeypatch):
    monkeypatch.setattr(fuseops.trace.replay.budget, "PLAIN_ELEMENTS", 0)
    monkeypatch.setattr(fuseops.trace.journal.shared, "FIRST_ALLOWANCE", 0)
    short, long = (python_calls(fuse(function), *arguments(n)) for n in (225, 900))
    assert long < 5 * short


def test_tracing_plain_python_is_bounded(traces):
    fused, points = fuse(pairs), [(i, 1.5) for i in range(120)]
    want = pairs(points, DATA.rows[:9])
    for _ in range(2):
        same(fused(points, DATA.rows[:9]), want)
    assert fused.stats() == (0, 0, 2) and len(traces) == 1
    same(fused(points, DATA.rows)[:9], want)
    assert "steps of Python" in fused.explain(points, DATA.rows).breaks[0].reason


def inverse(k):
    return 1 / k


def divides(x, k):
    try:
        return x * inverse(k)
    except ZeroDivisionError as error:
        return x + len(str(error))


def takes_a_root(x, k):
    try:
        return x * math.sqrt(x.max() * k - 0.001)  # from Python 3.14 the error gives the number
    except ValueError:
        return x * 2


def gathers(x, k):
    try:
        return x[np.arange(3) + 9 * k] * 2
    except IndexError:
        return -x


@pytest.mark.parametrize("function", [divides, takes_a_root, gathers])
def test_an_exception_that_some_calls_catch_is_not_traced_each_time(function, traces):
    fused = fuse(function)
    for seed in range(8):
        same(fused(x := values(8, seed=seed) ** 2, seed % 2), function(x, seed % 2))
    assert len(traces) == 2


def test_a_small_population_is_left_to_numpy_and_a_large_one_is_not(traces):
    def step(box, rng):
        alive = box.x[rng.random(len(box.x)) > 0.1]
        box.x = np.append(alive * 0.5, rng.random(rng.poisson(2)))

    def story(wrap):
        fused, box, rng = wrap(step), types.SimpleNamespace(x=values(20)), np.random.default_rng(0)
        for _ in range(50):
            fused(box, rng)
        assert fused is step or (fused.stats() == (0, 0, 50) and len(traces) == 1)
        box.x = np.append(box.x, values(2000))
        fused(box, rng)
        assert fused is step or fused.stats() == (0, 1, 50)
        return box.x

    same_story(story)

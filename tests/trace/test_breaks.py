"""What cannot be fused still gives NumPy's result, with NumPy's side effects, in NumPy's order."""

import dataclasses
import functools
import importlib
import types

import numpy as np
import pytest
from support import LARGE, agrees, agrees_across_breaks, same, values

import fuseops

pytestmark = pytest.mark.breaks

TOTAL = 0


def sorts_its_argument(x):
    before = x * 2
    x[1:] += x[:-1]
    x.sort(kind="heapsort")
    x *= 3
    return before + x, x


def writes_through_a_foreign_view(x):
    y = x + 1
    z = y.view()[::2]
    y *= 2
    z += 1
    return y + 1, z * 2


def masks(x):
    y, picked = np.zeros_like(x), np.sqrt(x[x > 0])
    y[x > 0] = picked
    picked += len(picked)
    return y + 1, picked, np.concatenate([x[x < 0] * 2, x])


def reshapes_in_place(x):
    y = x * 2
    y.shape = (2, -1)
    return y + np.arange(2)[:, None]


def converts_behind_our_back(x):
    y = x * 2
    x.dtype.type(x)[0] = 100
    return y + x


def uses_ufunc_options(x):
    y = np.add(x, 1, order="C")
    np.multiply(y, 2, out=y, where=x > 0)
    return np.subtract.accumulate(y) - 1


def matches(x):
    match [x * 2]:
        case [y]:
            return y + 1


CASES = {
    "a statistic": (lambda x: (x - np.quantile(x * 2, 0.5, method="inverted_cdf")) / np.std(x), "quantile"),
    "a branch on a value": (lambda x: x * 2 if x[0] > 0 else x * 3, "bool"),
    "a list of arrays": (lambda x: np.lexsort([x * 2, x + 1]) * 3, "lexsort"),
    "complex numbers": (lambda x: (x * 1j + 1).max().imag * 2, "complex"),
    "time spans": (lambda x: (x * 9).astype("m8[s]").astype("f8") + x, "timedelta64"),
    "a callback": (lambda x: np.apply_along_axis(lambda row: row * x[0], 0, x + 1) * 2, "apply_along_axis"),
    "text": (lambda x: f"{(x * 2)[0]:.3f} {x[:2] + 1}", "format"),
    "flags": (lambda x: x * (x + 1).flags.owndata, "flags"),
    "a write by NumPy": (sorts_its_argument, "sort"),
    "a write through NumPy's view": (writes_through_a_foreign_view, "view"),
    "picked elements": (masks, "mask"),
    "a new shape": (reshapes_in_place, "assignment"),
    "a hidden conversion": (converts_behind_our_back, "NumPy"),
    "ufunc options": (uses_ufunc_options, "np.add"),
    "a match statement": (matches, "pattern"),
    "eval": (lambda x: eval("x * 2"), "eval"),
}


@pytest.mark.parametrize("name", CASES)
def test_break(name):
    function, word = CASES[name]
    assert word in agrees_across_breaks(function, values(LARGE), rtol=1e-9).breaks[0].reason
    with pytest.raises(fuseops.FusionError, match=word):
        fuseops.fuse(function, strict=True)(values(10))


def test_fusion_resumes_after_a_break():
    plan = agrees_across_breaks(lambda x: np.sort(x * 2 + 1, kind="heapsort") * 3 - x, values(LARGE))
    assert [kernel.operations for kernel in plan.kernels] == [["multiply", "add"], ["multiply", "subtract"]]


class Tagged(np.ndarray):
    pass


@pytest.mark.parametrize(
    "x",
    [
        np.ma.masked_less(values(9), 0),
        values(9).view(Tagged),
        values(9).astype(object),
        values(9).astype(np.longdouble),
        np.arange(9).astype("m8[s]"),
        [1.0, 2.0],
        2.5,
    ],
    ids=repr,
)
def test_other_kinds_of_input(x):
    function = lambda x, y: (x * 2 + x, -y * 2, np.abs(x), np.where(y[:1] > 0, x, x))
    fused = fuseops.fuse(function)
    for _ in range(2):
        got, want = fused(x, values(9)), function(x, values(9))
        same(got, want)
        same(np.ma.getmaskarray(got[0]), np.ma.getmaskarray(want[0]))


def test_strict_cannot_be_caught_by_the_function():
    def stubborn(x):
        try:
            return np.sort(x, kind="heapsort")
        except Exception:
            return x

    with pytest.raises(fuseops.FusionError, match=r"test_breaks.py:\d+: np.sort"):
        fuseops.fuse(stubborn, strict=True)(values(9))


def test_stores_to_the_outside_hold_real_values_and_happen_once():
    log, box, last = [], types.SimpleNamespace(), None

    def remember(x, k):
        global TOTAL
        nonlocal last
        TOTAL += k
        log.append({"y": x * 2})
        box.y, last = x * 3, x * 4
        return x + TOTAL

    fused, x, start = fuseops.fuse(remember), values(LARGE), TOTAL
    for call in (1, 2, 3):
        same(fused(x, 1), x + (start + call))
        same((log[-1], box.y, last, TOTAL, len(log)), ({"y": x * 2}, x * 3, x * 4, start + call, call))


def test_bookkeeping_is_no_break(capsys):
    calls, log, box = 0, [], types.SimpleNamespace()

    def counted(x):
        nonlocal calls
        y = x * 2
        calls += 1
        log.append(calls)
        box.calls = calls
        print("call", calls)
        return y + calls

    fused = fuseops.fuse(counted, strict=True)
    for call in (1, 2):
        same(fused(np.ones(3)), np.full(3, 2.0 + call))
    assert (calls, log, box.calls, capsys.readouterr().out) == (2, [1, 2], 2, "call 1\ncall 2\n")


def test_untraced_code_sees_and_changes_state_in_order():
    x, gain = np.ones(LARGE), 1.0

    def refills():
        nonlocal gain
        while True:
            x[:] += 1
            gain *= 2
            yield

    loader = refills()

    def step(x):
        y = x * gain
        next(loader)
        return y + x * gain

    fused = fuseops.fuse(step)
    assert [fused(x)[0] for _ in range(2)] == [1 * 1 + 2 * 2, 2 * 2 + 3 * 4]


def test_a_list_that_is_shared_with_the_outside_stays_shared():
    box = types.SimpleNamespace()

    def share(x):
        items = [x * 2]
        box.items = items
        items.append(x * 3)
        items[0][0] = 7
        return items

    result = fuseops.fuse(share)(np.ones(2))
    assert result is box.items
    same(result, [np.array([7.0, 2.0]), np.full(2, 3.0)])


def test_returned_objects_closures_and_generators():
    @dataclasses.dataclass
    class Result:
        y: np.ndarray

    x = values(9)
    same(fuseops.fuse(lambda x: Result(x * 2))(x).y, x * 2)
    same(fuseops.fuse(lambda x: lambda: x * 2)(x)(), x * 2)
    same(list(fuseops.fuse(lambda x: (x * k for k in (1, 2)))(x)), [x, x * 2])


def test_impure_reads_are_never_replayed():
    importlib.import_module("scipy.stats")  # whose objects are then looked for

    class Clock:
        ticks = 0

        def __getattr__(self, name):
            self.ticks += 1
            return self.ticks

        @functools.cached_property
        def start(self):
            return self.now

    clock, rng = Clock(), np.random.default_rng(0)
    fused, x = fuseops.fuse(lambda x: (x + clock.now + clock.start, x + rng.random())), np.zeros(LARGE)
    results = [fused(x) for _ in range(3)]
    assert [ticked[0] for ticked, _ in results] == [1 + 2, 3 + 2, 4 + 2]
    assert [drawn[0] for _, drawn in results] == list(np.random.default_rng(0).random(3))


def test_a_loop_over_elements_is_left_to_numpy():
    def running_maximum(x):
        best, out = x[0], []
        for value in x:
            best = value if value > best else best
            out.append(best)
        return np.array(out)

    plan = agrees_across_breaks(running_maximum, values(5000))
    assert len(plan.breaks) <= 201


def test_an_op_on_masked_elements_is_no_break():
    agrees(lambda x: fuseops.scalar.absolute(x[x < 0]).max(), values(100), kernels=1)

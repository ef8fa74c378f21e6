"""Writes and masks fuse, happen once and in NumPy's order, and allocate no more than they must."""

import contextlib
import types

import numpy as np
import pytest
from support import LARGE, does_the_same, peak_bytes, same, values

import fuseops
from fuseops import nn


def adam(p, g, m, v, rate=1e-3):
    m *= 0.9
    m += 0.1 * g
    v[...] = 0.999 * v + 0.001 * g * g
    p -= rate * m / (np.sqrt(v) + 1e-8)


def srgb(x):
    y, low = np.empty_like(x), x < 0.5
    y[low] = x[low] / 12.92
    y[~low] = ((x[~low] + 0.055) / 1.055) ** 2
    return y


def helper_with_masks(t):
    t = np.asarray(t)
    out = np.zeros_like(t)
    out[t > 1] = np.sqrt(t[t > 1])
    t *= 2
    return out + np.where(t > 0.5, t, 3)


def nested_masks(x):
    x[x > 0] = helper_with_masks(x[x > 0])
    x[x < -1] += 5


def masked_rows(x):
    size = abs(x).max(1)
    x[size > 1] /= size[size > 1, None]
    x[:, x[0] > 0] = 0
    x[size < 1, 0] = -1


def with_out(x):
    y = np.ones(x.shape, "f4")
    np.multiply(x, 2, y, where=x > 0)
    np.divmod(x, 0.3, out=(x, y))
    np.negative(x[0], out=y[1:])
    return y


def centres(x):
    x -= x.max(1, keepdims=True)
    x /= x.min(1, keepdims=True)


def swaps_rows(x):
    x[[0, 2]] = x[[2, 0]]
    x[1], x[3] = x[3] * 1, x[1]


CASES = {
    "masks": (srgb, 1),
    "masks in a helper": (nested_masks, 1),
    "masked rows": (masked_rows, None),
    "reductions of picked elements": (lambda x: (x[x > 0].max(), np.any(x[x < 0] < -9), np.min(-x[x > 1])), None),
    "out and where": (with_out, None),
    "a row program in place": (centres, 1),
    "swaps": (swaps_rows, None),
    "an nn operation with out": (lambda x: nn.relu(x[1:], out=x[:-1]) + 1, None),
}


@pytest.mark.parametrize("target", ["cpu", "vectorize"])
@pytest.mark.parametrize("shape", [(5, 3), (700, 501)])
@pytest.mark.parametrize("name", CASES)
@pytest.mark.breaks("to out=")
def test_fuses(name, shape, target):
    does_the_same(CASES[name][0], values(*shape), kernels=CASES[name][1], target=target)


def test_an_optimiser_step_is_one_kernel_that_allocates_nothing_at_any_size(traces):
    fused = does_the_same(adam, *(abs(values(99, seed=seed)) for seed in range(4)), kernels=1)
    traces.clear()
    assert peak_bytes(fused, *(abs(values(LARGE, seed=seed)) for seed in range(4))) < 10_000
    assert not traces


def test_state_in_attributes_and_items_replays(traces):
    def step(self, grads):
        self.momentum *= 0.5
        for name, grad in grads.items():
            self.momentum += grad
            self.weights[name] -= self.momentum

    fused, grads = fuseops.fuse(step, strict=True), {"a": values(9), "b": values(9, seed=1)}
    mine, theirs = (types.SimpleNamespace(momentum=np.ones(9), weights={n: np.ones(9) for n in grads}) for _ in "12")
    for _ in range(3):
        fused(mine, grads), step(theirs, grads)
    same(vars(mine), vars(theirs))
    assert len(traces) == 1


@pytest.mark.breaks("may overlap another")
def test_overlap_is_checked_on_every_call():
    def step(p, g):
        p -= 0.5 * g
        return g + 1

    fused, n = fuseops.fuse(step, strict=True), 5000
    for first, second in [(0, n), (1, 0), (0, n), (0, 0), (0, 1), (n, 0)]:
        mine, theirs = values(2 * n), values(2 * n)
        same(*(f(x[first : first + n], x[second : second + n]) for f, x in ((fused, mine), (step, theirs))))
        same(mine, theirs)
    mine, theirs = values(n), values(n)
    same((fused(mine, mine), mine), (step(theirs, theirs), theirs))


def test_an_array_met_after_the_write_sees_it():
    def f(x, holder):
        x += 1
        return holder.view * 2

    x = values(50)
    want = (x[::2] + 1) * 2
    same(fuseops.fuse(f, strict=True)(x, types.SimpleNamespace(view=x[::2])), want)


def test_a_small_overlapping_write_to_a_large_array_is_small():
    def shift(x):
        x[1:4] = x[:3] * 2
        return x[2:6] + 1

    assert peak_bytes(does_the_same(shift, values(LARGE)), values(LARGE)) < 2000


def raises_on_a_value(x, i):
    x += 1
    if x[i].sum() > -99:
        raise ValueError
    x += 1


def raises_on_an_index(x, i):
    x += 1
    x[i * 1000]
    x += 1


def raises_on_a_shape(x, i):
    x *= 2
    x[:3] += x[:4]


def raises_on_a_singular_matrix(x, i):
    x += 1
    np.linalg.solve(x[:4].reshape(2, 2) * 0, i[:2])
    x += 1


@pytest.mark.parametrize("size", [10, 3 * LARGE])
@pytest.mark.parametrize("talks", [False, True])
@pytest.mark.parametrize(
    "body", [raises_on_a_value, raises_on_an_index, raises_on_a_shape, raises_on_a_singular_matrix]
)
def test_an_exception_leaves_what_numpy_would(body, talks, size):
    def function(x, i):
        if talks:
            print()
        body(x, i)

    fused, i = fuseops.fuse(function), np.array([0, 1, -1]) * (size // 10)
    with contextlib.suppress(ValueError):
        fused(values(size), i * 0)  # which may leave a replay
    mine, theirs = values(size), values(size)
    with pytest.raises(Exception) as want:
        function(theirs, i)
    with pytest.raises(want.type):
        fused(mine, i)
    same(mine, theirs)


def test_read_only_arrays_are_refused_even_by_a_replay():
    def double(x):
        x *= 2

    fused, x = fuseops.fuse(double), values(8)
    fused(x)
    x.flags.writeable = False
    for function in (fused, fuseops.fuse(lambda x: double(np.broadcast_to(x + 1, (1, 8))))):
        with pytest.raises(ValueError, match="read-only"):
            function(x)
    same(x, values(8) * 2)


def test_faults_in_elements_that_a_mask_hides_do_not_count():
    def f(n, table):
        y = np.zeros_like(n)
        y[n >= 0] = 2 ** n[n >= 0]
        np.power(3, n, out=y, where=n > 50)
        y[abs(n) < 5] = table[n[abs(n) < 5]]
        return y

    does_the_same(f, values(500, dtype="i8"), np.arange(5))


def test_the_largest_of_no_picked_elements_is_an_error():
    fused = fuseops.fuse(lambda x: x[x > 0].max())
    fused(values(9))
    with pytest.raises(ValueError, match="zero-size"):
        fused(-abs(values(9)))


def test_a_mask_that_changed_is_not_the_same_mask():
    def f(x):
        mask = x > 0
        picked = x[mask] * 2
        mask[...] = mask[::-1]
        x[mask] = picked

    does_the_same(f, values(100))


@pytest.mark.breaks
def test_a_check_on_values_is_replayed_and_still_raises(traces):
    def f(x, y):
        if np.any(x < 0) or float(y.max()) > 100:
            raise ValueError("out of range")
        y += np.sqrt(x)

    fused, x, y = fuseops.fuse(f), np.full(99, 4.0), np.zeros(99)
    for _ in range(3):
        fused(x, y)
    assert len(traces) == 1
    x[-1] = -1
    with pytest.raises(ValueError, match="out of range"):
        fused(x, y)
    same(y, np.full(99, 6.0))


@pytest.mark.breaks
def test_breaks_whose_results_keep_changing_stay_right():
    function = lambda x: np.union1d(np.round(x, 1), [0]) * int(x.argmax()) + (1 if x[0] > 0 else 2)
    fused = fuseops.fuse(function)
    for seed in [0, 0, 1, 0, 2, 3, 3, 1, 4, 0]:
        same(fused(values(50, seed=seed)), function(values(50, seed=seed)))


def sets_a_shape(x):
    y = x * 2
    views = y[::2], x[1:]
    y.shape = x.shape = (2, 2)
    views[0][...] += 100
    return y, views[1] * 1


def writes_through_its_base(x):
    x.base[...] += 1
    return 1 if x.base.sum() > 9 else 0


def overflows_in_place(x):
    with np.errstate(over="raise"):
        np.multiply(x, 1e308, x)


def exits(x):
    x += 1
    raise SystemExit


def with_loud_pieces(x):
    return np.piecewise(x, [x > 100, x < 2], [lambda v: v / v.max(), lambda v: x.put(3, x[3] + 1) or v])


def stores_a_sum(x, dtype="i1"):
    out = np.zeros(2, dtype)
    out[0] = (x * 30).sum()
    x += 1
    return out


@pytest.mark.parametrize(
    "function",
    [
        *(sets_a_shape, writes_through_its_base, overflows_in_place, exits, with_loud_pieces, stores_a_sum),
        lambda x: stores_a_sum(x / 100, "u1"),
        lambda x: stores_a_sum(x * np.nan, "i8"),
        lambda x: np.put(x, [0, 9], x[0] + 1),
        lambda x: x.reshape(2, 2).__setitem__(0, [[1, 2]]),
    ],
)
@np.errstate(all="ignore")
@pytest.mark.breaks
def test_each_effect_happens_once(function):
    def outcome(function, x):
        try:
            return function(x[:])
        except BaseException as error:
            return type(error).__name__

    fused, mine, theirs = fuseops.fuse(function), np.arange(4.0), np.arange(4.0)
    for _ in range(4):
        same((outcome(fused, mine), mine), (outcome(function, theirs), theirs))


@pytest.mark.parametrize("view", [np.s_[1:-1, 1:-1], np.s_[::2], np.s_[:, ::2]])
@pytest.mark.parametrize("total", [lambda x: np.cumsum(x, 1), lambda x: np.cumsum(x, 0, out=x), lambda x: x.prod(0)])
def test_a_running_total_after_an_overlapping_write_to_an_array_with_gaps(view, total):
    def step(x):
        x[1:] += x[:-1]
        return total(x)

    fused, mine, theirs = fuseops.fuse(step, strict=True), values(40, 600), values(40, 600)
    for _ in range(2):
        same((fused(mine[view]), mine), (step(theirs[view]), theirs), rtol=1e-12)

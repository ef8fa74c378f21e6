"""One trace serves every size, and gives the bits that a trace for just that size would."""

import copy
import time

import numpy as np
import pytest
import size_support
from size_support import check
from support import same, values

import fuseops
from fuseops import nn, targets, variants

W, KEYS = values(12, 20), values(2, 400, 8)
SIZES = [40, 41, 57, 70, 129, 130, 300]


def table(n):
    return (values(n, 12, seed=n),)


def series(n):
    return (values(n, seed=n),)


def attend(q, keys, t):
    return nn.softmax(q @ keys[:, :t].mT / np.sqrt(q.shape[-1])) @ keys[:, :t]


def store(cache, key, t):
    cache[:, t] = key
    return cache[:, : t + 1].sum(1)


def smooth(u):
    u[1:-1, 1:-1] = u[2:, 1:-1] + u[1:-1, :-2]


def halve(x):
    x[1:] /= 2
    return x.sum() if x.max() < 99 else None


def average(x):
    total, y = 0.0, np.empty_like(x)
    for i in range(len(x)):
        y[i] = total = 0.9 * total + x[i]
    return y


CASES = {
    "a sum and a length": (lambda x: np.sum(x * x) / len(x), table),
    "slices": (lambda x: (x[1:] - x[:-1]) * x[0], table),
    "a mean": (lambda x: x - x.mean(), series),
    "a product": (lambda x: nn.softmax(x @ W), table),
    "sizes in the result": (lambda x: (len(x), x.shape, x[len(x) // 2 :], x.reshape(len(x), 3, 4)), table),
    "a window that an integer sets": (lambda t: KEYS[0, t - 20 : t].sum(), lambda t: (t,)),
    "a cache and a position": (attend, lambda t: (values(2, 1, 8), KEYS, t)),
    "a cache that is written": (store, lambda t: (KEYS, values(2, 8), t)),
    "a cache that is joined": (lambda k: np.concatenate([k, k[:, :1]], 1), lambda t: (KEYS[:, :t].copy(),)),
    "two extents": (smooth, lambda n: (values(n, 500 - n),)),
    "a new array": (lambda n: np.arange(n) + np.ones((2, n)), lambda n: (n,)),
    "a stack of cross products": (lambda x: np.stack([np.cross(x[:, :3], x[0, 3:6]), x[:, 6:9]], -1), table),
    "halves": (lambda x: [each * 2 for each in (*np.split(x, [len(x) // 2]), *np.split(x, 2, 1))], table),
    "a shift that an integer sets": (lambda n: np.roll(KEYS, (1, n), (0, 1)), lambda n: (n,)),
    "padding to a length": (lambda x: np.pad(x, ((0, 500 - len(x)), (1, 1))), table),
    "copies by a count": (lambda n: (np.tile(W[0], n), np.repeat(W, n, 0)), lambda n: (n,)),
    "a gather": (lambda x, i: x[i], lambda n: (values(n), np.arange(n - 9))),
    "a running total": (np.cumsum, series),
    "a gradient": (fuseops.grad(lambda x: np.mean((x[1:] - x[:-1]) ** 2)), series),
    "draws": (
        lambda x, rng: (x + rng.normal(0, 1, x.shape)) * rng.random(len(x))[:, None] + rng.normal(x),
        lambda n: (*table(n), np.random.default_rng(n)),
    ),
    "a draw alone": (lambda n, rng: rng.random(n), lambda n: (n, np.random.default_rng(n))),
    "a write before a branch": (halve, table),
    "a compiled loop": (average, series),
}


@pytest.mark.breaks("bool")
@pytest.mark.parametrize("name", CASES)
def test_a_third_size_needs_no_trace(name):
    function, arguments = CASES[name]
    assert check(function, map(arguments, SIZES)) == (len(SIZES) - 2, 2, 0)


def test_a_split_that_is_uneven_at_some_sizes():
    assert check(lambda x: [each * 2 for each in np.array_split(x, 3)], map(series, range(40, 52))).traced <= 4
    fused = fuseops.fuse(lambda x: np.split(x, 2)[1] * 2)
    fused(values(40)), fused(values(42))
    with pytest.raises(ValueError, match="equal division"):
        fused(values(43))


def test_a_slice_of_a_longer_array_has_strides_of_its_own():
    fused = fuseops.fuse(lambda k: k.sum(1), strict=True)
    for keys in [KEYS[:, :t] for t in SIZES] + [KEYS[:, :t].copy() for t in SIZES] + [KEYS[:, :t, :4] for t in SIZES]:
        same(fused(keys), keys.sum(1), atol=1e-12)
    assert fused.stats().traced == 4


def test_a_new_size_is_not_planned(monkeypatch):
    fused = fuseops.fuse(lambda x: np.sum(x * x))
    for n in (100, 101, 102):
        fused(values(n))
    monkeypatch.setattr(targets, "plan", None)
    for n in range(103, 200):
        same(fused(x := values(n)), np.sum(x * x), rtol=1e-14)
    assert fused.stats().traced == 2


def test_each_size_picks_its_own_strategy(threads):
    """These go from one masked vector to pieces that threads share, and back."""
    threads(2)
    sizes = [50, 51, 2, 7, 8192, 8193, 3000, 40_000, 250_001, 100_003, 64, 8193]
    assert check(lambda x: np.sum(x * x), map(series, sizes)).traced == 2


def test_with_no_credit_each_size_gets_a_plan_but_no_trace(monkeypatch):
    monkeypatch.setattr(variants, "CREDIT", 0)
    variants.compile_template.cache_clear()
    assert check(lambda x: np.sum(x * x), map(series, range(40, 70))).traced == 2


def test_equal_extents_may_come_apart_and_meet_again():
    shapes = [(5, 5), (6, 6), (7, 7), (7, 9), (9, 7), (8, 8), (1, 4), (4, 1), (0, 4), (4, 0), (11, 12), (12, 12)]
    check(lambda x, y: (x[:, None] * y).sum(1) + np.ones(12).sum(), [(values(m), values(n)) for m, n in shapes])


def test_a_size_that_does_not_fit_raises_numpys_error():
    fused = fuseops.fuse(lambda x, y, i: (x + y).sum() * x[i])
    for n in (5, 6, 7):
        fused(values(n), values(n), n - 1)
    with pytest.raises(ValueError, match="broadcast"):
        fused(values(8), values(9), 0)
    for index in (8, -9, 2**70):
        with pytest.raises(IndexError):
            fused(values(8), values(8), index)


def test_a_branch_on_a_size_is_guarded():
    def choose(x):
        return x.sum() if len(x) % 2 and x.shape[0] < 50 else x[-1] * len(f"{x.size}")

    check(choose, map(series, [11, 13, 15, 16, 18, 49, 51, 100, 101, 17, 1]))


def test_the_function_sees_a_size_as_an_int():
    def look(x):
        n = len(x)
        return x.sum(), type(n) is int, isinstance(x.shape[0], int), {n: n - 1}, np.shape(x), x.nbytes

    check(look, map(series, SIZES))


@pytest.mark.breaks("union1d")
def test_sizes_that_follow_from_values_become_symbols_too():
    stats = check(
        lambda x: np.union1d(x[x > 0], [1])[1:].sum() / len(x[x > 0]), [(values(200, seed=seed),) for seed in range(8)]
    )
    assert stats.traced == 2


@pytest.mark.defaults
@pytest.mark.breaks("arrays are small")
def test_small_calls_that_numpy_does_need_no_trace_either(traces):
    def unreplayable(x):
        return (x * x).sum() + 0 * time.thread_time()

    fused = fuseops.fuse(unreplayable)
    for n in SIZES:
        same(fused(x := values(n)), unreplayable(x))
    assert fused.stats().plain == len(SIZES) and len(traces) == 2


class Window:
    def __init__(self):
        self.seen, self.rows, self.count = values(8), np.zeros((9, 3)), 0

    def grow(self, x):
        self.seen = np.append(self.seen, x)
        return self.seen[-1] - self.seen.mean()

    def cycle(self, x):
        self.count += 1
        self.rows[self.count % 9] = x
        return self.rows[: self.count % 5 + 2].sum()


@pytest.mark.defaults
@pytest.mark.parametrize("method", [Window.grow, Window.cycle])
def test_small_state_whose_sizes_change_is_replayed(method):
    mine, theirs, fused = Window(), Window(), fuseops.fuse(method)
    for x in values(30):
        fresh = fuseops.fuse(method)(copy.deepcopy(mine), x)
        same(found := fused(mine, x), method(theirs, x), atol=1e-13)
        same(found, fresh)
    same(vars(mine), vars(theirs))
    assert fused.stats() == (28, 2, 0)


def test_a_frame_may_change_its_length():
    pd = pytest.importorskip("pandas")
    frames = [pd.DataFrame({"a": values(n), "b": values(n, seed=1)}) for n in SIZES]
    fused = fuseops.fuse(function := lambda frame: (frame["a"] * frame["b"]).sum() / len(frame))
    for frame in frames:
        same(fused(frame), function(frame), atol=1e-13)
    assert fused.stats().traced == 2


def test_a_flat_map_takes_any_size_even_if_its_trace_had_symbols():
    fused = fuseops.fuse(lambda x, sign: x * 2 if sign else -x)
    for n, sign in [(5, True), (6, False), (0, False), (1, False), (9, False)]:
        same(fused(x := values(n), sign), x * 2 if sign else -x)
    assert fused.stats().traced == 2


@pytest.mark.breaks("arange", "axis is empty")
@pytest.mark.parametrize("seed", [3, 9, 12, 16])
def test_random_programs_over_random_sizes(seed):
    assert check(size_support.program(seed, 3), size_support.calls(seed, 18)).replayed >= 9

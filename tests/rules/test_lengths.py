"""Arrays whose length depends on values: they take no break, and one trace serves every length."""

import numpy as np
import pytest
from size_support import check
from support import LARGE, THOROUGH, agrees, does_the_same, peak_bytes, same, values

import fuseops


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "?", "c16", *["u1", ">f8", "f2"] * THOROUGH])
def test_compaction_at_each_density(dtype):
    fused = fuseops.fuse(lambda x, chances, p: x[chances < p], strict=True)
    for size in (1, 63, 4097, 70_001):
        x, chances = values(size, dtype=dtype), np.random.default_rng(0).random(size)
        for p in (0.0, 0.001, 0.5, 0.99, 1.0):
            same(fused(x, chances, p), x[chances < p])


def test_the_formula_is_fused_in_and_nothing_else_is_stored():
    function, x = lambda x: np.sqrt(x[x > 2]) * 2, values(LARGE)
    fused = agrees(function, x)
    assert sorted(fused.explain(x).calls) == ["compact", "count", "length"]
    assert peak_bytes(fused, x) < function(x).nbytes + 100_000


def test_one_trace_serves_every_count(threads):
    def function(x, y):
        cut = np.hypot(x, y) > x.std()
        kept = x[cut]
        return kept - kept.mean(), np.diff(y[cut]), len(kept), np.median(kept), np.where(cut)

    threads(3)
    assert check(function, [(values(n, seed=n), values(n)) for n in (40_000, 40_000 + 1, 41_000, 44_444)]).traced == 2
    assert fuseops.fuse(function).explain(values(99), values(99)).calls.count("length") == 1


def test_costly_work_before_a_length_is_done_once():
    def function(a, x):
        y = a @ x
        return y[y > 0], np.flatnonzero(y < 0), y

    a, x = values(50, 40), values(40)
    assert agrees(function, a, x).explain(a, x).calls.count("matmul") == 1


INDEXING = [
    lambda x, a, b: x[a],
    lambda x, a, b: x[:, b],
    lambda x, a, b: x[..., b[:4]] * 2,
    lambda x, a, b: x[a[:, None] & b],
    lambda x, a, b: x[1:, x[0] > 0],
    lambda x, a, b: x[x > 0],
    lambda x, a, b: x[a, 2, np.flatnonzero(a) % 4],
    lambda x, a, b: x[a, :, [0]],
    lambda x, a, b: x[a & ~a],
    lambda x, a, b: (x + 1)[a].mean(axis=0),
    lambda x, a, b: np.compress(b[:5], x, 1),
    lambda x, a, b: x.compress(a),
    lambda x, a, b: np.extract(x < 0, x),
    lambda x, a, b: np.argwhere(x > 1),
    lambda x, a, b: np.nonzero(np.round(x)),
    lambda x, a, b: x[np.where(x[..., 0] < 0)],
]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("function", INDEXING)
def test_masks_on_any_axis(function, order):
    x = np.array(values(5, 6, 4), order=order)
    does_the_same(function, x, values(5, dtype="?"), values(6, dtype="?"), rtol=1e-12)


def test_assignment():
    def function(x, y, m):
        x[m] = np.arange(np.flatnonzero(m).size)
        x[:, m[0]] = x[:, m[0]] * 2
        x[m[:, 0], 1:] += 1
        np.place(y, m, [7, 8, 9])
        np.place(y.T, ~m, y[0] * 2)
        y[y > 8] = x[y > 8][::-1]

    does_the_same(function, values(6, 7), values(6, 7, dtype="f4"), values(6, 7, dtype="?"))


def test_a_write_before_a_length_waits_and_one_after_it_shows():
    def function(x, v):
        x += v
        first = x[x > 0]
        kept = first[::2]
        x[:9] = 1
        return kept, x[x > 0], np.bincount((x > 1) + 1)

    stats = check(function, [(values(999, seed=seed), values(999)) for seed in range(6)])
    assert stats == (4, 2, 0)


@pytest.mark.breaks("shuffle")
def test_a_count_is_not_kept_past_untraced_code():
    def function(x, holder):
        before = np.flatnonzero(x[:20] > 0).size
        np.random.default_rng(0).shuffle(holder)
        return before, np.flatnonzero(x[:20] > 0)

    x, y = values(50), values(50)
    same(fuseops.fuse(function)(x, x), function(y, y))


@pytest.mark.parametrize(
    "x",
    [
        np.append(np.round(values(300), 1), [np.nan, np.nan]),
        values(20, 15, dtype="i1"),
        values(300, dtype="i8") * 2**56,
        values(300, dtype="u8") + np.uint64(2**64 - 100),
        values(300, dtype="?"),
    ],
    ids=lambda x: str(x.dtype),
)
def test_unique(x):
    agrees(lambda x: (np.unique(x, True, True, True), np.unique(x, return_inverse=True, equal_nan=False)), x)


@pytest.mark.breaks
@pytest.mark.parametrize(
    "function",
    [
        lambda x, m: x[:, m[1:]],
        lambda x, m: x[m, [0]].reshape(7),
        lambda x, m: x.__setitem__((slice(None), m), np.ones(7)),
        lambda x, m: x.__setitem__(x > 0, np.ones((1, 1))),
        lambda x, m: np.compress(np.append(m, True), x, 0),
        lambda x, m: np.place(x, x > 0, []),
    ],
)
def test_errors(function):
    x, m = values(4, 4), np.array([True, False, True, True])
    with pytest.raises((IndexError, TypeError, ValueError)) as want:
        function(x, m)
    with pytest.raises(want.type) as got:
        fuseops.fuse(function)(x, m)
    assert str(got.value) == str(want.value)


@pytest.mark.defaults
@pytest.mark.breaks("a mask picks")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: [x[x > bound / 9] for bound in range(12)],
        lambda x: [x[x < 0][k] for k in range(len(x[x < 0]))],
        lambda x: list(x[x > 1]),
    ],
)
def test_a_small_call_whose_lengths_would_need_new_traces_is_plain(function, traces):
    fused = fuseops.fuse(function)
    for seed in range(5):
        same(fused(x := values(30, seed=seed)), function(x))
    assert len(traces) == 1 and fused.stats().plain == 5


@pytest.mark.breaks("errstate")
def test_numpy_makes_the_checks_of_errstate():
    def function(x):
        with np.errstate(all="raise"):
            return x[x > 0], np.median(x), np.sort(x), np.bincount(x > 0), np.unique(x), np.histogram(x)

    same(fuseops.fuse(function, strict=True)(x := values(99)), function(x))


def on_a_device(x, k):
    picked = x[x > 0]
    folds = np.sort(x * 2)[1:], np.argsort(x, 0), np.median(x), np.nanquantile(x, 0.3, 1), np.partition(x, 2)[:, 2]
    return (
        *folds,
        picked + 1,
        x[:, k[:40] > 4],
        np.nonzero(x < 0),
        np.bincount(k),
        np.histogram(picked, 4),
        np.unique(k),
    )


def test_on_cuda_with_numpys_arrays(cuda_runtime):
    agrees(on_a_device, values(3, 40), abs(values(99, dtype="i8")) % 9, target="cuda")


@pytest.mark.parametrize("upload", ["torch", "cupy"], indirect=True)
def test_on_a_devices_own_arrays(upload):
    from device_support import download

    x, k = values(3, 40), abs(values(99, dtype="i8")) % 9
    fused, want = fuseops.fuse(on_a_device, strict=True), on_a_device(x, k)
    for _ in range(2):
        np.testing.assert_equal(download(fused(upload(x), upload(k))), want)

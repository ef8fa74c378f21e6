"""Tallies and histograms put each value in NumPy's bin, never store their streams, and do not depend on the threads."""

import numpy as np
import pytest
from support import LARGE, THOROUGH, agrees, agrees_across_breaks, does_the_same, peak_bytes, same, values

import fuseops


def keys(*shape, bins=50, dtype="i8", seed=0):
    return np.random.default_rng(seed).integers(0, bins, shape).astype(dtype)


def whole(*shape, dtype="f8"):
    """Weights whose sums are exact in any order."""
    return (keys(*shape, bins=19, seed=1) - 9).astype(dtype)


@pytest.mark.parametrize("size", [1, 77, 50_001])
def test_bincount(size):
    def function(k, w):
        return np.bincount(k), np.bincount(k, w * -2, 60), np.bincount(k[::-1] // 2, minlength=3)

    agrees(function, keys(size), whole(size))


@pytest.mark.parametrize(("dtype", "weights"), [("u1", "f4"), ("?", "i2"), (">i4", "?")])
def test_bincount_of_other_dtypes(dtype, weights):
    agrees(np.bincount, keys(300, dtype=dtype), whole(300, dtype=weights))


def test_a_new_number_of_bins_is_replayed_and_one_length_serves_each_count_of_the_same_keys():
    means = lambda k, w: np.bincount(k, w) / np.maximum(np.bincount(k), 1)
    fused = fuseops.fuse(means, strict=True)
    for bins in range(20, 40):
        same(fused(k := keys(5000, bins=bins), w := whole(5000)), means(k, w))
    assert fused.stats().traced == 2 and fused.explain(k, w).calls.count("length") == 1


def on_and_beside(edges, dtype):
    x = edges.astype(dtype)
    if x.dtype.kind != "f":
        return np.concatenate([x - 1, x, x + 1])
    return np.concatenate(
        [x, np.nextafter(x, -np.inf), np.nextafter(x, np.inf), [np.nan, np.inf, -np.inf]], dtype=dtype
    )


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
@pytest.mark.parametrize("kind", [float, *[np.float32, np.float64] * THOROUGH])
def test_values_on_the_edges(dtype, kind):
    def function(x, bins, low, high):
        return np.histogram(x, bins, (low, high)), np.histogram2d(x, x[::-1], (bins, 3), [(low, high), (-1, 300)])

    fused, rng = fuseops.fuse(function, strict=True), np.random.default_rng(0)
    for _ in range(200 if THOROUGH else 20):
        low, high, bins = kind(rng.normal() * 30), kind(rng.uniform(130, 300)), int(rng.integers(20, 1000))
        x = rng.choice(on_and_beside(np.linspace(low, high, bins + 1), dtype), 4000)
        same(fused(x, bins, low, high), function(x, bins, low, high))
    assert fused.stats().plain == 0 and fused.stats().traced <= 3


@pytest.mark.parametrize("dtype", ["f4", "i1", *["f8", "u8"] * THOROUGH])
def test_limits_from_the_values(dtype):
    def function(x):
        return np.histogram(x, 7), np.histogram(x[:1], density=True), np.histogramdd(x[:, :3], (2, 3, 4))

    agrees(function, values(300, 7, dtype=dtype))
    agrees(function, np.full((300, 7), 3, dtype))


def test_weights_densities_and_uneven_bins():
    def function(x, y, w, edges):
        return (
            np.histogram(x, edges, weights=w),
            np.histogram(x, [-1, 0, 0, 2], weights=w.astype(int)),
            np.histogram(x, 5, (-2, 2), True, abs(w).astype("f4")),
            np.histogram2d(x, y, [edges, 4], weights=abs(w), density=True),
            np.histogram2d(y, x, edges),
        )

    agrees(function, np.round(values(999), 1), values(999, seed=1), whole(999), np.array([-2, -0.5, 0.1, 0.2, 1.5]))


def test_a_mask_needs_no_compaction():
    def function(x, k):
        cut = x > 0.3
        return np.histogram(x[cut] * 2, 9), np.histogram(x[cut], 4, (0, 2), weights=k[cut]), np.bincount(k[cut])

    x, k = values(200, 90), keys(200, 90)
    assert "compact" not in agrees(function, x, k).explain(x, k).calls
    agrees(lambda x, k: np.bincount(k[x > 9]), x, k)


def test_the_distances_of_all_pairs_are_never_stored():
    def function(points):
        distances = np.sqrt(((points[:, None] - points[None]) ** 2).sum(-1))
        return np.histogram(distances[distances > 0], 40, (0, 3))[0]

    points = values(700, 3)
    assert peak_bytes(agrees(function, points), points) < 700 * 700


def test_the_threads_change_no_bit(threads):
    def function(k, w, grid):
        np.add.at(grid, (k, k[::-1]), w)
        return np.bincount(k, np.exp(w)), grid, np.add.reduceat(w, np.arange(0, LARGE, 999))

    fused, found = fuseops.fuse(function, strict=True), []
    for count in (1, 2, 5):
        threads(count)
        found.append(fused(keys(LARGE), values(LARGE), np.zeros((50, 50))))
    same(found[1:], found[:2])
    same(found[0], function(keys(LARGE), values(LARGE), np.zeros((50, 50))), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("size", [30, 20_000])
@pytest.mark.parametrize("ufunc", [np.add, np.subtract, np.maximum, np.fmin], ids=lambda ufunc: ufunc.__name__)
def test_at(ufunc, size):
    def function(a, k, w):
        ufunc.at(a[::2], k - 25, w)

    w = whole(size)
    w[w == 0], w[7] = 1, np.nan
    does_the_same(function, np.full(200, -0.0), keys(size), w)


def test_at_in_other_forms():
    def function(a, b, k, mask):
        np.multiply.at(a, k % 4, 2)
        np.bitwise_xor.at(b, (k % 4, k % 3), k.astype(b.dtype))
        np.minimum.at(a, mask, a[0])
        np.subtract.at(b, k % 4, 3)

    does_the_same(function, values(4, 5), keys(4, 3, dtype="u1"), keys(20), np.array([False, True, True, False]))


@pytest.mark.breaks("another dtype")
def test_at_takes_a_python_float_in_64_bits():
    agrees_across_breaks(lambda a, k: np.add.at(a, k, 0.1), values(500, dtype="f4"), keys(500, bins=500))


@pytest.mark.parametrize(
    ("ufunc", "dtype"), [(np.add, "f8"), (np.add, "i1"), (np.maximum, "f4"), (np.bitwise_or, "u2")]
)
def test_reduceat(ufunc, dtype):
    x, starts = whole(5, 3000, dtype=dtype) * np.array(-1).astype(dtype), np.array([7, 7, 20, 3, 4, 900, 2999, 2500])
    x[0] = np.array(-0.0).astype(dtype)
    does_the_same(lambda x, i: ufunc.reduceat(x, i, 1), x, starts)
    does_the_same(lambda x, i: ufunc.reduceat(x, i), x.T.copy(), starts)


@pytest.mark.parametrize("right", [False, True])
def test_digitize(right):
    x = np.append(np.round(values(200), 1), [np.nan, np.inf])
    fused = fuseops.fuse(lambda x, bins: np.digitize(x, bins, right), strict=True)
    for bins in ([-1.0, 0, 0, 0.5], [0.5, 0.1, 0.1, -1], [1.0, 1, 1, 1]):
        same(fused(x, np.array(bins)), np.digitize(x, bins, right))


@pytest.mark.breaks
@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (np.bincount, [1, -1, 2]),
        (lambda k: np.add.reduceat(np.ones(4), k), [1, 4, 2]),
        (lambda k: np.digitize([1.5], k), [1, 3, 2]),
        (lambda k: np.histogram([1.5], k), [1, 3, 2]),
        (lambda k: np.histogram(1 / k), [1, 0, 2]),
        (lambda k: np.histogram(k, range=(k[0], k[2])), [3, 0, 2]),
        (lambda k: np.histogram(1 + k * 1e-7**k, 9), [3, 2, 3]),
        (lambda k: np.histogram(k, [0, 1, 2, 3], weights=1 / k), [0, 1, 2]),
        (lambda k: np.bincount(k[k > 1], k[k > 1] / 2), [0, 1, 1]),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_values_that_numpy_refuses_or_treats_apart(function, bad):
    def outcome(function, k):
        try:
            return function(np.array(k))
        except (ValueError, IndexError) as error:
            return type(error), str(error)

    fused = fuseops.fuse(function)
    for k in ([1, 2, 3], bad, [1, 2, 3]):
        same(outcome(fused, k), outcome(function, k))

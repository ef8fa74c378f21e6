"""Sorting, partitions, medians and quantiles give NumPy's bits, by a network, by selection and by NumPy's own sort."""

import itertools
import warnings

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import THOROUGH, agrees, does_the_same, same, values

import fuseops
from fuseops.builder.networks import comparators


def awkward(*shape, dtype="f8", nans=0.0, seed=0):
    """Values with ties and infinities, and with no -0.0, whose place among zeros NumPy leaves open."""
    rng = np.random.default_rng(seed)
    x = np.round(rng.standard_normal(shape) * 20, 1) + 0.0
    if np.dtype(dtype).kind == "f":
        x[rng.random(shape) < 0.02], x[rng.random(shape) < 0.02], x[rng.random(shape) < nans] = np.inf, -np.inf, np.nan
    return x.astype(int).astype(dtype) if np.dtype(dtype).kind != "f" else x.astype(dtype)


@pytest.mark.parametrize("count", range(1, 33))
def test_each_network_sorts(count):
    """One that sorts all rows of zeros and ones sorts any row."""
    rng = np.random.default_rng(count)
    rows = np.array([*itertools.product([0, 1], repeat=count)]) if count <= 12 else rng.random((20_000, count)) < 0.5
    wires = list(rows.T)
    for low, high in comparators(count):
        wires[low], wires[high] = np.minimum(wires[low], wires[high]), np.maximum(wires[low], wires[high])
    same(np.stack(wires, 1), np.sort(rows))


def sorts(x):
    return (
        np.sort(x, 0),
        np.sort(x, kind="stable"),
        np.sort(x, None),
        np.argsort(x),
        x.argsort(0, stable=True),
        np.partition(x, 2),
        np.argpartition(x, [1, -2], 0),
    )


@pytest.mark.parametrize("dtype", ["f8", "f2", ">f4", "i8", "u1", "?", *["f4", "i2", "u4", "u8"] * THOROUGH])
def test_sorts(dtype):
    x = awkward(70, 300, dtype=dtype, nans=0.05)
    if x.dtype.isnative:
        agrees(sorts, x)
    else:
        agrees(lambda x: (np.argsort(x), np.median(x, 1)), x)


def test_zeros_keep_numpys_order_in_long_rows_and_in_stable_sorts():
    x = np.where(values(100, 40) < 0, -0.0, 0.0)
    agrees(lambda x: (np.sort(x), np.sort(x[:, :4], stable=True), np.partition(x, 3), np.unique(x)), x)


@pytest.mark.parametrize(("dtype", "length"), [("f8", 5), ("i2", 3), *[("f4", 16), ("f8", 1), ("u8", 9)] * THOROUGH])
def test_short_rows_are_sorted_in_the_kernel(dtype, length):
    x = awkward(200, length, dtype=dtype, nans=0.2)
    assert does_the_same(lambda x: np.sort(x + x), x).explain(x).calls == []
    does_the_same(lambda x: np.sort(x, 0), x.T)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_memory_order(axis):
    x = awkward(20, 18, 40).transpose(2, 0, 1)[::-1]
    for function in (np.sort, np.argsort, np.median, lambda x, axis: np.quantile(x, [0.2, 0.5], axis)):
        does_the_same(lambda x, f=function: f(x, axis), x)


def test_in_place():
    def function(x, y):
        x[1:].sort(0)
        y.partition(3)
        return x[1] + y[:30]

    does_the_same(function, awkward(40, 30), awkward(50))


@pytest.mark.parametrize(("dtype", "size"), [("f4", 3), ("u1", 3), *[("f8", 5), ("i4", 2)] * THOROUGH])
def test_a_median_filter_is_one_kernel(dtype, size):
    image = awkward(40, 70, dtype=dtype, nans=0.01)
    fused = agrees(lambda x: np.median(sliding_window_view(x, (size, size)), axis=(2, 3)) * 2, image, kernels=1)
    assert fused.explain(image).calls == []


def test_a_padded_image_is_stored_and_its_network_is_whole():
    image = values(130, 140, dtype="f4")
    fused = agrees(lambda x: np.median(sliding_window_view(np.pad(x, 2, "edge"), (5, 5)), axis=(2, 3)), image)
    assert [kernel.launches for kernel in fused.explain(image).kernels if "lower" in kernel.operations] == [1]


ROWS = {
    "random": lambda n: values(n),
    "ties": lambda n: np.floor(awkward(n) / 30) + 0,
    "sorted": lambda n: np.arange(n) / 3,
    "periodic": lambda n: np.arange(n) % 16.0,
    "constant": lambda n: np.full(n, -0.0),
    "mostly NaN": lambda n: awkward(n, nans=0.9),
    "one NaN": lambda n: np.append(values(n - 1), np.nan),
    "huge": lambda n: np.full(n, 1.7e308),
    "infinite": lambda n: np.where(values(n) < 0.3, np.inf, 1),
}


@pytest.mark.parametrize("dtype", ["f8", "f4", "u4", "i8"])
def test_one_long_row_is_sorted_in_buckets(dtype):
    fused = fuseops.fuse(lambda x: np.sort(x), strict=True)
    for row in (*ROWS.values(), lambda n: np.round(values(n))):
        with np.errstate(all="ignore"):
            x = row(40_001).astype(dtype)
        same(fused(x), np.sort(x))


def statistics(x, q):
    return np.median(x, 1), np.nanmedian(x, -1), np.quantile(x, q, 1), np.nanquantile(x, q, 1, keepdims=True)


@pytest.mark.parametrize("length", [100, 599, 3001, 70_000])
def test_selection(length):
    x = np.stack([row(length) for row in ROWS.values()])
    agrees(statistics, x, np.array([0, 0.001, 0.25, 0.5, 0.999, 1]))


@pytest.mark.parametrize("dtype", ["f4", "i1", "u8"])
def test_selection_in_each_width(dtype):
    agrees(statistics, awkward(30, 2000, dtype=dtype, nans=0.0005), 0.3)


@pytest.mark.parametrize(("dtype", "length"), [("f8", 4), *[("f4", 7), ("i4", 6), ("f8", 1)] * THOROUGH])
@pytest.mark.filterwarnings("ignore:All-NaN")
def test_quantiles_of_short_rows(dtype, length):
    x = awkward(500, length, dtype=dtype, nans=0.3)
    assert "select" not in agrees(statistics, x, 0.7).explain(x, 0.7).calls


METHODS = "lower higher nearest midpoint hazen weibull median_unbiased normal_unbiased interpolated_inverted_cdf"


@pytest.mark.parametrize("method", METHODS.split())
def test_methods(method):
    percents = np.linspace(0, 100, 41)
    agrees(lambda x: np.nanpercentile(x, percents, 0, method=method), awkward(21, 5, nans=0.2))


def test_axes_and_scalars():
    def function(x):
        return np.median(x), np.median(x, (0, 2), keepdims=True), np.percentile(x, [5, 95]), np.nanquantile(x, 0.1)

    agrees(function, values(6, 7, 8, dtype="f4"))
    agrees(lambda x: (np.median(x > 0, 0), np.median(x.astype("f2"), 1)), values(40, 6))


def test_a_new_quantile_or_length_is_replayed():
    fused = fuseops.fuse(lambda x, q: np.percentile(x, q) - np.median(x), strict=True)
    for n in range(300, 320):
        same(fused(x := values(n), n / 4), np.percentile(x, n / 4) - np.median(x))
    assert fused.stats().traced == 2


def test_slices_that_are_all_nan_warn():
    fused, x = fuseops.fuse(lambda x: np.nanmedian(x, 0), strict=True), np.array([[1, np.nan, np.nan]] * 2)
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="All-NaN slice") as caught:
            same(fused(x), np.array([1, np.nan, np.nan]))
        assert len(caught) == 2
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
        fused(x)


@pytest.mark.breaks("a check on values")
@pytest.mark.filterwarnings("ignore:All-NaN")
def test_a_nan_may_decide_numpys_dtype():
    x = np.array([[np.nan, np.nan], [1, 2]], "f4")
    for function in (lambda x: np.quantile(x, np.float64(0.5)), lambda x: np.nanquantile(x, [0.5], 1)):
        same(fuseops.fuse(function)(x), function(x))


@pytest.mark.breaks
@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: np.partition(x, k),
        lambda x, k: np.percentile(x, k * 20),
        lambda x, k: np.quantile(x, [0.5, k / 5]),
        lambda x, k: np.sort(x, axis=k // 5),
    ],
)
def test_errors(function):
    fused, x = fuseops.fuse(function), values(6)
    same(fused(x, 4), function(x, 4))
    with pytest.raises(ValueError) as want:
        function(x, 6)
    with pytest.raises(want.type) as got:
        fused(x, 6)
    assert str(got.value) == str(want.value)


def test_quantiles_in_a_foreign_byte_order():
    agrees(lambda x, q: np.quantile(x, q, 1), values(3, 40), np.array([0.1, 0.6], np.dtype(float).newbyteorder()))

"""Reductions: NumPy's answers in every nest, how they fuse, and how accurate a sum is."""

import math
import warnings

import numpy as np
import pytest
from support import agrees, launches, peak_bytes, same, values

import fuseops

PLAIN = [np.sum, np.prod, np.mean, np.var, np.std, np.max, np.min, np.any, np.all, np.count_nonzero, np.ptp]
SKIPPING = [np.nansum, np.nanprod, np.nanmean, np.nanvar, np.nanstd, np.nanmax, np.nanmin]
POSITIONS = [np.argmax, np.argmin, np.nanargmax, np.nanargmin]

# Between them these reach both nests, whole and split, with and without transposition.
SHAPES = [(1, 1), (5, 7), (3000, 3), (3000, 10), (700, 17), (300, 33), (40, 1000), (3, 70_001), (70_001, 3)]
SHAPES += [(30_000, 12), (30_011, 10), (2000, 300), (90, 9000), (2, 300_000)]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def whole_numbers(*shape, dtype="f8"):
    """Their sums are exact, so any order of addition gives the same bits."""
    return np.random.default_rng(0).integers(-9, 10, shape).astype(dtype)


def layouts(x):
    wide = np.repeat(x, 2, axis=-1)
    return [x, np.asfortranarray(x), wide[..., ::2], x[::-1, ::-1], np.concatenate([x, x], axis=-1)[..., : x.shape[-1]]]


@pytest.mark.parametrize("axis", [0, 1, None])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_every_shape_and_layout(shape, axis):
    def statistics(x):
        top = x.max(axis, keepdims=True)
        return x.sum(axis), x.argmin(axis), (x - top).sum(axis), x - top

    fused = fuseops.fuse(statistics, strict=True)
    for x in layouts(whole_numbers(*shape, dtype="f4")):
        same(fused(x), statistics(x))
    assert launches(fused.explain(x)) == 1


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i8", "f8"])
@pytest.mark.parametrize("shape", [(3000, 5), (50, 700), (2, 40_000)], ids=str)
def test_dtypes(dtype, shape):
    x = whole_numbers(*shape, dtype=dtype)
    for axis in (0, 1):
        agrees(lambda x, axis: (x.sum(axis), x.max(axis), x.argmax(axis), x.all(axis)), x, axis, kernels=1)


@pytest.mark.parametrize("axis", [0, 1, 3, (0, 2), (1, 3), (2, 0, 1), (-1, -2), None, ()], ids=str)
def test_several_axes_and_memory_order(axis):
    base = whole_numbers(6, 1, 35, 20)
    for x in (base, base.transpose(2, 1, 3, 0), base[1:, :, ::2, 3:]):
        for keepdims in (False, True):
            function = lambda x, keepdims=keepdims: np.sum(x * 2, axis, keepdims=keepdims)
            got = agrees(function, x, kernels=1)(x)
            assert np.squeeze(got).strides == np.squeeze(function(x)).strides


@pytest.mark.parametrize("function", PLAIN + SKIPPING + POSITIONS, ids=lambda function: function.__name__)
@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_each_function(function, dtype):
    x = values(9, 40, dtype=dtype)
    if dtype == "f4":
        x[2, 5], x[2, 9], x[3, 7], x[4, :3] = np.nan, np.nan, np.inf, -np.inf
    every_way = lambda x: (function(x, 0), function(x[5:], axis=None), function(x, axis=-1, keepdims=True))
    agrees(every_way, x, rtol=2e-5, atol=1e-6)


def test_methods_ufuncs_and_options():
    x, n = values(9, 40), values(9, 40, dtype="i4")
    agrees(
        lambda x: (x.mean(), x.std(ddof=1), x.var(1, ddof=50), np.var(x, 0, correction=2), x[0, 0].sum()), x, rtol=1e-13
    )
    agrees(lambda x: (x.sum(dtype="f4"), x.mean(0, "f4"), x.max(initial=9), x.sum(1, initial=2)), x, rtol=1e-4)
    agrees(lambda x: (x.sum(0, where=x > 0), x.mean(where=x[0] > 0), x.min(1, where=x > 2, initial=5)), x, rtol=1e-13)
    agrees(lambda n: (n.sum(dtype="i1"), n.sum(1, bool), n.prod(0), np.amin(n), n.mean(dtype=float)), n)
    ufuncs = [np.add, np.multiply, np.maximum, np.fmin, np.logical_and, np.logical_xor, np.bitwise_and, np.bitwise_xor]
    agrees(lambda n: [ufunc.reduce(n) for ufunc in ufuncs] + [np.bitwise_or.reduce(n, axis=None)], n)


@pytest.mark.parametrize("order", [None, 2, 1, 0, 3, 0.5, -1, np.inf, -np.inf])
def test_vector_norms(order):
    agrees(lambda x: (np.linalg.norm(x, order, 1), np.linalg.norm(x[0], ord=order)), values(9, 40), rtol=1e-13)


@pytest.mark.parametrize("order", [None, "fro", 1, -1, np.inf])
def test_matrix_norms(order):
    x = values(3, 9, 40, dtype="i4")
    agrees(lambda x: (np.linalg.norm(x[0], order), np.linalg.norm(x, order, (2, 0), True)), x, rtol=1e-13)


@pytest.mark.parametrize("shape", [(400, 6), (30, 500), (2, 200_000)], ids=str)
def test_nan_infinities_and_ties(shape):
    x = np.zeros(shape, "f4")
    x[0] = -np.inf
    x[1, [3, -2]] = np.nan
    extremes = lambda x, axis: (x.argmax(axis), x.argmin(axis), x.max(axis) + 0, x.sum(axis), np.nanmin(x, axis) + 0)
    for axis in (0, 1, None):
        agrees(extremes, x, axis)
        agrees(extremes, x[:1], axis)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_product_does_not_overflow_on_the_way(dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    for x in (
        np.tile([2, -0.5], 100_001),
        np.arange(20_000),
        [tiny, 4, 1],
        [np.inf, -2],
        [0, np.inf],
        [1e30] * 99,
        *(np.tile([0.5, -2], count) for count in (62, 63, 510, 511)),
        [3],
    ):
        x = np.array(x, dtype)
        agrees(lambda x: (x.prod(), (x[:, None] * np.ones(20, x.dtype)).prod(0)), x)


def test_skipping_nan_in_a_broadcast_array_keeps_numpys_memory_order():
    x = np.broadcast_to(whole_numbers(6, 1, 7), (6, 5, 7))
    for function in (np.nansum, np.nanmean):
        assert agrees(lambda x, f: f(x, 2), x, function)(x, function).strides == function(x, 2).strides


@pytest.mark.breaks
def test_a_default_that_a_wrapper_passes_on():
    function = lambda x: np.sum(x, 1, keepdims=np._NoValue)
    same(fuseops.fuse(function)(whole_numbers(5, 3)), function(whole_numbers(5, 3)))


def test_empty_and_single_axes():
    for shape in [(0,), (0, 3), (3, 0), (1, 3), (1,), ()]:
        x = -np.zeros(shape)
        agrees(lambda x: (x.sum(), x.prod(), x.mean(), x.any(), x.all(), x.max(initial=-1), np.nanstd(x)), x)
    agrees(lambda x: (x.sum(0), x.mean(0), x.max(1), x.argmax(1)), np.ones((0, 3)))
    agrees(lambda x: (x.argmax(0), x.var(0), x.min(0, keepdims=True)), values(1, 3))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:0].max(0),
        lambda x: x[:, :0].argmin(1),
        lambda x: x.sum(2),
        lambda x: x.sum(True),
        lambda x: x.sum(1, keepdims=None),
        lambda x: x.mean((0, 0)),
        lambda x: x.argmax((0, 1)),
        lambda x: x.max(where=x > 0),
        lambda x: np.nanargmax(x * np.nan, 1),
        lambda x: np.linalg.norm(x[None], 2),
        lambda x: np.bitwise_or.reduce(x),
    ],
)
def test_errors_are_numpys(function):
    with pytest.raises(Exception) as want:
        function(values(3, 4))
    with pytest.raises(want.type) as got:
        fuseops.fuse(function, strict=True)(values(3, 4))
    assert str(got.value) == str(want.value)


def layer_norm(x, v):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5) * v


def softmax(x, v):
    e = np.exp(x - x.max(1)[:, None])
    return e / e.sum(1)[:, None]


def keeps_its_terms(x, v):
    y = np.tanh(x)
    return y, y.sum(1)


PROGRAMS = {
    "layer norm": (layer_norm, 1, 3),
    "softmax": (softmax, 1, 3),
    "log-sum-exp": (lambda x, v: np.log(np.exp(x - x.max(1, keepdims=True)).sum(1)) + x.max(1), 1, 2),
    "standardised columns": (lambda x, v: (x - x.mean(0)) / x.std(0), 1, 3),
    "shared sweep": (lambda x, v: (x.sum(1), (x * v).max(1), x.argmin(1)), 1, 1),
    "an output that is also summed": (keeps_its_terms, 1, 1),
    "scaled by its norm": (lambda x, v: x / np.linalg.norm(x), 1, 2),
    "nanargmax": (lambda x, v: np.nanargmax(x, 1), 1, 1),
    "an output and a total of its rows": (
        lambda x, v: (softmax(x, v), np.log(np.exp(x - x.max(1)[:, None]).sum(1)).sum()),
        2,
        3,
    ),
    "rows, then all": (lambda x, v: np.sqrt((x * x).sum(1)).mean(), 2, 1),
    "rows and columns": (lambda x, v: x - x.mean(0) - x.mean(1, keepdims=True), 2, 1),
    "nearest": (lambda x, v: (np.tanh(x[:, None] - x[:7]) ** 2).sum(-1).argmin(1), 2, 1),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_row_programs(name):
    function, kernels, sweeps = PROGRAMS[name]
    for shape in [(60, 60), (900, 5), (3, 150_000), (20_000, 20), (40, 100)]:
        x, v = values(*shape), values(shape[1], seed=1)
        fused = agrees(function, x, v, kernels=kernels, rtol=1e-10, atol=1e-12)
    assert name == "layer norm" or f"{sweeps} sweep" in fused.explain(x, v).kernels[0].source


def test_short_reductions_are_unrolled_where_a_loop_would_lose():
    points, image = whole_numbers(500, 3), -np.abs(whole_numbers(60, 90, dtype="f4"))
    agrees(lambda p: ((p[:, None] - p[:40:2] * 1.5) ** 2).sum(-1).argmin(1), points, kernels=1)
    for function in (np.sum, np.min):
        pooled = agrees(lambda x, f: f(x.reshape(20, 3, 45, 2), (1, 3)), image, function, kernels=1)
        assert "sweep" not in pooled.explain(image, function).kernels[0].source


def test_the_vectorize_target_leaves_reductions_to_loop_nests():
    agrees(softmax, values(30, 40), None, target="vectorize", rtol=1e-12, kernels=1)
    plan = agrees(lambda x: x[1:] * x.sum(), values(30), target="vectorize", rtol=1e-12).explain(values(30))
    assert [kernel.target for kernel in plan.kernels] == ["cpu", "vectorize"]


def test_a_pairwise_distance_stores_no_broadcast():
    a, b = values(500, 64), values(400, 64, seed=1)
    fused = agrees(lambda a, b: np.sqrt(((a[:, None] - b) ** 2).sum(-1)), a, b, kernels=1, rtol=1e-13)
    assert peak_bytes(fused, a, b) < 1.2 * 500 * 400 * 8


def test_out():
    x, fused = values(50, 30), fuseops.fuse(softmax, strict=True)
    want = softmax(x, None)
    for out in (np.empty((30, 50)).T, np.empty((50, 60))[:, ::2], x):
        same(fused(x, None, out=out), want, rtol=1e-13)
    total = fuseops.fuse(lambda x: x.sum(0), strict=True)
    same(total(want, out=np.empty(60)[::2]), want.sum(0), rtol=1e-13)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((3_000_000,), 0), ((1_000_000, 3), 0), ((100_000, 20), 0), ((40, 60_000), 1)]
)
def test_sums_are_within_two_roundings(dtype, shape, axis):
    fused = fuseops.fuse(lambda x: x.sum(axis), strict=True)
    for x in (np.full(shape, 0.1, dtype), np.abs(values(*shape, dtype=dtype))):
        exact = math.fsum(np.moveaxis(x, axis, 0).reshape(shape[axis], -1)[:, 0].tolist())
        assert abs(np.ravel(fused(x))[0].item() - exact) <= 2 * np.finfo(dtype).eps * exact


def test_results_depend_on_neither_threads_nor_alignment(threads):
    fused = fuseops.fuse(lambda x: (x.sum(), x.sum(0), x.var(1), softmax(x, None)), strict=True)
    for shape in [(3, 200_001), (100_003, 5), (700, 900)]:
        x = values(*shape, dtype="f4")
        shifted = np.empty(x.size + 1, "f4")[1:].reshape(shape)
        shifted[...] = x
        threads(1)
        want = fused(x)
        for count in (2, 5):
            threads(count)
            same(fused(shifted), want)


def test_a_new_size_compiles_nothing():
    fused = fuseops.fuse(layer_norm, strict=True)
    fused(values(50, 300), values(300))
    before = fuseops.cache_info().compiled
    for rows, columns in [(51, 300), (9, 1001), (2000, 768)]:
        fused(values(rows, columns), values(columns))
    assert fuseops.cache_info().compiled == before


def test_an_empty_or_all_nan_slice_does_not_warn():
    with warnings.catch_warnings(action="error"):
        assert np.isnan(fuseops.fuse(lambda x: (np.nanmean(x), x[:0].mean()), strict=True)(np.full(3, np.nan))).all()

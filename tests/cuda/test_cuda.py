"""The CUDA target's own kernels against NumPy. They run in the emulator, unless FUSEOPS_TEST_GPU=1 asks for a GPU."""

import os

import numpy as np
import pytest
from cuda_support import CASES, axpy, compile_program, f2, f4, labels, program_of, retyped, softmax
from support import agrees, same, values
from test_ops import ALL_DTYPES, EXACT, fusable, pairs

import fuseops
from fuseops import nn, targets
from fuseops.cuda.emit import nest
from fuseops.cuda.schedule import tuning
from fuseops.scalar.table import UFUNCS

pytestmark = pytest.mark.usefixtures("cuda_runtime")


def on_gpu(function):
    return fuseops.fuse(function, target="cuda", strict=True)


def close(function, *args, rtol=2e-5, atol=1e-6):
    """The result is near NumPy's in float64, has the dtypes of NumPy's own, and is the same a second time."""
    with np.errstate(all="ignore"):
        exact = function(*[x.astype("f8") if getattr(x, "dtype", None) == np.float32 else x for x in args])
        fused, plain = on_gpu(function), function(*args)
        got = fused(*args)
    same(fused(*args), got)
    for mine, theirs, like in zip(*(x if isinstance(x, tuple) else (x,) for x in (got, exact, plain)), strict=True):
        same(mine, theirs.astype(like.dtype), *((2**-10, 2**-24) if like.dtype == np.float16 else (rtol, atol)))
        assert mine.strides == like.strides
    return fused


@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_kernel(name):
    function, args, words = CASES[name]
    kernels = close(function, *args, atol=1e-12 if name.endswith("softmax") else 2e-5).explain(*args).kernels
    assert {kernel.target for kernel in kernels} == {"cuda"} and any(words in kernel.source for kernel in kernels)


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_exact_ops(dtype):
    unspecified = (np.fmax, np.fmin, np.reciprocal) + (np.maximum, np.minimum) * (os.uname().machine != "x86_64")
    ufuncs = [ufunc for ufunc in EXACT if fusable(ufunc, dtype) and ufunc not in unspecified]
    a, b = (x[::-1] for x in pairs(dtype, dtype))
    agrees(lambda a, b: [ufunc(*(a, b)[: ufunc.nin]) for ufunc in ufuncs], a, b, target="cuda")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_math(dtype):
    ufuncs, info = [ufunc for ufunc in UFUNCS if ufunc not in EXACT], np.finfo(dtype)
    function = lambda a, b: [ufunc(*(a, b)[: ufunc.nin]) for ufunc in ufuncs]
    a, b = pairs(np.dtype(dtype), np.dtype(dtype))
    agrees(function, a, b, target="cuda", rtol=8 * info.eps, atol=2 * info.smallest_subnormal)


def test_no_compile_for_a_new_size_or_scalar():
    scaled, rows = on_gpu(lambda x, k: x * k + 1), on_gpu(softmax)
    scaled(f4(1000), 2.0), rows(f4(3, 1000))
    before = fuseops.cache_info().compiled
    for size, k in ((2, 0.1), (3, -7.0), (1024, 3), (5001, np.inf)):
        same(scaled(f4(size), k), f4(size) * k + 1)
    for shape in ((2, 516), (70, 1024)):
        assert np.allclose(rows(f4(*shape)).sum(1), 1)
    assert fuseops.cache_info().compiled == before


def test_scalars_of_every_dtype():
    for dtype in ALL_DTYPES:
        x, k = values(5, dtype=dtype), np.array(-3).astype(dtype)[()]
        agrees(lambda x, k: x + k, x, k, target="cuda")


@pytest.mark.parametrize("length", [2, 3, 31, 33, 255, 257, 1023, 1025, 2050])
def test_rows_of_any_length(length):
    x = values(5, length, dtype="i4")
    agrees(lambda x: (x.sum(1), x.argmax(1), x - x.min(1, keepdims=True)), x, target="cuda")
    agrees(lambda x: (x.argmin(0), x - x.max(0)), x.T.copy(), target="cuda")


def test_random_layouts():
    rng = np.random.default_rng(0)
    functions = [
        lambda x, y: x * 3 - y,
        lambda x, y: (x ^ y).max(-1),
        lambda x, y: (x + y).sum(0),
        lambda x, y: x.any(),
    ]

    def view(shape, dtype):
        steps, order = rng.choice([1, 1, 1, -1, 2], len(shape)), rng.permutation(len(shape))
        starts = rng.integers(0, 2, len(shape))
        room = (np.array(shape) * abs(steps) + starts)[order]
        base = values(*room, dtype=dtype).transpose(np.argsort(order))
        return base[tuple(map(slice, starts, [None] * 3))][tuple(slice(None, None, step) for step in steps)]

    for trial in range(32):
        shape = rng.permutation([rng.choice(sizes) for sizes in ([1, 2, 3], [4, 17, 40], [16, 260, 301])]).tolist()
        dtype = ["i1", "i2", "i4", "i8", ">i4"][trial % 5]
        other = [extent if rng.random() < 0.7 else 1 for extent in shape]
        agrees(functions[trial % 4], view(shape, dtype), view(other, dtype), target="cuda")


def test_arrays_with_no_axes_no_elements_or_no_alignment():
    packed = np.zeros(9, [("flag", "u1"), ("value", "f4")])["value"]
    packed[:] = f4(9)
    for x in (np.array(2.0), f4(0, 3), f4(1), packed):
        agrees(lambda x: (x * 2, x.max(initial=0)), x, target="cuda")
    with pytest.raises(fuseops.FusionError, match="not aligned"):
        on_gpu(lambda x, picks: x[picks])(packed, np.array([1, 2]))


@pytest.mark.breaks("to out=")
def test_out_and_overlap():
    fused, x, y = on_gpu(axpy), f4(40, 600), f4(40, 600, seed=1)
    room = np.zeros((42, 603), "f4")
    for out in (room[1:-1, 1:-2], np.empty((600, 40), "f4").T):
        assert fused(x, y, out=out) is out
        same(out, axpy(x, y))
    assert np.count_nonzero(room) == x.size
    for pick in (lambda z: (z, z), lambda z: (z[1:], z[:-1])):
        source, out = pick(x.copy())
        want = axpy(source, source)
        same(fused(source, source, out=out), want)


def update(x, y, picks):
    x[1:-1:2, ::-1] *= y
    x[:, 0] += x.max(1)
    return x[picks] - x[picks, picks][:, None], np.searchsorted(np.arange(5.0), y)


def test_writes_and_gathers():
    x, y, picks = f4(9, 301), f4(301), np.array([8, 0, -3, 8])
    mine, theirs = x.copy(), x.copy()
    same(on_gpu(update)(mine, y, picks), update(theirs, y, picks))
    same(mine, theirs)
    with pytest.raises(IndexError):
        on_gpu(update)(mine, y, picks + 1)


def test_online_rows_with_infinities_and_nan():
    x = f4(7, 40_000) * 30
    x[0, :39_000] = x[1] = -np.inf
    x[2, 777], x[3, 30_001], x[4], x[5] = np.inf, np.nan, np.sort(x[4]), 3e38
    for function, atol in ((softmax, 1e-36), (lambda x: nn.log_softmax(x), 1e-6), (lambda x: nn.logsumexp(x, 1), 0)):
        assert "scaled_sum" in close(function, x, atol=atol).explain(x).kernels[0].source
    close(lambda x, y: nn.softmax_nll(x, y), x, labels(*x.shape))


def test_ties_and_nan_in_split_positions():
    x = np.zeros(200_000, "f4")
    for place, value in ((150_000, 0), (150_000, 1), (70_001, 1), (199_999, np.nan), (90_000, np.nan)):
        x[place] = value
        agrees(lambda x: (x.argmax(), x.max(), (-x).argmin()), x, target="cuda")


def test_long_sums_are_as_accurate_as_numpys():
    x = np.full((256, 20_000), 0.1, "f4")
    close(lambda x: (x.sum(), x.sum(1), x.reshape(-1, 4).sum(0)), x, rtol=2e-7, atol=0)


def test_64_bit_indices(monkeypatch):
    monkeypatch.setattr(tuning, "INDEX_LIMIT", 0)
    targets.compile_graph.cache_clear()
    for name in ("broadcast", "odd rows", "two transposes", "columns", "softmax in a block"):
        function, args, _ = CASES[name]
        close(function, *args, atol=2e-5)


def test_dividers_are_exact():
    for count in (1, 2, 3, 7, 641, 50257, 2**16 + 1, 2**30 + 1, 2**31 - 1):
        shift, multiplier = divmod(nest.divider(count)[1], 1 << 32)
        last = (2**31 - 1) // count * count
        assert all(n * multiplier >> shift == n // count for n in (0, count - 1, count, last - 1, last, 2**31 - 1))


def test_bfloat16():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    every = np.arange(1 << 16, dtype="u2")
    function = lambda a, b: np.maximum(a * b + a, -b)
    program, _ = program_of(function, every.view("f2"), every[::-1].copy().view("f2"))
    a, b = every.view(bfloat16), np.random.default_rng(0).permutation(every).view(bfloat16)
    with np.errstate(all="ignore"):
        (got,) = compile_program(retyped(program, np.float16, bfloat16))(a, b)
        np.testing.assert_array_equal(got.astype("f4"), function(a, b).astype("f4"))
    x = f4(5, 2048).astype(bfloat16)
    (got,) = compile_program(retyped(program_of(softmax, f2(5, 2048))[0], np.float16, bfloat16))(x)
    assert got.dtype == bfloat16
    same(got.astype("f4"), nn.softmax(x.astype("f4")), rtol=2**-8)

"""float16 in kernels: every value through every unary op, the conversions, reductions, and `nn`."""

import os

import numpy as np
import pytest
from support import agrees, run_python, same, values
from test_ops import EXACT, fusable, pairs

import fuseops
from fuseops import FusionError, nn, scalar
from fuseops.scalar.table import UFUNCS

HALF = np.dtype("f2")
EVERY = np.arange(1 << 16, dtype="u2").view(HALF)
ROUNDED = [ufunc for ufunc in UFUNCS if ufunc not in EXACT and ufunc is not np.float_power]


def operands(count):
    return (EVERY, np.random.default_rng(0).permutation(EVERY))[:count]


def near_ties(dtype):
    """Each point midway between two halves, and its neighbours in a wider dtype."""
    steps = np.append(EVERY[:0x7C00].astype(dtype), dtype(65536))
    ties = (steps[:-1] + steps[1:]) / 2
    info = np.finfo(dtype)
    sizes = [ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), steps, [info.max, info.tiny, np.inf, np.nan]]
    return np.concatenate([*sizes, *map(np.negative, sizes)], dtype=dtype)


@pytest.mark.parametrize("count", [1, 2])
def test_exact_ops_on_every_value(count):
    ufuncs = [ufunc for ufunc in EXACT if ufunc.nin == count and fusable(ufunc, HALF)]
    agrees(lambda *args: [ufunc(*args) for ufunc in ufuncs], *operands(count))


@pytest.mark.parametrize("count", [1, 2])
def test_math_on_every_value_is_the_rounded_float32_result(count):
    ufuncs, args = [ufunc for ufunc in ROUNDED if ufunc.nin == count], operands(count)
    fused = fuseops.fuse(lambda *args: [ufunc(*args) for ufunc in ufuncs], strict=True)
    with np.errstate(all="ignore"):
        wide = [arg.astype("f4") for arg in args]
        for ufunc, got, unrounded in zip(ufuncs, fused(*args), fused(*wide), strict=True):
            same(got, unrounded.astype(HALF))
            exact = ufunc(*[arg.astype("f8") for arg in wide]).astype(HALF)
            same(got, exact, rtol=2**-10, atol=2**-24)
            assert np.count_nonzero((got != exact) & (exact == exact)) < 30, ufunc


def test_conversions_round_once():
    for dtype in (np.float32, np.float64):
        agrees(lambda x: x.astype("f2"), near_ties(dtype))
    agrees(lambda x: (x.astype("f4"), x.astype("f8"), x.astype(bool)), EVERY)
    agrees(lambda n: (n.astype("f2"), n.astype("i8").astype("f2")), np.arange(-70_000, 70_000, dtype="i4"))
    same(fuseops.fuse(lambda x: x.copy(), strict=True)(EVERY).view("u2"), EVERY.view("u2"))


def test_a_processor_without_conversions():
    code = """
        import sys; sys.path[:0] = "tests", "tests/scalar"
        import test_float16 as tests
        assert not tests.fuseops.codegen.jit.host().converts_float16 or tests.os.uname().machine != "x86_64"
        tests.test_conversions_round_once()
        tests.test_each_op_rounds()
    """
    run_python(code, os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""})


def test_each_op_rounds():
    agrees(lambda a, b: (a * b + a, np.sqrt(abs(a)) / b - 0.1, a // b, a**2), *operands(2), kernels=1)


def test_zeros_in_clip_and_maximum():
    a, b = pairs(HALF, HALF)
    agrees(lambda a, b: (np.maximum(a, b), np.minimum(a, b), np.where(a > b, a, b), np.round(a, 1)), a, b)
    agrees(lambda a, b: (np.clip(a, 0, 1), np.clip(a, -1, -0.0), np.clip(a, b, 2), np.clip(a, -2, b)), a, b)


def test_ldexp():
    agrees(np.ldexp, EVERY, np.random.default_rng(0).integers(-45, 45, len(EVERY), "i4"))


def test_layouts_scalars_and_small_integers():
    x = values(70, 90, dtype="f2")
    agrees(lambda x, y: x.T[::2] * y[0] + x[:, ::2].T, x, x.T.astype(">f2"), kernels=1)
    scaled = fuseops.fuse(lambda x, k: x * k + np.float16(0.3), strict=True)
    for k in (0.1, 3, 1 + 2**-11 + 2**-40, np.float16(7), np.float32(0.1)):
        same(scaled(x, k), x * k + np.float16(0.3))
    for dtype in ("?", "i1", "u1"):
        agrees(lambda n: (np.exp(n), np.sqrt(n), np.arctan2(n, n)), values(200, dtype=dtype), rtol=2**-10, kernels=1)


STATISTICS = [np.sum, np.mean, np.var, np.std, np.max, np.nanmin, np.argmax, np.nanmean, np.nansum, np.linalg.norm]


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_reductions_are_rounded_once(axis):
    x = values(3000, 20, dtype="f2") + np.float16(0.5)
    got = fuseops.fuse(lambda x: [statistic(x, axis=axis) for statistic in STATISTICS], strict=True)(x)
    for statistic, mine in zip(STATISTICS, got, strict=True):
        with np.errstate(all="ignore"):
            dtype = statistic(x, axis=axis).dtype
        same(mine, statistic(x.astype("f8"), axis=axis).astype(dtype), rtol=2**-10)


def test_intermediate_totals_do_not_overflow():
    x = np.array([60000, 60000, -60000, 1 / 1024, 1 / 1024], HALF)
    statistics = lambda x: (x.sum(), x.mean(), x.std(), x[1:].prod(), x[:2].sum(initial=-60000), x[:2].mean())
    want = tuple(each.astype(HALF) for each in statistics(x.astype("f8")))
    same(fuseops.fuse(statistics, strict=True)(x), want, rtol=2**-10)
    agrees(lambda x: (x.sum(dtype="f2"), x.astype("f2").mean(dtype="f4")), np.full(7, 1.0003))


def test_nn_is_one_kernel_that_rounds_once():
    x = values(40, 300, dtype="f2")
    for operation in (nn.softmax, nn.log_softmax, nn.gelu, nn.layer_norm, nn.rms_norm, nn.softplus):
        plan = operation.explain(x)
        assert (len(plan.kernels), len(plan.breaks)) == (1, 0)
        same(operation(x), operation(x.astype("f4")).astype(HALF), rtol=2**-10, atol=2**-24)


def test_a_users_op_computes_in_float32():
    cube = scalar.ScalarOp("cube", lambda x: (x.astype("f4") * x * x).astype(x.dtype), lambda x: x * x * x)
    nested = scalar.Composite.trace(lambda x: x * x * x, "f2")
    agrees(lambda x: (cube(x), nested(x)), EVERY, kernels=1)


def test_numbas_ufuncs_have_no_float16():
    x = values(100, dtype="f2")
    assert agrees(lambda x: x * 3 + x, x, target="vectorize").explain(x).kernels[0].target == "cpu"
    for function, dtype in ((lambda x: x * 2, "f2"), (lambda x: np.sqrt(x), "i1")):
        with pytest.raises(FusionError, match="float16"):
            fuseops.fuse(function).as_ufunc(dtype)
    inside = lambda x: (x.astype("f2") * 3).astype("f4")
    same(fuseops.fuse(inside).as_ufunc("f4")(values(100, dtype="f4")), inside(values(100, dtype="f4")))

"""Every op that NumPy defines exactly, on every dtype, at the values where implementations differ."""

import numpy as np
import pytest
from math_support import loop
from support import agrees, same

import fuseops
from fuseops.scalar import integer
from fuseops.scalar.op import DTYPES
from fuseops.scalar.table import UFUNCS
from fuseops.scalar.value import Machine

ROUNDED = """exp exp2 expm1 log log2 log10 log1p logaddexp logaddexp2 sin cos tan arcsin arccos arctan arctan2
    sinh cosh tanh arcsinh arccosh arctanh hypot cbrt power float_power"""
EXACT = [ufunc for ufunc in UFUNCS if ufunc.__name__ not in ROUNDED.split()]
ALL_DTYPES = sorted(DTYPES, key=str)
INTEGERS = [dtype for dtype in ALL_DTYPES if dtype.kind in "iu"]


def edges(dtype):
    rng = np.random.default_rng(1)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info, large = np.finfo(dtype), 3e4 if dtype.itemsize == 2 else 1e9
        sizes = [0, info.smallest_subnormal, info.tiny, 0.1, 0.2, 0.5, 1, 1.5, 2, 2.5, 7, large, info.max, np.inf]
        return np.array([*sizes, *np.negative(sizes), np.nan, *rng.normal(0, 30, 8)], dtype)
    info = np.iinfo(dtype)
    small = [0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64, 100]
    limits = [info.min, info.min + 1, info.max - 1, info.max, info.max // 2, info.max // 2 + 1, info.max // 3]
    wide = rng.integers(info.min, info.max, 12, dtype) >> rng.integers(0, info.bits, 12).astype(dtype)
    return np.array([*small, *(-n for n in small if info.min), *limits, *wide], dtype)


def pairs(first, second):
    return [grid.ravel() for grid in np.meshgrid(edges(first), edges(second))]


def fusable(ufunc, dtype):
    try:
        return set(ufunc.resolve_dtypes((dtype,) * ufunc.nin + (None,) * ufunc.nout)) <= DTYPES
    except TypeError:
        return False


def test_the_table_has_every_real_elementwise_ufunc():
    ufuncs = {value for value in vars(np).values() if isinstance(value, np.ufunc) and not value.signature}
    assert ufuncs - set(UFUNCS) == {np.isnat}


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_exact_ops(dtype):
    ufuncs = [ufunc for ufunc in EXACT if fusable(ufunc, dtype)]
    a, b = pairs(dtype, dtype)
    got = fuseops.fuse(lambda a, b: [ufunc(*(a, b)[: ufunc.nin]) for ufunc in ufuncs], strict=True)(a, b)
    for ufunc, mine in zip(ufuncs, got, strict=True):
        with np.errstate(all="ignore"):
            want = ufunc(*(a, b)[: ufunc.nin])
        keep = np.ones(len(a), bool)
        if ufunc in (np.fmax, np.fmin):
            keep = (a != 0) | (b != 0)  # which zero wins depends on the element's place
        if ufunc is np.reciprocal and dtype.kind != "f":
            keep = a != 0  # on Arm, so does this
        try:
            same(np.asarray(mine)[..., keep], np.asarray(want)[..., keep])
        except AssertionError as error:
            pytest.fail(f"{ufunc.__name__}: {error}")


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_division_by_constants_and_scalars(dtype):
    x = edges(dtype)
    agrees(lambda x: (x // 1, x // 2, x % 8, x // 7, x % 7, x % 100, x // 0, x % 0, np.fmod(x, 10)), x)
    if dtype.kind == "i":
        agrees(lambda x: (x // -1, x % -1, x // -8, x % -7), x)
    divide = fuseops.fuse(lambda x, k: divmod(x, k), strict=True)
    for k in x.tolist():
        with np.errstate(all="ignore"):
            same(divide(x, k), divmod(x, k))


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_division_by_a_scalar_is_exact_beside_its_multiples(dtype):
    rng, info, divide = np.random.default_rng(3), np.iinfo(dtype), fuseops.fuse(lambda x, k: x // k, strict=True)
    x = rng.integers(info.min, info.max, 1000, dtype)
    x = np.concatenate([x, x >> 13, x >> 14, edges(np.dtype(dtype))])  # 64 bits have a short way below 2**50
    for k in rng.integers(info.min, info.max, 500, dtype) >> rng.integers(0, info.bits, 500, dtype):
        with np.errstate(all="ignore"):
            near = np.concatenate([x // k * k, x // k * k - 1])
            same(divide(near, k), near // k)


@pytest.mark.parametrize("spread", [None, 1], ids=["array", "scalar"])
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_division_without_avx512(dtype, spread):
    values = edges(dtype)
    a, b = np.tile(np.resize(values, 64), values.size), np.repeat(values, 64)
    with np.errstate(all="ignore"):
        same(loop(integer.floor_divide, a, b, machine=Machine(16, fma=False), spread=spread), a // b)


@pytest.mark.parametrize("dtype", ["i8", "u8"])
def test_wide_division_is_exact_at_every_magnitude(dtype):
    rng = np.random.default_rng(2)
    a, b = rng.integers(0, 2**64, (2, 200_000), "u8").view(dtype) >> rng.integers(0, 64, (2, 200_000)).astype(dtype)
    a = np.concatenate([a[:100_000], np.sort(a[100_000:])])  # so that whole vectors are short
    near_multiples = a // np.maximum(b, 1) * b - rng.integers(0, 2, len(a)).astype(dtype)
    agrees(np.divmod, np.concatenate([a, near_multiples]), np.concatenate([b, b]))


@pytest.mark.parametrize("dtype", ["i1", "u2", "i4", "i8"])
def test_integer_powers_wrap(dtype):
    a, b = pairs(np.dtype(dtype), np.dtype(dtype))
    agrees(lambda a, b: (a ** np.maximum(b, 0), a**0, a**1, a**2, a**5, a**99, 3 ** (b & 63)), a, b)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_powers_that_numpy_computes_exactly(dtype):
    x = edges(np.dtype(dtype))
    agrees(lambda x: (x**2, x**0.5, x**-1, x**1, x**0, x**2.0), x)
    power = fuseops.fuse(lambda x, k: x**k, strict=True)
    for k in (2, 0.5, -1, 3, 1.7, 2, 0.3):
        with np.errstate(all="ignore"):
            same(power(x, k), x**k, rtol=4 * np.finfo(dtype).eps, atol=np.finfo(dtype).smallest_subnormal)


@pytest.mark.parametrize("source", ALL_DTYPES, ids=str)
def test_casts(source):
    x = edges(source)
    if source.kind == "f":
        agrees(lambda x: (x.astype(bool), x.astype("f4"), x.astype("f8")), x)
        x = x[(x >= 0) & (x < 127)]
    agrees(lambda x: [x.astype(dtype) for dtype in ALL_DTYPES], x, kernels=1)


def test_a_cast_that_numpy_leaves_unspecified_is_still_one_value():
    x = np.array([np.nan, np.inf, -np.inf, 1e300])
    n, is_even = fuseops.fuse(lambda x: (x.astype("i4"), x.astype("i4") % 2 == 0), strict=True)(x)
    same(is_even, n % 2 == 0)


def test_signed_and_unsigned_compare_exactly():
    agrees(lambda a, b: (a < b, a == b, a >= b, b < a, b != a), *pairs(np.dtype("i8"), np.dtype("u8")))


def test_comparison_with_an_int_that_does_not_fit():
    compare = fuseops.fuse(lambda x, k: (x < k, x == k, k <= x), strict=True)
    for dtype in ("u1", "i4", "u8"):
        x = edges(np.dtype(dtype))
        for k in (7, 300, -1, 2**40, 2**63, 7):
            same(compare(x, k), (x < k, x == k, k <= x))


def test_where_clip_and_round():
    x, n = edges(np.dtype("f4")), edges(np.dtype("u1"))
    agrees(lambda x: (np.where(x, x, 2), np.where(x > 0, 1, 2.5), np.where(x < 1, True, False)), x)
    agrees(lambda x: (np.clip(x, -1, 2), x.clip(min=1), np.clip(x, None, 2), np.clip(x, 3, 1), x.clip(np.nan, 1)), x)
    agrees(lambda x: np.clip(x, x[::-1] + 3, 9), x)
    agrees(lambda n: (np.clip(n, -5, 300), np.clip(n, 2, 300), np.clip(n, 1.5, 9)), n)
    agrees(lambda x: (np.round(x), x.round(2), np.around(x, -1)), x)


def test_promotion_of_python_and_numpy_scalars():
    for x in (edges(np.dtype(dtype)) for dtype in ("?", "u1", "i4", "f4")):
        agrees(lambda x: (x * 2, x * 0.1, x + True, x * np.float32(2), x + np.int64(1), x / 3, x**2), x)


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f4", "f8"])
def test_the_vectorize_target_emits_the_same_ops(dtype):
    def mixed(a, b):
        return np.where(a > b, a // b, np.maximum(a, b) % b) * np.sign(a * 1) + (a != b)

    agrees(mixed, *pairs(np.dtype(dtype), np.dtype(dtype)), target="vectorize", kernels=1)

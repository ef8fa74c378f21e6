"""The vector math: accuracy, special values, exact cases, and independence of lanes and processor."""

import functools
import itertools
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from math_support import (
    arguments,
    assert_near_mpmath,
    assert_same,
    assert_within,
    loop,
    special_values,
    validation_table,
    widen,
)

import fuseops
from fuseops.codegen.jit import host
from fuseops.scalar import math
from fuseops.scalar.value import Machine

TABULATED = [
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan"),
    *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
]
BINARY = ["power", "arctan2", "hypot", "fmod", "logaddexp", "logaddexp2"]
EVERY = [*TABULATED, *BINARY, "erf", "erfc"]
NO_FMA = Machine(16, fma=False)


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    with np.errstate(all="ignore"):
        yield np.dtype(request.param)


@functools.cache
def fused(name, target="cpu"):
    ufunc = getattr(np, name)
    return fuseops.fuse(lambda *operands: ufunc(*operands), target=target, strict=True)


def arity(name):
    return 2 if name in BINARY else 1


def bound(name, dtype):
    """The contract, in ULP."""
    table = validation_table(name, dtype)
    if name in ("exp", "log", "sin", "cos"):
        return table[2] if table else {4: 2, 8: 1}[dtype.itemsize]
    return 0 if name == "fmod" else max(2, table[2]) if table else 2


def check_accuracy(name, function, dtype, count):
    inputs = arguments(dtype, count, arity(name))
    if name.startswith("logaddexp"):  # as in NumPy, the difference of the operands rounds and the final sum may cancel
        x, y = inputs
        sound = ~((np.maximum(x, y) < 0) & (np.maximum(x, y) > -4)) & ~(abs(widen(x - y) - (widen(x) - y)) > 0)
        inputs = [x[sound], y[sound]]
    assert_within(function(*inputs), getattr(np, name)(*map(widen, inputs)), bound(name, dtype), *inputs)


@pytest.mark.parametrize("name", TABULATED)
def test_numpys_tables(name, dtype):
    table = validation_table(name, dtype)
    if table is None:
        pytest.skip("this NumPy was installed without its test data")
    inputs, outputs, _ = table
    got = fused(name)(inputs)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(outputs))
    np.testing.assert_array_max_ulp(got[~np.isnan(got)], outputs[~np.isnan(got)], bound(name, dtype))


@pytest.mark.parametrize("name", TABULATED + BINARY)
def test_accuracy_over_the_whole_range(name, dtype):
    check_accuracy(name, fused(name), dtype, 3000)


@pytest.mark.parametrize("name", TABULATED + BINARY)
def test_accuracy_without_fma(name, dtype):
    function = functools.partial(loop, getattr(math, name), lanes=4, machine=NO_FMA)
    check_accuracy(name, function, dtype, 500)


@pytest.mark.parametrize("name", ["exp", "log", "sin", "cos"])
def test_against_mpmath(name, dtype):
    rng = np.random.default_rng(1)
    x = rng.uniform(-80, 80, 500) if name == "exp" else np.exp(rng.uniform(-20, 80, 500))
    x = x.astype(dtype)
    assert_near_mpmath(fused(name)(x), getattr(mpmath, name), bound(name, dtype), x)


@pytest.mark.parametrize("machine", [None, NO_FMA], ids=["host", "no_fma"])
@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_error_functions(name, machine, dtype):
    (x,) = arguments(dtype, 60)
    got = loop(getattr(math, name), x, machine=machine)
    moderate, huge = abs(x) < 40, abs(x) >= 40
    assert_near_mpmath(got[moderate], getattr(mpmath, name), 8, x[moderate])
    assert_same(got[huge], np.sign(x[huge]) if name == "erf" else 1 - np.sign(x[huge]))
    assert_same(got[x == 0], x[x == 0] if name == "erf" else x[x == 0] + 1)
    assert np.isnan(got[np.isnan(x)]).all()


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_nearest_to_multiples_of_half_pi(name, dtype):
    """Of all the multiples that the fast reduction takes, and some beyond, those that cancel the most."""
    x = (widen(np.arange(1, 3_000_000, dtype=dtype)) * np.arccos(widen(np.zeros(1, dtype)))).astype(dtype)
    rough = x.astype(np.float64)
    x = x[np.argpartition(abs(np.sin(2 * rough)), 5000)[:5000]]
    assert_within(fused(name)(x), getattr(np, name)(widen(x)), bound(name, dtype), x)


@pytest.mark.parametrize("machine", [None, NO_FMA], ids=["host", "no_fma"])
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_large_float64_angles_that_cancel_the_most(name, machine):
    """In each octave, the best rational approximations to pi / 2 give the floats that are nearest its multiples."""
    angles = []
    with mpmath.workprec(300):
        quarter = Fraction(int(mpmath.ldexp(mpmath.pi, 250)), 2**251)
    for octave, shift in itertools.product(range(18, 42), range(6)):
        unit = Fraction(2) ** (octave - 52)
        nearest = (quarter / unit).limit_denominator(2 ** (octave - shift)).numerator
        angles += [float(nearest * unit * multiple) for multiple in (1, 2, 3)]
    angles = [angle for angle in angles if angle <= 2**42]  # the C library takes the others
    x = np.concatenate([angles, 2 ** np.random.default_rng(5).uniform(18, 48, 500)])
    got = loop(getattr(math, name), x, machine=machine)
    assert_near_mpmath(got, getattr(mpmath, name), bound(name, x.dtype), x)


def test_power_up_to_overflow_and_underflow(dtype):
    """There an error in the logarithm is magnified most, above all for a base near 1."""
    rng, info = np.random.default_rng(2), np.finfo(dtype)
    x = np.concatenate([rng.uniform(0.9, 1.1, 50_000), abs(arguments(dtype, 2000)[0])]).astype(dtype)
    y = (rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 2, x.size) / np.log2(x)).astype(dtype)
    assert_within(fused("power")(x, y), widen(x) ** widen(y), 2, x, y)


@pytest.mark.parametrize("n", [3, 4, 5, 7, 15, 16, -2, -3, -4, -15, -16, -0.5, 1.5, 2.5, 15.5, -1.5, -2.5, 17, 0.25])
def test_constant_power(n, dtype):
    (x,) = arguments(dtype, 2000)
    assert math.has_constant_power(n) == (n not in (-2.5, 17, 0.25))
    assert_within(loop(lambda v: math.constant_power(v, n), x), np.power(widen(x), np.full(x.size, n)), 2, x)


def test_no_constant_power_for_special_exponents():
    assert not any(map(math.has_constant_power, [0.0, np.inf, -np.inf, np.nan]))


@pytest.mark.parametrize("lanes", [1, 16])
@pytest.mark.parametrize("integer", [np.int32, np.int64])
def test_ldexp_is_exact(integer, lanes, dtype):
    (x,) = arguments(dtype, 3000)
    rng, span = np.random.default_rng(3), 3 * np.finfo(dtype).maxexp
    n = rng.integers(-span, span, x.size, integer) >> rng.integers(0, 9, x.size, integer)
    n[::7], n[1::7] = np.iinfo(integer).min, np.iinfo(integer).max
    assert_same(loop(math.ldexp, x, n, lanes=lanes), np.ldexp(x, n.clip(-span, span).astype(np.intc)))


def test_exact_cases(dtype):
    def check(name, want, *inputs):
        inputs = [np.array(x, dtype) for x in np.broadcast_arrays(*inputs, want)[:-1]]
        assert_same(fused(name)(*inputs), np.array(want, dtype))

    info, pi = np.finfo(dtype), np.pi
    k = np.arange(info.minexp - info.nmant, info.maxexp)
    check("exp2", np.ldexp(1.0, k), k)
    check("log2", k, np.ldexp(1.0, k))
    check("power", np.ldexp(1.0, k), 2, k)
    k = np.arange(int(np.log10(info.tiny)), int(np.log10(info.max)) + 1)
    check("log10", k, [float(f"1e{i}") for i in k])
    whole = np.arange(1, 250)
    check("cbrt", -whole, -(whole**3))
    check("hypot", 5 * whole, 3 * whole, 4 * whole)
    check("power", whole, whole**2, 0.5)
    bases, exponents = zip(
        *((b, n) for b in range(-40, 41) for n in range(53) if abs(b**n) < 2**info.nmant), strict=True
    )
    check("power", [b**n for b, n in zip(bases, exponents, strict=True)], bases, exponents)
    (x,) = arguments(dtype, 3000)
    check("power", x, x, 1)
    check("exp", [1], [0])
    if dtype == np.float64 and host().fma:
        check("exp", [np.e], [1])
        check("log", [1], [np.e])
    check("log", [0, np.log(2)], [1, 2])
    check("sin", [0, 1, -1], [0, pi / 2, -pi / 2])
    check("cos", [1, 1, -1], [0, 1e-9, pi])
    check("cosh", [1], [0])
    check("arcsin", [pi / 2], [1])
    check("arccos", [0, pi / 2, pi], [1, 0, -1])
    check("arctan", [pi / 4, pi / 2], [1, np.inf])
    check("arctan2", [pi / 4, pi / 2, 3 * pi / 4, pi], [1, 1, 1, 0], [1, 0, -1, -1])
    check("logaddexp", [np.log(2)], 0, 0)
    check("logaddexp2", [4], 3, 3)


@pytest.mark.parametrize("name", ["tanh", "erf"])
def test_levels_off_at_one(name, dtype):
    """On a grid that takes in every piece of a piecewise form, and the seams between them."""
    seams = np.arange(1, 161, dtype=dtype) / 8
    x = np.sort(np.concatenate([seams, np.nextafter(seams, 0), np.linspace(0.01, 20, 1500, dtype=dtype)]))
    got = loop(getattr(math, name), x)
    assert_near_mpmath(got, getattr(mpmath, name), {"tanh": 2, "erf": 3}[name], x)
    assert got.max() == got[-1] == 1


@pytest.mark.parametrize("name", ["sin", "cos", "tanh"])
def test_never_beyond_one(name, dtype):
    peaks = np.arange(40)[:, None] * (np.pi / 2) + np.linspace(-1, 1, 2001) * np.sqrt(np.finfo(dtype).eps)
    assert abs(fused(name)(peaks.astype(dtype).ravel())).max() == 1


@pytest.mark.parametrize("name", EVERY)
def test_result_depends_on_neither_lanes_nor_neighbours(name, dtype):
    """One lane takes the portable form of each primitive, so this also compares those with the AVX-512 forms."""
    function, inputs = getattr(math, name), arguments(dtype, 500, arity(name))
    want = loop(function, *inputs, lanes=1)
    order = np.random.default_rng(4).permutation(want.size)
    for lanes in (2, 4, 8, 16, 32, 64) if name in ("power", "log1p") else (32,):
        assert_same(loop(function, *(x[order] for x in inputs), lanes=lanes), want[order])


@pytest.mark.parametrize("name", ["exp", "log", "power", "sin", "cbrt"])
def test_vectors_without_avx512(name, dtype):
    function, inputs = getattr(math, name), arguments(dtype, 500, arity(name))
    assert_same(loop(function, *inputs, machine=Machine(32, host().fma)), loop(function, *inputs))


@pytest.mark.skipif(not host().avx2, reason="needs AVX2")
def test_lookups_with_avx2(dtype):
    inputs = arguments(dtype, 500, 2)
    assert_same(
        loop(math.power, *inputs, lanes=16, machine=Machine(32, host().fma, avx2=True)), fused("power")(*inputs)
    )


@pytest.mark.parametrize("name", ["exp", "log", "power", "sin", "tanh"])
def test_vectorize_target_agrees(name, dtype):
    inputs = arguments(dtype, 500, arity(name))
    assert_same(fused(name, "vectorize")(*inputs), fused(name)(*inputs))


@pytest.mark.parametrize("spread", [0, 1])
@pytest.mark.parametrize("name", BINARY)
def test_one_operand_of_one_lane(name, spread, dtype):
    values = special_values(dtype)
    inputs = [np.repeat(values, 32), np.tile(np.resize(values, 32), values.size)][:: -1 if spread else 1]
    assert_same(loop(getattr(math, name), *inputs, spread=spread), fused(name)(*inputs))

"""Each complex op: NumPy's values at cuts, zeros and the ends of the range, and the bounds in docs/contract.md."""

import numpy as np
import pytest
from complex_support import from_parts
from support import THOROUGH

import fuseops
from fuseops.codegen.jit import host
from fuseops.scalar.complex.table import COMPLEX_OPS

UFUNCS = {op.name: op.numpy for op in COMPLEX_OPS.values() if isinstance(op.numpy, np.ufunc)}
POWERS = ("power", "float_power")
ROUNDED_FIRST = ("exp2", "log1p")
"""NumPy rounds `z log 2` and `1 + z`, so these are held to its result and not to the true one."""
BOUND = 4
"""In units of `eps * abs(result)`."""


def landmarks(dtype, few):
    """Every pair of parts from those at which some formula changes."""
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, 1, 2, info.max, np.inf]
    if not few:
        sizes += [info.tiny, info.tiny**0.5, info.eps, 0.3, 0.75, 1 - info.epsneg, 1 + info.eps, 20, 3 / info.eps]
        sizes += [np.log(info.max) + 0.2, np.log(info.max) * 1.6, info.max**0.5 * 2]
    parts = np.array([*sizes, *np.negative(sizes), np.nan], info.dtype)
    return from_parts(parts[:, None], parts).ravel()


def scattered(dtype, seed):
    rng, count = np.random.default_rng(seed), 200_000 if THOROUGH else 3000
    return from_parts(*(rng.standard_normal((2, count)) * 10 ** rng.uniform(-3, 1, (2, count)))).astype(dtype)


def product(a, b):
    """NumPy's on the processor that kernels are for. With no fused multiply-add, either term may leave the range."""
    plain = from_parts(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)
    return a * b if host().fma else plain


def cases():
    """The widths alternate from op to op, unless the run is thorough."""
    names = [name for name in UFUNCS if name not in POWERS]
    return [(name, x) for i, name in enumerate(names) for x in ("c16", "c8") if THOROUGH or (x == "c8") == i % 2]


@pytest.mark.parametrize(("name", "dtype"), cases())
@np.errstate(all="ignore")
def test_each_op(name, dtype):
    ufunc = UFUNCS[name]
    fused, points = fuseops.fuse(lambda *args: ufunc(*args), strict=True), landmarks(dtype, few=ufunc.nin > 1)
    if name in ("sign", "log1p"):  # NumPy's own formulas fail where `abs` overflows
        points = points[np.isinf(abs(points)) == np.isinf(points)]
    args = [points] if ufunc.nin == 1 else [np.repeat(points, len(points)), np.tile(points, len(points))]
    got, want = fused(*args), product(args[0], args[-1]) if name in ("multiply", "square") else ufunc(*args)
    assert got.dtype == want.dtype
    if want.dtype == bool:
        return np.testing.assert_array_equal(got, want)
    info = np.finfo(dtype)
    is_finite, has_nan = np.isfinite(args).all(0), np.isnan(args).any(0)
    for mine, theirs in ((got.real, want.real), (got.imag, want.imag)):
        is_signed = ~np.isnan(theirs) & ~has_nan & (is_finite | ~np.isnan(want))  # C99 leaves the other signs open
        floor = 2 * (info.eps if name in ("log1p", "expm1") else info.smallest_subnormal)
        np.testing.assert_allclose(abs(mine), abs(theirs), 2 * BOUND * info.eps, floor)
        np.testing.assert_array_equal(np.signbit(mine)[is_signed], np.signbit(theirs)[is_signed])
    args = [scattered(dtype, seed) for seed in range(ufunc.nin)]
    exact = ufunc(*args) if name in ROUNDED_FIRST else ufunc(*(x.astype(np.clongdouble) for x in args))
    assert np.all(abs(fused(*args) - exact) <= BOUND * info.eps * (abs(exact) + (name == "log1p")))


@pytest.mark.parametrize("dtype", ["c16", "c8"])
def test_a_power_errs_in_proportion_to_its_logarithm(dtype):
    z, w = scattered(dtype, 0), scattered(dtype, 1) / 4
    exact = z.astype(np.clongdouble) ** w
    got = fuseops.fuse(lambda z, w: z**w, strict=True)(z, w)
    assert np.all(abs(got - exact) <= BOUND * np.finfo(dtype).eps * (1 + abs(w * np.log(z))) * abs(exact))


@pytest.mark.parametrize("dtype", ["c16", "c8"])
@np.errstate(all="ignore")
def test_an_abs_that_is_only_squared_or_compared_takes_no_root(dtype):
    info = np.finfo(dtype)
    z = np.concatenate([landmarks(dtype, few=False), 2 * np.exp(1j * np.arange(999)).astype(dtype)])
    sizes = fuseops.fuse(lambda z: abs(z), strict=True)(z)
    fused = fuseops.fuse(lambda z, w, v, r: (abs(z) <= r, r < abs(w), abs(v) ** 2), strict=True)
    for bound in (2.0, 0.0, -2.0, np.inf, np.nan, float(info.tiny), float(info.max), float(info.max**0.5)):
        inside, outside, squares = fused(z, w := z.copy(), v := z.copy(), bound)
        np.testing.assert_array_equal([inside, outside], [sizes <= bound, sizes > bound])
    np.testing.assert_allclose(squares, abs(z) ** 2, BOUND * info.eps, info.tiny)
    assert "absolute" not in fused.explain(z, w, v, 2.0).kernels[0].operations


@np.errstate(all="ignore")
def test_whole_powers_and_powers_of_zero_are_numpys():
    z = np.concatenate([landmarks("c16", few=True), scattered("c16", 0)[:50]])
    counts = np.array([0, 1, 2, 3, 4, 7, -1, -2, -5, 99])[:, None] + 0j
    fused = fuseops.fuse(lambda z, n: (z**n, np.power(z, 3), np.power(z, -5), z**2, z**-1), strict=True)
    wanted = z**counts, np.power(z, 3), np.power(z, -5), product(z, z), z**-1
    for got, want in zip(fused(z, counts), wanted, strict=True):
        for part in (np.real, np.imag):
            np.testing.assert_allclose(part(got), part(want), 1e-12)
    exponents = np.array([0, 0.5, -0.5, 1j, 1 + 1j, np.nan, np.inf, -np.inf])[:, None]
    bases = np.array([0, -0.0, 1, np.nan], complex)
    np.testing.assert_array_equal(fused(bases, exponents)[0], bases**exponents)

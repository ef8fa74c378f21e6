"""The functions of `scipy.special` in the vector math: accuracy, special values, and independence of lanes."""

import functools

import numpy as np
import pytest
from math_support import arguments, assert_near_mpmath, assert_same, loop, special_values
from mpmath import mp
from support import THOROUGH

import fuseops
from fuseops.codegen.jit import host
from fuseops.scalar import ScalarOp, math
from fuseops.scalar.value import Machine

special = pytest.importorskip("scipy.special")

NO_FMA = Machine(16, fma=False)


def erfcx(x):
    if abs(x) > 1e10:  # mpmath's erfc cannot take these, and the next term of the series is negligible
        return 1 / (x * mp.sqrt(mp.pi)) if x > 0 else mp.mpf(2) ** 2000
    return mp.exp(x * x) * mp.erfc(x)


def erfcinv(c):
    """Newton's method on the logarithm, which also serves where `1 - c` would round to 1."""
    if c >= 1:
        return -erfcinv(2 - c) if c > 1 else mp.zero
    y = (
        mp.mpf(special.ndtri_exp(float(mp.log(c / 2))) * -(0.5**0.5))
        if c < 0.5
        else mp.mpf(special.erfinv(float(1 - c)))
    )
    for _ in range(2):
        tail = mp.erfc(y)
        y += mp.log(tail / c) * tail * mp.exp(y * y) * mp.sqrt(mp.pi) / 2
    return y


def erfinv(x):
    return mp.sign(x) * erfcinv(1 - abs(x)) if abs(x) > 1e-10 else x * mp.sqrt(mp.pi) / 2


def betaln(a, b):
    with mp.workprec(90 + max(0, mp.mag(abs(a) + abs(b)) - mp.mag(min(abs(a), abs(b))))):  # the terms cancel
        return (mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(float(a + b) if min(a, b) < 0 else a + b)).real


def log_ndtr(x):
    if x > 0:
        return mp.log1p(-mp.ncdf(-min(x, 50)))
    return mp.log(erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2


def modified(order, is_scaled, x):
    a = abs(x) if is_scaled else min(abs(x), 1000)
    size = 1 / mp.sqrt(2 * mp.pi * a) if a > 1e30 else mp.besseli(order, a) * mp.exp(-a * is_scaled)
    return size * mp.sign(x) ** order


def terms_of_betaln(a, b):
    terms = [min(a, b), *[max(a, b), a + b] * (min(a, b) < 0)]
    return max(8, *np.minimum(abs(special.gammaln(terms)), 1e308) * (min(a, b) < 6))


TRUTHS = {
    "erfinv": erfinv,
    "erfcinv": erfcinv,
    "erfcx": erfcx,
    "ndtr": lambda x: mp.ncdf(min(max(x, -50), 50)),
    "ndtri": lambda p: -mp.sqrt(2) * erfcinv(2 * p),
    "expit": lambda x: 1 / (1 + mp.exp(-x)),
    "log_expit": lambda x: min(x, 0) - mp.log1p(mp.exp(-min(abs(x), 1000))),
    "logit": lambda p: mp.log(p / (1 - p)),
    "xlogy": lambda x, y: x * mp.log(y),
    "xlog1py": lambda x, y: x * mp.log1p(y),
    "gammaln": lambda x: mp.loggamma(x).real,
    "digamma": lambda x: mp.digamma(x) if x > 0 else mp.digamma(1 - x) - mp.pi * mp.cospi(x) / mp.sinpi(x),
    "gamma": lambda x: mp.gamma(min(x, 300)),
    "betaln": betaln,
    "log_ndtr": log_ndtr,
    "j0": mp.j0,
    "j1": mp.j1,
    **{f"i{n}{'e' * scaled}": functools.partial(modified, n, scaled) for n in (0, 1) for scaled in (False, True)},
}
SLOW = {"betaln": 11, **dict.fromkeys(("gamma", "j0", "j1", "i0", "i1", "i0e", "i1e"), 5)}
"""A short run asks mpmath about only one in so many of their samples, and only for the host."""
FLOORS = {
    "gammaln": lambda x: max(1, special.gammaln(-x)) if x < -2 else 0,
    "digamma": lambda x: max(1, special.digamma(1 - x)) if x < 0 else 0,
    "betaln": terms_of_betaln,
    **dict.fromkeys(("j0", "j1"), lambda x: abs(x) ** -0.5 if abs(x) > 1 else 0),
}
DOMAINS = {
    "erfinv": lambda x: abs(x) < 1,
    "erfcinv": lambda x: (x > 0) & (x < 2),
    "ndtri": lambda p: (p > 0) & (p < 1),
    "logit": lambda p: (p > 0) & (p < 1),
    "xlogy": lambda x, y: y > 0,
    "xlog1py": lambda x, y: y > -1,
    "gammaln": lambda x: (x > 0) | (x != np.floor(x)),
    "digamma": lambda x: (x > 0) | (x != np.floor(x)),
    "gamma": lambda x: (x > 0) | (x != np.floor(x)),
    "betaln": lambda a, b: np.all([(x > 0) | (x != np.floor(x)) for x in (a, b, a.astype(float) + b)], 0),
}


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    with np.errstate(all="ignore"):
        yield np.dtype(request.param)


def samples(name, dtype, count):
    """The general arguments, then those where these functions have zeros, poles, tails and seams."""
    if name.startswith(("xlog", "beta")):
        return arguments(dtype, count, 2)
    rng, info = np.random.default_rng(1), np.finfo(dtype)
    centres = rng.choice([-7, -3, -2, -1, 0, 0.5, 1, 1.4616321449683623, 2, 4, 6, 8, 12], 5 * count)
    beside = centres + rng.choice([-1, 1], centres.size) * 2 ** rng.uniform(-info.nmant, 0, centres.size)
    tails = 2 ** rng.uniform(info.minexp - info.nmant, 0, count)
    huge = float(info.max) * 2 ** rng.uniform(-14, 0, count)
    extra = np.concatenate([beside, tails, huge, rng.uniform(0, 1, 2 * count), rng.uniform(0, 8, 2 * count)])
    return [np.concatenate([arguments(dtype, count)[0], extra.astype(dtype)])]


def in_domain(name, *inputs):
    return np.isfinite(inputs).all(axis=0) & DOMAINS.get(name, lambda *x: True)(*inputs)


@pytest.mark.parametrize(
    ("name", "machine"), [(x, None) for x in TRUTHS] + [(x, NO_FMA) for x in TRUTHS if THOROUGH or x not in SLOW]
)
def test_against_mpmath(name, machine, dtype):
    inputs = [x[:: 1 if THOROUGH else SLOW.get(name, 1)] for x in samples(name, dtype, 25)]
    inputs = [x[in_domain(name, *inputs)] for x in inputs]
    got = loop(getattr(math, name), *inputs, machine=machine)
    assert_near_mpmath(got, TRUTHS[name], 8, *inputs, floor=FLOORS.get(name))


@pytest.mark.parametrize("machine", [None, NO_FMA], ids=["host", "no_fma"])
def test_log1p_exp(machine, dtype):
    x = -abs(arguments(dtype, 100)[0])
    got, finite = loop(math.log1p_exp, x, machine=machine), np.isfinite(x)
    assert_near_mpmath(got[finite], lambda x: mp.log1p(mp.exp(max(x, -1000))), 4, x[finite])
    assert_same(got[~finite], np.exp(x[~finite]))


@pytest.mark.parametrize("name", TRUTHS)
def test_special_values_are_scipys(name, dtype):
    """Through `fuse`: outside the domain, at its ends, and wherever the result is an exact zero."""
    ufunc = getattr(special, name)
    op = ScalarOp(name, ufunc, getattr(math, name))
    inputs = samples(name, dtype, 100)
    got, want = fuseops.fuse(lambda *operands: op(*operands), strict=True)(*inputs), ufunc(*inputs)
    exact = ~in_domain(name, *inputs) | (want == 0) & np.isin(inputs, [0, 0.5, 1, 2]).any(axis=0)
    if name == "betaln":  # where two poles cancel it is finite, and SciPy's series overflows beside an infinity
        assert np.allclose(*(x[exact & np.isfinite(want)] for x in (got, want)), 1e-5, 1e-5)
        exact &= np.isinf(want) | np.isnan(inputs).any(axis=0)
    assert_same(got[exact], want[exact])


@pytest.mark.parametrize("name", [*(x for x in TRUTHS if THOROUGH or x not in ("j0", "i0", "i1", "i0e")), "log1p_exp"])
def test_result_depends_on_neither_lanes_nor_neighbours(name, dtype):
    """In order, whole vectors skip the rare regions. Shuffled, few do."""
    function, inputs = getattr(math, name), samples(name, dtype, 200)
    if name == "log1p_exp":
        inputs = [-abs(inputs[0])]
    want, order = loop(function, *inputs, lanes=1), np.random.default_rng(2).permutation(inputs[0].size)
    assert_same(loop(function, *(x[order] for x in inputs), lanes=32), want[order])
    order = np.argsort(inputs[-1])
    assert_same(loop(function, *(x[order] for x in inputs), lanes=4, machine=Machine(32, host().fma)), want[order])


def test_factorials_are_exact(dtype):
    n = np.arange(1, 24 if dtype.itemsize == 8 else 15)
    assert_same(loop(math.gamma, n.astype(dtype)), np.array([int(mp.factorial(k - 1)) for k in n], float).astype(dtype))


@pytest.mark.parametrize("spread", [0, 1])
@pytest.mark.parametrize("name", ["xlogy", "xlog1py"])
def test_one_operand_of_one_lane(name, spread, dtype):
    values, function = special_values(dtype), functools.partial(loop, getattr(math, name))
    inputs = [np.repeat(values, 32), np.tile(np.resize(values, 32), values.size)][:: -1 if spread else 1]
    assert_same(function(*inputs, spread=spread), function(*inputs))

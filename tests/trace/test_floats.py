"""`math` and Python's operators on a scalar that a kernel computes."""

import math

import numpy as np
import pytest
from support import THOROUGH, same, values

from fuseops import fuse
from fuseops.trace import floats

EDGES = [0.5, 0.0, -0.0, 1.0, -1.0, 2.5, -2.5, 800.0, -800.0, math.inf, -math.inf, math.nan]
NAMES = " ".join(floats._RAISES).split() if THOROUGH else ["sqrt", "log", "exp", "acos", "pow", "atan2"]


def test_a_formula_takes_no_break_and_gives_python_floats():
    def scaled(x, n):
        norm = math.sqrt((x * x).sum() / n)
        gain = -(abs(1 / (norm + 1)) ** 2) * math.cos(math.log(np.count_nonzero(x)) * norm)
        return x * gain / norm, norm, gain

    fused = fuse(scaled, strict=True)
    for n in (3, 4):
        (y, *numbers), (wanted, *others) = fused(x := values(9, dtype="f4", seed=n), n), scaled(x, n)
        same(y, wanted, rtol=1e-5)
        assert numbers == pytest.approx(others, rel=1e-5) and {*map(type, numbers)} == {float}
    assert fused.stats() == (1, 1, 0)


def outcome(function, x):
    try:
        return type(y := function(x)).__name__, np.array(y)
    except (ArithmeticError, ValueError) as error:
        return repr(error)


def named(name):
    function = getattr(math, name)
    return (lambda x: function(x[0] * 1)) if getattr(np, name).nin == 1 else lambda x: function(x[0], x[1] * 1)


@pytest.mark.breaks
@pytest.mark.parametrize(
    "function", [*map(named, NAMES), lambda x: 2 / math.fabs(x[0]), lambda x: (-math.fabs(x[0])) ** math.fabs(x[1])]
)
def test_each_gives_or_raises_what_python_does(function):
    fused = fuse(function)
    for x in (np.array([a, b]) for a in EDGES for b in (0.5, -2.0, 800.0)):
        same(outcome(fused, x), outcome(function, x), rtol=1e-14)


@pytest.mark.breaks("computed float")
def test_whole_results_are_exact():
    def digits(x):
        return int(math.log10(x[0])), int(math.log2(x[1])), int(math.cbrt(x[2] ** 3)), int(math.pow(10, x[2]))

    fused = fuse(digits)
    for k in range(1, 23):
        assert fused(np.array([10.0**k, 2.0**k, k])) == (k, k, k, 10**k)

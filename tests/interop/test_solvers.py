"""The function that a plain call gives to one of SciPy's solvers is fused."""

import inspect

import numpy as np
import pytest
from scipy import integrate, optimize
from support import same

import fuseops
from fuseops.interop import solvers

pytestmark = [pytest.mark.defaults, pytest.mark.breaks]


def fit(x, y):
    def model(x, height, rate):
        return height / (1 + rate * x * x)

    return optimize.curve_fit(model, x, y)[0]


def orbit(x, y):
    calls = []

    def slope(t, state, rate):
        calls.append(t)
        return -rate * state * y

    return integrate.solve_ivp(slope, (0, 9), x, args=(0.5,)).y, calls


@pytest.mark.parametrize("function", [fit, orbit])
def test_the_solver_gets_the_same_values_and_a_new_closure_is_replayed(function):
    x, fused = np.linspace(0, 3, 50), fuseops.fuse(function)
    for height in (2, 3, 4):
        same(fused(x, height / (1 + 3 * x * x)), function(x, height / (1 + 3 * x * x)))
    (code,) = filter(inspect.iscode, function.__code__.co_consts)
    replayed, traced, plain = solvers.evaluator(fuseops.fuse, code).stats()
    assert replayed > 20 and traced <= 3 and not plain

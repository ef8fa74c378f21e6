"""Every differentiable function in forward mode, against reverse mode and finite differences, and in a batch."""

import numpy as np
import pytest
from support import THOROUGH, same, values
from test_gradient_sweep import BY_RANK, FLOAT_UFUNCS, FUNCTIONS, POINTS, flat, slope_bounds

from fuseops import fuse, grad, jacobian, jvp, vmap

CASES = FUNCTIONS | BY_RANK | {u.__name__: lambda x, y, u=u: u(*(x, y)[: u.nin]) for u in FLOAT_UFUNCS}
QUICK = ["solve", "gathers", "fills", "running totals"]
NAMES = list(CASES) if THOROUGH else QUICK
ONE_BY_ONE = ["unique", "selections", "tallies"]
"""Their lengths depend on their values."""


def of_one_array(name):
    return lambda point: flat(CASES[name](point[0].copy(), point[1].copy()))


@pytest.mark.parametrize("name", NAMES)
def test_forward_mode(name):
    function = of_one_array(name)
    point, direction = np.array(POINTS["from 0 to 1"]), values(2, 3, 4, seed=5)
    with np.errstate(all="ignore"):
        low, high, has_slopes = slope_bounds(function, point)
        value, tangent = jvp(function, (point,), (direction,))
        matrix = jacobian(function)(point).reshape(-1, point.size)[has_slopes]
        same(value, function(point), rtol=1e-9, atol=1e-12)
    assert (low.T[has_slopes] <= matrix).all() and (matrix <= high.T[has_slopes]).all()
    same(tangent[has_slopes], matrix @ direction.ravel(), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", [pytest.param(x, marks=[pytest.mark.breaks] * (x in ONE_BY_ONE)) for x in NAMES])
def test_a_batch(name):
    function, points = of_one_array(name), abs(values(3, 2, 3, 4)) % 1
    loss = lambda point: np.sin(np.nan_to_num(function(point))).sum()
    both = lambda points: (
        vmap(function)(points),
        vmap(grad(loss))(points),
        grad(lambda p: vmap(loss)(p).sum())(points),
    )
    with np.errstate(all="ignore"):
        results, gradients = (np.stack(list(map(each, points))) for each in (function, grad(loss)))
        same(fuse(both)(points), (results, gradients, gradients), rtol=1e-8, atol=1e-9)

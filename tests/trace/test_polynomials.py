"""The evaluators of `numpy.polynomial` are traced through their source."""

import numpy as np
import pytest
from numpy import polynomial
from support import same, values

import fuseops

PREFIXES = {"polynomial": "poly", "chebyshev": "cheb", "legendre": "leg", "hermite": "herm", "laguerre": "lag"}


@pytest.mark.parametrize("family", PREFIXES)
def test_values_and_vandermonde_matrices(family):
    value, matrix = (getattr(getattr(polynomial, family), PREFIXES[family] + name) for name in ("val", "vander"))
    function, x, c = lambda x, c: (value(x, c), value(x, [1, 2]), matrix(x, 3)), values(20), values(4, seed=1)
    same(fuseops.fuse(function, strict=True)(x, c), function(x, c))
    same(fuseops.grad(lambda c: value(x, c).sum())(c), matrix(x, 3).sum(0), rtol=1e-12)


def test_a_fitted_series_is_never_stale():
    x = np.linspace(0, 2, 30)
    series = polynomial.Chebyshev.fit(x, np.exp(x), 4)
    fused = fuseops.fuse(lambda x: series(x) * 2, strict=True)
    for _ in range(3):
        same(fused(x), series(x) * 2)
        series.coef[1] += 1
        series.domain[1] += 1
    assert fused.stats().traced == 1

"""The descriptive statistics of `scipy.stats`, and `cdist`."""

import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from support import agrees, agrees_across_breaks, does_the_same, same, values

import fuseops

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

CASES = {
    "means": lambda x, **axis: (stats.gmean(x, **axis), stats.hmean(x, **axis), stats.pmean(x, 2.5, **axis)),
    "spreads": lambda x, **axis: (stats.gstd(x, **axis), stats.sem(x, **axis), stats.variation(x, ddof=1, **axis)),
    "moments": lambda x, **axis: (stats.moment(x, 3, **axis), stats.skew(x, **axis), stats.kurtosis(x, **axis)),
    "unbiased": lambda x, **axis: (
        stats.skew(x, bias=False, keepdims=True, **axis),
        stats.kurtosis(x, fisher=False, bias=False, **axis),
    ),
    "scores": lambda x, **axis: (stats.zscore(x, ddof=1, **axis), stats.gzscore(x, **axis)),
    "entropies": lambda x, **axis: (stats.entropy(x, **axis), stats.entropy(x, x[::-1], 2, **axis)),
}


def columns():
    """One is ordinary, one constant, and the others each have one special value."""
    x = np.exp(values(9, 6))
    x[:, 1], x[2, 2:] = 2, (0, -1, np.nan, np.inf)
    return x


@pytest.mark.parametrize("name", CASES)
def test_each_statistic(name):
    agrees(CASES[name], columns(), rtol=1e-12, atol=1e-14)
    agrees(lambda x: CASES[name](x, axis=None), np.exp(values(5, 4, dtype="f4")), rtol=2e-5, atol=1e-6)


@pytest.mark.breaks("before version 1.16")
def test_an_old_scipy_does_its_own_moments_of_float32(monkeypatch):
    monkeypatch.setattr("fuseops.interop.scipy.descriptive._WIDENS_MOMENTS", True)
    assert agrees_across_breaks(lambda x: stats.skew(x * 2, None), values(5, 4, dtype="f4")).breaks


def test_integers_and_new_lengths():
    function = lambda x: (stats.sem(x, -1), stats.skew(x, 1, False), stats.zscore(x, 1))
    fused = fuseops.fuse(function, strict=True)
    for length in range(20, 26):
        same(fused(x := values(3, length, dtype="i8")), function(x), 1e-12, 1e-14)
    assert fused.stats().traced == 2


def test_a_new_power_or_base_traces_nothing():
    function, x = lambda x, k: (stats.pmean(x, k), stats.entropy(x, base=k)), np.exp(values(9))
    fused = fuseops.fuse(function, strict=True)
    for k in (2.1, 2.2, 0.3):
        same(fused(x, k), function(x, k), 1e-12)
    assert fused.stats().traced == 1


@pytest.mark.parametrize("metric", ["euclidean", "sqeuclidean", "cityblock"])
def test_cdist(metric):
    a, b = np.asfortranarray(columns()), values(6, 5, dtype="f4").T
    does_the_same(lambda a, b: (cdist(a, b, metric), cdist(b > 0, b[:2] > 1, metric=metric)), a, b, rtol=1e-14)
    with pytest.raises(ValueError, match="same number of columns"):
        fuseops.fuse(cdist)(a, b[:, :1], metric)


def test_gradients():
    function = lambda x: stats.skew(x) + stats.gmean(x) + stats.entropy(x, x[::-1]) + stats.zscore(x)[0]
    x, step = np.exp(values(6)), 1e-6
    want = [(function(x + move) - function(x - move)) / (2 * step) for move in np.eye(6) * step]
    same(fuseops.grad(function)(x), np.array(want), 1e-6, 1e-8)


@pytest.mark.breaks
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: stats.skew(x, nan_policy="omit"),
        lambda x: stats.gmean(x, weights=x),
        lambda x: stats.kurtosis(x[:3], bias=False),
        lambda x: stats.sem(x, ddof=9),
        lambda x: stats.variation(x.astype("f4"), ddof=np.int64(1)),
        lambda x: cdist(x, x, "cosine"),
        lambda x: cdist(x, x, w=x[0]),
        lambda x: stats.moment(x, [2, 3]),
        lambda x: stats.skew(x, (0, 1)),
        lambda x: np.ma.filled(stats.mstats.skew(x[:, :1])),
    ],
)
def test_what_is_left_to_scipy(function):
    agrees_across_breaks(function, columns())

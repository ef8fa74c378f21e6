"""The distributions of `scipy.stats`."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.stats import multivariate_normal, norm
from support import agrees, agrees_across_breaks, same, same_story, values

import fuseops
from fuseops.interop.scipy.families import FAMILIES
from fuseops.interop.scipy.univariate import methods_of
from fuseops.trace.journal.journal import Journal

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

POINTS = np.array([-np.inf, -50, -1, -0.0, 1e-9, 0.1, 0.5, 0.8, 1, 1.5, 2, 3, 7, 31, 400, 1e200, np.inf, np.nan])
SHAPES = np.array([-1, 0, 0.3, 1, 2.5, 7, 31, 400, np.nan])
PLACES = np.array([[0, 1], [1, 2], [0.5, 0.1], [0, 0], [0, -1], [np.nan, 1], [np.inf, 1], [0, np.inf]]).T
WITHOUT_TAILS = ("t", "gamma", "invgamma", "chi2", "beta", "poisson")
GRADIENTS = {"norm": ["logcdf", "ppf"], "lognorm": ["logpdf", "sf"], "t": ["logpdf"], "binom": ["pmf"]}
COVARIANCE = np.array([[2.0, 0.3, -0.2], [0.3, 1.0, 0.1], [-0.2, 0.1, 0.5]])


def grid(name):
    """Every combination of points and parameters, invalid ones too."""
    axes = np.meshgrid(POINTS, *[SHAPES] * getattr(stats, name).numargs, np.arange(PLACES.shape[1]))
    *given, places = (axis.ravel() for axis in axes)
    return *given, *PLACES[: 1 if FAMILIES[name].is_discrete else 2, places]


def calling(name, methods):
    return lambda *args: [getattr(getattr(stats, name), method)(*args) for method in methods]


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_fuses_and_follows_scipy_at_the_edges(name):
    methods = methods_of(FAMILIES[name])[: 2 if name in WITHOUT_TAILS else None]
    fused = agrees(calling(name, methods), *grid(name), rtol=2e-12, atol=1e-14)
    assert fused.stats().replayed == 1


@pytest.mark.parametrize("name", WITHOUT_TAILS)
def test_a_special_function_with_no_op_is_a_planned_call(name):
    function, args = calling(name, methods_of(FAMILIES[name])[2:]), grid(name)
    assert agrees(function, *args, rtol=1e-13).stats().replayed == 1


def test_large_counts_lose_no_accuracy():
    def densities(k, n):
        return stats.binom.pmf(k, n, 0.25), stats.beta.pdf(0.25, k, n - k), stats.t.logpdf(1.5, n * k)

    agrees(densities, 250_000_000 + np.arange(-3, 4) * 9000, 10**9, rtol=1e-10)


@pytest.mark.parametrize(
    "args",
    [
        (values(4, 5, dtype="f4").T, 0.5, 2),
        (values(5, dtype="f4"), np.float32(1), np.float32(3)),
        (values(5, dtype="i8"), [[0], [1]], 1.5),
        (0.3, 1, 2.0),
        (np.array(0.3), 0, 1),
        (values(0), 0, 1),
        (pd.Series(values(5)), 0.0, 1.0),
    ],
)
def test_results_are_float64_in_c_order_or_scalars(args):
    fused = agrees(lambda x, mu, sd: norm.logpdf(x, scale=sd, loc=mu), *args, rtol=1e-6)
    assert fused(*args).flags.c_contiguous


@pytest.mark.breaks
def test_a_list_is_read_with_what_has_been_stored_in_it():
    def step(points, means):
        normal = norm(means)
        points.append(means[0])
        means[0] += 1
        return normal.pdf(points)

    same_story(lambda wrap: [f(*lists) for f, lists in [(wrap(step), ([], [0.5]))] * 3], 1e-14)


@pytest.mark.breaks
def test_a_method_that_does_not_fuse_repeats_no_work(monkeypatch):
    launches, launch = [], Journal.launch
    monkeypatch.setattr(Journal, "launch", lambda *args: launches.append(1) or launch(*args))
    fused, x = fuseops.fuse(lambda x: stats.triang.pdf(x * 2, 0.5)), values(9)
    same(fused(x), stats.triang.pdf(x * 2, 0.5))
    assert len(launches) == 1 and fused.explain(x).breaks[0].reason == "scipy.stats.triang.pdf() is not fused"


def test_new_parameters_replay_frozen_or_not():
    prior = stats.gamma(2.0, scale=3.0)

    def score(x, mu, sd):
        return norm(mu, scale=sd).logpdf(x=x).sum() + prior.logpdf(sd) + stats.t.ppf(0.975, 9)

    fused, x = fuseops.fuse(score, strict=True), values(20)
    for k in range(4):
        prior.kwds["scale"] += 1
        same(fused(x, 0.1 * k, 1.5 - k), score(x, 0.1 * k, 1.5 - k), 1e-14)
    assert fused.stats() == (3, 1, 0)


@pytest.mark.breaks
def test_a_frozen_distribution_becomes_real_where_it_is_needed():
    def fit(x):
        covariance = np.eye(3) * x.var()
        one, many = norm(x.mean(), x.std()), multivariate_normal([0, 1, 2], covariance)
        covariance *= 2
        return one, many, one.pdf(x), many.pdf(x)

    fused = fuseops.fuse(fit)
    for x in (values(4, 3), values(4, 3, seed=1)):
        got, want = ((one.args, many.mean, many.cov, *rest) for one, many, *rest in (fused(x), fit(x)))
        same(got, want, 1e-13)
    agrees_across_breaks(lambda x: norm(x.mean()).interval(0.9), x, rtol=1e-14)
    agrees_across_breaks(lambda x: norm(1, 2).pdf(x[x > 0]), x, rtol=1e-14)


@pytest.mark.breaks
@pytest.mark.parametrize(
    ("on_class", "name", "value"),
    [(False, "_pdf", np.cos), (True, "_pdf", lambda self, x: x), (False, "a", 0.0), (False, "badvalue", -1.0)],
)
def test_a_changed_distribution_shows(on_class, name, value):
    def story(wrap):
        function, x = wrap(lambda x: norm.pdf(x)), np.array([-1.0, 1.0, np.nan])
        seen = [function(x)]
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(type(norm), name, value) if on_class else patch.setitem(vars(norm), name, value)
            seen.append(function(x))
        return [*seen, function(x)]

    same_story(story, 1e-14)


@pytest.mark.breaks
@pytest.mark.parametrize(
    "function",
    [
        lambda x: stats.gamma.pdf(x),
        lambda x: stats.gamma(1, 2, 3, 4).pdf(x),
        lambda x: norm.pdf(x, np.ones(2)),
        lambda x: multivariate_normal.pdf(x, np.zeros(2)),
        lambda x: multivariate_normal.pdf(x, cov=np.ones((3, 3))),
        lambda x: multivariate_normal.pdf(x, cov=-COVARIANCE, allow_singular=True),
        lambda x: multivariate_normal(cov=COVARIANCE * np.nan) and x,
    ],
)
def test_bad_arguments_raise_scipys_error(function):
    with pytest.raises((TypeError, ValueError)) as want:
        function(values(3))
    with pytest.raises(want.type) as got:
        fuseops.fuse(function)(values(3))
    assert str(got.value) == str(want.value)


@pytest.mark.parametrize(
    ("x", "parameters"),
    [
        (values(6, 3), {"mean": values(3), "cov": COVARIANCE}),
        (values(2, 1, 4, 3), {"cov": np.tril(COVARIANCE)}),
        (values(3), {"mean": [0, 1, 2], "cov": [1, 2, 3]}),
        (values(6, 3), {"mean": values(3), "cov": 2.0}),
        (values(6), {"mean": 1.0}),
        (np.array([[1.0, 1], [1, 2], [np.nan, 0]]), {"cov": np.ones((2, 2)), "allow_singular": True}),
        (np.array([[1.0, 1], [1, 2], [np.nan, 0]]), {"cov": np.eye(2), "allow_singular": True}),
    ],
)
def test_multivariate_normal(x, parameters):
    frozen = multivariate_normal(**{"mean": [1, 2]} if "allow_singular" in parameters else parameters)

    def densities(x, parameters):
        return multivariate_normal.logpdf(x, **parameters), multivariate_normal(**parameters).pdf(x), frozen.logpdf(x)

    assert agrees(densities, x, parameters, rtol=1e-13).stats().replayed == 1


def slopes(function, x, step=1e-6):
    nudges = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(function(x + each) - function(x - each)) / (2 * step) for each in nudges], x.shape)


@pytest.mark.parametrize("name", GRADIENTS)
def test_gradients_are_finite_beside_points_outside_the_support(name):
    family, distribution = FAMILIES[name], getattr(stats, name)
    methods = GRADIENTS[name]
    x = np.array([-2, 0, 1, 4, 9.0] if family.is_discrete else [-3, 0, 0.3, 0.45, 0.9, 5])

    def total(theta):
        parameters = (4, theta[-2]) if family.is_discrete else theta[2 - distribution.numargs :]
        results = [getattr(distribution, method)(x, *parameters) for method in methods]
        return sum(np.where(np.isfinite(each), each, 0).sum() for each in results)

    theta = np.array([0.7, 20, 0.1, 1.3])
    same(fuseops.grad(total)(theta), slopes(total, theta), 1e-6, 1e-7)


@pytest.mark.parametrize("covariance", [COVARIANCE, np.eye(3)])
def test_gradients_of_multivariate_normal(covariance):
    def total(theta):
        return multivariate_normal.logpdf(theta[4:], theta[3], theta[:3]).sum()

    theta = np.concatenate([covariance, values(4, 3)])
    same(fuseops.grad(total)(theta), slopes(total, theta), 1e-6, 1e-7)

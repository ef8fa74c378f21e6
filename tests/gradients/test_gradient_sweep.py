"""Every differentiable function against finite differences, at random points and at those where shortcuts lurk."""

import pathlib
import re

import mpmath
import numpy as np
import pytest
import scipy.special as sp
from numpy.lib.stride_tricks import sliding_window_view
from support import same, values

import fuseops
from fuseops import grad, nn
from fuseops.scalar import special
from fuseops.scalar.table import UFUNCS

STEP, SLACK = 1e-6, 2e-5
STEEP = 300
"""A difference quotient beyond this has crossed a jump or is beside a pole."""

GRID = np.arange(12.0).reshape(3, 4)
POINTS = {
    "random": (values(3, 4), values(3, 4, seed=1)),
    "from 0 to 1": (abs(values(3, 4, seed=2)) % 1, abs(values(3, 4, seed=3)) % 1),
    "whole": ([[-2, -1, 0, 1], [2, 3, 0, 1], [1, 0, -1, 2]], [[2, 0, 1, -1], [1, 3, 2, 0], [-2, 3, -1, 2]]),
    "zeros": (0 * GRID, 0 * GRID),
    "ones": (0 * GRID + 1, 0 * GRID + 1),
    "tied": ([[0.5, 0.5, -1.5, 0.5], [0.5, 0.25, 0.25, -1.5], [-1.5, 2.5, 2.5, 2.5]],) * 2,
    "evenly spaced": (GRID / 4 - 1, GRID / 2 - 2),
}


def flat(results):
    return np.concatenate([np.ravel(y) for y in (results if isinstance(results, tuple | list) else [results])])


def slope_bounds(function, point):
    """The least and the greatest one-sided slope of each result in each input, and the results that have them.

    Beside a jump or the end of the domain only the other side counts, and only if a longer step agrees.
    """
    moves, here = np.eye(point.size).reshape(-1, *point.shape), function(point)

    def quotients(move, step):
        found = np.array([(function(point + each * move) - here) / each for each in (step, -step)])
        return np.where(abs(found) < STEEP, found, np.nan)

    low, high = [], []
    for move in moves:
        sides = quotients(move, STEP)
        if (is_lone := np.isnan(sides[0]) != np.isnan(sides[1])).any():
            sides[is_lone & ~(abs(sides - quotients(move, 4 * STEP)) < SLACK)] = np.nan
        low.append(np.fmin(*sides))
        high.append(np.fmax(*sides))
    slack = SLACK * (1 + np.abs(low))
    return low - slack, high + slack, ~np.isnan(low).any(0)


def check_at(function, gradient, point, where):
    """Check `gradient(point, weights)` with random weights, which it gives back."""
    low, high, has_slopes = slope_bounds(function, point)
    weights = np.where(has_slopes, values(len(has_slopes), seed=9), 0)
    ends = np.nan_to_num([low * weights, high * weights])
    low, high, got = ends.min(0).sum(1), ends.max(0).sum(1), gradient(point, weights)
    wrong = ~((low <= got) & (got <= high))
    assert not wrong.any(), f"{where}, inputs {np.flatnonzero(wrong)}: {got[wrong]} not {low[wrong]} to {high[wrong]}"
    return weights


def check(function, second_order=True, breaks=0, points=POINTS):
    def first(point, weights):
        def loss(point):
            results, total, start = function(point[0], point[1]), 0, 0
            for y in results if isinstance(results, tuple | list) else [results]:
                total, start = total + np.sum(y * weights[start : start + y.size].reshape(y.shape)), start + y.size
            return total

        return grad(loss)(point).ravel()

    slopes = fuseops.fuse(first)
    bends = fuseops.fuse(lambda p, outer, inner: grad(lambda p: np.sum(first(p, inner) * outer))(p).ravel())
    checked = 0
    with np.errstate(all="ignore"):
        for name in points:
            point = np.array(POINTS[name], float)
            weights = inner = check_at(lambda p: flat(function(*p.copy())), slopes, point, f"slope at {name} points")
            if second_order:
                at_inner = lambda p, w=inner: slopes(p, w), lambda p, outer, w=inner: bends(p, outer, w)
                weights = check_at(*at_inner, point, f"second derivative at {name} points")
            checked += inner.any() and weights.any()
        assert checked and len(slopes.explain(point, inner).breaks) == breaks


FLOAT_UFUNCS = [u for u in UFUNCS if any(loop.startswith("d" * u.nin + "->d") for loop in u.types)]
FLOAT_UFUNCS += [getattr(sp, name) for name in special.ENTRIES]


@pytest.mark.parametrize("ufunc", FLOAT_UFUNCS, ids=lambda u: u.__name__)
def test_each_ufunc(ufunc):
    check(lambda x, y: ufunc(*(x, y)[: ufunc.nin]))


def written(x, y):
    z, filled = np.empty_like(x), np.empty(3)
    np.copyto(z, x)
    np.putmask(z, GRID % 2 == 0, x * y)
    np.add.at(z, [0, 0], y[1:])
    np.fill_diagonal(z, y[:, 0])
    filled.fill(y[0, 0])
    return z, filled


def folded_at(x, y):
    z = x.copy()
    np.minimum.at(z, [0, 0], y[1:])
    np.subtract.at(z, [2, 1], y[0])
    return z


def placed(x, y):
    z = x.copy()
    np.place(z, GRID % 3 > 0, y[0, :3])
    return z


LABELS, KNOTS, EYE = np.array([3, 0, 1]), np.array([-1.0, 0, 1, 2]), 9 * np.eye(3)
UNEVEN = np.diag([9.0, 20, 35])
FOLDS = np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin
WITH_RULES = {
    "interp": lambda x, y: np.interp(x, KNOTS + y[0] / 8 - y[1] / 8, y[2] + KNOTS**2),
    "sinc": lambda x, y: np.sinc(x),
    "powers": lambda x, y: (x**0, x**1, x**2, x**3, y**-1, y**0.5, y**2.5, 2**x, np.ldexp(y, 3)),
    "products": lambda x, y: (np.prod(x[:2], 1), x[2].prod(), np.nanprod(y, 0)),
    "solve": lambda x, y: (np.linalg.solve(x[:, 1:] + EYE, y) ** 2, np.linalg.solve(y[:, :3] + EYE, x[:, 0])),
    "inv": lambda x, y: np.linalg.inv(x[:, 1:] + EYE) * y[:, :3],
    "determinants": lambda x, y: (np.linalg.det(x[:, 1:] + EYE / 2) / 50, np.linalg.slogdet(y[:, 1:] + EYE)[1]),
    "convolutions": lambda x, y: (np.convolve(x[0], y[0, :3]), np.correlate(x[1], y[1, :2], "same")),
    "stable ratios": lambda x, y: (np.log((1 + np.exp(x)) / y / y[0]), sp.xlogy(y, nn.sigmoid(x))),
    "softmax": lambda x, y: (nn.softmax(x, bias=y[0]), nn.log_softmax(y, 0), nn.logsumexp(x, 1)),
    "nll": lambda x, y: (*nn.softmax_nll(x, LABELS, y[0])[:2], nn.softmax_cross_entropy(y, LABELS, ignore_index=0)),
    "binary": lambda x, y: (nn.binary_cross_entropy(x, y), nn.binary_cross_entropy_with_logits(x, y)),
}
"""These have gradient rules of their own, so they are checked to second order, as the ufuncs are."""
COMPOSED = {
    "interp on fixed knots": lambda x, y: np.interp(x, KNOTS, y[0], y[1, 0], y[1, 1]),
    "interp in its knots": lambda x, y: np.interp(GRID[0] - 1, KNOTS + x[0] / 8, y[0] + KNOTS),
    "clip": lambda x, y: (np.clip(x, y, 1), x.clip(0, y)),
    "clip between equal bounds": lambda x, y: np.clip(x, y[0], y[1]),
    "rounding": lambda x, y: (np.round(x, 1) + np.around(y) + x.round(), np.astype(x, float), y.astype(int) * x),
    "choices": lambda x, y: (np.where(GRID % 2, x, y), np.select([GRID < 3, GRID < 9], [x, x * y], y[0, 0])),
    "piecewise": lambda x, y: np.piecewise(x, [x < 0], [np.sin, np.expm1]),
    "parts": lambda x, y: (np.nan_to_num(x * y), np.real(x) + np.imag(y)),
    "sums": lambda x, y: (np.sum(x * y, 0), x.sum(), np.nansum(y, 1), np.trace(x * y), y.trace()),
    "means": lambda x, y: (np.mean(x * y, 1), x.mean(), np.nanmean(y, 0), np.average(x, 1, y + 5)),
    "variances": lambda x, y: (np.var(x, 1), y.var(ddof=1), np.nanvar(y, 0)),
    "deviations": lambda x, y: (np.std(x[:2], 1), x[2].std(), np.nanstd(y, 0)),
    "maxima": lambda x, y: (np.max(x[0]), x[1].max(initial=1), np.amax(x[2]), np.nanmax(y, 0)),
    "minima": lambda x, y: (np.min(x[0]), x[1].min(), np.amin(x[2]), np.nanmin(y[:2], 1), np.ptp(y[2])),
    "running totals": lambda x, y: (np.cumsum(x[0]), x[1].cumsum(), np.cumprod(y[:2], 1), y[2].cumprod()),
    **{f"{u.__name__}.accumulate": lambda x, y, u=u: (u.accumulate(x, 1), u.reduce(y)) for u in FOLDS},
    **{f"norm {p}": lambda x, y, p=p: np.linalg.norm(x, p, 1) for p in (None, 1, 3, np.inf, -np.inf, -1)},
    "matrix norms": lambda x, y: (np.linalg.norm(x, 1), np.linalg.norm(y, "fro")),
    "matmul": lambda x, y: (x @ y.T, np.linalg.matmul(x, y[0]), np.dot(x.T, y), x[0].dot(y[1])),
    "inner products": lambda x, y: (np.inner(x, y), np.vdot(x, y), np.linalg.vecdot(x, y), np.tensordot(x, y, (0, 0))),
    "outer products": lambda x, y: (np.outer(x[0], y[0]), np.kron(x[:2, :2], y[:2]), np.cross(x[:, 1:], y[:, :3])),
    "symmetric factors": lambda x, y: (
        np.linalg.cholesky(x[:, 1:] + EYE),
        np.linalg.eigh(y[:, 1:] + UNEVEN)[1] ** 2 * np.linalg.eigvalsh(x[:, :3] + UNEVEN),
    ),
    "other factors": lambda x, y: (
        np.linalg.svd(x[:, 1:] + UNEVEN)[0] ** 2 + np.linalg.svdvals(y[:, 1:] + UNEVEN),
        np.linalg.qr(y[:, 1:] + EYE)[0] ** 2 + np.linalg.pinv(x[:, 1:] + EYE),
        np.linalg.lstsq(x[:, :3] + EYE, y)[0],
    ),
    "covariances": lambda x, y: (np.cov(x, y[0]), np.corrcoef(x + GRID**2 % 7)),
    "chains": lambda x, y: (np.linalg.multi_dot([x, y.T, x]), np.linalg.matrix_power(y[:, 1:], 3)),
    "the array API": lambda x, y: (
        np.linalg.vector_norm(x + 5) + np.linalg.matrix_norm(y + 5),
        np.cumulative_sum(x[0]) + np.cumulative_prod(y[0]),
    ),
    "constructions": lambda x, y: (
        np.block([np.diag(x[0]), np.diagflat(y[0]), np.vander(x[1])]),
        np.unwrap(y / 9) + np.apply_along_axis(np.cumsum, 0, x * y),
    ),
    "einsum": lambda x, y: (np.einsum("ij,kj->ki", x, y), np.einsum("ij,ij,j->i", x, y, x[0])),
    "polynomials": lambda x, y: (np.polyval(y[0], x[0]), np.trapezoid(x, y), np.diff(x * y, 2)),
    "gradient with a step": lambda x, y: np.gradient(x, y[0, 0], y[0, 1], edge_order=2),
    "linspace": lambda x, y: (np.linspace(x[0, 0], y[0, 0], 5), np.linspace(x[0, 1], x[0, 2], 3, False)),
    "fills": lambda x, y: (np.full(2, x[0, 0]), np.full_like(x, y[1, 1]), *written(x, y)),
    "copies": lambda x, y: np.array(np.asarray(x)) * np.asfortranarray(np.asanyarray(np.ascontiguousarray(y))),
    "shapes": lambda x, y: (
        np.ravel(np.copy(x)) * np.squeeze(np.reshape(y.copy(), (1, 12))) * x.flatten() + y.ravel(),
        np.atleast_3d(np.atleast_2d(np.atleast_1d(x[0, 0]))).squeeze() * np.expand_dims(y.reshape(4, 3), 0),
        np.broadcast_to(x[0], (2, 4)) * np.broadcast_arrays(y[0], x[:2])[0],
    ),
    "transposes": lambda x, y: (
        np.transpose(x) * np.swapaxes(y, 0, 1) + np.moveaxis(x, 0, 1) * np.rollaxis(y, 1) + np.rot90(x),
        np.permute_dims(x) * np.matrix_transpose(y) + x.transpose() * y.swapaxes(0, 1),
        np.flip(x) * np.fliplr(y) + np.flipud(x),
    ),
    "windows": lambda x, y: (np.diagonal(x) * y.diagonal(1), sliding_window_view(x[0], 2), np.tril(x) + np.triu(y)),
    "splits": lambda x, y: (
        np.split(x, 3)[1] * np.vsplit(y, 3)[2] + np.unstack(x)[0],
        np.hsplit(x, 2)[0] * np.array_split(y, 2, 1)[1],
    ),
    "joins": lambda x, y: (np.concatenate([x, y]) * np.vstack([y, x]), np.concat([x[0], y[0]]) * np.append(y[1], x[1])),
    "stacks": lambda x, y: (np.stack([x, y], 2) * np.dstack([y, x]), np.hstack([x, y]) * np.column_stack([y, x])),
    "repeats": lambda x, y: (np.tile(x[0], 2) * np.repeat(y[0], 2) + x[1].repeat(2), *np.meshgrid(x[0], y[0])),
    "pads": lambda x, y: (np.roll(x, 1) * y, np.pad(x[0], 2, "reflect") * np.pad(y[0], 2, constant_values=x[1, 1])),
    "edits": lambda x, y: (np.insert(x, 1, y[0], 0), np.delete(y, 2, 1), np.resize(np.asarray_chkfinite(x), 14)),
    "choose": lambda x, y: np.choose(LABELS[:, None] % 3, [x, y, x * y]) + np.fix(x),
    "running totals without NaN": lambda x, y: (np.nancumsum(x, 1), np.nancumprod(y, 0)),
    "algebra of polynomials": lambda x, y: np.polyadd(np.polyder(x[0]), y[0]) * np.polysub(x[1], y[1, :2]),
    "gathers": lambda x, y: (np.take(x, LABELS) * y.take([1, 1, 5]), np.take_along_axis(x * y, LABELS[:, None], 1)),
    "tallies": lambda x, y: (
        np.bincount(np.arange(12) % 5, (x * y).ravel()),
        np.histogram(GRID, 3, (1, 9), weights=x * x)[0],
        np.histogram2d(LABELS, LABELS, 2, weights=y[:, 0])[0] * np.histogramdd(GRID[:, :2], 2, weights=x[:, 0])[0],
        np.add.reduceat(x * y, [1, 1, 3], 1),
    ),
    "extremes at indices": lambda x, y: (np.maximum.reduceat(y, [0, 2], 1), folded_at(x, y)),
    "selections": lambda x, y: (
        (x * y)[GRID % 3 > 0],
        x[:, GRID[0] > 1] * np.compress([1, 0, 1], y, 1) * x.compress([0, 1, 1], 1),
        np.extract(GRID % 2, y),
        placed(x, y),
    ),
    "SciPy's softmaxes": lambda x, y: (sp.softmax(x, 1), sp.log_softmax(y, 0), sp.logsumexp(x)),
    "stable sums": lambda x, y: (np.log(np.exp(x).sum(0)), np.log(nn.softmax(y)), np.log1p(np.exp(x))),
    "relu": lambda x, y: (nn.relu(x), nn.leaky_relu(y, x[0, 0])),
    "sigmoids": lambda x, y: (nn.sigmoid(x) + nn.silu(y), nn.softplus(y) + nn.log_sigmoid(x)),
    "gelu": lambda x, y: (nn.gelu(x), nn.gelu(y, True)),
    "soft labels": lambda x, y: nn.softmax_cross_entropy(x, y, reduction="none"),
    "backward kernels": lambda x, y: (nn.softmax_backward(x, y), nn.softmax_nll_backward(x[:, 0], y, LABELS)),
    "norms": lambda x, y: (nn.layer_norm(x, y[0], y[1], eps=0.1), nn.rms_norm(y, x[0], eps=0.1)),
    "layers": lambda x, y: (
        nn.linear(x, y.T, y[:, 0]),
        nn.flatten(nn.prepend_column(x, y[0, 0])),
        nn.one_hot(LABELS, 4, x[0, 0], y[0, 0]),
    ),
    "complex parts": lambda x, y: np.angle((x + 1j * y + 9).conj()),
    "conv_transpose2d": lambda x, y: nn.conv_transpose2d(x.reshape(1, 2, 2, 3), y[0].reshape(2, 1, 1, 2), y[1, :1]),
    "block_sparse_dot": lambda x, y: nn.block_sparse_dot(
        y[:1, None, :2], x.reshape(3, 1, 2, 2), y[1].reshape(1, 2, 2), [[2, 2]], [[0]]
    ),
    "unique": lambda x, y: np.unique(x[0] * y[0] - 99 * GRID[0]),
}
BY_RANK = {
    "sorts": lambda x, y: (np.sort(x * y) ** 2, np.partition(x * x, 1, 0)[1]),
    "medians": lambda x, y: (np.median(x * y, 1), np.nanmedian(x, 0) ** 2),
    "quantiles": lambda x, y: (
        np.quantile(x, 0.3),
        np.nanquantile(y, [0.2, 0.9], 1),
        np.percentile(x, 5, 0) * np.nanpercentile(y, 70),
    ),
}
"""At a tie, moving one element may not move a median, though moving all does. So these are checked without ties."""
BREAKING = {
    "gradient with coordinates": (lambda x, y: np.gradient(x * x, y[0], axis=1), 1),
    "gradient on a grid": (lambda x, y: np.gradient(x * x, y[:, 0], y[0], edge_order=2), 2),
    "polyfit": (lambda x, y: np.polyfit(KNOTS + x[0] / 9, y[0], 2), 1),
    "dropout": (lambda x, y: nn.dropout(x * y, 0.25, np.random.default_rng(0)), 0),
}
"""Each with its number of breaks. NumPy branches on whether coordinates are evenly spaced, and on a fit's rank."""
NO_SLOPE = """
    all allclose any arange argmax argmin array_equal count_nonzero eye isclose isneginf isposinf ix_ nanargmax
    nanargmin ones ones_like searchsorted zeros zeros_like glorot_uniform
    argpartition argsort argwhere digitize flatnonzero nonzero
    diag_indices diag_indices_from identity indices matrix_rank
"""
IN_NN_TESTS = ("attention", "conv2d", "avg_pool2d", "max_pool2d")
FUNCTIONS = WITH_RULES | COMPOSED


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function(name):
    check(FUNCTIONS[name], second_order=name in WITH_RULES)


@pytest.mark.parametrize("name", BY_RANK)
def test_each_function_of_ranks(name):
    check(BY_RANK[name], points=["random", "from 0 to 1"])


@pytest.mark.parametrize("name", BREAKING)
@pytest.mark.breaks
def test_each_function_that_is_not_replayed(name):
    function, breaks = BREAKING[name]
    check(function, False, breaks, ["random", "evenly spaced"])


def test_no_function_is_left_out():
    manual = (pathlib.Path(__file__).parents[2] / "docs" / "what-fuses.md").read_text()
    listed = re.findall(r"`(?:linalg\.)?(\w+)`", manual[manual.index("**Functions:**") : manual.index("<!-- end")])
    cases = [*FUNCTIONS.values(), *BY_RANK.values(), *(function for function, _ in BREAKING.values()), written, placed]
    used = {name for case in cases for name in case.__code__.co_names} | {u.__name__ for u in FLOAT_UFUNCS}
    others = {*NO_SLOPE.split(), *special.ENTRIES, *IN_NN_TESTS}
    assert len(listed) > 100 and {*listed, *nn.__all__} - used - others == set()


def test_interp_on_a_knot_has_a_segments_slope():
    table = np.array([0.0, 1, 3, 6])
    loss = lambda x, xp, fp: np.interp(x, xp, fp).sum()
    want = np.array([1.0, 2, 3, 3]), np.array([-1.0, -2, -3, -3]), np.ones(4)
    same(grad(loss, (0, 1, 2))(KNOTS, KNOTS, table), want, atol=1e-15)
    same(grad(loss, 2)(KNOTS, KNOTS, np.array([0, np.inf, np.nan, 1])), np.ones(4))


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 2e-6), ("f8", 5e-15)])
def test_sinc_at_and_near_0(dtype, tolerance):
    x, function = np.array([0, 1e-30, -1e-9, 1e-4, 0.1, -0.42, 0.43, 0.6, 0.75, 1, 7.5], dtype), np.sinc
    for order in range(1, 5):
        function = grad(lambda x, inner=function: inner(x).sum())
        with mpmath.workdps(100):
            want = np.array([mpmath.diff(mpmath.sincpi, float(v), order) for v in x], dtype)
        same(function(x), want, rtol=tolerance, atol=tolerance * np.pi**order)
        np.testing.assert_allclose(function(x)[1:5], want[1:5], rtol=tolerance)

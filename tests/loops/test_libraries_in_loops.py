"""Fourier transforms, solves, sorts, extremes and SciPy in a compiled loop."""

import numpy as np
import pytest
import scipy.fft
import scipy.linalg
import scipy.ndimage
import scipy.sparse
from loop_support import agrees_on, outcome, repeated
from scipy import stats
from support import THOROUGH, same, same_story

import fuseops
from fuseops.interop.scipy.families import FAMILIES

rng = np.random.default_rng(0)


@pytest.mark.parametrize(("fft", "dtype", "rtol"), [(np.fft, "f8", 1e-11), (scipy.fft, "f4", 1e-3)])
def test_transforms_of_a_vector(all_native, fft, dtype, rtol):
    def step(x, n):
        spectrum = fft.rfft(x[::-1], n, norm="ortho")
        return spectrum, fft.irfft(spectrum), fft.irfft(spectrum, n=n), fft.ifft(fft.fft(x) * 2j, n, norm="forward")

    cases = [(rng.random(size).astype(dtype), n) for size, n in [(16, 16), (9, 21), (30, 7), (8, 1)]]
    agrees_on(step, *cases, rtol=rtol, atol=rtol / 1000)


def test_transforms_along_several_axes(all_native):
    def step(x):
        half = np.fft.rfftn(x[:, ::2])
        return np.fft.fft2(x), np.fft.ifft(x, axis=0), half, np.fft.irfft2(half, s=x.shape[-2:])

    agrees_on(step, *([rng.integers(1, 999, shape)] for shape in [(70, 130), (3, 40, 35), (7, 9)]), rtol=1e-8)


def test_solves_and_their_failures(all_native):
    def step(a, b):
        return (
            np.linalg.solve(a, b),
            np.linalg.solve(a.T, b[:, 0]),
            np.linalg.inv(a),
            np.linalg.det(a),
            np.linalg.slogdet(-a),
            np.linalg.cholesky(a),
        )

    a, b = rng.random((8, 8)) + 8 * np.eye(8), rng.random((8, 9))
    agrees_on(step, (a, b), (a * 0, b), (-a, b), (a, b[1:]), (a[1:], b[1:]), (a + 1j * b[:, 1:], b))


def test_sorts_and_medians(all_native):
    def step(x):
        low, high = sorted((x[3], 0.5))
        return np.sort(x), np.argsort(-x), np.median(x), np.median(x[1:]), sorted(x[:9]), low, high, x.tolist()

    x = rng.random(30)
    agrees_on(step, [x], [np.where(x < 0.3, np.nan, x)], [np.r_[x, np.nan]], [(x * 9).astype("i1")])


@pytest.mark.parametrize("shape", [(37, 3), (9, 10, 21)])
def test_extremes_are_the_first_of_equals_or_the_first_nan(all_native, shape):
    def step(x):
        return x.argmax(), np.argmin(np.roll(x, 2, -1), 0), x.argmax(axis=1), (x > 2).argmax(-1), x[:, ::2].argmin(-1)

    x = rng.integers(0, 5, shape).astype("f4")
    agrees_on(step, [x], [np.where(x == 4, np.nan, x)], [x * 0 - np.inf], [x[:0]])


def test_a_list_of_arrays_that_the_loop_makes(all_native):
    def step(x, labels, k):
        means = [x[labels == j].sum(axis=0) for j in range(k)]
        return np.array(means), np.stack([row * 2 for row in x]), np.mean([x * j for j in range(k)], axis=0), means

    x, labels = rng.integers(0, 9, (20, 3)), rng.integers(0, 4, 20)
    agrees_on(step, (x, labels, 4), (x[:, :2], labels, 2))


def test_scipy_is_called_from_the_loop():
    def step(bands, u):
        return scipy.linalg.solve_banded((1, 1), bands, u[0]), scipy.ndimage.laplace(u, mode="wrap")

    bands = np.outer([1.0, 4, 1], np.ones(20))
    agrees_on(step, (bands, rng.random((9, 20))), (bands * 0, rng.random((9, 20))))


@pytest.mark.breaks
def test_scipy_is_not_called_for_what_may_write():
    def loop(x):
        for _ in range(300):
            x[0] = scipy.fft.dct(x, 2, None, -1, "ortho", True)[1]

    same(outcome(fuseops.fuse(loop), [x := rng.random(16)]), outcome(loop, [x]))


@pytest.mark.parametrize("name", FAMILIES if THOROUGH else ["norm", "gamma", "t", "poisson"])
def test_distributions(name):
    family = getattr(stats, name)
    shapes = (7, 0.3)[-family.numargs :] if family.numargs else ()
    density = family.logpmf if FAMILIES[name].is_discrete else family.logpdf
    step = lambda x, loc: density(x, *shapes) + density(*(x[1], *shapes, loc))
    agrees_on(step, (np.array([0.5, 1, 0, -1, 2, 5.5, np.nan]), 0.25), rtol=1e-11)


@pytest.mark.breaks
def test_a_distribution_is_never_stale(monkeypatch):
    def story(wrap):
        prior = stats.norm(1, scale=2)
        run = wrap(repeated(lambda x: prior.pdf(x) + stats.norm.cdf(x[0], scale=x[1])))
        found = [run(np.arange(9.0)), run(-np.arange(9.0))]
        prior.kwds["loc"], prior.args = 5, ()
        found.append(run(np.arange(9.0)))
        with monkeypatch.context() as patch:
            patch.setattr(stats.norm, "badvalue", 3.0)
            return found, run(-np.arange(9.0))

    same_story(story, 1e-13)


@pytest.mark.filterwarnings("ignore:All-NaN")
def test_functions_that_skip_nan_and_others_that_are_put_together(all_native):
    def step(x, t):
        skipping = (
            np.nansum(x, axis=0),
            np.nanmean(x, axis=1),
            np.nanmax(x),
            np.nanmin(x, axis=0),
            np.nan_to_num(x / x[0]),
        )
        areas = np.trapezoid(t, dx=0.5), np.trapezoid(t, t * t), np.trace(x), np.diag(t)
        grid = np.linspace(t[0], 2, len(x))
        return skipping, areas, np.polyval([1, -2, 0.5], t), np.interp(grid, t, -t), np.searchsorted(t, x), np.r_[0, t]

    x, t = np.where(np.eye(9, k=1), np.nan, rng.integers(0, 5, (9, 9))), np.arange(12.0)
    agrees_on(step, (x, t), (x[:1], t[:1]), (x.astype("f4"), t + 2), rtol=1e-6)


@pytest.mark.parametrize("kind", ["csr", "csc", "dia"])
def test_sparse_products(all_native, kind):
    matrix = scipy.sparse.diags_array([1.0, -2, 3, 4], offsets=[-3, 0, 1, 10], shape=(9, 12), format=kind)
    step = lambda x: matrix @ x + matrix.dot(x[::-1])
    agrees_on(step, [np.arange(12.0)], [np.arange(12) * 1j], [np.ones(9)])


@pytest.mark.filterwarnings("error")
def test_errstate_that_ignores():
    def run(x, n):
        for i in range(n):
            with np.errstate(divide="ignore", invalid="ignore"):
                x = np.i0(x) / 9 + np.percentile(x / 0, 50) * 0
                i = (i + 1) ** 12  # which outgrows 64 bits
                x = np.where(x == x, np.log(x * 0), 1)
        return x

    same(fuseops.fuse(run)(np.ones(9), 50), run(np.ones(9), 50))


def test_histograms_averages_and_diagonals(all_native):
    def step(x, top):
        counts = np.histogram(x, 7, (-1, top)), np.histogram(x * 2, np.sort(x[0]), weights=x)
        return counts, np.average(x, weights=x + 2), np.diag(np.diag(x)), x.T.flatten(), np.diag(x), np.identity(len(x))

    x = rng.permutation(81).reshape(9, 9) / 16 - 1.5
    agrees_on(step, (x, 2.5), (np.where(x > 3, np.nan, x), 0.75), (x, -1.0), (x, -2.0), (x * 0, 1.0))
    assert not fuseops.fuse(repeated(step))(x, 2.5)[4].flags.writeable

"""Loops, state, complex numbers, transforms, order, linear algebra and products, on each library's device arrays.

The suite takes CuPy's arrays alone, and a few of the programs. `tools/gpu_parity.py` takes them all.
"""

import copy
import dataclasses
import os

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from cuda_support import f4, labels
from device_support import REAL_GPU, download, needs_numba_cuda
from support import THOROUGH, same, values
from test_cuda_tracing import arrays, has_routines, matches, moved, on_device

import fuseops
from bench.gpu import programs
from fuseops import FusionError, nn

IS_WHOLE = THOROUGH or os.environ.get("FUSEOPS_TEST_PARITY") == "1"
LIBRARIES = [pytest.param("numba", marks=needs_numba_cuda), "torch", "cupy"]
in_parity_run = pytest.mark.skipif(not IS_WHOLE, reason="tools/gpu_parity.py runs it")
pytestmark = pytest.mark.parametrize("upload", LIBRARIES if IS_WHOLE else ["cupy"], indirect=True)


def like_the_cpu(upload, function, *args, tolerance=1e-10):
    """For a function that has no plain form. The second call is a replay."""
    want, fused = arrays(fuseops.fuse(function, strict=True)(*args)), fuseops.fuse(function, strict=True)
    for _ in range(2):
        same(download(on_device(fused(*moved(upload, args)))), want, tolerance, tolerance)


def needs_routines(upload):
    if not has_routines(upload):
        pytest.skip("Numba's device arrays have no such routines")


@in_parity_run
@pytest.mark.parametrize("case", programs.SMALL + programs.LARGE * REAL_GPU, ids=lambda case: case.name)
def test_the_benchmarks_programs(upload, case):
    if case.formula in programs.WITH_LIBRARY_CALLS:
        needs_routines(upload)
    args = [*case.arrays(), *[0.5] * case.takes_scalar]
    fused = fuseops.fuse(programs.of_fuseops().get(case.formula, case.formula), strict=True)
    want = case.formula(*copy.deepcopy(args))
    same(download(fused(*moved(upload, args))), want, 1e-3, 1e-5 * abs(want).max())


def heat(u, rate):
    for _ in range(100):
        u[1:-1] += rate * (u[:-2] - 2 * u[1:-1] + u[2:])
    return u.sum()


def newton(a):
    x = a
    while abs(x * x - a).max() > 1e-9:
        x = (x + a / x) / 2
    return x


@in_parity_run
@pytest.mark.breaks("bool")
def test_loops(upload):
    matches(upload, heat, values(70), 0.2, rtol=1e-12)
    matches(upload, newton, values(50) ** 2 + 1, strict=False, rtol=1e-12)
    like_the_cpu(upload, fuseops.grad(lambda u, rate: heat(u * u, rate), 1), values(70), np.array(0.2))


@dataclasses.dataclass
class Filter:
    level: object
    steps: int = 0
    history: list = dataclasses.field(default_factory=list)

    def update(self, x):
        self.steps += 1
        self.level = self.level + (x - self.level) / self.steps
        self.history.append(self.level.max())
        return x - self.level


@in_parity_run
def test_an_object_with_state(upload):
    ours, theirs, update = Filter(upload(values(9))), Filter(values(9)), fuseops.fuse(Filter.update, strict=True)
    for seed in range(4):
        same(download(update(ours, upload(x := values(9, seed=seed)))), theirs.update(x))
    same(download([ours.level, *ours.history]), arrays([theirs.level, theirs.history]))
    assert ours.steps == 4 and update.stats().replayed >= 2


def of_complex_numbers(z, x):
    w = np.exp(1j * x) * z / (z.conj() + 3)
    return np.sqrt(w) + np.log(z) * np.tanh(w), np.angle(w), abs(w).max(1), w.sum(0), w.cumsum(1), z.real * 2


def of_short_rows(x):
    return np.sort(x[:, :7]), np.median(x[:, :9], 1), np.digitize(x, [-1, 0, 1]), np.interp(x, [-1, 0, 2], [3, 0, 1])


def of_special_functions(x):
    special, positive = scipy.special, abs(x) + 0.1
    return special.gamma(positive), special.log_ndtr(x), special.i0e(x), special.j1(x), special.betaln(positive, 2)


@in_parity_run
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 3e-5), ("f8", 1e-12)])
def test_kernels(upload, dtype, tolerance):
    x = values(70, 12, dtype=dtype)
    matches(upload, of_complex_numbers, x + 1j * x[::-1], x, rtol=tolerance)
    matches(upload, of_short_rows, x, rtol=tolerance)
    matches(upload, of_special_functions, x, rtol=tolerance)


def of_spectra(x):
    return np.fft.irfft2(np.fft.rfft2(x) * 1j, x.shape), np.fft.fft(x, 16, 0, "ortho"), np.fft.ifftn(x + 1j)


def of_order(x, keys):
    ordered = np.sort(x, 0), np.argsort(x), np.quantile(x, [0.1, 0.7], 1), np.nanmedian(x)
    counted = np.bincount(keys), np.bincount(keys, x[0]), np.histogram2d(x[0], x[1], 3)[0]
    return *ordered, *counted, np.unique(keys), x[x > 0], np.flatnonzero(keys)


def of_matrices(x):
    gram = x @ x.T + np.eye(len(x))
    factor, stack = np.linalg.cholesky(gram), np.stack([gram, gram * gram])
    solved = np.linalg.solve(stack, x[:, 0]), scipy.linalg.solve_triangular(factor, x, lower=True)
    return *solved, np.linalg.slogdet(stack)[1], np.linalg.eigvalsh(gram), np.linalg.svdvals(x), np.linalg.pinv(x)


@in_parity_run
@pytest.mark.parametrize("function", [of_spectra, of_order, of_matrices])
def test_library_calls(upload, function):
    needs_routines(upload)
    matches(upload, function, *(values(6, 40), labels(40, 5))[: function.__code__.co_argcount], rtol=1e-9)


def of_products(images, filters, q):
    def loss(images, filters, q):
        maps = nn.max_pool2d(nn.conv2d(images, filters, padding=1), 2)
        return (maps * maps).sum() + np.tanh(nn.attention(q, q * 2, q[..., ::-1] + 1, causal=True) @ q.mT).sum()

    return fuseops.value_and_grad(loss, (0, 1, 2))(images, filters, q)


def of_transforms(x):
    field = lambda v: np.tanh(v * v.sum()) * v.cumsum()
    energy = lambda v: field(v).sum()
    return fuseops.vmap(fuseops.jacobian(field))(x), fuseops.hessian(energy)(x[0]), fuseops.jvp(field, (x[0],), (x[1],))


@in_parity_run
def test_transforms_and_the_gradients_of_products(upload):
    like_the_cpu(upload, of_transforms, values(3, 5))
    if has_routines(upload):
        like_the_cpu(upload, of_products, values(2, 3, 6, 6), values(4, 3, 3, 3), values(2, 9, 8))


@pytest.mark.parametrize("dtype", ["i1", "i8", "c8"] + ["?", "u1", "f4"] * IS_WHOLE)
def test_sums_into_bins_of_any_dtype(upload, dtype):
    def added(bins, keys, x):
        np.add.at(bins, keys, x)

    needs_routines(upload)
    matches(upload, added, values(5, dtype=dtype), labels(40, 5), values(40, dtype=dtype), rtol=1e-5)


def test_one_segment_does_not_spoil_the_next(upload):
    x, starts = f4(2, 12), np.array([0, 3, 3, 9, 2, 7])
    x[:, 0] = np.nan, 1e30
    if type(upload(x)).__module__ != "cupy":
        with pytest.raises(FusionError, match="reduceat"):
            fuseops.fuse(lambda x, starts: np.add.reduceat(x, starts, 1))(upload(x), upload(starts))
    else:
        matches(upload, lambda x, starts: np.add.reduceat(x, starts, 1), x, starts, rtol=1e-6)

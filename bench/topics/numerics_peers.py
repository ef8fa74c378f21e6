"""The programs of `numerics.py` in each peer's own terms."""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.runner.case import OURS, Call, Case, Ways, configure_jax, rebound
from bench.topics import numerics
from bench.topics.numerics import ITERATIONS
from bench.workloads.peers import WAYS as FOR_WORKLOADS


def _numexpr(case: Case, arrays: list[Any]) -> list[Call]:
    """It takes the formulas, and NumPy and SciPy the rest."""
    import numexpr
    from scipy.linalg import solve_triangular
    from scipy.spatial.distance import cdist
    from scipy.special import i0e

    def gp_likelihood(x: Any, y: Any) -> Any:
        k = numexpr.evaluate("1.3 * exp(-0.5 * d / 0.49)", {"d": cdist(x, x, "sqeuclidean")})
        k.flat[:: len(x) + 1] += 0.1
        white = solve_triangular(factor := np.linalg.cholesky(k), y, lower=True)
        return -0.5 * white @ white - np.log(factor.diagonal()).sum() - 0.5 * len(x) * math.log(2 * math.pi)

    def rician_likelihood(m: Any, s: Any) -> Any:
        operands = {"m": m, "s": s, "i": i0e(numexpr.evaluate("m * s / 0.25", {"m": m, "s": s}))}
        return numexpr.evaluate("log(m / 0.25) - (m**2 + s**2) / 0.5 + log(i) + m * s / 0.25", operands).sum()

    def flat_field(image: Any, radii: Any, gains: Any) -> Any:
        grid = {"y": np.linspace(-1, 1, image.shape[0])[:, None], "x": np.linspace(-1, 1, image.shape[1])}
        gain = np.interp(numexpr.evaluate("sqrt(x * x + y * y)", grid), radii, gains)
        return numexpr.evaluate("image / gain", {"image": image, "gain": gain})

    forms: list[Callable[..., Any]] = [gp_likelihood, rician_likelihood, flat_field]
    return [functools.partial(form, *arrays) for form in forms if form.__name__ == case.formula.__name__]


def _numba(case: Case, arrays: list[Any]) -> list[Call]:
    """Loops that are written by hand, with threads and without."""
    import numba
    from numba import prange
    from numba.extending import get_cython_function_address

    address = get_cython_function_address("scipy.special.cython_special", "i0e")
    i0e = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(address)

    def gp_likelihood(x: Any, y: Any) -> Any:
        n = len(x)
        k = np.zeros((n, n))
        for half in prange((n + 1) // 2):
            for i in (int(half), int(n - 1 - half)):
                for j in range(i + 1):
                    distance = 0.0
                    for d in range(x.shape[1]):
                        distance += (x[i, d] - x[j, d]) ** 2
                    k[i, j] = 1.3 * math.exp(-0.5 * distance / 0.49) + 0.1 * (i == j)
        factor, white, total = np.linalg.cholesky(k), y.copy(), 0.0
        for i in range(n):
            for j in range(i):
                white[i] -= factor[i, j] * white[j]
            white[i] /= factor[i, i]
            total += 0.5 * white[i] ** 2 + math.log(factor[i, i])
        return -total - 0.5 * n * math.log(2 * math.pi)

    def whitening(x: Any) -> Any:
        mean, centred = np.zeros(x.shape[1]), np.empty_like(x)
        for i in range(len(x)):
            for j in range(x.shape[1]):
                mean[j] += x[i, j]
        mean /= len(x)
        for i in prange(len(x)):
            for j in range(x.shape[1]):
                centred[i, j] = x[i, j] - mean[j]
        values, vectors = np.linalg.eigh(centred.T @ centred / (len(x) - 1))
        return centred @ ((vectors / np.sqrt(values + 1e-5)) @ vectors.T)

    def conjugate_gradients(data: Any, indices: Any, indptr: Any, b: Any) -> Any:
        x, r, p, ap, size = np.zeros_like(b), b.copy(), b.copy(), np.empty_like(b), np.sum(b * b)
        for _ in range(ITERATIONS):
            curvature = 0.0
            for i in prange(len(b)):
                total = 0.0
                for k in range(indptr[i], indptr[i + 1]):
                    total += data[k] * p[indices[k]]
                ap[i] = total
                curvature += p[i] * total
            step, rest = size / curvature, 0.0
            for i in prange(len(b)):
                x[i] += step * p[i]
                r[i] -= step * ap[i]
                rest += r[i] * r[i]
            share, size = rest / size, rest
            for i in prange(len(b)):
                p[i] = r[i] + share * p[i]
        return x

    def rician_likelihood(m: Any, s: Any) -> Any:
        total = 0.0
        for i in prange(len(m)):
            z = m[i] * s[i] / 0.25
            total += math.log(m[i] / 0.25) - (m[i] ** 2 + s[i] ** 2) / 0.5 + math.log(i0e(z)) + z
        return total

    def flat_field(image: Any, radii: Any, gains: Any) -> Any:
        out, (rows, columns) = np.empty_like(image), image.shape
        slopes = (gains[1:] - gains[:-1]) / (radii[1:] - radii[:-1])
        for i in prange(rows):
            y, k = i * (2 / (rows - 1)) - 1, 0
            for j in range(columns):
                r = math.sqrt((j * (2 / (columns - 1)) - 1) ** 2 + y * y)
                while k > 0 and r < radii[k]:
                    k -= 1
                while k < len(slopes) - 1 and r >= radii[k + 1]:
                    k += 1
                out[i, j] = image[i, j] / (slopes[k] * (r - radii[k]) + gains[k])
        return out

    forms: list[Callable[..., Any]] = [gp_likelihood, whitening, conjugate_gradients, rician_likelihood, flat_field]
    (form,) = (form for form in forms if form.__name__ == case.formula.__name__)
    if form is conjugate_gradients:  # unsigned indices need no test for a negative one
        a, b = arrays
        arrays = [a.data, a.indices.astype(np.uint32), a.indptr.astype(np.uint32), b]
    compiled = (numba.njit(form, parallel=parallel, error_model="numpy") for parallel in (False, True))
    return [functools.partial(each, *arrays) for each in compiled]


def _jax(case: Case, arrays: list[Any]) -> list[Call]:
    import jax
    from jax.experimental.sparse import BCSR
    from jax.scipy.linalg import solve_triangular
    from jax.scipy.special import i0e

    configure_jax()

    def flat_field(image: Any, radii: Any, gains: Any) -> Any:
        y, x = (jax.numpy.linspace(-1, 1, n) for n in image.shape)
        return image / jax.numpy.interp(jax.numpy.sqrt(x * x + (y * y)[:, None]), radii, gains)

    form = rebound(case.formula, np=jax.numpy, solve_triangular=solve_triangular, i0e=i0e)
    jitted = jax.jit(flat_field if case.formula is numerics.flat_field else form)
    own = [jax.numpy.array(x) if isinstance(x, np.ndarray) else BCSR.from_scipy_sparse(x) for x in arrays]
    return [lambda: jitted(*own).block_until_ready()]


def _torch(compiled: bool, case: Case, arrays: list[Any]) -> list[Call]:
    import torch

    def gp_likelihood(x: Any, y: Any) -> Any:
        distance = ((x[:, None] - x) ** 2).sum(-1) if compiled else torch.cdist(x, x) ** 2
        factor = torch.linalg.cholesky(1.3 * torch.exp(-0.5 * distance / 0.49) + 0.1 * torch.eye(len(x), dtype=x.dtype))
        white = torch.linalg.solve_triangular(factor, y[:, None], upper=False)
        return -0.5 * (white**2).sum() - factor.diagonal().log().sum() - 0.5 * len(x) * math.log(2 * math.pi)

    def flat_field(image: Any, radii: Any, gains: Any) -> Any:
        y, x = (torch.linspace(-1, 1, n, dtype=image.dtype) for n in image.shape)
        r = torch.sqrt(x * x + (y * y)[:, None])
        k = (torch.searchsorted(radii, r, right=True) - 1).clamp(0, len(radii) - 2)
        return image / ((gains.diff() / radii.diff())[k] * (r - radii[k]) + gains[k])

    if compiled and case.formula is numerics.conjugate_gradients:  # it takes no sparse tensor
        return []
    torch.compiler.reset()
    own: dict[Any, Any] = {numerics.gp_likelihood: gp_likelihood, numerics.flat_field: flat_field}
    form = own.get(case.formula) or rebound(case.formula, np=torch, i0e=torch.special.i0e)
    tensors = [
        torch.tensor(x) if isinstance(x, np.ndarray) else torch.sparse_csr_tensor(x.indptr, x.indices, x.data, x.shape)
        for x in arrays
    ]
    return [functools.partial(torch.compile(form, dynamic=False) if compiled else form, *tensors)]


WAYS: Ways = {
    **{name: FOR_WORKLOADS[name] for name in (OURS, "numpy")},
    "numexpr": _numexpr,
    "numba": _numba,
    "jax.jit": _jax,
    "torch": functools.partial(_torch, False),
    "torch.compile": functools.partial(_torch, True),
}

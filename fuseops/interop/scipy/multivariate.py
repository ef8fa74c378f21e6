"""`multivariate_normal`. The covariance is factored in a planned call, and the work on the points fuses."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from fuseops.builder.refusals import Unfused
from fuseops.graph.primitives.factorisations import onto_triangle
from fuseops.graph.primitives.primitive import Array, Primitive, copying, in_library, one_by_one
from fuseops.interop.scipy.operands import as_array, as_result
from fuseops.proxies.proxy import Lazy
from fuseops.trace.tracer import Tracer

METHODS = ("logpdf", "pdf")

NULL_EIGENVALUE = 1e6 * np.finfo(float).eps
"""As a share of the largest, what SciPy takes for 0."""
OFF_SUPPORT = 1e3
"""How many times that far a point must be from a singular distribution's subspace to have no density."""
_LOG_TWO_PI = math.log(2 * math.pi)


def _factor(allows_singular: bool, covariance: Array) -> tuple[Any, ...]:
    """The matrix that whitens, and `log det(2 pi covariance)`. Then the null space and its tolerance, or else zeros."""
    spectrum, vectors = scipy.linalg.eigh(covariance)
    least = NULL_EIGENVALUE * max(-spectrum[0], spectrum[-1])
    if spectrum[0] > least:
        constant = len(spectrum) * _LOG_TWO_PI + np.log(spectrum).sum()
        return vectors * np.sqrt(1 / spectrum), constant, np.zeros_like(vectors), np.float64(np.inf)
    if spectrum[0] < -least or not allows_singular:
        raise np.linalg.LinAlgError("the covariance must be symmetric and positive definite")
    kept = np.where(is_kept := spectrum > least, spectrum, 1)
    constant = is_kept.sum() * _LOG_TWO_PI + np.log(kept).sum()
    return vectors * np.sqrt(is_kept / kept), constant, vectors * ~is_kept, OFF_SUPPORT * least


def _cotangent(g: tuple[Array, ...], results: tuple[Array, ...], covariance: Array) -> Array:
    """It holds since only the lengths of whitened points are used. SciPy reads the lower triangle alone."""
    whitening = results[0]
    slope = (g[1] * whitening - 0.5 * whitening @ (whitening.T @ g[0])) @ whitening.T
    return onto_triangle(slope, lower=True)


def _primitive(allows_singular: bool) -> Primitive:
    factor = functools.partial(_factor, allows_singular)
    return Primitive(
        name="whiten_singular" if allows_singular else "whiten",
        numpy=factor,
        shapes=lambda covariance: (covariance, (), covariance, ()),
        fails_with=ValueError,
        cotangents=(_cotangent,),
        batched=lambda stack: one_by_one(_WHITEN[allows_singular], stack),
        on_cpu=copying(factor, 4),
        on_gpu=in_library("scipy.stats.multivariate_normal", 4),
        results=4,
    )


_WHITEN: dict[bool, Primitive] = {each: _primitive(each) for each in (False, True)}


def _floats(tracer: Tracer, value: Any) -> Any:
    return as_array(tracer, value).astype(float, copy=False)


class Normal(NamedTuple):
    """A distribution whose covariance has been factored."""

    tracer: Tracer
    mean: Any
    """None for the origin."""
    whitening: Any
    constant: Any
    null_space: Any = None
    """None if it cannot be singular."""
    tolerance: Any = None

    def logpdf(self, x: Any) -> Any:
        x, size = _floats(self.tracer, x), len(self.whitening)
        if x.ndim < 2:
            x = x.reshape(-1, 1) if size == 1 else x.reshape(1, -1)
        if x.shape[-1] != size:
            raise Unfused("the points have another number of coordinates than the mean")
        offsets = x if self.mean is None else x - self.mean
        result = -0.5 * (self.constant + np.square(offsets @ self.whitening).sum(-1))
        if self.null_space is not None:
            is_near = np.linalg.norm(offsets @ self.null_space, axis=-1) < self.tolerance
            result = np.where(is_near | (self.tolerance == np.inf), result, -np.inf)
        return as_result(self.tracer, result.squeeze())

    def pdf(self, x: Any) -> Any:
        return np.exp(self.logpdf(x))


def from_arguments(tracer: Tracer, /, mean: Any = None, cov: Any = 1, allow_singular: Any = False) -> Normal:
    """Takes SciPy's arguments. Where SciPy would raise, this raises ValueError."""
    covariance = _floats(tracer, 1 if cov is None else cov)
    if mean is None:
        size = int(covariance.shape[0]) if covariance.ndim > 1 else 1
    else:
        size = int((mean := _floats(tracer, mean)).size)
    if size == 1:
        covariance, mean = covariance.reshape(1, 1), None if mean is None else mean.reshape(1)
    elif covariance.shape in ((), (size,)):
        covariance = np.where(tracer.constant_array(np.eye(size, dtype=bool)), covariance, 0)
    if not size or covariance.shape != (size, size) or (mean is not None and mean.ndim != 1):
        raise ValueError("the mean and the covariance do not fit")
    factors = _WHITEN[bool(allow_singular)](covariance)
    return Normal(tracer, mean, *factors[: 4 if allow_singular else 2])


def has_regular_factors(frozen: Any) -> bool:
    """Whether SciPy has factored a frozen distribution's covariance as `_factor` does, and found no null space."""
    return type(factors := frozen.cov_object).__name__ == "CovViaPSD" and factors._rank == frozen.dim


def from_frozen(tracer: Tracer, frozen: Any) -> Normal:
    """Takes the proxy of a distribution from outside that `has_regular_factors`."""
    factors = frozen.cov_object
    constant = factors._rank * _LOG_TWO_PI + factors._log_pdet
    return Normal(tracer, _floats(tracer, frozen.mean), _floats(tracer, factors._LP), constant)


def as_kept(tracer: Tracer, /, mean: Any = None, cov: Any = 1, allow_singular: Any = False) -> tuple[Any, ...]:
    """The arguments of `freeze`. A frozen distribution shares float64 arrays, but factors the covariance at once."""
    is_shared = [type(x) is Lazy and x.dtype == float for x in (mean, cov)]
    mean = mean if mean is None or is_shared[0] else _floats(tracer, mean).copy()
    snapshot = None if cov is None else _floats(tracer, cov).copy()
    return mean, snapshot, allow_singular, cov if is_shared[1] and cov.ndim == 2 else None


def freeze(distribution: Any, mean: Any, snapshot: Any, allow_singular: Any, shared: Array | None) -> Any:
    """The real frozen distribution, as if it had been made when the snapshot of its covariance was."""
    frozen = distribution(mean, snapshot, allow_singular)
    if shared is not None:
        frozen.cov_object._covariance = shared
    return frozen

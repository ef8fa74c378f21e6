"""The filters of `scipy.ndimage`, as maps over shifted slices. As in SciPy, a sum is taken in float64."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import ndimage

from fuseops.builder.arguments import coerced, require, settled
from fuseops.builder.elementwise import counting
from fuseops.builder.refusals import Unfused
from fuseops.interop.scipy.attempts import attempt
from fuseops.interop.scipy.operands import as_array
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Guarded
from fuseops.trace.tracer import Tracer

MAX_TAPS = 65
"""The most elements that one pass reads for each result. Each is a load in the kernel, which takes time to compile."""

_PADDINGS = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap", "constant": "constant"}
"""NumPy's name for each of SciPy's modes."""


class _Image:
    """A filter's input, and how it goes on beyond its edges."""

    def __init__(
        self, tracer: Tracer, input: object, output: object, mode: Any, cval: object, kinds: str = "f"
    ) -> None:
        require("output", output, (None,))
        require("mode", mode, tuple(_PADDINGS))
        self.values, self._mode = coerced(tracer, input), _PADDINGS[mode]
        self.dtype, self.ndim = self.values.dtype, self.values.ndim
        widths = (4, 8) if self.dtype.kind == "f" else (1, 2, 4)  # SciPy rounds wider integers to float64
        if self.dtype.kind not in kinds or self.dtype.itemsize not in widths:
            raise Unfused(f"it is not fused for {self.dtype}")
        if not self.ndim or not self.values.size:
            raise Unfused("it is fused for arrays that have axes and elements")
        self._fill = _number(tracer, "cval", cval)
        if mode == "constant" and self.dtype.kind != "f":
            raise Unfused(f"mode='constant' is not fused for {self.dtype}")

    def shifted(self, values: Any, window: Sequence[int]) -> list[Any]:
        """A slice for each place in a window, in C order. The window's centre is at half its size, rounded down."""
        if not 0 < np.prod(window) <= MAX_TAPS:
            raise Unfused(f"it is fused for windows of 1 to {MAX_TAPS} elements")
        if any(extent <= n // 2 for extent, n in zip(values.shape, window, strict=True)):
            raise Unfused("the window is far wider than the array")
        margins = [(n // 2, (n - 1) // 2) for n in window]
        if self._mode == "constant":
            padded = np.pad(values.astype(float), margins, constant_values=self._fill)
        else:
            padded = np.pad(values, margins, self._mode)  # type: ignore[call-overload]
        spans = ([slice(k, k + 1 - n or None) for k, n in zip(at, window, strict=True)] for at in np.ndindex(*window))
        return [padded[tuple(span)] for span in spans]

    def along(self, values: Any, axis: int, size: int) -> list[Any]:
        axis = normalize_axis_index(axis, self.ndim)
        return self.shifted(values, [size if each == axis else 1 for each in range(self.ndim)])

    def folded(self, values: Any, axis: int, weights: Sequence[Any], pair: Function = operator.add) -> Any:
        """A pass with weights from the edge to the centre. `pair` joins the two elements that share one."""
        taps = [each.astype(float) for each in self.along(values, axis, 2 * len(weights) - 1)]
        terms = (pair(taps[k], taps[-1 - k]) * weight for k, weight in enumerate(weights[:-1]))
        return self.result(functools.reduce(operator.add, terms, taps[len(weights) - 1] * weights[-1]))

    def result(self, values: Any) -> Any:
        return values.astype(self.dtype, order="C")


def _number(tracer: Tracer, name: str, value: object) -> Any:
    """A real number as a float64, which stays a parameter of the kernel."""
    if (number := as_array(tracer, value)).ndim:
        raise Unfused(f"its {name}= argument is not fused")
    return number.astype(float)


def _integer(tracer: Tracer, name: str, value: object) -> int:
    if type(number := settled(tracer, value)) is not int and not isinstance(number, np.integer):
        raise Unfused(f"its {name}= argument is not fused")
    return int(number)


def _for_each_axis(value: Any, ndim: int) -> Sequence[Any]:
    if type(value) in (tuple, list) and len(value) != ndim:
        raise ValueError("there is not one for each axis")
    return value if type(value) in (tuple, list) else [value] * ndim


def _blurred(tracer: Tracer, image: _Image, sigmas: dict[int, Any], order: object, truncate: object) -> Any:
    if _integer(tracer, "order", order):
        raise Unfused("its order= argument is not fused")
    values = image.values
    for axis, given in sigmas.items():
        sigma, reach = settled(tracer, (given, truncate))
        if not {type(sigma), type(reach)} <= {int, float, np.float64} or not 1e-15 < sigma < MAX_TAPS:
            raise Unfused("it is fused for a positive sigma that is an int or a float")
        if not 0 <= reach * sigma < MAX_TAPS // 2:
            raise Unfused(f"it is fused for windows of 1 to {MAX_TAPS} elements")
        radius = int(reach * sigma + 0.5)
        offsets = counting(tracer, 2 * radius + 1, np.dtype(np.intp)) - radius
        bell = np.exp(-0.5 / _number(tracer, "sigma", given) ** 2 * offsets**2)
        weights = bell / bell.sum()
        values = image.folded(values, axis, [weights[k] for k in range(radius + 1)])
    return values


def _gaussian_filter(
    tracer: Tracer,
    /,
    input: object,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
) -> Any:
    image = _Image(tracer, input, output, mode, cval)
    return _blurred(tracer, image, dict(enumerate(_for_each_axis(sigma, image.ndim))), order, truncate)


def _gaussian_filter1d(
    tracer: Tracer,
    /,
    input: object,
    sigma: Any,
    axis: Any = -1,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
) -> Any:
    image = _Image(tracer, input, output, mode, cval)
    return _blurred(tracer, image, {_integer(tracer, "axis", axis): sigma}, order, truncate)


def _slope(
    centre: float,
    tracer: Tracer,
    /,
    input: object,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
) -> Any:
    """A difference along one axis, and then the weights `1, centre, 1` along the others."""
    image = _Image(tracer, input, output, mode, cval)
    axis = normalize_axis_index(_integer(tracer, "axis", axis), image.ndim)
    values = image.folded(image.values, axis, [-1.0, 0.0], operator.sub)
    for other in range(image.ndim):
        if other != axis:
            values = image.folded(values, other, [1.0, centre])
    return values


def _laplace(tracer: Tracer, /, input: object, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Any:
    image = _Image(tracer, input, output, mode, cval)
    return functools.reduce(operator.add, [image.folded(image.values, axis, [1.0, -2.0]) for axis in range(image.ndim)])


def _correlation(
    reverses: bool,
    tracer: Tracer,
    /,
    input: object,
    weights: object,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
) -> Any:
    """SciPy skips the weights that are next to zero, so a NaN under one is not spread."""
    image, kernel = _Image(tracer, input, output, mode, cval), as_array(tracer, weights).astype(float)
    shape = settled(tracer, kernel.shape)
    if kernel.ndim != image.ndim or (reverses and not all(n % 2 for n in shape)):
        raise Unfused("it is fused for weights with the input's axes, whose lengths are odd in a convolution")
    total: Any = 0.0
    kernel = np.flip(kernel) if reverses else kernel
    for place, tap in zip(np.ndindex(shape), image.shifted(image.values, shape), strict=True):
        total = total + np.where(abs(kernel[place]) > np.finfo(float).eps, tap.astype(float) * kernel[place], 0.0)
    return image.result(total)


def _extreme(
    pick: Function,
    tracer: Tracer,
    /,
    input: object,
    size: Any = None,
    *,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
) -> Any:
    """SciPy leaves the result undefined near a NaN."""
    image = _Image(tracer, input, output, mode, cval, "fiu")
    values = image.values
    for axis, length in enumerate(_for_each_axis(size, image.ndim)):
        values = image.result(functools.reduce(pick, image.along(values, axis, _integer(tracer, "size", length))))
    return values


_RULES: dict[Any, Callable[..., Any]] = {
    ndimage.gaussian_filter: _gaussian_filter,
    ndimage.gaussian_filter1d: _gaussian_filter1d,
    ndimage.sobel: functools.partial(_slope, 2.0),
    ndimage.prewitt: functools.partial(_slope, 1.0),
    ndimage.laplace: _laplace,
    ndimage.correlate: functools.partial(_correlation, False),
    ndimage.convolve: functools.partial(_correlation, True),
    ndimage.maximum_filter: functools.partial(_extreme, np.maximum),
    ndimage.minimum_filter: functools.partial(_extreme, np.minimum),
}


def call(tracer: Tracer, callee: Guarded, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Do a call of a filter that has a rule, or give NotImplemented for any other."""
    if (function := callee.proxy_value) not in _RULES:
        return NotImplemented
    tracer.recorder.guard_identity(callee.proxy_source, function)
    return attempt(tracer, _RULES[function], callee, f"scipy.ndimage.{function.__name__}()", args, kwargs)

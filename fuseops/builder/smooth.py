"""Smooth formulas, which give the slopes of NumPy functions that take a shortcut at special values.

A shortcut has the right value but the wrong derivative. So the value stays NumPy's, and only a gradient uses these.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fuseops.builder.builder import Builder, builder_of
from fuseops.builder.gradients import with_gradient
from fuseops.scalar.half import computed_in
from fuseops.scalar.slopes import TIMES

SERIES_TERMS = 12
"""With one more for each order of derivative, enough of Taylor's series for float64 wherever `sinc` uses it."""


def with_slopes_of(builder: Builder, value: Any, formula: Any) -> Any:
    """`value`, with the derivatives of a `formula` that equals it but for rounding."""
    return with_gradient(builder, _passed_on, value, formula)


def _passed_on(cotangent: object, value: object, formula: object) -> tuple[Any]:
    return (cotangent,)


def uneven_gradient(f: Any, x: Any, axis: int, has_linear_edges: bool) -> Any:
    """`np.gradient` along an axis with coordinates `x`: the slope of the parabola through each three points."""
    f = np.moveaxis(f, axis, -1)
    f, x = (each.astype(computed_in(np.result_type(f.dtype, x.dtype)), copy=False) for each in (f, x))
    steps = x[1:] - x[:-1]
    chords = (f[..., 1:] - f[..., :-1]) / steps
    bends = (chords[..., 1:] - chords[..., :-1]) / (steps[1:] + steps[:-1])
    first, last = chords[..., :1], chords[..., -1:]
    if not has_linear_edges:
        first, last = first - steps[:1] * bends[..., :1], last + steps[-1:] * bends[..., -1:]
    return np.moveaxis(np.concatenate([first, chords[..., :-1] + steps[:-1] * bends, last], -1), -1, axis)


def with_sinc_slopes(builder: Builder, value: Any, x: Any) -> Any:
    """`value`, which is `np.sinc(x)`, with derivatives of every order that are accurate at 0 and near it."""
    with builder.own_work():
        return with_gradient(builder, _sinc_gradient, value, np.pi * x.astype(computed_in(value.dtype)), 0)


def _sinc_gradient(cotangent: Any, value: object, angle: Any, order: int) -> tuple[Any]:
    slope = _sinc_derivative(angle, order + 1)
    return (TIMES(cotangent, with_gradient(builder_of(angle), _sinc_gradient, slope, angle, order + 1)),)


def _sinc_derivative(y: Any, order: int) -> Any:
    """A derivative of `sin(y) / y`. Leibniz's rule gives each from the one before, but cancels near 0."""
    waves = np.sin(y), np.cos(y), -np.sin(y), -np.cos(y)
    far = waves[0] / y
    for n in range(1, order + 1):
        far = (waves[n % 4] - n * far) / y
    near, square = 0.0, y * y
    for power in reversed(range(order % 2, 2 * (SERIES_TERMS + order), 2)):
        near = near * square + (-1) ** ((power + order) // 2) / ((power + order + 1) * math.factorial(power))
    return np.where(abs(y) < 1 + order / 3, near * y if order % 2 else near, far)

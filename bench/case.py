"""A case: a formula, and how to make its arguments at one size."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench import layers, losses, spectral

Draw = Callable[..., NDArray[Any]]
"""`draw(*shape, low=-2, high=2)` gives uniform values of the case's dtype."""


@dataclass(frozen=True)
class Case:
    formula: Callable[..., Any]
    size: str
    dtype: str
    make: Callable[[Draw], list[NDArray[Any]]]
    takes_scalar: bool = False
    """Whether a last argument is a float that changes on each call."""
    reduces: bool = False
    is_program: bool = False
    """Whether it has more than one expression's worth of NumPy in it: writes, masks, loops or SciPy."""
    interface: str = ""
    """For a workload, what a user of fuseops calls: fuse, as_ufunc, out=, nn, grad, scan or Dask."""
    is_streaming: bool = False
    """Whether it does so little arithmetic that memory sets its speed."""
    slack: int = 0
    """By how much an integer that is rounded from a float may differ."""
    topic: str = ""
    """For a program that the peers run in forms of their own, the group that it is reported in."""

    @property
    def name(self) -> str:
        return f"{self.formula.__name__} {self.size} {self.dtype}"

    @property
    def is_layer(self) -> bool:
        return self.formula.__module__ == layers.__name__

    @property
    def is_spectral(self) -> bool:
        return self.formula.__module__ == spectral.__name__

    @property
    def is_gradient(self) -> bool:
        return self.formula in losses.LOSSES

    @property
    def group(self) -> str:
        if self.is_spectral:
            return "complex numbers"
        if self.topic:
            return self.topic
        if self.interface:
            return "workloads"
        if self.is_layer:
            return "transposed convolution" if self.formula is layers.conv_transpose else "scans and random numbers"
        if self.is_gradient:
            return "training steps" if self.formula is losses.training_step else "gradients"
        return "reductions" if self.reduces else "programs" if self.is_program else "elementwise"

    def arrays(self) -> list[NDArray[Any]]:
        rng = np.random.default_rng(0)
        return self.make(lambda *shape, low=-2, high=2: rng.uniform(low, high, shape).astype(self.dtype))

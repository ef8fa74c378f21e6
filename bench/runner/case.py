"""A case, and how a library states its version of one."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Call = Callable[[], Any]
Draw = Callable[..., NDArray[Any]]
"""`draw(*shape, low=-2, high=2)` gives uniform values of the case's dtype."""

OURS, WITHOUT_REUSE = "fuseops", "fuseops fresh"
"""The second gives its freed blocks back to the system before each call, and runs only the large cases."""
LIBRARIES = {
    OURS: "fuseops",
    WITHOUT_REUSE: "fuseops",
    "fuseops vectorize": "fuseops",
    "numpy": "numpy",
    "numexpr": "numexpr",
    "numba": "numba",
    "jax.jit": "jax",
    "torch": "torch",
    "torch.compile": "torch",
}
"""Each contender, and the module that it needs."""


@dataclass(frozen=True)
class Case:
    """A function, and how to make its arguments at one size."""

    formula: Callable[..., Any]
    size: str
    dtype: str
    make: Callable[[Draw], list[Any]]
    takes_scalar: bool = False
    """Whether a last argument is a float that changes on each call."""
    reduces: bool = False
    interface: str = ""
    """For a workload, what a user of fuseops calls: fuse, as_ufunc, out=, nn, grad, scan or Dask."""
    is_streaming: bool = False
    """Whether it does so little arithmetic that memory sets its speed."""
    checked_call: int = 1
    """Which call's result is checked, counting from one."""
    tolerance: float = 0
    """The relative error that is allowed, where the dtype's default is too tight."""
    slack: int = 0
    """By how much an integer that is rounded from a float may differ."""
    own_draws: tuple[str, ...] = ()
    """The contenders whose random numbers are not NumPy's. Only their results' sizes and mean magnitudes compare."""
    noise: float = 0.05
    """The share by which those may differ."""

    @property
    def name(self) -> str:
        return f"{self.formula.__name__} {self.size} {self.dtype}" if self.size else self.formula.__name__

    def arrays(self) -> list[Any]:
        rng = np.random.default_rng(0)
        return self.make(lambda *shape, low=-2, high=2: rng.uniform(low, high, shape).astype(self.dtype))


class Indirect(NamedTuple):
    """A call whose result cannot be checked as it is. `read` makes one of it that can, and is not timed."""

    call: Call
    read: Callable[[Any], Any]


Ways = Mapping[str, Callable[[Case, list[Any]], Sequence[Call | Indirect]]]
"""For each contender, its versions of a case on the given arguments. The fastest that is right counts."""


def at_sizes(formula: Any, dtype: str, sizes: str, make: Any, **more: Any) -> list[Case]:
    """A case for each size, such as `3x37`. `make` takes a size's extents, and then `draw`."""
    return [
        Case(formula, size, dtype, functools.partial(make, *map(int, size.split("x"))), **more)
        for size in sizes.split()
    ]


def rebound(formula: Callable[..., Any], **names: Any) -> Callable[..., Any]:
    """A copy that sees other globals. `torch.compile` tells it apart only by its own code object and no module."""
    scope = {name: value for name, value in formula.__globals__.items() if name != "__name__"}
    copy = types.FunctionType(formula.__code__.replace(), scope | names, formula.__name__)
    copy.__module__ = formula.__module__
    return copy


def unchanged(case: Case, arrays: list[Any]) -> list[Call]:
    return [functools.partial(case.formula, *arrays)]


def configure_jax() -> None:
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # the hand-off would add 40 us to a call that we await


def awaited(call: Call) -> Call:
    """A call of JAX's that returns only once its one array is computed."""
    return lambda: call().block_until_ready()

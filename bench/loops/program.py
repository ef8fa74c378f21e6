"""A loop program, and the table of them all."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Function: TypeAlias = Callable[..., Any]
Arguments: TypeAlias = Callable[[np.random.Generator], tuple[Any, ...]]


class Program(NamedTuple):
    function: Function
    arguments: Arguments


PROGRAMS: dict[str, Program] = {}


def program(arguments: Arguments) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        PROGRAMS[function.__name__] = Program(function, arguments)
        return function

    return register

"""The `numba_extensions` entry point, which tells Numba the types of fuseops' callables.

Numba runs it in every process that compiles anything. So it is outside the package, and imports that only when Numba
meets one of its objects.
"""

import abc
from typing import Any

import numpy as np
from numba.extending import typeof_impl

_CLASSES = {("fuseops.scalar.op", "ScalarOp"), ("fuseops.fused", "Fused"), ("fuseops.fused", "_Method")}


class _Callable(abc.ABC):  # noqa: B024
    """A virtual base class of `_CLASSES`, which may not have been imported yet."""

    @classmethod
    def __subclasshook__(cls, kind: type) -> bool:
        return any((base.__module__, base.__name__) in _CLASSES for base in kind.__mro__)


def _typeof(callee: Any, context: object) -> object:
    from fuseops.interop.numba.calls import Callee

    return Callee(callee)


def init() -> None:
    others = typeof_impl.dispatch(np.ufunc)
    typeof_impl.register(_Callable, _typeof)
    typeof_impl.register(np.ufunc, lambda ufunc, c: (_typeof if hasattr(ufunc, "_fuseops_loops") else others)(ufunc, c))

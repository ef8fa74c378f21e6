"""Compiles Python functions with Numba, and keeps their code in the disk cache. A hit does not import Numba.

Numba's output cannot be the key, as an emitted kernel's text is. So the key is all that decides that output: the
function with everything that it names, its signature, and the versions of the compilers.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np
from llvmlite import ir

from fuseops.codegen import jit, llvm, sources
from fuseops.scalar.composite import Composite
from fuseops.scalar.value import DType
from fuseops.scalar.variants import define, vectorisable

_VERSIONED_MODULES = ("math", "numpy")
"""Modules that a function may name, since the key holds their versions."""


class Intrinsic:
    """A function of Values and of `operands`, which a function for `compile_python` may call.

    The key covers the source of fuseops. `details` must cover whatever else decides the code that `emit` writes.
    """

    def __init__(self, emit: Callable[..., Any], details: str = "") -> None:
        self.emit, self.details = emit, details

    if TYPE_CHECKING:

        def __call__(self, *args: Any) -> Any: ...

    @functools.cached_property
    def _numba_type_(self) -> object:
        from fuseops.codegen.numba import intrinsics

        return intrinsics.Intrinsic(self.emit)


class Helper:
    """A Python function that one for `compile_python` may call, as if it were under `@njit(forceinline=True)`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @functools.cached_property
    def _numba_type_(self) -> object:
        from fuseops.codegen.numba import frontend

        return frontend.Helper(self.function)

    if TYPE_CHECKING:

        def __call__(self, *args: Any) -> Any: ...


def compile_python(
    function: Callable[..., Any], parameters: Sequence[DType], result: DType, is_ufunc: bool = False
) -> llvm.Function:
    """A C function with these types, which returns -1 if `function` raises. Or with `is_ufunc`, a ufunc's inner loop.

    It has none of Numba's runtime, so it cannot allocate. Dividing by zero raises nothing.
    """

    def lower() -> str:
        from fuseops.codegen.numba import frontend, intrinsics  # noqa: F401, as it registers operators

        return frontend.lower(function, parameters, result, is_ufunc)

    return jit.load(repr((_versions(), list(_described(function, [])), parameters, result, is_ufunc)), lower)


def compile_ufunc_loop(body: Composite) -> llvm.Function:
    """The inner loop that `@vectorize` makes for a Composite with one output."""
    module, output = ir.Module(), body.dtypes[body.outputs[0]]
    emit = functools.partial(vectorisable, body, output)
    define(module, llvm.ENTRY, jit.host(), emit, body.inputs, output)  # a user's op is known only by its code
    function = jit.entry_point(Intrinsic(emit, str(module)), len(body.inputs))
    return compile_python(function, body.inputs, output, is_ufunc=True)


def _described(value: object, seen: list[FunctionType]) -> Iterator[object]:
    """Plain data that stands for a function, or for a constant that it names. Numba freezes those."""
    if isinstance(value, FunctionType):
        if value in seen:
            yield "function", seen.index(value)
        else:
            seen.append(value)
            cells = tuple(cell.cell_contents for cell in value.__closure__ or ())
            named = tuple(
                (name, value.__globals__[name]) for name in _names(value.__code__) if name in value.__globals__
            )
            yield from _described((value.__code__, value.__defaults__, cells, named), seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_exceptiontable, value.co_names, value.co_varnames, value.co_freevars
        yield from _described(value.co_consts, seen)
    elif isinstance(value, tuple):
        yield getattr(value, "_fields", None), [list(_described(item, seen)) for item in value]
    elif isinstance(value, Helper):
        yield from _described(value.function, seen)
    elif isinstance(value, Intrinsic):
        yield getattr(value.emit, "__qualname__", None), value.details
    elif isinstance(value, np.generic | float):  # by its bits, which `repr` may round or leave out
        yield type(value).__name__, np.asarray(value).tobytes()
    elif isinstance(value, ModuleType) and value.__name__ in _VERSIONED_MODULES:
        yield "module", value.__name__
    elif value is None or type(value) in (bool, int, str) or isinstance(value, np.dtype):
        yield value
    else:
        raise TypeError(f"a function for the disk cache cannot name {value!r}, which the key would not cover")


def _names(code: CodeType) -> Iterator[str]:
    """The globals and attributes that code names, in its inner functions too."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


@functools.cache
def _versions() -> str:
    """A hash of fuseops' source, the versions of Numba, NumPy and Python, and Numba's settings."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    numba: Any = importlib.util.find_spec("numba")  # its metadata would take longer to read than a kernel to load
    version = os.path.join(os.path.dirname(numba.origin), "_version.py")
    found = sources.digest((np.__version__, sys.version, settings), [""], [version])
    return found or os.urandom(16).hex()  # this process may be running an older version, so it shares nothing

"""NumPy's memory handlers (NEP 49): its own, how to make and use another, one that aligns and one that zeroes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fuseops.codegen.code import Address, Code
from fuseops.cpu.runtime import capi
from fuseops.cpu.runtime.records import Word, fetch, fields, size_of
from fuseops.scalar.value import Operand, Value

_CAPSULE_NAME, _NAME_BYTES = capi.HANDLER_CAPSULE, capi.HANDLER_NAME_BYTES
_PARAMETERS = {"malloc": 2, "calloc": 3, "realloc": 3, "free": 3}
_LINE = 64


class _Allocator(NamedTuple):
    context: Word
    malloc: Word
    calloc: Word
    realloc: Word
    free: Word


_NUMPY = capi.named("default handler", Address(capi.capsule_pointer(capi.DEFAULT_HANDLER, _CAPSULE_NAME), _NAME_BYTES))


def numpy(code: Code, function: str, *args: Operand) -> Value:
    """Call a function of NumPy's own handler."""
    allocator = fetch(code, _Allocator, _NUMPY)
    return code.invoke(getattr(allocator, function), allocator.context, *args)


class Handler:
    """NumPy's handler with some of its functions replaced. The object at `capsule` is usable once `install` has run."""

    def __init__(self, name: str, **functions: Callable[..., None]) -> None:
        self._name, self._functions = name, functions
        header = name.encode().ljust(_NAME_BYTES - 1, b"\0") + b"\1"
        self._table = capi.named(f"{name} table", capi.forever(_NAME_BYTES + size_of(_Allocator), header))
        capsule = capi.new_capsule(self._table, capi.forever(len(_CAPSULE_NAME) + 1, _CAPSULE_NAME), None)
        self.capsule = capi.named(f"{name} capsule", capi.address_of(capsule))

    def install(self, code: Code) -> None:
        """Define the functions, and fill in their addresses."""
        ours = fetch(code, _Allocator, _NUMPY)
        for field, body in self._functions.items():
            code.define(f"{self._name}.{field}", body, _PARAMETERS[field])
            ours = ours._replace(**{field: code.address(f"{self._name}.{field}")})
        for field, value in zip(fields(_Allocator, self._table + _NAME_BYTES), ours, strict=True):
            code.store(field, 0, value)


@contextmanager
def allocating_with(code: Code, capsule: Operand, condition: Value) -> Iterator[None]:
    """If the condition holds, the arrays that are made inside get their memory from a handler."""
    previous = code.variable(0)
    with code.when(condition):
        previous.value = code.invoke(capi.SET_HANDLER, capsule)
    yield
    with code.when(previous.value != 0):
        code.invoke(capi.python("Py_DecRef"), code.invoke(capi.SET_HANDLER, previous.value))
        code.invoke(capi.python("Py_DecRef"), previous.value)


def _hand_out(code: Code, block: Value, fill: Callable[[Value], object] = lambda address: None) -> None:
    """Return the next cache line in a block that has one to spare. The word before it points to the block."""
    with code.when(block == 0):
        code.finish(0)
    address = block + _LINE & -_LINE
    fill(address)
    code.store(address, -8, block)
    code.finish(address)


def _malloc(code: Code, context: Value, size: Value) -> None:
    _hand_out(code, numpy(code, "malloc", size + _LINE))


def _calloc(code: Code, context: Value, count: Value, size: Value) -> None:
    _hand_out(code, numpy(code, "calloc", count * size + _LINE, 1))


def _realloc(code: Code, context: Value, address: Value, size: Value) -> None:
    old = code.load(address, -8)
    block = numpy(code, "realloc", old, size + _LINE)
    _hand_out(code, block, lambda new: code.invoke("memmove", new, block + (address - old), size))


def _free(code: Code, context: Value, address: Value, size: Value) -> None:
    code.finish(numpy(code, "free", code.load(address, -8), size + _LINE))


def _zeros(code: Code, context: Value, size: Value) -> None:
    code.finish(numpy(code, "calloc", size, 1))


ZEROED = Handler("fuseops_zeroed", malloc=_zeros)
ALIGNED = Handler("fuseops_aligned", malloc=_malloc, calloc=_calloc, realloc=_realloc, free=_free)

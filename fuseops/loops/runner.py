"""Compiles a loop, and runs it on real values."""

from __future__ import annotations

import contextlib
import ctypes
import functools
from typing import Any, assert_never

import numpy as np

from fuseops.codegen import jit, llvm
from fuseops.codegen.code import Code, Module
from fuseops.graph.primitives.primitive import Array
from fuseops.loops.emit.arithmetic import NeedsStaticKinds
from fuseops.loops.emit.outside import GENERATOR, ROOT, Environment, Missing
from fuseops.loops.emit.site import SLOTS, TOO_LARGE, Slot, start_of
from fuseops.loops.emit.specialiser import Specialiser, Stack
from fuseops.loops.emit.values import (
    Capture,
    Compound,
    Item,
    Leaf,
    Number,
    Path,
    Static,
    View,
    parts_of,
)
from fuseops.loops.front.instructions import (
    Ending,
)
from fuseops.loops.front.loop import Loop
from fuseops.loops.front.resuming import Activation, resume

NO_VALUE = object()
"""Stands for an output that the loop has not assigned."""

_Native = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p)
_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))


class CompiledLoop:
    """A loop for captured values of some types. It raises NotCompiled if it does something that has no native code."""

    def __init__(self, loop: Loop, environment: Environment) -> None:
        self.loop = loop
        try:
            specialiser, module = _specialise(loop, environment, merges=True)
        except NeedsStaticKinds:
            specialiser, module = _specialise(loop, environment, merges=False)
        self._link = jit.once(functools.partial(_link, [module]))
        site = specialiser.site
        self.inputs = [path for path, kind in site.captures.items() if not isinstance(kind, Missing)]
        self.written = [index for index, path in enumerate(self.inputs) if path in site.written]
        """The positions of the inputs that it may write to or draw from."""
        self.rank = site.rank
        self._positions = {path: index for index, path in enumerate(self.inputs)}
        self._generators = [index for index in self.written if site.captures[self.inputs[index]] == GENERATOR]
        self._exits = list(specialiser.exits)
        self._buffer = ctypes.c_int64 * max(1, *(len(list(parts_of(each.stack, Leaf))) for each in self._exits), 1)
        self._heap = ctypes.c_int64 * (len(Slot._fields) * SLOTS if site.allocates else 1)
        self.kept = {x.path for each in self._exits if each.ending for x in parts_of(each.stack, Capture)}
        """The captured values that it may hand back."""

    @functools.cached_property
    def _native(self) -> Any:
        """LLVM is not run until a call needs it, since a loop may turn out to be better left to the tracer."""
        return _Native(self._link().address)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        """The ending, the value that the loop returned, and each of its outputs."""
        buffer, heap = self._buffer(), self._heap()
        try:
            if self._generators:
                with contextlib.ExitStack() as locks:
                    for lock in sorted({inputs[index].bit_generator.lock for index in self._generators}, key=id):
                        locks.enter_context(lock)
                    status = self._native(inputs, buffer, heap)
            else:
                status = self._native(inputs, buffer, heap)
            ending, activations = self._state(status, _Reader(self._positions, inputs, buffer, heap))
        finally:
            for address in heap[:: len(Slot._fields)]:
                if not address:
                    break
                _free(address)
        ending, values = (ending, activations[0].registers) if ending else resume(self.loop, activations)
        return ending, values.get(""), *[values.get(name, NO_VALUE) for name in self.loop.outputs]

    def _state(self, status: int, reader: _Reader) -> tuple[Ending | None, list[Activation]]:
        if status == TOO_LARGE:
            own = {str(path[2]): reader.read(Capture(path)) for path in self.inputs if path[0] == ROOT}
            return None, [Activation(self.loop.routine, 0, own)]
        ending, stack = self._exits[status]
        return ending, [Activation(x.routine, x.position, {n: reader.read(t) for n, t in x.registers}) for x in stack]


def _link(modules: list[Module]) -> llvm.Function:
    """Compile the one module in a list, and let go of it."""
    function = jit.compile_module(modules[0])
    modules.clear()
    return function


def _specialise(loop: Loop, environment: Environment, merges: bool) -> tuple[Specialiser, Module]:
    joins: dict[Stack, Stack] = {}
    while True:
        specialiser, module = Specialiser(loop, environment, joins, merges), Module()
        Code.add_to(module, jit.host(), llvm.ENTRY, specialiser.emit, 3)
        if not specialiser.is_stale:
            return specialiser, module


class _Reader:
    """Makes Python's objects from what native code has left in the buffer, in the order in which it was stored."""

    def __init__(self, positions: dict[Path, int], inputs: tuple[Any, ...], buffer: Any, heap: Any) -> None:
        self._positions, self._inputs, self._buffer, self._heap = positions, inputs, buffer, heap
        self._offset = -8
        self._arrays: dict[int, tuple[Array, bool]] = {}
        """The copy of each slot of the heap, and whether it has the shape that the loop gave it."""

    def read(self, kind: Item) -> Any:
        match kind:
            case Number(value, is_python):
                scalar = self._leaf(value)
                return scalar.item() if self._leaf(is_python) else scalar
            case Compound(maker, parts):
                with np.errstate(all="ignore"):
                    return maker(*[self.read(part) for part in parts])
            case Static(value):
                return value
            case Capture(path):
                return self._inputs[self._positions[path]]
            case View():
                return self._view(kind)
            case _:
                assert_never(kind)

    def _leaf(self, leaf: Any) -> Any:
        if type(leaf) is not Leaf:
            return leaf
        self._offset += 8
        return np.frombuffer(self._buffer, leaf.dtype, 1, self._offset)[0]

    def _view(self, kind: View) -> Array:
        data = int(self._leaf(kind.data))
        shape, strides = (tuple([int(self._leaf(each)) for each in part]) for part in (kind.shape, kind.strides))
        if isinstance(kind.owner, Capture):
            base, is_whole = self.read(kind.owner), True
            start = base.ctypes.data
        else:
            number = int(self._leaf(kind.owner))
            slot = Slot(*self._heap[len(Slot._fields) * number :][: len(Slot._fields)])
            start = start_of(slot.address)
            if number not in self._arrays:
                copy = np.empty(shape if kind.is_whole else slot.used // kind.dtype.itemsize, kind.dtype)
                ctypes.memmove(copy.ctypes.data, start, slot.used)
                self._arrays[number] = copy, kind.is_whole
            base, is_whole = self._arrays[number]
        if kind.is_whole and is_whole:
            return base
        first = np.lib.stride_tricks.as_strided(base, (2,), (data - start,))[1:]
        return np.lib.stride_tricks.as_strided(first, shape, strides)

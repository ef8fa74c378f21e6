"""Compiles a loop, and runs it on real values."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
from typing import Any

from fuseops.codegen import jit, llvm
from fuseops.codegen.code import Code, Module
from fuseops.cpu.runtime import launcher
from fuseops.loops.emit.arithmetic import NeedsStaticKinds
from fuseops.loops.emit.outside import GENERATOR, ROOT, Environment, Missing
from fuseops.loops.emit.site import SLOTS, TOO_LARGE, Slot
from fuseops.loops.emit.specialiser import Exit, Frame, Specialiser, Stack
from fuseops.loops.emit.values import Capture, Leaf, parts_of
from fuseops.loops.front.loop import Loop
from fuseops.loops.front.resuming import Activation, resume
from fuseops.loops.nests.launching import Plans
from fuseops.loops.reading import Reader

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
        own = tuple((str(path[2]), Capture(path)) for path in self.inputs if path[0] == ROOT)
        self._start = Exit(None, (Frame(loop.routine, 0, own),))
        self._buffer = ctypes.c_int64 * max((len(list(parts_of(each.stack, Leaf))) for each in self._exits), default=0)
        self._heap = ctypes.c_int64 * (len(Slot._fields) * SLOTS if site.allocates else 1)
        self.kept = {x.path for each in self._exits if each.ending for x in parts_of(each.stack, Capture)}
        """The captured values that it may hand back."""

    @functools.cached_property
    def _native(self) -> Any:
        """LLVM is not run until a call needs it, since a loop may turn out to be better left to the tracer."""
        launcher.runtime()
        return _Native(self._link().address)

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        """The ending, the value that the loop returned, and each of its outputs."""
        buffer, heap = self._buffer(), self._heap()
        try:
            status = (self._locked if self._generators else self._native)(inputs, buffer, heap)
            reader = Reader(self._positions, inputs, buffer, heap)
            ending, stack = self._exits[status] if status != TOO_LARGE else self._start
            frames = [{name: reader.read(kind) for name, kind in frame.registers} for frame in stack]
        finally:
            for address in itertools.takewhile(bool, heap[:: len(Slot._fields)]) if heap[0] else ():
                _free(address)
        values = frames[0]
        if ending is None:
            pairs = zip(stack, frames, strict=True)
            ending, values = resume(self.loop, [Activation(x.routine, x.position, own) for x, own in pairs])
        return ending, values.get(""), *[values.get(name, NO_VALUE) for name in self.loop.outputs]

    def _locked(self, inputs: tuple[Any, ...], buffer: object, heap: object) -> int:
        """The native call, while no other thread draws from the generators."""
        with contextlib.ExitStack() as locks:
            for lock in sorted({inputs[index].bit_generator.lock for index in self._generators}, key=id):
                locks.enter_context(lock)
            return self._native(inputs, buffer, heap)


def _link(modules: list[Module]) -> llvm.Function:
    """Compile the one module in a list, and let go of it."""
    function = jit.compile_module(modules[0])
    modules.clear()
    return function


def _specialise(loop: Loop, environment: Environment, merges: bool) -> tuple[Specialiser, Module]:
    joins: dict[Stack, Stack] = {}
    plans: Plans = {}
    while True:
        specialiser, module = Specialiser(loop, environment, joins, plans, merges), Module()
        Code.add_to(module, jit.host(), llvm.ENTRY, specialiser.emit, 3)
        if not specialiser.is_stale:
            return specialiser, module

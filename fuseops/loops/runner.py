"""Compiles a loop, and runs it on real values."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import operator
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuseops import collector
from fuseops.codegen import jit, llvm
from fuseops.codegen.code import Code, Module
from fuseops.cpu.runtime import launcher
from fuseops.loops import columns
from fuseops.loops import heap as heaps
from fuseops.loops.emit.arithmetic import NeedsStaticKinds
from fuseops.loops.emit.entries import Exit, Frame, Stack
from fuseops.loops.emit.lessons import Lessons, Restart
from fuseops.loops.emit.outside import GENERATOR, RANDOM_STATE, ROOT, CaptureType, Environment, Missing
from fuseops.loops.emit.python.records import slots_of
from fuseops.loops.emit.recursion import Recursive
from fuseops.loops.emit.site import SLOTS, Slot
from fuseops.loops.emit.specialiser import Specialiser
from fuseops.loops.emit.values import Capture, Leaf, NotCompiled, Path, parts_of
from fuseops.loops.front import scopes
from fuseops.loops.front.instructions import Apply, Ending
from fuseops.loops.front.loop import Loop
from fuseops.loops.front.resuming import Activation, caller_at
from fuseops.loops.nests.launching import Plans
from fuseops.loops.reading import HEADER, Handed, Reader

VARIANTS = 16
"""The sets of captured types for which a loop keeps its code, or the reason that it has none."""

_Native = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p)
_STORES = {"attribute": setattr, "item": operator.setitem, "free": scopes.assign}


@dataclass(slots=True)
class Stop:
    """Where native code has left a loop. With no ending, Python goes on, unless there is an error to raise."""

    ending: Ending | None
    variables: dict[str, Any]
    """Those of the loop's own routine."""
    activations: list[Activation]
    """The routines that are under way, unless it has ended."""
    work: int
    """About how many rounds and branches code with gaps has done."""
    errors: list[BaseException]


class CompiledLoop:
    """A loop for captured values of some types. It raises NotCompiled if it does something that has no native code."""

    def __init__(self, loop: Loop, environment: Environment, lessons: Lessons) -> None:
        self.loop, self.lessons = loop, lessons
        try:
            specialiser, module = _specialise(loop, environment, lessons, merges=True)
        except NeedsStaticKinds:
            specialiser, module = _specialise(loop, environment, lessons, merges=False)
        self._link = jit.once(functools.partial(_link, [module]))
        site = specialiser.site
        self.inputs = [path for path, kind in site.captures.items() if not isinstance(kind, Missing)]
        self.unread = {path[2] for path in site.captures.keys() - self.inputs if path[:2] == (ROOT, "free")}
        """The variables that it begins without, though they may have values. It may leave them unassigned."""
        self.written = [index for index, path in enumerate(self.inputs) if path in site.written]
        """The positions of the inputs that it may write to or draw from."""
        self.changed = [
            *(x for x, form in lessons.outside.items() if form.is_changed and x[1] != "column"),
            *lessons.members,
            *(x for x, each in lessons.in_place.items() if each.form.is_changed),
            *(x.owner for x in lessons.places),
        ]
        """The lists, dicts and other objects that it may change."""
        self.rank, self.prints = site.rank, specialiser.prints
        self._is_quiet = site.is_quiet
        self.delegates, self.has_stencil = site.delegates, site.has_stencil
        self._positions = {path: index for index, path in enumerate(self.inputs)}
        self._generators = [
            index for index in self.written if site.captures[self.inputs[index]] in (GENERATOR, RANDOM_STATE)
        ]
        own = tuple((str(path[2]), Capture(path)) for path in self.inputs if path[:2] == (ROOT, "free"))
        self._exits = [Exit(None, (Frame(loop.routine, lessons.start, own),)), *specialiser.exits]
        """The first is for a captured integer that does not fit a word."""
        self._buffer = ctypes.c_int64 * (HEADER + 2 * max(len(list(parts_of(x.stack, Leaf))) for x in self._exits))
        self._slots = range(0 if site.allocates else SLOTS, SLOTS + 2 * len(lessons.outside))
        """Those of the heap that it may use."""
        self._heap = ctypes.c_int64 * (len(Slot._fields) * self._slots.stop if self._slots else 1)
        self._copied = [(x, slot) for x, slot in slots_of(lessons.outside).items() if lessons.outside[x].is_whole]
        self.copied: list[Any] = [x[0] if x[1] == "column" else x for x, _ in self._copied]
        """The lists that it copies, or copies an attribute from."""
        self._has_lists = bool(self._copied or lessons.members)
        self._readers: dict[int, Reader] = {}
        handed = [pair for each in self._exits if each.ending for pair in each.stack[0].registers]
        self.kept = {x.path for name, item in handed for x in parts_of(item, Capture) if x.path != (ROOT, "free", name)}
        """The captured values that it may hand back, other than in the variables that had them."""

    @functools.cached_property
    def _native(self) -> Any:
        """LLVM is not run until a call needs it, since a loop may turn out to be better left to the tracer."""
        launcher.runtime()
        native = _Native(self._link().address)
        return np.errstate(all="ignore")(native) if self._is_quiet else native

    def run(self, inputs: tuple[Any, ...], as_arrays: Collection[str] = (), is_silent: bool = False) -> Stop:
        """Run the native code, and bring the lists and the places up to date.

        The variables `as_arrays` may get what `np.array` would make of their lists.
        """
        buffer, heap, outside = self._buffer(), self._heap(), self.lessons.outside
        errors, filled = list[BaseException](), list[columns.Column]()
        given = (*inputs, self._printer(inputs, buffer, heap, is_silent)) if self.prints else inputs
        try:
            if (twins := self._put_lists(inputs, heap, filled) if self._has_lists else {}) is not None:
                try:
                    (self._locked if self._generators else self._native)(given, buffer, heap)
                except BaseException as error:
                    errors.append(error)
                for column in filled:
                    column.write_back()
            (ending, stack), reader = self._exits[number := buffer[0]], self._reader(number)
            handed = Handed(reader.unpack(buffer), inputs, heap, errors)
            handed.twins |= twins or {}
            if reader.owners:
                reader.free_unused(handed)
            arrays = reader.update_lists(handed, as_arrays if ending else ()) if outside and number else None
            frames = [dict(frame) for frame in reader.frames]
            for (owner, way, key), name in self.lessons.places.items():  # first, since formatting text may read one
                if read := frames[-1].pop(name, None):
                    _STORES[way](inputs[self._positions[owner]], key, read(handed))  # type: ignore[operator]
            values = [{name: read(handed) for name, read in frame.items()} for frame in frames]
        finally:
            if self._slots:
                heaps.free(heap, self._slots)
        if arrays:
            values[0] |= arrays
        under_way = [] if ending else [Activation(*x[:2], own) for x, own in zip(stack, values, strict=True)]
        return Stop(ending, values[0], under_way, buffer[1], errors)

    def _reader(self, number: int) -> Reader:
        if number not in self._readers:
            self._readers[number] = Reader(self._positions, self.lessons.outside, self._exits[number].stack)
        return self._readers[number]

    def _put_lists(self, inputs: tuple[Any, ...], heap: object, filled: list[columns.Column]) -> dict[int, Any] | None:
        """Their arrays by their twins, or None if the native code cannot take them."""
        twins, written = dict[int, Any](), [inputs[index] for index in self.written]
        if (members := self.lessons.members) and not columns.are_apart(
            [inputs[self._positions[path]] for path in members], inputs
        ):
            return None
        try:
            for (path, number), owner in zip(self._copied, self.copied, strict=True):
                form, items = self.lessons.outside[path], inputs[self._positions[owner]]
                if path[1] == "column":
                    filled.append(columns.Column(heap, number, form, items, str(path[2])))
                else:
                    twins |= heaps.put(heap, number, form, items, written)
        except OverflowError:
            return None
        return twins

    def _printer(self, inputs: tuple[Any, ...], buffer: Any, heap: object, is_silent: bool) -> Callable[[], None]:
        """What native code calls once it has handed over a function that writes output, with its arguments."""

        @functools.cache
        def call_at(number: int) -> tuple[Any, ...]:
            ((routine, position, _),), reader = self._exits[number].stack, self._reader(number)
            instruction = routine.instructions[position]
            assert isinstance(instruction, Apply)
            return reader.unpack, reader.frames[0][0][1], caller_at(routine, position), instruction.keywords

        def call_back() -> None:
            unpack, read, caller, keywords = call_at(buffer[0])
            function, *args = read(handed := Handed(unpack(buffer), inputs, heap, []))
            if handed.errors:
                raise handed.errors.pop(0)
            named = dict(zip(keywords, args[-len(keywords) :], strict=True)) if keywords else {}
            if not is_silent:
                caller(function, args[: -len(keywords)] if keywords else args, named)

        return call_back

    def _locked(self, inputs: tuple[Any, ...], buffer: object, heap: object) -> int:
        """The native call, while no other thread draws from the generators."""
        with contextlib.ExitStack() as locks:
            for lock in sorted({inputs[index]._bit_generator.lock for index in self._generators}, key=id):
                locks.enter_context(lock)
            return self._native(inputs, buffer, heap)


def _link(modules: list[Module]) -> llvm.Function:
    """Compile the one module in a list, and let go of it."""
    function = jit.compile_module(modules[0])
    modules.clear()
    return function


@collector.paused()
def _specialise(loop: Loop, environment: Environment, lessons: Lessons, merges: bool) -> tuple[Specialiser, Module]:
    joins: dict[Stack, Stack] = {}
    plans: Plans = {}
    while True:
        lessons.begin_attempt()
        specialiser, module = Recursive(loop, environment, joins, plans, lessons, merges), Module()
        with contextlib.suppress(Restart):
            Code.add_to(module, jit.host(), llvm.ENTRY, specialiser.emit, 3)
            if not (specialiser.is_stale or lessons.is_stale):
                return specialiser, module


class _Seen:
    """An environment that notes what is asked of it, in order."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self.types: dict[Path, CaptureType] = {}

    def type_at(self, path: Path) -> CaptureType:
        return self.types.setdefault(path, self._environment.type_at(path))


def compiled_for(loop: Loop, environment: Environment, start: int | None = None) -> CompiledLoop | NotCompiled:
    """The code for an environment's types, or why there is none. Given a position to `start` at, it may have gaps."""
    variants = loop.variants.get(start, ())
    for types, found in variants:
        if all(environment.type_at(path) == kind for path, kind in types.items()):
            return found
    seen, lessons = _Seen(environment), Lessons(start or 0, len(loop.inner) > 1, gaps=None if start is None else {})
    try:
        found = CompiledLoop(loop, seen, lessons)
    except NotCompiled as why:
        found = why.with_traceback(None)
        found.__context__ = None
    for path in lessons.texts:  # only an earlier attempt asked
        del seen.types[path, "option", None]
    loop.variants[start] = ((seen.types, found), *variants[: VARIANTS - 1])
    return found

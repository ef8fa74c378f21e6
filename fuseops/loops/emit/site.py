"""What the code for one operation is emitted with: the captured values, the heap, and the way to bail out."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from fuseops.codegen.code import Code
from fuseops.cpu.runtime import capi, exported, signals
from fuseops.cpu.runtime.records import Word, fields
from fuseops.loops.emit.arrays.queue import Queue
from fuseops.loops.emit.captured import Captured
from fuseops.loops.emit.lessons import Origin
from fuseops.loops.emit.outside import (
    Environment,
)
from fuseops.loops.emit.values import (
    Extent,
    Item,
    NotCompiled,
    Path,
    View,
)
from fuseops.scalar.flow import Variable
from fuseops.scalar.value import BOOL, DType, Value

SLOTS = 63
"""The most arrays that a loop has made and still uses at one time. Each has a bit in a word."""

ROUNDS_PER_POLL = 1 << 17
"""Rounds, or elements of arrays, between looks at the clock. They take a millisecond or so."""

ROUNDS_PER_OBJECT = 4
"""What a use of one of Python's objects counts for."""

LINE = 64
"""The bytes of a cache line."""

SLACK = 2 * LINE
"""What a block of the heap has beyond its capacity, even a list's, whose slot an array may take next.

The array begins at a cache line, and a copy begins as far into that line as its target does.
"""

TOO_LARGE = -1
"""What the native function returns if it does not start, as when a captured integer does not fit a word."""

MAX_BYTES = 1 << 46
"""A larger array is left to NumPy, which refuses it."""


class Slot(NamedTuple):
    """A block of the heap. The array in it begins at the first cache line, and has `used` bytes."""

    address: Word
    capacity: Word
    used: Word
    extra: Word
    """An array's twin, or the length of a list."""


SLOT_BYTES = 8 * len(Slot._fields)


def start_of(address: Word) -> Word:
    return (address + LINE - 1) & -LINE


class Site(Captured):
    """The native function takes a tuple of the captured values, a buffer for what it hands back, and its heap."""

    outer: Site | None
    malloc: str | int = capi.python("PyMem_RawMalloc")
    free: str | int = capi.python("PyMem_RawFree")

    def __init__(self, code: Code, environment: Environment, inputs: Value, heap: Value, merges: bool) -> None:
        super().__init__(code, environment, inputs)
        self.merges = merges
        """Whether a Python number and a NumPy scalar of one dtype share their code."""
        self._heap = heap
        self.written: set[Path] = set()
        """The arrays that may be written, and the generators that may be drawn from."""
        self.rank = 0
        """The most axes of any array that is computed as a whole."""
        self.allocates = self.delegates = False
        self.is_quiet = False
        """Whether it has a `with np.errstate(...)`, which must hold when it calls NumPy."""
        self.has_stencil = False
        """Whether some statement reads an array's neighbouring elements."""
        self.has_swept = False
        """Whether the instruction has worked on a whole array."""
        self.bail_out: Callable[[], ir.Block]
        """Gives the block that hands the current instruction to Python, or an earlier one since the last effect."""
        self.bail_out_here: Callable[[], ir.Block]
        """The same for just this one. Code that may raise needs it, since Python then does nothing again."""
        self.busy: list[Value] = []
        """The slots that are in use."""
        self.settle: Callable[[], None]
        """Call this before a write. It computes the arrays that are still to be, and that outlive it."""
        self.registers: dict[str, Item] = {}
        self.origin: Origin = ()
        """Which instruction this is."""
        self.stack: Any = ()
        """All the items that are live before it."""
        self.held: Callable[[], object] = tuple
        """Gives those that are live after it."""
        self.call_back: Callable[[Item], None]
        """Has Python call the first of a tuple with the others, and the instruction's keywords."""
        self.serial, self.work = code.variable(0), code.variable(0)
        self.replace: Callable[[object, Item], None]
        """Gives something else to all that hold the vector or the Struct with some maker."""
        self.moved: dict[object, View] = {}
        """By their makers, the vectors that this instruction has put in memory."""
        self.new_identity: Callable[[], int] = itertools.count().__next__ if not self.outer else self.outer.new_identity
        self.is_proved = False
        """Whether the instruction's indices are known to be in bounds, or its arithmetic not to overflow."""
        self.timer, self._fuel = code.stack(8 * len(signals.Timer._fields)), code.variable(ROUNDS_PER_POLL)
        code.store(self.timer, 0, 0)
        self._borrowed = code.variable(0)
        self.queue: Queue | None = None
        self.prologue = code.builder.block

    def require(self, holds: Value | bool, only_if: Value | bool = True) -> None:
        """Bail out unless something holds. No effect of the instruction may come before this."""
        if holds is True or only_if is False:
            return
        holds = self.truth(holds) if only_if is True else self.truth(holds) | ~self.truth(only_if)
        builder = self.code.builder
        rest = builder.append_basic_block()
        builder.cbranch(holds.ir, rest, self.bail_out()).set_weights([1 << 20, 1])
        builder.position_at_end(rest)

    def position_in(self, index: Value, extent: Extent) -> Value | None:
        """An index that is known to be in bounds and not negative, or else None."""
        return index if self.is_proved else None

    def seldom_negative(self, index: Value, extent: Extent) -> Value:
        """An index from 0, which is in bounds. One that was so already costs a comparison."""
        found, limit = Variable(index), self.code.word(extent).view("u8")
        with self.code.when(index.view("u8") >= limit, likely=False):
            found.value += extent
            Site.require(self, found.value.view("u8") < limit)
        return found.value

    def defer_checks(self) -> Callable[[Value, Extent], Value] | None:
        """What checks the indices of a gather as they are used, if a failure then does no harm."""
        return None

    def is_small(self, value: Value) -> bool:
        """Whether an integer is known to have no more bits than a float, and not to have overflowed."""
        return value.literal is not None and abs(value.literal) < 1 << 52

    def note_remainder(self, value: Value, divisor: Value) -> None:
        """A nest can tell from this that an index is in bounds."""

    def truth(self, flag: Value | bool) -> Value:
        return flag if isinstance(flag, Value) else self.code.constant(flag, BOOL)

    def place(self, name: str) -> Item | None:
        """What the register of a Place holds, if it has a value."""
        return self.registers.get(name)

    # The heap

    def slot(self, number: Value) -> Slot:
        return fields(Slot, self._heap + number * SLOT_BYTES)

    def allocate(
        self, dtype: DType, shape: Sequence[Extent], only_if: Value | bool = True, is_queued: bool = False
    ) -> View:
        """A new array in C order, in the first slot that is not in use. Unless `only_if` holds, it has no memory.

        Statements in the queue may still use the slot. So this waits for them, unless one more is to fill it.
        """
        if not is_queued:
            self.wait()
        code, strides = self.code, list[Extent]([dtype.itemsize])
        if len(self.busy) >= SLOTS:
            raise NotCompiled(f"it keeps more than {SLOTS} arrays of its own")
        rough = math.prod([code.word(extent).astype(np.float64) for extent in shape], start=1)
        self.require(rough * dtype.itemsize < MAX_BYTES)
        for extent in reversed(shape):
            strides.insert(0, extent * strides[0])
        size = code.word(strides[0]) if only_if is True else self.truth(only_if).choose(code.word(strides[0]), 0)
        taken = code.word(0)
        for each in self.busy:
            taken |= code.word(1) << each
        number = taken.like(code.builder.cttz((~taken).ir, ir.IntType(1)(1)))
        slot = self.slot(number)
        with code.when(code.load(slot.capacity) <= size, likely=False):
            self.wait()
            code.invoke(self.free, code.load(slot.address))
            code.store(slot.address, 0, address := code.invoke(self.malloc, size + SLACK))
            code.store(slot.capacity, 0, (address != 0).choose(size + 1, 0))
            self.require(address != 0)
        code.store(slot.used, 0, size)
        code.store(slot.extra, 0, 0)
        self.busy.append(number)
        self.allocates = True
        is_column = len(shape) == 2 and type(shape[1]) is int and shape[1] == 1
        outer: list[Extent] = [dtype.itemsize] if is_column else list(map(code.word, strides[1:-1]))
        return View(
            dtype, start_of(code.load(slot.address)), tuple(shape), (*outer, dtype.itemsize), number, *[True] * 3
        )

    def wait(self) -> None:
        """Call this before any use of an array's elements but a queued statement's."""
        if self.queue:
            self.queue.wait()

    # Signals

    def note_sweep(self, rank: int, elements: Value) -> None:
        """Call this before work on a whole array. The next check for signals waits until the round is over."""
        self.rank, self.has_swept = max(self.rank, rank), True
        self._fuel.value -= elements
        self.count_work(4)  # what a call of NumPy costs

    def poll(self, rounds: Extent) -> None:
        """Call this before some rounds. A long loop releases the GIL, and lets signal handlers run."""
        code = self.code
        self._fuel.value -= rounds
        with code.when(self._fuel.value < 0, likely=False):
            self._fuel.value = code.word(ROUNDS_PER_POLL)
            self.require(exported.call(code, "pause", self.timer) == 0)

    def count_work(self, rounds: Extent) -> None:
        """Code with gaps tells how much it has done since the last one."""
        if self.lessons.gaps is not None:
            self.work.value += rounds

    def take_gil(self) -> None:
        """Call this before Python's code runs, which may look at any array."""
        self.wait()
        exported.call(self.code, "take_back", self.timer)
        self.code.store(self.timer, 0, 0)  # so a loop that keeps coming here is never due a check in `poll`
        self.require(self.code.invoke(capi.python("PyErr_CheckSignals")).astype("i4") == 0)

    def hold_gil(self) -> None:
        """Call this before a use of Python's objects. Other threads still get a turn at each check for signals."""
        self._fuel.value -= ROUNDS_PER_OBJECT
        with self.code.when(self.code.load(self.timer) != 0, likely=False):
            self.take_gil()

    def borrow(self, thing: Value) -> Value:
        """Give up a new reference to an item of a container, or 0. The item lives until the next one is borrowed.

        Under the GIL the container sees to that. With none, another thread may remove the item, so it is held here.
        """
        dropped = thing
        if capi.IS_FREE_THREADED:
            dropped, self._borrowed.value = self._borrowed.value, thing
        self.code.invoke(capi.python("Py_DecRef"), dropped)
        return thing

    def call_python(self) -> None:
        """Call the last input. If it raises, or a signal handler does, the loop bails out with the exception set."""
        code, self.bail_out = self.code, self.bail_out_here
        self.take_gil()
        last = code.invoke(capi.python("PyTuple_Size"), self._inputs) - 1
        function = code.invoke(capi.python("PyTuple_GetItem"), self._inputs, last)
        self.require((result := code.invoke(capi.python("PyObject_CallNoArgs"), function)) != 0)
        code.invoke(capi.python("Py_DecRef"), result)

    def finish(self, status: int) -> None:
        """Return to Python, with the GIL."""
        self.wait()
        exported.call(self.code, "take_back", self.timer)
        if capi.IS_FREE_THREADED:
            self.borrow(self.code.word(0))
        self.code.finish(status)

"""What every target runs: an ordered list of steps over numbered slots, which are the inputs and then the buffers.

Each kind of step is a type of its own, and code that tells them apart ends its `match` in `assert_never`. So after a
new kind is added to `ProgramStep`, mypy lists the places that need a case for it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias, assert_never

import numpy as np

from fuseops.fusion.kernel import IOTA, Access, Kernel
from fuseops.graph.layout import Layout
from fuseops.graph.primitives.primitive import Primitive
from fuseops.scalar.value import DType

SlotValue: TypeAlias = Any
"""What a slot holds during a launch: a Python or NumPy number, an ndarray, or an array of some GPU library."""

Launch: TypeAlias = Callable[..., tuple[SlotValue, ...] | None]
"""Takes a program's inputs, and gives its results.

It gives None, and has written no input, if an array is not laid out as it was for the plan or if a step fails.
"""


class Slot(NamedTuple):
    """An array, or a number that the caller passes."""

    dtype: DType
    layout: Layout
    is_number: bool = False

    @property
    def nbytes(self) -> int:
        return self.layout.size * self.dtype.itemsize


class MapStep(NamedTuple):
    """A kernel with no inner axes, whose elements may be computed in any order."""

    kernel: Kernel


class ReduceStep(NamedTuple):
    """A kernel whose reductions fold its inner axes."""

    kernel: Kernel
    piece: int = 0
    """If not 0, the one inner axis is folded in pieces of this length, each as a row of its own. See `split.py`."""

    @property
    def partials(self) -> list[int]:
        """The stores that hold a result for each piece, by their places in `kernel.accesses`.

        Their stride along the inner axis is that from piece to piece.
        """
        kernel = self.kernel
        reductions = kernel.reductions if self.piece else []
        return [index for index, output in enumerate(kernel.body.outputs, len(kernel.loads)) if output in reductions]


class RecurrenceStep(NamedTuple):
    """A kernel whose one inner axis is the rounds of a scan, which run in order. Each row is a series of its own."""

    kernel: Kernel
    carries: tuple[tuple[int, int], ...]
    """The numbers of a load and of a store of one place. What a round stores there, the next one loads."""
    may_reorder: bool = False
    """Whether a target may fold the rounds in another order, if they turn out to be a running total."""


class ScatterStep(NamedTuple):
    """`target[indices] = value`, or `ufunc.at(target, indices, value)`. The indices are in bounds."""

    value: Access
    indices: tuple[Access, ...]
    target: Access
    ufunc: np.ufunc | None


class CheckStep(NamedTuple):
    """Fails the launch if any element of `faults` is true."""

    faults: Access


class CallStep(NamedTuple):
    """A primitive, which a library computes. It may fail, as a solver does for a singular matrix."""

    primitive: Primitive
    operands: tuple[Access, ...]
    results: tuple[Access, ...]


class StreamStep(NamedTuple):
    """A `Streamed` primitive, with the map that computes its streams. Only the CPU's plans have one."""

    kernel: Kernel
    """Its stores are the streams. They are in the slot IOTA, since they go to no array."""
    call: CallStep
    """Its operands are those that follow the streams."""


class LoopStep(NamedTuple):
    """A program that runs `rounds` times, on windows that move. It has no results, and writes to its inputs."""

    body: Program
    rounds: int
    operands: tuple[Access, ...]
    """The body's inputs in the first round."""
    advances: tuple[int, ...]
    """The bytes by which each of them moves from one round to the next."""
    is_parallel: bool = False
    """Whether threads share its rounds, each with buffers of its own. Only the CPU's plans have such a loop."""

    def all_rounds(self) -> list[Access]:
        """Each operand, with the rounds as a new first axis."""
        return [
            Access(slot, dtype, Layout((self.rounds, *window.shape), (advance, *window.strides), window.offset))
            for (slot, dtype, window, _), advance in zip(self.operands, self.advances, strict=True)
        ]


KernelStep: TypeAlias = MapStep | ReduceStep | RecurrenceStep
"""The steps for which a target generates a loop nest."""
LibraryStep: TypeAlias = ScatterStep | CheckStep | CallStep
"""The steps that an array library can do."""
ProgramStep: TypeAlias = KernelStep | LibraryStep | StreamStep | LoopStep


def steps_for(kernel: Kernel) -> list[MapStep | ReduceStep]:
    """The steps that compute a kernel, each with the fewest axes."""
    return [ReduceStep(each) if each.inner else MapStep(each) for each in kernel.simplified()]


def loads_and_stores(step: ProgramStep) -> tuple[tuple[Access, ...], tuple[Access, ...]]:
    """What a step only reads, and what it writes. For a loop, these are the windows of its first round."""
    match step:
        case MapStep() | ReduceStep() | RecurrenceStep():
            return step.kernel.loads, step.kernel.stores
        case ScatterStep():
            return (step.value, *step.indices), (step.target,)
        case CheckStep():
            return (step.faults,), ()
        case CallStep():
            return step.operands, step.results
        case StreamStep(kernel, call):
            return kernel.loads + call.operands, call.results
        case LoopStep():
            read = tuple(each for index, each in enumerate(step.operands) if index not in step.body.written)
            return read, tuple(step.operands[index] for index in sorted(step.body.written))
        case _:
            assert_never(step)


def relocated(step: ProgramStep, places: Mapping[int, tuple[int, int]]) -> ProgramStep:
    """The same step, with each slot's contents in another slot, at an offset in bytes."""

    def moved(*accesses: Access) -> tuple[Access, ...]:
        return tuple([each if each.slot == IOTA else each.moved(*places[each.slot]) for each in accesses])

    match step:
        case MapStep(kernel) | ReduceStep(kernel) | RecurrenceStep(kernel):
            return step._replace(kernel=kernel._replace(loads=moved(*kernel.loads), stores=moved(*kernel.stores)))
        case ScatterStep():
            value, target = moved(step.value, step.target)
            return ScatterStep(value, moved(*step.indices), target, step.ufunc)
        case CheckStep():
            return CheckStep(*moved(step.faults))
        case CallStep():
            return CallStep(step.primitive, moved(*step.operands), moved(*step.results))
        case StreamStep(kernel, (primitive, operands, results)):
            call = CallStep(primitive, moved(*operands), moved(*results))
            return StreamStep(kernel._replace(loads=moved(*kernel.loads)), call)
        case LoopStep():
            return step._replace(operands=moved(*step.operands))
        case _:
            assert_never(step)


class Program(NamedTuple):
    """Steps in the order in which they run. The first `results` buffers are handed to the caller."""

    inputs: tuple[Slot, ...]
    buffers: tuple[Slot, ...]
    results: int
    steps: tuple[ProgramStep, ...]
    scale: int = 0
    """If not 0, the size of each array that has axes. They share a shape, and the program runs at any other too."""
    written: frozenset[int] = frozenset()
    """The inputs that are stored into."""

    @property
    def slots(self) -> tuple[Slot, ...]:
        return self.inputs + self.buffers

    @property
    def buffer_bytes(self) -> int:
        """What a launch allocates, all of it before the first step."""
        return sum(slot.nbytes for slot in self.buffers)

    @property
    def kernel_steps(self) -> list[KernelStep]:
        steps = (MapStep(step.kernel) if isinstance(step, StreamStep) else step for step in self.steps)
        return [step for step in steps if isinstance(step, KernelStep)]

    def with_bodies(self) -> Iterator[Program]:
        """This program, and then the body of each loop in it, at any depth."""
        programs = [self]
        for program in programs:
            yield program
            programs += [step.body for step in program.steps if isinstance(step, LoopStep)]

    def relocated(self, places: Mapping[int, tuple[int, int]]) -> Program:
        """The same steps, with each slot's contents in another slot, at an offset in bytes."""
        return self._replace(steps=tuple([relocated(step, places) for step in self.steps]))

    def hazards(self) -> list[tuple[int, int]]:
        """The pairs of inputs that must not overlap, because one of them is written."""
        arrays = [index for index, slot in enumerate(self.inputs) if not slot.is_number and slot.layout.size]
        return [(a, b) for a in arrays if a in self.written for b in arrays if b < a or b not in self.written]

"""What every target runs: kernels and library calls over numbered slots, which are the inputs and then the buffers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from fuseops.fusion.kernel import IOTA, Access, Kernel
from fuseops.graph.layout import Layout
from fuseops.graph.node import Opaque
from fuseops.scalar.value import DType

Launch = Callable[..., tuple[Any, ...] | None]
"""Takes a program's inputs, and gives its results.

It gives None, and has written no input, if an array is not laid out as it was for the plan or if a call fails.
"""
Step = Callable[[Sequence[Any]], object]
"""Takes the value of every slot, and does a part of a program. It gives False if that fails."""


class Slot(NamedTuple):
    """An array, or a number that the caller passes."""

    dtype: DType
    layout: Layout
    is_number: bool = False

    @property
    def nbytes(self) -> int:
        return self.layout.size * self.dtype.itemsize


class Call(NamedTuple):
    """A library's work, after so many kernels. Its results are the last operands."""

    after: int
    kind: Opaque
    operands: tuple[Access, ...]
    body: Program | None = None
    """For a scan, what is repeated. The operands are its inputs in the first round."""


class Program(NamedTuple):
    """Kernels in the order in which they run. The first `results` buffers are handed to the caller."""

    inputs: tuple[Slot, ...]
    buffers: tuple[Slot, ...]
    results: int
    kernels: tuple[Kernel, ...]
    scale: int = 0
    """If not 0, the size of each array that has axes. They share a shape, and the program runs at any other too."""
    written: frozenset[int] = frozenset()
    """The inputs that are stored into."""
    calls: tuple[Call, ...] = ()
    rounds: int = 1
    advances: tuple[int, ...] = ()
    """For the step of a scan, the bytes by which each input moves from one round to the next."""

    @property
    def slots(self) -> tuple[Slot, ...]:
        return self.inputs + self.buffers

    @property
    def buffer_bytes(self) -> int:
        """What a launch allocates, all of it before the first kernel."""
        return sum(slot.nbytes for slot in self.buffers)

    def relocated(self, places: Mapping[int, tuple[int, int]]) -> Program:
        """The same steps, with each slot's contents in another slot, at an offset in bytes."""

        def moved(accesses: tuple[Access, ...]) -> tuple[Access, ...]:
            return tuple([each if each.slot == IOTA else each.moved(*places[each.slot]) for each in accesses])

        kernels = tuple(each._replace(loads=moved(each.loads), stores=moved(each.stores)) for each in self.kernels)
        return self._replace(kernels=kernels, calls=tuple(c._replace(operands=moved(c.operands)) for c in self.calls))

    def hazards(self) -> list[tuple[int, int]]:
        """The pairs of inputs that must not overlap, because one of them is written."""
        arrays = [index for index, slot in enumerate(self.inputs) if not slot.is_number and slot.layout.size]
        return [(a, b) for a in arrays if a in self.written for b in arrays if b < a or b not in self.written]

    def step_of(self, kernels: Sequence[Kernel], compile_program: Callable[[Program], Launch]) -> Step:
        """Runs some of the kernels, as a program whose inputs are the slots that they use."""
        used = sorted({access.slot for kernel in kernels for access in (*kernel.loads, *kernel.stores)} - {IOTA})
        numbers, slots = {IOTA: IOTA} | {slot: index for index, slot in enumerate(used)}, self.slots
        written = frozenset(numbers[store.slot] for kernel in kernels for store in kernel.stores)
        own = tuple(kernel.renumbered(numbers) for kernel in kernels)
        launch = compile_program(Program(tuple(slots[slot] for slot in used), (), 0, own, self.scale, written))

        own_values = operator.itemgetter(*used) if len(used) > 1 else lambda values: [values[used[0]]]

        return lambda values: launch(*own_values(values)) is not None  # only a check can fail: the rest was checked

    def in_steps(self, begin: Launch, steps: Sequence[Step]) -> Launch:
        """`begin` checks the inputs, and gives all the buffers."""
        results = self.results

        def launch(*inputs: Any) -> tuple[Any, ...] | None:
            if (buffers := begin(*inputs)) is None:
                return None
            values = inputs + buffers
            for step in steps:
                if step(values) is False:
                    return None
            return buffers[:results]

        return launch

    def around_calls(
        self, compile_program: Callable[[Program], Launch], compile_call: Callable[[Program, Call], Step]
    ) -> Launch:
        """The whole program, from a target's launches of the kernels between the calls."""
        if not self.calls:
            return compile_program(self)
        ends = [*(call.after for call in self.calls), len(self.kernels)]
        first = self._replace(results=len(self.buffers), kernels=self.kernels[: ends[0]], calls=())
        steps = []
        for call, end in zip(self.calls, ends[1:], strict=True):
            steps.append(compile_call(self, call))
            if end > call.after:
                steps.append(self.step_of(self.kernels[call.after : end], compile_program))
        return self.in_steps(compile_program(first), steps)

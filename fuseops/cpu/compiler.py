"""Runs a Program on the CPU. Each launch group is one native call, and NumPy does the steps between them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence

from fuseops.cpu import library
from fuseops.cpu.library import SlotValues
from fuseops.cpu.runtime import launcher
from fuseops.cpu.schedule import exposed, scatters
from fuseops.fusion.kernel import IOTA
from fuseops.fusion.program import (
    CheckStep,
    Launch,
    LibraryStep,
    LoopStep,
    Program,
    ProgramStep,
    ScatterStep,
    SlotValue,
    loads_and_stores,
    relocated,
)
from fuseops.fusion.protocol import Thunk, compile_steps, in_launch_group, without_warnings

GroupCompiler = Callable[[Program], Launch]
"""Compiles a program that is one launch group."""


def compile_program(program: Program, compile_group: GroupCompiler | None = None) -> Launch:
    """The launch of any program, on NumPy's arrays. `compile_group` takes the place of the native launcher's."""
    compiler = CpuCompiler(exposed.marked(program), compile_group)
    return without_warnings(compiler.launch(), program.steps, compiler)


class CpuCompiler:
    """The CPU's StepCompiler. A thunk takes the value of every slot."""

    def __init__(self, program: Program, compile_group: GroupCompiler | None = None) -> None:
        self._program, self._compile_group = program, compile_group or launcher.compile_group

    def launch(self) -> Launch:
        """The whole program. Its first launch group also checks the inputs and allocates all the buffers."""
        program = self._program
        first = tuple(itertools.takewhile(lambda step: in_launch_group(step, self), program.steps))
        if len(first) == len(program.steps):
            return self._compile_group(program)
        thunks = compile_steps(program.steps[len(first) :], self)
        begin = self._compile_group(program._replace(results=len(program.buffers), steps=first))
        return in_sequence(begin, thunks, program.results)

    def is_native(self, step: ScatterStep | CheckStep) -> bool:
        return step.faults.window.size == 1 if isinstance(step, CheckStep) else scatters.is_native(step)

    def launch_group(self, steps: Sequence[ProgramStep]) -> Thunk[SlotValues]:
        """The steps run as a program of their own, whose inputs are the slots that they use."""
        accesses, slots = list(map(loads_and_stores, steps)), self._program.slots
        used = sorted({access.slot for loads, stores in accesses for access in (*loads, *stores)} - {IOTA})
        places = {slot: (index, 0) for index, slot in enumerate(used)}
        written = frozenset(places[store.slot][0] for _, stores in accesses for store in stores)
        own = tuple(relocated(step, places) for step in steps)
        launch = self._compile_group(
            Program(tuple(slots[slot] for slot in used), (), 0, own, self._program.scale, written)
        )
        own_values = operator.itemgetter(*used) if len(used) > 1 else lambda values: [values[used[0]]]
        return lambda values: launch(*own_values(values)) is not None  # only a check can fail: the rest was checked

    def library(self, step: LibraryStep) -> Thunk[SlotValues]:
        return library.compile_step(self._program, step)

    def loop(self, step: LoopStep) -> Thunk[SlotValues]:
        """The native launcher repeats a body that is one launch group. Python repeats any other."""
        if all(in_launch_group(each, self) for each in step.body.steps):
            launch = launcher.compile_group(step.body, step)
            firsts = [library.operand(self._program, access) for access in step.operands]
            return lambda values: launch(*[find(values) for find in firsts]) is not None
        once = CpuCompiler(step.body).launch()
        wholes = [library.operand(self._program, access) for access in step.all_rounds()]
        rounds, advances = step.rounds, step.advances

        def repeat(values: SlotValues) -> bool:
            arrays = [find(values) for find in wholes]
            each = [
                map(x.__getitem__, zip(range(len(x)), itertools.repeat(...))) if moves else itertools.repeat(x[0, ...])
                for x, moves in zip(arrays, advances, strict=True)
            ]
            return None not in itertools.islice(map(once, *each), rounds)

        return repeat


def in_sequence(begin: Launch, thunks: Sequence[Thunk[SlotValues]], results: int) -> Launch:
    """A launch that runs the thunks in turn. `begin` checks the inputs, and gives all the buffers."""

    def launch(*inputs: SlotValue) -> tuple[SlotValue, ...] | None:
        if (buffers := begin(*inputs)) is None:
            return None
        values = inputs + buffers
        for thunk in thunks:
            if thunk(values) is False:
                return None
        return buffers[:results]

    return launch

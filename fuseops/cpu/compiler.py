"""Runs a Program on the CPU. Each launch group is one native call, and NumPy does the steps between them."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence

from fuseops.cpu import library
from fuseops.cpu.library import SlotValues
from fuseops.cpu.runtime import launcher
from fuseops.cpu.runtime.formulas import Sizes
from fuseops.cpu.schedule import exposed, scatters
from fuseops.cpu.schedule.launch_groups import NATIVE_CALLS
from fuseops.fusion.kernel import IOTA
from fuseops.fusion.program import (
    CallStep,
    CheckStep,
    Launch,
    LibraryStep,
    LoopStep,
    Program,
    ProgramStep,
    SlotValue,
    loads_and_stores,
    relocated,
)
from fuseops.fusion.protocol import Thunk, compile_steps, in_launch_group, without_warnings
from fuseops.graph.sizes.extent import pinned

GroupCompiler = Callable[[Program], Launch]
"""Compiles a program that is one launch group."""


def compile_program(program: Program, compile_group: GroupCompiler | None = None, sizes: Sizes | None = None) -> Launch:
    """The launch of any program, on NumPy's arrays. `compile_group` takes the place of the native launcher's."""
    compiler = CpuCompiler(exposed.marked(program), compile_group, sizes)
    return without_warnings(compiler.launch(), program.steps, compiler)


class CpuCompiler:
    """The CPU's StepCompiler. A thunk takes the value of every slot, and then any tuple of sizes."""

    def __init__(
        self, program: Program, compile_group: GroupCompiler | None = None, sizes: Sizes | None = None
    ) -> None:
        self._program, self._sizes = program, sizes
        self._unguarded = sizes and sizes._replace(is_guarded=False)
        self._compile_first = compile_group or functools.partial(launcher.compile_group, sizes=sizes)
        self._compile_group = compile_group or functools.partial(launcher.compile_group, sizes=self._unguarded)

    def launch(self) -> Launch:
        """The whole program. Its first launch group also checks the inputs and allocates all the buffers.

        That group is compiled last, since it checks the guards on the sizes for all the steps.
        """
        program = self._program
        first = tuple(itertools.takewhile(lambda step: in_launch_group(step, self), program.steps))
        if len(first) == len(program.steps):
            return self._compile_first(program)
        thunks = compile_steps(program.steps[len(first) :], self)
        begin = self._compile_first(program._replace(results=len(program.buffers), steps=first))
        return in_sequence(begin, thunks, program.results, is_sized=bool(self._sizes))

    def is_native(self, step: LibraryStep) -> bool:
        if isinstance(step, CallStep):
            return any(each.is_native(step) for each in NATIVE_CALLS)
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
        used += [-1] if self._sizes else []
        own_values = operator.itemgetter(*used) if len(used) > 1 else lambda values: [values[used[0]]]
        return lambda values: launch(*own_values(values)) is not None  # only a check can fail: the rest was checked

    def library(self, step: LibraryStep) -> Thunk[SlotValues]:
        return library.compile_step(self._program, step, self._sizes)

    def loop(self, step: LoopStep) -> Thunk[SlotValues]:
        """The native launcher repeats a body that is one launch group. Python repeats any other."""
        if all(in_launch_group(each, self) for each in step.body.steps):
            launch = launcher.compile_group(step.body, step, self._unguarded)
            firsts = [library.operand(self._program, access, self._sizes) for access in step.operands]
            firsts += [operator.itemgetter(-1)] if self._sizes else []
            return lambda values: launch(*[find(values) for find in firsts]) is not None
        step = pinned(step) if self._sizes else step
        once = CpuCompiler(step.body).launch()
        wholes = [library.operand(self._program, access, self._sizes) for access in step.all_rounds()]
        rounds, advances = step.rounds, step.advances

        def repeat(values: SlotValues) -> bool:
            arrays = [find(values) for find in wholes]
            each = [
                map(x.__getitem__, zip(range(len(x)), itertools.repeat(...))) if moves else itertools.repeat(x[0, ...])
                for x, moves in zip(arrays, advances, strict=True)
            ]
            return None not in itertools.islice(map(once, *each), rounds)

        return repeat


def in_sequence(begin: Launch, thunks: Sequence[Thunk[SlotValues]], results: int, is_sized: bool = False) -> Launch:
    """A launch that runs the thunks in turn. `begin` checks the inputs, and gives all the buffers."""

    def launch(*inputs: SlotValue) -> tuple[SlotValue, ...] | None:
        if type(buffers := begin(*inputs)) is not tuple:
            return buffers
        values = inputs[:-1] + buffers + inputs[-1:] if is_sized else inputs + buffers
        for thunk in thunks:
            if thunk(values) is False:
                return None
        return buffers[:results]

    return launch

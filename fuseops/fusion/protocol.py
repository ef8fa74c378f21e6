"""The back-end protocol: what a target supplies to run a Program, and the drivers that all targets share.

A target supplies a `StepCompiler`, which says how it launches, and a `Scheduler`, which says how it tiles a kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol, TypeAlias, TypeVar, assert_never

import numpy as np

from fuseops.fusion.kernel import Kernel
from fuseops.fusion.program import (
    CallStep,
    CheckStep,
    KernelStep,
    Launch,
    LibraryStep,
    LoopStep,
    MapStep,
    ProgramStep,
    RecurrenceStep,
    ReduceStep,
    ScatterStep,
    StreamStep,
)
from fuseops.fusion.split import Split, Temporaries, split

Context = TypeVar("Context", contravariant=True)
"""How a target holds the slots' values during one launch."""
Job = TypeVar("Job")
"""A kernel with its tiles chosen, in a target's own form."""

Thunk: TypeAlias = Callable[[Context], object]
"""Does some of a program's steps. It gives False if one of them fails."""


class StepCompiler(Protocol[Context]):
    """How a target runs the steps of one program."""

    def is_native(self, step: LibraryStep, /) -> bool:
        """Whether the target has code of its own for a step that a library could do."""

    def launch_group(self, steps: Sequence[ProgramStep], /) -> Thunk[Context]:
        """Compile consecutive steps of which `in_launch_group` holds."""

    def library(self, step: LibraryStep, /) -> Thunk[Context]:
        """Compile a step that is handed to the array library."""

    def loop(self, step: LoopStep, /) -> Thunk[Context]:
        """Compile a loop. Its body is a program, which goes through `compile_steps` in turn."""


def in_launch_group(step: ProgramStep, compiler: StepCompiler[Context]) -> bool:
    """Whether a step runs as the target's own code, so that it and its neighbours can be launched together."""
    match step:
        case MapStep() | ReduceStep() | RecurrenceStep() | StreamStep():
            return True
        case ScatterStep() | CheckStep() | CallStep():
            return compiler.is_native(step)
        case LoopStep():
            return step.is_parallel and all(in_launch_group(each, compiler) for each in step.body.steps)
        case _:
            assert_never(step)


def compile_steps(steps: Iterable[ProgramStep], compiler: StepCompiler[Context]) -> list[Thunk[Context]]:
    """A thunk for each launch group, and for each step between two of them."""
    thunks: list[Thunk[Context]] = []
    group: list[ProgramStep] = []
    for step in steps:
        if isinstance(step, KernelStep | StreamStep) or in_launch_group(step, compiler):
            group.append(step)
            continue
        if group:
            thunks.append(compiler.launch_group(group))
            group = []
        thunks.append(compiler.loop(step) if isinstance(step, LoopStep) else compiler.library(step))
    return [*thunks, compiler.launch_group(group)] if group else thunks


def without_warnings(launch: Launch, steps: Iterable[ProgramStep], compiler: StepCompiler[Context]) -> Launch:
    """The launch, with NumPy's floating-point warnings turned off if a library does any of its arithmetic."""
    is_quiet = all(isinstance(step, CheckStep) or in_launch_group(step, compiler) for step in steps)
    return launch if is_quiet else np.errstate(all="ignore")(launch)


class Scheduler(Protocol[Job]):
    """How a target divides each kind of kernel among its threads."""

    def map(self, step: MapStep, /) -> Job: ...

    def recurrence(self, step: RecurrenceStep, /) -> Job: ...

    def reduce(self, step: ReduceStep, /) -> Job | Split:
        """The job that folds whole rows, or else how to split them."""

    def reduce_pieces(self, step: ReduceStep, whole: Kernel, /) -> list[Job]:
        """The jobs for a step that folds pieces of the rows of `whole`."""


def schedule(step: KernelStep, scheduler: Scheduler[Job], temporaries: Temporaries) -> list[Job]:
    """The jobs in which a kernel runs, in order. There are several if its rows have to be split."""
    match step:
        case MapStep():
            return [scheduler.map(step)]
        case RecurrenceStep():
            return [scheduler.recurrence(step)]
        case ReduceStep():
            if not isinstance(choice := scheduler.reduce(step), Split):
                return [choice]
            jobs: list[Job] = []
            for phase in split(choice, temporaries):
                if isinstance(phase, ReduceStep) and phase.piece:
                    jobs += scheduler.reduce_pieces(phase, step.kernel)
                else:
                    jobs += schedule(phase, scheduler, temporaries)
            return jobs
        case _:
            assert_never(step)

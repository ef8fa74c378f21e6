"""Queues a program's kernels on a GPU, and does its other steps, in order. A loop's body has a runner of its own."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fuseops.cuda.runtime import library
from fuseops.cuda.runtime.discovery import Runtime
from fuseops.cuda.runtime.frame import Frame, Round, Site
from fuseops.cuda.schedule import strategy
from fuseops.cuda.schedule.jobs import Job, Slots
from fuseops.errors import FusionError
from fuseops.fusion.kernel import IOTA
from fuseops.fusion.program import (
    KernelStep,
    LibraryStep,
    LoopStep,
    Program,
    ProgramStep,
    Slot,
    SlotValue,
)
from fuseops.fusion.protocol import Thunk, compile_steps
from fuseops.fusion.split import Temporaries

SCHEDULES = 16
"""Those that a program keeps, each for one device, one stream and one alignment of its inputs.

The alignments in a scan recur after at most as many rounds.
"""

HostCompiler = Callable[[Program, LibraryStep], Thunk[Sequence[SlotValue]]]
"""Compiles a library step for NumPy's arrays."""


class LaunchGroup(NamedTuple):
    """The launches of consecutive kernels."""

    launches: list[tuple[Callable[..., None], Job]]
    needed: dict[int, bool]
    """The slots that they use, and whether each one's contents matter."""
    stored: set[int]


class Run(NamedTuple):
    """One run of a program: where its slots are, and the launch groups that suit those addresses."""

    frame: Frame
    groups: list[LaunchGroup]


class Runner:
    """The GPU's StepCompiler. A kernel's code depends on its arrays' alignment, so `schedule` picks it for each run."""

    def __init__(self, program: Program, runtime: Runtime, on_host: HostCompiler, advances: Sequence[int] = ()) -> None:
        """`advances` are those of the loop whose body the program is."""
        _check_gathers(program, advances)
        self._program, self._runtime, self._on_host = program, runtime, on_host
        self._groups: list[list[KernelStep]] = []
        self._thunks = compile_steps(program.steps, self)
        self._schedule = functools.lru_cache(SCHEDULES)(self._new_schedule)

    def is_native(self, step: LibraryStep) -> bool:
        return False

    def launch_group(self, steps: Sequence[ProgramStep]) -> Thunk[Run]:
        number, kernels = len(self._groups), [step for step in steps if isinstance(step, KernelStep)]
        assert len(kernels) == len(steps)
        self._groups.append(kernels)
        return lambda run: _queue(run.groups[number], run.frame)

    def library(self, step: LibraryStep) -> Thunk[Run]:
        on_host = self._on_host(self._program, step)
        return lambda run: library.run(step, on_host, run.frame)

    def loop(self, step: LoopStep) -> Thunk[Run]:
        numbers = (self._program.slots[access.slot].is_number for access in step.operands)
        inputs = tuple(slot._replace(is_number=each) for slot, each in zip(step.body.inputs, numbers, strict=True))
        body = Runner(step.body._replace(inputs=inputs), self._runtime, self._on_host, step.advances)
        return lambda run: body.repeat(step, run.frame)

    def schedule(self, residues: Sequence[int], site: Site) -> tuple[list[Slot], list[LaunchGroup]]:
        """All the slots, with those that split kernels add, and the launches."""
        return self._schedule(tuple(residues), site.device, site.stream or 0)

    def run(self, groups: list[LaunchGroup], frame: Frame) -> bool:
        """Whether every step succeeded.

        A buffer may be dropped while its kernels are still queued, since each library frees in stream order.
        """
        run = Run(frame, groups)
        return all(thunk(run) is not False for thunk in self._thunks)

    def repeat(self, loop: LoopStep, outer: Frame) -> bool:
        """Run the program as a loop's body, on windows that move over the slots of `outer`."""
        frame = None
        moves = [(a.slot, a.window.offset, advance) for a, advance in zip(loop.operands, loop.advances, strict=True)]
        for number in range(loop.rounds):
            places = [(slot, offset + number * advance) for slot, offset, advance in moves]
            residues = [outer.residue(slot, offset) for slot, offset in places]
            slots, groups = self.schedule(residues, outer.site)
            frame = Round(slots, outer, places, residues, loop.body.written, frame)
            if not self.run(groups, frame):
                return False
            frame.finish()
        return True

    def _new_schedule(
        self, residues: tuple[int, ...], device: int, stream: int
    ) -> tuple[list[Slot], list[LaunchGroup]]:
        slots = self._program.slots
        known = Slots({index for index, slot in enumerate(slots) if slot.is_number}, dict(enumerate(residues)))
        temporaries = Temporaries(len(slots))

        def group(steps: list[KernelStep]) -> LaunchGroup:
            jobs = [job for step in steps for job in strategy.jobs(step, known, temporaries)]
            launches = [(self._runtime.configure(job.nest, job.blocks, device, stream), job) for job in jobs]
            used = {slot for job in jobs for slot, _ in job.places} - {IOTA}
            stores = [store for step in steps for store in step.kernel.stores]
            needed = {load.slot for step in steps for load in step.kernel.loads}
            needed |= {store.slot for store in stores if store.window.reach < slots[store.slot].layout.size}
            return LaunchGroup(
                launches, {slot: slot in needed for slot in used}, used & {store.slot for store in stores}
            )

        groups = list(map(group, self._groups))
        return [*slots, *temporaries.slots], groups


def _queue(group: LaunchGroup, frame: Frame) -> None:
    for index, is_needed in group.needed.items():
        frame.on_device(index, is_needed)
    words = frame.words
    for launch, job in group.launches:
        launch(*[words[slot] + offset for slot, offset in job.places], *job.words)
    for index in group.stored:
        frame.host.pop(index, None)


def _check_gathers(program: Program, advances: Sequence[int]) -> None:
    for index in {load.slot for step in program.kernel_steps for load in step.kernel.loads if load.address} - {IOTA}:
        dtype, layout, _ = program.slots[index]
        if any(stride % dtype.itemsize for stride in (*layout.strides, *advances[index : index + 1])):
            raise FusionError("a GPU cannot index an array whose elements are not aligned: copy the array first")

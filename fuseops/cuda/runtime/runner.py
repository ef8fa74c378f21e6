"""Queues a program's kernels and makes its calls, in order. A scan's step has a runner of its own."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fuseops.cuda.runtime import calls
from fuseops.cuda.runtime.discovery import Runtime
from fuseops.cuda.runtime.frame import Frame, Round, Site
from fuseops.cuda.schedule import strategy
from fuseops.cuda.schedule.jobs import Job, Slots
from fuseops.errors import FusionError
from fuseops.fusion.kernel import IOTA, Kernel
from fuseops.fusion.program import Call, Program, Slot, Step
from fuseops.graph.layout import Layout
from fuseops.scalar.value import DType

SCHEDULES = 16
"""Those that a program keeps, each for one device, one stream and one alignment of its inputs.

The alignments in a scan recur after at most as many rounds.
"""

OnHost = Callable[[Program, Call], Step]
"""Compiles a library call for NumPy arrays."""


class LaunchGroup(NamedTuple):
    """The launches between two library calls."""

    launches: list[tuple[Callable[..., None], Job]]
    needed: dict[int, bool]
    """The slots that they use, and whether each one's contents matter."""
    stored: set[int]


class Runner:
    def __init__(self, program: Program, runtime: Runtime, on_host: OnHost) -> None:
        _check_gathers(program)
        self._program, self._runtime = program, runtime
        self._calls = [self._compile_call(call, on_host) for call in program.calls]
        self._schedule = functools.lru_cache(SCHEDULES)(self._new_schedule)

    def _compile_call(self, call: Call, on_host: OnHost) -> Callable[[Frame], bool]:
        if call.body is None:
            return functools.partial(calls.run, call, on_host(self._program, call))
        numbers = (self._program.slots[access.slot].is_number for access in call.operands)
        inputs = tuple(slot._replace(is_number=each) for slot, each in zip(call.body.inputs, numbers, strict=True))
        return functools.partial(Runner(call.body._replace(inputs=inputs), self._runtime, on_host).repeat, call)

    def schedule(self, residues: Sequence[int], site: Site) -> tuple[list[Slot], list[LaunchGroup]]:
        """All the slots, with those that split kernels add, and the launches."""
        return self._schedule(tuple(residues), site.device, site.stream or 0)

    def run(self, groups: list[LaunchGroup], frame: Frame) -> bool:
        """Whether every call succeeded.

        A buffer may be dropped while its kernels are still queued, since each library frees in stream order.
        """
        words = frame.words
        for (launches, needed, stored), call in itertools.zip_longest(groups, self._calls):
            for index, matters in needed.items():
                frame.on_device(index, matters)
            for launch, job in launches:
                launch(*[words[slot] + offset for slot, offset in job.places], *job.words)
            for index in stored:
                frame.host.pop(index, None)
            if call and not call(frame):
                return False
        return True

    def repeat(self, call: Call, outer: Frame) -> bool:
        """Run the program as the step of a scan, on windows that move over the slots of `outer`."""
        body, frame = self._program, None
        moves = [(a.slot, a.window.offset, advance) for a, advance in zip(call.operands, body.advances, strict=True)]
        for number in range(body.rounds):
            places = [(slot, offset + number * advance) for slot, offset, advance in moves]
            residues = [outer.residue(slot, offset) for slot, offset in places]
            slots, groups = self.schedule(residues, outer.site)
            frame = Round(slots, outer, places, residues, body.written, frame)
            if not self.run(groups, frame):
                return False
            frame.finish()
        return True

    def _new_schedule(
        self, residues: tuple[int, ...], device: int, stream: int
    ) -> tuple[list[Slot], list[LaunchGroup]]:
        program, slots = self._program, list(self._program.slots)
        known = Slots({index for index, slot in enumerate(slots) if slot.is_number}, dict(enumerate(residues)))

        def new_buffer(dtype: DType, layout: Layout) -> int:
            slots.append(Slot(dtype, layout))
            return len(slots) - 1

        def group(kernels: Sequence[Kernel]) -> LaunchGroup:
            jobs = [job for kernel in kernels for job in strategy.jobs(kernel, known, new_buffer)]
            launches = [(self._runtime.configure(job.nest, job.blocks, device, stream), job) for job in jobs]
            used = {slot for job in jobs for slot, _ in job.places} - {IOTA}
            stores = [store for kernel in kernels for store in kernel.stores]
            needed = {load.slot for kernel in kernels for load in kernel.loads}
            needed |= {store.slot for store in stores if store.window.reach < slots[store.slot].layout.size}
            return LaunchGroup(
                launches, {slot: slot in needed for slot in used}, used & {store.slot for store in stores}
            )

        cuts = [0, *(call.after for call in program.calls), len(program.kernels)]
        return slots, [group(program.kernels[start:stop]) for start, stop in itertools.pairwise(cuts)]


def _check_gathers(program: Program) -> None:
    advances = dict(enumerate(program.advances))
    for index in {load.slot for kernel in program.kernels for load in kernel.loads if load.address} - {IOTA}:
        dtype, layout, _ = program.slots[index]
        if any(stride % dtype.itemsize for stride in (*layout.strides, advances.get(index, 0))):
            raise FusionError("a GPU cannot index an array whose elements are not aligned: copy the array first")

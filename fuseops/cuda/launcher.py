"""Runs a Program on a device: check the inputs, allocate the buffers in the caller's library, and queue the kernels."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuseops.cuda import calls, runtime, strategy
from fuseops.cuda.frame import Frame, Site
from fuseops.cuda.jobs import Job, Slots
from fuseops.cuda.libraries import library_of
from fuseops.cuda.tuning import WIDE_BYTES
from fuseops.errors import FusionError
from fuseops.fusion.kernel import IOTA, Kernel
from fuseops.fusion.program import Call, Launch, Program, Slot, Step
from fuseops.graph.layout import Layout
from fuseops.scalar.value import DType

SCHEDULES = 16
"""Those that a program keeps, each for one device, one stream and one alignment of its inputs."""


class _Stretch(NamedTuple):
    """The launches between two library calls."""

    launches: list[tuple[Callable[..., None], Job]]
    needed: dict[int, bool]
    """The slots that they use, and whether each one's contents matter."""
    stored: set[int]


class _Launcher:
    def __init__(self, program: Program, on_host: Callable[[Program, Call], Step]) -> None:
        self._program, self._runtime, self._hazards = program, runtime.find(), program.hazards()
        self._calls = [functools.partial(calls.run, call, on_host(program, call)) for call in program.calls]
        self._written_operands = program.written & {access.slot for call in program.calls for access in call.operands}
        self._numbers = {index for index, slot in enumerate(program.inputs) if slot.is_number}
        self._spans = [slot.layout.span(slot.dtype.itemsize) for slot in program.inputs]
        self._schedule = functools.lru_cache(SCHEDULES)(self._new_schedule)

    def __call__(self, *inputs: Any, beside: Any = None) -> tuple[Any, ...] | None:
        """For a program that takes no arrays, `beside` is a device array that says where its results go."""
        slots, written = self._program.inputs, self._program.written
        if len(inputs) != len(slots):
            return None
        words, residues, hosts, site = [], [0] * len(slots), [], None
        for index, (value, (dtype, layout, is_number)) in enumerate(zip(inputs, slots, strict=True)):
            if is_number:
                words.append(int.from_bytes(np.array(value, dtype).tobytes(), "little", signed=True))
            elif type(value) is np.ndarray:
                writable = index not in written or value.flags.writeable
                if not writable or (value.dtype, value.shape, value.strides) != (dtype, layout.shape, layout.strides):
                    return None
                words.append(value.ctypes.data)
                residues[index] = -self._spans[index][0] % WIDE_BYTES  # of its copy
                hosts.append(index)
            elif library := library_of(value):
                found = library.describe(value)
                if found[1:4] != (dtype, layout.shape, layout.strides):
                    return None
                if found.requires_grad:
                    raise FusionError("a tensor requires grad, which a fused kernel does not record: detach() it first")
                words.append(found.address)
                residues[index] = found.address % WIDE_BYTES
                site = _joined(site, Site(library, value, found.device, library.stream(value)))
            else:
                return None
        if any(self._overlap(words, *pair) for pair in self._hazards):
            return None
        if site and self._written_operands.intersection(hosts):
            raise FusionError(f"{site.library.name} cannot work on a NumPy array that is written: move it to the GPU")
        if library := library_of(beside):
            site = Site(library, beside, library.device(beside), library.stream(beside))
        site = site or Site(self._runtime.library, None, self._runtime.current_device(), None)
        with self._runtime.use_device(site.device):
            everything, stretches = self._schedule(tuple(residues), site.device, site.stream or 0)
            return self._run(stretches, Frame(everything, inputs, words, hosts, site))

    def _overlap(self, words: list[int], first: int, second: int) -> bool:
        (low, high), (other_low, other_high) = self._spans[first], self._spans[second]
        return low - other_high < words[second] - words[first] < high - other_low

    def _run(self, stretches: list[_Stretch], frame: Frame) -> tuple[Any, ...] | None:
        """A buffer may be dropped while its kernels are still queued, since each library frees in stream order."""
        words = frame.words
        for (launches, needed, stored), call in itertools.zip_longest(stretches, self._calls):
            for index, matters in needed.items():
                frame.on_device(index, matters)
            for launch, job in launches:
                launch(*[words[slot] + offset for slot, offset in job.places], *job.words)
            for index in stored:
                frame.host.pop(index, None)
            if call and not call(frame):
                return None
        for index in self._program.written:
            if owner := library_of(frame.inputs[index]):
                owner.note_write(frame.inputs[index])
            else:
                frame.on_host(index)
        results = range(len(frame.inputs), len(frame.inputs) + self._program.results)
        if frame.site.beside is None:
            return tuple(map(frame.on_host, results))
        return tuple([frame.on_device(index, needed=False) for index in results])

    def _new_schedule(self, residues: tuple[int, ...], device: int, stream: int) -> tuple[list[Slot], list[_Stretch]]:
        """All the slots, with those that split kernels add, and the launches."""
        program, known = self._program, Slots(self._numbers, dict(enumerate(residues)))
        slots = list(program.slots)

        def new_buffer(dtype: DType, layout: Layout) -> int:
            slots.append(Slot(dtype, layout))
            return len(slots) - 1

        def stretch(kernels: Sequence[Kernel]) -> _Stretch:
            jobs = [job for kernel in kernels for job in strategy.jobs(kernel, known, new_buffer)]
            launches = [(self._runtime.configure(job.nest, job.blocks, device, stream), job) for job in jobs]
            used = {slot for job in jobs for slot, _ in job.places} - {IOTA}
            stores = [store for kernel in kernels for store in kernel.stores]
            needed = {load.slot for kernel in kernels for load in kernel.loads}
            needed |= {store.slot for store in stores if store.window.reach < slots[store.slot].layout.size}
            return _Stretch(launches, {slot: slot in needed for slot in used}, used & {store.slot for store in stores})

        cuts = [0, *(call.after for call in program.calls), len(program.kernels)]
        return slots, [stretch(program.kernels[start:stop]) for start, stop in itertools.pairwise(cuts)]


def compile_program(program: Program, on_host: Callable[[Program, Call], Step]) -> Launch:
    """With any device array among its inputs, the launch gives arrays of that library, and does not wait for them.

    It takes the library calls too, so that NumPy's arrays need not come back between kernels. `on_host` compiles one
    for such arrays.
    """
    assert not program.scale, "a CUDA plan is for one size, although its kernels serve any"
    gathered = {load.slot for kernel in program.kernels for load in kernel.loads if load.address} - {IOTA}
    for dtype, layout, _ in map(program.slots.__getitem__, gathered):
        if any(stride % dtype.itemsize for stride in layout.strides):
            raise FusionError("a GPU cannot index an array whose elements are not aligned: copy the array first")
    return _Launcher(program, on_host)


def _joined(site: Site | None, other: Site) -> Site:
    if site is None:
        return other
    if site.device != other.device:
        raise FusionError(f"the arrays are on different GPUs, {site.device} and {other.device}: move them to one")
    if site.stream is None and other.stream is not None:
        return other
    if other.stream not in (None, site.stream):
        raise FusionError(
            f"a {site.library.name} array and a {other.library.name} array are on different streams: use one for both"
        )
    return site

"""Runs a Program on a device: check the inputs, allocate the buffers in the caller's library, and queue the kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fuseops.cuda import runtime, strategy
from fuseops.cuda.jobs import Job, Slots
from fuseops.cuda.libraries import Library, library_of
from fuseops.cuda.tuning import WIDE_BYTES
from fuseops.errors import FusionError
from fuseops.fusion.program import Program, Slot
from fuseops.graph.layout import Layout
from fuseops.scalar.value import DType

SCHEDULES = 16
"""Those that a program keeps, each for one device, one stream and one alignment of its inputs."""

_BYTE = np.dtype(np.uint8)


class _Site(NamedTuple):
    """Where a call runs. `beside` is one of its device arrays, if it has any."""

    library: Library
    beside: Any
    device: int
    stream: int | None


class _Schedule(NamedTuple):
    buffers: list[Slot]
    launches: list[tuple[Callable[..., None], Job]]


class _Launcher:
    def __init__(self, program: Program) -> None:
        self._program, self._runtime = program, runtime.find()
        self._written, self._hazards = program.written(), program.hazards()
        self._numbers = {index for index, slot in enumerate(program.inputs) if slot.is_number}
        self._spans = [slot.layout.span(slot.dtype.itemsize) for slot in program.inputs]
        self._needed = _needed(program)
        self._schedule = functools.lru_cache(SCHEDULES)(self._new_schedule)

    def __call__(self, *inputs: Any) -> tuple[Any, ...] | None:
        slots = self._program.inputs
        if len(inputs) != len(slots):
            return None
        words, hosts, site = [], [], None
        for index, (value, (dtype, layout, is_number)) in enumerate(zip(inputs, slots, strict=True)):
            if is_number:
                words.append(int.from_bytes(np.array(value, dtype).tobytes(), "little", signed=True))
            elif type(value) is np.ndarray:
                writable = index not in self._written or value.flags.writeable
                if not writable or (value.dtype, value.shape, value.strides) != (dtype, layout.shape, layout.strides):
                    return None
                words.append(value.ctypes.data)
                hosts.append(index)
            elif library := library_of(value):
                found = library.describe(value)
                if found[1:4] != (dtype, layout.shape, layout.strides):
                    return None
                if found.requires_grad:
                    raise FusionError("a tensor requires grad, which a fused kernel does not record: detach() it first")
                words.append(found.address)
                site = _joined(site, _Site(library, value, found.device, library.stream(value)))
            else:
                return None
        if any(self._overlap(words, *hazard) for hazard in self._hazards):
            return None
        site = site or _Site(self._runtime.library, None, self._runtime.current_device(), None)
        with self._runtime.use_device(site.device):
            return self._run(inputs, words, hosts, site)

    def _overlap(self, words: list[int], written: int, other: int, may_coincide: bool) -> bool:
        (low, high), (other_low, other_high) = self._spans[written], self._spans[other]
        gap = words[other] - words[written]
        return low < gap + other_high and gap + other_low < high and not (may_coincide and gap == 0)

    def _run(self, inputs: Sequence[Any], words: list[int], hosts: list[int], site: _Site) -> tuple[Any, ...]:
        """A buffer may be dropped while its kernels are still queued, since each library frees in stream order."""
        library, beside, device, stream = site
        copies = {index: self._upload(index, inputs[index], site) for index in hosts}
        for index, copy in copies.items():
            words[index] = library.describe(copy).address - self._spans[index][0]
        residues = tuple([0 if index in self._numbers else word % WIDE_BYTES for index, word in enumerate(words)])
        buffers, launches = self._schedule(residues, device, stream or 0)
        if beside is None:
            arrays = [_raw(library, slot.layout.size * slot.dtype.itemsize, None) for slot in buffers]
        else:
            arrays = [library.empty(slot.dtype, slot.layout, beside) for slot in buffers]
        words += [library.describe(array).address for array in arrays]
        words.append(0)  # where IOTA, which is -1, starts
        for launch, job in launches:
            launch(*[words[slot] + offset for slot, offset in job.places], *job.words)

        for index in self._written:
            if index in copies:
                inputs[index][...] = _download(library, copies[index], self._program.inputs[index])
            elif owner := library_of(inputs[index]):
                owner.note_write(inputs[index])
        results = arrays[: self._program.results]
        if beside is None:
            return tuple([_download(library, array, slot) for array, slot in zip(results, buffers, strict=False)])
        return tuple(results)

    def _upload(self, index: int, host: NDArray[Any], site: _Site) -> Any:
        """The bytes from an array's lowest address to its highest, which keep the strides that were planned for."""
        low, high = self._spans[index]
        if index not in self._needed or not host.size:
            return _raw(site.library, high - low, site.beside)
        return site.library.from_host(Layout((high - low,), (1,), low).at(host.ctypes.data, _BYTE), site.beside)

    def _new_schedule(self, residues: tuple[int, ...], device: int, stream: int) -> _Schedule:
        buffers, slots = list(self._program.buffers), Slots(self._numbers, dict(enumerate(residues)))

        def new_buffer(dtype: DType, layout: Layout) -> int:
            buffers.append(Slot(dtype, layout))
            return len(residues) + len(buffers) - 1

        jobs = [job for kernel in self._program.kernels for job in strategy.jobs(kernel, slots, new_buffer)]
        launches = [(self._runtime.configure(job.nest, job.blocks, device, stream), job) for job in jobs]
        return _Schedule(buffers, launches)


def compile_program(program: Program) -> Callable[..., tuple[Any, ...] | None]:
    """A function that takes a program's inputs and gives its results, or None if an input does not fit the plan.

    With any device array among the inputs, the results are arrays of its library, and are not waited for.
    """
    assert not program.scale, "a CUDA plan is for one size, although its kernels serve any"
    return _Launcher(program)


def _joined(site: _Site | None, other: _Site) -> _Site:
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


def _needed(program: Program) -> set[int]:
    """The inputs whose contents matter: those that are read, and those that are written only in part."""
    loaded = {load.slot for kernel in program.kernels for load in kernel.loads}
    stores = (store for kernel in program.kernels for store in kernel.stores if store.slot < len(program.inputs))
    return loaded | {store.slot for store in stores if store.window.reach < program.inputs[store.slot].layout.size}


def _raw(library: Library, size: int, beside: Any) -> Any:
    return library.empty(_BYTE, Layout((max(size, 1),), (1,)), beside)


def _download(library: Library, raw: Any, slot: Slot) -> NDArray[Any]:
    (shape, strides, _), (low, _) = slot.layout, slot.layout.span(slot.dtype.itemsize)
    return np.ndarray(shape, slot.dtype, library.to_host(raw), -low, strides)

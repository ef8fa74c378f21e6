"""Runs a Program on a device: check the inputs, allocate the buffers in the caller's library, and queue the kernels."""

from __future__ import annotations

import numpy as np

from fuseops.cuda.arrays.adapter import DeviceArray
from fuseops.cuda.arrays.libraries import library_of
from fuseops.cuda.runtime import discovery
from fuseops.cuda.runtime.frame import Frame, Site
from fuseops.cuda.runtime.runner import HostCompiler, Runner
from fuseops.cuda.schedule.tuning import WIDE_BYTES
from fuseops.errors import FusionError
from fuseops.fusion.program import KernelStep, Launch, Program, SlotValue, loads_and_stores
from fuseops.fusion.protocol import without_warnings


class _Launcher:
    def __init__(self, program: Program, on_host: HostCompiler) -> None:
        self._program, self._runtime, self._hazards = program, discovery.find(), program.hazards()
        self.runner = Runner(program, self._runtime, on_host)
        others = (loads_and_stores(step) for step in program.steps if not isinstance(step, KernelStep))
        self._written_operands = program.written & {each.slot for loads, stores in others for each in loads + stores}
        self._spans = [slot.layout.span(slot.dtype.itemsize) for slot in program.inputs]

    def __call__(self, *inputs: SlotValue, beside: DeviceArray | None = None) -> tuple[SlotValue, ...] | None:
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
                found.refuse_grad()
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
            everything, groups = self.runner.schedule(residues, site)
            frame = Frame(everything, inputs, words, residues, hosts, site)
            return self._results(frame) if self.runner.run(groups, frame) else None

    def _overlap(self, words: list[int], first: int, second: int) -> bool:
        (low, high), (other_low, other_high) = self._spans[first], self._spans[second]
        return low - other_high < words[second] - words[first] < high - other_low

    def _results(self, frame: Frame) -> tuple[SlotValue, ...]:
        """The written inputs are brought up to date too."""
        for index in self._program.written:
            if owner := library_of(frame.inputs[index]):
                owner.note_write(frame.inputs[index])
            else:
                frame.on_host(index)
        results = range(len(frame.inputs), len(frame.inputs) + self._program.results)
        if frame.site.beside is None:
            return tuple(map(frame.on_host, results))
        return tuple([frame.on_device(index, needed=False) for index in results])


def compile_program(program: Program, on_host: HostCompiler) -> Launch:
    """With any device array among its inputs, the launch gives arrays of that library, and does not wait for them.

    With NumPy's arrays, it copies them to the device and back, and `on_host` compiles the steps that NumPy does.
    """
    assert not program.scale, "a CUDA plan is for one size, although its kernels serve any"
    launcher = _Launcher(program, on_host)
    return without_warnings(launcher, program.steps, launcher.runner)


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

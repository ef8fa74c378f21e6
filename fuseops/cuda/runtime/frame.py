"""Where each slot's contents are during one call. A NumPy array crosses to the device and back only when it must."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fuseops.cuda.arrays.adapter import ArrayAdapter, DeviceArray
from fuseops.cuda.runtime import transfers
from fuseops.cuda.schedule.tuning import WIDE_BYTES
from fuseops.fusion.kernel import Access
from fuseops.fusion.program import Slot, SlotValue
from fuseops.graph.layout import Layout

_BYTE = np.dtype(np.uint8)


class Site(NamedTuple):
    """Where a call runs. `beside` is one of its device arrays, if it has any."""

    library: ArrayAdapter
    beside: DeviceArray
    device: int
    stream: int | None


class Frame:
    """The slots of one launch.

    `host` and `device` hold the copies that are up to date, and `words` what a kernel is passed for each slot.
    The device's copy of a NumPy array is the bytes from its lowest address to its highest, which keep its strides.
    """

    def __init__(
        self,
        slots: Sequence[Slot],
        inputs: Sequence[SlotValue],
        words: list[int],
        residues: Sequence[int],
        hosts: list[int],
        site: Site,
    ) -> None:
        self.slots, self.inputs, self.site, self._residues = slots, inputs, site, residues
        self._uploads: dict[Access, DeviceArray] = {}
        self.words = words + [0] * (len(slots) - len(inputs) + 1)  # the last is IOTA's
        self.host = {index: inputs[index] for index in hosts}
        self.device = {index: value for index, value in enumerate(inputs) if index not in self.host}

    def residue(self, index: int, offset: int) -> int:
        """An address in a slot modulo the size of a wide access, which is known before the slot is on the device."""
        return (offset + (self._residues[index] if index < len(self.inputs) else 0)) % WIDE_BYTES

    def on_device(self, index: int, needed: bool) -> DeviceArray:
        """If its contents are not `needed`, the slot only gets memory there."""
        if index not in self.device:
            (dtype, layout, _), (library, beside, _, _) = self.slots[index], self.site
            if beside is not None and index >= len(self.inputs):
                array, low = library.empty(dtype, layout, beside), 0
            else:
                low, high = layout.span(dtype.itemsize)
                if needed and index in self.host and layout.size:
                    array = self._uploaded(index)
                else:
                    array = library.empty(_BYTE, Layout((max(1, high - low),), (1,)), beside)
            self.device[index], self.words[index] = array, library.address(array) - low
        return self.device[index]

    def on_host(self, index: int) -> NDArray[Any]:
        """For a slot that is no device array of the caller's. An input is brought up to date in its own memory."""
        if index not in self.host:
            array = self._downloaded(index, self.device.get(index))
            if index < len(self.inputs):
                self.inputs[index][...], array = array, self.inputs[index]
            self.host[index] = array
        return self.host[index]

    def _uploaded(self, index: int) -> DeviceArray:
        """A copy on the device of the host's bytes, from a slot's lowest address to its highest."""
        dtype, layout, _ = self.slots[index]
        low, high = layout.span(dtype.itemsize)
        transfers.note("device", dtype, layout.shape, high - low)
        raw = Layout((high - low,), (1,)).at(self.host[index].ctypes.data + low, _BYTE)
        return self.site.library.from_host(raw, self.site.beside)

    def _downloaded(self, index: int, span: DeviceArray) -> NDArray[Any]:
        """A new array for a slot, with the device's bytes from its lowest address to its highest if there are any."""
        (dtype, layout, _), raw = self.slots[index], None
        if span is not None:
            raw = self.site.library.to_host(span)
            transfers.note("host", dtype, layout.shape, raw.nbytes)
        return np.ndarray(layout.shape, dtype, raw, -layout.span(dtype.itemsize)[0], layout.strides)

    def operand(self, access: Access) -> DeviceArray:
        """A window, as an array of the library of the caller's device arrays."""
        (library, beside, _, _), index = self.site, access.slot
        value = self.inputs[index] if index < len(self.inputs) else self.on_device(index, needed=False)
        is_number = self.slots[index].is_number
        if not is_number and type(value) is not np.ndarray:
            return library.window(value, access.window)
        if access not in self._uploads:
            view = np.array(value, access.dtype) if is_number else access.window.at(value.ctypes.data, access.dtype)
            transfers.note("device", access.dtype, view.shape, view.nbytes)
            self._uploads[access] = library.from_host(view.astype(access.dtype.newbyteorder("=")), beside)
        return self._uploads[access]


class Round(Frame):
    """One round of a scan. Each input is a window on a slot of `outer`, at one of the `places`.

    What is only read crosses whole and at most once, as that slot. What is `written` lives on the device, and only this
    round's window on it visits the host, if a library call there needs it.
    """

    def __init__(
        self,
        slots: Sequence[Slot],
        outer: Frame,
        places: Sequence[tuple[int, int]],
        residues: Sequence[int],
        written: Collection[int],
        previous: Round | None,
    ) -> None:
        inputs, words = [outer.inputs[s] if outer.slots[s].is_number else None for s, _ in places], [0] * len(places)
        super().__init__(slots, inputs, words, residues, [], outer.site)
        self._outer, self._places, self._written, self.device = outer, places, written, {}
        for index in range(len(places)):
            if slots[index].is_number or index in written:
                self.on_device(index, needed=True)
        if previous and not previous.host:  # a buffer that the host computes would be copied back for nothing
            for index, array in previous.device.items():
                if len(places) <= index < len(slots) and slots[index] == previous.slots[index]:
                    self.device[index], self.words[index] = array, previous.words[index]

    def on_device(self, index: int, needed: bool) -> DeviceArray:
        """For an input it is the array that the window lies in."""
        if index < len(self.inputs) and index not in self.device:
            slot, offset = self._places[index]
            self.device[index] = self._outer.on_device(slot, needed=True)
            self.words[index] = self._outer.words[slot] + offset
            if index in self._written and index in self.host and self.slots[index].layout.size:
                self.site.library.copy_to(self._span(index), self._uploaded(index))
        return super().on_device(index, needed)

    def on_host(self, index: int) -> NDArray[Any]:
        if index < len(self.inputs) and index not in self.host:
            (dtype, layout, _), (slot, offset) = self.slots[index], self._places[index]
            if index in self._written:
                self.host[index] = self._downloaded(index, self._span(index) if layout.size else None)
            else:
                self.host[index] = layout.at(self._outer.on_host(slot).ctypes.data + offset, dtype)
        return super().on_host(index)

    def operand(self, access: Access) -> DeviceArray:
        if access.slot >= len(self.inputs):
            return super().operand(access)
        slot, offset = self._places[access.slot]
        window = access.window._replace(offset=access.window.offset + offset)
        return self._outer.operand(access._replace(slot=slot, window=window))

    def finish(self) -> None:
        """Leave all that the round wrote on the device, as the only copy that is up to date."""
        for index in self._written:
            self.on_device(index, needed=True)
            self._outer.host.pop(self._places[index][0], None)

    def _span(self, index: int) -> DeviceArray:
        """The device's bytes from an input's lowest address to its highest."""
        (dtype, layout, _), library, array = self.slots[index], self.site.library, self.device[index]
        low, high = layout.span(dtype.itemsize)
        return library.window(array, Layout((high - low,), (1,), self.words[index] + low - library.address(array)))

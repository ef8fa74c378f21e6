"""Where each slot's contents are during one call. A NumPy array crosses to the device and back only when it must."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fuseops.cuda import transfers
from fuseops.cuda.adapter import Library
from fuseops.fusion.program import Slot
from fuseops.graph.layout import Layout

_BYTE = np.dtype(np.uint8)


class Site(NamedTuple):
    """Where a call runs. `beside` is one of its device arrays, if it has any."""

    library: Library
    beside: Any
    device: int
    stream: int | None


class Frame:
    """`host` and `device` hold the copies that are up to date, and `words` what a kernel is passed for each slot.

    The device's copy of a NumPy array is the bytes from its lowest address to its highest, which keep its strides.
    """

    def __init__(self, slots: Sequence[Slot], inputs: Sequence[Any], words: list[int], hosts: list[int], site: Site):
        self.slots, self.inputs, self.site = slots, inputs, site
        self.words = words + [0] * (len(slots) - len(inputs) + 1)  # the last is IOTA's
        self.host = {index: inputs[index] for index in hosts}
        self.device = {index: value for index, value in enumerate(inputs) if index not in self.host}

    def on_device(self, index: int, needed: bool) -> Any:
        """If its contents are not `needed`, the slot only gets memory there."""
        if index not in self.device:
            (dtype, layout, _), (library, beside, _, _) = self.slots[index], self.site
            if beside is not None and index >= len(self.inputs):
                array, low = library.empty(dtype, layout, beside), 0
            else:
                low, high = layout.span(dtype.itemsize)
                raw = Layout((max(1, high - low),), (1,))
                if needed and index in self.host and layout.size:
                    array = library.from_host(raw.at(self.host[index].ctypes.data + low, _BYTE), beside)
                    transfers.note("device", dtype, layout.shape, raw.size)
                else:
                    array = library.empty(_BYTE, raw, beside)
            self.device[index], self.words[index] = array, library.address(array) - low
        return self.device[index]

    def on_host(self, index: int) -> NDArray[Any]:
        """For a slot that is no device array of the caller's. An input is brought up to date in its own memory."""
        if index not in self.host:
            dtype, layout, _ = self.slots[index]
            raw = self.site.library.to_host(self.device[index]) if index in self.device else None
            if raw is not None:
                transfers.note("host", dtype, layout.shape, raw.nbytes)
            array = np.ndarray(layout.shape, dtype, raw, -layout.span(dtype.itemsize)[0], layout.strides)
            if index < len(self.inputs):
                self.inputs[index][...], array = array, self.inputs[index]
            self.host[index] = array
        return self.host[index]

"""The steps of a program that the library of the caller's arrays does. For NumPy's arrays, that is on the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import assert_never

import numpy as np

from fuseops.cuda.runtime import transfers
from fuseops.cuda.runtime.frame import Frame
from fuseops.fusion.program import CallStep, CheckStep, LibraryStep, ScatterStep, SlotValue, loads_and_stores
from fuseops.fusion.protocol import Thunk


def run(step: LibraryStep, on_host: Thunk[Sequence[SlotValue]], frame: Frame) -> bool:
    """Whether the step succeeded."""
    if frame.site.beside is not None:
        return _on_device(step, frame)
    loads, stores = loads_and_stores(step)
    values = [*frame.inputs, *[None] * (len(frame.slots) - len(frame.inputs))]
    for access in loads + stores:
        if not frame.slots[access.slot].is_number:
            values[access.slot] = frame.on_host(access.slot)
    for access in stores:
        frame.device.pop(access.slot, None)
    return on_host(values) is not False


def _on_device(step: LibraryStep, frame: Frame) -> bool:
    library = frame.site.library
    operands = [frame.operand(access) for accesses in loads_and_stores(step) for access in accesses]
    match step:
        case CheckStep():
            faults = library.to_host(operands[0])
            transfers.note("host", faults.dtype, faults.shape, faults.nbytes)
            return not faults.any()
        case ScatterStep():
            value, *indices, target = operands
            assert step.ufunc in (None, np.add), "the rules leave any other to the library, as a break"
            (library.add_at if step.ufunc else library.assign)(target, tuple(indices), value)
            return True
        case CallStep(primitive):
            with library.own_dtypes(frame.site.beside):
                return primitive.reporting_failure(primitive.on_gpu)(library, *operands) is not False
        case _:
            assert_never(step)

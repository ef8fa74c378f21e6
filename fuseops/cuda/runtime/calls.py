"""A plan's library calls. Each goes to the library of the caller's arrays, which for NumPy's means the host."""

from __future__ import annotations

from typing import Any

from fuseops.cuda.runtime import transfers
from fuseops.cuda.runtime.frame import Frame
from fuseops.errors import FusionError
from fuseops.fusion.program import Call, Step
from fuseops.graph import routines


def run(call: Call, on_host: Step, frame: Frame) -> bool:
    """Whether the call succeeded."""
    if frame.site.beside is not None:
        return _on_device(call.function, frame, *map(frame.operand, call.operands))
    values = [*frame.inputs, *[None] * (len(frame.slots) - len(frame.inputs))]
    for access in call.operands:
        if not frame.slots[access.slot].is_number:
            values[access.slot] = frame.on_host(access.slot)
    if call.function is not routines.Library.CHECK:
        frame.device.pop(call.operands[-1].slot, None)
    return on_host(values) is not False


def _on_device(function: routines.Library, frame: Frame, *operands: Any) -> bool:
    library, (first, *others), result = frame.site.library, operands, operands[-1]
    match function:
        case routines.Library.CHECK:
            faults = library.to_host(first)
            transfers.note("host", faults.dtype, faults.shape, faults.nbytes)
            return not faults.any()
        case routines.Library.DOT if others[0].ndim > 2:
            raise FusionError("np.dot of device arrays takes a second operand of at most two axes: use np.matmul")
        case routines.Library.MATMUL | routines.Library.DOT:
            library.matmul(*operands)
        case routines.Library.SOLVE:
            return library.solve(*operands)
        case routines.Library.ASSIGN:
            library.assign(result, tuple(others[:-1]), first)
        case routines.Library.ADD_AT:
            library.add_at(result, tuple(others[:-1]), first)
        case _:
            raise AssertionError(f"{function.value} is not planned for a device")
    return True

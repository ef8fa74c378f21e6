"""A plan's library calls. Each goes to the library of the caller's arrays, which for NumPy's means the host."""

from __future__ import annotations

from typing import Any, assert_never

from fuseops.cuda.runtime import transfers
from fuseops.cuda.runtime.frame import Frame
from fuseops.fusion.program import Call, Step
from fuseops.graph import node


def run(call: Call, on_host: Step, frame: Frame) -> bool:
    """Whether the call succeeded."""
    assert not isinstance(call.kind, node.Scan)
    if frame.site.beside is not None:
        return _on_device(call.kind, frame, *map(frame.operand, call.operands))
    values = [*frame.inputs, *[None] * (len(frame.slots) - len(frame.inputs))]
    for access in call.operands:
        if not frame.slots[access.slot].is_number:
            values[access.slot] = frame.on_host(access.slot)
    if type(call.kind) is not node.Check:
        for access in call.operands[-call.kind.primitive.results if type(call.kind) is node.Call else -1 :]:
            frame.device.pop(access.slot, None)
    return on_host(values) is not False


def _on_device(kind: node.Call | node.Scatter | node.Check, frame: Frame, *operands: Any) -> bool:
    library = frame.site.library
    match kind:
        case node.Check():
            faults = library.to_host(operands[0])
            transfers.note("host", faults.dtype, faults.shape, faults.nbytes)
            return not faults.any()
        case node.Scatter(adds=adds):
            value, *indices, target = operands
            (library.add_at if adds else library.assign)(target, tuple(indices), value)
            return True
        case node.Call(primitive):
            return primitive.reporting_failure(primitive.on_gpu)(library, *operands) is not False
        case _:
            assert_never(kind)

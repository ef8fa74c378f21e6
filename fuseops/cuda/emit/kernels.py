"""From a nest to its code, and from a kernel to a description of that code for people to read."""

from __future__ import annotations

from collections.abc import Sequence

from fuseops.cuda.emit import maps, recurrent, rows
from fuseops.cuda.emit.nest import Nest, Stride, Thread, Walk
from fuseops.cuda.emit.thread_code import ThreadCode
from fuseops.cuda.schedule.jobs import Job
from fuseops.scalar.value import Value

_EMITTERS = {Walk.MAP: maps.emit_flat, Walk.TILED: maps.emit_tiled, Walk.ALONG: rows.emit, Walk.ACROSS: rows.emit}
_EMITTERS[Walk.SCAN] = recurrent.emit


def emit(nest: Nest, code: ThreadCode, words: Sequence[Value]) -> None:
    _EMITTERS[nest.walk](Thread(nest, code, words))


def shared_bytes(nest: Nest) -> int:
    return (rows if nest.folds else maps).shared_bytes(nest)


def describe(job: Job) -> str:
    nest, count = job.nest, len(job.nest.body.inputs)
    names = nest.body.operand_names()
    notes = [nest.walk.value, f"{nest.batch} x {nest.width} elements at a time"]
    if nest.folds:
        sweeps = len(rows.plan_of(nest).sweeps)
        notes += [f"{nest.group} to a row", f"{sweeps} sweep{'s' * (sweeps > 1)}{' in registers' * bool(nest.held)}"]
    if nest.carries:
        notes.append(f"{' '.join(names[load] for load, _ in nest.carries)} carried in registers")
    if wide := [name for name, operand in zip(names, nest.operands, strict=True) if operand.wide]:
        notes.append(f"{' '.join(wide)} wide")
    places = []
    for name, operand in zip(names, nest.operands, strict=True):
        axes = ", ".join(f"i{axis}" for axis, stride in enumerate(operand.strides) if stride is not Stride.ZERO)
        places.append(f"{name}[{axes}]" if axes else name)
    header = f"in {job.blocks} x {nest.threads} threads:  # {', '.join(notes)}"
    return "\n    ".join([header, *nest.body.source(places[:count], places[count:])])

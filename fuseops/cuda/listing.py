"""A kernel's launches on a GPU, as text for `explain`. They are those for arrays that start on 16-byte boundaries."""

from __future__ import annotations

from collections.abc import Sequence

from fuseops.cuda.emit import nvvm, rows
from fuseops.cuda.emit.nest import Stride
from fuseops.cuda.schedule import strategy
from fuseops.cuda.schedule.jobs import Job, Slots
from fuseops.fusion.program import KernelStep, Slot
from fuseops.fusion.split import Temporaries


def jobs(step: KernelStep, inputs: Sequence[Slot]) -> list[Job]:
    """The launches of a step, in a program with these inputs."""
    slots = Slots({index for index, slot in enumerate(inputs) if slot.is_number})
    return strategy.jobs(step, slots, Temporaries.beside(step.kernel, len(inputs)))


def ptx(step: KernelStep, inputs: Sequence[Slot], capability: nvvm.Capability = (9, 0)) -> list[str]:
    """The PTX of each launch. It needs numba-cuda, but no GPU."""
    return [nvvm.ptx(job.nest, capability) for job in jobs(step, inputs)]


def source(step: KernelStep) -> str:
    """The launches, for people to read."""
    return "\n".join(map(_describe, jobs(step, ())))


def _describe(job: Job) -> str:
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

"""A kernel's loop nests on the CPU, as text for `explain`."""

from __future__ import annotations

from fuseops.cpu.emit.nest import Level
from fuseops.cpu.schedule.strategy import tilings
from fuseops.cpu.schedule.tiling import Tiling
from fuseops.fusion.program import KernelStep, RecurrenceStep
from fuseops.fusion.split import Temporaries


def source(step: KernelStep) -> str:
    """The loop nests, for people to read."""
    return "\n".join(map(_source, tilings(step, Temporaries.beside(step.kernel))))


def _source(tiling: Tiling) -> str:
    kernel, count = tiling.kernel, len(tiling.kernel.loads)
    index = {Level.TILE: "", Level.ROW: "[i]", Level.COLUMN: "[j]", Level.ELEMENT: "[i, j]"}
    names = kernel.body.operand_names()
    places = [name + index[level] for name, level in zip(names, tiling.levels, strict=True)]
    notes = [f"{tiling.lanes} lanes along j"] + ["rows joined"] * tiling.packed
    if isinstance(tiling.step, RecurrenceStep):
        notes.append("in order of i")
    elif kernel.inner:
        sweeps = len(tiling.plan.sweeps)
        notes.append(f"{sweeps} sweep{'s' * (sweeps > 1)} over {'i' if tiling.across else 'j'}")
    if tiling.staged:
        notes.append(f"{' '.join(names[k] for k in tiling.staged)} through scratch")
    header = f"for i, j in tiles of {tiling.tile_rows} x {tiling.tile_columns} in {kernel.shape}:  # {', '.join(notes)}"
    return "\n    ".join([header, *kernel.body.source(places[:count], places[count:])])

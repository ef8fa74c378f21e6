"""A kernel's loop nests on the CPU, as text for `explain`."""

from __future__ import annotations

from fuseops.cpu.emit.nest import Level
from fuseops.cpu.schedule.handwritten import RowTiling
from fuseops.cpu.schedule.strategy import tilings
from fuseops.cpu.schedule.tiling import Tiling
from fuseops.fusion.program import KernelStep, RecurrenceStep
from fuseops.fusion.split import Temporaries

_INDEX = {Level.TILE: "", Level.ROW: "[i]", Level.COLUMN: "[j]", Level.ELEMENT: "[i, j]"}


def describe(step: KernelStep) -> tuple[str, str]:
    """The target that a plan names for a step, which is "numba" for a hand-written kernel, and its loops."""
    parts = tilings(step, Temporaries.beside(step.kernel))
    target = "numba" if any(isinstance(part, RowTiling) for part in parts) else "cpu"
    return target, "\n".join(_call(part) if isinstance(part, RowTiling) else _source(part) for part in parts)


def _call(tiling: RowTiling) -> str:
    roles, count = tiling.match.kernel.operands, len(tiling.kernel.loads)
    places = [role + _INDEX[level] for role, level in zip(roles, tiling.levels, strict=True)]
    call = f"{', '.join(places[count:])} = {tiling.match.name}({', '.join(places[:count])})"
    return f"{_header(tiling, ['written by hand'])}\n    {call}"


def _header(tiling: Tiling, notes: list[str]) -> str:
    tiles = f"{tiling.tile_rows} x {tiling.tile_columns} in {tiling.kernel.shape}"
    return f"for i, j in tiles of {tiles}:  # {', '.join([f'{tiling.lanes} lanes along j', *notes])}"


def _source(tiling: Tiling) -> str:
    kernel, count = tiling.kernel, len(tiling.kernel.loads)
    names = kernel.body.operand_names()
    places = [name + _INDEX[level] for name, level in zip(names, tiling.levels, strict=True)]
    notes = ["rows joined"] * tiling.packed
    if isinstance(tiling.step, RecurrenceStep):
        notes.append("in order of i")
    elif kernel.inner:
        sweeps = len(tiling.plan.sweeps)
        notes.append(f"{sweeps} sweep{'s' * (sweeps > 1)} over {'i' if tiling.across else 'j'}")
    if tiling.staged:
        notes.append(f"{' '.join(names[k] for k in tiling.staged)} through scratch")
    return "\n    ".join([_header(tiling, notes), *kernel.body.source(places[:count], places[count:])])

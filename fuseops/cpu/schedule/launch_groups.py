"""Turns the steps of a launch group into the jobs that the native launcher runs, in order."""

from __future__ import annotations

from typing import assert_never

from fuseops.cpu.runtime.records import Tables
from fuseops.cpu.schedule import (
    attention,
    chains,
    exposed,
    gufuncs,
    products,
    rows,
    scatters,
    slabs,
    streams,
    transforms,
)
from fuseops.cpu.schedule.constants import loading_constants
from fuseops.cpu.schedule.jobs import Job, write_check
from fuseops.cpu.schedule.strategy import tilings
from fuseops.cpu.schedule.tiling import Tiling
from fuseops.fusion.program import (
    CallStep,
    CheckStep,
    LoopStep,
    MapStep,
    Program,
    RecurrenceStep,
    ReduceStep,
    ScatterStep,
    Slot,
    StreamStep,
)
from fuseops.fusion.split import Temporaries

NATIVE_CALLS = (attention, gufuncs, products, rows, transforms)
"""The modules that run some primitives as jobs. Each has `is_native` and `write_jobs`."""


def write_jobs(program: Program, tables: Tables) -> tuple[list[Job], list[Slot]]:
    """The jobs, and the temporaries that they need after the program's own slots."""
    jobs: list[Job] = []
    waiting: list[Tiling] = []  # consecutive tilings are written together, since maps may form a chain
    temporaries, theirs = Temporaries(len(program.slots)), exposed.slots(program)

    def add(*others: Job) -> None:
        jobs.extend([*chains.write_jobs(waiting, tables, program.scale or 1, theirs), *others])
        waiting.clear()

    for step in loading_constants(program.steps, tables):
        match step:
            case MapStep() | ReduceStep() | RecurrenceStep():
                for part in exposed.buffered(step, theirs, temporaries):
                    waiting += tilings(part, temporaries)
                temporaries.release()
            case ScatterStep():
                add(scatters.write_job(step, tables, theirs))
            case CheckStep():
                add(write_check(step, tables))
            case CallStep():
                add(*next(each for each in NATIVE_CALLS if each.is_native(step)).write_jobs(step, tables, temporaries))
                temporaries.release()
            case StreamStep():
                add(*streams.write_jobs(step, tables, temporaries))
                temporaries.release()
            case LoopStep():
                add(slabs.write_job(step, tables, write_jobs))
            case _:
                assert_never(step)
    add()
    return jobs, temporaries.slots

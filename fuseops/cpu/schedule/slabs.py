"""Runs a loop whose rounds are independent as one job. A tile is a round, whose buffers are in scratch memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from fuseops.codegen import jit
from fuseops.codegen.code import Code
from fuseops.codegen.llvm import Function
from fuseops.cpu.emit.nest import Cursor
from fuseops.cpu.runtime import exported
from fuseops.cpu.runtime.driver import Frame, Share, tile_count
from fuseops.cpu.runtime.records import Tables, Word, fetch, on_stack, size_of
from fuseops.cpu.schedule import tuning
from fuseops.cpu.schedule.jobs import Job, JobOperand, job_on, paced
from fuseops.fusion.kernel import IOTA
from fuseops.fusion.program import LoopStep, Program, Slot
from fuseops.scalar.value import Value


class _Body(NamedTuple):
    """What every round runs."""

    jobs: Word
    job_count: Word
    input_count: Word
    starts: Word  # in scratch memory, of each buffer and then of the jobs' own scratch
    buffer_count: Word


def write_job(
    step: LoopStep, tables: Tables, write_jobs: Callable[[Program, Tables], tuple[list[Job], list[Slot]]]
) -> Job:
    """`write_jobs` gives the jobs of the body, and their temporaries."""
    jobs, temporaries = write_jobs(step.body, tables)
    starts = [0]
    for slot in (*step.body.buffers, *temporaries):
        starts.append(starts[-1] + (slot.nbytes + 63) // 64 * 64)
    body = _Body(tables.records(jobs), len(jobs), len(step.operands), tables.words(starts), len(starts) - 1)
    operands = [JobOperand(IOTA, tables.records([body]), tables.words([0, 0]), 0, 0, 0)]
    for access, advance in zip(step.operands, step.advances, strict=True):
        operands.append(JobOperand(access.slot, access.window.offset, tables.words([advance, 0]), 0, 0, 0))
    tables.object(function := _compile())
    round_ps = sum(job.picoseconds for job in jobs)
    job = job_on(operands, tables)._replace(
        kernel=function.address,
        extents=tables.words([step.rounds, 1]),
        bands=step.rounds,
        rows=step.rounds,
        scratch_bytes=starts[-1] + max(job.scratch_bytes for job in jobs) + 64,
        picoseconds=min(step.rounds * round_ps, tuning.MAX_PS),
    )
    return paced(job, round_ps)


@jit.once
def _compile() -> Function:
    return jit.compile_kernel(_round, 5)


def _round(code: Code, cursors: Value, rows: Value, columns: Value, unused: Value, scratch: Value) -> None:
    body = fetch(code, _Body, fetch(code, Cursor, cursors).address)
    slots = code.stack(8 * (body.input_count + body.buffer_count + 1)) + 8
    code.store(slots, 8 * IOTA, 0)
    with code.count(0, body.input_count) as index:
        code.store(slots, 8 * index, fetch(code, Cursor, cursors, index + 1).address)
    with code.count(0, body.buffer_count) as index:
        code.store(slots, 8 * (body.input_count + index), scratch + code.load(body.starts, 8 * index))
    frame = Frame(1, slots, scratch + code.load(body.starts, 8 * body.buffer_count), 0)
    with code.count(body.jobs, body.jobs + body.job_count * size_of(Job), size_of(Job)) as job:
        share = Share(0, tile_count(fetch(code, Job, job), frame))
        exported.call(code, "work", job, on_stack(code, frame), on_stack(code, share), 1, 0, frame.memory)
    code.finish()

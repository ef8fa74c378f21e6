"""Cuts a long job into time slices, between which signal handlers can run, where pausing between tiles would not do.

A tile of a recurrence or of a scatter has all the rows, and may take hours. So a slice takes a range of rows. A chain
that writes to the caller's array would leave some tiles many rounds ahead of others. So a slice takes a range of links.
"""

from __future__ import annotations

from fuseops.codegen.code import Code
from fuseops.cpu.runtime import threads
from fuseops.cpu.runtime.driver import Frame
from fuseops.cpu.runtime.records import fetch, on_stack, size_of, update
from fuseops.cpu.schedule import tuning
from fuseops.cpu.schedule.jobs import Job, JobOperand
from fuseops.scalar.value import Value, larger, select, smaller


def run(code: Code, job_address: Value, frame_address: Value) -> None:
    """Like `threads.run`, with a check for signals between slices, unless that would tear the caller's array."""
    job, frame = fetch(code, Job, job_address), fetch(code, Frame, frame_address)
    is_chain = job.link_count != 0
    own_frame = on_stack(code, frame._replace(timer=select(job.is_atomic != 0, 0, frame.timer)))
    with code.when((job.is_atomic != 0) & ~is_chain):
        code.finish(code.invoke("run", job_address, own_frame))
    operands = code.stack(job.operand_count * size_of(JobOperand))
    total = select(is_chain, job.link_count, job.rows)
    step = select(is_chain, _links_per_slice(code, job, frame), job.slice_rows)
    part = code.stack(size_of(Job))
    code.invoke("memcpy", part, job_address, size_of(Job))
    with code.count(0, total, step) as first:
        with code.when(first != 0), code.when(code.invoke("poll", frame.timer) != 0):
            code.finish(1)
        count = smaller(step, total - first)
        update(code, Job, part, picoseconds=job.picoseconds // total * count)
        with code.branch(is_chain) as (of_links, of_rows):
            with of_links:
                update(code, Job, part, links=job.links + first * size_of(Job), link_count=count)
            with of_rows:
                code.invoke("memcpy", operands, job.operands, job.operand_count * size_of(JobOperand))
                with code.count(0, job.operand_count) as index:
                    operand = fetch(code, JobOperand, moved := operands + index * size_of(JobOperand))
                    update(code, JobOperand, moved, offset=operand.offset + first * operand.row_stride)
                update(code, Job, part, operands=operands, rows=count, tile_rows=count)
        with code.when(code.invoke("run", part, own_frame) != 0):
            code.finish(1)
    code.finish(0)


def _links_per_slice(code: Code, job: Job, frame: Frame) -> Value:
    """As many as fit between two checks for signals, and enough to repay reading and writing the arrays again."""
    per_element = threads.limit(code) * tuning.PS_PER_CHAIN_SLICE // larger(job.columns * frame.scale, 1)
    whole_chain = larger(job.picoseconds // job.columns, 1)
    return larger(job.link_count * larger(per_element, tuning.MIN_SLICE_ELEMENT_PS) // whole_chain, 1)

"""Runs attention as native jobs. A tile is a panel's width of the queries of one head, or of its keys."""

from __future__ import annotations

import functools
import math

from fuseops.codegen import jit
from fuseops.codegen.llvm import Function
from fuseops.cpu.emit import attention
from fuseops.cpu.emit.attention import Role
from fuseops.cpu.emit.products import panel_vectors
from fuseops.cpu.runtime.records import Tables
from fuseops.cpu.schedule import tuning
from fuseops.cpu.schedule.jobs import Job, JobOperand, job_on, paced
from fuseops.fusion.kernel import IOTA, Access
from fuseops.fusion.program import CallStep
from fuseops.fusion.split import Temporaries
from fuseops.graph.layout import merged
from fuseops.graph.primitives.attention import Attention
from fuseops.scalar.value import DType


def is_native(step: CallStep) -> bool:
    """Whether `write_jobs` takes a call."""
    dtype = step.results[0].dtype
    return isinstance(step.primitive, Attention) and all(x.dtype == dtype and x.window.size for x in step.operands)


@jit.once
def _compile(dtype: DType, role: Role) -> Function:
    return jit.compile_kernel(functools.partial(attention.emit, dtype, role), 5)


def write_jobs(step: CallStep, tables: Tables, temporaries: Temporaries) -> list[Job]:
    assert isinstance(step.primitive, Attention)
    (q, k, v, bias, *rest), results, is_causal = step.operands, step.results, step.primitive.is_causal
    rank, depths = len(q.window.shape), (q.window.shape[-1], v.window.shape[-1])
    job = functools.partial(_job, is_causal, depths, tables)
    if not step.primitive.is_backward:
        return [job(Role.FORWARD, [bias, q], [k, v], [*results])]
    g, *columns = rest
    by_keys = bias._replace(window=bias.window.transposed([*range(rank - 2), rank - 1, rank - 2]))
    return [
        job(Role.QUERIES, [bias, q, g], [k, v], [*columns, results[0]]),
        job(Role.KEYS, [by_keys, k, v], [q, g, *columns], [*results[1:]]),
    ]


def _job(
    is_causal: bool,
    depths: tuple[int, int],
    tables: Tables,
    role: Role,
    own: list[Access],
    others: list[Access],
    more_own: list[Access],
) -> Job:
    """The operands are in the kernel's order, from the bias on. A tile has some rows of its own, and all the others."""
    accesses, machine, dtype = [*own, *others, *more_own], jit.host(), own[0].dtype
    (*leading, length, seen), vectors = own[0].window.shape, panel_vectors(machine)
    heads = merged([x.window.transposed(range(len(leading))) for x in accesses])
    bands, width = heads[0].shape, vectors * machine.vector_bytes // dtype.itemsize
    tiles, still = (length + width - 1) // width, [0] * (len(bands) + 1)
    operands = [
        JobOperand(IOTA, 0, tables.words([*still, width]), seen, int(is_causal), 0),
        JobOperand(IOTA, depths[0], tables.words([*still, 0]), depths[1], 0, 0),
    ]
    for index, (access, head) in enumerate(zip(accesses, heads, strict=True)):
        *_, down, along = access.window.strides
        steps = tables.words([*head.strides, 0, 0 if 0 <= index - len(own) < len(others) else width * down])
        operands.append(JobOperand(access.slot, access.window.offset, steps, down, along, 0))
    tables.object(function := _compile(dtype, role))
    tile_ps = seen * sum(depths) * vectors * tuning.PS_PER_VECTOR_OP
    job = job_on(operands, tables)._replace(
        kernel=function.address,
        extents=tables.words([*bands, 1, tiles]),
        axis_count=len(bands) + 2,
        row_axis=len(bands),
        column_axis=len(bands) + 1,
        bands=math.prod(bands),
        columns=length,
        tile_columns=width,
        scratch_bytes=attention.scratch_bytes(machine, *depths) + 64,
        picoseconds=min(math.prod(bands) * tiles * tile_ps, tuning.MAX_PS),
    )
    return paced(job, tile_ps)

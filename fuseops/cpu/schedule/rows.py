"""Runs the primitives that work along rows as native jobs, whose tiles the threads share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable

from fuseops.codegen import jit
from fuseops.codegen.llvm import Function
from fuseops.cpu.emit import rows as emit
from fuseops.cpu.runtime import capi
from fuseops.cpu.runtime.records import Tables
from fuseops.cpu.schedule import searches, tuning
from fuseops.cpu.schedule.jobs import Job, JobOperand, job_on, paced, write_check, write_job
from fuseops.fusion.kernel import IOTA, Access
from fuseops.fusion.program import CallStep, CheckStep
from fuseops.fusion.split import Temporaries
from fuseops.graph.layout import Layout
from fuseops.graph.node import POINT
from fuseops.graph.primitives.rows import SELECT, Segmented, Sort, as_table
from fuseops.scalar.value import BOOL


def is_native(step: CallStep) -> bool:
    """Whether `write_jobs` takes a call. The rules give these primitives tables whose rows have no gaps."""
    if not (step.primitive is SELECT or isinstance(step.primitive, Sort | Segmented)):
        return False
    _, dtype, window, _ = step.operands[0]
    is_flat = len(window.shape) == 2 or isinstance(step.primitive, Sort)
    return is_flat and dtype.isnative and window.size > 0 and as_table(window, dtype.itemsize) is not None


def _table(access: Access) -> Access:
    window = as_table(access.window, access.dtype.itemsize)
    assert window
    return access._replace(window=window)


def write_jobs(step: CallStep, tables: Tables, temporaries: Temporaries) -> list[Job]:
    if isinstance(primitive := step.primitive, Sort):
        return _sort(primitive, step, tables, temporaries)
    return [
        _segments(primitive, step, tables) if isinstance(primitive, Segmented) else _select(step, tables, temporaries)
    ]


@jit.recent
def _compile(kernel: Callable[..., None], *options: Hashable) -> Function:
    return jit.compile_kernel(functools.partial(kernel, *options), 5)


def _number(value: int) -> Access:
    """An operand whose address is a number."""
    return Access(IOTA, BOOL, Layout((), (), value))


def _job(
    function: Function,
    accesses: list[Access],
    shape: tuple[int, int],
    tile: tuple[int, int],
    element_ps: int,
    tables: Tables,
) -> Job:
    """The job over a table of this shape. An access with fewer axes is the same for every row, or everywhere."""
    (rows, columns), (tile_rows, tile_columns), operands = shape, tile, []
    for slot, _, window, _ in accesses:
        down, along = (0, 0, *window.strides)[-2:]
        operands.append(
            JobOperand(slot, window.offset, tables.words([down * tile_rows, along * tile_columns]), down, along, 0)
        )
    tables.object(function)
    job = job_on(operands, tables)._replace(
        kernel=function.address,
        extents=tables.words([bands := -(-rows // tile_rows), -(-columns // tile_columns)]),
        bands=bands,
        rows=rows,
        columns=columns,
        tile_rows=tile_rows,
        tile_columns=tile_columns,
        scratch_bytes=64,
        picoseconds=min(rows * columns * element_ps, tuning.MAX_PS),
    )
    return paced(job, tile_rows * tile_columns * element_ps)


def _whole_rows(function: Function, accesses: list[Access], element_ps: int, tables: Tables) -> Job:
    rows, columns = accesses[0].window.shape
    tile = max(1, tuning.PS_PER_TILE // (columns * element_ps)), columns
    return _job(function, accesses, (rows, columns), tile, element_ps, tables)


def _sort(primitive: Sort, step: CallStep, tables: Tables, temporaries: Temporaries) -> list[Job]:
    """A stable sort takes memory, so a check follows it. No other sets the flag."""
    (source, target), failed = map(_table, step.operands + step.results), Access(IOTA, BOOL, POINT)
    if primitive.is_stable:
        failed = failed._replace(slot=temporaries.take(BOOL, POINT))
    function = _number(capi.sort_function(source.dtype, primitive.is_indirect, primitive.is_stable))
    element_ps = tuning.PS_PER_SORT * (1 + primitive.is_indirect) * (1 + primitive.is_stable)
    if _has_buckets(primitive, source):
        return [_in_buckets(source, target, function, element_ps, tables)]
    job = _whole_rows(
        _compile(emit.sort, primitive.is_indirect), [source, target, function, failed], element_ps, tables
    )
    if not primitive.is_stable:
        return [job]
    return [write_job(searches.fill(failed, False), tables, 1), job, write_check(CheckStep(failed), tables)]


def _has_buckets(primitive: Sort, source: Access) -> bool:
    """Whether there are too few rows for the threads, and they are long enough to share."""
    (rows, length), is_plain = source.window.shape, not (primitive.is_indirect or primitive.is_stable)
    return is_plain and source.dtype.itemsize >= 4 and rows == 1 and length >= tuning.BUCKETED_ROW


def _in_buckets(source: Access, target: Access, function: Access, element_ps: int, tables: Tables) -> Job:
    """A tile's column is a range of values."""
    length = source.window.shape[1]
    rows = [
        each._replace(window=each.window._replace(strides=(each.window.strides[0], 0))) for each in (source, target)
    ]
    accesses = [*rows, function, _number(length), Access(IOTA, BOOL, Layout((tuning.BUCKETS,), (1,)))]
    bucket_ps = length * element_ps // tuning.BUCKETS
    return _job(_compile(emit.sort_bucket, source.dtype), accesses, (1, tuning.BUCKETS), (1, 1), bucket_ps, tables)


def _select(step: CallStep, tables: Tables, temporaries: Temporaries) -> Job:
    """A long row has spare memory of its own, since the threads would keep their scratch."""
    (source, ranks, _), spare = step.operands, _number(0)
    dtype, (rows, columns), pairs = source.dtype, source.window.shape, ranks.window.shape[1]
    layout = Layout.dense((rows, columns + emit.SPARE_PADDING), dtype.itemsize)
    if is_long := layout.strides[0] > tuning.ROW_SCRATCH_BYTES:
        spare = Access(temporaries.take(dtype, layout), dtype, layout)
    numbers = _number(capi.sort_function(dtype, False, False)), _number(pairs)
    element_ps = min(pairs, tuning.SELECTED_RANKS) * tuning.PS_PER_SELECTION
    job = _whole_rows(
        _compile(emit.selection, dtype), [*step.operands, *step.results, *numbers, spare], element_ps, tables
    )
    return job if is_long else job._replace(scratch_bytes=layout.strides[0] + 64)


def _segments(primitive: Segmented, step: CallStep, tables: Tables) -> Job:
    (source, starts, stops), (target,) = step.operands, step.results
    (rows, count), length = target.window.shape, source.window.shape[1]
    segment_ps = tuning.PS_PER_SEGMENT + length // count * source.dtype.itemsize * tuning.PS_PER_BYTE
    per_tile = max(1, tuning.PS_PER_TILE // segment_ps)
    tile = (per_tile // count, count) if per_tile >= count else (1, per_tile)
    whole_row = source._replace(window=source.window._replace(strides=(source.window.strides[0], 0)))
    function = _compile(emit.segments, primitive.fold, source.dtype)
    return _job(function, [whole_row, starts, stops, target], (rows, count), tile, segment_ps, tables)

"""Runs a Fourier transform as a native job. Each tile calls NumPy's own loop on some signals, with no GIL."""

from __future__ import annotations

import math

from fuseops.codegen import jit
from fuseops.codegen.code import Code
from fuseops.codegen.llvm import Function
from fuseops.cpu.emit import fourier, movers
from fuseops.cpu.emit.nest import Cursor
from fuseops.cpu.runtime import capi
from fuseops.cpu.runtime.records import Tables, Word, fetch
from fuseops.cpu.schedule import searches, tuning
from fuseops.cpu.schedule.jobs import Job, JobOperand, job_on, paced, write_check, write_job
from fuseops.fusion.kernel import IOTA, Access
from fuseops.fusion.program import CallStep, CheckStep
from fuseops.fusion.split import Temporaries
from fuseops.graph.layout import Layout, merged
from fuseops.graph.node import POINT
from fuseops.graph.primitives.fourier import INVERSE_NORM, Norm, Transform
from fuseops.scalar.value import BOOL, DType, Value, part_of


def is_native(step: CallStep) -> bool:
    """Whether `write_jobs` takes a call. For a few signals SciPy is quicker than NumPy, since it keeps its plans."""
    if not isinstance(primitive := step.primitive, Transform) or primitive.form.name in ("dct", "dst"):
        return False
    window = step.results[0].window
    return primitive.form.package == "numpy" or window.size >= tuning.FEW_SIGNALS * window.shape[primitive.form.axis]


@jit.recent
def _compile(dtype: DType, norm: Norm, is_inverse_real: bool) -> Function:
    """The kernel, whose `norm` is that of a forward transform with the same factor.

    A side's rows are the points, and its columns are the signals. Its staging has its mover or 0, its pitch in scratch
    memory, and its number of points.
    """

    def kernel(code: Code, table: Value, rows: Value, signals: Value, stream: Value, scratch: Value) -> None:
        source, target, inward, outward, loop, sizes, failed = (fetch(code, Cursor, table, i) for i in range(7))
        length = (outward if is_inverse_real else inward).column_stride.astype(dtype)
        places = scratch, scratch + inward.row_stride * inward.column_stride + 64

        def move(side: Cursor, staging: Cursor, place: Value) -> None:
            mover, pitch, points = staging
            with code.when(mover != 0):
                code.invoke(mover, place, pitch, *side, points, signals, 0)

        def seen(side: Cursor, staging: Cursor, place: Value, itemsize: Value) -> fourier.Signals:
            staged = place, staging.row_stride, itemsize
            start, *steps = ((staging.address != 0).choose(a, b) for a, b in zip(staged, side, strict=True))
            return fourier.Signals._make((start, *steps, staging.column_stride))

        move(source, inward, places[0])
        sides = seen(source, inward, places[0], sizes.row_stride), seen(target, outward, places[1], sizes.column_stride)
        fourier.transform(code, loop[:2], fourier.factor_of(norm, length), signals, *sides, failed.address)
        move(target, outward, places[1])
        code.finish()

    return jit.compile_kernel(kernel, 5)


def _signals_per_tile(signals: int, signal_ps: int, dtype: DType) -> int:
    """The loop makes its plan anew in each call, so a tile has many signals. Their number follows from the shape."""
    lanes = tuning.TRANSFORM_VECTOR_BYTES // dtype.itemsize
    wanted = max(min(signals // tuning.FEW_TILES, tuning.SIGNALS_PER_PLAN), tuning.PS_PER_TRANSFORM_TILE // signal_ps)
    return min(signals, max(lanes, wanted // lanes * lanes))


def write_jobs(step: CallStep, tables: Tables, temporaries: Temporaries) -> list[Job]:
    """The job, between one that clears a flag and one that checks it."""
    assert isinstance(step.primitive, Transform)
    form, sides = step.primitive.form, (*step.operands, *step.results)
    axis = form.axis + len(sides[0].window.shape)
    others = [each for each in sides[1].window.order() if each != axis]
    batches = [x if x.shape else Layout((1,), (0,)) for x in merged([x.window.transposed(others) for x in sides])]
    *bands, signals = batches[0].shape
    length = form.length(sides[0].window.shape[axis])
    signal_ps = length * tuning.PS_PER_TRANSFORMED_POINT
    real = part_of(sides[0].dtype)
    tile = _signals_per_tile(signals, signal_ps, real)
    is_staged = [_is_staged(side, axis, batch) for side, batch in zip(sides, batches, strict=True)]
    tile = min(tile, tuning.STAGED_SIGNALS) if any(is_staged) else tile
    still = tables.words([0] * (len(bands) + 2))

    def numbers(first: Word, second: Word, third: Word) -> JobOperand:
        return JobOperand(IOTA, first, still, second, third, 0)

    operands, stagings, scratch = [], [], 64
    for side, batch, stages, mover in zip(sides, batches, is_staged, (movers.gather, movers.scatter), strict=True):
        (*outer, inner), size, points = batch.strides, side.dtype.itemsize, side.window.shape[axis]
        steps = tables.words([*outer, 0, inner * tile])
        operands.append(JobOperand(side.slot, side.window.offset, steps, side.window.strides[axis], inner, 0))
        pitch = tuning.STAGED_SIGNALS * size if stages else 0
        stagings.append(numbers(mover(size, 0, size, 2, tuning.STAGED_SIGNALS) if stages else 0, pitch, points))
        scratch += pitch * points + 64
    failed = Access(temporaries.take(BOOL, POINT), BOOL, POINT)
    operands += [*stagings, numbers(*capi.inner_loop(fourier.ufunc_of(form.name, length), sides[0].dtype), 0)]
    operands += [numbers(0, *(side.dtype.itemsize for side in sides)), JobOperand(failed.slot, 0, still, 0, 0, 0)]
    function = _compile(real, INVERSE_NORM[form.norm] if form.name[0] == "i" else form.norm, form.name == "irfft")
    tables.object(function)
    job = job_on(operands, tables)._replace(
        kernel=function.address,
        extents=tables.words([*bands, 1, -(-signals // tile)]),
        axis_count=len(bands) + 2,
        row_axis=len(bands),
        column_axis=len(bands) + 1,
        bands=math.prod(bands),
        columns=signals,
        tile_columns=tile,
        scratch_bytes=scratch,
        picoseconds=min(batches[0].size * signal_ps, tuning.MAX_PS),
    )
    clear = write_job(searches.fill(failed, False), tables, 1)
    return [clear, paced(job, tile * signal_ps), write_check(CheckStep(failed), tables)]


def _is_staged(side: Access, axis: int, batch: Layout) -> bool:
    """Whether adjacent signals are copied to scratch memory, since their points would compete for cache sets."""
    (shape, strides, _), size = side.window, side.dtype.itemsize
    fits = shape[axis] * tuning.STAGED_SIGNALS * size <= tuning.ROW_SCRATCH_BYTES
    is_wide = batch.strides[-1] == size and batch.shape[-1] >= tuning.STAGED_SIGNALS
    return is_wide and fits and strides[axis] != 0 and strides[axis] % tuning.ALIASED_STRIDE == 0

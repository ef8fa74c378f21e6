"""Runs a factorisation, a solve or a small product as a native job, whose tiles call NumPy's own loop."""

from __future__ import annotations

import functools
import math
import re
from typing import NamedTuple

import numpy as np
from numpy.linalg import _umath_linalg as lapack

from fuseops.codegen import jit
from fuseops.codegen.code import Code
from fuseops.codegen.llvm import Function
from fuseops.cpu.emit.nest import Cursor
from fuseops.cpu.runtime import capi
from fuseops.cpu.runtime.records import Tables, Word, fetch, on_stack
from fuseops.cpu.schedule import searches, tuning
from fuseops.cpu.schedule.jobs import Job, JobOperand, job_on, paced, write_check, write_job
from fuseops.fusion.kernel import IOTA, Access
from fuseops.fusion.program import CallStep, CheckStep
from fuseops.fusion.split import Temporaries
from fuseops.graph.layout import Layout, merged
from fuseops.graph.node import POINT
from fuseops.graph.primitives import factorisations, linalg
from fuseops.graph.primitives.primitive import Primitive
from fuseops.graph.primitives.products import DOT, MATMUL
from fuseops.scalar.value import BOOL, Value, larger, smaller

_GUFUNCS: dict[Primitive, np.ufunc] = {
    MATMUL: np.matmul,
    DOT: np.matmul,
    linalg.SOLVE: lapack.solve,
    linalg.INVERSE: lapack.inv,
    linalg.DETERMINANT: lapack.det,
    linalg.LOG_DETERMINANT: lapack.slogdet,
    factorisations.cholesky(True): lapack.cholesky_lo,
    factorisations.cholesky(False): lapack.cholesky_up,
    factorisations.eigh("L"): lapack.eigh_lo,
    factorisations.eigh("U"): lapack.eigh_up,
    factorisations.eigvalsh("L"): lapack.eigvalsh_lo,
    factorisations.eigvalsh("U"): lapack.eigvalsh_up,
    factorisations.svd(True): lapack.svd_f,
    factorisations.svd(False): lapack.svd_s,
    factorisations.SINGULAR_VALUES: lapack.svd,
}


class _Call(NamedTuple):
    """A step as its loop sees it."""

    gufunc: np.ufunc
    cores: tuple[str, ...]
    """For each operand and result, a letter for each axis of one item."""
    stacks: list[Layout]
    items: list[Layout]

    @property
    def extents(self) -> dict[str, int]:
        """By letter, in the order in which the loop takes them."""
        return {
            x: n
            for core, item in zip(self.cores, self.items, strict=True)
            for x, n in zip(core, item.shape, strict=True)
        }

    @property
    def work(self) -> int:
        """About the number of multiplications for each item."""
        if self.gufunc is np.matmul or self.gufunc is lapack.solve:
            rows, columns = self.items[0].shape
            return rows * columns * (self.items[1].shape[1] + rows * (self.gufunc is lapack.solve))
        return self.items[0].size * min(self.items[0].shape)


def _with_axis(window: Layout, after: int) -> Layout:
    """The window with an axis of length 1 before its last few."""
    (shape, strides, offset), at = window, len(window.shape) - after
    return Layout((*shape[:at], 1, *shape[at:]), (*strides[:at], 0, *strides[at:]), offset)


def _call(step: CallStep) -> _Call:
    gufunc, windows = _GUFUNCS[step.primitive], [access.window for access in (*step.operands, *step.results)]
    if gufunc.nin == 2:  # a vector is a matrix of one column or of one row
        a, b, out = windows
        b, out = (_with_axis(b, 0), _with_axis(out, 0)) if len(b.shape) == 1 else (b, out)
        windows = [_with_axis(a, 1), b, _with_axis(out, 1)] if len(a.shape) == 1 else [a, b, out]
    cores = tuple(re.sub(r"\W", "", axes) for axes in re.findall(r"\((.*?)\)", str(gufunc.signature)))
    ranks = [len(window.shape) - len(core) for window, core in zip(windows, cores, strict=True)]
    stacks = [
        x.transposed(range(n)).broadcast(windows[-1].shape[: ranks[-1]]) for x, n in zip(windows, ranks, strict=True)
    ]
    items = [x.transposed(range(n, len(x.shape))) for x, n in zip(windows, ranks, strict=True)]
    return _Call(gufunc, cores, [x if x.shape else Layout((1,), (0,)) for x in merged(stacks)], items)


def _in_blocks(step: CallStep) -> list[CallStep]:
    """The step, or for a tall matrix times a small one, the products of a stack of its blocks and of its last rows.

    Our threads share those, and find the rows in their caches. The two overlap, so that no size is a special case.
    """
    accesses = (*step.operands, *step.results)
    if _GUFUNCS[step.primitive] is not np.matmul or any(len(x.window.shape) != 2 for x in accesses):
        return [step]
    (a, b, out), block = accesses, tuning.MIN_BLOCK_ROWS
    rows, is_by_rows = a.window.shape[0], all(x.window.strides[1] == x.dtype.itemsize for x in (a, out))
    if (
        not is_by_rows
        or rows * b.window.size <= tuning.SERIAL_BLAS_WORK
        or block * b.window.size > tuning.SERIAL_BLAS_WORK
    ):
        return [step]
    while 2 * block * b.window.size <= tuning.SERIAL_BLAS_WORK and block < tuning.MAX_BLOCK_ROWS:
        block *= 2

    def blocks(x: Access, start: int, count: int) -> Access:
        (_, columns), (down, along), offset = x.window
        return x._replace(window=Layout((count, block, columns), (block * down, down, along), offset + start * down))

    return [
        CallStep(MATMUL, (blocks(a, *at), b), (blocks(out, *at),)) for at in ((0, rows // block), (rows - block, 1))
    ]


def is_native(step: CallStep) -> bool:
    """Whether `write_jobs` takes a call. NumPy factors every dtype in float64, so the others need its casts."""
    accesses, size = (*step.operands, *step.results), step.results[0].dtype.itemsize
    if step.primitive not in _GUFUNCS or (step.primitive is DOT and len(step.operands[1].window.shape) > 2):
        return False
    is_product = _GUFUNCS[step.primitive] is np.matmul
    if {access.dtype for access in accesses} not in [{np.dtype(code)} for code in ("fd" if is_product else "d")]:
        return False
    if any(x.slot == IOTA or not x.window.size or any(n % size for n in x.window.strides) for x in accesses):
        return False
    call = _call(_in_blocks(step)[0])
    if is_product:  # for any other layout the loop allocates through Python, which may need the GIL
        return call.work <= tuning.SERIAL_BLAS_WORK and all(_suits_blas(item, size) for item in call.items)
    return call.work <= tuning.SERIAL_BLAS_WORK or call.stacks[0].size == 1


def _suits_blas(item: Layout, size: int) -> bool:
    (rows, columns), (down, along), _ = item
    return (
        rows == 1
        or columns == 1
        or (along == size and down >= columns * size)
        or (down == size and along >= rows * size)
    )


@jit.recent
def _compile(cores: tuple[str, ...], operands: int, size: int, can_fail: bool) -> Function:
    """The kernel. Its table has each array with an item's strides, and after each the stride of its stack."""
    letters = list(dict.fromkeys("".join(cores)))

    def kernel(code: Code, table: Value, rows: Value, count: Value, *unused: Value) -> None:
        *cursors, sizes, loop, failed = (fetch(code, Cursor, table, index) for index in range(2 * len(cores) + 3))
        extents, arrays, steps = (
            dict(zip(letters, sizes, strict=False)),
            cursors[::2],
            [x.address for x in cursors[1::2]],
        )
        strides = [array[1 : 1 + len(core)] for array, core in zip(arrays, cores, strict=True)]
        fail = functools.partial(code.store, failed.address, 0, code.constant(True, BOOL))
        starts, copies = [code.variable(array.address) for array in arrays], []
        for start, core, step, own in zip(starts[:operands], cores, steps, strides, strict=False):
            copies.append(copy := code.variable(0))
            with code.when(start.value & size - 1 != 0, likely=False):  # BLAS takes only aligned memory
                moves = [(count - 1) * step, *((extents[x] - 1) * stride for x, stride in zip(core, own, strict=True))]
                low, high = (sum(pick(move, 0) for move in moves) for pick in (smaller, larger))
                copy.value = code.invoke("malloc", high - low + size)
                with code.when(copy.value == 0):
                    fail()
                    code.finish()
                start.value = code.invoke("memcpy", copy.value, start.value + low, high - low + size) - low
        if can_fail:
            code.invoke(capi.CLEAR_FLOAT_ERRORS)
        tables = [x.value for x in starts], [count, *extents.values()], [*steps, *(x for own in strides for x in own)]
        code.invoke(loop.address, *(on_stack(code, each) for each in tables), loop.row_stride)
        if can_fail:
            with code.when(code.invoke(capi.TAKE_FLOAT_ERRORS) & capi.INVALID != 0, likely=False):
                fail()
        for copy in copies:
            with code.when(copy.value != 0, likely=False):
                code.invoke("free", copy.value)
        code.finish()

    return jit.compile_kernel(kernel, 5)


def write_jobs(step: CallStep, tables: Tables, temporaries: Temporaries) -> list[Job]:
    """The jobs, between one that clears a flag and one that checks it."""
    failed = Access(temporaries.take(BOOL, POINT), BOOL, POINT)
    jobs = [_job(part, failed, tables) for part in _in_blocks(step)]
    return [write_job(searches.fill(failed, False), tables, 1), *jobs, write_check(CheckStep(failed), tables)]


def _job(step: CallStep, failed: Access, tables: Tables) -> Job:
    call, accesses, dtype = _call(step), (*step.operands, *step.results), step.results[0].dtype
    *bands, count = call.stacks[0].shape
    item_ps = tuning.PS_PER_MATRIX + call.work * (
        tuning.PS_PER_PRODUCT if call.gufunc is np.matmul else tuning.PS_PER_PIVOT
    )
    tile = 1 if count == 1 else min(count, max(1, tuning.PS_PER_UFUNC_TILE // item_ps))
    still = tables.words([0] * (len(bands) + 2))

    def numbers(first: Word, second: Word = 0, third: Word = 0) -> JobOperand:
        return JobOperand(IOTA, first, still, second, third, 0)

    operands = []
    for access, stack, item in zip(accesses, call.stacks, call.items, strict=True):
        (*outer, inner), (down, along, *_) = stack.strides, (*item.strides, 0, 0)
        steps = tables.words([*outer, 0, inner * tile])
        operands += [JobOperand(access.slot, access.window.offset, steps, down, along, 0), numbers(inner)]
    operands += [numbers(*call.extents.values()), numbers(*capi.inner_loop(call.gufunc, dtype))]
    function = _compile(call.cores, len(step.operands), dtype.itemsize, step.primitive.fails_with is not None)
    tables.object(function)
    job = job_on([*operands, JobOperand(failed.slot, 0, still, 0, 0, 0)], tables)._replace(
        kernel=function.address,
        extents=tables.words([*bands, 1, -(-count // tile)]),
        axis_count=len(bands) + 2,
        row_axis=len(bands),
        column_axis=len(bands) + 1,
        bands=math.prod(bands),
        columns=count,
        tile_columns=tile,
        scratch_bytes=64,
        picoseconds=min(call.stacks[0].size * item_ps, tuning.MAX_PS),
    )
    return paced(job, tile * item_ps)

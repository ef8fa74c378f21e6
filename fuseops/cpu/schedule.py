"""Cuts a kernel's loops into tiles, and decides which operands pass through scratch memory."""

from __future__ import annotations

import math
from typing import NamedTuple

from fuseops.cpu import jit, movers, tuning
from fuseops.cpu.nest import Level, Nest, compile_nest, widest
from fuseops.cpu.records import Tables, Word
from fuseops.fusion.program import Kernel


class Job(NamedTuple):
    """A kernel and its tiles. `columns` and the last two fields are multiplied by the call's scale."""

    kernel: Word
    operands: Word
    operand_count: Word
    extents: Word  # tiles along each axis but that of the columns, outermost first
    axis_count: Word
    row_axis: Word
    bands: Word  # the product of the extents
    rows: Word
    columns: Word
    tile_rows: Word
    tile_columns: Word
    packed: Word  # whether the kernel takes a tile as one long row
    scratch_bytes: Word
    picoseconds: Word
    stored_bytes: Word


class Operand(NamedTuple):
    slot: Word
    offset: Word
    steps: Word  # bytes from one tile to the next along each of the job's axes
    row_stride: Word
    column_stride: Word
    gather: Word  # movers, or 0
    scatter: Word
    scratch: Word
    pitch: Word


class Schedule:
    """How one kernel runs. Its last axis gives the columns, and one other axis gives the rows."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel, self.accesses = kernel, (*kernel.loads, *kernel.stores)
        padding = max(0, 2 - len(kernel.shape))
        self.shape = (1,) * padding + kernel.shape
        self.strides = [(0,) * padding + access.window.strides for access in self.accesses]
        self.sizes = [access.dtype.itemsize for access in self.accesses]
        self.columns = self.shape[-1]

        crossed = self._crossed_axis()
        self.row_axis = self._plain_row_axis() if crossed is None else crossed
        self.rows = self.shape[self.row_axis]
        self.levels = [self._level(strides) for strides in self.strides[: len(kernel.loads)]]
        self.levels += [Level.ELEMENT] * len(kernel.stores)
        self.lanes = jit.host().vector_bytes // widest(kernel.body, [any(s) for s in self.strides[: len(kernel.loads)]])
        self.packed = self._packing_pays()
        if self.packed:
            self.levels = [Level.TILE if level is Level.TILE else Level.ELEMENT for level in self.levels]
        self.staged = [index for index in range(len(self.accesses)) if self._needs_staging(index, self.packed)]
        self.transposes = crossed is not None and not self.packed

        swept = sum(size for size, level in zip(self.sizes, self.levels, strict=True) if level is Level.ELEMENT)
        work = kernel.body.cost * tuning.PS_PER_VECTOR_OP // self.lanes
        self.element_ps = work + (swept + 2 * sum(self.sizes[i] for i in self.staged)) * tuning.PS_PER_BYTE
        self.tile_rows, self.tile_columns = self._tile()

    @property
    def nest(self) -> Nest:
        return Nest(self.kernel.body, tuple((self.levels[i], load.dtype) for i, load in enumerate(self.kernel.loads)))

    def _level(self, strides: tuple[int, ...]) -> Level:
        return Level.ELEMENT if strides[-1] else Level.ROW if strides[self.row_axis] else Level.TILE

    def _crossed_axis(self) -> int | None:
        """An axis along which a load is adjacent though it is not along the columns."""
        for strides, size in zip(self.strides, self.sizes, strict=True):
            if abs(strides[-1]) > size * max(movers.SHUFFLED_STEPS) and size in strides:
                return strides.index(size)
        return None

    def _plain_row_axis(self) -> int:
        if self.shape[-2] * self.columns >= tuning.SMALL_TILE:
            return len(self.shape) - 2
        return max(reversed(range(len(self.shape) - 1)), key=lambda axis: self.shape[axis])

    def _needs_staging(self, index: int, packed: bool) -> bool:
        strides, size, level = self.strides[index], self.sizes[index], self.levels[index]
        if packed:
            return level is not Level.TILE and (strides[self.row_axis], strides[-1]) != (size * self.columns, size)
        return level is Level.ELEMENT and strides[-1] != size and self.columns > 1

    def _packing_pays(self) -> bool:
        """Whether short rows waste more in idle lanes than it costs to join them, in vector operations for a row."""
        if self.rows == 1 or self.columns > 4 * self.lanes:
            return False
        vectors = self.columns / self.lanes
        step = self.kernel.body.cost + 2 * len(self.accesses)
        moves = sum(self._needs_staging(i, True) - self._needs_staging(i, False) for i in range(len(self.accesses)))
        return vectors * step + 4 * moves * math.ceil(vectors) < math.ceil(vectors) * (step + 6) + 20

    def _tile(self) -> tuple[int, int]:
        elements = max(tuning.MIN_TILE, tuning.PS_PER_TILE // self.element_ps)
        staged_bytes = sum(self.sizes[index] for index in self.staged)
        if self.transposes:
            elements = tuning.TRANSPOSE_SCRATCH_BYTES // staged_bytes
            rows = min(self.rows, tuning.TRANSPOSE_RUN_BYTES // min(self.sizes[index] for index in self.staged))
            columns = min(self.columns, _whole_vectors(elements // rows))
            return rows, columns
        if staged_bytes:
            elements = min(elements, tuning.SCRATCH_BYTES // staged_bytes)
        if self.packed or (self.rows > 1 and self.columns <= elements):
            return min(self.rows, max(1, elements // self.columns)), self.columns
        return 1, _whole_vectors(elements)

    def job(self, tables: Tables, scale: int) -> Job:
        """Compile what the kernel needs, and write its tables. `scale` is the one that its shape was planned for."""
        axes = range(len(self.shape) - 1)
        heights = [self.tile_rows if axis == self.row_axis else 1 for axis in axes]
        extents = [-(-self.shape[axis] // heights[axis]) for axis in axes]
        operands, scratch = [], 0
        for index, (access, strides, size) in enumerate(zip(self.accesses, self.strides, self.sizes, strict=True)):
            gather = scatter = pitch = 0
            if index in self.staged:
                pitch = self.tile_columns * size
                if index < len(self.kernel.loads):
                    gather = movers.gather(size, strides[self.row_axis], strides[-1], self.columns)
                else:
                    scatter = movers.scatter(size)
            steps = tables.words(strides[axis] * heights[axis] for axis in axes)
            place = (access.slot, access.window.offset, steps, strides[self.row_axis], strides[-1])
            operands.append(Operand(*place, gather, scatter, scratch, pitch))
            scratch += -(-pitch * self.tile_rows // 64) * 64 + 64 if pitch else 0
        size = math.prod(self.shape) // scale
        return Job(
            kernel=compile_nest(self.nest).address,
            operands=tables.records(operands),
            operand_count=len(operands),
            extents=tables.words(extents),
            axis_count=len(extents),
            row_axis=self.row_axis,
            bands=math.prod(extents),
            rows=self.rows,
            columns=self.columns // scale,
            tile_rows=self.tile_rows,
            tile_columns=self.tile_columns,
            packed=self.packed,
            scratch_bytes=scratch,
            picoseconds=size * self.element_ps,
            stored_bytes=size * sum(store.dtype.itemsize for store in self.kernel.stores),
        )

    def source(self) -> str:
        """The loop nest, for people to read."""
        kernel, count = self.kernel, len(self.kernel.loads)
        index = {Level.TILE: "", Level.ROW: "[i]", Level.ELEMENT: "[i, j]"}
        names = [f"{'x' if k < count else 'y'}{k if k < count else k - count}" for k in range(len(self.accesses))]
        places = [name + index[level] for name, level in zip(names, self.levels, strict=True)]
        lines = [f"for each tile of up to {self.tile_rows} x {self.tile_columns} in {kernel.shape}:"]
        if self.staged:
            lines.append(f"    # through scratch memory: {', '.join(names[k] for k in self.staged)}")
        joined = ", with the rows joined" if self.packed else ""
        lines.append(f"    for i, j in tile, {self.lanes} lanes to a vector{joined}:")
        return "\n        ".join(["\n".join(lines), *kernel.body.source(places[:count], places[count:])])


def _whole_vectors(elements: int) -> int:
    return max(64, elements // 64 * 64)

"""The nests for kernels with no reduction: one over a flat list of chunks, and one over tiles that it transposes."""

from __future__ import annotations

from collections.abc import Iterable

from fuseops.codegen.folds import Values
from fuseops.cuda.emit.nest import Chunk, Index, Nest, Thread
from fuseops.scalar.value import DType, Value


def emit_flat(thread: Thread) -> None:
    """Neighbouring threads take neighbouring chunks, so that a warp's accesses coalesce."""
    nest, chunks = thread.nest, []
    for step in range(nest.batch):
        index = thread.unravel((thread.block * nest.batch + step) * nest.threads + thread.number)
        index, live = thread.inside(index, {0: thread.limits[0]} if nest.rank > 1 else {})
        chunks.append(thread.chunk(index, thread.limits[-1], live))
    _compute(thread, chunks, [_constants(thread)] * nest.batch)


def _constants(thread: Thread) -> Values:
    """What is the same for every element."""
    loads = {load: thread.load(load, []) for load in thread.steady(range(thread.nest.rank))}
    return thread.body.emit_known(thread.code, loads, range(len(thread.body.dtypes)))


def _compute(thread: Thread, chunks: list[Chunk], known: list[Values]) -> None:
    body, code = thread.body, thread.code
    needed, steady = body.beneath(body.outputs), thread.steady([thread.nest.axis])
    loads = [load for load in range(len(body.inputs)) if load not in known[0]]
    for chunk, given, elements in zip(chunks, known, thread.fetch(loads, chunks), strict=True):
        shared = body.emit_known(code, given | {load: elements[0][load] for load in steady if load in loads}, needed)
        results = [shared | element for element in elements]
        for output, position in enumerate(body.outputs):  # each is stored at once, which frees its registers
            results = [body.emit_known(code, values, body.beneath([position], values)) for values in results]
            thread.put([output], chunk, results)


def pitch(side: int, dtype: DType) -> int:
    """The bytes in a tile's line. An odd number of words puts the elements of a column in different banks."""
    return side * dtype.itemsize + max(4, dtype.itemsize)


def tile_bytes(side: int, dtypes: Iterable[DType]) -> int:
    return sum(side * pitch(side, dtype) for dtype in dtypes)


def shared_bytes(nest: Nest) -> int:
    return tile_bytes(nest.group, (operand.dtype for operand in nest.operands if operand.staged))


def emit_tiled(thread: Thread) -> None:
    """A block takes a square in the last two axes. The staged loads are adjacent along the first of them."""
    nest, code, side = thread.nest, thread.code, thread.nest.group
    staged = {load: thread.body.inputs[load] for load, operand in enumerate(nest.operands) if operand.staged}
    starts = {load: tile_bytes(side, list(staged.values())[:place]) for place, load in enumerate(staged)}
    *outer, top, left = thread.unravel(thread.block)
    lane, line, lines = thread.number & side - 1, thread.number >> side.bit_length() - 1, nest.threads // side
    down = nest.rank - 2

    def element(row: Value, column: Value) -> Index:
        return [*outer, top * side + row, left * side + column]

    def place(load: int, row: Value, column: Value) -> Value:
        return column * pitch(side, staged[load]) + row * staged[load].itemsize + starts[load]

    columns = [line + step for step in range(0, side, lines)]
    limits = {axis: thread.limits[axis] for axis in (down, down + 1)}
    for load in staged:
        values = [thread.load(load, thread.inside(element(lane, column), limits)[0]) for column in columns]
        for column, value in zip(columns, values, strict=True):
            code.write_shared(place(load, lane, column), value)
    constants = _constants(thread)
    code.barrier()
    with code.count(line, side, lines * nest.batch) as first:
        rows = [first + step * lines for step in range(nest.batch)]
        places = [thread.inside(element(row, lane), {down: limits[down]}) for row in rows]
        chunks = [thread.chunk(index, limits[down + 1], live) for index, live in places]
        known = [{load: code.read_shared(place(load, row, lane), staged[load]) for load in staged} for row in rows]
        _compute(thread, chunks, [constants | values for values in known])

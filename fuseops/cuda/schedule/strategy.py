"""Chooses how a kernel is spread over blocks and threads, and whether its rows are split first."""

from __future__ import annotations

import math

from fuseops.cuda.emit import maps, rows
from fuseops.cuda.emit.nest import Nest, Walk
from fuseops.cuda.schedule import totals, tuning
from fuseops.cuda.schedule.jobs import Job, Slots, Space
from fuseops.cuda.schedule.online import online
from fuseops.fusion.kernel import Kernel
from fuseops.fusion.program import KernelStep, MapStep, RecurrenceStep, ReduceStep
from fuseops.fusion.protocol import schedule
from fuseops.fusion.split import Split, Temporaries
from fuseops.fusion.sweeps import RowPlan
from fuseops.scalar.composite import Composite


class CudaScheduler:
    """The GPU's Scheduler."""

    def __init__(self, slots: Slots) -> None:
        self._slots = slots

    def map(self, step: MapStep) -> Job:
        space = Space.of_map(step.kernel, self._slots)
        return _tiled(space) or _flat(space)

    def recurrence(self, step: RecurrenceStep) -> Job:
        return _scan(Space.of_series(step.kernel, self._slots), step.carries)

    def reduce(self, step: ReduceStep) -> Job | Split:
        kernel, (job, axis) = step.kernel, self._fold(step)
        piece = _piece(job, kernel.shape[axis], len(kernel.reductions))
        if kernel.inner == 1 and piece == kernel.shape[axis]:
            return job
        return Split(kernel, axis, piece, rows_first=job.nest.walk is Walk.ALONG)

    def reduce_pieces(self, step: ReduceStep, whole: Kernel) -> list[Job]:
        return [self._fold(step)[0]]

    def _fold(self, step: ReduceStep) -> tuple[Job, int]:
        """The job that folds the inner axis along which the most is adjacent, and that axis."""
        shape, axes = step.kernel.shape, Space.of_map(step.kernel, self._slots)
        rank = len(shape) - step.kernel.inner
        axis = max(range(rank, len(shape)), key=lambda each: (axes.adjacent_bytes(each), shape[each]))
        beside = max(range(rank), key=axes.adjacent_bytes, default=None)
        if beside is not None and axes.adjacent_bytes(beside) <= axes.adjacent_bytes(axis):
            beside = None
        space = Space.of_rows(step, self._slots, axis, beside)
        return _along(space) if beside is None else _across(space), axis


def jobs(step: KernelStep, slots: Slots, temporaries: Temporaries) -> list[Job]:
    """The launches in which a step runs. A grid cannot be empty, so a step with no elements has none."""
    steps = totals.in_pieces(step, temporaries) if math.prod(step.kernel.shape) else []
    found = [job for each in steps for job in schedule(each, CudaScheduler(slots), temporaries)]
    temporaries.release()
    return found


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


def _power_above(number: int) -> int:
    return 1 << max(0, number - 1).bit_length()


def _power_below(number: int) -> int:
    return 1 << max(1, number).bit_length() - 1


def _registers(itemsize: int) -> int:
    return _ceil(itemsize, 4)


def _copies(body: Composite) -> int:
    """The most elements that a thread's code may spell out."""
    return _power_below(tuning.UNROLLED_COST // max(1, body.cost))


def _chunked(space: Space, form: Walk, in_flight: int) -> Nest:
    """A nest with the widest chunks that the operands allow, and enough of them in a batch."""
    axis = len(space.shape) - 1 - (form is Walk.ACROSS)
    loads = space.swept_loads()
    largest = max((load.window.reach for load in loads), default=0)
    registers = sum(_registers(load.dtype.itemsize) for load in loads)
    streamed = sum(load.dtype.itemsize for load in loads if load.window.reach == largest)  # the rest is in the cache
    most = min(_copies(space.body), _power_below(tuning.LOADED_WORDS // max(1, registers)))
    width, lead = space.widest(axis, most, may_skew=form not in (Walk.ACROSS, Walk.SCAN))
    batch = min(_power_below(in_flight // (width * (streamed or 4))), most // width, tuning.MAX_CHUNKS)
    # A flat map is ragged at any size, so that one kernel serves them all.
    ragged = width > 1 and (lead is not None or len(space.shape) == 1 or not space.divides(axis, width))
    ragged &= form is not Walk.SCAN  # whose last few rounds go one at a time
    if ragged:
        batch = min(batch, _power_below(tuning.LOADED_WORDS // (2 * width * max(1, registers))))
    operands = space.operands(space.wide(axis, width, lead))
    return Nest(form, space.body, operands, space.integer, tuning.BLOCK_THREADS, width, batch, ragged=ragged, lead=lead)


def _chunks(nest: Nest, extent: int) -> int:
    """The most chunks that a line has."""
    return _ceil(extent + (nest.width - 1) * (nest.lead is not None), nest.width)


def _flat(space: Space) -> Job:
    nest = _chunked(space, Walk.MAP, tuning.MAP_BYTES_IN_FLIGHT)
    grid = (*space.shape[:-1], _chunks(nest, space.shape[-1]))
    return space.job(nest, grid, _ceil(math.prod(grid), nest.threads * nest.batch))


def _tiled(space: Space) -> Job | None:
    """The job for a map that loads along one axis and stores along another, if it is one."""
    last = len(space.shape) - 1
    long = [axis for axis in range(last) if min(space.shape[axis], space.shape[last]) >= tuning.MIN_TILED]
    axis = max(long, key=lambda each: len(space.transposed(each)), default=None)
    if axis is None or not (staged := space.transposed(axis)):
        return None

    def room(side: int) -> int:
        return maps.tile_bytes(side, (space.body.inputs[load] for load in staged))

    side = tuning.TILE_SIDE if room(tuning.TILE_SIDE) <= tuning.TILE_BYTES else tuning.SMALL_TILE_SIDE
    while room(side) > tuning.SHARED_BYTES:
        staged.pop()
    space = space.reordered([*(each for each in range(last) if each != axis), axis, last])
    flat = _chunked(space, Walk.TILED, tuning.MAP_BYTES_IN_FLIGHT)
    batch = min(flat.width * flat.batch, side * side // flat.threads, tuning.MAX_CHUNKS)
    nest = Nest(Walk.TILED, space.body, space.operands(staged=staged), space.integer, flat.threads, 1, batch, side)
    grid = (*space.shape[:-2], *(_ceil(extent, side) for extent in space.shape[-2:]))
    return space.job(nest, grid, math.prod(grid))


def _scan(space: Space, carries: tuple[tuple[int, int], ...]) -> Job:
    nest = _chunked(space, Walk.SCAN, tuning.BYTES_IN_FLIGHT)._replace(threads=tuning.SCAN_THREADS, carries=carries)
    grid = space.shape[:-1]
    return space.job(nest, grid, _ceil(math.prod(grid), nest.threads))


def _held_words(body: Composite, plan: RowPlan) -> int:
    """The most registers that an element takes between two sweeps."""
    earlier: set[int] = set()
    most = 0
    for number, sweep in enumerate(plan.sweeps, 1):
        earlier.update(sweep.values)
        later = plan.sweeps[number:]
        users = [p for each in later for p in (*each.values, *each.reductions) if p not in earlier]
        wanted = {arg for p in users for arg in body.operands(p)} | {body.outputs[i] for s in later for i in s.stores}
        most = max(most, sum(_registers(body.dtypes[position].itemsize) for position in wanted & earlier))
    return most


def _holdable(nest: Nest) -> int:
    """The most chunks that a thread can keep in registers. It is 0 if there is only one sweep to keep them for."""
    plan, words = rows.plan_of(nest), tuning.HELD_WORDS // (2 if nest.ragged else 1)
    if len(plan.sweeps) == 1:
        return 0
    return min(_power_below(words // max(1, _held_words(nest.body, plan))), _copies(nest.body)) // nest.width


def _grouped(nest: Nest, chunks: int, comfortable: int, largest: int) -> Nest:
    """Give each thread one batch of a row. Beyond a `comfortable` group, hold more; beyond the `largest`, loop."""
    chunks, holdable = _power_above(chunks), _holdable(nest)
    share = min(max(nest.batch, chunks // comfortable), chunks, holdable)
    if share and chunks // share <= largest:
        return nest._replace(group=chunks // share, held=share, batch=min(nest.batch, share))
    plan, batch = rows.plan_of(nest), min(nest.batch, chunks)
    if len(plan.sweeps) == 1:
        return nest._replace(group=min(chunks // batch, largest, tuning.BLOCK_THREADS), batch=batch)
    # The largest group has the fewest rows under way at once, so a later sweep may find its row still in the cache.
    steady = {*plan.per_row, *plan.reductions}
    return nest._replace(body=online(nest.body, steady), group=min(chunks // batch, largest), batch=batch)


def _along(space: Space) -> Job:
    nest = _chunked(space, Walk.ALONG, tuning.BYTES_IN_FLIGHT)
    light = space.body.cost <= tuning.LIGHT_BODY and all(dtype.itemsize <= 4 for dtype in space.body.inputs)
    chunks = _chunks(nest, space.shape[-1])
    nest = nest._replace(batch=min(nest.batch, _power_above(_ceil(chunks, tuning.MIN_GROUP))))
    nest = _grouped(nest, chunks, tuning.WARP, tuning.MAX_THREADS // (1 if light else 2))
    nest, grid = nest._replace(threads=max(nest.threads, nest.group)), space.shape[:-1]
    return space.job(nest, grid, _ceil(math.prod(grid), nest.threads // nest.group))


def _across(space: Space) -> Job:
    """A warp takes adjacent rows. Where there are too few for that, it takes all of them, at several steps along."""
    nest = _chunked(space, Walk.ACROSS, tuning.BYTES_IN_FLIGHT)
    lines = _chunks(nest, space.shape[-2])
    lines = _power_above(lines) if lines < tuning.WARP else lines
    largest = nest.threads // min(lines, tuning.WARP)
    nest, grid = _grouped(nest, space.shape[-1], largest, largest), (*space.shape[:-2], lines)
    return space.job(nest, grid, _ceil(math.prod(grid), nest.threads // nest.group))


def _piece(job: Job, length: int, reductions: int) -> int:
    """The length of the pieces that would give the GPU enough blocks. It is the row's own if a split does not pay."""
    nest = job.nest
    stride = nest.group * nest.batch * (1 if nest.walk is Walk.ACROSS else nest.width)
    elements = length * nest.threads * nest.batch * nest.width // stride
    if nest.held or job.blocks >= tuning.ENOUGH_BLOCKS or elements < tuning.SPLIT_ELEMENTS * reductions:
        return length
    return min(length, _ceil(length, _ceil(tuning.SPLIT_BLOCKS, job.blocks) * stride) * stride)

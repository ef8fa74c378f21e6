"""Holds back a compiled loop's statements on whole arrays, and then runs many at once: in tiles, and on threads.

Each statement is a *task*, whose rows are independent. From the addresses that they touch it gets a `lag`: its row `r`
can run as soon as every earlier task has got to row `r + lag` less that one's own lag. So a tile of rows passes through
all the tasks, and through several time steps, while it is in the cache.

Each thread takes a band of rows. It leaves out a wedge at each end, of the rows that depend on the next band, which is
`lag` rows deep at one end and `lead` at the other. The wedges run afterwards.
"""

from __future__ import annotations

from typing import NamedTuple

from fuseops.codegen.code import Code
from fuseops.cpu.runtime import threads, trials
from fuseops.cpu.runtime.records import Word, fetch, fields, put, size_of, update
from fuseops.cpu.schedule import tuning
from fuseops.scalar.flow import Variable
from fuseops.scalar.value import Operand, Value, larger, select, smaller

MAX_WORDS = 256
"""The most that a statement has in its table, or in its description."""

_TASKS, _FAR = 32, 1 << 60


class Statement(NamedTuple):
    """`function(table, first, last)` does some rows of it. The first of its operands is the one that it writes."""

    function: Word
    table: Word
    words: Word
    picoseconds: Word  # for each element
    rank: Word
    shape: Word
    operands: Word  # see `_add_reach`
    operand_count: Word


class _Reach(NamedTuple):
    """The bytes that the first row of a task touches in an array, and how they move from row to row."""

    low: Word
    high: Word
    stride: Word


class _Task(NamedTuple):
    function: Word
    table: Word
    rows: Word
    unit: Word  # the statement's rows in each of the task's
    reaches: Word
    reach_count: Word
    lag: Word
    lead: Word


class _Queue(NamedTuple):
    """The tasks follow it, and then the words that they point to."""

    count: Word
    trial: Word
    used: Word
    picoseconds: Word
    stride: Word  # the longest that any task has
    rows: Word  # the most
    start: Word  # the least lag
    stop: Word  # the greatest sum of a lag and a task's rows
    width: Word  # the greatest sum of a lag and a lead
    bands: Word


_ARENA_BYTES = 12 << 10
_ARENA = size_of(_Queue) + _TASKS * size_of(_Task)


def begin(code: Code) -> Value:
    """The address of an empty queue on the stack."""
    put(code, address := code.stack(_ARENA + _ARENA_BYTES), (0, trials.new(code)))
    return address


def define(code: Code) -> None:
    code.define("run_tiles_of", _run_tiles, 3)
    code.define("run_band", _run_band, 2)
    code.define("run_wedge", _run_wedge, 2)
    code.define("flush", _flush, 1)
    code.define("add_reach", _add_reach, 5)
    code.define("place_after", _place_after, 2)
    code.define("submit", _submit, 2)


def _task(queue: Value, number: Operand) -> Value:
    return queue + size_of(_Queue) + number * size_of(_Task)


def _submit(code: Code, address: Value, statement_address: Value) -> None:
    """Add a statement. Those before it are run first, if it would make the wedges too wide."""
    statement = fetch(code, Statement, statement_address)
    size, rows, queue = code.variable(1), code.load(statement.shape), fetch(code, _Queue, address)
    with code.count(0, statement.rank) as axis:
        size.value *= code.load(statement.shape, 8 * axis)
    with code.when(size.value == 0):
        with code.when(rows != 0):  # the sum of an empty row is still stored
            code.invoke("flush", address)
            code.invoke(statement.function, statement.table, 0, rows)
        code.finish()
    needed = 8 * statement.words + statement.operand_count * size_of(_Reach)
    with code.when((queue.count == _TASKS) | (queue.used + needed > _ARENA_BYTES)):
        code.invoke("flush", address)
    with code.when(code.load(address) == 0):
        put(code, address, _Queue(0, queue.trial, 0, 0, 0, 0, _FAR, -_FAR, 0, 0))
    queue = fetch(code, _Queue, address)
    table, own = address + _ARENA + queue.used, _task(address, queue.count)
    code.invoke("memcpy", table, statement.table, 8 * statement.words)
    stride = abs(code.load(statement.operands, 32))
    unit = select(stride * rows <= 2 * queue.stride, rows, 1)  # a boundary row counts as one
    put(code, own, _Task(statement.function, table, rows // unit, unit, table + 8 * statement.words, 0, -_FAR, -_FAR))
    with code.count(0, statement.operand_count) as index:
        operand = statement.operands + index * 8 * (2 * statement.rank + 3)
        code.invoke("add_reach", own, operand, statement.rank, (unit == 1).astype("i8"), (index > 1).astype("i8"))
    with code.count(0, queue.count) as index:
        code.invoke("place_after", own, _task(address, index))
    task = fetch(code, _Task, own)
    lag, lead = (select(task.lag == -_FAR, 0, each) for each in (task.lag, task.lead))
    is_wide = (lag + lead) * tuning.WEDGES_PER_GRID > larger(queue.rows, tuning.WEDGES_PER_GRID)
    with code.when(is_wide | ((lag + lead) * queue.stride > tuning.WEDGE_BYTES)):
        code.invoke("flush", address)
        code.finish(code.invoke("submit", address, statement_address))
    update(code, _Task, own, lag=lag, lead=lead)
    totals = _Queue(
        count=queue.count + 1,
        trial=queue.trial,
        used=queue.used + needed,
        picoseconds=queue.picoseconds + size.value * statement.picoseconds,
        stride=larger(queue.stride, select(task.rows > 1, stride, 0)),
        rows=larger(queue.rows, task.rows),
        start=smaller(queue.start, lag),
        stop=larger(queue.stop, lag + task.rows),
        width=larger(queue.width, lag + lead),
        bands=0,
    )
    put(code, address, totals)
    code.finish()


def _add_reach(code: Code, address: Value, operand: Value, rank: Value, has_rows: Value, may_join: Value) -> None:
    """An operand has its address, its element's size, whether it jumps, and each axis's extent and stride.

    One that jumps between rows, goes backwards or is broadcast is taken to be touched as a whole by each row.
    """
    task, (start, itemsize, jumps, extent, stride) = fetch(code, _Task, address), code.load_words(operand, 5)
    moves = (has_rows != 0) & (jumps == 0) & (stride > 0) & (extent == task.rows)
    low, high, stride = code.variable(start), code.variable(start + itemsize), select(moves, stride, 0)
    with code.count(moves.astype("i8"), rank) as axis:
        count, step = code.load_words(operand + 24 + 16 * axis, 2)
        low.value += smaller((count - 1) * step, 0)
        high.value += larger((count - 1) * step, 0)
    with code.when(may_join != 0), code.count(1, task.reach_count) as index:
        other = fetch(code, _Reach, task.reaches, index)
        with code.when((other.stride == stride) & (abs(other.low - low.value) <= 4 * stride)):
            joined = _Reach(smaller(other.low, low.value), larger(other.high, high.value), stride)
            put(code, task.reaches + index * size_of(_Reach), joined)
            code.finish()
    put(code, task.reaches + task.reach_count * size_of(_Reach), _Reach(low.value, high.value, stride))
    update(code, _Task, address, reach_count=task.reach_count + 1)
    code.finish()


def _floor(a: Value, b: Value) -> Value:
    return a // b - (a % b < 0).astype("i8")


def _place_after(code: Code, address: Value, earlier_address: Value) -> None:
    """Raise a task's lag and lead, so that each of its rows waits for those of an earlier task that it meets."""
    task, earlier = (fetch(code, _Task, each) for each in (address, earlier_address))
    lag, lead = Variable(task.lag), Variable(task.lead)

    def end(reach: _Reach, rows: Value) -> Value:
        return reach.high + (rows - 1) * reach.stride

    def meeting(reach: _Reach, rows: Value, low: Value, high: Value) -> tuple[Value, Value]:
        """The first and the last row that touch some bytes, if there were any number of rows."""
        step = larger(reach.stride, 1)
        first, last = _floor(low - reach.high, step) + 1, _floor(high - 1 - reach.low, step)
        return select(reach.stride == 0, 0, first), select(reach.stride == 0, rows - 1, last)

    with code.count(0, task.reach_count) as mine, code.count(0, select(mine == 0, earlier.reach_count, 1)) as theirs:
        a, b = fetch(code, _Reach, earlier.reaches, theirs), fetch(code, _Reach, task.reaches, mine)
        with code.when((a.low < end(b, task.rows)) & (b.low < end(a, earlier.rows))):
            is_even = (a.stride == b.stride) & (a.stride > 0)
            least, most = meeting(a, earlier.rows, b.low, select(is_even, b.high, end(b, task.rows)))
            first, last = meeting(b, task.rows, a.low, end(a, earlier.rows))
            least = select(is_even, least, larger(least, 0) - smaller(last, task.rows - 1))
            most = select(is_even, most, smaller(most, earlier.rows - 1) - larger(first, 0))
            with code.when(least <= most):
                lag.value, lead.value = larger(lag.value, earlier.lag + most), larger(lead.value, earlier.lead - least)
    update(code, _Task, address, lag=lag.value, lead=lead.value)
    code.finish()


def _flush(code: Code, address: Value) -> None:
    queue = fetch(code, _Queue, address)
    with code.when(queue.count == 0):
        code.finish()
    most = smaller(queue.picoseconds // tuning.PS_PER_THREAD, (queue.stop - queue.start) // larger(2 * queue.width, 1))
    most = smaller(most, threads.limit(code))
    with trials.job(code, queue.trial, queue.picoseconds, most > 1) as is_shared:
        code.store(fields(_Queue, address).bands, 0, bands := select(is_shared, most, 1))
        code.invoke("for_each", code.address("run_band"), address, bands, 0)
        with code.when(is_shared & (queue.width > 0)):
            code.invoke("for_each", code.address("run_wedge"), address, bands - 1, 0)
    code.store(address, 0, 0)
    code.finish()


def _edge(code: Code, address: Value, number: Value) -> Value:
    """Where a band begins."""
    queue = fetch(code, _Queue, address)
    return queue.start + (queue.stop - queue.start) * number // queue.bands


def _run_band(code: Code, address: Value, number: Value) -> None:
    start = select(number == 0, -_FAR, _edge(code, address, number))
    code.finish(code.invoke("run_tiles_of", address, start, _edge(code, address, number + 1)))


def _run_rows(code: Code, task: _Task, first: Value, last: Value) -> None:
    first, last = larger(first, 0), smaller(last, task.rows)
    with code.when(first < last):
        code.invoke(task.function, task.table, first * task.unit, last * task.unit)


def _run_tiles(code: Code, address: Value, start: Value, stop: Value) -> None:
    queue = fetch(code, _Queue, address)
    tile = select(queue.count == 1, _FAR, code.word(tuning.QUEUE_TILE_BYTES) // larger(queue.stride, 1) + 1)
    with code.count(larger(start, queue.start), stop, tile) as time, code.count(0, queue.count) as number:
        task = fetch(code, _Task, _task(address, number))
        _run_rows(code, task, larger(time - task.lag, start + task.lead), smaller(time + tile, stop) - task.lag)
    code.finish()


def _run_wedge(code: Code, address: Value, number: Value) -> None:
    edge = _edge(code, address, number + 1)
    with code.count(0, code.load(address)) as index:
        task = fetch(code, _Task, _task(address, index))
        _run_rows(code, task, edge - task.lag, edge + task.lead)
    code.finish()

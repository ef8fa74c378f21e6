"""Has the thread pool call a native function once for each number below a count."""

from __future__ import annotations

from fuseops.codegen.code import Code
from fuseops.cpu.emit.nest import Cursor
from fuseops.cpu.runtime.driver import Frame
from fuseops.cpu.runtime.records import fetch, on_stack
from fuseops.cpu.schedule import tuning
from fuseops.cpu.schedule.jobs import Job, JobOperand
from fuseops.fusion.kernel import IOTA
from fuseops.scalar.value import Value


def define(code: Code) -> None:
    code.define("task", _task, 5)
    code.define("for_each", _for_each, 4)


def _task(code: Code, cursors: Value, *unused: Value) -> None:
    number, argument, function = (fetch(code, Cursor, cursors, index).address for index in range(3))
    code.invoke(function, argument, number)
    code.finish()


def _for_each(code: Code, function: Value, argument: Value, count: Value, attend: Value) -> None:
    """Call `function(argument, number)`. Each call is worth a thread. `attend` is that of `Frame`."""
    with code.when(count == 1):
        code.finish(code.invoke(function, argument, 0))
    counting, still = on_stack(code, (1, 0)), on_stack(code, (0, 0))
    operands = [JobOperand(slot, 0, steps, 0, 0, 0) for slot, steps in ((IOTA, counting), (0, still), (1, still))]
    job = Job(
        on_stack(code, [word for operand in operands for word in operand]),
        code.address("task"),
        operand_count=3,
        first_scattered=3,
        most_operands=3,
        extents=on_stack(code, (1, 1)),
        row_axis=1,
        column_axis=0,
        scratch_bytes=64,
        picoseconds=tuning.PS_PER_THREAD,
    )
    slots = on_stack(code, (0, argument, function)) + 8
    code.finish(
        code.invoke("run_unattended", on_stack(code, job), on_stack(code, Frame(count, slots, slots, 1, 0, attend)))
    )

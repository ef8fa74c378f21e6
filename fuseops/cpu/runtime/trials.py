"""Finds out by the clock whether threads repay a loop's short jobs. Results never depend on the answer.

That turns on how far apart the cores are, which no estimate knows, and which in a virtual machine can change. So now
and then some jobs are timed on threads, and then a few without.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from llvmlite import ir

from fuseops.codegen.code import WORD, Code
from fuseops.cpu.runtime import signals
from fuseops.cpu.runtime.records import Word, fetch, fields, put, size_of
from fuseops.cpu.schedule import tuning
from fuseops.scalar.value import Value, llvm_type, select


class _Trial(NamedTuple):
    """It lasts from call to call. Callers on several threads may spoil it, which costs only time."""

    jobs: Word
    shared_nanoseconds: Word = 0
    shared_work: Word = 0
    lone_nanoseconds: Word = 0
    lone_work: Word = 0


def new(code: Code) -> Value:
    """The address of a trial that lives in this module."""
    module, kind = code.builder.module, ir.ArrayType(ir.IntType(8), size_of(_Trial))
    place = ir.GlobalVariable(module, kind, module.get_unique_name("trial"))
    place.initializer, place.linkage, place.align = kind(None), "internal", 64
    return Value(code, code.builder.ptrtoint(place, llvm_type(WORD)), WORD)


@contextlib.contextmanager
def job(code: Code, address: Value, picoseconds: Value, is_divisible: Value) -> Iterator[Value]:
    """Around a job with some estimate. Gives whether to share it among threads."""
    trial, (shared, lone) = fetch(code, _Trial, address), tuning.TRIAL_JOBS
    is_short, number = is_divisible & (picoseconds < tuning.TRIED_PS), trial.jobs % tuning.JOBS_PER_TRIAL
    have_won = trial.shared_nanoseconds * trial.lone_work <= trial.lone_nanoseconds * trial.shared_work
    first_timed = select(number < shared, code.word(shared // 2), shared + lone // 2)
    is_settled = (number >= first_timed) & (number < shared + lone)
    start = code.variable(0)
    with code.when(is_short):
        code.store(address, 0, trial.jobs + 1)
        with code.when(number == 0):
            put(code, address, _Trial(1))
        with code.when(is_settled):
            start.value = signals.now(code)
    yield is_divisible & (~is_short | (number < shared) | ((number >= shared + lone) & have_won))
    with code.when(start.value != 0):
        at = fields(_Trial, address)
        sums = select(number < shared, code.word(at.shared_nanoseconds), at.lone_nanoseconds)
        code.store(sums, 0, code.load(sums) + signals.now(code) - start.value)
        code.store(sums, 8, code.load(sums, 8) + picoseconds)

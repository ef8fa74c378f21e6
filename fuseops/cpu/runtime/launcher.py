"""Runs a launch group in one native call: check the inputs, allocate the buffers, and run the jobs.

One routine serves every program, from tables. It is a Python builtin, so a call costs what a C extension's does.
"""

from __future__ import annotations

import ctypes
import functools
from typing import NamedTuple

import numpy as np

from fuseops.codegen import jit
from fuseops.codegen.code import Code
from fuseops.cpu.runtime import (
    buffers,
    capi,
    driver,
    exported,
    formulas,
    handlers,
    loader,
    nests,
    queues,
    signals,
    tasks,
    threads,
    timeslices,
    trimming,
)
from fuseops.cpu.runtime.driver import Frame
from fuseops.cpu.runtime.formulas import SizedTables, Sizes
from fuseops.cpu.runtime.records import Tables, Word, fetch, on_stack, size_of
from fuseops.cpu.schedule import fills, launch_groups, tuning
from fuseops.cpu.schedule.jobs import Job, JobOperand
from fuseops.fusion.kernel import IOTA
from fuseops.fusion.program import Launch, LoopStep, Program, Slot
from fuseops.graph.layout import Layout
from fuseops.scalar.flow import Variable, either
from fuseops.scalar.value import Operand, Value, select

_NUMBER = -1
_CHECK_FAILED, _INTERRUPTED = -1, 1
_REVIEW_POOL = capi.named("review pool", capi.address_of(trimming.Trimmer(buffers.POOL).review))
_LAUNCH_SIZED = capi.named("launch sized", capi.forever(8))


class _Slot(NamedTuple):
    """What an input must be, or what a buffer is allocated as."""

    dtype: Word
    ndim: Word  # or _NUMBER
    shape: Word
    strides: Word
    flags: Word  # those that an input must have
    scaled: Word  # whether it has the shape of the call's first such array, in C order; its span then scales too
    low: Word
    high: Word
    is_zeroed: Word


class _Apart(NamedTuple):
    """Two inputs that must not overlap, because the first is written."""

    written: Word
    other: Word


class _Header(NamedTuple):
    """The record from which the launcher finds all of a program's tables."""

    slots: Word
    input_count: Word
    slot_count: Word
    result_count: Word
    apart: Word
    apart_count: Word
    jobs: Word
    job_count: Word
    stack_bytes: Word  # the caller's scratch; if 0, the last slot serves
    picoseconds: Word  # this field and the next are multiplied by the call's scale
    largest_buffer: Word
    aligns: Word  # whether buffers too small for the pool start on cache lines
    rounds: Word
    advances: Word
    advance_count: Word


def compile_group(program: Program, loop: LoopStep | None = None, sizes: Sizes | None = None) -> Launch:
    """The launch of a program that is one launch group. If that is the body of a `loop`, it runs all the rounds."""
    tables = SizedTables(sizes) if sizes else Tables(temporary=True)
    jobs, temporaries = launch_groups.write_jobs(program, tables)
    rounds, advances = (loop.rounds, loop.advances) if loop else (1, ())

    def describe(index: int, slot: Slot) -> _Slot:
        shape, strides, _ = slot.layout
        scaled = bool(program.scale and shape)
        low, high = (0, slot.dtype.itemsize) if scaled else slot.layout.span(slot.dtype.itemsize)
        flags = capi.C_CONTIGUOUS * scaled | capi.WRITEABLE * (index in program.written)
        ndim = _NUMBER if slot.is_number else len(shape)
        geometry = ndim, tables.words(shape), tables.words(strides)
        return _Slot(tables.object(slot.dtype), *geometry, flags, scaled, low, high, isinstance(slot, fills.Zeroed))

    scratch = max((job.scratch_bytes for job in jobs), default=0)
    on_heap = [Slot(np.dtype(np.uint8), Layout((scratch,), (1,)))] if scratch > tuning.STACK_BYTES else []
    slots = [describe(index, slot) for index, slot in enumerate((*program.slots, *temporaries, *on_heap))]
    apart = program.hazards()
    stored = {store.slot for step in program.kernel_steps for store in step.kernel.stores}
    for_libraries = [slots[index] for index in range(len(program.inputs), len(program.slots)) if index not in stored]
    header = _Header(
        slots=tables.records(slots),
        input_count=len(program.inputs),
        slot_count=len(slots),
        result_count=program.results,
        apart=tables.records(apart),
        apart_count=len(apart),
        jobs=tables.records(jobs),
        job_count=len(jobs),
        stack_bytes=0 if on_heap else scratch,
        picoseconds=min(max(1, sum(job.picoseconds for job in jobs)) * rounds, tuning.MAX_PS),
        largest_buffer=max((slot.high for slot in slots[len(program.inputs) :]), default=0),
        aligns=any(slot.high >= tuning.ALIGNED_BYTES for slot in for_libraries),
        rounds=rounds,
        advances=tables.words(advances),
        advance_count=len(advances),
    )
    first = tables.recipe(header) if isinstance(tables, SizedTables) else header
    return capi.new_builtin(runtime()[bool(sizes)], (np.array(first, np.int64), tables), None)


@jit.once
def runtime() -> tuple[int, int]:
    """Compile the routines that all programs share, and give the launcher's methods: without Sizes, and with them."""

    def setup(code: Code, unused: Value) -> None:
        code.define("is_due", signals.is_due, 1)
        code.define("poll", signals.poll, 1)
        code.define("must_pause", threads.must_pause, 2)
        code.define("work", driver.work, 6)
        code.define("serve", threads.serve, 1)
        code.define("run_tiles", threads.run_tiles, 2)
        code.define("run", threads.run, 2)
        code.define("run_in_slices", timeslices.run, 2)
        code.define("launch_by", _launch_by, 3)
        code.define("launch", _launch, 3)
        code.define("fill", formulas.fill, 3)
        code.define("launch_sized", _launch_sized, 3)
        code.store(_LAUNCH_SIZED, 0, code.address("launch_sized"))
        code.define("run_unattended", threads.run_unattended, 2)
        code.define("pause", signals.pause, 1)
        code.define("take_back", signals.take_back, 1)
        tasks.define(code)
        nests.define(code)
        queues.define(code)
        exported.publish(code)
        buffers.POOL.install(code)
        handlers.ALIGNED.install(code)
        handlers.ZEROED.install(code)
        code.finish(code.address("launch"))

    launch = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(loader.load(setup))(0)
    sized = capi.word_at(_LAUNCH_SIZED).value
    return capi.method_definition(b"launch", launch), capi.method_definition(b"launch", sized)


def _python(code: Code, name: str, *args: Operand) -> Value:
    return code.invoke(capi.python(name), *args)


def _array(code: Code, array: Value) -> capi.ArrayFields:
    found = fetch(code, capi.ArrayFields, array + capi.HEADER)
    return found._replace(ndim=found.ndim.astype("i4").astype("i8"))


def _refuse(code: Code) -> None:
    _python(code, "Py_IncRef", capi.NONE)
    code.finish(capi.NONE)


def _refuse_if(code: Code, condition: Value) -> None:
    with code.when(condition, likely=False):
        _refuse(code)


def _first_record(code: Code, owner: Value) -> Value:
    return _array(code, _python(code, "PyTuple_GetItem", owner, 0)).data


def _launch(code: Code, owner: Value, args: Value, count: Value) -> None:
    code.finish(code.invoke("launch_by", _first_record(code, owner), args, count))


def _launch_sized(code: Code, owner: Value, args: Value, count: Value) -> None:
    """The last argument is the tuple of the sizes. It gives False if those are outside the guards."""
    recipe = fetch(code, formulas.Recipe, address := _first_record(code, owner))
    words, result = _python(code, "PyMem_Malloc", recipe.word_bytes), code.variable(formulas.FALSE)
    with code.when(words == 0, likely=False):
        code.finish(_python(code, "PyErr_NoMemory"))
    with code.branch(code.invoke("fill", address, code.load(args, count * 8 - 8), words) != 0) as (fits, misses):
        with fits:
            result.value = code.invoke("launch_by", words + recipe.header, args, count - 1)
        with misses:
            _python(code, "Py_IncRef", formulas.FALSE)
    _python(code, "PyMem_Free", words)
    code.finish(result.value)


def _launch_by(code: Code, first: Value, args: Value, count: Value) -> None:
    header = fetch(code, _Header, first)
    _refuse_if(code, count != header.input_count)
    addresses = code.stack(header.slot_count * 8 + 8) + 8
    code.store(addresses, IOTA * 8, 0)
    shape, scale = _read_inputs(code, header, args, addresses)
    _check_overlap(code, header, addresses, scale)
    everything = _allocate(code, header, addresses, shape, scale)

    outcome = _run_jobs(code, header, addresses, scale)
    with code.when(outcome != 0, likely=False):
        _python(code, "Py_DecRef", everything)
        _refuse_if(code, outcome == _CHECK_FAILED)
        code.finish(0)
    with code.when(header.input_count + header.result_count == header.slot_count):
        code.finish(everything)
    results = _python(code, "PyTuple_GetSlice", everything, 0, header.result_count)
    _python(code, "Py_DecRef", everything)
    code.finish(results)


def _run_jobs(code: Code, header: _Header, addresses: Value, scale: Value) -> Value:
    """Gives 0, _CHECK_FAILED or _INTERRUPTED. A call that is long enough for two threads releases the GIL."""
    long = header.picoseconds * scale >= 2 * tuning.PS_PER_THREAD
    timer, wakes = code.variable(0), code.variable(0)
    with code.when(long):
        threads.start_workers(code)
        start = signals.now(code)
        wakes.value = threads.worth_waking(code, header.picoseconds * scale, start)
        timer.value = on_stack(code, signals.Timer(_python(code, "PyEval_SaveThread"), start))
    last_slot = code.load(addresses, header.slot_count * 8 - 8)
    memory = select(header.stack_bytes != 0, code.stack(header.stack_bytes), last_slot)
    frame = on_stack(code, Frame(scale, addresses, memory, wakes.value, timer.value))
    outcome, unpolled = code.variable(0), code.variable(0)

    def poll(next_ps: Operand) -> None:
        """Look at the clock if much has been done since the last look. `next_ps` is the work that comes next."""
        with code.when(unpolled.value > tuning.PS_PER_POLL, likely=False), code.when(long):
            outcome.value, unpolled.value = code.invoke("poll", timer.value), code.word(0)
        unpolled.value += next_ps + tuning.PS_PER_JOB

    rounds = code.variable(header.rounds)
    with code.repeat(lambda: (rounds.value > 0) & (outcome.value == 0)):
        rounds.value -= 1
        poll(0)
        with code.count(0, header.job_count) as index, code.when(outcome.value == 0):
            job = fetch(code, Job, address := header.jobs + index * size_of(Job))
            poll(job.picoseconds * scale)
            with code.when(outcome.value == 0):
                outcome.value = _run_job(code, job, address, frame, addresses, long)
        with code.count(0, header.advance_count * 8, 8) as at:
            code.store(addresses, at, code.load(addresses, at) + code.load(header.advances, at))
    with code.when(long):
        _python(code, "PyEval_RestoreThread", fetch(code, signals.Timer, timer.value).thread_state)
        threads.note_end(code)
    return outcome.value


def _run_job(code: Code, job: Job, address: Value, frame: Value, addresses: Value, long: Value) -> Value:
    def check() -> Value:
        flag = fetch(code, JobOperand, job.operands)
        fails = code.load(code.load(addresses, flag.slot * 8), flag.offset, bool)
        return select(fails, code.word(_CHECK_FAILED), 0)

    def run() -> Value:
        whole, in_slices = (functools.partial(code.invoke, name, address, frame) for name in ("run", "run_in_slices"))
        return either(long & (job.slice_rows | job.is_atomic != 0), in_slices, whole, likely=False)

    return either(job.kernel == 0, check, run, likely=False)


def _read_inputs(code: Code, header: _Header, args: Value, addresses: Value) -> tuple[Value, Value]:
    """Check each input and note its address. Gives the address of the scaled slots' shape, and their size."""
    numbers = code.stack(header.input_count * 8)
    shape, scale = code.variable(0), code.variable(1)
    with code.count(0, header.input_count) as index:
        slot, arg = fetch(code, _Slot, header.slots, index), code.load(args, index * 8)
        with code.branch(slot.ndim == _NUMBER) as (is_number, is_array):
            with is_number:
                with code.when(code.invoke(capi.PACK, slot.dtype, numbers + index * 8, arg).astype("i4") < 0):
                    code.finish(0)
                code.store(addresses, index * 8, numbers + index * 8)
            with is_array:
                _refuse_if(code, code.load(arg, capi.TYPE_OFFSET) != capi.NDARRAY)
                array = _array(code, arg)
                _refuse_if(code, (array.ndim != slot.ndim) | (array.flags & slot.flags != slot.flags))
                with code.when(array.dtype != slot.dtype, likely=False):
                    _refuse_if(code, code.invoke(capi.EQUIVALENT_TYPES, array.dtype, slot.dtype) & 0xFF == 0)
                scaled = slot.scaled != 0
                first = scaled & (shape.value == 0)
                shape.value = select(first, array.shape, shape.value)
                with code.count(0, slot.ndim * 8, 8) as axis:
                    extent = code.load(array.shape, axis)
                    _refuse_if(code, extent != code.load(select(scaled, shape.value, slot.shape), axis))
                    differs = code.load(array.strides, axis) != code.load(slot.strides, axis)
                    _refuse_if(code, ~scaled & (slot.low != slot.high) & differs)  # NumPy resets those of empty arrays
                    scale.value *= select(first, extent, 1)
                code.store(addresses, index * 8, array.data)
    return shape.value, scale.value


def _check_overlap(code: Code, header: _Header, addresses: Value, scale: Value) -> None:
    def span(index: Value) -> tuple[Value, Value]:
        slot, start = fetch(code, _Slot, header.slots, index), code.load(addresses, index * 8)
        return start + slot.low, start + slot.high * select(slot.scaled != 0, scale, 1)

    with code.count(0, header.apart_count) as index:
        pair = fetch(code, _Apart, header.apart, index)
        (low, high), (other_low, other_high) = span(pair.written), span(pair.other)
        _refuse_if(code, (low < other_high) & (other_low < high))


def _allocate(code: Code, header: _Header, addresses: Value, shape: Value, scale: Value) -> Value:
    """A tuple of all the buffers. On failure, the launcher returns with Python's error set."""
    everything = _python(code, "PyTuple_New", header.slot_count - header.input_count)
    with code.when(everything == 0):
        code.finish(0)
    is_large = header.largest_buffer * scale >= tuning.POOLED_BYTES
    pooled, aligned, zeroed = (
        code.word(each.capsule) for each in (buffers.POOL.handler, handlers.ALIGNED, handlers.ZEROED)
    )
    index, array = code.variable(header.input_count), code.variable(everything)
    with (
        handlers.allocating_with(code, select(is_large, pooled, aligned), is_large | (header.aligns != 0)),
        code.repeat(lambda: (index.value < header.slot_count) & (array.value != 0)),
    ):
        slot = fetch(code, _Slot, header.slots, index.value)
        scaled = slot.scaled != 0
        geometry = slot.ndim, select(scaled, shape, slot.shape), select(scaled, 0, slot.strides)
        _python(code, "Py_IncRef", slot.dtype)
        with handlers.allocating_with(code, zeroed, slot.is_zeroed != 0):
            array.value = code.invoke(capi.NEW_FROM_DESCR, capi.NDARRAY, slot.dtype, *geometry, 0, 0, 0)
        with code.when(array.value != 0):
            code.store(addresses, index.value * 8, _array(code, array.value).data)
            _python(code, "PyTuple_SetItem", everything, index.value - header.input_count, array.value)
        index.value += 1
    failed = Variable(array.value == 0)
    with code.when(is_large & ~failed.value), code.when(buffers.POOL.needs_review(code), likely=False):
        nothing = _python(code, "PyObject_CallNoArgs", _REVIEW_POOL)
        _python(code, "Py_DecRef", nothing)
        failed.value = nothing == 0
    with code.when(failed.value):
        _python(code, "Py_DecRef", everything)
        code.finish(0)
    return everything

"""The thread pool. Workers are native threads that never take the GIL; they spin briefly after a job, then sleep.

The caller works too, and waits only for tiles that a worker has already claimed. So a worker that is asleep, or
whose core is taken, costs a call nothing. A caller that finds the pool in use works alone.

A spinning worker keeps offering its core to other threads. So it holds up no BLAS thread, and where another process
wants the core, it loses it between jobs and seldom with a tile in hand.
"""

from __future__ import annotations

import ctypes
import operator
import os
from typing import NamedTuple

from fuseops.codegen.code import Code
from fuseops.cpu.runtime import capi, cores, locks, signals
from fuseops.cpu.runtime.driver import PAUSED, SHARE_BYTES, Frame, deal, probe, run_if_simple, tile_count
from fuseops.cpu.runtime.records import Word, fetch, fields
from fuseops.cpu.schedule import tuning
from fuseops.cpu.schedule.jobs import Job
from fuseops.scalar.flow import Variable
from fuseops.scalar.value import Operand, Value, larger, select, smaller

_OPEN, _INSIDE = 1, 2
_MAX = tuning.MAX_THREADS


class _Pool(NamedTuple):
    gate: Word  # _OPEN while workers may join the job, plus _INSIDE for each that has
    job: Word
    frame: Word
    shares: Word
    threads: Word
    busy: Word
    started: Word
    starting: Word  # whether a caller is starting workers
    last_call: Word  # when the latest long call ended
    napping: Word
    nap: Word  # a held lock, released to wake a caller that waits for the last worker


class _Worker(NamedTuple):
    ticket: Word  # counts the jobs that the worker was invited to
    asleep: Word
    alarm: Word  # a held lock, released to wake the worker


_STATE_BYTES = SHARE_BYTES * (1 + _MAX)
_state = capi.named("thread pool", capi.forever(_STATE_BYTES))
_pool, _workers = fields(_Pool, _state), _state + SHARE_BYTES
_limit = capi.named("thread limit", capi.forever(8))
if hasattr(os, "register_at_fork"):  # a child has no workers, and starts its own
    os.register_at_fork(after_in_child=lambda: ctypes.memset(_state, 0, _STATE_BYTES))


def set_num_threads(n: int) -> None:
    """Let each kernel use up to `n` threads, counting the caller's. By default it may use every available core."""
    if not 1 <= operator.index(n) <= _MAX:
        raise ValueError(f"the number of threads must be from 1 to {_MAX}, not {n}")
    capi.word_at(_limit).value = operator.index(n)


def get_num_threads() -> int:
    """The most threads that a kernel uses."""
    return capi.word_at(_limit).value


set_num_threads(cores.default_count())


def limit(code: Code) -> Value:
    """`get_num_threads`, for native code."""
    return code.load(_limit)


def _worker(index: Operand) -> _Worker:
    return fields(_Worker, _workers + index * SHARE_BYTES)


def _held_lock(code: Code) -> Value:
    lock = code.invoke(capi.python("PyThread_allocate_lock"))
    code.invoke(capi.python("PyThread_acquire_lock"), lock, 1)
    return lock


def start_workers(code: Code) -> None:
    """Bring the pool up to its limit, unless another caller is doing so. Jobs still finish if a thread cannot start."""
    with code.when(_lacks_workers(code), likely=False), code.when(code.atomic("xchg", _pool.starting, 1) == 0):
        with code.count(code.load(_pool.started) + 1, limit(code)) as index:
            with code.when(index == 1):
                code.store(_pool.nap, 0, _held_lock(code))
            code.store(_worker(index).alarm, 0, _held_lock(code))
            code.invoke(capi.python("PyThread_start_new_thread"), code.address("serve"), index)
            code.atomic("xchg", _pool.started, index)
        code.atomic("xchg", _pool.starting, 0)


def _lacks_workers(code: Code) -> Value:
    return code.atomic_load(_pool.started) + 1 < limit(code)


def worth_waking(code: Code, picoseconds: Value, now: Value) -> Value:
    is_lone = signals.has_passed(code.word(tuning.BURST_NANOSECONDS), code.load(_pool.last_call), now)
    return (~is_lone | (picoseconds >= tuning.WAKE_PS)).astype("i8")


def note_end(code: Code) -> None:
    code.store(_pool.last_call, 0, signals.now(code))


def serve(code: Code, me: Value) -> None:
    """A worker's life."""
    worker, seen, spins, polls = _worker(me), code.variable(0), code.variable(0), code.variable(0)
    memory, capacity = code.variable(0), code.variable(0)
    with code.repeat(lambda: code.constant(1, bool)):
        spins.value = code.word(0)
        with code.repeat(lambda: code.atomic_load(worker.ticket) == seen.value):
            code.assembly(locks.PAUSE)
            spins.value += 1
            polls.value += 1
            with code.when(polls.value % tuning.SPINS_PER_YIELD == 0):
                code.invoke(locks.YIELD)
            with code.when(spins.value > tuning.SPINS):
                # Whoever clears `asleep` owns the wake-up. If a caller does, it releases the alarm exactly once.
                code.atomic("xchg", worker.asleep, 1)
                sleeping = code.variable(1)
                with code.when(code.atomic_load(worker.ticket) != seen.value):
                    sleeping.value = 1 - code.atomic("xchg", worker.asleep, 0)
                with code.when(sleeping.value != 0):
                    code.invoke(capi.python("PyThread_acquire_lock"), code.load(worker.alarm), 1)
                spins.value = code.word(0)
        seen.value = code.atomic_load(worker.ticket)
        is_open = code.atomic("add", _pool.gate, _INSIDE) & _OPEN != 0
        with code.when(is_open), code.when(me < (threads := code.load(_pool.threads))):
            job = code.load(_pool.job)
            needed = fetch(code, Job, job).scratch_bytes
            with code.when(needed > capacity.value):
                # Under tracemalloc Python's allocator takes the GIL, which the caller may hold while it waits for us.
                code.invoke("free", memory.value)
                memory.value = code.invoke("malloc", needed)
                capacity.value = select(memory.value != 0, needed, 0)
            with code.when(memory.value != 0):  # or else the others do the work
                code.invoke("work", job, code.load(_pool.frame), code.load(_pool.shares), threads, me, memory.value)
        is_last = code.atomic("add", _pool.gate, -_INSIDE) == _INSIDE
        is_awaited = is_last & (code.atomic_load(_pool.napping) != 0)
        with code.when(is_awaited, likely=False), code.when(code.atomic("xchg", _pool.napping, 0) != 0):
            code.invoke(capi.python("PyThread_release_lock"), code.load(_pool.nap))
    code.finish()


def run_unattended(code: Code, job: Value, frame: Value) -> None:
    """`run`, for a caller that may not hold the GIL. It takes that only if there are workers to start."""
    with code.when(_lacks_workers(code)):
        state = code.invoke(capi.python("PyGILState_Ensure"))
        start_workers(code)
        code.invoke(capi.python("PyGILState_Release"), state)
    code.finish(code.invoke("run", job, frame))


def must_pause(code: Code, timer: Value, me: Value) -> None:
    """The native function that gives 1 if a thread is to leave its job: the caller by its timer, a worker after it."""
    with code.when(me != 0):
        code.finish(~code.atomic_load(_pool.gate) & _OPEN)
    with code.when(timer == 0):
        code.finish(0)
    code.finish(code.invoke("is_due", timer))


def run(code: Code, job_address: Value, frame_address: Value) -> None:
    """Run a job. Gives 1 if a signal handler raised, and the job was dropped."""
    run_if_simple(code, fetch(code, Job, job_address), fetch(code, Frame, frame_address))
    code.finish(code.invoke("run_tiles", job_address, frame_address))


def run_tiles(code: Code, job_address: Value, frame_address: Value) -> None:
    """`run` for any job, on as many threads as its work repays.

    The workers go on while the caller waits for the GIL, and leave before any handler runs. What is left to do is all
    on the caller's stack, so a handler may use the pool, or fork.
    """
    job, frame = fetch(code, Job, job_address), fetch(code, Frame, frame_address)
    wanted = job.picoseconds * frame.scale // tuning.PS_PER_THREAD
    threads = larger(smaller(wanted, smaller(limit(code), code.atomic_load(_pool.started) + 1)), 1)
    shares = code.stack((threads + 1) * SHARE_BYTES) + (SHARE_BYTES - 1) & -SHARE_BYTES

    def work(share_count: Operand) -> Value:
        return code.invoke("work", job_address, frame_address, shares, share_count, 0, frame.memory)

    first, end = probe(code, job, frame, shares, lambda: work(1)), tile_count(job, frame)
    with code.when(first >= end):
        code.finish(0)
    deal(code, first, end, shares, threads)
    with code.repeat(lambda: code.constant(1, bool)):
        has_pool = code.variable(0)
        with code.when(threads > 1), code.when(code.atomic("xchg", _pool.busy, 1) == 0):
            has_pool.value = code.word(1)
            _open(code, job_address, frame_address, shares, threads, frame.wakes)
        paused = work(threads) & PAUSED != 0
        with code.when(paused, likely=False):
            signals.take_gil(code, frame.timer)
        with code.when(has_pool.value != 0):
            _close(code, frame)
        with code.when(~paused):
            code.finish(0)
        with code.when(signals.run_handlers(code, frame.timer)):
            code.finish(1)
    code.finish()


def _open(code: Code, job: Value, frame: Value, shares: Value, threads: Value, wakes: Value) -> None:
    """Invite the workers to a job. The caller has marked the pool as busy."""
    for field, value in ((_pool.job, job), (_pool.frame, frame), (_pool.shares, shares), (_pool.threads, threads)):
        code.store(field, 0, value)
    code.atomic("add", _pool.gate, _OPEN)
    with code.count(1, threads) as index:
        worker = _worker(index)
        code.atomic("add", worker.ticket, 1)
        with code.when(wakes != 0), code.when(code.atomic("xchg", worker.asleep, 0) != 0):
            code.invoke(capi.python("PyThread_release_lock"), code.load(worker.alarm))


def _close(code: Code, frame: Frame) -> None:
    """Wait for the workers to leave the job, and give up the pool."""
    code.atomic("add", _pool.gate, -_OPEN)
    spins = code.variable(0)
    with code.repeat(lambda: code.atomic_load(_pool.gate) != 0):
        code.assembly(locks.PAUSE)
        spins.value += 1
        with code.when(spins.value > tuning.SPINS):
            _nap(code)
            with code.when(frame.attend != 0):
                code.invoke(frame.attend, code.load(frame.slots))
    code.atomic("xchg", _pool.busy, 0)


def _nap(code: Code) -> None:
    """Sleep briefly, or until the last worker leaves. A timeout alone would last a millisecond or more on Windows.

    Whoever clears `napping` owns the wake-up. If a worker does, it releases the lock exactly once.
    """
    lock, is_woken = code.load(_pool.nap), Variable(code.constant(False, bool))
    code.atomic("xchg", _pool.napping, 1)
    with code.when(code.atomic_load(_pool.gate) != 0):
        status = code.invoke(capi.python("PyThread_acquire_lock_timed"), lock, tuning.NAP_MICROSECONDS, 0)
        is_woken.value = status.astype("i4") != 0
    with code.when((code.atomic("xchg", _pool.napping, 0) == 0) & ~is_woken.value):
        code.invoke(capi.python("PyThread_acquire_lock"), lock, 1)

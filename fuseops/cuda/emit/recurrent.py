"""The nest of an elementwise scan. A thread takes one series through all its rounds, with the carries in registers."""

from __future__ import annotations

from fuseops.codegen.carries import Carries
from fuseops.cuda.emit.nest import Chunk, Index, Thread
from fuseops.scalar.flow import Variable


def emit(thread: Thread) -> None:
    """Neighbouring threads take neighbouring series. A chunk lies along the rounds, which are the last axis."""
    series = thread.unravel(thread.block * thread.nest.threads + thread.number)
    with thread.code.when(series[0] < thread.limits[0]):
        _run_series(thread, [*series, thread.zero])


def _run_series(thread: Thread, start: Index) -> None:
    nest, body, code, rounds = thread.nest, thread.body, thread.code, thread.limits[-1]
    steady = {load: thread.load(load, start) for load in thread.steady([nest.axis])}
    moving = [load for load in range(len(body.inputs)) if load not in steady]
    carries = Carries(code, body, nest.carries, steady)
    stride, done = nest.batch * nest.width, Variable(thread.zero)
    with code.repeat(lambda: done.value + stride <= rounds):
        firsts = [thread.moved(start, done.value + step) for step in range(0, stride, nest.width)]
        chunks = [Chunk(first, [thread.true] * nest.width, thread.zero, ~thread.true) for first in firsts]
        for chunk, elements in zip(chunks, thread.fetch(moving, chunks), strict=True):
            thread.put(carries.collected, chunk, [carries.advance(loaded) for loaded in elements])
        done.value += stride
    if stride > 1:
        with code.repeat(lambda: done.value < rounds):
            index = thread.moved(start, done.value)
            values = carries.advance({load: thread.load(load, index) for load in moving})
            thread.store(carries.collected, index, values, thread.true)
            done.value += 1
    thread.store(carries.carried, start, carries.last(), thread.true)

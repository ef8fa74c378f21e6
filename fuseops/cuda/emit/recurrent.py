"""The nest of an elementwise scan. A thread takes one series through all its rounds, with the carries in registers."""

from __future__ import annotations

from fuseops.cuda.emit.nest import Chunk, Index, Thread, Values
from fuseops.scalar.flow import Variable


def emit(thread: Thread) -> None:
    """Neighbouring threads take neighbouring series. A chunk lies along the rounds, which are the last axis."""
    series = thread.unravel(thread.block * thread.nest.threads + thread.number)
    with thread.code.when(series[0] < thread.limits[0]):
        _run_series(thread, [*series, thread.zero])


def _run_series(thread: Thread, start: Index) -> None:
    nest, body, code, rounds = thread.nest, thread.body, thread.code, thread.limits[-1]
    carries, everything = dict(nest.carries), range(len(body.dtypes))
    steady = {load: thread.load(load, start) for load in thread.steady([nest.axis])}
    moving = [load for load in range(len(body.inputs)) if load not in steady]
    collected = [output for output in range(len(body.outputs)) if output not in carries.values()]
    held = {load: Variable(steady.pop(load)) for load in carries}
    known = body.emit_known(code, steady, everything)

    def advance(loaded: Values) -> Values:
        values = body.emit_known(code, known | loaded | {load: each.value for load, each in held.items()}, everything)
        for load, variable in held.items():
            variable.value = values[body.outputs[carries[load]]]
        return values

    stride, done = nest.batch * nest.width, Variable(thread.zero)
    with code.repeat(lambda: done.value + stride <= rounds):
        firsts = [thread.moved(start, done.value + step) for step in range(0, stride, nest.width)]
        chunks = [Chunk(first, [thread.true] * nest.width, thread.zero, ~thread.true) for first in firsts]
        for chunk, elements in zip(chunks, thread.fetch(moving, chunks), strict=True):
            thread.put(collected, chunk, [advance(loaded) for loaded in elements])
        done.value += stride
    if stride > 1:
        with code.repeat(lambda: done.value < rounds):
            index = thread.moved(start, done.value)
            thread.store(collected, index, advance({load: thread.load(load, index) for load in moving}), thread.true)
            done.value += 1
    last = {body.outputs[output]: held[load].value for load, output in carries.items()}
    thread.store(list(carries.values()), start, last, thread.true)

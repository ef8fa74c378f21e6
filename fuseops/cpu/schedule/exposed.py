"""Tells the caller's arrays, which an interrupt must not leave half written, from a program's own buffers."""

from __future__ import annotations

import math

from fuseops.cpu.schedule import tuning
from fuseops.fusion.kernel import Access, Kernel
from fuseops.fusion.program import KernelStep, Program, ReduceStep, Slot, steps_for
from fuseops.fusion.split import Temporaries
from fuseops.graph.layout import Layout
from fuseops.scalar.composite import Composite


class _Exposed(Slot):
    """A slot whose array is the caller's. It stays one in the program of each launch group."""


def marked(program: Program) -> Program:
    """The program, with the inputs that it writes marked as the caller's."""
    written = program.written
    return program._replace(inputs=tuple(_Exposed(*x) if i in written else x for i, x in enumerate(program.inputs)))


def slots(program: Program) -> frozenset[int]:
    """The slots that `marked` marked."""
    return frozenset(index for index, slot in enumerate(program.inputs) if isinstance(slot, _Exposed))


def buffered(step: KernelStep, exposed: frozenset[int], temporaries: Temporaries) -> list[KernelStep]:
    """The step, or for a long reduction into the caller's array, one into a buffer and then a copy.

    Its time is not bounded by the size of any array, so it has to be free to stop.
    """
    if not isinstance(step, ReduceStep):
        return [step]
    kernel = step.kernel
    rank = len(kernel.shape) - kernel.inner
    is_long = math.prod(kernel.shape) >= tuning.LONG_REDUCTION and math.prod(kernel.shape[rank:]) >= tuning.LONG_ROW
    if not is_long or any(kernel.varies(a) for a in kernel.stores if a.slot in exposed):
        return [step]
    stores, copies = list(kernel.stores), []
    for index, store in enumerate(kernel.stores):
        if store.slot in exposed:
            layout = Layout.dense(kernel.shape[:rank] + (1,) * kernel.inner, store.dtype.itemsize)
            stores[index] = Access(temporaries.take(store.dtype, layout), store.dtype, layout.broadcast(kernel.shape))
            copy = Kernel(kernel.shape, Composite([store.dtype], [], [0]), (stores[index],), (store,), kernel.inner)
            copies += steps_for(copy)
    return [ReduceStep(kernel._replace(stores=tuple(stores))), *copies]

"""Tells the caller's arrays, which an interrupt must not leave half written, from a program's own buffers."""

from __future__ import annotations

import math

from fuseops.cpu.schedule import tuning
from fuseops.fusion.kernel import Access, Kernel
from fuseops.fusion.program import Program, Slot
from fuseops.fusion.split import NewBuffer
from fuseops.graph.layout import Layout
from fuseops.scalar.composite import Composite


class _Exposed(Slot):
    """A slot whose array is the caller's. It stays one in the programs that run between library calls."""


def marked(program: Program) -> Program:
    """The program, with the inputs that it writes marked as the caller's. Those of a scan's step are not."""
    written = frozenset() if program.advances else program.written
    return program._replace(inputs=tuple(_Exposed(*x) if i in written else x for i, x in enumerate(program.inputs)))


def slots(program: Program) -> frozenset[int]:
    """The slots that `marked` marked."""
    return frozenset(index for index, slot in enumerate(program.inputs) if isinstance(slot, _Exposed))


def buffered(kernel: Kernel, exposed: frozenset[int], new_buffer: NewBuffer) -> list[Kernel]:
    """The kernel, or for a long reduction into the caller's array, one into a buffer and then a copy.

    Its time is not bounded by the size of any array, so it has to be free to stop.
    """
    rank = len(kernel.shape) - kernel.inner
    is_long = math.prod(kernel.shape) >= tuning.LONG_REDUCTION and math.prod(kernel.shape[rank:]) >= tuning.LONG_ROW
    if not is_long or kernel.carries is not None or any(kernel.varies(a) for a in kernel.stores if a.slot in exposed):
        return [kernel]
    stores, copies = list(kernel.stores), []
    for index, store in enumerate(kernel.stores):
        if store.slot in exposed:
            layout = Layout.dense(kernel.shape[:rank] + (1,) * kernel.inner, store.dtype.itemsize)
            stores[index] = Access(new_buffer(store.dtype, layout), store.dtype, layout.broadcast(kernel.shape))
            copy = Kernel(kernel.shape, Composite([store.dtype], [], [0]), (stores[index],), (store,), kernel.inner)
            copies += copy.simplified()
    return [kernel._replace(stores=tuple(stores)), *copies]

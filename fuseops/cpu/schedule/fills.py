"""Drops the stores that allocation can do: those of a result that is `empty`, or that is nearly all zeros.

Pages that nothing writes to are then never touched, as in NumPy.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import Enum, auto

from fuseops.cpu.schedule import tuning
from fuseops.fusion.kernel import Access
from fuseops.fusion.program import (
    KernelStep,
    MapStep,
    Program,
    ProgramStep,
    ScatterStep,
    Slot,
    loads_and_stores,
    steps_for,
)
from fuseops.graph import regions
from fuseops.scalar.composite import Ref
from fuseops.scalar.memory import EMPTY
from fuseops.scalar.op import Constant
from fuseops.scalar.table import CAST

_Store = tuple[int, int]
"""The index of a step, and that of one of its stores."""


class _Fill(Enum):
    EMPTY = auto()
    ZEROS = auto()


class Zeroed(Slot):
    """A buffer that is allocated with `calloc`."""


def left_to_allocation(program: Program) -> Program:
    """The program without those stores, and with a Zeroed slot for each result that needs one."""
    first = len(program.inputs)
    results = range(first, first + program.results)
    large = {slot for slot in results if program.scale or program.slots[slot].nbytes >= tuning.UNTOUCHED_BYTES}
    if not large:
        return program
    dropped: set[_Store] = set()
    zeros: dict[int, list[_Store]] = defaultdict(list)
    others: dict[int, list[Access]] = defaultdict(list)
    written: Counter[int] = Counter()
    for store, access, count in _writes(program):
        if access.slot not in large:
            continue
        fill = store and _fill(program.steps[store[0]], store[1])
        if store and fill is _Fill.EMPTY:
            dropped.add(store)
        elif store and fill is _Fill.ZEROS and _is_untouched(access, others[access.slot]):
            zeros[access.slot].append(store)
        else:
            others[access.slot].append(access)
            written[access.slot] += count
    buffers = list(program.buffers)
    for slot, stores in zeros.items():
        if written[slot] * tuning.ZEROS_PER_WRITE <= program.slots[slot].layout.size:
            buffers[slot - first] = Zeroed(*program.slots[slot])
            dropped.update(stores)
    return _without(program, dropped)._replace(buffers=tuple(buffers))


def _writes(program: Program) -> Iterator[tuple[_Store | None, Access, int]]:
    """In order, each access that writes, and the most elements that it does. Only a kernel's comes with a _Store."""
    for index, step in enumerate(program.steps):
        for number, access in enumerate(loads_and_stores(step)[1]):
            if isinstance(step, KernelStep):
                yield (index, number), access, access.window.reach
            elif isinstance(step, ScatterStep):
                yield None, access, step.value.window.size
            else:
                yield None, access, program.slots[access.slot].layout.size


def _is_untouched(access: Access, earlier: list[Access]) -> bool:
    if len(earlier) > tuning.WRITES_BEFORE_FILL:
        return False
    return not any(each.dtype != access.dtype or regions.overlaps(access.window, each.window) for each in earlier)


def _fill(step: ProgramStep, store: int) -> _Fill | None:
    """What a store fills its window with, if allocation could do that."""
    if not isinstance(step, MapStep):
        return None
    body = step.kernel.body
    ref: Ref = body.outputs[store]
    while not isinstance(ref, Constant):
        if ref < len(body.inputs) or body.step(ref).op not in (CAST, EMPTY):
            return None
        if body.step(ref).op is EMPTY:
            return _Fill.EMPTY
        (ref,) = body.step(ref).args
    return None if any(ref.raw) else _Fill.ZEROS


def _without(program: Program, dropped: set[_Store]) -> Program:
    steps: list[ProgramStep] = []
    changed = {index for index, _ in dropped}
    for index, step in enumerate(program.steps):
        if index not in changed or not isinstance(step, MapStep):
            steps.append(step)
            continue
        stores = enumerate(zip(step.kernel.body.outputs, step.kernel.stores, strict=True))
        if left := [pair for number, pair in stores if (index, number) not in dropped]:
            steps += steps_for(step.kernel.extract(left))
    return program._replace(steps=tuple(steps))

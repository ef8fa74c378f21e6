"""Packs a program's buffers into arenas by offset, so that those which are never live together share their bytes.

The largest is placed first, each at the lowest offset that is free for all of its lifetime. A result's memory serves
as an arena too, until the result is stored.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from fuseops.fusion.program import Program, Slot
from fuseops.graph.layout import Layout

MAX_PACKED = 256
"""Only so many of the largest buffers are packed, since each is compared with all that were placed before it."""
ALIGNMENT = 64
"""A cache line, and the widest vector."""

_BYTE = np.dtype(np.uint8)


@dataclass
class _Arena:
    """A slot of the packed program, and the start, end and lifetime of each buffer in it."""

    slot: int
    blocks: list[tuple[int, int, int]] = field(default_factory=list)

    def first_fit(self, size: int, busy: int) -> int:
        offset = 0
        for start, end, _ in sorted(block for block in self.blocks if block[2] & busy):
            if offset + size <= start:
                break
            offset = max(offset, -(-end // ALIGNMENT) * ALIGNMENT)
        return offset


def pack(program: Program, busy: Sequence[int], mixes_dtypes: bool) -> Program:
    """The program with fewer buffers. `busy` has each slot's lifetime, as a bit for each step in which it is live.

    With `mixes_dtypes` there is one arena of bytes, and otherwise one for each dtype.
    """
    old, first = program.slots, len(program.inputs)
    by_size = sorted(range(first, len(old)), key=lambda slot: -old[slot].nbytes)[:MAX_PACKED]
    temporaries = dict.fromkeys(slot for slot in by_size if slot >= first + program.results)
    kept = [slot for slot in range(len(old)) if slot not in temporaries]
    slots, places = [old[slot] for slot in kept], {slot: (index, 0) for index, slot in enumerate(kept)}
    results = [_Arena(slot, [(0, old[slot].nbytes, busy[slot])]) for slot in by_size if slot not in temporaries]
    arenas: dict[np.dtype[np.generic], _Arena] = {}

    for slot in temporaries:
        dtype, size = old[slot].dtype, old[slot].nbytes
        for arena in (each for each in results if slots[each.slot].dtype == dtype):
            if (offset := arena.first_fit(size, busy[slot])) + size <= slots[arena.slot].nbytes:
                break
        else:
            unit = _BYTE if mixes_dtypes else dtype
            if unit not in arenas:
                arenas[unit] = _Arena(len(slots))
                slots.append(Slot(unit, Layout((0,), (unit.itemsize,))))
            arena = arenas[unit]
            offset = arena.first_fit(size, busy[slot])
            # The padding keeps a window of another dtype from being taken for the whole arena.
            length = max(slots[arena.slot].layout.size, (offset + size + ALIGNMENT) // unit.itemsize)
            slots[arena.slot] = Slot(unit, Layout.dense((length,), unit.itemsize))
        arena.blocks.append((offset, offset + size, busy[slot]))
        places[slot] = arena.slot, offset
    return program.relocated(places)._replace(buffers=tuple(slots[first:]), scale=0)

"""Which loops of a nest have independent rounds, and which of those gain most from lanes."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fuseops.loops.emit.values import View
from fuseops.loops.nests.indices import Indices, Level
from fuseops.loops.nests.polynomials import Polynomial

BUSY_SHARE = 0.5
"""The part of the lanes that have work in a loop whose count differs among them."""

TRIPS = 32
"""The rounds that an inner loop is taken to have, when lanes are given out."""

GATHER_COST, SCATTER_COST = 3, 7
"""What an element costs in a vector that is not adjacent in memory, in units of `Level.cost`."""

SKEW, SKEWED_ROWS = 8, 8
"""Skewed rows take turns at so many elements, few enough for the processor to work on several turns at once."""


@dataclass(eq=False)
class Array:
    """One that is made outside the nest. Two of them must not overlap, unless both are only read."""

    outside: View
    inside: View
    number: int
    """It is the same in each attempt to emit the nest."""


class Access(NamedTuple):
    array: Array
    position: tuple[Polynomial, ...]
    is_write: bool
    level: Level
    is_update: bool = False
    """Whether it adds to an element that is the same in all rounds. Those then do so in turn."""


def inside(accesses: Sequence[Access], level: Level) -> list[Access]:
    return [access for access in accesses if level.holds(access.level)]


def is_independent(indices: Indices, accesses: Sequence[Access], level: Level) -> bool:
    """Whether no round of a loop touches an element that another writes."""
    found = list(dict.fromkeys(access._replace(level=level) for access in inside(accesses, level)))
    return all(
        any(_are_apart(indices, level, *pair) for pair in zip(write.position, other.position, strict=True))
        for write in found
        for other in found
        if write.is_write and other.array is write.array and not (write.is_update and other is write)
    )


def _are_apart(indices: Indices, level: Level, a: Polynomial, b: Polynomial) -> bool:
    """Whether two indices differ whenever their rounds do."""
    (step, a_rest), (other_step, b_rest) = a.split(level.counter), b.split(level.counter)

    def exceeds(low: Polynomial, high: Polynomial, margin: Polynomial, but: int = -1) -> bool:
        least, most = indices.bound(low, False, level, but), indices.bound(high, True, level, but)
        return bool(least and most and ((least + margin - most).literal or 0) > 0)

    if step == other_step and step.terms and not indices.changes_in(step, level):
        gap, is_steady = (a_rest - b_rest).literal, not indices.changes_in(a_rest, level)
        if step.literal and gap and is_steady and gap % step.literal:
            return True
        width = step * -1 if (step.literal or 0) < 0 else step
        return exceeds(a_rest, b_rest, width) and exceeds(b_rest, a_rest, width)
    return exceeds(a, b, Polynomial.of(0)) or exceeds(b, a, Polynomial.of(0))


def distances_ahead(indices: Indices, accesses: Sequence[Access], level: Level) -> list[Polynomial] | None:
    """For a loop that reads an array before it writes to it, how many rounds later each element read is written.

    Its rounds can share lanes, in order, if each is 0 or more, or else reaches back past the lanes.
    """
    found = []
    for number, write in enumerate(accesses):
        for place, other in enumerate(accesses) if write.is_write else ():
            pairs = list(zip(other.position, write.position, strict=False))
            if other.array is not write.array or any(_are_apart(indices, level, *pair) for pair in pairs):
                continue
            steps = [(a.split(level.counter)[0].literal, a - b) for a, b in pairs]
            gaps = [gap * step for step, gap in steps if step in (1, -1) and indices.is_known_outside(gap)]
            is_linear = all(indices.changes_in(each, level) <= {level.counter} for each in write.position)
            if other.is_write or place > number or not (gaps and is_linear and indices.prove_small(gaps[0])):
                return None
            found.append(gaps[0])
    return found if level.is_free and not level.children and _gain(indices, accesses, level) > 0 else None


def may_skew(indices: Indices, accesses: Sequence[Access], root: Level) -> bool:
    """Whether a loop is one recurrence along each row, which can begin while the row before is SKEW elements ahead."""
    if len(root.children) != 1 or (inner := root.children[0]).children or not (root.is_free and inner.is_free):
        return False
    pairs = [(a, b) for a in accesses if a.is_write for b in accesses if b.array is a.array]

    def gap(a: Polynomial, b: Polynomial) -> int | None:
        """That of two indices which move together along a row, and in the same way in each."""
        step, rest = a.split(inner.counter)
        return (a - b).literal if step.literal in (1, -1) and not indices.changes_in(rest, root) else None

    def is_near(a: Polynomial, b: Polynomial) -> bool:
        return (size := gap(a, b)) is not None and abs(size) <= SKEW

    axes = [list(zip(a.position, b.position, strict=True)) for a, b in pairs]
    return (
        all(each.level is inner and not each.is_update for pair in pairs for each in pair)
        and all(any(is_near(*pair) or _are_apart(indices, root, *pair) for pair in each) for each in axes)
        and any(len(moved := [x for x in each if x[0] != x[1]]) == 1 and gap(*moved[0]) for each in axes)
    )


def is_steady(indices: Indices, access: Access, level: Level) -> bool:
    """Whether an access is to one element all through a round, and the round's number alone tells which."""
    atoms = {atom for each in access.position for atom in each.atoms}
    counters = {each.counter for each in level.outwards()}
    return all(atom in counters or indices.atoms[atom].outside is not None for atom in atoms)


def may_keep(indices: Indices, accesses: Sequence[Access], level: Level, array: Array) -> bool:
    """Whether an array's steady elements can stay in registers for a round."""
    own = [access for access in inside(accesses, level) if access.array is array]
    pairs = itertools.combinations(dict.fromkeys(access.position for access in own), 2)
    return not any(access.is_write for access in own) or (
        all(is_steady(indices, access, level) for access in own)
        and all(any((x - y).literal for x, y in zip(a, b, strict=True)) for a, b in pairs)
    )


def best_for_lanes(indices: Indices, accesses: Sequence[Access], level: Level) -> tuple[float, list[Level]]:
    """What lanes can save of a round of a loop, and the loops that then have them: it, or some of those inside it."""
    inner = [best_for_lanes(indices, accesses, child) for child in level.children]
    best = sum(TRIPS * gain for gain, _ in inner), [each for _, levels in inner for each in levels]
    if (
        level.is_free
        and is_independent(indices, accesses, level)
        and (gain := _gain(indices, accesses, level)) > best[0]
    ):
        return gain, [level]
    return best


def _gain(indices: Indices, accesses: Sequence[Access], level: Level) -> float:
    def trips(inner: Level) -> int:
        return TRIPS ** list(inner.outwards()).index(level)

    def share(inner: Level) -> float:
        is_even = inner.length and not any(indices.atoms[atom].is_loaded for atom in inner.length.atoms)
        return 1 if is_even or inner is level else BUSY_SHARE

    gain = sum(each.cost * trips(each) * share(each) for each in level.inwards())
    for access in inside(accesses, level):
        if not _is_adjacent(indices, access, level):
            is_kept = is_steady(indices, access, level) and may_keep(indices, accesses, level, access.array)
            gain -= (SCATTER_COST if access.is_write else GATHER_COST) * (1 if is_kept else trips(access.level))
    return gain


def _is_adjacent(indices: Indices, access: Access, level: Level) -> bool:
    """Whether the lanes would use one element, or a run of them. An index that wraps around mostly gives a run."""
    for index, stride in zip(access.position, access.array.outside.strides, strict=True):
        step, rest = index.split(level.counter)
        others = [indices.atoms[atom] for atom in indices.changes_in(rest, level) if not indices.is_counter(atom)]
        is_scattered = any(atom.is_loaded or atom.level is not level for atom in others)
        if (step.terms or others) and (type(stride) is not int or abs(step.literal or 0) > 1 or is_scattered):
            return False
    return True

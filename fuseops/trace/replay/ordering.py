"""Orders the lines of a replay so that it checks all that it can before an effect.

A check that needs the result of an effect has to follow it. The effect is then taken back if that check fails, so the
replay saves what it changes. Where it cannot, there is no replay.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fuseops.trace.replay.dependence import BRANCHES, Dependents, Role


class Effect(NamedTuple):
    """A step that writes to an array from outside, or draws from a generator."""

    first: int
    """Its first line, from which on it saves what it changes."""
    line: int
    """The line by which it has happened."""
    is_saved: bool
    is_atomic: bool
    """Whether it has changed nothing if that line fails."""


class Order(NamedTuple):
    """The numbers of the lines that may miss, and of those that follow them."""

    checks: list[int]
    steps: list[int]


def arrange(
    lines: Sequence[str], roles: Mapping[int, Role], effects: Sequence[Effect], is_undone: bool
) -> Order | None:
    """None if an effect that is not saved may have to be taken back. If the replay `is_undone`, they all are."""
    order = _hoisted(lines, roles, {effect.first for effect in effects})
    place = {number: index for index, number in enumerate(order)}
    may_miss = (index for index, number in enumerate(order) if roles.get(number) not in (Role.STEP, Role.SAVE))
    end = len(order) if is_undone else max(may_miss, default=-1) + 1
    exposed = [effect for effect in effects if place[effect.line] + effect.is_atomic < end + is_undone]
    if not all(effect.is_saved for effect in exposed):
        return None
    unsaved = effects[len(exposed)].first if len(exposed) < len(effects) else len(lines)
    end = max(end, place.get(unsaved, len(order)))
    checks, steps = (
        [n for n in part if n < unsaved or roles.get(n) is not Role.SAVE] for part in (order[:end], order[end:])
    )
    return Order(checks, steps)


def _hoisted(lines: Sequence[str], roles: Mapping[int, Role], starts: set[int]) -> list[int]:
    """Each line moves ahead of the effects that it does not depend on, but not across a branch on their results.

    So the replays of both sides of such a branch begin alike.
    """
    order: list[int] = []
    late: Dependents | None = None
    for number, line in enumerate(lines):
        role = roles.get(number, Role.READ)
        late = late or (Dependents(number) if number in starts else None)
        if not (late and late.takes(number, line, role)):
            order.append(number)
        elif role in BRANCHES:
            order += late.roles
            late = None
    return [*order, *(late.roles if late else ())]

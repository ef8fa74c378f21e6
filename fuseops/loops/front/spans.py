"""The loops among a routine's instructions."""

from __future__ import annotations

import functools
from typing import NamedTuple

from fuseops.loops.front.instructions import Apply, Jump, Literal, Next, Return, Routine, liveness
from fuseops.loops.front.variables import Names


class Span(NamedTuple):
    head: int
    end: int
    """The position of the last jump back to the head."""
    assigned: Names
    early_exits: tuple[int, ...]
    """Where it may go on, other than from a `for` loop's head. A `return` goes past the last instruction."""

    @property
    def exits(self) -> tuple[int, ...]:
        return self.end + 1, *self.early_exits


@functools.lru_cache(maxsize=256)
def spans_of(routine: Routine) -> dict[int, Span]:
    """By their heads."""
    instructions = routine.instructions
    jumps = [(routine.labels[each.label], at) for at, each in enumerate(instructions) if type(each) is Jump]
    found = {}
    for head, end in {head: end for head, end in jumps if head <= end}.items():
        body = instructions[head:end]
        places = {
            each for at in range(head + (type(body[0]) is Next), end) for each in routine.successors(at) if each > end
        }
        returns = any(type(each) is Return for each in body)
        assigned = {each.target for each in body if hasattr(each, "target")} | ({""} if returns else set())
        found[head] = Span(head, end, frozenset(assigned), (*sorted(places), *[len(instructions)] * returns))
    return found


def live_at(routine: Routine, position: int) -> Names:
    """Past the last instruction, there is only the value that was returned."""
    return routine.live[position] if position < len(routine.instructions) else frozenset([""])


@functools.lru_cache(maxsize=256)
def live_unless_empty(routine: Routine) -> list[Names]:
    """Like `Routine.live`, if each `for` loop that is reached has at least one round."""

    def successors(position: int) -> list[int]:
        places = routine.successors(position)
        if type(routine.instructions[position]) is Next:
            return places[:1]
        if places and places[0] < position and type(routine.instructions[places[0]]) is Next:
            return [places[0], routine.successors(places[0])[1]]
        return places

    return [each | routine.always_live for each in liveness(routine.instructions, successors)]


def is_used_once(routine: Routine, position: int, name: str) -> bool:
    """Whether a register that is assigned at a position is read just once, and before the next branch or label."""
    for at in range(position + 1, len(routine.instructions)):
        instruction = routine.instructions[at]
        if at in routine.labels or not isinstance(instruction, Literal | Apply | Return):
            break
        if isinstance(instruction, Return):
            return instruction.value == name
        if isinstance(instruction, Apply) and name in instruction.args:
            return instruction.args.count(name) == 1 and name not in routine.live[at + 1]
    return False

"""Tells the lines of a replay that depend on its work on arrays from those that could come before that work."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable, Mapping, Sequence

LOCAL = re.compile(r"\b(?:v\d+|a\d+_\d+)\b")
"""The name of a value in a replay."""


class Role(enum.Enum):
    """What a line does."""

    READ = enum.auto()
    """It evaluates an expression that reads no array's elements."""
    BRANCH = enum.auto()
    """It guards a value."""
    COUNT = enum.auto()
    """It guards a number that Python needs, such as a length or a loop's count."""
    KEY = enum.auto()
    """It guards a text or a date, or a number that is part of a text, and so is likely to differ on the next call."""
    INDEX = enum.auto()
    """The same for a number in a subscript."""
    SIZE = enum.auto()
    """It is like COUNT, but only a rule needs the number, and a later trace can make a symbol of it."""
    OFFSET = enum.auto()
    """The same, for one like INDEX."""
    CHECK = enum.auto()
    """It guards a type or a layout."""
    INPUTS = enum.auto()
    """It guards the layouts of all the arrays so far."""
    WORK = enum.auto()
    """It may read or write elements, and if it raises then the replay must miss."""
    STEP = enum.auto()
    """It is a launch or a planned call, whose exception would be the call's own."""
    SAVE = enum.auto()
    """It notes how to take back an effect."""


PINS = (Role.COUNT, Role.KEY, Role.INDEX, Role.SIZE, Role.OFFSET)
BRANCHES = (Role.BRANCH, *PINS)
WORKING = (Role.WORK, Role.STEP, Role.SAVE)


class Dependents:
    """The lines from `start` on that work on arrays, and those that use what such lines give or one of the `names`."""

    def __init__(self, start: int, names: Iterable[str] = ()) -> None:
        self.start = self._next = start
        self.roles: dict[int, Role] = {}
        """By line number."""
        self.has_branch = False
        self._names = set(names)

    def among(self, lines: Sequence[str], roles: Mapping[int, Role]) -> Dependents:
        """Take in the lines that are new. Those with no role are reads."""
        for number in range(self._next, len(lines)):
            self.takes(number, lines[number], roles.get(number, Role.READ))
        self._next = len(lines)
        return self

    def takes(self, number: int, line: str, role: Role) -> bool:
        """Take in one line, and say whether it is a dependent."""
        if role not in WORKING and self._names.isdisjoint(LOCAL.findall(line)):
            return False
        self.roles[number] = role
        self.has_branch |= role in BRANCHES
        self._names.update(LOCAL.findall(line.partition(" = ")[0]) if " = " in line else ())
        return True

    def with_role(self, *wanted: Role) -> set[int]:
        return {number for number, role in self.roles.items() if role in wanted}

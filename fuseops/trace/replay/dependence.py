"""Tells the lines of a replay that depend on its work on arrays from those that could come before that work."""

from __future__ import annotations

import enum
import re
from collections.abc import Mapping, Sequence

LOCAL = re.compile(r"\b(?:v\d+|a\d+_\d+)\b")
"""The name of a value in a replay."""


class Role(enum.Enum):
    """What a line does."""

    READ = enum.auto()
    """It evaluates an expression that reads no array's elements."""
    BRANCH = enum.auto()
    """It guards a value."""
    CHECK = enum.auto()
    """It guards a type or a layout."""
    WORK = enum.auto()
    """It may read or write elements, and may raise."""
    STEP = enum.auto()
    """It is a launch or a planned call, which may come after an effect."""


class Dependents:
    """The lines from `start` on that work on arrays, and those that use what such lines give."""

    def __init__(self, start: int) -> None:
        self.start = self._next = start
        self.roles: dict[int, Role] = {}
        """By line number."""
        self.has_branch = False
        self._names: set[str] = set()

    def among(self, lines: Sequence[str], roles: Mapping[int, Role]) -> Dependents:
        """Take in the lines that are new. Those with no role are reads."""
        for number in range(self._next, len(lines)):
            line, role = lines[number], roles.get(number, Role.READ)
            if role in (Role.WORK, Role.STEP) or not self._names.isdisjoint(LOCAL.findall(line)):
                self.roles[number] = role
                self.has_branch |= role is Role.BRANCH
                self._names.update(LOCAL.findall(line.partition(" = ")[0]) if " = " in line else ())
        self._next = len(lines)
        return self

    def split(self, lines: Sequence[str]) -> tuple[list[str], list[str]]:
        """The other lines, and these."""
        return [line for n, line in enumerate(lines) if n not in self.roles], [lines[n] for n in self.roles]

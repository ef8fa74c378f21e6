"""The steps that a plan leaves to the array library. Each target has a function for each."""

from __future__ import annotations

from enum import Enum
from typing import Any, NamedTuple

from fuseops.graph.layout import Layout
from fuseops.graph.node import Form, Node


class Library(Enum):
    MATMUL = "matmul"
    ABSORBING_MATMUL = "absorbing_matmul"  # in which 0 times anything is 0; on a GPU a kernel sees to that instead
    DOT = "dot"
    SOLVE = "solve"  # fails if the matrix is singular
    ASSIGN = "assign"  # of a value and some index arrays, which are in bounds and pick along the first axes
    ADD_AT = "add_at"  # the same, but it adds, once for each time that an element is picked
    SCAN = "scan"  # which repeats a program of its own, and fails if that does
    CHECK = "check"  # fails if any element is true, and has no result

    @property
    def can_fail(self) -> bool:
        return self in (Library.SOLVE, Library.SCAN, Library.CHECK)


class Routine(NamedTuple):
    """The detail of a CALL. With a `window`, its value is its first operand with that part changed by the others."""

    function: Library
    window: Layout | None = None
    scan: Any = None
    """A Scan, or once frozen its Steps."""


def changes(node: Node) -> tuple[Layout, ...]:
    """Where a node differs from its first operand, if it is a new version of that. Otherwise, nothing."""
    if node.form is Form.CALL and node.detail.window:
        return (node.detail.window,)
    return node.detail if node.form is Form.UPDATE else ()

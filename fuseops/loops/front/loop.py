"""A loop of a function, and what the function goes on with if something else runs it."""

from __future__ import annotations

import ast
import functools
import itertools
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from fuseops.loops.front.instructions import Ending, Routine
from fuseops.loops.front.lowering import lower_loop
from fuseops.loops.front.scopes import Scope
from fuseops.loops.front.source import Definition
from fuseops.loops.front.variables import (
    After,
    LoopNode,
    Names,
    assigned,
    can_run_apart,
    enclosed,
    loaded,
    loops_in,
    repeated_part,
)

MAX_TAIL_OPERATORS = 4
"""With more, the rest of a function may have work that is worth fusing."""


@dataclass(eq=False)
class Loop:
    """One `for` or `while` statement."""

    definition: Definition
    node: LoopNode
    after: After
    hook: Hook
    variants: dict[int | None, tuple[Any, ...]] = field(default_factory=dict)
    """What has been compiled for it."""

    Unbound = NameError
    """What reading a variable with no value raises. The rewritten function finds it here, and not in its globals."""

    def offer(self, variables: dict[str, Any], cells: tuple[types.CellType, ...] | None) -> Offer | None:
        """The outcome of running the loop some other way, or None if Python is to run it."""
        try:
            names = self.cells
            return self.hook(
                self, variables, Scope(sys._getframe(1).f_globals, dict(zip(names, cells or (), strict=True)))
            )
        finally:
            variables.clear()  # the function keeps the dict, which must not keep the values alive

    @functools.cached_property
    def assigned(self) -> Names:
        return assigned(*repeated_part(self.node)) & self.definition.own_names - self.shared

    @functools.cached_property
    def shared(self) -> Names:
        """The function's variables that it has in common with an inner function, and that either of them assigns."""
        nodes = [part for part in ast.walk(self.definition.node) if isinstance(part, ast.Nonlocal)]
        return self.enclosed & assigned(*repeated_part(self.node)).union(*(each.names for each in nodes))

    @functools.cached_property
    def cells(self) -> tuple[str, ...]:
        """The variables that it reads and assigns in their cells."""
        return tuple(sorted(self.shared.union(self.definition.code.co_freevars)))

    @functools.cached_property
    def own_names(self) -> Names:
        """The function's variables that are no globals."""
        return self.definition.own_names.union(self.definition.code.co_freevars)

    @functools.cached_property
    def used(self) -> Names:
        return loaded(*repeated_part(self.node)) & self.own_names | self.assigned | self.shared

    @functools.cached_property
    def outputs(self) -> tuple[str, ...]:
        """The variables that may be read later, and that it assigns or that have a list or a dict which it uses."""
        containers = self.used & self._containers
        return tuple(sorted((self.assigned | containers) & self.after.live - self.shared))

    @functools.cached_property
    def enclosed(self) -> Names:
        """The function's variables that its inner functions use."""
        return enclosed(self.definition.node) & {*self.definition.code.co_cellvars}

    @property
    def _containers(self) -> Names:
        """The variables that are somewhere assigned a new list, dict or set."""
        pairs = [(x.targets[0], x.value) for x in ast.walk(self.definition.node) if isinstance(x, ast.Assign)]
        pairs += [
            (x.target, x.value) for x in ast.walk(self.definition.node) if isinstance(x, ast.AnnAssign) and x.value
        ]
        return assigned(*(target for target, value in pairs if _makes_container(value))) & self.definition.own_names

    @functools.cached_property
    def routine(self) -> Routine:
        own = self.definition.own_names - self.shared
        return lower_loop(self.definition, self.node, own, self.outputs, self.after.is_caught)

    @functools.cached_property
    def inner(self) -> dict[LoopNode, list[LoopNode]]:
        """For it and for each loop inside it, the loops that are directly inside that."""
        return {each: list(loops_in(each.body)) for each in (self.node, *loops_in(self.node.body, all_levels=True))}

    @functools.cached_property
    def header_names(self) -> list[str]:
        """Those in what a `for` goes through."""
        return sorted(loaded(self.node.iter)) if isinstance(self.node, ast.For) else []

    @functools.cached_property
    def may_return(self) -> bool:
        return any(isinstance(part, ast.Return) for node in self.node.body for part in ast.walk(node))

    @functools.cached_property
    def is_last(self) -> bool:
        """Whether the function does nothing after it but return some variables."""
        plain = (ast.Return, ast.Tuple, ast.Name, ast.Constant, ast.Load)
        return self.rest is not None and all(isinstance(x, plain) for node in self.rest for x in ast.walk(node))

    @functools.cached_property
    def rest(self) -> list[ast.stmt] | None:
        """The statements after it, if it has no `else` and is inside no other statement."""
        function = self.definition.node
        assert isinstance(function, ast.FunctionDef)
        is_outermost = self.node in function.body and not self.node.orelse
        return function.body[function.body.index(self.node) + 1 :] if is_outermost else None

    @functools.cached_property
    def tail(self) -> list[ast.stmt] | None:
        """The rest, if it has no loop and can run apart from the function."""
        nested = (ast.For, ast.While, ast.comprehension, ast.Lambda, ast.Global, ast.Nonlocal)
        return self.rest if self.rest and all(can_run_apart(node, nested) for node in self.rest) else None

    @functools.cached_property
    def has_light_tail(self) -> bool:
        """Whether that only puts some results together. Whether its calls are harmless is still to be seen."""
        parts = [part for node in self.tail or () for part in ast.walk(node)]
        is_light = sum(isinstance(part, ast.BinOp) for part in parts) <= MAX_TAIL_OPERATORS
        return is_light and all(map(only_computes, self.tail or ()))

    @functools.cached_property
    def following(self) -> list[ast.stmt]:
        """The statements that run straight after it, as far as they only compute."""
        return list(itertools.takewhile(only_computes, self.rest or ()))


def only_computes(statement: ast.stmt) -> bool:
    """Whether a statement assigns variables or returns, and does nothing else unless its calls do."""
    parts = list(ast.walk(statement))
    targets = [part for part in parts if isinstance(getattr(part, "ctx", None), ast.Store)]
    is_simple = isinstance(statement, ast.Assign | ast.Return) and can_run_apart(
        statement, (ast.comprehension, ast.Lambda)
    )
    has_out = any(isinstance(part, ast.keyword) and part.arg in ("out", None) for part in parts)
    return is_simple and not has_out and all(isinstance(part, ast.Name | ast.Tuple) for part in targets)


def _makes_container(node: ast.expr) -> bool:
    match node:
        case ast.Tuple(parts):
            return any(map(_makes_container, parts))
        case ast.BinOp(left, _, right):
            return _makes_container(left) or _makes_container(right)
        case ast.Call(ast.Name("list" | "dict" | "set")):
            return True
        case _:
            return isinstance(node, ast.List | ast.ListComp | ast.Dict | ast.DictComp | ast.Set)


@dataclass
class Offer:
    """What the function goes on with, after a loop that it did not run itself. It pops each value."""

    ending: Ending
    variables: dict[str, Any]
    """The outputs that have values. If the loop returned, this has the value under "", or its exception."""

    def raise_error(self) -> None:
        if self.ending is Ending.RAISED:
            raise self.variables.pop("")

    @property
    def has_returned(self) -> bool:
        return self.ending is Ending.RETURNED

    @property
    def has_finished(self) -> bool:
        return self.ending is Ending.FINISHED


Hook: TypeAlias = Callable[[Loop, dict[str, Any], Scope], Offer | None]
"""It gets the variables that a loop uses, and the running function's globals and cells."""

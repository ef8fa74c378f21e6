"""Traces the rounds of a `for` loop one at a time."""

from __future__ import annotations

import ast
import contextlib
import copy
from typing import Any

from fuseops.builder.refusals import Unfused
from fuseops.loops.front.loop import Loop
from fuseops.loops.front.scopes import Block, Scope
from fuseops.proxies.proxy import Lazy
from fuseops.trace.tracer import Tracer


class Rounds:
    """One run of a loop."""

    def __init__(self, tracer: Tracer, loop: Loop, node: ast.For, variables: dict[str, Any], scope: Scope) -> None:
        self.tracer, self.loop, self.node, self._scope = tracer, loop, node, scope
        self.variables = {name: variables[name] for name in loop.used & variables.keys() - scope.cells.keys()}
        self.columns: dict[str, Any] = {}
        """The range or the array that each of its targets goes through. It is empty if one has none."""
        self.count = 0
        with contextlib.suppress(Unfused):
            columns = self._columns(node.target, node.iter)
            self.columns, self.count = dict(columns), min(len(column) for _, column in columns)

    def _run(self, key: object, body: list[ast.stmt], variables: dict[str, Any]) -> Any:
        given = dict(variables)
        variables.clear()
        return self._scope.run(Block(key, self.loop.routine, lambda: copy.deepcopy(body)), given, variables)

    def _columns(self, target: ast.expr, source: ast.expr) -> list[tuple[str, Any]]:
        match target, source:
            case ast.Tuple([ast.Name(name), item]), ast.Call(ast.Name("enumerate"), [inner], []):
                return [(name, range(1 << 62)), *self._columns(item, inner)]
            case ast.Tuple(items), ast.Call(ast.Name("zip"), sources, []) if len(items) == len(sources):
                return [each for pair in zip(items, sources, strict=True) for each in self._columns(*pair)]
            case ast.Name(name), ast.Call(ast.Name("reversed"), [inner]):
                return [(name, self._columns(target, inner)[0][1][::-1])]
            case ast.Name(name), _:
                value = self._run(source, [ast.Return(source)], dict(self.variables))
                if type(
                    value := getattr(value, "proxy_value", value) if type(value) is not Lazy else value
                ) is range or (type(value) is Lazy and value.ndim):
                    return [(name, value)]
        raise Unfused

    def round(self, key: object, body: list[ast.stmt], variables: dict[str, Any]) -> None:
        once = ast.For(ast.Name(".once", ast.Store()), ast.Constant(" "), body, [])  # so that `continue` ends it
        self._run(key, [ast.copy_location(once, self.node)], variables)

    def trace(self, numbers: range) -> None:
        for number in numbers:
            self.variables |= {name: column[number] for name, column in self.columns.items()}
            self.round(self.node, self.node.body, self.variables)

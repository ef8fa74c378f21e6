"""A function's real globals and closure, and statements of the function that run there apart from it."""

from __future__ import annotations

import ast
import builtins
import functools
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fuseops.loops.front.instructions import Routine
from fuseops.loops.front.variables import assigned, loaded
from fuseops.proxies import imports


@dataclass(frozen=True)
class Block:
    """Some statements of a routine's function. There is one such list for each `key`, and `body` makes a copy of it."""

    key: object
    routine: Routine
    body: Callable[[], list[ast.stmt]] = field(compare=False)


class Scope(NamedTuple):
    """Where a function finds the variables that are not its own."""

    globals: dict[str, Any]
    cells: dict[str, types.CellType]

    @classmethod
    def of(cls, function: types.FunctionType) -> Scope:
        names, cells = function.__code__.co_freevars, function.__closure__ or ()
        return cls(function.__globals__, dict(zip(names, cells, strict=True)))

    def find(self, names: Iterable[str]) -> dict[str, Any]:
        """The values of those among some names that have one."""
        found: dict[str, Any] = {}
        scopes = vars(builtins), self.globals
        for name in names:
            if name not in self.cells:
                found.update([(name, each[name]) for each in scopes if imports.is_readable(each, name)])
            elif not self.cells[name] == types.CellType():  # noqa: SIM201 - an empty cell compares with no contents
                found[name] = self.cells[name].cell_contents
        return found

    def holder(self, name: str) -> dict[str, Any] | types.CellType:
        return self.cells.get(name, self.globals)

    def run(self, block: Block, given: dict[str, Any], left: dict[str, Any]) -> Any:
        """What a block returns. It takes over the `given` variables, and however it ends they are then `left`."""
        names = tuple(sorted(given))
        code = _compiled(block, names, tuple(self.cells))
        function = types.FunctionType(code, self.globals, closure=tuple(map(self.cells.__getitem__, code.co_freevars)))
        try:
            return function(left.update, locals, *map(given.pop, names))
        finally:
            for name in [name for name in left if name.startswith(".")]:  # its own, one of which refers to `left`
                del left[name]


def assign(holder: dict[str, Any] | types.CellType, name: str, value: object) -> None:
    """Assign a global or a closure variable."""
    if isinstance(holder, dict):
        holder[name] = value
    else:
        holder.cell_contents = value


@functools.lru_cache(maxsize=256)
def _compiled(block: Block, parameters: tuple[str, ...], cells: tuple[str, ...]) -> types.CodeType:
    routine, body = block.routine, block.body()
    module: Any = ast.parse("def enclosing():\n def inner():\n  try: pass\n  finally: keep(variables())")
    (enclosing,), (function,) = module.body, module.body[0].body
    keep = function.body[0].finalbody[0].value
    keep.func.id, keep.args[0].func.id, function.body[0].body = ".keep", ".variables", body
    enclosing.args.args = list(map(ast.arg, cells))
    function.name, function.args.args = ".block", list(map(ast.arg, (".keep", ".variables", *parameters)))
    free = sorted(name for name in assigned(*body) if routine.is_free(name) and name not in parameters)
    function.body[:0] = [(ast.Nonlocal if name in cells else ast.Global)([name]) for name in free]
    unbound = [ast.Name(name, ast.Store()) for name in sorted(loaded(*body) & routine.own - {*parameters})]
    function.body += [ast.Return(), *(ast.Assign([name], ast.Constant(None)) for name in unbound)]  # they stay local
    for node in ast.walk(function.body[len(free)]):
        if isinstance(node, ast.Global | ast.Nonlocal):
            node.__class__ = ast.Pass  # type: ignore[assignment]
    code = compile(ast.fix_missing_locations(module), routine.filename, "exec")
    for _ in range(2):
        code = next(each for each in code.co_consts if isinstance(each, types.CodeType))
    return code.replace(co_name=routine.name, co_qualname=routine.name)

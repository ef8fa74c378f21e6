"""A loop of a function, and the version of the function that offers each of its loops to a hook."""

from __future__ import annotations

import ast
import copy
import functools
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fuseops.loops.front.instructions import Ending, Routine
from fuseops.loops.front.lowering import lower_loop
from fuseops.loops.front.source import Definition
from fuseops.loops.front.variables import LoopNode, Names, assigned, live_after_loops, loaded, repeated_part


@dataclass(eq=False)
class Loop:
    """One `for` or `while` statement."""

    definition: Definition
    node: LoopNode
    live_after: Names
    hook: Callable[[Loop, dict[str, Any]], Offer | None]

    Unbound = NameError
    """What reading a variable with no value raises. The rewritten function finds it here, and not in its globals."""

    def offer(self, variables: dict[str, Any]) -> Offer | None:
        """The outcome of running the loop some other way, or None if Python is to run it."""
        try:
            return self.hook(self, variables)
        finally:
            variables.clear()  # the function keeps the dict, which must not keep the values alive

    @functools.cached_property
    def assigned(self) -> Names:
        return assigned(*repeated_part(self.node))

    @functools.cached_property
    def own_names(self) -> Names:
        """The function's variables that are no globals."""
        code = self.definition.code
        return frozenset((*code.co_varnames, *code.co_cellvars, *code.co_freevars))

    @functools.cached_property
    def outputs(self) -> tuple[str, ...]:
        """The variables that it assigns and that may be read later."""
        return tuple(sorted(self.assigned & self.live_after))

    @functools.cached_property
    def routine(self) -> Routine:
        return lower_loop(self.definition, self.node, self.outputs)

    @functools.cached_property
    def may_return(self) -> bool:
        return any(isinstance(part, ast.Return) for node in self.node.body for part in ast.walk(node))

    @functools.cached_property
    def is_last(self) -> bool:
        """Whether the function does nothing after it but return some variables."""
        function = self.definition.node
        assert isinstance(function, ast.FunctionDef)
        if self.node not in function.body or self.node.orelse:
            return False
        rest = function.body[function.body.index(self.node) + 1 :]
        plain = (ast.Return, ast.Tuple, ast.Name, ast.Constant, ast.Load)
        return all(isinstance(part, plain) for node in rest for part in ast.walk(node))


@dataclass
class Offer:
    """What the function goes on with, after a loop that it did not run itself. It pops each value."""

    ending: Ending
    variables: dict[str, Any]
    """The outputs that have values. If the loop returned, this has the value under ""."""

    @property
    def has_returned(self) -> bool:
        return self.ending is Ending.RETURNED

    @property
    def has_finished(self) -> bool:
        return self.ending is Ending.FINISHED


_TEMPLATE = """\
variables = {}
READS
offer = LOOP.offer(variables)
if offer is None:
    ORIGINAL
else:
    WRITES
"""
_READ = "try:\n    variables[KEY] = NAME\nexcept LOOP.Unbound:\n    pass"
_WRITE = "if KEY in offer.variables:\n    NAME = offer.variables.pop(KEY)"
_RETURN = "if offer.has_returned:\n    return offer.variables.pop('')"
_ELSE = "if offer.has_finished:\n    ELSE"


def with_hooks(definition: Definition, hook: Callable[[Loop, dict[str, Any]], Offer | None]) -> types.CodeType:
    """The function's code, in which each loop is first offered to `hook`, with the variables that it uses.

    A loop is left out if it assigns a variable that another function can see, which an exception would leave stale.
    """
    function, code = definition.node, definition.code
    if not isinstance(function, ast.FunctionDef):
        return code
    loops = [Loop(definition, node, live, hook) for node, live in live_after_loops(function).items()]
    loops = [loop for loop in loops if loop.assigned <= {*code.co_varnames} - {*code.co_cellvars}]
    if not loops:
        return code
    copies: dict[int, Any] = {}
    module = copy.deepcopy(definition.module, copies)
    marks = {f"\0loop {number}": loop for number, loop in enumerate(loops)}
    _Hooks({copies[id(loop.node)]: (mark, loop) for mark, loop in marks.items()}).visit(copies[id(function)])
    try:
        hooked = definition.compiled(ast.fix_missing_locations(module))
    except SyntaxError:  # such as a `global` statement that now comes after a use of its name
        return code
    assert hooked and hooked.co_freevars == code.co_freevars
    constants = (marks.get(each, each) if type(each) is str else each for each in hooked.co_consts)
    return hooked.replace(co_consts=tuple(constants))


class _Hooks(ast.NodeTransformer):
    """Puts the template around some loops. A constant marks the place of each one's Loop."""

    def __init__(self, loops: dict[ast.AST, tuple[str, Loop]]) -> None:
        self._loops = loops

    def generic_visit(self, node: ast.AST) -> Any:
        super().generic_visit(node)
        if node not in self._loops:
            return node
        assert isinstance(node, LoopNode)
        mark, loop = self._loops[node]

        def filled(template: str, name: str = "", **blocks: list[ast.stmt]) -> list[ast.stmt]:
            return _Filler(node, mark, name, blocks).visit(ast.parse(template)).body

        used = (loaded(*repeated_part(loop.node)) | loop.assigned) & loop.own_names
        reads = [line for name in sorted(used) for line in filled(_READ, name)]
        writes = filled(_RETURN) if loop.may_return else []
        writes += [line for name in loop.outputs for line in filled(_WRITE, name)]
        writes += filled(_ELSE, ELSE=node.orelse) if node.orelse else filled("pass")
        return filled(_TEMPLATE, READS=reads, ORIGINAL=[node], WRITES=writes)


class _Filler(ast.NodeTransformer):
    """Fills in a template's names in capitals. Its own variables get names that no user's can have."""

    def __init__(self, loop: LoopNode, mark: str, name: str, blocks: dict[str, list[ast.stmt]]) -> None:
        self._loop, self._mark, self._name, self._blocks = loop, mark, name, blocks

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Expr(ast.Name(block)):
                return self._blocks[block]
            case ast.Name("LOOP" | "KEY" as constant):
                node = ast.Constant(self._mark if constant == "LOOP" else self._name)
            case ast.Name(name, context):
                node = ast.Name(self._name if name == "NAME" else f".{name}", context)
            case _:
                self.generic_visit(node)
        if "lineno" in node._attributes:  # a span of no columns, which begins no call of the user's
            vars(node).update(lineno=self._loop.lineno, end_lineno=self._loop.lineno, col_offset=0, end_col_offset=0)
        return node

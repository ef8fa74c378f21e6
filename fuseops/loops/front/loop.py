"""A loop of a function, and the version of the function that offers each of its loops to a hook."""

from __future__ import annotations

import ast
import copy
import functools
import itertools
import operator
import types
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fuseops.loops.front.instructions import Ending, Routine
from fuseops.loops.front.lowering import lower_loop
from fuseops.loops.front.source import Definition, definition_of
from fuseops.loops.front.variables import (
    After,
    LoopNode,
    Names,
    assigned,
    can_run_apart,
    changed,
    enclosed,
    live_after_loops,
    loaded,
    repeated_part,
)
from fuseops.proxies import bytecode

MAX_TAIL_OPERATORS = 4
"""With more, the rest of a function may have work that is worth fusing."""


@dataclass(eq=False)
class Loop:
    """One `for` or `while` statement."""

    definition: Definition
    node: LoopNode
    after: After
    hook: Callable[[Loop, dict[str, Any]], Offer | None]
    variants: dict[int | None, tuple[Any, ...]] = field(default_factory=dict)
    """What has been compiled for it."""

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
        return assigned(*repeated_part(self.node)) & self.definition.own_names

    @functools.cached_property
    def own_names(self) -> Names:
        """The function's variables that are no globals."""
        code = self.definition.code
        return frozenset((*code.co_varnames, *code.co_cellvars, *code.co_freevars))

    @functools.cached_property
    def used(self) -> Names:
        return loaded(*repeated_part(self.node)) & self.own_names | self.assigned

    @functools.cached_property
    def outputs(self) -> tuple[str, ...]:
        """The variables that may be read later, and that it assigns or whose list or dict it may change."""
        containers = changed(*repeated_part(self.node)) & self._containers
        return tuple(sorted((self.assigned | containers) & (self.after.live | self.enclosed)))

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
        return lower_loop(self.definition, self.node, self.outputs, self.after.is_caught)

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
        """The rest, if that only puts some results together. Whether its calls are harmless is still to be seen."""
        parts = [part for node in self.rest or () for part in ast.walk(node)]
        is_light = sum(isinstance(part, ast.BinOp) for part in parts) <= MAX_TAIL_OPERATORS
        return self.rest if is_light and self.rest and all(map(only_computes, self.rest)) else None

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
    """The function's code, in which each loop is first offered to `hook`, with its variables. So are inner functions'.

    A loop is left out if it assigns a variable that another function can see, which an exception would leave stale.
    """
    hooked = _with_own_hooks(definition, hook)

    def inner(constant: object) -> object:
        has_loop = (
            isinstance(constant, types.CodeType) and constant.co_name[0] != "<" and bytecode.scan(constant).has_loop
        )
        return with_hooks(found, hook) if has_loop and (found := definition_of(constant)) else constant  # type: ignore[arg-type]

    constants = tuple(map(inner, hooked.co_consts))
    if any(map(operator.is_not, constants, hooked.co_consts)):
        hooked = hooked.replace(co_consts=constants)
    if hooked is not definition.code:
        _ORIGINALS[hooked] = definition.code
    return hooked


_ORIGINALS: weakref.WeakKeyDictionary[types.CodeType, types.CodeType] = weakref.WeakKeyDictionary()


def original(code: types.CodeType) -> types.CodeType:
    """The code that `with_hooks` has made some from, or else that code itself."""
    return _ORIGINALS.get(code, code)


def _with_own_hooks(definition: Definition, hook: Callable[[Loop, dict[str, Any]], Offer | None]) -> types.CodeType:
    function, code = definition.node, definition.code
    if not isinstance(function, ast.FunctionDef):
        return code
    loops = [Loop(definition, node, after, hook) for node, after in live_after_loops(function).items()]
    loops = [loop for loop in loops if loop.assigned.isdisjoint(loop.enclosed)]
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

        used = loop.used | loaded(*loop.tail or ()) & loop.own_names
        reads = [line for name in sorted(used) for line in filled(_READ, name)]
        writes = filled(_RETURN) if loop.may_return or loop.tail else []
        writes += [line for name in loop.outputs for line in filled(_WRITE, name)]
        writes += filled("offer.raise_error()") if loop.after.is_caught else []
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

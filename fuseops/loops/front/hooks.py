"""The version of a function that offers each of its loops to a hook."""

from __future__ import annotations

import ast
import copy
import operator
import types
import weakref
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from fuseops.loops.front.loop import Hook, Loop
from fuseops.loops.front.source import Definition, definition_of
from fuseops.loops.front.variables import (
    Comprehension,
    LoopNode,
    live_after_loops,
    loaded,
)
from fuseops.proxies import bytecode

FREE_REFUSALS, REFUSALS_PER_OFFER = 4, 256
"""An offer takes microseconds. So an inner loop that has been refused so many times in a row is then offered seldom."""

_OFFER = """\
variables = {}
READS
offer = LOOP.offer(variables, (lambda: FREE).__closure__)
"""
_BACK_OFF = f"""\
offer = None
if REFUSALS < {FREE_REFUSALS} or not REFUSALS % {REFUSALS_PER_OFFER}:
    OFFER
REFUSALS = 0 if offer else REFUSALS + 1
"""
_TEMPLATE = """\
OFFER
if offer is None:
    ORIGINAL
else:
    WRITES
"""
_READ = "try:\n    variables[KEY] = NAME\nexcept LOOP.Unbound:\n    pass"
_WRITE = "if KEY in offer.variables:\n    NAME = offer.variables.pop(KEY)"
_RETURN = "if offer.has_returned:\n    return offer.variables.pop('')"
_ELSE = "if offer.has_finished:\n    ELSE"


_CALLS = "\0calls"
_OWN_CODE = (ast.FunctionDef, ast.ClassDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True, eq=False)
class Calls:
    """A function that is called by one of the `names` is first replaced by what `enter` makes of it."""

    names: frozenset[str]
    enter: Callable[[Any], Any]


def with_hooks(definition: Definition, hook: Hook) -> types.CodeType:
    """The function's code, in which each loop is first offered to `hook`. So are those of its inner functions."""
    hooked = with_own_hooks(definition, hook)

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


def with_own_hooks(
    definition: Definition, hook: Hook, is_wanted: Callable[[Loop], bool] = bool, calls: Calls | None = None
) -> types.CodeType:
    """With `calls` it runs as plain Python, and a loop that is often refused in one call is offered seldom."""
    if Comprehension.clauses_in(definition.node):
        node, module = copy.deepcopy((definition.node, definition.module))
        definition = definition._replace(node=_Comprehensions().generic_visit(node), module=module)  # type: ignore[arg-type]
    function, code = definition.node, definition.code
    if not isinstance(function, ast.FunctionDef):
        return code
    loops = [Loop(definition, node, after, hook) for node, after in live_after_loops(function).items()]
    loops, sites = (
        list(filter(is_wanted, loops)),
        _calls_in(ast.Module(function.body, []), calls.names) if calls else [],
    )
    if not (loops or sites):
        return code
    copies: dict[int, Any] = {}
    module = copy.deepcopy(definition.module, copies)
    marks = {f"\0loop {number}": loop for number, loop in enumerate(loops)}
    hooks = _Hooks({copies[id(loop.node)]: (mark, loop) for mark, loop in marks.items()}, backs_off=bool(calls))
    for site in (copies[id(each)] for each in sites):
        site.func = ast.Call(ast.Attribute(ast.Constant(_CALLS), "enter", ast.Load()), [site.func], [])
    hooks.visit(copies[id(function)]).body[:0] = hooks.preamble
    try:
        hooked = definition.compiled(ast.fix_missing_locations(module))
    except SyntaxError:  # such as a `global` statement that now comes after a use of its name
        return code
    assert hooked and hooked.co_freevars == code.co_freevars
    constants = ((marks | {_CALLS: calls}).get(each, each) if type(each) is str else each for each in hooked.co_consts)
    return hooked.replace(co_consts=tuple(constants))


def _calls_in(node: ast.AST, names: Collection[str]) -> list[ast.Call]:
    """The calls by some names in a function's own code, and not in that of a lambda or a comprehension inside it."""
    found = []
    for part in ast.iter_child_nodes(node):
        if isinstance(part, ast.Call) and (getattr(part.func, "id", None) or getattr(part.func, "attr", None)) in names:
            found.append(part)
        if not isinstance(part, _OWN_CODE):
            found += _calls_in(part, names)
    return found


class _Comprehensions(ast.NodeTransformer):
    """Makes a loop of each statement that has a comprehension and is in no loop."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Assign | ast.AugAssign | ast.Return) and Comprehension.clauses_in(node):
            return ast.copy_location(
                Comprehension(
                    ast.copy_location(ast.Constant(True), node), [node, ast.copy_location(ast.Break(), node)], []
                ),
                node,
            )
        return self.generic_visit(node) if isinstance(node, ast.If | ast.With | ast.Try) else node


class _Hooks(ast.NodeTransformer):
    """Puts the template around some loops. A constant marks the place of each one's Loop."""

    def __init__(self, loops: dict[ast.AST, tuple[str, Loop]], backs_off: bool) -> None:
        self._loops, self._backs_off = loops, backs_off
        self.preamble: list[ast.stmt] = []
        """What the function is to begin with."""

    def generic_visit(self, node: ast.AST) -> Any:
        super().generic_visit(node)
        if node not in self._loops:
            return node
        assert isinstance(node, LoopNode)
        mark, loop = self._loops[node]

        def filled(template: str, name: str = "", **blocks: list[ast.stmt]) -> list[ast.stmt]:
            return _Filler(node, mark, name, blocks, loop.cells).visit(ast.parse(template)).body

        used = loop.used | loaded(*loop.tail or ()) & loop.own_names
        reads = [line for name in sorted(used) for line in filled(_READ, name)]
        writes = filled(_RETURN) if loop.may_return or loop.tail else []
        writes += [line for name in loop.outputs for line in filled(_WRITE, name)]
        writes += filled("offer.raise_error()") if loop.after.is_caught else []
        writes += filled(_ELSE, ELSE=node.orelse) if node.orelse else filled("pass")
        offer = filled(_OFFER, READS=reads)
        if self._backs_off:
            self.preamble += filled("REFUSALS = 0")
            offer = filled(_BACK_OFF, OFFER=offer)
        return filled(_TEMPLATE, OFFER=offer, ORIGINAL=[node], WRITES=writes)


class _Filler(ast.NodeTransformer):
    """Fills in a template's names in capitals. Its own variables get names that no user's can have."""

    def __init__(
        self, loop: LoopNode, mark: str, name: str, blocks: dict[str, list[ast.stmt]], free: tuple[str, ...]
    ) -> None:
        self._loop, self._mark, self._name, self._blocks, self._free = loop, mark, name, blocks, free

    def visit(self, node: ast.AST) -> Any:
        match node:
            case ast.Expr(ast.Name(block)):
                return self._blocks[block]
            case ast.Name("LOOP" | "KEY" as constant):
                node = ast.Constant(self._mark if constant == "LOOP" else self._name)
            case ast.Name("FREE"):
                node = ast.Tuple([ast.Name(name, ast.Load()) for name in self._free], ast.Load())
            case ast.Name("REFUSALS", context):
                node = ast.Name(f".refusals of {self._mark[1:]}", context)
            case ast.Name(name, context):
                node = ast.Name(self._name if name == "NAME" else f".{name}", context)
            case _:
                self.generic_visit(node)
        if "lineno" in node._attributes:  # a span of no columns, which begins no call of the user's
            vars(node).update(lineno=self._loop.lineno, end_lineno=self._loop.lineno, col_offset=0, end_col_offset=0)
        return node

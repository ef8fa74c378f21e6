"""What each operation does to a stack of expressions, and the assignments that come of that."""

from __future__ import annotations

import ast
import itertools
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from fuseops.loops.front.decompiler.flow import Op

Node = TypeVar("Node", bound=ast.AST)
_SYMBOLS = "+ - * / // % ** << >> & | ^ @"
_BINARY = {symbol: ast.parse(f"a {symbol} b").body[0].value.op for symbol in _SYMBOLS.split()}  # type: ignore[attr-defined]
_COMPARISONS = {"<": ast.Lt, "<=": ast.LtE, "==": ast.Eq, "!=": ast.NotEq, ">": ast.Gt, ">=": ast.GtE}
_UNARY = {"UNARY_NOT": ast.Not, "UNARY_NEGATIVE": ast.USub, "UNARY_POSITIVE": ast.UAdd, "UNARY_INVERT": ast.Invert}
_DISPLAYS = {"BUILD_TUPLE": ast.Tuple, "BUILD_LIST": ast.List}
_CONVERSIONS = (-1, *map(ord, "sra"))
_ASSERTION = ast.Name("AssertionError", ast.Load())


class Unreadable(Exception):
    """The code has something that is not rebuilt, such as `try`."""


class Iterating(NamedTuple):
    """The iterator of a `for`."""

    iterable: ast.expr


ITERATOR_SLOTS = 2 if sys.version_info >= (3, 15) else 1
"""How much of the stack one takes. The second slot is its index."""


class Hole(NamedTuple):
    """A value that is unpacked or iterated over. The target that it is stored in goes to this place."""

    targets: list[Any]
    position: int


SAVED = Hole([None], 0)
"""The former value of a comprehension's variable, which is put back afterwards."""


def placed(node: Node, op: Op) -> Node:
    """The node, at an operation's place in the source."""
    if op.place and op.place.lineno is not None:
        line, last, column, end = op.place
        vars(node).update(lineno=line, end_lineno=last or line, col_offset=column or 0, end_col_offset=end or 0)
    return node


def _constant(value: object, op: Op) -> ast.expr:
    if isinstance(value, tuple | frozenset):
        items = [_constant(each, op) for each in value]
        return placed(ast.Tuple(items, ast.Load()) if isinstance(value, tuple) else ast.Set(items), op)
    return placed(ast.Constant(value), op)  # type: ignore[arg-type]


def _end(node: ast.expr) -> ast.expr | None:
    return None if isinstance(node, ast.Constant) and node.value is None else node


def _awaits_iterable(node: object) -> bool:
    """Whether this is a comprehension's own function, which is still to be called."""
    return isinstance(node, ast.ListComp | ast.GeneratorExp) and getattr(node.generators[0].iter, "id", "") == ".0"


class Operands:
    """A stack, and the statements that have been finished on it. `define` gives the tree of an inner function."""

    def __init__(self, stack: list[Any], define: Callable[[types.CodeType], Any]) -> None:
        self.stack, self._define = list(stack), define
        self.statements: list[ast.stmt] = []
        self._stores: list[tuple[Any, Any]] = []
        """The values and targets of an assignment that is under way."""

    _times = itertools.count()

    def push(self, node: Any, op: Op) -> None:
        node.time = next(self._times)
        self.stack.append(placed(node, op))

    def take(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def apply(self, op: Op) -> None:
        """Do an operation that has at most one successor."""
        stack, argument = self.stack, op.argument
        match op.name:
            case "ENTRY" | "LOAD_FAST_AND_CLEAR":
                stack += [] if op.name == "ENTRY" else [SAVED]
            case "COPY":
                stack.append(stack[-argument])
                stack[-1].is_copied = True
            case "SWAP":
                stack[-1], stack[-argument] = stack[-argument], stack[-1]
            case "GET_ITER":
                stack[-1:] = [stack[-1] if type(stack[-1]) is Iterating else Iterating(stack[-1])] * ITERATOR_SLOTS
            case "POP_TOP":
                if type(value := stack.pop()) is not Iterating and not hasattr(value, "is_copied"):
                    self.statements.append(ast.copy_location(ast.Expr(value), value))
            case "RETURN_GENERATOR" | "LIST_APPEND" | "YIELD_VALUE":  # a comprehension's element becomes a `yield`
                self.statements += [] if op.name == "RETURN_GENERATOR" else [ast.Expr(ast.Yield(stack.pop()))]
                stack += [] if op.name == "LIST_APPEND" else [types.SimpleNamespace(is_copied=True)]
            case "RETURN_VALUE":
                self.statements.append(placed(ast.Return(stack.pop()), op))
            case "RAISE_VARARGS":
                error, cause = [*self.take(argument), None, None][:2]
                is_assertion = error is _ASSERTION or getattr(error, "func", None) is _ASSERTION
                message = getattr(error, "args", [None])[0] if is_assertion else None
                node = ast.Assert(ast.Constant(False), message) if is_assertion else ast.Raise(error, cause)
                self.statements.append(placed(node, op))
            case "LOAD_ASSERTION_ERROR":
                stack.append(_ASSERTION)
            case "STORE_FAST" | "STORE_DEREF" | "STORE_GLOBAL":
                self._store(placed(ast.Name(argument, ast.Store()), op))
            case "STORE_ATTR":
                self._store(placed(ast.Attribute(stack.pop(), argument, ast.Store()), op))
            case "STORE_SUBSCR":
                owner, key = self.take(2)
                self._store(placed(ast.Subscript(owner, key, ast.Store()), op))
            case "UNPACK_SEQUENCE":
                targets: list[Any] = [None] * argument
                self._store(placed(ast.Tuple(targets, ast.Store()), op), [Hole(targets, i) for i in range(argument)])
            case _:
                self.push(self._expression(op), op)

    def _expression(self, op: Op) -> ast.AST:
        name, argument, pop = op.name, op.argument, self.stack.pop
        match name:
            case "LOAD_CONST":
                return ast.Constant(argument) if isinstance(argument, types.CodeType) else _constant(argument, op)  # type: ignore[arg-type]
            case "LOAD_FAST" | "LOAD_DEREF" | "LOAD_GLOBAL":
                return ast.Name(argument, ast.Load())
            case "LOAD_ATTR":
                return ast.Attribute(pop(), argument, ast.Load())
            case "BINARY_SUBSCR":
                return ast.Subscript(pop(-2), pop(), ast.Load())
            case "BUILD_SLICE":
                start, stop, *step = self.take(argument)
                return ast.Slice(_end(start), _end(stop), step[0] if step else None)
            case "BINARY_OP":
                node = ast.BinOp(pop(-2), _BINARY[argument.removesuffix("=")], pop())
                vars(node)["is_in_place"] = argument.endswith("=")
                return node
            case "COMPARE_OP" | "IS_OP" | "CONTAINS_OP":
                kind = ast.Is if name == "IS_OP" else ast.In if name == "CONTAINS_OP" else _COMPARISONS[argument]
                return ast.Compare(pop(-2), [kind()], [pop()])
            case "CALL" | "CALL_KW":
                return self._call(argument, [each.value for each in pop().elts] if name == "CALL_KW" else [])
            case "LIST_EXTEND" if isinstance(self.stack[-1], ast.Tuple):
                return ast.List([*pop(-2).elts, *pop().elts], ast.Load())
            case "BUILD_MAP":
                items = self.take(2 * argument)
                return ast.Dict(items[::2], items[1::2])
            case "BUILD_CONST_KEY_MAP":
                return ast.Dict(pop().elts, self.take(argument))
            case "MAKE_FUNCTION":
                return self._with_parts(self._define(pop().value), argument or 0)
            case "SET_FUNCTION_ATTRIBUTE":
                return self._with_parts(pop(), argument)
            case "BUILD_STRING":
                parts = [each.values if isinstance(each, ast.JoinedStr) else [each] for each in self.take(argument)]
                return ast.JoinedStr([part for each in parts for part in each])
            case "CONVERT_VALUE":
                return ast.FormattedValue(pop(), _CONVERSIONS[argument], None)
            case "FORMAT_VALUE" | "FORMAT_SIMPLE" | "FORMAT_WITH_SPEC":
                spec, value = pop() if name == "FORMAT_WITH_SPEC" or (argument or 0) & 4 else None, pop()
                if not isinstance(value, ast.FormattedValue):
                    value = ast.FormattedValue(value, _CONVERSIONS[(argument or 0) & 3], None)
                value.format_spec = ast.JoinedStr([spec]) if isinstance(spec, ast.Constant) else spec
                return ast.JoinedStr([value])
        if name in _UNARY:
            return ast.UnaryOp(_UNARY[name](), pop())
        if name in _DISPLAYS:
            return _DISPLAYS[name](self.take(argument), ast.Load())
        raise Unreadable(name)

    def _with_parts(self, function: Any, flags: int) -> Any:
        """A function that has been given its closure or its defaults."""
        if flags & ~9:
            raise Unreadable("annotations, or defaults for keywords")
        self.take(flags >> 3)
        if flags & 1:
            function.args.defaults = self.stack.pop().elts
        return function

    def _call(self, count: int, names: list[str]) -> ast.AST:
        if not count and len(self.stack) > 1 and _awaits_iterable(self.stack[-2]):
            comprehension, source = self.take(2)
            comprehension.generators[0].iter = source.iterable if type(source) is Iterating else source
            return comprehension
        callee, *args = self.take(2 if not count and self.stack[-2:-1] == [_ASSERTION] else count + 1)
        first = len(args) - len(names)
        return ast.Call(callee, args[:first], list(map(ast.keyword, names, args[first:])))

    def _store(self, target: ast.expr, holes: list[Hole] | None = None) -> None:
        if type(value := self.stack.pop()) is Hole:
            value.targets[value.position] = target
        else:
            self._stores.append((value, target))
        self.stack += reversed(holes or [])
        rest = [each for each in self.stack if each is not SAVED]
        if self._stores and (not rest or type(rest[-1]) is Iterating):
            self.statements.append(ast.copy_location(self._assignment(), self._stores[0][1]))
            self._stores = []

    def _assignment(self) -> ast.stmt:
        values, targets = zip(*sorted(self._stores, key=lambda pair: pair[0].time), strict=True)
        if values[0] is not values[-1]:
            return ast.Assign([ast.Tuple(list(targets), ast.Store())], ast.Tuple(list(values), ast.Load()))
        if getattr(values[0], "is_in_place", False):
            return ast.AugAssign(targets[0], values[0].op, values[0].right)
        return values[0] if isinstance(values[0], ast.FunctionDef) else ast.Assign(list(targets), values[0])

"""Finds the loops and the branches in a function's graph of operations, and so its syntax tree."""

from __future__ import annotations

import ast
import collections
import inspect
import types
from dataclasses import dataclass
from typing import Any, NamedTuple

from fuseops.loops.front.decompiler import flow
from fuseops.loops.front.decompiler.operands import ITERATOR_SLOTS, Hole, Iterating, Operands, Unreadable, placed

MAX_GROWTH = 50
"""Code that is not understood may be gone through many times. This is the most, on average, for each operation."""

_ABRUPT = (ast.Return, ast.Raise, ast.Break, ast.Continue)


def function_of(code: types.CodeType) -> Any:
    """A likely tree of a `def`, a `lambda` or a comprehension. It may raise Unreadable."""
    ops = flow.without_copies(flow.graph(code))
    try:
        body, _ = _Structurer(ops).block(0, [], None)
        if code.co_name in ("<listcomp>", "<genexpr>"):
            return body[0].value if code.co_name == "<listcomp>" else ast.GeneratorExp(*_clauses(body[0]))  # type: ignore[attr-defined]
        node = _definition(code, body, {op.argument for op in ops if op.name == "STORE_GLOBAL"})
    except (AttributeError, LookupError, TypeError, RecursionError) as error:  # the stack was not as expected
        raise Unreadable(repr(error)) from None
    vars(node).update(lineno=code.co_firstlineno, end_lineno=code.co_firstlineno, col_offset=0, end_col_offset=0)
    return node


def _definition(code: types.CodeType, body: list[ast.stmt], assigned_globals: set[str]) -> ast.AST:
    names, rest, keywords = inspect.getargs(code)
    args, only, count = list(map(ast.arg, names)), code.co_posonlyargcount, code.co_argcount
    starred = [ast.arg(name) if name else None for name in (rest, keywords)]
    parameters = ast.arguments(
        args[:only], args[only:count], starred[0], args[count:], [None] * len(args[count:]), starred[1], []
    )
    if code.co_name == "<lambda>":
        return ast.Lambda(parameters, _returned(body))
    node: Any = ast.parse("def f(): pass").body[0]
    declared = [(ast.Global, sorted(assigned_globals)), (ast.Nonlocal, list(code.co_freevars))]
    node.name, node.args, node.body = code.co_name, parameters, [*(kind(x) for kind, x in declared if x), *body]
    return node


def _returned(body: list[Any]) -> ast.expr:
    first, *rest = body
    if isinstance(first, ast.If):
        return ast.IfExp(first.test, _returned(first.body), _returned(first.orelse or rest))
    return first.value


def _clauses(loop: Any) -> tuple[ast.expr, list[ast.comprehension]]:
    """The element and the clauses of a comprehension, from its loop."""
    clauses: list[ast.comprehension] = []
    while not isinstance(loop, ast.Expr):
        if isinstance(loop, ast.For):
            clauses.append(ast.comprehension(loop.target, loop.iter, [], 0))
        else:
            clauses[-1].ifs.append(loop.test)
        loop = loop.body[0]
    return loop.value.value, clauses  # type: ignore[attr-defined]


@dataclass
class _Loop:
    head: int
    end: int | None
    """Where `break` leads. For a `for`, that is known once one has been met."""


class _Test(NamedTuple):
    """A condition, and where the code goes on if it is true, with what stack, and if it is false."""

    node: ast.expr
    yes: int
    stack: list[Any]
    no: int


class _Structurer:
    def __init__(self, ops: list[flow.Op]) -> None:
        self._ops, self._fuel = ops, MAX_GROWTH * len(ops)
        self._loops: list[_Loop] = []
        live = flow.reachable(ops, [0])
        self._latches = collections.defaultdict(set)
        """For the head of each `while`, the operations that go back to it."""
        for index in live:
            for head in ops[index].successors:
                if head <= index and ops[head].name != "FOR_ITER" and index in flow.reachable(ops, [head]):
                    self._latches[head].add(index)

    def block(
        self, index: int | None, stack: list[Any], stop: int | None, is_head: bool = False
    ) -> tuple[list[ast.stmt], list[Any] | None]:
        """The statements up to `stop`, and the stack there. There is no stack if they never get there."""
        state, loop = Operands(stack, function_of), self._loops[-1] if self._loops else None
        while index is not None and (is_head or index != stop):
            op = self._op(index)
            if loop and not is_head and index in (loop.head, loop.end):
                return [*state.statements, ast.Continue() if index == loop.head else ast.Break()], None
            if index in self._latches and not is_head:
                index = self._while(index, state, stop)
            elif op.name == "FOR_ITER":
                index = self._for(index, state)
            elif op.name == "BRANCH":
                index = self._if(index, state, stop)
            elif loop and self._is_break(op, state.stack):
                loop.end = (op if ITERATOR_SLOTS == 1 else self._ops[op.successors[0]]).successors[0]
                return [*state.statements, ast.Break()], None
            else:
                state.apply(op)
                index = op.successors[0] if op.successors else None
            is_head = False
        return state.statements, None if index is None else state.stack

    def _op(self, index: int) -> flow.Op:
        self._fuel -= 1
        if self._fuel < 0:
            raise Unreadable("its branches are tangled")
        return self._ops[index]

    def _is_break(self, op: flow.Op, stack: list[Any]) -> bool:
        """Whether this drops the iterator of a `for`, other than to return."""
        if op.name != "POP_TOP" or type(stack[-1]) is not Iterating:
            return False
        for name in ["POP_TOP"] * sum(type(each) is Iterating for each in stack) + ["LOAD_CONST", "RETURN_VALUE"]:
            if op.name != name:
                return all(type(each) is Iterating for each in stack)
            op = self._ops[op.successors[0]] if op.successors else op
        return False

    def _body(self, loop: _Loop, start: int, stack: list[Any]) -> list[ast.stmt]:
        self._loops.append(loop)
        body, _ = self.block(start, stack, loop.head, is_head=start == loop.head)
        self._loops.pop()
        return body or [ast.Pass()]

    def _for(self, head: int, state: Operands) -> int | None:
        op, loop, target = self._ops[head], _Loop(head, None), list[Any]([None])
        source = state.take(ITERATOR_SLOTS)[0]
        source = source if type(source) is Iterating else Iterating(source)
        body = self._body(loop, op.successors[0], [*state.stack, *[source] * ITERATOR_SLOTS, Hole(target, 0)])
        node = placed(ast.For(target[0], source.iterable, body, []), op)
        if state.stack and isinstance(state.stack[-1], ast.List):
            state.stack.pop()
            state.push(ast.ListComp(*_clauses(node)), op)
            return op.successors[1]
        state.statements.append(node)
        if loop.end is None:
            return op.successors[1]
        node.orelse, _ = self.block(op.successors[1], state.stack, loop.end)
        return loop.end

    def _while(self, head: int, state: Operands, stop: int | None) -> int | None:
        ops, stops = self._ops, self._stops(stop)
        ahead = flow.reachable(ops, ops[head].successors, {head, *stops}) - stops
        inside = self._latches[head] | {head}
        while more := {each for each in ahead - inside if not (inside - {head}).isdisjoint(ops[each].successors)}:
            inside |= more
        exits = {each for index in inside for each in ops[index].successors} - inside
        counts = collections.Counter(each for start in exits for each in flow.reachable(ops, [start], stops))
        shared = [each for each, count in counts.items() if count == max(counts.values()) > 1]
        end = min(shared, key=lambda each: (each < head, each)) if shared else max(exits, default=None)
        end = end if shared else next(iter(exits & stops), end)
        node = placed(ast.While(ast.Constant(True), self._body(_Loop(head, end), head, state.stack), []), ops[head])
        match node.body:
            case [ast.If(test, [ast.Break()], []), _, *_]:
                node.test, node.body = _negated(test), node.body[1:]
        state.statements.append(node)
        return end

    def _stops(self, stop: int | None) -> set[int | None]:
        return {stop, *(each for loop in self._loops for each in (loop.head, loop.end))}

    def _if(self, index: int, state: Operands, stop: int | None) -> int | None:
        stops = self._stops(stop)
        test = self._tests(index, state.stack, stops)[-1]
        state.stack.pop()
        first, second = (flow.reachable(self._ops, [each], stops) for each in (test.yes, test.no))
        joins = (first & second) - stops | (first | second) & {stop}
        end = min((each for each in joins if each is not None and each > index), default=stop)
        other = state.stack[:-1] if self._cleanup(index, [*state.stack, test.node]) else state.stack
        (body, yes), (orelse, no) = self.block(test.yes, test.stack, end), self.block(test.no, other, end)
        if yes and no and not (body or orelse) and yes[-1] is not no[-1]:
            state.stack = yes[:-1]
            state.push(_either(test.node, yes[-1], no[-1]), self._ops[index])
            return end
        node = test.node
        if (no is None and (yes is not None or test.no < test.yes or _is_jump(orelse))) or not body:
            node, body, orelse = _negated(node), orelse, body
        is_flat = bool(body) and isinstance(body[-1], _ABRUPT)
        state.statements.append(placed(ast.If(node, body or [ast.Pass()], [] if is_flat else orelse), self._ops[index]))
        state.statements += orelse if is_flat else []
        state.stack = yes if yes is not None else no or []
        return None if yes is None and no is None else end

    def _cleanup(self, index: int, stack: list[Any]) -> bool:
        """Whether a branch is within a test such as `a < b < c`, and so leaves `b` to be dropped."""
        left = stack[-1]
        while isinstance(left, ast.BoolOp | ast.UnaryOp) and not hasattr(left, "time"):
            left = left.values[0] if isinstance(left, ast.BoolOp) else left.operand
        is_chained = isinstance(left, ast.Compare) and any(x is y for x in stack[-2:-1] for y in left.comparators)
        return is_chained and self._ops[self._ops[index].successors[1]].name == "POP_TOP"

    def _tests(self, index: int, stack: list[Any], stops: set[int | None]) -> list[_Test]:
        """The test of a branch, and then the longer ones that take in the branches after it."""
        yes, no = self._ops[index].successors
        is_chained = self._cleanup(index, stack)
        found = [_Test(stack[-1], yes, stack[:-1], self._ops[no].successors[0] if is_chained else no)]
        below = stack[:-2] if is_chained else stack[:-1]
        while not hasattr(stack[-1], "is_copied"):
            node, yes, above, no = found[-1]
            options = [(True, each) for each in self._next_tests(yes, above, stops)]
            options += [(False, each) for each in self._next_tests(no, below, stops)] if above == below else []
            for is_and, then in options:
                shared = no if is_and else yes
                if shared in (then.yes, then.no):
                    if (then.no == shared) != is_and:
                        then = _Test(_negated(then.node), then.no, then.stack, then.yes)
                    found.append(then._replace(node=_joined(is_and, node, then.node)))
                    break
            else:
                break
        return found

    def _next_tests(self, index: int, stack: list[Any], stops: set[int | None]) -> list[_Test]:
        """Those of a branch that follows with only an expression before it."""
        state = Operands(stack, function_of)
        while index not in stops and index not in self._latches:
            if (op := self._ops[index]).name == "BRANCH":
                self._op(index)
                return self._tests(index, state.stack, stops)
            if len(op.successors) != 1 or op.name.startswith(("STORE", "UNPACK", "POP", "LIST_APPEND", "YIELD")):
                break
            state.apply(op)
            index = op.successors[0]
        return []


def _is_jump(block: list[ast.stmt]) -> bool:
    return len(block) == 1 and isinstance(block[0], ast.Break)


def _negated(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return node.operand
    return ast.copy_location(ast.UnaryOp(ast.Not(), node), node)


def _joined(is_and: bool, first: ast.expr, second: ast.expr) -> ast.expr:
    """`first and second`, or `or`. Comparisons that share an operand become one."""
    if isinstance(first, ast.Compare) and isinstance(second, ast.Compare) and second.left is first.comparators[-1]:
        chain = ast.Compare(first.left, first.ops + second.ops, first.comparators + second.comparators)
        return ast.copy_location(chain, first)
    return ast.copy_location(ast.BoolOp(ast.And() if is_and else ast.Or(), [first, second]), first)


def _either(test: ast.expr, yes: ast.expr, no: ast.expr) -> ast.expr:
    if no is test or yes is test:
        return _joined(no is test, test, yes if no is test else no)
    return ast.IfExp(test, yes, no)

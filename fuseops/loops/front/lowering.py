"""Lowers a loop or a helper to instructions, in Python's order of evaluation."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence

from fuseops.loops.front import progress
from fuseops.loops.front.expressions import ARITHMETIC, Expressions
from fuseops.loops.front.idioms import record_kept
from fuseops.loops.front.instructions import (
    Apply,
    Ending,
    Jump,
    Leave,
    Next,
    Raise,
    Return,
    Rounds,
    Routine,
    bind,
    quietly,
)
from fuseops.loops.front.source import Definition
from fuseops.loops.front.subscripts import counted
from fuseops.loops.front.variables import LoopNode, Names, has_private_name, is_private

ITERATOR = "%iterator"
"""The register of the outermost loop's iterator."""


def lower_loop(
    definition: Definition, loop: LoopNode, own: Names, outputs: tuple[str, ...], is_caught: bool
) -> Routine:
    """A loop without its `else`. Its `outputs` are needed after it, and if it `is_caught` after an exception too."""
    lowering = _Lowering(definition, loop.lineno)
    lowering.routine.own = own
    lowering.routine.always_live = frozenset(outputs if is_caught else ())
    head, finished, broke = lowering.label(), lowering.label(), lowering.label()
    lowering.rounds(loop, ITERATOR, head, finished, broke)
    for label, ending in ((finished, Ending.FINISHED), (broke, Ending.BROKE)):
        lowering.place(label)
        lowering.add(Leave(ending, outputs))
    return lowering.routine


def lower_function(definition: Definition) -> Routine:
    node = definition.node
    lowering = _Lowering(definition, node.lineno)
    lowering.block(node.body if isinstance(node, ast.FunctionDef) else [])
    lowering.add(Return(lowering.value(node.body) if isinstance(node, ast.Lambda) else lowering.literal(None)))
    return lowering.routine


def _ignores(callee: ast.expr, options: Sequence[ast.keyword]) -> bool:
    """Whether a call is spelled as one of NumPy's `errstate` that only turns warnings off."""
    are_known = all(x.arg in ("all", "divide", "over", "under", "invalid") for x in options)
    are_off = all(isinstance(x.value, ast.Constant) and x.value.value == "ignore" for x in options)
    return are_known and are_off and ast.unparse(callee) in ("np.errstate", "numpy.errstate")


class _Lowering(Expressions):
    def __init__(self, definition: Definition, line: int) -> None:
        super().__init__(definition, line)
        self._loops: list[tuple[int, int]] = []
        """The labels for `continue` and `break` of each enclosing loop."""
        self._branches = 0
        """How many `if` statements are around."""

    def block(self, statements: Sequence[ast.stmt]) -> None:
        for node in statements:
            self._line = node.lineno
            self.routine.statements[len(self.routine.instructions)] = self._branches > 0
            self._statement(node)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value):
                self.value(value)
            case ast.Assign(targets) if any(type(x) is ast.Starred for each in targets for x in ast.walk(each)):
                self.refuse(node)
            case ast.Assign(targets, value):
                result = self.value(value)
                for target in targets:
                    self._assign(target, result := self.apply(bind, result) if len(targets) > 1 else result)
            case ast.AnnAssign(ast.Name() as name, _, ast.expr() as value):
                self._assign(name, self.value(value))
            case ast.AugAssign(target, op, value):
                self._update(target, getattr(operator, f"__i{ARITHMETIC[type(op)]}__"), value)
            case ast.If() if record := record_kept(node):
                function, best, rival = record
                self._assign(best, self.apply(function, self.value(best), self.value(rival)))
            case ast.If(test, body, orelse):
                self._branches += 1
                self._either(test, lambda: self.block(body), lambda: self.block(orelse))
                self._branches -= 1
            case ast.For() | ast.While():
                head, finished, end = self.label(), self.label(), self.label()
                self.rounds(node, next(self._temporaries), head, finished, end)
                self.place(finished)
                self.block(node.orelse)
                self.place(end)
            case ast.Continue() | ast.Break():
                self.add(Jump(self._loops[-1][isinstance(node, ast.Break)]))
            case ast.Return(value):
                self.add(Return(self.literal(None) if value is None else self.apply(bind, self.value(value))))
            case ast.Raise() | ast.Assert() if has_private_name(node):
                self.refuse(node, "a name that begins with two underscores")
            case ast.Raise(ast.expr()):
                self.add(Raise(node))
            case ast.Assert(test, message) if __debug__:
                failure = ast.copy_location(ast.Assert(ast.Constant(False), message), node)
                self._either(test, lambda: None, lambda: self.add(Raise(failure)))
            case ast.With([ast.withitem(ast.Call(errstate, [], options), None)], body) if _ignores(errstate, options):
                self.apply(quietly, self.value(errstate))
                self.block(body)
            case ast.Pass() | ast.Assert() | ast.Global() | ast.Nonlocal():
                pass
            case _:
                self.refuse(node)

    def rounds(self, loop: LoopNode, iterator: str, head: int, finished: int, broke: int) -> None:
        if isinstance(loop, ast.While):
            self.place(head)
            self._test(loop.test, finished)
            return self._body(loop, iterator, head, finished, broke)
        if isinstance(loop.iter, ast.Call) and (name := progress.name_in(loop.iter)):
            return self._with_bar(loop, loop.iter, name, iterator, head, finished, broke)
        with self._grouped(loop, finished) as (source, finished, outer):
            for label, name, end in outer:
                self.routine.loops[self.routine.labels[label]] = Rounds(loop, name, end, broke, is_grouped=True)
            self._next(loop, source, iterator, head, finished)
            return self._body(loop, iterator, head, finished, broke)

    def _next(self, loop: ast.For, source: str, iterator: str, head: int, finished: int) -> None:
        self.add(Apply(iterator, iter, (source,)))
        self.place(head)
        self.add(Next(item := next(self._temporaries), iterator, finished, found := counted(loop)))
        for subscript in found.subscripts if found else ():
            self._counted |= dict.fromkeys(ast.walk(subscript), (iterator, subscript))
        self._assign(loop.target, item)

    def _with_bar(
        self, loop: ast.For, call: ast.Call, name: str, iterator: str, head: int, finished: int, broke: int
    ) -> None:
        args = map(self.value, (call.func, *call.args, *(each.value for each in call.keywords)))
        keywords, ending = tuple(each.arg or "" for each in call.keywords), self.label()
        source = self.apply(progress.begin, self.literal(loop.lineno), self.literal(name), *args, keywords=keywords)
        self._next(loop, source, iterator, head, ending)
        self.apply(progress.advance, self.literal(loop.lineno), iterator)
        self._body(loop, iterator, head, ending, broke)
        self.place(ending)
        self.apply(progress.end, self.literal(loop.lineno))
        self.add(Jump(finished))

    def _body(self, loop: LoopNode, iterator: str, head: int, finished: int, broke: int) -> None:
        self.routine.loops[self.routine.labels[head]] = Rounds(loop, iterator, finished, broke)
        self._loops.append((head, broke))
        self.block(loop.body)
        self._loops.pop()
        self.add(Jump(head))

    def _update(self, target: ast.expr, function: Callable[..., object], operand: ast.expr) -> None:
        if isinstance(target, ast.Subscript):
            owner, key = self.apply(bind, self.value(target.value)), self.apply(bind, self.value(target.slice))
            result = self.apply(function, self._apply_at(target, operator.getitem, owner, key), self.value(operand))
            self._apply_at(target, operator.setitem, owner, key, result)
        elif isinstance(target, ast.Attribute) and not is_private(target.attr):
            owner, key = self.apply(bind, self.value(target.value)), self.literal(target.attr)
            self.apply(setattr, owner, key, self.apply(function, self.apply(getattr, owner, key), self.value(operand)))
        else:
            self._assign(target, self.apply(function, self.value(target), self.value(operand)))

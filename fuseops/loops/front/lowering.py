"""Lowers a loop or a helper to instructions, in Python's order of evaluation."""

from __future__ import annotations

import ast
import itertools
import operator
from collections.abc import Callable, Sequence

from fuseops.loops.front.idioms import record_kept
from fuseops.loops.front.instructions import (
    Apply,
    Ending,
    Instruction,
    Jump,
    JumpUnless,
    Leave,
    Literal,
    Next,
    Raise,
    Refuse,
    Return,
    Routine,
    bind,
    pack,
    read,
    unpack,
)
from fuseops.loops.front.source import Definition
from fuseops.loops.front.subscripts import counted
from fuseops.loops.front.variables import LoopNode

ITERATOR, HEAD = "%iterator", 0
"""The register of the outermost loop's iterator, and the label at which each of its rounds begins."""

_ARITHMETIC = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod"},
    **{ast.Pow: "pow", ast.LShift: "lshift", ast.RShift: "rshift", ast.MatMult: "matmul"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor"},
}
_OPERATORS: dict[type, Callable[..., object]] = {
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Not: operator.not_,
    **{ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Is: operator.is_, ast.IsNot: operator.is_not},
}
_CONSTRUCTS: dict[type, str] = {
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp), "a comprehension"),
    **dict.fromkeys((ast.FunctionDef, ast.Lambda), "a function definition"),
    **dict.fromkeys((ast.Import, ast.ImportFrom), "an import"),
    **{ast.List: "a new list", ast.Dict: "a new dict", ast.Set: "a new set", ast.JoinedStr: "an f-string"},
    **{ast.Starred: "`*`", ast.NamedExpr: "`:=`", ast.Delete: "`del`", ast.Compare: "`in`", ast.Call: "`**`"},
}


def lower_loop(definition: Definition, loop: LoopNode, outputs: tuple[str, ...]) -> Routine:
    """A loop without its `else`. `outputs` are the variables that it assigns and that are needed after it."""
    lowering = _Lowering(definition, loop.lineno)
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


class _Lowering:
    """Adds to one routine."""

    def __init__(self, definition: Definition, line: int) -> None:
        self.routine, self._line = Routine(definition.code.co_name, definition.code.co_filename, [], [], []), line
        self._temporaries = (f"%{number}" for number in itertools.count())
        self._loops: list[tuple[int, int]] = []
        """The labels for `continue` and `break` of each enclosing loop."""
        self._counted: dict[ast.AST, tuple[str, ast.Subscript]] = {}
        """The subscripts of Counted loops, and the parts of their indices."""

    def add(self, instruction: Instruction) -> None:
        self.routine.instructions.append(instruction)
        self.routine.lines.append(self._line)

    def label(self) -> int:
        self.routine.labels.append(-1)
        return len(self.routine.labels) - 1

    def place(self, label: int) -> None:
        self.routine.labels[label] = len(self.routine.instructions)

    def literal(self, value: object) -> str:
        self.add(Literal(target := next(self._temporaries), value))
        return target

    def apply(self, function: Callable[..., object], *args: str, keywords: tuple[str, ...] = ()) -> str:
        self.add(Apply(target := next(self._temporaries), function, args, keywords))
        return target

    def _apply_at(self, node: ast.expr, function: Callable[..., object], *args: str) -> str:
        """`apply`, for indexing or arithmetic whose checks may be made before the rounds."""
        if node in self._counted:
            self.routine.subscripts[len(self.routine.instructions)] = self._counted[node]
        return self.apply(function, *args)

    def refuse(self, node: ast.AST, construct: str = "") -> str:
        self.add(Refuse(construct or _CONSTRUCTS.get(type(node), f"`{type(node).__name__.lower()}`")))
        return self.literal(None)

    def block(self, statements: Sequence[ast.stmt]) -> None:
        for node in statements:
            self._line = node.lineno
            self._statement(node)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value):
                self.value(value)
            case ast.Assign(targets, value):
                result = self.value(value)
                for target in targets:
                    self._assign(target, result := self.apply(bind, result) if len(targets) > 1 else result)
            case ast.AnnAssign(ast.Name() as name, _, ast.expr() as value):
                self._assign(name, self.value(value))
            case ast.AugAssign(target, op, value):
                self._update(target, getattr(operator, f"__i{_ARITHMETIC[type(op)]}__"), value)
            case ast.If() if record := record_kept(node):
                function, best, rival = record
                self._assign(best, self.apply(function, self.value(best), self.value(rival)))
            case ast.If(test, body, orelse):
                self._either(test, lambda: self.block(body), lambda: self.block(orelse))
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
            case ast.Raise() | ast.Assert() if any(map(_has_private_name, ast.walk(node))):
                self.refuse(node, "a name that begins with two underscores")
            case ast.Raise(ast.expr()):
                self.add(Raise(node))
            case ast.Assert(test, message) if __debug__:
                failure = ast.copy_location(ast.Assert(ast.Constant(False), message), node)
                self._either(test, lambda: None, lambda: self.add(Raise(failure)))
            case ast.Pass() | ast.Assert():
                pass
            case _:
                self.refuse(node)

    def rounds(self, loop: LoopNode, iterator: str, head: int, finished: int, broke: int) -> None:
        if isinstance(loop, ast.For):
            self.add(Apply(iterator, iter, (self._tuple_or_value(loop.iter),)))
            self.place(head)
            self.add(Next(item := next(self._temporaries), iterator, finished, found := counted(loop)))
            for subscript in found.subscripts if found else ():
                self._counted |= dict.fromkeys(ast.walk(subscript), (iterator, subscript))
            self._assign(loop.target, item)
        else:
            self.place(head)
            self._test(loop.test, finished)
        self._loops.append((head, broke))
        self.block(loop.body)
        self._loops.pop()
        self.add(Jump(head))

    def _either(self, test: ast.expr, if_true: Callable[[], None], if_false: Callable[[], None]) -> None:
        other, end = self.label(), self.label()
        self._test(test, other)
        if_true()
        self.add(Jump(end))
        self.place(other)
        if_false()
        self.place(end)

    def _test(self, node: ast.expr, if_false: int) -> None:
        """Go on if an expression is true, and else jump."""
        match node:
            case ast.BoolOp(ast.And(), operands):
                for operand in operands:
                    self._test(operand, if_false)
            case ast.BoolOp(ast.Or(), [*firsts, last]):
                if_true = self.label()
                for operand in firsts:
                    self._test(operand, rest := self.label())
                    self.add(Jump(if_true))
                    self.place(rest)
                self._test(last, if_false)
                self.place(if_true)
            case _:
                self.add(JumpUnless(self.value(node), if_false))

    def _assign(self, target: ast.expr, value: str) -> None:
        match target:
            case ast.Name(name) if not _is_private(name):
                self.add(Apply(name, bind, (value,)))
            case ast.Tuple(parts) | ast.List(parts):
                items = self.apply(unpack, value, self.literal(len(parts)))
                values = [self.apply(operator.getitem, items, self.literal(index)) for index in range(len(parts))]
                for part, each in zip(parts, values, strict=True):
                    self._assign(part, each)
            case ast.Subscript(owner, key):
                self._apply_at(target, operator.setitem, self.value(owner), self.value(key), value)
            case _:
                self.refuse(target, "an assignment to an attribute" if isinstance(target, ast.Attribute) else "")

    def _update(self, target: ast.expr, function: Callable[..., object], operand: ast.expr) -> None:
        if isinstance(target, ast.Subscript):
            owner, key = self.apply(bind, self.value(target.value)), self.apply(bind, self.value(target.slice))
            result = self.apply(function, self._apply_at(target, operator.getitem, owner, key), self.value(operand))
            self._apply_at(target, operator.setitem, owner, key, result)
        else:
            self._assign(target, self.apply(function, self.value(target), self.value(operand)))

    def _tuple_or_value(self, node: ast.expr) -> str:
        """A list that is only iterated over may as well be a tuple."""
        return self.apply(pack, *map(self.value, node.elts)) if isinstance(node, ast.List) else self.value(node)

    def value(self, node: ast.expr) -> str:
        """The temporary that holds an expression's value."""
        match node:
            case ast.Constant(constant):
                return self.literal(constant)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return self.literal(-number)
            case ast.Name(name) if not _is_private(name):
                return self.apply(read, name)
            case ast.Attribute(owner, name) if not _is_private(name):
                return self.apply(getattr, self.value(owner), self.literal(name))
            case ast.Subscript(owner, key):
                return self._apply_at(node, operator.getitem, self.value(owner), self.value(key))
            case ast.Slice(start, stop, step):
                ends = [self.literal(None) if each is None else self.value(each) for each in (start, stop, step)]
                return self.apply(slice, *ends)
            case ast.Tuple(items):
                return self.apply(pack, *map(self.value, items))
            case ast.BinOp(left, op, right):
                function = getattr(operator, f"__{_ARITHMETIC[type(op)]}__")
                return self._apply_at(node, function, self.value(left), self.value(right))
            case ast.UnaryOp(op, operand):
                return self.apply(_OPERATORS[type(op)], self.value(operand))
            case ast.Compare(left, ops, rights) if all(type(op) in _OPERATORS for op in ops):
                return self._chain(self.value(left), ops, rights)
            case ast.BoolOp(op, operands):
                return self._short_circuit(isinstance(op, ast.And), operands)
            case ast.IfExp(test, body, orelse):
                result = next(self._temporaries)
                self._either(test, lambda: self._into(result, body), lambda: self._into(result, orelse))
                return result
            case ast.Call(callee, args, keywords) if all(each.arg for each in keywords):
                values = map(self.value, (callee, *args, *(each.value for each in keywords)))
                return self.apply(operator.call, *values, keywords=tuple(each.arg or "" for each in keywords))
            case ast.Name() | ast.Attribute():
                return self.refuse(node, "a name that begins with two underscores")
            case _:
                return self.refuse(node)

    def _into(self, target: str, node: ast.expr) -> None:
        self.add(Apply(target, read, (self.value(node),)))

    def _chain(self, left: str, ops: Sequence[ast.cmpop], rights: Sequence[ast.expr]) -> str:
        """`a < b < c`."""
        right = self.value(rights[0])
        result = self.apply(_OPERATORS[type(ops[0])], left, right)
        if len(ops) > 1:
            self.add(JumpUnless(result, end := self.label()))
            self.add(Apply(result, read, (self._chain(right, ops[1:], rights[1:]),)))
            self.place(end)
        return result

    def _short_circuit(self, is_and: bool, operands: Sequence[ast.expr]) -> str:
        result, end = next(self._temporaries), self.label()
        for operand in operands[:-1]:
            self._into(result, operand)
            self.add(JumpUnless(result if is_and else self.apply(operator.not_, result), end))
        self._into(result, operands[-1])
        self.place(end)
        return result


def _is_private(name: str) -> bool:
    """A class renames such a name."""
    return name.startswith("__")


def _has_private_name(node: ast.AST) -> bool:
    """One such as `__name__` is not renamed, and Python can read it in a statement that it runs as written."""
    name = node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
    return _is_private(name) and not name.endswith("__")

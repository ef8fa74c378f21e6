"""Lowers expressions and the targets of assignments to instructions, in Python's order of evaluation."""

from __future__ import annotations

import ast
import builtins
import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence

from fuseops.loops.front.idioms import levels_of
from fuseops.loops.front.instructions import (
    Apply,
    Instruction,
    Jump,
    JumpUnless,
    Literal,
    Next,
    Raise,
    Refuse,
    Routine,
    Struct,
    add_up,
    assign_free,
    bind,
    call_with,
    chained,
    formatted,
    joined,
    make_list,
    pack,
    read,
    unpack,
)
from fuseops.loops.front.iterators import groups
from fuseops.loops.front.source import Definition
from fuseops.loops.front.variables import assigned, can_run_apart, is_private
from fuseops.proxies import bytecode

ARITHMETIC = {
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
    **dict.fromkeys((ast.SetComp, ast.DictComp), "a comprehension that makes no list"),
    **dict.fromkeys((ast.FunctionDef, ast.Lambda), "a function definition"),
    **dict.fromkeys((ast.Import, ast.ImportFrom), "an import"),
    **{ast.Dict: "a new dict", ast.Set: "a new set", ast.GeneratorExp: "a generator expression"},
    **{ast.Delete: "`del`", ast.Compare: "a chain of `in`"},
    **{ast.List: "`*`", ast.Assign: "`*`"},
}
_LAZY = (ast.GeneratorExp, ast.Lambda)
FOLDS = ("sum", "min", "max", "any", "all")
"""The builtins that a generator expression is compiled for."""


def _names_in(keys: Sequence[ast.expr | None]) -> tuple[str, ...]:
    """The keys of a dict's display, if they are all distinct strings."""
    names = dict.fromkeys(x.value for x in keys if isinstance(x, ast.Constant) and isinstance(x.value, str))
    return tuple(names) if len(names) == len(keys) else ()


class Expressions:
    """Adds to one routine."""

    def __init__(self, definition: Definition, line: int) -> None:
        self.routine, self._line = Routine(definition.code.co_name, definition.code.co_filename, [], [], []), line
        self._temporaries = (f"%{number}" for number in itertools.count())
        self.routine.own = definition.own_names
        is_straight = not bytecode.scan(code := definition.code).has_loop and "__class__" in code.co_freevars
        self._first = code.co_varnames[0] if is_straight and code.co_argcount else None
        """The parameter that `super()` takes. Python runs the rounds of a loop apart from its class."""
        self._aliases: dict[str, str] = {}
        """The registers of the variables of the comprehensions that are under way."""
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
        """Leave a statement or an expression to Python."""
        construct, target = (
            construct or _CONSTRUCTS.get(type(node), f"`{type(node).__name__.lower()}`"),
            next(self._temporaries),
        )
        statement = ast.Assign([ast.Name(target, ast.Store())], node) if isinstance(node, ast.expr) else node
        assert isinstance(statement, ast.stmt)
        is_possible = can_run_apart(node) and not isinstance(getattr(node, "ctx", None), ast.Store)
        located = ast.copy_location(statement, node) if is_possible else None
        self.add(Refuse(construct, located, target, tuple(self._aliases.items())))
        return target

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
            case ast.Name(name) if not is_private(name):
                if self.routine.is_free(name := self._aliases.get(name, name)):
                    self.apply(assign_free, self.literal(name), value)
                else:
                    self.add(Apply(name, bind, (value,)))
            case ast.Attribute(owner, name) if not is_private(name):
                self.apply(setattr, self.value(owner), self.literal(name), value)
            case ast.Tuple(parts) | ast.List(parts):
                items = self.apply(unpack, value, self.literal(len(parts)))
                values = [self.apply(operator.getitem, items, self.literal(index)) for index in range(len(parts))]
                for part, each in zip(parts, values, strict=True):
                    self._assign(part, each)
            case ast.Subscript(owner, key):
                self._apply_at(target, operator.setitem, self.value(owner), self.value(key), value)
            case _:
                self.refuse(
                    target, "`*`" if isinstance(target, ast.Starred) else "a name that begins with two underscores"
                )

    def _tuple_or_value(self, node: ast.expr) -> str:
        """A list that is only iterated over may as well be a tuple."""
        return self.value(
            ast.copy_location(ast.Tuple(node.elts, ast.Load()), node) if isinstance(node, ast.List) else node
        )

    @contextlib.contextmanager
    def _grouped(
        self, loop: ast.For | ast.comprehension, finished: int
    ) -> Iterator[tuple[str, int, list[tuple[int, str, int]]]]:
        """The outer loops over a grid, if any, around the innermost. Gives its source and its label for finishing.

        For each outer loop it also gives the label of its head, its iterator, and its own label for finishing.
        """
        source, outer = self._tuple_or_value(loop.iter), list[tuple[int, str, int]]()
        ends = [finished, *(self.label() for _ in range(levels_of(loop.iter, loop.target) - 1))]
        for end in ends[:-1]:
            iterator = self.apply(iter, self.apply(groups, source))
            self.place(head := self.label())
            self.add(Next(source := next(self._temporaries), iterator, end, None))
            outer.append((head, iterator, end))
        yield source, ends[-1], outer
        for (head, _, _), inner_end in zip(outer[::-1], ends[::-1], strict=False):
            self.place(inner_end)
            self.add(Jump(head))

    def value(self, node: ast.expr) -> str:
        """The temporary that holds an expression's value."""
        match node:
            case ast.Constant(constant):
                return self.literal(constant)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return self.literal(-number)
            case ast.Call(ast.Name("super"), [], []) if self._first:
                return self.apply(operator.call, *(self.apply(read, x) for x in ("super", "__class__", self._first)))
            case ast.Name("super"):
                return self.refuse(node, "`super`")
            case ast.Name(name) if not is_private(name):
                return self.apply(read, self._aliases.get(name, name))
            case ast.Attribute(owner, name) if not is_private(name):
                return self.apply(getattr, self.value(owner), self.literal(name))
            case ast.Subscript(owner, key):
                return self._apply_at(node, operator.getitem, self.value(owner), self.value(key))
            case ast.Slice(start, stop, step):
                ends = [self.literal(None) if each is None else self.value(each) for each in (start, stop, step)]
                return self.apply(slice, *ends)
            case ast.Tuple(items) | ast.List(items) if ast.Starred not in map(type, items):
                return self.apply(pack if isinstance(node, ast.Tuple) else make_list, *map(self.value, items))
            case ast.Tuple(items):
                return self._spread(items)
            case ast.Dict(keys, items) if names := _names_in(keys):
                return self.apply(Struct(dict, names), *map(self.value, items))
            case ast.NamedExpr(target, value):
                self._assign(target, result := self.apply(bind, self.value(value)))
                return result
            case ast.ListComp(element, clauses):
                append = self.apply(getattr, result := self.apply(make_list), self.literal("append"))
                self._each(clauses, element, functools.partial(self.apply, operator.call, append))
                return result
            case ast.JoinedStr(items):
                return self.apply(joined, *map(self.value, items))
            case ast.FormattedValue(value, conversion, spec):
                how = self.value(value), self.literal(chr(max(conversion, 0))), self.value(spec or ast.Constant(""))
                return self.apply(formatted, *how)
            case ast.BinOp(left, op, right):
                function = getattr(operator, f"__{ARITHMETIC[type(op)]}__")
                return self._apply_at(node, function, self.value(left), self.value(right))
            case ast.UnaryOp(op, operand):
                return self.apply(_OPERATORS[type(op)], self.value(operand))
            case ast.Compare(left, ops, rights) if all(type(op) in _OPERATORS for op in ops):
                return self._chain(self.value(left), ops, rights)
            case ast.Compare(left, [ast.In() | ast.NotIn() as op], [right]):
                wanted = self.value(left)
                result = self.apply(operator.contains, self._tuple_or_value(right), wanted)
                return result if isinstance(op, ast.In) else self.apply(operator.not_, result)
            case ast.BoolOp(op, operands):
                return self._short_circuit(isinstance(op, ast.And), operands)
            case ast.IfExp(test, body, orelse):
                result = next(self._temporaries)
                self._either(test, lambda: self._into(result, body), lambda: self._into(result, orelse))
                return result
            case ast.Call(ast.Name(name), [ast.GeneratorExp() as generator], []) if name in FOLDS:
                return self._fold(node, name, generator)
            case ast.Call(_, args, keywords) if inner := [
                x for x in (*args, *(each.value for each in keywords)) if type(x) in _LAZY
            ]:
                return self.refuse(node, _CONSTRUCTS[type(inner[0])])
            case ast.Call(callee, args, keywords) if all(x.arg for x in keywords) and ast.Starred not in map(
                type, args
            ):
                values = map(self.value, (callee, *args, *(each.value for each in keywords)))
                return self.apply(operator.call, *values, keywords=tuple(each.arg or "" for each in keywords))
            case ast.Call(_, _, keywords) if _may_change_a_mapping(keywords):
                return self.refuse(node, "a call among the keywords after `**`")
            case ast.Call(callee, args, keywords):
                return self.apply(call_with, self.value(callee), self._spread(args), *map(self._mapping, keywords))
            case ast.Name() | ast.Attribute():
                return self.refuse(node, "a name that begins with two underscores")
            case _:
                return self.refuse(node)

    def _spread(self, items: Sequence[ast.expr]) -> str:
        """A tuple. What has a `*` is gone through before the next item is evaluated."""
        return self.apply(
            chained,
            *(
                self.apply(chained, self.value(x.value))
                if isinstance(x, ast.Starred)
                else self.apply(pack, self.value(x))
                for x in items
            ),
        )

    def _mapping(self, keyword: ast.keyword) -> str:
        value = self.value(keyword.value)
        return self.apply(Struct(dict, (keyword.arg,)), value) if keyword.arg else value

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

    # Comprehensions

    def _each(self, clauses: Sequence[ast.comprehension], element: ast.expr, use: Callable[[str], object]) -> None:
        """The loops of a comprehension. `use` gets each element."""
        if not clauses:
            use(self.value(element))
            return
        clause, outer = clauses[0], self._aliases
        with self._grouped(clause, end := self.label()) as (source, finished, _):
            iterator, head = self.apply(iter, source), self.label()
            self._aliases = outer | {name: next(self._temporaries) for name in sorted(assigned(clause.target))}
            self.place(head)
            self.add(Next(item := next(self._temporaries), iterator, finished, None))
            self._assign(clause.target, item)
            for condition in clause.ifs:
                self._test(condition, head)
            self._each(clauses[1:], element, use)
            self.add(Jump(head))
        self.place(end)
        self._aliases = outer

    def _fold(self, node: ast.Call, name: str, items: ast.GeneratorExp) -> str:
        """A call of a builtin with a generator expression. The name may turn out to be something else."""
        result, other, end = next(self._temporaries), self.label(), self.label()
        self.add(JumpUnless(self.apply(operator.is_, self.value(node.func), self.literal(vars(builtins)[name])), other))
        self.add(Literal(result, {"sum": 0, "any": False, "all": True}.get(name)))

        def take(item: str) -> None:
            keep, replace = self.label(), self.label()
            if name == "sum":
                self.add(Apply(result, bind, (self.apply(add_up, result, item),)))
            elif name in ("any", "all"):
                self.add(JumpUnless(item if name == "any" else self.apply(operator.not_, item), keep))
                self.add(Literal(result, name == "any"))
                self.add(Jump(end))
            else:
                self.add(JumpUnless(self.apply(operator.is_not, result, self.literal(None)), replace))
                self.add(JumpUnless(self.apply(operator.gt if name == "max" else operator.lt, item, result), keep))
                self.place(replace)
                self.add(Apply(result, bind, (item,)))
            if name != "sum":
                self.place(keep)

        self._each(items.generators, items.elt, take)
        if name in ("min", "max"):  # of nothing, which is an error
            self.add(JumpUnless(self.apply(operator.is_, result, self.literal(None)), end))
            self.add(Raise(ast.copy_location(ast.Expr(ast.Call(node.func, [ast.Constant("")], [])), node)))
        self.add(Jump(end))
        self.place(other)
        self.add(Apply(result, read, (self.refuse(node, "a generator expression"),)))
        self.place(end)
        return result


def _may_change_a_mapping(keywords: Sequence[ast.keyword]) -> bool:
    """Python takes the items of `**mapping` before it computes the keywords that follow."""
    later = list(itertools.dropwhile(lambda each: each.arg, keywords))[1:]
    return any(isinstance(part, ast.Call) for each in later for part in ast.walk(each))

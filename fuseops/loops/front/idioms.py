"""Statements that are done as one operation, with no branch."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable

from fuseops.loops.front.instructions import Apply, Jump, Literal, Routine, bind, keep_larger, keep_smaller, read

_PURE = (ast.Name, ast.Constant, ast.Subscript, ast.Tuple, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop, ast.Load)


def record_kept(node: ast.If) -> tuple[Callable[..., object], ast.Name, ast.expr] | None:
    """For `if x > best: best = x` and its like: the operation, `best` and `x`."""
    match node:
        case ast.If(ast.Compare(left, [ast.Lt() | ast.Gt() as op], [right]), [ast.Assign([ast.Name() as best], x)], []):
            for own, rival, is_larger in ((right, left, type(op) is ast.Gt), (left, right, type(op) is ast.Lt)):
                if ast.unparse(own) == best.id and ast.dump(rival) == ast.dump(x) and all(map(_is_pure, ast.walk(x))):
                    return keep_larger if is_larger else keep_smaller, best, rival
    return None


def _is_pure(node: ast.AST) -> bool:
    return isinstance(node, _PURE) or (isinstance(node, ast.Call) and ast.unparse(node.func) == "abs")


def levels_of(source: ast.expr, target: ast.expr) -> int:
    """How many nested loops a `for` is lowered to. It goes by names, since any count gives the right items."""
    match source, target:
        case ast.Attribute(_, "flat"), _:
            return 2
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), args), _:
            indices = (
                target.elts[0] if name == "ndenumerate" and isinstance(target, ast.Tuple) and target.elts else target
            )
            if name in ("product", "combinations", "ndindex", "ndenumerate") and isinstance(indices, ast.Tuple):
                return len(indices.elts)
            if name == "combinations" and args and isinstance(args[-1], ast.Constant) and args[-1].value in range(9):
                return int(args[-1].value)  # type: ignore[arg-type]
    return 1


def counted_if(routine: Routine, position: int, label: int) -> tuple[str, int] | None:
    """For the branch of `if x: count += 1` and its like: the variable and the step."""
    place = routine.labels[label]
    match routine.instructions[position + 1 : place]:
        case [Apply(old, first, (name,)), Literal(step, int(size)), Apply(new, add, args), Apply() as last, Jump(end)]:
            is_sum = (first, args, last) == (read, (old, step), Apply(name, bind, (new,))) and abs(size) < 1 << 31
            if is_sum and add in (operator.iadd, operator.isub) and routine.labels[end] == place:
                return name, int(size) if add is operator.iadd else -size
    return None

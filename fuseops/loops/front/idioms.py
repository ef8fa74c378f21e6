"""Statements that are lowered as one operation, which a nest can then do in any order."""

from __future__ import annotations

import ast
from collections.abc import Callable

from fuseops.loops.front.instructions import keep_larger, keep_smaller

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

"""Finds the subscripts of an innermost loop whose bounds can be checked for many rounds at once."""

from __future__ import annotations

import ast
from typing import NamedTuple

from fuseops.loops.front.variables import LoopNode, Names, assigned


class Counted(NamedTuple):
    """A `for` loop in which some indices are sums and products of its counter and of what it does not change."""

    counter: str
    is_paired: bool
    """Whether the counter is the first of two targets, as with `enumerate`."""
    subscripts: tuple[ast.Subscript, ...]


def counted(loop: ast.For) -> Counted | None:
    match loop.target:
        case ast.Name(counter):
            others = assigned(*loop.body)
        case ast.Tuple([ast.Name(counter), second]):
            others = assigned(second, *loop.body)
        case _:
            return None
    parts = [part for node in loop.body for part in ast.walk(node)]
    others |= assigned(*(part.target for part in parts if isinstance(part, ast.comprehension)))
    if counter in others or any(isinstance(part, LoopNode | ast.Slice) for part in parts):
        return None
    found = [
        part
        for part in parts
        if isinstance(part, ast.Subscript) and isinstance(part.value, ast.Name) and part.value.id != counter
        if all(_is_polynomial(each, others) for each in (part.value, *indices_of(part)))
    ]
    return Counted(counter, isinstance(loop.target, ast.Tuple), tuple(found)) if found else None


def indices_of(subscript: ast.Subscript) -> list[ast.expr]:
    return subscript.slice.elts if isinstance(subscript.slice, ast.Tuple) else [subscript.slice]


def _is_polynomial(node: ast.expr, varying: Names) -> bool:
    match node:
        case ast.Name(name):
            return name not in varying
        case ast.Constant(value):
            return type(value) is int and value < 1 << 31
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult(), right):
            return _is_polynomial(left, varying) and _is_polynomial(right, varying)
        case _:
            return False

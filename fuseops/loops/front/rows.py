"""Finds the arrays that a `for` loop uses only at its counter, as in `x[t]` and `y[t + 1] = ...`."""

from __future__ import annotations

import ast
import copy
import functools
from typing import Any, NamedTuple

from fuseops.loops.front.subscripts import indices_of
from fuseops.loops.front.variables import loaded


class Rows(NamedTuple):
    """A loop's body, with a variable in place of each such row."""

    body: list[ast.stmt]
    offsets: dict[str, set[int]]
    """For each array, how far from the counter it is used."""
    stored: dict[str, set[int]]
    """The same for the assignments to it."""


def row_name(array: str, offset: int) -> str:
    return f"{array}[{offset}]"


@functools.lru_cache(maxsize=64)
def rows_in(loop: ast.For, counter: str, arrays: frozenset[str]) -> Rows:
    """Those among some arrays that the body has no other use for, but to ask for their shapes."""
    parts = [part for node in loop.body for part in ast.walk(node)]
    owners = [x.value for x in parts if isinstance(x, ast.Subscript) and _offset(x, counter) is not None]
    owners += [x.value for x in parts if isinstance(x, ast.Attribute) and x.attr in ("shape", "dtype", "size", "ndim")]
    others = loaded(*(part for part in parts if isinstance(part, ast.Name) and part not in owners))
    found = Rows([], {}, {})
    bound = {x.id for x in parts if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
    bound |= {x.arg for x in parts if isinstance(x, ast.arg)}  # those of comprehensions and lambdas count too
    names = arrays - others - bound if counter not in bound else frozenset()

    class Replacing(ast.NodeTransformer):
        def visit_Subscript(self, node: ast.Subscript) -> Any:
            self.generic_visit(node)
            name, offset = getattr(node.value, "id", ""), _offset(node, counter)
            if name not in names or offset is None:
                return node
            found.offsets.setdefault(name, set()).add(offset)
            rest = indices_of(node)[1:]
            if isinstance(node.ctx, ast.Store):
                found.stored.setdefault(name, set()).add(offset)
            node.value = ast.copy_location(ast.Name(row_name(name, offset), ast.Load()), node.value)
            node.slice = ast.copy_location(ast.Tuple(rest, ast.Load()), node.slice)
            return node

    found.body.extend(Replacing().visit(node) for node in copy.deepcopy(loop.body))
    return found


def _offset(subscript: ast.Subscript, counter: str) -> int | None:
    match indices_of(subscript):
        case [ast.Name(name), *_] if name == counter:
            return 0
        case [ast.BinOp(ast.Name(name), ast.Add() | ast.Sub() as op, ast.Constant(int() as n)), *_] if name == counter:
            return n if isinstance(op, ast.Add) else -n
    return None

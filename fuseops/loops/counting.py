"""Estimates how many rounds a loop has, from its header. The answer may be a proxy, so a comparison is guarded."""

from __future__ import annotations

import ast
import contextlib
import math
import operator
from typing import Any

import numpy as np

from fuseops.loops.captures import Captures
from fuseops.loops.emit.outside import LIST, LONG_TUPLE, ROOT, SequenceType
from fuseops.loops.emit.values import Path
from fuseops.loops.front import progress
from fuseops.loops.front.loop import Loop
from fuseops.loops.front.variables import Comprehension, LoopNode, Names, assigned
from fuseops.proxies import trees
from fuseops.proxies.proxy import Lazy, Number, Selected

TRACED_ITEMS = 200
"""A comprehension with no more is traced, since the rest of its statement would compile with it, and not fuse."""

_ARITHMETIC = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}


class _Unknown(Exception):
    """The count depends on what the loop does, or on an array's values."""


def has_more_rounds(loop: Loop, captures: Captures, limit: int) -> bool:
    """Whether a loop and those inside it may have more than so many rounds in all."""

    def total(node: LoopNode, varying: Names) -> Any:
        if isinstance(node, ast.While):
            raise _Unknown
        count, inner = _Header(captures, varying).length(node.iter), loop.inner[node]
        return count * sum(total(each, loop.assigned) for each in inner) if inner else count

    try:
        if isinstance(loop.node, Comprehension):
            return bool(_items_in(loop.node, captures) > max(limit, TRACED_ITEMS))
        return bool(total(loop.node, frozenset()) > limit)
    except _Unknown:
        return True


def _items_in(node: Comprehension, captures: Captures) -> Any:
    """A clause of unknown length counts for one."""
    header, total = _Header(captures, assigned(*(x.target for each in node.clauses_in(node) for x in each))), 0
    for clauses in node.clauses_in(node):
        count = 1
        for clause in clauses:
            with contextlib.suppress(_Unknown):
                count = count * header.length(clause.iter)
        total = total + count
    return total


def may_be_long(loop: Loop, captures: Captures) -> bool:
    """False for a `for` of unknown count that names no `range` and no array, such as one over a dict's items."""
    if isinstance(loop.node, ast.While):
        return True
    named = [captures.at((ROOT, "free", name)) for name in loop.header_names]
    if any(
        type(each) in (Lazy, np.ndarray) or trees.sample(each) is range or trees.sample(each) is np for each in named
    ):
        return True
    try:
        _Header(captures, frozenset()).length(loop.node.iter)
    except _Unknown:
        return False
    return True


class _Header:
    """Evaluates the few kinds of expression that counts are usually written with. None has an effect."""

    def __init__(self, captures: Captures, varying: Names) -> None:
        self._captures, self._varying = captures, varying

    def length(self, node: ast.expr) -> Any:
        match node:
            case ast.Tuple(items) | ast.List(items):
                return len(items)
            case ast.Call(_, args) if name := progress.name_in(node):
                return self.length(args[0] if name == "tqdm" else ast.Call(ast.Name("range"), args, []))
            case ast.Call(ast.Name("range"), [stop]):
                return self._integer(stop)
            case ast.Call(ast.Name("range"), [start, stop]):
                return self._integer(stop) - self._integer(start)
            case ast.Call(ast.Name("range"), [start, stop, step]) if (size := self._integer(step)) != 0:
                return (self._integer(stop) - self._integer(start)) // size
            case ast.Call(ast.Name("enumerate" | "zip" | "reversed"), [first, *_]):
                return self.length(first)
            case ast.Constant(str() as text):
                return len(text)
            case ast.Call(ast.Name("product") | ast.Attribute(_, "product"), factors, keywords):
                return math.prod(map(self.length, factors)) ** math.prod(self._integer(x.value) for x in keywords)
            case ast.Call(
                ast.Name("combinations") | ast.Attribute(_, "combinations"), [pool, ast.Constant(int() as r)]
            ):
                return math.prod(self.length(pool) - each for each in range(r)) // math.factorial(r)
            case ast.Call(ast.Attribute(_, "ndenumerate"), [owner]) | ast.Attribute(owner, "flat"):
                if type(array := self._captures.at(self._path(owner))) in (Lazy, np.ndarray):
                    return math.prod(array.shape)
            case ast.Subscript(owner, ast.Slice()):
                return self.length(owner)
        path = self._path(node)
        if type(value := self._captures.at(path)) in (Lazy, np.ndarray) and value.ndim:
            return value.shape[0]
        if type(value) in (list, str):
            return len(value)
        if type(value) is Selected:
            raise _Unknown
        if isinstance(kind := self._captures.type_at(path), SequenceType):
            return kind.length
        if kind in (LIST, LONG_TUPLE):
            return self._captures.count_items(value)
        raise _Unknown

    def _integer(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() as value):
                return value
            case ast.UnaryOp(ast.USub(), operand):
                return -self._integer(operand)
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return _ARITHMETIC[type(op)](self._integer(left), self._integer(right))
            case ast.BinOp(left, ast.FloorDiv(), ast.Constant(int() as divisor)) if divisor:
                return self._integer(left) // divisor
            case ast.Call(ast.Name("len"), [sequence]):
                return self.length(sequence)
        value = self._captures.at(self._path(node))
        if type(value.proxy_value if type(value) is Number else value) is not int:
            raise _Unknown
        return value

    def _path(self, node: ast.expr) -> Path:
        if path := path_of(node, self._varying):
            return path
        raise _Unknown


def path_of(node: ast.expr, varying: Names) -> Path | None:
    """That of a name that is not one of some, with any attributes and constant items of it."""
    match node:
        case ast.Name(name) if name not in varying:
            return ROOT, "free", name
        case ast.Attribute(owner, name) if path := path_of(owner, varying):
            return path, "attribute", name
        case ast.Subscript(owner, ast.Constant(int() | str() as key)) if path := path_of(owner, varying):
            return path, "item", key
    return None

"""Tells what a container holds from a few of its items. Native code checks each item that it uses."""

from __future__ import annotations

import collections
import functools
import itertools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

from fuseops.loops.columns import has_members
from fuseops.loops.emit.lessons import Row
from fuseops.loops.emit.python.sequences import MAX_KINDS
from fuseops.loops.heap import form_of

ENDS, SAMPLES = 3, 7
"""So many items at each end of a list, and so many in between, stand for the types of all. Any other type bails out."""

MAX_DEPTH = 4
"""The most containers inside each other, which ends the search in one that holds itself."""

LONG = 1000
"""A longer list is popped in place, since copying it could take more time than the loop."""

COLLECTIONS = (set, collections.deque, collections.Counter, collections.defaultdict)
_ROWS = (list, dict, set)
_CONTAINERS = (*_ROWS, *COLLECTIONS)


def _sample(items: Any) -> list[Any]:
    if type(items) in (list, tuple):
        return [*items[:ENDS], *items[:: len(items) // SAMPLES + 1], *items[-ENDS:]]
    values = () if type(items) is set else items.values() if isinstance(items, dict) else items
    return [*itertools.islice(values, SAMPLES), *itertools.islice(reversed(values), ENDS)]


def form_of_sample(items: Any) -> object:
    return _form_of_numbers(_sample(items))


def _form_of_numbers(items: list[Any]) -> object:
    form = form_of(items)
    return None if form and Row in map(type, form[1]) else form


def has_rows(items: Any) -> bool:
    """Whether a list begins with a container, and has too many for each to get code of its own."""
    return len(items) > MAX_KINDS and type(items[0]) in _ROWS


def is_long(items: Any) -> bool:
    return len(items) > LONG


def layout_of(root: Any) -> object:
    """The classes of a container, of its rows and so on, and the form of the innermost items. None if there is none."""
    kinds, items = [type(root)], _sample(root)
    if isinstance(root, dict) and "__builtins__" in root:
        return None
    if (factory := int if type(root) is collections.Counter else getattr(root, "default_factory", None)) is not None:
        if not any(factory is each for each in (int, float, list, set)):
            return None
        items.append(factory())
    while len(found := {*map(type, items)}) == 1 and found <= {*_ROWS} and len(kinds) < MAX_DEPTH:
        kinds, items = [*kinds, *found], [item for row in _sample(items) for item in _sample(row)]
    return None if (form := _form_of_numbers(items)) is None else (tuple(kinds), form)


def _levels(root: Any) -> Iterator[tuple[type, Iterable[Any]]]:
    """A container, then its items if a loop takes those for rows, and so on, each with the class that is expected."""
    layout: Any = layout_of(root) if type(root) in _CONTAINERS else None
    outer = type(root)
    level: Iterable[Any] = [root]
    yield outer, level
    for kind in layout[0][1:] if layout else ():
        rows = [row.values() if isinstance(row, dict) else row for row in level if type(row) is outer]
        yield (outer := kind), (level := rows[0] if len(rows) == 1 else [*itertools.chain(*rows)])


def containers_in(root: Any) -> list[Any]:
    """A container, and the rows or the instances that a loop could change through it."""
    members = root if type(root) is list and has_members(root) else []
    return [each for kind, level in _levels(root) for each in level if type(each) is kind] + members


def holds(root: Any, other: Any) -> bool:
    """Whether something is among those."""
    is_other = functools.partial(operator.is_, other)
    return any(any(map(is_other, level)) for kind, level in _levels(root) if type(other) is kind)

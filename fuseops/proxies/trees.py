"""Walks the containers that a traced function builds around proxies."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fuseops.proxies.proxy import PROXIES, Lazy, Selected

MUTABLE = (list, dict, set)
_NUMBERS, _SHORT = frozenset({bool, int, float, *(np.dtype(code).type for code in "?bhilqBHILQfd")}), 64
_ARRAYS = (Lazy, Selected)


def is_named_tuple(kind: type) -> bool:
    """Whether this class is a named tuple itself, and no subclass of one."""
    return issubclass(kind, tuple) and hasattr(kind, "_fields") and kind.__bases__ == (tuple,)


def children(value: Any) -> list[Any] | None:
    """What a container holds, or None if the value is no container."""
    kind = type(value)
    if kind is dict:
        return [*value, *value.values()]
    if kind is slice:
        return [value.start, value.stop, value.step]
    if kind in (tuple, list, set, frozenset):
        return list(value)
    if not issubclass(kind, tuple):
        return None
    return list(tuple.__iter__(value)) if is_named_tuple(kind) else None  # which may have an __iter__ of its own


def assemble(kind: Any, *parts: Any) -> Any:
    """The inverse of `children`."""
    if kind is dict:
        return dict(zip(parts[: len(parts) // 2], parts[len(parts) // 2 :], strict=True))
    return kind(*parts) if kind is slice or is_named_tuple(kind) else kind(parts)


def walk(tree: object) -> Iterator[Any]:
    """Every container and leaf. A container that is met again is given again, but not entered."""
    stack, entered = [tree], set()
    while stack:
        yield (value := stack.pop())
        if id(value) not in entered and (parts := children(value)):
            entered.add(id(value))
            stack += reversed(parts)


def is_flat(value: object) -> bool:
    """Whether this is a long list of plain numbers or of tuples of them, which is not worth going through."""
    if type(value) is not list or len(value) <= _SHORT:
        return False
    kinds = {*map(type, value)}
    return _NUMBERS.issuperset(map(type, itertools.chain.from_iterable(value)) if kinds == {tuple} else kinds)


def is_sole(holder: Any, key: object, others: int = 0) -> bool:
    """Whether an item is a list, a dict or a set that only its holder and so many others have. So must all in it be."""
    if type(holder[key]) not in MUTABLE or sys.getrefcount(holder[key]) > 2 + others:
        return False
    items = holder[key]
    if type(items) is set or not any(
        issubclass(kind, (*MUTABLE, tuple)) for kind in {*map(type, children(items) or ())}
    ):
        return True
    keys = items if type(items) is dict else range(len(items))
    return all(is_sole(items, each) or not any(type(x) in MUTABLE for x in walk(items[each])) for each in keys)


def substitute(
    tree: Any,
    replace: Callable[[Any], Any],
    in_place: bool = False,
    other: Callable[[Any], Any] | None = None,
    done: dict[int, Any] | None = None,
) -> Any:
    """The tree with each proxy replaced, and each other leaf too if there is a function for it.

    Mutable containers are copied, or else changed, which keeps who they are.
    """
    kind, done = type(tree), {} if done is None else done
    if kind in PROXIES:
        return replace(tree)
    if id(tree) in done:
        return done[id(tree)]
    if (parts := children(tree)) is None:
        return other(tree) if other else tree
    done[id(tree)] = tree
    new = [substitute(part, replace, in_place, other, done) for part in parts]
    if any(a is not b for a, b in zip(new, parts, strict=True)):
        if in_place and kind in MUTABLE:
            tree.clear()
            (tree.extend if kind is list else tree.update)(assemble(kind, *new))
        else:
            done[id(tree)] = assemble(kind, *new)
    return done[id(tree)]


def real(tree: object, in_place: bool = False) -> Any:
    """The tree with real values for its proxies, which may take a flush or a guard."""
    return substitute(tree, lambda proxy: proxy.proxy_real(), in_place)


def sample(tree: object) -> Any:
    """The tree with values of the right types and shapes for its proxies. It computes nothing, but pins extents."""
    return substitute(tree, lambda proxy: proxy.proxy_sample())


def specimen(tree: object) -> Any:
    """Like `sample`, to look at types, dtypes and ranks. It pins nothing, so nothing may depend on its shapes."""
    return substitute(tree, lambda x: x.proxy_sample(with_shape=False) if type(x) in _ARRAYS else x.proxy_sample())

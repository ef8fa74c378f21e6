"""Trees of arrays that users pass and get back: tuples, lists and dicts, in which None stands for nothing."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any

from fuseops.proxies import trees
from fuseops.proxies.proxy import Guarded, Selected


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """The tree, with the function applied to each leaf. A container from outside is read under guards."""
    kind = type(tree.proxy_value if type(tree) is Guarded else tree)
    if kind is dict or kind is OrderedDict:
        return kind((key, mapped(function, item)) for key, item in tree.items())
    if kind is list or kind is tuple or trees.is_named_tuple(kind):
        return trees.assemble(kind, *(mapped(function, item) for item in tree))
    return None if tree is None else function(tree)


def leaves(tree: object) -> list[Any]:
    """The leaves of a tree, in order."""
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def refilled(tree: object, values: Iterable[Any]) -> Any:
    """The tree, with these values in place of its leaves."""
    rest = iter(values)
    return mapped(lambda leaf: next(rest), tree)


def in_order_of(like: Any, tree: Any) -> Any:
    """The tree, with the keys of its dicts in the order that they have in another."""
    if type(like) is type(tree) is dict and like.keys() == tree.keys():
        return {key: in_order_of(item, tree[key]) for key, item in like.items()}
    if type(like) is type(tree) and isinstance(like, tuple | list) and len(like) == len(tree):
        return trees.assemble(type(tree), *map(in_order_of, like, tree))
    return tree


def skeleton(tree: object) -> str:
    """Equal for trees whose leaves pair up in order."""
    return repr(mapped(lambda leaf: 0, tree))


def opened(tree: object) -> Any:
    """The tree in containers of its own, with the elements that masks pick as arrays."""

    def leaf(value: object) -> Any:
        if type(value) is Selected:
            value.proxy_owner.pick(value)
        return value

    return mapped(leaf, tree)

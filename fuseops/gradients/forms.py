"""The form of a tree of tuples, lists, dicts, named tuples and dataclasses, apart from its leaves."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from types import NoneType
from typing import Any, NamedTuple

from fuseops.proxies import classify, trees
from fuseops.proxies.proxy import Guarded, Selected
from fuseops.trace.python import instances
from fuseops.trace.tracer import Tracer


class Form(NamedTuple):
    """A container's class, and the form of each item by its key, index or field. A leaf has no class."""

    kind: type | None
    parts: dict[Any, Form]

    @property
    def size(self) -> int:
        """How many leaves it has."""
        return sum(part.size for part in self.parts.values()) if self.kind else 1

    def filled(self, tracer: Tracer | None, leaves: Iterable[Any]) -> Any:
        """A new tree with these leaves. A dataclass gets its fields with no call of `__init__`."""
        rest, kind = iter(leaves), self.kind
        if kind is None or kind is NoneType:
            return None if kind else next(rest)
        items = {key: part.filled(tracer, rest) for key, part in self.parts.items()}
        if issubclass(kind, dict):
            return kind(items)
        if not issubclass(kind, tuple | list):
            return instances.with_attributes(tracer, kind, items)
        if tracer and trees.is_named_tuple(kind) and not classify.is_plain_record(kind):
            tracer.disable_replay(f"the methods of the named tuple {kind.__name__} are not traced")
        return trees.assemble(kind, *items.values())

    def leaves_in(self, tree: Any, name: str, may_stop: bool = False) -> Iterator[Any]:
        """What another tree of this form has for each leaf. If it `may_stop`, one value may stand for a whole part."""
        if self.kind is None:
            yield _picked(tree)
        elif (items := _items(tree)) is None and may_stop:
            yield from [tree] * self.size
        elif self.kind is not NoneType:
            if items is None or items.keys() != self.parts.keys():
                given = _kind(tree).__name__ if items is None else _described(_kind(tree), items)
                raise TypeError(f"{name} must be {_described(self.kind, self.parts)}, and not {given}")
            for key, part in self.parts.items():
                yield from part.leaves_in(items[key], name, may_stop)


def flattened(tree: object) -> tuple[Form, list[Any]]:
    """A tree's form and its leaves. None is no leaf. A container from outside is read under guards."""
    leaves: list[Any] = []
    return _form(tree, leaves), leaves


def _form(tree: object, leaves: list[Any]) -> Form:
    if (items := {} if tree is None else _items(tree)) is None:
        leaves.append(_picked(tree))
        return Form(None, {})
    return Form(_kind(tree), {key: _form(item, leaves) for key, item in items.items()})


def _picked(leaf: object) -> object:
    if type(leaf) is Selected:
        leaf.proxy_owner.pick(leaf)
    return leaf


def _kind(tree: object) -> type:
    return type(tree.proxy_value if type(tree) is Guarded else tree)


def _items(tree: Any) -> dict[Any, Any] | None:
    """What a container holds, or None for a leaf."""
    kind = _kind(tree)
    if kind is dict or kind is OrderedDict:
        return {trees.real(key): item for key, item in tree.items()}
    if kind is list or kind is tuple or trees.is_named_tuple(kind):
        return dict(enumerate(tree))
    if dataclasses.is_dataclass(kind):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(kind)}
    return None


def _described(kind: type, items: dict[Any, Any]) -> str:
    contents = f"of {len(items)} items" if issubclass(kind, tuple | list) else f"with {list(items)}"
    return f"a {kind.__name__} {contents}"

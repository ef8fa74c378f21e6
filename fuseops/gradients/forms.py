"""The form of a tree of tuples, lists, dicts, named tuples and dataclasses, apart from its leaves."""

from __future__ import annotations

import dataclasses
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from types import NoneType
from typing import Any, NamedTuple

import numpy as np

from fuseops.proxies import classify, trees
from fuseops.proxies.proxy import Guarded, Lazy, Number, Selected
from fuseops.trace.python import instances
from fuseops.trace.tracer import Tracer


class Form(NamedTuple):
    """A container's class, and the form of each item by its key, index or field. A leaf has no class."""

    kind: type | None
    parts: dict[Any, Form]
    settings: tuple[tuple[str, Any], ...] = ()
    """What an instance of a dataclass has for the class's own variables, which it may override. They are no leaves."""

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
            return instances.with_attributes(tracer, kind, dict(self.settings) | items)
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
                given = kind_of(tree).__name__ if items is None else _described(kind_of(tree), items)
                raise TypeError(f"{name} must be {_described(self.kind, self.parts)}, and not {given}")
            for key, part in self.parts.items():
                yield from part.leaves_in(items[key], name, may_stop)


def flattened(tree: object, is_for_copy: bool = False) -> tuple[Form, list[Any]]:
    """A tree's form and its leaves. None is no leaf. A container from outside is read under guards.

    A form that `is_for_copy` has the `settings`, and so means nothing outside its trace.
    """
    leaves: list[Any] = []
    return _form(tree, leaves, is_for_copy), leaves


def _form(tree: object, leaves: list[Any], is_for_copy: bool) -> Form:
    if (items := {} if tree is None else _items(tree)) is None:
        leaves.append(_picked(tree))
        return Form(None, {})
    names = _class_variables(kind_of(tree)) if is_for_copy else []
    settings = tuple((name, getattr(tree, name)) for name in names if name not in items)
    return Form(kind_of(tree), {key: _form(item, leaves, is_for_copy) for key, item in items.items()}, settings)


def _class_variables(kind: type) -> list[str]:
    """Those of a dataclass whose instances have a `__dict__`."""
    if not (dataclasses.is_dataclass(kind) and kind.__dictoffset__):
        return []
    members = {name: x for base in reversed(kind.__mro__) for name, x in vars(base).items()}
    return [
        name for name, x in members.items() if not (name.startswith(("__", "_abc_")) or hasattr(type(x), "__get__"))
    ]


def copied(leaf: Any) -> Any:
    """A copy of an array, in its memory order. Any other leaf stays as it is."""
    is_array = issubclass(kind_of(leaf), np.ndarray) or (type(leaf) is Lazy and not leaf.proxy_is_scalar)
    return leaf.copy("K") if is_array else leaf


def _picked(leaf: object) -> object:
    if type(leaf) is Selected:
        leaf.proxy_owner.pick(leaf)
    return leaf


def kind_of(tree: object) -> type:
    """The class that a value passes for. An object that is still to come is not made."""
    if type(tree) is not Guarded:
        return type(tree)
    return type(tree.proxy_value) if tree.proxy_parts is None else tree.proxy_parts.kind


def refuse_objects(leaves: Iterable[Any], who: str) -> None:
    """Raise for a leaf that could hold an array out of a transform's sight."""
    for leaf in leaves:
        if is_object(leaf):
            kinds = "arrays and numbers, or tuples, lists, dicts, named tuples and dataclasses of those"
            raise TypeError(f"{who} must be {kinds}, and not a {kind_of(leaf).__name__}")


def is_object(leaf: object) -> bool:
    """Whether a leaf is neither an array nor a value that holds nothing."""
    if type(leaf) is Guarded:
        return leaf.proxy_parts is not None or is_object(leaf.proxy_value)
    return not (type(leaf) in (Lazy, Number, np.ndarray) or classify.is_inert(leaf))


def _items(tree: Any) -> dict[Any, Any] | None:
    """What a container holds, or None for a leaf."""
    kind = kind_of(tree)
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

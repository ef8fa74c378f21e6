"""A dict that does not keep its values alive."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class WeakValues(Generic[Key, Value]):
    """Like `weakref.WeakValueDictionary`, but no Python code runs when a value dies.

    Python discards what is raised in a weak reference's callback, so a Ctrl-C that arrived there would be lost.
    """

    def __init__(self) -> None:
        self._references: dict[Key, weakref.ref[Value]] = {}

    def __setitem__(self, key: Key, value: Value) -> None:
        self._references[key] = weakref.ref(value, functools.partial(self._references.pop, key))

    def __delitem__(self, key: Key) -> None:
        del self._references[key]

    def __bool__(self) -> bool:
        return bool(self._references)

    def get(self, key: Key) -> Value | None:
        reference = self._references.get(key)
        return None if reference is None else reference()

    def items(self) -> list[tuple[Key, Value]]:
        return [
            (key, value) for key, reference in self._references.copy().items() if (value := reference()) is not None
        ]

    def values(self) -> list[Value]:
        return [value for _, value in self.items()]

    def clear(self) -> None:
        self._references.clear()

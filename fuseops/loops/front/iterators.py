"""The iterator of a `for` loop that Python and native code hand back and forth."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Recipe:
    """Stands for `maker(*parts)`, which could be gone through only once, as with `enumerate`."""

    maker: Callable[..., Any]
    parts: tuple[Any, ...]


@dataclass
class Remaining:
    """The items of a sequence or a Recipe after the first so many."""

    source: Any
    done: int = 0

    def __next__(self) -> Any:
        item = next(iter(self))
        self.done += 1
        return item

    def __iter__(self) -> Iterator[Any]:
        """Python's own iterator, which is faster, and which this one does not follow."""
        match self.source:
            case Recipe(maker, (inner, start)) if maker is enumerate:
                return enumerate(Remaining(inner, self.done), start + self.done)
            case Recipe(maker, parts) if maker is zip:
                return zip(*(iter(Remaining(part, self.done)) for part in parts), strict=False)
            case Recipe(maker, (inner,)) if maker is reversed:
                return (inner[index] for index in reversed(range(len(inner) - self.done)))
            case Recipe(maker, parts):
                return itertools.islice(maker(*parts), self.done, None)
        iterator: Any = iter(self.source)
        iterator.__setstate__(self.done)
        return iterator

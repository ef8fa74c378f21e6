"""The iterator of a `for` loop that Python and native code hand back and forth."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Recipe:
    """Stands for `maker(*parts)`, which could be gone through only once, as with `enumerate`."""

    maker: Callable[..., Any]
    parts: tuple[Any, ...]

    @classmethod
    def of(cls, maker: Callable[..., Any], *parts: Any) -> Recipe:
        """One that goes through a dict keeps its size, as Python's iterator does."""
        return cls(maker, (*parts, len(parts[0])) if maker is entries else parts)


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


# A *grid* is what nested loops could go through. Its `prefix` has the items that the outer ones have come to.


def products(prefix: tuple[Any, ...], *factors: Any) -> Iterator[tuple[Any, ...]]:
    return itertools.product(*zip(prefix), *factors)


def combinations(prefix: tuple[Any, ...], start: int, *pools: Any) -> Iterator[tuple[Any, ...]]:
    """Those of the items from `start` on. The pool is given once for each item that is still to be picked."""
    return map(prefix.__add__, itertools.combinations(pools[0][start:] if pools else (), len(pools)))


def cells(prefix: tuple[int, ...], array: Any) -> Iterator[tuple[tuple[int, ...], Any]]:
    return ((prefix + index, value) for index, value in np.ndenumerate(array))


def flat(array: Any) -> Any:
    return array.flat


def entries(mapping: dict[str, Any], view: str, size: int | None = None) -> Iterator[Any]:
    """A dict's "keys", "values" or "items". It had that `size` when the `for` began."""
    if size not in (None, len(mapping)):
        raise RuntimeError("dictionary changed size during iteration")
    return iter(getattr(mapping, view)())


GRIDS = products, combinations, cells, flat


def groups(source: Any) -> Iterable[Any]:
    """Some iterables that have a source's items between them: a grid for each round of a grid's outermost loop."""
    grid = source.source if type(source) is Remaining and not source.done else source
    parts: Iterable[tuple[Any, ...]]
    match grid:
        case Recipe(maker, (prefix, first, *rest)) if maker is products:
            parts = (((*prefix, each), *rest) for each in first)
        case Recipe(maker, (prefix, start, pool, *rest)) if maker is combinations:
            parts = (((*prefix, pool[index]), index + 1, *rest) for index in range(start, len(pool)))
        case Recipe(maker, (prefix, array)) if maker is cells and array.ndim:
            parts = (((*prefix, index), row) for index, row in enumerate(array))
        case Recipe(maker, (array,)) if maker is flat and array.ndim:
            parts = zip(array)
        case _:
            return (source,)
    return (Remaining(Recipe(grid.maker, each)) for each in parts)

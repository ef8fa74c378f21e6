"""What a register holds while a loop is compiled: a tree whose leaves are known now, or are Values at run time.

An item's *type* is the same tree with a Leaf in place of each Value. Types can be compared and hashed.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from fuseops.loops.front.instructions import Struct
from fuseops.loops.front.iterators import Remaining
from fuseops.scalar.value import BOOL, DType, Value

INT, FLOAT, COMPLEX = np.dtype(np.int64), np.dtype(np.float64), np.dtype(np.complex128)
PYTHON_TYPES: dict[DType, type] = {BOOL: bool, INT: int, FLOAT: float, COMPLEX: complex}
"""Python's numbers, by the dtypes that hold them."""

SHORT = range(2, 7)
"""The lengths of a last axis that are part of an array's type, as 1 is for any axis."""

Tree = TypeVar("Tree")
Path: TypeAlias = tuple[Hashable, ...]
"""How a value from outside is reached: the path of its owner, a way of reading, and a name or a key."""
Extent: TypeAlias = Value | int
"""An extent or a stride. It is an int if that is part of the type, as for an axis of length 1."""


class NotCompiled(Exception):
    """The loop does something that has no native code. The message says what."""

    line: int | None = None
    """The loop's own line that does so, unless that is under an `if`, or real values might compile."""
    wider: tuple[int, DType] | None = None
    """The number of a batch's result, and the dtype that its stack would need."""


class Number(NamedTuple):
    """A Python number or a NumPy scalar. Which of the two may be known only at run time."""

    value: Value
    is_python: bool | Value


class View(NamedTuple):
    """An array with at least one axis. It lies in a captured array, or else in a slot of the loop's own heap."""

    dtype: DType
    data: Value
    shape: tuple[Extent, ...]
    strides: tuple[Extent, ...]
    owner: Capture | Value
    is_whole: bool
    """Whether it is that array itself, and no view of it."""
    is_ordered: bool
    """Whether its axes lie in C order, so that what NumPy computes from it does too."""
    is_writeable: bool | None
    """None if it is read-only whatever its owner is, as a diagonal is."""


class Compound(NamedTuple):
    """What `maker(*parts)` gives, such as a tuple, a slice, a range or an array that is still to be computed."""

    maker: Callable[..., object]
    parts: tuple[Item, ...]


@dataclass(frozen=True)
class Static:
    """A constant that is no number."""

    value: Any
    kind: type = field(init=False)
    """It is compared too, since a dtype equals None, a name and a class."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", type(self.value))


@dataclass(frozen=True)
class Capture:
    """A value from outside the loop, which has not been looked at yet."""

    path: Path


Item: TypeAlias = Number | View | Compound | Static | Capture
NONE = Static(None)


def iterator(source: object, done: int, *rest: object) -> Remaining:
    """The maker of a Cursor."""
    return Remaining(source, done)


def row_of(container: Any, key: object) -> object:
    """The maker of a container that is inside another."""
    return container[key]


def member_of(items: list[object], index: int) -> object:
    """The maker of an instance that is held as its position in a list."""
    return items[index]


def members_at(items: list[object], first: int, count: int, step: int) -> list[object]:
    """The maker of a slice of such a list."""
    return [items[first + step * number] for number in range(count)]


def substring(owner: str, start: int, length: int, address: int) -> str:
    """The maker of a string that varies. The address is that of its owner's characters."""
    return owner[start : start + length]


@dataclass(frozen=True)
class SmallList:
    """The maker of a list that the loop makes at some place and does not change, from a serial number and a tuple."""

    origin: Any

    def __call__(self, serial: int, items: tuple[object, ...]) -> list[object]:
        return list(items)


@dataclass(frozen=True)
class StoredList:
    """The maker of a list that the loop makes as records, from the block of the heap that has them."""

    form: Any

    def __call__(self, block: object) -> list[object]:
        raise NotImplementedError


@dataclass(frozen=True)
class StoredDeque:
    """The same for a deque. Its items are the last of the records."""

    form: Any

    def __call__(self, block: object) -> object:
        raise NotImplementedError


class Choice(NamedTuple):
    """One of two items of different types. The code after it is compiled for each."""

    condition: Value
    if_true: Item | Choice
    if_false: Item | Choice


def combined(maker: Callable[..., object], parts: Sequence[Item | Choice]) -> Item | Choice:
    """A Compound for each way in which some parts may be chosen."""
    for index, part in enumerate(parts):
        if isinstance(part, Choice):
            sides = (combined(maker, [*parts[:index], side, *parts[index + 1 :]]) for side in part[1:])
            return Choice(part.condition, *sides)
    return Compound(maker, tuple(parts))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Leaf:
    """Stands for a Value in a type."""

    dtype: DType


def mapped(tree: Tree, kind: type, function: Callable[[Any], object]) -> Tree:
    """The tree with a function applied to each of its outermost parts of some class."""
    if type(tree) is kind:
        return function(tree)  # type: ignore[return-value]
    if not isinstance(tree, tuple):
        return tree
    parts = [mapped(x, kind, function) if isinstance(x, tuple) or type(x) is kind else x for x in tree]
    return tuple.__new__(type(tree), parts)


def parts_of(tree: object, kind: type[Tree]) -> Iterator[Tree]:
    """The outermost parts of some class, in order."""
    waiting = [tree]
    while waiting:
        if type(part := waiting.pop()) is kind:
            yield part
        elif isinstance(part, tuple):
            waiting += part[::-1]


def as_words(values: Iterable[Value]) -> list[Value]:
    """Values that each fit a word. A complex one gives its two parts."""
    return [part for value in values for part in (value.parts if value.dtype.kind == "c" else [value])]


def type_of(tree: Tree) -> Tree:
    return mapped(tree, Value, lambda value: Leaf(value.dtype))


def describe(item: Item) -> str:
    """What a message calls an item."""
    match item:
        case Number():
            return "a number"
        case View():
            return "an array"
        case Compound(SmallList() | StoredList()):
            return "a list"
        case Compound(Struct(kind)):
            return f"a new {kind.__name__}"
        case Compound(maker) if maker is row_of:
            return "a row of a list or a dict"
        case Compound(maker) if maker in (member_of, members_at):
            return "an object from a list" if maker is member_of else "a slice of a list of objects"
        case Compound(maker) if maker in (substring, chr):
            return "a string"
        case Static(value):
            return repr(value) if value is None else getattr(value, "__name__", f"a {type(value).__name__}")
        case _:
            return "such an object"


def identities_in(tree: object) -> list[int]:
    """Those of the Structs in a tree, at any depth, once for each place."""
    found = []
    for each in parts_of(tree, Compound):
        found += [each.maker.identity] if type(each.maker) is Struct and each.maker.identity is not None else []
        found += identities_in(each.parts)
    return found


def with_structs(tree: Tree, change: Callable[[Struct, Compound], Item]) -> Tree:
    """The tree with a function applied to each Struct, after those inside it."""

    def one(item: Compound) -> Item:
        item = item._replace(parts=mapped(item.parts, Compound, one))
        return change(item.maker, item) if type(item.maker) is Struct else item

    return mapped(tree, Compound, one)

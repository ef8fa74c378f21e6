"""The types of the values that a loop captures. Its native code serves any values of the same types."""

from __future__ import annotations

import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from fuseops.loops.emit.values import Path, Static
from fuseops.scalar.value import DType

ROOT: Path = ()
"""The path of the function that holds the loop."""


@dataclass(frozen=True)
class NumberType:
    dtype: DType
    is_python: bool


@dataclass(frozen=True)
class BoolType:
    """A bool is compiled in, so that a branch which an option turns off need not compile."""

    value: bool
    is_python: bool


@dataclass(frozen=True)
class ArrayType:
    dtype: DType
    extents: tuple[int | None, ...]
    """Those that are part of the type."""
    unit_axis: int | None
    """The one along which the elements are known to be adjacent: the last, or the first of a matrix."""
    is_ordered: bool
    is_writeable: bool


@dataclass(frozen=True)
class SequenceType:
    """A short tuple, whose items are read as "item"."""

    length: int
    is_named: bool


@dataclass(frozen=True)
class FunctionType:
    """A Python function, whose globals and cells are read as "free", and whose defaults as "default"."""

    code: types.CodeType


@dataclass(frozen=True)
class ObjectType:
    """Any other object, read by "attribute" or "item", and its class's functions by "class". Messages use the name."""

    kind: str
    name: str = ""


METHOD, GENERATOR = ObjectType("bound method"), ObjectType("np.random.Generator")
RANDOM_STATE, RANDOM = ObjectType("np.random.RandomState"), ObjectType("random.Random")
LIST, LONG_TUPLE, DICT = ObjectType("list"), ObjectType("long tuple"), ObjectType("dict")
COLLECTION = ObjectType("set, deque, Counter or defaultdict")
TEXT = ObjectType("string")
"""One of ASCII characters."""
FUSED, NUMBA = ObjectType("fused function"), ObjectType("Numba function")
SPARSE = {each: ObjectType(f"{each.upper()} matrix") for each in ("csr", "csc", "dia")}
"""By SciPy's names of their formats."""
OUTPUT = ObjectType("function that prints or logs")


@dataclass(frozen=True)
class PartialType:
    """A `functools.partial`, with the names of its keywords."""

    keywords: tuple[str, ...]


@dataclass(frozen=True)
class DrawType:
    """A bound method of a generator, such as `np.random.rand`."""

    name: str


@dataclass(frozen=True)
class MadeType:
    """A range, a slice, a Recipe or a Remaining, whose parts are read as "part"."""

    maker: Callable[..., object]
    count: int


@dataclass(frozen=True)
class Answer:
    """What a path gives that ends in a question. The answer is compiled in, and is no input.

    "is" and "equals" ask whether the key's path leads to the same object,
    and "shares" whether it leads to the same namespace, as
    a module and its functions' globals are. "has" asks whether an attribute or an item is there, or None if it cannot
    simply be assigned. "length" asks for that of a list if it is short, "form" for the skeleton and the fields of its
    items, and "sample" for those of a few. "muted" asks whether a logger drops a method's messages, and "ops" for those
    of a Numba function on numbers of some dtypes. "option" asks for a string's value if that may be compiled in.
    "distribution" asks which of SciPy's a method belongs to, and "keys" for a dict's. "struct", "empty" and "role" are
    answered by `python/structs.py`, "rows", "long", "layout" and "holds" by `loops/samples.py`, and "members",
    "column" and "own" by `loops/columns.py`.
    """

    value: Any


@dataclass(frozen=True)
class Missing:
    """There is no value, or it cannot be read without running code."""

    reason: str


UNBOUND = Missing("a variable has no value")

CaptureType: TypeAlias = (
    NumberType
    | BoolType
    | ArrayType
    | SequenceType
    | FunctionType
    | PartialType
    | MadeType
    | DrawType
    | ObjectType
    | Static
    | Answer
    | Missing
)


class Environment(Protocol):
    """What is outside a loop."""

    def type_at(self, path: Path, /) -> CaptureType: ...

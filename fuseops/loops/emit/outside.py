"""The types of the values that a loop captures. Its native code serves any values of the same types."""

from __future__ import annotations

import types
from dataclasses import dataclass
from typing import Protocol, TypeAlias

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
    ones: tuple[bool, ...]
    """Which axes have length 1."""
    is_unit: bool
    """Whether the elements along the last axis are adjacent."""
    is_ordered: bool
    is_writeable: bool


@dataclass(frozen=True)
class SequenceType:
    """A short tuple or list, whose items are read as "item"."""

    length: int
    is_tuple: bool
    is_named: bool


@dataclass(frozen=True)
class FunctionType:
    """A Python function, whose globals and cells are read as "free", and whose defaults as "default"."""

    code: types.CodeType


@dataclass(frozen=True)
class ObjectType:
    """Any other object, which is read by "attribute" or by "item". The name is for messages."""

    kind: str
    name: str = ""


METHOD, GENERATOR = ObjectType("bound method"), ObjectType("np.random.Generator")


@dataclass(frozen=True)
class Missing:
    """There is no value, or it cannot be read without running code."""

    reason: str


UNBOUND = Missing("a variable has no value")

CaptureType: TypeAlias = NumberType | BoolType | ArrayType | SequenceType | FunctionType | ObjectType | Static | Missing


class Environment(Protocol):
    """What is outside a loop."""

    def type_at(self, path: Path, /) -> CaptureType: ...

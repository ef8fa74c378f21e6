"""What one attempt at a loop learns too late to use, and so passes on to the next."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from fuseops.loops.emit.values import PYTHON_TYPES, NotCompiled, Path
from fuseops.loops.front.instructions import Routine
from fuseops.scalar.op import COMPLEX_DTYPES, DTYPES
from fuseops.scalar.value import DType

Position: TypeAlias = tuple[Routine, int]
Origin: TypeAlias = tuple[Position, ...]
"""An instruction, after the calls that lead to it."""


class Tag(NamedTuple):
    """A type of number."""

    dtype: DType
    is_python: bool


NUMBER_TAGS = {kind: Tag(dtype, True) for dtype, kind in PYTHON_TYPES.items()}
NUMBER_TAGS |= {x.type: Tag(x, False) for x in sorted(DTYPES | COMPLEX_DTYPES, key=str) if x != np.float16}
TAGS = {kind: tag for kind, tag in NUMBER_TAGS.items() if tag.dtype.kind != "c"}
"""Those of the numbers that a list may hold."""
TAG_NUMBERS = {tag: number for number, tag in enumerate(TAGS.values())}


class Row(NamedTuple):
    """A field that is an array. It holds its twin, its extents, and its elements up to a whole word.

    A *twin* tells which fields and which variables are one array. In a field it is 0 for an array that is appended for
    the first time, and for one from outside it is negative: -1 is the first input.
    """

    dtype: DType
    rank: int


TWIN_SHIFT = 48
"""Any other twin has the number of a list's slot in its high bits, and the offset of a field in the others."""

Skeleton: TypeAlias = "int | tuple[Callable[..., object], tuple[Skeleton, ...]]"
"""The number of a field, or a maker with such parts. Only `tuple` and `list` take those as one argument."""


@dataclass(eq=False)
class Form:
    """What the lists from one place hold. Each item is a record, whose fields are its numbers and its arrays."""

    skeleton: Skeleton | None = None
    fields: list[frozenset[Tag] | Row] = field(default_factory=list)
    """A number's field is two words: the number of its tag, and its value."""
    is_whole: bool = True
    """Whether the records are all the items. If not, they follow those that a list from outside has."""
    is_changed: bool = False
    replaces: bool = False
    """Whether the loop assigns to items."""
    short: set[int] = field(default_factory=set)
    """The lengths of its arrays' last axes that were part of their types."""


class InPlace(NamedTuple):
    """A container whose own objects are used."""

    kinds: tuple[type, ...]
    form: Form
    """That of the innermost items."""


class Place(NamedTuple):
    """An attribute or an item of an outside object, or a "free" variable in a dict or a cell, that is assigned."""

    owner: Path
    way: str
    key: Hashable


@dataclass
class Lessons:
    """It also says where the native code begins, and whether that may have gaps."""

    start: int = 0
    is_nested: bool = False
    """Whether the loop has inner loops."""
    places: dict[Place, str] = field(default_factory=dict)
    """The register that holds the value of each. It goes from frame to frame, and its name begins with &."""
    outside: dict[Path, Form] = field(default_factory=dict)
    """The captured lists that are held as records. Each has two slots after those of the arrays: one for its records,
    and one for a copy of the items that come before those."""
    made: dict[Origin, Form] = field(default_factory=dict)
    """The same for those that the loop makes."""
    in_place: dict[Path, InPlace] = field(default_factory=dict)
    members: list[Path] = field(default_factory=list)
    """The captured lists whose instances are held as positions. `outside` has a "column" of one for each attribute."""
    texts: set[Path] = field(default_factory=set)
    """The captured strings that it looks inside. Their values are not compiled in."""
    shares_rows: bool = False
    """Whether an array may be used again after it has been appended."""
    gaps: dict[Origin, NotCompiled] | None = None
    """The instructions that are left to Python, and why. None if there may be none."""
    used: set[object] = field(default_factory=set)
    """What this attempt has relied on."""
    is_stale: bool = False

    def begin_attempt(self) -> None:
        self.used, self.is_stale = set(), False

    def revise(self, subject: object) -> None:
        """Call this when something turns out otherwise. If it has been relied on, there must be another attempt."""
        self.is_stale |= subject in self.used


class Restart(Exception):
    """The rest of this attempt would be of no use."""


class DeadEnd(NotCompiled):
    """The instruction always bails out."""

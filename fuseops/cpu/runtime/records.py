"""Tables that Python writes and native code reads. A record is a NamedTuple of words: ints here, Values there."""

from __future__ import annotations

import array
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from fuseops.codegen.code import Code
from fuseops.codegen.lifetime import immortal
from fuseops.scalar.value import Operand, Value

Word: TypeAlias = Any
"""A field: an int where Python writes a record, a Value where emitted code reads it, or the address of either."""
Record = TypeVar("Record", bound=NamedTuple)


class Tables:
    """Owns the memory of some tables, and the Python objects that they point to.

    They last as long as the process, unless they are `temporary`: whatever reads them must then hold this object.
    """

    def __init__(self, temporary: bool = False) -> None:
        self._owned: list[object] = [] if temporary else immortal([])

    def words(self, words: Iterable[int]) -> int:
        """The address of a copy of `words`."""
        table = array.array("q", words)
        self._owned.append(table)
        return table.buffer_info()[0]

    def records(self, records: Iterable[Sequence[int]]) -> int:
        return self.words(itertools.chain.from_iterable(records))

    def object(self, thing: object) -> int:
        self._owned.append(thing)
        return id(thing)


def size_of(kind: type[NamedTuple]) -> int:
    return 8 * len(kind._fields)


def fetch(code: Code, kind: type[Record], table: Operand, index: Operand = 0) -> Record:
    """Load a record. LLVM drops the fields that are not used."""
    start = code.word(table) + index * size_of(kind)
    return kind._make(code.load_words(start, len(kind._fields)))


def fields(kind: type[Record], address: Operand) -> Record:
    """The address of each field of the record at `address`."""
    return kind._make(address + offset for offset in range(0, size_of(kind), 8))


def put(code: Code, address: Operand, record: Sequence[Operand]) -> None:
    """Store a record."""
    for index, value in enumerate(record):
        code.store(address, 8 * index, value)


def update(code: Code, kind: type[NamedTuple], address: Operand, **values: Operand) -> None:
    """Store some fields of a record."""
    for name, value in values.items():
        code.store(address, 8 * kind._fields.index(name), value)


def on_stack(code: Code, record: Sequence[Operand]) -> Value:
    """The address of a copy of a record, on the stack."""
    put(code, address := code.stack(8 * len(record)), record)
    return address

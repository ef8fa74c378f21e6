"""The memory of one run of a loop, and the lists that are held in it as records."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from fuseops.graph.primitives.primitive import Array
from fuseops.loops.emit.lessons import NUMBER_TAGS, TAG_NUMBERS, TAGS, TWIN_SHIFT, Form, Row, Skeleton, Tag
from fuseops.loops.emit.python.records import NUMBER_BYTES
from fuseops.loops.emit.site import SLACK, Slot
from fuseops.loops.emit.values import PYTHON_TYPES

MAX_ROW_BYTES = 4096
"""A list of larger arrays is not worth copying."""

_free = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyMem_RawFree", ctypes.pythonapi))
_allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(("PyMem_RawMalloc", ctypes.pythonapi))
_WORDS = len(Slot._fields)
_NUMBERS = {kind: TAG_NUMBERS[tag] for kind, tag in TAGS.items()}
_TAGS = list(TAG_NUMBERS)


def slot_of(heap: Any, number: int) -> Slot:
    return Slot(*heap[_WORDS * number : _WORDS * (number + 1)])


def free(heap: Any, slots: range, kept: Container[int] = ()) -> None:
    for number in itertools.compress(slots, heap[_WORDS * slots.start : _WORDS * slots.stop : _WORDS]):
        if number not in kept:
            _free(heap[_WORDS * number])
            heap[_WORDS * number] = 0


def form_of(items: Sequence[Any]) -> tuple[Skeleton, tuple[frozenset[Tag] | Row, ...]] | tuple[()] | None:
    """The skeleton and the fields for numbers, arrays or tuples of them. It is empty for no items, and else None."""
    if not (kinds := {*map(type, items)}):
        return ()
    if kinds != {tuple}:
        return (0, (field,)) if (field := _field_of(items, kinds)) else None
    if len({*map(len, items)}) > 1 or not items[0]:
        return None
    fields: Any = tuple(_field_of(column, {*map(type, column)}) for column in zip(*items, strict=True))
    return ((tuple, tuple(range(len(fields)))), fields) if all(fields) else None


def _field_of(values: Sequence[Any], kinds: set[type]) -> frozenset[Tag] | Row | None:
    """Arrays must be alike and in C order."""
    if kinds != {np.ndarray}:
        return frozenset(map(TAGS.__getitem__, kinds)) if kinds <= TAGS.keys() else None
    (dtype, shape, _), *others = {(each.dtype, each.shape, each.strides) for each in values}
    is_plain = not others and shape and dtype.isnative and dtype.type in NUMBER_TAGS and values[0].flags.c_contiguous
    return Row(dtype, len(shape)) if is_plain and 0 < values[0].nbytes <= MAX_ROW_BYTES else None


def put(heap: Any, number: int, form: Form, items: Sequence[Any], written: Sequence[Any]) -> dict[int, Array]:
    """Fill a slot with a list's items, which its form allows for, and give the arrays among them by their twins.

    It raises OverflowError for too large an integer, or for an array that may change with one of those `written`.
    """
    if not items:
        return {}
    columns = list(zip(form.fields, [items] if form.skeleton == 0 else zip(*items, strict=True), strict=True))
    sizes = [8 + 8 * x.rank - (-column[0].nbytes & -8) if isinstance(x, Row) else NUMBER_BYTES for x, column in columns]
    if not (address := _allocate((size := len(items) * sum(sizes)) + SLACK)):
        raise MemoryError
    heap[_WORDS * number : _WORDS * (number + 1)] = address, size + 1, size, len(items)
    memory: Any = (ctypes.c_char * size).from_address(address)
    records: Array = np.ndarray((len(items), sum(sizes) // 8), np.int64, memory)
    twins: dict[int, Array] = {}
    for offset, (kind, column) in zip(itertools.accumulate(sizes, initial=0), columns, strict=False):
        if isinstance(kind, Row):
            records[:, offset // 8 : offset // 8 + 1 + kind.rank] = 0, *column[0].shape
            _put_rows(records[:, offset // 8 + 1 + kind.rank :], column, written)
            twins |= dict(zip(itertools.count((number << TWIN_SHIFT) + offset, sum(sizes)), column, strict=False))
        else:
            _put_numbers(records[:, offset // 8 :], column)
    return twins


def _put_rows(words: Array, rows: Sequence[Array], written: Sequence[Any]) -> None:
    if any(np.may_share_memory(row, each) for each in written if type(each) is np.ndarray for row in rows):
        raise OverflowError
    words.view(np.uint8)[:, : rows[0].nbytes] = np.array(rows).reshape(len(rows), -1).view(np.uint8)


def _put_numbers(words: Array, numbers: Sequence[Any]) -> None:
    kinds, tags = {*map(type, numbers)}, words[:, 0]
    tags[:] = list(map(_NUMBERS.__getitem__, map(type, numbers))) if len(kinds) > 1 else _NUMBERS[type(numbers[0])]
    for kind in kinds:
        own = [each for each in numbers if type(each) is kind] if len(kinds) > 1 else numbers
        values = np.fromiter(own, TAGS[kind].dtype, len(own))
        words[:, 1:2].view(values.dtype)[tags == _NUMBERS[kind] if len(kinds) > 1 else ..., 0] = values


class Table:
    """The records in a slot, as columns. It must not outlive the heap."""

    def __init__(self, form: Form, number: int, slot: Slot) -> None:
        self._form, self._number, self.count = form, number, slot.extra
        self._memory = (ctypes.c_char * slot.used).from_address(slot.address)
        self._width, offset = slot.used // max(self.count, 1), 0
        self.offsets: list[int] = []
        for kind in form.fields if self.count else ():
            self.offsets.append(offset)
            offset += (
                8 + 8 * kind.rank - (-self._rows(offset, kind)[0].nbytes & -8)
                if isinstance(kind, Row)
                else NUMBER_BYTES
            )

    def column(self, offset: int, dtype: np.dtype[Any], shape: tuple[int, ...] = ()) -> Array:
        strides = np.empty(shape, dtype).strides
        return np.ndarray((self.count, *shape), dtype, self._memory, offset, (self._width, *strides))

    def _rows(self, offset: int, kind: Row) -> Array:
        shape = tuple(np.frombuffer(self._memory, np.int64, kind.rank, offset + 8).tolist())
        return self.column(offset + 8 + 8 * kind.rank, kind.dtype, shape)

    def _groups(self, offset: int, tags: frozenset[Tag]) -> list[tuple[Tag, Any]]:
        """The tags that a field has, and where. That is `...` if it has one."""
        numbers = self.column(offset, np.dtype(np.int64))
        found = [(tag, mask) for tag in tags if len(tags) > 1 and (mask := numbers == TAG_NUMBERS[tag]).any()]
        return found if len(found) > 1 else [(_TAGS[numbers[0]], ...)]

    def items(self, twins: dict[int, Array]) -> list[Any]:
        """`twins` has the arrays that are known so far, and gets the others."""
        return self._built(self._form.skeleton, twins) if self.count else []

    def _built(self, skeleton: Skeleton | None, twins: dict[int, Array]) -> list[Any]:
        if isinstance(skeleton, int):
            return self._field(self.offsets[skeleton], self._form.fields[skeleton], twins)
        assert skeleton
        rows = zip(*(self._built(part, twins) for part in skeleton[1]), strict=True)
        if (maker := skeleton[0]) not in (tuple, list):
            return list(itertools.starmap(maker, rows))
        return list(rows if maker is tuple else map(list, rows))

    def _field(self, offset: int, kind: frozenset[Tag] | Row, twins: dict[int, Array]) -> list[Any]:
        if isinstance(kind, Row):
            own = (self._number << TWIN_SHIFT) + offset + self._width * np.arange(self.count)
            given = self.column(offset, np.dtype(np.int64))
            return list(
                map(twins.setdefault, np.where(given, given, own).tolist(), map(np.array, self._rows(offset, kind)))
            )
        found: list[Any] = [None] * self.count
        for tag, where in self._groups(offset, kind):
            values = self.column(offset + 8, tag.dtype)[where]
            numbers = values.tolist() if tag.is_python else list(values)
            if where is ...:
                return numbers
            for index, number in zip(np.flatnonzero(where).tolist(), numbers, strict=True):
                found[index] = number
        return found

    def array(self, first: list[Any], twins: dict[int, Array]) -> Array | None:
        """What `np.array` gives for some items and then these, or None if that is not plain."""
        skeleton = self._form.skeleton
        if not self.count and self._form.replaces and form_of(first):
            return np.array(first)
        maker, parts = skeleton if isinstance(skeleton, tuple) else (tuple, ())
        if not self.count or maker not in (tuple, list) or not all(isinstance(x, int) for x in parts):
            return None
        pieces = [self._pieces(*each, twins) for each in zip(self.offsets, self._form.fields, strict=True)]
        try:
            head = [np.array(first)] if first else []
        except ValueError:
            return None
        dtypes = {values.dtype for each in pieces for _, values in each} | {each.dtype for each in head}
        shapes = {each[0][1].shape[1:] for each in pieces}
        shape = (*[len(pieces)] * (skeleton != 0), *next(iter(shapes)))
        if (
            (len(dtypes) > 1 and not dtypes <= PYTHON_TYPES.keys())
            or len(shapes) > 1
            or any(x.shape[1:] != shape for x in head)
        ):
            return None
        result = np.empty((len(first) + self.count, *shape), np.result_type(*dtypes))
        result[: len(first)] = head[0] if head else 0
        for number, each in enumerate(pieces):
            for where, values in each:
                (result[len(first) :, number] if skeleton else result[len(first) :])[where] = values
        return result

    def _pieces(self, offset: int, kind: frozenset[Tag] | Row, twins: dict[int, Array]) -> list[tuple[Any, Array]]:
        """A field's values, and where each lot goes. Later ones replace earlier ones."""
        if not isinstance(kind, Row):
            return [(where, self.column(offset + 8, tag.dtype)[where]) for tag, where in self._groups(offset, kind)]
        given = self.column(offset, np.dtype(np.int64))
        outside = [(given == twin, twins[twin][None]) for twin in np.unique(given[given < 0]).tolist()]
        return [(..., self._rows(offset, kind)), *outside]

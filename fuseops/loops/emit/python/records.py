"""Reads and writes the records that a list's items are held as. `lessons.Form` describes them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from fuseops.cpu.runtime import capi
from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.arrays import formulas, views
from fuseops.loops.emit.lessons import TAG_NUMBERS, TWIN_SHIFT, DeadEnd, Form, Row, Skeleton, Tag
from fuseops.loops.emit.site import SLACK, SLOTS, Site, Slot
from fuseops.loops.emit.values import (
    Capture,
    Choice,
    Compound,
    Item,
    NotCompiled,
    Number,
    Path,
    SmallList,
    View,
    combined,
    describe,
    identities_in,
    parts_of,
)
from fuseops.loops.front.instructions import Struct, as_complex, pack
from fuseops.scalar.value import Value, larger, select

NUMBER_BYTES = 16
_ZEROS = capi.forever(1024)


class Records(NamedTuple):
    """A list in a slot of the heap. They begin at the slot's very address, and its `extra` counts them."""

    form: Form
    number: Value
    slot: Slot

    @classmethod
    def at(cls, site: Site, form: Form, number: Value) -> Records:
        return cls(form, number, site.slot(number))

    @property
    def count(self) -> Value:  # type: ignore[override]
        return self.number.emitter.load(self.slot.extra)  # type: ignore[attr-defined]

    @property
    def is_made(self) -> bool:
        """Whether the loop has made it. Another list may get its slot, so its arrays cannot have twins."""
        return (self.number.literal or 0) < SLOTS

    @property
    def has_rows(self) -> bool:
        return any(type(each) is Row for each in self.form.fields)


def slots_of(outside: dict[Path, Form]) -> dict[Path, int]:
    """The first slot of each captured list."""
    return dict(zip(outside, itertools.count(SLOTS, 2), strict=False))


def small_list(site: Site, items: Sequence[Item]) -> Compound:
    """A list that is held as its items, since nothing changes it. A serial number tells it from its equals."""
    site.serial.value += 1
    return Compound(SmallList(site.origin), (site.integer(site.serial.value), Compound(pack, tuple(items))))


def fit(site: Site, form: Form, skeleton: Skeleton, kinds: Sequence[frozenset[Tag] | Row]) -> None:
    """Have a form allow for items of some type."""
    old = form.fields or kinds
    if form.skeleton not in (None, skeleton) or any(
        Row in map(type, x) and x[0] != x[1] for x in zip(old, kinds, strict=True)
    ):
        raise NotCompiled("it puts items of different kinds in one list")
    new = [a if isinstance(a, Row) or isinstance(b, Row) else a | b for a, b in zip(old, kinds, strict=True)]
    if new != form.fields:
        form.skeleton, form.fields = skeleton, new
        site.lessons.revise(form)


def leaves_of(site: Site, form: Form, item: Item) -> list[Number | View]:
    """The numbers and the arrays in an item that is to be put in a list."""
    leaves: list[Number | View] = []
    serials: set[int] = set()
    places: list[int | None] = [*identities_in((item, site.held()))] if identities_in(item) else []

    def is_unshared(serial: Value) -> bool:
        is_new = id(serial) not in serials
        serials.add(id(serial))
        return is_new and not _is_held(site, serial)

    def skeleton(part: Item) -> Skeleton:
        part = site.open_to_keep(part)
        match part := formulas.as_view(site, part) if formulas.is_array(part) else part:
            case Number(value, is_python) if value.dtype.kind == "c":
                return as_complex, tuple(skeleton(Number(each, is_python)) for each in value.parts)
            case Number() | View(is_whole=True, is_ordered=True):
                leaves.append(part)
                return len(leaves) - 1
            case Compound(maker, parts) if maker is pack and parts:
                return tuple, tuple(map(skeleton, parts))
            case Compound(maker, parts) if hasattr(maker, "_fields"):
                return maker, tuple(map(skeleton, parts))
            case Compound(Struct() as maker, parts) if parts and (maker.is_frozen or places.count(maker.identity) == 1):
                return Struct(maker.kind, maker.names), tuple(map(skeleton, parts))
            case Compound(SmallList(), (Number(serial), Compound(_, parts))) if parts and is_unshared(serial):
                return list, tuple(map(skeleton, parts))
        raise NotCompiled(f"it puts {'a view' if type(part) is View else describe(part)} in a list")

    found = skeleton(item)
    fit(site, form, found, [Row(x.dtype, len(x.shape)) if type(x) is View else _tags(x) for x in leaves])  # type: ignore[arg-type]
    form.is_changed = True
    return leaves


def _is_held(site: Site, mark: Value) -> bool:
    """Whether a variable may have the array in some slot, or the list of some serial number, after this instruction."""
    is_fresh = not isinstance(mark.ir, ir.PhiInstr | ir.SelectInstr)
    return not is_fresh or any(each is mark for each in parts_of(site.held(), Value))


def _tags(number: Number) -> frozenset[Tag]:
    flags = (True, False) if isinstance(number.is_python, Value) else (number.is_python,)
    return frozenset(Tag(number.value.dtype, flag) for flag in flags)


def append(site: Site, records: Records, item: Item) -> None:
    code, slot, leaves = site.code, records.slot, leaves_of(site, records.form, item)
    for row in (leaf for leaf in leaves if type(leaf) is View):
        records.form.short |= {x for x in row.shape[-1:] if type(x) is int}
        if records.is_made:
            if not isinstance(row.owner, Value):
                raise NotCompiled("it puts an array from outside in a list that it makes")
            site.require(code.load(site.slot(row.owner).extra) == 0)
    sizes = [_row_bytes(site, x.dtype.itemsize, x.shape) if type(x) is View else NUMBER_BYTES for x in leaves]
    *offsets, width = itertools.accumulate(sizes, initial=code.word(0))
    used = code.load(slot.used)
    for leaf, offset in zip(leaves, offsets, strict=True):
        if type(leaf) is View:  # each is like the first, so that the records have one length
            with code.when(used > 0):
                extents = code.load_words(code.load(slot.address) + offset + 8, len(leaf.shape))
                for extent, wanted in zip(extents, leaf.shape, strict=True):
                    site.require(extent == wanted)
    with code.when(code.load(slot.capacity) <= used + width, likely=False):
        size = larger(2 * (used + width), 256)
        address = code.invoke(capi.python("PyMem_RawRealloc"), code.load(slot.address), size + SLACK)
        site.require(address != 0)
        code.store(slot.address, 0, address)
        code.store(slot.capacity, 0, size + 1)
    for leaf, offset in zip(leaves, offsets, strict=True):
        if type(leaf) is View:
            is_repeated = sum(type(x) is View and x.owner is leaf.owner for x in leaves) > 1
            _write_row(site, records, used + offset, leaf, is_repeated)
        elif type(leaf) is Number:
            write_numbers(site, code.load(slot.address) + used + offset, [leaf])
    code.store(slot.used, 0, used + width)
    code.store(slot.extra, 0, records.count + 1)


def write_numbers(site: Site, address: Value, numbers: Sequence[Number]) -> None:
    """To adjacent fields."""
    for offset, number in zip(itertools.count(0, NUMBER_BYTES), numbers, strict=False):
        python, numpy = (TAG_NUMBERS.get(Tag(number.value.dtype, flag), 0) for flag in (True, False))
        site.code.store(address, offset, select(site.truth(number.is_python), site.code.word(python), numpy))
        site.code.store(address, offset + 8, number.value)


def _row_bytes(site: Site, itemsize: int, shape: Sequence[Value | int]) -> Value:
    return 8 * (1 + len(shape)) + (views.size_of(site, shape) * itemsize + 7 & -8)


def _elements(site: Site, address: Value, like: View) -> View:
    """Those of an array's field."""
    return like._replace(
        data=address + 8 * (1 + len(like.shape)), strides=views.c_strides(site, like.dtype, like.shape)
    )


def _write_row(site: Site, records: Records, offset: Value, row: View, is_repeated: bool) -> None:
    code = site.code
    address = code.load(records.slot.address) + offset
    if isinstance(row.owner, Capture):
        code.store(address, 0, -1 - site.input_number(row.owner.path))
    else:
        code.store(address, 0, code.load(site.slot(row.owner).extra))
        if is_repeated or _is_held(site, row.owner):
            _share(site, records, offset, code.load(address), row)
    for axis, extent in enumerate(row.shape, 1):
        code.store(address, 8 * axis, extent)
    formulas.fill(site, _elements(site, address, row), row)


def _share(site: Site, records: Records, offset: Value, twin: Value, row: View) -> None:
    """Note that an array of the heap is the one in a field. Native code no longer writes to it."""
    assert isinstance(row.owner, Value)
    if records.is_made:
        raise NotCompiled("it uses an array that is in a list which it makes")
    site.code.store(site.slot(row.owner).extra, 0, select(twin == 0, (records.number << TWIN_SHIFT) + offset, twin))
    if not site.lessons.shares_rows:
        site.lessons.shares_rows = True
        site.lessons.revise(Row)


def require_unshared(site: Site, target: View) -> None:
    """Call this before a write. A list that has the array would not see that."""
    if isinstance(target.owner, Value) or site.outer:
        site.lessons.used.add(Row)
    if site.lessons.shares_rows and site.outer:
        raise NotCompiled("it may write to an array that is in a list")
    if site.lessons.shares_rows and isinstance(target.owner, Value):
        site.require(site.code.load(site.slot(target.owner).extra) == 0)


def width_of(site: Site, records: Records) -> Value | int:
    """The bytes of a record, of which there must be one."""
    site.lessons.used.add(records.form)
    if records.form.skeleton is None:
        raise DeadEnd
    if records.has_rows:
        return site.code.load(records.slot.used) // larger(records.count, 1)
    return NUMBER_BYTES * len(records.form.fields)


def read(site: Site, records: Records, index: Value, only_if: Value | None = None) -> Item | Choice:
    """The item at a position that is in bounds. Unless `only_if` holds, it is one of zeros and empty arrays."""
    code, offset, found = site.code, index * width_of(site, records), list[Item | Choice]()
    for kind in records.form.fields:
        address = code.load(records.slot.address) + offset
        address = address if only_if is None else select(only_if, address, code.word(_ZEROS))
        if isinstance(kind, Row):
            site.require(code.load(address) >= 0)
            row = site.allocate(kind.dtype, code.load_words(address + 8, kind.rank))
            formulas.fill(site, row, _elements(site, address, row))
            _share(site, records, offset, code.load(address), row)
            found.append(row)
            offset += _row_bytes(site, kind.dtype.itemsize, row.shape)
        else:
            found.append(read_number(site, address, kind))
            offset += NUMBER_BYTES
    return _built(records.form.skeleton, found)


def read_numbers(site: Site, form: Form, address: Value) -> Item | Choice:
    """The item in a record that has no arrays."""
    fields = [read_number(site, address + n * NUMBER_BYTES, tags) for n, tags in enumerate(form.fields)]  # type: ignore[arg-type]
    return _built(form.skeleton, fields)


def _built(skeleton: Skeleton | None, fields: Sequence[Item | Choice]) -> Item | Choice:
    if isinstance(skeleton, int):
        return fields[skeleton]
    if not skeleton or skeleton[0] is not tuple:
        raise NotCompiled("it reads something other than a real number, an array or a tuple from a list")
    return combined(pack, [_built(part, fields) for part in skeleton[1]])


def read_number(site: Site, address: Value, tags: frozenset[Tag]) -> Item | Choice:
    code, options = site.code, []
    for dtype, group in itertools.groupby(
        sorted(tags, key=lambda tag: (tag.dtype.num, tag.is_python)), lambda tag: tag.dtype
    ):
        each = [
            (code.load(address) == TAG_NUMBERS[tag], Number(code.load(address, 8, dtype), tag.is_python))
            for tag in group
        ]
        options.append(first_of(site, each))
    return first_of(site, options)[1]


def first_of(site: Site, options: Sequence[tuple[Value, Item | Choice]]) -> tuple[Value, Item | Choice]:
    """Whether any of some conditions holds, and the item of the one that does."""
    return functools.reduce(lambda a, b: (a[0] | b[0], arithmetic.choose(site, b[0], b[1], a[1])), options)


def as_array(site: Site, records: Records, is_key: bool = False) -> View:
    """`np.array` of a list of numbers, or of a list of arrays that the loop has made."""
    width, code, tags = width_of(site, records), site.code, records.form.fields[0]
    if records.form.skeleton != 0 or (isinstance(tags, Row) and not records.is_made):
        raise NotCompiled("it makes an array from a list of tuples or arrays that it has changed")
    if isinstance(tags, Row):
        return _stacked(site, records, tags, width)
    dtypes = {tag.dtype for tag in tags}
    dtype, is_met = np.result_type(*dtypes), code.variable(code.constant(False, bool))
    if dtype not in dtypes:
        raise NotCompiled("it makes an array from a list of numbers of many types")
    result = site.allocate(dtype, [records.count])
    with code.count(0, records.count) as index:
        address = code.load(records.slot.address) + index * width
        each = [(code.load(address) == TAG_NUMBERS[x], x) for x in sorted(tags, key=TAG_NUMBERS.__getitem__)]
        value = code.constant(0, dtype)
        for holds, tag in each:
            value = select(holds | (len(each) == 1), code.load(address, 8, tag.dtype).astype(dtype), value)
            is_met.value |= holds & (tag.dtype == dtype)
        code.store(result.data, index * dtype.itemsize, value)
    site.require(is_met.value | (is_key and dtypes == {np.dtype(np.int64)}))  # or NumPy would pick another dtype
    return result


def _stacked(site: Site, records: Records, kind: Row, width: Value | int) -> View:
    code = site.code
    site.require(records.count > 0)
    extents: list[Value | int] = [*code.load_words(first := code.load(records.slot.address) + 8, kind.rank)]
    if len(short := records.form.short) == 1:
        site.require(code.word(extents[-1]) == min(short))
        extents[-1] = min(short)
    result, size = (
        site.allocate(kind.dtype, [records.count, *extents]),
        views.size_of(site, extents) * kind.dtype.itemsize,
    )
    site.note_sweep(kind.rank + 1, views.size_of(site, result.shape))
    with code.count(0, records.count) as index:
        code.invoke("memcpy", result.data + index * size, first + 8 * kind.rank + index * width, size)
    return result

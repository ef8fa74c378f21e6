"""Python's lists. A short one that nothing changes is held as its items, and any other as records in the heap."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.arrays import formulas, vectors, views
from fuseops.loops.emit.lessons import DeadEnd, Form, Row
from fuseops.loops.emit.outside import LIST, LONG_TUPLE
from fuseops.loops.emit.python import containers, members, records, texts
from fuseops.loops.emit.python.originals import Originals, count_of
from fuseops.loops.emit.python.records import Records
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import (
    NONE,
    Capture,
    Choice,
    Compound,
    Item,
    NotCompiled,
    Number,
    Path,
    SmallList,
    StoredList,
    View,
    describe,
    iterator,
    parts_of,
)
from fuseops.loops.front.instructions import pack
from fuseops.scalar.flow import either
from fuseops.scalar.value import Value

MAX_BACK = 4
"""So many of the last items of a list from outside are read before the loop, so they may be arrays."""


def is_list(site: Site, item: Item) -> bool:
    """Whether an item is a list, or a tuple that is too long to be held as its items."""
    if type(item) is Capture:
        return site.type_at(item.path) in (LIST, LONG_TUPLE)
    if held := containers.find(site, item):
        return held.kinds[0] is list
    return type(item) is Compound and type(item.maker) in (SmallList, StoredList)


def make(site: Site, *items: Item) -> Item:
    form = site.lessons.made.get(site.origin) if items else site.lessons.made.setdefault(site.origin, Form())
    if form is None:
        return records.small_list(site, items)
    block = site.allocate(np.dtype("u1"), [0])
    assert isinstance(block.owner, Value)
    for item in items:
        records.append(site, Records.at(site, form, block.owner), item)
    return Compound(StoredList(form), (block._replace(data=site.code.word(0), shape=(), strides=()),))


def _outside(site: Site, item: Capture) -> Path | None:
    """The path by which a captured list is known to be held as records."""
    paths = (x for x in site.lessons.outside if x[1] != "column")
    return next((x for x in paths if x == item.path or site.ask(x, "is", item.path)), None)


def items_of(site: Site, item: Item) -> Sequence[Item] | None:
    """Those of a list that is held as its items."""
    if containers.find(site, item) or members.list_of(site, item):
        return None
    if type(item) is Compound:
        return item.parts[1].parts if type(item.maker) is SmallList else None  # type: ignore[union-attr]
    assert type(item) is Capture
    if _outside(site, item) or (count := site.ask(item.path, "length", None)) is None:
        return None
    site.lessons.used.add(LIST)
    return [site.capture(item.path, "item", index) for index in range(count)]


def has_many_arrays(site: Site, item: Item) -> bool:
    """Whether this is a short list from outside with small arrays, too many for each to get code of its own."""
    is_many = type(item) is Capture and is_list(site, item) and len(items_of(site, item) or ()) > MAX_BACK
    form = site.ask(item.path, "form", None) if type(item) is Capture and is_many else None
    return bool(form and Row in map(type, form[1]))


def records_of(site: Site, item: Item, is_whole: bool = True) -> Records:
    """A list as records. Unless it `is_whole`, those of one from outside may be only what the loop has appended."""
    if site.outer:
        raise NotCompiled("it uses a list that is held as records")
    if containers.find(site, item):
        raise NotCompiled("it makes an array from a list that it uses in place")
    if members.list_of(site, item):
        raise NotCompiled("it changes a list of objects, or uses one as a whole")
    lessons = site.lessons
    match item:
        case Compound(StoredList(form), (View(owner=Value() as number),)):
            return Records.at(site, form, number)
        case Compound(SmallList(origin)):
            lessons.made[origin], lessons.is_stale = Form(), True
            raise DeadEnd
    assert type(item) is Capture
    if not (path := _outside(site, item)):
        lessons.outside[path := item.path] = Form(is_whole=False)
        lessons.revise(LIST)
    form = lessons.outside[site.capture(*path).path]
    if is_whole or form.is_whole:
        _fit_items(site, form, path, "form")  # first, since code with a gap here must not copy the list
    else:
        lessons.used.add(path)
    if is_whole and not form.is_whole:
        form.is_whole = True
        lessons.revise(path)
    return Records.at(site, form, site.code.word(records.slots_of(lessons.outside)[path]))


def _fit_items(site: Site, form: Form, path: Path, question: str) -> bool:
    """Have a form allow for the items of a list from outside, and give whether it has any."""
    if (found := site.ask(path, question, None)) is None:
        raise NotCompiled(
            "it indexes or goes through a list that has something other than numbers, like arrays or tuples of them"
        )
    if found:
        records.fit(site, form, *found)
    return bool(found)


def _has_originals(site: Site, item: Capture, form: Form) -> bool:
    """Whether a list has items that come before its records."""
    return not form.is_whole and _fit_items(site, form, item.path, "sample")


def item_at(site: Site, item: Item, index: Value) -> Item | Choice:
    """The item at a position that is in bounds."""
    if container := containers.find(site, item):
        return container.read(site.integer(index))
    held = records_of(site, item, is_whole=False)
    if type(item) is Capture and not held.form.is_whole and site.ask(item.path, "sample", None) is None:
        count = site.ask(item.path, "length", None)  # of items that are no numbers, such as arrays
        if count in range(MAX_BACK + 1):
            return _by_position(site, item, held, index - count, range(-count, 0))
        held = records_of(site, item)
    if type(item) is not Capture or not _has_originals(site, item, held.form):
        return records.read(site, held, index)
    code, first, width = site.code, count_of(site, item), records.width_of(site, held)
    address = either(
        index < first,
        lambda: Originals(site, item, held).record_at(index),
        lambda: code.load(held.slot.address) + (index - first) * width,
    )
    return records.read_numbers(site, held.form, address)


def length(site: Site, item: Item) -> Value:
    if container := containers.find(site, item):
        return container.length()
    if type(item) is Compound and (items := items_of(site, item)) is not None:
        return site.code.word(len(items))
    if type(item) is Capture and not _outside(site, item):
        site.lessons.used.add(LIST)
        return count_of(site, item)
    held = records_of(site, item, is_whole=False)
    return held.count + count_of(site, item) if type(item) is Capture and not held.form.is_whole else held.count


def get_item(site: Site, item: Item, index: Value) -> Item | Choice:
    """For a list that is held as records."""
    held = records_of(site, item, is_whole=False)
    if held.form.is_whole or held.form.replaces or index.literal is None or not -MAX_BACK <= index.literal < 0:
        return item_at(site, item, views.position(site, index, length(site, item)))
    assert type(item) is Capture and index.literal is not None
    return _by_position(site, item, held, held.count + index, range(int(index.literal), 0))


def _by_position(site: Site, item: Capture, held: Records, position: Value, backs: range) -> Item | Choice:
    """A record, or at one of a few negative positions an item that the list had before the loop."""
    path = item.path
    options = [(position == x, site.capture(path, "item", x)) for x in backs if site.ask(path, "has", ("item", x))]
    site.lessons.used.add(held.form)
    later = [(position >= 0, records.read(site, held, position, position >= 0))] if held.form.fields else []
    if not options + later:
        raise DeadEnd
    is_there, result = records.first_of(site, [(holds, site.open_to_keep(x)) for holds, x in options] + later)
    site.require(is_there)
    return result


def _to_change(site: Site, item: Item, is_whole: bool, resizes: bool) -> Records:
    if type(item) is Capture and site.type_at(item.path) != LIST:
        raise NotCompiled("it changes a tuple")
    texts.require_none_waiting(site)
    held = records_of(site, item, is_whole)
    cursors = [each for each in parts_of(site.stack, Compound) if each.maker is iterator]
    sources = [
        each
        for cursor in cursors
        for each in containers.sources_in(cursor.parts[0])
        if is_list(site, each) and items_of(site, each) is None
        if not (containers.find(site, each) or members.list_of(site, each))
    ]
    if resizes and any(records_of(site, each, is_whole=False).form is held.form for each in sources):
        raise NotCompiled("it changes the length of a list that it is going through")
    held.form.is_changed = True
    return held


def set_item(site: Site, item: Item, key: Item, value: Item) -> Item:
    code, held = site.code, _to_change(site, item, is_whole=False, resizes=False)
    numbers = [each for each in records.leaves_of(site, held.form, value) if type(each) is Number]
    index, width = views.position(site, views.index_of(site, key), length(site, item)), _fixed_width(site, held)
    if not held.form.replaces:
        held.form.replaces = True
        site.lessons.revise(held.form)
    if type(item) is not Capture or not _has_originals(site, item, held.form):
        records.write_numbers(site, code.load(held.slot.address) + index * width, numbers)
        return NONE
    with code.branch(index < (first := count_of(site, item))) as (original, appended):
        with original:
            Originals(site, item, held).replace(index, numbers)
        with appended:
            records.write_numbers(site, code.load(held.slot.address) + (index - first) * width, numbers)
    return NONE


def _fixed_width(site: Site, held: Records) -> Value | int:
    """That of a record which is to be replaced or removed."""
    width = records.width_of(site, held)
    if held.has_rows:
        raise NotCompiled("it replaces or removes an item of a list of arrays")
    return width


def _append(site: Site, item: Item, value: Item, /) -> Item:
    records.append(site, _to_change(site, item, is_whole=False, resizes=True), value)
    return NONE


def _pop(site: Site, item: Item, key: Item | None = None, /) -> Item | Choice:
    if type(item) is Capture and site.type_at(item.path) == LIST and site.ask(item.path, "long", None):
        containers.use_in_place(site, item)
    code, held = site.code, _to_change(site, item, is_whole=True, resizes=True)
    width = _fixed_width(site, held)
    index = views.position(site, code.word(-1) if key is None else views.index_of(site, key), held.count)
    address = code.load(held.slot.address) + index * width
    result, used = records.read(site, held, index), code.load(held.slot.used) - width
    if key is not None:
        code.invoke("memmove", address, address + width, code.load(held.slot.address) + used - address)
    code.store(held.slot.used, 0, used)
    code.store(held.slot.extra, 0, held.count - 1)
    return result


METHODS: dict[str, Callable[..., Item | Choice]] = {"append": _append, "pop": _pop}


def as_array(site: Site, item: Item, dtype: np.dtype[np.generic] | None = None) -> formulas.Array:
    """`np.array` of a list or a tuple."""
    if is_list(site, item) and items_of(site, item) is None:
        found = records.as_array(site, records_of(site, item))
        return found if dtype in (None, found.dtype) else _refuse_dtype()
    shape, leaves = _nested(site, item)
    found_dtypes = {formulas.dtype_of(leaf) for leaf in leaves}
    if not leaves or (len(found_dtypes) > 2 and dtype is None and np.dtype(float) not in found_dtypes):
        raise NotCompiled("it makes an array from no numbers, or from numbers of many types")
    dtype, inner = dtype or np.result_type(*found_dtypes), formulas.shape_of(leaves[0])
    if any(len(formulas.shape_of(leaf)) != len(inner) for leaf in leaves):
        raise NotCompiled("it makes an array from items of different shapes")
    for leaf in leaves[1:]:
        for extent, wanted in zip(formulas.shape_of(leaf), inner, strict=True):
            site.require(site.code.word(extent) == wanted)
    values = [Number(arithmetic.stored(site, x, dtype), False) if type(x) is Number else x for x in leaves]
    if vectors.length_of((*shape, *inner)):
        return vectors.new(site, [x.value for x in values if type(x) is Number])
    result = site.allocate(dtype, [*(x if x == 1 else site.code.word(x) for x in shape), *inner])
    part = result._replace(shape=inner, strides=result.strides[len(shape) :])
    for number, value in enumerate(values):
        address = result.data + number * result.strides[len(shape) - 1]
        if type(value) is Number:
            site.code.store(address, 0, value.value)
        else:
            formulas.fill(site, part._replace(data=address), value)
    return result


def as_indices(site: Site, item: Item) -> Item:
    """The array that a list stands for in a key. That of an empty one has integers."""
    return (
        as_array(site, item)
        if items_of(site, item) is not None
        else records.as_array(site, records_of(site, item), True)
    )


def _refuse_dtype() -> View:
    raise NotCompiled("it makes an array of another dtype from a list that it has changed")


def _nested(site: Site, item: Item) -> tuple[tuple[int, ...], list[Item]]:
    """The lengths of some lists or tuples inside each other, and the numbers or the arrays in them."""
    if type(item := site.open(item)) is Number or formulas.is_array(item):
        return (), [item]
    parts = items_of(site, item) if is_list(site, item) else item.parts if is_tuple(item) else None  # type: ignore[union-attr]
    found = list(map(functools.partial(_nested, site), parts or ()))
    if len({shape for shape, _ in found}) != 1:
        raise NotCompiled(f"it makes an array from {describe(item)}, or from lists of different lengths")
    return (len(found), *found[0][0]), [leaf for _, leaves in found for leaf in leaves]


def is_tuple(item: Item) -> bool:
    return type(item) is Compound and item.maker is pack


def is_long_tuple(site: Site, item: Item) -> bool:
    return type(item) is Capture and site.type_at(item.path) == LONG_TUPLE


def numbers_of(site: Site, item: Item) -> list[Number]:
    """The items of a tuple or a list that is held as its items, if they are all numbers."""
    parts = items_of(site, item) if is_list(site, item) else item.parts if is_tuple(item) else None  # type: ignore[union-attr]
    opened = list(map(site.open, parts or ()))
    return [each for each in opened if type(each) is Number] if {*map(type, opened)} == {Number} else []

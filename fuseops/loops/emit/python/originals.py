"""The items that a list from outside has when a loop begins.

A short loop reads and replaces them in the list itself, and so pays only for those that it uses. One that has released
the GIL takes that back once, and copies them all to records.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from fuseops.loops.emit.lessons import TAGS, Form, Row
from fuseops.loops.emit.outside import LIST
from fuseops.loops.emit.python import objects, records
from fuseops.loops.emit.python.objects import Group, python
from fuseops.loops.emit.python.records import NUMBER_BYTES, Records
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import Capture, Number
from fuseops.loops.front.instructions import pack
from fuseops.scalar.flow import Variable
from fuseops.scalar.value import Value, select


def count_of(site: Site, items: Capture) -> Value:
    with site.code.builder.goto_block(site.prologue):
        return objects.size_of(site, site.object_at(items.path))


class Originals:
    """Their form has no arrays."""

    def __init__(self, site: Site, items: Capture, held: Records) -> None:
        self._site, self._form, self._copy = site, held.form, site.slot(held.number + 1)
        self._width, self._count = NUMBER_BYTES * len(held.form.fields), count_of(site, items)
        self._is_list = site.type_at(items.path) == LIST
        with site.code.builder.goto_block(site.prologue):
            self._list = site.object_at(items.path)

    def record_at(self, index: Value) -> Value:
        """The address of a record with an item."""
        scratch = self._site.code.stack(self._width)
        copy = self._convert(index, index + 1, scratch)
        return select(copy == 0, scratch, copy + index * self._width)

    def replace(self, index: Value, numbers: Sequence[Number]) -> None:
        site, copy = self._site, self._convert(index, index, index)
        with site.code.branch(copy == 0) as (in_list, in_copy):
            with in_list:
                item = objects.new(site, numbers[0] if self._form.skeleton == 0 else Group(pack, numbers))
                site.require(item != 0)
                site.require(python(site, "PyList_SetItem", self._list, index, item).astype("i4") == 0)
            with in_copy:
                records.write_numbers(site, copy + index * self._width, numbers)

    def _item(self, index: Value) -> Value:
        if self._is_list:
            return objects.item_of(self._site, self._list, index)
        return python(self._site, "PyTuple_GetItem", self._list, index)

    def _convert(self, start: Value, stop: Value, scratch: Value) -> Value:
        """The address of the copy. While there is none it is 0, the GIL is held, and some items are put in scratch."""
        site, code, copy, count = self._site, self._site.code, self._copy, self._count
        with code.when(code.load(copy.address) == 0, likely=False):
            with code.when(is_long := code.load(site.timer) != 0, likely=False):
                site.take_gil()
                code.store(copy.address, 0, python(site, "PyMem_RawMalloc", count * self._width))
                site.require(code.load(copy.address) != 0)
            site.require(objects.size_of(site, self._list) >= count)  # another thread may have shortened it
            first, target = select(is_long, 0, start), select(is_long, code.load(copy.address), scratch)
            with code.count(first, select(is_long, count, stop)) as each:
                site.require(put(site, self._form, self._item(each), target + (each - first) * self._width))
            with code.when(is_long, likely=False):
                code.store(copy.used, 0, count * self._width)
                code.store(copy.extra, 0, count)
        return code.load(copy.address)


def put(site: Site, form: Form, item: Value, record: Value) -> Value:
    """Write an item to a record, and give whether the form allows for it."""

    def put_field(number: int) -> Value:
        thing = item if form.skeleton == 0 else python(site, "PyTuple_GetItem", item, number)
        tags, fits = form.fields[number], Variable(site.truth(False))
        assert not isinstance(tags, Row)
        for kind in (kind for kind, tag in TAGS.items() if tag in tags):
            with site.code.when(objects.is_a(site, thing, kind)):
                value, fits.value = objects.number_in(site, thing, kind)
                records.write_numbers(site, record + number * NUMBER_BYTES, [value])
        return fits.value

    is_tuple = [lambda: objects.is_a(site, item, tuple), lambda: objects.size_of(site, item) == len(form.fields)]
    fields = [functools.partial(put_field, number) for number in range(len(form.fields))]
    return objects.all_hold(site, *(is_tuple if form.skeleton != 0 else ()), *fields)

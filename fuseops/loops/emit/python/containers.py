"""Lists of lists, dicts, sets and deques from outside a loop. Native code uses Python's own objects, with the GIL.

A row is held as the way to it, and is looked up and checked at each use. So no address outlives an operation. A loop
changes only the innermost containers, whose items are numbers or tuples of them, and so the way stays right.
"""

from __future__ import annotations

import collections
from collections.abc import Callable
from typing import NamedTuple

from fuseops.cpu.runtime import capi
from fuseops.cpu.runtime.records import on_stack
from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.arrays import views
from fuseops.loops.emit.arrays.terms import dtype_of
from fuseops.loops.emit.lessons import DeadEnd, Form, InPlace, Restart
from fuseops.loops.emit.outside import COLLECTION, DICT, LIST
from fuseops.loops.emit.python import objects, originals, records, strings
from fuseops.loops.emit.python.objects import python
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import (
    INT,
    NONE,
    Capture,
    Choice,
    Compound,
    Item,
    NotCompiled,
    Number,
    Static,
    describe,
    iterator,
    parts_of,
    row_of,
)
from fuseops.loops.front.instructions import pack
from fuseops.scalar.flow import Variable
from fuseops.scalar.value import Value

_SEQUENCES = list, collections.deque
"""Their lengths are where a tuple's is."""
_INTEGERS: list[object] = [None] * 4096
"""The latest of NumPy's integers with each remainder. The GIL guards it, so free-threaded Python does without."""


class Container(NamedTuple):
    """One that is used in place."""

    site: Site
    item: Item
    kinds: tuple[type, ...]
    """Its class, that of its rows if it has any, and so on."""
    form: Form
    outer: tuple[type, ...] = ()
    """The classes of the containers around it."""

    @property
    def is_mapping(self) -> bool:
        return issubclass(self.kinds[0], dict)

    def address(self) -> Value:
        """It holds until Python's code may run."""
        site, item = self.site, self.item
        if site.outer:
            raise NotCompiled("it uses one of Python's containers in a nest")
        if type(item) is Capture:
            site.hold_gil()
            with site.code.builder.goto_block(site.prologue):
                return site.object_at(item.path)
        assert type(item) is Compound
        owner = self._replace(item=item.parts[0], kinds=self.outer[-1:] + self.kinds, outer=self.outer[:-1])
        site.require(objects.is_a(site, row := owner._thing_at(item.parts[1]), self.kinds[0]))
        return row

    def length(self) -> Value:
        address = self.address()
        return (
            objects.size_of(self.site, address) if self.kinds[0] in _SEQUENCES else self._call("PyObject_Size", address)
        )

    def key(self, key: Item) -> Item:
        """A key as the other methods take it. A position is not negative."""
        if self.is_mapping:
            return _hashable(self.site, key)
        if self.kinds[0] is set:
            raise NotCompiled("it indexes a set")
        return self.site.integer(views.position(self.site, views.index_of(self.site, key), self.length()))

    def read(self, key: Item) -> Item | Choice:
        if self.kinds[0] is collections.defaultdict:
            self.form.is_changed = True
        if len(self.kinds) == 1:
            return self._value(self._thing_at(key))
        if self.is_mapping:
            self._thing_at(key)
        return Compound(row_of, (self.item, key))

    def write(self, key: Item, value: Item) -> Item:
        site, value, address = self.site, self._storable(value), self.address()
        if self.kinds[0] is list:
            self._call("PyList_SetItem", address, self._position(address, key), _new(site, value))
        else:
            self._call("PyObject_SetItem", address, key, value)
        return NONE

    def contains(self, key: Item) -> Value:
        key = _hashable(self.site, key)
        return self._call("PySequence_Contains", self.address(), key) != 0

    def _call(self, name: str, *args: Value | Item) -> Value:
        """A function of CPython that gives a negative number if it raises. Items are made into objects for it."""
        given = [each if isinstance(each, Value) else _new(self.site, each) for each in args]
        result = python(self.site, name, *given)
        for made, each in zip(given, args, strict=True):
            if made is not each:
                python(self.site, "Py_DecRef", made)
        if name not in ("PyObject_GetItem", "PyDict_GetItemWithError"):  # which give an object, or else 0
            self.site.require((result := result if name == "PyObject_Size" else result.astype("i4")) >= 0)
        return result

    def _position(self, address: Value, key: Item) -> Value:
        self.site.require((index := views.index_of(self.site, key)) < objects.size_of(self.site, address))
        return index

    def _thing_at(self, key: Item) -> Value:
        """A borrowed reference."""
        site, address = self.site, self.address()
        if self.kinds[0] is list:
            return objects.item_of(site, address, self._position(address, key))
        if self.is_mapping:
            return objects.found(site, self._call("PyObject_GetItem", address, key))
        return objects.found(site, python(site, "PySequence_GetItem", address, self._position(address, key)))

    def _entry(self, key: Item) -> Value:
        """A borrowed reference to a dict's value, or 0 if it has none."""
        site = self.site
        if capi.IS_FREE_THREADED:
            self._call("PyDict_GetItemRef", self.address(), key, place := site.code.stack(8))
            return site.borrow(site.code.load(place))
        with site.code.when((thing := self._call("PyDict_GetItemWithError", self.address(), key)) == 0):
            site.require(python(site, "PyErr_Occurred") == 0)
        return thing

    def _value(self, thing: Value, only_if: Value | None = None) -> Item | Choice:
        site, code, form = self.site, self.site.code, self._innermost()
        site.lessons.used.add(form)
        if form.skeleton is None:
            raise DeadEnd
        record = on_stack(code, [0, 0] * len(form.fields))
        with code.when(site.truth(True) if only_if is None else only_if):
            site.require(originals.put(site, form, thing, record))
        return records.read_numbers(site, form, record)

    def _innermost(self) -> Form:
        if len(self.kinds) > 1:
            raise NotCompiled("it adds, replaces or removes a row of a list or a dict")
        return self.form

    def _storable(self, value: Item) -> Item:
        value = self.site.open_to_keep(value)
        parts = [*map(self.site.open, value.parts)] if type(value) is Compound and value.maker is pack else [value]
        if {*map(type, parts)} != {Number} or any(dtype_of(each).kind == "c" for each in parts):
            raise NotCompiled(f"it puts {describe(value)} in a {self.kinds[0].__name__} that it uses in place")
        records.leaves_of(self.site, self._innermost(), value)
        return value if type(value) is Number else Compound(pack, tuple(parts))

    def _resize(self, name: str, *args: Item) -> None:
        """Call a method. Python does that if it is for a list that a `for` is going through."""
        site, self.form.is_changed = self.site, True
        cursors = [each for each in parts_of(site.stack, Compound) if each.maker is iterator]
        for other in filter(None, (find(site, x) for cursor in cursors for x in sources_in(cursor.parts[0]))):
            if other.kinds == self.kinds:
                site.require(other.address() != self.address())
        given = [self.address(), *(_new(site, each) for each in args)]
        method = capi.address_of(getattr(self.kinds[0], name))
        result = python(site, "PyObject_Vectorcall", method, on_stack(site.code, given), len(given), 0)
        for each in (*given[1:], result):
            python(site, "Py_DecRef", each)
        site.require(result != 0)

    # Python's methods

    def get(self, key: Item, default: Item = NONE, /) -> Item | Choice:
        site, key, default = self.site, self.key(key), self.site.open_to_keep(default)
        thing = self._entry(key)
        site.lessons.used.add(self.form)
        if self._innermost().skeleton is not None:
            return arithmetic.choose(site, thing != 0, self._value(thing, thing != 0), default)
        site.require(thing == 0)
        return default

    def put(self, name: str, value: Item, /) -> Item:
        self._resize(name, _hashable(self.site, value) if self.kinds[0] is set else self._storable(value))
        return NONE

    def pop(self, key: Item | None = None, /) -> Item | Choice:
        if key is not None and self.kinds[0] is not list:
            raise NotCompiled("it calls pop with arguments that do not compile")
        value = self._value(self._thing_at(position := self.key(key or self.site.integer(-1))))
        self._resize("pop", *[position] * (key is not None))
        return value

    def popleft(self) -> Item | Choice:
        value = self._value(self._thing_at(self.key(self.site.integer(0))))
        self._resize("popleft")
        return value

    def method(self, name: str) -> Callable[..., Item | Choice] | None:
        """The rule of one, which does not use its site."""
        if name not in _METHODS[dict if self.is_mapping else self.kinds[0]]:
            return None
        if name == "get":
            return lambda _, key, default=NONE, /: self.get(key, default)
        if name == "pop":
            return lambda _, key=None, /: self.pop(key)
        return (lambda _: self.popleft()) if name == "popleft" else lambda _, value, /: self.put(name, value)


_METHODS: dict[type, tuple[str, ...]] = {
    list: ("append", "pop"),
    dict: ("get",),
    set: ("add", "discard"),
    collections.deque: ("append", "appendleft", "pop", "popleft"),
}


def sources_in(source: Item) -> list[Item]:
    """What a `for` goes through, with what that is made of."""
    return [source, *(x for part in source.parts for x in sources_in(part))] if type(source) is Compound else [source]


def _hashable(site: Site, key: Item) -> Item:
    match key := site.open_to_keep(key):
        case Number(value):
            site.require(value == value)  # NaN is found by identity
        case Compound(maker, parts) if maker is pack:
            return Compound(pack, tuple(_hashable(site, each) for each in parts))
        case Static(str() as text):
            return site.let_vary(key) or Static(text)
        case _ if not strings.is_varying(key):
            raise NotCompiled(f"it uses {describe(key)} as a key")
    return key


def _shared(site: Site, number: Number) -> Value:
    """A new reference to one of NumPy's integers. A dict finds the very object that it has without comparing."""
    code, kept = site.code, site.code.word(capi.address_of(_INTEGERS))
    index = number.value.astype(INT) & len(_INTEGERS) - 1
    thing, kind = Variable(objects.item_of(site, kept, index)), number.value.dtype.type
    is_same = objects.all_hold(
        site,
        lambda: objects.is_a(site, thing.value, kind),
        lambda: objects.number_in(site, thing.value, kind)[0].value == number.value,
    )
    with code.when(~is_same):
        thing.value = objects.new(site, number)
        site.require(thing.value != 0)
        python(site, "PyList_SetItem", kept, index, thing.value)
    python(site, "Py_IncRef", thing.value)
    return thing.value


def _new(site: Site, item: Item) -> Value:
    if type(item) is Number and item.value.dtype.kind in "iu" and item.is_python is False and not capi.IS_FREE_THREADED:
        return _shared(site, item)
    site.require((made := objects.new(site, _as_part(item))) != 0)
    return made


def _as_part(item: Item) -> objects.Part:
    is_tuple = type(item) is Compound and item.maker is pack
    return objects.Group(pack, list(map(_as_part, item.parts))) if is_tuple else item  # type: ignore[union-attr, return-value]


def find(site: Site, item: Item) -> Container | None:
    """For what is used in place. So must a list or a dict be that is one of those, or a row of one."""
    if type(item) is Compound and item.maker is row_of and (owner := find(site, item.parts[0])):
        return Container(site, item, owner.kinds[1:], owner.form, (*owner.outer, owner.kinds[0]))
    if type(item) is not Capture or (kind := site.type_at(item.path)) not in (LIST, DICT, COLLECTION):
        return None
    if known := site.lessons.in_place.get(item.path):
        return Container(site, item, *known)
    if kind == COLLECTION or any(site.ask(each, "holds", item.path) for each in site.lessons.in_place):
        use_in_place(site, item)
    return None


def use_in_place(site: Site, item: Capture) -> None:
    """Begin another attempt, in which nothing else holds a container's items."""
    if site.outer or (layout := site.ask(item.path, "layout", None)) is None:
        raise NotCompiled("it uses a container that has something other than numbers, tuples of them, or rows of those")
    lessons, (kinds, fields) = site.lessons, layout
    lessons.in_place[item.path] = InPlace(kinds, Form(fields[0], list(fields[1])) if fields else Form())
    lessons.outside.clear()
    lessons.places.clear()
    raise Restart


def find_for(site: Site, item: Item, key: Item) -> Container | None:
    """The same for what is indexed. A dict is used in place if its key varies, and so is a list of many rows."""
    if (found := find(site, item)) or type(item) is not Capture:
        return found
    is_constant = type(key) is Static or (type(key) is Number and key.value.literal is not None)
    if site.type_at(item.path) == DICT and not is_constant:
        use_in_place(site, item)
    has_rows = site.type_at(item.path) == LIST and site.ask(item.path, "rows", None)
    if has_rows and not (is_constant and site.ask(item.path, "length", None)):
        use_in_place(site, item)
    return None


def find_whole(site: Site, item: Item) -> Container | None:
    """The same for what is measured or searched, as any dict is in place."""
    if not (found := find(site, item)) and type(item) is Capture and site.type_at(item.path) == DICT:
        use_in_place(site, item)
    return found

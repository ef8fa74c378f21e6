"""The instances in a list from outside a loop. Each is held as its position, and each attribute as a column of numbers.

`loops/columns.py` fills the columns before the native code runs, and assigns what has changed afterwards.
"""

from __future__ import annotations

from fuseops.loops.emit.arrays import views
from fuseops.loops.emit.lessons import Form, Restart
from fuseops.loops.emit.outside import LIST
from fuseops.loops.emit.python import records, texts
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
    Static,
    member_of,
    members_at,
    parts_of,
)
from fuseops.scalar.value import Value


def list_of(site: Site, item: Item, may_begin: bool = False) -> Capture | None:
    """The name by which a list is known to be held in this way. One pass over it would not repay the copies."""
    if type(item) is not Capture or site.type_at(item.path) != LIST:
        return None
    lessons = site.lessons
    if path := next((x for x in lessons.members if x == item.path or site.ask(x, "is", item.path)), None):
        if site.outer:
            raise NotCompiled("it uses a list of objects in a nest")
        return Capture(path)
    is_repeated = lessons.is_nested or len(site.origin) > 1
    if may_begin and is_repeated and not site.outer and site.ask(item.path, "members", None):
        lessons.members.append(item.path)
        lessons.outside.clear()
        lessons.places.clear()
        raise Restart
    return None


def capture_all(site: Site) -> None:
    """Call this at the entry. The lists are inputs even if a gap takes the place of each use."""
    for path in site.lessons.members:
        site.capture(site.capture(*path).path, "kind", None)


def at(site: Site, items: Capture, index: Value) -> Compound:
    """The one at a position that is in bounds."""
    return Compound(member_of, (items, site.integer(index)))


def sliced(site: Site, items: Capture, key: Compound, length: Value) -> Compound:
    return Compound(members_at, (items, *map(site.integer, views.slice_of(site, key, length))))


def is_member(item: Item) -> bool:
    return type(item) is Compound and item.maker is member_of


def class_of(item: Item) -> Path | None:
    """The path of its class, if an item is such an instance."""
    return (next(parts_of(item, Capture)).path, "kind", None) if is_member(item) else None


def are_same(a: Item, b: Item) -> Value:
    """No instance is in two lists, or twice in one."""
    (first,), (second,) = parts_of(a, Value), parts_of(b, Value)
    return (first == second) & (class_of(a) == class_of(b))


def _field(site: Site, member: Item, name: str) -> tuple[Form, Value]:
    """The form of an attribute's column, and the address of an instance's number in it."""
    if site.outer:
        raise NotCompiled("it uses a list of objects in a nest")
    (items,), (index,), lessons = parts_of(member, Capture), parts_of(member, Value), site.lessons
    if not (tags := site.ask(*(path := (items.path, "column", name)))):
        raise NotCompiled(f"the objects in a list do not all have a real number as .{name}")
    records.fit(site, form := lessons.outside.setdefault(path, Form()), 0, [tags])
    slot = site.slot(site.code.word(records.slots_of(lessons.outside)[path]))
    return form, site.code.load(slot.address) + index * records.NUMBER_BYTES


def read(site: Site, member: Item, key: Static) -> Item | Choice:
    if site.ask(class_of(member), "role", key.value) == "method":
        return Compound(getattr, (member, key))
    form, address = _field(site, member, key.value)
    site.lessons.used.add(form)
    return records.read_numbers(site, form, address)


def write(site: Site, member: Item, name: str, value: Item) -> Item:
    form, address = _field(site, member, name)
    if type(value := site.open(value)) is not Number or value.value.dtype.kind == "c":
        raise NotCompiled(f"it assigns something other than a real number to .{name} of an object in a list")
    if not site.ask(next(parts_of(member, Capture)).path, "own", name):
        raise NotCompiled(f"it assigns .{name}, which an object in a list still takes from its class")
    texts.require_none_waiting(site)
    records.leaves_of(site, form, value)
    records.write_numbers(site, address, [value])
    return NONE

"""A deque that the loop makes, as records. Those that `popleft` has taken stay in front until they are half of all."""

from __future__ import annotations

from collections.abc import Callable

from fuseops.loops.emit.python import lists, records, texts
from fuseops.loops.emit.python.records import Records
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import NONE, Choice, Compound, Item, NotCompiled, StoredDeque, StoredList, View
from fuseops.scalar.value import Value


def held_in(site: Site, item: Item) -> Records | None:
    match item:
        case Compound(StoredDeque(form), (View(owner=Value() as number),)) if not site.outer:
            return Records.at(site, form, number)
    return None


def make(site: Site, items: Item | None = None, /) -> Item:
    """From nothing, or from a few items."""
    parts = (
        ()
        if items is None
        else lists.items_of(site, items)
        if lists.is_list(site, items)
        else getattr(items, "parts", None)
    )
    if site.outer or parts is None or not (items is None or lists.is_list(site, items) or lists.is_tuple(items)):
        raise NotCompiled("it makes a deque from something other than a few items")
    stored = lists.make(site)
    assert type(stored) is Compound and type(stored.maker) is StoredList
    deque = stored._replace(maker=StoredDeque(stored.maker.form))
    for part in parts:
        _append(site, deque, part)
    return deque


def _append(site: Site, deque: Item, item: Item, /) -> Item:
    held = held_in(site, deque)
    assert held
    if any(type(leaf) is View for leaf in records.leaves_of(site, held.form, item)):
        raise NotCompiled("it puts an array in a deque that it makes")
    texts.require_none_waiting(site)
    records.append(site, held, item)
    return NONE


def _pop_left(site: Site, deque: Item, /) -> Item | Choice:
    held = held_in(site, deque)
    assert held
    code, width, start = site.code, records.width_of(site, held), site.code.load(held.slot.address)
    site.require((count := held.count) > 0)
    with code.when(code.load(held.slot.used) > 2 * (size := count * width), likely=False):
        code.invoke("memcpy", start, start + code.load(held.slot.used) - size, size)
        code.store(held.slot.used, 0, size)
    code.store(held.slot.extra, 0, count - 1)
    return records.read_numbers(site, held.form, start + code.load(held.slot.used) - size)


METHODS: dict[str, Callable[..., Item | Choice]] = {"append": _append, "popleft": _pop_left}

"""The attributes, items of dicts and global variables that a loop assigns. Registers hold them until it ends."""

from __future__ import annotations

from collections.abc import Hashable

from fuseops.loops.emit.lessons import Place
from fuseops.loops.emit.outside import Missing
from fuseops.loops.emit.python import containers, texts
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import NONE, Capture, Item, NotCompiled, Path, Static


def among(registers: dict[str, Item]) -> dict[str, Item]:
    """The registers of places."""
    return {name: item for name, item in registers.items() if name.startswith("&")}


def at_entry(site: Site) -> dict[str, Item]:
    """Their first values. One that its owner does not have yet is not made unless the loop assigns it."""
    found = {}
    for (owner, way, key), name in site.lessons.places.items():
        site.capture(*owner)
        path = (owner[0] if way == "free" else owner, way, key)
        if site.ask(owner, "has", (way, key)) and not isinstance(site.type_at(path), Missing):
            found[name] = site.open_to_keep(site.capture(*path))
    return found


def is_variable(site: Site, name: str) -> bool:
    """Whether the loop assigns some global or closure variable of this name."""
    return any(place[1:] == ("free", name) for place in site.lessons.places)


def _register(site: Site, owner: Path, way: str, key: Hashable) -> str | None:
    dicts = [path for path, each in site.lessons.in_place.items() if each.kinds[0] is dict and way == "attribute"]
    if any(site.ask(x, "shares", owner) for x in dicts) or (way == "item" and containers.find(site, Capture(owner))):
        raise NotCompiled("it uses a dict both in place and in another way")
    alike = [place for place in site.lessons.places if place.key == key]
    owner = site.capture(owner, "holder", key).path if alike and way == "free" else owner
    found = (x for x in alike if x == (owner, way, key) or site.ask(x.owner, "shares", owner))
    return next((site.lessons.places[x] for x in found), None)


def read(site: Site, owner: Path, way: str, key: Hashable) -> Item:
    """An attribute, an item, or a free variable of a function."""
    name = _register(site, owner, way, key)
    return (name and site.place(name)) or site.capture(owner, way, key)


def get(site: Site, owner: Capture, key: Item, default: Item = NONE, /) -> Item:
    """That method of a dict."""
    if type(key) is not Static:
        raise NotCompiled("it looks up a key that varies")
    name = _register(site, owner.path, "item", key.value)
    is_there = (name and site.place(name)) or site.ask(owner.path, "has", ("item", key.value))
    if is_there is None:
        raise NotCompiled("it calls get on a module's variables")
    return read(site, owner.path, "item", key.value) if is_there else default


def write(site: Site, owner: Path, way: str, key: Hashable, value: Item) -> None:
    texts.require_none_waiting(site)
    if not (name := _register(site, owner, way, key)):
        owner = site.capture(owner, "holder", key).path if way == "free" else owner
        if site.ask(owner, "has", (way, key)) is None:
            raise NotCompiled(f"assigning {'.' * (way == 'attribute')}{key} may run code of its own")
        name = site.lessons.places[Place(owner, way, key)] = f"&{len(site.lessons.places)}"
        site.lessons.is_stale = True
    site.registers[name] = value

"""The instances, named tuples and dicts that a loop makes. Each is held as its fields, so none is allocated."""

from __future__ import annotations

import dataclasses
import inspect
import types
from collections.abc import Mapping, Sequence
from typing import Any

from fuseops.loops.emit.outside import DICT
from fuseops.loops.emit.python import members, places
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import (
    Capture,
    Compound,
    Item,
    NotCompiled,
    Path,
    Static,
    describe,
    identities_in,
    iterator,
    parts_of,
)
from fuseops.loops.front.instructions import Struct
from fuseops.proxies import classify
from fuseops.trace.journal.stores import has_plain_setattr


def struct_of(value: Any) -> Struct | None:
    """That of a class, or of an instance's, if making one does no more than set its fields."""
    kind: Any = value if isinstance(value, type) else type(value)
    if classify.is_plain_record(kind):
        return Struct(kind, kind._fields)
    options, has_plain_class = vars(kind).get("__dataclass_params__"), type(kind).__call__ is type.__call__
    if not (options and options.init and has_plain_class and kind.__new__ is object.__new__):
        return None
    names, code = tuple(each.name for each in dataclasses.fields(kind)), getattr(kind.__init__, "__code__", None)
    found = [inspect.getattr_static(kind, name, None) for name in (*names, "__post_init__", "__del__")]
    has_hooks = any(found[-2:]) or any(
        hasattr(x, "__get__") and type(x) is not types.MemberDescriptorType for x in found
    )
    is_generated = code and code.co_filename == "<string>" and code.co_varnames[1 : code.co_argcount] == names
    is_plain = kind.__getattribute__ is object.__getattribute__ and (options.frozen or has_plain_setattr(kind))
    return Struct(kind, names) if is_generated and is_plain and not has_hooks else None


def empty_of(kind: Any) -> Struct | None:
    """That of a user's class whose instances begin empty, and have their attributes read and assigned as usual."""
    if not (isinstance(kind, type) and classify.is_users(kind)) or inspect.isabstract(kind):
        return None
    owner: Any = kind
    is_ordinary = owner.__new__ is object.__new__ and type(owner).__call__ is type.__call__
    is_plain = owner.__getattribute__ is object.__getattribute__ and has_plain_setattr(kind)
    return Struct(kind, ()) if is_ordinary and is_plain and not hasattr(kind, "__del__") else None


def role_of(name: str, kind: Any) -> str | None:
    """What a name is to an instance: a "field", a "constant" that one may hide, a "method" or a "property"."""
    member = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), dataclasses.MISSING)
    if type(member) is types.MemberDescriptorType:
        return "field" if member.__name__ == name else None  # or else it is a second name for a slot
    if type(member) in (types.FunctionType, property):
        return "method" if type(member) is types.FunctionType else "property"
    if hasattr(member, "__get__") or not kind.__dictoffset__:
        return None
    return "field" if member is dataclasses.MISSING else "constant"


def new(site: Site, struct: Struct, fields: Sequence[Item]) -> Compound:
    maker = struct.kind if struct.is_tuple else dataclasses.replace(struct, identity=site.new_identity())
    return Compound(maker, tuple(fields))


def from_arguments(site: Site, struct: Struct, args: Sequence[Item], named: Mapping[str, Item]) -> Compound:
    """What a call of the class gives."""
    if len(args) > len(struct.names) or named.keys() != {*struct.names[len(args) :]}:
        raise NotCompiled(f"it calls {struct.kind.__name__} with other than one argument for each field")
    return new(site, struct, [*args, *(named[name] for name in struct.names[len(args) :])])


def found_in(item: Item) -> tuple[Struct, dict[str, Item]] | None:
    """The struct and the fields of one that the loop has made."""
    if type(item) is not Compound:
        return None
    if type(item.maker) is Struct:
        return item.maker, dict(zip(item.maker.names, item.parts, strict=True))
    names = getattr(item.maker, "_fields", None)
    return names and (Struct(item.maker, names), dict(zip(names, item.parts, strict=True)))


def role_in(site: Site, item: Item, name: str) -> tuple[str | None, Any]:
    """For an instance that the loop has made or takes from a list: what `role_of` gives, and the member's path."""
    if not (path := class_of(item)) or name in getattr(item.maker, "names", ()):  # type: ignore[union-attr]
        return None, None
    return site.ask(path, "role", name), (path, "attribute", name)


def class_of(item: Item) -> Path | None:
    """The path of such an instance's class."""
    return item.maker.path if type(item) is Compound and type(item.maker) is Struct else members.class_of(item)


def field(site: Site, item: Item, is_attribute: bool, key: Item) -> Item | None:
    struct, fields = found_in(item) or (None, {})
    if not struct or type(key) is not Static or (struct.kind is dict) == is_attribute:
        return None
    role, path = role_in(site, item, key.value)
    if role == "method":
        return Compound(getattr, (item, key))
    return site.capture(*path) if role == "constant" else fields.get(key.value)


def assign(site: Site, item: Compound, is_attribute: bool, key: Item, value: Item) -> None:
    """All that hold the object get one with the new field."""
    struct, fields = found_in(item) or (None, {})
    if not struct or struct.is_frozen or (struct.kind is dict) == is_attribute or site.outer:
        raise NotCompiled(f"it assigns to a part of {describe(item)}")
    if type(key) is not Static or type(key.value) is not str or struct.identity in identities_in(value):
        raise NotCompiled(f"it puts a key that varies, or the object itself, in {describe(item)}")
    if is_attribute and key.value not in fields and role_in(site, item, key.value)[0] not in ("field", "constant"):
        raise NotCompiled(f"assigning .{key.value} may run code of its own")
    cursors = (each for each in parts_of(site.stack, Compound) if each.maker is iterator)
    if key.value not in fields and struct.identity in identities_in(tuple(cursors)):
        raise NotCompiled(f"it adds to {describe(item)} that it is going through")
    fields |= {key.value: value}
    site.replace(struct, Compound(dataclasses.replace(struct, names=tuple(fields)), tuple(fields.values())))


def replaced(site: Site, item: Item, changes: Mapping[str, Item], is_tuple: bool) -> Compound:
    """`_replace` of a named tuple, or else `dataclasses.replace`."""
    found = found_in(item)
    if found and found[0].path:  # its `__init__` may do more than set the fields, and the loop may have added some
        found = found if getattr(site.ask(found[0].path, "struct", None), "names", None) == found[0].names else None
    if type(item) is Capture and (struct := site.ask(item.path, "struct", None)):
        found = struct, {name: places.read(site, item.path, "attribute", name) for name in struct.names}
    if not found or found[0].kind is dict or found[0].is_tuple != is_tuple:
        raise NotCompiled(f"it replaces the fields of {describe(item)}")
    return from_arguments(site, found[0], (), found[1] | dict(changes))


def is_dict(site: Site, item: Item) -> bool:
    if type(item) is Capture:
        return site.type_at(item.path) == DICT
    return type(item) is Compound and type(item.maker) is Struct and item.maker.kind is dict


def keywords_in(site: Site, item: Item) -> dict[str, Item]:
    """The items of a dict whose keys are strings, and which gets no more."""
    if (found := found_in(item)) and found[0].kind is dict:
        return found[1]
    keys = site.ask(item.path, "keys", None) if type(item) is Capture and is_dict(site, item) else None
    if type(item) is not Capture or keys is None:
        raise NotCompiled(f"it goes through the keys of {describe(item)}")
    lessons = site.lessons
    growing = [*lessons.in_place, *(owner for owner, _, key in lessons.places if key not in keys)]
    if any(each == item.path or site.ask(each, "shares", item.path) for each in growing):
        raise NotCompiled("it goes through a dict that it may add to")
    lessons.used.add(DICT)
    return {key: places.read(site, item.path, "item", key) for key in keys}

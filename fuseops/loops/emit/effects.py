"""The operations that change Python's objects or write output. Only a loop whose rounds run in order may have them."""

from __future__ import annotations

import collections
import operator
from collections.abc import Sequence

from fuseops.loops.emit import indexing, operations
from fuseops.loops.emit.arrays import formulas
from fuseops.loops.emit.outside import OUTPUT
from fuseops.loops.emit.python import bars, containers, deques, lists, members, places, strings, structs, texts
from fuseops.loops.emit.rules import calls
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import NONE, Capture, Choice, Compound, Item, NotCompiled, Path, Static, describe
from fuseops.loops.front.instructions import Apply, Struct, assign_free, make_list, pack
from fuseops.loops.front.iterators import entries


def perform(site: Site, instruction: Apply, args: Sequence[Item], scope: Path) -> Item | Choice | None:
    """The result of an Apply, or None if it is no such operation. `scope` is the path of its function."""
    function = instruction.function
    if function is make_list:
        return lists.make(site, *args)
    if function in bars.RULES:
        return bars.RULES[function](site, len(instruction.keywords), *args)
    if function is assign_free:
        places.write(site, scope, "free", indexing.key_of(site, args[0]), operations.bound(site, args[1]))
        return NONE
    if found := _on_container(site, instruction, args):
        return found
    if function is setattr or function is operator.setitem:
        owner, key = map(site.open, args[:2])
        if function is operator.setitem and lists.is_list(site, owner):
            return lists.set_item(site, owner, key, args[2])
        if function is setattr and members.is_member(owner):
            return members.write(site, owner, indexing.key_of(site, key), args[2])
        if type(owner) is Compound and type(owner.maker) is Struct:
            texts.require_none_waiting(site)
            value = operations.bound(site, args[2])
            structs.assign(site, owner, function is setattr, key, value)
            return NONE
        if type(owner) is Capture:
            way = "attribute" if function is setattr else "item"
            places.write(site, owner.path, way, indexing.key_of(site, key), operations.bound(site, args[2]))
            return NONE
        if function is setattr:
            raise NotCompiled(f"it assigns an attribute of {describe(owner)}")
    match args[0] if function is operator.call else None:
        case Compound(maker, (owner, Static(name))) if maker is getattr and lists.is_list(site, owner):
            return calls.call_rule(site, name, lists.METHODS.get(name), [owner, *args[1:]], instruction.keywords)
        case Compound(maker, (owner, Static(name))) if maker is getattr and deques.held_in(site, owner):
            return calls.call_rule(site, name, deques.METHODS.get(name), [owner, *args[1:]], instruction.keywords)
        case Capture(path) if site.type_at(path) == OUTPUT:
            given = [_shown(site, x) for x in args[1 : len(args) - len(instruction.keywords)]]
            may_raise = not given or instruction.keywords or Compound in map(type, given)  # as bad formats do
            if may_raise or not site.ask(path, "muted", None):
                site.call_back(Compound(pack, (args[0], *given, *args[1 + len(given) :])))
            return NONE
    return None


def _on_container(site: Site, instruction: Apply, args: Sequence[Item]) -> Item | Choice | None:
    """An operation on a container that is used in place. Even a read may add a key to a defaultdict."""
    function = instruction.function
    match args[0] if function is operator.call else None:
        case Compound(maker, (owner, Static(name))) if maker is getattr and type(owner) in (Capture, Compound):
            is_lookup = name == "get" and len(args) > 1
            held = containers.find_for(site, owner, site.open(args[1])) if is_lookup else containers.find(site, owner)
            if held and not is_lookup:
                texts.require_none_waiting(site)
            return held and calls.call_rule(site, name, held.method(name), args[1:], instruction.keywords)
    if function not in (operator.getitem, operator.setitem):
        return None
    owner, key = map(site.open, args[:2])
    if not (held := containers.find_for(site, owner, key)):
        return None
    if function is operator.getitem:
        return held.read(held.key(key)) if held.kinds[0] is collections.defaultdict else None
    texts.require_none_waiting(site)
    return held.write(held.key(key), args[2])


def _shown(site: Site, item: Item) -> Item:
    """Something to be made into text. An object could look at attributes that registers are holding."""
    item = site.open_to_keep(item)
    is_instance = type(item) is Compound and type(item.maker) is Struct and item.maker.kind is not dict
    if (
        is_instance
        or getattr(item, "maker", None) is entries
        or (type(item) is Capture and not (lists.is_list(site, item) and lists.numbers_of(site, item)))
    ):
        raise NotCompiled("it prints an object, or a list that it changes")
    if type(item) is Compound and not formulas.is_formula(item) and not strings.is_varying(item):
        for part in item.parts:
            _shown(site, part)
    return item

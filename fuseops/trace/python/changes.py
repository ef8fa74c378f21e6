"""Defers the function's stores to attributes and items, and its appends, so that a replay can make them too.

Each function gives NotImplemented for a change that could run unknown code or could raise. That is then a break.
"""

from __future__ import annotations

import collections
import functools
import inspect
import operator
import types
from typing import Any

from fuseops.proxies import trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Guarded, Selected
from fuseops.trace import host
from fuseops.trace.journal import effects
from fuseops.trace.journal.stores import has_plain_setattr
from fuseops.trace.python import containers
from fuseops.trace.replay.dependence import Role
from fuseops.trace.replay.recorder import is_fixed
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary

ADDERS = {list: ("append", "extend"), collections.deque: ("append", "extend")}
"""The methods that add to a sequence without reading it."""


def may_defer(tracer: Tracer, owner: object, value: object) -> bool:
    """Whether a change may wait that puts a value into an object."""
    if type(owner) is not Guarded or owner.proxy_parts is not None or is_fixed(owner.proxy_source):
        return False
    if not tracer.may_defer:
        return False
    return (type(value) in trees.MUTABLE and value in tracer.journal.shared) or not any(
        map(effects.is_opaque, trees.walk(value))
    )


def _kept(tracer: Tracer, value: Any) -> Any:
    for part in trees.walk(value):
        if type(part) is Selected:
            tracer.pick(part)
    return value


def set_attribute(function: Function, tracer: Tracer, owner: Any, name: Any, value: Any) -> Any:
    """For `setattr`, or for the `object.__setattr__` by which a frozen dataclass is filled."""
    if type(name) is not str or type(owner) is not Guarded or owner.proxy_parts is not None:
        return NotImplemented
    kind: Any = type(owner.proxy_value)
    if not (has_plain_setattr(kind) or (function is not setattr and _is_written_in_python(kind))):
        return NotImplemented
    found = inspect.getattr_static(kind, name, None)
    if function is setattr:
        tracer.journal.guard_members(kind, "__setattr__")
    if type(found) is property and inspect.isfunction(found.fset):
        tracer.recorder.guard_identity(tracer.recorder.attribute(tracer.recorder.constant(kind), name), found)
        tracer.call(tracer.wrap(*tracer.journal.constant(found.fset)), (owner, value))
        return None
    is_slot = type(found) is types.MemberDescriptorType and "__slots__" in vars(found.__objclass__)
    is_slot = is_slot and found.__name__ == name  # a read by the slot's own name would miss a store to its alias
    is_own = kind.__dictoffset__ != 0 and not (hasattr(type(found), "__set__") or hasattr(type(found), "__delete__"))
    if not (is_slot or is_own) or name.startswith("__") or not may_defer(tracer, owner, value):
        return NotImplemented
    tracer.journal.guard_members(kind, name)
    tracer.journal.stores.set_attribute(function, owner.proxy_known, name, _kept(tracer, value))
    return None


def _is_written_in_python(kind: type) -> bool:
    """Whether no compiled base of a class has its own way to set attributes."""
    own = (vars(base).get("__setattr__") for base in kind.__mro__[:-1])
    return all(each is None or inspect.isfunction(each) for each in own)


def set_item(tracer: Tracer, owner: Any, key: Any, value: Any) -> Any:
    if not (may_defer(tracer, owner, value) and containers.is_key(key)):
        return NotImplemented
    container, stores = owner.proxy_value, tracer.journal.stores
    if type(container) is list and type(trees.sample(key)) is int and stores.added(owner.proxy_known) is None:
        if not -len(container) <= (key := containers.settled_key(tracer, key)) < len(container):
            return NotImplemented
        if key < 0:
            key += tracer.journal.length(owner.proxy_known)
        tracer.recorder.guard(f"len({owner.proxy_source}) > {key}", Role.CHECK)
    elif type(container) in containers.MAPPINGS and "__builtins__" not in container and _is_hashable(key):
        named, key = host.emit_source(tracer, key), containers.settled_key(tracer, key)
        tracer.recorder.guard_truth(f"{named} in {owner.proxy_source}", key in container)
    else:
        return NotImplemented
    stores.set_item(owner.proxy_known, key, _kept(tracer, value))
    return None


def _is_hashable(key: object) -> bool:
    """NaN is left out, since which key it is depends on its identity."""
    parts = trees.walk(trees.sample(key))
    return all(type(part) not in (*trees.MUTABLE, slice) and bool(part == part) for part in parts)


def adder(tracer: Tracer, owner: Guarded, name: str) -> Function:
    """What the function holds for a method in ADDERS."""
    return functools.partial(_add, tracer, owner, name)


def _add(tracer: Tracer, owner: Guarded, name: str, /, *args: Any, **kwargs: Any) -> Any:
    function, stores = getattr(type(owner.proxy_value), name), tracer.journal.stores
    if len(args) == 1 and not kwargs and tracer.may_defer:
        tracer.review()
        (item,) = args
        if name == "extend" and (type(item) in (list, tuple) or inspect.isgenerator(item)):
            for each in list(item) if type(item) is list else item:
                _add(tracer, owner, "append", each)
            return None
        if name == "append" and may_defer(tracer, owner, item):
            return stores.append(function, owner.proxy_known, _kept(tracer, item))
        if type(item) is Guarded and may_defer(tracer, owner, item) and type(item.proxy_value) is list:
            return stores.extend(function, owner.proxy_known, item)
    if tracer.phase.is_forwarding:
        return tracer.call(function, (owner, *args), kwargs)
    return boundary.outside(
        tracer, getattr(owner.proxy_value, name), args, kwargs, f"{function.__qualname__}() is not fused"
    )


def add_in_place(tracer: Tracer, owner: Any, items: Any) -> Any:
    """`+=` on a list from outside."""
    if type(owner) is not Guarded or owner.proxy_parts is not None or type(owner.proxy_value) is not list:
        return NotImplemented
    if type(items) is not list:
        return NotImplemented
    _add(tracer, owner, "extend", items)
    return owner


STORES: dict[Any, Function] = {
    setattr: functools.partial(set_attribute, setattr),
    object.__setattr__: functools.partial(set_attribute, object.__setattr__),
    operator.setitem: set_item,
}
"""These take an owner, a name or a key, and a value."""

"""Reads from outside lists, tuples, dicts and sets that a replay can repeat and check.

Each function takes the tracer and the real one's arguments, and gives NotImplemented where unknown code could run.
"""

from __future__ import annotations

import copy
import enum
import functools
import itertools
import operator
import types
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from fuseops.proxies import classify, trees
from fuseops.proxies.data import is_data
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Guarded, Number
from fuseops.proxies.storage import Known
from fuseops.trace import host
from fuseops.trace.tracer import Tracer

MAPPINGS: tuple[type[dict[Any, Any]], ...] = (dict, OrderedDict, defaultdict)
_KEYS = tuple(type(kind().keys()) for kind in MAPPINGS)
_VIEWS = (*_KEYS, *(type(view) for kind in MAPPINGS for view in (kind().values(), kind().items())))
_ITEMS = tuple(type(kind().items()) for kind in MAPPINGS)
_READS_CHANGED = "it reads the whole of a container that it has changed"
_INDEXABLE = (enum.EnumType, type(np.s_))


def _is_sequence(value: Any) -> bool:
    kind = type(value)
    return kind in (list, tuple) or (trees.is_named_tuple(kind) and not classify.has_special_methods(kind))


def _compares_by_identity(value: Any) -> bool:
    if isinstance(value, enum.Enum):
        return not classify.has_special_methods(type(value))
    return type(value) in (type, types.ModuleType, types.FunctionType, object)


def is_key(key: Any) -> bool:
    """Whether hashing and comparing a value reads nothing that can change."""
    return is_data(key, sequences=False) or (type(key) is Guarded and _compares_by_identity(key.proxy_value))


def settled_key(tracer: Tracer, key: Any) -> Any:
    """The real key, under a guard."""
    if type(key) is Guarded:
        tracer.recorder.guard_identity(key.proxy_source, key.proxy_value)
    return trees.real(key)


def _moving_key(tracer: Tracer, owner: Guarded, key: Any) -> Known | None:
    """A key with integers that may differ, if a replay can look it up anew. It cannot while changes wait there."""
    parts = key if type(key) is tuple else (key,)
    if Number not in map(type, parts) or tracer.journal.stores.is_changed(owner.proxy_known):
        return None
    if not all(type(x) in (int, str) or isinstance(x, np.integer) for x in trees.sample(parts)):
        return None
    return Known(trees.sample(key), host.emit_source(tracer, key))


def getitem(tracer: Tracer, owner: Guarded, key: Any) -> Any:
    value = owner.proxy_value
    if not is_key(key) or not (_is_sequence(value) or type(value) in MAPPINGS or isinstance(value, _INDEXABLE)):
        return NotImplemented
    if not isinstance(value, _INDEXABLE) and (moving := _moving_key(tracer, owner, key)):
        if type(value) not in MAPPINGS or (type(value) is not defaultdict and moving.value in value) or key in owner:
            return tracer.wrap(*tracer.journal.item_at(owner.proxy_known, moving))
        if type(value) is not defaultdict:
            raise KeyError(key)  # with the proxy, since the function may read it
    key = settled_key(tracer, key)
    if tracer.journal.stores.changes_outside and (stored := _stored(tracer, owner, key)):
        return stored[0]
    if type(value) is defaultdict and key not in owner:  # reading it would add it
        return NotImplemented
    return tracer.wrap(*tracer.journal.item(owner.proxy_known, key))


def _stored(tracer: Tracer, owner: Guarded, key: Any) -> list[Any]:
    """The value that waits for an item, as a list of one or none."""
    stores, known = tracer.journal.stores, owner.proxy_known
    if type(known.value) in MAPPINGS:
        return stores.item(known, key)
    if type(known.value) is not list or not stores.is_changed(known):
        return []
    added, is_index = stores.added(known), isinstance(key, int | np.integer)
    if is_index and added and key == -1:
        return added
    if is_index and (added is None or 0 <= key < len(known.value)):
        return stores.item(known, int(key) if key >= 0 else int(key) + tracer.journal.length(known))
    tracer.expose_state(_READS_CHANGED)
    return []


def _is_sized(value: object) -> bool:
    return _is_sequence(value) or type(value) in (*MAPPINGS, *_VIEWS)


def _behind(tracer: Tracer, owner: Guarded) -> Guarded:
    """The dict of a view, or any other container itself. Once this returns, no item waits to be added to it."""
    stores = tracer.journal.stores
    _, whole = tracer.journal.views.get(id(owner.proxy_value), (None, owner))
    if stores.changes_outside and (type(whole.proxy_value) in _VIEWS or stores.added(whole.proxy_known) is not None):
        tracer.expose_state(_READS_CHANGED)
    return whole


def length(tracer: Tracer, owner: Guarded) -> Any:
    if not _is_sized(owner.proxy_value):
        return NotImplemented
    _behind(tracer, owner)
    tracer.parameters.note_variation()
    return tracer.journal.length(owner.proxy_known)


def truth(tracer: Tracer, owner: Guarded) -> Any:
    """Whether a container has items, which unlike its length stays the same as it grows."""
    if not _is_sized(value := owner.proxy_value):
        return NotImplemented
    if tracer.journal.stores.changes_outside and type(value) is list and tracer.journal.stores.added(owner.proxy_known):
        return True
    _behind(tracer, owner)
    tracer.recorder.guard_truth(owner.proxy_source, value)
    return bool(value)


def _iterate(function: Function, tracer: Tracer, owner: Guarded) -> Any:
    """`iter` or `reversed`. The real iterator does the work, so a change that the loop makes shows as it would."""
    if length(tracer, owner) is NotImplemented:
        return NotImplemented
    items = tracer.journal.items(owner.proxy_known, function, _is_sequence(owner.proxy_value))
    return _wrapped(tracer, owner, function, items)


def _wrapped(tracer: Tracer, owner: Guarded, order: Function, items: Iterator[Known]) -> Iterator[Any]:
    stores, value = tracer.journal.stores, owner.proxy_value
    keys: list[Any] = []
    for position in itertools.count() if order is iter else itertools.count(len(value) - 1, -1):
        whole = _behind(tracer, owner)
        if (item := next(items, None)) is None:
            return
        tracer.review()
        if type(value) in (*MAPPINGS, *_KEYS) or not (stores.changes_outside and stores.is_changed(whole.proxy_known)):
            yield tracer.wrap(*item)
        elif whole is owner:
            yield owner[position]
        else:
            key = (keys := keys or list(whole))[position]
            yield (key, whole[key]) if type(value) in _ITEMS else whole[key]


def _contains(tracer: Tracer, owner: Guarded, key: Any) -> Any:
    value = owner.proxy_value
    if type(value) in (*MAPPINGS, *_KEYS, set, frozenset) and is_key(key):
        if type(value) not in _KEYS and (moving := _moving_key(tracer, owner, key)):
            return tracer.wrap(*tracer.journal.contains(owner.proxy_known, moving))
        key, stores = settled_key(tracer, key), tracer.journal.stores
        if type(value) in MAPPINGS and stores.item(owner.proxy_known, key):
            return True
        if type(value) in _KEYS:
            _behind(tracer, owner)
        return tracer.wrap(*tracer.journal.contains(owner.proxy_known, tracer.journal.constant(key)))
    return key in iter(owner) if _is_sequence(value) else NotImplemented


def _view(name: str, tracer: Tracer, owner: Guarded) -> Any:
    view = tracer.journal.derive(getattr(type(owner.proxy_value), name), owner.proxy_known)
    tracer.journal.views[id(view.value)] = view.value, owner
    return tracer.wrap(*view)


def expose_changed(tracer: Tracer, arguments: object) -> None:
    """Call this before containers from outside are read other than item by item, as NumPy reads a list."""
    for each in trees.walk(arguments):
        if type(each) is Guarded and each.proxy_parts is None and trees.children(each.proxy_value) is not None:
            _, *parts = trees.walk(each.proxy_value)
            if tracer.journal.stores.is_changed(each.proxy_known) or any(type(x) in trees.MUTABLE for x in parts):
                return tracer.expose_state(_READS_CHANGED)
    return None


def combine(function: Function, tracer: Tracer, *args: Any) -> Any:
    """An operator that only reads lists from outside, or the keys of dicts."""
    given = trees.sample(args)
    if any(type(x) in _KEYS for x in given) and all(type(x) in (*_KEYS, set, frozenset) for x in given):
        sets = [dict.fromkeys(arg).keys() if type(x) in _KEYS else arg for arg, x in zip(args, given, strict=True)]
        return NotImplemented if Guarded in map(type, sets) else function(*sets)
    is_read = function in (operator.add, operator.mul) or (function is operator.iadd and type(args[0]) is not Guarded)
    if not is_read or not all(type(x) in (list, int) for x in given):
        return NotImplemented
    pinned = (trees.real(arg) if type(arg) is Number else arg for arg in args)
    return function(*(list(arg) if type(arg) is Guarded else arg for arg in pinned))


def _copy(tracer: Tracer, owner: Guarded) -> Any:
    if type(owner.proxy_value) is defaultdict:
        return tracer.call(copy.copy, (owner,))
    return type(owner.proxy_value)(owner.items())


def _update(tracer: Tracer, owner: Guarded, other: Any = (), /, **named: Any) -> None:
    pairs = ((key, other[key]) for key in other.keys()) if hasattr(other, "keys") else other  # noqa: SIM118
    for key, value in itertools.chain(pairs, named.items()):
        operator.setitem(owner, key, value)  # type: ignore[call-overload]


def _setdefault(tracer: Tracer, owner: Guarded, key: Any, default: Any = None, /) -> Any:
    if not tracer.call(operator.contains, (owner, key)):
        _update(tracer, owner, [(key, default)])
    return owner[key]


DICT_METHODS: dict[str, Function] = {
    **{name: functools.partial(_view, name) for name in ("keys", "values", "items")},
    "copy": _copy,
    "update": _update,
    "setdefault": _setdefault,
    "get": lambda tracer, owner, key, default=None, /: owner[key] if key in owner else default,  # noqa: SIM401
}

READS: dict[Any, Function] = {
    **{operator.getitem: getitem, operator.contains: _contains, len: length},
    **{function: functools.partial(_iterate, function) for function in (iter, reversed)},
}
"""These take a Guarded object first."""

"""Reads from outside lists, tuples, dicts and sets that a replay can repeat and check.

Each function takes the tracer and the real one's arguments, and gives NotImplemented where unknown code could run.
"""

from __future__ import annotations

import enum
import functools
import operator
import types
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

import numpy as np

from fuseops.proxies import classify, trees
from fuseops.proxies.data import is_data
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Guarded, Number
from fuseops.proxies.storage import Known
from fuseops.trace.tracer import Tracer

MAPPINGS: tuple[type[dict[Any, Any]], ...] = (dict, OrderedDict)
_KEYS = tuple(type(kind().keys()) for kind in MAPPINGS)
_VIEWS = (*_KEYS, *(type(view) for kind in MAPPINGS for view in (kind().values(), kind().items())))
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


def getitem(tracer: Tracer, owner: Guarded, key: Any) -> Any:
    value = owner.proxy_value
    if not is_key(key) or not (_is_sequence(value) or type(value) in MAPPINGS or isinstance(value, _INDEXABLE)):
        return NotImplemented
    return tracer.wrap(*tracer.journal.item(owner.proxy_known, settled_key(tracer, key)))


def length(tracer: Tracer, owner: Guarded) -> Any:
    if not _is_sequence(owner.proxy_value) and type(owner.proxy_value) not in (*MAPPINGS, *_VIEWS):
        return NotImplemented
    tracer.parameters.note_variation()
    return tracer.journal.length(owner.proxy_known)


def _iterate(function: Function, tracer: Tracer, owner: Guarded) -> Any:
    """`iter` or `reversed`. The real iterator does the work, so a change that the loop makes shows as it would."""
    if length(tracer, owner) is NotImplemented:
        return NotImplemented
    return _wrapped(tracer, tracer.journal.items(owner.proxy_known, function, _is_sequence(owner.proxy_value)))


def _wrapped(tracer: Tracer, items: Iterator[Known]) -> Iterator[Any]:
    for item in items:
        tracer.review()
        yield tracer.wrap(*item)


def _contains(tracer: Tracer, owner: Guarded, key: Any) -> Any:
    value = owner.proxy_value
    if type(value) in (*MAPPINGS, *_KEYS, set, frozenset) and is_key(key):
        return tracer.wrap(*tracer.journal.contains(owner.proxy_known, settled_key(tracer, key)))
    return key in iter(owner) if _is_sequence(value) else NotImplemented


def _view(name: str, tracer: Tracer, owner: Guarded) -> Any:
    return tracer.wrap(*tracer.journal.derive(getattr(type(owner.proxy_value), name), owner.proxy_known))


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


DICT_METHODS: dict[str, Function] = {
    **{name: functools.partial(_view, name) for name in ("keys", "values", "items")},
    "copy": lambda tracer, owner: type(owner.proxy_value)(owner.items()),
    "get": lambda tracer, owner, key, default=None, /: owner[key] if key in owner else default,  # noqa: SIM401
}

READS: dict[Any, Function] = {
    **{operator.getitem: getitem, operator.contains: _contains, len: length},
    **{function: functools.partial(_iterate, function) for function in (iter, reversed)},
}
"""These take a Guarded object first."""

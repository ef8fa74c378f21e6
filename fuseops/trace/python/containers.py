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
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.trace.python import host, kinds, trees
from fuseops.trace.python.proxies import Function, Guarded, Number
from fuseops.trace.replay.recorder import Source

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

MAPPINGS: tuple[type[dict[Any, Any]], ...] = (dict, OrderedDict)
_KEYS = tuple(type(kind().keys()) for kind in MAPPINGS)
_VIEWS = (*_KEYS, *(type(view) for kind in MAPPINGS for view in (kind().values(), kind().items())))
_INDEXABLE = (enum.EnumType, type(np.s_))


def _is_sequence(value: Any) -> bool:
    kind = type(value)
    return kind in (list, tuple) or (trees.is_named_tuple(kind) and not kinds.has_special_methods(kind))


def _compares_by_identity(value: Any) -> bool:
    if isinstance(value, enum.Enum):
        return not kinds.has_special_methods(type(value))
    return type(value) in (type, types.ModuleType, types.FunctionType, object)


def is_key(key: Any) -> bool:
    """Whether hashing and comparing a value reads nothing that can change."""
    return host.is_data(key, sequences=False) or (type(key) is Guarded and _compares_by_identity(key.proxy_value))


def settled_key(tracer: Tracer, key: Any) -> Any:
    """The real key, under a guard."""
    if type(key) is Guarded:
        tracer.recorder.guard_identity(key.proxy_source, key.proxy_value)
    return trees.real(key)


def getitem(tracer: Tracer, owner: Guarded, key: Any) -> Any:
    value = owner.proxy_value
    if not is_key(key) or not (_is_sequence(value) or type(value) in MAPPINGS or isinstance(value, _INDEXABLE)):
        return NotImplemented
    key = settled_key(tracer, key)
    if isinstance(value, dict | enum.EnumType) and key not in getattr(value, "__members__", value):
        members = f"{owner.proxy_source}.__members__" if isinstance(value, type) else owner.proxy_source
        tracer.recorder.guard(f"{tracer.recorder.constant(key)} not in {members}")
    return tracer.wrap(value[key], tracer.recorder.read(f"{owner.proxy_source}[{tracer.recorder.constant(key)}]"))


def length(tracer: Tracer, owner: Guarded) -> Any:
    if not _is_sequence(owner.proxy_value) and type(owner.proxy_value) not in (*MAPPINGS, *_VIEWS):
        return NotImplemented
    tracer.recorder.guard(f"len({owner.proxy_source}) == {len(owner.proxy_value)}")
    tracer.varying = True
    return len(owner.proxy_value)


def _iterate(function: Function, tracer: Tracer, owner: Guarded) -> Any:
    """`iter` or `reversed`. The real iterator does the work, so a change that the loop makes shows as it would."""
    if length(tracer, owner) is NotImplemented:
        return NotImplemented
    recorder, source = tracer.recorder, owner.proxy_source
    if function is reversed or not _is_sequence(owner.proxy_value):
        source = recorder.call(tuple, recorder.fresh(reversed, source) if function is reversed else source)
    return _wrapped(tracer, function(owner.proxy_value), source)


def _wrapped(tracer: Tracer, items: Iterator[Any], source: Source) -> Iterator[Any]:
    for index, item in enumerate(items):
        tracer.review()
        yield tracer.wrap(item, tracer.recorder.read(f"{source}[{index}]"))


def _contains(tracer: Tracer, owner: Guarded, key: Any) -> Any:
    value = owner.proxy_value
    if type(value) in (*MAPPINGS, *_KEYS, set, frozenset) and is_key(key):
        key, recorder = settled_key(tracer, key), tracer.recorder
        return tracer.wrap(key in value, recorder.read(f"{recorder.constant(key)} in {owner.proxy_source}"))
    return key in iter(owner) if _is_sequence(value) else NotImplemented


def _view(name: str, tracer: Tracer, owner: Guarded) -> Any:
    method = getattr(type(owner.proxy_value), name)
    return tracer.wrap(method(owner.proxy_value), tracer.recorder.call(method, owner.proxy_source))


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

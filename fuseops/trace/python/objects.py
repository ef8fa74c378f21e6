"""Reads from outside objects that a replay can repeat and check: attributes, truth and questions of type.

Each function takes the tracer and the real one's arguments, and gives NotImplemented where unknown code could run.
"""

from __future__ import annotations

import enum
import functools
import inspect
import operator
import types
import typing
from typing import Any

import numpy as np

from fuseops.proxies import classify, trees
from fuseops.proxies.data import is_data
from fuseops.proxies.operators import COMPARISONS, CONVERSIONS, Function
from fuseops.proxies.proxy import PROXIES, Guarded, Lazy, Number, Selected
from fuseops.proxies.storage import Known
from fuseops.trace import host
from fuseops.trace.journal import effects
from fuseops.trace.numpy import inspection
from fuseops.trace.python import changes, containers
from fuseops.trace.python.containers import is_key
from fuseops.trace.replay.recorder import is_fixed
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary

_MISSING = object()
_SCOPE_READERS = ("__dict__", "__globals__", "cell_contents")
"""Attributes that lead to variables which a traced function may have assigned."""


def _getattr(tracer: Tracer, owner: Any, name: str, *default: Any) -> Any:
    try:
        if type(owner) in (Lazy, Selected):
            return inspection.attribute(tracer, owner, name)
        if type(owner) is Guarded:
            return _attribute(tracer, owner, name)
        if type(owner) is not Number:
            return _of_plain_value(tracer, owner, name)
        value = getattr(owner.proxy_value, name)
        if name in ("real", "imag"):
            return tracer.evaluate(getattr, (owner, name), {})
        if name in ("conjugate", "conj"):
            method = getattr(type(owner.proxy_value), name)
            return lambda *args, **kwargs: tracer.evaluate(method, (owner, *args), kwargs)
        return value if name in ("dtype", "ndim", "shape", "size") else getattr(owner.proxy_real(), name)
    except AttributeError:
        if default:
            return default[0]
        raise


def _of_plain_value(tracer: Tracer, owner: Any, name: str) -> Any:
    """An enum member, a named tuple or a class is held as it is while it has no attributes of the user's."""
    if classify.is_users(kind := owner if isinstance(owner, type) else type(owner)) and not hasattr(owner, name):
        holder = tracer.recorder.constant(kind if isinstance(owner, tuple) else owner)
        tracer.recorder.guard(f"not hasattr({holder}, {tracer.recorder.constant(name)})")
    return getattr(owner, name)


def holds_already(tracer: Tracer, store: Function, owner: Any, key: Any, value: Any) -> bool:
    """Whether a store puts an array back where it was read from, as that of `self.x += 1` does."""
    if type(owner) is not Guarded or type(value) is not Lazy or value.proxy_array is None or not is_key(key):
        return False
    if not effects.is_quiet_store(store, (owner.proxy_value, trees.sample(key))):
        return False
    if store is setattr:
        is_own = key in getattr(owner.proxy_value, "__dict__", ()) or not hasattr(owner.proxy_value, "__dict__")
        return is_own and _getattr(tracer, owner, key, None) is value
    return (type(owner.proxy_value) is list or key in owner) and owner[key] is value


def _super(tracer: Tracer, kind: Any, instance: Any) -> Any:
    given = [Known(trees.real(each), host.emit_source(tracer, each)) for each in (kind, instance)]
    return tracer.wrap(*tracer.journal.derive(super, *given))


def _hasattr(tracer: Tracer, owner: Any, name: str) -> Any:
    if type(owner) in PROXIES and type(owner) is not Guarded:
        return hasattr(trees.specimen(owner), name)
    return tracer.call(getattr, (owner, name, _MISSING)) is not _MISSING


def _attribute(tracer: Tracer, owner: Guarded, name: str) -> Any:
    recorder, value, source = tracer.recorder, owner.proxy_value, owner.proxy_source
    kind: Any = type(value)
    if is_fixed(source):
        return tracer.wrap(*tracer.journal.attribute(owner.proxy_known, name))
    if name == "state" and classify.module_of(kind).startswith("numpy.random"):  # a replay draws its keys last
        tracer.forgo_replay("it reads the state of a generator")
    if kind in containers.MAPPINGS and name in containers.DICT_METHODS:
        return functools.partial(containers.DICT_METHODS[name], tracer, owner)
    if name in changes.ADDERS.get(kind, ()) and tracer.may_defer:
        return changes.adder(tracer, owner, name)
    if name in _SCOPE_READERS and tracer.journal.has_deferred:
        tracer.expose_state(f"it reads .{name} after a store")
    elif isinstance(value, types.ModuleType) and (stored := tracer.journal.variables.stored(vars(value), name)):
        return stored[0]
    if _runs_code(value, name):
        found = inspect.getattr_static(value, name, _MISSING)
        if type(found) is property and inspect.isfunction(found.fget) and not isinstance(value, type):
            recorder.guard_identity(recorder.attribute(recorder.constant(kind), name), found)
            return tracer.call(tracer.wrap(found.fget, recorder.constant(found.fget)), (owner,))
        if type(found) is functools.cached_property and not isinstance(value, type):  # later calls will find its value
            recorder.guard(f"{recorder.constant(name)} not in {recorder.attribute(source, '__dict__')}")
        return boundary.outside(tracer, getattr, (owner, name), {}, f"reading .{name} runs untraced code")
    if tracer.journal.has_deferred and classify.is_users(kind):  # a new property would not see what waits
        tracer.journal.guard_members(kind, "__getattribute__", name)
    if tracer.journal.stores and (stored := tracer.journal.stores.attribute(owner.proxy_known, name)):
        return stored[0]
    result, place = tracer.journal.attribute(owner.proxy_known, name)
    is_constant = type(result) is float and any(value is module for module in classify.CONSTANT_MODULES)
    if is_constant and not (tracer.identities.are_compared or tracer.phase.is_forwarding):
        recorder.guard_identity(place, result)
        return tracer.identities.number(result, result, place)
    return tracer.wrap(result, place)


def _runs_code(value: object, name: str) -> bool:
    """Whether reading an attribute calls a property, or a hook that is written in Python, or uses a slot's alias."""
    kind = type(value)
    if kind is types.ModuleType or (isinstance(value, enum.Enum) and name in ("name", "value")):
        return False
    found = inspect.getattr_static(value, name, _MISSING)
    hooks = kind.__getattribute__, getattr(kind, "__getattr__", None) if found is _MISSING else None
    binds = None if classify.package_of(type(found)) == "fuseops" else getattr(type(found), "__get__", None)
    is_alias = type(found) is types.MemberDescriptorType and found.__name__ != name
    return type(found) is property or is_alias or any(map(inspect.isfunction, (*hooks, binds)))


def is_plain_attribute(value: object, name: str) -> bool:
    """Whether reading an attribute does nothing to the trace but add guards."""
    return not (name in _SCOPE_READERS or type(value) in containers.MAPPINGS or _runs_code(value, name))


def _by_identity(function: Function, tracer: Tracer, *args: Any) -> Any:
    """Comparisons and conversions of enum members, classes and the like."""
    if function is bool:
        if (truth := containers.truth(tracer, args[0])) is not NotImplemented:
            return truth
        if not any(hasattr(type(args[0].proxy_value), name) for name in ("__bool__", "__len__")):
            tracer.recorder.guard(args[0].proxy_source)
            return True
    if all(map(is_key, args)):
        return function(*(containers.settled_key(tracer, arg) for arg in args))
    return containers.combine(function, tracer, *args) if len(args) == 2 else NotImplemented


def _about_type(function: Function, tracer: Tracer, *args: Any) -> Any:
    """A question that the guards on types and dtypes already settle."""
    if function not in _OF_ANY_OBJECT:
        if not all(type(arg) is Lazy or is_data(arg, sequences=False) for arg in args):
            return NotImplemented
        if function in (np.shape, np.size):
            tracer.note_size()
            if type(args[0]) is Lazy and len(args) == 1:
                return inspection.attribute(tracer, args[0], function.__name__)
            return function(*trees.sample(args[:1]), *trees.real(args[1:]))
        if function is np.result_type and [type(arg) for arg in trees.specimen(args)] == [int]:
            args = trees.real(args)  # on its own, a large int has another dtype
    elif function is type and len(args) != 1:
        return NotImplemented
    if function is isinstance and tracer.journal.stores and any(map(_is_protocol, trees.walk(trees.sample(args[1:])))):
        tracer.expose_state("it asks what an object has after a store")
    answer = function(*trees.specimen(args))
    if function is isinstance or function is issubclass:
        _guard_membership(function, tracer, *args)
    return tracer.wrap(answer, tracer.recorder.constant(answer)) if function is type else answer


def _is_protocol(kind: object) -> bool:
    return any(getattr(each, "_is_protocol", False) for each in (kind, *typing.get_args(kind)))


def _guard_membership(function: Function, tracer: Tracer, subject: Any, classes: Any) -> None:
    """A union, an abstract class or a protocol can give another answer for the same type, so a replay asks again."""
    recorder, sample = tracer.recorder, trees.specimen(subject)
    for each in trees.walk(classes):
        if type(each) is Guarded and type(each.proxy_value) is not type and not is_fixed(each.proxy_source):
            source = subject.proxy_source if type(subject) is Guarded else recorder.constant(sample)
            answer = recorder.call(function, source, each.proxy_source)
            recorder.guard(answer if function(sample, each.proxy_value) else f"not {answer}")


_ON_CONTAINERS = (operator.add, operator.iadd, operator.mul, operator.sub, operator.and_, operator.or_, operator.xor)
_OF_ANY_OBJECT = (isinstance, issubclass, callable, type, np.isscalar, np.iterable)
_OF_ARRAYS = (np.ndim, np.shape, np.size, np.iscomplexobj, np.isrealobj)
_OF_DTYPES = (np.result_type, np.can_cast, np.issubdtype, np.promote_types)

QUESTIONS: dict[Any, Function] = {
    getattr: _getattr,
    hasattr: _hasattr,
    super: _super,
    typing.cast: lambda tracer, kind, value: value,
    **{function: functools.partial(containers.combine, function) for function in _ON_CONTAINERS},
    **{function: functools.partial(_about_type, function) for function in (*_OF_ANY_OBJECT, *_OF_ARRAYS, *_OF_DTYPES)},
}
"""These take any arguments."""

READS: dict[Any, Function] = {
    **{f: functools.partial(_by_identity, f) for f in (*COMPARISONS.values(), *CONVERSIONS.values())},
    **containers.READS,
}
"""These take a Guarded object first."""

"""Makes instances of ordinary classes in a trace: an empty one at once, whose attributes then wait like any store."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import types
from typing import Any

from fuseops.proxies import classify, trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Guarded
from fuseops.proxies.storage import Known
from fuseops.trace.inlining import inlined_as
from fuseops.trace.replay.dependence import Role
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary


def maker(tracer: Tracer, callee: Guarded) -> Function | None:
    """What to call in place of a class, or None if making an instance could run code that is not traced."""
    kind = callee.proxy_value
    if not tracer.may_defer:
        return None
    if kind is types.SimpleNamespace:
        return functools.partial(_namespace, tracer, callee)
    is_ordinary = kind.__new__ is object.__new__ and type(kind).__call__ is type.__call__
    if not is_ordinary or hasattr(kind, "__del__") or inspect.isabstract(kind):
        return None
    is_traced = classify.is_users(kind) or (inspect.isfunction(kind.__init__) and _is_at_home(tracer, kind))
    return functools.partial(_construct, tracer, callee) if is_traced else None


def _is_at_home(tracer: Tracer, kind: type) -> bool:
    return tracer.foreign.is_own(classify.package_of(kind))


def _empty(tracer: Tracer, callee: Guarded) -> Guarded:
    kind, recorder = callee.proxy_value, tracer.recorder
    source = recorder.evaluate(f"{recorder.constant(kind.__new__)}({callee.proxy_source})", Role.READ)
    tracer.journal.stores.make(instance := Known(kind.__new__(kind), source))
    return tracer.identities.add(Guarded(tracer, *instance), is_own=True)


def with_attributes(tracer: Tracer | None, kind: type, attributes: dict[str, Any]) -> Any:
    """A new instance that gets these attributes with none of its class's code run, as a copy does."""
    if tracer is None or tracer.phase.is_eager:
        instance: object = object.__new__(kind)
        for name, value in attributes.items():
            object.__setattr__(instance, name, trees.real(value))
        return instance
    made = _empty(tracer, Guarded(tracer, *tracer.journal.constant(kind)))
    for name, value in attributes.items():
        tracer.journal.stores.set_attribute(object.__setattr__, made.proxy_known, name, value)
    return made


def _construct(tracer: Tracer, callee: Guarded, /, *args: Any, **kwargs: Any) -> Any:
    kind = callee.proxy_value
    tracer.recorder.guard_identity(tracer.journal.attribute(callee.proxy_known, "__new__").source, object.__new__)
    initialise = tracer.journal.attribute(callee.proxy_known, "__init__")
    instance = _empty(tracer, callee)
    if initialise.value is object.__init__:
        tracer.recorder.guard_identity(initialise.source, initialise.value)
        if args or kwargs:
            raise TypeError(f"{kind.__name__}() takes no arguments")
    elif (result := tracer.call(tracer.wrap(*initialise), (instance, *args), kwargs)) is not None:
        raise TypeError(f"__init__() should return None, not {result.__class__.__name__!r}")
    return instance


def _namespace(tracer: Tracer, callee: Guarded, /, *args: Any, **kwargs: Any) -> Any:
    if args or any(name.startswith("__") for name in kwargs):
        return boundary.outside(tracer, callee, args, kwargs, "SimpleNamespace() is not fused with these arguments")
    instance = _empty(tracer, callee)
    for name, value in kwargs.items():
        setattr(instance, name, value)
    return instance


def _replace(tracer: Tracer, /, *args: Any, **changes: Any) -> Any:
    """A class's fields are taken to change only with its `__init__`, which is guarded."""
    instance: Any = args[0] if len(args) == 1 else None
    fields = getattr(type(instance.proxy_value), "__dataclass_fields__", None) if type(instance) is Guarded else None
    own = {field.name: field for field in dataclasses.fields(instance.proxy_value)} if fields else {}
    parameters = inspect.signature(type(instance.proxy_value)).parameters.keys() if own else {}
    if not own or parameters != {name for name, field in own.items() if field.init}:  # as with an InitVar
        return boundary.outside(tracer, dataclasses.replace, args, changes, "replace() is not fused for this object")
    if fixed := [name for name in own if name in changes and name not in parameters]:
        dataclasses.replace(instance.proxy_value, **dict.fromkeys(fixed))  # which raises
    kept = {name: getattr(instance, name) for name in parameters if name not in changes}
    return instance.__class__(**changes, **kept)


inlined_as(_replace)(dataclasses.replace)

"""Decides what becomes of a call that has a labelled array or a memory map among its arguments."""

from __future__ import annotations

import functools
import inspect
import operator
import sys
from typing import Any

import numpy as np

from fuseops import faults, versions
from fuseops.builder.refusals import ARGUMENT_ERRORS, Unfused
from fuseops.interop.labelled import by_column, frames, indexes, steps
from fuseops.interop.labelled.for_pandas import PANDAS
from fuseops.interop.labelled.for_xarray import Xarray
from fuseops.interop.labelled.parts import Library, Parts, kind_of, parts_of, read, values_of
from fuseops.proxies import classify, trees
from fuseops.proxies.operators import BINARY, COMPARISONS, IN_PLACE, UNARY, Function
from fuseops.proxies.proxy import Guarded
from fuseops.proxies.storage import Known
from fuseops.rules.registry import RULES, apply_rule
from fuseops.trace.numpy import borrowed
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary

_XARRAY = Xarray()
_TYPES: dict[tuple[str, str], Library | None] = {
    **{("pandas", name): PANDAS for name in ("Series", "DataFrame")},
    **{("xarray", "DataArray"): _XARRAY, ("xarray", "Dataset"): None, ("numpy", "memmap"): None},
}
"""Subclasses are not among them. Those with no library have no labels of their own."""
_CONSTRUCTORS: dict[Any, Function] = {
    ("pandas", "DataFrame"): frames.new_frame,
    ("pandas", "Series"): frames.new_series,
}
_OPERATORS = {*(BINARY | COMPARISONS | UNARY).values()} - {operator.matmul, divmod}
_UPDATES = set(IN_PLACE.values()) - {operator.imatmul}
_AS_METHODS: dict[Any, str] = {getattr(np, name): name for name in (*steps.FOLDS, "clip", "round") if name != "count"}
_AS_METHODS |= {np.amax: "max", np.amin: "min", np.around: "round"}
_OF_VALUES = ("shape", "size", "ndim", "dtype")
_METADATA = (*_OF_VALUES, "name", "dims", "index", "columns")


@functools.lru_cache(maxsize=256)
def _key(kind: Any) -> tuple[str, str] | None:
    """No library is imported for this: it is loaded already if one of its objects exists."""
    key = next((key for key in _TYPES if kind and getattr(sys.modules.get(key[0]), key[1], None) is kind), None)
    if key:
        versions.require(key[0])
    return key


def _library(x: Any) -> Library | None:
    return _TYPES[key] if (key := _key(kind_of(x))) else None


def apply(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Do the call, or give NotImplemented if it is none that is known for these types."""
    if tracer.on_gpu:
        return NotImplemented
    target = function.proxy_value if type(function) is Guarded else function
    indexes.before_call(tracer, target, args, kwargs)
    if type(target) is type and (key := _key(target)) in _CONSTRUCTORS:
        return _attempt(tracer, _CONSTRUCTORS[key], target, args, kwargs)
    if _asks_for_names(target, args) and (names := frames.names_in(tracer, args[0])) is not None:
        return target(names, *args[1:])
    if target is len and indexes.is_index(args[0]):
        return frames.length(tracer, args[0].proxy_known)
    if not any(_key(kind_of(arg)) for arg in args):
        return NotImplemented
    if tracer.recorder.no_replay_reason and tracer.journal.stores.has_containers:
        _commit_attrs(tracer, args)
    if (step := _step_for(target, args, kwargs)) is None:
        return NotImplemented
    if target is not function:
        tracer.recorder.guard_identity(function.proxy_source, target)
    if target is getattr and len(args) == 3:
        with faults.suppress(AttributeError):
            return tracer.call(getattr, args[:2])
        return args[2]
    return _attempt(tracer, step, target, args, kwargs)


def _asks_for_names(function: Any, args: tuple[Any, ...]) -> bool:
    return (function is iter and len(args) == 1) or (function is operator.contains and type(args[1]) is str)


def _commit_attrs(tracer: Tracer, args: tuple[Any, ...]) -> None:
    """The library reads an object's `attrs` itself, so stores to them cannot wait. Getting them ended the replay."""
    held = [x.proxy_value.attrs for x in args if _library(x) and x.proxy_parts is None]
    if any(tracer.journal.stores.is_changed(Known(x, "")) for x in trees.walk(held) if type(x) in trees.MUTABLE):
        tracer.commit()


def _attempt(tracer: Tracer, step: Function, real: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """If the step does not fuse, the library does it, and raises if the arguments are at fault."""
    try:
        return apply_rule(tracer, step, (real, *args), kwargs)
    except (Unfused, *ARGUMENT_ERRORS) as why:
        if faults.is_interruption(why):
            raise
        detail = f": {why}" if isinstance(why, Unfused) and str(why) else ""
    if type(real) is type and _key(real):
        return boundary.outside(tracer, real, args, kwargs, f"pd.{real.__name__}() is not fused{detail}")
    kind = next(kind for kind in map(kind_of, args) if _key(kind))
    name = f".{args[1]}" if real is getattr else getattr(real, "__name__", "a step")
    return boundary.outside(tracer, real, args, kwargs, f"{name} is not fused for this {kind.__name__}{detail}")


def _step_for(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Function | None:
    """Which of the functions below traces this call. Each takes the tracer, the real function, and its arguments."""
    if type(function) is np.ufunc:
        is_known = (function in RULES or borrowed.find_rule(function)) and not function.signature
        return _elementwise if is_known and len(args) == function.nin and not kwargs else None
    if function is getattr(sys.modules.get("xarray"), "where", NotImplemented):
        return _select
    if not inspect.isroutine(function) and function is not type:  # it may have no hash
        return None
    if function in _OPERATORS or function is np.where:
        return _elementwise
    if not _key(kind_of(args[0])):
        return None
    return _update if function in _UPDATES else _as_method if function in _AS_METHODS else _ON_FIRST.get(function)


def by_position(tracer: Tracer, x: Any) -> Any:
    """The values, by position. What NumPy computes from a memory map is a plain array too."""
    if kind_of(x) is np.memmap:
        return values_of(tracer, np.asarray, x)
    if by_column.applies(tracer, x):
        return by_column.values(tracer, x, is_copy=True)
    return parts_of(tracer, library, x).values if (library := _library(x)) else x


def _operands(tracer: Tracer, args: tuple[Any, ...]) -> tuple[Library, list[Any]]:
    if len(libraries := {*filter(None, map(_library, args))}) != 1:
        raise Unfused
    (library,) = libraries
    return library, [parts_of(tracer, library, x) if _library(x) else by_position(tracer, x) for x in args]


def _elementwise(tracer: Tracer, function: Function, /, *args: Any) -> Any:
    if function is np.where or not any(map(_library, args)):
        if any(_key(kind_of(x)) == ("xarray", "Dataset") for x in args):
            raise Unfused
        return tracer.call(function, tuple(by_position(tracer, x) for x in args))
    if any(by_column.applies(tracer, x) for x in args):
        return by_column.mapped(tracer, function, None, args, ())
    library, operands = _operands(tracer, args)
    return Guarded.to_come(tracer, steps.mapped(tracer, library, function, function, operands, ()))


def _select(tracer: Tracer, function: Function, /, *args: Any) -> Any:
    library, operands = _operands(tracer, args)
    return Guarded.to_come(tracer, steps.mapped(tracer, library, function, np.where, operands, ()))


def _update(tracer: Tracer, function: Function, target: Guarded, other: Any) -> Any:
    if target.proxy_parts is None:
        raise Unfused("it changes an object that exists")
    library, operands = _operands(tracer, (target, other))
    if any(type(x) is Parts and len(x.axes) > len(operands[0].axes) for x in operands):
        raise Unfused
    object.__setattr__(target, "proxy_parts", steps.mapped(tracer, library, function, function, operands, ()))
    return target


def _method(name: str, tracer: Tracer, real: Function, x: Guarded, /, *args: Any, **kwargs: Any) -> Any:
    if kind_of(x) is np.memmap and name in steps.FOLDS:
        return getattr(by_position(tracer, x), name)(*args, **kwargs)
    if (library := _library(x)) is None:
        raise Unfused
    if classify.package_of(real) not in (classify.package_of(kind_of(x)), "numpy"):
        raise Unfused("the method has been replaced")
    if name == "to_numpy" and not args and not kwargs:
        return _converted(tracer, np.asarray, x)
    if name in ("copy", "assign") and frames.is_frame(x) and not args and not kwargs:
        return frames.copied(tracer, real, x)
    if name in steps.FOLDS and by_column.applies(tracer, x):
        return by_column.reduced(tracer, x, name, args, kwargs)
    if name in steps.FOLDS:
        return steps.reduced(tracer, parts_of(tracer, library, x), name, args, kwargs)
    if name not in library.methods:
        raise Unfused
    if by_column.applies(tracer, x):
        return by_column.mapped(tracer, real, name, (x, *args, *kwargs.values()), tuple(kwargs))
    operands = _operands(tracer, (x, *args, *kwargs.values()))[1]
    return Guarded.to_come(tracer, steps.mapped(tracer, library, real, library.methods[name], operands, tuple(kwargs)))


def _as_method(tracer: Tracer, function: Function, x: Guarded, /, *args: Any, **kwargs: Any) -> Any:
    """NumPy calls the object's own method, with NumPy's defaults."""
    if (name := _AS_METHODS[function]) in steps.FOLDS:
        if len(args) + ("axis" in kwargs) > 1 or kwargs.keys() - {"axis", "ddof"}:
            raise Unfused
        defaults = {"axis": args[0] if args else None} | ({"ddof": 0} if name in ("var", "std") else {})
        args, kwargs = (), defaults | kwargs
    return _method(name, tracer, function, x, *args, **kwargs)


def _converted(tracer: Tracer, function: Function, x: Guarded, /, *args: Any, **kwargs: Any) -> Any:
    library = _library(x)
    if library is None and kind_of(x) is not np.memmap:
        raise Unfused
    is_view = library is not None and function is np.asarray
    if is_view and by_column.applies(tracer, x):
        values = by_column.values(tracer, x, is_copy=False)
    else:
        values = library.exposed(parts_of(tracer, library, x)) if library and is_view else by_position(tracer, x)
    return tracer.call(function, (values, *args), kwargs)


def _item(tracer: Tracer, function: Function, x: Guarded, key: Any) -> Any:
    if frames.is_frame(x) and (x.proxy_parts is not None or frames.has_assignments(tracer, x)):
        return frames.select(tracer, x, key)
    return frames.read_item(tracer, x, key)


def _set_item(tracer: Tracer, function: Function, x: Guarded, key: Any, value: Any) -> None:
    if not frames.is_frame(x):
        raise Unfused
    frames.set_column(tracer, x, key, value)


def _of_table(tracer: Tracer, x: Guarded, name: str) -> Any:
    """An attribute of a frame that is pending, or that has columns to come."""
    table = frames.table_of(tracer, x)
    if name == "index":
        return tracer.wrap(*table.rows) if x.proxy_parts is None else indexes.shown(tracer, x, name, table.rows)
    if name in ("columns", "shape"):
        labels, names = frames.labels_of(tracer, table)
        if name == "columns":
            return indexes.shown(tracer, x, name, labels)
        return frames.length(tracer, table.rows), len(names)
    if (
        hasattr(table.kind, name)
        or name.startswith("_")
        or (table.base is not None and name in vars(table.base.proxy_value))
    ):
        raise Unfused
    return frames.shown_column(tracer, table, name)


def _attribute(tracer: Tracer, _: Function, x: Guarded, name: str) -> Any:
    kind, parts, library = kind_of(x), x.proxy_parts, _library(x)
    found = inspect.getattr_static(kind, name, None)
    if name == "__class__":
        return _class(tracer, type, x)
    if inspect.isfunction(found) or (kind is np.memmap and name in steps.FOLDS):
        tracer.recorder.guard_identity(tracer.recorder.attribute(tracer.recorder.constant(kind), name), found)
        return functools.partial(_call_method, tracer, name, found, x)
    if library and (name == "values" or (name == "data" and library is _XARRAY)):
        return _converted(tracer, np.asarray, x)
    if type(parts) is Parts and found is not None and name in _OF_VALUES:
        return getattr(parts.values, name)
    if frames.is_frame(x) and (parts is not None or frames.has_assignments(tracer, x)):
        return _of_table(tracer, x, name)
    if parts is not None and library is PANDAS and name == "index":
        return indexes.shown(tracer, x, name, parts.axes[0])
    member: Any = type(getattr(x.proxy_value, name, None) if parts is None and found is None else None)
    if parts is None and (name in _METADATA or _key(member)):
        return read(tracer, getattr, x, name)
    if parts is None and name.startswith("_"):
        return NotImplemented
    raise Unfused


def _call_method(tracer: Tracer, name: str, real: Function, /, *args: Any, **kwargs: Any) -> Any:
    if tracer.phase.is_eager or tracer.phase.is_forwarding or tracer.phase.failure:
        return tracer.call(real, args, kwargs)
    if name == "assign" and len(args) == 1 and kwargs and frames.is_frame(args[0]) and frames.can_assign(real, args[0]):
        return frames.assign(_call_method(tracer, name, real, *args), kwargs)
    return _attempt(tracer, functools.partial(_method, name), real, args, kwargs)


def _length(tracer: Tracer, function: Function, x: Guarded) -> Any:
    if type(x.proxy_parts) is frames.Table:
        return frames.length(tracer, x.proxy_parts.rows)
    return read(tracer, len, x) if x.proxy_parts is None else x.proxy_parts.values.shape[0]


def _class(tracer: Tracer, function: Function, x: Guarded) -> Any:
    return tracer.wrap(kind_of(x), tracer.recorder.constant(kind_of(x)))


def _is_instance(tracer: Tracer, function: Function, x: Guarded, classes: Any) -> Any:
    return issubclass(kind_of(x), trees.sample(classes))


_ON_FIRST: dict[Any, Function] = {
    **dict.fromkeys((np.asarray, np.array), _converted),
    **{
        getattr: _attribute,
        operator.getitem: _item,
        operator.setitem: _set_item,
        len: _length,
        type: _class,
        isinstance: _is_instance,
    },
}

"""Sorts the values from outside a trace: which a function may hold as they are, and which package each comes from."""

from __future__ import annotations

import builtins
import enum
import functools
import inspect
import itertools
import math
import sys
import types
from collections.abc import Container, Iterator
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any

import numpy as np

from fuseops import versions
from fuseops.graph.primitives.primitive import Primitive
from fuseops.proxies import installed, trees
from fuseops.scalar.op import DTYPES, ScalarOp
from fuseops.scalar.table import UFUNCS

NUMBERS = frozenset({int, float, *(dtype.type for dtype in DTYPES), np.longlong, np.ulonglong}) - {np.bool_}
NUMBERS |= {complex, np.complex64, np.complex128}
"""Types whose values are run-time parameters. A bool is not: code tests it with `is`."""

OPERATIONS = (ScalarOp, Primitive)
"""The classes of our own operations, which record themselves when they are called on proxies."""

SINGLETONS = (type(None), bool, np.bool_, type(...), type(NotImplemented), type(vars(np)["_NoValue"]))
_VALUES = (str, bytes, complex, range, np.dtype, np.number, np.datetime64)

# These reach their arguments only through special methods, which the proxies have.
_TYPES = (int, float, bool, complex, str, tuple, list, dict, set, frozenset, slice, range, object, type(None))
_ITERATORS = (zip, enumerate, reversed, map, filter, *(x for x in vars(itertools).values() if isinstance(x, type)))
_FUNCTIONS = (abs, all, any, divmod, format, hash, len, max, min, pow, repr, round, sorted, sum, functools.reduce)
_NUMPY = (np.ndarray, np.finfo, np.iinfo, np.errstate, *UFUNCS)
_TRANSPARENT = frozenset(map(id, (*_TYPES, *_ITERATORS, *_FUNCTIONS, iter, next, functools.partial, *_NUMPY)))

MATH = frozenset(value for value in vars(math).values() if callable(value) and not isinstance(value, type))
CONSTANT_MODULES = (math, np)
"""Their numbers, such as pi, are compiled in. They are guarded all the same."""

_GENERATED = ("_fields", "_field_defaults", "_make", "_replace", "_asdict", "_abc_impl")
"""The members that Python gives to a named tuple or an abstract class."""
_CACHED = type(functools.cache(id))
_MEMBERS_CHECKED = 32

_STANDARD = sys.stdlib_module_names - {"__main__"}


def is_transparent(value: object) -> bool:
    """Whether this is a builtin or a ufunc that works on proxies as it is."""
    return id(value) in _TRANSPARENT


def is_constant(value: Any) -> bool:
    """Whether a function may hold this very object, because using it reads nothing that can change."""
    kind = type(value)
    if id(value) in _TRANSPARENT or kind in SINGLETONS or issubclass(kind, OPERATIONS):
        return True
    if issubclass(kind, enum.Enum):
        return (package_of(kind) == "numpy" or _is_plain_enum(kind)) and is_inert(value.value)
    if not issubclass(kind, type):
        return False
    return issubclass(value, (np.generic, np.dtype)) or (issubclass(value, BaseException) and _adds_nothing(value))


def is_value(value: object) -> bool:
    """Whether a function may hold any object that equals this one."""
    kind = type(value)
    if kind in _VALUES or not issubclass(kind, _VALUES):
        return kind in _VALUES or (kind.__name__ == "bfloat16" and issubclass(kind, np.generic))
    return package_of(kind) == "numpy" or issubclass(kind, np.dtype)


def must_be_real(value: object) -> bool:
    """`raise` and `except` take no proxy."""
    return isinstance(value, BaseException) or (isinstance(value, type) and issubclass(value, BaseException))


def is_inert(value: object) -> bool:
    """Whether a value can neither change nor hold a proxy."""
    return type(value) in NUMBERS or is_constant(value) or is_value(value)


def is_plain_record(kind: Any) -> bool:
    """Whether this is a named tuple with no methods or attributes of the user's, which would run or be read unseen."""
    return trees.is_named_tuple(kind) and _adds_nothing(kind, kind._fields)


def _is_plain_enum(kind: enum.EnumType) -> bool:
    """The members of an enum are made alike, so the first few stand for all in a large one."""
    members: Iterator[Any] = itertools.islice(kind.__members__.values(), _MEMBERS_CHECKED)
    return _adds_nothing(kind, kind.__members__) and all(name.endswith("_") for x in members for name in vars(x))


def _own_members(kind: type) -> Iterator[tuple[str, Any]]:
    """What a class adds to its standard bases."""
    own = (base for base in kind.__mro__ if package_of(base) not in sys.stdlib_module_names)
    return (item for base in own for item in vars(base).items())


def has_special_methods(kind: type) -> bool:
    """Whether operators and builtins run code of the user's on a class's instances."""
    return any(name.endswith("__") and name != "__init__" and _is_users_code(x) for name, x in _own_members(kind))


def _adds_nothing(kind: type, expected: Container[str] = ()) -> bool:
    """Whether a class adds no special method to its standard bases, and no member but those `expected` or generated."""
    generated = (
        name in _GENERATED or name[0] == name[-1] == "_" for name, _ in _own_members(kind) if name not in expected
    )
    return all(generated) and not any(name.endswith("__") and _is_users_code(x) for name, x in _own_members(kind))


def _is_users_code(member: object) -> bool:
    return inspect.isfunction(member) and package_of(member) not in sys.stdlib_module_names


def is_ours(value: object) -> bool:
    """Whether this is a function of fuseops, such as those of `nn`, which reads nothing that can change."""
    if type(value) is types.FunctionType:
        return package_of(value) == "fuseops"
    is_wrapper = str(type(value).__module__).startswith("fuseops.") and package_of(value) == "fuseops"
    return is_wrapper and is_ours(getattr(value, "__wrapped__", None))


def is_builtin(value: object) -> bool:
    """Whether this is a function of the `builtins` module."""
    return type(value) is types.BuiltinFunctionType and value.__self__ is builtins


def is_cached(value: object) -> bool:
    """Whether this is a function under `functools.cache` or `functools.lru_cache`."""
    return type(value) is _CACHED


def is_pure_ufunc(ufunc: np.ufunc) -> bool:
    """Whether a ufunc is NumPy's, ours, or one on numbers from a compiled library such as SciPy.

    Any other was made at run time, as by Numba, from code that may draw, print or write to its inputs.
    """
    if package_of(ufunc) == "numpy" or "_fuseops_loops" in vars(ufunc):
        return True
    scopes = (vars(module) for module in [*sys.modules.values()] if type(module) is types.ModuleType)
    files = (str(scope.get("__file__")) for scope in scopes if scope.get(ufunc.__name__) is ufunc)
    return any(file.endswith((*EXTENSION_SUFFIXES,)) for file in files) and not any("O" in x for x in ufunc.types)


def is_code(value: object) -> bool:
    """Whether this is a class, a module or a Python function."""
    return isinstance(value, type | types.ModuleType | types.FunctionType)


def is_array_like(value: object) -> bool:
    """Whether this has one of the protocols by which NumPy takes an object for an array."""
    return any(hasattr(type(value), name) for name in ("__array__", "__array_ufunc__", "__array_namespace__"))


def dask_is_loaded() -> bool:
    return "dask.array" in sys.modules


def is_chunked(value: object) -> bool:
    """Whether this is a Dask array, or an object of xarray's that holds one."""
    if not dask_is_loaded() or package_of(kind := type(value)) not in ("dask", "xarray") or not hasattr(kind, "chunks"):
        return False
    if not (hasattr(value, "__dask_graph__") and hasattr(value.__dask_graph__(), "layers")):
        return False
    versions.require("dask")
    return True


def receiver_of(function: object) -> Any:
    """The object that a method is bound to, or None. Data is not asked, since its `__getattr__` may do anything."""
    receiver = getattr(function, "__self__", None) if callable(function) else None
    return None if isinstance(receiver, types.ModuleType) else receiver


def module_of(thing: object) -> str:
    """The module that defines a function, a class, or the class of a method."""
    receiver = receiver_of(thing)
    if not callable(thing) and hasattr(type(thing), "__getattr__"):
        return type(thing).__module__
    owner = getattr(thing, "__objclass__", thing) if receiver is None else type(receiver)
    return str(getattr(owner, "__module__", None))


def package_of(thing: Any) -> str:
    """A wrapper that `functools.wraps` has named after another package's function is of none, unless NumPy made it."""
    package = module_of(thing).partition(".")[0]
    is_wrapper = type(thing) is types.FunctionType and hasattr(thing, "__wrapped__")
    return "" if is_wrapper and package_of_code(thing) not in (package, "numpy") else package


def package_of_code(function: types.FunctionType) -> str:
    """The package in which a function was written, whatever it calls itself."""
    return str(function.__globals__.get("__name__")).partition(".")[0]


def is_installed(function: types.FunctionType) -> bool:
    """Whether a function's source is in the standard library or in an installed package."""
    return installed.has_file(function.__code__.co_filename)


def is_users(thing: object) -> bool:
    """Whether a function, a class or a module comes from neither Python, nor fuseops, nor an installed package."""
    if type(function := getattr(thing, "__func__", thing)) is types.FunctionType:
        return not is_installed(function) and package_of_code(function) != "fuseops"
    name = thing.__name__ if isinstance(thing, types.ModuleType) else module_of(thing)
    is_ours_or_pythons = name.partition(".")[0] in ("fuseops", "None") or name.partition(".")[0] in _STANDARD
    return not is_ours_or_pythons and not installed.has_file(str(getattr(sys.modules.get(name), "__file__", "")))

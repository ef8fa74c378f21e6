"""The state that Python code can reach from some objects, and a record of it that can be put back."""

from __future__ import annotations

import collections
import contextlib
import functools
import operator
import random
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fuseops.proxies import bytecode, classify
from fuseops.proxies.proxy import PROXIES, Owner, Proxy

GENERATORS = (random.Random, np.random.RandomState, np.random.BitGenerator)
_COLLECTIONS = (list, set, collections.deque, bytearray)
_LINKS = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinFunctionType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    np.random.Generator: ("bit_generator",),
}
"""The attributes through which these refer to other objects."""


def reachable(roots: list[Any], seen: dict[int, Any], enters_proxies: bool = False) -> Iterator[Any]:
    """The objects, other than those `seen`, that the roots lead to. It enters no code of a library."""
    stack = list(roots)
    while stack:
        value = stack.pop()
        if enters_proxies and type(value) in PROXIES:
            value = value.proxy_real()
        if str(type(value).__module__).startswith("numba.") and "__wrapped__" in getattr(value, "__dict__", ()):
            value = value.__wrapped__  # the rest is the compiler's state, which must never be put back
        if id(value) not in seen and not issubclass(type(value), Proxy | Owner) and not classify.is_inert(value):
            seen[id(value)] = value
            yield value
            stack += _of_function(value, enters_proxies) if type(value) is types.FunctionType else _referents(value)


def _referents(value: object) -> list[Any]:
    if isinstance(value, type):
        return [*vars(value).values(), *value.__bases__] if classify.is_users(value) else []
    if isinstance(value, types.ModuleType):
        return []
    found = [getattr(value, name) for kind, names in _LINKS.items() if isinstance(value, kind) for name in names]
    if isinstance(value, dict):
        found += [*dict.keys(value), *dict.values(value)]
    elif isinstance(value, (*_COLLECTIONS, tuple, frozenset)):
        found += value
    elif isinstance(value, np.ndarray) and value.dtype.hasobject:
        found += value.flat
    return [*found, *variables(value).values(), type(value)]


def _of_function(function: types.FunctionType, enters_proxies: bool) -> list[Any]:
    """Of its globals, and of the modules among those, it can reach only what its code names."""
    if classify.is_installed(function) or classify.is_ours(function):
        return [getattr(function, "__wrapped__", None)]
    cells, names = function.__closure__ or (), bytecode.scan(function.__code__).names
    found = [*(each for cell in cells for each in variables(cell).values()), *variables(function).values()]
    scope = real_globals(function) if enters_proxies else function.__globals__
    found += [scope[name] for name in names & scope.keys()]
    modules: set[types.ModuleType] = set()
    for each in found:  # which grows
        if type(each) is types.ModuleType and each not in modules:
            modules.add(each)
            found += [vars(each)[name] for name in names & vars(each).keys()]
    return [*found, *cells, function.__defaults__, function.__kwdefaults__]


def real_globals(function: types.FunctionType) -> dict[str, Any]:
    """A function that traced code made has a copy's globals, which lead to the real ones."""
    return getattr(function.__globals__, "real", function.__globals__)


def _slots(value: object) -> dict[str, Any]:
    if isinstance(value, types.CellType):
        return {"cell_contents": vars(types.CellType)["cell_contents"]}
    members = (each for base in type(value).__mro__ if "__slots__" in vars(base) for each in vars(base).items())
    return {name: member for name, member in members if isinstance(member, types.MemberDescriptorType)}


def variables(value: object) -> dict[str, Any]:
    """What an object holds in its `__dict__` and its slots, or a cell as its contents. None of its code runs."""
    found = {}
    with contextlib.suppress(AttributeError):
        found.update(object.__getattribute__(value, "__dict__"))
    for name, slot in _slots(value).items():
        with contextlib.suppress(AttributeError, ValueError):
            found[name] = slot.__get__(value)
    return found


def assign(owner: object, name: str, *value: object) -> None:
    """Set one of an object's `variables`, or with no value delete it."""
    if isinstance(owner, type):
        (type.__setattr__ if value else type.__delattr__)(owner, name, *value)
    elif slot := _slots(owner).get(name):
        (slot.__set__ if value else slot.__delete__)(owner, *value)
    elif value:
        vars(owner)[name] = value[0]
    else:
        vars(owner).pop(name, None)


class Snapshot:
    """What some objects held when each was first added: their items, variables, elements or random state."""

    def __init__(self) -> None:
        self._objects: dict[int, Any] = {}
        self._restorers: list[Callable[[], bool]] = []

    def add(self, value: object) -> None:
        """Note one object, and not those that it refers to."""
        if id(value) in self._objects:
            return
        self._objects[id(value)] = value
        if isinstance(value, np.ndarray) and value.flags.writeable:
            self._keep(_restore_array, np.asarray(value), np.array(value))
        elif isinstance(value, GENERATORS):
            self._keep(_restore_generator, value, value.__getstate__())
        elif isinstance(value, (dict, *_COLLECTIONS)):
            self._keep(_restore_items, value, _items(value))
        if not isinstance(value, type | types.ModuleType) or classify.is_users(value):
            self._keep(_restore_variables, value, variables(value))

    def _keep(self, restore: Callable[..., bool], *state: object) -> None:
        self._restorers.append(functools.partial(restore, *state))

    def restore(self) -> bool:
        """Put everything back, and say whether anything had changed."""
        changes = [restore() for restore in reversed(self._restorers)]
        self._objects, self._restorers = {}, []
        return any(changes)


def _restore_array(array: Any, saved: Any) -> bool:
    if array.shape != saved.shape:
        array.shape = saved.shape
    if changed := array.tobytes() != saved.tobytes():
        array[...] = saved
    return changed


def _restore_generator(generator: Any, state: Any) -> bool:
    generator.__setstate__(state)
    return False


def _items(container: Any) -> list[Any]:
    return [each for pair in container.items() for each in pair] if isinstance(container, dict) else list(container)


def _restore_items(container: Any, saved: list[Any]) -> bool:
    now = _items(container)
    if len(now) == len(saved) and all(map(operator.is_, now, saved)):
        return False
    if isinstance(container, dict) and "__builtins__" in container:  # running code needs its globals meanwhile
        for key in container.keys() - saved[::2]:
            del container[key]
    else:
        container.clear()
    if isinstance(container, dict):
        for key, item in zip(saved[::2], saved[1::2], strict=True):
            container[key] = item
    else:
        (container.update if isinstance(container, set) else container.extend)(saved)
    return True


def _restore_variables(owner: object, saved: dict[str, Any]) -> bool:
    now = variables(owner)
    stale = [name for name in now.keys() | saved.keys() if now.get(name, now) is not saved.get(name, saved)]
    for name in stale:
        assign(owner, name, *([saved[name]] if name in saved else []))
    return bool(stale)

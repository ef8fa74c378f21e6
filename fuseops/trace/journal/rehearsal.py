"""Lets `explain` trace a call on the real objects, and leave them as they were.

What the call may change is noted first, and put back afterwards. Labelled arrays, tensors, iterators and cached
functions hide their state, so the call gets copies of those. What would write output or use up a generator is not
run.
"""

from __future__ import annotations

import collections
import copy
import functools
import io
import os
import re
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

from fuseops import faults
from fuseops.proxies import bytecode, classify
from fuseops.proxies.proxy import LOG_LEVELS
from fuseops.trace.backend import ArrayBackend
from fuseops.trace.journal.snapshot import Snapshot, assign, reachable, real_globals, variables

_OUTPUT = re.compile(
    r"p?print|warn|save(z|z_compressed|txt|fig|mat)?|tofile|dump|write\w*|to_(csv|netcdf|parquet|hdf|zarr)"
)
_LASTING = re.compile(
    r"open(_memmap)?|input|system|touch|unlink|rmtree|mkdir|makedirs|seed|spawn|resize|seterr|set_printoptions"
)
_LEVELS = (*LOG_LEVELS, "exception")
_SYSTEM = ("io", "_io", "posix", "nt", "shutil", "socket", "_socket", "subprocess", "tempfile", "sqlite3", "_sqlite3")


class Unrehearsable(BaseException):
    """Ends a rehearsal before a step that could not be taken back. Its argument is the Break."""


class Rehearsal:
    """A context manager, which puts everything back as it exits."""

    def __init__(self) -> None:
        self._snapshot = Snapshot()
        self._seen: dict[int, Any] = {}
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._on_device: dict[int, tuple[ArrayBackend, Any, Any]] = {}

    def __enter__(self) -> Rehearsal:
        return self

    def __exit__(self, *error: object) -> None:
        for backend, array, saved in reversed(self._on_device.values()):
            backend.restore(array, saved)
        self._snapshot.restore()
        for held in (self._seen, self._copies, self._on_device):
            held.clear()

    def stand_in(self, value: Any) -> Any:
        """What the call gets for an object: a copy if the object's state could not be put back, and else itself."""
        if id(value) not in self._copies and _hides_state(value):
            with faults.suppress(Exception):  # a generator or a file has no copy
                duplicate = functools.cache(value.__wrapped__) if classify.is_cached(value) else copy.deepcopy(value)
                self._copies[id(value)] = self._copies[id(duplicate)] = value, duplicate
        return self._copies[id(value)][1] if id(value) in self._copies else value

    def keep(self, backend: ArrayBackend, value: object) -> None:
        """Call this before an array or another object is changed."""
        if not (backend.is_device and backend.holds(value)):
            self._snapshot.add(value)
        elif id(value) not in self._on_device:
            self._on_device[id(value)] = backend, value, backend.snapshot(value)

    def admits(self, backend: ArrayBackend, *roots: object, despite_lasting: bool = False) -> bool:
        """Call this before untraced code runs on these objects. It says whether all its effects can be taken back.

        If they cannot, it notes no more, unless the code is to run `despite_lasting` effects.
        """
        for value in reachable(list(roots), self._seen, enters_proxies=True):
            if id(value) in self._copies:
                continue
            if not despite_lasting and _is_lasting(value):
                return False
            self.keep(backend, value)
            if type(value) is types.FunctionType and not classify.is_installed(value):
                self.keep(backend, scope := real_globals(value))
                names = bytecode.scan(value.__code__).names & scope.keys()
                scope.update({name: self.stand_in(scope[name]) for name in names})
            elif not (classify.is_code(value) or backend.is_device):
                self._swap_members(value)
        return True

    def _swap_members(self, owner: Any) -> None:
        members = owner.items() if type(owner) is dict else enumerate(owner) if type(owner) is list else ()
        for key, member in [pair for pair in members if _hides_state(pair[1])]:
            owner[key] = self.stand_in(member)
        for name, member in variables(owner).items():
            if _hides_state(member):
                assign(owner, name, self.stand_in(member))


def contents(value: Any) -> list[tuple[str, Any]]:
    """What a container, a generator or an object of the user's holds, each after the code that would read it."""
    if isinstance(value, np.random.Generator | np.random.RandomState):
        return [(".state", getattr(value, "bit_generator", value).__getstate__())]
    if isinstance(value, dict | list | tuple | collections.deque):
        return [(f"[{key!r}]", item) for key, item in (value.items() if isinstance(value, dict) else enumerate(value))]
    is_open = classify.is_users(type(value)) or type(value) is types.SimpleNamespace
    return [(f".{name}", each) for name, each in variables(value).items()] if is_open else []


def iterators_within(*roots: object) -> list[Any]:
    """Those that a call on these objects may use up. A file counts if it can only be read."""
    found = (each for each in reachable(list(roots), {}) if isinstance(each, Iterator))
    return [each for each in found if not (isinstance(each, io.IOBase) and (each.closed or each.writable()))]


def only_writes_output(function: object) -> bool:
    """Whether a call is to a library's function that prints, logs or saves, which a rehearsal can do without."""
    name = getattr(function, "__name__", "")
    is_output = _OUTPUT.fullmatch(name) or (classify.package_of(function) == "logging" and name in _LEVELS)
    return bool(is_output) and not classify.is_users(function)


def _hides_state(value: Any) -> bool:
    is_foreign_array = classify.is_array_like(value) and not isinstance(value, np.ndarray | np.generic)
    if classify.is_cached(value):
        return classify.is_users(value.__wrapped__)
    return (is_foreign_array or isinstance(value, Iterator)) and not classify.is_users(type(value))


def _is_lasting(value: object) -> bool:
    """Whether untraced code could have an effect through this object that would outlast the rehearsal."""
    if type(value) is types.FunctionType and classify.is_users(value):
        return any(_OUTPUT.fullmatch(x) or _LASTING.fullmatch(x) for x in bytecode.scan(value.__code__).names)
    if callable(value) and not classify.is_users(value):
        return classify.package_of(value) in _SYSTEM or bool(_LASTING.fullmatch(getattr(value, "__name__", "")))
    return isinstance(value, io.IOBase) or value is os.environ or (isinstance(value, Iterator) and _hides_state(value))

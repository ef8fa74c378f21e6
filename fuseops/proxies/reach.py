"""Finds the user's helpers and methods that a function may call, by their names alone."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Iterator

from fuseops.proxies import bytecode, classify


def _members(value: object) -> Iterator[types.FunctionType]:
    """The user's function, or those of the user's class or module."""
    is_holder = isinstance(value, type | types.ModuleType) and classify.is_users(value)
    scopes = [vars(each) for each in getattr(value, "__mro__", [value])] if is_holder else []
    found = [value, *(member for scope in scopes for member in scope.values())]
    return (each for each in found if type(each) is types.FunctionType and classify.is_users(each))


def names_of_work(function: types.FunctionType, others: frozenset[str]) -> frozenset[str]:
    """The names of the helpers that have a loop, those of some `others` that are used, and those of their callers."""
    functions, scopes, known = {function: None}, set[int](), dict[str, list[types.FunctionType]]()
    waiting, names = [function], set[str]()
    while waiting:
        caller = waiting.pop()
        held = list(inspect.getclosurevars(caller).nonlocals.values()) if _is_complete(caller) else []
        held += [] if id(caller.__globals__) in scopes else list(caller.__globals__.values())
        scopes.add(id(caller.__globals__))
        for helper in (each for value in held for each in _members(value)):
            known.setdefault(helper.__name__, []).append(helper)
        names |= _named_by(caller.__code__)
        new = [each for name in names & known.keys() for each in known[name] if each not in functions]
        functions |= dict.fromkeys(new)
        waiting += new
    codes, found = [each.__code__ for each in functions if each is not function], names & others
    while more := {x.co_name for x in codes if bytecode.scan(x).has_loop or found & _named_by(x)} - found:
        found |= more
    return frozenset(found)


def _is_complete(function: types.FunctionType) -> bool:
    return types.CellType() not in (function.__closure__ or ())


@functools.lru_cache(maxsize=1024)
def _named_by(code: types.CodeType) -> frozenset[str]:
    return bytecode.scan(code).names.union(code.co_freevars)

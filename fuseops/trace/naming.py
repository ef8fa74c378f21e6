"""Names a function as a user would spell it, for the reason of a break."""

from __future__ import annotations

import operator
import sys
from typing import Any

import numpy as np

from fuseops.proxies import classify
from fuseops.proxies.operators import COMPARISONS, SYMBOLS

_SIGNS = dict(zip(("<", "<=", "==", "!=", ">", ">="), COMPARISONS.values(), strict=True)) | SYMBOLS
_SYNTAX = {id(function): f"`{sign}`" for sign, function in _SIGNS.items()} | {
    id(operator.getitem): "indexing",
    id(operator.setitem): "item assignment",
    id(operator.delitem): "`del`",
    id(operator.contains): "`in`",
    id(operator.neg): "`-`",
    id(operator.invert): "`~`",
    id(setattr): "attribute assignment",
}
_PUBLIC = ("numpy", "numpy.linalg", "numpy.fft", "numpy.random", "scipy.special")
"""Modules whose functions do not say that they are theirs: ufuncs, and the methods of the global generator."""


def callee_name(function: Any) -> str:
    """Such as `np.linalg.eig`, `.sort()`, `scipy.stats.zscore()` or `helper()`."""
    if id(function) in _SYNTAX:
        return _SYNTAX[id(function)]
    if isinstance(function, classify.OPERATIONS):
        return function.name
    receiver, own = classify.receiver_of(function), getattr(function, "__name__", type(function).__name__)
    if isinstance(receiver, np.ufunc):
        return f"{callee_name(receiver).removesuffix('()')}.{own}"
    if getattr(function, "__objclass__", None) in (np.ndarray, np.generic):
        return f".{own}()"
    module = _home(function, own)
    if module.partition(".")[0] == "numpy":
        return f"np{module.removeprefix('numpy')}.{own}"
    name = own if module else getattr(function, "__qualname__", None) or own
    return f"{name}()" if module in ("", "builtins") else f"{module}.{name}()"


def _home(function: Any, name: str) -> str:
    """The shortest public module of a library that has this function, or "" for a user's function or a method."""
    parts = classify.module_of(function).lstrip("_").split(".")
    own = [] if classify.is_users(function) else [".".join(parts[: n + 1]) for n in range(len(parts))]
    scopes = ((each, getattr(sys.modules.get(each), "__dict__", {})) for each in (*_PUBLIC, *own))
    return next((each for each, scope in scopes if scope.get(name) is function), "")

"""Fuses the function that a call which runs as plain NumPy gives to one of SciPy's solvers."""

from __future__ import annotations

import functools
import types
from typing import Any

from fuseops.proxies import classify
from fuseops.proxies.operators import Function

NAMES = frozenset({"curve_fit", "fsolve", "least_squares", "minimize", "odeint", "root", "solve_ivp"})
"""Each takes the function first, and calls it many times on one thread."""


def is_solver(callee: object) -> bool:
    return type(callee) is types.FunctionType and callee.__name__ in NAMES and classify.package_of(callee) == "scipy"


def solve(fuse: Function, solver: Function, /, *args: Any, **kwargs: Any) -> Any:
    is_users = args and type(args[0]) in (types.FunctionType, types.MethodType) and classify.is_users(args[0])
    if not is_users or kwargs.keys() & {"kwargs", "workers"}:  # which call it with keywords, or in other processes
        return solver(*args, **kwargs)
    function, evaluate = args[0], evaluator(fuse, args[0].__code__)
    return solver(functools.wraps(function)(lambda *given: evaluate(function, *given)), *args[1:], **kwargs)


@functools.lru_cache(maxsize=64)
def evaluator(fuse: Function, code: types.CodeType) -> Any:
    """One for all the functions with this code, so that a closure which is made in each call is traced only once."""
    return fuse(lambda function, *args: function(*args))

"""Whole programs as cases, and their rewrites for Numba and JAX.

A rewrite has its program's name, and a further one adds a suffix, as in `heat__tiled`. It takes the program's
arguments, with a dataclass as the tuple of its fields, and a CSR matrix as its data, indices and row starts.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib
import inspect
import re
import types
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from bench.runner.case import OURS, Call, Case, Indirect, Ways, configure_jax, unchanged

Array: TypeAlias = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])

FASTMATH = {"reassoc", "contract", "arcp", "nsz", "afn"}
"""All of LLVM's flags but the two that rule out infinities and NaNs."""
_CASES: list[Case] = []
_DRIVERS: set[Callable[..., Any]] = set()
_EXACT: set[Callable[..., Any]] = set()


def program(
    arguments: Callable[[np.random.Generator], tuple[Any, ...]], dtype: str = "float64", **more: Any
) -> Callable[[Function], Function]:
    """Makes a function a case. `more` are the fields of `Case`."""

    def register(function: Function) -> Function:
        _CASES.append(Case(function, "", dtype, lambda _: list(arguments(np.random.default_rng(0))), **more))
        return function

    return register


def cases_in(*modules: types.ModuleType, **more: Any) -> list[Case]:
    found = [case for module in modules for case in _CASES if case.formula.__module__ == module.__name__]
    return [dataclasses.replace(case, **more) for case in found]


def driver(function: Function) -> Function:
    """Marks a part of a rewrite that stays in Python, to call what its library cannot compile."""
    _DRIVERS.add(function)
    return function


def exact(function: Function) -> Function:
    """Marks a function that is faster with no fast-math, under which LLVM would vectorise its short sums."""
    _EXACT.add(function)
    return function


def ways(in_numba: str, in_jax: str, fastmath: bool) -> Ways:
    """The rewrites are in the named modules, where `{}` stands for the name of the program's own."""
    return {
        OURS: _fuseops,
        "numpy": unchanged,
        "numba": functools.partial(_numba, in_numba, fastmath),
        "jax.jit": functools.partial(_jax, in_jax),
    }


def _fuseops(case: Case, args: list[Any]) -> list[Call]:
    import fuseops

    return [functools.partial(fuseops.fuse(case.formula), *args)]


def _rewrites(template: str, case: Case) -> tuple[types.ModuleType, list[str]]:
    module = importlib.import_module(template.format(case.formula.__module__.rpartition(".")[2]))
    return module, [name for name in vars(module) if name.partition("__")[0] == case.name]


def _flat(arg: Any) -> Any:
    if sparse.issparse(arg):  # unsigned indices need no test for a negative one
        return arg.data, arg.indices.astype(np.uint32), arg.indptr.astype(np.uint32)
    return tuple(vars(arg).values()) if dataclasses.is_dataclass(arg) else arg


def _compiled(module: types.ModuleType, threads: bool, fastmath: bool) -> dict[str, Any]:
    """A copy of the module's names in which Numba compiles each function. It caches if `NUMBA_CACHE_DIR` is set."""
    import numba

    scope = vars(module) | {"WORKERS": -1 if threads else 1}
    options = {"error_model": "numpy", "cache": bool(numba.config.CACHE_DIR)}
    for name, function in inspect.getmembers(module, inspect.isfunction):
        if function.__module__ == module.__name__:
            copy = types.FunctionType(function.__code__, scope, name)
            copy.__qualname__ = f"{name}_threaded" if threads else name  # it names the cache's file
            parallel = threads and "prange" in inspect.getsource(function)
            flags = FASTMATH if fastmath and function not in _EXACT else False
            jit = numba.njit(parallel=parallel, fastmath=flags, **options)
            scope[name] = copy if function in _DRIVERS else jit(copy)
    return scope


def _has_threads(module: types.ModuleType, name: str) -> bool:
    """Whether the function, or one that it calls, has a `prange` or passes `WORKERS` to SciPy."""
    function = vars(module).get(name)
    if not inspect.isfunction(function) or function.__module__ != module.__name__:
        return name in ("prange", "WORKERS")
    return any(_has_threads(module, other) for other in set(re.findall(r"\w+", inspect.getsource(function))) - {name})


def _numba(template: str, fastmath: bool, case: Case, args: list[Any]) -> list[Call]:
    """Each rewrite on one thread, and on all of them if it can use them."""
    module, names = _rewrites(template, case)
    return [
        functools.partial(_compiled(module, threads, fastmath)[name], *map(_flat, case.arrays()))
        for name in names
        for threads in sorted({False, _has_threads(module, name)})
    ]


def _jax(template: str, case: Case, args: list[Any]) -> list[Indirect]:
    """Numbers are static, and a key stands for a Generator."""
    import jax

    def converted(arg: Any) -> Any:
        if isinstance(arg, np.random.Generator):
            return jax.random.key(0)
        return jax.numpy.array(arg) if isinstance(arg, np.ndarray) else arg

    def prepared(function: Callable[..., Any]) -> Indirect:
        jitted = function if function in _DRIVERS else jax.jit(function, static_argnums=static)
        return Indirect(lambda: jax.block_until_ready(jitted(*own)), _unpadded)

    configure_jax()
    module, names = _rewrites(template, case)
    own = jax.tree.map(converted, list(map(_flat, args)))
    static = [i for i, arg in enumerate(own) if not any(isinstance(x, jax.Array) for x in jax.tree.leaves(arg))]
    return [prepared(getattr(module, name)) for name in names]


def _unpadded(result: Any) -> list[Array]:
    """A result's parts, less the NaNs that fill a list to a fixed length in JAX."""
    parts = map(np.asarray, result if isinstance(result, tuple) else [result])
    return [x[~np.isnan(x)] if x.ndim == 1 else x for x in parts]

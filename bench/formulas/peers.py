"""How each library runs a single formula: on its own array type, with all the cores, allocating its result."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.formulas import builtin, formulas
from bench.runner.case import OURS, Call, Case, Ways, awaited, configure_jax, rebound

SCALARS = [1.5 + step / 64 for step in range(64)]
"""The values that a changing scalar goes through."""


def bound(function: Callable[..., Any], case: Case, arrays: list[Any], scalars: list[Any] = SCALARS) -> Call:
    if not case.takes_scalar:
        return functools.partial(function, *arrays)
    return map(functools.partial(function, *arrays), itertools.cycle(scalars)).__next__


def forms_of(case: Case, namespace: Any, operators: builtin.Operators) -> list[Callable[..., Any]]:
    return [
        rebound(case.formula, np=namespace),
        *([operators[case.formula]] if case.formula in operators else []),
    ]


def fused(target: Any, case: Case, arrays: list[Any]) -> list[Call]:
    import fuseops

    if target == "vectorize" and case.reduces:
        return []
    function = builtin.of_fuseops().get(case.formula, case.formula)
    return [bound(fuseops.fuse(function, target=target, strict=True), case, arrays)]


def in_numpy(case: Case, arrays: list[Any]) -> list[Call]:
    return [bound(case.formula, case, arrays)]


def _numba(case: Case, arrays: list[Any]) -> list[Call]:
    import numba

    if case.reduces and case.formula not in (formulas.mean_bce, formulas.column_sums):
        return []  # it takes no keepdims, and an axis only for sum
    parallel = case.formula is not formulas.outer  # parallel=True refuses a broadcast along an axis of length 1
    function = numba.njit(parallel=parallel)(case.formula)
    return [bound(function, case, arrays, list(map(arrays[0].dtype.type, SCALARS)))]


def _numexpr(case: Case, arrays: list[Any]) -> list[Call]:
    import numexpr

    from bench.formulas.expression import compile_expression

    if case.formula is formulas.column_sums:
        return [functools.partial(numexpr.evaluate, "sum(x, axis=0)", {"x": arrays[0]})]
    if case.reduces:
        return []  # it takes one sum, as the last step
    function, operands = compile_expression(case.formula, arrays, case.takes_scalar)
    return [bound(function, case, operands, [np.array(scalar, case.dtype) for scalar in SCALARS])]


def _jax(case: Case, arrays: list[Any]) -> list[Call]:
    import jax

    configure_jax()

    arrays = [jax.numpy.array(array) for array in arrays]
    return [awaited(bound(jax.jit(form), case, arrays)) for form in forms_of(case, jax.numpy, builtin.of_jax())]


def _torch(compiled: bool, case: Case, arrays: list[Any]) -> list[Call]:
    import torch

    torch.compiler.reset()
    tensors, forms = [torch.tensor(array) for array in arrays], forms_of(case, torch, builtin.of_torch())
    if not compiled:
        return [bound(form, case, tensors) for form in forms]
    scalars = [torch.tensor(scalar, dtype=tensors[0].dtype) for scalar in SCALARS]  # a float would recompile
    return [bound(torch.compile(form, dynamic=False), case, tensors, scalars) for form in forms]


WAYS: Ways = {
    OURS: functools.partial(fused, "cpu"),
    "fuseops vectorize": functools.partial(fused, "vectorize"),
    "numpy": in_numpy,
    "numexpr": _numexpr,
    "numba": _numba,
    "jax.jit": _jax,
    "torch": functools.partial(_torch, False),
    "torch.compile": functools.partial(_torch, True),
}

"""How each library runs a case: on its own array type, with all the cores, allocating its result."""

from __future__ import annotations

import functools
import importlib.util
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from bench import builtin, formulas, gradients, layers, programs
from bench.case import Case
from bench.programs import Call

SCALARS = [1.5 + step / 64 for step in range(64)]
"""The values that a changing scalar goes through."""


class Contender(NamedTuple):
    module: str
    prepare: Callable[[Case, list[Any]], list[Call]]
    """The ways that it has to run a case, of which the fastest counts."""
    numpy_memory: bool = True
    """Whether it allocates through NumPy, where tracemalloc sees it."""


def _bound(function: Callable[..., Any], case: Case, arrays: list[Any], scalars: list[Any] = SCALARS) -> Call:
    if not case.takes_scalar:
        return functools.partial(function, *arrays)
    return map(functools.partial(function, *arrays), itertools.cycle(scalars)).__next__


def _own(forms: layers.Forms, case: Case, arrays: list[Any]) -> list[Call]:
    return [functools.partial(form, *arrays) for form in forms.get(case.formula, ())]


def _forms(case: Case, namespace: Any, operators: builtin.Operators) -> list[Callable[..., Any]]:
    return [
        programs.rebound(case.formula, np=namespace),
        *([operators[case.formula]] if case.formula in operators else []),
    ]


def _fuseops(target: Any, case: Case, arrays: list[Any]) -> list[Call]:
    import fuseops

    if target == "vectorize" and case.reduces:
        return []
    if case.is_layer:
        return _own(layers.of_fuseops(), case, arrays)
    if case.is_gradient:
        return gradients.on_fuseops(case, arrays)
    function = builtin.of_fuseops().get(case.formula, case.formula)
    return [_bound(fuseops.fuse(function, target=target, strict=True), case, arrays)]


def _numpy(case: Case, arrays: list[Any]) -> list[Call]:
    return [_bound(case.formula, case, arrays)]


def _numba(case: Case, arrays: list[Any]) -> list[Call]:
    import numba

    if case.is_layer:
        return _own(layers.of_numba(), case, arrays)
    if case.is_program:
        return programs.on_numba(case, arrays)
    if case.reduces and case.formula not in (formulas.mean_bce, formulas.column_sums):
        return []  # it takes no keepdims, and an axis only for sum
    parallel = case.formula is not formulas.outer  # parallel=True refuses a broadcast along an axis of length 1
    function = numba.njit(parallel=parallel)(case.formula)
    return [_bound(function, case, arrays, list(map(arrays[0].dtype.type, SCALARS)))]


def _numexpr(case: Case, arrays: list[Any]) -> list[Call]:
    import numexpr

    from bench.expression import compile_expression

    if case.is_program:
        return programs.on_numexpr(case, arrays)
    if case.formula is formulas.column_sums:
        return [functools.partial(numexpr.evaluate, "sum(x, axis=0)", {"x": arrays[0]})]
    if case.reduces:
        return []  # it takes one sum, as the last step
    function, operands = compile_expression(case.formula, arrays, case.takes_scalar)
    return [_bound(function, case, operands, [np.array(scalar, case.dtype) for scalar in SCALARS])]


def configure_jax() -> None:
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # the hand-off would add 40 us to a call that we await


def _jax(case: Case, arrays: list[Any]) -> list[Call]:
    import jax

    configure_jax()

    def awaited(call: Call) -> Call:
        return lambda: call().block_until_ready()

    if case.is_layer:
        return list(map(awaited, _own(layers.of_jax(), case, [*map(jax.numpy.array, arrays)])))
    if case.is_gradient:
        return gradients.on_jax(case, arrays)
    if case.is_program:
        return list(map(awaited, programs.on_jax(case, arrays)))
    arrays = [jax.numpy.array(array) for array in arrays]
    return [awaited(_bound(jax.jit(form), case, arrays)) for form in _forms(case, jax.numpy, builtin.of_jax())]


def _torch(compiled: bool, case: Case, arrays: list[Any]) -> list[Call]:
    import torch

    torch.compiler.reset()
    if case.is_layer:
        return _own(layers.of_torch(compiled), case, [*map(torch.tensor, arrays)])
    if case.is_gradient:
        return gradients.on_torch(compiled, case, arrays)
    if case.is_program:
        return programs.on_torch(compiled, case, arrays)
    tensors, forms = [torch.tensor(array) for array in arrays], _forms(case, torch, builtin.of_torch())
    if not compiled:
        return [_bound(form, case, tensors) for form in forms]
    scalars = [torch.tensor(scalar, dtype=tensors[0].dtype) for scalar in SCALARS]  # a float would recompile
    return [_bound(torch.compile(form, dynamic=False), case, tensors, scalars) for form in forms]


OURS, WITHOUT_REUSE = "fuseops", "fuseops fresh"
"""The second gives its freed blocks back to the system before each call, and runs only the large cases."""
CONTENDERS = {
    OURS: Contender("fuseops", functools.partial(_fuseops, "cpu")),
    WITHOUT_REUSE: Contender("fuseops", functools.partial(_fuseops, "cpu")),
    "fuseops vectorize": Contender("fuseops", functools.partial(_fuseops, "vectorize")),
    "numpy": Contender("numpy", _numpy),
    "numexpr": Contender("numexpr", _numexpr),
    "numba": Contender("numba", _numba, numpy_memory=False),
    "jax.jit": Contender("jax", _jax, numpy_memory=False),
    "torch": Contender("torch", functools.partial(_torch, False), numpy_memory=False),
    "torch.compile": Contender("torch", functools.partial(_torch, True), numpy_memory=False),
}


def installed() -> list[str]:
    return [name for name, contender in CONTENDERS.items() if importlib.util.find_spec(contender.module)]

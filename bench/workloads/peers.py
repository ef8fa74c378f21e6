"""How each library runs any workload. Of the ways that it is offered, those count that give the right result."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.runner.case import OURS, Call, Case, Ways, configure_jax, rebound
from bench.workloads import workloads

Form = Callable[..., Any]
CHUNK = 2_000_003
"""The elements in a block of a Dask array."""


def _written(case: Case, **names: Any) -> Form:
    """The workload, or its loss, under a library's names."""
    return rebound(workloads.LOSSES.get(case.formula, case.formula), **names)


def _called(form: Form, case: Case, arrays: list[Any], on_blocks: bool = True) -> Call:
    """For the libraries that take NumPy's arrays. Dask calls the form on each block, or hands it the lazy arrays."""
    if case.interface != "Dask":
        return functools.partial(form, *arrays)
    import dask.array as da

    lazy = [da.from_array(array, CHUNK, name=False) if array.ndim else array for array in arrays]
    return lambda: (da.map_blocks(form, *lazy, meta=np.empty(0, case.dtype)) if on_blocks else form(*lazy)).compute()


def _fuseops(case: Case, arrays: list[Any]) -> list[Call]:
    import fuseops
    from fuseops import nn

    form = _written(case, softmax=nn.softmax, silu=nn.silu, rms_norm=nn.rms_norm, scan=fuseops.scan)
    fused = fuseops.fuse(fuseops.value_and_grad(form) if case.interface == "grad" else form, strict=True)
    if case.interface == "out=":
        return [functools.partial(fused, *arrays, out=np.empty_like(arrays[0]))]
    return [_called(fused.as_ufunc() if case.interface == "as_ufunc" else fused, case, arrays, on_blocks=False)]


def _numpy(case: Case, arrays: list[Any]) -> list[Call]:
    return [_called(case.formula, case, arrays, on_blocks=False)]


def _numba(case: Case, arrays: list[Any]) -> list[Call]:
    import numba

    form = workloads.LOOPS.get(case.formula, case.formula)
    if case.interface == "Dask":
        return [_called(numba.njit(form, nogil=True), case, arrays)]
    if case.interface in ("out=", "as_ufunc"):
        signature = f"{case.dtype}({', '.join([case.dtype] * len(arrays))})"
        out = {"out": np.empty_like(arrays[0])} if case.interface == "out=" else {}
        ufuncs = [numba.vectorize([signature], target=target)(form) for target in ("cpu", "parallel")]
        return [functools.partial(ufunc, *arrays, **out) for ufunc in ufuncs]
    jitted = [numba.njit(form, parallel=parallel, error_model="numpy") for parallel in (False, True)]
    try:
        jitted[0](*arrays)
    except numba.TypingError:  # it lacks keepdims, most axis arguments, and some functions
        return []
    return [functools.partial(each, *arrays) for each in jitted]


def _numexpr(case: Case, arrays: list[Any]) -> list[Call]:
    from bench.formulas.expression import compile_expression

    try:
        program, operands = compile_expression(case.formula, arrays, False)
    except (NotImplementedError, TypeError, ValueError, AttributeError):  # it is more than one expression
        return []
    out = {"out": np.empty_like(arrays[0]), "ex_uses_vml": False} if case.interface == "out=" else {}
    return [_called(functools.partial(program, **out), case, operands)]


def _jax(case: Case, arrays: list[Any]) -> list[Call]:
    import jax

    configure_jax()
    names = {"np": jax.numpy, "softmax": jax.nn.softmax, "silu": jax.nn.silu, "scan": jax.lax.scan}
    form = _written(case, rms_norm=rebound(workloads.rms_norm, **names), **names)
    jitted = jax.jit(jax.value_and_grad(form) if case.interface == "grad" else form)
    if case.interface == "Dask":
        return [_called(lambda *blocks: np.asarray(jitted(*blocks)), case, arrays)]
    own = [*map(jax.numpy.array, arrays)]
    if case.interface == "out=":
        into, out = jax.jit(lambda _, *args: form(*args), donate_argnums=0, keep_unused=True), own[0] + 0

        def overwrite() -> Any:
            nonlocal out
            return (out := into(out, *own).block_until_ready())

        return [overwrite]
    if isinstance(jax.eval_shape(jitted, *own), tuple):
        return [lambda: ((result := jitted(*own)), result[0].block_until_ready())[0]]
    return [lambda: jitted(*own).block_until_ready()]


def _torch(compiled: bool, case: Case, arrays: list[Any]) -> list[Call]:
    """`torch.compile` also traces NumPy code, which serves where PyTorch's names differ from NumPy's."""
    import torch
    from torch.nn import functional

    if case.interface in ("scan", "Dask"):
        return []
    torch.compiler.reset()
    operators = {"softmax": functools.partial(torch.softmax, dim=-1), "silu": functional.silu}
    form = _written(case, np=torch, rms_norm=lambda x, w: functional.rms_norm(x, w.shape, w, 1e-6), **operators)
    tensors = [torch.from_numpy(array) for array in arrays]
    if case.interface == "grad":
        return [_with_gradient(compiled, form, tensors)]
    try:
        form(*tensors)
    except (TypeError, AttributeError, RuntimeError):
        if not compiled:
            return []
        form = _through_numpy(case.formula)
    return [functools.partial(torch.compile(form, dynamic=False) if compiled else form, *tensors)]


def _with_gradient(compiled: bool, loss: Form, tensors: list[Any]) -> Call:
    import torch

    if compiled:
        both = torch.compile(torch.func.grad_and_value(loss), dynamic=False)
        return lambda: both(*tensors)[::-1]
    tensors[0].requires_grad_()
    return lambda: ((value := loss(*tensors)).detach(), torch.autograd.grad(value, tensors[0]))


def _through_numpy(formula: Form) -> Form:
    import torch

    def on_tensors(*tensors: Any) -> Any:
        result = formula(*[tensor.numpy() for tensor in tensors])
        return [*map(torch.from_numpy, result)] if isinstance(result, tuple) else torch.from_numpy(result)

    return on_tensors


WAYS: Ways = {
    OURS: _fuseops,
    "numpy": _numpy,
    "numexpr": _numexpr,
    "numba": _numba,
    "jax.jit": _jax,
    "torch": functools.partial(_torch, False),
    "torch.compile": functools.partial(_torch, True),
}

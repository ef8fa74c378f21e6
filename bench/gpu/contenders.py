"""How each library runs a case on the GPU, and the CPU's two contenders beside them."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import importlib.util
from collections.abc import Callable
from typing import Any, NamedTuple

from bench.formulas import builtin, formulas
from bench.formulas.peers import SCALARS, bound, forms_of, fused, in_numpy
from bench.gpu import programs
from bench.runner.case import Call, Case, rebound

PLATFORM = "cuda"
"""PyTorch's and JAX's name for the device."""


class Contender(NamedTuple):
    module: str
    prepare: Callable[[Case, list[Any]], list[Call]]
    on_gpu: bool = True
    share: float = 1
    """Its part of the time, by how long it takes to compile."""


def _resident(array: Any) -> Any:
    """In a library that pools its memory, if there is one."""
    import fuseops

    if not fuseops.cuda.toolkit.is_simulated():
        if importlib.util.find_spec("cupy"):
            return importlib.import_module("cupy").asarray(array)
        if importlib.util.find_spec("torch") and (torch := importlib.import_module("torch")).cuda.is_available():
            return torch.tensor(array, device=PLATFORM)
    return fuseops.cuda.to_device(array)


def _fuseops(resident: bool, case: Case, arrays: list[Any]) -> list[Call]:
    from fuseops.cuda.arrays import libraries

    arrays = list(map(_resident, arrays)) if resident else arrays
    if case.formula in programs.WITH_LIBRARY_CALLS and isinstance(libraries.library_of(arrays[0]), libraries.Numba):
        return []
    return _fused("cuda", case, arrays)


def _fused(target: str, case: Case, arrays: list[Any]) -> list[Call]:
    form = programs.of_fuseops().get(case.formula, case.formula)
    return fused(target, dataclasses.replace(case, formula=form), arrays)


def _forms(case: Case, namespace: Any, operators: builtin.Operators) -> list[Callable[..., Any]]:
    """A peer's own version of a program takes its place. That of a formula competes beside it."""
    forms = forms_of(case, namespace, operators)
    return forms[-1:] if case.formula.__module__ == programs.__name__ else forms


def _copy(case: Case, arrays: list[Any]) -> list[Call]:
    from fuseops import cuda

    source, target = cuda.to_device(arrays[0]), cuda.to_device(arrays[0])
    return [lambda: target.copy_to_device(source) or target]


def _cupy(fuses: bool, case: Case, arrays: list[Any]) -> list[Call]:
    if fuses and (case.reduces or case.formula is formulas.transposed):
        return []  # it takes no keepdims and no transpose
    cupy = importlib.import_module("cupy")
    form = rebound(case.formula, np=cupy)
    return [bound(cupy.fuse(form) if fuses else form, case, list(map(cupy.asarray, arrays)))]


def _torch(compiled: bool, case: Case, arrays: list[Any]) -> list[Call]:
    import torch

    torch.compiler.reset()
    tensors = [torch.tensor(array, device=PLATFORM) for array in arrays]
    forms = _forms(case, torch, builtin.of_torch() | programs.of_torch())
    if not compiled:
        return [bound(form, case, tensors) for form in forms]
    scalars = [torch.tensor(scalar, device=PLATFORM) for scalar in SCALARS]  # a float would recompile
    return [bound(torch.compile(forms[-1], dynamic=False), case, tensors, scalars)]


def _jax(case: Case, arrays: list[Any]) -> list[Call]:
    import jax

    jax.config.update("jax_default_matmul_precision", "highest")  # as the others have it, and not TF32
    arrays = jax.device_put(arrays, jax.devices(PLATFORM)[0])
    forms = _forms(case, jax.numpy, builtin.of_jax() | programs.of_jax())
    return [bound(jax.jit(form), case, arrays) for form in forms]


REFERENCE, OURS, WITH_TRANSFERS, ON_CPU = "numpy", "fuseops GPU", "with transfers", "fuseops CPU"
COPIER = "copy"
CONTENDERS = {
    REFERENCE: Contender("numpy", in_numpy, on_gpu=False),
    COPIER: Contender("fuseops", _copy, share=0.5),
    OURS: Contender("fuseops", functools.partial(_fuseops, True), share=2),
    WITH_TRANSFERS: Contender("fuseops", functools.partial(_fuseops, False), share=1.5),
    ON_CPU: Contender("fuseops", functools.partial(_fused, "cpu"), on_gpu=False),
    "cupy": Contender("cupy", functools.partial(_cupy, False)),
    "cupy.fuse": Contender("cupy", functools.partial(_cupy, True), share=0.5),
    "torch": Contender("torch", functools.partial(_torch, False)),
    "jax.jit": Contender("jax", _jax),
    "torch.compile": Contender("torch", functools.partial(_torch, True)),
}
"""In the order in which they run. Time that one leaves goes to those after it, so the slowest is last."""
PEERS = list(CONTENDERS)[list(CONTENDERS).index(ON_CPU) + 1 :]

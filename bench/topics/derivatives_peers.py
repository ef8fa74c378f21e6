"""The same six from each library's transforms. A peer tries each mode that suits a case, and its fastest counts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bench.runner.case import OURS, Call, Case, Ways, configure_jax, unchanged
from bench.topics.derivatives import STEP, STEPS

Form = Callable[..., Any]


def _forms(case: Case, xp: Any, library: Any, jacobians: Sequence[Form], repeat: Form) -> list[Form]:
    """`xp` has NumPy's functions, and `library` the transforms. `jacobians` begins with forward mode."""

    def logistic(w: Any, x: Any, y: Any) -> Any:
        return xp.log1p(xp.exp(-y * (x @ w))).sum()

    def oscillation(p: Any, t: Any) -> Any:
        return p[0] * xp.exp(-p[1] * t) * xp.cos(p[2] * t + p[3])

    def lorenz(y: Any) -> Any:
        return xp.stack([10 * (y[1] - y[0]), y[0] * (28 - y[2]) - y[1], y[0] * y[1] - 3 * y[2]])

    def rosenbrock(x: Any) -> Any:
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    return {
        "example_gradients": [library.vmap(library.grad(logistic), (None, 0, 0))],
        "tall_jacobian": [jacobians[0](oscillation)],
        "small_jacobian": [jacobian(lorenz) for jacobian in jacobians],
        "logistic_hessian": [jacobian(library.grad(logistic)) for jacobian in jacobians],
        "hessian_product": [lambda x, v: library.jvp(library.grad(rosenbrock), (x,), (v,))[1]],
        "ensemble": [library.vmap(lambda y: repeat(lambda y: y + STEP * lorenz(y), y))],
    }[case.formula.__name__]


def _scanned(scan: Form, step: Form, y: Any) -> Any:
    return scan(lambda y, _: (step(y), None), y, None, STEPS)[0]


def _fuseops(case: Case, arrays: list[Any]) -> list[Call]:
    import fuseops

    (form,) = _forms(case, np, fuseops, [fuseops.jacobian], functools.partial(_scanned, fuseops.scan))
    return [functools.partial(fuseops.fuse(form, strict=True), *arrays)]


def _jax(case: Case, arrays: list[Any]) -> list[Call]:
    import jax

    configure_jax()
    forms = _forms(case, jax.numpy, jax, [jax.jacfwd, jax.jacrev], functools.partial(_scanned, jax.lax.scan))
    own = [*map(jax.numpy.array, arrays)]
    return [functools.partial(lambda jitted: jitted(*own).block_until_ready(), jax.jit(form)) for form in forms]


def _torch(compiled: bool, case: Case, arrays: list[Any]) -> list[Call]:
    import torch

    def repeat(step: Form, y: Any) -> Any:
        for _ in range(STEPS):
            y = step(y)
        return y

    torch.compiler.reset()
    forms = _forms(case, torch, torch.func, [torch.func.jacfwd, torch.func.jacrev], repeat)
    forms = [torch.compile(form, dynamic=False) if compiled else form for form in forms]
    return [functools.partial(form, *map(torch.tensor, arrays)) for form in forms]


WAYS: Ways = {
    OURS: _fuseops,
    "numpy": unchanged,
    "jax.jit": _jax,
    "torch": functools.partial(_torch, False),
    "torch.compile": functools.partial(_torch, True),
}

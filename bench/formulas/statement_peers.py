"""The cases of several statements in each peer's own terms, where it cannot run them as they are or as fast."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.formulas import formulas, peers
from bench.runner.case import OURS, Call, Case, Ways, awaited, configure_jax, rebound


def _forms(case: Case, **names: Any) -> list[Callable[..., Any]]:
    others = [formulas.srgb_with_where] * (case.formula is formulas.srgb)
    return [rebound(formula, **names) for formula in (case.formula, *others)]


def _numba(case: Case, arrays: list[Any]) -> list[Call]:
    """With threads and without, since starting them for each statement can cost more than it gains."""
    import numba

    ndtr = numba.vectorize(lambda x: 0.5 * math.erfc(-x * 0.5**0.5))
    return [
        functools.partial(numba.njit(parallel=parallel)(form), *map(np.copy, arrays))
        for form in _forms(case, ndtr=ndtr)
        for parallel in (False, True)
    ]


def _numexpr(case: Case, arrays: list[Any]) -> list[Call]:
    from bench.formulas.expression import compile_expression

    def bound(formula: Callable[..., Any], *operands: Any, **options: Any) -> Call:
        program, given = compile_expression(formula, list(operands), False)
        return functools.partial(program, *given, **options, ex_uses_vml=False)

    def adam(p: Any, g: Any, m: Any, v: Any) -> Call:
        steps = [
            bound(lambda m, g: m * 0.9 + 0.1 * g, m, g, out=m),
            bound(lambda v, g: v * 0.999 + 0.001 * g * g, v, g, out=v),
            bound(lambda p, m, v: p - 1e-3 * m / (np.sqrt(v) + 1e-8), p, m, v, out=p),
        ]
        return lambda: [step() for step in steps][-1]

    def jacobi(u: Any) -> Call:
        mean = bound(lambda u: 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]), u)

        def relax() -> Any:
            for _ in range(100):
                u[1:-1, 1:-1] = mean()
            return u

        return relax

    ways: dict[Any, Callable[..., Call]] = {
        formulas.adam: adam,
        formulas.jacobi: jacobi,
        formulas.srgb: functools.partial(bound, formulas.srgb_with_where),
    }
    return [ways[case.formula](*arrays)] if case.formula in ways else []  # it has no error function


def _jax(case: Case, arrays: list[Any]) -> list[Call]:
    """What a program updates is donated, and its results are the next call's arguments."""
    import jax
    from jax.scipy.special import ndtr

    configure_jax()

    def adam(p: Any, g: Any, m: Any, v: Any) -> Any:
        m, v = m * 0.9 + 0.1 * g, v * 0.999 + 0.001 * g * g
        return p - 1e-3 * m / (jax.numpy.sqrt(v) + 1e-8), g, m, v

    def step(_: Any, u: Any) -> Any:
        return u.at[1:-1, 1:-1].set(0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]))

    def updating(function: Callable[..., Any]) -> Call:
        compiled, state = jax.jit(function, donate_argnums=range(len(arrays))), [*map(jax.numpy.array, arrays)]

        def call() -> Any:
            state[:] = compiled(*state)
            return state[0].block_until_ready()

        return call

    if case.formula is formulas.adam:
        return [updating(adam)]
    if case.formula is formulas.jacobi:
        return [updating(lambda u, n=n: [jax.lax.fori_loop(0, 100, step, u, unroll=n)]) for n in (1, 100)]
    jitted = jax.jit(_forms(case, np=jax.numpy, ndtr=ndtr)[-1])
    return [awaited(functools.partial(jitted, *map(jax.numpy.array, arrays)))]


def _torch(compiled: bool, case: Case, arrays: list[Any]) -> list[Call]:
    import torch

    def step(u: Any) -> None:
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])

    torch.compiler.reset()
    compiled_step = torch.compile(step, dynamic=False)

    def in_steps(u: Any) -> Any:
        for _ in range(100):
            compiled_step(u)
        return u

    forms = _forms(case, np=torch, ndtr=torch.special.ndtr)
    if compiled:
        forms = [torch.compile(form, dynamic=False) for form in forms] + [in_steps] * (case.formula is formulas.jacobi)
    return [functools.partial(form, *map(torch.tensor, arrays)) for form in forms]


WAYS: Ways = {
    **{name: peers.WAYS[name] for name in (OURS, "fuseops vectorize", "numpy")},
    "numexpr": _numexpr,
    "numba": _numba,
    "jax.jit": _jax,
    "torch": functools.partial(_torch, False),
    "torch.compile": functools.partial(_torch, True),
}

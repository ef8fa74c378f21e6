"""How the libraries that differentiate run a value-and-gradient case, or a training step."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from bench.formulas import builtin, formulas, losses
from bench.runner.case import OURS, Call, Case, Ways, configure_jax, rebound, unchanged


def _forms(case: Case, namespace: Any, operators: builtin.Operators) -> list[Callable[..., Any]]:
    """The loss as it is written, and with the library's own operators if it has any for it."""
    loss, parts = losses.LOSSES[case.formula][0], (formulas.cross_entropy, formulas.layer_norm)
    written = {part.__name__: rebound(part, np=namespace) for part in parts}
    own = {part.__name__: operators[part] for part in parts}
    if loss is losses.logistic:
        return [rebound(loss, np=namespace), lambda w, b, x, y: operators[formulas.mean_bce](x @ w + b, y)]
    if loss is formulas.cross_entropy:
        return [written[loss.__name__], own[loss.__name__]]
    return [rebound(loss, np=namespace, **names) for names in (written, own)[: 1 + (loss is not losses.gaussian)]]


def _count(case: Case) -> int:
    return losses.LOSSES[case.formula][1]


def _fuseops(case: Case, arrays: list[Any]) -> list[Call]:
    import numpy as np

    import fuseops

    both = fuseops.value_and_grad(_forms(case, np, builtin.of_fuseops())[-1], range(_count(case)))

    def step(*args: Any) -> Any:
        loss, gradients = both(*args)
        for weights, gradient in zip(args, gradients, strict=False):
            weights -= losses.RATE * gradient
        return loss, args[:4]

    return [
        functools.partial(fuseops.fuse(step if case.formula is losses.training_step else both, strict=True), *arrays)
    ]


def _jax(case: Case, arrays: list[Any]) -> list[Call]:
    import jax

    configure_jax()

    def prepared(loss: Callable[..., Any]) -> Call:
        both, args = jax.value_and_grad(loss, range(_count(case))), [*map(jax.numpy.array, arrays)]
        if case.formula is not losses.training_step:
            return functools.partial(jax.jit(both), *args)

        @functools.partial(jax.jit, donate_argnums=range(4))
        def step(*args: Any) -> Any:
            value, gradients = both(*args)
            return value, [weights - losses.RATE * gradient for weights, gradient in zip(args, gradients, strict=False)]

        def call() -> Any:
            value, args[:4] = step(*args)
            return value, args[:4]

        return call

    def awaited(call: Call) -> Any:
        result = call()
        result[0].block_until_ready()  # one computation gives all the results
        return result

    return [functools.partial(awaited, prepared(loss)) for loss in _forms(case, jax.numpy, builtin.of_jax())]


def _torch(compiled: bool, case: Case, arrays: list[Any]) -> list[Call]:
    """Compiled, it runs both through autograd and as one graph with its backward pass."""
    import torch

    torch.compiler.reset()
    count = _count(case)

    def by_autograd(loss: Callable[..., Any], *args: Any) -> Any:
        value = loss(*args)
        return finished(value.detach(), torch.autograd.grad(value, args[:count]), args)

    def as_one_graph(loss: Callable[..., Any], *args: Any) -> Any:
        gradients, value = torch.func.grad_and_value(loss, tuple(range(count)))(*args)
        return finished(value, gradients, args)

    def finished(value: Any, gradients: Any, args: Any) -> Any:
        if case.formula is not losses.training_step:
            return value, gradients
        weights = [each.detach() for each in args[:count]]
        for each, gradient in zip(weights, gradients, strict=True):
            each.sub_(gradient, alpha=losses.RATE)
        return value, weights

    calls: list[Call] = []
    for loss in _forms(case, torch, builtin.of_torch()):
        tracked = [torch.tensor(array, requires_grad=index < count) for index, array in enumerate(arrays)]
        calls.append(functools.partial(by_autograd, torch.compile(loss, dynamic=False) if compiled else loss, *tracked))
    if compiled:
        calls.append(functools.partial(torch.compile(as_one_graph, dynamic=False), loss, *map(torch.tensor, arrays)))
    return calls


WAYS: Ways = {
    OURS: _fuseops,
    "numpy": unchanged,
    "jax.jit": _jax,
    "torch": functools.partial(_torch, False),
    "torch.compile": functools.partial(_torch, True),
}

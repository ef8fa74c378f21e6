"""Reverse mode: `grad` and `value_and_grad`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuseops.builder.arguments import settled
from fuseops.fused import Fused
from fuseops.gradients import parameters, transforms
from fuseops.gradients.parameters import Outline
from fuseops.gradients.transforms import Transformed, fused
from fuseops.proxies import trees
from fuseops.proxies.operators import Function
from fuseops.trace.inlining import inlined_as
from fuseops.trace.tracer import Tracer

_Traced = transforms.Traced
"""Stored pickles name this and `_Gradient`."""


def _differentiate(
    tracer: Tracer, function: object, argnums: object, with_value: bool, has_aux: bool, /, *args: Any, **kwargs: Any
) -> Any:
    result, inputs = transforms.forward(tracer, function, args, kwargs, transforms.positions_of(argnums, len(args)))
    try:
        if has_aux and (type(result) not in (tuple, list) or len(result) != 2):
            given = parameters.describe(result)
            raise TypeError(f"with has_aux, the function must return a pair of a float and anything else, not {given}")
        value = result[0] if has_aux else result
        sample = trees.specimen(value)
        if not isinstance(sample, float | np.generic | np.ndarray) or np.ndim(sample) or not parameters.is_real(sample):
            raise TypeError(f"a gradient needs a result that is one real float, not {parameters.describe(value)}")
        one = True  # which is compiled in, in any dtype
        gradients = transforms.pull(tracer, tracer.tape.history, inputs, Outline(value), one)
    finally:
        tracer.tape.end()
    gradients = gradients if isinstance(argnums, Sequence) else gradients[0]
    if with_value:
        return tuple(result) if has_aux else value, gradients
    return (gradients, result[1]) if has_aux else gradients


class _Gradient(Transformed):
    """What `grad` and `value_and_grad` fuse."""

    _has_aux = False

    def __init__(self, function: Function, argnums: int | Sequence[int], with_value: bool, has_aux: bool) -> None:
        super().__init__(_differentiate, function, transforms.numbers_of(argnums), with_value)
        self._has_aux = bool(has_aux)

    def traced(self, tracer: Tracer, proxy: Any, /, *args: Any, **kwargs: Any) -> Any:
        argnums, with_value = self._options
        return _differentiate(tracer, proxy.__wrapped__, argnums, bool(with_value), self._has_aux, *args, **kwargs)


def _traced_gradient(with_value: bool, tracer: Tracer, f: object, argnums: object = 0, has_aux: object = False) -> Any:
    return functools.partial(_differentiate, tracer, f, settled(tracer, argnums), with_value, bool(has_aux))


@inlined_as(functools.partial(_traced_gradient, False))
def grad(f: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Fused[..., Any]:
    """Make a fused function that takes the arguments of `f`, and gives its exact gradient.

    Parameters
    ----------
    f
        A function whose result is one real float.
    argnums
        The position of the argument to differentiate in, or several positions for a tuple of gradients. That argument
        is a float, an array of floats, or a tuple, list, dict or dataclass of those. Its gradient has the same form.
    has_aux
        Whether `f` returns `value, aux`, where `aux` is only passed on. The new function then gives `gradient, aux`.

    Examples
    --------
    >>> grad(lambda x: (x**2).sum())(np.array([1.0, 3.0]))
    array([2., 6.])
    """
    return fused(_Gradient(f, argnums, False, has_aux))


@inlined_as(functools.partial(_traced_gradient, True))
def value_and_grad(f: Function, argnums: int | Sequence[int] = 0, has_aux: bool = False) -> Fused[..., Any]:
    """Like `grad`, but the new function gives the pair of `f`'s whole result and the gradient.

    That is the form which `scipy.optimize.minimize` takes with `jac=True`.
    """
    return fused(_Gradient(f, argnums, True, has_aux))

"""Traces one call on scalars into a Composite, by the tracer that `fuse` uses, and so with its types and its bits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuseops import ufuncs
from fuseops.errors import FusionError
from fuseops.proxies import trees
from fuseops.scalar.composite import Composite, Step
from fuseops.scalar.op import Constant, Kind, ScalarOp, Signature, kind_of
from fuseops.scalar.table import CAST
from fuseops.scalar.value import BOOL, DType
from fuseops.trace.inlining import Inlined
from fuseops.trace.tracer import Tracer


class Formula(NamedTuple):
    """What a call computes."""

    body: Composite
    variables: tuple[int, ...]
    """The position among the call's arguments of each input of `body`."""
    is_tuple: bool


def trace(callee: Callable[..., Any], arguments: Sequence[Any], keywords: Sequence[str]) -> Formula:
    """The formula of a call. Each argument is a variable's dtype or a constant, and `keywords` name the last ones."""
    if not any(isinstance(each, np.dtype) for each in arguments):  # a Composite needs an input
        arguments = [np.dtype(type(each)) if type(each) in (int, float) else each for each in arguments]
    variables = tuple(index for index, each in enumerate(arguments) if isinstance(each, np.dtype))
    if not variables:
        raise FusionError("it needs at least one number")
    if isinstance(callee, np.ufunc):
        callee = _loop_of(callee, arguments, keywords)
    call = _Call(callee, arguments, keywords)
    traced = ufuncs.trace_elementwise(call, tuple(arguments[index] for index in variables))
    _, *results = next(step.args for step in traced.steps if step.op is _RESULTS)
    copies = [Step(CAST, (ref,), ref.dtype if isinstance(ref, Constant) else traced.dtypes[ref]) for ref in results]
    outputs = range(len(traced.dtypes), len(traced.dtypes) + len(copies))
    return Formula(Composite(traced.inputs, [*traced.steps, *copies], outputs), variables, call.returns_tuple)


def _loop_of(ufunc: Any, arguments: Sequence[Any], keywords: Sequence[str]) -> Composite:
    """The loop that NumPy would run."""
    if keywords or len(arguments) != ufunc.nin:
        raise FusionError(f"it takes {ufunc.nin} numbers there, with no `out` and no keywords")
    kinds = (each if isinstance(each, np.dtype) else kind_of(each) for each in arguments)
    inputs = ufunc.resolve_dtypes((*kinds, None))[:-1]
    return next(loop for loop in ufunc._fuseops_loops if loop.inputs == inputs)


class _Results(ScalarOp):
    """Holds any number of values, uncast, as the operands of one step. It is never computed."""

    def resolve(self, kinds: tuple[Kind, ...]) -> Signature:
        return Signature(tuple(map(np.dtype, kinds)), BOOL)


_RESULTS = _Results("results", np.logical_and, lambda *args: args[0])


class _Call(Inlined):
    """A function of a call's variables alone, whose one result has the call's results for its operands."""

    def __init__(self, callee: Callable[..., Any], arguments: Sequence[DType | Any], keywords: Sequence[str]) -> None:
        self.__wrapped__, self._arguments, self._keywords = callee, arguments, keywords
        self.returns_tuple = False

    def traced(self, tracer: Tracer, proxy: Any, /, *args: Any, **kwargs: Any) -> Any:
        variables, positional = iter(args), len(self._arguments) - len(self._keywords)
        values = tuple(next(variables) if isinstance(each, np.dtype) else each for each in self._arguments)
        named = dict(zip(self._keywords, values[positional:], strict=True))
        callee = self.__wrapped__  # an op finds the tracer itself, and a Composite does so for each output
        result = (callee if isinstance(callee, ScalarOp) else tracer.wrap(callee))(*values[:positional], **named)
        self.returns_tuple = type(result) is tuple
        results = result if self.returns_tuple else (result,)
        for sample in map(trees.sample, results):
            if not isinstance(sample, np.ndarray | np.generic | int | float):
                raise FusionError(f"it must return a number or a tuple of numbers, not {type(sample).__name__}")
        return _RESULTS(args[0], *results)  # the first operand makes it an array operation, even of constants

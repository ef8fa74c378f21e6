"""The Numba type of our callables, which types a call by tracing it."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numba import types
from numba.core import typing
from numba.extending import NativeValue, lower_builtin, models, register_model, unbox

from fuseops import faults
from fuseops.errors import FusionError
from fuseops.interop.numba import formulas, literals, lowering
from fuseops.interop.numba.formulas import Formula
from fuseops.scalar.half import is_half
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.value import DType


class Callee(types.Callable, types.Opaque):  # type: ignore[misc]
    """The type of one op, Composite, fused function or ufunc."""

    def __init__(self, callee: Callable[..., Any]) -> None:
        self.callee = callee
        super().__init__(f"fuseops({id(callee):#x})")  # it becomes part of symbols, so it has no name of the user's

    def get_call_type(self, context: Any, args: Sequence[Any], kws: dict[str, Any]) -> Any:
        """The call's signature, whose receiver carries the formula to the lowering."""
        given = (*args, *kws.values())
        try:
            constants = literals.numbers(self)
            arguments = [constants.get(index, _argument(each)) for index, each in enumerate(given)]
            formula = formulas.trace(self.callee, arguments, tuple(kws))
            outputs = [_number_type(formula.body.dtypes[output]) for output in formula.body.outputs]
        except Exception as error:
            if faults.is_interruption(error) or faults.is_bug(error):
                raise
            call = f"{_name(self.callee)}({', '.join(str(types.unliteral(each)) for each in given)})"
            cause = str(error) if isinstance(error, FusionError) else f"{type(error).__name__}: {error}"
            cause = cause.partition(" Without strict=True")[0]  # that remedy for a break is none here
            raise _errors(context).TypingError(f"fuseops cannot compile {call} for Numba: {cause}") from None
        result = types.Tuple(outputs) if formula.is_tuple else outputs[0]
        names = (*(f"_{index}" for index in range(len(args))), *kws)
        pysig = inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names])
        return typing.signature(result, *given, recvr=_Traced(formula)).replace(pysig=pysig)

    def get_call_signatures(self) -> tuple[list[Any], bool]:
        return [], True

    def get_impl_key(self, signature: Any) -> type:
        return Callee


class _Traced(types.Opaque):  # type: ignore[misc]
    """A Callee at one call site. Its formula holds the numbers that were captured when the caller was compiled."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        super().__init__("fuseops formula")

    @property
    def key(self) -> Formula:
        return self.formula


for _type in (Callee, _Traced):
    register_model(_type)(models.OpaqueModel)
unbox(Callee)(lambda kind, callee, c: NativeValue(c.context.get_dummy_value()))  # the type says all


@lower_builtin(Callee, _Traced, types.VarArg(types.Any))  # type: ignore[untyped-decorator]
def _lower(context: Any, builder: Any, signature: Any, args: Sequence[Any]) -> Any:
    body, variables, is_tuple = signature.args[0].formula
    results = lowering.emit(context, builder, body, [args[1 + index] for index in variables])
    return context.make_tuple(builder, signature.return_type, results) if is_tuple else results[0]


def _errors(context: Any) -> ModuleType:
    """The exceptions that this typing context catches. numba-cuda has its own."""
    is_cuda = type(context).__module__.startswith("numba.cuda.")
    return importlib.import_module("numba.cuda.core.errors" if is_cuda else "numba.core.errors")


def _argument(given: Any) -> Any:
    """The dtype of a variable, or the value of a literal."""
    if isinstance(given, types.IntegerLiteral | types.BooleanLiteral | types.StringLiteral):
        return given.literal_value
    if isinstance(given, types.NoneType):
        return None
    if isinstance(given, types.Integer | types.Float | types.Boolean):
        return np.dtype(given.name)
    if isinstance(given, types.Array):
        raise FusionError("it takes numbers there, not arrays: call it on each element, in a loop")
    raise FusionError(f"it takes real numbers there, not {given}")


def _number_type(dtype: DType) -> Any:
    if is_half(dtype):
        raise FusionError(f"its result is {dtype}, which Numba lacks: cast an argument to float32")
    if dtype.kind == "c":
        raise FusionError(f"its result is {dtype}, and it gives only real numbers there: return each part")
    return getattr(types, dtype.name)


def _name(callee: Callable[..., Any]) -> str:
    return callee.name if isinstance(callee, ScalarOp) else getattr(callee, "__name__", "a fused function")

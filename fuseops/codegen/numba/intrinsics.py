"""The Numba types of intrinsics that are written in Values, and of the Vectors and Spans that pass between them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from fuseops.codegen import jit
from fuseops.codegen.code import WORD, Code
from fuseops.codegen.numba.frontend import Function
from fuseops.codegen.operands import Spans, Vector
from fuseops.scalar.value import DType, Value, llvm_type


class _Registers(types.Type):  # type: ignore[misc]
    """The type of a Vector, or with `target` that of Spans of those elements, which are held as words."""

    def __init__(self, dtype: DType, lanes: int, count: int, target: DType | None = None) -> None:
        self.element, self.lanes, self.count, self.target = dtype, lanes, count, target
        super().__init__(
            f"vector({count} x {lanes} x {dtype})" if target is None else f"spans({count // 2} of {target})"
        )


@register_model(_Registers)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Registers) -> None:
        super().__init__(manager, kind, _llvm_type(kind))


def _llvm_type(kind: Any) -> ir.Type:
    if isinstance(kind, _Registers):
        return ir.ArrayType(llvm_type(kind.element, kind.lanes), kind.count)
    return llvm_type(np.dtype(kind.name))


def _operand(code: Code, kind: Any, value: ir.Value) -> object:
    if not isinstance(kind, _Registers):
        return Value(code, value, np.dtype(kind.name))
    parts = [Value(code, code.builder.extract_value(value, index), kind.element) for index in range(kind.count)]
    return parts if kind.target is None else Spans(kind.target, parts[: kind.count // 2], parts[kind.count // 2 :])


def _emitted(emit: Callable[..., Any], builder: ir.IRBuilder, kinds: Sequence[Any], args: Sequence[ir.Value]) -> Any:
    """The Numba type of what `emit` gives, and its LLVM value."""
    code = Code(builder, jit.host())
    result = emit(*(_operand(code, kind, arg) for kind, arg in zip(kinds, args, strict=True)))
    if result is None:
        return types.none, cgutils.voidptr_t(None)
    if isinstance(result, Value):
        return from_dtype(result.dtype), result.ir
    if isinstance(result, Spans):
        parts = [*result.addresses, *result.lengths]
        kind = _Registers(WORD, 1, len(parts), result.dtype)
    else:
        parts, kind = result, _Registers(result[0].dtype, result[0].lanes, len(result))
    return kind, cgutils.pack_array(builder, [part.ir for part in parts])


@functools.lru_cache(maxsize=1024)
def _result_type(emit: Callable[..., Any], kinds: tuple[Any, ...]) -> Any:
    """It is found by trying `emit` in a function of its own."""
    trial = ir.Function(ir.Module(), ir.FunctionType(ir.VoidType(), map(_llvm_type, kinds)), "trial")
    return _emitted(emit, ir.IRBuilder(trial.append_basic_block()), kinds, trial.args)[0]


class Intrinsic(Function):
    """The type of an `njit.Intrinsic`."""

    def result_type(self, args: tuple[Any, ...]) -> Any:
        return _result_type(self.function, args)

    def lower(self, context: Any, builder: ir.IRBuilder, kinds: tuple[Any, ...], args: Sequence[ir.Value]) -> ir.Value:
        return _emitted(self.function, builder, kinds, args)[1]


def _overload(symbol: Callable[..., Any], operation: Callable[..., Any]) -> None:
    """Let an operator take a Vector on either side."""

    def emit(a: Vector | Value, b: Vector | Value) -> Vector:
        first = a if isinstance(a, list) else b
        assert isinstance(first, list)
        left, right = (x if isinstance(x, list) else [x.astype(first[0].dtype)] * len(first) for x in (a, b))
        return [operation(x, y) for x, y in zip(left, right, strict=True)]

    def typer(a: Any, b: Any) -> Any:
        is_ours = isinstance(a, _Registers) or isinstance(b, _Registers)
        return _result_type(emit, (types.unliteral(a), types.unliteral(b))) if is_ours else None

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, args: Sequence[ir.Value]) -> ir.Value:
        return _emitted(emit, builder, [types.unliteral(kind) for kind in signature.args], args)[1]

    type_callable(symbol)(lambda context: typer)
    for kinds in ((_Registers, _Registers), (_Registers, types.Number), (types.Number, _Registers)):
        lower_builtin(symbol, *kinds)(lower)


for _name in ("add", "sub", "mul", "truediv", "eq", "ne", "lt", "le", "gt", "and_", "or_"):
    _overload(getattr(operator, _name), getattr(operator, _name))
_overload(operator.iadd, operator.add)

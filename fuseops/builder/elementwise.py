"""Turns an elementwise call on proxies into graph nodes, by NumPy's rules for dtypes, shapes and Python numbers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseops.builder.builder import Builder, builder_of
from fuseops.builder.refusals import check_cast, not_an_array, storable, supported, unsupported
from fuseops.graph import build
from fuseops.graph.layout import Layout, Shape
from fuseops.graph.node import POINT, Node
from fuseops.proxies import classify, trees
from fuseops.proxies.data import is_data
from fuseops.proxies.proxy import Guarded, Lazy, Number
from fuseops.scalar import math
from fuseops.scalar.complex.table import takes_complex
from fuseops.scalar.half import computed_in, is_half
from fuseops.scalar.op import Kind, ScalarOp, Signature, kind_of, ufunc_signature
from fuseops.scalar.table import CAST, OPS
from fuseops.scalar.value import DType

MAX_UNROLLED_POWER = 16
"""An integer exponent up to this is compiled in as a few multiplications."""

_POWERS = (OPS["power"], OPS["float_power"])
_COMPARISONS = {OPS[name] for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")}


def from_data(builder: Builder, data: object) -> Lazy:
    """`np.array` of a number or of a sequence of them. Raises Unfused unless kernels compute in its dtype."""
    array = builder.evaluate(np.array, (data,), {})
    supported(array.dtype)
    return array


def operand(builder: Builder, value: Any) -> Any:
    """A Lazy, a Number or a plain number. A list of numbers becomes an array, as it would in NumPy."""
    kind = type(value)
    if kind is Lazy:
        return value if value.proxy_owner is builder else operand(builder, builder.adopt(value))
    if kind is Number or kind in classify.NUMBERS or kind in (bool, np.bool_):
        return value
    if issubclass(kind, np.generic) and is_half(value.dtype):
        return value
    if kind is np.ndarray:  # made inside the function, which could still write to it
        return operand(builder, builder.constant_array(value.copy("K")))
    if type(trees.specimen(value)) in (list, tuple, range) and is_data(value):
        return from_data(builder, value)
    if not holds_arrays(value):
        raise not_an_array(value)
    stacked = builder.call(np.array, (value,))
    supported(stacked.dtype)
    return stacked


def shape_of(value: Any) -> Shape:
    """`np.shape`, which pins no extent."""
    return value.proxy_layout.shape if type(value) is Lazy else np.shape(trees.sample(value))


def holds_arrays(value: Any) -> bool:
    """Whether this is a list or a tuple with an array in it, at any depth."""
    items = value.proxy_value if type(value) is Guarded else value
    if type(items) not in (list, tuple) or trees.is_flat(items):
        return False
    if items and items is not value and builder_of(value).is_device_array(items[0]):
        return True
    return any(type(item) in (Lazy, np.ndarray) or (item is not items and holds_arrays(item)) for item in items)


def apply(builder: Builder, op: ScalarOp, args: Sequence[Any], scalar: bool = True, dtype: object = None) -> Lazy:
    """Record `op`. A result with no axes is a NumPy scalar, if `scalar` says so. `dtype` is a ufunc's."""
    builder.refuse_checked()
    operands, layouts = [], []
    types: list[Kind] = []
    for arg in args:
        operands.append(arg := arg if type(arg) is Lazy and arg.proxy_owner is builder else operand(builder, arg))
        types.append(arg.dtype if type(arg) is Lazy else kind_of(arg.proxy_value if type(arg) is Number else arg))
        layouts.append(arg.proxy_layout if type(arg) is Lazy else POINT)
    if op in _COMPARISONS:
        types = [_comparable(arg, own, other) for arg, own, other in zip(operands, types, types[::-1], strict=True)]
    inputs, output = _known_signature(op, None, *types) if dtype is None else _signature(op, dtype, *types)
    layout = build.result_layout(tuple(layouts), output.itemsize)
    exponent = _exponent(builder, operands[1], inputs[1], layout) if op in _POWERS else None  # which may flush
    nodes = [node_of(builder, arg, each) for arg, each in zip(operands, inputs, strict=True)]
    if exponent:
        nodes[1] = exponent
    node = build.apply(op, nodes, output, layout)
    return builder.lazy(node if builder.is_own_work else builder.stabilised(node), scalar and not layout.shape)


def copy(builder: Builder, x: Lazy, dtype: DType, order: Sequence[int] | None, scalar: bool = False) -> Lazy:
    """A new array with the values of `x`, and its axes in `order`."""
    layout = Layout.dense(x.proxy_layout.shape, dtype.itemsize, order)
    return builder.lazy(convert(x, dtype, layout), scalar)


def counting(builder: Builder, count: int, dtype: DType) -> Any:
    """The array `np.arange(count, dtype=dtype)`.

    It counts in 32 bits where it can, since most processors convert those to floats much faster.
    """
    positions = build.iota((count,), np.dtype(np.int64 if count >= 2**31 or dtype == np.int64 else np.int32))
    return builder.lazy(build.apply(CAST, [positions], dtype, Layout.dense((count,), dtype.itemsize)))


def convert(x: Lazy, dtype: DType, layout: Layout) -> Node:
    """The values of `x`, cast, and broadcast to a dense layout."""
    if supported(x.dtype) != storable(dtype):
        check_cast(x.dtype, dtype)
        builder_of(x).refuse_checked()
    return build.apply(CAST, [x.proxy_node], dtype, layout)


def node_of(builder: Builder, value: Any, dtype: DType) -> Node:
    """The node of what `operand` gives, in a dtype."""
    if type(value) is Lazy:
        check_cast(value.dtype, dtype)
        return build.cast(value.proxy_node, dtype)
    if isinstance(value, complex | np.complex64):
        check_cast(np.dtype(complex), dtype)
    return builder.number(value, dtype)


def _signature(op: ScalarOp, dtype: object, *given: Kind) -> Signature:
    """The op's dtypes, all of which kernels compute in."""
    types = tuple([each if isinstance(each, type) else supported(each) for each in given])
    signature = op.signature(types) if dtype is None else ufunc_signature(op.numpy, types, dtype=dtype)
    for each in (*signature.inputs, signature.output):
        if supported(each).kind == "c" and not takes_complex(op):
            raise unsupported(each)
    return signature


_known_signature: Callable[..., Signature] = functools.lru_cache(4096, typed=True)(_signature)
"""It is typed, because a float64 dtype equals `float`."""


def _comparable(value: object, own: Kind, other: Kind) -> Kind:
    """The type in which an operand is compared. A Python int that does not fit the other's dtype gets 64 bits."""
    if own is not int or isinstance(other, type) or other.kind not in "iu":
        return own
    number, info = trees.specimen(value), np.iinfo(other)
    return own if info.min <= number <= info.max else np.dtype("u8" if number >= 1 << 63 else "i8")


def _has_own_form(exponent: float) -> bool:
    return exponent == 0 or exponent in build.EXACT_POWERS or math.has_constant_power(float(exponent))


def _is_small_whole(exponent: complex) -> bool:
    return exponent in range(-MAX_UNROLLED_POWER, MAX_UNROLLED_POWER + 1)


def _exponent(builder: Builder, value: Any, dtype: DType, result: Layout) -> Node | None:
    """A constant, for an exponent that has a faster form. It also sees to it that an integer one is not negative."""
    is_float = computed_in(dtype).kind in "fc"
    if type(value) is Lazy:
        if not is_float and value.dtype.kind == "i" and result.size:
            defer_check_any(builder, value < False, lambda: np.power(1, -1))  # unlike 0, False is always compiled in
        return None
    if not is_float and value < 0:
        raise ValueError("a negative integer exponent")
    has_form = _is_small_whole if dtype.kind == "c" else _has_own_form
    special = builder.evaluate(has_form, (value,), {}) if is_float else value <= MAX_UNROLLED_POWER
    return build.constant(trees.real(value), dtype) if special else None


def defer_check_any(builder: Builder, faults: Any, raise_error: Callable[[], object]) -> None:
    """Like `Builder.defer_check`, for the faults of an elementwise step, which a mask may hide."""
    if not builder.is_own_work:
        builder.defer_check((faults if builder.selection is True else faults & builder.selection).any(), raise_error)

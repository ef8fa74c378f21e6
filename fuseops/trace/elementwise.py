"""Turns an elementwise call on proxies into graph nodes, by NumPy's rules for dtypes, shapes and Python numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.graph import build
from fuseops.graph.layout import Layout
from fuseops.graph.node import POINT, Form, Node
from fuseops.scalar import math
from fuseops.scalar.op import DTYPES, Kind, ScalarOp, kind_of, ufunc_signature
from fuseops.scalar.table import CAST, OPS, UFUNCS
from fuseops.scalar.value import DType
from fuseops.trace import errstate, host, kinds, trees
from fuseops.trace.proxies import Lazy, Number, Watched

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

MAX_UNROLLED_POWER = 16
"""An integer exponent up to this is compiled in as a few multiplications."""
MAX_COMPUTED_CONSTANTS = 16
"""Beyond this many, they probably come from a loop, whose rounds can share a kernel only if they are parameters."""

_POWERS = (OPS["power"], OPS["float_power"])
_COMPARISONS = {OPS[name] for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")}


class Unfused(Exception):
    """NumPy has to do this step. The message says why, if the function's name does not."""


class Checked(Unfused):
    """NumPy has to do this step because the caller wants its floating-point checks, which `strict` allows."""


def refuse_checked() -> None:
    if errstate.is_checked():
        raise Checked("np.errstate asks for NumPy's floating-point checks")


def supported(dtype: DType) -> DType:
    """The dtype in which a kernel holds such values."""
    native = dtype if dtype.isnative else dtype.newbyteorder("=")
    if native not in DTYPES:
        raise Unfused(f"kernels do not compute in {dtype}")
    return native


def operand(tracer: Tracer, value: Any) -> Any:
    """A Lazy, a Number or a plain number. A list of numbers becomes an array, as it would in NumPy."""
    kind = type(value)
    if kind is Lazy:
        if value.proxy_tracer is not tracer:  # it escaped from an earlier call
            tracer.recorder.rule_out("it uses an array from another trace")
            return operand(tracer, tracer.wrap(value.proxy_real()))
        return value
    if kind is Number or kind in kinds.NUMBERS or kind in (bool, np.bool_):
        return value
    if kind is np.ndarray:  # made inside the function, which could still write to it
        return operand(tracer, tracer.constant_array(value.copy("K")))
    if type(trees.sample(value)) in (list, tuple, range) and host.is_data(value):
        return host.evaluate(tracer, np.array, (value,), {})
    raise Unfused(f"an operand of type {type(value.proxy_value if kind is Watched else value).__name__} is not fused")


def apply(tracer: Tracer, op: ScalarOp, args: Sequence[Any], scalar: bool = True, dtype: Any = None) -> Lazy:
    """Record `op`. A result with no axes is a NumPy scalar, if `scalar` says so. `dtype` is a ufunc's."""
    refuse_checked()
    args = [operand(tracer, arg) for arg in args]
    types = [_kind(arg) for arg in args]
    if op in _COMPARISONS:
        types = [_comparable(arg, own, other) for arg, own, other in zip(args, types, types[::-1], strict=True)]
    if dtype is None:
        inputs, output = op.signature(tuple(types))
    else:
        inputs, output = ufunc_signature(op.numpy, tuple(types), dtype=dtype)
    for each in (*inputs, output):
        supported(each)
    layouts = tuple([arg.proxy_layout if type(arg) is Lazy else POINT for arg in args])
    layout = build.result_layout(layouts, output.itemsize)
    nodes = [node_of(tracer, arg, each) for arg, each in zip(args, inputs, strict=True)]
    if op in _POWERS:
        nodes[1] = _exponent(tracer, args[1], nodes[1], layout)
    return tracer.pending(build.apply(op, nodes, output, layout), scalar and not layout.shape)


def ufunc(tracer: Tracer, function: np.ufunc, /, *args: Any, dtype: Any = None, **kwargs: Any) -> Any:
    if not function.nin <= len(args) <= function.nargs:
        raise TypeError("the number of arguments is wrong")
    if kwargs or len(args) > function.nin or (dtype is not None and function.nout > 1):
        raise Unfused(f"its {next(iter(kwargs), 'out' if dtype is None else 'dtype')}= argument is not fused")
    results = [apply(tracer, op, args, dtype=dtype) for op in UFUNCS[function]]
    return results[0] if len(results) == 1 else tuple(results)


def copy(tracer: Tracer, x: Lazy, dtype: DType, order: Sequence[int] | None, scalar: bool = False) -> Lazy:
    """A new array with the values of `x`, and its axes in `order`."""
    layout = Layout.dense(x.proxy_layout.shape, dtype.itemsize, order)
    return tracer.pending(convert(x, dtype, layout), scalar)


def convert(x: Lazy, dtype: DType, layout: Layout) -> Node:
    """The values of `x`, cast, and broadcast to a dense layout."""
    source = supported(x.dtype)
    if supported(dtype) != dtype:
        raise Unfused("kernels store in the machine's byte order")
    if source != dtype:
        refuse_checked()
    return build.apply(CAST, [x.proxy_node], dtype, layout)


def node_of(tracer: Tracer, value: Any, dtype: DType) -> Node:
    if type(value) is Lazy:
        return build.cast(value.proxy_node, dtype)
    if type(value) is Number:
        number, source = value.proxy_value, value.proxy_source
    elif type(value) in (bool, np.bool_) or id(value) in tracer.scopes.literals:
        return build.constant(value, dtype)
    elif not tracer.varying and len(tracer.computed_constants) < MAX_COMPUTED_CONSTANTS:
        tracer.computed_constants.add(value)
        return build.constant(value, dtype)
    else:
        number, source = value, tracer.recorder.constant(value)
    key = (source, id(number), dtype)
    if key not in tracer.parameters:
        if dtype.kind in "iu":
            np.array(number, dtype)  # raises if it does not fit
        tracer.parameters[key] = Node(Form.SCALAR, (number, source), (), dtype, POINT)
    return tracer.parameters[key]


def _kind(value: Any) -> Kind:
    kind = kind_of(value.proxy_value if type(value) is Number else value)
    return kind if isinstance(kind, type) else supported(kind)


def _comparable(value: Any, own: Kind, other: Kind) -> Kind:
    """NumPy compares an integer array with any Python int. One that does not fit is taken at 64 bits."""
    if own is not int or isinstance(other, type) or other.kind not in "iu":
        return own
    number, info = trees.sample(value), np.iinfo(other)
    return own if info.min <= number <= info.max else np.dtype("u8" if number >= 1 << 63 else "i8")


def _has_own_form(exponent: float) -> bool:
    return exponent == 0 or exponent in build.EXACT_POWERS or math.has_constant_power(float(exponent))


def _exponent(tracer: Tracer, value: Any, node: Node, result: Layout) -> Node:
    """Compile in an exponent that has a faster form, and see to it that an integer one is not negative."""
    is_float = node.dtype.kind == "f"
    if type(value) is Lazy:
        if not is_float and value.dtype.kind == "i" and result.size:
            tracer.forbid((value < False).any(), lambda: np.power(1, -1))
        return node
    if not is_float and value < 0:
        raise ValueError("a negative integer exponent")
    special = host.evaluate(tracer, _has_own_form, (value,), {}) if is_float else value <= MAX_UNROLLED_POWER
    return build.constant(trees.real(value), node.dtype) if special else node


def update(target: Lazy, result: Lazy) -> Lazy:
    """`target[...] = result`, as an in-place operator does it."""
    storage = target.proxy_storage
    if result.proxy_layout.shape != target.proxy_layout.shape or not np.can_cast(
        result.dtype, target.dtype, "same_kind"
    ):
        raise ValueError("the result does not fit the array that it updates")
    node = result.proxy_node
    fits = node.dtype == target.dtype and node.layout == target.proxy_layout
    storage.node = node if fits else convert(result, target.dtype, target.proxy_layout)
    return target

"""Turns an elementwise call on proxies into graph nodes, by NumPy's rules for dtypes, shapes and Python numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.graph import build
from fuseops.graph.layout import Layout
from fuseops.graph.node import POINT, Form, Node
from fuseops.scalar import math
from fuseops.scalar.half import computed_in, is_half
from fuseops.scalar.op import DTYPES, Kind, ScalarOp, kind_of, ufunc_signature
from fuseops.scalar.table import CAST, OPS
from fuseops.scalar.value import DType
from fuseops.trace.arrays import stable
from fuseops.trace.python import host, kinds, trees
from fuseops.trace.python.proxies import Guarded, Lazy, Number, Selected
from fuseops.trace.replay import errstate

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

MAX_UNROLLED_POWER = 16
"""An integer exponent up to this is compiled in as a few multiplications."""

_POWERS = (OPS["power"], OPS["float_power"])
_COMPARISONS = {OPS[name] for name in ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")}


class Unfused(Exception):
    """NumPy has to do this step. The message says why, if the function's name does not."""


class Allowed(Unfused):
    """NumPy has to do this step for a reason that the function's code is not at fault for, so `strict` allows it."""


def refuse_checked(tracer: Tracer) -> None:
    """Leave a step to NumPy if `np.errstate` asks for its checks. Not under `grad`, since that would be a break."""
    if errstate.is_checked() and not tracer.tape:
        if tracer.backend.is_device:
            tracer.fail("np.errstate asks for floating-point checks, which a GPU does not make")
        raise Allowed("np.errstate asks for NumPy's floating-point checks")


def kernel_dtype(dtype: DType) -> bool:
    """Whether kernels compute in this dtype. They read it in either byte order."""
    return dtype in DTYPES or is_half(dtype) or (not dtype.isnative and dtype.newbyteorder("=") in DTYPES)


def unsupported(dtype: DType) -> Unfused:
    """The refusal of a dtype."""
    return Unfused(f"kernels do not compute in {dtype}")


def not_an_array(value: Any) -> Unfused:
    """The refusal of an operand. For a sequence, it names the first item that is no number and no array."""
    if type(value) is Selected:
        return Unfused("the elements that a mask picks are needed on their own")
    kind = type(sample := trees.sample(value))
    odd = (type(x) for x in trees.walk(sample) if type(x) not in (list, tuple, np.ndarray, bool, *kinds.NUMBERS))
    return Unfused(f"an operand of type {next(odd, kind).__name__} is not fused")


def supported(dtype: DType) -> DType:
    """The dtype in which a kernel holds such values. Raises Unfused if there is none."""
    if dtype in DTYPES:
        return dtype
    if not kernel_dtype(dtype):
        raise unsupported(dtype)
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def storable(dtype: DType) -> DType:
    """The dtype itself. Raises Unfused unless a kernel can make an array of it."""
    if supported(dtype) != dtype:
        raise Unfused(f"kernels store in the machine's byte order, and not as {dtype}")
    return dtype


def from_data(tracer: Tracer, data: Any) -> Lazy:
    """`np.array` of a number or of a sequence of them. Raises Unfused unless kernels compute in its dtype."""
    array = host.evaluate(tracer, np.array, (data,), {})
    supported(array.dtype)
    return array


def operand(tracer: Tracer, value: Any) -> Any:
    """A Lazy, a Number or a plain number. A list of numbers becomes an array, as it would in NumPy."""
    kind = type(value)
    if kind is Lazy:
        if value.proxy_tracer is not tracer:  # it escaped from an earlier call
            tracer.recorder.disable_replay("it uses an array from another trace")
            return operand(tracer, tracer.wrap(value.proxy_real()))
        return value
    if kind is Number or kind in kinds.NUMBERS or kind in (bool, np.bool_):
        return value
    if issubclass(kind, np.generic) and is_half(value.dtype):
        return value
    if kind is np.ndarray:  # made inside the function, which could still write to it
        return operand(tracer, tracer.constant_array(value.copy("K")))
    if type(trees.sample(value)) in (list, tuple, range) and host.is_data(value):
        return from_data(tracer, value)
    if not holds_arrays(value):
        raise not_an_array(value)
    stacked = tracer.call(np.array, (value,))
    supported(stacked.dtype)
    return stacked


def holds_arrays(value: Any) -> bool:
    """Whether this is a list or a tuple with an array in it, at any depth."""
    items = value.proxy_value if type(value) is Guarded else value
    if type(items) not in (list, tuple):
        return False
    if items and items is not value and value.proxy_tracer.backend.of(items[0]):
        return True
    return any(type(item) in (Lazy, np.ndarray) or (item is not items and holds_arrays(item)) for item in items)


def parameter(tracer: Tracer, role: str, number: int) -> Any:
    """A number that follows from a shape. It is passed at run time, so that a new shape needs no new kernel."""
    if (role, number) not in tracer.sizes:
        tracer.sizes[role, number] = Number(tracer, number, tracer.recorder.constant(number))
    return tracer.sizes[role, number]


def apply(tracer: Tracer, op: ScalarOp, args: Sequence[Any], scalar: bool = True, dtype: Any = None) -> Lazy:
    """Record `op`. A result with no axes is a NumPy scalar, if `scalar` says so. `dtype` is a ufunc's."""
    refuse_checked(tracer)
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
    exponent = _exponent(tracer, args[1], inputs[1], layout) if op in _POWERS else None  # which may flush
    nodes = [node_of(tracer, arg, each) for arg, each in zip(args, inputs, strict=True)]
    if exponent:
        nodes[1] = exponent
    node = build.apply(op, nodes, output, layout)
    if tracer.stabilize and not tracer.is_own_work:
        node = stable.rewritten(tracer, node)
    return tracer.lazy(node, scalar and not layout.shape)


def copy(tracer: Tracer, x: Lazy, dtype: DType, order: Sequence[int] | None, scalar: bool = False) -> Lazy:
    """A new array with the values of `x`, and its axes in `order`."""
    layout = Layout.dense(x.proxy_layout.shape, dtype.itemsize, order)
    return tracer.lazy(convert(x, dtype, layout), scalar)


def convert(x: Lazy, dtype: DType, layout: Layout) -> Node:
    """The values of `x`, cast, and broadcast to a dense layout."""
    if supported(x.dtype) != storable(dtype):
        refuse_checked(x.proxy_tracer)
    return build.apply(CAST, [x.proxy_node], dtype, layout)


def node_of(tracer: Tracer, value: Any, dtype: DType) -> Node:
    """A number that Python computed is compiled in, unless it may differ between calls or between a loop's rounds."""
    if type(value) is Lazy:
        return build.cast(value.proxy_node, dtype)
    if type(value) is Number:
        number, source = value.proxy_value, value.proxy_source
    elif type(value) in (bool, np.bool_) or tracer.is_own_work or id(value) in tracer.scopes.literals:
        return build.constant(value, dtype)
    elif not tracer.varying and (value in tracer.computed_constants or not tracer.loops.is_repeating):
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


def _exponent(tracer: Tracer, value: Any, dtype: DType, result: Layout) -> Node | None:
    """A constant, for an exponent that has a faster form. It also sees to it that an integer one is not negative."""
    is_float = computed_in(dtype).kind == "f"
    if type(value) is Lazy:
        if not is_float and value.dtype.kind == "i" and result.size:
            defer_check_any(tracer, value < False, lambda: np.power(1, -1))  # unlike 0, False is always compiled in
        return None
    if not is_float and value < 0:
        raise ValueError("a negative integer exponent")
    special = host.evaluate(tracer, _has_own_form, (value,), {}) if is_float else value <= MAX_UNROLLED_POWER
    return build.constant(trees.real(value), dtype) if special else None


def defer_check_any(tracer: Tracer, faults: Any, raise_error: Callable[[], object]) -> None:
    """Like `Tracer.defer_check`, for the faults of an elementwise step, which a mask may hide."""
    if not tracer.is_own_work:
        tracer.defer_check((faults if tracer.selection is True else faults & tracer.selection).any(), raise_error)

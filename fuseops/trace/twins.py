"""The table of NumPy functions, methods and operators that fuse. A twin takes the tracer and the real one's arguments.

A twin that raises Unfused, or that does not take the arguments, leaves the step to NumPy.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.graph.layout import Layout
from fuseops.scalar.table import CLIP, CLIP_BY_ELEMENT, OPS, UFUNCS, WHERE
from fuseops.trace import elementwise, host, trees
from fuseops.trace.elementwise import Unfused
from fuseops.trace.proxies import BINARY, COMPARISONS, IN_PLACE, UNARY, Function, Lazy

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

TWINS: dict[Function, Function] = {}

_UFUNC_NAMES = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide"},
    **{"mod": "remainder", "divmod": "divmod", "lshift": "left_shift", "rshift": "right_shift"},
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
    **{"lt": "less", "le": "less_equal", "eq": "equal", "ne": "not_equal", "gt": "greater", "ge": "greater_equal"},
    **{"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"},
}
_METADATA = ("dtype", "ndim", "itemsize", "device")
_SIZES = ("shape", "size", "nbytes")


def twin(*functions: Any) -> Callable[[Function], Function]:
    def register(traced: Function) -> Function:
        TWINS.update(dict.fromkeys(functions, traced))
        return traced

    return register


def _array(x: Any) -> Lazy:
    if type(x) is not Lazy or x.proxy_is_scalar:
        raise Unfused
    return x


def _of_ufunc(ufunc: np.ufunc) -> Function:
    return lambda tracer, /, *args, **kwargs: elementwise.ufunc(tracer, ufunc, *args, **kwargs)


TWINS.update({ufunc: _of_ufunc(ufunc) for ufunc in UFUNCS})
TWINS.update({(BINARY | COMPARISONS | UNARY)[name]: TWINS[getattr(np, to)] for name, to in _UFUNC_NAMES.items()})


@twin(operator.pow)
def _power(tracer: Tracer, base: Any, exponent: Any) -> Lazy:
    is_array = type(base) is Lazy and not base.proxy_is_scalar
    if is_array and base.dtype.kind == "b" and type(trees.sample(exponent)) is int and exponent == 2:
        return elementwise.apply(tracer, OPS["square"], (base,))  # which has another dtype than the power
    return elementwise.apply(tracer, OPS["power"], (base, exponent))


def _in_place(function: Function, tracer: Tracer, target: Any, other: Any) -> Lazy:
    if type(target) is Lazy and target.proxy_is_scalar:
        return TWINS[function](tracer, target, other)
    if type(target) is not Lazy or target.proxy_views or target.proxy_storage.array is not None:
        raise Unfused("a write to an existing array or to a view is not fused")
    return elementwise.update(target, TWINS[function](tracer, target, other))


TWINS.update({IN_PLACE[n]: functools.partial(_in_place, BINARY[n]) for n in IN_PLACE if BINARY[n] in TWINS})


@twin(np.where)
def _where(tracer: Tracer, *args: Any) -> Lazy:
    if len(args) != 3:
        raise Unfused
    return elementwise.apply(tracer, WHERE, args, scalar=False)


@twin(np.clip, np.ndarray.clip)
def _clip(tracer: Tracer, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Lazy:
    if type(a) is not Lazy or ((min is not None or max is not None) and (a_min is not None or a_max is not None)):
        raise Unfused
    low, high = (a_min, a_max) if min is None and max is None else (min, max)
    if a.dtype.kind in "iu":  # NumPy drops a Python int that no element can pass
        low = None if type(trees.sample(low)) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(trees.sample(high)) is int and high >= np.iinfo(a.dtype).max else high
    if low is None or high is None:
        name, bounds = (
            ("maximum", [low]) if low is not None else ("positive", []) if high is None else ("minimum", [high])
        )
        return elementwise.apply(tracer, OPS[name], (a, *bounds))
    bounds = [elementwise.operand(tracer, bound) for bound in (low, high)]
    by_element = any(type(bound) is Lazy and bound.proxy_layout.size > 1 for bound in bounds)
    return elementwise.apply(tracer, CLIP_BY_ELEMENT if by_element else CLIP, (a, *bounds))


@twin(np.round, np.around, np.ndarray.round)
def _round(tracer: Tracer, a: Any, decimals: Any = 0) -> Lazy:
    decimals = operator.index(decimals)
    if type(a) is not Lazy or a.dtype.kind != "f" or not a.dtype.isnative or abs(decimals) > 22:  # 1e22 is exact
        raise Unfused
    if not decimals:
        return elementwise.apply(tracer, OPS["rint"], (a,))
    there, back = (OPS["multiply"], OPS["divide"])[:: 1 if decimals > 0 else -1]
    scale = 10.0 ** abs(decimals)
    whole = elementwise.apply(tracer, OPS["rint"], (elementwise.apply(tracer, there, (a, scale)),))
    rounded = elementwise.apply(tracer, back, (whole, scale))
    return elementwise.copy(tracer, rounded, a.dtype, _axes(a, "A"), rounded.proxy_is_scalar)


def _axes(x: Lazy, order: Any) -> list[int]:
    """The order of a copy's axes in memory."""
    layout, size = x.proxy_layout, x.dtype.itemsize
    in_c = list(range(len(layout.shape)))
    if order not in ("C", "F", "A", "K"):
        raise Unfused
    if order == "C" or (order != "F" and layout.is_contiguous(size)):
        return in_c
    if order == "F" or layout.transposed(in_c[::-1]).is_contiguous(size):
        return in_c[::-1]
    return layout.order() if order == "K" else in_c


@twin(np.astype, np.ndarray.astype, np.generic.astype)
def _astype(tracer: Tracer, x: Lazy, dtype: Any, order: str = "K", *, copy: bool = True) -> Lazy:
    if type(x) is not Lazy or not host.is_data(dtype, sequences=False):
        raise Unfused
    if not copy and order == "K" and np.dtype(dtype) == x.dtype:
        return x
    return elementwise.copy(tracer, x, np.dtype(dtype), _axes(x, order), x.proxy_is_scalar)


@twin(np.ndarray.copy)
def _copy_method(tracer: Tracer, x: Lazy, order: str = "C") -> Lazy:
    return _astype(tracer, x, x.dtype, order)


@twin(np.copy)
def _copy(tracer: Tracer, a: Any, order: str = "K") -> Lazy:
    return _astype(tracer, _array(a), a.dtype, order)


@twin(np.asarray, np.asanyarray)
def _asarray(tracer: Tracer, a: Any, dtype: Any = None) -> Lazy:
    return _astype(tracer, _array(a), a.dtype if dtype is None else dtype, copy=False)


def _view(tracer: Tracer, x: Lazy, make_view: Function) -> Lazy:
    """`make_view` must read no element. It is applied to the real array once there is one."""
    return Lazy(tracer, x.proxy_storage, x.proxy_layout.viewed(make_view), (*x.proxy_views, make_view))


def _settled(tracer: Tracer, arguments: Any) -> Any:
    """Axes, shapes or indices as plain values."""
    if not host.is_data(arguments):
        raise Unfused("an array as an index, an axis or a shape is not fused")
    tracer.any_size = False
    return trees.substitute(arguments, host.pin)


def _of_view(function: Function, tracer: Tracer, x: Any, /, *args: Any, **kwargs: Any) -> Lazy:
    args, kwargs = _settled(tracer, (args, kwargs))
    if function is np.flip and not _array(x).proxy_layout.shape:
        raise Unfused
    return _view(tracer, _array(x), lambda array: function(array, *args, **kwargs))


_VIEWS = (np.transpose, np.swapaxes, np.moveaxis, np.squeeze, np.expand_dims, np.flip, np.broadcast_to)
_VIEW_METHODS = (np.matrix_transpose, np.ndarray.transpose, np.ndarray.swapaxes, np.ndarray.squeeze)
TWINS.update({function: functools.partial(_of_view, function) for function in (*_VIEWS, *_VIEW_METHODS)})


@twin(np.ndarray.reshape)
def _reshape_method(tracer: Tracer, x: Lazy, *shape: Any, order: str = "C") -> Lazy:
    shape = _settled(tracer, shape)
    if order not in ("C", "F"):
        raise Unfused

    def reshape(array: Any) -> Any:
        return array.reshape(*shape, order=order, copy=False)

    try:
        return _view(tracer, _array(x), reshape)
    except ValueError:
        return _view(tracer, _copy_method(tracer, x, order), reshape)


@twin(np.reshape)
def _reshape(tracer: Tracer, a: Any, /, shape: Any, order: str = "C") -> Lazy:
    return _reshape_method(tracer, _array(a), shape, order=order)


@twin(np.ndarray.flatten)
def _flatten(tracer: Tracer, x: Lazy, order: str = "C") -> Lazy:
    return _reshape_method(tracer, _copy_method(tracer, _array(x), order), -1, order=order)


@twin(np.ravel, np.ndarray.ravel)
def _ravel(tracer: Tracer, a: Any, order: str = "C") -> Lazy:
    layout: Layout = _array(a).proxy_layout
    in_place = layout.transposed(_axes(a, order)).is_contiguous(a.dtype.itemsize)
    return _reshape_method(tracer, a, -1, order=order) if in_place else _flatten(tracer, a, order)


@twin(operator.getitem)
def _getitem(tracer: Tracer, x: Any, key: Any) -> Lazy:
    key = _settled(tracer, key if type(key) is tuple else (key,))
    integers = sum(isinstance(item, int | np.integer) and not isinstance(item, bool) for item in key)
    if integers + sum(item is None or item is ... or type(item) is slice for item in key) < len(key):
        raise Unfused("only integers, slices, None and ... are fused as indices")
    view = _view(tracer, _array(x), operator.itemgetter(key if ... in key else (*key, ...)))
    if integers == len(key) == len(x.proxy_layout.shape):
        return elementwise.copy(tracer, view, elementwise.supported(x.dtype), None, scalar=True)
    return view


@twin(len)
def _len(tracer: Tracer, x: Lazy) -> int:
    tracer.note_size()
    return len(x.proxy_sample())


@twin(iter)
def _iter(tracer: Tracer, x: Lazy) -> Iterator[Any]:
    return map(x.__getitem__, range(_len(tracer, x)))


@twin(reversed)
def _reversed(tracer: Tracer, x: Lazy) -> Iterator[Any]:
    return map(x.__getitem__, range(_len(tracer, x))[::-1])


def attribute(tracer: Tracer, x: Lazy, name: str) -> Any:
    """`getattr` on an array."""
    found = getattr(x.__class__, name, None)
    if found is None or name in ("__array_interface__", "__array_struct__"):  # so that NumPy asks for __array__
        raise AttributeError(f"'numpy.{x.__class__.__name__}' object has no attribute {name!r}")
    if name in _SIZES:
        tracer.note_size()
    if name in _METADATA or name in _SIZES:
        return getattr(x.proxy_sample(), name)
    if name == "real" and x.dtype.kind in "biuf":
        return x
    if name in ("T", "mT") and not x.proxy_is_scalar:
        return tracer.call(np.transpose if name == "T" else np.matrix_transpose, (x,))
    if callable(found):
        return lambda *args, **kwargs: tracer.call(found, (x, *args), kwargs)
    return tracer.outside(getattr, (x, name), {}, f"the attribute .{name} needs the real array")

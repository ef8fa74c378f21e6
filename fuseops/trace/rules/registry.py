"""The table of NumPy rules, the check that gives each only what it accepts, and helpers for their arguments."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fuseops.scalar.value import DType
from fuseops.trace.arrays import elementwise, writes
from fuseops.trace.arrays.elementwise import Unfused, kernel_dtype
from fuseops.trace.python import host, trees
from fuseops.trace.python.proxies import Function, Guarded, Lazy, Number, Selected

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

Traced = TypeVar("Traced", bound=Function)

MAX_NESTING = 64
"""Lists inside lists. NumPy's arrays have no more axes, and a list that holds itself has no end."""
ON_HOST = (None, "cpu")
"""The values that NumPy takes for `device`."""
UNSET = vars(np)["_NoValue"]
"""NumPy's default for an argument of which None is a value."""
ARGUMENT_ERRORS = (TypeError, ValueError, IndexError, OverflowError)
_WITHOUT_DTYPE = frozenset({bool, int, float, Number, str, slice, type(None), type(...)})
"""The commonest arguments that are no arrays. A Number has a dtype that kernels compute in, or none."""
_WITH_DTYPE = (complex, np.dtype, np.number, np.datetime64)


def any_dtype(dtype: DType) -> bool:
    """The `dtypes` of a rule that reads no element, such as a view's."""
    return True


@dataclass(frozen=True)
class NumPyRule:
    """How one function is traced, and what that accepts. Calling it with anything else raises Unfused, for a break."""

    function: Function
    trace: Function
    """Takes the tracer and the function's arguments. The keywords that fuse are those in its signature."""
    dtypes: Callable[[DType], bool] = kernel_dtype
    """Whether an operand may have a dtype."""
    takes_out: bool = False
    """Whether the result may go to an `out=` of its own shape and dtype, which `trace` does not see."""
    is_elementwise: bool = False
    """Whether it may also be applied to the elements that a mask did not pick."""
    creates: bool = False
    """Whether it is used even with no array among the arguments."""

    def __call__(self, tracer: Tracer, /, *args: Any, **kwargs: Any) -> Any:
        if self.dtypes is not any_dtype:
            _check_operands(args, self.dtypes)
        if not kwargs:
            return self.trace(tracer, *args)
        self._check_keywords(kwargs)
        out = kwargs.pop("out", None) if self.takes_out else None
        result = self.trace(tracer, *args, **kwargs)
        return result if out is None else into_out(tracer, out, result)

    @functools.cached_property
    def _keywords(self) -> tuple[set[str] | None, set[str] | None]:
        """Those that the function takes, and those that the rule does. Reading signatures would slow the import."""
        own = _keywords_of(self.trace)
        return _keywords_of(self.function), own | {"out"} if self.takes_out and own is not None else own

    def _check_keywords(self, kwargs: dict[str, Any]) -> None:
        valid, fused = self._keywords
        if valid is not None and not kwargs.keys() <= valid:
            raise TypeError("the function has no such keyword")
        if fused is not None and not kwargs.keys() <= fused:
            raise Unfused(f"its {min(kwargs.keys() - fused)}= argument is not fused")
        if self.dtypes is not any_dtype:
            _check_operands(kwargs.values(), self.dtypes)


RULES: dict[Function, NumPyRule] = {}
"""The rule of each function."""


def rule_for(
    *functions: Any,
    dtypes: Callable[[DType], bool] = kernel_dtype,
    takes_out: bool = False,
    is_elementwise: bool = False,
    creates: bool = False,
) -> Callable[[Traced], Traced]:
    """A decorator that registers the rule of some functions. The options are the fields of NumPyRule."""

    def register(trace: Traced) -> Traced:
        RULES.update({each: NumPyRule(each, trace, dtypes, takes_out, is_elementwise, creates) for each in functions})
        return trace

    return register


def apply_rule(tracer: Tracer, traced: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Apply a rule to a call's arguments."""
    if type(traced) is not NumPyRule:
        _check_operands((*args, *kwargs.values()), kernel_dtype)
    if not tracer.rule_depth:
        tracer.loops.pass_place()
    tracer.rule_depth += 1
    try:
        return traced(tracer, *args, **kwargs)
    finally:
        tracer.rule_depth -= 1


def _keywords_of(function: Function) -> set[str] | None:
    """The keywords that a function takes. None if it takes any, or does not say."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return None
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        return None
    return {each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}


def _check_operands(values: Iterable[Any], accepts: Callable[[DType], bool], depth: int = 0) -> None:
    """Raises Unfused if an array, a scalar or a dtype among the values, or in their lists and tuples, is not accepted.

    A string may be an option, or name a dtype, or be data. It is checked where a rule converts it.
    """
    for value in values:
        if (kind := type(value)) in _WITHOUT_DTYPE:
            continue
        if kind is Guarded and value.proxy_parts is None:  # a break is always right, so this needs no guard
            kind = type(value := value.proxy_value)
        if kind is Lazy or kind is Selected or kind is np.ndarray:
            dtype = value.dtype
        elif kind is tuple or kind is list:
            if depth == MAX_NESTING:
                raise Unfused("a sequence is nested too deeply")
            _check_operands(value, accepts, depth + 1)
            continue
        elif issubclass(kind, _WITH_DTYPE):
            dtype = np.result_type(value)
        else:
            continue
        if not accepts(dtype):
            raise elementwise.unsupported(dtype)


def into_out(tracer: Tracer, out: Any, result: Any) -> Lazy:
    """Store a result in an `out=` of its own shape and dtype."""
    (out,) = out if type(out) is tuple else (out,)
    if (writes.claim(tracer, out).proxy_layout.shape, out.dtype) != (result.proxy_layout.shape, result.dtype):
        raise Unfused("its out= has another shape or dtype than the result")
    return writes.assign(tracer, out, result)


def require(name: str, value: Any, fused: tuple[Any, ...]) -> None:
    """Raises Unfused, naming the keyword, unless its value is one of those that fuse."""
    if value is not None and type(value) not in (str, bool):
        raise Unfused(f"its {name}= argument is not fused")
    if value not in fused:
        raise Unfused(f"{name}={value!r} is not fused")


def axis_argument(tracer: Tracer, axis: Any, ndim: int) -> int:
    """The axis, counted from 0, that an argument of one of NumPy's C functions names. They refuse a bool."""
    if type(axis := settled(tracer, axis)) is bool:
        raise TypeError("an axis is a bool")
    return normalize_axis_index(axis, ndim)


def dtype_argument(dtype: Any, default: Any = None) -> DType:
    """The dtype that a `dtype=` argument names. Raises Unfused unless kernels can store it."""
    if not host.is_data(dtype, sequences=False):
        raise Unfused("its dtype= argument is not fused")
    return elementwise.storable(np.dtype(default if dtype is None else dtype))


def array(x: Any) -> Any:
    """The argument as an array. That of a scalar is a copy, as in NumPy."""
    if type(x) is not Lazy:
        raise elementwise.not_an_array(x)
    return elementwise.copy(x.proxy_tracer, x, x.dtype, None) if x.proxy_is_scalar else x


def coerced(tracer: Tracer, x: Any) -> Any:
    """`np.asarray(x)`, for a number or a sequence too."""
    x = elementwise.operand(tracer, x)
    return array(x if type(x) is Lazy else elementwise.from_data(tracer, x))


def memory_order(x: Lazy, order: Any) -> list[int]:
    """The order of a copy's axes in memory."""
    layout, size = x.proxy_layout, x.dtype.itemsize
    in_c = list(range(len(layout.shape)))
    require("order", order, ("C", "F", "A", "K"))
    x.proxy_tracer.any_size &= order != "F"
    if order == "C" or (order != "F" and layout.is_contiguous(size)):
        return in_c
    if order == "F" or layout.transposed(in_c[::-1]).is_contiguous(size):
        return in_c[::-1]
    return layout.order() if order == "K" else in_c


def settled(tracer: Tracer, arguments: Any) -> Any:
    """Axes, shapes or indices as plain values."""
    if not host.is_data(arguments):
        raise Unfused("only numbers are fused as indices, axes and shapes")
    tracer.any_size = False
    return trees.substitute(arguments, host.pin)

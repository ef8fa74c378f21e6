"""pandas. A miniature has two rows of ones, and the real one's name, attrs and flags. The index is kept beside it."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from fuseops.builder import elementwise
from fuseops.builder.builder import Builder, builder_of
from fuseops.builder.refusals import Unfused
from fuseops.interop.labelled.parts import Library, Parts, Reduction, bare, require
from fuseops.proxies import trees
from fuseops.proxies.operators import BINARY, COMPARISONS, IN_PLACE, Function
from fuseops.proxies.proxy import Lazy
from fuseops.proxies.storage import Known
from fuseops.trace.tracer import Tracer

NUMEXPR_ELEMENTS = 1_000_000
"""Above this pandas hands its operators to numexpr, if that is installed."""

_ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "pow": np.power}
_ARITHMETIC |= {"floordiv": np.floor_divide, "mod": np.remainder}
_OPERATORS: dict[Any, Function] = {ufunc: BINARY[name] for name, ufunc in _ARITHMETIC.items()}
_UFUNC_COMPARISONS = (np.less, np.less_equal, np.equal, np.not_equal, np.greater, np.greater_equal)
_NOT_IN_PLACE = {function: BINARY[name] for name, function in IN_PLACE.items()}
_AXES = {0: (0,), "index": (0,), 1: (1,), "columns": (1,)}


def _replaced(x: Any, faults: Any, other: Any) -> Any:
    """In any dtype but float64, whether pandas widens the result depends on the values."""
    if x.dtype != np.float64 or faults.dtype != np.bool_ or np.result_type(trees.specimen(other)).kind not in "fi":
        raise Unfused("the dtype that pandas gives depends on the values, unless it is float64")
    return np.where(faults, other, x)


def _clip(x: Any, lower: Any = None, upper: Any = None) -> Any:
    bounds = [bound for bound in (lower, upper) if bound is not None]
    if not bounds or Lazy in map(type, bounds) or not bounds[0] <= bounds[-1]:
        raise Unfused("its bounds are not numbers in order")
    x = x if lower is None else _replaced(x, x < lower, lower)
    return x if upper is None else _replaced(x, x > upper, upper)


def _astype(x: Any, dtype: Any) -> Any:
    if x.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
        raise Unfused("pandas checks that each float fits an integer")
    return x.astype(dtype)


def _uses_numexpr(size: int) -> bool:
    return size > NUMEXPR_ELEMENTS and "numexpr" in sys.modules and sys.modules["pandas"].options.compute.use_numexpr


def is_plain(dtype: Any) -> bool:
    """Whether pandas computes in this dtype as NumPy does."""
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf" and dtype.isnative and dtype != np.float16


def copies_on_write() -> bool:
    """Whether objects that share values are independent, as they are from version 3."""
    return int(sys.modules["pandas"].__version__.partition(".")[0]) >= 3


def _shift(x: Any, periods: Any = 1) -> Any:
    if x.dtype.kind == "b" or not 0 < abs(periods := operator.index(periods)) < x.shape[0]:
        raise Unfused("it is fused for numbers, and for fewer periods than there are rows")
    shifted = np.full_like(x, np.nan, x.dtype if x.dtype.kind == "f" else float)
    if periods > 0:
        shifted[periods:] = x[:-periods]
    else:
        shifted[:periods] = x[-periods:]
    return shifted


def _diff(x: Any, periods: Any = 1) -> Any:
    if x.dtype.kind != "f":
        raise Unfused("pandas subtracts integers before it converts them")
    return x - _shift(x, periods)


def _accumulated(accumulate: Function, neutral: float, x: Any) -> Any:
    """Along the rows. It skips NaN."""
    if x.dtype.kind != "f":
        return accumulate(x, 0)
    return np.where(x != x, np.nan, accumulate(np.where(x != x, neutral, x), 0))


def _pct_change(x: Any, periods: Any = 1) -> Any:
    if not copies_on_write():
        raise Unfused("before version 3, pandas fills the gaps first")
    return x / _shift(x, periods) - 1


def _miniature(x: Any) -> Any:
    dtype = x.dtype if x.ndim == 1 else x.dtypes.iloc[0]
    return type(x)(np.ones((2,) * x.ndim, dtype)).__finalize__(x)


def are_identical(a: Any, b: Any) -> bool:
    return a.identical(b)


class Pandas(Library):
    methods: ClassVar[Mapping[str, Function]] = {
        **dict.fromkeys(("isna", "isnull"), lambda x: x != x),
        **dict.fromkeys(("notna", "notnull"), lambda x: x == x),
        "abs": lambda x: abs(x),
        "round": lambda x, decimals=0: np.round(x, decimals).copy("K"),  # NumPy 2.3 gives integers back as they are
        "fillna": lambda x, value: _replaced(x, x != x, value) if x.dtype.kind == "f" else x.copy("K"),
        "where": lambda x, cond, other=np.nan: _replaced(x, ~cond, other),
        "mask": lambda x, cond, other=np.nan: _replaced(x, cond, other),
        "clip": _clip,
        "astype": _astype,
        "shift": _shift,
        "diff": _diff,
        "pct_change": _pct_change,
        "cumsum": lambda x: _accumulated(np.cumsum, 0.0, x),
        "cumprod": lambda x: _accumulated(np.cumprod, 1.0, x),
        "cummax": lambda x: _accumulated(np.maximum.accumulate, -np.inf, x),
        "cummin": lambda x: _accumulated(np.minimum.accumulate, np.inf, x),
    }

    def values(self, x: Any) -> Any:
        dtype, *others = {x.dtype} if x.ndim == 1 else set(x.dtypes) or {None}
        return x.to_numpy() if is_plain(dtype) and not others and len(x) else None

    def stamp(self, x: Any) -> Any:
        name = x.name if x.ndim == 1 else None
        return name, repr(name), bool(x.attrs), x.flags.allows_duplicate_labels, _uses_numexpr(x.size)

    def options(self) -> Sequence[dict[str, Any]]:
        groups = sys.modules["pandas"].options.d
        return [groups[name] for name in ("compute", "mode", "future") if name in groups]

    def check_options(self) -> None:
        if sys.modules["pandas"].options.d["mode"].get("use_inf_as_na"):
            raise Unfused("pandas takes infinities for missing values, under its option mode.use_inf_as_na")

    def labels(self, tracer: Tracer, x: Known) -> tuple[Known, tuple[Known, ...]]:
        miniature = (
            tracer.journal.derive(_miniature, x) if x.value.attrs else tracer.journal.constant(_miniature(x.value))
        )
        names = ("index", "columns")[: x.value.ndim]
        return miniature, tuple(tracer.journal.attribute(x, n) for n in names)

    def assemble(self, miniature: Any, values: Any, *axes: Any) -> Any:
        return type(miniature)(values, *axes, copy=False).__finalize__(miniature)

    def stand_in(self, array: Lazy) -> Any:
        return np.ones((2,) * array.ndim, array.dtype) if array.ndim else array.proxy_sample()

    def align(self, tracer: Tracer, function: Any, operands: Sequence[Any]) -> tuple[Known, ...]:
        """An operator matches a Series with a frame's columns, as NumPy would. A method may match it with the rows."""
        widest = max((x for x in operands if type(x) is Parts), key=lambda x: len(x.axes))
        shape, broadcasts = widest.values.proxy_layout.shape, function in (*BINARY.values(), *_NOT_IN_PLACE)
        for x in operands:
            for mine, theirs in zip(x.axes[::-1] if type(x) is Parts else (), widest.axes[::-1], strict=False):
                if mine.value is not theirs.value or mine.source != theirs.source:
                    require(tracer, are_identical, mine, theirs)
            own = bare(x).proxy_layout.shape if type(bare(x)) is Lazy else ()
            if own not in ((), shape) and not (own == shape[1:] and (broadcasts or function in COMPARISONS.values())):
                raise Unfused("pandas broadcasts these shapes in its own way")
        return widest.axes

    def compute(self, tracer: Tracer, function: Function, operands: Sequence[Any], miniature: Any) -> Any:
        values, dtype = [bare(x) for x in operands], self.values(miniature).dtype
        step = _OPERATORS.get(function, function)
        is_arithmetic = step in _OPERATORS.values()
        if is_arithmetic or step in (*COMPARISONS.values(), *_UFUNC_COMPARISONS):
            _refuse_numexpr(values)
        if step is operator.floordiv or (step is operator.mod and dtype.kind != "f"):
            _refuse_if(tracer, values[1] == 0, "pandas gives float64 if a divisor is zero")
        if is_arithmetic and dtype.kind == "f":  # where pandas takes a NumPy scalar for a Python number
            values = [tracer.call(dtype.type, (x,)) if isinstance(x, np.number) else x for x in values]
        return function(*values)

    def update(self, tracer: Tracer, function: Function, operands: Sequence[Any], miniature: Any) -> Any:
        """pandas gives the object a new array."""
        return self.compute(tracer, _NOT_IN_PLACE[function], operands, miniature)

    def reduction(self, x: Parts, name: str, /, *args: Any, **kwargs: Any) -> Reduction:
        keywords = dict(axis=args[0], **kwargs) if args else kwargs
        if args[1:] or keywords.keys() - {"axis", "skipna", "ddof"} or keywords.get("axis") not in (None, *_AXES):
            raise Unfused
        axes = _AXES.get(keywords.get("axis", 0), tuple(range(len(x.axes))))
        tracer = builder_of(x.values)
        if name == "mean" and x.values.dtype.kind == "f" and len(axes) == len(x.axes) and not tracer.is_differentiating:
            _refuse_if(tracer, (x.values != x.values).all(), "pandas gives a Python float if every value is missing")
        values = x.values.astype(float) if name in ("var", "std") else x.values
        return Reduction(values, axes, keywords.get("skipna", True), keywords.get("ddof", 1), keywords)

    def exposed(self, x: Parts) -> Any:
        """A read-only view, under copy-on-write. A frame in several blocks gives a copy."""
        if len(x.axes) > 1 or self.values(x.miniature.value).flags.writeable:
            raise Unfused("whether pandas copies the values depends on how it stores them")
        return np.broadcast_to(x.values, x.values.shape)


PANDAS = Pandas()


def _refuse_numexpr(values: Sequence[Any]) -> None:
    dtypes = {x.dtype.name if isinstance(x, np.ndarray) else "" for x in trees.specimen(values)}
    sizes = (math.prod(elementwise.shape_of(x)) for x in values)
    if dtypes & {"int32", "float32"} and dtypes != {"float32"} and _uses_numexpr(max(sizes)):
        raise Unfused("pandas leaves this to numexpr, which widens 32-bit operands; see its option compute.use_numexpr")


def _refuse_if(tracer: Builder, fault: Any, reason: str) -> None:
    """For a type that depends on the values. If a kernel finds the fault, the plain function runs instead."""
    if type(fault) is Lazy and tracer.can_defer_checks:
        tracer.defer_check(fault.any(), lambda: None)
    elif type(fault) is Lazy or fault:
        raise Unfused(reason)

"""The table of built-in ops. The tracer, the emitter, the tests and the documented list all read it."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fuseops.scalar import floating, integer, math
from fuseops.scalar.half import computed_in
from fuseops.scalar.math.primitives import copysign
from fuseops.scalar.op import Kind, ScalarOp, Signature, promote, ufunc_signature
from fuseops.scalar.slopes import TIMES, gap, one, share, share_or_all, zero
from fuseops.scalar.special import EXPIT
from fuseops.scalar.value import BOOL, DType, Value, intrinsic, larger, select, smaller

Lower = Callable[..., Value]

OPS: dict[str, ScalarOp] = {}
"""Each built-in op, under NumPy's name for it."""
UFUNCS: dict[np.ufunc, tuple[ScalarOp, ...]] = {}
"""For each ufunc that fuses, the op that gives each of its outputs."""


class _Output(ScalarOp):
    """One output of a ufunc that has two."""

    def __init__(self, name: str, ufunc: np.ufunc, index: int, cost: int, lower: Lower, *derivatives: Any) -> None:
        super().__init__(name, lambda *args: ufunc(*args)[index], lower, cost, derivatives)
        self.ufunc, self.index = ufunc, index

    def resolve(self, kinds: tuple[Kind, ...]) -> Signature:
        return ufunc_signature(self.ufunc, kinds, self.index)


class _Where(ScalarOp):
    def resolve(self, kinds: tuple[Kind, ...]) -> Signature:
        common = promote(kinds[1:])
        return Signature((BOOL, common, common), common)


class _Cast(ScalarOp):
    """Converts to the dtype of the step that holds it. Between equal dtypes it is a copy."""

    def emit(self, args: list[Value], dtype: DType) -> Value:
        return floating.cast(args[0], dtype)

    def evaluate(self, args: list[Any], dtype: DType) -> Any:
        return np.asarray(args[0]).astype(dtype)


def _by_kind(floats: Lower, integers: Lower, bools: Lower | None = None) -> Lower:
    lowerings = {"f": floats, "b": bools or integers}
    return lambda *args: lowerings.get(computed_in(args[0].dtype).kind, integers)(*args)


def _comparison(compare: Lower) -> Lower:
    def lower(a: Value, b: Value) -> Value:
        if a.dtype == b.dtype:
            return compare(a, b)
        # NumPy compares int64 with uint64 exactly: a negative operand decides alone.
        negative = compare((a >= 0).astype("u1"), (b >= 0).astype("u1"))
        return select((a < 0) | (b < 0), negative, compare(a.view("u8"), b.view("u8")))

    return lower


def _same(x: Value) -> Value:
    return x


def _llvm(name: str) -> Lower:
    return functools.partial(intrinsic, name)


def _degrees(x: Value) -> Value:
    return x * float(x.dtype.type(180) / x.dtype.type(np.pi))


def _radians(x: Value) -> Value:
    return x * float(x.dtype.type(np.pi) / x.dtype.type(180))


def _cosine(adjacent: Any, opposite: Any) -> Any:
    return TIMES(adjacent, 1 / np.hypot(adjacent, opposite))


def _turn(adjacent: Any, opposite: Any) -> Any:
    return TIMES(_cosine(adjacent, opposite), 1 / np.hypot(adjacent, opposite))


def _unclipped(x: Any, low: Any, high: Any) -> Any:
    """The slope of `clip` in `maximum(x, low)`. Where all three are equal, only `high` can move the result."""
    return np.where((x == low) & (low == high), 0, share(high, np.maximum(x, low)))


_maximum, _minimum = _by_kind(floating.maximum, larger), _by_kind(floating.minimum, smaller)
_at_least, _at_most = _by_kind(floating.at_least, larger), _by_kind(floating.at_most, smaller)
_floor_divide = _by_kind(floating.floor_divide, integer.floor_divide)
_remainder = _by_kind(floating.remainder, integer.remainder)

_LOG_2, _LOG_10 = float(np.log(2)), float(np.log(10))
_OF_REMAINDER = one, lambda a, b: -(a // b)
_OF_POWER = lambda x, y: TIMES(y, x ** (y - 1)), lambda x, y: TIMES(x**y, np.log(x))

# The ufunc, its lowering, its cost, and its derivative in each operand if it takes and gives floats.
_ENTRIES: list[tuple[Any, ...]] = [
    (np.add, _by_kind(operator.add, operator.add, operator.or_), 1, one, one),
    (np.subtract, operator.sub, 1, one, lambda a, b: -1),
    (np.multiply, operator.mul, 1, lambda a, b: b, lambda a, b: a),
    (np.divide, operator.truediv, 8, lambda a, b: 1 / b, lambda a, b: TIMES(a / b, -1 / b)),
    (np.floor_divide, _floor_divide, 30, zero, zero),
    (np.remainder, _remainder, 24, *_OF_REMAINDER),
    (np.fmod, _by_kind(math.fmod, integer.fmod), 20, one, lambda a, b: np.rint((np.fmod(a, b) - a) / b)),
    (np.negative, operator.neg, 1, lambda x: -1),
    (np.positive, _same, 0, one),
    (np.conjugate, _same, 0, one),
    (np.absolute, abs, 1, np.sign),
    (np.fabs, abs, 1, np.sign),
    (np.sign, _by_kind(floating.sign, integer.sign), 4, zero),
    (np.heaviside, floating.heaviside, 4, zero, lambda x, at_zero: x == 0),
    (np.reciprocal, _by_kind(lambda x: 1 / x, integer.reciprocal), 8, lambda x: -np.square(1 / x)),
    (np.square, lambda x: x * x, 1, lambda x: 2 * x),
    (np.sqrt, _llvm("sqrt"), 12, lambda x: 0.5 / np.sqrt(x)),
    (np.cbrt, math.cbrt, 30, lambda x: 1 / (3 * np.cbrt(x) ** 2)),
    (np.hypot, math.hypot, 20, _cosine, lambda a, b: _cosine(b, a)),
    (np.power, _by_kind(floating.power, integer.power), 80, *_OF_POWER),
    (np.float_power, floating.power, 100, *_OF_POWER),
    (np.gcd, integer.gcd, 200),
    (np.lcm, integer.lcm, 200),
    (np.equal, _comparison(operator.eq), 1),
    (np.not_equal, _comparison(operator.ne), 1),
    (np.less, _comparison(operator.lt), 1),
    (np.less_equal, _comparison(operator.le), 1),
    (np.greater, _comparison(operator.gt), 1),
    (np.greater_equal, _comparison(operator.ge), 1),
    (np.logical_and, lambda a, b: a.astype(BOOL) & b.astype(BOOL), 1),
    (np.logical_or, lambda a, b: a.astype(BOOL) | b.astype(BOOL), 1),
    (np.logical_xor, lambda a, b: a.astype(BOOL) ^ b.astype(BOOL), 1),
    (np.logical_not, lambda x: x == 0, 1),
    (np.bitwise_and, operator.and_, 1),
    (np.bitwise_or, operator.or_, 1),
    (np.bitwise_xor, operator.xor, 1),
    (np.invert, operator.invert, 1),
    (np.left_shift, integer.left_shift, 2),
    (np.right_shift, integer.right_shift, 2),
    (np.bitwise_count, integer.bit_count, 2),
    (np.maximum, _maximum, 2, share, lambda a, b: share(b, a)),
    (np.minimum, _minimum, 2, lambda a, b: share(b, a), share),
    (np.fmax, floating.fmax, 2, lambda a, b: share_or_all(a, b, b), lambda a, b: share_or_all(b, a, a)),
    (np.fmin, floating.fmin, 2, lambda a, b: share_or_all(b, a, b), lambda a, b: share_or_all(a, b, a)),
    (np.floor, _by_kind(_llvm("floor"), _same), 1, zero),
    (np.ceil, _by_kind(_llvm("ceil"), _same), 1, zero),
    (np.trunc, _by_kind(_llvm("trunc"), _same), 1, zero),
    (np.rint, _llvm("rint"), 1, zero),
    (np.isnan, lambda x: x != x, 1),
    (np.isinf, _by_kind(lambda x: abs(x) == np.inf, lambda x: x != x), 2),
    (np.isfinite, _by_kind(lambda x: abs(x) < np.inf, lambda x: x == x), 2),
    (np.signbit, floating.signbit, 1),
    (np.copysign, copysign, 1, lambda a, b: np.sign(a) * np.copysign(1, b), zero),
    (np.nextafter, floating.nextafter, 10, one, zero),
    (np.spacing, floating.spacing, 5, zero),
    (np.ldexp, math.ldexp, 8, lambda x, n: np.ldexp(x.dtype.type(1), n)),
    (np.exp, math.exp, 18, np.exp),
    (np.exp2, math.exp2, 14, lambda x: np.exp2(x) * _LOG_2),
    (np.expm1, math.expm1, 28, np.exp),
    (np.log, math.log, 20, np.reciprocal),
    (np.log2, math.log2, 22, lambda x: 1 / _LOG_2 / x),
    (np.log10, math.log10, 26, lambda x: 1 / _LOG_10 / x),
    (np.log1p, math.log1p, 32, lambda x: 1 / (1 + x)),
    (np.logaddexp, math.logaddexp, 70, lambda a, b: EXPIT(gap(a, b)), lambda a, b: EXPIT(gap(b, a))),
    (
        np.logaddexp2,
        math.logaddexp2,
        70,
        lambda a, b: EXPIT(gap(a, b) * _LOG_2),
        lambda a, b: EXPIT(gap(b, a) * _LOG_2),
    ),
    (np.sin, math.sin, 36, np.cos),
    (np.cos, math.cos, 36, lambda x: -np.sin(x)),
    (np.tan, math.tan, 48, lambda x: 1 + np.tan(x) ** 2),
    (np.arcsin, math.arcsin, 28, lambda x: 1 / np.sqrt((1 - x) * (1 + x))),
    (np.arccos, math.arccos, 28, lambda x: -1 / np.sqrt((1 - x) * (1 + x))),
    (np.arctan, math.arctan, 36, lambda x: 1 / (1 + x * x)),
    (np.arctan2, math.arctan2, 46, lambda y, x: _turn(x, y), lambda y, x: -_turn(y, x)),
    (np.sinh, math.sinh, 36, np.cosh),
    (np.cosh, math.cosh, 32, np.sinh),
    (np.tanh, math.tanh, 34, lambda x: (1 - np.tanh(x)) * (1 + np.tanh(x))),
    (np.arcsinh, math.arcsinh, 64, lambda x: 1 / np.hypot(x, 1)),
    (np.arccosh, math.arccosh, 66, lambda x: 1 / (np.sqrt(x - 1) * np.sqrt(x + 1))),
    (np.arctanh, math.arctanh, 44, lambda x: 1 / ((1 - x) * (1 + x))),
    (np.degrees, _degrees, 1, lambda x: 180 / np.pi),
    (np.rad2deg, _degrees, 1, lambda x: 180 / np.pi),
    (np.radians, _radians, 1, lambda x: np.pi / 180),
    (np.deg2rad, _radians, 1, lambda x: np.pi / 180),
]
_PAIRS: list[tuple[np.ufunc, dict[str, tuple[Any, ...]], int]] = [
    (np.divmod, {"quotient": (_floor_divide, zero, zero), "remainder": (_remainder, *_OF_REMAINDER)}, 30),
    (np.modf, {"fraction": (floating.fraction, one), "whole": (_llvm("trunc"), zero)}, 3),
    (
        np.frexp,
        {
            "mantissa": (lambda x: floating.frexp(x)[0], lambda x: np.ldexp(x.dtype.type(1), -np.frexp(x)[1])),
            "exponent": (lambda x: floating.frexp(x)[1],),
        },
        8,
    ),
]

for _ufunc, _lower, _cost, *_derivatives in _ENTRIES:
    UFUNCS[_ufunc] = (ScalarOp(_ufunc.__name__, _ufunc, _lower, _cost, _derivatives),)
for _ufunc, _outputs, _cost in _PAIRS:
    UFUNCS[_ufunc] = tuple(
        _Output(f"{_ufunc.__name__}_{name}", _ufunc, index, _cost, *entry)
        for index, (name, entry) in enumerate(_outputs.items())
    )

_OF_CLIP = (
    lambda x, low, high: share(x, low) * _unclipped(x, low, high),
    lambda x, low, high: share(low, x) * _unclipped(x, low, high),
    lambda x, low, high: np.where((x == low) & (low == high), 1, share(np.maximum(x, low), high)),
)
WHERE = _Where("where", np.where, select, 1, [None, lambda chosen, a, b: chosen, lambda chosen, a, b: ~chosen])
CLIP = ScalarOp("clip", np.clip, lambda x, low, high: _at_most(high, _at_least(low, x)), 4, _OF_CLIP)
CLIP_BY_ELEMENT = ScalarOp("clip", np.clip, lambda x, low, high: _at_most(_at_least(x, low), high), 4, _OF_CLIP)
"""Between equal zeros NumPy keeps the value if the bounds are scalars, and takes the bound if they are arrays."""
CLIP_BY_ELEMENT.takes_halves = True  # in which it always keeps the value
CAST = _Cast("cast", np.copy, _same, 1, [one])


OPS.update((op.name, op) for ops in (*UFUNCS.values(), (WHERE, CLIP, CAST)) for op in ops)

for _name in ("nextafter", "spacing", "maximum", "minimum", "negative", "positive", "absolute", "signbit", "where"):
    OPS[_name].takes_halves = True  # the result depends on the format, or is quicker to get from the bits

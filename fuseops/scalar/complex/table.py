"""The op that each built-in op becomes on complex operands, and those that take a number apart and put it together.

The cotangent of `x + iy` is `dL/dx - i dL/dy`. With that sign, the chain rule multiplies by a holomorphic function's
own derivative, and the rules for sums and matrix products are those of real numbers.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fuseops.scalar.complex import arithmetic, powers, trigonometric
from fuseops.scalar.complex.arithmetic import is_nan, is_zero, less, less_equal
from fuseops.scalar.composite import Composite
from fuseops.scalar.memory import EMPTY, GATHER
from fuseops.scalar.op import Kind, ScalarOp, Signature, promote
from fuseops.scalar.slopes import TIMES, one, zero
from fuseops.scalar.table import CAST, OPS, WHERE
from fuseops.scalar.value import DType, Value, pair, part_of, select


class ComplexOp(ScalarOp):
    """An op with a complex operand or result."""

    cotangents: tuple[Callable[..., Any], ...] = ()
    """If it is not holomorphic, a NumPy function for each operand, of the result's cotangent and all the operands."""


class _Part(ComplexOp):
    def resolve(self, kinds: tuple[Kind, ...]) -> Signature:
        whole = promote((*kinds, complex))
        return Signature((whole,), part_of(whole))


class _Beside(ComplexOp):
    def resolve(self, kinds: tuple[Kind, ...]) -> Signature:
        whole = promote((*kinds, complex))
        return Signature((whole, part_of(whole)), part_of(whole))


class _Pair(ComplexOp):
    def resolve(self, kinds: tuple[Kind, ...]) -> Signature:
        whole = promote((*kinds, complex))
        return Signature((part_of(whole),) * 2, whole)


def _paired(x: Any, y: Any) -> Any:
    z = np.empty(np.broadcast(x, y).shape, np.result_type(x, y, 1j))
    z.real, z.imag = x, y
    return z[()]


REAL, IMAG = _Part("real", np.real, lambda z: z.real, 0), _Part("imag", np.imag, lambda z: z.imag, 0)
PAIR = _Pair("complex", _paired, pair, 0)
"""The number with these parts. `x + 1j * y` is not that if `y` is infinite."""
REAL.cotangents, IMAG.cotangents = (lambda g, z: PAIR(g, 0),), (lambda g, z: PAIR(0, -g),)
PAIR.cotangents = lambda g, x, y: REAL(g), lambda g, x, y: -IMAG(g)

SQUARED_SIZE = _Part("squared_size", lambda z: np.square(abs(z)), arithmetic.squared_size, 3)
SIZE_BESIDE = _Beside("size_beside", lambda z, bound: abs(z), arithmetic.size_beside, 6)
"""A plan has these two in place of an `abs` whose root is not needed."""


def _of_sign(g: Any, z: Any) -> Any:
    """Only a move along the circle changes the sign."""
    unit = np.sign(z)
    return TIMES(PAIR(0, IMAG(TIMES(g, unit))), np.conjugate(unit) / abs(z))


def _of_arcsin(z: Any) -> Any:
    return 1 / (np.sqrt(-(z - 1)) * np.sqrt(PAIR(1 + REAL(z), IMAG(z))))


def _choice(keeps_first: Callable[[Value, Value], Value], ufunc: np.ufunc) -> tuple[Any, ...]:
    """The entry of a maximum or a minimum. The operand that it gives gets all of the cotangent."""
    slopes = lambda a, b: ufunc(a, b) == a, lambda a, b: ufunc(a, b) != a
    return ufunc, lambda a, b: select(keeps_first(a, b), a, b), 8, *slopes


_LOG_2, _LOG_10 = math.log(2), math.log(10)
_OF_POWER = lambda x, y: TIMES(y, x ** (y - 1)), lambda x, y: TIMES(x**y, np.log(x))

# The ufunc, its formula, its cost, and its derivative in each operand if it is holomorphic.
_ENTRIES: list[tuple[Any, ...]] = [
    (np.add, arithmetic.add, 2, one, one),
    (np.subtract, arithmetic.subtract, 2, one, lambda a, b: -1),
    (np.multiply, arithmetic.multiply, 4, lambda a, b: b, lambda a, b: a),
    (np.square, lambda z: arithmetic.multiply(z, z), 4, lambda z: z + z),
    (np.divide, arithmetic.divide, 32, lambda a, b: 1 / b, lambda a, b: TIMES(a / b, -1 / b)),
    (np.reciprocal, arithmetic.reciprocal, 32, lambda z: -np.square(1 / z)),
    (np.negative, arithmetic.negative, 2, lambda z: -1),
    (np.positive, lambda z: z, 0, one),
    (np.conjugate, arithmetic.conjugate, 1),
    (np.absolute, arithmetic.absolute, 16),
    (np.sign, arithmetic.sign, 40),
    (np.rint, arithmetic.rint, 2, zero),
    (np.isnan, is_nan, 2),
    (np.isinf, arithmetic.is_inf, 4),
    (np.isfinite, arithmetic.is_finite, 4),
    (np.equal, arithmetic.equal, 2),
    (np.not_equal, lambda a, b: ~arithmetic.equal(a, b), 2),
    (np.less, less, 5),
    (np.less_equal, less_equal, 6),
    (np.greater, lambda a, b: less(b, a), 5),
    (np.greater_equal, lambda a, b: less_equal(b, a), 6),
    (np.logical_and, OPS["logical_and"].lower, 4),
    (np.logical_or, OPS["logical_or"].lower, 4),
    (np.logical_xor, OPS["logical_xor"].lower, 4),
    (np.logical_not, is_zero, 2),
    _choice(lambda a, b: is_nan(a) | less_equal(b, a), np.maximum),
    _choice(lambda a, b: is_nan(a) | less_equal(a, b), np.minimum),
    _choice(lambda a, b: is_nan(b) | less_equal(b, a), np.fmax),
    _choice(lambda a, b: is_nan(b) | less_equal(a, b), np.fmin),
    (np.sqrt, powers.sqrt, 44, lambda z: 0.5 / np.sqrt(z)),
    (np.power, powers.power, 220, *_OF_POWER),
    (np.float_power, powers.power, 220, *_OF_POWER),
    (np.exp, powers.exp, 70, lambda z: np.exp(z)),
    (np.exp2, powers.exp2, 72, lambda z: np.exp2(z) * _LOG_2),
    (np.expm1, powers.expm1, 130, lambda z: np.exp(z)),
    (np.log, powers.log, 100, lambda z: 1 / z),
    (np.log2, lambda z: arithmetic.scaled(powers.log(z), 1 / _LOG_2), 102, lambda z: 1 / _LOG_2 / z),
    (np.log10, lambda z: arithmetic.scaled(powers.log(z), 1 / _LOG_10), 102, lambda z: 1 / _LOG_10 / z),
    (np.log1p, powers.log1p, 102, lambda z: 1 / (1 + z)),
    (np.sin, trigonometric.sin, 100, lambda z: np.cos(z)),
    (np.cos, trigonometric.cos, 100, lambda z: -np.sin(z)),
    (np.tan, trigonometric.tan, 120, lambda z: 1 + np.square(np.tan(z))),
    (np.sinh, trigonometric.sinh, 100, lambda z: np.cosh(z)),
    (np.cosh, trigonometric.cosh, 100, lambda z: np.sinh(z)),
    (np.tanh, trigonometric.tanh, 120, lambda z: (1 - np.tanh(z)) * (1 + np.tanh(z))),
    (np.arcsin, trigonometric.arcsin, 210, _of_arcsin),
    (np.arccos, trigonometric.arccos, 210, lambda z: -_of_arcsin(z)),
    (np.arctan, trigonometric.arctan, 100, lambda z: 1 / ((z - 1j) * (z + 1j))),
    (np.arcsinh, trigonometric.arcsinh, 210, lambda z: _of_arcsin(PAIR(-IMAG(z), REAL(z)))),
    (np.arccosh, trigonometric.arccosh, 210, lambda z: 1 / (np.sqrt(z - 1) * np.sqrt(PAIR(REAL(z) + 1, IMAG(z))))),
    (np.arctanh, trigonometric.arctanh, 100, lambda z: 1 / ((1 - z) * (1 + z))),
]


def _absorbing(a: Value, b: Value) -> Value:
    return select(is_zero(a) | is_zero(b), 0, arithmetic.multiply(a, b))


COMPLEX_OPS: dict[ScalarOp, ComplexOp] = {
    OPS[ufunc.__name__]: ComplexOp(ufunc.__name__, ufunc, formula, cost, derivatives)
    for ufunc, formula, cost, *derivatives in _ENTRIES
}
"""For each op that has a formula for complex operands, the op that holds it."""
COMPLEX_OPS[TIMES] = ComplexOp(TIMES.name, TIMES.numpy, _absorbing, 8, TIMES.derivatives)
COMPLEX_OPS[OPS["conjugate"]].cotangents = (lambda g, z: np.conjugate(g),)
COMPLEX_OPS[OPS["absolute"]].cotangents = (lambda g, z: TIMES(g, np.conjugate(np.sign(z))),)
COMPLEX_OPS[OPS["sign"]].cotangents = (_of_sign,)

_MOVES = (CAST, WHERE, EMPTY, GATHER)
"""These take any dtype as they are."""


def takes_complex(op: ScalarOp) -> bool:
    """Whether `for_operands` has an op for complex ones."""
    return op in COMPLEX_OPS or op in _MOVES or isinstance(op, ComplexOp | Composite)


def for_operands(op: ScalarOp, dtypes: Iterable[DType]) -> ScalarOp:
    """The form of an op for operands of these dtypes, which are already cast."""
    return COMPLEX_OPS.get(op, op) if any(dtype.kind == "c" for dtype in dtypes) else op

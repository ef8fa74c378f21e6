"""The functions of `math`, and the builtins and methods of numbers, that have native code in a loop."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.arrays import formulas, vectors, views
from fuseops.loops.emit.python import lists
from fuseops.loops.emit.rules import complex_rules
from fuseops.loops.emit.rules.functions import Rule, real, scalar
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import COMPLEX, FLOAT, INT, PYTHON_TYPES, Item, NotCompiled, Number, Static, View
from fuseops.scalar.math.primitives import fma
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.table import OPS
from fuseops.scalar.value import BOOL, Value, intrinsic, larger, select

_SQUARES = 2.0**-900, 2.0**960
"""A sum of squares between these has lost nothing to the range of floats."""


def _checked(site: Site, result: Value, values: Sequence[Value]) -> Number:
    """A result that is not finite may be an error, so Python gives it."""
    site.require(functools.reduce(operator.or_, [value != value for value in values], abs(result) < np.inf))
    return Number(result, True)


def _of_c(name: str, site: Site, *args: Item) -> Number:
    """A function of the C library, as in Python."""
    values = list(map(real, args))
    result = intrinsic(name, *values) if name in ("sqrt", "fabs", "copysign") else arithmetic.c_function(name, *values)
    return _checked(site, result, values)


def _unary(name: str) -> Rule:
    return lambda site, x, /: _of_c(name, site, x)


def _binary(name: str) -> Rule:
    return lambda site, a, b, /: _of_c(name, site, a, b)


def _float_test(op: ScalarOp) -> Rule:
    return lambda site, x, /: Number(op.emit([real(x)], BOOL), True)


def _log(site: Site, x: Item, base: Item | None = None, /) -> Number:
    if base is None:
        return _of_c("log", site, x)
    return arithmetic.apply_operator(site, operator.truediv, [_of_c("log", site, each) for each in (x, base)])


def _length_of(site: Site, values: Sequence[Value]) -> Number:
    """Python keeps what the squares and their sum lose to rounding, and corrects the root with it."""
    total = lost = site.code.constant(0, FLOAT)
    for each in values:
        before, total = total, total + (square := each * each)
        lost += fma(each, each, -square) + (before - (total - (added := total - before)) + (square - added))
    is_zero = functools.reduce(operator.and_, [each == 0 for each in values])
    is_nan = functools.reduce(operator.and_, [abs(each) != np.inf for each in values], total != total)
    site.require(((total > _SQUARES[0]) & (total < _SQUARES[1])) | is_zero | is_nan)
    root = intrinsic("sqrt", total)
    return Number(select(is_zero, root, root + (fma(-root, root, total) + lost) / (root + root)), True)


def _hypot(site: Site, a: Item, b: Item, /, *rest: Item) -> Number:
    return _length_of(site, list(map(real, (a, b, *rest))))


def _distance(site: Site, p: Item, q: Item, /) -> Number:
    def coordinates(point: Item) -> list[Value]:
        if formulas.is_array(point) and (count := vectors.length_of(formulas.shape_of(point))):
            return vectors.elements(site, point, count, FLOAT)
        return list(map(real, lists.numbers_of(site, point)))

    if not (first := coordinates(p)) or len(first) != len(second := coordinates(q)):
        raise NotCompiled("it calls dist on other than two points in space")
    return _length_of(site, list(map(operator.sub, first, second)))


def _is_close(site: Site, a: Item, b: Item, *, rel_tol: Item | None = None, abs_tol: Item | None = None) -> Number:
    x, y = real(a), real(b)
    relative, least = (
        x.constant(usual) if each is None else real(each) for each, usual in ((rel_tol, 1e-9), (abs_tol, 0))
    )
    site.require((relative >= 0) & (least >= 0) & (abs(x) < np.inf) & (abs(y) < np.inf))
    return Number(abs(y - x) <= larger(relative * larger(abs(x), abs(y)), least), True)


def _whole_root(site: Site, n: Item, /) -> Number:
    site.require((value := views.index_of(site, n)).view("u8") < 1 << 52)
    return site.integer(intrinsic("sqrt", value.astype(FLOAT)).astype(INT))


def _common_divisor(site: Site, a: Item, b: Item, /) -> Number:
    site.require((found := OPS["gcd"].emit([views.index_of(site, each) for each in (a, b)], INT)) >= 0)
    return site.integer(found)


def _item(site: Site, x: Item, /) -> Number:
    value = scalar(x).value
    if value.dtype.kind in "iu":
        site.require(arithmetic.fits(value, INT))
    site.require(~site.truth(scalar(x).is_python))
    return Number(value.astype({"b": BOOL, "f": FLOAT, "c": COMPLEX}.get(value.dtype.kind, INT)), True)


def _is_instance(site: Site, x: Item, kinds: Item, /) -> Number:
    classes: list[Any] = [each.value if type(each) is Static else None for each in views.items_of(site, kinds)]
    if not all(isinstance(each, type) for each in classes) or type(x) not in (Number, View):
        raise NotCompiled("it calls isinstance on something other than a number and some of their types")
    if not isinstance(x, Number):
        return Number(site.truth(issubclass(np.ndarray, tuple(classes))), True)
    own = x.value.dtype
    as_numpy, as_python = (issubclass(kind, tuple(classes)) for kind in (own.type, PYTHON_TYPES.get(own, own.type)))
    if as_numpy != as_python and isinstance(x.is_python, Value):
        raise arithmetic.NeedsStaticKinds
    return Number(site.truth(as_python if x.is_python is True else as_numpy), True)


_UNARY = "sqrt fabs exp exp2 expm1 log2 log10 log1p cbrt erf erfc sin cos tan asin acos atan"
_HYPERBOLIC = "sinh cosh tanh asinh acosh atanh"

FUNCTIONS: dict[object, Rule] = {getattr(math, name): _unary(name) for name in f"{_UNARY} {_HYPERBOLIC}".split()}
FUNCTIONS |= {getattr(math, name): _binary(name) for name in ("atan2", "copysign", "fmod", "pow")}
FUNCTIONS |= {getattr(math, name): _float_test(OPS[name]) for name in ("isnan", "isinf", "isfinite")}
FUNCTIONS |= {
    math.radians: lambda site, x, /: Number(real(x) * (math.pi / 180), True),
    math.degrees: lambda site, x, /: Number(real(x) * (180 / math.pi), True),
    math.lgamma: _unary("lgamma"),
    math.log: _log,
    math.hypot: _hypot,
    math.dist: _distance,
    math.isclose: _is_close,
    math.isqrt: _whole_root,
    math.gcd: _common_divisor,
    pow: lambda site, a, b, /: arithmetic.apply_operator(site, operator.pow, [scalar(a), scalar(b)]),
    isinstance: _is_instance,
}

METHODS: dict[str, Rule] = {"item": _item, "conjugate": complex_rules.conjugated}
"""Those of a number."""

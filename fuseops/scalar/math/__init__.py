"""Math functions of float32 and float64 Values."""

from collections.abc import Callable

from fuseops.scalar.math.primitives import ldexp as ldexp
from fuseops.scalar.math.primitives import slow_path
from fuseops.scalar.value import Value, select


def _library(name: str) -> Callable[..., Value]:
    return lambda *xs: slow_path(xs[0], xs[0].emitter.constant(1, bool), name, *xs)


exp = _library("exp")
exp2 = _library("exp2")
expm1 = _library("expm1")
log = _library("log")
log2 = _library("log2")
log10 = _library("log10")
log1p = _library("log1p")
sin = _library("sin")
cos = _library("cos")
tan = _library("tan")
arcsin = _library("asin")
arccos = _library("acos")
arctan = _library("atan")
sinh = _library("sinh")
cosh = _library("cosh")
tanh = _library("tanh")
arcsinh = _library("asinh")
arccosh = _library("acosh")
arctanh = _library("atanh")
cbrt = _library("cbrt")
erf = _library("erf")
erfc = _library("erfc")
power = _library("pow")
arctan2 = _library("atan2")
hypot = _library("hypot")
fmod = _library("fmod")


def logaddexp(x: Value, y: Value) -> Value:
    return select(x > y, x, y) + log1p(exp(select(x == y, 0, -abs(x - y))))


def logaddexp2(x: Value, y: Value) -> Value:
    return select(x > y, x, y) + log1p(exp2(select(x == y, 0, -abs(x - y)))) * 1.4426950408889634


def has_constant_power(n: float) -> bool:
    return False


def constant_power(x: Value, n: float) -> Value:
    return power(x, x.constant(n))

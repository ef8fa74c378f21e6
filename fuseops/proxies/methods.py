"""Gives the proxies Python's special methods, such as `__add__` and `__len__`. Each hands the call to the owner."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Iterable
from typing import Any

from fuseops.proxies import bytecode
from fuseops.proxies.operators import (
    BINARY,
    COMPARISONS,
    CONTAINER,
    CONVERSIONS,
    IN_PLACE,
    ROUNDINGS,
    SYMBOLS,
    UNARY,
    Function,
)
from fuseops.proxies.proxy import PROXIES, Guarded, Lazy, Number, Proxy


def _special(name: str) -> Function:
    """A function that calls a special method, such as `__enter__`, on a real value."""

    def method(real: object, *args: object) -> Any:
        if not hasattr(type(real), name):
            raise TypeError(f"{type(real).__name__!r} object has no {name} method")
        return getattr(real, name)(*args)

    method.__name__ = method.__qualname__ = name
    return method


def _as_written(function: Function, left: object) -> Function:
    """The operator that the source spells. For `items += proxy`, Python asks the proxy for `+` first."""
    return SYMBOLS.get(bytecode.operator_at(sys._getframe(2)), function) if type(left) in (list, set) else function


def _pinning(function: Function) -> Function:
    """A method that gives Python a Number's real value, which is then guarded."""

    def method(self: Number, *args: object) -> Any:
        self.proxy_owner.pin(self, is_text=function in (str, repr, format))
        return function(self.proxy_value, *args)

    return method


def _converting(function: Function) -> Function:
    """A method such as `__float__`, which must return a real number and no proxy."""

    def method(*args: Any) -> Any:
        result = args[0].proxy_owner.call(function, args)
        return result.proxy_real() if type(result) is Number else result

    return method


def _formatting(otherwise: Function) -> Function:
    """A `__format__` that first offers the value as a field of a message."""
    return lambda self, spec: self.proxy_owner.field(self, spec, sys._getframe(1)) or otherwise(self, spec)


def _power(self: Proxy, exponent: object, modulus: object = None) -> Any:
    function, args = (operator.pow, (self, exponent)) if modulus is None else (pow, (self, exponent, modulus))
    return self.proxy_owner.call(function, args)


def _forward(kinds: Iterable[type], functions: dict[str, Function], prefix: str = "") -> None:
    """Give the classes a special method for each function, which hands the call to the owner."""

    def method(function: Function) -> Function:
        if prefix == "r":
            return lambda self, other: self.proxy_owner.call(_as_written(function, other), (other, self))
        return lambda *args: args[0].proxy_owner.call(function, args)

    for kind in kinds:
        for name, function in functions.items():
            setattr(kind, f"__{prefix}{name}__", method(function))


_forward(PROXIES, BINARY | COMPARISONS | UNARY | ROUNDINGS)
for _name, _function in CONVERSIONS.items():
    for _kind in (Lazy, Guarded):
        setattr(_kind, f"__{_name}__", _converting(_function))
    if _function is not bool:
        setattr(Number, f"__{_name}__", _pinning(_function))
for _formatted in (Lazy, Number):
    setattr(_formatted, "__format__", _formatting(_formatted.__format__))  # noqa: B010
_forward(PROXIES, BINARY, "r")
for _proxy, _noun in zip(PROXIES, ("array", "number", "object", "array"), strict=True):
    _proxy.__name__ = f"traced {_noun}"
    setattr(_proxy, "__pow__", _power)  # noqa: B010
_forward((Lazy, Guarded), IN_PLACE, "i")
_forward((Lazy, Guarded), CONTAINER)
_forward((Guarded,), {"setattr": setattr, "delattr": delattr, "next": next, "fspath": os.fspath})
_forward((Guarded,), {name: _special(f"__{name}__") for name in ("enter", "exit")})


def _settable(name: str) -> property:
    def assign(self: Lazy, value: object) -> None:
        self.proxy_owner.call(setattr, (self, name, value))

    return property(Lazy.__dict__[name].fget if name == "dtype" else lambda self: self.__getattr__(name), assign)


for _name in ("shape", "dtype", "strides", "flat", "real", "imag"):
    setattr(Lazy, _name, _settable(_name))

"""The integer that stands for every size, and the functions that find it in layouts and graphs."""

from __future__ import annotations

import dataclasses
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from fuseops.graph.sizes import polynomials
from fuseops.graph.sizes.polynomials import Polynomial, add, constant
from fuseops.graph.sizes.scope import Scope

Tree = TypeVar("Tree")


class Extent:
    """An extent, a stride or an offset that is a polynomial in symbols. Code treats it as the `int` that it is for now.

    Arithmetic gives another Extent, and a comparison leaves a guard in the scope. It is no subclass of `int`, so
    whatever else wants its value, NumPy and `range` included, has to ask for that, which *pins* it with a guard.

    All of a scope's extents have one hash, so a dict compares them. It does not compare one with a plain number, and
    `coincidences.py` makes up for that.
    """

    __slots__ = ("polynomial", "scope", "value")

    def __init__(self, scope: Scope, polynomial: Polynomial, value: int) -> None:
        self.scope, self.polynomial, self.value = scope, polynomial, value

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    def __repr__(self) -> str:
        return repr(int(self))

    def __format__(self, spec: str) -> str:
        return format(int(self), spec)

    def __hash__(self) -> int:
        return self.scope.identity

    def __index__(self) -> int:
        self.scope.pin(self.polynomial, self.value)
        return self.value

    __int__ = __index__

    def __float__(self) -> float:
        return float(int(self))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(int(self), dtype)

    def __bool__(self) -> bool:
        return not self.scope.is_zero(self.polynomial, self.value)

    def __neg__(self) -> Any:
        return Extent(self.scope, add({}, self.polynomial, -1), -self.value)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self if self.scope.is_at_least_zero(self.polynomial, self.value) else -self

    def __rshift__(self: Any, bits: int) -> Any:
        return self // (1 << int(bits))

    def bit_length(self) -> int:
        bits, size = self.value.bit_length(), abs(self)
        assume((1 << bits) // 2 <= size < 1 << bits)
        return bits


def assume(comparison: bool) -> None:
    """Takes a comparison that is true for now, and that is made only for the guard which it leaves."""
    assert comparison


def symbol(scope: Scope, value: int) -> Any:
    """A new symbol, which has this value for now."""
    return Extent(scope, scope.variable(value), value)


def _of(scope: Scope, polynomial: Polynomial, value: int) -> Any:
    return Extent(scope, polynomial, value) if any(polynomial) else value


def simplest(number: Extent) -> Any:
    """An equal extent, without the symbols that are known to equal something else. It may be a plain number."""
    return _of(number.scope, number.scope.reduced(number.polynomial), number.value)


def _sum(scope: Scope, p: Polynomial, a: int, q: Polynomial, b: int) -> Any:
    return _of(scope, add(p, q), a + b)


def _difference(scope: Scope, p: Polynomial, a: int, q: Polynomial, b: int) -> Any:
    return _of(scope, add(p, q, -1), a - b)


def _product(scope: Scope, p: Polynomial, a: int, q: Polynomial, b: int) -> Any:
    return _of(scope, polynomials.multiply(p, q), a * b)


def _quotient(scope: Scope, p: Polynomial, a: int, q: Polynomial, b: int) -> Any:
    value = a // b
    if scope.is_at_least_zero(add({}, q, -1), -b):
        p, q = add({}, p, -1), add({}, q, -1)
        scope.is_zero(q, -b)
    return _of(scope, scope.quotient(p, q), value)


def _both(scope: Scope, p: Polynomial, a: int, q: Polynomial, b: int) -> Any:
    quotient = _quotient(scope, p, a, q, b)
    return quotient, _of(scope, p, a) - quotient * _of(scope, q, b)


def _masked(scope: Scope, p: Polynomial, a: int, q: Polynomial, b: int) -> Any:
    """`a & b`, which rounds down if `b` is a power of two with a minus sign."""
    left, mask = _of(scope, p, a), int(_of(scope, q, b))
    return left // -mask * -mask if mask < 0 and (-mask).bit_count() == 1 else int(left) & mask


def _is_at_least(scope: Scope, p: Polynomial, a: int, q: Polynomial, b: int) -> bool:
    return scope.is_at_least_zero(add(p, q, -1), a - b)


def _is_at_most(scope: Scope, p: Polynomial, a: int, q: Polynomial, b: int) -> bool:
    return _is_at_least(scope, q, b, p, a)


def _is_equal(scope: Scope, p: Polynomial, a: int, q: Polynomial, b: int) -> bool:
    if scope.is_closed and any(p) and any(q):  # a cache compares its old keys as it drops one
        return p == q
    return p is q or scope.is_zero(add(p, q, -1), a - b)


_OPERATIONS: dict[str, Callable[..., Any] | None] = {
    **{"add": _sum, "sub": _difference, "mul": _product, "floordiv": _quotient, "divmod": _both},
    "mod": lambda *operands: _both(*operands)[1],
    "and": _masked,
    **dict.fromkeys(("truediv", "pow", "lshift", "or", "xor")),
}
_COMPARISONS: dict[str, Callable[..., bool]] = {
    "eq": _is_equal,
    "ne": lambda *operands: not _is_equal(*operands),
    "ge": _is_at_least,
    "lt": lambda *operands: not _is_at_least(*operands),
    "le": _is_at_most,
    "gt": lambda *operands: not _is_at_most(*operands),
}


def _method(name: str, operation: Callable[..., Any] | None, is_reflected: bool = False) -> Callable[..., Any]:
    """A binary operator. Without an `operation`, or beside a float, it pins the extent."""
    plain = divmod if name == "divmod" else getattr(operator, f"__{name}__")

    def method(self: Extent, other: Any) -> Any:
        kind = type(other)
        if operation and kind is Extent:
            assert other.scope is self.scope, "extents of two scopes have met"
            q, b = other.polynomial, other.value
        elif operation and (kind is int or kind is bool):
            q, b = constant(other), int(other)
        elif kind is float and name in _COMPARISONS and math.isinf(other):
            return plain(self.value, other)
        elif kind is Extent or issubclass(kind, int | float | np.number):
            return plain(other, int(self)) if is_reflected else plain(int(self), other)
        else:
            return NotImplemented
        if is_reflected:
            return operation(self.scope, q, b, self.polynomial, self.value)
        return operation(self.scope, self.polynomial, self.value, q, b)

    return method


for _name, _operation in (_OPERATIONS | _COMPARISONS).items():
    setattr(Extent, f"__{_name}__", _method(_name, _operation))
for _name, _operation in _OPERATIONS.items():
    setattr(Extent, f"__r{_name}__", _method(_name, _operation, is_reflected=True))


def _parts(value: Any) -> tuple[Any, ...] | None:
    """What a container, a slice or a record holds, or None for a leaf."""
    kind = type(value)
    if issubclass(kind, tuple) or kind is list:
        return tuple(value)
    if kind is dict:
        return tuple(value.values())
    if kind is slice:
        return value.start, value.stop, value.step
    if kind is not Extent and (options := getattr(kind, "__dataclass_params__", None)) and options.eq:
        return tuple([getattr(value, field.name) for field in dataclasses.fields(value)])
    return None


def leaves(tree: object, kind: type[Tree]) -> Iterator[Tree]:
    """All of one type in some nested containers and records, such as a graph or a program."""
    stack = [tree]
    while stack:
        if type(value := stack.pop()) is kind:
            yield value
        elif type(value) is not int:
            stack += _parts(value) or ()


def replaced(tree: Any, replace: Callable[[Any], object], kind: type = Extent) -> Any:
    """The tree, with each leaf of one type replaced. It is the same object if it has none."""
    own: Any = type(tree)
    if own is kind:
        return replace(tree)
    if own is int or (parts := _parts(tree)) is None:
        return tree
    new = [part if type(part) is int else replaced(part, replace, kind) for part in parts]
    if all(map(operator.is_, new, parts)):
        return tree
    if own is dict:
        return own(zip(tree, new, strict=True))
    return own(new) if own is tuple or own is list else own(*new)


def is_symbolic(tree: object) -> bool:
    return next(leaves(tree, Extent), None) is not None


def present(tree: Tree) -> Tree:
    """The tree as it is at the present sizes. That leaves no guard, so it is for what no other size inherits."""
    return tree if type(tree) is int else replaced(tree, operator.attrgetter("value"))


def pinned(tree: Tree) -> Tree:
    """The tree as it is at the present sizes, under guards."""
    return replaced(tree, int)


def source(tree: Any, name: Callable[[int], str]) -> str:
    """A Python expression for an extent, or for nested tuples of them, given the name of each symbol."""
    if type(tree) is not Extent:
        return f"({''.join(f'{source(part, name)}, ' for part in tree)})" if isinstance(tree, tuple) else f"{tree:d}"
    quotients = tree.scope.quotients

    def variable(number: int) -> str:
        if number not in quotients:
            return name(number)
        return "(({}) // ({}))".format(*(polynomials.source(p, variable) for p in quotients[number]))

    return polynomials.source(tree.polynomial, variable)


def as_function(tree: object, symbols: int) -> Callable[..., Any]:
    """The function from the values of a scope's first symbols to those of an extent, or of nested tuples of them."""
    return eval(f"lambda {', '.join(f's{number}' for number in range(symbols))}: {source(tree, 's{}'.format)}")

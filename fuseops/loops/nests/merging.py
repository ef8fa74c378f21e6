"""Joins the values that a variable has on different paths, or in different lanes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from fuseops.loops.emit.arrays import vectors
from fuseops.loops.emit.arrays.terms import dtype_of, is_vector
from fuseops.loops.emit.values import Capture, Choice, Compound, Item, NotCompiled, Number, Static, View, mapped
from fuseops.loops.nests.site import NestSite
from fuseops.scalar.value import Value


class Mixed(NamedTuple):
    """A number whose type is known only at run time. Just one of the conditions holds in each active lane."""

    options: tuple[tuple[Value, Number], ...]


Held: TypeAlias = Item | Mixed
Combine: TypeAlias = Callable[[Value | None, Value | None], Value]
"""One side is None if it has no such part."""


def zipped(site: NestSite, a: Held | None, b: Held | None, combine: Combine) -> Held:
    """An item of a type that has room for both, whose Values are made from theirs."""
    if type(a) is type(b) and type(a) in (Static, Capture) and a == b:
        assert a
        return a
    a, b = (site.open(each) if type(each) is Capture else each for each in (a, b))
    kinds = {Number if type(each) is Mixed else type(each) for each in (a, b) if each is not None}

    def part(x: Any, y: Any, as_value: Callable[[Any], Value]) -> Any:
        """An extent or a flag stays part of the type if both sides agree on it."""
        if not isinstance(x, Value) and not isinstance(y, Value) and (x is None or y is None or x == y):
            return y if x is None else x
        return combine(*(None if each is None else as_value(each) for each in (x, y)))

    if kinds == {Number}:
        first, second, options = _by_type(site, a), _by_type(site, b), []
        for key in (keys := sorted(first.keys() | second.keys())):
            sides = [each.get(key, (False if each else None, (None, None))) for each in (first, second)]
            (x_when, (x, x_is_python)), (y_when, (y, y_is_python)) = sides
            when = site.truth(len(keys) == 1 or part(x_when, y_when, site.truth))
            options.append((when, Number(combine(x, y), part(x_is_python, y_is_python, site.truth))))
        return Mixed(tuple(options)) if len(options) > 1 else options[0][1]
    if a is None or b is None:
        only = a or b
        assert only
        found = mapped(only, Value, lambda value: combine(*((None, value) if a is None else (value, None))))
        return mapped(found, View, site.own)
    if type(a) is Compound and type(b) is Compound and is_vector(a) and is_vector(b) and a.maker != b.maker:
        if dtype_of(a) != dtype_of(b):
            raise NotCompiled("a vector has different dtypes on different paths")
        site.aliased |= {a.maker, b.maker}
        b = b._replace(maker=a.maker)
    if type(a) is Compound and type(b) is Compound and a.maker == b.maker and len(a.parts) == len(b.parts):
        parts: Any = (zipped(site, x, y, combine) for x, y in zip(a.parts, b.parts, strict=True))
        return Compound(a.maker, tuple(parts))
    if type(a) is View and type(b) is View and _are_alike(a, b):
        shape, strides = (
            tuple(part(x, y, site.code.word) for x, y in zip(*pair, strict=True))
            for pair in ((a.shape, b.shape), (a.strides, b.strides))
        )
        data, owner = combine(a.data, b.data), part(a.owner, b.owner, site.code.word)
        return site.own(View(a.dtype, data, shape, strides, owner, False, a.is_ordered and b.is_ordered, True))
    raise NotCompiled("a variable holds different things on different paths")


def _are_alike(a: View, b: View) -> bool:
    """An array from outside the nest must stay apart from all others, so that each access to it is known."""
    return (a.dtype, len(a.shape), type(a.owner), type(b.owner)) == (b.dtype, len(b.shape), Value, Value)


def _by_type(site: NestSite, item: Held | None) -> dict[tuple[str, bool], tuple[Any, Any]]:
    options: Any = () if item is None else item.options if type(item) is Mixed else [(True, item)]
    return {(number.value.dtype.str, site.merges or number.is_python): (when, number) for when, number in options}


def blended(site: NestSite, condition: Value, if_true: Held | Choice, if_false: Held | Choice | None) -> Held:
    def pick(x: Value | None, y: Value | None) -> Value:
        if x is None or y is None or x.ir is y.ir:
            return next(each for each in (x, y) if each is not None)
        return condition.choose(x, y)

    return zipped(site, flattened(site, if_true), None if if_false is None else flattened(site, if_false), pick)


def flattened(site: NestSite, item: Held | Choice) -> Held:
    return blended(site, *item) if isinstance(item, Choice) else item


def wider(x: Value | None, y: Value | None) -> Value:
    return max((each for each in (x, y) if each is not None), key=lambda value: value.lanes)


def type_in_lanes(item: Held) -> object:
    return mapped(vectors.renumbered(item), Value, lambda value: (value.dtype, value.lanes))

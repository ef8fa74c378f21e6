"""The functions of Python and NumPy that compile in a loop. Each rule takes the site and the arguments."""

from __future__ import annotations

import collections
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.arrays import formulas, vectors, views
from fuseops.loops.emit.arrays.formulas import Array, is_array, shape_of
from fuseops.loops.emit.arrays.terms import is_ordered
from fuseops.loops.emit.python import containers, deques, sequences, strings
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import (
    FLOAT,
    INT,
    NONE,
    SHORT,
    Choice,
    Compound,
    Extent,
    Item,
    NotCompiled,
    Number,
    Static,
    describe,
)
from fuseops.loops.front.instructions import pack
from fuseops.scalar.op import COMPLEX_DTYPES, DTYPES, ScalarOp
from fuseops.scalar.table import UFUNCS, WHERE
from fuseops.scalar.value import BOOL, DType, Value, intrinsic

Rule: TypeAlias = Callable[..., Item | Choice]
"""Its arguments have been opened."""

LOOP_DTYPES = (DTYPES | COMPLEX_DTYPES) - {np.dtype(np.float16)}

_DTYPE_NAMES = {name: dtype for dtype in LOOP_DTYPES for name in (dtype.name, dtype.str[1:])}
_DTYPE_NAMES |= {kind.__name__: np.dtype(kind) for kind in (int, float, complex)}

FUNCTIONS: dict[object, Rule] = {}


def number(item: Item) -> Number:
    """A real one."""
    arithmetic.require_cast((found := scalar(item)).value.dtype, FLOAT)
    return found


def scalar(item: Item) -> Number:
    """A real or a complex number."""
    if type(item) is not Number:
        raise NotCompiled(f"it uses {'an array' if is_array(item) else describe(item)} where a number is needed")
    return item


def array(item: Item) -> Array:
    if not is_array(item):
        raise NotCompiled(f"it uses {describe(item)} where an array is needed")
    assert isinstance(item, Array)
    return item


def apply_op(op: ScalarOp, numpy: Callable[..., object], site: Site, /, *args: Item) -> Item:
    if any(map(is_array, args)):
        return formulas.apply(site, op, numpy, args)
    return arithmetic.apply_ufunc(site, op, list(map(scalar, args)))


def ufunc_rule(ufunc: np.ufunc, op: ScalarOp) -> Rule:
    if ufunc.nin == 1:
        return lambda site, x, /: apply_op(op, ufunc, site, x)
    return lambda site, a, b, /: apply_op(op, ufunc, site, a, b)


FUNCTIONS |= {ufunc: ufunc_rule(ufunc, ops[0]) for ufunc, ops in UFUNCS.items() if len(ops) == 1}
FUNCTIONS[np.where] = lambda site, mask, a, b, /: formulas.apply(site, WHERE, np.where, [array(mask), a, b])


# Conversions


def truth(item: Item) -> Value | bool:
    if type(item) is Static and (item.value is None or type(item.value) is str):
        return bool(item.value)
    if type(item) is Compound and strings.is_varying(item):
        return item.maker is chr or scalar(item.parts[2]).value > 0
    value = scalar(item).value
    return value.astype(BOOL) if value.literal is None else bool(value.literal)


def _whole(rounding: str, site: Site, x: Item, /) -> Number:
    """A Python int, from a float by one of LLVM's roundings."""
    value = number(x).value
    if rounding != "trunc" and (value.dtype == BOOL or (value.bits == 64 and value.dtype.kind != "f")):
        site.require(value.dtype != BOOL and abs(value.astype(FLOAT)) < 2**53)  # NumPy's go by way of a float
    value = intrinsic(rounding, value) if value.dtype.kind == "f" and rounding != "trunc" else value
    site.require(value.dtype == BOOL or arithmetic.fits(value, INT))
    return Number(value.astype(INT), True)


def _scalar_type(dtype: DType, site: Site, x: Item, /) -> Item:
    x = scalar(x)
    if dtype.kind in "iu" and x.value.dtype.kind in "iu":  # only a Python int has to fit
        site.require(arithmetic.fits(x.value, dtype), x.is_python)
        return Number(arithmetic.converted(x, dtype), False)
    return Number(arithmetic.stored(site, x, dtype), False)


def _float(site: Site, x: Item, /) -> Number:
    if type(x) is Static and type(x.value) is str and x.value.lower() in ("inf", "+inf", "-inf", "infinity", "nan"):
        return Number(site.code.constant(float(x.value), FLOAT), True)
    return Number(real(x), True)


def real(item: Item) -> Value:
    return arithmetic.converted(number(item), FLOAT)


FUNCTIONS |= {dtype.type: functools.partial(_scalar_type, dtype) for dtype in LOOP_DTYPES}
FUNCTIONS |= {
    int: functools.partial(_whole, "trunc"),
    round: functools.partial(_whole, "rint"),
    math.floor: functools.partial(_whole, "floor"),
    math.ceil: functools.partial(_whole, "ceil"),
    float: _float,
    bool: lambda site, x, /: Number(site.truth(truth(x)), True),
}


# Python's builtins


def _extreme(beats: Callable[..., object], site: Site, /, *args: Item) -> Item | Choice:
    """`min` or `max`, which gives one of its arguments, with that one's type."""
    if len(args) < 2:
        raise NotCompiled("it calls min or max on a sequence")

    def contest(best: Item | Choice, rival: Number) -> Item | Choice:
        if isinstance(best, Choice):  # neither side can bail out differently, since both are emitted before the branch
            return Choice(best.condition, contest(best.if_true, rival), contest(best.if_false, rival))
        wins = arithmetic.apply_operator(site, beats, [rival, number(best)]).value
        return arithmetic.choose(site, wins, rival, best)

    first: Item | Choice = args[0]
    return functools.reduce(contest, map(number, args[1:]), first)


def _length(site: Site, x: Item, /) -> Number:
    if is_array(x):
        return site.integer(shape_of(x)[0])
    if container := containers.find_whole(site, x):
        return site.integer(container.length())
    if held := deques.held_in(site, x):
        return site.integer(held.count)
    if type(x) is Compound and x.maker in sequences.ONE_SHOT:
        raise NotCompiled("it asks for the length of an iterator")
    return site.integer(sequences.length(site, x))


def _enumerate(site: Site, iterable: Item, start: Item | None = None) -> Compound:
    first = site.code.word(0) if start is None else views.index_of(site, start)
    site.require(start is None or abs(first).view("u8") < sequences.MAX_END)
    return Compound(enumerate, (sequences.opened(site, iterable), site.integer(first)))


def _zip(site: Site, first: Item, /, *rest: Item, strict: Item = NONE) -> Compound:
    parts = tuple(sequences.opened(site, each) for each in (first, *rest))
    for part in parts[1:] if truth(strict) is not False else ():
        site.require(sequences.length(site, part) == sequences.length(site, parts[0]), truth(strict))
    return Compound(zip, parts)


def _reversed(site: Site, x: Item, /) -> Compound:
    _length(site, x)
    return Compound(reversed, (sequences.opened(site, x),))


def _slice(site: Site, first: Item, *rest: Item) -> Compound:
    return Compound(slice, (first, *rest, NONE)[:3] if rest else (NONE, first, NONE))


def _range(site: Site, first: Item, stop: Item | None = None, step: Item | None = None, /) -> Compound:
    return sequences.make_range(site, *(each for each in (first, stop, step) if each is not None))


FUNCTIONS |= {
    max: functools.partial(_extreme, operator.gt),
    min: functools.partial(_extreme, operator.lt),
    divmod: lambda site, a, b, /: Compound(
        pack,
        tuple(arithmetic.apply_operator(site, f, [number(a), number(b)]) for f in (operator.floordiv, operator.mod)),
    ),
    len: _length,
    collections.deque: deques.make,
    range: _range,
    slice: lambda site, a, b=None, c=None, /: _slice(site, *(each for each in (a, b, c) if each is not None)),
    enumerate: _enumerate,
    reversed: _reversed,
    zip: _zip,
}


# Arrays


def dtype_from(item: Item) -> DType:
    given: Any = item.value if type(item) is Static else None
    given = _DTYPE_NAMES.get(given, given) if type(given) is str else given
    if not isinstance(given, type | np.dtype) or (dtype := np.dtype(given)) not in LOOP_DTYPES or is_unusual(dtype):
        raise NotCompiled("it makes an array of a dtype that loops do not compute in")
    return dtype


def is_unusual(dtype: DType) -> bool:
    """Whether a dtype has a scalar type of its own, as `longlong` has, although it equals another."""
    return dtype.type is not np.dtype(dtype.str).type


def _new(value: int | None, site: Site, shape: Item, dtype: Item = Static(float)) -> Array:  # noqa: B008
    extents = [views.index_of(site, each) for each in views.items_of(site, shape)]
    if not extents:
        raise NotCompiled("it makes an array with no axes")
    for extent in extents:
        site.require((extent.literal or 0) > 0 or extent >= 0)
    known = [int(x.literal or 0) for x in extents]
    own = [1 if count == 1 else x for count, x in zip(known, extents, strict=True)]
    return _filled(site, dtype_from(dtype), [*own[:-1], known[-1] if known[-1] in SHORT else own[-1]], value)


def _new_like(value: int | None, site: Site, a: Item, /, dtype: Item | None = None) -> Array:
    if not is_ordered(array(a)):
        raise NotCompiled("it makes an array from one that is not in C order")
    return _filled(site, formulas.dtype_of(a) if dtype is None else dtype_from(dtype), shape_of(a), value)


def _filled(site: Site, dtype: DType, shape: Sequence[Extent], value: int | None) -> Array:
    element = site.code.constant(value or 0, dtype)
    if count := vectors.length_of(tuple(shape)):
        return vectors.new(site, [element] * count)
    view = site.allocate(dtype, shape, is_queued=True)
    if value is not None:
        formulas.fill_soon(site, view, Number(element, False))
    return view


for _name, _value in (("empty", None), ("zeros", 0), ("ones", 1)):
    FUNCTIONS[getattr(np, _name)] = functools.partial(_new, _value)
    FUNCTIONS[getattr(np, f"{_name}_like")] = functools.partial(_new_like, _value)

"""The rules of operators, of the builtins that take sequences, and of `np.array` and Numba's functions."""

from __future__ import annotations

import dataclasses
import functools
import heapq
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.arrays import formulas
from fuseops.loops.emit.arrays.formulas import is_array
from fuseops.loops.emit.python import containers, lists, sequences, strings
from fuseops.loops.emit.rules import functions
from fuseops.loops.emit.rules.functions import FUNCTIONS, Rule, scalar
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import (
    COMPLEX,
    FLOAT,
    INT,
    NONE,
    Capture,
    Choice,
    Compound,
    Item,
    NotCompiled,
    Number,
    Path,
    Static,
    describe,
)
from fuseops.loops.front.instructions import (
    pack,
)
from fuseops.scalar.value import BOOL


def operate(function: Callable[..., object], site: Site, /, *args: Item) -> Item:
    if function is operator.mod and type(args[0]) is Static and type(args[0].value) is str:
        return Compound(function, args)
    if any(map(is_array, args)):
        return formulas.apply(site, arithmetic.OPERATORS[function], function, args)
    options = [arg.value for arg in args if type(arg) is Static and (arg.value is None or type(arg.value) is str)]
    if function in (operator.eq, operator.ne) and len(options) == 2:
        return flag(site, bool(function(*options)))
    return arithmetic.apply_operator(site, function, list(map(scalar, args)))


def compare(function: Callable[..., object], site: Site, a: Item, b: Item) -> Item | Choice:
    if function in (operator.eq, operator.ne) and (are_equal := _are_equal(site, a, b)) is not None:
        return flag(site, are_equal is (function is operator.eq))
    if strings.is_varying(a) or strings.is_varying(b):
        return strings.compare(site, function, a, b)
    return (
        _compare_tuples(function, site, a, b)
        if lists.is_tuple(a) and lists.is_tuple(b)
        else operate(function, site, a, b)
    )


def _are_equal(site: Site, a: Item, b: Item) -> bool | None:
    """For the members of an enum and for dtypes."""
    if type(a) is Capture and type(b) is Capture:
        return site.ask(a.path, "equals", b.path)
    if type(a) is Static and type(b) is Static and isinstance(a.value, np.dtype):
        return bool(a.value == b.value)
    return None


def _compare_tuples(function: Callable[..., object], site: Site, a: Any, b: Any) -> Item | Choice:
    """The first items that differ decide, or else the lengths. NumPy's numbers give NumPy's bool, except to `==`."""
    result: Item | Choice = flag(site, bool(function(len(a.parts), len(b.parts))))
    for pair in reversed([list(map(site.open, each)) for each in zip(a.parts, b.parts, strict=False)]):
        if not (all(map(lists.is_tuple, pair)) or all(map(strings.is_string, pair))):
            first, second = (functions.number(each).value for each in pair)
            site.require((first == first) | (second == second))  # a NaN equals itself by identity
        are_equal, own = (compare(each, site, *pair) for each in (operator.eq, function))
        assert type(are_equal) is Number
        if function in (operator.eq, operator.ne):
            own = flag(site, function is operator.ne)
        result = arithmetic.choose(site, are_equal.value, result, own)
    return result


def contains(site: Site, items: Item, wanted: Item) -> Number:
    """`in`, where it has no idiom."""
    if container := containers.find_whole(site, items):
        return Number(container.contains(wanted), True)
    if strings.is_string(items) and (found := strings.contains(site, items, wanted)):
        return found
    raise NotCompiled(f"it looks for {describe(wanted)} in {describe(items)}")


def flag(site: Site, value: bool) -> Number:
    return Number(site.code.constant(value, BOOL), True)


def chain(site: Site, *groups: Item) -> Compound:
    opened = [sequences.spread(site, each) for each in groups]
    if not all(map(lists.is_tuple, opened)):
        raise NotCompiled("it uses `*` on something other than a tuple or a short list")
    return Compound(pack, tuple(part for each in opened for part in each.parts))  # type: ignore[union-attr]


def text(maker: Callable[..., object], site: Site, *parts: Item) -> Compound:
    return Compound(maker, parts)


def add_to_sum(site: Site, total: Item, item: Item) -> Item:
    if (
        sys.version_info >= (3, 12)
        and type(item) is Number
        and item.value.dtype in (FLOAT, COMPLEX)
        and item.is_python is not False
    ):
        if item.is_python is not True:
            raise arithmetic.NeedsStaticKinds
        raise NotCompiled("it calls sum on Python's floats, whose rounding errors that makes up for")
    return operate(operator.add, site, total, item)


def _of_numbers(function: Callable[..., Any], site: Site, /, *args: Item) -> Item | Choice:
    """`sum`, `min` or `max`. A sequence that is not held as its numbers has an idiom."""
    if len(args) != 1 and function is not sum:
        return FUNCTIONS[function](site, *args)
    if len(args) != 1 or not (numbers := lists.numbers_of(site, args[0])):
        raise NotCompiled(f"it calls {function.__name__} with arguments that do not compile")
    if function is sum:
        zero: Item = site.integer(0)
        return functools.reduce(functools.partial(add_to_sum, site), numbers, zero)
    return FUNCTIONS[function](site, *numbers) if len(numbers) > 1 else numbers[0]


def _array(copies: bool, site: Site, a: Item, /, dtype: Item = NONE) -> Item:
    wanted = None if dtype == NONE else functions.dtype_from(dtype)
    if not is_array(a):
        if type(a) is Number:
            raise NotCompiled("it makes an array with no axes")
        return lists.as_array(site, a, wanted)
    if wanted is not None and wanted != formulas.dtype_of(a):
        return formulas.cast(site, a, wanted)
    return formulas.copied(site, functions.array(a)) if copies else a


def _only_as_idiom(site: Site) -> Item:
    raise NotCompiled("it calls a builtin with arguments that do not compile")


def call_numba(site: Site, path: Path, numbers: list[Number]) -> Number:
    """Numba's own code is linked in. It gives a Python number."""
    if (found := site.ask(path, "ops", tuple(each.value.dtype for each in numbers))) is None:
        raise NotCompiled("it calls a Numba function that is not one of numbers alone, in exact arithmetic")
    op, raises = found
    inputs, output = op.signature([each.value.dtype for each in numbers])
    values = list(map(arithmetic.converted, numbers, inputs))
    site.require(raises is None or ~raises.emit(values, BOOL))
    result = op.emit(values, output)
    site.require(output.kind not in "iu" or arithmetic.fits(result, INT))
    return Number(result.astype({"b": BOOL, "f": FLOAT}.get(output.kind, INT)), True)


FOLDS = (sum, min, max, any, all)
RULES: dict[int, Rule] = {id(each): functools.partial(_of_numbers, each) for each in FOLDS[:3]}
RULES |= dict.fromkeys(map(id, (any, all, list, sorted, heapq.heappush, heapq.heappop)), _only_as_idiom)
RULES |= dict.fromkeys(map(id, (dict, dataclasses.replace, np.errstate, np.r_)), _only_as_idiom)
RULES |= {id(np.array): functools.partial(_array, True), id(np.asarray): functools.partial(_array, False)}
RULES[id(super)] = lambda site, kind, instance, /: Compound(super, (kind, instance))
RULES[id(abs)] = lambda site, x, /: operate(abs, site, x)
"""By the ids of their functions."""

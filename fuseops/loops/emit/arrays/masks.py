"""The elements that a mask picks. Within a statement they stay where they are, and work on them is done on all."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.arrays import formulas, reductions, views
from fuseops.loops.emit.arrays.terms import dtype_of, is_array, is_picked, pick, shape_of
from fuseops.loops.emit.outlines import Numbering
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import FLOAT, INT, Compound, Item, Number, Static, View
from fuseops.proxies.operators import BINARY, IN_PLACE
from fuseops.scalar.complex.table import PAIR
from fuseops.scalar.table import OPS, UFUNCS, WHERE
from fuseops.scalar.value import BOOL, Value

_UPDATES = {function: BINARY[name] for name, function in IN_PLACE.items() if name != "matmul"}
_TOTALS = {"sum": "sum", "mean": "mean", np.sum: "sum", np.mean: "mean"}

Perform = Callable[[Any, Sequence[Item]], Any]


def is_mask_of(array: Item, key: Item) -> bool:
    if not is_array(key) or dtype_of(key) != BOOL:
        return False
    return list(map(views.is_one, shape_of(array))) == list(map(views.is_one, shape_of(key)))


def picked(site: Site, array: View, mask: Item) -> Compound:
    formulas.require_fit(site, shape_of(mask), array.shape)
    return Compound(pick, (array, formulas.operand(mask)))


def rows_at(site: Site, array: View, key: Item) -> View | None:
    """`array[key]`, if the key is a mask or a vector of indices for the first axis."""
    if len(shape_of(key)) != 1 or not np.can_cast(dtype_of(key), INT):
        return None
    code, picks, count = site.code, formulas.as_view(site, key), site.code.word(shape_of(key)[0])
    if is_mask := picks.dtype == BOOL:
        site.require(count == array.shape[0])
        count = reductions.reduce(site, np.add, picks).value
    result, done = site.allocate(array.dtype, [count, *array.shape[1:]]), code.variable(0)
    site.note_sweep(len(array.shape), views.size_of(site, result.shape) + picks.shape[0])

    def row(view: View, index: Value) -> View:
        return view._replace(data=view.data + index * view.strides[0], shape=view.shape[1:], strides=view.strides[1:])

    with code.count(0, picks.shape[0]) as number:
        pick = code.load(picks.data, number * picks.strides[0], picks.dtype)
        with code.when(site.truth(not is_mask or pick)):
            source = number if is_mask else views.position(site, pick.astype(INT), array.shape[0])
            formulas.fill(site, row(result, done.value), row(array, source))
            done.value += 1
    return result


def assigned(site: Site, target: View, mask: Item, value: Item) -> Item | None:
    """What an array holds after `target[mask] = value`, if that is a number or was picked by the same mask."""
    if type(value) is Number:
        value = Number(arithmetic.stored(site, value, target.dtype), False)
    elif type(value) is Compound and is_picked(value) and _are_one([mask, value.parts[1]]):
        if not np.can_cast(dtype_of(value.parts[0]), target.dtype, "same_kind"):
            return None
        value = formulas.cast(site, value.parts[0], target.dtype)
    else:
        return None
    return formulas.apply(site, WHERE, np.where, [mask, value, target])


def _are_one(masks: Sequence[Item]) -> bool:
    numbering = Numbering()
    return len({numbering.of(formulas.operand(mask)) for mask in masks}) == 1


def operate(site: Site, function: Any, args: Sequence[Item], perform: Perform) -> Item | None:
    """An operation with no keywords on picked elements, or None if they have to be gathered for it."""
    callee, operands = (args[0], args[1:]) if function is operator.call else (None, args)
    match callee:
        case Compound(maker, (receiver, Static(name))) if maker is getattr and is_picked(receiver):
            return _total(site, _TOTALS[name], receiver) if not operands else None
        case Static(value) if len(operands) == 1 and (value is np.sum or value is np.mean):
            return _total(site, _TOTALS[value], operands[0])
    if function is getattr and type(args[1]) is Static and args[1].value in _TOTALS:
        return Compound(getattr, tuple(args))
    ufunc = callee.value if type(callee) is Static else None
    is_ufunc = (
        type(ufunc) is np.ufunc and len(UFUNCS.get(ufunc, ())) == 1 and ufunc.nin == len(operands)
    ) or ufunc is abs
    picks = [each for each in operands if type(each) is Compound and is_picked(each)]
    if not (is_ufunc or function in arithmetic.OPERATORS or function in _UPDATES) or not picks:
        return None
    if any(type(each) is not Number and not is_picked(each) for each in operands) or not _are_one(
        [x.parts[1] for x in picks]
    ):
        return None
    wholes = [each.parts[0] if type(each) is Compound else each for each in operands]
    result = perform(_UPDATES.get(function, function), [callee, *wholes] if callee else wholes)
    if function in _UPDATES and is_picked(args[0]):
        if not np.can_cast(dtype_of(result), dtype_of(wholes[0]), "same_kind"):
            return None
        result = formulas.cast(site, result, dtype_of(wholes[0]))
    return Compound(pick, (formulas.operand(result), picks[0].parts[1]))


def _total(site: Site, name: str, item: Any) -> Item:
    values, mask = item.parts
    zero = Number(site.code.constant(0, dtype_of(values)), False)
    terms = formulas.apply(site, WHERE, np.where, [mask, values, zero])
    if name == "sum":
        return reductions.reduce(site, np.add, terms)
    if (dtype := np.result_type(dtype_of(values), 1.0)).kind == "c":
        total, count = (reductions.reduce(site, np.add, each).value for each in (terms, mask))
    else:  # one sweep does both, as the parts of a complex number
        both = formulas.apply(site, PAIR, PAIR.numpy, [formulas.cast(site, each, FLOAT) for each in (terms, mask)])
        total, count = reductions.reduce(site, np.add, both).value.parts
    site.require(count > 0)
    mean = arithmetic.apply_ufunc(site, OPS["divide"], [Number(total, False), Number(count, False)])
    return Number(mean.value.astype(dtype), False)


def is_picked_method(args: Sequence[Item]) -> bool:
    return bool(args) and type(args[0]) is Compound and args[0].maker is getattr and is_picked(args[0].parts[0])


def gathered(site: Site, item: Item) -> Item:
    if type(item) is Compound and is_picked_method([item]):
        return item._replace(parts=(formulas.as_view(site, item.parts[0]), item.parts[1]))
    return formulas.as_view(site, item) if is_picked(item) else item

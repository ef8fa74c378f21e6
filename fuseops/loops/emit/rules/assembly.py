"""NumPy's functions that put a new array together from parts, or fill one, in a loop."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

from fuseops.loops.emit import arithmetic, indexing
from fuseops.loops.emit.arrays import formulas, statements, sweeps, vectors, views
from fuseops.loops.emit.arrays.positions import Place
from fuseops.loops.emit.arrays.terms import Array, Shape, dtype_of, is_array, is_ordered, shape_of
from fuseops.loops.emit.python import lists
from fuseops.loops.emit.rules import functions
from fuseops.loops.emit.rules.arguments import axis_among, axis_of, coerced, constant, is_none, option, ufunc_of
from fuseops.loops.emit.rules.functions import Rule, array, number, scalar
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import FLOAT, INT, NONE, SHORT, Compound, Extent, Item, NotCompiled, Number, Static, View
from fuseops.loops.front.instructions import pack
from fuseops.scalar.value import DType, Value, larger, smaller

_MAX_WIDTH, _CONSTANT = 1 << 31, Static("constant")


def _parts(site: Site, sequence: Item) -> Sequence[Item]:
    parts = lists.items_of(site, sequence) if lists.is_list(site, sequence) else views.items_of(site, sequence)
    if not parts or parts[0] is sequence:
        raise NotCompiled("it joins something other than a few arrays")
    return list(map(site.open, parts))


def _new(site: Site, parts: Sequence[Item], shape: Sequence[Extent]) -> View:
    """An array for some parts. Its extents are part of its type where an argument's would be."""
    dtype = np.result_type(*map(dtype_of, parts))
    if not all(map(is_ordered, parts)):
        raise NotCompiled("it makes an array from one that is not in C order")
    known = [type(x) is int and (x == 1 or (axis == len(shape) and x in SHORT)) for axis, x in enumerate(shape, 1)]
    own = [x if is_known else site.code.word(x) for x, is_known in zip(shape, known, strict=True)]
    return site.allocate(dtype, own, is_queued=True)


def _require_alike(site: Site, shapes: Sequence[Shape]) -> None:
    if len(set(map(len, shapes))) > 1:
        raise NotCompiled("it joins arrays with different numbers of axes")
    for shape in shapes[1:]:
        for extent, wanted in zip(shape, shapes[0], strict=True):
            site.require(extent is wanted or site.code.word(extent) == wanted)


def _joined(site: Site, parts: Sequence[Item], axis: int) -> View:
    """Along an axis that each has. A number is a vector of one element."""
    shapes = [shape_of(each) or (1,) for each in parts]
    _require_alike(site, [(*shape[:axis], 1, *shape[axis + 1 :]) for shape in shapes])
    shape = list(shapes[0])
    shape[axis] = functools.reduce(operator.add, [each[axis] for each in shapes])
    result, start = _new(site, parts, shape), site.code.word(0)
    for each, own in zip(parts, shapes, strict=True):
        formulas.fill_soon(site, views.part(result, axis, start, own[axis]), each)
        start += own[axis]
    return result


def _concatenate(site: Site, arrays: Item, /, axis: Item | None = None) -> View:
    parts = [coerced(site, each) for each in _parts(site, arrays)]
    if len({len(shape_of(each)) for each in parts}) > 1:
        raise NotCompiled("it joins arrays with different numbers of axes")
    return _joined(site, parts, 0 if axis is None else axis_of(parts[0], axis))


def _flat(site: Site, parts: Sequence[Item]) -> View:
    parts = [each if type(each) is Number else coerced(site, each) for each in parts]
    if any(len(shape_of(each)) > 1 for each in parts):
        raise NotCompiled("it joins matrices end to end")
    return _joined(site, parts, 0)


def _side_by_side(site: Site, arrays: Item, /) -> View:
    parts = _parts(site, arrays)
    return _joined(site, parts, 1) if all(len(shape_of(each)) > 1 for each in parts) else _flat(site, parts)


def _stacked(site: Site, parts: Sequence[Array], axis: int) -> View:
    _require_alike(site, shapes := list(map(shape_of, parts)))
    result = _new(site, parts, [*shapes[0][:axis], len(parts), *shapes[0][axis:]])
    strides = (*result.strides[:axis], *result.strides[axis + 1 :])
    for index, each in enumerate(parts):
        formulas.fill_soon(site, views.part(result, axis, index, 1)._replace(shape=shapes[0], strides=strides), each)
    return result


def _is_long(site: Site, sequence: Item) -> bool:
    return lists.is_list(site, sequence) and lists.items_of(site, sequence) is None


def _stack(site: Site, arrays: Item, /, axis: Item | None = None) -> Array:
    if _is_long(site, arrays) and (axis is None or constant(axis) == 0):
        return lists.as_array(site, arrays)
    if axis is None and {*map(type, _parts(site, arrays))} == {Number}:
        return lists.as_array(site, arrays)
    parts = [coerced(site, each) for each in _parts(site, arrays)]
    return _stacked(site, parts, 0 if axis is None else axis_among(len(shape_of(parts[0])) + 1, axis))


def _stack_vectors(axis: int, site: Site, arrays: Item, /) -> Array:
    if _is_long(site, arrays) and axis == 0 and len(shape_of(rows := lists.as_array(site, arrays))) == 2:
        return rows
    parts = [coerced(site, each) for each in _parts(site, arrays)]
    if {len(shape_of(each)) for each in parts} != {1}:
        raise NotCompiled("it stacks matrices")
    return _stacked(site, parts, axis)


def _widths(site: Site, given: Item, rank: int) -> list[tuple[Value, Value]]:
    """Those before and after each axis."""
    items = views.items_of(site, given)
    kinds = set(map(type, items))
    pairs = [items] * rank if kinds == {Number} else [views.items_of(site, each) for each in items]
    if len(kinds) > 1 or len(pairs) != rank or set(map(len, pairs)) not in ({1}, {2}):
        raise NotCompiled("it pads by widths that do not compile")
    return [(views.index_of(site, pair[0]), views.index_of(site, pair[-1])) for pair in pairs]


def _pad(site: Site, a: Item, /, pad_width: Item, mode: Item = _CONSTANT, *, constant_values: Item = NONE) -> View:
    kind, shape = option(mode, "constant", "edge", "wrap", "reflect", "symmetric"), shape_of(array(a))
    if kind != "constant" and not is_none(constant_values):
        raise NotCompiled("it pads with an option of another mode")
    widths = _widths(site, pad_width, len(shape))
    for pair, extent in zip(widths, shape, strict=True):
        most = _MAX_WIDTH if kind in ("constant", "edge") else extent - (kind == "reflect")
        site.require((smaller(*pair) >= 0) & (larger(*pair) <= most) & (site.code.word(extent) > 0))
    value = site.integer(0) if is_none(constant_values) else scalar(constant_values)
    border = Number(arithmetic.stored(site, value, dtype_of(a)), False)
    nested = [_new(site, [a], [before + x + after for (before, after), x in zip(widths, shape, strict=True)])]
    for axis, extent in enumerate(shape):
        nested.append(views.part(nested[-1], axis, widths[axis][0], extent))
    formulas.fill_soon(site, nested[-1], a)
    for axis in reversed(range(len(shape))):
        (before, after), extent, whole, inside = widths[axis], shape[axis], nested[axis], nested[axis + 1]
        skip = int(kind == "reflect")
        sources: list[tuple[Extent, Extent, int]] = [(before - 1 + skip, before, -1), (extent - 1 - skip, after, -1)]
        if kind == "edge":
            sources = [(0, 1, 1), (extent - 1, 1, 1)]
        elif kind == "wrap":
            sources = [(extent - before, before, 1), (0, after, 1)]
        for start, count, source in ((site.code.word(0), before, sources[0]), (before + extent, after, sources[1])):
            item = border if kind == "constant" else views.part(inside, axis, *source)
            formulas.fill_soon(site, views.part(whole, axis, start, count), item)
    return nested[0]


def _gradient(site: Site, f: Item, /, *spacings: Item, axis: Item = NONE) -> Item:
    view = formulas.as_view(site, f)
    axes = list(range(len(view.shape))) if is_none(axis) else [axis_of(view, axis)]
    steps = list(map(number, spacings or [Number(site.code.constant(1, float), True)]))
    if view.dtype.kind not in "fc" or len(steps) not in (1, len(axes)):
        raise NotCompiled("it takes a gradient of integers, or with spacings that do not compile")

    def along(axis: int, step: Number) -> View:
        site.require((length := site.code.word(view.shape[axis])) > 1)
        result = _new(site, [view], view.shape)
        twice = arithmetic.apply_operator(site, operator.mul, [Number(site.code.constant(2, float), True), step])
        parts: list[tuple[Extent, Extent, Extent, Extent, Number]] = [(1, length - 2, 0, 2, twice), (0, 1, 0, 1, step)]
        for start, count, low, high, divisor in (*parts, (length - 1, 1, length - 2, length - 1, step)):
            rise = ufunc_of(site, np.subtract, *(views.part(view, axis, each, count) for each in (high, low)))
            formulas.fill_soon(site, views.part(result, axis, start, count), ufunc_of(site, np.divide, rise, divisor))
        return result

    found = tuple(map(along, axes, steps * len(axes)))
    return found[0] if len(found) == 1 else Compound(pack, found)


def _triangle(is_upper: bool, site: Site, m: Item, /, k: Item | None = None) -> View:
    if len(shape := shape_of(array(m))) != 2 or not is_ordered(m):
        raise NotCompiled("it takes a triangle of something other than a matrix in C order")
    site.require(abs(offset := site.code.word(0) if k is None else views.index_of(site, k)).view("u8") < _MAX_WIDTH)
    result, zero = formulas.computed(site, array(m)), Number(site.code.constant(0, dtype_of(m)), False)
    with statements.here(site, shape).count(0, shape[0]) as index:
        row = views.without_axis(views.part(result, 0, index, 1), 0)
        edge = smaller(larger(index + offset + (not is_upper), 0), shape[1])
        sweeps.fill(site.code, row, zero, (0, edge) if is_upper else (edge, shape[1]))
    return result


def _filled(site: Site, empty: Item, value: Item) -> Item:
    element = Number(arithmetic.stored(site, scalar(value), dtype_of(empty)), False)
    if type(empty) is Compound:
        return vectors.new(site, [element.value] * len(empty.parts))
    formulas.fill_soon(site, view := formulas.as_view(site, empty), element)
    return view


def _full(site: Site, shape: Item, fill_value: Item, dtype: Item = NONE) -> Item:
    kind: DType = dtype_of(scalar(fill_value)) if is_none(dtype) else functions.dtype_from(dtype)
    return _filled(site, functions.FUNCTIONS[np.empty](site, shape, Static(kind)), fill_value)  # type: ignore[arg-type]


def _full_like(site: Site, a: Item, /, fill_value: Item) -> Item:
    return _filled(site, functions.FUNCTIONS[np.empty_like](site, a), fill_value)  # type: ignore[arg-type]


def arange(site: Site, first: Item, second: Item | None = None, /) -> View:
    if any(dtype_of(each) != INT for each in (first, second or first)):
        raise NotCompiled("it calls arange on other than integers")
    start = site.code.word(0) if second is None else views.index_of(site, first)
    stop = views.index_of(site, second or first)
    site.require((abs(start) < 1 << 62) & (abs(stop) < 1 << 62))
    result = site.allocate(INT, [larger(stop - start, 0)])
    with statements.here(site, result.shape).count(0, result.shape[0]) as index:
        Place([index], 1, None).store(site.code, result, start + index)
    return result


def assign_all(site: Site, target: Item, value: Item, /) -> Item:
    """`target[:] = value`, if NumPy may cast the value to that kind."""
    is_weak = type(value) is Number and value.is_python is True and dtype_of(value) == INT
    if not is_array(target) or not (
        np.can_cast(dtype_of(value), dtype_of(target), "same_kind") or (is_weak and dtype_of(target).kind == "u")
    ):
        raise NotCompiled("it writes to an array of another kind, or to something else")
    return indexing.set_item(site, target, Compound(slice, (NONE,) * 3), value)


def _fill_diagonal(site: Site, a: Item, val: Item) -> Item:
    view = formulas.as_view(site, a)
    if len(view.shape) != 2:
        raise NotCompiled("it fills the diagonal of something other than a matrix")
    return assign_all(site, diagonal(site, view), scalar(val))


def diagonal(site: Site, matrix: View) -> View:
    count = smaller(site.code.word(matrix.shape[0]), matrix.shape[1])
    stride = site.code.word(matrix.strides[0]) + matrix.strides[1]
    return matrix._replace(shape=(count,), strides=(stride,), is_whole=False)


def run_together(site: Site, key: Item) -> View:
    """`np.r_[key]`, for float64 or int64 vectors and numbers."""
    parts = [each if type(each) is Number else coerced(site, each) for each in views.items_of(site, key)]
    if not {*map(dtype_of, parts)} <= {INT, FLOAT}:
        raise NotCompiled("it uses np.r_ with other dtypes")
    return _flat(site, parts)


FUNCTIONS: dict[object, Rule] = {
    np.concatenate: _concatenate,
    np.hstack: _side_by_side,
    np.append: lambda site, arr, values, /: _flat(site, [arr, values]),
    np.stack: _stack,
    np.vstack: functools.partial(_stack_vectors, 0),
    np.column_stack: functools.partial(_stack_vectors, 1),
    np.pad: _pad,
    np.triu: functools.partial(_triangle, True),
    np.tril: functools.partial(_triangle, False),
    np.gradient: _gradient,
    np.full: _full,
    np.full_like: _full_like,
    np.arange: arange,
}

WRITERS: dict[object, Rule] = {np.copyto: assign_all, np.fill_diagonal: _fill_diagonal}
"""These change their first argument."""

METHODS: dict[str, Rule] = {"fill": lambda site, a, value, /: assign_all(site, a, scalar(value))}

"""Fourier transforms in a loop. It calls NumPy's inner loop, on threads if there are many signals."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuseops.codegen.code import Address, Code
from fuseops.cpu.emit import fourier
from fuseops.cpu.runtime import capi
from fuseops.cpu.schedule import tuning
from fuseops.graph.primitives.fourier import INVERSE_NORM, Norm
from fuseops.loops.emit.arrays import formulas, statements, views
from fuseops.loops.emit.arrays.sweeps import Rows
from fuseops.loops.emit.arrays.terms import Shape, dtype_of, is_ordered, shape_of
from fuseops.loops.emit.rules.arguments import axis_of, is_none, option
from fuseops.loops.emit.rules.functions import Rule, array
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import FLOAT, NONE, Compound, Item, NotCompiled, Number, View
from fuseops.loops.front.instructions import pack
from fuseops.scalar.value import BOOL, Value, part_of, select, smaller

COPIES_PER_POINT = 4
"""A point's transform is taken to cost as much as copying so many elements."""


def _as_signals(site: Site, view: View, axis: int) -> View:
    """As bands, signals and points. An array with more than two axes has no gaps."""
    before, after = (views.size_of(site, part) for part in (view.shape[:axis], view.shape[axis + 1 :]))
    shape: Shape
    strides: Shape
    if axis == len(view.shape) - 1:
        shape, strides = (1, before), (0, view.strides[axis - 1])
    else:
        shape, strides = (before if axis else 1, after), (view.strides[axis - 1], view.strides[-1])
    return view._replace(shape=(*shape, view.shape[axis]), strides=(*strides, view.strides[axis]), is_whole=False)


def _groups_of(code: Code, signals: View) -> Value:
    return (code.word(signals.shape[1]) + tuning.SIGNALS_PER_PLAN - 1) // tuning.SIGNALS_PER_PLAN


def _in_groups(code: Code, target: View, item: Any, rows: Rows | None, name: str) -> None:
    """Each of the `rows` is a group of one band's signals."""
    source, factor, length, failed = item.parts
    even, odd = (map(code.word, _loop(name, parity, source)) for parity in range(2))
    loop, data = (select(length.value & 1 == 0, *each) for each in zip(even, odd, strict=True))
    groups = _groups_of(code, target)
    with code.count(*(rows or (0, groups * target.shape[0]))) as group:
        first = group % groups * tuning.SIGNALS_PER_PLAN
        starts = (x.data + group // groups * x.strides[0] + first * x.strides[1] for x in (source, target))
        sides = [
            fourier.Signals(start, x.strides[2], x.strides[1], x.shape[2])
            for start, x in zip(starts, (source, target), strict=True)
        ]
        count = smaller(target.shape[1] - first, tuning.SIGNALS_PER_PLAN)
        fourier.transform(code, (loop, data), factor.value, count, sides[0], sides[1], failed.value)


def _loop(name: str, length: int, source: View) -> list[int]:
    return [each and Address(each) for each in capi.inner_loop(fourier.ufunc_of(name, length), source.dtype)]


def _along(site: Site, name: str, a: Item, n: Item, axis: int, norm: Item) -> View:
    code, real = site.code, part_of(dtype_of(a)) if dtype_of(a).kind in "fc" else FLOAT
    if site.outer or not is_ordered(array(a)) or (name == "rfft" and dtype_of(a).kind == "c"):
        raise NotCompiled("it transforms an array that is not in C order, or of another kind")
    kind: Norm = "backward" if is_none(norm) else option(norm, *INVERSE_NORM)  # type: ignore[assignment]
    spectrum = np.result_type(real, np.complex64)
    a = a if dtype_of(a) == (wanted := real if name == "rfft" else spectrum) else formulas.cast(site, a, wanted)
    is_dense = type(a) is not View or (a.is_whole and isinstance(a.owner, Value))
    source = formulas.as_view(site, a) if is_dense or len(shape_of(a)) < 3 else formulas.computed(site, array(a))
    given = code.word(source.shape[axis])
    length = (2 * (given - 1) if name == "irfft" else given) if is_none(n) else views.index_of(site, n)
    site.require((length > 0) & (views.size_of(site, source.shape) > 0))
    shape = [*source.shape[:axis], length // 2 + 1 if name == "rfft" else length, *source.shape[axis + 1 :]]
    result = site.allocate(real if name == "irfft" else spectrum, shape, is_queued=True)
    factor = fourier.factor_of(INVERSE_NORM[kind] if name[0] == "i" else kind, length.astype(real))
    code.store(failed := code.stack(8), 0, site.truth(False))
    item = Compound(pack, (_as_signals(site, source, axis), *(Number(x, False) for x in (factor, length, failed))))
    groups = _groups_of(code, target := _as_signals(site, result, axis)) * target.shape[0]
    statements.by_rows(
        site, (groups, views.size_of(site, shape) // groups, COPIES_PER_POINT), _in_groups, target, item, name
    )
    site.wait()
    site.require(~code.load(failed, 0, BOOL))
    return result


def _one_axis(name: str, site: Site, a: Item, /, n: Item = NONE, axis: Item | None = None, norm: Item = NONE) -> View:
    return _along(site, name, a, n, len(shape_of(array(a))) - 1 if axis is None else axis_of(a, axis), norm)


def _many_axes(
    name: str, count: int | None, site: Site, a: Item, /, s: Item = NONE, axes: Item | None = None, norm: Item = NONE
) -> Item:
    """The last `count` axes, or all, unless others are given. A real transform is along the last of them."""
    rank = len(shape_of(array(a)))
    usual: Sequence[int] = range(rank - (count or rank), rank)
    chosen = usual if axes is None else [axis_of(a, each) for each in views.items_of(site, axes)]
    lengths = [NONE] * len(chosen) if is_none(s) else views.items_of(site, s)
    is_plain = is_none(s) or ((count or axes is not None) and {*map(type, lengths)} == {Number})
    if not (is_plain and len(lengths) == len(chosen) == len({*chosen}) > 0 and min(chosen) >= 0):
        raise NotCompiled("it transforms along axes that do not compile")
    names = [name.replace("r", "")] * (len(chosen) - 1) + [name]
    for each, length, axis in list(zip(names, lengths, chosen, strict=True))[:: 1 if name == "irfft" else -1]:
        a = _along(site, each, a, length, axis, norm)
    return a


RULES: dict[str, Rule] = {}
"""By the names of their functions, which NumPy and SciPy share."""
for _name in ("fft", "ifft", "rfft", "irfft"):
    RULES[_name] = functools.partial(_one_axis, _name)
    RULES |= {f"{_name}{end}": functools.partial(_many_axes, _name, count) for end, count in (("2", 2), ("n", None))}

FUNCTIONS: dict[object, Rule] = {getattr(np.fft, name): rule for name, rule in RULES.items()}

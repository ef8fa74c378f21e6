"""The draws that pick or shuffle the items of a vector, with NumPy's stream."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from fuseops.loops.emit import indexing
from fuseops.loops.emit.arrays import formulas, statements, vectors, views
from fuseops.loops.emit.arrays.terms import dtype_of
from fuseops.loops.emit.python import texts
from fuseops.loops.emit.rules import assembly, functions
from fuseops.loops.emit.rules.arguments import coerced, constant, is_none
from fuseops.loops.emit.rules.draws import Source
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import FLOAT, INT, NONE, SHORT, Item, NotCompiled, Number, View
from fuseops.scalar.flow import Variable
from fuseops.scalar.memory import search
from fuseops.scalar.value import Value, select


def _vector(site: Site, item: Item) -> View:
    if len((view := formulas.as_view(site, coerced(site, item))).shape) > 1:
        raise NotCompiled("it draws from the rows of a matrix")
    site.wait()
    return view


def _at(site: Site, vector: View, index: Value) -> Value:
    return site.code.load(vector.data, index * vector.strides[0], vector.dtype)


def _by_weights(source: Source, p: Item, count: Value) -> Callable[[], Value]:
    """What draws an index. It looks a uniform number up among the running sums."""
    site, code, weights = source.site, source.site.code, _vector(source.site, p)
    if weights.dtype != FLOAT:
        raise NotCompiled("it chooses with weights that are not float64")
    site.require(count == weights.shape[0])
    sums, total = site.allocate(FLOAT, [count]), Variable(code.constant(0, FLOAT))
    with code.count(0, count) as index:
        site.require((weight := _at(site, weights, index)) >= 0)
        total.value += weight
        code.store(sums.data, 8 * index, total.value)
    site.require(abs(total.value - 1) < 1e-9)  # well within what NumPy allows
    with code.count(0, count) as index:
        code.store(sums.data, 8 * index, _at(site, sums, index) / total.value)
    return lambda: search(True, functools.partial(_at, site, sums), count, source.call("standard_uniform"))


def _distinct(source: Source, count: Value, size: int) -> list[Value]:
    """A few indices by Floyd's method, which are then shuffled."""
    zero, picked = source.site.code.word(0), list[Value]()
    source.site.require(count >= size)
    for last in (count - size + each for each in range(size)):
        index = source.below(zero, last + 1)
        is_taken = functools.reduce(operator.or_, [index == each for each in picked], source.site.truth(False))
        picked.append(select(is_taken, last, index))
    for place in range(size - 1, 0, -1):
        other, own = source.below(zero, zero + place + 1), picked[place]
        for each in range(place):
            picked[place] = select(other == each, picked[each], picked[place])
            picked[each] = select(other == each, own, picked[each])
    return picked


def _choice(source: Source, a: Item, size: Item = NONE, replace: Item | None = None, p: Item = NONE) -> Item:
    site, code = source.site, source.site.code
    items = None if type(a) is Number else _vector(site, a)
    site.require((count := code.word(items.shape[0]) if items else views.index_of(site, a)) > 0)

    def picked(index: Value) -> Value:
        return _at(site, items, index) if items else index

    if replace is not None and not constant(replace):
        if source.is_legacy or not is_none(p) or constant(size) not in SHORT:
            raise NotCompiled("it draws without replacement")
        return vectors.new(site, list(map(picked, _distinct(source, count, constant(size)))))
    draw = functools.partial(source.below, code.word(0), count) if is_none(p) else _by_weights(source, p, count)
    return source.some(size, lambda: picked(draw()), items.dtype if items else INT, is_python=not items)


def _shuffled(source: Source, vector: View) -> View:
    site = source.site
    with statements.here(site, vector.shape).count(1, vector.shape[0]) as done:
        place = vector.shape[0] - done
        other = source.up_to(place)
        for index, value in [(place, _at(site, vector, other)), (other, _at(site, vector, place))]:
            site.code.store(vector.data, index * vector.strides[0], value)
    return vector


def _shuffle(source: Source, x: Item, /) -> Item:
    texts.require_none_waiting(source.site)
    indexing.before_write(source.site, vector := _vector(source.site, functions.array(x)))
    _shuffled(source, vector)
    return NONE


def _permutation(source: Source, x: Item, /) -> View:
    site = source.site
    if type(x) is not Number:
        return _shuffled(source, formulas.computed(site, _vector(site, x)))
    if dtype_of(x) != INT or (source.is_legacy and INT.char != "l"):
        raise NotCompiled("it permutes a range of another dtype")
    return _shuffled(source, assembly.arange(site, x))


METHODS: dict[str, Callable[..., Item]] = {"choice": _choice, "shuffle": _shuffle, "permutation": _permutation}
"""Those of a Generator and of a RandomState."""

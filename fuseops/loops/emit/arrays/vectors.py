"""A short vector, such as a point in space, is held as its numbers for as long as nothing needs its memory."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.arrays import sweeps, views
from fuseops.loops.emit.arrays.positions import Place
from fuseops.loops.emit.arrays.terms import Shape, Vector, dtype_of, is_vector
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import SHORT, Compound, Item, Number, View, mapped
from fuseops.scalar.value import DType, Value, select


def length_of(*shapes: Shape) -> int | None:
    """That of some vectors which broadcast together, if it is short and is part of a type."""
    lengths = [shape[0] for shape in shapes if shape and type(shape[0]) is int and shape[0] in SHORT]
    return lengths[0] if lengths and all(len(shape) < 2 for shape in shapes) else None


def elements(site: Site, item: Item, count: int, dtype: DType | None = None) -> list[Value]:
    site.wait()
    places = (Place([site.code.word(index)], 1, None) for index in range(count))
    return [arithmetic.cast(sweeps.element(site.code, item, place), dtype or dtype_of(item)) for place in places]


def new(site: Site, values: Iterable[Value]) -> Compound:
    return Compound(Vector(site.new_identity()), tuple(Number(value, False) for value in values))


def store(site: Site, target: View, item: Item, count: int) -> None:
    """All is read before anything is written, so the two may overlap."""
    for index, value in enumerate(elements(site, item, count, target.dtype)):
        site.code.store(target.data, target.strides[0] * index, value)


def get_item(site: Site, vector: Compound, key: Item) -> Number:
    index, count = views.index_of(site, key), len(vector.parts)
    if index.literal is None or not -count <= index.literal < count:
        index = views.position(site, index, count)
    return Number(sweeps.element(site.code, vector, Place([index], 1, None)), False)


def set_item(site: Site, vector: Compound, key: Item, number: Number) -> None:
    index, count = views.index_of(site, key), len(vector.parts)
    value, values = arithmetic.stored(site, number, dtype_of(vector)), elements(site, vector, count)
    if index.literal is not None and -count <= index.literal < count:
        values[int(index.literal)] = value
    else:
        index = views.position(site, index, count)
        values = [select(index == place, value, old) for place, old in enumerate(values)]
    overwrite(site, vector, values)


def overwrite(site: Site, vector: Compound, values: Iterable[Value]) -> Compound:
    changed = vector._replace(parts=tuple(Number(value, False) for value in values))
    site.replace(vector.maker, changed)
    return changed


def in_memory(site: Site, vector: Compound) -> View:
    """From now on, each variable that holds the vector has this."""
    if vector.maker not in site.moved:
        site.moved[vector.maker] = view = site.allocate(dtype_of(vector), [len(vector.parts)])
        store(site, view, vector, len(vector.parts))
        site.replace(vector.maker, view)
    return site.moved[vector.maker]


def among(tree: object) -> Iterator[Compound]:
    if is_vector(tree):
        yield tree  # type: ignore[misc]
    elif isinstance(tree, tuple):
        for part in tree:
            yield from among(part)


def replaced(tree: Any, changes: dict[Any, Item]) -> Any:
    """A tree with something else in the place of the vectors that have some makers."""

    def one(item: Compound) -> Item:
        return (
            changes.get(item.maker, item) if is_vector(item) else item._replace(parts=mapped(item.parts, Compound, one))
        )

    return mapped(tree, Compound, one)


def renumbered(tree: Any) -> Any:
    """With identities that tell only which vectors are one, so that types compare equal from round to round."""
    found = {each.maker: each for each in among(tree) if each.maker != Vector(None)}
    pairs = zip(found.items(), itertools.count(-1, -1), strict=False)
    return (
        replaced(tree, {old: each._replace(maker=Vector(number)) for (old, each), number in pairs}) if found else tree
    )

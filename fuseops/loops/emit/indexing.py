"""Reading and assigning the items of arrays and sequences, and updating an array in place."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.arrays import formulas, masks, picks, vectors, views
from fuseops.loops.emit.arrays.formulas import is_array, is_vector
from fuseops.loops.emit.arrays.terms import is_part
from fuseops.loops.emit.python import containers, lists, members, places, records, sequences, strings, texts
from fuseops.loops.emit.rules import builtin_rules, delegation, functions
from fuseops.loops.emit.rules.functions import scalar
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import (
    INT,
    NONE,
    Capture,
    Choice,
    Compound,
    Extent,
    Item,
    NotCompiled,
    Number,
    Static,
    View,
    describe,
)
from fuseops.loops.front.instructions import (
    pack,
)
from fuseops.scalar.value import BOOL


def key_of(site: Site, item: Item) -> Any:
    """A key or a name that is known while the loop is compiled."""
    if type(item) is Static:
        return item.value
    if type(item) is Number and item.value.dtype.kind in "iu" and item.value.literal is not None:
        return item.value.literal
    raise NotCompiled("it looks up a key that varies")


def _is_advanced(site: Site, key: Item) -> bool:
    """Whether an index has an array or a list."""
    return any(is_array(each) or lists.is_list(site, each) for each in views.items_of(site, key))


def picks_of(site: Site, view: View, key: Item) -> picks.Picks | None:
    """For a key with arrays or lists of integers. A nest has none, since it could not tell which rounds meet."""
    if site.outer:
        return None
    items = views.items_of(site, key)
    return picks.find(site, view, [lists.as_indices(site, x) if lists.is_list(site, x) else x for x in items])


def get_item(site: Site, owner: Item, key: Item) -> Item | Choice:
    if type(owner) is Compound and is_vector(owner) and type(key) is Number and key.value.dtype != BOOL:
        return vectors.get_item(site, owner, key)
    if type(owner) is Compound and is_part(owner) and (type(owner.parts[0]) is View or type(key) is Number):
        found = get_item(site, owner.parts[0], key)
        assert not isinstance(found, Choice)
        return functions.apply_op(owner.maker.op, owner.maker.numpy, site, found)  # type: ignore[attr-defined]
    if is_array(owner):
        view = formulas.as_view(site, owner)
        if (
            is_array(key)
            and len(view.shape) == 1
            and np.can_cast(dtype := formulas.dtype_of(key), INT)
            and dtype != BOOL
        ):
            return formulas.gather(site, view, functions.array(key))
        if masks.is_mask_of(view, key):
            return masks.picked(site, view, key)
        if _is_advanced(site, key):
            if picked := picks_of(site, view, key):
                return picks.gather(site, picked)
            if len(view.shape) > 1 and view.is_ordered and is_array(key) and (rows := masks.rows_at(site, view, key)):
                return rows
            return delegation.call(site, operator.getitem, [view, key])
        window, offset = views.window(site, view, views.items_of(site, key))
        return views.element_or_view(site, window, offset)
    if container := containers.find_for(site, owner, key):
        return container.read(container.key(key))
    if strings.is_string(owner):
        return strings.get_item(site, owner, key)
    if type(owner) is Capture and not lists.is_list(site, owner):
        return places.read(site, owner.path, "item", key_of(site, key))
    if type(key) is Compound and key.maker is slice:
        return sequences.sliced(site, owner, key)
    index = views.index_of(site, key)
    if held := members.list_of(site, owner, may_begin=index.literal is None):
        return members.at(site, held, views.position(site, index, lists.length(site, held)))
    owner = owner if index.literal is None and lists.has_many_arrays(site, owner) else sequences.spread(site, owner)
    if lists.is_list(site, owner):
        return lists.get_item(site, owner, index)
    if type(owner) is not Compound or owner.maker not in (pack, range):
        raise NotCompiled(f"it indexes {describe(owner)}")
    if owner.maker is pack and index.literal is not None and -len(owner.parts) <= index.literal < len(owner.parts):
        return owner.parts[int(index.literal)]
    return sequences.item_at(site, owner, views.position(site, index, sequences.length(site, owner)))


def set_item(site: Site, owner: Item, key: Item, value: Item) -> Item:
    if not is_array(owner):
        raise NotCompiled("it assigns to an item of something that is no array")
    texts.require_none_waiting(site)
    if type(owner) is Compound and is_vector(owner) and type(key) is Number and key.value.dtype != BOOL:
        vectors.set_item(site, owner, key, scalar(value))
        return NONE
    view = formulas.as_view(site, owner)
    if masks.is_mask_of(view, key) and (result := masks.assigned(site, view, key, value)):
        _store(site, result, view)
        return NONE
    value = masks.gathered(site, value)
    if _is_advanced(site, key):
        before_write(site, view)
        if (type(value) is Number or is_array(value)) and (found := picks_of(site, view, key)):
            picks.scatter(site, found, value)
        else:
            delegation.set_item(site, view, key, value)
    else:
        is_sequence = lists.is_list(site, value) or lists.is_tuple(value)
        value = lists.as_array(site, value, view.dtype) if is_sequence else value
        _store(site, value, *views.window(site, view, views.items_of(site, key)))
    return NONE


def before_write(site: Site, target: View) -> None:
    if not target.is_writeable:
        raise NotCompiled("it writes to an array that is read-only, or whose elements overlap")
    if type(target.owner) is Capture:
        site.written.add(target.owner.path)
    records.require_unshared(site, target)
    site.settle()


def _store(site: Site, value: Item, target: View, offset: Extent = 0) -> None:
    before_write(site, target)
    target = target._replace(data=target.data + offset) if target.shape else target
    if is_array(value) and target.shape:
        formulas.assign(site, target, value)
    elif target.shape:
        formulas.fill_soon(site, target, Number(arithmetic.stored(site, scalar(value), target.dtype), False))
    else:
        site.wait()
        site.code.store(target.data, offset, arithmetic.stored(site, scalar(value), target.dtype))


def in_place(function: Callable[..., object], site: Site, target: Item, operand: Item) -> Item:
    target = formulas.as_view(site, target) if formulas.is_formula(target) else target
    result = builtin_rules.operate(function, site, target, operand)
    if not is_array(target):
        return result
    texts.require_none_waiting(site)
    if not np.can_cast(formulas.dtype_of(result), dtype := formulas.dtype_of(target), "same_kind"):
        raise NotCompiled(f"it updates an array of {dtype} with {formulas.dtype_of(result)}")
    if type(target) is Compound:
        formulas.require_fit(site, formulas.shape_of(result), formulas.shape_of(target))
        values = vectors.elements(site, result, len(target.parts), dtype)
        return vectors.overwrite(site, target, values)
    _store(site, result, formulas.as_view(site, target))
    return target

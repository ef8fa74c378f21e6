"""The operations of Python's own syntax: operators, indexing, attributes, unpacking, and calls of known functions."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseops.loops.emit import (
    arithmetic,
    arrays,
    builtin_rules,
    draws,
    formulas,
    functions,
    lists,
    places,
    records,
    reductions,
    sequences,
    vectors,
    views,
)
from fuseops.loops.emit.arrays import METHODS
from fuseops.loops.emit.formulas import is_array, is_vector
from fuseops.loops.emit.functions import FUNCTIONS, Rule, number
from fuseops.loops.emit.outside import DICT, NUMBA, DrawType, ObjectType
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import (
    FLOAT,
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
    combined,
    describe,
)
from fuseops.loops.front.instructions import (
    add_up,
    bind,
    chained,
    formatted,
    joined,
    keep_larger,
    keep_smaller,
    pack,
    read,
    unpack,
)
from fuseops.proxies.operators import BINARY, IN_PLACE
from fuseops.scalar import special
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.value import BOOL, Value

_AS_THEY_ARE = (read, bind, pack)
"""These do not look at their operands, so a captured object stays the object that it is."""


def perform(
    site: Site, function: Callable[..., object], args: Sequence[Item], keywords: Sequence[str]
) -> Item | Choice:
    """The result of an Apply that is no call of a helper."""
    if function in _AS_THEY_ARE:
        return (
            Compound(pack, tuple(args)) if function is pack else args[0] if function is read else bound(site, args[0])
        )
    if function is getattr and type(args[0]) is Capture and lists.is_tuple(site.open(args[0])):
        return site.capture(args[0].path, "attribute", key_of(site, args[1]))  # a named tuple's field
    args = list(map(site.open, args))
    if function is operator.call:
        return _call(site, args[0], args[1:], keywords)
    if function not in _OPERATIONS:
        raise NotCompiled(f"it uses {function.__name__} on {describe(args[0]) if args else 'nothing'}")
    return _OPERATIONS[function](site, *args)


def is_pure(site: Site, function: Callable[..., object], args: Sequence[Item]) -> bool:
    """Whether an operation that `perform` does can be done again."""
    if function is operator.call:
        return type(site.open(args[0])) is Static
    return function is not operator.setitem and (function not in IN_PLACE.values() or not is_array(site.open(args[0])))


def literal(site: Site, value: object) -> Item:
    if type(value) in (bool, float) or (type(value) is int and -(1 << 63) <= value < 1 << 63):
        assert isinstance(value, int | float)
        return Number(site.code.constant(value, {bool: BOOL, int: INT, float: FLOAT}[type(value)]), True)
    if value is None or value is ... or type(value) is str or callable(value):
        return Static(value)
    raise NotCompiled(f"it uses {'an integer of more than 64 bits' if type(value) is int else repr(value)}")


def bound(site: Site, item: Item) -> Item:
    """An item as a variable holds it. An array must exist by then, since it may be changed or used again."""
    if formulas.is_formula(item):
        return formulas.as_view(site, item)
    if type(item) is not Compound:
        return item
    if item.maker in sequences.ONE_SHOT:
        raise NotCompiled("it keeps an iterator in a variable")
    if item.maker in _TEXTS:  # which is made only when it is printed
        raise NotCompiled("it keeps formatted text in a variable")
    return item._replace(parts=tuple(bound(site, part) for part in item.parts))


def rule_of(function: object) -> Rule | None:
    """The rule of a function that a loop may call."""
    if isinstance(function, ScalarOp) and len(getattr(function, "outputs", [0])) == 1:
        return functools.partial(functions.apply_op, function, function)
    if type(function) is np.ufunc and id(function) not in _KNOWN and (op := special.op_for(function)):
        return functions.ufunc_rule(function, op)
    return _KNOWN.get(id(function))


def _call(site: Site, callee: Item, args: Sequence[Item], keywords: Sequence[str]) -> Item | Choice:
    rule: Rule | None = None
    match callee:
        case Static(function):
            name, rule = getattr(function, "__name__", "an op"), rule_of(function)
            if id(function) in _ON_ARRAYS and args and (lists.is_list(site, args[0]) or lists.is_tuple(args[0])):
                args = [lists.as_array(site, args[0]), *args[1:]]
        case Compound(maker, (Static(str()), _)) if maker is getattr and not keywords:
            return Compound(operator.call, (callee, *args))
        case Compound(maker, (Capture() as owner, Static("get"))) if maker is getattr:
            name, rule, args = "get", places.get, [owner, *args]
        case Compound(maker, (Capture(path) as rng, Static(name))) if maker is getattr:
            rule = draws.METHODS.get(site.type_at(path), {}).get(name)
            return call_rule(draws.Source(site, rng), name, rule, args, keywords)
        case Capture(path) if isinstance(kind := site.type_at(path), DrawType):
            method = Compound(getattr, (site.capture(path, "attribute", "__self__"), Static(kind.name)))
            return _call(site, method, args, keywords)
        case Compound(maker, (receiver, Static(name))) if maker is getattr:
            rule, args = METHODS.get(name) if is_array(receiver) else None, [receiver, *args]
        case Capture(path) if site.type_at(path) == NUMBA and not keywords and {*map(type, args)} == {Number}:
            return builtin_rules.call_numba(site, path, list(map(number, args)))
        case Capture(path) if isinstance(kind := site.type_at(path), ObjectType):
            name = kind.name or f"a {kind.kind}"
        case _:
            name = describe(callee)
    return call_rule(site, name, rule, args, keywords)


def call_rule(
    site: Site | draws.Source, name: str, rule: Rule | None, args: Sequence[Item], keywords: Sequence[str]
) -> Item | Choice:
    if rule is None:
        raise NotCompiled(f"it calls {name}")
    count = len(args) - len(keywords)
    named = dict(zip(keywords, args[count:], strict=True))
    try:
        _signature(rule).bind(site, *args[:count], **named)
    except TypeError:
        raise NotCompiled(f"it calls {name} with arguments that do not compile") from None
    return rule(site, *args[:count], **named)


_signature = functools.lru_cache(maxsize=256)(inspect.signature)


def key_of(site: Site, item: Item) -> Any:
    """A key or a name that is known while the loop is compiled."""
    if type(item) is Static:
        return item.value
    if type(item) is Number and item.value.dtype.kind in "iu" and item.value.literal is not None:
        return item.value.literal
    raise NotCompiled("it looks up a key that varies")


def _attribute(site: Site, owner: Item, key: Item) -> Item:
    name = key_of(site, key)
    if lists.is_list(site, owner) or (type(owner) is Static and type(owner.value) is str and name == "format"):
        if name in ("format", "copy", "extend", *lists.METHODS):
            return Compound(getattr, (owner, key))
    elif type(owner) is Capture and site.type_at(owner.path) == DICT and name == "get":
        return Compound(getattr, (owner, key))
    elif type(owner) is Capture and site.type_at(owner.path) not in draws.METHODS:
        return places.read(site, owner.path, "attribute", name)
    elif name in (
        METHODS if is_array(owner) else draws.METHODS[site.type_at(owner.path)] if type(owner) is Capture else ()
    ):
        return Compound(getattr, (owner, key))
    if is_array(owner):
        shape = formulas.shape_of(owner)
        match name:
            case "shape":
                return Compound(pack, tuple(map(site.integer, shape)))
            case "size" | "ndim":
                return site.integer(views.size_of(site, shape) if name == "size" else len(shape))
            case "dtype":
                return Static(formulas.dtype_of(owner))
            case "T":
                return views.transposed(formulas.as_view(site, owner))
    raise NotCompiled(f"it uses .{name}")


def _get_item(site: Site, owner: Item, key: Item) -> Item | Choice:
    if type(owner) is Compound and is_vector(owner) and type(key) is Number and key.value.dtype != BOOL:
        return vectors.get_item(site, owner, key)
    if is_array(owner):
        view = formulas.as_view(site, owner)
        if is_array(key):
            return formulas.gather(site, view, functions.array(key))
        window, offset = views.window(site, view, views.items_of(site, key))
        return views.element_or_view(site, window, offset)
    if type(owner) is Capture and not lists.is_list(site, owner):
        return places.read(site, owner.path, "item", key_of(site, key))
    if type(key) is Compound and key.maker is slice:
        return sequences.sliced(site, owner, key)
    owner, index = sequences.opened(site, owner), views.index_of(site, key)
    if lists.is_list(site, owner):
        return lists.get_item(site, owner, index)
    if type(owner) is not Compound or owner.maker not in (pack, range):
        raise NotCompiled(f"it indexes {describe(owner)}")
    if owner.maker is pack and index.literal is not None and -len(owner.parts) <= index.literal < len(owner.parts):
        return owner.parts[int(index.literal)]
    return sequences.item_at(site, owner, views.position(site, index, sequences.length(site, owner)))


def _set_item(site: Site, owner: Item, key: Item, value: Item) -> Item:
    if not is_array(owner):
        raise NotCompiled("it assigns to an item of something that is no array")
    if type(owner) is Compound and is_vector(owner) and type(key) is Number and key.value.dtype != BOOL:
        vectors.set_item(site, owner, key, number(value))
        return NONE
    view = formulas.as_view(site, owner)
    if is_array(key) and formulas.dtype_of(key) == BOOL and type(value) is Number:
        _store(site, arrays.where_masked(site, view, key, value), view)
    else:
        _store(site, value, *views.window(site, view, views.items_of(site, key)))
    return NONE


def _store(site: Site, value: Item, target: View, offset: Extent = 0) -> None:
    if not target.is_writeable:
        raise NotCompiled("it writes to an array that is read-only, or whose elements overlap")
    if type(target.owner) is Capture:
        site.written.add(target.owner.path)
    records.require_unshared(site, target)
    site.settle()
    target = target._replace(data=target.data + offset) if target.shape else target
    if is_array(value) and target.shape:
        formulas.assign(site, target, value)
    elif target.shape:
        formulas.fill_soon(site, target, Number(arithmetic.stored(site, number(value), target.dtype), False))
    else:
        site.wait()
        site.code.store(target.data, offset, arithmetic.stored(site, number(value), target.dtype))


def _in_place(function: Callable[..., object], site: Site, target: Item, operand: Item) -> Item:
    target = formulas.as_view(site, target) if formulas.is_formula(target) else target
    result = builtin_rules.operate(function, site, target, operand)
    if not is_array(target):
        return result
    if not np.can_cast(formulas.dtype_of(result), dtype := formulas.dtype_of(target), "same_kind"):
        raise NotCompiled(f"it updates an array of {dtype} with {formulas.dtype_of(result)}")
    if type(target) is Compound:
        formulas.require_fit(site, formulas.shape_of(result), formulas.shape_of(target))
        values = vectors.elements(site, result, len(target.parts), dtype)
        return vectors.overwrite(site, target, values)
    _store(site, result, formulas.as_view(site, target))
    return target


def truth(site: Site, item: Item) -> Value | bool:
    return lists.length(site, item) > 0 if lists.is_list(site, item) else functions.truth(item)


def _not(site: Site, item: Item) -> Number:
    holds = truth(site, item)
    return builtin_rules.flag(site, not holds) if isinstance(holds, bool) else Number(~holds, True)


def _is(wanted: bool, site: Site, a: Item, b: Item) -> Number:
    are_none = [type(each) is Static and each.value is None for each in (a, b)]
    if type(b) is Static and any(b.value is each for each in builtin_rules.FOLDS):
        return builtin_rules.flag(site, (a == b) is wanted)
    if type(a) is Capture and type(b) is Capture:
        return builtin_rules.flag(site, site.ask(a.path, "is", b.path) is wanted)
    if not any(are_none):
        raise NotCompiled("it uses `is` with something other than None")
    return builtin_rules.flag(site, all(are_none) is wanted)


def _unpack(site: Site, iterable: Item, count: Item) -> Item | Choice:
    iterable = iterable._replace(maker=pack) if type(iterable) is Compound and is_vector(iterable) else iterable
    source, wanted = sequences.opened(site, iterable), key_of(site, count)
    assert isinstance(wanted, int)
    if type(source) is Compound and source.maker is pack and len(source.parts) == wanted:
        return source
    if type(source) is not View and not lists.is_list(site, source):
        raise NotCompiled(f"it unpacks {describe(source)}, or a tuple of another length")
    site.require(sequences.length(site, source) == wanted)
    return combined(pack, [sequences.item_at(site, source, site.code.word(index)) for index in range(wanted)])


def iterate(site: Site, iterable: Item) -> Item:
    source = sequences.opened(site, iterable)
    zero, length = site.integer(0), site.integer(sequences.length(site, source))
    return sequences.Cursor(source, zero, zero, length, sequences.UNPROVED).item


def _matmul(site: Site, a: Item, b: Item) -> Item:
    return reductions.product(site, functions.array(a), functions.array(b))


def _refuse_matmul(site: Site, a: Item, b: Item) -> Item:
    raise NotCompiled("it uses `@=`")


_OPERATIONS: dict[object, Rule] = {
    **{function: functools.partial(builtin_rules.operate, function) for function in arithmetic.OPERATORS},
    **{function: functools.partial(_in_place, BINARY[name]) for name, function in IN_PLACE.items()},
    **{operator.matmul: _matmul, operator.imatmul: _refuse_matmul, operator.not_: _not},
    **{operator.is_: functools.partial(_is, True), operator.is_not: functools.partial(_is, False)},
    **{getattr: _attribute, operator.getitem: _get_item, operator.setitem: _set_item},
    **{
        slice: FUNCTIONS[slice],
        unpack: _unpack,
        iter: iterate,
        add_up: builtin_rules.add_to_sum,
        chained: builtin_rules.chain,
    },
    **{keep_larger: FUNCTIONS[max], keep_smaller: FUNCTIONS[min]},
    **{maker: functools.partial(builtin_rules.text, maker) for maker in (formatted, joined)},
}
_KNOWN: dict[int, Rule] = {id(function): rule for function, rule in (FUNCTIONS | arrays.FUNCTIONS).items()}
_KNOWN |= builtin_rules.RULES
_ON_ARRAYS = {id(each) for each in (np.linalg.norm, *(getattr(np, name, None) for name in METHODS))}
"""Their first argument may be a list."""
_TEXTS = (joined, operator.mod, operator.call)

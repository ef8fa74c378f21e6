"""The operations of Python's own syntax: operators, indexing, attributes, unpacking and calls."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Collection, Sequence

import numpy as np

from fuseops.loops.emit import arithmetic, indexing
from fuseops.loops.emit.arrays import formulas, masks, views
from fuseops.loops.emit.arrays.formulas import is_array, is_vector
from fuseops.loops.emit.arrays.terms import is_picked
from fuseops.loops.emit.lessons import NUMBER_TAGS
from fuseops.loops.emit.outside import DICT, SPARSE
from fuseops.loops.emit.python import containers, deques, lists, members, places, sequences, strings, structs, texts
from fuseops.loops.emit.rules import (
    arrays,
    assembly,
    builtin_rules,
    calls,
    complex_rules,
    draws,
    functions,
    math_rules,
    sparse,
)
from fuseops.loops.emit.rules.arrays import METHODS
from fuseops.loops.emit.rules.functions import FUNCTIONS, Rule
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import (
    NONE,
    Capture,
    Choice,
    Compound,
    Item,
    NotCompiled,
    Number,
    Static,
    View,
    combined,
    describe,
    members_at,
)
from fuseops.loops.front.instructions import (
    Struct,
    add_up,
    bind,
    chained,
    formatted,
    joined,
    keep_larger,
    keep_smaller,
    pack,
    quietly,
    read,
    unpack,
)
from fuseops.loops.front.iterators import entries, flat, groups
from fuseops.proxies.operators import BINARY, IN_PLACE
from fuseops.scalar.value import Value

_DICT_VIEWS = tuple(map(Static, ("keys", "values", "items")))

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
    if function is getattr and members.is_member(args[0]) and type(args[1]) is Static:
        return members.read(site, args[0], args[1])
    if found := _on_struct(site, function, args, keywords):
        return found
    if function is getattr and type(args[0]) is Capture and lists.is_tuple(site.open(args[0])):
        return site.capture(args[0].path, "attribute", indexing.key_of(site, args[1]))  # a named tuple's field
    is_text = function is formatted or (function is operator.call and _is_format(args[0]))
    args = list(map(site.open_to_keep if is_text else site.open, args))
    if any(map(is_picked, args if function is not operator.setitem else args[:2])) or masks.is_picked_method(args):
        if not keywords and (
            found := masks.operate(site, function, args, functools.partial(perform, site, keywords=()))
        ):
            return found
        args = [masks.gathered(site, each) for each in args]
    if function is operator.getitem and type(args[0]) is Static and args[0].value is np.r_:
        return assembly.run_together(site, args[1])
    if function is operator.call:
        return calls.call(site, args[0], args[1:], keywords)
    if function not in _OPERATIONS:
        raise NotCompiled(f"it uses {function.__name__} on {describe(args[0]) if args else 'nothing'}")
    return _OPERATIONS[function](site, *args)


def _is_format(callee: Item) -> bool:
    return type(callee) is Compound and callee.maker is getattr and callee.parts[1] == Static("format")


def _on_struct(site: Site, function: object, args: Sequence[Item], keywords: Sequence[str]) -> Item | None:
    """The result of an operation that makes or reads one, or None for any other."""
    if type(function) is Struct:
        return structs.new(site, function, [bound(site, each) for each in args])
    is_view = function is getattr and args[1] in _DICT_VIEWS and structs.is_dict(site, args[0])
    if is_view or (function is getattr and type(args[0]) is Compound and args[0].maker is super):
        return Compound(getattr, tuple(args))
    if function is getattr and args[1] == Static("_replace") and lists.is_tuple(site.open(args[0])):
        return Compound(getattr, tuple(args))
    if function is getattr or function is operator.getitem:
        return structs.field(site, args[0], function is getattr, args[1])
    if function is not operator.call:
        return None
    count, callee = len(args) - len(keywords), site.open(args[0])

    def named() -> dict[str, Item]:
        return {name: bound(site, each) for name, each in zip(keywords, args[count:], strict=True)}

    match callee, args[1:count]:
        case Compound(maker, (owner, Static("_replace"))), [] if maker is getattr:
            return structs.replaced(site, owner, named(), is_tuple=True)
        case Compound(maker, (owner, name)), [] if maker is getattr and name in _DICT_VIEWS and not keywords:
            return Compound(entries, (owner, name)) if structs.is_dict(site, owner) else None
        case Static(value), [owner] if value is dataclasses.replace:
            return structs.replaced(site, owner, named(), is_tuple=False)
        case Static(value), [] if value is dict and keywords:
            return structs.from_arguments(site, Struct(dict, tuple(keywords)), (), named())
        case Capture(path), given if getattr(site.type_at(path), "kind", "") == "type object":
            struct = (found := site.ask(path, "struct", None)) and dataclasses.replace(found, path=path)
            return struct and structs.from_arguments(site, struct, [bound(site, each) for each in given], named())
    return None


def _quietly(site: Site, errstate: Item) -> Item:
    if errstate != Static(np.errstate):
        raise NotCompiled("it has `with`")
    (site.outer or site).is_quiet = True
    return NONE


def is_pure(site: Site, function: Callable[..., object], args: Sequence[Item], keywords: Sequence[str]) -> bool:
    """Whether an operation that `perform` does can be done again."""
    if function is operator.call:
        callee = site.open(args[0])
        return type(callee) is Static and not calls.writes(callee.value, len(args) - 1, keywords)
    return function is not operator.setitem and (function not in IN_PLACE.values() or not is_array(site.open(args[0])))


def literal(site: Site, value: object) -> Item:
    if type(value) in (bool, float, complex) or (type(value) is int and -(1 << 63) <= value < 1 << 63):
        assert isinstance(value, int | float | complex)
        return Number(site.code.constant(value, NUMBER_TAGS[type(value)].dtype), True)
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
    if item.maker is members_at:  # two that were handed back would be two lists
        raise NotCompiled(f"it keeps {describe(item)} in a variable")
    if item.maker in texts.MAKERS:  # which is made only when it is printed
        raise NotCompiled("it keeps formatted text in a variable")
    return item._replace(parts=tuple(bound(site, part) for part in item.parts))


def _attribute(site: Site, owner: Item, key: Item) -> Item:
    name = indexing.key_of(site, key)
    if ((container := containers.find(site, owner)) and container.method(name)) or deques.held_in(site, owner):
        return Compound(getattr, (owner, key))
    if lists.is_list(site, owner) or (type(owner) is Static and type(owner.value) is str and name == "format"):
        if name in ("format", "copy", "extend", *lists.METHODS):
            return Compound(getattr, (owner, key))
    elif type(owner) is Capture and (site.type_at(owner.path), name) in (
        (DICT, "get"),
        *((x, "dot") for x in SPARSE.values()),
    ):
        return Compound(getattr, (owner, key))
    elif type(owner) is Capture and site.type_at(owner.path) not in draws.METHODS:
        return places.read(site, owner.path, "attribute", name)
    elif name in _methods(site, owner):
        return Compound(getattr, (owner, key))
    if name in ("real", "imag") and (type(owner) is Number or is_array(owner)):
        return complex_rules.FUNCTIONS[getattr(np, name)](site, owner)  # type: ignore[return-value]
    if is_array(owner):
        shape = formulas.shape_of(owner)
        match name:
            case "shape":
                return Compound(pack, tuple(map(site.integer, shape)))
            case "size" | "ndim":
                return site.integer(views.size_of(site, shape) if name == "size" else len(shape))
            case "dtype":
                return Static(formulas.dtype_of(owner))
            case "flat":
                return Compound(flat, (formulas.as_view(site, owner),))
            case "T":
                return views.transposed(formulas.as_view(site, owner))
    raise NotCompiled(f"it uses .{name}")


def _methods(site: Site, owner: Item) -> Collection[str]:
    if type(owner) is Static and type(owner.value) is np.ufunc:
        return "outer", "reduce", "accumulate", "at"
    if type(owner) is Capture:
        return draws.names_of(site.type_at(owner.path))
    if type(owner) is Number:
        return *math_rules.METHODS, "bit_length", "bit_count"
    return (*METHODS, *assembly.METHODS, *arrays.DELEGATED_METHODS, "tolist") if is_array(owner) else ()


def truth(site: Site, item: Item) -> Value | bool:
    if container := containers.find_whole(site, item):
        return container.length() > 0
    if held := deques.held_in(site, item):
        return held.count > 0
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
    if members.is_member(a) and members.is_member(b):
        return Number(members.are_same(a, b) == wanted, True)
    if not any(are_none):
        raise NotCompiled("it uses `is` with something other than None")
    return builtin_rules.flag(site, all(are_none) is wanted)


def _unpack(site: Site, iterable: Item, count: Item) -> Item | Choice:
    if type(iterable) is Compound and is_vector(iterable):
        iterable = iterable._replace(maker=pack)
    source, wanted = sequences.spread(site, iterable), indexing.key_of(site, count)
    assert isinstance(wanted, int)
    if type(source) is Compound and source.maker is pack and len(source.parts) == wanted:
        return source
    if type(source) is not View and not lists.is_list(site, source) and not strings.is_string(source):
        raise NotCompiled(f"it unpacks {describe(source)}, or a tuple of another length")
    site.require(sequences.length(site, source) == wanted)
    return combined(pack, [sequences.item_at(site, source, site.code.word(index)) for index in range(wanted)])


def iterate(site: Site, iterable: Item) -> Item:
    source = sequences.opened(site, iterable)
    zero, length = site.integer(0), site.integer(sequences.length(site, source))
    return sequences.Cursor(source, zero, zero, length, sequences.UNPROVED).item


def _matmul(site: Site, a: Item, b: Item) -> Item | Choice:
    if type(a) is Capture and site.type_at(a.path) in SPARSE.values():
        return sparse.product(site, a, b)
    return calls.rule_or_numpy(site, "matmul", METHODS["dot"], operator.matmul, [a, b], ())


def _refuse_matmul(site: Site, a: Item, b: Item) -> Item:
    raise NotCompiled("it uses `@=`")


_OPERATIONS: dict[object, Rule] = {
    **{function: functools.partial(builtin_rules.operate, function) for function in arithmetic.OPERATORS},
    **{function: functools.partial(indexing.in_place, BINARY[name]) for name, function in IN_PLACE.items()},
    **{function: functools.partial(builtin_rules.compare, function) for function in strings.COMPARISONS},
    **{operator.matmul: _matmul, operator.imatmul: _refuse_matmul, operator.not_: _not},
    **{operator.is_: functools.partial(_is, True), operator.is_not: functools.partial(_is, False)},
    **{getattr: _attribute, operator.getitem: indexing.get_item, operator.setitem: indexing.set_item},
    **{
        slice: FUNCTIONS[slice],
        unpack: _unpack,
        iter: iterate,
        groups: sequences.in_groups,
        operator.contains: builtin_rules.contains,
        add_up: builtin_rules.add_to_sum,
        chained: builtin_rules.chain,
    },
    quietly: _quietly,
    **{keep_larger: FUNCTIONS[max], keep_smaller: FUNCTIONS[min]},
    **{maker: functools.partial(builtin_rules.text, maker) for maker in (formatted, joined)},
}

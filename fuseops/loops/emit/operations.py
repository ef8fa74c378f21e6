"""The operations of Python's own syntax: operators, indexing, attributes, unpacking, and calls of known functions."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np

from fuseops.loops.emit import (
    arithmetic,
    arrays,
    assembly,
    builtin_rules,
    callouts,
    complex_rules,
    containers,
    delegation,
    draws,
    formulas,
    functions,
    indexing,
    iterables,
    lists,
    lookups,
    masks,
    math_rules,
    places,
    scatters,
    scipy_rules,
    sequences,
    strings,
    texts,
    views,
)
from fuseops.loops.emit.arrays import METHODS
from fuseops.loops.emit.formulas import is_array, is_vector
from fuseops.loops.emit.functions import FUNCTIONS, Rule, number, scalar
from fuseops.loops.emit.lessons import NUMBER_TAGS
from fuseops.loops.emit.outside import CSR, DICT, NUMBA, RANDOM, DrawType, ObjectType
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.terms import is_picked
from fuseops.loops.emit.values import (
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
from fuseops.loops.front.iterators import flat, groups
from fuseops.proxies.operators import BINARY, IN_PLACE
from fuseops.scalar import special
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.value import Value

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
        return site.capture(args[0].path, "attribute", indexing.key_of(site, args[1]))  # a named tuple's field
    args = list(map(site.open, args))
    if any(map(is_picked, args if function is not operator.setitem else args[:2])) or masks.is_picked_method(args):
        if not keywords and (
            found := masks.operate(site, function, args, functools.partial(perform, site, keywords=()))
        ):
            return found
        args = [masks.gathered(site, each) for each in args]
    if function is operator.call:
        return _call(site, args[0], args[1:], keywords)
    if function not in _OPERATIONS:
        raise NotCompiled(f"it uses {function.__name__} on {describe(args[0]) if args else 'nothing'}")
    return _OPERATIONS[function](site, *args)


def is_pure(site: Site, function: Callable[..., object], args: Sequence[Item], keywords: Sequence[str]) -> bool:
    """Whether an operation that `perform` does can be done again."""
    if function is operator.call:
        callee = site.open(args[0])
        return type(callee) is Static and not _writes(callee.value, len(args) - 1, keywords)
    return function is not operator.setitem and (function not in IN_PLACE.values() or not is_array(site.open(args[0])))


def _writes(function: object, count: int, keywords: Sequence[str]) -> bool:
    """Whether a call with so many arguments is one of those that write to an array."""
    if type(function) is np.ufunc:
        return function.nout == 1 and count == function.nin + 1 and list(keywords) in ([], ["out"])
    return any(function is each for each in assembly.WRITERS)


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
    if item.maker in texts.MAKERS:  # which is made only when it is printed
        raise NotCompiled("it keeps formatted text in a variable")
    return item._replace(parts=tuple(bound(site, part) for part in item.parts))


def rule_of(function: object) -> Rule | None:
    """The rule of a function that a loop may call."""
    if isinstance(function, ScalarOp) and len(getattr(function, "outputs", [0])) == 1:
        return functools.partial(functions.apply_op, function, function)
    if type(function) is np.ufunc and id(function) not in _KNOWN and (op := special.op_for(function)):
        return functions.ufunc_rule(function, op)
    is_called = delegation.is_delegated(function) or callouts.is_called_out(function)
    return _KNOWN.get(id(function), _no_rule if is_called else scipy_rules.rule_of(function))


def _no_rule() -> Item:
    """The rule of a function that only Python can call. No arguments fit it."""
    raise NotImplementedError


def _call(site: Site, callee: Item, args: Sequence[Item], keywords: Sequence[str]) -> Item | Choice:
    rule: Rule | None = None
    match callee:
        case Static(function):
            name, rule = getattr(function, "__name__", "an op"), rule_of(function)
            if _writes(function, len(args), keywords):
                if type(function) is not np.ufunc:
                    return call_rule(site, name, rule, args, keywords)
                result = call_rule(site, name, rule, args[:-1], ())
                assert not isinstance(result, Choice)
                assembly.assign_all(site, target := formulas.as_view(site, args[-1]), result)
                return target
            if id(function) in _ON_ARRAYS and args and (lists.is_list(site, args[0]) or lists.is_tuple(args[0])):
                args = [lists.as_array(site, args[0]), *args[1:]]
            if callouts.is_called_out(function) and not keywords and {*map(type, args)} == {Number}:
                try:
                    return call_rule(site, name, rule, args, keywords)
                except NotCompiled:
                    with _calling(name):
                        return callouts.call(site, function, list(map(scalar, args)))
            if delegation.is_delegated(function) or (type(function) is np.ufunc and "out" not in keywords):
                return _rule_or_numpy(site, name, rule, function, args, keywords)
        case Compound(maker, (Static(str()), _)) if maker is getattr and not keywords:
            return Compound(operator.call, (callee, *args))
        case Compound(maker, (Capture() as owner, Static("dot"))) if maker is getattr:
            name, rule, args = "dot", scipy_rules.sparse_product, [owner, *args]
        case Compound(maker, (Capture() as owner, Static("get"))) if maker is getattr:
            name, rule, args = "get", places.get, [owner, *args]
        case Compound(maker, (Capture(path) as rng, Static(name))) if maker is getattr:
            rule = draws.METHODS.get(site.type_at(path), {}).get(name)
            return call_rule(draws.source_of(site, rng), name, rule, args, keywords)
        case Capture(path) if isinstance(kind := site.type_at(path), DrawType):
            method = Compound(getattr, (site.capture(path, "attribute", "__self__"), Static(kind.name)))
            return _call(site, method, args, keywords)
        case Compound(maker, (Static(ufunc), Static(name))) if maker is getattr and type(ufunc) is np.ufunc:
            if name == "at":
                return call_rule(site, name, scatters.add_at if ufunc is np.add else None, args, keywords)
            rule = functools.partial(arrays.outer_by, ufunc) if name == "outer" else None
            return _rule_or_numpy(site, name, rule, getattr(ufunc, name), args, keywords)
        case Compound(maker, (receiver, Static(name))) if maker is getattr and is_array(receiver):
            if name in assembly.METHODS:
                return call_rule(site, name, assembly.METHODS[name], [receiver, *args], keywords)
            return _rule_or_numpy(site, name, METHODS.get(name), getattr(np.ndarray, name), [receiver, *args], keywords)
        case Compound(maker, (Number() as receiver, Static(name))) if maker is getattr:
            if name not in math_rules.METHODS:
                return _call(site, Static(getattr(int, name)), [receiver, *args], keywords)
            rule, args = math_rules.METHODS[name], [receiver, *args]
        case Compound(maker, (_, Static(name))) if maker is getattr:
            pass
        case Capture(path) if site.type_at(path) == NUMBA and not keywords and {*map(type, args)} == {Number}:
            return builtin_rules.call_numba(site, path, list(map(number, args)))
        case Capture(path) if isinstance(kind := site.type_at(path), ObjectType):
            name = kind.name or f"a {kind.kind}"
        case _:
            name = describe(callee)
    return call_rule(site, name, rule, args, keywords)


def _rule_or_numpy(
    site: Site, name: str, rule: Rule | None, function: Any, args: Sequence[Item], keywords: Sequence[str]
) -> Item | Choice:
    """NumPy is called for what a rule refuses, unless that is work on numbers alone, which is too little."""
    try:
        return call_rule(site, name, rule, args, keywords)
    except NotCompiled:
        if type(function) is np.ufunc and not any(map(is_array, args)):
            raise
    with _calling(name):
        return delegation.call(site, function, args, keywords)


@contextlib.contextmanager
def _calling(name: str) -> Iterator[None]:
    try:
        yield
    except NotCompiled as why:
        raise NotCompiled(f"it calls {name}, and {why}") from None


def call_rule(
    site: object, name: str, rule: Rule | None, args: Sequence[Item], keywords: Sequence[str]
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


def _attribute(site: Site, owner: Item, key: Item) -> Item:
    name = indexing.key_of(site, key)
    if (container := containers.find(site, owner)) and container.method(name):
        return Compound(getattr, (owner, key))
    if lists.is_list(site, owner) or (type(owner) is Static and type(owner.value) is str and name == "format"):
        if name in ("format", "copy", "extend", *lists.METHODS):
            return Compound(getattr, (owner, key))
    elif type(owner) is Capture and (site.type_at(owner.path), name) in ((DICT, "get"), (CSR, "dot")):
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
        return *draws.METHODS[kind := site.type_at(owner.path)], *("choice", "shuffle") * (kind == RANDOM)
    if type(owner) is Number:
        return *math_rules.METHODS, "bit_length", "bit_count"
    return (*METHODS, *assembly.METHODS, *arrays.DELEGATED_METHODS) if is_array(owner) else ()


def truth(site: Site, item: Item) -> Value | bool:
    if container := containers.find_whole(site, item):
        return container.length() > 0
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
    if type(iterable) is Compound and (is_vector(iterable) or hasattr(iterable.maker, "_fields")):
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
    if type(a) is Capture and site.type_at(a.path) == CSR:
        return scipy_rules.sparse_product(site, a, b)
    return _rule_or_numpy(site, "matmul", METHODS["dot"], operator.matmul, [a, b], ())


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
    **{keep_larger: FUNCTIONS[max], keep_smaller: FUNCTIONS[min]},
    **{maker: functools.partial(builtin_rules.text, maker) for maker in (formatted, joined)},
}
_MODULES = functions, arrays, assembly, complex_rules, iterables, lookups, math_rules, scatters, strings
_KNOWN: dict[int, Rule] = {id(function): rule for each in _MODULES for function, rule in each.FUNCTIONS.items()}
_KNOWN |= {id(function): rule for function, rule in assembly.WRITERS.items()}
_KNOWN |= builtin_rules.RULES
_ON_ARRAYS = {id(each) for each in (np.linalg.norm, *(getattr(np, name, None) for name in METHODS))}
"""Their first argument may be a list."""

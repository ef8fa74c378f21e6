"""The instructions of a function that a loop calls."""

from __future__ import annotations

import builtins
import dataclasses
import functools
import inspect
import operator
import types
from collections.abc import Sequence
from typing import NamedTuple

from fuseops.loops.emit import indexing, operations
from fuseops.loops.emit.arrays import formulas
from fuseops.loops.emit.outside import FUSED, METHOD, OUTPUT, FunctionType, Missing, ObjectType, PartialType
from fuseops.loops.emit.python import lists, places, structs
from fuseops.loops.emit.rules import idioms
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import Capture, Compound, Item, NotCompiled, Static
from fuseops.loops.front.instructions import CALLEE, Apply, Routine, Struct, pack
from fuseops.loops.front.lowering import lower_function
from fuseops.loops.front.source import definition_of

_NOT_INLINED = inspect.CO_GENERATOR | inspect.CO_COROUTINE


class Call(NamedTuple):
    routine: Routine
    registers: dict[str, Item]
    """Unless it is an idiom, CALLEE is among them."""


class CallsItself(NotCompiled):
    """A helper cannot be inlined."""

    def __init__(self, call: Call) -> None:
        super().__init__(f"{call.routine.name} calls itself")
        self.call = call


def spread_call(site: Site, instruction: Apply, args: Sequence[Item]) -> tuple[Apply, list[Item]]:
    """A call with `*` or `**` as a plain one."""
    callee, positional, *mappings = args
    named = [pair for each in mappings for pair in structs.keywords_in(site, each).items()]
    if len(dict(named)) < len(named) or (named and type(callee) is Capture and site.type_at(callee.path) == OUTPUT):
        raise NotCompiled("it passes a keyword twice, or prints with `*` and keywords")
    given = [callee, *getattr(positional, "parts", ()), *dict(named).values()]
    return Apply(instruction.target, operator.call, (), tuple(dict(named))), given


def call_of(site: Site, instruction: Apply, args: Sequence[Item], under_way: Sequence[Routine]) -> Call | None:
    """How the helper that an instruction calls begins, or None if it calls none. A property's getter is a helper."""
    function, keywords = instruction.function, instruction.keywords
    if not keywords and (idiom := idioms.find(site, function, args)):
        return _begin(site, idiom[0].__code__, None, idiom[1], {}, ())
    if function not in (operator.call, getattr):
        return None
    callee, count = args[0], len(args) - len(keywords)
    named, args = dict(zip(keywords, args[count:], strict=True)), args[1:count]
    if found := _of_made_instance(site, function is getattr, callee, args):
        callee, args = found
    elif type(callee) is not Capture:
        return None
    elif function is getattr:
        getter = callee.path, "class", indexing.key_of(site, args[0])
        if not isinstance(site.type_at(callee.path), ObjectType) or isinstance(site.type_at(getter), Missing):
            return None
        callee, args = Capture(getter), [callee]
    elif instance := _empty_instance(site, callee, len(args) + len(named)):
        fields = structs.new(site, Struct(dict, tuple(named)), list(named.values()))
        given = instance, site.capture(callee.path, "attribute", "__init__"), Compound(pack, tuple(args)), fields
        return _begin(site, idioms.construct.__code__, None, [operations.bound(site, x) for x in given], {}, ())
    while not isinstance(kind := site.type_at(callee.path), FunctionType):
        inside = functools.partial(site.capture, callee.path, "attribute")
        if kind == METHOD:
            callee, args = inside("__func__"), [inside("__self__"), *args]
        elif kind == FUSED:
            callee = inside("__wrapped__")
        elif isinstance(kind, PartialType) and lists.is_tuple(first := site.open(inside("args"))):
            named = {name: site.capture(inside("keywords").path, "item", name) for name in kind.keywords} | named
            callee, args = inside("func"), [*first.parts, *args]  # type: ignore[union-attr]
        elif isinstance(kind, ObjectType) and not isinstance(
            site.type_at(call := (callee.path, "class", "__call__")), Missing
        ):
            callee, args = Capture(call), [callee, *args]
        else:
            return None
    return _begin(site, kind.code, callee, args, named, under_way)


def _of_made_instance(
    site: Site, is_read: bool, first: Item, args: Sequence[Item]
) -> tuple[Capture, Sequence[Item]] | None:
    """The function and the arguments for a property or a method of an instance that the loop has made."""
    is_bound = not is_read and type(first) is Compound and first.maker is getattr
    owner, key = (
        first.parts if type(first) is Compound and is_bound else (first, args[0] if is_read else Static("__call__"))
    )
    if is_bound and type(owner) is Compound and owner.maker is super and type(key) is Static:
        kind, instance = owner.parts
        path = instance.path if type(instance) is Capture else structs.class_of(instance)
        if type(kind) is not Capture or path is None:
            raise NotCompiled("it calls `super` on something other than an instance")
        return site.capture(path, "inherited", (kind.path, key.value, type(instance) is Compound)), [instance, *args]
    role, path = structs.role_in(site, owner, key.value if type(key) is Static else "")
    if role == "property" and is_read:
        return site.capture(path[0], "getter", path[2]), [owner]
    return (site.capture(*path), [owner, *args]) if role == "method" and not is_read else None


def _empty_instance(site: Site, callee: Capture, count: int) -> Item | None:
    """What a class's `__init__` is to fill, unless a call with so many arguments only sets a dataclass's fields."""
    if getattr(site.type_at(callee.path), "kind", "") != "type object":
        return None
    if (plain := site.ask(callee.path, "struct", None)) and len(plain.names) == count:
        return None
    struct = site.ask(callee.path, "empty", None)
    return struct and structs.new(site, dataclasses.replace(struct, path=callee.path), ())


def _begin(
    site: Site,
    code: types.CodeType,
    callee: Capture | None,
    args: Sequence[Item],
    named: dict[str, Item],
    under_way: Sequence[Routine],
) -> Call:
    routine = lower_helper(code, code.co_filename)
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    by_name, rest = parameters[max(min(len(args), code.co_argcount), code.co_posonlyargcount) :], dict[str, Item]()
    collectors = iter(code.co_varnames[len(parameters) :])
    if code.co_flags & inspect.CO_VARARGS:
        args, rest[next(collectors)] = args[: code.co_argcount], Compound(pack, tuple(args[code.co_argcount :]))
    if code.co_flags & inspect.CO_VARKEYWORDS:
        others = {name: named.pop(name) for name in list(named) if name not in parameters}
        rest[next(collectors)] = structs.new(site, Struct(dict, tuple(others)), list(others.values()))
    if len(args) > code.co_argcount or not named.keys() <= {*by_name}:
        raise NotCompiled(f"it calls {code.co_name} with the wrong arguments")
    given = dict(zip(parameters, args, strict=False)) | named | rest
    free = sorted(filter(routine.is_free, routine.live[0]))
    if callee is None:
        if len(given) < len(parameters):
            raise NotCompiled("it calls a list's method with the wrong arguments")
        given = {name: formulas.as_view(site, x) if formulas.is_formula(x) else x for name, x in given.items()}
        return Call(routine, given | {name: Static(vars(builtins)[name]) for name in free})
    registers = {name: operations.bound(site, arg) for name, arg in given.items()}
    registers |= {name: site.capture(callee.path, "default", name) for name in parameters if name not in given}
    registers |= {name: site.capture(callee.path, "free", name) for name in free if not places.is_variable(site, name)}
    call = Call(routine, registers | {CALLEE: callee})
    if routine in under_way:
        raise CallsItself(call)
    return call


@functools.lru_cache(maxsize=256)
def lower_helper(code: types.CodeType, filename: str) -> Routine:
    """The file's name is part of the key, since equal code objects may come from different files."""
    if code.co_flags & _NOT_INLINED:
        raise NotCompiled(f"it calls {code.co_name}, which is a generator")
    if (definition := definition_of(code)) is None:
        raise NotCompiled(f"it calls {code.co_name}, whose source is missing or has changed")
    return lower_function(definition)

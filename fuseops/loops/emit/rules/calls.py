"""Finds the rule of a function or a method that a loop calls, and has Python call it if there is none."""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fuseops.loops.emit.arrays import formulas
from fuseops.loops.emit.arrays.formulas import is_array
from fuseops.loops.emit.outside import METHOD, NUMBA, DrawType, ObjectType
from fuseops.loops.emit.python import lists, places, strings
from fuseops.loops.emit.rules import (
    arrays,
    assembly,
    builtin_rules,
    callouts,
    complex_rules,
    delegation,
    distributions,
    draws,
    fourier,
    functions,
    iterables,
    linalg,
    lookups,
    math_rules,
    numerics,
    results,
    sampling,
    scatters,
    scipy_rules,
    sorting,
    sparse,
)
from fuseops.loops.emit.rules.arrays import METHODS
from fuseops.loops.emit.rules.functions import Rule, number, scalar
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import (
    Capture,
    Choice,
    Compound,
    Item,
    NotCompiled,
    Number,
    Static,
    describe,
)
from fuseops.scalar import special
from fuseops.scalar.op import ScalarOp

_MODULES = [functions, arrays, assembly, complex_rules, fourier, iterables, linalg, lookups, math_rules, results]
_MODULES += [numerics, scatters, sorting, strings]
_KNOWN: dict[int, Rule] = {id(function): rule for each in _MODULES for function, rule in each.FUNCTIONS.items()}
_KNOWN |= {id(function): rule for function, rule in assembly.WRITERS.items()}
_KNOWN |= builtin_rules.RULES
_ON_ARRAYS = {id(each) for each in (np.linalg.norm, *(getattr(np, name, None) for name in METHODS))}
"""Their first argument may be a list."""


def writes(function: object, count: int, keywords: Sequence[str]) -> bool:
    """Whether a call with so many arguments is one of those that write to an array."""
    if type(function) is np.ufunc:
        return function.nout == 1 and count == function.nin + 1 and list(keywords) in ([], ["out"])
    return any(function is each for each in assembly.WRITERS)


def rule_of(function: object) -> Rule | None:
    """The rule of a function that a loop may call."""
    if isinstance(function, ScalarOp) and len(getattr(function, "outputs", [0])) == 1:
        return functools.partial(functions.apply_op, function, function)
    if "numba" in sys.modules and function is sys.modules["numba"].prange:  # which is `range` outside Numba
        return _KNOWN[id(range)]
    if type(function) is np.ufunc and id(function) not in _KNOWN and (op := special.op_for(function)):
        return functions.ufunc_rule(function, op)
    if not callable(function):
        return _KNOWN.get(id(function))
    is_called = delegation.is_delegated(function) or callouts.is_called_out(function)
    return _KNOWN.get(id(function)) or scipy_rules.rule_of(function) or (_no_rule if is_called else None)


def _no_rule() -> Item:
    """The rule of a function that only Python can call. No arguments fit it."""
    raise NotImplementedError


def call(site: Site, callee: Item, args: Sequence[Item], keywords: Sequence[str]) -> Item | Choice:
    rule: Rule | None = None
    match callee:
        case Static(function):
            return _call_function(site, function, args, keywords)
        case Compound(maker, (Static(str()), _)) if maker is getattr and not keywords:
            return Compound(operator.call, (callee, *args))
        case Compound(maker, (Capture() as owner, Static("dot"))) if maker is getattr:
            name, rule, args = "dot", sparse.product, [owner, *args]
        case Compound(maker, (Capture() as owner, Static("get"))) if maker is getattr:
            name, rule, args = "get", places.get, [owner, *args]
        case Compound(maker, (Capture() as rng, Static(name))) if maker is getattr:
            return _draw(site, rng, name, args, keywords)
        case Capture(path) if isinstance(kind := site.type_at(path), DrawType):
            return _draw(site, site.capture(path, "attribute", "__self__"), kind.name, args, keywords)
        case Compound(maker, (Static(ufunc), Static(name))) if maker is getattr and type(ufunc) is np.ufunc:
            if name == "at":
                return call_rule(site, name, functools.partial(scatters.at, ufunc), args, keywords)
            rule = functools.partial(arrays.outer_by, ufunc) if name == "outer" else None
            return rule_or_numpy(site, name, rule, getattr(ufunc, name), args, keywords)
        case Compound(maker, (receiver, Static(name))) if maker is getattr and is_array(receiver):
            if name in assembly.METHODS:
                return call_rule(site, name, assembly.METHODS[name], [receiver, *args], keywords)
            return rule_or_numpy(site, name, METHODS.get(name), getattr(np.ndarray, name), [receiver, *args], keywords)
        case Compound(maker, (Number() as receiver, Static(name))) if maker is getattr:
            if name not in math_rules.METHODS:
                return call(site, Static(getattr(int, name)), [receiver, *args], keywords)
            rule, args = math_rules.METHODS[name], [receiver, *args]
        case Compound(maker, (_, Static(name))) if maker is getattr:
            pass
        case Capture(path) if site.type_at(path) == NUMBA and not keywords and {*map(type, args)} == {Number}:
            return builtin_rules.call_numba(site, path, list(map(number, args)))
        case Capture(path) if site.type_at(path) == METHOD and (method := site.ask(path, "distribution", None)):
            with _calling(f"{method.family}.{method.name}"):
                return distributions.evaluate(site, call, callee, method, args, keywords)
        case Capture(path) if isinstance(kind := site.type_at(path), ObjectType):
            name = kind.name or f"a {kind.kind}"
        case _:
            name = describe(callee)
    return call_rule(site, name, rule, args, keywords)


def _draw(site: Site, rng: Capture, name: str, args: Sequence[Item], keywords: Sequence[str]) -> Item | Choice:
    source, rule = draws.source_of(site, rng), draws.METHODS.get(site.type_at(rng.path), {}).get(name)
    if not isinstance(source, draws.Source) or site.type_at(rng.path) not in draws.METHODS:
        return call_rule(source, name, rule, args, keywords)
    with contextlib.suppress(NotCompiled):
        return call_rule(source, name, rule or sampling.METHODS.get(name), args, keywords)
    with _calling(name):
        return draws.by_numpy(source, name, args, keywords)


def _call_function(site: Site, function: Any, args: Sequence[Item], keywords: Sequence[str]) -> Item | Choice:
    name, rule = getattr(function, "__name__", "an op"), rule_of(function)
    if writes(function, len(args), keywords):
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
        return rule_or_numpy(site, name, rule, function, args, keywords)
    return call_rule(site, name, rule, args, keywords)


def rule_or_numpy(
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

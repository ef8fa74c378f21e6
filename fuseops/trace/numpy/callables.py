"""NumPy's objects that stand for functions: `r_`, `c_`, `mgrid` and `ogrid`, and the instances of `poly1d`."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from fuseops import faults
from fuseops.builder.arguments import coerced
from fuseops.builder.refusals import ARGUMENT_ERRORS, Unfused
from fuseops.graph.primitives.primitive import Array
from fuseops.proxies import trees
from fuseops.proxies.data import is_data
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Guarded, Lazy, Selected
from fuseops.rules.registry import apply_rule
from fuseops.trace.numpy.borrowed import through_source
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced.postponed import Postponed

_INDEXED = frozenset(map(type, (np.r_, np.c_, np.mgrid, np.ogrid)))


def _made(original: Array, coefficients: Array) -> np.poly1d:
    """A polynomial that shares its coefficients, as if it had been made when they held the `original` values."""
    polynomial = np.poly1d(original)
    if original.any():
        vars(polynomial)["coeffs"] = coefficients[-len(polynomial.coeffs) :]
    return polynomial


def _kind(value: Any) -> type | None:
    if type(value) is not Guarded:
        return None
    return type(value.proxy_value) if value.proxy_parts is None else value.proxy_parts.kind


def apply(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Index one of these objects, or make or call a polynomial. Anything else gives NotImplemented."""
    kind = _kind(args[0] if function is operator.getitem else function)
    if function is operator.getitem:
        if kind not in _INDEXED or not _is_plain_key(args[1]):
            return NotImplemented
        return _attempt(tracer, _index, args)
    if kwargs or len(args) != 1:
        return NotImplemented
    if kind is np.poly1d and (type(args[0]) is Lazy or is_data(args[0])):
        return _attempt(tracer, _evaluate, (function, *args))
    if kind is type and function.proxy_value is np.poly1d and tracer.phase.is_restartable:
        return _attempt(tracer, _polynomial, args)
    return NotImplemented


def _is_plain_key(key: Any) -> bool:
    """Whether it has only numbers and arrays, and asks for no `np.matrix`."""
    parts = list(trees.walk(key))
    if type(key) is str or any(type(part) is str and part in ("r", "c") for part in parts):
        return False
    return all(type(x) in (Lazy, Selected, list, tuple, slice) or is_data(x) for x in parts)


def _attempt(tracer: Tracer, rule: Function, args: tuple[Any, ...]) -> Any:
    for part in trees.walk(args):
        if type(part) is Selected:
            tracer.pick(part)
    try:
        return apply_rule(tracer, rule, args, {})
    except (Unfused, *ARGUMENT_ERRORS) as why:
        if why is tracer.verdict or faults.is_interruption(why):
            raise
        return NotImplemented


def _index(tracer: Tracer, indexed: Guarded, key: object) -> Any:
    """One guard covers all the object's settings, so that NumPy's code may take them for constants."""
    real, recorder, base = indexed.proxy_value, tracer.recorder, type(indexed.proxy_value).__mro__[1]
    settings, source = tracer.journal.derive(operator.attrgetter(*vars(base)["__slots__"]), indexed.proxy_known)
    recorder.guard(f"{source} == {recorder.constant(settings)}")
    if type(key) is tuple:  # NumPy's code asks each for its rank
        key = tuple(coerced(tracer, x) if type(x) is Guarded else x for x in key)
    return through_source(vars(base)["__getitem__"], tracer, Guarded(tracer, real, recorder.fixed(real)), key)


def _polynomial(tracer: Tracer, coefficients: Any) -> Guarded:
    if (coefficients := coerced(tracer, coefficients)).ndim != 1 or not coefficients.size:
        raise Unfused
    return Guarded.to_come(tracer, Postponed(np.poly1d, _made, (coefficients.copy(), coefficients), {}))


def _evaluate(tracer: Tracer, polynomial: Any, x: Any) -> Any:
    """One that the function has made keeps its leading zeros, which changes none of its values."""
    if polynomial.proxy_parts is None:
        return tracer.call(np.polyval, (polynomial._coeffs, x))
    original, coefficients = polynomial.proxy_parts.args
    if original.proxy_node.args != (coefficients.proxy_node,):  # they may have been written to
        coefficients = np.where(np.logical_or.accumulate(original != 0), coefficients, False)
    return tracer.call(np.polyval, (coefficients, x))

"""SciPy's operations on whole arrays that have native code in a loop."""

from __future__ import annotations

import sys

import numpy as np

from fuseops.loops.emit.arrays import formulas, views
from fuseops.loops.emit.arrays.terms import is_array, shape_of
from fuseops.loops.emit.rules import fourier
from fuseops.loops.emit.rules.arguments import axis_of, coerced, is_none, ufunc_of
from fuseops.loops.emit.rules.arrays import METHODS
from fuseops.loops.emit.rules.functions import Rule
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import NONE, Item, NotCompiled, Number
from fuseops.proxies import classify


def _along(name: str, site: Site, a: Item, axis: Item) -> Item:
    """A reduction that broadcasts against its operand."""
    keeps = NONE if is_none(axis) or len(shape_of(a)) == 1 else site.integer(1)
    return METHODS[name](site, a, axis, keepdims=keeps)  # type: ignore[return-value]


def _shifted(site: Site, a: Item, axis: Item) -> tuple[Item, Item]:
    """The exponentials of floats less their maximum, and that. SciPy has the cases in which it is NaN or too large."""
    view = formulas.as_view(site, coerced(site, a))
    if view.dtype.kind != "f":
        raise NotCompiled("it takes a softmax of other than floats")
    top = _along("max", site, view, axis)
    largest = METHODS["max"](site, top) if is_array(top) else top
    assert type(largest) is Number
    site.require(largest.value < np.inf)
    least = Number(site.code.constant(np.finfo(view.dtype).min, view.dtype), False)
    return ufunc_of(site, np.exp, ufunc_of(site, np.subtract, view, ufunc_of(site, np.maximum, top, least))), top


def _logsumexp(site: Site, a: Item, axis: Item = NONE) -> Item:
    terms, top = _shifted(site, a, axis)
    result = ufunc_of(site, np.add, ufunc_of(site, np.log, _along("sum", site, terms, axis)), top)
    return views.without_axis(formulas.as_view(site, result), axis_of(terms, axis)) if is_array(result) else result


def _softmax(site: Site, x: Item, axis: Item = NONE) -> Item:
    terms = formulas.copied(site, _shifted(site, x, axis)[0])  # type: ignore[arg-type]
    return ufunc_of(site, np.divide, terms, _along("sum", site, terms, axis))


_RULES: dict[str, dict[str, Rule]] = {
    "scipy.special": {"logsumexp": _logsumexp, "softmax": _softmax},
    "scipy.fft": fourier.RULES,
}


def rule_of(function: object) -> Rule | None:
    if classify.package_of(function) != "scipy":
        return None
    imported = [(vars(sys.modules[name]), rules) for name, rules in _RULES.items() if name in sys.modules]
    found = (rule for members, rules in imported for name, rule in rules.items() if members.get(name) is function)
    return next(found, None)

"""The methods of SciPy's distributions in a loop, from the formulas that a trace uses."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuseops.builder.refusals import Unfused
from fuseops.loops.emit.arrays import formulas
from fuseops.loops.emit.arrays.terms import cost_of, dtype_of, is_array, is_ordered
from fuseops.loops.emit.lessons import NUMBER_TAGS
from fuseops.loops.emit.python import places
from fuseops.loops.emit.rules import functions
from fuseops.loops.emit.rules.arguments import coerced
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import FLOAT, Capture, Item, NotCompiled, Number, Static
from fuseops.scalar.table import WHERE
from fuseops.scalar.value import DType

STORED_COST = 60
"""A term that costs more is computed where it stands, since a formula may use it many times."""


class Method(NamedTuple):
    family: str
    name: str
    frozen_keywords: tuple[str, ...] | None


def method_of(callee: Any) -> Method | None:
    """What a bound method is, if it is one of a distribution that has formulas."""
    if not type(callee.__self__).__module__.startswith("scipy.stats."):
        return None
    from fuseops.interop.scipy.calls import stock_method  # only a program that has imported SciPy gets here

    return Method(*found) if (found := stock_method(callee)) else None


class _Term(np.lib.mixins.NDArrayOperatorsMixin):
    """An item that NumPy's operators and functions emit code for."""

    def __init__(self, site: Site, call: Callable[..., Any], item: Item) -> None:
        self._site, self._call = site, call
        self.item = formulas.as_view(site, item) if cost_of(item) > STORED_COST else item
        self.dtype, self.itemsize = dtype_of(item), dtype_of(item).itemsize

    def _item_of(self, operand: Any) -> Item:
        if type(operand) is _Term:
            return operand.item
        dtype, is_python = NUMBER_TAGS[type(operand)]
        return Number(self._site.code.constant(operand, dtype), is_python)

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: object) -> _Term:
        site, items = self._site, list(map(self._item_of, args))
        if function is np.where:  # of numbers too
            return _Term(site, self._call, functions.apply_op(WHERE, np.where, site, *items))
        return _Term(site, self._call, self._call(site, Static(function), items, ()))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any) -> _Term:
        return self.__array_function__(ufunc, (), operands, {})

    def astype(self, kind: DType | type) -> _Term:
        site, item, dtype = self._site, self.item, np.dtype(kind)
        cast = Number(item.value.astype(dtype), False) if type(item) is Number else formulas.cast(site, item, dtype)
        return _Term(site, self._call, cast)


def evaluate(
    site: Site, call: Callable[..., Any], callee: Capture, method: Method, args: Sequence[Item], keywords: Sequence[str]
) -> Item:
    """`call` is what emits a call of a ufunc."""
    from fuseops.interop.scipy import families, univariate

    def term(given: Any) -> _Term:
        item = Number(site.code.constant(given, int), False) if type(given) is int else site.open(given)
        item = item._replace(is_python=False) if type(item) is Number else coerced(site, item)
        if dtype_of(item).kind == "c" or not is_ordered(item):
            raise NotCompiled("an argument is complex, or is not in C order")
        return _Term(site, call, item)

    count = len(args) - len(keywords)
    given, named = list(args[1:count]), dict(zip(keywords, args[count:], strict=True))
    if not count or (method.frozen_keywords is not None and len(args) > 1):
        raise NotCompiled("its arguments do not compile")
    if method.frozen_keywords is not None:
        frozen = site.capture(callee.path, "attribute", "__self__").path
        given, options = (places.read(site, frozen, "attribute", name) for name in ("args", "kwds"))  # type: ignore[assignment]
        given = list(getattr(site.open(given), "parts", ()))  # type: ignore[arg-type]
        named = {x: places.read(site, getattr(options, "path", ()), "item", x) for x in method.frozen_keywords}
    try:
        shapes, loc, scale = getattr(sys.modules["scipy.stats"], method.family)._parse_args(*given, **named)
    except TypeError:
        raise NotCompiled("its arguments are wrong") from None
    terms = list(map(term, (args[0], loc, scale, *shapes)))
    try:
        result = univariate.values_of(families.FAMILIES[method.family], method.name, *terms).astype(FLOAT).item
    except Unfused as why:
        raise NotCompiled(str(why)) from None
    return formulas.as_view(site, result) if is_array(result) else result

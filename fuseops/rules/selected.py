"""The rules on `x[mask]`, which holds all of `x`: elementwise functions, reductions, and further masks."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from fuseops.builder import masks
from fuseops.builder.builder import Builder
from fuseops.builder.refusals import Allowed, Unfused
from fuseops.proxies import trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Lazy, Selected
from fuseops.rules.registry import RULES
from fuseops.scalar.half import is_float
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.reduction import MAX, MIN

_FOLDS = ("sum", "prod", "mean", "var", "std", "any", "all", "max", "min")
_REDUCTIONS = {getattr(owner, name): name for owner in (np, np.ndarray) for name in _FOLDS}
_REDUCTIONS |= {np.amax: "max", np.amin: "min"}


def on_all_elements(function: Any, rule: Function | None, builder: Builder, /, *args: Any, **kwargs: object) -> Any:
    """Do a call that has a Selected argument on all the elements, given the function's own rule. Or raise Unfused."""
    if rule is None:
        raise Unfused
    if function is operator.getitem or function is operator.setitem:
        return _indexed(builder, rule, *args)
    if function in RULES and RULES[function].takes_selected:
        return rule(builder, *args, **kwargs)
    if function in _REDUCTIONS and len(args) == 1 and not kwargs:
        return _reduced(builder, _REDUCTIONS[function], args[0])
    is_elementwise = (function in RULES and RULES[function].is_elementwise) or isinstance(function, ScalarOp | np.ufunc)
    if not is_elementwise or (isinstance(function, np.ufunc) and function.signature):  # matmul is a ufunc too
        raise Unfused
    return _mapped(builder, rule, args, kwargs)


def _mapped(builder: Builder, rule: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    parts = list(trees.walk((args, kwargs)))
    given = [part for part in parts if type(part) is Selected]
    mask, rank = given[0].proxy_mask, len(given[0].proxy_layout.shape)
    if any(len(each.proxy_layout.shape) != rank or not masks.are_same(each.proxy_mask, mask) for each in given):
        raise Unfused
    others = [arg for arg in (*args, *kwargs.values()) if type(arg) is not Selected]
    if any(type(arg) is str and arg.upper() in ("F", "A") for arg in others):  # the picked elements' memory order
        raise Unfused
    if any(np.ndim(trees.specimen(arg)) > rank - mask.ndim for arg in others if not _is_out(arg)):
        raise masks.mismatch(builder, given[0], mask)
    fulls = {id(each): masks.whole(each) for each in given}
    args, kwargs = trees.substitute((args, kwargs), lambda proxy: fulls.get(id(proxy), proxy))
    with builder.selecting(masks.broadcastable(mask, rank)):
        result = rule(builder, *args, **kwargs)
    known = {id(fulls[id(each)]): each for each in given}
    return trees.substitute(
        result, lambda full: known[id(full)] if id(full) in known else masks.as_selected(full, mask)
    )


def _is_out(arg: object) -> bool:
    return type(arg) is tuple and all(type(each) is Selected for each in arg)


def _indexed(builder: Builder, rule: Function, x: Any, key: Any, *value: Any) -> Any:
    if type(x) is Lazy and type(key) is not Selected:
        return rule(builder, x, key, *value)
    if type(x) is Lazy and x.ndim == 1 and key.dtype.kind in "iu" and not value:
        return _mapped(builder, lambda builder, indices: rule(builder, x, indices), (key,), {})
    if not (type(x) is type(key) is Selected and key.dtype == np.bool_ and key.ndim == 1):
        raise Unfused
    if not masks.are_same(x.proxy_mask, key.proxy_mask):
        raise Unfused
    return rule(builder, masks.whole(x), masks.whole(key) & x.proxy_mask, *value)


def _reduced(builder: Builder, name: str, x: Selected) -> Any:
    full = masks.whole(x)
    mask = masks.broadcastable(x.proxy_mask, full.ndim)
    if name == "prod" and is_float(full.dtype) and masks.has_long_rows(builder, full, mask, masks.WORTH_A_BREAK):
        raise Allowed  # it is a scan, which skips no rows
    if name not in ("max", "min"):
        return getattr(np, name)(full, where=mask)
    if not full.size:
        raise Unfused
    builder.defer_check(~mask.any(), lambda: getattr(np, name)([]))
    (start,) = (MAX if name == "max" else MIN).identity([full.dtype])
    return getattr(np, name)(full, where=mask, initial=start)

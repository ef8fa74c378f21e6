"""Boolean indexing. `x[m]` keeps all of `x`, so elementwise work on it fuses, and `y[m] = f(x[m])` is a select.

The CPU skips the long rows that a mask hides. Where it could not, NumPy does the step.
"""

from __future__ import annotations

import functools
import operator
import typing
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.graph import build
from fuseops.graph.layout import merged
from fuseops.graph.node import POINT, Form, is_same, without_holes
from fuseops.scalar.half import is_float
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.reduction import MAX, MIN
from fuseops.scalar.table import WHERE
from fuseops.trace.arrays import elementwise, writes
from fuseops.trace.arrays.elementwise import Allowed, Unfused
from fuseops.trace.python import trees
from fuseops.trace.python.proxies import Function, Lazy, Selected
from fuseops.trace.rules.registry import ARGUMENT_ERRORS, RULES, apply_rule
from fuseops.trace.state import boundary
from fuseops.trace.state.storage import Storage, origin_of

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

LONG_ROW = 64
"""Elements under each entry of a mask, and entries, from which the rows that it hides can be nearly all of the work."""
LARGE = 1 << 16
"""Elements from which that matters. A pass over fewer takes a few microseconds."""
WORTH_A_BREAK = 1 << 21
"""Elements. A break that writes, or that picks a new number of rows, needs a trace: as long as a pass over so many."""

_QUESTIONS = {getattr, hasattr, isinstance, callable, type, typing.cast}
_QUESTIONS |= {np.isscalar, np.result_type, np.iscomplexobj, np.isrealobj}
"""These do not depend on how many elements a mask picks."""
_FOLDS = ("sum", "prod", "mean", "var", "std", "any", "all", "max", "min")
_REDUCTIONS = {getattr(owner, name): name for owner in (np, np.ndarray) for name in _FOLDS}
_REDUCTIONS |= {np.amax: "max", np.amin: "min"}


def select(tracer: Tracer, x: Lazy, mask: Lazy) -> Selected:
    """`x[mask]`, for a mask on the first axes."""
    if mask.proxy_layout.shape != x.proxy_layout.shape[: mask.ndim]:
        raise IndexError("the mask does not fit the array")
    refuse_scattered_rows(tracer, x, _spread(mask, x.ndim))
    return _selected(elementwise.copy(tracer, x, x.dtype, x.proxy_layout.order()), mask.copy("K"))


def assign(tracer: Tracer, target: Lazy, mask: Lazy, value: Any) -> None:
    """`target[mask] = value`."""
    shape = writes.claim(tracer, target).proxy_layout.shape
    if mask.proxy_layout.shape != shape[: mask.ndim]:
        raise IndexError("the mask does not fit the array")
    if type(value) is Selected:
        fits = _is_same(value.proxy_mask, mask.copy("K")) and len(value.proxy_layout.shape) == len(shape)
        value = _full(value)
    else:
        value = elementwise.operand(tracer, value)
        fits = np.ndim(trees.sample(value)) <= len(shape) - mask.ndim
    if not fits:
        reason = "the value has an element for each that the mask picks, and was not picked by that mask"
        raise _mismatch(tracer, target, mask)(reason)
    refuse_scattered_rows(tracer, target, spread := _spread(mask, len(shape)))
    writes.assign(tracer, target, value, spread)


def refuse_scattered_rows(tracer: Tracer, x: Lazy, mask: Lazy) -> None:
    """Leave a step to NumPy if a mask that broadcasts to `x` has long rows that a kernel could not skip.

    It skips only long runs of adjacent elements. An array with work pending stays in the kernel that does that work.
    """
    if x.proxy_storage.node is not x.proxy_storage.origin or not _has_long_rows(tracer, x, mask, WORTH_A_BREAK):
        return
    layout, order = x.proxy_layout, x.proxy_layout.order()
    rows, entries = merged([each.transposed(order) for each in (layout, mask.proxy_layout.broadcast(layout.shape))])
    is_run = rows.strides[-1] == x.dtype.itemsize and x.dtype.isnative and rows.shape[-1] >= LONG_ROW
    if entries.strides[-1] or not is_run:
        raise Allowed("the mask picks long rows whose elements are not adjacent, and NumPy reads only those it picks")


def _has_long_rows(tracer: Tracer, x: Lazy, mask: Lazy, least: int = LARGE) -> bool:
    """Whether hidden rows are worth skipping. They are not on a GPU, or where there can be no break."""
    size, entries = x.proxy_layout.size, mask.proxy_layout.size
    is_long = size >= least and LONG_ROW <= entries <= size // LONG_ROW
    return is_long and not (tracer.backend.on_gpu or tracer.tape or tracer.step)


def _mismatch(tracer: Tracer, x: Lazy, mask: Lazy) -> type[Unfused]:
    """The refusal of an array beside `x[mask]`. If the rows are long, NumPy may have picked it by the same mask."""
    return Allowed if _has_long_rows(tracer, x, mask, WORTH_A_BREAK) else Unfused


def pick(tracer: Tracer, selected: Selected, allowed: bool = False) -> None:
    """Have NumPy pick the elements, and make `selected` the Lazy that holds them."""
    if not (tracer.phase.is_forwarding or tracer.tape):  # a copy that nothing holds is never made
        selected.proxy_mask = _original(tracer, selected.proxy_mask)
        if (source := _original(tracer, selected)) is not selected:
            Lazy.__init__(selected, tracer, source.proxy_storage, source.proxy_layout)
    args, reason = (_full(selected), selected.proxy_mask), "the elements that a mask picks are needed on their own"
    if tracer.phase.is_forwarding:
        picked = operator.getitem(*args)
    elif tracer.tape:  # a gather has a gradient
        picked = args[0][boundary.outside(tracer, np.nonzero, args[1:], {}, reason, allowed)]
    else:
        picked = boundary.outside(tracer, operator.getitem, args, {}, reason, allowed)
    storage = picked.proxy_storage if type(picked) is Lazy else Storage(origin_of(tracer.backend, picked, ""))
    del selected.proxy_mask
    object.__dict__["__class__"].__set__(selected, Lazy)  # its true class, which a proxy's `__class__` hides
    Lazy.__init__(selected, tracer, storage, storage.node.layout)
    if storage.origin:
        tracer.arrays[id(storage.array)] = selected


def _original(tracer: Tracer, x: Lazy) -> Lazy:
    """The existing array of which `x` is a copy, if neither has changed since. Otherwise `x` itself."""
    node = without_holes(x.proxy_node)
    if not node.is_cast or (copied := node.args[0]).form is not Form.ARRAY:
        return x
    source = tracer.arrays.get(id(copied.detail[0]))
    if source is None or source.proxy_node is not copied or (copied.dtype, copied.shape) != (node.dtype, node.shape):
        return x
    return source


def apply(tracer: Tracer, function: Any, rule: Function | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Do a call that has a Selected argument. Or else make them all Lazy, and give NotImplemented."""
    if any(function is question for question in _QUESTIONS):
        return NotImplemented
    try:
        elementwise.refuse_checked(tracer)
        return apply_rule(tracer, functools.partial(_on_all_elements, function, rule), args, kwargs)
    except (Unfused, *ARGUMENT_ERRORS) as why:
        if why is tracer.verdict:
            raise
        allowed = isinstance(why, Allowed)
    for arg in (*args, *kwargs.values()):
        if type(arg) is Selected:
            pick(tracer, arg, allowed)
    return NotImplemented


def _on_all_elements(function: Any, rule: Function | None, tracer: Tracer, /, *args: Any, **kwargs: Any) -> Any:
    if rule is None:
        raise Unfused
    if function is operator.getitem or function is operator.setitem:
        return _indexed(tracer, rule, *args)
    if function in _REDUCTIONS and len(args) == 1 and not kwargs:
        return _reduced(tracer, _REDUCTIONS[function], args[0])
    is_elementwise = (function in RULES and RULES[function].is_elementwise) or isinstance(function, ScalarOp | np.ufunc)
    if not is_elementwise or getattr(function, "signature", None):  # matmul is a ufunc too
        raise Unfused
    return _mapped(tracer, rule, args, kwargs)


def _mapped(tracer: Tracer, rule: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    parts = list(trees.walk((args, kwargs)))
    given = [part for part in parts if type(part) is Selected]
    mask, rank = given[0].proxy_mask, len(given[0].proxy_layout.shape)
    if any(len(each.proxy_layout.shape) != rank or not _is_same(each.proxy_mask, mask) for each in given):
        raise Unfused
    others = [arg for arg in (*args, *kwargs.values()) if type(arg) is not Selected]
    if any(type(arg) is str and arg.upper() in ("F", "A") for arg in others):  # the picked elements' memory order
        raise Unfused
    if any(np.ndim(trees.sample(arg)) > rank - mask.ndim for arg in others if not _is_out(arg)):
        raise _mismatch(tracer, given[0], mask)
    fulls = {id(each): _full(each) for each in given}
    args, kwargs = trees.substitute((args, kwargs), lambda proxy: fulls.get(id(proxy), proxy))
    outer, tracer.selection = tracer.selection, _spread(mask, rank)
    try:
        result = rule(tracer, *args, **kwargs)
    finally:
        tracer.selection = outer
    known = {id(fulls[id(each)]): each for each in given}
    return trees.substitute(result, lambda full: known[id(full)] if id(full) in known else _selected(full, mask))


def _is_out(arg: Any) -> bool:
    return type(arg) is tuple and all(type(each) is Selected for each in arg)


def _indexed(tracer: Tracer, rule: Function, x: Any, key: Any, *value: Any) -> Any:
    if type(x) is Lazy and type(key) is not Selected:
        return rule(tracer, x, key, *value)
    if type(x) is Lazy and x.ndim == 1 and key.dtype.kind in "iu" and not value:
        return _mapped(tracer, lambda tracer, indices: rule(tracer, x, indices), (key,), {})
    if not (type(x) is type(key) is Selected and key.dtype == np.bool_ and key.ndim == 1):
        raise Unfused
    if not _is_same(x.proxy_mask, key.proxy_mask):
        raise Unfused
    return rule(tracer, _full(x), _full(key) & x.proxy_mask, *value)


def _reduced(tracer: Tracer, name: str, x: Selected) -> Any:
    full = _full(x)
    mask = _spread(x.proxy_mask, full.ndim)
    if name == "prod" and is_float(full.dtype) and _has_long_rows(tracer, full, mask, WORTH_A_BREAK):
        raise Allowed  # it is a scan, which skips no rows
    if name not in ("max", "min"):
        return getattr(np, name)(full, where=mask)
    if not full.size:
        raise Unfused
    tracer.defer_check(~mask.any(), lambda: getattr(np, name)([]))
    (start,) = (MAX if name == "max" else MIN).identity([full.dtype])
    return getattr(np, name)(full, where=mask, initial=start)


def _selected(full: Lazy, mask: Lazy) -> Selected:
    selected = Selected(full.proxy_tracer, full.proxy_storage, full.proxy_layout, full.proxy_views)
    selected.proxy_mask = mask
    if _has_long_rows(full.proxy_tracer, full, mask):
        _make_holes(full, mask)
    return selected


def _make_holes(full: Lazy, mask: Lazy) -> None:
    """Make the hidden rows `empty`, so that a kernel which has to store the array skips them."""
    storage, node = full.proxy_storage, full.proxy_storage.node
    if storage.origin is None and full.proxy_layout == node.layout:
        args = _spread(mask, full.ndim).proxy_node, node, build.empty(node.dtype, POINT)
        full.proxy_tracer.pending.change(storage, build.apply(WHERE, args, node.dtype, node.layout))


def _full(selected: Selected) -> Any:
    """All of `x`, given `x[mask]`."""
    return Lazy(selected.proxy_tracer, selected.proxy_storage, selected.proxy_layout, selected.proxy_views)


def _spread(mask: Any, rank: int) -> Any:
    return mask[(..., *[None] * (rank - mask.ndim))] if rank > mask.ndim else mask


def _is_same(a: Lazy, b: Lazy) -> bool:
    """The two `~m` of `y[~m] = x[~m]` are the same mask."""
    return is_same(a.proxy_node, b.proxy_node)

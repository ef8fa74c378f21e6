"""Picks the elements of `x[mask]`, where no rule can do without them."""

from __future__ import annotations

import functools
import operator
import typing
from typing import Any

import numpy as np

from fuseops.builder import masks, views
from fuseops.builder.refusals import ARGUMENT_ERRORS, Allowed, Unfused, real_or_complex
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Lazy, Selected
from fuseops.rules.arrays import indexing
from fuseops.rules.registry import accepted_by, apply_rule
from fuseops.rules.selected import on_all_elements
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary

_QUESTIONS = {getattr, hasattr, isinstance, callable, type, typing.cast}
_QUESTIONS |= {np.isscalar, np.result_type, np.iscomplexobj, np.isrealobj}
"""These do not depend on how many elements a mask picks."""


def apply(
    tracer: Tracer, function: object, rule: Function | None, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """Do a call that has a Selected argument. Or else make them all Lazy, and give NotImplemented."""
    if any(function is question for question in _QUESTIONS):
        return NotImplemented
    try:
        tracer.refuse_checked()
        return apply_rule(tracer, functools.partial(on_all_elements, function, rule), args, kwargs, accepted_by(rule))
    except (Unfused, *ARGUMENT_ERRORS) as why:
        if why is tracer.verdict:
            raise
        allowed = isinstance(why, Allowed)
    for arg in (*args, *kwargs.values()):
        if type(arg) is Selected:
            pick(tracer, arg, allowed)
    return NotImplemented


def pick(tracer: Tracer, selected: Selected, allowed: bool = False) -> None:
    """Pick the elements, and make `selected` the Lazy that holds them."""
    if selected.proxy_storage.selections:
        return _pick_with_parts(tracer, selected, allowed)
    picked = _picked(tracer, selected, allowed)
    storage = picked.proxy_storage if type(picked) is Lazy else tracer.pending.detached_storage(tracer.backend, picked)
    _become(selected, tracer, storage, storage.node.layout)
    if storage.origin:
        tracer.identities.arrays[id(storage.array)] = selected
    return None


def _picked(tracer: Tracer, selected: Selected, allowed: bool) -> Any:
    """The elements come from a compaction, unless NumPy is to do the steps."""
    args = masks.whole(selected), selected.proxy_mask
    if tracer.phase.is_forwarding:
        return operator.getitem(*args)
    try:
        if not tracer.phase.is_eager:
            return apply_rule(tracer, indexing.picked, (selected,), {}, real_or_complex)
    except Unfused as why:
        allowed |= isinstance(why, Allowed)
    return boundary.outside(
        tracer, operator.getitem, args, {}, "the elements that a mask picks are needed on their own", allowed
    )


def _pick_with_parts(tracer: Tracer, selected: Selected, allowed: bool) -> None:
    """Pick complex elements once, so that their `.real` and `.imag` stay views of them."""
    storage = selected.proxy_storage
    sharing, storage.selections = {id(x): x for ref in storage.selections if (x := ref()) is not None}, ()
    whole = next((x for x in sharing.values() if not x.proxy_part), None)
    whole = masks.as_selected(views.whole(selected), selected.proxy_mask) if whole is None else whole
    pick(tracer, whole, allowed)
    for each in sharing.values():
        if op := each.proxy_part:
            part = views.part(tracer, whole, op)
            _become(each, tracer, part.proxy_storage, part.proxy_layout, part.proxy_views)


def _become(selected: Selected, *fields: Any) -> None:
    del selected.proxy_mask
    object.__dict__["__class__"].__set__(selected, Lazy)  # its true class, which a proxy's `__class__` hides
    Lazy.__init__(selected, *fields)

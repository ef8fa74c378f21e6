"""The rule for `np.apply_along_axis`, which is a scan with no carry, so that the function is traced once."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fuseops.builder.arguments import axis_argument, coerced
from fuseops.builder.refusals import NeedsValues, Unfused
from fuseops.rules.registry import rule_for
from fuseops.trace.inlining import call_any
from fuseops.trace.journal.purity import without_effects
from fuseops.trace.scanning import ScanTracer
from fuseops.trace.tracer import Tracer


@rule_for(np.apply_along_axis, needs_tracer=True)
def _apply_along_axis(tracer: Tracer, func1d: Any, axis: Any, arr: Any, *args: object, **kwargs: object) -> Any:
    axis = axis_argument(tracer, axis, (arr := coerced(tracer, arr)).ndim)
    *outer, length = (moved := np.moveaxis(arr, axis, -1)).shape
    if not outer or not arr.size or not arr.dtype.isnative:
        raise Unfused("it is fused for two or more axes, none of them empty, in the machine's byte order")
    draws, depth = len(tracer.journal.draws), tracer.rule_depth

    def step(carry: None, row: Any) -> tuple[None, Any]:
        before, tracer.rule_depth = row.proxy_node, 0  # the function is the user's, and no part of this rule
        try:
            with without_effects(func1d):
                result = coerced(tracer, call_any(tracer, func1d, (row, *args), kwargs))
        finally:
            tracer.rule_depth = depth
        if row.proxy_node is not before or len(tracer.journal.draws) > draws:
            raise NeedsValues("it writes to its row, or draws random numbers")
        return None, result

    scan = ScanTracer(tracer, step, None, moved.reshape(rounds := math.prod(outer), length), rounds, 0, False)
    try:
        _, results = scan.record()
    except NeedsValues as why:
        scan.take_back()
        raise Unfused(f"its function runs for each row, because {why}") from None
    whole = results.astype(results.dtype, "C", copy=False).reshape(*outer, *results.shape[1:])
    return np.moveaxis(whole, range(len(outer), whole.ndim), range(axis, axis + results.ndim - 1))

"""Tries the rule for one of SciPy's functions."""

from __future__ import annotations

from typing import Any

from fuseops import faults
from fuseops.builder.refusals import ARGUMENT_ERRORS, Allowed, Unfused
from fuseops.proxies import trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Selected
from fuseops.rules.registry import apply_rule
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary


def attempt(tracer: Tracer, step: Function, real: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """If the step does not fuse, SciPy does it, and raises if the arguments are at fault."""
    for part in trees.walk((args, kwargs)):
        if type(part) is Selected:
            tracer.pick(part)
    try:
        tracer.refuse_checked()
        return apply_rule(tracer, step, args, kwargs)
    except (Unfused, *ARGUMENT_ERRORS) as why:
        if why is tracer.verdict or faults.is_interruption(why):
            raise
        reason = f"{name}: {why}" if isinstance(why, Unfused) else f"{name} is not fused with these arguments"
        is_allowed = isinstance(why, Allowed)
    return boundary.outside(tracer, real, args, kwargs, reason, is_allowed)

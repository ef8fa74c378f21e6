"""Decides which loops of a traced function run as native code."""

from __future__ import annotations

import ast
import contextlib
import functools
import types
from typing import Any

from fuseops import faults
from fuseops.loops import lending, steps, untraced
from fuseops.loops.counting import has_more_rounds
from fuseops.loops.emit.rules.calls import rule_of
from fuseops.loops.emit.values import NotCompiled
from fuseops.loops.front.hooks import with_hooks
from fuseops.loops.front.loop import Loop, Offer
from fuseops.loops.front.scopes import Scope
from fuseops.loops.front.source import definition_of
from fuseops.loops.guarded import GuardedCaptures
from fuseops.loops.runner import CompiledLoop, compiled_for
from fuseops.loops.scans import offers
from fuseops.proxies import trees
from fuseops.proxies.proxy import Guarded, Lazy, Selected
from fuseops.trace.replay import budget, errstate
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary, overflows

UNROLLED_ROUNDS = 32
"""A loop with no more rounds is traced through, so that its work fuses with what is around it."""

UNROLLED_STEPS = 8
"""The same for the time steps of a stencil, which compiled code tiles."""

WIDE = 10_000
"""On arrays of so many elements, fusing what a compiled loop would leave to NumPy repays tracing the rounds."""


def hooked(code: types.CodeType) -> types.CodeType | None:
    """A function's code, in which each loop is offered for compiling. None if its source is missing."""
    return _hooked(code, code.co_filename)


@functools.lru_cache(maxsize=1024)
def _hooked(code: types.CodeType, filename: str) -> types.CodeType | None:
    definition = definition_of(code)
    return with_hooks(definition, _offer) if definition else None


def _offer(loop: Loop, variables: dict[str, Any], scope: Scope) -> Offer | None:
    tracer: Tracer = scope.globals.tracer  # type: ignore[attr-defined]
    phase = tracer.phase
    if phase.is_eager or phase.is_forwarding or phase.failure or tracer.rule_depth or errstate.is_checked():
        return None
    if tracer.step:
        return offers.offer_in_case(tracer, tracer.step, loop, variables, scope) if tracer.step.decide else None
    if tracer.tape or not tracer.backend.runs_loops:
        return offers.offer(tracer, loop, variables, scope)
    while True:
        sole = [name for name in variables if trees.is_sole(variables, name, others=1)]
        containers = tracer.journal.stores.sole_containers()
        with contextlib.closing(GuardedCaptures(tracer, loop, variables, scope)) as captures:
            if (offer := _attempt(tracer, loop, captures, variables, sole, containers)) is not NotImplemented:
                return offer
        _make_deferred_changes(tracer)


def _attempt(
    tracer: Tracer,
    loop: Loop,
    captures: GuardedCaptures,
    variables: dict[str, Any],
    sole: list[str],
    containers: set[int],
) -> Any:
    """An Offer or None. It gives NotImplemented if the loop may depend on a change that the trace has deferred."""
    journal = tracer.journal
    is_short = not has_more_rounds(loop, captures, UNROLLED_ROUNDS)
    if is_short and not (_counts_steps(loop) and has_more_rounds(loop, captures, UNROLLED_STEPS)):
        return None
    for part in () if is_short else map(variables.get, sorted(loop.used)):
        if type(part) is Selected:
            tracer.expect_loop()
            tracer.pick(part)
    compiled = compile_loop(tracer, loop, captures)
    if is_short and not (isinstance(compiled, CompiledLoop) and _is_plain_stencil(compiled)):
        return None
    if isinstance(compiled, CompiledLoop):
        values = [captures.at(path) for path in compiled.inputs]
        if not tracer.backend.runs_loops or _is_better_unrolled(tracer, compiled, captures, values):
            return None
        if may_miss_a_change(tracer, compiled, captures):
            return _run_on_loan(tracer, compiled, captures, sole, containers) or (None if is_short else NotImplemented)
        if (own := steps.own_changes(compiled, captures, sole)) is not None:
            return steps.run(tracer, compiled, captures, own, sole)
        compiled = NotCompiled("it changes or hands back a list or a dict of the function's that has another name too")
    if captures.has_own_members and tracer.may_go_plain and tracer.budget.is_all_below(budget.PLAIN_ELEMENTS):
        reason = "a loop goes through objects in a list that the call makes, so Python does all but the long loops"
        tracer.restart(steps.place_of(loop)._replace(reason=reason))
    tracer.loops.refusal = f"the loop at line {loop.node.lineno} is not compiled, because {compiled}"
    variables = {name: variables[name] for name in loop.used & variables.keys()}
    if tracer.options.strict or not tracer.backend.runs_loops or not untraced.can_run(loop, captures, variables, sole):
        return None
    if not untraced.is_too_long_to_trace(tracer, loop, captures, variables):
        return None
    return NotImplemented if journal.has_deferred else untraced.run(tracer, loop, captures, variables, compiled)


def _run_on_loan(
    tracer: Tracer, compiled: CompiledLoop, captures: GuardedCaptures, sole: list[str], containers: set[int]
) -> Offer | None:
    tracer.journal.stores.forget_dead()
    if not (loan := lending.loan_for(tracer, compiled, captures, containers)):
        return None
    own = steps.own_changes(compiled, captures, sole, loan.containers)
    return None if own is None else steps.run(tracer, compiled, captures, own, sole, loan)


def may_miss_a_change(tracer: Tracer, compiled: CompiledLoop, captures: GuardedCaptures) -> bool:
    """Whether a loop may depend on a change that the trace has deferred."""
    journal, values = tracer.journal, [captures.at(path) for path in compiled.inputs]
    has_objects = any(type(captures.at(path)) is Guarded for path in compiled.changed)
    may_be_stale = has_objects or journal.stores.has_containers or journal.variables.has_stores()
    return journal.has_deferred and (may_be_stale or journal.is_deferred_among(values))


def _counts_steps(loop: Loop) -> bool:
    return isinstance(node := loop.node, ast.For) and ast.unparse(node.iter).startswith("range(")


def _is_plain_stencil(compiled: CompiledLoop) -> bool:
    """Whether it has nothing that a trace would do better, or that could keep the call from being replayed."""
    return compiled.has_stencil and not (compiled.delegates or compiled.changed or compiled.prints)


def _make_deferred_changes(tracer: Tracer) -> None:
    """A new list that is only in an attribute, as after `self.history = []`, becomes one from outside."""
    tracer.expect_loop()
    tracer.disable_replay("a compiled loop may read what the call has stored")
    tracer.journal.stores.replace_sole(lambda own: Guarded(tracer, boundary.real_arguments(tracer, own), ""))
    tracer.commit()


def compile_loop(tracer: Tracer, loop: Loop, captures: GuardedCaptures) -> CompiledLoop | NotCompiled:
    """The loop's code, or why it has none."""
    try:
        return compiled_for(loop, captures)
    except Exception as error:
        if not faults.is_interruption(error):
            tracer.abandon(error)
        raise


def _is_better_unrolled(tracer: Tracer, compiled: CompiledLoop, captures: GuardedCaptures, values: list[Any]) -> bool:
    """Whether a loop on whole arrays needs what only a trace has: stable rewrites, or more kernels."""
    if not compiled.rank:
        return False
    codes = [compiled.loop.definition.code, *(x.proxy_value.__code__ for x in values if _is_helper(x))]
    if tracer.options.stabilize and overflows.may_be_rewritten(codes):
        return True
    sizes = [x.proxy_layout.size for x in values if type(x) is Lazy] if compiled.delegates else []
    if sizes:
        tracer.fix_size()
    is_wide = max(sizes, default=0) >= WIDE
    return is_wide and not untraced.is_too_long_to_trace(tracer, compiled.loop, captures, {"": values})


def _is_helper(value: object) -> bool:
    function = value.proxy_value if type(value) is Guarded else None
    return type(function) is types.FunctionType and not rule_of(function)

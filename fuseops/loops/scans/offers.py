"""Decides which rounds of a loop become a scan."""

from __future__ import annotations

import ast
import contextlib
from typing import Any

from fuseops.builder.builder import ScanStep
from fuseops.builder.refusals import ARGUMENT_ERRORS, NeedsValues, Unfused
from fuseops.loops.counting import has_more_rounds
from fuseops.loops.front.instructions import Ending
from fuseops.loops.front.loop import Loop, Offer
from fuseops.loops.front.scopes import Scope
from fuseops.loops.front.variables import assigned, can_run_apart, loaded
from fuseops.loops.guarded import GuardedCaptures
from fuseops.loops.scans.rounds import Rounds
from fuseops.loops.scans.step import Scan, TakesTurns
from fuseops.trace.tracer import Tracer

UNROLLED_ROUNDS = 64
"""A loop with no more rounds is traced through, so that they fuse with each other."""

FIRST_ROUNDS = 3
"""So many are traced first. It is also the most arrays that may take turns, as in `old, u, new = u, new, old`."""

_IN_HEADERS = {"range", "enumerate", "zip", "reversed", "len", "np.arange", "np.linspace"}


def offer(tracer: Tracer, loop: Loop, variables: dict[str, Any], scope: Scope) -> Offer | None:
    node, why = loop.node, ""
    if not isinstance(node, ast.For):
        why = "it is a `while` loop"
    elif not _is_plain(loop, node, scope.globals):
        why = "it has `break`, `return` or `try`, or goes through something other than a range or arrays"
    with contextlib.closing(GuardedCaptures(tracer, loop, variables, scope)) as captures:
        if not has_more_rounds(loop, captures, UNROLLED_ROUNDS):
            return None
    if not why and isinstance(node, ast.For):
        rounds = Rounds(tracer, loop, node, variables, scope)
        if rounds.columns and rounds.count > UNROLLED_ROUNDS:
            _run(rounds)
            return Offer(Ending.FINISHED, {x: rounds.variables[x] for x in loop.outputs if x in rounds.variables})
    _refuse(tracer, loop, why or "it has few rounds of its own, or goes through something other than a range or arrays")
    return None


def offer_in_case(tracer: Tracer, step: ScanStep, loop: Loop, variables: dict[str, Any], scope: Scope) -> Offer | None:
    """The same in a case of a batch. If the rounds branch, a compiled loop over the cases is faster, if one can run."""
    decide = step.decide
    if tracer.backend.runs_loops and not tracer.tape:
        step.decide = None
    try:
        return offer(tracer, loop, variables, scope)
    finally:
        step.decide = decide


def _refuse(tracer: Tracer, loop: Loop, why: object) -> None:
    tracer.loops.refusal = f"the loop at line {loop.node.lineno} is traced round by round, because {why}"


def _is_plain(loop: Loop, node: ast.For, scope: Any) -> bool:
    """Whether its body is a function of its variables, and reading its header twice does no harm."""
    callees = {ast.unparse(part.func) for part in ast.walk(node.iter) if isinstance(part, ast.Call)}
    has_builtins = callees <= _IN_HEADERS and callees.isdisjoint({*scope, *scope.real, *loop.own_names})
    is_apart = all(can_run_apart(part, (ast.Return, ast.Break, ast.Try)) for part in (node.iter, *node.body))
    return (
        has_builtins
        and is_apart
        and not loop.after.is_caught
        and assigned(node) <= loop.routine.own
        and not loop.shared
    )


def _run(rounds: Rounds) -> None:
    tracer, done = rounds.tracer, FIRST_ROUNDS
    tracer.fix_size()
    _refuse(tracer, rounds.loop, "a scan cannot have a break")
    rounds.trace(range(1))
    start, old = tracer.operations, set(tracer.pending.changed.values())
    rounds.trace(range(1, done))
    changed = (storage for time, storage in tracer.pending.changed.items() if time > start)
    written = list(dict.fromkeys(each for each in changed if each.origin or each in old))
    del old
    for period in range(1, FIRST_ROUNDS + 1):
        count, draws = (rounds.count - done - 1) // period * period, len(tracer.journal.draws)
        try:
            Scan(rounds, written, range(done, done + count), period).record()
        except (NeedsValues, Unfused, *ARGUMENT_ERRORS) as why:
            tracer.journal.draws.undo(draws)
            _refuse(tracer, rounds.loop, why)
            if type(why) is TakesTurns and rounds.columns.keys().isdisjoint(loaded(*rounds.node.body)):
                continue
        else:
            done, tracer.loops.refusal = done + count, ""
        break
    rounds.trace(range(done, rounds.count))

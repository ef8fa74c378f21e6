"""A long loop that does not compile as a whole is one break. It runs on real values, and so needs no guards.

If native code can do most of it, Python does only the *gaps*, and after each the loop goes on natively.
"""

from __future__ import annotations

import ast
import contextlib
import types
from collections.abc import Collection
from typing import Any

from fuseops import faults
from fuseops.loops import guarded, steps
from fuseops.loops.captures import Captures
from fuseops.loops.counting import has_more_rounds, may_be_long
from fuseops.loops.emit.outside import ROOT, FunctionType
from fuseops.loops.emit.values import NotCompiled
from fuseops.loops.front import resuming
from fuseops.loops.front.instructions import Ending
from fuseops.loops.front.loop import Loop, Offer
from fuseops.loops.front.resuming import Activation
from fuseops.loops.front.scopes import Scope
from fuseops.loops.front.variables import assigned, can_run_apart, exposed, loaded, repeated_part
from fuseops.loops.guarded import GuardedCaptures
from fuseops.loops.runner import CompiledLoop, Stop, compiled_for
from fuseops.proxies import bytecode, trees
from fuseops.proxies.proxy import Guarded, Lazy
from fuseops.trace.replay import budget
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary, small

TRACED_ROUNDS = 200
"""A loop with no more rounds is traced. With more, a branch on a value in each would pass the budget for breaks."""

WORK_PER_GAP, FREE_GAPS = 1500, 3
"""Going back to native code takes as long as so many rounds in Python. With fewer between gaps, Python does all."""

MAX_VARIANTS = 12
"""The most versions of its code that one run of a loop may use. Each takes a compilation."""


def is_too_long_to_trace(tracer: Tracer, loop: Loop, captures: GuardedCaptures, variables: dict[str, Any]) -> bool:
    """Whether its rounds are likely to pass the budget, and do not work on arrays that repay tracing."""
    if not may_be_long(loop, captures):
        return False
    parts = [part for node in loop.node.body for part in ast.walk(node)]
    operations = sum(isinstance(part, ast.BinOp | ast.AugAssign | ast.Call | ast.Subscript) for part in parts)
    is_straight = not any(isinstance(part, ast.If | ast.IfExp | ast.For | ast.While) for part in parts)
    limit = max(TRACED_ROUNDS, is_straight * budget.SINGLE_OPERATIONS // max(operations, 1))
    sizes = [x.proxy_layout.size for value in variables.values() for x in guarded.parts_in(value) if type(x) is Lazy]
    if sizes:
        tracer.fix_size()
    is_large = (largest := max(sizes, default=0)) >= budget.LARGE
    has_product = any(isinstance(part, ast.MatMult) for part in parts)  # whose work outgrows its operands
    if (is_large or has_product) and _goes_through_chunks(loop, captures):
        return False
    if is_large:
        return type(loop.node) is not ast.While and has_more_rounds(loop, captures, max(limit, largest // 100))
    return has_more_rounds(loop, captures, limit)


def _goes_through_chunks(loop: Loop, captures: GuardedCaptures) -> bool:
    """Whether it has no inner loop, and goes through what a helper gives. Such a count is unknown, but mostly small."""
    kinds = (captures.type_at((ROOT, "free", name)) for name in loop.header_names)
    return len(loop.inner) == 1 and FunctionType in map(type, kinds)


def can_run(loop: Loop, captures: GuardedCaptures, variables: dict[str, Any], sole: Collection[str]) -> bool:
    """Whether the loop does the same on the real forms of its variables."""
    own = [
        x
        for name in loop.cells
        if not captures.real_cell(captures.scope.cells[name])
        for x in guarded.parts_in(variables.get(name))
    ]
    if any(type(each) in trees.MUTABLE for each in own):
        return False
    return (
        all(can_run_apart(part, ()) for part in repeated_part(loop.node))
        and all(guarded.can_hand_over(each, with_cells=True) for each in variables.values())
        and all(steps.is_reassigned(loop, name, sole) for name in _may_change(loop, variables))
    )


def _may_change(loop: Loop, variables: dict[str, Any]) -> set[str]:
    """The variables with containers of the function's own that the loop may change or hand back."""
    depths = exposed(*repeated_part(loop.node)) | dict.fromkeys(loop.assigned, 0)
    return {name for name in depths.keys() & variables.keys() if _has_container(variables[name], depths[name])}


def _has_container(held: Any, depth: int) -> bool:
    """Whether there is a mutable one, at some depth or further in."""
    if not depth:
        return any(type(x) in trees.MUTABLE for x in guarded.parts_in(held))
    return not trees.is_flat(held) and any(_has_container(x, depth - 1) for x in trees.children(held) or ())


def run(tracer: Tracer, loop: Loop, captures: GuardedCaptures, variables: dict[str, Any], why: NotCompiled) -> Offer:
    """Take the break."""
    code = loop.definition.code
    reason = tracer.loops.refusal
    if is_native := loop.routine.is_interpretable and (
        captures.has_own_members or not _is_mostly_python(tracer, loop, why)
    ):
        reason = f"Python does a part of the loop at line {loop.node.lineno}, because {why}"
        tracer.begin_loop(steps.place_of(loop))
    arrays = tuple(x for value in variables.values() for x in guarded.parts_in(value) if type(x) is Lazy)
    tracer.prefer_plain(reason, arrays)
    tracer.disable_replay(reason)
    if not arrays:
        tracer.interrupt(reason)
    tracer.flush()
    forms = guarded.RealForms(tracer, captures)
    cells = {
        x: forms.cell(captures.scope.cells[x]) if x in loop.used | assigned(loop.node) else types.CellType()
        for x in loop.cells
    }
    reals = {name: forms.of(variables[name]) for name in variables.keys() - cells.keys()}
    function = types.FunctionType(code, captures.real_globals, closure=tuple(cells[x] for x in code.co_freevars))
    outputs = [name for name in loop.outputs if name in loop.assigned | _may_change(loop, variables)]

    def whole_loop(given: dict[str, Any], *reachable: object) -> tuple[Any, ...]:
        own = Activation(
            loop.routine, 0, {name: given.pop(name) for name in list(given)}, Scope(function.__globals__, cells)
        )
        ending, left = steps.finish(loop, with_gaps(loop, own, is_native))
        names = [name for name in ("", *outputs) if name in left]
        return ending.name, tuple(names), *(left[name] for name in names)

    args = Guarded(tracer, reals, ""), Guarded(tracer, [function, *cells.values()], ""), *arrays
    try:
        ending, names, *values = boundary.outside(tracer, whole_loop, args, {}, reason)
    finally:
        forms.update_cells()
    tracer.loops.refusal = ""
    return Offer(Ending[ending], dict(zip(names, values, strict=True)))


def _is_mostly_python(tracer: Tracer, loop: Loop, why: NotCompiled) -> bool:
    """Whether what does not compile is in each round of a deepest loop, and no helper has a loop."""
    if loop.shared or not is_in_deepest_loop(loop, why):  # only real cells compile
        return False
    codes = {each.__code__ for each in small.functions_within_reach(tracer)} - {loop.definition.code}
    names = {getattr(part, "attr", None) for part in ast.walk(loop.node)} | loaded(loop.node)
    calls_helper = any(code.co_name in names for code in codes) or not loop.used.isdisjoint(_callees(loop))
    return not (calls_helper and any(bytecode.scan(code).has_loop for code in (*codes, *_inner_codes(loop))))


def is_in_deepest_loop(loop: Loop, why: NotCompiled) -> bool:
    level = [loop.node]
    while inner := [each for node in level for each in loop.inner[node]]:
        level = inner
    return why.line is not None and any(x.lineno <= why.line <= (x.body[-1].end_lineno or 0) for x in level)


def _callees(loop: Loop) -> set[str]:
    return {x.func.id for x in ast.walk(loop.node) if isinstance(x, ast.Call) and isinstance(x.func, ast.Name)}


def _inner_codes(loop: Loop) -> list[types.CodeType]:
    return [each for each in loop.definition.code.co_consts if isinstance(each, types.CodeType)]


def compiled_with_gaps(loop: Loop, captures: Captures, start: int) -> CompiledLoop | None:
    """A fault of the compiler leaves the loop to Python."""
    try:
        return found if isinstance(found := compiled_for(loop, captures, start), CompiledLoop) else None
    except Exception as error:
        if faults.is_interruption(error):
            raise
        faults.Fault(error).report(loop.definition.code.co_qualname)
    return None


def with_gaps(loop: Loop, own: Activation, is_native: bool) -> Stop:
    """Run native code and Python in turn, for as long as that pays."""
    scope = own.scope
    routine, credit, used = loop.routine, FREE_GAPS * WORK_PER_GAP, set[CompiledLoop]()
    while is_native and credit > 0 and len(used) < MAX_VARIANTS:
        with contextlib.closing(Captures(routine, own.registers, scope)) as captures:
            if not (compiled := compiled_with_gaps(loop, captures, own.position)):
                break
            copied = sum(len(captures.at(path)) for path in compiled.copied)
            stop = compiled.run(tuple(map(captures.at, compiled.inputs)))
        if stop.ending:
            return stop
        own, credit = stop.activations[0], credit + stop.work - (WORK_PER_GAP + copied) * (compiled in used)
        own.scope = scope
        own.registers = stop.variables = {x: y for x, y in own.registers.items() if not routine.is_free(x)}
        used.add(compiled)
        origin = tuple((each.routine, each.position) for each in stop.activations)
        if stop.errors or origin not in (compiled.lessons.gaps or ()):
            return stop
        try:
            if outcome := resuming.resume(stop.activations, pauses=True):
                return Stop(*outcome, [], 0, [])
        except BaseException as error:
            return Stop(None, own.registers, [own], 0, [error])
    return Stop(None, own.registers, [own], 0, [])

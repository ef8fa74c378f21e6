"""Decides which loops of a traced function run as native code, and makes each a step of the trace and of its replay."""

from __future__ import annotations

import ast
import functools
import math
import sys
import types
from typing import Any, NamedTuple

from fuseops import faults
from fuseops.loops.captures import Captures
from fuseops.loops.counting import has_more_rounds
from fuseops.loops.emit.outside import CaptureType
from fuseops.loops.emit.values import NotCompiled, Path
from fuseops.loops.front.instructions import Ending
from fuseops.loops.front.loop import Loop, Offer, with_hooks
from fuseops.loops.front.source import definition_of
from fuseops.loops.front.variables import loaded
from fuseops.loops.runner import NO_VALUE, CompiledLoop
from fuseops.proxies import trees
from fuseops.proxies.proxy import Guarded, Lazy
from fuseops.proxies.storage import Known
from fuseops.trace import host
from fuseops.trace.breaks import Break
from fuseops.trace.replay import budget, errstate
from fuseops.trace.replay.dependence import Role
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary, overflows, steps

UNROLLED_ROUNDS = 32
"""A loop with no more rounds is traced through, so that its work fuses with what is around it."""

UNROLLED_STEPS = 200
"""The same for a loop on whole arrays, whose kernels fuse across statements and run on threads."""

WIDE, UNROLLED_WIDE_STEPS = 10_000, 1_000
"""On so many elements those kernels are two or three times as fast, which repays tracing more rounds."""

VARIANTS = 16
"""The sets of captured types for which a loop keeps its code, or the reason that it has none."""


class _Variant(NamedTuple):
    types: dict[Path, CaptureType]
    compiled: CompiledLoop | None
    reason: str


def hooked(code: types.CodeType) -> types.CodeType | None:
    """A function's code, in which each loop is offered for compiling. None if its source is missing."""
    return _hooked(code, code.co_filename)


@functools.lru_cache(maxsize=1024)
def _hooked(code: types.CodeType, filename: str) -> types.CodeType | None:
    definition = definition_of(code)
    return with_hooks(definition, functools.partial(_offer, {})) if definition else None


def _offer(variants: dict[Loop, tuple[_Variant, ...]], loop: Loop, variables: dict[str, Any]) -> Offer | None:
    scope: Any = sys._getframe(2).f_globals
    tracer: Tracer = scope.tracer
    phase = tracer.phase
    if phase.is_eager or phase.is_forwarding or phase.failure or tracer.tape or tracer.step or tracer.rule_depth:
        return None
    if not tracer.backend.runs_loops or errstate.is_checked() or tracer.journal.variables.has_stores():
        return None
    captures = Captures(tracer, loop, variables, scope)
    if not has_more_rounds(loop, captures, UNROLLED_ROUNDS):
        return None
    variant = next((each for each in variants.get(loop, ()) if _matches(each, captures)), None)
    if variant is None:
        variant = _compile(tracer, loop, captures)
        variants[loop] = (variant, *variants.get(loop, ())[: VARIANTS - 1])
    if variant.compiled is None:
        tracer.loops.refusal = f"the loop at line {loop.node.lineno} is not compiled, because {variant.reason}"
        return None
    values = [captures.at(path) for path in variant.compiled.inputs]
    if not tracer.backend.runs_loops or _is_better_unrolled(tracer, variant.compiled, captures, values):
        return None
    if any(type(part) in trees.MUTABLE for path in variant.compiled.kept for part in trees.walk(captures.at(path))):
        return None  # it would hand back a copy of one of the function's own lists
    return _run(tracer, variant.compiled, values, variables)


def _matches(variant: _Variant, captures: Captures) -> bool:
    return all(captures.type_at(path) == kind for path, kind in variant.types.items())


def _compile(tracer: Tracer, loop: Loop, captures: Captures) -> _Variant:
    seen = _Seen(captures)
    try:
        return _Variant(seen.types, CompiledLoop(loop, seen), "")
    except NotCompiled as why:
        return _Variant(seen.types, None, str(why))
    except Exception as error:
        if not faults.is_interruption(error):
            tracer.abandon(error)
        raise


class _Seen:
    """An environment that notes what is asked of it, in order."""

    def __init__(self, captures: Captures) -> None:
        self._captures = captures
        self.types: dict[Path, CaptureType] = {}

    def type_at(self, path: Path) -> CaptureType:
        return self.types.setdefault(path, self._captures.type_at(path))


def _is_better_unrolled(tracer: Tracer, compiled: CompiledLoop, captures: Captures, values: list[Any]) -> bool:
    """Whether a loop's rounds are few, or large, and each does the same work on whole arrays."""
    if not compiled.rank:
        return False
    codes = [compiled.loop.definition.code, *(x.proxy_value.__code__ for x in values if _is_function(x))]
    if tracer.options.stabilize and overflows.may_be_rewritten(codes):
        return True
    loop, shapes = compiled.loop, [x.proxy_layout.shape for x in values if type(x) is Lazy]
    if not (_has_moving_slices(loop) or has_more_rounds(loop, captures, UNROLLED_STEPS)):
        return True
    tracer.fix_size()
    if _has_moving_slices(loop):  # they are taken to divide the largest array among them
        return not has_more_rounds(loop, captures, max(map(math.prod, shapes), default=0) // budget.LARGE)
    widest = max((math.prod(shape[-compiled.rank :]) for shape in shapes), default=0)
    return widest >= budget.LARGE or (widest >= WIDE and not has_more_rounds(loop, captures, UNROLLED_WIDE_STEPS))


def _is_function(value: object) -> bool:
    return type(value) is Guarded and type(value.proxy_value) is types.FunctionType


@functools.lru_cache(maxsize=256)
def _has_moving_slices(loop: Loop) -> bool:
    def is_slice(node: ast.AST) -> bool:
        return isinstance(node, ast.Slice) or (isinstance(node, ast.Call) and "slice" in loaded(node.func))

    return not loop.assigned.isdisjoint(loaded(*filter(is_slice, ast.walk(loop.node))))


def _run(tracer: Tracer, compiled: CompiledLoop, values: list[Any], variables: dict[str, Any]) -> Offer:
    """Run the loop now, and have a replay run it."""
    loop, recorder = compiled.loop, tracer.recorder
    changed = [values[index] for index in compiled.written]
    tracer.begin_loop(Break(f"`{type(loop.node).__name__.lower()}`", loop.routine.filename, loop.node.lineno))
    steps.prepare(tracer, values, changed)
    line = f"{recorder.constant(compiled)}({', '.join(host.emit_source(tracer, value) for value in values)})"
    run = functools.partial(compiled, *boundary.real_arguments(tracer, values))
    recorder.before_call()
    try:
        results, source = steps.take(tracer, line, run, changed)
    except Exception as error:
        tracer.disable_replay(f"it catches a {type(error).__name__}")
        raise
    assert results
    ending, returned, *outputs = (Known(each, source and f"{source}[{index}]") for index, each in enumerate(results))
    if loop.may_return or loop.node.orelse:
        recorder.guard_identity(ending.source, ending.value)
    if ending.value is Ending.RETURNED:
        return Offer(ending.value, {"": _held(tracer, loop, returned, is_result=True)})
    held = {}
    for name, output in zip(loop.outputs, outputs, strict=True):
        if name not in variables:
            verb = "is" if output.value is NO_VALUE else "is not"
            recorder.guard(f"{output.source} {verb} {recorder.constant(NO_VALUE)}", Role.CHECK)
        if output.value is not NO_VALUE:
            held[name] = _held(tracer, loop, output, loop.is_last)
    return Offer(ending.value, held)


def _held(tracer: Tracer, loop: Loop, real: Known, is_result: bool) -> Any:
    """What the function holds for a value from a loop. One that only goes back to the caller needs no guard."""
    if is_result and tracer.code.is_in_root(loop.definition.code):
        return Guarded(tracer, *real)
    with tracer.pending.making():
        return tracer.wrap(*real)

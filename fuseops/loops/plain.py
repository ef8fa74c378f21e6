"""The copy of a function that a call runs if it is left to NumPy. Its long loops still run as native code."""

from __future__ import annotations

import contextlib
import functools
import types
from typing import Any, NamedTuple

from fuseops.interop import solvers
from fuseops.loops import steps
from fuseops.loops.captures import Captures
from fuseops.loops.counting import has_more_rounds, may_be_long
from fuseops.loops.front.hooks import Calls, with_own_hooks
from fuseops.loops.front.loop import Loop, Offer
from fuseops.loops.front.resuming import Activation
from fuseops.loops.front.scopes import Scope
from fuseops.loops.front.source import definition_of
from fuseops.loops.front.variables import can_run_apart, repeated_part
from fuseops.loops.untraced import compiled_with_gaps, is_in_deepest_loop, with_gaps
from fuseops.proxies import bytecode, classify
from fuseops.proxies.operators import Function
from fuseops.trace.replay import errstate

PLAIN_ROUNDS = 500
"""Fewer rounds would not repay reading the types of what a loop uses."""


class Copier(NamedTuple):
    names: frozenset[str]
    """A helper that is called by one of these is copied in turn, and a solver gets a fused function."""
    fuse: Function

    def copy(self, function: types.FunctionType) -> types.FunctionType:
        code = function.__code__
        if not (hooked := _hooked_codes(code, code.co_filename, self)):
            definition = None if bytecode.why_uncopyable(function) else definition_of(code)
            calls = Calls(self.names, self._entered)
            hooked.append(with_own_hooks(definition, _offer, _is_worth_offering, calls) if definition else code)
        copy = types.FunctionType(hooked[0], function.__globals__, None, function.__defaults__, function.__closure__)
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy

    def _entered(self, callee: Any) -> Any:
        if type(callee) is types.MethodType:
            return types.MethodType(self._entered(callee.__func__), callee.__self__)
        if solvers.is_solver(callee):
            return functools.partial(solvers.solve, self.fuse, callee)
        return self.copy(callee) if type(callee) is types.FunctionType and classify.is_users(callee) else callee


@functools.lru_cache(maxsize=1024)
def _hooked_codes(code: types.CodeType, filename: str, copier: Copier) -> list[types.CodeType]:
    """The place for a function's code with its hooks."""
    return []


def _offer(loop: Loop, variables: dict[str, Any], scope: Scope) -> Offer | None:
    registers = {name: variables[name] for name in loop.used & variables.keys() - scope.cells.keys()}
    with contextlib.closing(Captures(loop.routine, registers, scope)) as captures:
        if not (has_more_rounds(loop, captures, PLAIN_ROUNDS) and may_be_long(loop, captures)) or errstate.is_checked():
            return None
        compiled = compiled_with_gaps(loop, captures, 0)
    if not compiled or any(is_in_deepest_loop(loop, why) for why in (compiled.lessons.gaps or {}).values()):
        return None
    ending, left = steps.finish(loop, with_gaps(loop, Activation(loop.routine, 0, registers, scope), is_native=True))
    return Offer(ending, {name: left[name] for name in ("", *loop.outputs) if name in left})


def _is_worth_offering(loop: Loop) -> bool:
    """Whether Python can do any part of a loop, and its text alone does not show that it is short."""
    is_portable = loop.routine.is_interpretable and all(can_run_apart(part, ()) for part in repeated_part(loop.node))
    return is_portable and has_more_rounds(loop, Captures(loop.routine, {}, Scope({}, {})), PLAIN_ROUNDS)

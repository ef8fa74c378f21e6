"""Runs the cases of a batch as a compiled loop, for a function that needs their values."""

from __future__ import annotations

import ast
import contextlib
import copy
import functools
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from fuseops.loops import steps, tracing
from fuseops.loops.emit.rules.results import fitting
from fuseops.loops.emit.values import NotCompiled as NotCompiled
from fuseops.loops.front.loop import Loop, Offer
from fuseops.loops.front.scopes import Scope
from fuseops.loops.front.source import definition_from
from fuseops.loops.front.variables import live_after_loops
from fuseops.loops.guarded import GuardedCaptures
from fuseops.loops.runner import CompiledLoop
from fuseops.proxies import trees
from fuseops.proxies.proxy import Lazy
from fuseops.scalar.value import DType
from fuseops.trace.python import scopes
from fuseops.trace.tracer import Tracer

Skeleton: TypeAlias = "tuple[Skeleton, ...] | int"
"""Nested tuples, with a number in place of each leaf."""

_GLOBALS = {"fitting": fitting, "__name__": __name__}
_LOOP = """\
def cases({names}):
    for i in range({rounds}):
        {target} = function({args})
{stores}
    return {kept}
"""


class Cases:
    """Calls of a function on the elements of some stacks. In `args`, each leaf is the number of one of the `values`."""

    def __init__(
        self, tracer: Tracer, function: object, args: tuple[Skeleton, ...], values: Sequence[Any], stacks: Iterable[int]
    ) -> None:
        self._tracer, self._count = tracer, len(values)
        self._variables = {"function": function} | {f"x{index}": value for index, value in enumerate(values)}
        leaves = [f"x{index}" for index in range(len(values))]
        for index in stacks:
            leaves[index] += "[i]" if values[index].ndim == 1 else "[i].copy()"
        self._args = ", ".join(_spelled(each, leaves) for each in args)

    def first(self) -> Any:
        """The first case's result. It raises NotCompiled before anything has run."""
        return self._run(_loop(self._count, self._args, "result", 0), {}).variables.pop("result")

    def rest(self, result: Skeleton, firsts: Sequence[Any], size: object) -> list[Any]:
        """Each leaf of the results of all the cases, given the first one's. It raises NotCompiled in the same way."""
        target = _spelled(result, [f"y{index}" for index in range(len(firsts))])
        loop, call = _loop(self._count, self._args, target, len(firsts)), self._tracer.call

        def stack(index: int, dtype: DType) -> Any:
            first = firsts[index]
            out = call(np.empty, ((size, *(first.shape if type(first) is Lazy else ())), dtype))
            out[0] = first
            return out

        outs = [stack(index, np.result_type(trees.specimen(first))) for index, first in enumerate(firsts)]
        while True:
            try:
                self._run(loop, {f"out{index}": out for index, out in enumerate(outs)})
            except NotCompiled as why:
                if not why.wider:
                    raise
                outs[why.wider[0]] = stack(*why.wider)
            else:
                return outs

    def _run(self, loop: Loop, outs: dict[str, Any]) -> Offer:
        tracer = self._tracer
        scope = Scope(scopes.globals_for(tracer, _GLOBALS), {})
        with contextlib.closing(GuardedCaptures(tracer, loop, self._variables | outs, scope)) as captures:
            if not isinstance(compiled := tracing.compile_loop(tracer, loop, captures), CompiledLoop):
                raise copy.copy(compiled)  # the loop keeps the original, which must hold no frames
            if compiled.changed or compiled.prints or steps.own_changes(compiled, captures, ()) != set():
                raise NotCompiled("it prints, or changes an object or a list")
            if tracing.may_miss_a_change(tracer, compiled, captures):
                raise NotCompiled("it follows a change to an object or a list")
            offer = steps.run(tracer, compiled, captures, set())
            assert offer, "only a loan can be refused"
            return offer


def _spelled(skeleton: Skeleton, leaves: Sequence[str]) -> str:
    if isinstance(skeleton, tuple):
        return f"({''.join(_spelled(each, leaves) + ', ' for each in skeleton)})"
    return leaves[skeleton]


@functools.lru_cache(maxsize=256)
def _loop(values: int, args: str, target: str, outs: int) -> Loop:
    """With no `outs`, the loop that keeps the first case's result. Otherwise the one that stores all the others'."""
    text = _LOOP.format(
        names=", ".join(["function", *(f"x{k}" for k in range(values)), *(f"out{k}" for k in range(outs))]),
        rounds="1, len(out0)" if outs else "1",
        target=target,
        args=args,
        stores="\n".join(f"        out{k}[i] = fitting(y{k}, out{k}, {k})" for k in range(outs)),
        kept="" if outs else target,
    )
    definition = definition_from(text, "<vmap>")
    assert isinstance(definition.node, ast.FunctionDef)
    ((node, after),) = live_after_loops(definition.node).items()
    return Loop(definition, node, after, lambda *_: None)

"""`vjp`. Outside a trace it keeps the forward graph and copies of its inputs, and both halves replay."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from fuseops.gradients import transforms
from fuseops.gradients.parameters import Outline
from fuseops.gradients.transforms import Traced, TraceOnly
from fuseops.graph.node import CustomGradient, Input, Node
from fuseops.passes import dependence
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Guarded
from fuseops.proxies.storage import Known
from fuseops.trace import migration
from fuseops.trace.inlining import inlined_as
from fuseops.trace.state.bindings import Bindings
from fuseops.trace.tracer import Tracer


class _FixedSizes(Traced):
    """One whose sizes never become symbols, which mean nothing outside their own trace."""

    __slots__ = ()
    takes_symbols = False


class _Backward(TraceOnly):
    """The backward pass of one forward graph. It takes the values of that graph's inputs, and a cotangent."""

    def __init__(self, tracer: Tracer, inputs: Outline, outputs: Outline) -> None:
        self.backend, self._history, self._inputs, self._outputs = tracer.backend, tracer.tape.history, inputs, outputs
        self._nodes = dependence.beneath([*inputs.nodes, *outputs.nodes], self._history)
        self._bindings: Bindings | None = tracer.pending.bindings
        self.bound = [node for node in self._nodes if tracer.pending.bindings.get(node)]
        """The arrays and numbers that the graph reads."""
        is_plain = not (tracer.on_gpu or tracer.pending.has_writes or tracer.journal.draws)
        self.is_replayed = is_plain and not tracer.recorder.no_replay_reason and not any(map(_has_state, self._nodes))

    def copies(self, values: Sequence[Any]) -> tuple[Any, ...]:
        """What a call has read, as it is now. After the trace, its bindings say, and then let go of the arrays."""
        if bindings := self._bindings:
            values, self._bindings = [bindings[node].value for node in self.bound], None
            for node in self.bound:
                bindings[node] = Known(None, "")
        pairs = zip(self.bound, values, strict=True)
        return tuple([self.backend.copy(value) if type(node.kind) is Input else value for node, value in pairs])

    def traced(self, tracer: Tracer, proxy: object, /, *args: Any, **kwargs: Any) -> Any:
        kept, cotangent = args
        if not self.is_replayed:
            tracer.disable_replay("it calls the pullback of a call that has no replay")
        migration.move(tracer, self.backend)
        tracer.fix_size()
        new, history = dependence.cloned(self._nodes, self._history)  # a trace may call several pullbacks of one graph
        values = tracer.journal.attribute(kept.proxy_known, "values")
        sources = tracer.recorder.unpack(values.source, len(self.bound))
        for node, value, source in zip(self.bound, values.value, sources, strict=True):
            tracer.pending.bindings[new[node]] = Known(value, source)
        return transforms.pull(tracer, history, self._inputs, self._outputs, cotangent, new.__getitem__)


def _has_state(node: Node) -> bool:
    """Whether a node's gradient rule may hold values of the call that it was traced in."""
    if type(node.kind) is not CustomGradient or (rule := node.kind.rule) is None:
        return False
    return type(rule) is not types.FunctionType or bool(rule.__closure__ or rule.__defaults__ or rule.__kwdefaults__)


@dataclass(eq=False)
class _Pullback(TraceOnly):
    """Takes a cotangent in the form of the result, and gives one for each argument."""

    _backward: Any
    values: tuple[Any, ...]

    def __call__(self, cotangent: object) -> Any:  # type: ignore[override]
        return self._backward(self, cotangent)

    def traced(self, tracer: Tracer, proxy: object, /, *args: object, **kwargs: object) -> Any:
        tracer.disable_replay("it calls the pullback of an earlier call")
        return self._backward.__wrapped__.traced(tracer, None, proxy, *args, *kwargs.values())


class _Forward(TraceOnly):
    """Gives a function's result, its fused backward pass, and the values that this reads."""

    def traced(self, tracer: Tracer, proxy: object, /, *args: object, **kwargs: object) -> Any:
        tracer.fix_size()
        result, inputs = transforms.forward(tracer, args[0], args[1:], {}, range(len(args) - 1))
        backward, bindings = _Backward(tracer, inputs, Outline(result)), tracer.pending.bindings
        if not backward.is_replayed:
            tracer.disable_replay("it keeps its graph for a pullback")
        read = tuple(Guarded(tracer, *bindings[node]) for node in backward.bound)
        fused = Guarded(tracer, *tracer.journal.constant(_FixedSizes(backward, "auto", False, True)))
        return result, fused, read


_forward = _FixedSizes(_Forward(), "auto", False, True)


def _traced_vjp(tracer: Tracer, f: object, /, *args: object) -> tuple[Any, Function]:
    """`vjp` inside a trace. The tape stays on, since the pullback may be called at any time."""
    result, inputs = transforms.forward(tracer, f, args, {}, range(len(args)))
    history, outputs = tracer.tape.history, Outline(result)

    def pull(cotangent: object) -> Any:  # a search for the user's state does not enter a function of ours
        return transforms.pull(tracer, history, inputs, outputs, cotangent)

    return result, functools.partial(pull)


@inlined_as(_traced_vjp)
def vjp(f: Function, /, *args: object) -> tuple[Any, Callable[[Any], tuple[Any, ...]]]:
    """Give `f(*args)`, and a function that multiplies a vector by the Jacobian there.

    That function takes a cotangent, which is the gradient of some loss in `f`'s result, and has the result's shape. It
    gives a tuple with the gradient of that loss in each argument.
    """
    result, fused, read = _forward(f, *args)
    return result, _Pullback(fused, fused.__wrapped__.copies(read))

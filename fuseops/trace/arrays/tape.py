"""What a gradient needs beyond the graph: where computed arrays came from, and where it cannot follow.

A break replaces pending nodes by arrays. While a gradient is being taken, the tape remembers the nodes, and keeps a
copy of any array that they read before it changes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fuseops.graph import build
from fuseops.graph.node import Form, Marker, Node
from fuseops.trace.breaks import Break, here
from fuseops.trace.python import host, kinds, trees
from fuseops.trace.python.proxies import Function, Lazy, Number
from fuseops.trace.replay.recorder import Source
from fuseops.trace.state.storage import Storage

if TYPE_CHECKING:
    from fuseops.trace.state.effects import Effects
    from fuseops.trace.tracer import Tracer


class Rule(Marker):
    """Marks a value whose gradient comes from `function`. See `primitives.with_gradient`."""

    def __init__(self, function: Function | None, operands: Sequence[Any] = ()) -> None:
        self.function, self.operands, self.is_transparent = function, operands, function is not None


class Opaque(NamedTuple):
    """The history of what untraced code made of some values."""

    step: Break
    inputs: tuple[Node, ...]


History = dict[Node, Node | Opaque]
"""For an array that a break has computed: the node whose value it holds, or the untraced step that made it."""


def held_constant(tracer: Tracer, x: Any) -> Any:
    return _marked(tracer, x, Rule(None))


def with_gradient(tracer: Tracer, rule: Function, value: Lazy, *operands: Any) -> Lazy:
    return _marked(tracer, value, Rule(rule, [x.proxy_node if type(x) is Lazy else trees.real(x) for x in operands]))


def _marked(tracer: Tracer, x: Lazy, rule: Rule) -> Lazy:
    return tracer.lazy(build.marked(x.proxy_node, rule), x.proxy_is_scalar) if tracer.tape else x


def sources(node: Node, history: History) -> Sequence[Node]:
    """The nodes that a node's gradient flows to."""
    if node.dtype.kind in "biu":
        return ()
    if (past := history.get(node)) is not None:
        return past.inputs if isinstance(past, Opaque) else (past,)
    if node.form is Form.STORE and isinstance(node.detail, Rule):
        return [operand for operand in node.detail.operands if isinstance(operand, Node)]
    return [arg.base.args[0] if arg.base.form is Form.ADDRESS else arg for arg in node.args]


def affected(outputs: Sequence[Node], known: dict[Node, bool], history: History) -> Iterator[Node]:
    """The nodes beneath `outputs` that depend on those for which `known` is true, operands first. It fills `known`."""
    stack = list(outputs)
    while stack:
        node = stack.pop()
        if node in known:
            continue
        inputs = sources(node, history)
        if waiting := [each for each in inputs if each not in known]:
            stack += [node, *waiting]
            continue
        known[node] = any(known[each] for each in inputs)
        if known[node]:
            yield node


class Tape:
    """It is true while a gradient is being taken."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self.history: History = {}
        self._users = 0
        self._open: list[Node] = []
        """What the functions that are running are being differentiated in."""
        self._known: dict[Node, bool] = {}
        self._kept: list[Lazy] = []
        """What untraced code could read or hand back: the arrays that it was given, and its own that were written."""
        self._leak: Opaque | None = None
        """A step that got differentiated values, and may have left what it made of them anywhere."""

    def __bool__(self) -> bool:
        return self._users > 0

    def begin(self, leaves: list[Node]) -> None:
        self._users += 1
        self._open += leaves
        self._known = dict.fromkeys(self._open, True)

    def end_forward(self, leaves: list[Node]) -> None:
        del self._open[len(self._open) - len(leaves) :]
        self._known = dict.fromkeys(self._open, True)

    def end(self) -> None:
        self._users -= 1
        if not self._users:
            self.close()

    def close(self) -> None:
        self.history, self._known, self._users, self._open, self._kept, self._leak = {}, {}, 0, [], [], None

    def _depends(self, node: Node) -> bool:
        for _ in affected([node], self._known, self.history):
            pass
        return self._known[node]

    def link(self, origin: Node, past: Node) -> None:
        """Note that an array holds what a node computed."""
        if self:
            self.history[origin] = past

    def preserve(self, storages: Sequence[Storage]) -> dict[Storage, NDArray[Any]]:
        """Copies of arrays that are about to be written."""
        if self and storages:
            self._tracer.disable_replay("it writes to an array across a break, under a gradient")
            self._kept += [Lazy(self._tracer, each, each.node.layout) for each in storages if not each.fresh]
        return {storage: self._tracer.backend.copy(storage.array) for storage in storages if self}

    def keep(self, stored: Any) -> None:
        """Note the arrays in a value that the function has stored outside, since it may read them back."""
        if self:
            self._kept += [part for part in trees.walk(stored) if type(part) is Lazy]

    def note_array(self, lazy: Lazy) -> None:
        """An array that has come from outside is opaque if it may hold what is being differentiated."""
        if self._leak and lazy.proxy_node not in self._known:
            self.history.setdefault(lazy.proxy_node, self._leak)
        elif lazy.proxy_node not in self.history:
            array, backend = lazy.proxy_storage.array, self._tracer.backend
            if others := [each.node for each in self._outside() if backend.overlap(each.array, array)]:
                self.history[lazy.proxy_node] = Opaque(here("an array overlaps one that was written"), tuple(others))

    def _outside(self) -> list[Storage]:
        """The arrays that hold computed values and that the outside can reach."""
        return [each for each in dict.fromkeys(lazy.proxy_storage for lazy in self._kept) if each.node in self.history]

    def number(self, value: Any, source: Source) -> Lazy | None:
        """An array with no axes in place of a number from outside, if that may depend on what is differentiated."""
        tracer = self._tracer
        if (known := tracer.arrays.get(id(value))) is not None:
            tracer.disable_replay("it reads back a value that it stored")
            return known
        if not self._leak or not isinstance(value, float | np.floating):
            return None
        array: Any = host.evaluate(tracer, np.array, (Number(tracer, value, source),), {})
        return array[()]

    def cross(self, effects: Effects, where: Break) -> Callable[[Any, Callable[[], Any]], Any]:
        """Call this before untraced code runs. It gives a function of the result, and of what wraps the result."""
        tracer, backend = self._tracer, self._tracer.backend
        nodes = [lazy.proxy_node for lazy in effects.lazies]
        is_contained = effects.is_pure or effects.is_quiet
        if not is_contained:
            nodes += [storage.node for storage in self._outside()]
        opaque = Opaque(where, tuple(nodes)) if any(map(self._depends, nodes)) else None
        at_risk = tracer.pending.storages()
        if is_contained:
            given = [lazy.proxy_storage.array for lazy in effects.lazies]
            at_risk = [each for each in at_risk if any(backend.overlap(each.array, array) for array in given)]
        before = {storage: backend.copy(storage.array) for storage in at_risk}
        if effects.may_keep and not effects.is_pure:
            self._kept += effects.lazies

        def crossed(result: Any, wrap: Callable[[], Any]) -> Any:
            written = {lazy.proxy_storage for lazy in effects.written(result)}
            for storage, former in before.items():
                if storage in written or backend.fetch(former).tobytes() != backend.fetch(storage.array).tobytes():
                    tracer.disable_replay(where.reason)
                    old = storage.node
                    tracer.pending.renew(storage, storage.array, storage.source, former)
                    self.history[storage.node] = Opaque(where, (old, *nodes))
            if opaque is None:
                return wrap()
            parts = list(trees.walk(result))
            for part in parts:
                if type(part) in (float, complex) or (isinstance(part, np.inexact) and type(part) not in kinds.NUMBERS):
                    tracer.fail(f"{where.reason}, and a {type(part).__name__} has no gradient: keep it in an array")
            is_open = not all(type(part) is tuple or backend.holds(part) or kinds.is_inert(part) for part in parts)
            outer = opaque if is_open or not is_contained else self._leak
            self._leak = Opaque(where, (*nodes, *self._leak.inputs)) if self._leak else opaque
            try:
                return wrap()
            finally:
                self._leak = outer and self._leak

        return crossed

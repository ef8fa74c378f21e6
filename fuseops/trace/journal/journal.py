"""The journal: a trace's one way to what is outside the call.

A read gives the real value together with the expression by which a replay reads it again, so none goes unguarded. An
effect is deferred, or noted so that it can be taken back, until the trace commits.
"""

from __future__ import annotations

import builtins
import enum
import operator
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from fuseops.builder.intrinsics import next_key
from fuseops.fusion.program import Launch
from fuseops.graph.layout import Layout
from fuseops.graph.primitives.primitive import Array
from fuseops.proxies import classify
from fuseops.proxies.operators import Function
from fuseops.proxies.storage import Known, Source
from fuseops.trace.backend import ArrayBackend
from fuseops.trace.journal import snapshot
from fuseops.trace.journal.draws import Draws
from fuseops.trace.journal.effects import Effects
from fuseops.trace.journal.rehearsal import Rehearsal
from fuseops.trace.journal.shared import Shared
from fuseops.trace.journal.undo import UndoLog
from fuseops.trace.journal.variables import Cell, Variables
from fuseops.trace.replay.recorder import Recorder, is_fixed
from fuseops.trace.state.identity import Identities

_TRUSTED = ("fuseops.", "numpy.")
"""The modules whose globals never change."""


class Journal:
    """The reads and the effects of one trace.

    Under a `rehearsal`, it also keeps whatever is changed for good, so that `explain` can put that back.
    """

    def __init__(self, recorder: Recorder, identities: Identities, rehearsal: Rehearsal | None = None) -> None:
        self._recorder, self.rehearsal = recorder, rehearsal
        self._undo_log, self.variables, self.shared = UndoLog(), Variables(), Shared(identities)
        self.draws = Draws(self._undo_log)
        self._reachable: dict[Function, list[object]] = {}

    # Reads

    def global_variable(self, scope: dict[str, Any], name: str) -> Known:
        """A global, or else a builtin. It raises KeyError if there is neither."""
        recorder = self._recorder
        if recorder.no_replay_reason or str(scope.get("__name__")).startswith(_TRUSTED):
            value = scope[name] if name in scope else vars(builtins)[name]
            return Known(value, recorder.fixed(value))
        if name not in scope:
            recorder.guard(f"{recorder.constant(name)} not in {recorder.constant(scope)}")
            scope = vars(builtins)
        if name not in scope:
            recorder.disable_replay(f"the name {name} is not defined")
        return Known(scope[name], recorder.read(f"{recorder.constant(scope)}[{recorder.constant(name)}]"))

    def cell(self, real: types.CellType, place: Source, wrap: Callable[[Any, Source], Any]) -> types.CellType:
        """The copy of a closure cell, which holds what `wrap` makes of the contents."""
        recorder, cells = self._recorder, self.variables.cells
        if (cell := cells.get(id(real))) is None:
            cell = cells[id(real)] = Cell(real, place)
            cell.pull(lambda value: wrap(value, recorder.attribute(place, "cell_contents")))
        elif place != cell.place:
            recorder.guard(f"{place} is {cell.place}")
        if cell.is_empty:
            recorder.disable_replay("a closure variable has no value yet")
        return cell.copy

    def module(self, name: str, scope: dict[str, Any], names: Sequence[str], level: int) -> Known:
        """What an import statement gives."""
        recorder = self._recorder
        try:
            module = builtins.__import__(name, scope, None, names, level)
        except ImportError:
            recorder.disable_replay(f"importing {name} failed")
            raise
        return Known(module, recorder.read(f"{recorder.constant(sys.modules)}[{recorder.constant(module.__name__)}]"))

    def attribute(self, owner: Known, name: str) -> Known:
        """An attribute whose reading runs no unknown code. If there is none, a replay checks that too."""
        recorder = self._recorder
        if is_fixed(owner.source):
            return Known(value := getattr(owner.value, name), recorder.fixed(value))
        try:
            return Known(getattr(owner.value, name), recorder.attribute(owner.source, name))
        except AttributeError:
            recorder.guard(f"not hasattr({owner.source}, {recorder.constant(name)})")
            raise

    def item(self, owner: Known, key: object) -> Known:
        """An item of a builtin container, or a member of an enum. If a key is missing, a replay checks that too."""
        recorder, (value, source) = self._recorder, owner
        if isinstance(value, dict | enum.EnumType) and key not in getattr(value, "__members__", value):
            members = f"{source}.__members__" if isinstance(value, type) else source
            recorder.guard(f"{recorder.constant(key)} not in {members}")
        return Known(value[key], recorder.read(f"{source}[{recorder.constant(key)}]"))

    def items(self, owner: Known, order: Function, is_sequence: bool) -> Iterator[Known]:
        """What `order`, which is `iter` or `reversed`, goes through. A change made meanwhile shows as it would."""
        recorder, (value, source) = self._recorder, owner
        if order is reversed or not is_sequence:
            source = recorder.call(tuple, recorder.fresh(reversed, source) if order is reversed else source)
        return (Known(item, recorder.read(f"{source}[{index}]")) for index, item in enumerate(order(value)))

    def length(self, owner: Known) -> int:
        self._recorder.guard(f"len({owner.source}) == {len(owner.value)}")
        return len(owner.value)

    def contains(self, owner: Known, key: Hashable) -> Known:
        return Known(key in owner.value, self._recorder.read(f"{self._recorder.constant(key)} in {owner.source}"))

    def derive(self, function: Function, *given: Known) -> Known:
        """Call a function that changes nothing, now and in each replay."""
        source = self._recorder.call(function, *(each.source for each in given))
        return Known(function(*(each.value for each in given)), source)

    def ask(self, question: Callable[..., bool | None], *given: Known) -> bool | None:
        """Like `derive`, for an answer that a replay must get too."""
        if not given:
            return question()
        answer, source = self.derive(question, *given)
        self._recorder.guard(f"{source} is {answer}")
        return answer

    def constant(self, value: object) -> Known:
        """An object that is the same in every replay."""
        return Known(value, self._recorder.constant(value))

    def reachable_arrays(self, backend: ArrayBackend, function: Function) -> list[object]:
        """The arrays that a function could read or write, as they were when this was first asked."""
        if function not in self._reachable:
            self._reachable[function] = list(filter(backend.holds, snapshot.reachable([function], {})))
        return self._reachable[function]

    # Effects

    def launch(
        self, backend: ArrayBackend, launch: Launch, inputs: Sequence[object], written: Sequence[object]
    ) -> tuple[Array, ...] | None:
        """Run kernels, which may write to some outside arrays."""
        for array in written:
            self._before_change(backend, array)
        return launch(*inputs)

    def note_write(self, backend: ArrayBackend, array: Array, windows: Iterable[Layout]) -> bool:
        """Call this before some windows on an array are written. It says whether that can be taken back."""
        return self._undo_log.write(backend, array, windows)

    def note_draw(self, rng: np.random.Generator) -> bool:
        """Call this before `draw_key`. It says whether that draw can be taken back."""
        return self._undo_log.draw(rng, next_key)

    def draw_key(self, backend: ArrayBackend, rng: Known) -> Known:
        """A key for `fuseops.random`. A replay draws its own just before the launch."""
        self._before_change(backend, rng.value.bit_generator)
        return self.draws.key(self._recorder, rng.value, rng.source)

    def note_call(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], effects: Effects) -> bool:
        """Try to note what a draw, an append or a store on these real values is about to change."""
        if effects.is_draw:
            draw = operator.methodcaller(function.__name__, *args, **kwargs)
            return self._undo_log.draw(classify.receiver_of(function), draw)
        if effects.is_append:
            return len(args) == 1 and self._undo_log.append(classify.receiver_of(function), args[0])
        owner, key, _ = args
        is_special = isinstance(owner, np.ndarray) or (type(owner) is dict and "__builtins__" in owner)
        return not is_special and self._undo_log.store(function, owner, key)

    def commit(self, backend: ArrayBackend, check: Callable[[object], None]) -> None:
        """Make the deferred effects, and forget how to take any back. `check` sees each value before it is stored."""

        def store(scope: object, value: object) -> object:
            check(value)
            self._before_change(backend, scope)
            return self.shared.release(value)

        self._undo_log.clear()
        self.variables.push(store)
        self.shared.sweep()

    def undo(self) -> None:
        """Take back all that the call has changed."""
        self._undo_log.undo()

    def _before_change(self, backend: ArrayBackend, value: object) -> None:
        if self.rehearsal:
            self.rehearsal.keep(backend, value)

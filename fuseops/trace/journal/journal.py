"""The journal: a trace's one way to what is outside the call.

A read gives the real value together with the expression by which a replay reads it again, so none goes unguarded. An
effect is deferred, or noted so that it can be taken back, until the trace commits.
"""

from __future__ import annotations

import builtins
import contextlib
import enum
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from fuseops.fusion.program import Launch
from fuseops.graph.layout import Layout
from fuseops.graph.primitives.primitive import Array
from fuseops.proxies import imports
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Guarded
from fuseops.proxies.storage import Known, Source, Storage
from fuseops.trace.backend import ArrayBackend
from fuseops.trace.journal import snapshot
from fuseops.trace.journal.draws import Draws
from fuseops.trace.journal.rehearsal import Rehearsal
from fuseops.trace.journal.shared import Shared
from fuseops.trace.journal.stores import Stores
from fuseops.trace.journal.undo import UndoLog
from fuseops.trace.journal.variables import EMPTY, Cell, Variables
from fuseops.trace.replay.dependence import Role
from fuseops.trace.replay.recorder import Recorder, is_constant, is_fixed
from fuseops.trace.state.identity import Identities

_TRUSTED = ("fuseops.", "numpy.")
"""The modules whose globals never change."""
_IMMUTABLE_TYPE = 1 << 8
"""CPython's flag for a class whose attributes cannot be set."""


class Journal:
    """The reads and the effects of one trace.

    Under a `rehearsal`, it also keeps whatever is changed for good, so that `explain` can put that back.
    """

    def __init__(self, recorder: Recorder, identities: Identities, rehearsal: Rehearsal | None = None) -> None:
        self._recorder, self.rehearsal = recorder, rehearsal
        self._undo_log, self.variables, self.shared = UndoLog(), Variables(), Shared(identities)
        self.draws, self.stores = Draws(recorder, self._undo_log), Stores(recorder)
        self.views: dict[int, tuple[object, Guarded]] = {}
        """By its id, each view that the trace has taken of a dict, and that dict."""
        self._reachable: dict[Function, list[object]] = {}

    # Reads

    def global_variable(self, scope: dict[str, Any], name: str) -> Known:
        """A global, or else a builtin. It raises KeyError if there is neither."""
        recorder = self._recorder
        if imports.is_pending(scope.get(name)):
            with self._importing(name):
                imports.read(scope, name)
        if recorder.no_replay_reason or str(scope.get("__name__")).startswith(_TRUSTED):
            value = scope[name] if name in scope else vars(builtins)[name]
            return Known(value, recorder.fixed(value))
        if name not in scope:
            recorder.guard(f"{recorder.constant(name)} not in {recorder.constant(scope)}")
            scope = vars(builtins)
        if name not in scope:
            recorder.disable_replay(f"the name {name} is not defined")
        return Known(scope[name], recorder.read(recorder.item(recorder.constant(scope), name)))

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
        with self._importing(name):
            module = builtins.__import__(name, scope, None, names, level)
        return Known(module, recorder.read(f"{recorder.constant(sys.modules)}[{recorder.constant(module.__name__)}]"))

    @contextlib.contextmanager
    def _importing(self, name: str) -> Iterator[None]:
        try:
            yield
        except ImportError:
            self._recorder.disable_replay(f"importing {name} failed")
            raise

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

    def guard_members(self, kind: type, *names: str) -> None:
        """Have a replay check that a class has gained no hook or descriptor by these names."""
        recorder = self._recorder
        for name in names:
            for base in kind.__mro__:
                if not base.__flags__ & _IMMUTABLE_TYPE:
                    members, key = recorder.attribute(recorder.constant(base), "__dict__"), recorder.constant(name)
                    if name in vars(base):
                        recorder.guard_type(f"{members}[{key}]", vars(base)[name])
                    else:
                        recorder.guard(f"{key} not in {members}", Role.CHECK)
                if name in vars(base):
                    break

    def item(self, owner: Known, key: object) -> Known:
        """An item of a builtin container, or a member of an enum. If a key is missing, a replay checks that too."""
        recorder, (value, source) = self._recorder, owner
        if isinstance(value, dict | enum.EnumType) and key not in getattr(value, "__members__", value):
            members = f"{source}.__members__" if isinstance(value, type) else source
            recorder.guard(f"{recorder.constant(key)} not in {members}")
        return Known(value[key], recorder.read(recorder.item(source, key)))

    def item_at(self, owner: Known, key: Known) -> Known:
        """An item of a list, a tuple or a dict, at a key that may be another in each replay."""
        return Known(owner.value[key.value], self._recorder.read(f"{owner.source}[{key.source}]"))

    def items(self, owner: Known, order: Function, is_sequence: bool) -> Iterator[Known]:
        """What `order`, which is `iter` or `reversed`, goes through. A change made meanwhile shows as it would."""
        recorder, (value, source) = self._recorder, owner
        if order is reversed or not is_sequence:
            source = recorder.call(tuple, recorder.fresh(reversed, source) if order is reversed else source)
        return (Known(item, recorder.read(recorder.item(source, index))) for index, item in enumerate(order(value)))

    def length(self, owner: Known) -> int:
        self._recorder.guard(f"len({owner.source}) == {len(owner.value)}", Role.COUNT)
        return len(owner.value)

    def contains(self, owner: Known, key: Known) -> Known:
        return Known(key.value in owner.value, self._recorder.read(f"{key.source} in {owner.source}"))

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

    def note_write(self, backend: ArrayBackend, array: Array, windows: Iterable[Layout] | None) -> bool:
        """Call this before an array is written, anywhere or in some windows. It says whether that can be taken back."""
        return self._undo_log.before_write(backend, array, windows)

    def note_item(self, backend: ArrayBackend, storage: Storage, array: Known, key: Known) -> bool:
        """The same, before NumPy assigns to a basic index of an array, which is a view of the storage."""
        self._before_change(backend, storage.array)
        return self._undo_log.before_item(array.value, key.value)

    @contextlib.contextmanager
    def changing_item(self, array: Known, key: Known, is_saved: bool) -> Iterator[None]:
        """Around the line by which a replay makes that assignment."""
        with self._recorder.effect(is_saved, is_atomic=True):
            self._recorder.save(UndoLog, "before_item", array.source, key.source)
            yield

    def note_draw(self, generator: object) -> contextlib.AbstractContextManager[None]:
        """Around a draw that a replay will not make, and that the trace may have to take back."""
        return self.draws.noting([Known(generator, "")])

    def draw_key(self, backend: ArrayBackend, rng: Known, is_saved: bool) -> Known:
        """A key for `fuseops.random`. A replay draws its own just before the launch."""
        self._before_change(backend, rng.value.bit_generator)
        return self.draws.key(rng, is_saved)

    @contextlib.contextmanager
    def changing(
        self,
        backend: ArrayBackend,
        arrays: Mapping[Storage, Source],
        generators: Sequence[Known],
        is_saved: bool,
        is_atomic: bool,
    ) -> Iterator[None]:
        """Around a step that writes to outside arrays or draws, and the lines by which a replay does.

        `arrays` has a replay's expression for the windows that are written, which may be None for all.
        If it `is_saved`, the writes have been noted, and a replay can take the step back too.
        """
        recorder, drawn = self._recorder, generators if is_saved else ()
        for each in (*(x.array for x in arrays), *(getattr(x, "bit_generator", x) for x, _ in generators)):
            self._before_change(backend, each)
        with recorder.effect(is_saved, is_atomic), self.draws.noting(drawn):
            for storage, windows in arrays.items() if is_saved else ():
                recorder.save(UndoLog, "before_write", recorder.constant(backend), storage.source, windows)
            for generator in drawn:
                recorder.save(UndoLog, "before_draw", generator.source)
            yield
        for generator in drawn:
            recorder.save(UndoLog, "after_draw", generator.source)

    # Deferred effects

    @property
    def has_deferred(self) -> bool:
        return bool(self.stores) or self.variables.has_stores()

    @property
    def changes_outside(self) -> bool:
        """Whether an effect waits, other than on an instance that the call has made."""
        return self.stores.changes_outside or self.variables.has_stores()

    @property
    def has_begun(self) -> bool:
        """Whether the call has deferred anything so far."""
        return self.stores.has_begun or self.variables.has_stores()

    def deferred_values(self, with_output: bool = True) -> list[Any]:
        """All that waits to be stored, added or written."""
        variables = [value for _, _, value in self.variables.waiting() if value is not EMPTY]
        return [*variables, *(value for x in self.stores if with_output or not x.is_output for value in x.args)]

    def is_deferred_among(self, values: Sequence[object]) -> bool:
        """Whether one of these values waits to be put into another."""
        owners = [each for each in values if type(each) is Guarded and each.proxy_parts is None] if self.stores else ()
        return not {id(x) for each in owners for x in self.stores.waiting_in(each)}.isdisjoint(map(id, values))

    def variable_stores(self) -> Iterator[tuple[str, Any]]:
        """The expression for each variable that is to be assigned, and its value."""
        for scope, name, value in self.variables.waiting():
            if value is EMPTY:
                self._recorder.disable_replay("it deletes a nonlocal variable")
            yield self._place(scope, name), value

    def _place(self, scope: Any, name: str) -> str:
        recorder = self._recorder
        if type(scope) is Cell:
            return recorder.member(scope.place, "cell_contents")
        return recorder.item(recorder.constant(scope.real), name)

    def replacements(self) -> Iterator[tuple[Known, Any]]:
        """Each value that a replay has read and that is to be replaced, with the new one."""
        yield from self.stores.replacements()
        for scope, name, value in self.variables.waiting():
            if read := self._recorder.known(self._place(scope, name)):
                yield Known(scope.seen if isinstance(scope, Cell) else scope.real[name], read), value

    def guard_apart(self) -> None:
        """Have a replay check that what is read and what is to be changed are distinct, where they were here."""
        self.stores.guard_apart()
        places = [cell.place for cell in self.variables.cells.values()]
        if any(type(scope) is Cell for scope, _, _ in self.variables.waiting()) and not all(map(is_constant, places)):
            self._recorder.guard_distinct(places)

    def commit(self, backend: ArrayBackend, write: Function) -> None:
        """Make the deferred effects, and forget how to take any back. `write` makes each call, on real values."""

        def store(scope: object, value: object) -> object:
            self._before_change(backend, scope)
            return self.shared.release(value)

        self._undo_log.clear()
        self.variables.push(store)
        for function, (owner, _), args, is_output in self.stores.take() if self.stores else ():
            if not (is_output and self.rehearsal):
                write(function, owner, *[store(owner, each) for each in args])
        self.shared.sweep()

    def undo(self) -> None:
        """Take back all that the call has changed."""
        self._undo_log.undo()

    def _before_change(self, backend: ArrayBackend, value: object) -> None:
        if self.rehearsal:
            self.rehearsal.keep(backend, value)

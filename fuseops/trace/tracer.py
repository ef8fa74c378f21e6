"""The state of one trace: the proxies that it handed out, the work that is pending, and the breaks that it took."""

from __future__ import annotations

import contextlib
import operator
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from fuseops import faults
from fuseops.errors import FusionError
from fuseops.graph.layout import Layout
from fuseops.graph.node import POINT, Form, Node
from fuseops.graph.routines import Library, Routine
from fuseops.trace import calls, migration
from fuseops.trace.arrays import masks
from fuseops.trace.arrays.loops import MAX_UNROLLED_ROUNDS, Loops
from fuseops.trace.arrays.scans import NeedsValues, Step
from fuseops.trace.arrays.tape import Tape
from fuseops.trace.backend import ArrayBackend
from fuseops.trace.breaks import Break, here
from fuseops.trace.foreign import Foreign
from fuseops.trace.phase import Phase, Restart, Retrace
from fuseops.trace.python import trees, wrapping
from fuseops.trace.python.identity import Identities
from fuseops.trace.python.proxies import Guarded, Lazy, Number, Selected, is_rejected
from fuseops.trace.python.scopes import Scopes
from fuseops.trace.replay import errstate, small
from fuseops.trace.replay.budget import Budget
from fuseops.trace.replay.recorder import Recorder, Source
from fuseops.trace.state import boundary, eager, effects
from fuseops.trace.state.journal import Journal
from fuseops.trace.state.pending import Pending
from fuseops.trace.state.rehearsal import Rehearsal
from fuseops.trace.state.shared import Shared
from fuseops.trace.state.storage import Storage
from fuseops.trace.state.weak import WeakValues

ROUNDS_OF_BRANCHES = 3
"""A line that branches on values this often is in a loop, whose count is likely to differ on the next call."""

_GUARDED_ERRORS = ((id(getattr), AttributeError), (id(operator.getitem), KeyError))
"""The failures that a guard repeats, so that a function which catches them can still be replayed."""


class Tracer:
    """Values come in through `wrap`, and whatever the function does to its proxies arrives at `call`."""

    def __init__(self, backend: ArrayBackend, strict: bool, foreign: Foreign, budget: Budget) -> None:
        self.backend, self.strict, self.foreign, self.budget = backend, strict, foreign, budget
        self.phase, self.journal = Phase(), Journal()
        self.recorder, self.scopes, self.pending = Recorder(), Scopes(self), Pending(self)
        self.loops, self.tape = Loops(self.pending), Tape(self)
        self.identities = Identities(self.recorder)
        self.shared = Shared(boundary.released, self.identities)
        self.stabilize = True
        self.may_be_plain = False
        """Whether a small call may be left to plain NumPy."""
        self.rehearsal: Rehearsal | None = None
        """What takes the call's effects back, if it is only being explained."""
        self.is_own_work = False
        """Nodes are being added by a rule of ours, such as a derivative, and not by the function."""
        self.rewrites: dict[str, None] = {}
        """The stable rewrites that have fired."""
        self.settings = errstate.current()
        self.breaks: list[Break] = []
        self.verdict: Exception | None = None
        """An exception that a failed check has raised on a GPU. It stands, since the device's library may not check."""
        self.varying = False
        """The function has seen a real number or size, so what it computes may differ on the next call."""
        self.any_size = True
        """Nothing so far depends on the arrays' shape."""
        self.depth = 0
        """How many copies of functions are running."""
        self.rule_depth = 0
        """How many rules are running. At 0, an operation is one that the function itself asked for."""
        self.selection: Any = True
        """The elements that a mask lets the current operation see. Faults in the others do not count."""
        self.step: Step | None = None
        """The step of a scan that is being traced, if there is one."""
        self.parameters: dict[tuple[Source, int, Any], Node] = {}
        """The node of each number that kernels get at run time."""
        self.sizes: dict[tuple[str, int], Number] = {}
        """The numbers among those that follow from shapes."""
        self.computed_constants: set[Any] = set()
        """The numbers that Python has computed and that are compiled in."""
        self.arrays: WeakValues[int, Lazy] = WeakValues()
        """The proxy of each real array, by its id."""
        self.unwrapped: weakref.WeakValueDictionary[Any, NDArray[Any]] = weakref.WeakValueDictionary()
        """The arrays inside labelled objects from outside."""
        self.cached_helpers: dict[Callable[..., Any], list[Any]] = {}
        """The arrays that each function under `functools.cache` can reach."""
        self._vetted = 0
        """The id of the latest exception that is known to be the function's own."""

    def wrap(self, value: Any, source: Source = "", fresh: bool = False) -> Any:
        """What the function holds for a value from outside. A `fresh` array is one that nothing else refers to."""
        return wrapping.wrap(self, value, source, fresh)

    def unify(self) -> bool:
        """Call this before code that compares objects by identity. It says whether each has one stand-in."""
        if self.identities.has_split and self.phase.is_restartable:
            self.identities.are_compared = True
            self.phase.fail(Retrace())
        return not self.identities.has_split

    def assemble(self, guarded: Guarded) -> None:
        """Give a Guarded that stands for a pending labelled array its real object."""
        Guarded.__init__(guarded, self, *guarded.proxy_parts.assemble(self))
        if not self.phase.is_eager:
            self.identities.add(guarded)

    def load(self, value: Any) -> Any:
        """`wrap`, for a global that is read once NumPy has taken over."""
        return value if self.phase.is_forwarding else eager.wrap(self, value)

    def constant_array(self, array: NDArray[Any]) -> Lazy:
        return self.wrap(array := self.backend.adopt(array), self.recorder.constant(array))

    def lazy(self, node: Node, scalar: bool = False) -> Lazy:
        """A new array, which holds the node's value."""
        self.budget.spend(node.args[0].layout.size if node.form is Form.REDUCE else node.layout.size)
        storage = self.pending.change(Storage(node), node)
        if self.step:
            self.step.own.add(storage)
        return Lazy(self, storage, node.layout, (), scalar)

    def need_values(self, reason: str) -> None:
        """Call this before a step that cannot be taken on a scan's stand-ins."""
        if self.step:
            raise NeedsValues(reason)

    @contextlib.contextmanager
    def own_work(self) -> Iterator[None]:
        """For rules that add nodes on their own: their numbers are constants, and their indices are in bounds."""
        outer = self.varying, self.is_own_work
        self.is_own_work = True
        self.rule_depth += 1
        try:
            yield
        finally:
            self.rule_depth -= 1
            self.varying, self.is_own_work = outer

    def note_size(self) -> None:
        """The function has seen an array's shape."""
        self.varying, self.any_size = True, False

    def note_number(self, value: Any) -> None:
        """The function has seen the real value of a Number."""
        self.varying = True
        self.loops.counts_rounds |= isinstance(value, int | np.integer) and int(value) > MAX_UNROLLED_ROUNDS

    def defer_check(self, fault: Lazy, raise_error: Callable[[], object]) -> None:
        """No element of `fault` may be true, and `raise_error` raises if one is.

        While the call can still start again, the check waits for the kernels, and the plain function does the raising.
        """
        if self.step:
            self.step.faults.append(fault.proxy_node)
        elif self.phase.is_restartable:
            self.pending.checks.append(Node(Form.CALL, Routine(Library.CHECK), (fault.proxy_node,), fault.dtype, POINT))
        elif migration.fetched(self, fault).any():
            try:
                raise_error()
            except Exception as error:
                self.verdict = error if self.backend.is_device or (self.backend.on_gpu and self.strict) else None
                raise

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> Any:
        """Do what `function(*args, **kwargs)` does."""
        if self.phase.failure:
            raise self.phase.failure
        if self.phase.is_forwarding:
            function, args, kwargs = trees.real((function, args, kwargs or {}))
            return function(*args, **kwargs)
        self.review()
        if self.phase.is_eager:
            return eager.call(self, function, args, kwargs)
        try:
            return calls.dispatch(self, function, args, kwargs or {})
        except Exception as error:
            if (id(function), type(error)) not in _GUARDED_ERRORS:
                if id(error) != self._vetted and (is_rejected(error) or faults.is_bug(error)):
                    self.abandon(error)
                self.disable_replay(f"it catches a {type(error).__name__}")
            self._vetted = id(error)
            raise

    def review(self) -> None:
        """Call this before each step of the function's own. It counts against the budget."""
        if not (self.phase.is_eager or self.rule_depth):
            self.budget.review(self)
            if self.scopes.has_stores() and self.pending.has_outside_writes and not self.step:
                self.pending.flush()  # or an interruption could leave the variable and the array rounds apart
                self.commit()

    def before_change(self, value: Any) -> None:
        """Call this before an outside array or variable is changed."""
        if self.rehearsal:
            self.rehearsal.keep(self.backend, value)

    def disable_replay(self, reason: str) -> None:
        """There will be no replay."""
        self.recorder.disable_replay(reason)
        self.identities.forget_guarded()
        self.pending.inputs.clear()
        self.pending.made.clear()

    def forgo_replay(self, reason: str) -> None:
        """Like `disable_replay`, for a reason that the guards so far establish."""
        self.prefer_plain(reason)
        self.disable_replay(reason)

    def prefer_plain(self, reason: str, step: Any = (), draw: Callable[..., Any] | None = None) -> None:
        """Call this before a step that rules out a replay. It leaves a small call to plain NumPy, if it still can."""
        if (
            self.may_be_plain
            and self.phase.is_restartable
            and not (self.tape or self.backend.on_gpu or self.phase.is_forwarding)
        ):
            if small.is_small(self, step, draw):
                self.restart(here(f"{reason}, and the arrays are small, so NumPy does the whole call"))
            self.may_be_plain = False

    def has_branched_in_a_loop(self, reason: str) -> bool:
        """Whether a break for this reason, at this line, would complete ROUNDS_OF_BRANCHES."""
        return self.may_be_plain and self.breaks.count(here(reason)) + 1 == ROUNDS_OF_BRANCHES

    def can_take_back(self, storage: Storage, windows: Iterable[Layout]) -> bool:
        """Try to keep what some windows on an array hold, before they are written."""
        return self.phase.is_restartable and self.journal.write(self.backend, storage.array, windows)

    def commit(self) -> None:
        """From here on the call has effects."""
        if self.phase.is_restartable:
            self.foreign.refuse(self, "something outside is changed")
        if self.pending.checks:
            self.pending.flush()
        self.phase.commit()
        self.journal.clear()
        self.scopes.push()
        self.shared.sweep()

    def interrupt(self, reason: str, allowed: bool = False) -> None:
        """Take a break: compute what is pending. `strict` lets it pass if it is `allowed`."""
        self.need_values(reason)
        if not self.phase.is_eager:
            self._note_break(reason, allowed)
            self.pending.flush()

    def give_up(self, reason: str) -> None:
        """Leave the rest of the call to NumPy, or the whole of it if it can still start again."""
        if self.phase.is_eager:
            return
        self.need_values(reason)
        self.foreign.refuse(self, reason)
        if self.tape:
            self.fail(f"{reason}, so the gradient would be lost")
        if self.backend.on_gpu:
            self.fail(f"{reason}, so the call cannot stay on the GPU")
        self._note_break(f"{reason}, so NumPy does the {'whole call' if self.phase.is_restartable else 'rest'}")
        if self.phase.is_restartable:
            self.restart(self.breaks[-1])
        self.disable_replay(reason)
        self.pending.flush()
        for storage in self.pending.storages():
            storage.keep_geometry(self.backend)
        self.phase.go_eager()

    def fail(self, reason: str) -> NoReturn:
        """End the call with a FusionError."""
        self.phase.fail(FusionError(f"{here(reason)}."))

    def restart(self, why: Break, allowed: bool = False) -> NoReturn:
        """End the trace, so that the plain function runs. `strict` lets that pass if it is `allowed`."""
        self.phase.fail(Restart(why, allowed))

    def abandon(self, error: BaseException | None) -> None:
        """Call this for an exception that the plain function would not meet, so that no `except` clause acts on it."""
        if self.phase.failure or not isinstance(error, Exception):
            return
        if not self.phase.is_restartable:
            self.phase.fail(error)
        if is_rejected(error):
            self.foreign.refuse(self, "compiled code needs real values")
        fault = None if is_rejected(error) else faults.Fault(error)
        self.phase.fail(Restart(here(f"tracing meets a {type(error).__name__}: {error}"), fault=fault))

    def _note_break(self, reason: str, allowed: bool = False) -> None:
        self.breaks.append(here(reason))
        if self.strict and not allowed:
            self.phase.fail(FusionError(f"{self.breaks[-1]}. Without strict=True, NumPy or Python does this step."))

    def store(self, scope: Any, value: Any) -> Any:
        """The real form of what the function assigned to a variable in this dict of globals, or in this cell."""
        if any(map(effects.is_local, trees.walk(value))):
            self.give_up(f"it stores a {type(value).__name__} that it made in a global or nonlocal variable")
        self.before_change(scope)
        self.tape.keep(value)
        return self.shared.release(value)

    def expose(self, lazy: Lazy, dtype: Any, copy: bool | None) -> NDArray[Any]:
        return boundary.expose(self, lazy, dtype, copy)

    def pick(self, selected: Selected) -> None:
        masks.pick(self, selected)

    def close(self) -> None:
        """Let go of the caller's objects. A proxy that escaped goes on forwarding to its value."""
        self.phase.close()
        self.verdict = None
        self.scopes, self.recorder = Scopes(self), Recorder()
        self.recorder.disable_replay("the trace has ended")
        self.identities, self.rehearsal = Identities(self.recorder), None
        self.shared = Shared(boundary.released, self.identities)
        self.parameters.clear()
        self.cached_helpers.clear()
        self.journal.clear()
        self.pending.close()
        self.tape.close()

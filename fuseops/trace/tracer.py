"""The state of one trace: the proxies that it handed out, the work that is pending, and the breaks that it took."""

from __future__ import annotations

import contextlib
import operator
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from fuseops import faults
from fuseops.errors import FusionError
from fuseops.graph.node import POINT, Form, Node
from fuseops.graph.routines import Library, Routine
from fuseops.trace import boundary, calls, eager, effects, errstate, kinds, masks, migration, small, trees
from fuseops.trace.breaks import Break, here
from fuseops.trace.budget import Budget
from fuseops.trace.foreign import Foreign, Retrace
from fuseops.trace.home import Home
from fuseops.trace.identity import Identities
from fuseops.trace.journal import Journal
from fuseops.trace.loops import MAX_UNROLLED_ROUNDS, Loops
from fuseops.trace.pending import Pending
from fuseops.trace.proxies import PROXIES, Lazy, Number, Selected, Storage, Watched, is_rejected
from fuseops.trace.recorder import Recorder, Source, is_fixed
from fuseops.trace.rehearsal import Rehearsal
from fuseops.trace.scans import NeedsValues, Step
from fuseops.trace.scopes import Scopes
from fuseops.trace.shared import Shared
from fuseops.trace.tape import Tape
from fuseops.trace.weak import WeakValues

MAX_TUPLE = 64
"""A longer tuple is guarded as it is read, and not all at once."""

ROUNDS_OF_BRANCHES = 3
"""A line that branches on values this often is in a loop, whose count is likely to differ on the next call."""

LEFT_TO_DASK = "it builds a Dask graph, whose tasks run the kernels"

_GUARDED_ERRORS = ((id(getattr), AttributeError), (id(operator.getitem), KeyError))
"""The failures that a guard repeats, so that a function which catches them can still be replayed."""


class Restart(BaseException):
    """Abandons a trace that has had no effect yet, so that the plain function can run in its place."""

    def __init__(self, why: Break, allowed: bool = False, fault: faults.Fault | None = None) -> None:
        self.why, self.allowed, self.fault = why, allowed, fault


class Tracer:
    """Values come in through `wrap`, and whatever the function does to its proxies arrives at `call`."""

    def __init__(self, home: Home, strict: bool, foreign: Foreign, budget: Budget) -> None:
        self.home, self.strict, self.foreign, self.budget = home, strict, foreign, budget
        self.journal = Journal()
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
        self.failure: BaseException | None = None
        """What ends the call, even if the function catches it."""
        self.verdict: Exception | None = None
        """An exception that a failed check has raised on a GPU. It stands, since the device's library may not check."""
        self.pure = True
        """Nothing outside has been changed for good, so the call can still start again."""
        self.direct = False
        """NumPy does the rest: nothing is pending, and new arrays get no proxy."""
        self.passive = False
        """Untraced code is running, or the trace has ended. Proxies only forward to their values."""
        self.varying = False
        """The function has seen a real number or size, so what it computes may differ on the next call."""
        self.any_size = True
        """Nothing so far depends on the arrays' shape."""
        self.depth = 0
        """How many copies of functions are running."""
        self.twins = 0
        """How many twins are running. At 0, an operation is one that the function itself asked for."""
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
        self._vetted = 0
        """The id of the latest exception that is known to be the function's own."""

    def wrap(self, value: Any, source: Source = "", fresh: bool = False) -> Any:
        """What the function holds for a value from outside, with the guards under which a replay may do the same."""
        kind, recorder = type(value), self.recorder
        if self.passive or value in self.shared or (kind is np.ndarray and self.direct):
            return value
        if kind in PROXIES:
            self.rule_out("it uses a value from another trace")
            return self.wrap(value.proxy_real())
        if is_fixed(source) or kinds.is_ours(value):
            recorder.guard_identity(source, value)
            return self._wrap_fixed(value)
        if kind in kinds.NUMBERS:
            return self._wrap_number(value, source)
        if kind is np.ndarray or migration.meet(self, value):
            return self._wrap_array(value, source, fresh)
        if self.rehearsal:
            value = self.rehearsal.stand_in(value)
        if (known := self.identities.find(value, source)) is not None:
            return known
        if kinds.is_constant(value):
            recorder.guard_identity(source, value)
            return value
        if issubclass(kind, type | types.ModuleType | np.ufunc) or kinds.is_builtin(value):  # some are held as they are
            recorder.guard_identity(source, value)
        else:
            recorder.guard_type(source, value)
        if kinds.is_value(value):
            recorder.guard_equal(source, value)
            self.identities.value(value, source)
            self.varying = True
            return value
        if kinds.must_be_real(value):
            self.rule_out(f"it reads the exception {value!r}")
            return value
        if kind is slice or ((kind is tuple or kinds.is_plain_record(kind)) and len(value) <= MAX_TUPLE):
            return self._wrap_items(value, source)
        if self.pure and kinds.is_chunked(value):
            recorder.guard(recorder.call(kinds.is_chunked, source))
            self.restart(here(LEFT_TO_DASK), allowed=True)
        if kind is dict and "__builtins__" in value:
            self.scopes.expose("it reads a module's variables after assigning one")
        return self.identities.add(Watched(self, value, source))

    def _wrap_number(self, value: Any, source: Source) -> Any:
        self.recorder.guard_type(source, value)
        if self.tape and (traced := self.tape.number(value, source)) is not None:
            return traced
        if value != value and self.unify():  # a container tells one NaN from another
            self.identities.are_compared = True
        self.varying |= not source
        return self.identities.number(value, Number(self, value, source) if source else value, source)

    def _wrap_items(self, value: Any, source: Source) -> Any:
        """A tuple or a slice, with each item wrapped."""
        items, recorder = trees.children(value) or [], self.recorder
        if type(value) is slice:
            sources = [recorder.attribute(source, name) for name in ("start", "stop", "step")]
        else:
            sources = recorder.unpack(source, len(items))
        held = list(map(self.wrap, items, sources))
        if not source and all(map(operator.is_, held, items)):
            return value
        return self.identities.add_tuple(value, trees.assemble(type(value), *held), source)

    def unify(self) -> bool:
        """Call this before code that compares objects by identity. It says whether each has one stand-in."""
        if self.identities.has_split and self.pure:
            self.identities.are_compared = True
            self.failure = Retrace()
            raise self.failure
        return not self.identities.has_split

    def assemble(self, watched: Watched) -> None:
        """Give a Watched that stands for a pending labelled array its real object."""
        Watched.__init__(watched, self, *watched.proxy_parts.assemble(self))
        if not self.direct:
            self.identities.add(watched)

    def load(self, value: Any) -> Any:
        """`wrap`, for a global that is read once NumPy has taken over."""
        return value if self.passive else eager.wrap(self, value)

    def _wrap_fixed(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self._wrap_fixed, value))
        if type(value) is dict:
            return {key: self._wrap_fixed(item) for key, item in value.items()}
        return value if kinds.is_inert(value) else Watched(self, value, self.recorder.fixed(value))

    def _wrap_array(self, array: NDArray[Any], source: Source, fresh: bool) -> Lazy:
        if (known := self.arrays.get(id(array))) is not None:
            if known.proxy_storage.source != source:
                self.recorder.guard(f"{source} is {known.proxy_storage.source}")
            return known
        if self.home.on_gpu:
            migration.admit(self, array, source)
        if fresh:
            self.pending.shed()
        storage = self.pending.storage_of(array, source, fresh)
        self.budget.meet(storage.node.layout.size)
        if storage.source != source:
            self.recorder.guard(f"{source} is {storage.source}")
        self.arrays[id(array)] = lazy = Lazy(self, storage, storage.node.layout)
        if self.tape:
            self.tape.note_array(lazy)
        return lazy

    def constant_array(self, array: NDArray[Any]) -> Lazy:
        return self.wrap(array := self.home.adopt(array), self.recorder.constant(array))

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
        self.twins += 1
        try:
            yield
        finally:
            self.twins -= 1
            self.varying, self.is_own_work = outer

    def note_size(self) -> None:
        """The function has seen an array's shape."""
        self.varying, self.any_size = True, False

    def note_number(self, value: Any) -> None:
        """The function has seen the real value of a Number."""
        self.varying = True
        self.loops.counts_rounds |= isinstance(value, int | np.integer) and int(value) > MAX_UNROLLED_ROUNDS

    def forbid(self, fault: Lazy, complain: Callable[[], object]) -> None:
        """No element of `fault` may be true, and `complain` raises if one is.

        While the call can still start again, the check waits for the kernels, and the plain function does the raising.
        """
        if self.step:
            self.step.faults.append(fault.proxy_node)
        elif self.pure:
            self.pending.checks.append(Node(Form.CALL, Routine(Library.CHECK), (fault.proxy_node,), fault.dtype, POINT))
        elif migration.fetched(self, fault).any():
            try:
                complain()
            except Exception as error:
                self.verdict = error if self.home.is_device or (self.home.on_gpu and self.strict) else None
                raise

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> Any:
        """Do what `function(*args, **kwargs)` does."""
        if self.failure:
            raise self.failure
        if self.passive:
            function, args, kwargs = trees.real((function, args, kwargs or {}))
            return function(*args, **kwargs)
        self.review()
        if self.direct:
            return eager.call(self, function, args, kwargs)
        try:
            return calls.dispatch(self, function, args, kwargs or {})
        except Exception as error:
            if (id(function), type(error)) not in _GUARDED_ERRORS:
                if id(error) != self._vetted and (is_rejected(error) or faults.is_bug(error)):
                    self.abandon(error)
                self.rule_out(f"it catches a {type(error).__name__}")
            self._vetted = id(error)
            raise

    def review(self) -> None:
        """Count a step of the function's own against the budget."""
        if not (self.direct or self.twins):
            self.budget.review(self)

    def before_change(self, value: Any) -> None:
        """Call this before an outside array or variable is changed."""
        if self.rehearsal:
            self.rehearsal.keep(self.home, value)

    def rule_out(self, reason: str) -> None:
        """There will be no replay."""
        self.recorder.rule_out(reason)
        self.identities.forget_guarded()
        self.pending.inputs.clear()
        self.pending.made.clear()

    def forgo_replay(self, reason: str) -> None:
        """Like `rule_out`, for a reason that the guards so far establish."""
        self.prefer_plain(reason)
        self.rule_out(reason)

    def prefer_plain(self, reason: str, step: Any = (), is_draw: bool = False) -> None:
        """Call this before a step that rules out a replay. It leaves a small call to plain NumPy, if it still can."""
        if self.may_be_plain and self.pure and not (self.tape or self.home.on_gpu or self.passive):
            if small.is_small(self, step, is_draw):
                self.restart(here(f"{reason}, and the arrays are small, so NumPy does the whole call"))
            self.may_be_plain = False

    def has_branched_in_a_loop(self, reason: str) -> bool:
        """Whether a break for this reason, at this line, would complete ROUNDS_OF_BRANCHES."""
        return self.may_be_plain and self.breaks.count(here(reason)) + 1 == ROUNDS_OF_BRANCHES

    def can_take_back(self, written: list[Storage]) -> bool:
        """Try to keep what some arrays hold, before they are written."""
        return self.pure and all(self.journal.write(self.home, storage.array) for storage in written)

    def commit(self) -> None:
        """From here on the call has effects."""
        if self.pure:
            self.foreign.refuse(self, "something outside is changed")
        if self.pending.checks:
            self.pending.flush()
        self.pure = False
        self.journal.clear()
        self.scopes.push()
        self.shared.sweep()

    def interrupt(self, reason: str, allowed: bool = False) -> None:
        """Take a break: compute what is pending. `strict` lets it pass if it is `allowed`."""
        self.need_values(reason)
        if not self.direct:
            self._note_break(reason, allowed)
            self.pending.flush()

    def give_up(self, reason: str) -> None:
        """Leave the rest of the call to NumPy, or the whole of it if it can still start again."""
        if self.direct:
            return
        self.need_values(reason)
        self.foreign.refuse(self, reason)
        if self.tape:
            self.fail(f"{reason}, so the gradient would be lost")
        if self.home.on_gpu:
            self.fail(f"{reason}, so the call cannot stay on the GPU")
        self._note_break(f"{reason}, so NumPy does the {'whole call' if self.pure else 'rest'}")
        if self.pure:
            self.restart(self.breaks[-1])
        self.rule_out(reason)
        self.pending.flush()
        for storage in self.pending.storages():
            storage.keep_geometry(self.home)
        self.direct = True

    def fail(self, reason: str) -> NoReturn:
        """End the call with a FusionError."""
        self.failure = FusionError(f"{here(reason)}.")
        raise self.failure

    def restart(self, why: Break, allowed: bool = False) -> NoReturn:
        """End the trace, so that the plain function runs. `strict` lets that pass if it is `allowed`."""
        self.failure = Restart(why, allowed)
        raise self.failure

    def abandon(self, error: BaseException | None) -> None:
        """Call this for an exception that the plain function would not meet, so that no `except` clause acts on it."""
        if self.failure or not isinstance(error, Exception):
            return
        if self.pure:
            fault = None if is_rejected(error) else faults.Fault(error)
            self.failure = Restart(here(f"tracing meets a {type(error).__name__}: {error}"), fault=fault)
            if not fault:
                self.foreign.refuse(self, "compiled code needs real values")
        else:
            self.failure = error
        raise self.failure

    def _note_break(self, reason: str, allowed: bool = False) -> None:
        self.breaks.append(here(reason))
        if self.strict and not allowed:
            self.failure = FusionError(f"{self.breaks[-1]}. Without strict=True, NumPy or Python does this step.")
            raise self.failure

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
        self.direct, self.passive, self.failure, self.verdict = True, True, None, None
        self.scopes, self.recorder = Scopes(self), Recorder()
        self.recorder.rule_out("the trace has ended")
        self.identities, self.rehearsal = Identities(self.recorder), None
        self.shared = Shared(boundary.released, self.identities)
        self.parameters.clear()
        self.journal.clear()
        self.pending.close()
        self.tape.close()

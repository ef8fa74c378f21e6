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

from fuseops.errors import FusionError
from fuseops.graph.node import POINT, Form, Node
from fuseops.graph.routines import Library, Routine
from fuseops.trace import boundary, calls, effects, errstate, kinds, masks, migration, trees
from fuseops.trace.breaks import Break, here
from fuseops.trace.budget import Budget
from fuseops.trace.foreign import Foreign
from fuseops.trace.home import Home
from fuseops.trace.loops import MAX_UNROLLED_ROUNDS, Loops
from fuseops.trace.pending import Pending
from fuseops.trace.proxies import PROXIES, Lazy, Number, Selected, Storage, Watched
from fuseops.trace.recorder import Recorder, Source, is_fixed
from fuseops.trace.scans import NeedsValues, Step
from fuseops.trace.scopes import Scopes
from fuseops.trace.tape import Tape

MAX_TUPLE = 64
"""A longer tuple is guarded as it is read, and not all at once."""

LEFT_TO_DASK = "it builds a Dask graph, whose tasks run the kernels"

_GUARDED_ERRORS = ((id(getattr), AttributeError), (id(operator.getitem), KeyError))
"""The failures that a guard repeats, so that a function which catches them can still be replayed."""


class Restart(BaseException):
    """Abandons a trace that has had no effect yet, so that the plain function can run in its place."""


class Tracer:
    """Values come in through `wrap`, and whatever the function does to its proxies arrives at `call`."""

    def __init__(self, home: Home, strict: bool, foreign: Foreign, budget: Budget) -> None:
        self.home, self.strict, self.foreign, self.budget = home, strict, foreign, budget
        self.recorder, self.scopes, self.pending = Recorder(), Scopes(self), Pending(self)
        self.loops, self.tape = Loops(self.pending), Tape(self)
        self.stabilize = True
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
        self.shared: dict[int, Any] = {}
        """The function's own containers that the outside has too."""
        self.arrays: weakref.WeakValueDictionary[int, Lazy] = weakref.WeakValueDictionary()
        """The proxy of each real array, by its id."""
        self.unwrapped: weakref.WeakValueDictionary[Any, NDArray[Any]] = weakref.WeakValueDictionary()
        """The arrays inside labelled objects from outside."""
        self._objects: dict[int, Watched | Number] = {}

    def wrap(self, value: Any, source: Source = "", fresh: bool = False) -> Any:
        """What the function holds for a value from outside, with the guards under which a replay may do the same."""
        kind, recorder = type(value), self.recorder
        if self.passive or id(value) in self.shared or (kind is np.ndarray and self.direct):
            return value
        if kind in PROXIES:
            self.rule_out("it uses a value from another trace")
            return self.wrap(value.proxy_real())
        if is_fixed(source) or kinds.is_ours(value):
            recorder.guard_identity(source, value)
            return self._wrap_fixed(value)
        is_array = kind is np.ndarray or (kind not in kinds.NUMBERS and migration.meet(self, value))
        known = self.arrays.get(id(value)) if is_array else self._objects.get(id(value))
        if known is not None and (kind not in kinds.NUMBERS or self.scopes.compares_identity):
            first = known.proxy_storage.source if type(known) is Lazy else known.proxy_source
            if first != source:
                recorder.guard(f"{source} is {first}")
            return known
        if is_array:
            return self._wrap_array(value, source, fresh)
        if kind in kinds.NUMBERS:
            recorder.guard_type(source, value)
            if self.tape and (traced := self.tape.number(value, source)) is not None:
                return traced
            self.varying |= not source
            if not source:
                return value
            self._objects.setdefault(id(value), number := Number(self, value, source))
            return number
        if kinds.is_constant(value):
            recorder.guard_identity(source, value)
            return value
        if issubclass(kind, type | types.ModuleType):
            recorder.guard_identity(source, value)
        else:
            recorder.guard_type(source, value)
        if kinds.is_value(value):
            recorder.guard_equal(source, value)
            self.varying = True
            return value
        if kinds.must_be_real(value):
            self.rule_out(f"it reads the exception {value!r}")
            return value
        if kind is slice:
            sources = (recorder.attribute(source, name) for name in ("start", "stop", "step"))
            return slice(*map(self.wrap, (value.start, value.stop, value.step), sources))
        if (kind is tuple or kinds.is_plain_record(kind)) and len(value) <= MAX_TUPLE:
            return trees.assemble(kind, *map(self.wrap, value, recorder.unpack(source, len(value))))
        if self.pure and kinds.is_chunked(value):
            self.restart(here(LEFT_TO_DASK), allowed=True)
        self._objects[id(value)] = watched = Watched(self, value, source)
        return watched

    def assemble(self, watched: Watched) -> None:
        """Give a Watched that stands for a pending labelled array its real object."""
        Watched.__init__(watched, self, *watched.proxy_parts.assemble(self))
        if not self.direct:
            self._objects[id(watched.proxy_value)] = watched

    def _wrap_fixed(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self._wrap_fixed, value))
        if type(value) is dict:
            return {key: self._wrap_fixed(item) for key, item in value.items()}
        return value if kinds.is_inert(value) else Watched(self, value, self.recorder.fixed(value))

    def _wrap_array(self, array: NDArray[Any], source: Source, fresh: bool) -> Lazy:
        if self.home.on_gpu:
            migration.admit(self, array, source)
        if (fresh or not source) and self.budget.holds_too_much(array):
            self.rule_out("it makes many large arrays")
            self.pending.flush()
        storage = self.pending.storage_of(array, source, fresh)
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
        if not (self.direct or self.twins or self.tape):
            self.budget.review(self)
        if self.passive or (self.direct and calls.needs_no_care(function, args)):
            function, args, kwargs = trees.real((function, args, kwargs or {}))
            return function(*args, **kwargs)
        try:
            return calls.dispatch(self, function, args, kwargs or {})
        except Exception as error:
            if (id(function), type(error)) not in _GUARDED_ERRORS:
                self.rule_out(f"it catches a {type(error).__name__}")
            raise

    def rule_out(self, reason: str) -> None:
        """There will be no replay."""
        self.recorder.rule_out(reason)
        self.pending.inputs.clear()
        self.pending.made.clear()

    def commit(self) -> None:
        """From here on the call has effects."""
        self.foreign.refuse(self, "something outside is changed")
        if self.pending.checks:
            self.pending.flush()
        self.pure = False
        self.scopes.push()
        trees.real(list(self.shared.values()), in_place=True)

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
        self.direct = True

    def fail(self, reason: str) -> NoReturn:
        """End the call with a FusionError."""
        self.failure = FusionError(f"{here(reason)}.")
        raise self.failure

    def restart(self, why: Break, allowed: bool = False) -> NoReturn:
        """End the trace, so that the plain function runs. `strict` lets that pass if it is `allowed`."""
        self.failure = Restart(why, allowed)
        raise self.failure

    def _note_break(self, reason: str, allowed: bool = False) -> None:
        self.breaks.append(here(reason))
        if self.strict and not allowed:
            self.failure = FusionError(f"{self.breaks[-1]}. Without strict=True, NumPy or Python does this step.")
            raise self.failure

    def store(self, value: Any) -> Any:
        """The real form of what the function assigned to a global or nonlocal variable."""
        if any(map(effects.is_local, trees.walk(value))):
            self.give_up(f"it stores a {type(value).__name__} that it made in a global or nonlocal variable")
        return boundary.release(self, value)

    def expose(self, lazy: Lazy, dtype: Any, copy: bool | None) -> NDArray[Any]:
        return boundary.expose(self, lazy, dtype, copy)

    def pick(self, selected: Selected) -> None:
        masks.pick(self, selected)

    def guard_distinct(self) -> None:
        """For code that uses `is`: objects that were distinct must be so again."""
        sources = [node.detail[1] for node in self.pending.inputs] + [x.proxy_source for x in self._objects.values()]
        if self.scopes.compares_identity and len(sources := list(dict.fromkeys(sources))) > 1:
            self.recorder.guard(f"len({{{', '.join(f'id({source})' for source in sources)}}}) == {len(sources)}")

    def close(self) -> None:
        """Let go of the caller's objects. A proxy that escaped goes on forwarding to its value."""
        self.direct, self.passive, self.failure, self.verdict = True, True, None, None
        self.scopes, self.recorder = Scopes(self), Recorder()
        self.recorder.rule_out("the trace has ended")
        for held in (self._objects, self.parameters, self.shared):
            held.clear()
        self.pending.close()
        self.tape.close()

"""What a trace does at a break or an effect, and the transitions between its phases."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import NoReturn, TypeVar

from fuseops import faults
from fuseops.builder.refusals import NeedsValues
from fuseops.errors import FusionError
from fuseops.graph.layout import Layout
from fuseops.proxies import trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Lazy, is_rejected
from fuseops.proxies.storage import Source, Storage
from fuseops.trace.backend import ArrayBackend
from fuseops.trace.breaks import Break, here
from fuseops.trace.journal import effects
from fuseops.trace.journal.stores import Change
from fuseops.trace.recording import Recording
from fuseops.trace.replay import failures
from fuseops.trace.replay.budget import MESSAGE_DELAY
from fuseops.trace.replay.recorder import MAX_LINES
from fuseops.trace.state.phase import Restart, Retrace, is_closing_generator

Result = TypeVar("Result")

ROUNDS_OF_BRANCHES = 3
"""A line that branches on values this often is in a loop, whose count is likely to differ on the next call."""
FEW_CALLS = 3
"""A replay adds about half a microsecond to each planned call. Small arrays may not repay that for more than these."""
LEFT_TO_DASK = "it builds a Dask graph, whose tasks run the kernels"


class Tracer(Recording):
    """Values come in through `wrap`, and whatever the function does to its proxies arrives at `call`.

    The modules that do those jobs are written on this class, and `FunctionTracer` joins them to it.
    """

    # Options

    def move_to(self, backend: ArrayBackend) -> None:
        self.backend = backend

    @contextlib.contextmanager
    def stabilizing(self, is_wanted: bool) -> Iterator[None]:
        """Around a fused function that joins the trace, and that may want no stable rewrites."""
        outer = self.options.stabilize
        self.options = self.options._replace(stabilize=outer and is_wanted)
        try:
            yield
        finally:
            self.options = self.options._replace(stabilize=outer)

    # Giving up the replay

    def disable_replay(self, reason: str) -> None:
        """There will be no replay."""
        self.recorder.disable_replay(reason)
        self.identities.forget_guarded()
        self.pending.forget_inputs()

    def forgo_replay(self, reason: str) -> None:
        """Like `disable_replay`, for a reason that the guards so far establish."""
        self.prefer_plain(reason)
        self.disable_replay(reason)

    @property
    def may_go_plain(self) -> bool:
        """Whether the call can still be left to plain NumPy as a whole."""
        may_restart = self._phase.is_restartable and not (self.tape or self.on_gpu or self._phase.is_forwarding)
        return self.options.may_be_plain and may_restart

    def prefer_plain(
        self, reason: str, step: object = (), draw: Function | None = None, where: Break | None = None
    ) -> None:
        """Call this before a step that rules out a replay. It leaves a small call to plain NumPy, if it still can."""
        self.leave_to_dask()
        if self.may_go_plain:
            if self.is_small(step, draw):
                if self.foreign.visited:
                    reason = f"{self.foreign.visited.co_qualname}() is not fused, because inside it {reason}"
                reason = f"{self.loops.with_refusal(reason)}, and the arrays are small, so NumPy does the whole call"
                self.restart(where._replace(reason=reason) if where else here(reason))
            self.options = self.options._replace(may_be_plain=False)

    def leave_to_dask(self) -> None:
        """Have the plain function build the graph, if the call has met a Dask array and can still start again."""
        if self.holds_dask and self._phase.is_restartable and not self._phase.is_eager:
            self.restart(here(LEFT_TO_DASK), allowed=True)

    def has_branched_in_a_loop(self, reason: str) -> bool:
        """Whether a break for this reason, at this line, would complete ROUNDS_OF_BRANCHES."""
        return self.options.may_be_plain and self.breaks.count(here(reason)) + 1 == ROUNDS_OF_BRANCHES

    def review(self) -> None:
        """Call this before each step of the function's own. It gives up or flushes if the budget says so."""
        if self._phase.is_eager or self.rule_depth:
            return
        if self.budget.count_step() or self.breaks or self.planned_calls or self.steps or self.recorder.is_full:
            self._keep_to_budget()
        if self._message_due is not None and self.budget.elements > self._message_due and not self.step:
            self.expose_state("much work follows a message, which must not wait for it")

    def _keep_to_budget(self) -> None:
        budget, may_give_up = self.budget, not (self.tape or self.backend.on_gpu)
        if self.recorder.is_full:
            reason = f"it makes more than {MAX_LINES} reads and checks"
            if may_give_up and budget.is_too_small_for_checks():
                self.give_up(reason)
            self.disable_replay(reason)
        if self.recorder.branches_on_call:  # a replay that took another branch would have made the call in vain
            self.prefer_plain("it branches on the result of a planned call")
        stops = len(self.breaks) + len(self.planned_calls)
        if may_give_up and (reason := budget.excess(not self.recorder.no_replay_reason, stops)):
            self.give_up(reason)
        if not self.tape and (reason := budget.reason_to_flush(self.backend.on_gpu)):
            self.disable_replay(reason)
            self.flush()

    def expect_error(self, call: Source, error: Exception) -> None:
        """Call this as a step of the function's own that changes nothing raises. `call` names it in a replay."""
        if not self.rule_depth:
            failures.expect(self.recorder, call, error)
            self.expected_error = id(error)

    # Breaks and effects

    def need_values(self, reason: str) -> None:
        """Call this before a step that cannot be taken on a scan's stand-ins."""
        if self.step:
            raise NeedsValues(reason)

    def interrupt(self, reason: str, allowed: bool = False) -> None:
        """Take a break: compute what is pending. `strict` lets it pass if it is `allowed`."""
        self.need_values(reason)
        if not self._phase.is_eager:
            self._note_break(reason, allowed)
            self.flush()

    def branch_on(self, condition: Lazy, reason: str) -> None:
        """Take the break for a branch. Writes wait out the first, so that a replay need not save what they replace."""
        is_first = not (self.breaks or self.on_gpu) and self._phase.is_restartable
        is_pending = condition.proxy_is_scalar and condition.proxy_storage.origin is None
        if not (is_first and is_pending and self.pending.has_outside_writes):
            return self.interrupt(reason)
        self.need_values(reason)
        self._note_break(reason)
        self.fix_size()
        return self.compute_alone(condition)

    def expect_loop(self) -> None:
        """Note that a long loop is to come. However small the call's arrays are, the call is no longer."""
        self.options = self.options._replace(may_be_plain=False)

    def begin_loop(self, loop: Break) -> None:
        """Call this before a compiled loop runs."""
        self.compiled_loops.append(loop)
        self.expect_loop()
        self.note_size()
        if self._message_due is not None:
            self.expose_state("a compiled loop follows a message, which must not wait for it")

    def _note_break(self, reason: str, allowed: bool = False) -> None:
        self.leave_to_dask()
        self.breaks.append(here(reason))
        if self.options.strict and not allowed:
            why = self.breaks[-1]._replace(reason=self.loops.with_refusal(reason))
            self.abort(FusionError(f"{why}. Without strict=True, NumPy or Python does this step."))

    def note_planned_call(self, name: str, arrays: object = ()) -> None:
        """Call this before a step that runs between kernels, and is no break."""
        if len(self.planned_calls) >= FEW_CALLS:
            self.prefer_plain(f"it makes more than {FEW_CALLS} planned calls", arrays)
        self.planned_calls.append(name)

    def note_step(self, name: str) -> None:
        """Call this before a planned call that a replay makes about as quickly as the function does."""
        self.steps.append(name)

    def defer_message(self, message: Change) -> None:
        self.journal.stores.call(message)
        self._message_due = self._message_due or self.budget.elements + MESSAGE_DELAY

    def untraced(self, function: Callable[..., Result], /, *args: object) -> Result:
        """Call code that is not traced."""
        outer, self._phase = self._phase.is_forwarding, self._phase.forwarding(True)
        try:
            return function(*args)
        finally:
            self._phase = self._phase.forwarding(outer)

    def keep_geometry(self, storage: Storage) -> None:
        """Untraced code may change an array's shape, which the views that were taken before must not see."""
        if storage.window is None:
            storage.window = self.backend.alias(storage.array)

    def can_take_back(self, storage: Storage, windows: Iterable[Layout] | None) -> bool:
        """Try to keep what an array holds, before it is written anywhere or in some windows."""
        self.leave_to_dask()
        return self._phase.is_restartable and self.journal.note_write(self.backend, storage.array, windows)

    def expose_state(self, reason: str) -> None:
        """Call this before what the deferred effects change may be read other than through the journal."""
        self.need_values(reason)
        self.forgo_replay(reason)
        self.commit()

    # Transitions

    def commit(self) -> None:
        """Make the deferred effects, which a replay could not do here. From here on the call cannot start again."""
        self.refuse_visit("something outside is changed")
        self.leave_to_dask()
        if has_deferred := self.journal.has_deferred:
            self._before_stores()
        if self.checks or (has_deferred and self.pending.has_outside_writes):
            self.flush()  # an interruption drops what is pending, so no effect may run ahead of a write
        self.mark_committed()
        self._message_due = None
        self.journal.commit(self.backend, self.untraced)

    def mark_committed(self) -> None:
        """Note an effect that has happened already, and that cannot be taken back."""
        self._phase = self._phase.committed()

    def _before_stores(self) -> None:
        """The function could go on to put proxies into a container of its own, where untraced code would find them."""
        self.journal.stores.forget_dead()
        self.tape.keep(stored := self.journal.deferred_values(with_output=False))
        if own := [part for value in stored for part in trees.walk(value) if effects.is_local(part)]:
            self.give_up(f"it stores a {type(own[0]).__name__} that it made, and then takes a step that is not traced")
        self.disable_replay("it takes a step that is not traced after an effect")

    def give_up(self, reason: str) -> None:
        """Leave the rest of the call to NumPy, or the whole of it if it can still start again."""
        if self._phase.is_eager:
            return
        reason = self.loops.with_refusal(reason)
        self.need_values(reason)
        self.refuse_visit(reason)
        if self.tape:
            self.fail(f"{reason}, so the gradient would be lost")
        if self.on_gpu:
            self.fail(f"{reason}, so the call cannot stay on the GPU")
        self._note_break(f"{reason}, so NumPy does the {'whole call' if self._phase.is_restartable else 'rest'}")
        if self._phase.is_restartable:
            self.restart(self.breaks[-1])
        self.disable_replay(reason)
        self.flush()
        for storage in self.pending.storages():
            self.keep_geometry(storage)
        self.go_eager()

    def go_eager(self) -> None:
        """From here on each step runs at once, on real values."""
        self._phase = self._phase.eager()

    def abort(self, error: BaseException) -> NoReturn:
        """Raise an exception, and have every later step of the trace raise it again."""
        self._phase = self._phase.failed(error)
        del error  # the traceback holds this frame
        self.refuse_step()

    def refuse_step(self) -> NoReturn:
        """Raise what has ended the trace. In a generator that is being dropped, Python would print that and go on."""
        raise GeneratorExit if is_closing_generator() else self._phase.failure or Retrace()

    def undo(self) -> None:
        """Take back all that the call has changed."""
        self.journal.undo()
        self._phase = self._phase.undone()

    def recover(self) -> None:
        """Forget what aborted the trace, once the function has unwound and what it left is to be tidied up."""
        self._phase = self._phase.failed(None)

    def fail(self, reason: str) -> NoReturn:
        """End the call with a FusionError."""
        self.abort(FusionError(f"{here(reason)}."))

    def restart(self, why: Break, allowed: bool = False) -> NoReturn:
        """End the trace, so that the plain function runs. `strict` lets that pass if it is `allowed`."""
        self.abort(Restart(why, allowed))

    def retrace(self) -> NoReturn:
        """End the trace, for one that knows better."""
        self.abort(Retrace())

    def refuse_visit(self, reason: str) -> None:
        """Call this before a step that a foreign function should not take while it is traced."""
        if self.foreign.visited and self._phase.is_restartable:
            self.prefer_plain(reason)
            self.foreign.skip_from_now_on(reason)
            self.retrace()

    def unify(self) -> bool:
        """Call this before code that compares objects by identity. It says whether each has one proxy."""
        if self.identities.has_split and self._phase.is_restartable:
            self.identities.note_comparison()
            self.retrace()
        return not self.identities.has_split

    def abandon(self, error: BaseException | None) -> None:
        """Call this for an exception that the plain function would not meet, so that no `except` clause acts on it."""
        if self._phase.failure or not isinstance(error, Exception):
            return
        if not self._phase.is_restartable:
            self.abort(error)
        if is_rejected(error):
            self.refuse_visit("compiled code needs real values")
        fault = None if is_rejected(error) else faults.Fault(error)
        self.abort(Restart(here(f"tracing meets a {faults.summary(error)}"), fault=fault))

    def close(self) -> None:
        """Let go of the caller's objects. A proxy that escaped goes on forwarding to its value."""
        self._phase, self.verdict = self._phase.closed(), None
        self._open(None)
        self.disable_replay("the trace has ended")
        for held in (self.pending.written, self.checks, self.lengths):
            held.clear()
        self.tape.close()

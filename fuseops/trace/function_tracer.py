"""The tracer of a call: what each request of a proxy or of a rule comes to, given that real values are at stake."""

from __future__ import annotations

import contextlib
import operator
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fuseops import faults
from fuseops.builder.builder import ScanStep
from fuseops.builder.refusals import Allowed, Unfused
from fuseops.graph.node import Node
from fuseops.graph.primitives.primitive import Array
from fuseops.passes.stabilise import is_logarithm, stabilise
from fuseops.proxies import bytecode, classify, trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Guarded, Lazy, Number, Selected, is_rejected
from fuseops.proxies.storage import Source, Storage
from fuseops.scalar.value import DType
from fuseops.trace import calls, deferred, flushing, host
from fuseops.trace.backend import ArrayBackend
from fuseops.trace.calls import Extension
from fuseops.trace.journal.rehearsal import Rehearsal
from fuseops.trace.loops.rounds import Loops
from fuseops.trace.numpy import lengths, picking
from fuseops.trace.python import containers, messages, wrapping
from fuseops.trace.recording import Options
from fuseops.trace.replay import errstate
from fuseops.trace.replay.budget import Budget
from fuseops.trace.replay.dependence import Role
from fuseops.trace.state.foreign import Foreign
from fuseops.trace.state.phase import is_closing_generator
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import eager, small

_GUARDED_ERRORS = ((id(getattr), AttributeError), (id(operator.getitem), KeyError))
"""The failures that a guard repeats, so that a function which catches them can still be replayed."""


class FunctionTracer(Tracer):
    """The methods that it overrides are described in `Owner`, `Builder` and `Tracer`."""

    def __init__(
        self,
        backend: ArrayBackend,
        options: Options,
        foreign: Foreign,
        budget: Budget,
        rehearsal: Rehearsal | None,
        extensions: Sequence[Extension],
    ) -> None:
        super().__init__(backend, options, foreign, budget, rehearsal)
        self._extensions = extensions
        """They are offered each call of an outside object, or with one among its arguments."""
        self._vetted = 0
        """The id of the latest exception that is known to be the function's own."""

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> Any:
        if self._phase.failure or (self._phase.is_undone and (is_closing_generator() or not self._phase.is_closed)):
            self.refuse_step()
        if self._phase.is_forwarding:
            function, args, kwargs = trees.real((function, args, kwargs or {}))
            return function(*args, **kwargs)
        self.review()
        if self._phase.is_eager:
            return eager.call(self, function, args, kwargs)
        try:
            return calls.dispatch(self, self._extensions, function, args, kwargs or {})
        except Exception as error:
            if (id(function), type(error)) not in _GUARDED_ERRORS:
                if id(error) != self._vetted and (is_rejected(error) or faults.is_bug(error)):
                    self.abandon(error)
                if id(error) != self.expected_error and not self._has_entered(function):
                    self.disable_replay(f"it catches a {type(error).__name__}")
            self._vetted, self.expected_error = id(error), 0
            raise

    def _has_entered(self, callee: Any) -> bool:
        """Whether this is a traced function of the user's. What it raises follows from the guards inside it."""
        target = callee.proxy_value if type(callee) is Guarded and callee.proxy_parts is None else None
        target = target.__func__ if type(target) is types.MethodType else target
        return type(target) is types.FunctionType and target in self.code.entered and classify.is_users(target)

    def wrap(self, value: Any, source: Source = "", fresh: bool = False) -> Any:
        return wrapping.wrap(self, value, source, fresh)

    def flush(self) -> None:
        flushing.flush(self)

    def compute_alone(self, scalar: Lazy) -> None:
        lengths.compute_alone(self, scalar)

    def is_small(self, step: object, draw: Function | None) -> bool:
        return small.is_small(self, step, draw)

    # As the owner of proxies

    @property
    def is_forwarding(self) -> bool:
        return self._phase.is_forwarding

    def realize(self, lazy: Lazy) -> Any:
        storage = lazy.proxy_storage
        if storage.node is not storage.origin:
            self.flush()
        if lazy.proxy_array is None:
            array = storage.array if storage.window is None or not lazy.proxy_views else storage.window
            for step in self.backend.steps(lazy.proxy_views, lazy.proxy_layout, lazy.proxy_is_scalar):
                array = step(array)
            lazy.proxy_array, self.identities.arrays[id(array)] = array, lazy
        return lazy.proxy_array

    def expose(self, lazy: Lazy) -> Any:
        if not self._phase.is_forwarding:
            self.give_up("NumPy converts a traced array where no rule stands in")
        return lazy.proxy_real()

    def pick(self, selected: Selected) -> None:
        picking.pick(self, selected)

    def pin(self, number: Number, only_truth: bool = False, is_text: bool = False) -> None:
        if only_truth:
            self.recorder.guard_truth(number.proxy_source, number.proxy_value)
            return
        self.recorder.guard_equal(number.proxy_source, number.proxy_value, self._role_of_pin(is_text))
        self._note_value(number)

    def _role_of_pin(self, is_text: bool = False) -> Role:
        symbol = bytecode.operator_at(bytecode.user_frame())
        return Role.KEY if is_text or symbol == "%" else Role.INDEX if symbol == "[]" else Role.COUNT

    def as_loaded(self, value: object) -> Any:
        return messages.as_loaded(self, value) if self.may_defer else value

    def field(self, value: Lazy | Number, spec: str, frame: types.FrameType) -> str | None:
        return messages.field(self, value, spec, frame) if self.code.fields else None

    def _note_value(self, number: Number) -> None:
        self.parameters.note_variation()
        self.loops.note_count(number.proxy_value)

    def compute(self, number: Number) -> None:
        deferred.compute(self, number)

    def expect(self, guarded: Guarded) -> None:
        self.identities.to_come[id(guarded)] = guarded

    def assemble(self, guarded: Guarded) -> None:
        Guarded.__init__(guarded, self, *guarded.proxy_parts.assemble(self))
        if not self._phase.is_eager:
            self.identities.add(guarded)

    # As a builder

    @property
    def on_gpu(self) -> bool:
        return self.backend.on_gpu

    @property
    def is_differentiating(self) -> bool:
        return bool(self.tape)

    @property
    def can_defer_checks(self) -> bool:
        """They can while the call can start again, since the plain function then does the raising."""
        return self._phase.is_restartable

    def change(self, storage: Storage, node: Node, work: int | None = None) -> None:
        if work is not None:
            self.budget.spend(work)
        self.operations += 1
        storage.node, self.pending.changed[self.operations] = node, storage
        if storage.origin is not None:
            self.pending.written[storage] = None

    def constant_array(self, array: Array) -> Lazy:
        return self.wrap(*self.journal.constant(self.backend.adopt(array)))

    def adopt(self, lazy: Lazy) -> Any:
        self.recorder.disable_replay("it uses an array from another trace")
        return self.wrap(lazy.proxy_real())

    def is_device_array(self, value: object) -> bool:
        return self.backend.of(value) is not None

    def claim(self, storage: Storage) -> None:
        if storage.origin is not None and not self.backend.is_writeable(storage.array):
            raise Unfused("the array is read-only")
        if self.pending.is_aliased(self.backend, storage):
            raise Allowed("the array that it writes to may overlap another")

    def settle(self, storage: Storage) -> None:
        if storage.is_written:
            flushing.settle_gaps(self)

    def stabilised(self, node: Node) -> Node:
        if not (self.options.stabilize and is_logarithm(node)):
            return node
        node, fired = stabilise(self, self.tape.history, node)
        self.rewrites.update(dict.fromkeys(fired))
        return node

    def number(self, value: Number | float, dtype: DType) -> Node:
        return self.parameters.node(value, dtype, self.is_own_work, self.loops.is_repeating)

    def size(self, role: str, number: int) -> Number:
        """It is passed at run time, so that a new shape needs no new kernel."""
        if (role, number) not in (sizes := self.parameters.sizes):
            sizes[role, number] = Number(self, *self.journal.constant(number))
        return sizes[role, number]

    def extent(self, number: Number) -> Any:
        if not isinstance(number.proxy_value, int | np.integer) or self._phase.is_eager:
            return super().extent(number)
        self.recorder.guard(self._holding(number), Role.OFFSET if self._role_of_pin() is Role.INDEX else Role.SIZE)
        self._note_value(number)
        return number.proxy_value

    def _holding(self, number: Number) -> str:
        """The guard on an integer that a rule takes. It is spelled apart from that of `pin`, whose role is another."""
        return f"{self.recorder.constant(number.proxy_value)} == {number.proxy_source}"

    def index(self, number: Number) -> int:
        """No shape depends on an integer index, so a replay that calls the plain function needs no guard on it."""
        self.recorder.guard_before_launch(self._holding(number))
        self._note_value(number)
        self.fix_size()
        return int(number.proxy_value)

    def evaluate(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.journal.stores.has_containers:  # a rule may have been given a list that no call has passed on
            containers.expose_changed(self, (args, kwargs))
        return host.evaluate(self, function, args, kwargs)

    def measure(self, number: Lazy, is_count: bool) -> int:
        return lengths.measure(self, number, is_count)

    def fix_size(self) -> None:
        self.any_size = False

    def note_size(self) -> None:
        self.any_size = False
        self.parameters.note_variation()

    def refuse_checked(self) -> None:
        """Under `grad` nothing is refused, since that would be a break."""
        if errstate.is_checked() and not self.tape:
            if self.backend.is_device:
                self.fail("np.errstate asks for floating-point checks, which a GPU does not make")
            raise Allowed("np.errstate asks for NumPy's floating-point checks")

    def defer_check(self, fault: Lazy, raise_error: Callable[[], object]) -> None:
        if self.step or self._phase.is_restartable:
            super().defer_check(fault, raise_error)
        elif self.fetch(fault).any():
            try:
                raise_error()
            except Exception as error:
                self.verdict = error if self.backend.is_device or (self.on_gpu and self.options.strict) else None
                raise

    def fetch(self, tree: Any) -> Any:
        if self.recorder.has_effects:  # a replay would not look at them
            self.disable_replay("it checks values, such as indices, after a write that cannot be taken back")
        return trees.substitute(tree, lambda proxy: self.backend.fetch(proxy.proxy_real()))

    def begin_operation(self) -> None:
        self.loops.pass_place(self.operations, self.pending.changed, self.checks, self.code.outermost)

    @contextlib.contextmanager
    def own_work(self) -> Iterator[None]:
        with super().own_work(), self.parameters.unseen():
            yield

    @contextlib.contextmanager
    def running(self, step: ScanStep) -> Iterator[None]:
        outer, self.loops, changed = self.loops, Loops(), self.pending.changed
        try:
            with super().running(step):
                yield
        finally:
            self.loops = outer
            for time in [time for time, storage in changed.items() if storage in step.own]:
                del changed[time]

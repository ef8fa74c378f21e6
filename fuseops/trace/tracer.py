"""The state of one trace: the proxies that it handed out, the work that is pending, and the breaks that it took."""

from __future__ import annotations

import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fuseops.errors import FusionError
from fuseops.fusion.program import Destinations, Program
from fuseops.graph.layout import Layout
from fuseops.graph.node import Form, Graph, Node, freeze
from fuseops.trace import boundary, bytecode, calls, errstate, kinds, trees
from fuseops.trace.proxies import PROXIES, Function, Lazy, Number, Storage, Watched
from fuseops.trace.recorder import Recorder, Source, is_fixed
from fuseops.trace.scopes import Scopes

MAX_OPERATIONS = 50_000
MAX_BREAKS = 200
"""Past either limit the function is a loop over small steps, and NumPy does the call faster."""
MAX_TUPLE = 64
"""A longer tuple is guarded as it is read, and not all at once."""
MAX_NEW_ARRAYS, MAX_NEW_BYTES = 4, 4 << 20
"""Pending work keeps its operands alive. Past both limits on arrays that the call itself made, it is computed."""


class Break(NamedTuple):
    """A step that NumPy or Python did, after the pending work was computed."""

    reason: str
    filename: str
    lineno: int

    def __str__(self) -> str:
        return f"{self.filename}:{self.lineno}: {self.reason}"


Compiler = Callable[[Graph, Destinations, bool], tuple[Program, Function]]
"""Gives the plan for a graph, and a function from its inputs to its outputs that gives None if they do not fit."""


class Restart(BaseException):
    """Abandons a trace that has had no effect yet, so that the plain function can run in its place."""


class Tracer:
    def __init__(self, compiler: Compiler, strict: bool, package: str) -> None:
        self.compiler, self.strict, self.package = compiler, strict, package
        self.recorder, self.scopes = Recorder(), Scopes(self)
        self.settings = errstate.current()
        self.programs: list[Program] = []
        self.breaks: list[Break] = []
        self.failure: BaseException | None = None
        """What ends the call, even if the function catches it."""
        self.pure = True
        """Nothing outside has been changed, so the call can still start again."""
        self.direct = False
        """NumPy does the rest: nothing is pending, and new arrays get no proxy."""
        self.passive = False
        """Untraced code is running, or the trace has ended. Proxies only forward to their values."""
        self.varying = False
        """The function has seen a real number or size, so what it computes may differ on the next call."""
        self.any_size = True
        """Nothing so far depends on the arrays' shape."""
        self.operations = self.depth = 0
        self.parameters: dict[tuple[Source, int, Any], Node] = {}
        self.computed_constants: set[Any] = set()
        self.shared: dict[int, Any] = {}
        """The function's own containers that the outside has too."""
        self.arrays: weakref.WeakValueDictionary[int, Lazy] = weakref.WeakValueDictionary()
        self._objects: dict[int, Watched | Number] = {}
        self._inputs: list[Node] = []
        self._new_sizes: list[int] = []
        self._pending: weakref.WeakValueDictionary[int, Storage] = weakref.WeakValueDictionary()
        self._forbidden: list[Lazy] = []

    def wrap(self, value: Any, source: Source = "", fresh: bool = False) -> Any:
        """What the function holds for a value from outside, with the guards under which a replay may do the same.

        A `fresh` array is one that the call made, and that nothing else refers to.
        """
        kind, recorder = type(value), self.recorder
        if self.passive or id(value) in self.shared or (kind is np.ndarray and self.direct):
            return value
        if kind in PROXIES:
            self.rule_out("it uses a value from another trace")
            return self.wrap(value.proxy_real())
        if is_fixed(source) or kinds.is_ours(value):
            recorder.guard_identity(source, value)
            return self._wrap_fixed(value)
        known = self.arrays.get(id(value)) if kind is np.ndarray else self._objects.get(id(value))
        if known is not None and (kind not in kinds.NUMBERS or self.scopes.compares_identity):
            first = known.proxy_storage.source if type(known) is Lazy else known.proxy_source
            if first != source:
                recorder.guard(f"{source} is {first}")
            return known
        if kind is np.ndarray:
            return self._wrap_array(value, source, fresh)
        if kind in kinds.NUMBERS:
            recorder.guard_type(source, value)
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
        self._objects[id(value)] = watched = Watched(self, value, source)
        return watched

    def _wrap_fixed(self, value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(self._wrap_fixed, value))
        return value if kinds.is_inert(value) else Watched(self, value, self.recorder.fixed(value))

    def _wrap_array(self, array: NDArray[Any], source: Source, fresh: bool) -> Lazy:
        if fresh or not source:
            self._new_sizes.append(array.nbytes)
            if len(self._new_sizes) > MAX_NEW_ARRAYS and sum(self._new_sizes) > MAX_NEW_BYTES:
                self.rule_out("it makes many large arrays")
                self.flush()
        node = _node_of(array, source)
        if source and not self.recorder.obstacle:  # the launch checks its type and layout, whether it is read or not
            self._inputs.append(node)
        self.arrays[id(array)] = lazy = Lazy(self, Storage(node, array, source, fresh), node.layout)
        return lazy

    def constant_array(self, array: NDArray[Any]) -> Lazy:
        return self.wrap(array, self.recorder.constant(array))

    def pending(self, node: Node, scalar: bool) -> Lazy:
        self.operations += 1
        self._pending[self.operations] = storage = Storage(node, fresh=True)
        return Lazy(self, storage, node.layout, (), scalar)

    def note_size(self) -> None:
        self.varying, self.any_size = True, False

    def forbid(self, fault: Lazy, complain: Callable[[], object]) -> None:
        """No element of `fault` may be true. While the call can still start again, the kernel's answer is awaited."""
        if self.pure:
            self._forbidden.append(fault)
        elif fault.proxy_real().any():
            complain()

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> Any:
        """Do what `function(*args, **kwargs)` does."""
        if self.failure:
            raise self.failure
        if self.operations > MAX_OPERATIONS and not self.direct:
            self.give_up(f"there are more than {MAX_OPERATIONS} operations")
        if self.passive or (self.direct and calls.needs_no_care(function, args)):
            function, args, kwargs = trees.real((function, args, kwargs or {}))
            return function(*args, **kwargs)
        try:
            return calls.dispatch(self, function, args, kwargs or {})
        except Exception as error:
            if function is not getattr or not isinstance(error, AttributeError):  # that one is guarded
                self.rule_out(f"it catches a {type(error).__name__}")
            raise

    def rule_out(self, reason: str) -> None:
        """There will be no replay."""
        self.recorder.rule_out(reason)
        self._inputs.clear()

    def commit(self) -> None:
        """From here on the call has effects."""
        if self._forbidden:
            self.flush()
        self.pure = False
        self.scopes.push()
        trees.real(list(self.shared.values()), in_place=True)

    def interrupt(self, reason: str, allowed: bool = False) -> None:
        """Take a break."""
        if len(self.breaks) == MAX_BREAKS - 1:
            self.give_up(f"there are {MAX_BREAKS} breaks")
        elif not self.direct:
            self._note_break(reason, allowed)
            self.flush()

    def give_up(self, reason: str) -> None:
        """Leave the rest of the call to NumPy, or the whole of it if it can still start again."""
        if self.direct:
            return
        self._note_break(f"{reason}, so NumPy does the {'whole call' if self.pure else 'rest'}")
        if self.pure:
            self.failure = Restart(self.breaks[-1])
            raise self.failure
        self.flush()
        self.direct = True

    def _note_break(self, reason: str, allowed: bool = False) -> None:
        frame = bytecode.user_frame()
        self.breaks.append(Break(reason, frame.f_code.co_filename, frame.f_lineno))
        self.rule_out(reason)
        if self.strict and not allowed:
            self.failure = FusionError(f"{self.breaks[-1]}. Without strict=True, NumPy or Python does this step.")
            raise self.failure

    def store(self, value: Any) -> Any:
        """The real form of what the function assigned to a global or nonlocal variable."""
        if boundary.is_shared(value):
            self.give_up(f"it stores a {type(value).__name__} that it made in a global or nonlocal variable")
        return boundary.release(self, value)

    def expose(self, lazy: Lazy, dtype: Any, copy: bool | None) -> NDArray[Any]:
        return boundary.expose(self, lazy, dtype, copy)

    def flush(self, writes: Sequence[tuple[Node, Lazy]] = ()) -> None:
        """Compute every pending array that is still in use, and store each of `writes` in an array that exists."""
        recorder, storages = self.recorder, list(self._pending.values())
        targets = [target.proxy_storage.node for _, target in writes]
        targets = [Node(node.form, node.detail, (), node.dtype, node.layout) for node in targets]  # apart from reads
        outputs = [*(storage.node for storage in storages), *(node for node, _ in writes)]
        checked = [] if recorder.obstacle else self._inputs
        self._new_sizes.clear()
        if not outputs and not checked:
            return
        graph, inputs = freeze(outputs, [*targets, *checked])
        destinations = tuple((len(storages) + index, index) for index in range(len(writes)))
        program, launch = self.compiler(graph, destinations, self.any_size)
        self.programs.append(program)
        arrays = launch(*(node.detail[0] for node in inputs))
        if arrays is None:
            raise RuntimeError("an array's shape or dtype changed while a fused function was using it")
        results = recorder.fresh(launch, *(node.detail[1] for node in inputs))
        recorder.guard(f"{results} is not None")
        self._pending.clear()
        for index, (storage, array) in enumerate(zip(storages, arrays, strict=True)):
            storage.node, storage.array = _node_of(array, ""), array
            storage.source = f"{results}[{index}]"

        faults, self._forbidden = self._forbidden, []
        for fault in faults:
            recorder.guard(f"1 not in {fault.proxy_storage.source}.tobytes()")  # much quicker to call than any()
            if fault.proxy_real().any():
                self.failure = Restart()
                raise self.failure

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    @property
    def awaits_check(self) -> bool:
        return bool(self._forbidden)

    def guard_distinct(self) -> None:
        """For code that uses `is`: objects that were distinct must be so again."""
        sources = [node.detail[1] for node in self._inputs] + [x.proxy_source for x in self._objects.values()]
        if self.scopes.compares_identity and len(sources := list(dict.fromkeys(sources))) > 1:
            self.recorder.guard(f"len({{{', '.join(f'id({source})' for source in sources)}}}) == {len(sources)}")

    def close(self) -> None:
        """Let go of the caller's objects. A proxy that escaped goes on forwarding to its value."""
        self.direct, self.passive, self.failure = True, True, None
        self.scopes, self.recorder = Scopes(self), Recorder()
        self.recorder.rule_out("the trace has ended")
        for held in (self._objects, self._inputs, self._forbidden, self.parameters, self.shared):
            held.clear()


def _node_of(array: NDArray[Any], source: Source) -> Node:
    return Node(Form.ARRAY, (array, source), (), array.dtype, Layout(array.shape, array.strides))

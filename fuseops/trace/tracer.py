"""The state of one trace: the proxies that it handed out, the work that is pending, and the breaks that it took."""

from __future__ import annotations

import inspect
import operator
import os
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
from fuseops.trace import calls, kinds, trees
from fuseops.trace.proxies import PROXIES, Function, Lazy, Number, Storage, Watched
from fuseops.trace.recorder import Recorder, Source
from fuseops.trace.scopes import Scopes

MAX_OPERATIONS = 50_000
MAX_BREAKS = 200
"""Past either limit the function is a loop over small steps, and NumPy finishes the call faster."""
MAX_TUPLE = 64
"""A longer tuple is guarded as it is read, and not all at once."""

_INDEXING = (operator.getitem, operator.setitem)
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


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
        self.programs: list[Program] = []
        self.breaks: list[Break] = []
        self.failure: BaseException | None = None
        """What ends the call, even if the function catches it."""
        self.pure = True
        """Nothing outside has been touched."""
        self.direct = False
        """Nothing is pending, and proxies only forward to their values."""
        self.varying = False
        """The function has seen a real number or size, so what it computes may differ on the next call."""
        self.any_size = True
        """Nothing so far depends on the arrays' shape."""
        self.operations = 0
        self.parameters: dict[tuple[Source, int, Any], Node] = {}
        self.computed_constants: set[Any] = set()
        self.arrays: weakref.WeakValueDictionary[int, Lazy] = weakref.WeakValueDictionary()
        self._objects: dict[int, Watched] = {}
        self._inputs: list[Node] = []
        self._pending: weakref.WeakValueDictionary[int, Storage] = weakref.WeakValueDictionary()
        self._forbidden: list[Lazy] = []

    def wrap(self, value: Any, source: Source = "") -> Any:
        """What the function holds for a value from outside, with the guards under which a replay may do the same."""
        kind, recorder = type(value), self.recorder
        if self.direct:
            return value
        if kind in PROXIES:
            recorder.rule_out("it uses a value from another trace")
            return self.wrap(value.proxy_real())
        if kind in kinds.NUMBERS:
            recorder.guard_type(source, value)
            self.varying |= not source
            return Number(self, value, source) if source else value
        if known := [
            proxy for proxy in (self.arrays.get(id(value)), self._objects.get(id(value))) if proxy is not None
        ]:
            first = known[0].proxy_storage.source if type(known[0]) is Lazy else known[0].proxy_source
            if first != source:
                recorder.guard(f"{source} is {first}")
            return known[0]
        if kind is np.ndarray:
            storage = self._adopt(value, source)
            self.arrays[id(value)] = lazy = Lazy(self, storage, storage.node.layout)
            return lazy
        if kinds.guarded_by_identity(value):
            recorder.guard_identity(source, value)
            return value
        if issubclass(kind, type | types.ModuleType):
            recorder.guard_identity(source, value)
        else:
            recorder.guard_type(source, value)
        if kinds.guarded_by_value(value):
            recorder.guard_equal(source, value)
            self.varying = True
            return value
        if kind is slice:
            return slice(
                *(self.wrap(getattr(value, n), recorder.attribute(source, n)) for n in ("start", "stop", "step"))
            )
        if kind is tuple and len(value) <= MAX_TUPLE:
            return tuple(map(self.wrap, value, recorder.unpack(source, len(value))))
        self._objects[id(value)] = watched = Watched(self, value, source)
        return watched

    def _adopt(self, array: NDArray[Any], source: Source) -> Storage:
        node = Node(Form.ARRAY, (array, source), (), array.dtype, Layout(array.shape, array.strides))
        if source:  # the launch checks its type and layout, whether a kernel reads it or not
            self._inputs.append(node)
        return Storage(node, array, source)

    def constant_array(self, array: NDArray[Any]) -> Lazy:
        return self.wrap(array, self.recorder.constant(array))

    def pending(self, node: Node, scalar: bool) -> Lazy:
        self.operations += 1
        self._pending[self.operations] = storage = Storage(node)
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
        if self.direct:
            function, args, kwargs = trees.real((function, args, kwargs or {}), in_place=True)
            return function(*args, **kwargs)
        try:
            return calls.dispatch(self, function, args, kwargs or {})
        except Exception as error:
            if function is not getattr or not isinstance(error, AttributeError):  # that one is guarded
                self.recorder.rule_out(f"it catches a {type(error).__name__}")
            raise

    def outside(
        self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str, allowed: bool = False
    ) -> Any:
        """Run untraced code on real values. If it takes an array, or could write to one, that is a break."""
        parts = list(trees.walk((*args, *kwargs.values())))[1:]
        lazies = [part for part in parts if type(part) is Lazy]
        held = [part.proxy_value for part in parts if type(part) is Watched]
        local = [x for x in parts if type(x) not in (*PROXIES, tuple, slice) and not kinds.is_inert(x)]
        stores = kinds.is_quiet_store(function, trees.sample(args[:2]))
        quiet = stores or (kinds.is_quiet(function) and not held and all(type(x) in trees.MUTABLE for x in local))
        # The function still holds what it made, and the callee may keep it or put real arrays in it.
        copies = kinds.only_reads_containers(function) or (
            any(function is f for f in _INDEXING) and type(args[0]) is Lazy
        )
        leaks = any(type(x) is np.ndarray or (type(x) in trees.MUTABLE and not copies) for x in local)

        self.recorder.rule_out(reason)
        if lazies or any(map(kinds.is_array_like, held[stores:])) or (self._pending and (leaks or not quiet)):
            self.interrupt(reason, allowed)
        self.commit()
        args, kwargs = trees.real((args, kwargs), in_place=leaks)
        leaks |= self.direct
        self.direct = True
        try:
            result = function(*args, **kwargs)
        finally:
            self.direct = leaks or not all(map(_is_as_traced, lazies))
            self.scopes.pull()
        return self.wrap(result)

    def commit(self) -> None:
        """From here on the call has effects."""
        if self._forbidden:
            self.flush()
        self.scopes.push()
        self.pure, self.varying = False, True
        self._inputs.clear()

    def interrupt(self, reason: str, allowed: bool = False) -> None:
        """Take a break."""
        self.note_break(reason, allowed)
        self.flush()
        if len(self.breaks) >= MAX_BREAKS:
            self.direct = True

    def note_break(self, reason: str, allowed: bool = False) -> None:
        frame = inspect.currentframe()
        while frame and frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
            frame = frame.f_back
        assert frame
        self.breaks.append(Break(reason, frame.f_code.co_filename, frame.f_lineno))
        self.recorder.rule_out(reason)
        if self.strict and not allowed:
            self.failure = FusionError(f"{self.breaks[-1]}. Without strict=True, NumPy or Python does this step.")
            raise self.failure

    def give_up(self, reason: str) -> None:
        """Leave the rest of the call to NumPy."""
        self.interrupt(f"{reason}, so NumPy does the rest")
        self.commit()
        self.direct = True

    def release(self, tree: Any) -> Any:
        """The real form of a value that is stored outside. If the function can still change it, tracing ends."""
        if any(type(part) in (*trees.MUTABLE, np.ndarray) for part in trees.walk(tree)):
            self.flush()
            self.direct = True
        return trees.real(tree, in_place=True)

    def expose(self, lazy: Lazy, dtype: Any, copy: bool | None) -> NDArray[Any]:
        """The real array, for NumPy code that no twin stands in for. Writes to it could not be seen."""
        if not self.direct:
            self.interrupt("NumPy converts a traced array itself")
            self.commit()
        array = np.array(real := lazy.proxy_real(), dtype, copy=copy)
        self.direct |= array is real
        return array

    def flush(self, writes: Sequence[tuple[Node, Lazy]] = ()) -> None:
        """Compute every pending array that is still in use, and store each of `writes` in an array that exists."""
        recorder, storages = self.recorder, list(self._pending.values())
        targets = [target.proxy_storage.node for _, target in writes]
        targets = [Node(node.form, node.detail, (), node.dtype, node.layout) for node in targets]  # apart from reads
        outputs = [*(storage.node for storage in storages), *(node for node, _ in writes)]
        checked = [] if recorder.obstacle else self._inputs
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
            storage.node, storage.array = self._adopt(array, "").node, array
            storage.source = f"{results}[{index}]"

        faults, self._forbidden = self._forbidden, []
        for fault in faults:
            recorder.guard(f"not {fault.proxy_storage.source}.any()")
            if fault.proxy_real().any():
                self.failure = Restart()
                raise self.failure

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
        self.direct, self.failure = True, None
        self.scopes, self.recorder = Scopes(self), Recorder()
        self.recorder.rule_out("the trace has ended")
        for held in (self._objects, self._inputs, self._forbidden, self.parameters):
            held.clear()


def _is_as_traced(lazy: Lazy) -> bool:
    """Whether untraced code left the array's shape and dtype alone."""
    array = lazy.proxy_real()
    return array.shape == lazy.proxy_layout.shape and array.dtype == lazy.proxy_storage.node.dtype

"""The state of one trace."""

from __future__ import annotations

import inspect
import types
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fuseops.builder.builder import Builder
from fuseops.fusion.planner import Request
from fuseops.fusion.program import Launch, Program
from fuseops.graph.layout import Layout
from fuseops.graph.node import Node
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Lazy, Number
from fuseops.proxies.storage import Known, Source
from fuseops.trace.backend import ArrayBackend
from fuseops.trace.breaks import Break
from fuseops.trace.journal.journal import Journal
from fuseops.trace.journal.rehearsal import Rehearsal
from fuseops.trace.loops.rounds import Loops
from fuseops.trace.replay import errstate
from fuseops.trace.replay.budget import Budget
from fuseops.trace.replay.recorder import Recorder
from fuseops.trace.state.foreign import Foreign
from fuseops.trace.state.identity import Identities
from fuseops.trace.state.parameters import Parameters
from fuseops.trace.state.pending import Pending
from fuseops.trace.state.phase import Phase
from fuseops.trace.state.tape import Tape
from fuseops.weak import WeakValues


class Options(NamedTuple):
    """What a trace is asked to do."""

    strict: bool
    stabilize: bool
    may_be_plain: bool
    """Whether a small call may be left to plain NumPy."""
    offering_loops: Callable[[types.CodeType], types.CodeType | None]
    """Gives a version of a function's code that offers its loops for compiling, or None if it has no source."""
    moves_indices: bool = False
    """Whether NumPy does the indexing by numbers that may differ. See `untraced/moving.py`."""


@dataclass
class TracedCode:
    """The Python functions that a trace has gone into."""

    entered: dict[types.FunctionType, None] = field(default_factory=dict)
    """Those that are not our own."""
    depth: int = 0
    """How many are running."""
    outermost: types.FrameType | None = None
    """The frame that called the first of those."""
    root: types.CodeType | None = None
    """That of the function whose result goes straight to the caller, if there is one."""
    numbers: list[Source] = field(default_factory=list)
    """The call's arguments that are numbers."""
    fields: dict[tuple[types.FrameType, int], list[Any]] = field(default_factory=dict)
    """For each instruction that is about to format a field of a message, the fields of that message so far."""

    def is_in_root(self, running: types.CodeType) -> bool:
        return self.depth == 1 and running == self.root

    @property
    def may_catch(self) -> bool:
        """Whether any has a `try` or a `with` block, or is a generator, which catches StopIteration."""
        codes = (function.__code__ for function in self.entered)
        return any(code.co_exceptiontable or code.co_flags & inspect.CO_GENERATOR for code in codes)


class Recording(Builder):
    """A builder with the state of a trace. `Tracer` adds the methods that change its phase."""

    def __init__(
        self, backend: ArrayBackend, options: Options, foreign: Foreign, budget: Budget, rehearsal: Rehearsal | None
    ) -> None:
        super().__init__()
        self.backend, self.options, self.foreign, self.budget = backend, options, foreign, budget
        self._phase = Phase()
        self.pending, self.loops, self.tape = Pending(), Loops(), Tape()
        self._open(rehearsal)
        self.breaks: list[Break] = []
        self.planned_calls: list[str] = []
        """The name of each planned call so far."""
        self.steps: list[str] = []
        """The same for the steps that cost a replay little: draws, clocks and moving indices."""
        self.found_lengths: list[int] = []
        """The lengths that have depended on values."""
        self.counted_masks = 0
        """How many of those are counts of the elements that a mask picks."""
        self.has_varying_shapes = False
        """Whether a break has given an array whose shape depends on values."""
        self._message_due: int | None = None
        """How many elements may have been worked on by the time that the messages which wait are written."""
        self.holds_dask = False
        """Whether the function has met a Dask array, so that any break leaves the whole call to Dask."""
        self.has_deferred_numbers = False
        """Whether some Number has stood for a value that a kernel was still to compute."""
        self.conversions: WeakValues[int, Number] = WeakValues()
        """By id, those that come from `float` or `math`, and so take a break if their values are needed."""
        self.float_operations = 0
        """How many calls `floats.py` has recorded."""
        self.compiled_loops: list[Break] = []
        """The place of each loop that has run as native code, and its kind."""
        self.rewrites: dict[str, None] = {}
        """The stable rewrites that have fired."""
        self.errstate = errstate.current()
        """The settings under which the call began."""
        self.verdict: Exception | None = None
        """An exception that a failed check has raised on a GPU. It stands, since the device's library may not check."""
        self.expected_error = 0
        """The id of the exception that is on its way to the function, if a replay checks for it."""
        self.any_size = True
        """Nothing so far depends on the arrays' shape."""

    def _open(self, rehearsal: Rehearsal | None) -> None:
        """Make the parts that hold the caller's objects."""
        self.recorder, self.code = Recorder(), TracedCode()
        self.identities = Identities(self.recorder)
        self.journal = Journal(self.recorder, self.identities, rehearsal)
        self.parameters = Parameters(self.recorder, self.pending.bindings)

    @abstractmethod
    def wrap(self, value: Any, source: Source = "", fresh: bool = False) -> Any:
        """What the function holds for a value from outside. A `fresh` array is one that nothing else refers to."""

    @abstractmethod
    def flush(self) -> None:
        """Compute every pending array that is still in use, and make the pending writes."""

    @abstractmethod
    def compute_alone(self, scalar: Lazy) -> None:
        """Compute one new scalar, and leave the other work pending if that can be done."""

    @abstractmethod
    def is_small(self, step: object, draw: Function | None) -> bool:
        """Whether the call is too small to repay a trace each time. See `untraced/small.py`."""

    @property
    def phase(self) -> Phase:
        return self._phase

    @property
    def has_pending_work(self) -> bool:
        return bool(self.pending.changed or self.checks or self.lengths or self.journal.draws.are_awaited)

    @property
    def has_pending_effects(self) -> bool:
        """Whether something outside is still to be changed."""
        return self.pending.has_outside_writes or self.journal.changes_outside or self.journal.draws.are_awaited

    @property
    def has_steps(self) -> bool:
        """Whether a replay would do more than launch kernels on its way here."""
        return bool(self.planned_calls or self.compiled_loops or self.steps or self.recorder.has_effects)

    @property
    def may_defer(self) -> bool:
        """Whether an effect may wait for the end of the call."""
        phase = self._phase
        return not (phase.is_eager or phase.is_forwarding or phase.failure or self.step or self.foreign.visited)

    # What `sizes/tracer.py` does otherwise

    def layout_of(self, array: Known) -> Layout:
        """That of an array which is new to the graph."""
        return self.backend.describe(array.value)[1]

    def measured(self, number: Number) -> Number:
        """Note a number from outside, which may be a size."""
        return number

    def as_held(self, tree: Any) -> Any:
        """Some extents as the function holds them."""
        return tree

    def is_size(self, number: object) -> bool:
        """Whether this is a Number only because an extent is a symbol."""
        return False

    def guard_sizes(self) -> None:
        """Have a replay check what has been assumed of the sizes so far. A launch does that too."""

    def view_source(self, view: Function, source: Source) -> Source:
        """Have a replay take a view of an array."""
        return self.recorder.call(view, source)

    def layouts_source(self, layouts: tuple[Layout, ...]) -> Source:
        """A replay's expression for some layouts."""
        return self.recorder.constant(layouts)

    def compile(self, request: Request, inputs: list[Node]) -> tuple[Program, Launch]:
        """The program for a graph, and its launch. What else that takes is added to the graph's `inputs`."""
        return self.backend.compiler(request)

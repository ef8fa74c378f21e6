"""The tracer whose extents may be symbols. It must record just the graph that one with plain numbers would.

Rules and layouts hold a size as an Extent. The function holds it as a Number, which Python can be given back, and
which a replay computes again. Such a Number is *derived*: with no symbols, the function would hold a plain number.
"""

from __future__ import annotations

import math
import operator
import typing
from collections.abc import Iterable
from typing import Any

import numpy as np

from fuseops.builder.views import SizedView
from fuseops.fusion.planner import Request
from fuseops.fusion.program import Launch, Program
from fuseops.graph.layout import Layout
from fuseops.graph.node import INPUT, POINT, Node
from fuseops.graph.sizes.coincidences import compare_views
from fuseops.graph.sizes.extent import Extent, assume, is_symbolic, pinned, present
from fuseops.graph.sizes.template import Template
from fuseops.passes.stabilise import is_logarithm
from fuseops.proxies import trees
from fuseops.proxies.operators import COMPARISONS, Function
from fuseops.proxies.proxy import Guarded, Lazy, Number, Selected
from fuseops.proxies.storage import Known, Source, Storage
from fuseops.scalar.value import DType
from fuseops.trace import host
from fuseops.trace.backend import ArrayBackend
from fuseops.trace.replay import budget
from fuseops.trace.replay.dependence import Role
from fuseops.trace.sizes.history import History
from fuseops.trace.sizes.measuring import MeasuringTracer

_ARITHMETIC = frozenset({operator.add, operator.sub, operator.mul, operator.neg, operator.floordiv, operator.mod})
_ARITHMETIC |= {operator.index, int, math.prod}
"""What gives an Extent, on Extents."""
_CACHED_INTEGERS = range(-5, 257)
"""CPython has one object for each, so a size that equals a literal of the function passes for that literal."""


class SizedTracer(MeasuringTracer):
    """The methods that it overrides do just what they did, for as long as no size has become a symbol."""

    wants_symbols = True

    def begin(self, history: History) -> None:
        super().begin(history)
        self._calling_depth = 0
        """How many traced functions were running when the innermost call on proxies began."""
        self._varying: dict[int, tuple[Number, Extent | None]] = {}
        """By id, the Numbers that follow from a symbol, and their Extents if they have any yet."""
        self._derived: set[int] = set()
        self._operands: dict[DType, tuple[dict[int, int], list[tuple[Extent, Number]]]] = {}
        """The plain and the derived integers that kernels are passed, each with what the function holds for it."""
        self._has_logarithm = False

    def close(self) -> None:
        super().close()
        for held in (self._varying, self._derived, self._operands):
            held.clear()

    # From real values to symbols

    def _note_varying(self, number: Number) -> None:
        if id(number) not in self._varying:
            value = number.proxy_value
            size = self.symbols.latest(number.proxy_source, value) if type(value) is int else None
            self._varying[id(number)], self.has_symbols = (number, size), True

    def extent(self, number: Number) -> Any:
        found = self._extent_of(number)
        value = super().extent(number) if found is None or id(number) not in self._derived else found
        return value if found is None else found

    def index(self, number: Number) -> int:
        found = self._extent_of(number)
        self.fix_size()
        value = super().index(number) if found is None or id(number) not in self._derived else found
        return value if found is None else found

    def _holding(self, number: Number) -> str:
        """A symbol needs no such guard, but `stability.py` must find one where it would without symbols."""
        return super()._holding(number) if self._extent_of(number) is None else f"{number.proxy_source} is not None"

    def _extent_of(self, number: Number) -> Any:
        """The Extent of an integer that follows from a symbol, or else None."""
        if id(number) not in self._varying or not isinstance(value := number.proxy_value, int | np.integer):
            return None
        found = self._varying[id(number)][1]
        if found is None and not self.recorder.no_replay_reason:
            source = number.proxy_source if type(value) is int else self.recorder.call(int, number.proxy_source)
            self._varying[id(number)] = number, (found := self.symbols.at(source, int(value)))
        return found

    # Between Extents and Numbers

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> Any:
        if self._phase.is_closed:
            return super().call(function, args, kwargs)
        is_rules = self.rule_depth and self.code.depth == self._calling_depth  # and not traced code that it runs
        outer, self._calling_depth = self._calling_depth, self.code.depth
        try:
            if is_rules and self.has_symbols:
                return super().call(function, *self.as_held((args, kwargs)))
            result = super().call(function, self.as_held(args) if Extent in map(type, args) else args, kwargs)
        finally:
            self._calling_depth = outer
        is_shape = type(result) is tuple and Extent in map(type, result)
        return self.as_held(result) if (is_shape or type(result) is Extent) and not is_rules else result

    def length(self, sized: Any, /) -> Any:
        if type(sized) not in (Lazy, Selected, Guarded):
            return len(sized)
        found = self.call(len, (sized,))
        return self.as_held(self.extent(found)) if type(found) is Number else found

    def as_held(self, tree: Any) -> Any:
        return trees.substitute(tree, lambda proxy: proxy, other=lambda x: self._number(x) if type(x) is Extent else x)

    def _number(self, size: Extent, is_derived: bool = True) -> Number:
        """It has no source until one is asked for, so that a replay computes only the sizes that it uses."""
        number = object.__new__(Number)
        number.proxy_owner, number.proxy_value, number.proxy_scalar = self, size.value, None
        self._varying[id(number)] = number, size
        self._derived.update([id(number)] * is_derived)
        return number

    def compute(self, number: Number) -> None:
        if id(number) in self._varying:
            number.proxy_source = self.symbols.source(self._extent_of(number))
        else:
            super().compute(number)

    def _evaluate(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        args, kwargs = self.as_held((args, kwargs))
        parts = list(trees.walk((args, kwargs)))
        proxies = [part for part in parts if type(part) in (Number, Guarded)]
        if not any(id(proxy) in self._varying for proxy in proxies):
            return super()._evaluate(function, args, kwargs)
        is_derived = all(id(proxy) in self._derived for proxy in proxies)
        has_extents = not kwargs and all(map(self._has_extent, parts))
        if has_extents and is_derived and (function in _ARITHMETIC or function in COMPARISONS.values()):
            function(*trees.sample(args))  # which raises what it must
            found = self._on_extents(function, args)
            return self._number(found) if type(found) is Extent else found
        result = super()._evaluate(function, args, kwargs)
        for part in [part for part in trees.walk(result) if type(part) is Number and id(part) not in self._varying]:
            found = self._on_extents(function, args) if has_extents and function in _ARITHMETIC else None
            self._varying[id(part)] = part, found if type(found) is Extent else None
            self._derived.update([id(part)] * is_derived)
        return result

    def _has_extent(self, part: Any) -> bool:
        if type(part) is not Number:
            return type(part) in (int, tuple, list) or (type(part) is dict and not part)
        return type(part.proxy_value) is int and self._varying.get(id(part), (part, None))[1] is not None

    def _on_extents(self, function: Function, args: tuple[Any, ...]) -> Any:
        extents = trees.substitute(args, self._extent_of)
        return extents[0] if function in (int, operator.index) and len(args) == 1 else function(*extents)

    def pin(self, number: Number, only_truth: bool = False, is_text: bool = False) -> None:
        if self._phase.is_eager:
            return
        size = self._varying.get(id(number), (number, None))[1]
        if id(number) not in self._derived or (size is None and only_truth):
            super().pin(number, only_truth, is_text)
        elif size is None:
            self.recorder.guard_equal(number.proxy_source, number.proxy_value, Role.CHECK)
        if size is not None and (id(number) in self._derived or not only_truth):
            (bool if only_truth else int)(size)

    def layouts_source(self, layouts: tuple[Layout, ...]) -> Source:
        if not is_symbolic(layouts):
            return super().layouts_source(layouts)
        return f"map({self.recorder.constant(Layout._make)}, {self.symbols.expression(layouts)})"

    def can_take_back(self, storage: Storage, windows: Iterable[Layout] | None) -> bool:
        is_saved = super().can_take_back(storage, windows and present(windows))
        if not is_saved and self._phase.is_restartable:  # a smaller array might have been
            assume(storage.node.layout.size >= present(storage.node.layout.size))
        return is_saved

    def is_size(self, number: object) -> bool:
        return id(number) in self._derived

    def view_source(self, view: Function, source: Source) -> Source:
        if type(view) is not SizedView:
            return super().view_source(view, source)
        args, kwargs = (host.emit_source(self, self.as_held(each)) for each in (view.args, view.kwargs))
        return self.recorder.call(view.function, source, f"*{args}", f"**{kwargs}")

    # The same graph as with plain numbers

    def number(self, value: Any, dtype: DType) -> Node:
        """Whether a plain integer is compiled in, or shares a parameter, depends on what it equals."""
        is_derived = id(value) in self._derived
        if is_derived and self.is_own_work:
            return super().number(value.proxy_real(), dtype)
        if not (type(value) is int or (is_derived and type(value.proxy_value) is int)):
            return super().number(value, dtype)
        literals = self.parameters.literals
        if not is_derived and (self.is_own_work or id(value) in literals):
            return super().number(value, dtype)
        size = self._extent_of(value) if is_derived else value
        if size is None:
            return super().number(value.proxy_value, dtype)
        if is_derived and any(size == literal for literal in _CACHED_INTEGERS if id(literal) in literals):
            return super().number(value.proxy_value, dtype)
        plain, symbolic = self._operands.setdefault(dtype, ({}, []))
        earlier: list[Any] = [*symbolic, *plain.items()] if is_derived else symbolic
        for other, held in earlier:
            if other == size:
                return super().number(held, dtype)
        node = super().number(value, dtype)
        if is_derived:
            symbolic.append((size, value))
        elif node.is_input:
            plain[value] = value
        return node

    def size(self, role: str, number: Any) -> Number:
        sizes = self.parameters.sizes
        for (other_role, other), known in sizes.items() if self.has_symbols else ():
            if other_role == role and other == number:
                return known
        if type(number) is Extent:
            sizes[role, typing.cast(int, number)] = self._number(number, is_derived=False)
        return super().size(role, number)

    def stabilised(self, node: Node) -> Node:
        self._has_logarithm |= is_logarithm(node)
        return super().stabilised(node)

    def is_small(self, step: object, draw: Function | None) -> bool:
        self.budget.compare_symbols(budget.PLAIN_ELEMENTS)
        return super().is_small(step, draw)

    def move_to(self, backend: ArrayBackend) -> None:
        if self.has_symbols:
            self._expect("it meets a device array")
        super().move_to(backend)

    # Launches

    def guard_sizes(self) -> None:
        self.symbols.write_guards(are_needed=True)

    def compile(self, request: Request, inputs: list[Node]) -> tuple[Program, Launch]:
        if not self.has_symbols:
            return super().compile(request, inputs)
        if self.operations > budget.SINGLE_OPERATIONS or not self.budget.fits_any_size():
            self.budget.compare_symbols(2, budget.SMALL, budget.LARGE, budget.PLAIN_ELEMENTS)
        if self._has_logarithm:  # a stable rewrite looks for nodes that are computed alike
            compare_views(request.graph)
        template = Template.of(request.graph if self.backend.takes_symbols else pinned(request.graph))
        sizes = tuple([self.symbols.scope.values[variable] for variable in template.variables])
        program, launch = super().compile(request._replace(graph=template.at(sizes)), inputs)
        self.symbols.write_guards(are_needed=not program.scale)
        if not sizes or program.scale or self.recorder.no_replay_reason:
            return program, launch
        scope = self.symbols.scope
        variables = tuple([Extent(scope, {(each,): 1}, scope.values[each]) for each in template.variables])
        inputs.append(node := Node(INPUT, (), np.dtype(object), POINT))
        self.pending.bindings[node] = Known(sizes, self.symbols.source(variables))
        self.is_general = True
        return program, self.backend.compile_template(
            request._replace(graph=template.graph, any_size=False), template.variables
        )

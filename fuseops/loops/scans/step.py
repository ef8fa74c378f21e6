"""Traces the body of a loop on stand-ins, as the step of a scan."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fuseops.builder import elementwise, writes
from fuseops.builder.refusals import Unfused
from fuseops.graph import scans
from fuseops.graph.node import Node
from fuseops.graph.traversal import in_order
from fuseops.loops.front.rows import row_name, rows_in
from fuseops.loops.front.variables import loaded
from fuseops.loops.scans.rounds import Rounds
from fuseops.proxies import trees
from fuseops.proxies.proxy import Lazy
from fuseops.proxies.storage import Storage
from fuseops.trace import deferred
from fuseops.trace.journal.purity import without_effects
from fuseops.trace.scanning import ScanTracer


class TakesTurns(Unfused):
    """A variable has another of the arrays that the loop writes to than it had."""


class Scan:
    """Some rounds of a loop as a scan, each of whose steps does `period` of them."""

    def __init__(self, rounds: Rounds, written: Sequence[Storage], numbers: range, period: int) -> None:
        self._rounds, self._tracer, self._numbers, self._period = rounds, rounds.tracer, numbers, period
        self._variables = variables = rounds.variables
        ranges = [name for name, column in rounds.columns.items() if type(column) is range and abs(column.step) == 1]
        self._counter = next(iter(ranges), "")
        held = [x.proxy_storage for x in (*trees.walk(variables), *rounds.columns.values()) if type(x) is Lazy]
        arrays = (name for name, x in variables.items() if type(x) is Lazy and x.ndim)
        shared = {storage for storage in written if held.count(storage) > 1}
        self._rows = rows_in(
            rounds.node, self._counter, frozenset(x for x in arrays if variables[x].proxy_storage not in shared)
        )
        self._by_rows = {variables[name].proxy_storage: name for name in self._rows.offsets}
        self._whole = [each for each in written if each not in self._by_rows]
        self._stored = {
            name: self._stored_offset(name) for storage, name in self._by_rows.items() if storage in written
        }
        routine = rounds.loop.routine
        live = routine.live[next(head for head, each in routine.loops.items() if each.node is rounds.node)]
        carried = sorted(rounds.loop.assigned & live & variables.keys() - rounds.columns.keys())
        self._fixed = [
            name for name in carried if type(variables[name]) is Lazy and variables[name].proxy_storage in written
        ]
        self._carried = [name for name in carried if name not in self._fixed]
        for each in (*rounds.columns.values(), *(x for name in self._carried for x in trees.walk(variables[name]))):
            if type(each) is Lazy and each.proxy_storage in written:
                raise Unfused("it goes through an array that it writes to")

    def _stored_offset(self, name: str) -> int:
        if len(offsets := self._rows.stored.get(name, ())) != 1:
            raise Unfused(f"it writes to several rows of {name} in a round")
        return next(iter(offsets))

    def _slice(self, name: str, offset: int, numbers: range) -> Any:
        """The rows of an array in some rounds."""
        array, indices = self._variables[name], self._rounds.columns[self._counter][numbers.start : numbers.stop]
        first, last = indices[0] + offset, indices[-1] + offset
        if not 0 <= min(first, last) <= max(first, last) < len(array):
            raise Unfused(f"it indexes {name} from its end, or beyond")
        return array[min(first, last) : max(first, last) + 1][:: indices.step]

    def _behind(self, name: str) -> list[int]:
        """The offsets of the rows that earlier rounds have written and that are still needed, the latest first."""
        stored, step = self._stored[name], self._rounds.columns[self._counter].step
        reach = max((stored - offset) * step for offset in self._rows.offsets[name])
        return [stored - back * step for back in range(1, reach + 1)]

    def record(self) -> None:
        tracer, variables, numbers = self._tracer, self._variables, self._numbers
        behind = [(name, offset) for name in self._stored for offset in self._behind(name)]
        xs = {
            row_name(name, x): self._slice(name, x, numbers)
            for name, offsets in self._rows.offsets.items()
            for x in sorted(offsets)
            if (name, x) not in behind
        }
        for name in sorted(self._rounds.columns.keys() & loaded(*self._rows.body)):
            part = self._rounds.columns[name][numbers.start : numbers.stop]
            xs[name] = tracer.call(np.arange, (part.start, part.stop, part.step)) if type(part) is range else part
        init = (
            {name: _mapped(self._as_array, variables[name]) for name in self._carried},
            {row_name(*each): self._slice(*each, numbers[:1])[0] for each in behind},
            [Lazy(tracer, each, each.node.layout) for each in self._whole],
        )
        scan = ScanTracer(tracer, lambda *args: self._step(*args), init, xs, len(numbers) // self._period, 0, False)
        (carried, _, wholes), rows = scan.record()
        for target, value in zip(init[2], wholes, strict=True):
            writes.assign(tracer, target, value)
        for name, offset in self._stored.items():
            self._slice(name, offset, numbers)[...] = rows[name]
        variables |= {name: _mapped(self._as_held, carried[name], variables[name]) for name in self._carried}

    def _as_array(self, value: Any) -> Lazy:
        if (scalar := deferred.scalar_of(value)) is not None or type(value) is Lazy:
            return value if scalar is None else scalar
        if not isinstance(sample := trees.sample(value), int | float | np.number) or type(sample) is bool:
            raise Unfused(f"a round leaves a {type(sample).__name__} for the next")
        return self._tracer.lazy(elementwise.node_of(self._tracer, value, np.result_type(sample)), scalar=True)

    def _as_held(self, value: Lazy, like: Any) -> Any:
        return deferred.number(self._tracer, value) if _is_python(like) else value

    def _step(self, carry: Any, xs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        tracer, before, (carried, rows, wholes) = self._tracer, self._variables, carry
        assert tracer.step
        own = before | {name: _mapped(self._as_held, carried[name], before[name]) for name in self._carried}
        own |= {
            name: deferred.number(tracer, x) if type(self._rounds.columns.get(name)) is range else x
            for name, x in xs.items()
        }
        own |= {name: x[...].copy() for name, x in (xs | rows).items() if name.endswith("]")}
        given = [x.proxy_storage for x in trees.walk((carried, xs)) if type(x) is Lazy]
        nodes = [each.node for each in given]
        kept = [
            own[x].proxy_storage
            for x in own
            if x.endswith("]") and x not in {row_name(*y) for y in self._stored.items()}
        ]
        before_step = [each.node for each in kept]
        hidden = {x: scans.carry_like(x.node) for x, name in self._by_rows.items() if name in self._stored}
        draws = len(tracer.journal.draws)
        with (
            _holding(hidden | {x: y.proxy_node for x, y in zip(self._whole, wholes, strict=True)}),
            without_effects(before),
        ):
            tracer.step.own.update(self._whole)
            for _ in range(self._period):
                self._rounds.round((self._rounds.node, tuple(self._rows.offsets), self._counter), self._rows.body, own)
            wholes = [tracer.holding(each.node) for each in self._whole]
        if any(type(own[x]) is not Lazy or _window(own[x]) != _window(before[x]) for x in self._fixed):
            raise TakesTurns("its variables take turns at the arrays that it writes to")
        for name in self._carried:
            if _mapped(_is_python, own[name]) != _mapped(_is_python, before[name]):
                raise Unfused(f"the type of {name} changes")
            if any(type(x) is Lazy and x.proxy_storage in self._whole for x in trees.walk(own[name])):
                raise TakesTurns("its variables take turns at the arrays that it writes to")
        if any(x.node.base is not y.base for x, y in zip(given, nodes, strict=True)) and not self._are_distinct(own):
            raise Unfused("it writes to an array that has a second name")
        if any(x.node.base is not y.base for x, y in zip(kept, before_step, strict=True)):
            raise Unfused("it writes to several rows of an array in a round")
        stored = {name: own[row_name(name, offset)] for name, offset in self._stored.items()}
        for name, offset in self._stored.items():
            names = [row_name(name, each) for each in (offset, *self._behind(name))]
            rows |= {later: own[earlier] for earlier, later in itertools.pairwise(names)}
        result = ({name: _mapped(self._as_array, own[name]) for name in self._carried}, rows, wholes), stored
        used = in_order([x.proxy_node for x in trees.walk(result) if type(x) is Lazy])
        if len(tracer.journal.draws) > draws or not {*hidden.values()}.isdisjoint(used):
            raise Unfused("it draws random numbers, or reads an array under a second name as it writes to it")
        return result

    def _are_distinct(self, after: dict[str, Any]) -> bool:
        """Whether each carried variable has an array of its own, so that a write to one shows nowhere else."""
        for variables in (self._variables, after):
            carried = [x for name in self._carried for x in trees.walk(variables[name]) if type(x) is Lazy]
            others = [
                x
                for name in variables.keys() - self._rounds.loop.assigned
                for x in trees.walk(variables[name])
                if type(x) is Lazy
            ]
            storages = [
                each.proxy_storage
                for each in (*carried, *others, *(x for x in self._rounds.columns.values() if type(x) is Lazy))
            ]
            if any(x.proxy_views or storages.count(x.proxy_storage) > 1 for x in carried):
                return False
        return True


def _mapped(function: Any, value: Any, *others: Any) -> Any:
    """A function of each item of a tuple, at any depth, or of any other value."""
    if type(value) is not tuple:
        return function(value, *others)
    return tuple(_mapped(function, *each) for each in zip(value, *others, strict=True))


def _is_python(value: Any) -> bool:
    return deferred.scalar_of(value) is not None or type(trees.sample(value)) in (int, float)


def _window(lazy: Lazy) -> object:
    return lazy.proxy_storage, lazy.proxy_layout


@contextlib.contextmanager
def _holding(nodes: dict[Storage, Node]) -> Iterator[None]:
    """Around a step, in which some arrays hold its stand-ins."""
    former = {storage: storage.node for storage in nodes}
    if any(
        node.layout != former[storage].layout or node.dtype != former[storage].dtype for storage, node in nodes.items()
    ):
        raise Unfused("it writes to an array that is not in C order")
    try:
        for storage, node in nodes.items():
            storage.node = node
        yield
    finally:
        for storage, node in former.items():
            storage.node = node

"""Splits a reduction whose rows are too long or too few, so that threads can fold pieces of one row independently.

The pieces depend on the shape alone, so a result does not depend on how many threads or blocks compute them.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import NamedTuple

from fuseops.fusion.kernel import Access, Kernel
from fuseops.fusion.program import MapStep, ReduceStep, Slot, steps_for
from fuseops.fusion.sweeps import RowPlan, Sweep, plan_row
from fuseops.graph.layout import Layout
from fuseops.scalar.composite import Composite, Step
from fuseops.scalar.reduction import Position
from fuseops.scalar.value import DType

HOISTED_COST = 8
"""Work for each row that is worth a map of its own: a division."""


class Temporaries:
    """The buffers that a target adds to a program, numbered from `first`. Each dies with the step that takes it."""

    def __init__(self, first: int) -> None:
        self.slots: list[Slot] = []
        self._first = first
        self._numbers: dict[Slot, list[int]] = defaultdict(list)
        self._taken: Counter[Slot] = Counter()

    @classmethod
    def beside(cls, kernel: Kernel, inputs: int = 0) -> Temporaries:
        """For a kernel that is looked at apart from its program, which has so many inputs."""
        return cls(max(inputs, *(access.slot + 1 for access in kernel.accesses)))

    def take(self, dtype: DType, layout: Layout) -> int:
        slot = Slot(dtype, layout)
        if self._taken[slot] == len(self._numbers[slot]):
            self._numbers[slot].append(self._first + len(self.slots))
            self.slots.append(slot)
        self._taken[slot] += 1
        return self._numbers[slot][self._taken[slot] - 1]

    def release(self) -> None:
        """End a step, so that the next may take the same buffers."""
        self._taken.clear()


class Split(NamedTuple):
    """A target's choice to fold a kernel's inner `axis` in pieces of length `piece`."""

    kernel: Kernel
    axis: int
    piece: int
    rows_first: bool
    """Whether the partial results have the rows outermost in memory, or else the pieces."""
    hoists: bool = False
    """Whether the work for each row gets a map of its own, since the last map would repeat it for each element."""


def split(choice: Split, temporaries: Temporaries) -> list[MapStep | ReduceStep]:
    """For each sweep, a step that folds the pieces and steps that fold their results. Maps then store what is left."""
    kernel, axis, piece, rows_first, hoists = choice
    body, shape, rank = kernel.body, kernel.shape, len(kernel.shape) - kernel.inner
    outer, inner = list(range(rank)), list(range(rank, len(shape)))
    others = [each for each in inner if each != axis]
    pieces = tuple(-(-extent // piece) if each == axis else extent for each, extent in enumerate(shape))
    rows = [*outer, *others] if rows_first else [*others, *outer]
    order = [*rows, axis] if rows_first else [axis, *rows]

    def buffer(dtype: DType, extents: tuple[int, ...]) -> Access:
        layout = Layout.dense(extents, dtype.itemsize, order)
        return Access(temporaries.take(dtype, layout), dtype, layout.broadcast(shape))

    left = list(zip(body.outputs, kernel.stores, strict=True))
    results: dict[int, Access] = {}
    phases: list[MapStep | ReduceStep] = []
    loads_vary, stores_vary = (list(map(kernel.varies, accesses)) for accesses in (kernel.loads, kernel.stores))
    plan = plan_row(body, loads_vary, stores_vary, keep=False)
    for sweep in plan.sweeps:
        if not sweep.reductions:
            continue
        stores = [(body.outputs[index], kernel.stores[index]) for index in sweep.stores]
        left = [pair for pair in left if pair not in stores]
        steps, finals, earlier = list(body.steps), [], dict(results)
        for position in _kept(body, plan, sweep).difference(results):
            dtype = body.dtypes[position]
            layout = Layout.dense(shape, dtype.itemsize)
            results[position] = Access(temporaries.take(dtype, layout), dtype, layout)
            stores.append((position, results[position]))
        for position in sweep.reductions:
            op, args, dtype = body.step(position)
            parts = [position]
            if isinstance(op, Position):  # the pieces' positions are compared by the values there
                steps.append(Step(op.extreme, args[:1], body.dtypes[body.operands(position)[0]]))
                op, parts = op.unordered, [len(body.inputs) + len(steps) - 1, position]
            partials = [buffer(steps[part - len(body.inputs)].dtype, pieces) for part in parts]
            stores += zip(parts, partials, strict=True)
            output = next((pair for pair in left if pair[0] == position and not kernel.varies(pair[1])), None)
            left = [pair for pair in left if pair is not output]
            results[position] = output[1] if output else buffer(dtype, shape[:rank] + (1,) * kernel.inner)
            finals.append(_final(Step(op, tuple(range(len(parts))), dtype), partials, results[position], pieces, rank))
        widened = kernel._replace(body=Composite(body.inputs, steps, body.outputs))
        partial = widened.extract(stores, earlier).with_axes(rows, [axis])
        phases += [ReduceStep(partial, piece), *(each for final in finals for each in final)]
    if hoists and (costly := _costly_per_row(body, plan)):
        hoisted = {position: buffer(body.dtypes[position], shape[:rank] + (1,) * kernel.inner) for position in costly}
        phases += steps_for(kernel.extract(list(hoisted.items()), results))
        results |= hoisted
    return phases + (steps_for(kernel.extract(left, results)) if left else [])


def _kept(body: Composite, plan: RowPlan, sweep: Sweep) -> set[int]:
    """The values of a sweep that are stored for the later ones."""
    later = {position for each in plan.sweeps[plan.sweeps.index(sweep) + 1 :] for position in each.values}
    return {x for x in later.intersection(sweep.values) if x >= len(body.inputs) and body.step(x).op.is_kept}


def _costly_per_row(body: Composite, plan: RowPlan) -> list[int]:
    """The values of each row, such as the inverse of a total, that take real work and that the last stores need."""
    if not plan.sweeps or plan.sweeps[-1].reductions:
        return []
    swept = (position for position in plan.sweeps[-1].values if position >= len(body.inputs))
    needed = {operand for position in swept for operand in body.operands(position)}.intersection(plan.per_row)
    derived = {position for position in plan.per_row if set(body.beneath([position])) & set(plan.reductions)}

    def cost(position: int) -> int:
        return sum(body.step(each).op.cost for each in derived.intersection(body.beneath([position], plan.reductions)))

    return sorted(position for position in needed if cost(position) >= HOISTED_COST)


def _final(
    step: Step, partials: list[Access], result: Access, pieces: tuple[int, ...], rank: int
) -> list[MapStep | ReduceStep]:
    """What folds the partial results of one reduction."""
    accesses = [access._replace(window=access.window._replace(shape=pieces)) for access in (*partials, result)]
    dtypes = [partial.dtype for partial in partials]
    alone = all(extent == 1 for extent in pieces[rank:])
    body = Composite(dtypes, [], [len(dtypes) - 1]) if alone else Composite(dtypes, [step], [len(dtypes)])
    return steps_for(Kernel(pieces, body, tuple(accesses[:-1]), (accesses[-1],), len(pieces) - rank))

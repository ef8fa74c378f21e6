"""Orders a kernel's body into sweeps, each of which goes once along a row.

A value that needs a reduction's result cannot be computed until the whole row has been folded, so it waits for a later
sweep. A softmax has three: the maximum, the sum, and the store.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from fuseops.fusion.partition import CHEAP
from fuseops.scalar.composite import Composite
from fuseops.scalar.reduction import Reduction


class Sweep(NamedTuple):
    """One trip along a row. All but `stores`, which number the outputs, are positions in the body."""

    values: list[int]
    """What changes along the row and is needed, in order: loads, recalled values and steps."""
    recalled: list[int]
    """Values that an earlier sweep kept in row scratch."""
    reductions: list[int]
    stores: list[int]
    folded: list[int]
    """The reductions of the earlier sweeps, whose results are known."""


class RowPlan(NamedTuple):
    """What every target's nest does for a row: the sweeps in order, and then the `row_stores`."""

    sweeps: list[Sweep]
    per_row: list[int]
    """The values that do not change along a row, other than the reductions."""
    kept: list[int]
    """The values that one sweep leaves in row scratch for a later one."""
    reductions: list[int]
    """Those of all the sweeps, in order."""
    row_stores: list[int]
    """The outputs that do not change along a row, and so are stored once for each."""

    def keeps_in(self, sweep: Sweep) -> bool:
        """Whether a sweep computes a value for a later one."""
        return any(position in self.kept and position not in sweep.recalled for position in sweep.values)


def short_circuits(body: Composite, plan: RowPlan, sweep: Sweep) -> bool:
    """Whether a sweep may end once each of its reductions is decided, because it does nothing else."""
    if sweep.stores or plan.keeps_in(sweep):
        return False
    folds = [(op, args[0]) for op, args, _ in map(body.step, sweep.reductions)]
    return all(
        isinstance(op, Reduction) and isinstance(x, int) and op.short_circuits(body.dtypes[x]) for op, x in folds
    )


def plan_row(body: Composite, loads_vary: Sequence[bool], stores_vary: Sequence[bool], keep: bool) -> RowPlan:
    """The sweeps of a body. With `keep`, an expensive value that two sweeps need is computed in the first only."""
    return _plan_row(body, tuple(loads_vary), tuple(stores_vary), keep)


@functools.lru_cache(maxsize=256)  # a new shape has the same bodies
def _plan_row(body: Composite, loads_vary: tuple[bool, ...], stores_vary: tuple[bool, ...], keep: bool) -> RowPlan:
    varies, stage, work = list(loads_vary), [0] * len(loads_vary), [0] * len(loads_vary)
    reductions = []
    for position, step in enumerate(body.steps, len(body.inputs)):
        args, folds = body.operands(position), isinstance(step.op, Reduction)
        varies.append(not folds and any(varies[arg] for arg in args))
        stage.append(max((stage[arg] for arg in args), default=0) + folds)
        work.append(
            step.op.cost + sum(min(work[arg], CHEAP + 1) for arg in set(args) if varies[arg]) if varies[-1] else 0
        )
        reductions += [position] * folds
    steady = {position for position, changes in enumerate(varies) if not changes}

    sweeps: list[Sweep] = []
    worth_keeping: set[int] = set()
    done: list[int] = []
    for number in range(max(stage) + 1):
        folded = [position for position in reductions if stage[position] == number + 1]
        stores = [i for i, output in enumerate(body.outputs) if stores_vary[i] and stage[output] == number]
        roots = [*(arg for position in folded for arg in body.operands(position)), *(body.outputs[i] for i in stores)]
        values = [position for position in body.beneath(roots, steady | worth_keeping) if varies[position]]
        if folded or stores:
            sweeps.append(Sweep(values, [each for each in values if each in worth_keeping], folded, stores, done))
        done = done + folded
        worth_keeping.update(position for position in values if keep and work[position] > CHEAP)
    kept = sorted({position for sweep in sweeps for position in sweep.recalled})
    row_stores = [index for index, changes in enumerate(stores_vary) if not changes]
    return RowPlan(sweeps, sorted(steady.difference(reductions)), kept, done, row_stores)

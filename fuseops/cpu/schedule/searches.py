"""Lets a split reduction short-circuit: a piece that decides the result makes the driver skip the pieces after it."""

from __future__ import annotations

import math

from fuseops.cpu.schedule.tiling import Skips, Tiling, for_map
from fuseops.fusion.kernel import Access, Kernel
from fuseops.fusion.program import MapStep
from fuseops.fusion.sweeps import short_circuits
from fuseops.graph.layout import Layout
from fuseops.scalar.composite import Composite, Step
from fuseops.scalar.op import Constant
from fuseops.scalar.reduction import Position, Reduction
from fuseops.scalar.table import CAST
from fuseops.scalar.value import BOOL


def skipping(whole: Kernel, tiling: Tiling, piece: int) -> list[Tiling]:
    """The tilings that take the place of `tiling`, which folds the pieces of the split kernel `whole`.

    A piece that is skipped stores nothing, so its partial results are first set to the identity. Its position can
    stay unset, because the piece that decided has the better value.
    """
    kernel = tiling.kernel
    if tiling.across or not short_circuits(kernel.body, tiling.plan, tiling.plan.sweeps[0]):
        return [tiling]
    ops = [kernel.body.step(output).op for output in kernel.body.outputs]
    has_one_result = math.prod(whole.shape[: -whole.inner]) == 1
    if has_one_result and not any(isinstance(op, Position) for op in ops):
        tiling.skips = Skips.ALL
    elif tiling.tile_columns < tiling.columns:
        tiling.sized(1, tiling.tile_columns).skips = Skips.ROW
    else:
        return [tiling]
    pieces = (*kernel.shape[:-1], -(-kernel.shape[-1] // piece))
    fills = [
        fill(store._replace(window=store.window._replace(shape=pieces)), op.identity([BOOL])[0])
        for op, store in zip(ops, kernel.stores, strict=True)
        if isinstance(op, Reduction) and store.dtype == BOOL
    ]
    return [*fills, tiling]


def fill(store: Access, value: float) -> Tiling:
    """The map that sets a whole buffer of bools."""
    flat = store._replace(window=Layout.dense((store.window.size,), 1))
    body = Composite([], [Step(CAST, (Constant.of(value, BOOL),), BOOL)], [0])
    return for_map(MapStep(Kernel(flat.window.shape, body, (), (flat,))))

"""Runs a step in a hand-written kernel, where that is faster than a generated nest.

The kernel does the work along the rows. What the step computes once for each row goes to a map before it or after it.
"""

from __future__ import annotations

from functools import cached_property

from fuseops.codegen import jit
from fuseops.cpu.kernels.backward import SoftmaxBackward
from fuseops.cpu.kernels.primitives import PER_ROW, ROWS, Match, recognise
from fuseops.cpu.kernels.vectors import LONG_ROW_BYTES, WAYS
from fuseops.cpu.schedule import tuning
from fuseops.cpu.schedule.tiling import Tiling, best_row_axis, for_map
from fuseops.fusion.kernel import Access, Kernel
from fuseops.fusion.program import KernelStep, MapStep, ReduceStep
from fuseops.fusion.split import Temporaries
from fuseops.graph.layout import Layout


class RowTiling(Tiling):
    """Whole rows for a hand-written kernel. The accesses are its operands, and the body gives only the cost."""

    def __init__(self, kernel: Kernel, match: Match) -> None:
        along = len(kernel.shape) - 1
        super().__init__(ReduceStep(kernel), best_row_axis(kernel, range(along), along)[0], along)
        self.match = match
        self.is_long = self.columns * self.sizes[0] > LONG_ROW_BYTES
        band = 1 if self.is_long else WAYS
        self.sized(-(-max(1, self.tile_elements // self.columns) // band) * band, self.columns)

    @cached_property
    def lanes(self) -> int:
        return jit.host().vector_bytes // self.sizes[0]

    @property
    def scratch_bytes(self) -> int:
        return self.match.kernel.scratch_bytes(self.columns)


def tilings(step: KernelStep, temporaries: Temporaries) -> list[Tiling]:
    """The hand-written kernel for a step and the maps around it, or nothing if a generated nest should run."""
    kernel = step.kernel._replace(inner=1) if isinstance(step, MapStep) else step.kernel
    if not isinstance(step, MapStep | ReduceStep) or kernel.inner != 1 or not kernel.shape:
        return []
    match = recognise(kernel)
    if not match or not _is_safe_in_place(kernel, match):
        return []
    trial = _parts(kernel, match, Temporaries.beside(kernel))  # so that a step which is refused takes no buffers
    if not any(isinstance(each, RowTiling) and _is_faster(each) for each in trial):
        return []
    return _parts(kernel, match, temporaries)


def _is_safe_in_place(kernel: Kernel, match: Match) -> bool:
    """Whether no store can change a load, but for the result of each element, which may replace that very element."""
    rows = [kernel.loads[match.positions[role]] for role in match.positions.keys() & ROWS]
    return all(
        load.slot != store.slot or (load == store and load in rows) for load in kernel.loads for store in kernel.stores
    )


def _is_faster(tiling: RowTiling) -> bool:
    """Whether the hand-written kernel is worth its longer compilation. This must not depend on the thread count."""
    columns, size = tiling.columns, tiling.accesses[0].window.size
    if columns <= tuning.SHORT_ROW_VECTORS * tiling.lanes:
        return False
    if columns < tuning.HANDWRITTEN_ROW and size < tuning.HANDWRITTEN_SIZE:
        return False
    if not tiling.is_long:  # bands must be full, and they lose where memory is the limit
        is_bound = tiling.stored_bytes >= tuning.STREAM_BYTES or isinstance(tiling.match.kernel, SoftmaxBackward)
        return tiling.rows >= WAYS and not is_bound
    is_shared = size * tiling.element_ps >= tuning.MIN_PIECES * tuning.PS_PER_THREAD
    needs_split = is_shared and size // columns < tuning.FEW_TILES
    return not needs_split and columns * tiling.swept_bytes <= tuning.ROW_CACHE_BYTES


def _parts(kernel: Kernel, match: Match, temporaries: Temporaries) -> list[Tiling]:
    """The maps and the kernel, in order, or nothing if the step needs a statistic that the kernel does not store."""
    body, positions, roles = kernel.body, match.positions, match.kernel.operands
    reductions, rank = set(kernel.reductions), len(kernel.shape) - 1

    def temporary(role: str) -> Access:
        dtype = body.dtypes[positions[role]] if role in positions else loads[0].dtype
        layout = Layout.dense((*kernel.shape[:rank], 1), dtype.itemsize)
        return Access(temporaries.take(dtype, layout), dtype, layout.broadcast(kernel.shape))

    def direct(role: str, places: list[tuple[int, Access]]) -> Access | None:
        """Where the step itself has a value in memory, in its native dtype."""
        own = (access for position, access in places if position == positions.get(role) and not access.address)
        return next((access for access in own if access.dtype.isnative), None)

    before: list[tuple[int, Access]] = []
    loads: list[Access] = []
    for role in (role for role in roles if role in (*ROWS, *PER_ROW)):
        if not (load := direct(role, list(enumerate(kernel.loads)))):
            before.append((positions[role], load := temporary(role)))
        loads.append(load)
    outputs = list(zip(body.outputs, kernel.stores, strict=True))
    stores = {
        role: direct(role, [(p, a) for p, a in outputs if kernel.varies(a) == (role == "out")]) or temporary(role)
        for role in roles[len(loads) :]
    }
    stored = {positions[role]: access for role, access in stores.items() if role in positions}

    after: list[tuple[int, Access]] = []
    for position, store in outputs:
        if store not in stores.values():
            needed = reductions.intersection(body.beneath([position], reductions))
            if not needed <= stored.keys():
                return []
            (after if needed else before).append((position, store))

    def per_row(outputs: list[tuple[int, Access]]) -> list[Tiling]:
        return [for_map(MapStep(kernel.extract(outputs, stored).with_axes(range(rank))))] if outputs else []

    rows = RowTiling(kernel._replace(loads=tuple(loads), stores=tuple(stores.values())), match)
    return [*per_row(before), rows, *per_row(after)]

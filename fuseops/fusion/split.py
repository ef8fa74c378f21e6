"""Rewrites a kernel whose rows are too long or too few into phases that fold pieces of rows independently.

The pieces depend on the shape alone, so a result does not depend on how many threads or blocks compute them.
"""

from __future__ import annotations

from collections.abc import Callable

from fuseops.fusion.kernel import Access, Kernel
from fuseops.fusion.sweeps import plan_row
from fuseops.graph.layout import Layout
from fuseops.scalar.composite import Composite, Step
from fuseops.scalar.reduction import Position
from fuseops.scalar.value import DType

NewBuffer = Callable[[DType, Layout], int]


def split(kernel: Kernel, axis: int, block: int, rows_first: bool, new_buffer: NewBuffer) -> list[Kernel]:
    """For each sweep, a kernel that folds pieces of inner `axis`, and kernels that fold those partial results.

    `rows_first` puts the outer axes of the partial results outermost in memory. Maps then store what is left.
    """
    body, shape, rank = kernel.body, kernel.shape, len(kernel.shape) - kernel.inner
    outer, inner = list(range(rank)), list(range(rank, len(shape)))
    others = [each for each in inner if each != axis]
    pieces = tuple(-(-extent // block) if each == axis else extent for each, extent in enumerate(shape))
    rows = [*outer, *others] if rows_first else [*others, *outer]
    order = [*rows, axis] if rows_first else [axis, *rows]

    def buffer(dtype: DType, extents: tuple[int, ...]) -> Access:
        layout = Layout.dense(extents, dtype.itemsize, order)
        return Access(new_buffer(dtype, layout), dtype, layout.broadcast(shape))

    left = list(zip(body.outputs, kernel.stores, strict=True))
    results: dict[int, Access] = {}
    phases: list[Kernel] = []
    loads_vary, stores_vary = (list(map(kernel.varies, accesses)) for accesses in (kernel.loads, kernel.stores))
    for sweep in plan_row(body, loads_vary, stores_vary, keep=False).sweeps:
        if not sweep.reductions:
            continue
        stores = [(body.outputs[index], kernel.stores[index]) for index in sweep.stores]
        left = [pair for pair in left if pair not in stores]
        steps, finals, earlier = list(body.steps), [], dict(results)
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
        phases += [partial._replace(block=block), *(each for final in finals for each in final)]
    return phases + (kernel.extract(left, results).simplified() if left else [])


def _final(step: Step, partials: list[Access], result: Access, pieces: tuple[int, ...], rank: int) -> list[Kernel]:
    accesses = [access._replace(window=access.window._replace(shape=pieces)) for access in (*partials, result)]
    dtypes = [partial.dtype for partial in partials]
    alone = all(extent == 1 for extent in pieces[rank:])
    body = Composite(dtypes, [], [len(dtypes) - 1]) if alone else Composite(dtypes, [step], [len(dtypes)])
    return Kernel(pieces, body, tuple(accesses[:-1]), (accesses[-1],), len(pieces) - rank).simplified()

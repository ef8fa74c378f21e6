"""Does the chain rule's products as plain ones in a light map, and again in full in a step that gives NaN.

`TIMES` tests both operands for 0, which costs more than the product. That only matters where the product is NaN.
"""

from __future__ import annotations

import functools
import operator

from fuseops.codegen.folds import Values
from fuseops.cpu.emit.nest import Lanes, Tile
from fuseops.cpu.schedule import tuning
from fuseops.fusion.sweeps import Sweep
from fuseops.scalar.composite import Composite
from fuseops.scalar.flow import Variable
from fuseops.scalar.math.primitives import fma
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.slopes import TIMES
from fuseops.scalar.table import CAST, OPS
from fuseops.scalar.value import Value

_PLAIN = ScalarOp("times", TIMES.numpy, lambda a, b: fma(a, b, 0))
"""It has the bits of `TIMES` unless it is NaN, since adding 0 makes an exact zero positive."""
_KEEP_NAN = (TIMES, CAST, *(OPS[name] for name in ("add", "subtract", "multiply", "negative")))


def elements(tile: Tile, sweep: Sweep, known: Values, row: Value, lanes: Lanes) -> Values:
    """What `Tile.elements` gives for the sweep's stores."""
    body = tile.body
    products, reached = _products(tile, sweep)
    stored = [body.outputs[index] for index in sweep.stores]
    tested = [position for position in stored if position in reached]
    if lanes.mask is not None or not tested or len(products) < len(tested) + tuning.MIN_SPARED_TESTS:
        return tile.elements(sweep, known, row, lanes)
    steps = (x._replace(op=_PLAIN) if p in products else x for p, x in enumerate(body.steps, len(body.inputs)))
    quick = tile.elements(sweep, known, row, lanes, Composite(body.inputs, list(steps), body.outputs))
    held = {position: Variable(quick[position]) for position in tested}
    with tile.code.when(functools.reduce(operator.or_, (quick[x] != quick[x] for x in tested)).any(), likely=False):
        exact = tile.elements(sweep, known, row, lanes)
        for position, variable in held.items():
            variable.value = exact[position]
    return quick | {position: variable.value for position, variable in held.items()}


def _products(tile: Tile, sweep: Sweep) -> tuple[set[int], set[int]]:
    """The products of a map, and all that is computed from them. There are none unless their NaNs reach the stores."""
    body, reached = tile.body, set[int]()
    if tile.plan.reductions or not tile.code.machine.fma or tile.cost(sweep) > tuning.MAX_REPEATED_SWEEP:
        return set(), set()
    steps = {position: body.step(position) for position in sweep.values if position >= len(body.inputs)}
    for position, (op, _, dtype) in steps.items():
        if op is TIMES or not reached.isdisjoint(body.operands(position)):
            if op not in _KEEP_NAN or dtype.char not in "fd":
                return set(), set()
            reached.add(position)
    return {position for position in reached if steps[position].op is TIMES}, reached

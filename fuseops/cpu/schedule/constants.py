"""Lets the long maps of a program share their code if they differ only in constants, as the parts of a series do."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Sequence

from fuseops.cpu.emit.outlining import gains_nothing
from fuseops.cpu.runtime.records import Tables
from fuseops.cpu.schedule import tuning
from fuseops.fusion.kernel import IOTA, Access
from fuseops.fusion.program import MapStep, ProgramStep
from fuseops.graph.layout import Layout
from fuseops.scalar.composite import Composite, Ref, Step
from fuseops.scalar.op import Constant


def loading_constants(steps: Sequence[ProgramStep], tables: Tables) -> list[ProgramStep]:
    """The steps, with such maps loading their constants from a table."""
    long = [step for step in steps if isinstance(step, MapStep) and step.kernel.body.cost >= tuning.OUTLINED_BODY]
    forms = {step.kernel.body: _without_constants(step.kernel.body) for step in long}
    counts = Counter(body for body, _ in forms.values())

    def changed(step: ProgramStep) -> ProgramStep:
        if not isinstance(step, MapStep) or step.kernel.body not in forms or counts[forms[step.kernel.body][0]] < 2:
            return step
        kernel, (body, constants) = step.kernel, forms[step.kernel.body]
        start = tables.words(int.from_bytes(each.raw.ljust(8, b"\0"), sys.byteorder, signed=True) for each in constants)
        still = (0,) * len(kernel.shape)
        loads = [Access(IOTA, x.dtype, Layout(kernel.shape, still, start + 8 * i)) for i, x in enumerate(constants)]
        return MapStep(kernel._replace(body=body, loads=(*kernel.loads, *loads)))

    return list(map(changed, steps) if forms else steps)


def _without_constants(body: Composite) -> tuple[Composite, list[Constant]]:
    """The body with a further input for each constant that can be one, and those constants."""

    def is_loaded(step: Step, arg: Ref) -> bool:
        return isinstance(arg, Constant) and gains_nothing(step, arg)

    constants = [arg for step in body.steps for arg in step.args if isinstance(arg, Constant) and is_loaded(step, arg)]
    inputs = iter(range(len(body.inputs), len(body.inputs) + len(constants)))

    def moved(position: int) -> int:
        return position + len(constants) * (position >= len(body.inputs))

    def renamed(step: Step, arg: Ref) -> Ref:
        return moved(arg) if isinstance(arg, int) else next(inputs) if is_loaded(step, arg) else arg

    steps = [step._replace(args=tuple([renamed(step, arg) for arg in step.args])) for step in body.steps]
    return Composite([*body.inputs, *(x.dtype for x in constants)], steps, list(map(moved, body.outputs))), constants

"""The launch of a graph whose extents are symbols. It has a plan for each range of sizes in which the planner agrees.

The planner and the scheduler run on symbols, and each comparison that they make becomes a guard. A *variant* is the
launch that results. Within its guards it is the very plan that the sizes would get as plain numbers.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from fuseops import collector, faults, targets
from fuseops.cpu import compiler
from fuseops.cpu.runtime.formulas import Sizes
from fuseops.fusion.planner import Request
from fuseops.fusion.program import Launch
from fuseops.graph.layout import Layout
from fuseops.graph.sizes import extent
from fuseops.graph.sizes.coincidences import compare_with_numbers
from fuseops.graph.sizes.scope import Scope
from fuseops.graph.sizes.template import Template

VARIANTS, KNOWN_SIZES = 128, 256
"""The most variants that a graph keeps, and the most sizes whose launch it remembers."""
COST = 8
"""A variant takes about as long to make as so many plans for a single size."""
CREDIT = 48 * COST
"""What a graph may spend on variants at first. Each size that none serves adds 1, so the waste is bounded."""

_Sized = Callable[..., Any]
"""A launch that takes the tuple of the sizes after its inputs, and gives False if they are outside its guards."""


class _Variant(NamedTuple):
    launch: _Sized
    lows: list[float]
    highs: list[float]
    """Bounds on the sizes, which are quicker to check than the guards."""


@functools.lru_cache(maxsize=targets.PLANS)
def compile_template(target: targets.Target, request: Request, variables: tuple[int, ...]) -> Launch:
    """The launch of a request whose graph is a Template's. It takes the tuple of the sizes after its inputs.

    The first sizes get a plan to themselves, so a function that only ever sees those makes no variant.
    """
    template = Template(request.graph, variables)
    variants: list[_Variant] = []
    known: dict[tuple[int, ...], _Sized] = {}
    latest: _Sized = lambda *inputs: False  # noqa: E731
    credit = CREDIT

    def launch(*inputs: Any) -> Any:
        nonlocal latest
        if (results := latest(*inputs)) is not False:
            return results
        sizes = inputs[-1]
        if (found := known.get(sizes)) is not None:
            latest = found
            return found(*inputs)
        for other in candidates(sizes):
            if (results := other(*inputs)) is not False:
                break
        if len(known) >= KNOWN_SIZES:
            known.clear()
        latest = known[sizes] = other
        return results

    def candidates(sizes: tuple[int, ...]) -> Iterator[_Sized]:
        """The launches that may take these sizes. The last one does."""
        nonlocal credit
        for other, lows, highs in tuple(variants):
            if all(map(operator.le, lows, sizes)) and all(map(operator.le, sizes, highs)):
                yield other
        credit += 1
        if known and credit >= COST:
            credit -= COST
            if new := _variant(target, request, template, sizes):
                variants[:] = new, *variants[: VARIANTS - 1]
                yield new.launch
        yield _single(targets.compile_graph(target, request._replace(graph=template.at(sizes)))[1], sizes)

    return launch


def _single(launch: Launch, sizes: tuple[int, ...]) -> _Sized:
    return lambda *inputs: launch(*inputs[:-1]) if inputs[-1] == sizes else False


@collector.paused()
def _variant(target: targets.Target, request: Request, template: Template, sizes: tuple[int, ...]) -> _Variant | None:
    """The variant that has these sizes among its own, or None if they need a plan to themselves."""
    scope = Scope()
    symbols = [extent.symbol(scope, size) for size in sizes]
    graph = template.at([size if size > 1 else int(size) for size in symbols])
    compare_with_numbers(extent.leaves(graph, Layout))
    request = request._replace(graph=extent.replaced(graph, extent.simplest))
    if not extent.is_symbolic(request.graph):
        return None
    try:
        program = targets.plan_for(target, request)
        compare_with_numbers(extent.leaves((request.graph, program), Layout))
        if extent.present(program) != targets.plan_for(target, extent.present(request)):
            return None  # a symbol happens to equal a number here, and a dict has told them apart
        launch = compiler.compile_program(program, sizes=Sizes(scope, len(sizes)))
    except Exception as error:
        if faults.is_debugging() or faults.is_interruption(error):
            raise
        return None
    scope.is_closed = True
    return _Variant(launch, *map(list, zip(*map(scope.range_of, range(len(sizes))), strict=True)))

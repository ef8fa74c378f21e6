"""`scan`: a loop whose step is traced once, or else runs in Python if it needs its values."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fuseops.builder.arguments import coerced, settled
from fuseops.builder.refusals import NeedsValues, Unfused
from fuseops.fused import AlwaysFused
from fuseops.proxies import structures, trees
from fuseops.proxies.operators import Function
from fuseops.trace.inlining import Inlined, call_any, inlined_as
from fuseops.trace.scanning import RoundFails, ScanTracer, carry_and_output, check_carry
from fuseops.trace.tracer import Tracer


def _rounds(shapes: list[tuple[int, ...]], length: Any, axis: int) -> int:
    """The number of rounds, on which the sequences and `length` must agree."""
    counts = {shape[normalize_axis_index(axis, len(shape), "xs")] for shape in shapes}
    counts |= {operator.index(length)} if length is not None else set()
    if len(counts) != 1 or min(counts) < 0:
        given = f"they give {sorted(counts)}" if counts else "neither is given"
        raise ValueError(f"xs and length must give one number of steps that is not negative, but {given}")
    return counts.pop()


def _copied(tree: object) -> Any:
    return structures.mapped(lambda x: x.copy() if isinstance(x, np.ndarray) else x, tree)


def _in_a_loop(run: Function, stack: Function, init: object, xs: object, rounds: int, axis: int, reverse: bool) -> Any:
    """The scan as a Python loop, for a step that needs its values."""
    carry, outputs = _copied(init), []
    for index in range(rounds)[:: -1 if reverse else 1]:
        element = structures.refilled(xs, [np.moveaxis(x, axis, 0)[index].copy() for x in structures.leaves(xs)])
        carry, y = carry_and_output(run(carry, element), init)
        for number, pair in enumerate(zip(structures.leaves(init), structures.leaves(carry), strict=True)):
            if all(isinstance(each, np.ndarray | np.generic) for each in pair):
                check_carry(number, *pair)
        outputs.append(_copied(y))
    if not outputs:
        raise ValueError("a step that needs its values must run at least once, to show the shapes of its outputs")
    columns = zip(*map(structures.leaves, outputs[:: -1 if reverse else 1]), strict=True)
    return carry, structures.refilled(outputs[0], [stack(list(column), axis) for column in columns])


def _traced(
    tracer: Tracer,
    step: object,
    init: object,
    xs: object,
    length: object = None,
    axis: object = 0,
    reverse: object = False,
) -> tuple[Any, Any]:
    """`scan` inside a trace."""
    length, axis, reverse = settled(tracer, (length, axis, bool(reverse)))
    init, xs = structures.opened(init), _sequences(structures.opened(xs))
    xs = structures.refilled(xs, [_as_array(tracer, x) for x in structures.leaves(xs)])
    rounds = _rounds([x.shape for x in structures.leaves(xs)], length, axis)
    once = ScanTracer(tracer, step, init, xs, rounds, axis, reverse)
    try:
        return once.record()
    except (NeedsValues, Unfused) as why:
        once.take_back()
        reason = f"the step of a scan runs in a Python loop, because {str(why) or 'of its carries or sequences'}"
        will_raise = isinstance(why, RoundFails)
    tracer.interrupt(reason, allowed=will_raise)
    stack = lambda *args: tracer.call(np.stack, args)  # noqa: E731
    return _in_a_loop(lambda *args: call_any(tracer, step, args), stack, init, xs, rounds, axis, reverse)


def _as_array(tracer: Tracer, sequence: Any) -> Any:
    sequence = sequence.items if type(sequence) is _Numbers else sequence
    try:
        return coerced(tracer, sequence)
    except Unfused:
        return tracer.call(np.asarray, (sequence,))


class _Numbers:
    """A list of numbers in `xs`, which is one sequence, and no tree of them."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items


def _sequences(xs: Any) -> Any:
    """`xs`, with each list of numbers made a leaf."""
    if type(xs) is list and all(np.isscalar(trees.specimen(x)) for x in xs):
        return _Numbers(xs)
    if type(xs) is dict:
        return {key: _sequences(each) for key, each in xs.items()}
    return trees.assemble(type(xs), *map(_sequences, xs)) if type(xs) in (tuple, list) else xs


class _Scan(Inlined):
    """What `scan` fuses when it is called outside a trace."""

    def traced(self, tracer: Tracer, proxy: object, /, *args: object, **kwargs: object) -> Any:
        return _traced(tracer, *args, **kwargs)

    def __call__(self, step: Function, init: object, xs: object, length: int | None, axis: int, reverse: bool) -> Any:
        xs = structures.mapped(lambda x: np.asarray(x.items if type(x) is _Numbers else x), _sequences(xs))
        rounds = _rounds([x.shape for x in structures.leaves(xs)], length, axis)
        return _in_a_loop(step, np.stack, init, xs, rounds, axis, reverse)


_fused: AlwaysFused[..., Any] = AlwaysFused(_Scan(), "auto", False, True)


@inlined_as(_traced)
def scan(
    step: Callable[[Any, Any], tuple[Any, Any]],
    init: object,
    xs: object,
    length: int | None = None,
    axis: int = 0,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = step(carry, x)` for each `x` along an axis of `xs`. Gives the last carry, and the `y` stacked.

    The step is traced once, and the loop runs in compiled code.

    Parameters
    ----------
    step
        The function of one round. The carry that it returns keeps its shape and dtype.
    init
        The first carry. Like `xs` and `y`, it is an array, None, or a tuple, list or dict of those.
    xs
        What the rounds go through.
    length
        The number of rounds, if `xs` is None.
    axis
        The axis of `xs` that the rounds go along, and that the `y` are stacked along.
    reverse
        Whether to go from the last `x` to the first.

    Examples
    --------
    >>> scan(lambda total, x: (total + x, total), 0.0, np.array([1.0, 2.0, 3.0]))
    (np.float64(6.0), array([0., 1., 3.]))
    """
    return _fused(step, init, xs, length, axis, reverse)

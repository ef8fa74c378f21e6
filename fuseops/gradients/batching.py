"""`vmap`: one case is traced and its graph is batched, or else the cases run in a compiled loop, or in Python."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fuseops import faults
from fuseops.builder import elementwise
from fuseops.builder.builder import ScanStep
from fuseops.builder.refusals import NeedsValues, Unfused, supported
from fuseops.fused import AlwaysFused, Fused
from fuseops.gradients import parameters
from fuseops.gradients.compiling import CompiledCases, is_of
from fuseops.gradients.forms import Form, copied, flattened
from fuseops.gradients.transforms import Transformed
from fuseops.graph import build, scans
from fuseops.graph.layout import Layout
from fuseops.graph.node import Node, next_time
from fuseops.graph.traversal import in_order
from fuseops.graph.verifier import verify
from fuseops.passes.batch import CaseFails, batch
from fuseops.passes.spell_out import spelled_out
from fuseops.proxies import trees
from fuseops.proxies.operators import Function
from fuseops.trace import flushing, paths
from fuseops.trace.inlining import call_any, inlined_as
from fuseops.trace.tracer import Tracer


def _axes(form: Form, given: object, name: str) -> list[int | None]:
    """The axis of each leaf. One axis may stand for a whole part of the tree."""
    axes = list(form.leaves_in(given, name, may_stop=True))
    if odd := [axis for axis in axes if axis is not None and not hasattr(type(trees.sample(axis)), "__index__")]:
        raise TypeError(f"{name} must have an integer or None for each array, and not {parameters.describe(odd[0])}")
    return [None if axis is None else operator.index(axis) for axis in axes]


class _Arguments:
    """A call's arguments, with the arrays that are mapped over and their axes. Keywords are mapped along axis 0."""

    def __init__(self, in_axes: object, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        each = Form(tuple, dict.fromkeys(range(len(args)), Form(None, {})))
        self._given, self._names = [*args, *kwargs.values()], list(kwargs)
        self._trees: dict[int, tuple[Form, list[Any], list[int | None]]] = {}
        self.arrays: list[tuple[Any, int]] = []
        for index, axes in enumerate([*each.leaves_in(in_axes, "in_axes", may_stop=True), *[0] * len(kwargs)]):
            if axes is not None:
                form, leaves = flattened(self._given[index], is_for_copy=True)
                self._trees[index] = form, leaves, (found := _axes(form, axes, "in_axes"))
                pairs = zip(leaves, found, strict=True)
                self.arrays += [(x, self._axis(x, axis, index)) for x, axis in pairs if axis is not None]
        sizes = [x.shape[axis] for x, axis in self.arrays]
        if not sizes:
            raise ValueError("vmap needs at least one array to map over, but in_axes names none")
        if any(size != sizes[0] for size in sizes):
            raise ValueError(f"vmap needs one batch size, but the axes that it maps over have {list(map(int, sizes))}")

    def _axis(self, x: Any, axis: int, index: int) -> int:
        sample = trees.specimen(x)
        if not isinstance(sample, np.ndarray) or not -sample.ndim <= axis < sample.ndim:
            error = ValueError if isinstance(sample, np.ndarray) else TypeError
            name = [*range(len(self._given) - len(self._names)), *self._names][index]
            raise error(f"vmap cannot map over axis {axis} of {parameters.describe(x)}, which argument {name} has")
        return axis % sample.ndim

    @property
    def are_tuples(self) -> bool:
        """Whether all that is mapped over is given by position, as arrays or tuples of them."""
        return not self._names and all(is_of(form, (tuple,)) for form, _, _ in self._trees.values())

    def filled(self, tracer: Tracer | None, case: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """The arguments and the keywords, with these values in place of the arrays."""
        given, rest = list(self._given), iter(case)
        for index, (form, leaves, axes) in self._trees.items():
            pairs = zip(leaves, axes, strict=True)
            given[index] = form.filled(tracer, [leaf if axis is None else next(rest) for leaf, axis in pairs])
        count = len(given) - len(self._names)
        return given[:count], dict(zip(self._names, given[count:], strict=True))

    def call(self, tracer: Tracer | None, function: Any, case: Sequence[Any]) -> Any:
        """The function's result for those."""
        args, kwargs = self.filled(tracer, case)
        return call_any(tracer, function, args, kwargs) if tracer else function(*args, **kwargs)


Case = Callable[[Sequence[Any]], Any]
"""From one element of each array to the result."""


def mapped(
    tracer: Tracer,
    case: Case,
    arrays: Sequence[tuple[Any, int]],
    out_axes: object,
    function: object,
    compiled: CompiledCases | None = None,
) -> Any:
    """The results of all the cases along some arrays' axes, stacked. `function` is watched for effects."""
    draws = len(tracer.journal.draws)
    if not tracer.phase.is_eager:
        try:
            return _at_once(tracer, case, arrays, out_axes, function)
        except (NeedsValues, Unfused) as why:
            reason = f"the cases run one after another, because {str(why) or 'of their arguments or results'}"
            will_raise = isinstance(why, CaseFails)
        tracer.journal.draws.undo(draws)
        if compiled and not will_raise:
            if found := compiled.run():
                return _arranged(tracer, *found, out_axes)
            reason += compiled.refusal and f", and they are not compiled, because {compiled.refusal}"
        tracer.interrupt(reason, allowed=will_raise)
    return _one_by_one(tracer, case, arrays, out_axes, compiled.done if compiled else ())


def _at_once(tracer: Tracer, case: Case, arrays: Sequence[tuple[Any, int]], out_axes: object, function: object) -> Any:
    flushing.settle_gaps(tracer)
    tracer.begin_operation()
    nodes = [(elementwise.operand(tracer, x).proxy_node, axis) for x, axis in arrays]
    sequences = [build.view(node, scans.by_rounds(node.layout, axis, False)) for node, axis in nodes]
    for sequence in sequences:
        supported(sequence.dtype)
    step, start = ScanStep(sequences[0].shape[0], tracer.step), next_time()
    elements, scalars = list(map(step.element, sequences)), list[bool]()

    def run() -> tuple[Form, list[Node]]:
        form, leaves = flattened(case(list(map(tracer.given, elements))))
        scalars[:] = [type(trees.specimen(leaf)) is not np.ndarray for leaf in leaves]
        return form, [parameters.node_of(tracer, leaf) for leaf in leaves]

    form, outputs = paths.along_each(tracer, step, run, function)
    axes = _axes(form, out_axes, "out_axes")
    shared = [node for node, axis in zip(outputs, axes, strict=True) if axis is None]
    if not step.sequences.keys().isdisjoint(in_order(shared, with_rules=True)):
        raise NeedsValues("a result whose out_axes is None may differ between them")
    wholes = iter(batch(tracer, step, [node for node, axis in zip(outputs, axes, strict=True) if axis is not None]))
    pairs = list(zip(outputs, axes, strict=True))
    found = [in_c_order(node) if axis is None else _moved(next(wholes), axis) for node, axis in pairs]
    found = finished(tracer, found, start, [axis and axis % (len(node.shape) + 1) for node, axis in pairs])
    return form.filled(tracer, map(tracer.lazy, found, [a is None and x for a, x in zip(axes, scalars, strict=True)]))


def finished(tracer: Tracer, nodes: list[Node], start: int, long_axes: Sequence[int | None]) -> list[Node]:
    """A transform's results. If no other is to take them up, short axes are spelled out in the work since `start`."""
    if tracer.tape or tracer.step or (found := spelled_out(nodes, start, long_axes)) is None:
        return nodes
    if faults.is_debugging():
        verify(found, "after spelled_out", since=start)
    return found


def _moved(whole: Node, axis: int) -> Node:
    """A batch as a new array, with the cases along an axis."""
    order = list(range(1, len(whole.shape)))
    order.insert(normalize_axis_index(axis, len(whole.shape), "out_axes"), 0)
    return in_c_order(build.view(whole, whole.layout.transposed(order)))


def in_c_order(node: Node) -> Node:
    """A node's values as a new array in C order."""
    layout = Layout.dense(node.shape, node.dtype.itemsize)
    return node if node.is_operation and node.layout == layout else build.copy(node, layout)


def _call(tracer: Tracer | None, function: Function, *args: object) -> Any:
    return tracer.call(function, args) if tracer else function(*args)


def _one_by_one(
    tracer: Tracer | None, case: Case, arrays: Sequence[tuple[Any, int]], out_axes: object, done: Sequence[Any] = ()
) -> Any:
    """`done` has the results of the first cases, if those have run already."""
    stacks, form, rows = [_call(tracer, np.moveaxis, x, axis, 0) for x, axis in arrays], None, []
    for index in range(len(stacks[0])):
        result = done[index] if index < len(done) else case([copied(stack[index]) for stack in stacks])
        own, leaves = flattened(result)
        form = form or own
        leaves = leaves if own is form else list(form.leaves_in(result, "the result of each case"))
        rows.append(list(map(copied, leaves)))
    if form is None:
        raise ValueError("a function that needs its values must run at least once, to show the shapes of its results")
    for column in (columns := list(zip(*rows, strict=True))):
        if len(shapes := {np.shape(trees.sample(each)) for each in column}) > 1:
            raise ValueError(f"vmap needs results of one shape, but the cases give {sorted(shapes)}")
    return _arranged(tracer, form, [_call(tracer, np.stack, list(column)) for column in columns], out_axes)


def _arranged(tracer: Tracer | None, form: Form, wholes: Sequence[Any], out_axes: object) -> Any:
    """The result, from a new array for each leaf that has the cases along its first axis."""
    results = []
    for whole, axis in zip(wholes, _axes(form, out_axes, "out_axes"), strict=True):
        if axis is not None:
            axis = normalize_axis_index(axis, whole.ndim, "out_axes")
            moved = _call(tracer, np.moveaxis, whole, 0, axis) if axis else whole
            results.append(_call(tracer, np.ascontiguousarray, moved))
        elif ((whole == whole[0]) | ((whole != whole) & (whole[0] != whole[0]))).all():
            results.append(copied(whole[0]))
        else:
            raise ValueError("out_axes is None for a result that differs between the cases")
    return form.filled(tracer, results)


def _vmap(tracer: Tracer, function: Any, in_axes: object, out_axes: object, /, *args: Any, **kwargs: Any) -> Any:
    given = _Arguments(in_axes, args, kwargs)
    compiled = None
    if given.are_tuples:
        compiled = CompiledCases(tracer, function, given.arrays, lambda case: given.filled(tracer, case)[0])
    case = functools.partial(given.call, tracer, function)
    return mapped(tracer, case, given.arrays, out_axes, (function, args, kwargs), compiled)


class _Batched(Transformed):
    """What `vmap` fuses. Its plain form is a loop."""

    __wrapped__: Function

    def __call__(self, *args: object, **kwargs: object) -> Any:
        in_axes, out_axes = self._options
        given = _Arguments(in_axes, args, kwargs)
        return _one_by_one(None, functools.partial(given.call, None, self.__wrapped__), given.arrays, out_axes)


def _traced_vmap(tracer: Tracer, f: object, in_axes: object = 0, out_axes: object = 0) -> Function:
    return functools.partial(_vmap, tracer, f, in_axes, out_axes)


@inlined_as(_traced_vmap)
def vmap(f: Function, in_axes: object = 0, out_axes: object = 0) -> Fused[..., Any]:
    """Make a fused function that calls `f` for each case along an axis of its arguments, and stacks the results.

    Parameters
    ----------
    f
        A function of one case.
    in_axes
        The axis that holds the cases, or a tuple with one for each argument. None means that all the cases share the
        argument. For a container of arrays, it may be a like container of axes.
    out_axes
        The axis of each result along which the cases are stacked, in the same forms.

    Examples
    --------
    >>> vmap(np.dot, in_axes=(0, None))(np.eye(2), np.array([3.0, 4.0]))
    array([3., 4.])
    """
    return AlwaysFused(_Batched(_vmap, f, *copy.deepcopy((in_axes, out_axes))), "auto", False, True)

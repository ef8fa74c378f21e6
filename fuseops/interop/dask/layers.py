"""Finds the groups of layers in a Dask graph that fuse, and replaces each by one layer.

The new layer keeps the keys of the group's last, as in Dask's own optimisations. So what reads it stays as it is, be
that the tree of a reduction, a slice or a rechunk.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from dask.base import tokenize
from dask.blockwise import Blockwise, blockwise_token
from dask.core import toposort
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from fuseops.interop.dask.tasks import ChunkCall, FusedTask, Options, Recipe
from fuseops.proxies import classify
from fuseops.rules.registry import RULES
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.table import UFUNCS
from fuseops.trace.numpy import borrowed

_FOLDS = (np.sum, np.prod, np.any, np.all, np.nansum, np.nanprod)
_MAPS = [rule.function for rule in RULES.values() if rule.is_elementwise]
_KNOWN = frozenset(map(id, (*_MAPS, *UFUNCS, *_FOLDS)))
_WRAPPERS = {
    "dask.array.chunk": ("astype",),
    "dask.array.reductions": ("chunk_min", "chunk_max", "_nanmin_skip", "_nanmax_skip", "mean_chunk", "moment_chunk"),
}
"""Dask's own functions of a chunk that are written in NumPy. Those of a reduction give the leaves of its tree."""

LayerInput = tuple[Any, tuple[str, ...] | None]
"""A layer's name and the indices of its blocks, or else a value that every task gets and None."""


class Layers:
    """The graph of a call's results. The layers that the call was `given` are the caller's, and stay as they are."""

    def __init__(self, results: list[Any], given: list[Any], options: Options) -> None:
        self._results, self._options = results, options
        self._graph = graph = HighLevelGraph.merge(*(result.__dask_graph__() for result in results))
        old = {name for each in given for name in each.__dask_graph__().layers}
        wanted = {name for result in results for name in result.__dask_layers__()}
        self._groups: dict[str, list[Any]] = {}
        """The layers of each group, operands first, by the name of its last."""
        roots: dict[str, str] = {}
        for name in reversed(toposort(graph.dependencies, dependencies=graph.dependencies)):
            if name not in old and self._fuses(layer := graph.layers[name]):
                readers = {roots.get(reader) for reader in graph.dependents[name]}
                root = readers.pop() if len(readers) == 1 and name not in wanted else None
                roots[name] = root if root and self._joins(layer, root) else name
                self._groups.setdefault(roots[name], []).insert(0, layer)

    def _fuses(self, layer: Any) -> bool:
        """Whether each task applies a function that fuses to the matching blocks of operands that broadcast."""
        if type(layer) is not Blockwise or layer.io_deps or layer.new_axes or not (axes := layer.output_indices):
            return False
        task, tokens = layer.task, [*map(blockwise_token, range(len(layer.indices)))]
        are_operands = all(getattr(arg, "key", None) in tokens for arg in task.args)  # whose class varies by release
        if not are_operands or not all(map(_is_literal, task.kwargs.values())):
            return False
        if any(not _is_literal(x) or (indices and indices != axes[-len(indices) :]) for x, indices in layer.indices):
            return False
        if type(task.func) is FusedTask:
            return task.func.options == self._options
        return has_rule(task.kwargs.get("enforce_dtype_function", task.func))

    def _joins(self, layer: Any, root: str) -> bool:
        """Whether a layer can join a group. One that is broadcast over blocks would be computed again for each."""
        last = self._graph.layers[root]
        blocks = {math.prod(each.dims[index] for index in each.output_indices) for each in (layer, last)}
        return len(blocks) == 1 and layer.annotations == last.annotations

    def rebuilt(self) -> dict[int, Any]:
        """New collections, by the ids of the results that have fused tasks."""
        layers, needs = dict(self._graph.layers), dict(self._graph.dependencies)
        for root, group in self._groups.items():
            layers[root] = self._merged(group)
            needs[root] = set().union(*(needs[layer.output] for layer in group)) - {layer.output for layer in group}
        graph, new = HighLevelGraph(layers, needs), {}
        for result in self._results:
            if not self._groups.keys().isdisjoint(result.__dask_graph__().layers):
                rebuild, args = result.__dask_postpersist__()
                new[id(result)] = rebuild(graph.cull_layers(result.__dask_layers__()), *args)
        return new

    def _merged(self, group: list[Any]) -> Any:
        if len(group) == 1 and type(group[0].task.func) is FusedTask:
            return group[0]
        (recipe, inputs), last = _recipe(group), group[-1]
        operands = (TaskRef(blockwise_token(number)) for number in range(len(inputs)))
        task = Task(last.output, FusedTask(recipe, self._options), *operands)
        blocks = {name: count for layer in group for name, count in layer.numblocks.items()}
        blocks = {name: blocks[name] for name, indices in inputs if indices is not None}
        layer = Blockwise(last.output, last.output_indices, task, inputs, blocks, annotations=last.annotations)
        layer.collection_annotations = last.collection_annotations
        return layer

    def samples(self) -> Iterator[tuple[Recipe, tuple[Any, ...]]]:
        """Each group's recipe, and arguments like those of its largest task."""
        for group in reversed(self._groups.values()):
            recipe, inputs = _recipe(group)
            yield recipe, tuple(value if indices is None else self._chunk_like(value) for value, indices in inputs)

    def _chunk_like(self, name: str) -> Any:
        """An array like a layer's largest chunk. An extent that Dask does not know yet is taken as 2."""
        facts = self._graph.layers[name].collection_annotations
        return np.ones([2 if math.isnan(extent) else extent for extent in facts["chunksize"]], facts["dtype"])


def _is_literal(value: Any) -> bool:
    return not isinstance(value, TaskRef) and not hasattr(value, "dependencies")


def has_rule(function: Any) -> bool:
    """Whether a function of chunks fuses."""
    if isinstance(function, functools.partial):
        return has_rule(function.func)
    is_wrapper = getattr(function, "__name__", None) in _WRAPPERS.get(classify.module_of(function), ())
    is_op = isinstance(function, ScalarOp) or (type(function) is np.ufunc and bool(borrowed.find_rule(function)))
    return is_wrapper or is_op or id(function) in _KNOWN


def _recipe(group: list[Any]) -> tuple[Recipe, list[LayerInput]]:
    """A group's steps, and what they read. Numbers are inputs too, so that a new value needs no new recipe."""
    axes, own = group[-1].output_indices, {layer.output for layer in group}
    inputs: list[LayerInput] = []
    places: dict[Any, int] = {}
    reads = [[_read(layer, number) for number in range(len(layer.indices))] for layer in group]
    for layer, keys in zip(group, reads, strict=True):
        for key, (value, indices) in zip(keys, layer.indices, strict=True):
            if key not in own and key not in places:
                places[key] = len(inputs)
                inputs.append((value, indices and axes[-len(indices) :]))
    steps: list[ChunkCall] = []
    for layer, keys in zip(group, reads, strict=True):
        tokens = {blockwise_token(number): places[key] for number, key in enumerate(keys)}
        function = layer.task.func.recipe if type(layer.task.func) is FusedTask else layer.task.func
        places[layer.output] = len(inputs) + len(steps)
        steps.append(ChunkCall(function, tuple(tokens[arg.key] for arg in layer.task.args), layer.task.kwargs))
    return Recipe(tokenize(steps), tuple(steps)), inputs


def _read(layer: Any, number: int) -> Any:
    """What tells an operand from the others: the name of its layer, or the place where a value is given."""
    value, indices = layer.indices[number]
    return (layer.output, number) if indices is None else value

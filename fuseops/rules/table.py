"""Loads every rule, finds the one for a function, and defines the builder that needs no tracer."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fuseops.builder.builder import Builder
from fuseops.builder.refusals import Unfused
from fuseops.graph.layout import Layout
from fuseops.graph.node import INPUT, Node
from fuseops.graph.primitives.primitive import Array
from fuseops.proxies import classify, trees
from fuseops.proxies.data import is_data
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Lazy, Selected
from fuseops.proxies.storage import Known, Storage
from fuseops.rules import complex, intrinsics, maps  # noqa: F401 - importing a module registers its rules
from fuseops.rules.arrays import blocks, copies, creation, diagonals, edits, indexing, joins, selections, views  # noqa: F401
from fuseops.rules.arrays.attributes import attribute
from fuseops.rules.numerics import (  # noqa: F401
    correlations,
    counting,
    cumulative,
    formulas,
    fourier,
    histograms,
    linalg,
    products,
    quantiles,
    reductions,
    searches,
    sorting,
    statistics,
)
from fuseops.rules.registry import RULES, NumPyRule, accepted_by, apply_rule
from fuseops.rules.selected import on_all_elements


def rule_of(function: Any) -> Function | None:
    """The rule of a NumPy function, a ufunc of SciPy's, a scalar op or a primitive."""
    if isinstance(function, classify.OPERATIONS):
        return maps.op_rule(function)
    return RULES.get(function) or (maps.special_rule(function) if type(function) is np.ufunc else None)


class GraphBuilder(Builder):
    """Builds a graph from NumPy code, with no tracer. What has no rule raises Unfused."""

    has_symbols = True

    def __init__(self) -> None:
        super().__init__()
        self.arrays: dict[Node, Array] = {}
        """The value of each Input that `constant_array` has made."""

    def constant_array(self, array: Array) -> Lazy:
        self.arrays[node := Node(INPUT, (), array.dtype, Layout(array.shape, array.strides))] = array
        return Lazy(self, Storage(node).hold(node, Known(array, "")), node.layout)

    def call(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> Any:
        rule, kwargs = rule_of(function), kwargs or {}
        if isinstance(rule, NumPyRule) and rule.needs_tracer:
            raise Unfused(f"{function.__name__} is fused only inside a fused function")
        if function is getattr:
            result = attribute(self, *args)
        elif any(type(arg) is Selected for arg in (*args, *kwargs.values())):
            result = apply_rule(
                self, functools.partial(on_all_elements, function, rule), args, kwargs, accepted_by(rule)
            )
        elif function in _QUESTIONS or (is_data((args, kwargs)) and not (isinstance(rule, NumPyRule) and rule.creates)):
            result = self.evaluate(function, *trees.sample((args, kwargs)))
        else:
            result = apply_rule(self, rule, args, kwargs) if rule else NotImplemented
        if result is NotImplemented:
            raise Unfused(f"{function!r} has no rule for these arguments")
        return result


_QUESTIONS = (np.ndim, np.shape, np.size, np.result_type, np.can_cast)
"""These look only at shapes and dtypes."""

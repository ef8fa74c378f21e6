"""Rewrites the logarithm of a formula that overflows or underflows into a form that does not.

A tracer applies this to each logarithm as it is recorded, so a gradient is that of the stable form.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fuseops import faults
from fuseops.builder.builder import Builder
from fuseops.builder.gradients import held_constant
from fuseops.builder.smooth import with_slopes_of
from fuseops.graph import build
from fuseops.graph.interning import is_same
from fuseops.graph.layout import Layout, through
from fuseops.graph.node import Map, Node, View, folded_axes
from fuseops.graph.verifier import verify
from fuseops.passes.dependence import History
from fuseops.passes.formulas import Formulas, builtin_name
from fuseops.scalar.half import computed_in
from fuseops.scalar.memory import GATHER
from fuseops.scalar.slopes import TIMES
from fuseops.scalar.special import EXPIT, LOG_EXPIT
from fuseops.scalar.table import CAST

SAFE_EXPONENT = 30
"""While the largest exponent is within this of 0, a sum of exponentials is taken as written, and rounds as it did."""
MAX_RATIOS = 4
"""How deep ratios of ratios are searched. A loop that divides in each round makes a chain of any length."""
ROUNDING_ULPS = 4
"""A bound on the rounding error in a difference of two logarithms, in units of their last places."""

_SCALES = {"log": 1, "log2": 1 / math.log(2), "log10": 1 / math.log(10)}
_LOGARITHMS = {*_SCALES, "log1p", "xlogy", "xlog1py"}


def is_logarithm(node: Node) -> bool:
    """Whether a node is one that `stabilise` looks at."""
    return type(node.kind) is Map and node.kind.op.name in _LOGARITHMS and bool(builtin_name(node))


def stabilise(builder: Builder, history: History, node: Node) -> tuple[Node, list[str]]:
    """A node or a stable form of it, and the names of the rewrites that gave that."""
    if not (is_logarithm(node) and node.layout.size):
        return node, []
    name = builtin_name(node) or ""
    rules, argument = _Rules(builder, Formulas(history, node.dtype)), node.args[-1]
    with builder.own_work(), np.errstate(all="ignore"):
        result = rules.through_views(rules.log1p if "1p" in name else rules.log, argument)
        if result is None:
            return node, []
        if name.startswith("x"):
            result = _weighted(builder.holding(node.args[0]), result, builder.holding(argument))
        result = result * _SCALES[name] if _SCALES.get(name, 1) != 1 else result
    stable = build.apply(CAST, [result.proxy_node], node.dtype, node.layout)
    if faults.is_debugging():
        verify([stable], "after stabilise", since=node.time)
    return stable, rules.fired


def _weighted(weight: Any, logarithm: Any, argument: Any) -> Any:
    """`xlogy`'s product: a weight of 0 gives 0 unless the argument is NaN, whatever its sign."""
    is_absorbed = (weight == 0) & ~(np.isnan(logarithm) & np.isnan(argument))
    return np.where(is_absorbed, TIMES(weight, logarithm), weight * logarithm)


class _Rules:
    """Each rule gives the logarithm of a node as an array, or None if it has no better form."""

    def __init__(self, builder: Builder, formulas: Formulas) -> None:
        self._builder, self._formulas = builder, formulas
        self.fired: list[str] = []

    def _value(self, node: Node) -> Any:
        value = self._builder.holding(node)
        return value.astype(computed_in(value.dtype), copy=False)

    def _fired(self, name: str, result: object) -> Any:
        self.fired.append(name)
        return result

    def _seen(self, values: Any, base: Node, window: Layout) -> Node:
        """The elements of `values`, which have the shape of `base`, at the places that a window on `base` has."""
        whole = build.copy(values.proxy_node, base.layout.compacted(values.dtype.itemsize))
        return build.view(whole, through(window, base.layout, whole.layout) or window)

    def through_views(self, rule: Callable[[Node], Any], node: Node) -> Any:
        """A rule's result for some elements of an array is those elements of its result for the array."""
        node = self._formulas.bare(node)
        is_gather = node.op is GATHER
        if type(node.kind) is not View and not is_gather:
            return rule(node)
        window = node.args[0] if is_gather else node
        base = window.base.args[0] if is_gather else window.base
        if not base.shape or (whole := self.through_views(rule, base)) is None:
            return None
        if not is_gather:
            return self._value(self._seen(whole, base, window.layout))
        picked = self._seen(whole.astype(base.dtype), base, window.layout)
        return self._value(node.with_args([build.addresses(picked), node.args[1]]))

    def _logit(self, node: Node) -> Any:
        """`x`, if the node is the sigmoid of `x`."""
        formulas = self._formulas
        if operands := formulas.operands(node, "expit"):
            return self._value(operands[0])
        if (other := formulas.one_minus(node)) is not None:
            inner = self.through_views(self._logit, other)
            return None if inner is None else -inner
        top, bottom = formulas.ratio(node) or (None, None)
        if bottom is None or (x := formulas.one_plus_exp(bottom)) is None:
            return None
        if top is None:
            return -self._value(x)
        return self._value(x) if any(is_same(x, each) for each in formulas.operands(top, "exp")) else None

    def _exponent(self, node: Node) -> Any:
        return next(map(self._value, self._formulas.operands(node, "exp")), None)

    def log1p(self, node: Node) -> Any:
        if (x := self._exponent(node)) is not None:
            return self._fired("log(1 + exp(x))", -LOG_EXPIT(-x))
        operands = self._formulas.operands(node, "negative")
        if operands and (x := self.through_views(self._logit, operands[0])) is not None:
            return self._fired("log(sigmoid(x))", LOG_EXPIT(-x))
        return None

    def log(self, node: Node) -> Any:
        if (log := self._log_positive(node)) is not None:
            return log
        if (size := self._log_size(MAX_RATIOS, node)) is None:
            return None
        return np.where((self._sign(MAX_RATIOS, node) < 0) & (size != -np.inf), np.nan, size)

    def _sides(self, depth: int, node: Node) -> tuple[Node, Node] | None:
        top, bottom = self._formulas.ratio(node) or (None, None)
        return (top, bottom) if depth and top and bottom else None

    def _log_size(self, depth: int, node: Node) -> Any:
        """The logarithm of the absolute value, looking through ratios of ratios to some depth."""
        if (log := self._log_positive(node)) is not None:
            return log
        return self._log_ratio(depth - 1, *sides) if (sides := self._sides(depth, node)) else None

    def _sign(self, depth: int, node: Node) -> Any:
        """1 or -1. That of a ratio comes from its sides, since it may itself overflow to NaN."""
        if self._log_positive(node) is not None:
            return np.ones_like(self._value(node))
        if not (sides := self._sides(depth, node)):
            return _sign_of(self._value(node))
        signs = {side: self.through_views(functools.partial(self._sign, depth - 1), side) for side in sides}
        top, bottom = (_sign_of(self._value(side)) if signs[side] is None else signs[side] for side in sides)
        return top * bottom

    def _log_positive(self, node: Node) -> Any:
        """For the formulas that are never negative."""
        formulas = self._formulas
        if (logit := self._logit(node)) is not None:
            return self._fired("log(sigmoid(x))", LOG_EXPIT(logit))
        if (x := formulas.one_plus_exp(node)) is not None:
            return self._fired("log(1 + exp(x))", -LOG_EXPIT(-self._value(x)))
        if formulas.summed(node) and not formulas.is_shifted(node):
            return self._fired("log(sum(exp(x)))", np.add(*self._log_sum(node, SAFE_EXPONENT)))
        top, bottom = formulas.ratio(node) or (None, None)
        if top is None or bottom is None or not formulas.summed(bottom.base):
            return None
        if (exponents := self.through_views(self._exponent, top)) is None:
            return None
        terms = self._log_sum(bottom.base, 0)
        shift, rest = (self._value(self._seen(term, bottom.base, bottom.layout)) for term in terms)
        return self._fired("log(softmax(x))", exponents - shift - rest)

    def _log_sum(self, total: Node, safe: float) -> tuple[Any, Any]:
        """Two terms whose sum is the logarithm of `total`."""
        if self._formulas.is_shifted(total):
            return np.zeros_like(self._value(total)), np.log(self._value(total))
        exponents = self._formulas.summed(total)
        assert exponents
        x, axes = self._value(exponents), folded_axes(self._formulas.bare(total))
        top = x.max(axes, keepdims=True)
        top = held_constant(self._builder, np.where(np.isfinite(top) & (abs(top) > safe), top, 0))
        rest = np.log(np.exp(x - top).sum(axes, computed_in(total.dtype)))
        return top.reshape(total.shape), rest.reshape(total.shape)

    def _log_ratio(self, depth: int, top: Node, bottom: Node) -> Any:
        """As in a KL divergence. A difference of logarithms can cancel, so the ratio is kept wherever the two agree."""
        stable = [self.through_views(functools.partial(self._log_size, depth), side) for side in (top, bottom)]
        if stable[0] is None and stable[1] is None:
            return None
        logits = (self.through_views(self._logit, side) for side in (top, bottom))
        a, b = (self._value(side) if x is None else EXPIT(x) for side, x in zip((top, bottom), logits, strict=True))
        logs = [np.log(x * _sign_of(x)) if log is None else log for x, log in zip((a, b), stable, strict=True)]
        apart, whole = logs[0] - logs[1], np.log(abs(a / b))
        rounding = ROUNDING_ULPS * np.finfo(apart.dtype).eps * (1 + abs(logs[0]) + abs(logs[1]))
        return with_slopes_of(self._builder, np.where(abs(whole - apart) < rounding, whole, apart), apart)


def _sign_of(x: Any) -> Any:
    """1 or -1, even for a zero. So `x` times it has a slope there, which `abs` has not."""
    return np.copysign(1, x)

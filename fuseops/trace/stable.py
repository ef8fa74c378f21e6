"""Rewrites the logarithm of a formula that overflows or underflows into a form that does not.

They apply as the logarithm is recorded, so a gradient is that of the stable form.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.graph import build
from fuseops.graph.layout import Layout, through
from fuseops.graph.node import Form, Node, is_same
from fuseops.scalar.half import computed_in
from fuseops.scalar.memory import GATHER
from fuseops.scalar.slopes import TIMES
from fuseops.scalar.special import EXPIT, LOG_EXPIT
from fuseops.scalar.table import CAST
from fuseops.trace import tape
from fuseops.trace.formulas import Formulas
from fuseops.trace.proxies import holding

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

SAFE_EXPONENT = 30
"""While the largest exponent is within this of 0, a sum of exponentials is taken as written, and rounds as it did."""

_SCALES = {"log": 1, "log2": 1 / math.log(2), "log10": 1 / math.log(10)}
_LOGARITHMS = {*_SCALES, "log1p", "xlogy", "xlog1py"}


def rewritten(tracer: Tracer, node: Node) -> Node:
    """A map, or a stable form of it."""
    name = node.detail.name
    if name not in _LOGARITHMS or not node.layout.size:
        return node
    rules, argument = _Rules(tracer), node.args[-1]
    with tracer.own_work(), np.errstate(all="ignore"):
        result = rules.through_views(rules.log1p if "1p" in name else rules.log, argument)
        if result is None:
            return node
        if name.startswith("x"):
            weight = holding(tracer, node.args[0])
            result = np.where(np.isnan(weight) | np.isnan(result), np.nan, TIMES(weight, result))
        result = result * _SCALES[name] if _SCALES.get(name, 1) != 1 else result
    return build.apply(CAST, [result.proxy_node], node.dtype, node.layout)


class _Rules:
    """Each rule gives the logarithm of a node as an array, or None if it has no better form."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._formulas = tracer, Formulas(tracer.tape.history)

    def _value(self, node: Node) -> Any:
        value = holding(self._tracer, node)
        return value.astype(computed_in(value.dtype), copy=False)

    def _fired(self, name: str, result: Any) -> Any:
        self._tracer.rewrites[name] = None
        return result

    def _seen(self, values: Any, base: Node, window: Layout) -> Node:
        """The elements of `values`, which have the shape of `base`, at the places that a window on `base` has."""
        whole = build.copy(values.proxy_node, base.layout.compacted(values.dtype.itemsize))
        return build.view(whole, through(window, base.layout, whole.layout) or window)

    def through_views(self, rule: Callable[[Node], Any], node: Node) -> Any:
        """A rule's result for some elements of an array is those elements of its result for the array."""
        node = self._formulas.bare(node)
        is_gather = node.op is GATHER
        if node.form is not Form.VIEW and not is_gather:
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
        formulas = self._formulas
        if (logit := self._logit(node)) is not None:
            return self._fired("log(sigmoid(x))", LOG_EXPIT(logit))
        if (x := formulas.one_plus_exp(node)) is not None:
            return self._fired("log(1 + exp(x))", -LOG_EXPIT(-self._value(x)))
        if formulas.summed(node) and not formulas.is_shifted(node):
            return self._fired("log(sum(exp(x)))", np.add(*self._log_sum(node, SAFE_EXPONENT)))
        top, bottom = formulas.ratio(node) or (None, None)
        if top is None or bottom is None:
            return None
        if formulas.summed(bottom.base) and (exponents := self.through_views(self._exponent, top)) is not None:
            terms = self._log_sum(bottom.base, 0)
            shift, rest = (self._value(self._seen(term, bottom.base, bottom.layout)) for term in terms)
            return self._fired("log(softmax(x))", exponents - shift - rest)
        return self._log_ratio(top, bottom)

    def _log_sum(self, total: Node, safe: float) -> tuple[Any, Any]:
        """Two terms whose sum is the logarithm of `total`."""
        if self._formulas.is_shifted(total):
            return np.zeros_like(self._value(total)), np.log(self._value(total))
        exponents = self._formulas.summed(total)
        assert exponents
        x, axes = self._value(exponents), self._formulas.bare(total).detail.axes
        top = x.max(axes, keepdims=True)
        top = tape.held_constant(self._tracer, np.where(np.isfinite(top) & (abs(top) > safe), top, 0))
        rest = np.log(np.exp(x - top).sum(axes, computed_in(total.dtype)))
        return top.reshape(total.shape), rest.reshape(total.shape)

    def _log_ratio(self, top: Node, bottom: Node) -> Any:
        """As in a KL divergence. The ratio is kept where it is safe, since a difference of logarithms can cancel."""
        stable = [self.through_views(self.log, side) for side in (top, bottom)]
        if stable[0] is None and stable[1] is None:
            return None
        logits = (self.through_views(self._logit, side) for side in (top, bottom))
        a, b = (self._value(side) if x is None else EXPIT(x) for side, x in zip((top, bottom), logits, strict=True))
        logs = [np.log(side) if log is None else log for side, log in zip((a, b), stable, strict=True)]
        apart = logs[0] - logs[1]
        is_safe = (abs(apart) < 1) & (abs(logs[1]) < np.log(np.finfo(apart.dtype).max) / 4)
        return np.where(is_safe, np.log(a / b), apart)

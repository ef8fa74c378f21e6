"""Rewrites the logarithm of a formula that overflows or underflows into a form that does not.

They apply as the logarithm is recorded, so a gradient is that of the stable form.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.graph import build
from fuseops.graph.node import Form, Node, is_same, unmarked
from fuseops.scalar.half import is_float
from fuseops.scalar.memory import GATHER
from fuseops.scalar.reduction import MAX, SUM
from fuseops.scalar.slopes import TIMES
from fuseops.scalar.special import EXPIT, LOG_EXPIT
from fuseops.scalar.table import CAST
from fuseops.trace import tape
from fuseops.trace.proxies import holding

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

SAFE_EXPONENT = 30
"""A sum of exponentials whose largest is within this of 1 is taken as it was written, and rounds as it did."""

_SCALES = {"log": 1, "log2": 1 / math.log(2), "log10": 1 / math.log(10)}
_LOGARITHMS = {*_SCALES, "log1p", "xlogy", "xlog1py"}


def rewritten(tracer: Tracer, node: Node) -> Node:
    """A map, or a stable form of it."""
    name = node.detail.name
    if name not in _LOGARITHMS or not node.layout.size:
        return node
    rules, argument = _Rules(tracer), node.args[-1]
    if argument.is_cast and is_float(argument.args[0].dtype):
        argument = argument.args[0]
    with tracer.own_work(), np.errstate(all="ignore"):
        result = rules.through_views(rules.log1p if "1p" in name else rules.log, argument)
        if result is None:
            return node
        result = TIMES(holding(tracer, node.args[0]), result) if name.startswith("x") else result
        result = result * _SCALES[name] if _SCALES.get(name, 1) != 1 else result
    return build.apply(CAST, [result.proxy_node], node.dtype, node.layout)


def _bare(node: Node) -> Node:
    """What a node is a plain copy of."""
    node = unmarked(node)
    while node.is_cast and (node.args[0].dtype, node.args[0].shape) == (node.dtype, node.shape):
        node = unmarked(node.args[0])
    return node


def _operands(node: Node, name: str) -> tuple[Node, ...]:
    """A map's operands, if it has that op and they have its dtype."""
    node = _bare(node)
    return node.args if node.form is Form.MAP and node.detail.name == name else ()


def _is_one(node: Node) -> bool:
    node = _bare(node)
    return node.form is Form.CONSTANT and node.detail.number == 1


def _one_plus_exp(node: Node) -> Node | None:
    """`x`, given `1 + exp(x)`."""
    terms = _operands(node, "add")
    others = [term for term in terms if not _is_one(term)]
    return next(iter(_operands(others[0], "exp")), None) if len(others) == 1 else None


def _ratio(node: Node) -> tuple[Node | None, Node] | None:
    """The numerator, which is None for 1, and the denominator. `a * (1 / b)` counts too."""
    if operands := _operands(node, "reciprocal"):
        return None, operands[0]
    if operands := _operands(node, "divide"):
        return None if _is_one(operands[0]) else operands[0], operands[1]
    if (operands := _operands(node, "multiply")) and (inverse := _ratio(operands[1].base)) and inverse[0] is None:
        is_alike = inverse[1].form is not Form.VIEW and inverse[1].layout == operands[1].base.layout
        return (operands[0], build.view(inverse[1], operands[1].layout)) if is_alike else None
    return None


class _Rules:
    """Each method gives the logarithm of a node as an array, or None if it has no better form."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def _value(self, node: Node) -> Any:
        return holding(self._tracer, node)

    def _fired(self, name: str, result: Any) -> Any:
        self._tracer.rewrites[name] = None
        return result

    def _like(self, values: Any, base: Node) -> Node:
        return build.copy(values.proxy_node, base.layout)

    def through_views(self, rule: Callable[[Node], Any], node: Node) -> Any:
        """The logarithm of some elements of an array is those elements of its logarithm."""
        node = _bare(node)
        is_gather = node.op is GATHER
        if node.form is not Form.VIEW and not is_gather:
            return rule(node)
        window = node.args[0] if is_gather else node
        base = window.base.args[0] if is_gather else window.base
        if base.form is Form.ARRAY or (whole := self.through_views(rule, base)) is None:
            return None
        picked = build.view(self._like(whole, base), window.layout)
        return self._value(node.with_args([build.addresses(picked), node.args[1]]) if is_gather else picked)

    def _logit(self, node: Node) -> Any:
        """`x`, if the node is the sigmoid of `x`."""
        if operands := _operands(node, "expit"):
            return self._value(operands[0])
        if (operands := _operands(node, "subtract")) and _is_one(operands[0]):
            inner = self._logit(operands[1])
            return None if inner is None else -inner
        top, bottom = _ratio(node) or (None, None)
        if bottom is None or (x := _one_plus_exp(bottom)) is None:
            return None
        if top is None:
            return -self._value(x)
        return self._value(x) if any(is_same(x, each) for each in _operands(top, "exp")) else None

    def log1p(self, node: Node) -> Any:
        if operands := _operands(node, "exp"):
            return self._fired("log(1 + exp(x))", -LOG_EXPIT(-self._value(operands[0])))
        if (operands := _operands(node, "negative")) and (x := self._logit(operands[0])) is not None:
            return self._fired("log(sigmoid(x))", LOG_EXPIT(-x))
        return None

    def log(self, node: Node) -> Any:
        if (logit := self._logit(node)) is not None:
            return self._fired("log(sigmoid(x))", LOG_EXPIT(logit))
        if (x := _one_plus_exp(node)) is not None:
            return self._fired("log(1 + exp(x))", -LOG_EXPIT(-self._value(x)))
        if (exponents := _summed(node)) is not None and not _is_shifted(exponents):
            return self._fired("log(sum(exp(x)))", np.add(*self._log_sum(node, exponents, SAFE_EXPONENT)))
        top, bottom = _ratio(node) or (None, None)
        if top is None or bottom is None:
            return None
        if (operands := _operands(top, "exp")) and (exponents := _summed(bottom.base)) is not None:
            parts = self._log_sum(bottom.base, exponents, 0)
            shift, rest = (self._value(build.view(self._like(x, bottom.base), bottom.layout)) for x in parts)
            return self._fired("log(softmax(x))", self._value(operands[0]) - shift - rest)
        return self._log_ratio(top, bottom)

    def _log_sum(self, total: Node, exponents: Node, safe: float) -> tuple[Any, Any]:
        """Two terms whose sum is the logarithm of `total`."""
        x, axes = self._value(exponents), _bare(total).detail.axes
        if _is_shifted(exponents):
            return np.zeros_like(self._value(total)), np.log(self._value(total))
        top = x.max(axes, keepdims=True)
        top = np.where(np.isfinite(top) & (abs(top) > safe), top, 0)
        top = tape.held_constant(self._tracer, top)
        return top.reshape(total.shape), np.log(np.exp(x - top).sum(axes)).reshape(total.shape)

    def _log_ratio(self, top: Node, bottom: Node) -> Any:
        """As in a KL divergence. The ratio is kept where it is safe, since a difference of logarithms can cancel."""
        stable = [self.through_views(self.log, side) for side in (top, bottom)]
        if stable[0] is None and stable[1] is None:
            return None
        logits = map(self._logit, (top, bottom))
        a, b = (self._value(side) if x is None else EXPIT(x) for side, x in zip((top, bottom), logits, strict=True))
        logs = [np.log(side) if log is None else log for side, log in zip((a, b), stable, strict=True)]
        apart = logs[0] - logs[1]
        is_safe = (abs(apart) < 1) & (abs(logs[1]) < np.log(np.finfo(apart.dtype).max) / 4)
        return np.where(is_safe, np.log(a / b), apart)


def _summed(node: Node) -> Node | None:
    """`x`, given `sum(exp(x))`."""
    node = _bare(node)
    return next(iter(_operands(node.args[0], "exp")), None) if node.op is SUM else None


def _is_shifted(exponents: Node) -> bool:
    """Whether a maximum has been subtracted already."""
    beneath = list(_operands(exponents, "subtract")[1:])
    for _ in range(3):
        beneath += [arg for node in beneath for arg in _bare(node.base).args]
    return any(_bare(node.base).op is MAX for node in beneath)

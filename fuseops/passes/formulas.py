"""Recognises the formulas that the stable rewrites look for."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fuseops.graph import build
from fuseops.graph.interning import is_same, unannotated
from fuseops.graph.node import Map, Node, folded_axes
from fuseops.passes.dependence import History
from fuseops.scalar.half import is_float, is_half
from fuseops.scalar.reduction import MAX, SUM
from fuseops.scalar.special import ENTRIES
from fuseops.scalar.table import OPS
from fuseops.scalar.value import DType

_SHIFT_DEPTH = 4
"""How far beneath a subtraction a maximum is looked for. `logsumexp` puts a select and an annotation on it."""
_WIDENING_DEPTH = 8
"""How far beneath a cast to a half the cast from one is looked for. A softmax with a bias lies between them."""


def builtin_name(node: Node) -> str | None:
    """The name of a map's op, unless that is a user's, which may mean anything."""
    if type(node.kind) is not Map:
        return None
    op = node.kind.op
    return op.name if OPS.get(op.name) is op or op.lower is ENTRIES.get(op.name, [None])[0] else None


def _beneath(node: Node, depth: int) -> Iterator[Node]:
    """A node, and its operands down to some depth."""
    level = {node}
    for _ in range(depth + 1):
        yield from level
        level = {arg for each in level for arg in each.args}


class Formulas:
    """Each method looks for one formula in a node, and gives its parts if it is there. `dtype` is the logarithm's."""

    def __init__(self, history: History, dtype: DType) -> None:
        self._history, self._dtype = history, dtype

    def bare(self, node: Node) -> Node:
        """What a node is a copy of, in any float dtype. Under a gradient, an array is a copy of what computed it."""
        while True:
            past = self._history.get(node := unannotated(node))
            if isinstance(past, Node):
                node = past
            elif node.is_cast and self._is_copy(node):
                (node,) = node.args
            else:
                return node

    def _is_copy(self, cast: Node) -> bool:
        """Whether a cast keeps what the logarithm can see, or only gives a result back the dtype of its input."""
        (source,) = cast.args
        if not (is_float(cast.dtype) and is_float(source.dtype) and cast.shape == source.shape):
            return False
        if np.can_cast(source.dtype, cast.dtype) or np.can_cast(self._dtype, cast.dtype):
            return True
        return is_half(cast.dtype) and any(node.dtype == cast.dtype for node in _beneath(source, _WIDENING_DEPTH))

    def operands(self, node: Node, name: str) -> tuple[Node, ...]:
        """A map's operands, if it has that op."""
        node = self.bare(node)
        return node.args if builtin_name(node) == name else ()

    def _is_one(self, node: Node) -> bool:
        return bool(build.number_of(self.bare(node)) == 1)

    def _one_plus(self, node: Node, name: str) -> Node | None:
        others = [term for term in self.operands(node, "add") if not self._is_one(term)]
        return next(iter(self.operands(others[0], name)), None) if len(others) == 1 else None

    def one_plus_exp(self, node: Node) -> Node | None:
        """`x`, given `1 + exp(x)`."""
        return self._one_plus(node, "exp")

    def one_minus(self, node: Node) -> Node | None:
        terms = self.operands(node, "subtract")
        return terms[1] if terms and self._is_one(terms[0]) else self._one_plus(node, "negative")

    def ratio(self, node: Node) -> tuple[Node | None, Node] | None:
        """The numerator, which is None for 1, and the denominator. `a * (1 / b)` counts too."""
        if operands := self.operands(node, "reciprocal"):
            return None, operands[0]
        if operands := self.operands(node, "divide"):
            return None if self._is_one(operands[0]) else operands[0], operands[1]
        if (operands := self.operands(node, "multiply")) and (inverse := self.ratio(operands[1].base)):
            top, bottom = inverse
            if top is None and bottom.base is bottom and bottom.layout.squeezed() == operands[1].base.layout.squeezed():
                return operands[0], build.view(bottom, operands[1].layout)
        return None

    def summed(self, node: Node) -> Node | None:
        """`x`, given `sum(exp(x))`."""
        node = self.bare(node)
        return next(iter(self.operands(node.args[0], "exp")), None) if node.op is SUM else None

    def is_shifted(self, total: Node) -> bool:
        """Whether the exponents of a sum have had the maximum of the same elements subtracted."""
        exponents = self.summed(total)
        if exponents is None or not (terms := self.operands(exponents, "subtract")):
            return False
        found = level = [self.bare(terms[1].base)]
        for _ in range(_SHIFT_DEPTH):
            level = [self.bare(arg.base) for node in level for arg in node.args]
            found = found + level
        axes = folded_axes(self.bare(total))
        maxima = (node for node in found if node.op is MAX and folded_axes(node) == axes)
        return any(is_same(self.bare(node.args[0]), self.bare(terms[0])) for node in maxima)

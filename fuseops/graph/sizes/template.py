"""A graph for every size: its extents are formulas of a few numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fuseops.graph.node import Graph
from fuseops.graph.sizes import polynomials
from fuseops.graph.sizes.extent import Extent, replaced, simplest
from fuseops.graph.sizes.polynomials import Frozen


@dataclass(frozen=True)
class _Formula:
    """What a template has in place of an Extent. It belongs to no scope, and is no number."""

    terms: Frozen


class Template(NamedTuple):
    """The graph of a trace whose extents were symbols."""

    graph: Graph
    variables: tuple[int, ...]
    """Those of the trace's scope that it depends on. Their values are its *sizes*."""

    @classmethod
    def of(cls, graph: Graph) -> Template:
        used: set[int] = set()

        def formula(extent: Extent) -> object:
            if type(found := simplest(extent)) is not Extent:
                return found
            used.update(polynomials.variables(found.polynomial))
            return _Formula(polynomials.frozen(found.polynomial))

        return cls(replaced(graph, formula), tuple(sorted(used)))

    def at(self, sizes: Sequence[int]) -> Graph:
        """The graph for some sizes, which may be symbols in turn."""
        values = dict(zip(self.variables, sizes, strict=True))
        return replaced(self.graph, lambda formula: polynomials.evaluate(dict(formula.terms), values), _Formula)

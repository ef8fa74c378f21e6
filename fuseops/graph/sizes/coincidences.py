"""Guards the comparisons that a dict skips: those of a symbolic extent with a plain number, whose hash is another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from fuseops.graph.layout import Layout
from fuseops.graph.node import Graph, View
from fuseops.graph.sizes import polynomials
from fuseops.graph.sizes.extent import Extent


def compare_with_numbers(layouts: Iterable[Layout]) -> None:
    """Compare each symbolic extent, stride and offset with each plain one.

    Where the guards hold, two of these layouts or shapes are then one key only if they are at the present sizes.
    """
    layouts = list(layouts)
    roles: list[list[Any]] = [
        [extent for layout in layouts for extent in layout.shape],
        [stride for layout in layouts for stride in layout.strides],
        [layout.offset for layout in layouts],
    ]
    for numbers in roles:
        plain = {number for number in numbers if type(number) is not Extent}
        symbolic = {polynomials.frozen(x.polynomial): x for x in numbers if type(x) is Extent}
        for extent in symbolic.values():
            for number in plain:
                if extent == number:
                    break


def compare_views(graph: Graph) -> None:
    """The same, among the views of each array."""
    windows: dict[tuple[int, ...], list[Layout]] = defaultdict(list)
    for kind, operands, _, layout in graph.rows:
        if type(kind) is View:
            windows[operands].append(layout)
    for layouts in windows.values():
        compare_with_numbers(layouts)

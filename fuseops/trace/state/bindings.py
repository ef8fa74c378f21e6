"""The real array or number that each input of the graph stands for."""

from __future__ import annotations

import functools
import weakref

from fuseops.graph.node import Node
from fuseops.proxies.storage import Known


class Bindings:
    """Keeps each value for as long as its node is in use. No Python code runs when one dies, as in `WeakValues`."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Node], Known]] = {}

    def __setitem__(self, node: Node, real: Known) -> None:
        self._entries[id(node)] = weakref.ref(node, functools.partial(self._entries.pop, id(node))), real

    def __getitem__(self, node: Node) -> Known:
        return self._entries[id(node)][1]

    def get(self, node: Node) -> Known | None:
        """None for a node that is no input, or that stands in for a scan's carry or element."""
        entry = self._entries.get(id(node))
        return entry and entry[1]

"""The memory that an array and its views share, and what it is to hold once pending work is done."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from fuseops.graph.node import Form, Node
from fuseops.trace.backend import ArrayBackend
from fuseops.trace.replay.recorder import Source


def origin_of(backend: ArrayBackend, array: NDArray[Any], source: Source) -> Node:
    """The node of an array that exists. Its detail is the array and its name in a replay."""
    return Node(Form.ARRAY, (array, source), (), *backend.describe(array))


class Storage:
    """The memory of an array and of its views. `origin` is the array, once it exists, and `node` is what it is to hold.

    A `fresh` array is one that the call made, and that nothing else refers to.
    """

    __slots__ = ("__weakref__", "fresh", "node", "origin", "window")

    def __init__(self, node: Node, fresh: bool = True) -> None:
        self.node, self.fresh = node, fresh
        self.origin = node if node.form is Form.ARRAY else None
        self.window: Any = None

    def keep_geometry(self, backend: ArrayBackend) -> None:
        """Untraced code may change the array's shape, which the views that were taken before must not see."""
        self.window = backend.alias(self.array) if self.window is None else self.window

    @property
    def array(self) -> Any:
        return self.origin and self.origin.detail[0]

    @property
    def source(self) -> Source:
        return self.origin.detail[1] if self.origin else ""

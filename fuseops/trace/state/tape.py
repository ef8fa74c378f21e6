"""What a gradient needs beyond the graph: where computed arrays came from, and where it cannot follow.

A break replaces pending nodes by arrays. While a gradient is being taken, the tape remembers the nodes, and keeps a
copy of any array that they read before it changes.
"""

from __future__ import annotations

from fuseops.graph.node import Node
from fuseops.passes.dependence import History, Untraced, affected
from fuseops.proxies import trees
from fuseops.proxies.proxy import Lazy
from fuseops.proxies.storage import Storage


class Tape:
    """The history of the gradients that are being taken. It is true while there is one."""

    def __init__(self) -> None:
        self.history: History = {}
        self._users = 0
        self._open: list[Node] = []
        """What the functions that are running are being differentiated in."""
        self._known: dict[Node, bool] = {}
        self.kept: list[Lazy] = []
        """What untraced code could read or hand back: the arrays that it was given, and its own that were written."""
        self.leak: Untraced | None = None
        """A step that got differentiated values, and may have left what it made of them anywhere."""

    def __bool__(self) -> bool:
        return self._users > 0

    @property
    def is_nested(self) -> bool:
        """After a forward pass, whether a function that is being differentiated is still running."""
        return bool(self._open)

    def begin(self, leaves: list[Node]) -> None:
        """Start a forward pass, which is differentiated in `leaves`."""
        self._users += 1
        self._open += leaves
        self._known = dict.fromkeys(self._open, True)

    def end_forward(self, leaves: list[Node]) -> None:
        """Note that the innermost forward pass has returned."""
        del self._open[len(self._open) - len(leaves) :]
        self._known = dict.fromkeys(self._open, True)

    def end(self) -> None:
        """Note that a backward pass is done. After the last, the history is dropped."""
        self._users -= 1
        if not self._users:
            self.close()

    def close(self) -> None:
        self.history, self._known, self._users, self._open, self.kept, self.leak = {}, {}, 0, [], [], None

    def depends(self, node: Node) -> bool:
        """Whether a node depends on what a running function is differentiated in."""
        for _ in affected([node], self._known, self.history):
            pass
        return self._known[node]

    def has_met(self, node: Node) -> bool:
        """Whether it is known already if a node depends on what is differentiated."""
        return node in self._known

    def link(self, origin: Node, past: Node) -> None:
        """Note that an array holds what a node computed."""
        if self:
            self.history[origin] = past

    def keep(self, stored: object) -> None:
        """Note the arrays in a value that the function has stored outside, since it may read them back."""
        if self:
            self.kept += [part for part in trees.walk(stored) if type(part) is Lazy]

    def outside(self) -> list[Storage]:
        """The arrays that hold computed values and that the outside can reach."""
        return [each for each in dict.fromkeys(lazy.proxy_storage for lazy in self.kept) if each.node in self.history]

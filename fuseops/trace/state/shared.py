"""The lists, dicts and sets that a traced function has made and has handed to untraced code.

The function may go on to put proxies into them unseen, so they are swept before each later step of untraced code.
"""

from __future__ import annotations

import itertools
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

from fuseops.trace.python import kinds, trees
from fuseops.trace.python.identity import Identities

FIRST_ALLOWANCE, ALLOWANCE_PER_STEP = 100_000, 100
"""Items that may be swept. Sweeping everything before each step would take quadratic time."""
RECENT = 4
"""Once the allowance is spent, the last so many items of the last so many containers are swept instead."""


class Shared:
    """`convert` gives the real form of a leaf, which may be a proxy."""

    def __init__(self, convert: Callable[[Any], Any], identities: Identities) -> None:
        self._convert, self._identities = convert, identities
        self._containers: dict[int, Any] = {}
        self._recent: deque[Any] = deque(maxlen=RECENT)
        self._allowance, self._size = FIRST_ALLOWANCE, 0

    def __contains__(self, value: object) -> bool:
        return id(value) in self._containers

    def release(self, tree: Any) -> Any:
        """The real form of a tree. Its mutable containers stay who they are, and are shared from here on."""
        if type(tree) is tuple and kinds.NUMBERS.issuperset(map(type, tree)):
            return tree
        if type(tree) in trees.MUTABLE and not any(tree is each for each in self._recent):
            self._recent.append(tree)
        return self._released(tree)

    def _released(self, tree: Any) -> Any:
        if id(tree) in self._containers:
            return tree
        return self._convert(tree) if trees.children(tree) is None else self._swept(tree)

    def _swept(self, tree: Any) -> Any:
        for part in trees.walk(tree):
            self._size += 1
            if type(part) in trees.MUTABLE:
                self._containers[id(part)] = part
        return trees.substitute(tree, self._convert, True, self._convert, self._identities.originals_in(tree))

    def sweep(self, thoroughly: bool = False) -> None:
        """Replace the proxies that have been put into the containers since they were last swept."""
        if not self._containers:
            return
        self._allowance += ALLOWANCE_PER_STEP
        if thoroughly or self._allowance >= self._size:
            containers = self._containers
            alive = [containers[key] for key in containers if sys.getrefcount(containers[key]) > 2]
            self._containers, self._size = {}, 0
            self._swept(alive)
            del self._containers[id(alive)]
            self._allowance -= self._size
            return
        for container in self._recent:
            if type(container) in (list, dict):
                keys = container if type(container) is dict else range(len(container))
                for key in list(itertools.islice(reversed(keys), RECENT)):
                    container[key] = self._released(container[key])

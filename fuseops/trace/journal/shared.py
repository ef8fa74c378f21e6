"""The lists, dicts and sets that a traced function has made and has handed to untraced code.

The function may go on to put proxies into them unseen, so they are swept before each later step of untraced code.
"""

from __future__ import annotations

import functools
import itertools
import sys
import types
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from fuseops.proxies import classify, trees
from fuseops.proxies.proxy import PROXIES
from fuseops.trace.state.identity import Identities

FIRST_ALLOWANCE, ALLOWANCE_PER_STEP = 100_000, 100
"""Items that may be swept. Sweeping everything before each step would take quadratic time."""
RECENT = 4
"""Once the allowance is spent, the last so many items of the last so many containers are swept instead."""


class Shared:
    """The containers that both the traced function and the outside may hold."""

    def __init__(self, identities: Identities) -> None:
        self._identities = identities
        self._containers: dict[int, Any] = {}
        self._recent: deque[Any] = deque(maxlen=RECENT)
        self._allowance, self._size = FIRST_ALLOWANCE, 0

    def __contains__(self, value: object) -> bool:
        return id(value) in self._containers

    def release(self, tree: object) -> Any:
        """The real form of a tree. Its mutable containers stay who they are, and are shared from here on."""
        if type(tree) is tuple and classify.NUMBERS.issuperset(map(type, tree)):
            return tree
        if type(tree) in trees.MUTABLE and not any(tree is each for each in self._recent):
            self._recent.append(tree)
        return self._released(tree)

    def _released(self, tree: object) -> Any:
        if id(tree) in self._containers:
            return tree
        return _real(tree) if trees.children(tree) is None else self._swept(tree)

    def _swept(self, tree: object) -> Any:
        for part in trees.walk(tree):
            self._size += 1
            if type(part) in trees.MUTABLE:
                self._containers[id(part)] = part
        return trees.substitute(tree, _real, True, _real, self._identities.originals_in(tree))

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


def _real(value: Any) -> Any:
    """The real form of a leaf that the outside may keep.

    An iterator or a function that the traced code made may give proxies, so it is made to give their values.
    """
    if type(value) in PROXIES:
        return value.proxy_real()
    if type(value) in classify.NUMBERS or type(value) is np.ndarray:
        return value
    if isinstance(value, Iterator) and classify.package_of(type(value)) in ("builtins", "itertools"):
        return map(_all_released, value)
    if type(value) is types.FunctionType and hasattr(value.__globals__, "real"):
        return functools.wraps(value)(lambda *args, **kwargs: _all_released(value(*args, **kwargs)))
    return value


def _all_released(tree: object) -> Any:
    return trees.substitute(tree, _real, in_place=True, other=_real)

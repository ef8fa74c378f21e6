"""The memory that an array and its views share, and what it is to hold once pending work is done."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fuseops.graph.node import Node
from fuseops.scalar.op import ScalarOp

Source: TypeAlias = str
"""The name that holds a value in a replay, or "" if there will be no replay."""


class Known(NamedTuple):
    """A real value, and its name in a replay."""

    value: Any
    source: Source


@dataclass(frozen=True)
class PartView:
    """The step from a complex array to its `real` or its `imag`, among the views of a proxy."""

    op: ScalarOp

    def __call__(self, array: Any) -> Any:
        is_phantom = type(array) is np.ndarray and array.dtype.kind == "V"
        return array if is_phantom else getattr(array, self.op.name)


_UNKNOWN = Known(None, "")


class Storage:
    """The memory of an array and of its views. `node` is what it is to hold.

    Once the array exists it is `real`, and `origin` is its Input. A `fresh` array is one that the call made, and that
    nothing else refers to.
    """

    __slots__ = ("__weakref__", "fresh", "node", "origin", "real", "selections", "window")

    def __init__(self, node: Node, fresh: bool = True) -> None:
        self.node, self.fresh = node, fresh
        self.origin: Node | None = None
        self.real = _UNKNOWN
        self.window: Any = None
        """The array as it was shaped before untraced code got it. The views that were taken by then start from this."""
        self.selections: tuple[weakref.ref[Any], ...] = ()
        """If it is that of a complex `z[mask]`, that proxy and those of its parts. They are picked together."""

    def hold(self, origin: Node, real: Known) -> Storage:
        """Note that an array which exists holds the value."""
        self.node = self.origin = origin
        self.real = real
        return self

    @property
    def is_written(self) -> bool:
        """Whether the array exists, and has a write pending."""
        return self.origin not in (None, self.node)

    @property
    def array(self) -> Any:
        return self.real.value

    @property
    def source(self) -> Source:
        return self.real.source

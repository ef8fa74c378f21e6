"""Decides which of a function's numbers are compiled in, and which are passed to the kernels at run time."""

from __future__ import annotations

import contextlib
import typing
from collections.abc import Hashable, Iterator

import numpy as np

from fuseops.graph import build
from fuseops.graph.node import PARAMETER, POINT, Node
from fuseops.proxies.proxy import Number
from fuseops.proxies.storage import Known
from fuseops.scalar.complex.table import PAIR
from fuseops.scalar.value import DType, part_of
from fuseops.trace.replay.recorder import Recorder
from fuseops.trace.state.bindings import Bindings


class Parameters:
    """Makes the nodes of a trace's numbers.

    A number that Python computed is compiled in, unless it may differ between calls or between a loop's rounds.
    """

    def __init__(self, recorder: Recorder, bindings: Bindings) -> None:
        self._recorder, self._bindings = recorder, bindings
        self._nodes: dict[Hashable, Node] = {}
        self._computed: set[float] = set()
        """The numbers that Python has computed and that are compiled in."""
        self._held: list[complex] = []
        """The complex numbers whose ids are in keys."""
        self._varies = False
        self.literals: set[int] = set()
        """The ids of the constants in the code that has been traced."""
        self.sizes: dict[tuple[str, int], Number] = {}
        """The numbers that follow from shapes, by their roles and values."""

    def note_variation(self) -> None:
        """The function has seen a real number or size, so what it computes may differ on the next call."""
        self._varies = True

    @contextlib.contextmanager
    def unseen(self) -> Iterator[None]:
        """Around a pass, whose looking at sizes tells the function nothing."""
        outer = self._varies
        try:
            yield
        finally:
            self._varies = outer

    def node(self, value: Number | float, dtype: DType, is_own_work: bool, is_in_loop: bool) -> Node:
        """A Const or a Parameter."""
        if type(value) is Number:
            number, source = value.proxy_value, value.proxy_source
        elif type(value) in (bool, np.bool_) or is_own_work or id(value) in self.literals:
            return build.constant(value, dtype)
        elif not self._varies and (value in self._computed or not is_in_loop):
            self._computed.add(typing.cast(float, value))
            return build.constant(value, dtype)
        else:
            number, source = value, self._recorder.constant(value)
        if dtype.kind == "c":
            return self._complex(value, Known(number, source), dtype)
        return self._parameter(value, Known(number, source), dtype)

    def _complex(self, value: object, real: Known, dtype: DType) -> Node:
        """A parameter holds one word, so each part has its own."""
        if not np.iscomplexobj(real.value):
            return build.cast(self._parameter(value, real, part_of(dtype)), dtype)
        if (key := (real.source, id(real.value), dtype)) not in self._nodes:
            parts = [Known(getattr(real.value, x), self._recorder.attribute(real.source, x)) for x in ("real", "imag")]
            nodes = [self._parameter(None, part, part_of(dtype)) for part in parts]
            self._nodes[key] = build.apply(PAIR, nodes, dtype, POINT)
            self._held.append(real.value)
        return self._nodes[key]

    def _parameter(self, value: object, real: Known, dtype: DType) -> Node:
        number, source = real
        key: Hashable = (source, id(number), dtype)
        if type(value) is int:  # only the small ones that are equal are one object
            key = value, dtype
        elif any(value is size for size in self.sizes.values()):
            key = "size", id(value), dtype
        if key not in self._nodes:
            if dtype.kind in "iu":
                np.array(number, dtype)  # raises if it does not fit
            self._nodes[key] = Node(PARAMETER, (), dtype, POINT)
            self._bindings[self._nodes[key]] = Known(number, source)
        return self._nodes[key]

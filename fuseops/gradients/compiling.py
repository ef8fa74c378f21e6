"""Hands the cases of a `vmap` that need their values to the loop compiler."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fuseops.gradients.forms import Form, flattened
from fuseops.proxies import classify, trees
from fuseops.proxies.proxy import Lazy
from fuseops.trace.replay import errstate
from fuseops.trace.tracer import Tracer


def is_of(form: Form, kinds: tuple[type, ...]) -> bool:
    """Whether a tree has no other containers than these."""
    return form.kind is None or (form.kind in kinds and all(is_of(part, kinds) for part in form.parts.values()))


class CompiledCases:
    """One call of a batch. `arguments` gives the function's, with some values in place of the arrays."""

    def __init__(
        self,
        tracer: Tracer,
        function: object,
        arrays: Sequence[tuple[Any, int]],
        arguments: Callable[[Sequence[Any]], list[Any]],
    ) -> None:
        self._tracer, self._function, self._arrays, self._arguments = tracer, function, arrays, arguments
        self.done: list[Any] = []
        """The first case's result, once that has run."""
        self.refusal = ""
        """Why the function does not compile, if that has been tried."""

    def run(self) -> tuple[Form, list[Any]] | None:
        """The form of the result, and a stack for each leaf. None if Python has to run the cases that are not done."""
        from fuseops.loops import cases  # a program with no loops need not load their compiler

        tracer = self._tracer
        if tracer.tape or tracer.step or errstate.is_checked() or not tracer.backend.runs_loops:
            return None
        if not all(type(x) is Lazy and x.shape[axis] for x, axis in self._arrays):
            return None
        values = [tracer.call(np.moveaxis, (x, axis, 0)) if axis else x for x, axis in self._arrays]
        marks = [_Stack(index) for index in range(len(values))]
        args = _numbered(tuple(self._arguments(marks)), values)
        loop = cases.Cases(tracer, self._function, args, values, range(len(marks)))
        try:
            self.done.append(loop.first())
            form, firsts = flattened(self.done[0])
            if not (firsts and is_of(form, (tuple, list)) and all(map(_is_numeric, firsts))):
                raise cases.NotCompiled("its result is not made of arrays and numbers alone")
            return form, loop.rest(_skeleton(form, itertools.count()), firsts, values[0].shape[0])
        except cases.NotCompiled as why:
            self.refusal = re.sub(r" \(line \d+\)$", "", str(why))  # such a line is ours
            return None


class _Stack(int):
    """Stands for a case's element of the array with this number."""


def _numbered(tree: Any, values: list[Any]) -> Any:
    """Nested tuples of places in `values`, to which all that the cases share is added."""
    if type(tree) is _Stack:
        return int(tree)
    if type(tree) is tuple:
        return tuple(_numbered(each, values) for each in tree)
    values.append(tree)
    return len(values) - 1


def _skeleton(form: Form, numbers: Iterator[int]) -> Any:
    return tuple(_skeleton(part, numbers) for part in form.parts.values()) if form.kind else next(numbers)


def _is_numeric(leaf: object) -> bool:
    return type(trees.specimen(leaf)) in (np.ndarray, bool, np.bool_, *classify.NUMBERS)

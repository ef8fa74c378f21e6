"""What runs in a worker: the steps of one group, on one chunk, as a fused function."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fuseops.cpu.runtime.threads import get_num_threads, set_num_threads
from fuseops.proxies import classify, trees
from fuseops.proxies.operators import Function
from fuseops.trace.inlining import Inlined
from fuseops.trace.tracer import Tracer

RECIPES = 256
"""Fused functions that a worker keeps. One that is dropped is traced again, and finds its kernels compiled."""


class Options(NamedTuple):
    """How a recipe is fused. `fuse` is the class of fused functions, which this package cannot import."""

    fuse: Function
    target: str
    strict: bool


class ChunkCall(NamedTuple):
    function: Function
    operands: tuple[int, ...]  # positions among the recipe's inputs, which the results of its steps follow
    keywords: dict[str, Any]


@dataclass(frozen=True)
class Recipe(Inlined):
    """The functions that Dask would apply to a chunk, one after another. Copies that were pickled compare equal."""

    token: str
    steps: tuple[ChunkCall, ...] = field(compare=False, repr=False)

    def __call__(self, *inputs: Any) -> Any:
        values = dict(enumerate(inputs))
        last_uses = {operand: number for number, step in enumerate(self.steps) for operand in step.operands}
        for number, (function, operands, keywords) in enumerate(self.steps):
            result = values[len(inputs) + number] = function(*[values[operand] for operand in operands], **keywords)
            for spent in {operand for operand in operands if last_uses[operand] == number}:
                del values[spent]
        return result

    def traced(self, tracer: Tracer, proxy: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The steps read only their operands, so they take proxies as they are. A mean's count is a real array."""

        def traced_copy(leaf: Any) -> Any:
            return (
                tracer.constant_array(leaf).copy() if type(leaf) is np.ndarray and not tracer.phase.is_eager else leaf
            )

        return trees.substitute(self(*args), lambda proxy: proxy, other=traced_copy)


@dataclass(frozen=True)
class FusedTask:
    recipe: Recipe
    options: Options

    def __call__(self, *inputs: Any) -> Any:
        """Dask's functions look at a chunk's type, so a masked or a sparse one must reach them as it is."""
        is_plain = all(type(x) is np.ndarray or classify.is_inert(x) for x in inputs)
        with _threads.given_to_dask():
            return (_fuse(self.recipe, self.options) if is_plain else self.recipe)(*inputs)


@functools.lru_cache(maxsize=RECIPES)
def _fuse(recipe: Recipe, options: Options) -> Function:
    """A task has the key of Dask's own, so it must give the same value, and takes no stable rewrite."""
    return options.fuse(recipe, options.target, options.strict, stabilize=False)


class _Threads:
    """Dask has a thread or a process for each core already. While any of its tasks runs, a kernel uses no others."""

    def __init__(self) -> None:
        self._lock, self._tasks, self._limit = threading.Lock(), 0, 1
        if hasattr(os, "register_at_fork"):  # a child that inherited the lock from another thread would hang on it
            release = self._lock.release
            os.register_at_fork(before=self._lock.acquire, after_in_parent=release, after_in_child=release)

    @contextlib.contextmanager
    def given_to_dask(self) -> Iterator[None]:
        with self._lock:
            if not self._tasks:
                self._limit = get_num_threads()
                set_num_threads(1)
            self._tasks += 1
        try:
            yield
        finally:
            with self._lock:
                self._tasks -= 1
                if not self._tasks and get_num_threads() == 1:
                    set_num_threads(self._limit)


_threads = _Threads()

"""Shares a library call among threads, in pieces of its stack. The library must release the GIL."""

from __future__ import annotations

import collections
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fuseops.cpu.runtime.threads import get_num_threads
from fuseops.graph.primitives.primitive import Array, Routine, Stacked

MIN_ELEMENTS = 1024
"""In the first operand. Fewer are never worth a thread."""
MAX_CORE = 64 * 64
"""The most elements in each matrix. LAPACK has threads of its own for larger ones."""
FIRST_SHARE = 32
"""The call is timed on one part in so many, since its cost depends on the values. No result depends on the timing."""
SECONDS_PER_THREAD = 250e-6
"""Starting and joining one takes about a third of this."""
PIECES_PER_THREAD = 4
"""So that they finish together, even if some pieces take longer."""


def spread(primitive: Stacked, routine: Routine) -> Routine:
    """The routine, which runs on several threads if that pays."""

    def run(*arrays: Array) -> None:
        stack = arrays[0].shape[: arrays[0].ndim - primitive.core]
        count = max(stack, default=1)
        if arrays[0].size < MIN_ELEMENTS or count == 1 or arrays[0][(0,) * len(stack)].size > MAX_CORE:
            routine(*arrays)
            return
        before, first = (slice(None),) * stack.index(count), -(-count // FIRST_SHARE)

        def piece(start: int, stop: int) -> None:
            routine(*[each[(*before, slice(start, stop))] for each in arrays])

        began = time.perf_counter()
        piece(0, first)
        left = (time.perf_counter() - began) * (count - first) / first
        threads = min(get_num_threads(), int(left / SECONDS_PER_THREAD), count - first)
        if threads < 2 or not primitive.suits_any_thread():
            return piece(first, count)
        parts = min(threads * PIECES_PER_THREAD, count - first)
        cuts = (first + (count - first) * n // parts for n in range(parts + 1))
        pieces = collections.deque([*itertools.pairwise(cuts), *[None] * threads])  # a shared iterator needs the GIL

        @np.errstate(all="ignore")
        def work() -> None:
            while ends := pieces.popleft():
                piece(*ends)

        with ThreadPoolExecutor(threads - 1) as pool:
            helpers = [pool.submit(work) for _ in range(threads - 1)]
            work()
        for helper in helpers:
            helper.result()

    return run

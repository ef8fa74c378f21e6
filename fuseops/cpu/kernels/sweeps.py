"""The passes along a band that the softmax kernels and their backward passes share."""

from __future__ import annotations

from typing import Any, TypeAlias

from fuseops.codegen.njit import Helper
from fuseops.codegen.operands import Spans
from fuseops.cpu.kernels.vectors import (
    as_words,
    can_align,
    gather,
    head,
    length,
    load,
    maximum,
    minimum,
    prefetch,
    step,
    store,
    stream,
    tail,
    where,
)
from fuseops.cpu.schedule.tuning import ALIGNED_ROW

Lanes: TypeAlias = Any
"""A Vector or a statistic as Numba code sees it, with arithmetic operators."""


@Helper
def add_block(total: Lanes, error: Lanes, block: Lanes) -> tuple[Lanes, Lanes]:
    """Kahan's step. An infinite total has no error."""
    term = block - error
    new = total + term
    error = (new - total) - term
    return new, where(error - error == 0, error, 0)


@Helper
def label_columns(labels: Spans, columns: int) -> tuple[Lanes, Lanes]:
    """Each row's label, moved into range so that it is safe as an address, and whether it was in range already."""
    given = as_words(gather(labels, 0))
    clamped = minimum(maximum(given, 0), columns - 1)
    return clamped, clamped == given


@Helper
def prefetch_ends(out: Spans) -> None:
    """Ask for each row's partial cache lines. They cannot be streamed, and a miss would hold up the stores that can."""
    prefetch(out, 0, 0)
    prefetch(out, length(out) - 1, 0)


@Helper
def store_rows(out: Spans, streams: bool, formula: Helper, a: Spans, b: Spans, p: Lanes, q: Lanes) -> None:
    """Store `formula(a, b, p, q)` for each vector of `a` and `b`. A long row's stores are aligned."""
    end, stride, streams = length(out), step(out), streams and can_align(out)
    if streams or (end >= ALIGNED_ROW and can_align(out)):
        store(head(out, out), 0, formula(load(a, 0, 0), load(b, 0, 0), p, q))
        out, a, b = tail(out, out), tail(a, out), tail(b, out)
    if streams:
        for j in range(0, end, stride):
            stream(out, j, formula(load(a, j, 0), load(b, j, 0), p, q))
    else:
        for j in range(0, end, stride):
            store(out, j, formula(load(a, j, 0), load(b, j, 0), p, q))

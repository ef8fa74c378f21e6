"""Calls the inner loop of NumPy's Fourier transforms, which needs no GIL."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.fft import _pocketfft_umath as pocketfft  # type: ignore[attr-defined]

from fuseops.codegen.code import Code
from fuseops.cpu.runtime.records import Word, on_stack
from fuseops.graph.primitives.fourier import Norm
from fuseops.scalar.math.primitives import sqrt
from fuseops.scalar.value import BOOL, Value

_UNWRITTEN = 0x7FF0F077_7F8F0F77
"""A signalling NaN in its low half, and as a whole. The loop leaves its output as it was if it runs out of memory."""


class Signals(NamedTuple):
    start: Word
    point_step: Word
    signal_step: Word
    points: Word


def ufunc_of(name: str, length: int) -> np.ufunc:
    return getattr(pocketfft, f"rfft_n_{'odd' if length % 2 else 'even'}" if name == "rfft" else name)


def factor_of(norm: Norm, length: Value) -> Value:
    """That of a forward transform."""
    return length.constant(1) if norm == "backward" else 1 / (sqrt(length) if norm == "ortho" else length)


def transform(
    code: Code, loop: tuple[Word, Word], factor: Value, count: Value, source: Signals, target: Signals, failed: Word
) -> None:
    """Transform some signals with a loop and its data. If that runs out of memory, the bool at `failed` is set."""
    code.store(factor_at := code.stack(8), 0, factor)
    size, last = factor.dtype.itemsize, (count - 1) * target.signal_step + (target.points - 1) * target.point_step
    code.store(target.start, last, unwritten := code.constant(_UNWRITTEN % (1 << 8 * size), f"i{size}"))
    extents = on_stack(code, (count, source.points, target.points))
    steps = on_stack(code, (source.signal_step, 0, target.signal_step, source.point_step, target.point_step))
    code.invoke(loop[0], on_stack(code, (source.start, factor_at, target.start)), extents, steps, loop[1])
    with code.when(code.load(target.start, last, unwritten.dtype) == unwritten, likely=False):
        code.store(failed, 0, code.constant(True, BOOL))

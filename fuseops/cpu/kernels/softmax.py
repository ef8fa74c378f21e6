"""Row softmax, log-softmax, the negative log-likelihood and its gradient, which are all one loop with three sweeps.

The first sweep finds the maxima. The second sums the exponentials, and meanwhile prefetches the next band, so that
memory and arithmetic overlap. The third, if there is a result for each element, scales what the second has kept.
A loss alone takes one online pass, whose sweeps alternate on each piece of the row while that is in the cache.
"""

from __future__ import annotations

from math import inf, nan
from typing import Literal, NamedTuple

import numpy as np

from fuseops.codegen import jit, llvm, njit
from fuseops.codegen.code import WORD
from fuseops.codegen.njit import Helper
from fuseops.codegen.operands import Spans
from fuseops.cpu.kernels.sweeps import Lanes, add_block, label_columns, prefetch_ends, store_rows
from fuseops.cpu.kernels.vectors import (
    LONG_ROW_BYTES,
    WAYS,
    any_row,
    band,
    band_bytes,
    exp,
    first_columns,
    full,
    gather,
    height,
    length,
    load,
    log,
    maximum,
    prefetch,
    row_max,
    row_min,
    row_starts,
    row_sum,
    scatter,
    scratch_band,
    spread,
    step,
    store,
    times,
    where,
    zeros,
)
from fuseops.cpu.schedule.tuning import BLOCK_STEPS
from fuseops.scalar.value import DType

PIECE_BYTES = 16 << 10
"""What the online pass takes at once. It is at least `LONG_ROW_BYTES`, so a short row is one piece."""
SCRATCH_ROW_BYTES = 4 << 10
"""Up to this length a band waits between sweeps in aligned scratch, which fits in the first-level cache beside it."""
RISE = 1.0
"""How far a piece's maximum must pass the running one to replace it. The total then shrinks, and so do its errors."""

Logits = tuple[Spans, Spans, bool]
"""A band of `x`, that of the bias, and whether there is a bias."""


Result = Literal["probabilities", "logarithms", "limits", "gradient"]
"""What is stored for each element. "limits" are logarithms that are -inf beside an infinite logit, as SciPy's are.

The gradient is that of the loss, times each row's `dloss`.
"""


class Softmax(NamedTuple):
    """What one kernel computes from the rows of `x + bias`, which have at least one column and fewer than 2**30."""

    dtype: DType
    result: Result | None
    labels: DType | None = None
    """With labels it stores what each row's loss follows from: `log(total) - (picked - top)`."""
    has_bias: bool = False
    argmax: DType | None = None

    @property
    def operands(self) -> list[str]:
        """What the kernel's cursors point to, in order. `out` may be `x`, unless the kernel streams."""
        has_loss, is_gradient = self.labels is not None, self.result == "gradient"
        inputs = {"x": True, "bias": self.has_bias, "labels": has_loss, "dloss": is_gradient}
        statistics = {"top": has_loss, "total": has_loss, "picked": has_loss, "argmax": self.argmax is not None}
        return [name for name, is_used in (inputs | {"out": self.result is not None} | statistics).items() if is_used]

    def compile(self) -> llvm.Function:
        return _compile(self)

    def scratch_bytes(self, columns: int) -> int:
        size = columns * self.dtype.itemsize
        return (size + 63 & -64) * (1 if size > LONG_ROW_BYTES else WAYS) if self.result else 0


@Helper
def _logits(z: Logits, j: int) -> Lanes:
    x, bias, has_bias = z
    return load(x, j, -inf) + load(bias, j, 0) if has_bias else load(x, j, -inf)


@Helper
def _maxima(z: Logits, start: int, stop: int, lowest: float) -> Lanes:
    """They may pass over NaN, which reaches the total anyway."""
    x = z[0]
    top = full(x, lowest)
    for j in range(start, stop, step(x)):
        top = maximum(_logits(z, j), top)
    return row_max(x, top)


@Helper
def _exact_maxima(z: Logits, top: Lanes, lowest: float) -> Lanes:
    """`top`, from `_maxima`. If it is extreme, the total cannot tell whether a row has a NaN, so that is looked for."""
    x = z[0]
    if not any_row((top <= lowest) | (top == inf)):
        return top
    nans = full(x, 0)
    for j in range(0, length(x), step(x)):
        logits = _logits(z, j)
        nans = where(logits != logits, logits, nans)
    return _maxima(z, 0, length(x), -inf) + row_sum(x, nans)


@Helper
def _argmax(z: Logits) -> tuple[Lanes, Lanes]:
    """The maxima, and the column of each row's first NaN or else of its first maximum."""
    x = z[0]
    top, ramp, nowhere = full(x, -inf), first_columns(x), length(x)
    columns = ramp
    for j in range(0, length(x), step(x)):
        logits = _logits(z, j)
        stays = (logits <= top) | (top != top)
        top, columns = where(stays, top, logits), where(stays, columns, ramp + j)
    tops, first_nan = row_max(x, top), row_min(x, where(top != top, columns, nowhere))
    return tops, where(first_nan < nowhere, first_nan, row_min(x, where(top == spread(tops), columns, nowhere)))


@Helper
def _scaled(exps: Lanes, _: Lanes, inverse: Lanes, dloss: Lanes) -> Lanes:
    return exps * inverse


@Helper
def _lowered(shifted: Lanes, _: Lanes, logarithm: Lanes, dloss: Lanes) -> Lanes:
    return shifted - logarithm


@Helper
def _weighted(exps: Lanes, _: Lanes, inverse: Lanes, dloss: Lanes) -> Lanes:
    return times(exps * inverse, dloss)


@jit.once
def _compile(spec: Softmax) -> llvm.Function:
    """The kernel, which takes a tile as the generated ones do. Its rows must be contiguous."""
    X, BIAS, LABELS, DLOSS, OUT, TOP, TOTAL, PICKED, ARGMAX = (
        spec.operands.index(name) if name in spec.operands else 0
        for name in ("x", "bias", "labels", "dloss", "out", "top", "total", "picked", "argmax")
    )
    like, label_like, index_like = ((dtype or WORD).type(0) for dtype in (spec.dtype, spec.labels, spec.argmax))
    has_bias, has_loss, has_argmax = spec.has_bias, spec.labels is not None, spec.argmax is not None
    is_online, is_gradient, has_limits = (spec.result == each for each in (None, "gradient", "limits"))
    is_log, needs_peak = has_limits or spec.result == "logarithms", has_loss or has_limits
    formula = _lowered if is_log else _weighted if is_gradient else _scaled
    lowest = np.finfo(spec.dtype).min  # -inf would make NaN of a masked piece
    piece, small = PIECE_BYTES // spec.dtype.itemsize, SCRATCH_ROW_BYTES // spec.dtype.itemsize

    def kernel(cursors: int, all_rows: int, columns: int, streams: int, scratch: int) -> int:
        for first in range(0, all_rows, height(columns, like)):
            rows = min(all_rows - first, height(columns, like))
            x, out = band(cursors, X, first, rows, columns, like), band(cursors, OUT, first, rows, columns, like)
            z = x, band(cursors, BIAS, first, rows, columns, like), has_bias
            kept = scratch_band(scratch, rows, columns, like) if streams or columns <= small else out
            ahead = PIECE_BYTES if is_online and columns > piece else band_bytes(cursors, X, rows)
            if streams:
                prefetch_ends(out)
            if has_loss:
                label, is_class = label_columns(row_starts(cursors, LABELS, first, rows, label_like), columns)
                picked = gather(row_starts(cursors, X, first, rows, like), label)
                if has_bias:
                    picked += gather(row_starts(cursors, BIAS, first, rows, like), label)

            if has_argmax:
                top, best = _argmax(z)
                scatter(row_starts(cursors, ARGMAX, first, rows, index_like), 0, best)
            else:
                top = _maxima(z, 0, min(piece, columns) if is_online else columns, lowest)
            peak = _exact_maxima(z, top, lowest) if needs_peak and not is_online else top  # before `x` is overwritten

            total = error = zeros(x)
            shift = spread(top)
            for start in range(0, columns, BLOCK_STEPS * step(x)):
                if is_online and start and start % piece == 0:
                    found = _maxima(z, start, min(start + piece, columns), lowest)
                    raised = where(found - top > RISE, found, top)
                    decay, peak = exp(top - raised), maximum(found, peak)
                    top, shift, total, error = raised, spread(raised), total * decay, error * decay
                block = full(x, 0)
                for j in range(start, min(start + BLOCK_STEPS * step(x), columns), step(x)):
                    prefetch(x, j, ahead)
                    shifted = _logits(z, j) - shift
                    exps = exp(shifted)
                    block += exps
                    if not is_online:
                        store(kept, j, shifted if is_log else exps)
                sums = row_sum(x, block)
                total, error = add_block(total, error, sums) if start else (sums, error)

            if is_online:
                if columns > piece:
                    total = total * exp(top - peak)
                    total = where((total > 0) & (total < 1), 1, total)  # the peak's own term, whatever the rounding
                peak = _exact_maxima(z, peak, lowest)
            if needs_peak:
                peak = where((peak - peak == 0) & (total != total), nan, peak)
            if has_loss:
                scatter(row_starts(cursors, TOP, first, rows, like), 0, peak)
                scatter(row_starts(cursors, TOTAL, first, rows, like), 0, where(total > 0, total, nan))
                scatter(row_starts(cursors, PICKED, first, rows, like), 0, where(is_class, picked + 0, 0))
            if not is_online:
                logarithm, inverse = where(peak == inf, 0, log(total)) if has_limits else log(total), 1 / total
                dloss = gather(row_starts(cursors, DLOSS, first, rows, like), 0) if is_gradient else inverse
                store_rows(out, streams, formula, kept, kept, spread(logarithm if is_log else inverse), spread(dloss))
                if is_gradient:
                    own = exp(picked - top) * inverse
                    own = times(where(is_class, own - 1, own), dloss)
                    scatter(row_starts(cursors, OUT, first, rows, like), label, own)
        return 0

    return njit.compile_python(kernel, [WORD] * 5, WORD)

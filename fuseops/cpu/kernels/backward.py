"""The gradients of the logits, from the probabilities that a forward pass has stored.

Each kernel takes a tile as the generated ones do. `out` may be an input, unless the kernel streams.
"""

from __future__ import annotations

from typing import NamedTuple

from fuseops.codegen import jit, llvm, njit
from fuseops.codegen.code import WORD
from fuseops.codegen.njit import Helper
from fuseops.cpu.kernels.sweeps import Lanes, add_block, label_columns, prefetch_ends, store_rows
from fuseops.cpu.kernels.vectors import (
    band,
    full,
    gather,
    height,
    load,
    row_starts,
    row_sum,
    scatter,
    spread,
    step,
    times,
    where,
    zeros,
)
from fuseops.cpu.schedule.tuning import BLOCK_STEPS
from fuseops.scalar.value import DType


class SoftmaxBackward(NamedTuple):
    """The kernel for `p * (dy - sum(dy * p))`."""

    dtype: DType

    @property
    def operands(self) -> list[str]:
        return ["dy", "p", "out"]

    def scratch_bytes(self, columns: int) -> int:
        return 0

    def compile(self) -> llvm.Function:
        return _compile_softmax_backward(self.dtype)


class NllBackward(NamedTuple):
    """The kernel for `dloss * (p - is_label)`."""

    dtype: DType
    labels: DType

    @property
    def operands(self) -> list[str]:
        return ["p", "labels", "dloss", "out"]

    def scratch_bytes(self, columns: int) -> int:
        return 0

    def compile(self) -> llvm.Function:
        return _compile_nll_backward(self.dtype, self.labels)


@Helper
def _centred(dy: Lanes, probabilities: Lanes, mean: Lanes, _: Lanes) -> Lanes:
    return times(probabilities, dy - mean)


@Helper
def _weighted(probabilities: Lanes, _: Lanes, dloss: Lanes, __: Lanes) -> Lanes:
    return times(probabilities, dloss)


@jit.once
def _compile_softmax_backward(dtype: DType) -> llvm.Function:
    DY, P, OUT = range(3)
    like = dtype.type(0)

    def kernel(cursors: int, all_rows: int, columns: int, streams: int, scratch: int) -> int:
        for first in range(0, all_rows, height(columns, like)):
            rows = min(all_rows - first, height(columns, like))
            dy, p = band(cursors, DY, first, rows, columns, like), band(cursors, P, first, rows, columns, like)
            out = band(cursors, OUT, first, rows, columns, like)
            if streams:
                prefetch_ends(out)
            total = error = zeros(p)
            for start in range(0, columns, BLOCK_STEPS * step(p)):
                block = full(p, 0)
                for j in range(start, min(start + BLOCK_STEPS * step(p), columns), step(p)):
                    block += times(load(dy, j, 0), load(p, j, 0))
                sums = row_sum(p, block)
                total, error = add_block(total, error, sums) if start else (sums, error)
            store_rows(out, streams, _centred, dy, p, spread(total), spread(total))
        return 0

    return njit.compile_python(kernel, [WORD] * 5, WORD)


@jit.once
def _compile_nll_backward(dtype: DType, labels: DType) -> llvm.Function:
    P, LABELS, DLOSS, OUT = range(4)
    like, label_like = dtype.type(0), labels.type(0)

    def kernel(cursors: int, all_rows: int, columns: int, streams: int, scratch: int) -> int:
        for first in range(0, all_rows, height(columns, like)):
            rows = min(all_rows - first, height(columns, like))
            p, out = band(cursors, P, first, rows, columns, like), band(cursors, OUT, first, rows, columns, like)
            if streams:
                prefetch_ends(band(cursors, OUT, first + rows, rows, columns, like))
            dloss = gather(row_starts(cursors, DLOSS, first, rows, like), 0)
            label, is_class = label_columns(row_starts(cursors, LABELS, first, rows, label_like), columns)
            picked = gather(row_starts(cursors, P, first, rows, like), label)
            store_rows(out, streams, _weighted, p, p, spread(dloss), spread(dloss))
            scatter(
                row_starts(cursors, OUT, first, rows, like), label, times(where(is_class, picked - 1, picked), dloss)
            )
        return 0

    return njit.compile_python(kernel, [WORD] * 5, WORD)

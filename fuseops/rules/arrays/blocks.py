"""The rule for `np.block`."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuseops.builder.arguments import coerced
from fuseops.builder.builder import Builder
from fuseops.builder.refusals import real_or_complex
from fuseops.proxies import trees
from fuseops.rules.registry import rule_for

_MOST_CONCATENATED = 2 * 512 * 512
"""Beyond this many elements, times the depth of the lists, NumPy fills one array, which may have another order."""


@rule_for(np.block, dtypes=real_or_complex)
def _block(builder: Builder, arrays: Any) -> Any:
    blocks: list[Any] = []
    depths: set[int] = set()

    def opened(item: Any, depth: int) -> Any:
        if (kind := type(trees.specimen(item))) is list and len(item):
            return [opened(each, depth + 1) for each in item]
        if kind is list or issubclass(kind, tuple):
            raise ValueError("a block is a tuple or an empty list")
        depths.add(depth)
        blocks.append(coerced(builder, item))
        return blocks[-1]

    def joined(item: Any, depth: int) -> Any:
        if not depth:
            return item[(*[None] * (rank - item.ndim), ...)].astype(dtype if is_large else item.dtype, copy=False)
        return np.concatenate([joined(each, depth - 1) for each in item], -depth)

    tree = opened(arrays, 0)
    (depth,) = depths
    rank, dtype = max(depth, *(x.ndim for x in blocks)), np.result_type(*(x.dtype for x in blocks))
    is_large = depth * sum(x.size for x in blocks) > _MOST_CONCATENATED
    whole = joined(tree, depth)
    if not is_large:
        return whole if depth else whole.copy()
    is_fortran = all(x.T.proxy_layout.is_contiguous(x.itemsize) for x in blocks)
    is_c = all(x.proxy_layout.is_contiguous(x.itemsize) for x in blocks)
    return whole.astype(dtype, "F" if is_fortran and not is_c else "C", copy=False)

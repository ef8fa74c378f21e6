"""What fuseops keeps between calls."""

from __future__ import annotations

from typing import NamedTuple

from fuseops import targets
from fuseops.cpu import buffers, jit


class CacheInfo(NamedTuple):
    compiled: int
    loaded: int
    pooled_bytes: int


def cache_info() -> CacheInfo:
    """How many kernels this process has compiled and has read from disk, and the memory that awaits reuse.

    There is no disk cache at present, so `loaded` is 0.
    """
    return CacheInfo(jit.counts.compiled, 0, buffers.pooled_bytes())


def clear_cache() -> None:
    """Free the memory that awaits reuse, and the shared plans. Compiled kernels stay, as Numba cannot unload them."""
    targets.compile_graph.cache_clear()
    buffers.empty_pool()

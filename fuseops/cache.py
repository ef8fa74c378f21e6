"""What fuseops keeps between calls."""

from __future__ import annotations

from typing import NamedTuple

from fuseops import targets
from fuseops.codegen import disk, jit
from fuseops.cpu.runtime import buffers


class CacheInfo(NamedTuple):
    """What `cache_info` returns."""

    compiled: int
    loaded: int
    pooled_bytes: int


def cache_info() -> CacheInfo:
    """How many kernels this process has compiled and has read from disk, and the memory that awaits reuse."""
    return CacheInfo(jit.counts.compiled, jit.counts.loaded, buffers.POOL.size)


def clear_cache() -> None:
    """Empty the disk cache, and free the shared plans and the memory that awaits reuse. Loaded kernels stay."""
    disk.clear()
    targets.compile_graph.cache_clear()
    buffers.empty_pool()

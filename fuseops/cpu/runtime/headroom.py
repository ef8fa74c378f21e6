"""Measures the memory that the process uses, and how much more it could get."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fuseops import faults
from fuseops.cpu.runtime import cgroups

_GROUP_FILES = {
    cgroups.UNIFIED: ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}
"""For each controller: the files of the limit and of the use, and the prefix in `memory.stat` that counts subgroups."""
_NO_LIMIT = 1 << 62
"""cgroup v1 gives a number above this for no limit."""


class Usage(NamedTuple):
    """Bytes that are resident, and that could still be allocated."""

    resident: int
    headroom: int


def measure() -> Usage:
    """The headroom is the least that free memory, the resource limits and the control groups leave."""
    import psutil

    process = psutil.Process()
    own, rooms = process.memory_info(), [psutil.virtual_memory().available, *in_groups(Path("/"))]
    if hasattr(process, "rlimit"):
        for resource, used in ((psutil.RLIMIT_AS, own.vms), (psutil.RLIMIT_DATA, own.data)):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                rooms.append(limit - used)
    return Usage(own.rss, max(0, min(rooms)))


def in_groups(root: Path) -> Iterator[int]:
    """What each control group with a limit has left. Cached files count as free, since the kernel would drop them."""
    for controller, folder, limit in _limits(root):
        _, usage_file, prefix = _GROUP_FILES[controller]
        with faults.suppress(OSError):
            counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
            cached = sum(int(counts.get(f"{prefix}{age}_file", 0)) for age in ("active", "inactive"))
            yield limit - int((folder / usage_file).read_text()) + cached


@functools.cache
def _limits(root: Path) -> list[tuple[str, Path, int]]:
    """The controller, folder and limit of each group that has one. Finding them takes longer than all the rest."""
    found = []
    for controller, folder in cgroups.folders(root, "memory"):
        with faults.suppress(OSError):
            limit = (folder / _GROUP_FILES[controller][0]).read_text().strip()
            if limit.isdecimal() and int(limit) < _NO_LIMIT:
                found.append((controller, folder, int(limit)))
    return found

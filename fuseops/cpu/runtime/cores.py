"""How many threads a process gets by default."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

from fuseops.cpu.runtime import cgroups
from fuseops.cpu.schedule.tuning import MAX_THREADS

_QUOTA_FILES = {cgroups.UNIFIED: ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}
"""For each controller, the files that hold a quota and then its period."""


def default_count() -> int:
    """`FUSEOPS_NUM_THREADS`, or else the least that the affinity, the quotas and `OMP_NUM_THREADS` allow."""
    if setting := os.environ.get("FUSEOPS_NUM_THREADS", "").strip():
        if not setting.isdecimal() or not 1 <= int(setting) <= MAX_THREADS:
            raise ValueError(f"FUSEOPS_NUM_THREADS must be a whole number from 1 to {MAX_THREADS}, not {setting!r}")
        return int(setting)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    asked = int(outermost) if outermost.isdecimal() else 0  # the variable is not ours, so a bad value is no error
    return min(cores, asked or MAX_THREADS, MAX_THREADS, *quotas(Path("/")))


def quotas(root: Path) -> Iterator[int]:
    """The cores that the process's control groups, and those above them, let it keep busy."""
    for controller, folder in cgroups.folders(root, "cpu"):
        yield from _quota(folder, _QUOTA_FILES[controller])


def _quota(folder: Path, names: list[str]) -> Iterator[int]:
    with contextlib.suppress(OSError, ValueError):  # some sandboxes have empty files
        quota, period = " ".join((folder / name).read_text() for name in names).split()
        if quota.isdecimal():  # no limit is "max" or -1
            yield math.ceil(int(quota) / int(period))

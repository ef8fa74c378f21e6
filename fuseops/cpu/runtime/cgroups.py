"""Finds the control groups that limit this process on Linux, such as a container's."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from fuseops import faults

UNIFIED = ""
"""What stands for the controller in cgroup v2, where it has no name."""


def folders(root: Path, controller: str) -> Iterator[tuple[str, Path]]:
    """The folders of the process's groups and of those above them, each after `controller` or UNIFIED."""
    with faults.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text(errors="surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            group = PurePosixPath(path.lstrip("/"))
            for name in {UNIFIED, controller}.intersection(controllers.split(",")):
                for level in (group, *group.parents):  # a container may see its own group at the top
                    yield name, root / "sys/fs/cgroup" / name / level

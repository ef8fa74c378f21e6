"""The disk cache: machine code under a hash of all that decides it. Whatever goes wrong here is only a miss."""

from __future__ import annotations

import hashlib
import os
import stat
import tempfile
from pathlib import Path

from fuseops import faults

LIMIT_BYTES = 256 << 20
"""Room for tens of thousands of kernels."""
SHARDS = 64
"""Subfolders, each with an equal part of the limit. A write lists only its own, which stays quick in a full cache."""

_FAULTS = OSError, RuntimeError  # the latter for a user who has no home
_SUFFIX = ".fuseops"
_SEAL_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    if chosen := os.environ.get("FUSEOPS_CACHE_DIR"):
        return Path(chosen).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("fuseops", appauthor=False)


def _path(key: bytes) -> Path:
    return folder() / f"{key[0] % SHARDS:02}" / f"{key.hex()}{_SUFFIX}"


def _seal(key: bytes, code: bytes) -> bytes:
    """It covers the key, so that an entry under another's name fails too."""
    return hashlib.sha256(key + code).digest()


def _is_private(status: os.stat_result) -> bool:
    """An entry is run as code, so nobody else may have written it. Windows keeps no owner or mode there."""
    return os.name == "nt" or (status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH))


def read(key: bytes) -> bytes | None:
    entry = b""
    with faults.suppress(*_FAULTS), (path := _path(key)).open("rb") as file:
        entry = file.read() if _is_private(os.fstat(file.fileno())) else b""
        os.utime(path)  # if this fails, a read-only cache still serves
    seal, code = entry[:_SEAL_BYTES], entry[_SEAL_BYTES:]
    return code if seal == _seal(key, code) else None


def write(key: bytes, code: bytes) -> None:
    """Readers see all of an entry or none of it. A draft that a killed writer leaves is evicted like any entry."""
    with faults.suppress(*_FAULTS):
        path = _path(key)
        for parent in (path.parent.parent, path.parent):
            parent.mkdir(0o700, parents=True, exist_ok=True)
        _evict(path.parent, LIMIT_BYTES // SHARDS - _SEAL_BYTES - len(code))
        descriptor, draft = tempfile.mkstemp(_SUFFIX, dir=path.parent)
        with open(descriptor, "wb") as file:
            file.write(_seal(key, code) + code)
        os.replace(draft, path)


def clear() -> None:
    """Delete the entries, and nothing else that the folder may hold."""
    for shard in range(SHARDS):
        with faults.suppress(*_FAULTS):
            _evict(folder() / f"{shard:02}", -1)


def _evict(shard: Path, room: int) -> None:
    """Keep the most recently used entries that fit in `room` bytes. Other processes may be deleting them too."""
    entries = []
    for path in shard.glob(f"*{_SUFFIX}"):
        with faults.suppress(FileNotFoundError):
            entries.append((path.stat(), path))
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
        room -= status.st_size
        if room < 0:
            path.unlink(missing_ok=True)

"""Hashes fuseops's own source, for the code that is cached without being emitted first."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Iterable, Iterator

from fuseops import faults

_IMPORTED_AT = time.time()
_SUFFIX = os.path.splitext(__file__)[1]


def digest(details: object, folders: Iterable[str], others: Iterable[str] = ()) -> str | None:
    """A hash of the `details`, of the modules under some of the package's `folders`, and of some `others` by path.

    It is None if a file cannot be read, or may differ from what this process imported.
    """
    total = hashlib.sha256(repr(details).encode())
    with faults.suppress(OSError):
        for path in (*(each for name in folders for each in _modules(os.path.join(faults.PACKAGE, name))), *others):
            with open(path, "rb", buffering=0) as file:
                total.update(file.read())
                if os.fstat(file.fileno()).st_mtime >= _IMPORTED_AT:
                    return None
        return total.hexdigest()
    return None


def _modules(folder: str) -> Iterator[str]:
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith(_SUFFIX):
            yield entry.path
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _modules(entry.path)

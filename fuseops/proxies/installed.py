"""Tells the source files of Python and of installed packages from the user's own."""

from __future__ import annotations

import contextlib
import functools
import os
import site
import sys
import sysconfig
from pathlib import Path

_LIBRARIES = tuple({sysconfig.get_path("stdlib"), "<frozen ", *site.getsitepackages(), site.getusersitepackages()})


@functools.lru_cache(maxsize=4096)
def has_file(name: str) -> bool:
    """Whether a file is in one of Python's own folders, or was put by an installer into another on `sys.path`.

    Nix, Spack and `pip install --target` install so. The user's modules may lie in the same folder.
    """
    if name.startswith(_LIBRARIES):
        return True
    path = os.path.abspath(name)
    folders = (os.path.join(os.path.abspath(entry), "") for entry in sys.path if type(entry) is str)
    return any(path[len(at) :].partition(os.sep)[0] in _packages(at) for at in folders if path.startswith(at))


@functools.cache
def _packages(folder: str) -> frozenset[str]:
    """The files and folders that installers have recorded there. An editable install records none of its sources."""
    found: set[str] = set()
    for record in Path(folder).glob("*.dist-info/RECORD"):
        with contextlib.suppress(OSError):
            found |= {line.partition(",")[0].partition("/")[0] for line in record.read_text("latin-1").splitlines()}
    return frozenset(found)

"""The oldest releases of the optional libraries whose arrays fuseops takes."""

from __future__ import annotations

import re
import sys

from fuseops.errors import FusionError

OLDEST = {"cupy": "13.5", "dask": "2025.1", "pandas": "2.2.2", "xarray": "2024.10"}
"""Earlier releases of Dask have other tasks. Those of the rest were not made for the NumPy that fuseops needs."""


def require(package: str) -> None:
    """Raise FusionError if a loaded library is too old. One that was built with no version number passes."""
    found = str(getattr(sys.modules.get(package), "__version__", ""))
    if package in OLDEST and [] < _release(found) < _release(OLDEST[package]):
        raise FusionError(f"fuseops needs {package} {OLDEST[package]} or later, not {found}: upgrade {package}")


def _release(version: str) -> list[int]:
    numbers = re.match(r"\d+(\.\d+)+", version)
    return list(map(int, numbers[0].split("."))) if numbers else []

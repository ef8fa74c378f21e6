"""Python 3.15's lazy imports. A module's dict holds a stand-in for each, until its code first reads the name."""

from __future__ import annotations

import types
from typing import Any

_LAZY = getattr(types, "LazyImportType", None)


def is_pending(value: object) -> bool:
    return type(value) is _LAZY


def read(scope: dict[str, Any], name: str) -> Any:
    """A global, as the module's own code would get it. So this may import a module, and raise what that does."""
    if is_pending(value := scope[name]):
        value = scope[name] = value.resolve()
    return value


def is_readable(scope: dict[str, Any], name: str) -> bool:
    """Whether there is such a global. A failed import is for Python to report, if it ever gets to the name."""
    try:
        read(scope, name)
    except (KeyError, ImportError):
        return False
    return True

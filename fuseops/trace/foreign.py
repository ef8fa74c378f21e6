"""Whether a trace goes into the functions of other installed packages.

It tries while the call can still start again. If such a function does anything but NumPy's pure work, or breaks too
often, the trace starts again and calls it as a whole.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
import types
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from fuseops import faults
from fuseops.trace.phase import Retrace
from fuseops.trace.python import kinds

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

MAX_BREAKS = 3
"""A few checks on values are usual. With more, the function is plumbing around compiled code."""


class Foreign:
    """`package` is the fused function's own, which is never foreign. `opaque` is shared by a call's attempts."""

    def __init__(self, package: str, opaque: dict[types.CodeType, str]) -> None:
        self._own, self._opaque = (package, "fuseops"), opaque
        self._visited: types.CodeType | None = None
        self._breaks = 0

    def _is_foreign(self, function: types.FunctionType) -> bool:
        return kinds.package_of_code(function) not in (*self._own, "numpy") and kinds.is_installed(function)

    def admits(self, tracer: Tracer, function: types.FunctionType) -> bool:
        """NumPy's own functions are entered only from those that the table of rules borrows."""
        if (package := kinds.package_of_code(function)) == "numpy":
            return tracer.rule_depth > 0 or function.__name__ == "isMaskedArray"
        if not self._is_foreign(function):
            return True
        return (
            tracer.phase.is_restartable
            and package not in sys.stdlib_module_names
            and _key(function) not in self._opaque
        )

    def reason_to_skip(self, function: Any) -> str | None:
        """Why an earlier visit failed."""
        return self._opaque.get(_key(function))

    @contextlib.contextmanager
    def visit(self, tracer: Tracer, function: types.FunctionType, always: bool = False) -> Iterator[None]:
        """Around the trace of a function. With `always`, it is treated as foreign whoever wrote it."""
        if self._visited or not (always or self._is_foreign(function)):
            yield
            return
        self._visited, self._breaks = _key(function), len(tracer.breaks)
        try:
            yield
            if len(tracer.breaks) > self._breaks + MAX_BREAKS:
                self.refuse(tracer, f"there are more than {MAX_BREAKS} breaks")
        except Exception as error:
            is_bad_input = isinstance(error, ValueError) and not always
            if not (tracer.phase.failure or is_bad_input or faults.is_interruption(error)):
                self.refuse(tracer, f"tracing meets a {type(error).__name__}")
            raise
        finally:
            self._visited = None

    def refuse(self, tracer: Tracer, reason: str) -> None:
        """Call this before a step that a visit should not take."""
        if self._visited and tracer.phase.is_restartable:
            tracer.prefer_plain(f"{self._visited.co_qualname}() is not fused, because inside it {reason}")
            self._opaque[self._visited] = reason
            tracer.phase.fail(Retrace())


def _key(function: types.FunctionType) -> types.CodeType:
    """Decorated functions share their wrapper's code, so it is the innermost that counts."""
    return getattr(inspect.unwrap(function), "__code__", function.__code__)

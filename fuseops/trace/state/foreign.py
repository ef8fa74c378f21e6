"""Whether a trace goes into the functions of other installed packages.

It tries while the call can still start again. If such a function does anything but NumPy's pure work, or breaks too
often, the trace starts again and calls it as a whole.
"""

from __future__ import annotations

import inspect
import re
import sys
import types

from fuseops.proxies import classify


class Foreign:
    """Which functions of other packages a trace may enter, and the one that it is in.

    `package` is the fused function's own, which is never foreign. `opaque` has the functions that an earlier attempt
    at this call failed in, each with the reason.
    """

    def __init__(self, package: str, opaque: dict[types.CodeType, str]) -> None:
        self._own, self._opaque = (package, "fuseops"), opaque
        self.visited: types.CodeType | None = None
        """The outermost foreign function that is being traced."""

    def is_own(self, package: str) -> bool:
        return package == self._own[0]

    def is_foreign(self, function: types.FunctionType) -> bool:
        is_other = classify.package_of_code(function) not in (*self._own, "numpy")
        return (is_other or _evaluates_polynomial(function)) and classify.is_installed(function)

    def admits(self, function: types.FunctionType, in_rule: bool, is_restartable: bool) -> bool:
        """Whether to trace into a function. NumPy's own are entered only from a rule that borrows its source."""
        if (package := classify.package_of_code(function)) == "numpy" and not self.is_foreign(function):
            return in_rule or function.__name__ == "isMaskedArray"
        if not self.is_foreign(function):
            return True
        return is_restartable and package not in sys.stdlib_module_names and _key(function) not in self._opaque

    def reason_to_skip(self, function: types.FunctionType) -> str | None:
        """Why an earlier visit failed."""
        return self._opaque.get(_key(function))

    def begin_visit(self, function: types.FunctionType) -> bool:
        """Note that a foreign function is entered, and say whether it is the outermost."""
        if self.visited:
            return False
        self.visited = _key(function)
        return True

    def end_visit(self) -> None:
        self.visited = None

    def skip_from_now_on(self, reason: str) -> None:
        """Have later attempts call the visited function as a whole."""
        assert self.visited
        self._opaque[self.visited] = reason


def _evaluates_polynomial(function: types.FunctionType) -> bool:
    """These are plain arithmetic, so they are traced like another package's. Fitting and algebra are not."""
    name = f"{function.__globals__.get('__name__')}.{function.__name__}"
    return bool(re.match(r"numpy\.polynomial\.\w+\.(\w*(val|vander|grid)|map|__call__)", name))


def _key(function: types.FunctionType) -> types.CodeType:
    """Decorated functions share their wrapper's code, so it is the innermost that counts."""
    return getattr(inspect.unwrap(function), "__code__", function.__code__)

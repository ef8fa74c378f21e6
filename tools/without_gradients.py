"""Tries the gradient of every float function of NumPy, and lists those that have none in docs/gradients.md."""

import copy
import re
import sys
import textwrap
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np

import fuseops
from fuseops.codegen.llvm import Effort
from fuseops.cpu.schedule import jobs

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "gradients.md"
sys.path += [str(ROOT / "tests"), str(ROOT / "tests" / "rules")]

from numpy_calls import KINDS, operands, public_functions  # noqa: E402
from test_all_of_numpy import UNINITIALISED, calls_of, compiled  # noqa: E402

FLOATS = ("v", "w", "m", "x", "s")
"""The operands that are differentiated."""
VALUES = KINDS["float64"] + 0.87 + np.arange(9) / 90
STEP = 1e-7
UFUNC_METHODS = ("reduce", "accumulate", "reduceat", "at")


def weighed(values: Iterable[Any]) -> Any:
    """A sum that moves with each float among the values, and with their order."""
    floats = [np.ravel(y) for y in values if isinstance(y, float | np.ndarray | np.generic)]
    return sum(np.sum(abs(y + np.arange(1, y.size + 1)) ** 2) for y in floats if y.dtype.kind in "fc")


def loss_of(call: str) -> tuple[Callable[[list[Any]], Any], list[Any]]:
    """A loss on all that a call returns or changes, and the floats that it takes."""
    function, names = compiled(call)
    given = operands(VALUES)
    taken = [name for name in names if name in FLOATS]

    def loss(floats: list[Any]) -> Any:
        before, own = weighed(floats), dict(zip(taken, floats, strict=True))
        results = function(*[own[name] if name in own else copy.copy(given[name]) for name in names])
        return weighed(floats) - before + weighed(results if isinstance(results, tuple | list) else [results])

    return loss, [given[name] for name in taken]


def lacks_gradient(call: str) -> bool | None:
    """None if the call fails on floats, or if no float that it gives moves with them."""
    loss, floats = loss_of(call)
    moved = [x + STEP * (1 + np.arange(x.size).reshape(x.shape)) for x in floats]
    try:
        change = loss([x.copy() for x in moved]) - loss([x.copy() for x in floats])
    except Exception:
        return None
    if call.startswith(UNINITIALISED) or not abs(change) > STEP / 1000:
        return None
    try:
        fuseops.grad(loss)(floats)
    except fuseops.FusionError:
        return True
    return False


def page() -> str:
    with warnings.catch_warnings(action="ignore"):
        verdicts = {name[3:]: {lacks_gradient(call) for call in calls_of(name)} - {None} for name in public_functions()}
    names = [name for name, found in verdicts.items() if found == {True}]
    lists = {
        "Functions:": [x for x in names if not x.startswith("ndarray.") and x.partition(".")[2] not in UFUNC_METHODS],
        "Methods:": [x.partition(".")[2] for x in names if x.startswith("ndarray.")],
    }
    for method in UFUNC_METHODS:  # most lack one, so the others make a shorter list
        others = [x.partition(".")[0] for x, found in verdicts.items() if x.endswith(f".{method}") and False in found]
        lists[f"`.{method}` of every ufunc" + " but" * bool(others)] = others
    paragraphs = [f"**{title}** {', '.join(f'`{x}`' for x in each)}".strip() + "." for title, each in lists.items()]
    body = "\n\n".join(textwrap.fill(paragraph, 120) for paragraph in paragraphs)
    return re.sub(r"(?s)(section\. -->\n).*(<!-- end -->)", rf"\1\n{body}\n\n\2", PAGE.read_text())


if __name__ == "__main__":
    jobs.EFFORT = Effort.LEAST
    PAGE.write_text(page())

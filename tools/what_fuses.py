"""Writes the lists in docs/what-fuses.md from the tables that the tracer reads."""

import re
import textwrap
from pathlib import Path

import numpy as np

from fuseops.rules.registry import RULES
from fuseops.scalar import special
from fuseops.scalar.reduction import REDUCTIONS
from fuseops.scalar.table import UFUNCS
from fuseops.trace.numpy import borrowed

PAGE = Path(__file__).parent.parent / "docs" / "what-fuses.md"


def fused_names(owner: object) -> set[str]:
    members = {name: getattr(owner, name, None) for name in dir(owner) if not name.startswith("_")}
    rules = {id(function) for function in RULES if not isinstance(function, np.ufunc | type)}
    return {name for name, member in members.items() if id(member) in rules}


def page() -> str:
    linear_algebra = {f"linalg.{name}" for name in fused_names(np.linalg)}
    lists = {
        "Ufuncs, with `out=`, `where=`, `dtype=` and `.outer`": {ufunc.__name__ for ufunc in UFUNCS},
        "Ufuncs with `.reduce`, `.accumulate`, `.reduceat` and `.at`": {ufunc.__name__ for ufunc in REDUCTIONS},
        "Functions": fused_names(np) | fused_names(np.lib.stride_tricks) | linear_algebra,
        "Methods": fused_names(np.ndarray),
        "From `scipy.special`": set(special.ENTRIES) | set(borrowed.STAND_INS),
    }
    paragraphs = [f"**{title}:** {', '.join(f'`{name}`' for name in sorted(names))}." for title, names in lists.items()]
    body = "\n\n".join(textwrap.fill(paragraph, 120) for paragraph in paragraphs)
    return re.sub(r"(?s)(section\. -->\n).*(<!-- end -->)", rf"\1\n{body}\n\n\2", PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(page())

"""Formatted text is held as its parts, and is made only when it is printed."""

from __future__ import annotations

import operator

from fuseops.loops.emit.arrays.terms import is_vector
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import Capture, Compound, NotCompiled, View
from fuseops.loops.front.instructions import Struct, joined

MAKERS = (joined, operator.mod, operator.call)


def require_none_waiting(site: Site) -> None:
    """Call this before a change to an array, a list or a place, which would show in `print(f"{x}", step(x))`."""
    if _has_mutable_text(site.stack, is_in_text=False):
        raise NotCompiled("it changes an array, a list or an object between formatting one and printing it")


def _has_mutable_text(tree: object, is_in_text: bool) -> bool:
    if is_in_text and (type(tree) in (View, Capture, Struct) or is_vector(tree)):
        return True
    is_in_text |= type(tree) is Compound and tree.maker in MAKERS
    return isinstance(tree, tuple) and any(_has_mutable_text(part, is_in_text) for part in tree)

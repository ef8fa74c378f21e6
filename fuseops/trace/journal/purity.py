"""Watches the one trace of a scan's step for effects, which every round would have to repeat."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Iterator
from typing import Any

from fuseops.builder.refusals import NeedsValues, Unfused
from fuseops.proxies import bytecode, trees
from fuseops.proxies.proxy import PROXIES
from fuseops.trace.journal.snapshot import Snapshot, reachable, variables


@contextlib.contextmanager
def without_effects(function: object) -> Iterator[None]:
    """Around the one trace of a scan's step: raises NeedsValues if the step changes anything outside itself.

    No proxy shows a change to what the traced code made, so that is compared with a snapshot, and put back.
    """
    before = Snapshot()
    for value in reachable([function], {}):
        if isinstance(value, Iterator):
            raise NeedsValues("it may advance an iterator")
        if type(value) is types.FunctionType and "" in bytecode.scan(value.__code__).stored:
            raise NeedsValues("it assigns a global variable")
        before.add(value)
    try:
        yield
    except (NeedsValues, Unfused):
        before.restore()
        raise
    if before.restore():
        raise NeedsValues("it changes a variable or a container outside itself")


def proxies_in(roots: list[Any]) -> Iterator[Any]:
    """Those that some functions and objects of the traced code hold, at any depth."""
    for value in reachable([roots], {}):
        yield from (
            part for part in (*variables(value).values(), *(trees.children(value) or ())) if type(part) in PROXIES
        )

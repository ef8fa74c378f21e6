"""Watches the one trace of a scan's step for effects, which every round would have to repeat."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Iterator

from fuseops.builder.refusals import NeedsValues, Unfused
from fuseops.proxies import bytecode
from fuseops.trace.journal.snapshot import Snapshot, reachable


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

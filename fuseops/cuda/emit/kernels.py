"""Emits a kernel by the nest that its Walk names."""

from __future__ import annotations

from collections.abc import Sequence

from fuseops.cuda.emit import maps, recurrent, rows
from fuseops.cuda.emit.nest import Nest, Thread, Walk
from fuseops.cuda.emit.thread_code import ThreadCode
from fuseops.scalar.value import Value

_EMITTERS = {Walk.MAP: maps.emit_flat, Walk.TILED: maps.emit_tiled, Walk.ALONG: rows.emit, Walk.ACROSS: rows.emit}
_EMITTERS[Walk.SCAN] = recurrent.emit


def emit(nest: Nest, code: ThreadCode, words: Sequence[Value]) -> None:
    _EMITTERS[nest.walk](Thread(nest, code, words))


def shared_bytes(nest: Nest) -> int:
    return (rows if nest.folds else maps).shared_bytes(nest)

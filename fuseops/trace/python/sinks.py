"""Whether a message can be written late: where it goes, no code of the user's runs and nothing is sure to raise.

A replay asks this again on each call.
"""

from __future__ import annotations

import functools
import io
import logging
import sys
from typing import Any

from fuseops.proxies import classify

_PARTS = (io.IOBase, logging.Handler, logging.Formatter, logging.Filter)
_LINKS = ("stream", "formatter", "target")
"""The attributes by which a handler or a wrapper of a file passes a message on."""
_HOOKS = frozenset({"write", "flush", "emit", "format", "handle", "filter"})
"""The methods that a user may replace on an instance."""


def can_print(file: Any, text: str) -> bool:
    """`text` has the characters of the message that are not ASCII."""
    if (file := sys.stdout if file is None else file) is None:
        return True
    try:
        if text and getattr(file, "encoding", None):
            text.encode(file.encoding, file.errors or "strict")
        return _is_passive(file) and not file.closed and (not isinstance(file, io.TextIOWrapper) or file.writable())
    except ValueError:  # it cannot encode the text, or is detached
        return False


def can_log(writer: Any, level: int) -> bool:
    """`writer` is a logger's method, or a function of `logging`."""
    logger: Any = getattr(writer, "__self__", logging.root)
    if not logger.isEnabledFor(level):
        return True
    filters, handlers = logger.filters, []
    while logger:
        handlers += logger.handlers
        logger = logger.propagate and logger.parent
    parts = filters + (handlers or [logging.lastResort])
    return logging.getLogRecordFactory() is logging.LogRecord and all(map(_is_passive, parts))


def _is_passive(part: Any) -> bool:
    if part is None:
        return True
    kind: Any = type(part)
    if not _is_known(kind) or not _HOOKS.isdisjoint(own := getattr(part, "__dict__", {})):
        return False
    if kind is io.TextIOWrapper:
        return _is_known(type(getattr(part.buffer, "raw", part.buffer)))  # type: ignore[arg-type]
    return all(map(_is_passive, (*map(own.get, _LINKS), *own.get("filters", ()))))


@functools.lru_cache(maxsize=64)
def _is_known(kind: type) -> bool:
    return issubclass(kind, _PARTS) and not classify.is_users(kind)

"""A `for` that goes through tqdm goes through the iterable itself, and tells the bar now and then how far it is."""

from __future__ import annotations

import ast
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from fuseops.loops.front.iterators import Remaining

UPDATES = 200
"""About the most that a bar gets, since each one waits for the statements before it."""

_MODULES = ("tqdm", "tqdm.auto", "tqdm.autonotebook", "tqdm.notebook")


class _Bars(threading.local):
    def __init__(self) -> None:
        self.by_loop: dict[int, Any] = {}


_bars = _Bars()


def name_in(source: ast.expr) -> str | None:
    """The callee's name, for a call that is spelled as one of `tqdm` or `trange`."""
    if not isinstance(source, ast.Call) or not all(each.arg for each in source.keywords):
        return None
    name, is_plain = ast.unparse(source.func).rpartition(".")[2], ast.Starred not in map(type, source.args)
    return name if is_plain and (name == "trange" or (name == "tqdm" and len(source.args) == 1)) else None


def is_tqdms(name: str, callee: object) -> bool:
    return any(callee is vars(sys.modules[each]).get(name) for each in _MODULES if each in sys.modules)


def begin(loop: int, name: str, callee: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    """What is to be gone through. Anything else that has the name is simply called."""
    end(loop, False)
    bar = callee(*args, **options)
    if not is_tqdms(name, callee):
        return bar
    _bars.by_loop[loop] = bar
    return bar.iterable


def advance(loop: int, iterator: Any) -> None:
    """Call this as a round begins."""
    if (bar := _bars.by_loop.get(loop)) is not None and not bar.disable and type(iterator) is Remaining:
        bar.update(bar.initial + iterator.done - 1 - bar.n)


def counted(loop: int, iterator: Any) -> Iterator[Any]:
    """The items that are left, for rounds that Python runs as they were written."""
    for done, item in enumerate(iterator, getattr(iterator, "done", 0) + 1):
        advance(loop, Remaining(None, done))
        yield item


def end(loop: int, is_complete: bool = True) -> None:
    if (bar := _bars.by_loop.pop(loop, None)) is not None:
        if is_complete and not bar.disable and hasattr(bar.iterable, "__len__"):
            bar.n = bar.initial + len(bar.iterable)
        bar.close()


def end_all() -> None:
    """Close the bars of the loops that were left early."""
    while _bars.by_loop:
        end(next(reversed(_bars.by_loop)), False)

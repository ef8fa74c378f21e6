"""The calls by which native code keeps a progress bar. `front/progress.py` has what Python does for each."""

from __future__ import annotations

from collections.abc import Callable

from fuseops.loops.emit.python import sequences
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import NONE, Capture, Compound, Item, NotCompiled, Static, iterator
from fuseops.loops.front import progress
from fuseops.loops.front.instructions import pack


def _begin(site: Site, keywords: int, loop: Item, name: Item, callee: Item, *args: Item) -> Item:
    assert type(name) is Static
    if type(callee) is not Capture or not site.ask(callee.path, name.value, None):
        raise NotCompiled(f"it calls {name.value}")
    given, options = args[: len(args) - keywords], args[len(args) - keywords :]
    if name.value == "trange":
        source: Item = sequences.make_range(site, *given)
    else:
        source = sequences.opened(site, given[0])
        given = (sequences.make_range(site, site.integer(sequences.length(site, source))),)
    site.call_back(Compound(pack, (Static(progress.begin), loop, name, callee, *given, *options)))
    return source


def _advance(site: Site, keywords: int, loop: Item, item: Item) -> Item:
    cursor = sequences.Cursor.of(item)
    with site.code.when(cursor.done.value % (cursor.length.value // progress.UPDATES + 1) == 0, likely=False):
        site.call_back(Compound(pack, (Static(progress.advance), loop, Compound(iterator, (NONE, cursor.done)))))
    return NONE


def _end(site: Site, keywords: int, loop: Item) -> Item:
    site.call_back(Compound(pack, (Static(progress.end), loop)))
    return NONE


RULES: dict[object, Callable[..., Item]] = {progress.begin: _begin, progress.advance: _advance, progress.end: _end}
"""Each takes the site, the number of keywords, and the arguments."""

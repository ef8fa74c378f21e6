"""The global and closure variables of the traced functions.

A copy of a function has scopes of its own. What it assigns waits there, where later reads find it, until `push`.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Iterator
from typing import Any

from fuseops.proxies.storage import Source

EMPTY = object()
"""What an empty cell holds."""
_PRESET = ("__builtins__", "__name__", "__warningregistry__")


class Globals(dict[str, Any]):
    """The globals of a copied function: only what it has assigned. The others are in `real`."""

    real: dict[str, Any]


class Cell:
    """A real closure cell, its copy, and what each held when they last agreed."""

    def __init__(self, real: types.CellType, place: Source) -> None:
        self.real, self.place, self.copy = real, place, types.CellType()
        self.seen = self.given = EMPTY

    @property
    def is_empty(self) -> bool:
        return self.seen is EMPTY

    def pull(self, wrap: Callable[[Any], Any]) -> None:
        if (value := _contents(self.real)) is not self.seen:
            self.seen, self.given = value, EMPTY if value is EMPTY else wrap(value)
            _fill(self.copy, self.given)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return EMPTY


def _fill(cell: types.CellType, value: object) -> None:
    cell.cell_contents = value
    if value is EMPTY:
        del cell.cell_contents


class Variables:
    """The copied globals and cells of one trace, by the real ones' ids. All its functions share them."""

    def __init__(self) -> None:
        self.globals: dict[int, Globals] = {}
        self.cells: dict[int, Cell] = {}
        self._stores = False

    def expect_stores(self) -> None:
        """Call this before code that may assign to one."""
        self._stores = True

    def stored(self, scope: dict[str, Any], name: str) -> list[Any]:
        """What a copy has assigned to a global and has not pushed yet, as a list of one value or none."""
        view: dict[str, Any] = self.globals.get(id(scope), {})
        return [view[name]] if name in view and name not in _PRESET else []

    def has_stores(self) -> bool:
        """Whether a copy has assigned a variable since the last push."""
        return self._stores and any(self.waiting())

    def waiting(self) -> Iterator[tuple[Globals | Cell, str, Any]]:
        """Each variable that a copy has assigned or deleted: its scope and name, or its cell, and its value."""
        if self._stores:
            for view in self.globals.values():
                yield from ((view, name, value) for name, value in view.items() if name not in _PRESET)
            contents = ((cell, _contents(cell.copy)) for cell in self.cells.values())
            yield from ((cell, "", value) for cell, value in contents if value is not cell.given)

    def push(self, store: Callable[[object, Any], Any]) -> None:
        """Make the copies' stores to globals and cells real. `store` gives the real form of a value for a scope."""
        if not self._stores:
            return
        for view in self.globals.values():
            for name in [name for name in view if name not in _PRESET]:
                view.real[name] = store(view.real, view.pop(name))
        for cell in self.cells.values():
            if (value := _contents(cell.copy)) is not cell.given:
                stored = store(cell.real, None if value is EMPTY else value)
                cell.given, cell.seen = value, value if value is EMPTY else stored
                _fill(cell.real, cell.seen)

    def pull(self, wrap: Callable[[Any], Any]) -> None:
        """Take up what untraced code stored in cells. Globals are read afresh anyway."""
        for cell in list(self.cells.values()):
            cell.pull(wrap)

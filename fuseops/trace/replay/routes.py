"""Compiles the lines of a replay. Those of several traces that part at a branch become one function.

That function takes the side of the branch that holds, so it does not do the work before the branch twice.
"""

from __future__ import annotations

import functools
import itertools
import operator
import re
import textwrap
import types
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

from fuseops import faults
from fuseops.builder import views
from fuseops.graph.layout import Layout
from fuseops.proxies import bytecode
from fuseops.trace.replay.dependence import LOCAL

Entry: TypeAlias = Callable[..., Any]
"""What a call of a fused function goes to, such as a replay."""

MAX_ROUTES, MAX_JOINED_LINES = 32, 10_000
"""The most traces that one replay serves, and the most checks in them. Each new one has all compiled again."""

_VIEWS = views.__file__
"""The closures that it makes take an array to a view, and capture only the numbers that say which."""
_NAME = re.compile(r"\b(?:c|name)\d+\b")
_GUARD = re.compile(r"if not \((.*)\): break")


class Route(NamedTuple):
    """The lines of one trace."""

    checks: tuple[str, ...]
    """Those that may miss."""
    steps: tuple[str, ...]
    """Those that follow, up to the `return`."""
    branches: frozenset[int]
    """The positions of the guards on a truth value, at which another trace may part from this one."""
    frees: bool
    """Whether it makes several arrays, which it is to free as NumPy would."""
    is_consistent: bool
    """Whether its arrays and its other state would still agree if it were interrupted before its steps."""


class Replay:
    """A compiled replay, which `bind` makes callable. `attributes` has the real name of each placeholder."""

    def __init__(self, routes: Sequence[Route], constants: dict[str, object], attributes: dict[str, str]) -> None:
        self.routes, self._constants, self._attributes = tuple(routes), constants, attributes
        code = _compile(self.routes)
        self._code = code.replace(co_names=tuple(attributes.get(name, name) for name in code.co_names))

    def bind(self, miss: Entry, plain: types.CellType, replayed: types.CellType) -> Entry:
        """A function that calls `miss(args, kwargs)` if a guard fails or a read raises, and else counts the call."""
        scope = self._constants | {"miss": miss, "is_interruption": faults.is_interruption}
        return types.FunctionType(self._code, scope, closure=(plain, replayed))

    def joined(self, other: Replay) -> Replay | None:
        """A replay that also serves the one trace of another, if that parts from these at a branch."""
        (route,) = other.routes
        length = sum(len(each.checks) for each in self.routes)
        if not route.branches or len(self.routes) >= MAX_ROUTES or length > MAX_JOINED_LINES:
            return None
        constants, attributes = dict(self._constants), dict(self._attributes)
        names = _merged(constants, other._constants, "c") | _merged(attributes, other._attributes, "name")
        checks, steps = (tuple(_NAME.sub(lambda x: names[x[0]], line) for line in part) for part in route[:2])
        route = route._replace(checks=checks, steps=steps)
        if not all(_part_at_a_branch(route, each) for each in self.routes):
            return None
        return Replay([*self.routes, route], constants, attributes)


def _merged(known: dict[str, Any], others: dict[str, Any], prefix: str) -> dict[str, str]:
    """Add the values that are new to `known`, and give the name that each of the others has there."""
    names = {key: name for name, value in reversed(known.items()) for key in (id(value), _key(value))}
    renamed = {}
    for name, value in others.items():
        renamed[name] = names.get(id(value)) or names.get(_key(value)) or f"{prefix}{len(known)}"
        known.setdefault(renamed[name], value)
    return renamed


def _key(value: Any) -> Hashable:
    """Equal for constants that each trace makes anew, and that do the same."""
    kind: Any = type(value)
    if kind in (int, str):
        return kind, value
    if kind in (float, slice, operator.itemgetter, operator.methodcaller) and "nan" not in repr(value):
        return kind, repr(value)
    if kind in (tuple, Layout):
        return kind, *map(_key, value)
    if kind is types.MethodType:
        return id(value.__func__), id(value.__self__)
    if kind is types.FunctionType and bytecode.is_calling_from(value.__code__):
        return id(value.__code__), id(value.__globals__)
    if kind is types.FunctionType and value.__closure__ and value.__code__.co_filename == _VIEWS:
        captured = (cell.cell_contents for cell in value.__closure__)
        return id(value.__code__), *(_key((*x.items(),) if type(x) is dict else x) for x in captured)
    return id(value)


def _common(a: Route, b: Route) -> int:
    """How many checks two routes begin with alike."""
    return sum(itertools.takewhile(bool, map(operator.eq, a.checks, b.checks)))


def _part_at_a_branch(a: Route, b: Route) -> bool:
    common = _common(a, b)
    return common in a.branches & b.branches and LOCAL.findall(a.checks[common]) == LOCAL.findall(b.checks[common])


_TEMPLATE = """\
def enclosing(plain, replayed):
    def replay(*args, **kwargs):
        nonlocal plain, replayed
        {start}
        while True:
            try:
{checks}
            except Exception as error:
                if is_interruption(error):
                    {stop}
                    raise
                break
            except BaseException:
                {stop}
                raise
{steps}
        {undo}
        return miss(args, kwargs)
    return replay
"""


@functools.lru_cache(maxsize=256)
def _compile(routes: tuple[Route, ...]) -> types.CodeType:
    frees, saves = any(x.frees for x in routes), any("undo" in line for x in routes for line in x.checks)
    steps, used = [], {}
    for number, route in enumerate(routes):
        lines, used[route] = _freeing(route.steps, set(), frees)
        steps += [f"if route == {number}:", *_indented(lines)] if number < len(routes) - 1 else lines
    checks, _ = _tree(list(enumerate(routes)), 0, used, frees)
    undo = "undo and undo.undo()" if saves else "pass"
    text = _TEMPLATE.format(
        start="undo = None" if saves else "pass",
        checks=textwrap.indent("\n".join(checks) or "pass", " " * 16),
        steps=textwrap.indent("\n".join(steps), " " * 12),
        stop="pass" if all(route.is_consistent for route in routes) else undo,
        undo=undo,
    )
    scope: dict[str, Any] = {}
    exec(compile(text, "<fuseops replay>", "exec"), scope)
    return scope["enclosing"](0, 0).__code__


def _tree(
    routes: list[tuple[int, Route]], start: int, used: dict[Route, set[str]], frees: bool
) -> tuple[list[str], set[str]]:
    """The checks from `start` on, for routes that are alike up to there. It also gives the names that they use."""
    number, first = routes[0]
    if len(routes) == 1:
        return _freeing([*first.checks[start:], *([f"route = {number}"] if len(used) > 1 else [])], used[first], frees)
    end = min(_common(first, route) for _, route in routes[1:])
    sides: dict[str, list[tuple[int, Route]]] = {}
    for each in routes:
        sides.setdefault(each[1].checks[end], []).append(each)
    branches: list[str] = []
    later: set[str] = set()
    for guard, side in sides.items():
        lines, names = _tree(side, end + 1, used, frees)
        branches += [_GUARD.sub(r"elif \1:" if branches else r"if \1:", guard), *_indented(lines)]
        later |= names | {*LOCAL.findall(guard)}
    lines, names = _freeing(first.checks[start:end], later, frees)
    return [*lines, *branches, "else: break"], names


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _freeing(lines: Sequence[str], later: set[str], frees: bool) -> tuple[list[str], set[str]]:
    """The lines, with each name deleted after its last use unless it is used `later`; and all the names in use."""
    if not frees:
        return list(lines), later
    backwards, used = [], set(later)
    for line in reversed(lines):
        dying = sorted({*LOCAL.findall(line)} - used)
        backwards += [f"del {', '.join(dying)}", line] if dying else [line]
        used.update(dying)
    return backwards[::-1], used

"""Writes the Python function that replays a trace: what it read, the guards on that, and one launch.

Its source holds only names made here. Users' values are constants in its globals, and their attribute names are put
into the compiled code object, so no text of theirs is ever parsed.

Of the names, `c3` is a constant, `(c3)` a constant that is part of fuseops, `v3` a value that is read, `a3_0` an item
of a tuple, and `k3` a random key.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from fuseops.proxies.storage import Source
from fuseops.trace.replay import ordering
from fuseops.trace.replay.dependence import Dependents, Role
from fuseops.trace.replay.routes import Replay, Route

MAX_LINES = 4000
"""A replay this long takes a tenth of a second to compile, and saves little."""


def is_fixed(source: Source) -> bool:
    """Whether this is part of fuseops, so that nothing read from it needs a guard."""
    return source.startswith("(")


def is_constant(source: Source) -> bool:
    """Whether this is the same object in every replay."""
    return source.startswith(("c", "("))


class Recorder:
    """Collects the lines of one replay. Most methods add a line, and give the name of its value."""

    def __init__(self) -> None:
        self.no_replay_reason: str | None = None
        """Why the trace cannot be replayed."""
        self._lines: list[str] = []
        self._known: dict[str, Source] = {}
        self._constants: dict[int, tuple[Source, object]] = {}
        self._attributes: dict[str, str] = {}
        self._keys: dict[tuple[type, object], object] = {}
        self._fresh_calls = self._reserved = 0
        self._waiting: list[str] = []
        self._checks: list[int] | None = None
        """The lines that may still miss, in their order, once the recorder is sealed."""
        self._steps: list[int] = []
        """The others so far."""
        self._sealed = 0
        self._roles: dict[int, Role] = {}
        """By line number, for the lines that are no mere reads."""
        self._after_call: Dependents | None = None
        self._effects: list[ordering.Effect] = []
        self._dropped: set[int] = set()
        self._truths: set[int] = set()
        """The lines that guard a truth value."""

    def disable_replay(self, reason: str) -> None:
        """Stop recording. The first reason is the one that is kept."""
        self.no_replay_reason = self.no_replay_reason or reason

    def seal(self, is_undone: bool = False) -> None:
        """From here on the replay can no longer miss. If it `is_undone`, it has taken back its effects by then."""
        lines = ["pass" if number in self._dropped else line for number, line in enumerate(self._lines)]
        order = None if self.no_replay_reason else ordering.arrange(lines, self._roles, self._effects, is_undone)
        if order is None:
            self.disable_replay("it needs a result after a write that cannot be taken back")
        self._checks, self._steps = ([n for n in part if n not in self._dropped] for part in order or ([], []))
        self._sealed = len(self._lines)
        if is_undone and self._effects:
            self.do("undo.undo()")

    def before_call(self) -> None:
        """Call this before the line of a planned call or a compiled loop."""
        self._after_call = self._after_call or Dependents(len(self._lines))

    @contextlib.contextmanager
    def effect(self, is_saved: bool, is_atomic: bool) -> Iterator[None]:
        """Around the lines of a step that writes to an array from outside or draws, with those that `save` first."""
        first = len(self._lines)
        yield
        if not self.no_replay_reason:
            self._effects.append(ordering.Effect(first, len(self._lines) - 1, is_saved, is_atomic))

    def save(self, log: type, method: str, *sources: Source) -> None:
        """Have the replay call a method of its undo log, if it turns out to need one."""
        self.do(f"if not (undo := undo or {self.constant(log)}()).{method}({', '.join(sources)}): break", Role.SAVE)

    @property
    def has_effects(self) -> bool:
        """Whether a step so far may write to an array from outside, or draw."""
        return bool(self._effects)

    @property
    def branches_on_call(self) -> bool:
        """Whether a guard so far is on a value that follows from a planned call."""
        return self._after_call is not None and self._after_call.among(self._lines, self._roles).has_branch

    def branches_on_work(self, but_for_calls: bool) -> bool:
        """Whether a guard so far is on a value that follows from work on arrays, maybe but for planned calls."""
        lines = self._lines[: self._after_call.start] if but_for_calls and self._after_call else self._lines
        return Dependents(0).among(lines, self._roles).has_branch

    def dependents(self, names: Iterable[Source] = ()) -> Dependents:
        """The lines that follow from work on arrays, or from some values."""
        return Dependents(0, names).among(self._lines, self._roles)

    def role(self, line: int) -> Role:
        return self._roles.get(line, Role.READ)

    def drop_work(self, guards: Iterable[int] = ()) -> None:
        """Leave out these guards, and all that needs work on arrays. Nothing but `seal` and `finish` may follow."""
        self._dropped, self._effects = {*guards, *self.dependents().roles}, []

    @property
    def is_full(self) -> bool:
        return not self.no_replay_reason and len(self._lines) > MAX_LINES

    def constant(self, value: object) -> Source:
        """The name by which a replay gets this very object."""
        if self.no_replay_reason:
            return ""
        if (known := self._constants.get(id(value))) is None:
            known = self._constants[id(value)] = f"c{len(self._constants)}", value
        return known[0]

    def names(self, source: Source, value: object) -> bool:
        """Whether the source is this very object in every replay."""
        return is_fixed(source) or source == self._constants.get(id(value), (None,))[0]

    def fixed(self, value: object) -> Source:
        """A constant that is part of fuseops itself."""
        name = self.constant(value)
        return name and f"({name})"

    def read(self, expression: str) -> Source:
        """Evaluate an expression that has no side effects, unless it has been already."""
        if not self.no_replay_reason and expression not in self._known:
            self._add(expression, f"v{len(self._known)} = {expression}")
        return "" if self.no_replay_reason else self._known[expression]

    def unpack(self, source: Source, count: int) -> list[Source]:
        """The items of a tuple, which must have `count` of them."""
        if self.no_replay_reason:
            return [""] * count
        names = [f"a{len(self._lines)}_{index}" for index in range(count)]
        self._lines.append(f"[{', '.join(names)}] = {source}")
        return names

    def attribute(self, source: Source, name: str) -> Source:
        return self.read(self.member(source, name))

    def member(self, source: Source, name: str) -> str:
        """The expression for an attribute."""
        return f"{source}.{self._attributes.setdefault(name, f'name{len(self._attributes)}')}"

    def item(self, source: Source, key: object) -> str:
        """The expression for an item."""
        key = self._keys.setdefault((type(key), key), key) if type(key) in (int, str) else key
        return f"{source}[{self.constant(key)}]"

    def known(self, expression: str) -> Source:
        """The name of an expression that has been read, or else ""."""
        return self._known.get(expression, "")

    def do(self, statement: str, role: Role = Role.STEP) -> None:
        if not self.no_replay_reason:
            self._roles[len(self._lines)] = role
            self._lines.append(statement)

    def call(self, function: object, *sources: Source) -> Source:
        return self.read(f"{self.constant(function)}({', '.join(sources)})")

    def fresh(self, function: object, *sources: Source, role: Role = Role.WORK) -> Source:
        """A call that is made again even if an equal one was, because its result may be a new array."""
        return self.evaluate(f"{self.constant(function)}({', '.join(sources)})", role)

    def evaluate(self, expression: str, role: Role = Role.WORK) -> Source:
        """The same for any expression."""
        self._fresh_calls += 1
        if not self.no_replay_reason:
            self._roles[len(self._lines)] = role
        return self.read(f"{expression}  # {len(self._lines)}")

    def pass_to(self, function: object, call: Source) -> None:
        """Change the line of a `fresh` call, so that its callee and its arguments go to this function instead."""
        if not self.no_replay_reason:
            number = next(n for n in reversed(range(len(self._lines))) if self._lines[n].startswith(f"{call} = "))
            callee, _, rest = self._lines[number].removeprefix(f"{call} = ").partition("(")
            self._lines[number] = f"{call} = {self.constant(function)}({callee}, {rest}"

    def reserve(self) -> Source:
        """A name that `assign` defines later."""
        self._reserved += 1
        return "" if self.no_replay_reason else f"k{self._reserved}"

    def assign(self, name: Source, function: object, *sources: Source) -> None:
        self.do(f"{name} = {self.constant(function)}({', '.join(sources)})")

    def guard(self, condition: str, role: Role = Role.BRANCH) -> None:
        """Have the replay miss unless a condition holds."""
        if not self.no_replay_reason and condition not in self._known:
            assert self._checks is None, "a guard comes after the replay's effects"
            self._roles[len(self._lines)] = role
            self._add(condition, f"if not ({condition}): break")

    def guard_truth(self, source: Source, value: object) -> None:
        self._guard_branch(source if value else f"not {source}")

    def _guard_branch(self, condition: str) -> None:
        if condition not in self._known:
            self._truths.add(len(self._lines))
        self.guard(condition)

    def guard_before_launch(self, condition: str) -> None:
        """A guard that only work on arrays depends on. It is added by `before_launch`, if that is ever called."""
        self._waiting.append(condition)

    def before_launch(self) -> None:
        """Call this before the replay reads an array's elements, or returns."""
        for condition in self._waiting:
            self.guard(condition, Role.OFFSET)
        self._waiting.clear()

    def guard_identity(self, source: Source, value: object) -> None:
        if not self.names(source, value):
            guard = self._guard_branch if type(value) in (bool, np.bool_) else self.guard
            guard(f"{source} is {self.constant(value)}")

    def guard_callee(self, source: Source, value: object) -> None:
        """Like `guard_identity`, for a callable that may hold data, which the replay must not keep alive."""
        if isinstance(getattr(value, "__self__", None), np.ufunc):  # each read of a method makes a new object
            self.guard(f"{source} == {self.constant(value)}")
        elif self.names(source, value) or not type(value).__weakrefoffset__:
            self.guard_identity(source, value)
        else:
            self.guard(f"{source} is {self.constant(weakref.ref(value))}()")

    def guard_type(self, source: Source, value: object) -> None:
        if not is_constant(source):
            self.guard(f"type({source}) is {self.constant(type(value))}", Role.CHECK)

    def guard_equal(self, source: Source, value: object, role: Role = Role.BRANCH) -> None:
        """Guard a value whose type is guarded already.

        `==` is wrong for NaN, zeros and units of time, so those compare by `repr`.
        """
        is_whole = isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64)
        if is_whole or isinstance(value, str | bytes | np.dtype) or (isinstance(value, float) and abs(value) > 0):
            self.guard(f"{source} == {self.constant(value)}", role)
        else:
            self.guard(f"repr({source}) == {self.constant(repr(value))}", role)

    def guard_distinct(self, sources: Sequence[Source]) -> None:
        """Guard that no two of these are the same object."""
        if len(sources) == 2:
            self.guard(" is not ".join(sources), Role.CHECK)
        elif len(sources) > 2:
            self.guard(f"len({{{', '.join(f'id({source})' for source in sources)}}}) == {len(sources)}", Role.CHECK)

    def _add(self, key: str, line: str) -> None:
        self._known[key] = f"v{len(self._known)}"
        self._lines.append(line)

    def finish(self, result: Source, is_plain: bool = False, is_consistent: bool = True) -> Replay:
        """The replay that gives this expression, of a recorder that has been sealed. See `Route` for the last flag."""
        assert self._checks is not None
        checks = tuple(self._lines[number] for number in self._checks)
        steps = [*(self._lines[number] for number in self._steps), *self._lines[self._sealed :], f"return {result}"]
        branches = frozenset(index for index, number in enumerate(self._checks) if number in self._truths)
        count = "plain += 1" if is_plain else "replayed += 1"
        route = Route(checks, (count, *steps), branches, self._fresh_calls > 1, is_consistent)
        return Replay([route], dict(self._constants.values()), {name: real for real, name in self._attributes.items()})

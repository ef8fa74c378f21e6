"""Writes the Python function that replays a trace: what it read, the guards on that, and one launch.

Its source holds only names made here. Users' values are constants in its globals, and their attribute names are put
into the compiled code object, so no text of theirs is ever parsed.

Of the names, `c3` is a constant, `(c3)` a constant that is part of fuseops, `v3` a value that is read, `a3_0` an item
of a tuple, and `k3` a random key.
"""

from __future__ import annotations

import functools
import textwrap
import types
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fuseops import faults
from fuseops.proxies.storage import Source
from fuseops.trace.replay.dependence import LOCAL, Dependents, Role

Entry: TypeAlias = Callable[..., Any]
"""What a call of a fused function goes to, such as a replay."""

MAX_LINES = 4000
"""A replay this long takes a tenth of a second to compile, and saves little."""


def is_fixed(source: Source) -> bool:
    """Whether this is part of fuseops, so that nothing read from it needs a guard."""
    return source.startswith("(")


def is_constant(source: Source) -> bool:
    """Whether this is the same object in every replay."""
    return source.startswith(("c", "("))


class Replay(NamedTuple):
    """A compiled replay, which `bind` makes callable."""

    code: types.CodeType
    constants: dict[str, object]

    def bind(self, miss: Entry, calls: types.CellType) -> Entry:
        """A function that calls `miss(args, kwargs)` if a guard fails or a read raises, and else counts in `calls`."""
        return types.FunctionType(self.code, self.constants | {"miss": miss}, closure=(calls,))


class Recorder:
    """Collects the lines of one replay. Most methods add a line, and give the name of its value."""

    def __init__(self) -> None:
        self.no_replay_reason: str | None = None
        """Why the trace cannot be replayed."""
        self._lines: list[str] = []
        self._known: dict[str, Source] = {}
        self._constants: dict[int, tuple[Source, object]] = {}
        self._attributes: dict[str, str] = {}
        self._fresh_calls = self._reserved = 0
        self._waiting: list[str] = []
        self._checks: int | None = None
        """How many lines may still miss, once the recorder is sealed."""
        self._roles: dict[int, Role] = {}
        """By line number, for the lines that are no mere reads."""
        self._after_call: Dependents | None = None
        self._after_effect: Dependents | None = None

    def disable_replay(self, reason: str) -> None:
        """Stop recording. The first reason is the one that is kept."""
        self.no_replay_reason = self.no_replay_reason or reason

    def seal(self) -> None:
        """From here on the replay may have had its effects, so it can no longer miss.

        If a planned call has effects, the reads and the guards that follow it move ahead of it.
        """
        self._checks = len(self._lines)
        if self._after_effect and not self.no_replay_reason:
            late = self._after_effect.among(self._lines, self._roles)
            if any(role is not Role.STEP for role in late.roles.values()):
                self.disable_replay("it needs a result after a compiled step that may write to outside")
            checks, steps = late.split(self._lines)
            self._lines, self._checks = checks + steps, len(checks)

    def before_call(self, has_effects: bool) -> None:
        """Call this before the line of a planned call or a compiled loop, which changes only arrays and generators."""
        self._after_call = self._after_call or Dependents(len(self._lines))
        if has_effects:
            self._after_effect = self._after_effect or Dependents(len(self._lines))

    @property
    def has_effects(self) -> bool:
        """Whether a planned call so far may write to an array from outside."""
        return self._after_effect is not None

    @property
    def branches_on_call(self) -> bool:
        """Whether a guard so far is on a value that follows from a planned call."""
        return self._after_call is not None and self._after_call.among(self._lines, self._roles).has_branch

    def branches_on_work(self, but_for_calls: bool) -> bool:
        """Whether a guard so far is on a value that follows from work on arrays, maybe but for planned calls."""
        lines = self._lines[: self._after_call.start] if but_for_calls and self._after_call else self._lines
        return Dependents(0).among(lines, self._roles).has_branch

    def drop_work(self) -> None:
        """Keep only the lines that need no work on arrays. Nothing but `seal` and `finish` may follow."""
        self._lines, _ = Dependents(0).among(self._lines, self._roles).split(self._lines)
        self._after_effect = None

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
        return self.read(f"{source}.{self._attributes.setdefault(name, f'name{len(self._attributes)}')}")

    def call(self, function: object, *sources: Source) -> Source:
        return self.read(f"{self.constant(function)}({', '.join(sources)})")

    def fresh(self, function: object, *sources: Source, role: Role = Role.WORK) -> Source:
        """A call that is made again even if an equal one was, because its result may be a new array."""
        self._fresh_calls += 1
        if not self.no_replay_reason:
            self._roles[len(self._lines)] = role
        unique = f"  # {len(self._lines)}"
        return self.read(f"{self.constant(function)}({', '.join(sources)}){unique}")

    def reserve(self) -> Source:
        """A name that `assign` defines later."""
        self._reserved += 1
        return "" if self.no_replay_reason else f"k{self._reserved}"

    def assign(self, name: Source, function: object, *sources: Source) -> None:
        self._lines.append(f"{name} = {self.constant(function)}({', '.join(sources)})")

    def guard(self, condition: str, role: Role = Role.BRANCH) -> None:
        """Have the replay miss unless a condition holds."""
        if not self.no_replay_reason and condition not in self._known:
            assert self._checks is None, "a guard comes after the replay's effects"
            self._roles[len(self._lines)] = role
            self._add(condition, f"if not ({condition}): break")

    def guard_before_launch(self, condition: str) -> None:
        """A guard that only work on arrays depends on. It is added by `before_launch`, if that is ever called."""
        self._waiting.append(condition)

    def before_launch(self) -> None:
        """Call this before the replay reads an array's elements, or returns."""
        for condition in self._waiting:
            self.guard(condition)
        self._waiting.clear()

    def guard_identity(self, source: Source, value: object) -> None:
        if not self.names(source, value):
            self.guard(f"{source} is {self.constant(value)}")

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

    def guard_equal(self, source: Source, value: object) -> None:
        """Guard a value whose type is guarded already.

        `==` is wrong for NaN, zeros and units of time, so those compare by `repr`.
        """
        is_whole = isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64)
        if is_whole or isinstance(value, str | bytes | np.dtype) or (isinstance(value, float) and abs(value) > 0):
            self.guard(f"{source} == {self.constant(value)}")
        else:
            self.guard(f"repr({source}) == {self.constant(repr(value))}")

    def _add(self, key: str, line: str) -> None:
        self._known[key] = f"v{len(self._known)}"
        self._lines.append(line)

    def _with_deletions(self, lines: list[str]) -> list[str]:
        """Delete each name after its last use, so that a replay of several launches frees arrays as NumPy would."""
        if self._fresh_calls < 2:
            return lines
        last = {name: number for number, line in enumerate(lines) for name in LOCAL.findall(line)}
        dying = defaultdict(list)
        for name, number in last.items():
            dying[number].append(name)
        return [f"{line}\ndel {', '.join(dying[n])}" if n in dying else line for n, line in enumerate(lines)]

    def finish(self, result: Source) -> Replay:
        """The replay that gives this expression, of a recorder that has been sealed."""
        lines = self._with_deletions([*self._lines, f"return {result}"])
        code = _compile("\n".join(lines[: self._checks]), "\n".join(lines[self._checks :]))
        real_names = {placeholder: name for name, placeholder in self._attributes.items()}
        names = tuple(real_names.get(name, name) for name in code.co_names)
        constants = dict(self._constants.values()) | {"is_interruption": faults.is_interruption}
        return Replay(code.replace(co_names=names), constants)


_TEMPLATE = """\
def enclosing(calls):
    def replay(*args, **kwargs):
        nonlocal calls
        while True:
            try:
{}
            except Exception as error:
                if is_interruption(error):
                    raise
                break
            calls += 1
{}
        return miss(args, kwargs)
    return replay
"""


@functools.lru_cache(maxsize=256)
def _compile(checks: str, rest: str) -> types.CodeType:
    text = _TEMPLATE.format(textwrap.indent(checks, " " * 16), textwrap.indent(rest, " " * 12))
    scope: dict[str, Any] = {}
    exec(compile(text, "<fuseops replay>", "exec"), scope)
    return scope["enclosing"](0).__code__

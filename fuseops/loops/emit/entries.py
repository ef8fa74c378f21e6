"""The ways into a loop's native function and out of it, and what becomes of an instruction that has no code."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from fuseops.loops.emit import operations
from fuseops.loops.emit.lessons import Lessons, Origin
from fuseops.loops.emit.outside import ROOT, UNBOUND, Missing
from fuseops.loops.emit.python import members, places, sequences
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import Compound, Item, NotCompiled, iterator
from fuseops.loops.front.instructions import Apply, Ending, Raise, Routine, assign_free
from fuseops.loops.front.loop import Loop
from fuseops.loops.front.variables import read_from_outside


class Frame(NamedTuple):
    """A routine that is under way, with its live registers. A caller's position is that of its call."""

    routine: Routine
    position: int
    registers: tuple[tuple[str, Item], ...]


Stack: TypeAlias = tuple[Frame, ...]


class Exit(NamedTuple):
    """A way out of the native function, and the type of what it leaves in the buffer. With no ending it bails out."""

    ending: Ending | None
    stack: Stack


class TooLong(NotCompiled):
    """No gap would help."""


def registers(site: Site, loop: Loop, position: int) -> dict[str, Item]:
    """Those with which the native code begins. A value that cannot be read counts only if it is needed."""
    routine, found = loop.routine, places.at_entry(site)
    members.capture_all(site)
    for name in sorted(routine.live[position]):
        is_place = routine.is_free(name) and places.is_variable(site, name)
        if not (is_place or isinstance(site.type_at((ROOT, "free", name)), Missing)):
            item: Item = site.capture(ROOT, "free", name)
            found[name] = item = site.open_to_keep(item) if name in loop.assigned or name[0] == "%" else item
            if type(item) is Compound and item.maker is iterator:
                source, done = item.parts
                cursor = sequences.Cursor.of(operations.iterate(site, source))
                found[name] = cursor._replace(done=done, stop=done).item  # type: ignore[arg-type]
    return found


def require_captured(site: Site, stack: Stack, present: Mapping[str, Item]) -> None:
    """Call this before Python does an instruction that raises. What it reads must be here, or have no value."""
    routine, position, _ = stack[-1]
    instruction = routine.instructions[position]
    assert isinstance(instruction, Apply | Raise)
    for name in sorted(
        {*(instruction.args if isinstance(instruction, Apply) else read_from_outside(instruction.statement))}
        - {*present}
    ):
        if (
            len(stack) == 1
            and (kind := site.captures.get((ROOT, "free", name), UNBOUND)) != UNBOUND
            and isinstance(kind, Missing)
        ):
            raise NotCompiled(kind.reason)


def note_failure(lessons: Lessons, origin: Origin, why: NotCompiled) -> None:
    """Make a gap of an instruction, or of the nearest call of it that Python can go on from. Otherwise it raises."""
    routine, position = origin[-1]
    where = f"{routine.name}, " if len(origin) > 1 else ""
    error = NotCompiled(f"{why} ({where}line {routine.lines[position]})")
    error.wider = why.wider
    is_variable = getattr(routine.instructions[position], "function", None) is assign_free
    is_branch = any(x.statements.get(max(filter(at.__ge__, x.statements), default=0)) for x, at in origin)
    error.line = None if is_branch or is_variable else origin[0][0].lines[origin[0][1]]
    depth = next((depth for depth, (each, _) in enumerate(origin) if not each.is_interpretable), len(origin))
    if lessons.gaps is not None and depth and not isinstance(why, TooLong):
        lessons.is_stale |= origin[:depth] not in lessons.gaps
        lessons.gaps[origin[:depth]] = error
    if not lessons.is_stale or isinstance(why, TooLong):
        raise error from None

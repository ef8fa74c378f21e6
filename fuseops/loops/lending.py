"""Has a loop's step make the stores that the trace has deferred, so that the call can still be replayed.

Native code, and Python after it, need real objects. Nothing else can see those that the call has made, so their
attributes go back to the trace afterwards. A store to any other is lent only if the call ends with the step.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection
from typing import Any, NamedTuple

from fuseops.loops import guarded
from fuseops.loops.emit.values import Path
from fuseops.loops.guarded import GuardedCaptures
from fuseops.loops.runner import CompiledLoop
from fuseops.proxies import trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Guarded
from fuseops.proxies.storage import Known
from fuseops.trace.journal.stores import Change
from fuseops.trace.tracer import Tracer


class Loan(NamedTuple):
    instances: list[Known]
    """Those that the call has made."""
    changes: list[Change]
    containers: set[Path]
    """The attributes with a list or a dict of the function's own, which only they have."""
    is_private: bool
    """Whether the attributes can go back to the trace."""
    may_end: bool
    """Whether they need not, since nothing else has the containers in them."""

    @property
    def given(self) -> tuple[Any, ...]:
        return tuple(value for _, _, (_, value), _ in self.changes)


def holder_of(path: Path) -> Path:
    """The variable or the attribute whose container has something, at any depth."""
    return holder_of(path[0]) if path[1] == "item" else path  # type: ignore[arg-type]


def is_own(held: object) -> bool:
    """Whether something is or has a container that the function made."""
    return any(type(part) in trees.MUTABLE for part in guarded.parts_in(held))


def loan_for(tracer: Tracer, compiled: CompiledLoop, captures: GuardedCaptures, sole: Collection[int]) -> Loan | None:
    """None if something that waits cannot be lent. `sole` has the ids of the containers that only an attribute has."""
    stores, loop = tracer.journal.stores, compiled.loop
    if compiled.lessons.members or not stores.has_only_attributes or tracer.journal.variables.has_stores():
        return None
    changes, instances = list(stores), stores.instances
    if tracer.code.may_catch or loop.after.is_caught or not all(guarded.can_hand_over(x.args[1]) for x in changes):
        return None
    holders = {holder_of(path) for path in compiled.inputs if is_own(captures.at(path))}
    containers = {path for path in holders if path[1] == "attribute" and id(captures.at(path)) in sole}
    if not containers.isdisjoint(map(holder_of, compiled.kept)):
        return None
    objects = [held.proxy_value for path in compiled.changed if type(held := captures.at(path)) is Guarded]
    is_private = not (stores.changes_outside or compiled.prints) and all(map(stores.is_made, objects))
    is_private &= not any(vars(base).get("__slots__") for each in instances for base in type(each.value).__mro__)
    may_end = all(id(x.args[1]) in sole for x in changes if is_own(x.args[1]))
    return Loan(instances, changes, containers, is_private, may_end)


@dataclasses.dataclass(frozen=True)
class Filler:
    """A loan in a step, which is given the instances, the owners and the values."""

    stores: tuple[tuple[Function, str], ...]
    changed: frozenset[str]
    """The names of the attributes that the loop may assign, or whose containers it may change."""

    def fill(
        self, instances: tuple[Any, ...], owners: tuple[Any, ...], values: tuple[Any, ...]
    ) -> list[dict[str, Any]]:
        for (store, name), owner, value in zip(self.stores, owners, values, strict=True):
            store(owner, name, value)
        return [dict(vars(each)) for each in instances]

    def read_back(self, instances: tuple[Any, ...], before: list[dict[str, Any]]) -> tuple[Any, ...]:
        """For each instance, its attributes' names and whether each is new, and then the new values."""
        layout, values = [], []
        for after, old in zip(map(vars, instances), before, strict=True):
            layout.append(tuple((x, x in self.changed or x not in old or old[x] is not after[x]) for x in after))
            values += [after[name] for name, is_new in layout[-1] if is_new]
        return tuple(layout), *values


def lend(tracer: Tracer, loan: Loan, compiled: CompiledLoop, ends: bool) -> tuple[Filler, tuple[Any, ...]]:
    """Take the stores from the journal. Gives the step's part, and its input."""
    tracer.journal.guard_apart()
    tracer.journal.stores.take()
    names = frozenset(str(key) for _, way, key in compiled.lessons.places if way == "attribute")
    names |= {str(path[2]) for path in map(holder_of, compiled.changed) if path in loan.containers}
    owners = tuple(Guarded(tracer, *change.owner) for change in loan.changes)
    instances = tuple(Guarded(tracer, *each) for each in loan.instances if not ends)
    return Filler(tuple((x.function, x.args[0]) for x in loan.changes), names), (instances, owners, loan.given)


def take_back(tracer: Tracer, loan: Loan, found: Known) -> None:
    """Give the journal what `Filler.read_back` has found."""
    stores, recorder, (layout, *values) = tracer.journal.stores, tracer.recorder, found.value
    recorder.guard(f"{found.source}[0] == {recorder.constant(layout)}")
    new = (Known(value, found.source and f"{found.source}[{index}]") for index, value in enumerate(values, 1))
    old = {(id(owner.value), name): value for _, owner, (name, value), _ in loan.changes}
    for instance, attributes in zip(loan.instances, layout, strict=True):
        stores.make(instance)
        for name, is_new in attributes:
            with tracer.pending.making():
                value = tracer.wrap(*next(new)) if is_new else old[id(instance.value), name]
            stores.set_attribute(object.__setattr__, instance, name, value)

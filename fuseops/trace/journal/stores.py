"""The stores, appends and messages that a trace has deferred. Later reads find them here.

They are made in order when the trace commits, and a replay makes them after its last check.
"""

from __future__ import annotations

import operator
import sys
import types
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from fuseops.proxies import trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Guarded
from fuseops.proxies.storage import Known
from fuseops.trace.replay.recorder import Recorder


class Change(NamedTuple):
    """A call that waits, as `function(owner, *args)`. The arguments may hold proxies."""

    function: Function
    owner: Known
    args: tuple[Any, ...]
    is_output: bool = False


class Home(NamedTuple):
    """The object that holds a value: a container, an instance's `__dict__`, or an instance with slots."""

    owner: Known
    is_namespace: bool = False

    @property
    def key(self) -> int:
        return id(self.owner.value.__dict__ if self.is_namespace else self.owner.value)


def home_of(owner: Known, name: str) -> Home:
    """Where an instance's own attribute is."""
    is_slot = any(type(vars(base).get(name)) is types.MemberDescriptorType for base in type(owner.value).__mro__)
    return Home(owner, not is_slot and type(owner.value).__dictoffset__ != 0 and not isinstance(owner.value, type))


class _Changed:
    """What waits for one home from outside."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self.values: dict[Hashable, Any] = {}
        """By attribute, key or index."""
        self.added: list[Any] | None = None
        """If items are added at its end, the last of them, or none if that is not known."""


class Stores:
    """The deferred changes of one trace.

    Two objects that are distinct here may be one in a replay, where a read from one would miss a store to the other.
    So each pair for which that would matter is noted, and `guard_apart` has the replay check them.
    """

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._changes: dict[Hashable, Change] = {}
        self._changed: dict[int, _Changed] = {}
        self._first: dict[Hashable, Home] = {}
        """The first home in which each key was stored."""
        self._apart: dict[int, Home] = {}
        self._made: dict[int, tuple[Known, dict[str, Any]]] = {}
        """The instances that the call has made, and the attributes that they are to get."""
        self._barriers = 0
        self.has_begun = False
        """Whether anything has been deferred so far."""
        self.has_containers = False
        """Whether a change to a container waits."""

    def __bool__(self) -> bool:
        return bool(self._changes or self._made)

    @property
    def changes_outside(self) -> bool:
        return bool(self._changes)

    @property
    def has_only_attributes(self) -> bool:
        """Whether all that waits is a store to an attribute."""
        return all(change.function in (setattr, object.__setattr__) for change in self._changes.values())

    @property
    def instances(self) -> list[Known]:
        """Those that the call has made."""
        return [instance for instance, _ in self._made.values()]

    def sole_containers(self) -> set[int]:
        """The ids of the lists, dicts and sets that only an attribute is to have."""
        found = {id(held[name]) for _, held in self._made.values() for name in held if trees.is_sole(held, name)}
        waiting = [each.values for each in self._changed.values()]  # their Changes have them too
        return found | {id(held[key]) for held in waiting for key in held if trees.is_sole(held, key, others=1)}

    # Deferring

    def make(self, instance: Known) -> None:
        """Note a new, empty instance. Its attributes are never computed if it dies first."""
        self._made[id(instance.value)], self.has_begun = (instance, {}), True

    def is_made(self, instance: object) -> bool:
        return id(instance) in self._made

    def set_attribute(self, function: Function, owner: Known, name: str, value: object) -> None:
        if made := self._made.get(id(owner.value)):
            made[1][name] = value
        else:
            self._store(home_of(owner, name), Change(function, owner, (name, value)))

    def set_item(self, owner: Known, key: Hashable, value: object) -> None:
        """For a dict, or for an index of a list that is not negative. A guard must settle whether the key is there."""
        self.has_containers = True
        self._store(Home(owner), Change(operator.setitem, owner, (key, value)))
        if isinstance(owner.value, dict) and key not in owner.value:
            self._change(Home(owner), None).added = []

    def _store(self, home: Home, change: Change) -> None:
        """It replaces an earlier store to the same place, unless something in between could see that one."""
        key, value = change.args
        self._change(home, key).values[key] = value
        earlier = self._changes.get(place := (self._barriers, home.key, key))
        self._changes[place] = earlier._replace(args=(earlier.args[0], value)) if earlier else change

    def append(self, function: Function, owner: Known, item: object) -> None:
        self.has_containers = True
        self._change(Home(owner), None).added = [item]
        self._changes[object()] = Change(function, owner, (item,))

    def extend(self, function: Function, owner: Known, items: object) -> None:
        self.has_containers = True
        self._change(Home(owner), None).added = []
        self.call(Change(function, owner, (items,)))

    def call(self, change: Change) -> None:
        """Defer a call that may look at what has been stored before it."""
        self._changes[object()], self.has_begun = change, True
        self._barriers += 1

    def _change(self, home: Home, key: Hashable) -> _Changed:
        self.has_begun = True
        self._first.setdefault(_kind_of(home, key), home)
        self._touch(home, key)
        return self._changed.setdefault(home.key, _Changed(home))

    # Reading

    def attribute(self, owner: Known, name: str) -> list[Any]:
        """The value that waits for an attribute, as a list of one or none."""
        if made := self._made.get(id(owner.value)):
            return [made[1][name]] if name in made[1] else []
        return self._stored(home_of(owner, name), name) if name in self._first else []

    def item(self, owner: Known, key: Hashable) -> list[Any]:
        """The same for an item."""
        return self._stored(Home(owner), key) if self._changed else []

    def _stored(self, home: Home, key: Hashable) -> list[Any]:
        self._touch(home, key)
        changed = self._changed.get(home.key)
        return [changed.values[key]] if changed and key in changed.values else []

    def added(self, owner: Known) -> list[Any] | None:
        """None unless items wait to be added to a container, and else the last of them if that is known."""
        if not self.is_changed(owner):
            return None
        changed = self._changed[id(owner.value)]
        return [] if changed.home.is_namespace else changed.added

    def is_changed(self, owner: Known) -> bool:
        """Call this before a container is read as a whole."""
        alike = dict if isinstance(owner.value, dict) else type(owner.value)
        for key, changed in self._changed.items():
            kind = dict if changed.home.is_namespace else type(changed.home.owner.value)
            if key != id(owner.value) and issubclass(kind, alike):
                self._apart |= {key: changed.home, id(owner.value): Home(owner)}
        return id(owner.value) in self._changed

    def attributes_of(self, instance: Guarded) -> dict[str, Any]:
        """Those that wait for an instance which the call has made."""
        made = None if instance.proxy_parts is not None else self._made.get(id(instance.proxy_value))
        return made[1] if made else {}

    def waiting_in(self, owner: Guarded) -> list[Any]:
        """The values that wait for an object's attributes or items."""
        value = owner.proxy_value
        homes = (id(value), id(value.__dict__) if type(value).__dictoffset__ else 0)
        found = [self._changed[key] for key in homes if key in self._changed]
        own = self.attributes_of(owner).values()
        return [*own, *(x for each in found for x in (*each.values.values(), *(each.added or ())))]

    def _touch(self, home: Home, key: Hashable) -> None:
        if (other := self._first.get(_kind_of(home, key))) and other.key != home.key:
            self._apart |= {other.key: other, home.key: home}

    def guard_apart(self) -> None:
        recorder = self._recorder
        homes = self._apart.values()
        recorder.guard_distinct(
            [recorder.attribute(x.source, "__dict__") if inside else x.source for x, inside in homes]
        )

    # Making the changes

    def replace_sole(self, convert: Function) -> None:
        """Convert each container that only an attribute is to have. Nothing but a commit may follow."""
        self._changed.clear()
        for _, values in self._made.values():
            values.update({name: convert(values[name]) for name in values if trees.is_sole(values, name)})
        for key, change in self._changes.items():
            if len(change.args) == 2 and trees.is_sole(change.args, 1):
                self._changes[key] = change._replace(args=(change.args[0], convert(change.args[1])))

    def forget_dead(self) -> None:
        """Drop the instances that nothing else refers to."""
        while dead := [key for key, (made, _) in self._made.items() if sys.getrefcount(made.value) <= 2]:
            for key in dead:
                del self._made[key]

    def __iter__(self) -> Iterator[Change]:
        """In order. The new instances are filled first, since nothing could see them until then."""
        for instance, values in self._made.values():
            store = setattr if has_plain_setattr(type(instance.value)) else object.__setattr__
            yield from (Change(store, instance, each) for each in values.items())
        yield from self._changes.values()

    def take(self) -> list[Change]:
        """The changes, which no longer wait here."""
        self.forget_dead()
        changes, self.has_containers = list(self), False
        for held in (self._changes, self._changed, self._first, self._apart, self._made):
            held.clear()
        return changes

    def replacements(self) -> Iterator[tuple[Known, Any]]:
        """Each value that a replay has read and that is to be replaced, with the new one, or None for a list."""
        recorder = self._recorder
        for function, (owner, source), args, _ in self._changes.values():
            is_item = function is operator.setitem
            if (is_item or function in (setattr, object.__setattr__)) and (
                read := recorder.known((recorder.item if is_item else recorder.member)(source, args[0]))
            ):
                yield Known(owner[args[0]] if is_item else getattr(owner, args[0]), read), args[1]
        for changed in self._changed.values():
            if changed.added is not None and type(changed.home.owner.value) is list:
                yield changed.home.owner, None


def has_plain_setattr(kind: Any) -> bool:
    return kind.__setattr__ in (object.__setattr__, types.SimpleNamespace.__setattr__)


def _kind_of(home: Home, key: Hashable) -> Any:
    """Equal for two places that would be the same if their homes were. Any two of a sequence may be."""
    return (
        key if home.is_namespace or isinstance(home.owner.value, dict) or type(key) is str else type(home.owner.value)
    )

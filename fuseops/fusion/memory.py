"""Gives each stored value a slot. A write makes a new version of an array, and this is where that becomes in place.

The order of the groups is fixed by then. A write that would change what is still to be read either waits in a buffer
of its own, or moves the array to another slot. So a stencil in a loop goes back and forth between two.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

from fuseops.fusion.allocator import Allocator
from fuseops.fusion.group import Group
from fuseops.fusion.kernel import IOTA, Access, Kernel
from fuseops.fusion.program import Slot
from fuseops.fusion.rewrites.writes import MAX_LOOK_BACK
from fuseops.graph import regions
from fuseops.graph.layout import Layout, relaid, through
from fuseops.graph.node import Address, Iota, Node, Parameter, Update
from fuseops.scalar.composite import Composite
from fuseops.scalar.memory import EMPTY


class _Read(NamedTuple):
    when: int  # the index of a group
    window: Layout
    by: Node | None = None  # the version that takes the array over, if that is the read


class Memory:
    """Where each value lies while the groups run. If it is `compact`, a map may overwrite an operand that it ends."""

    def __init__(
        self, inputs: list[Node], groups: list[Group], results: list[Node], written: list[Node], compact: bool
    ) -> None:
        self.allocator = Allocator(
            [Slot(each.dtype, each.layout, type(each.kind) is Parameter) for each in inputs], compact
        )
        self._compact = compact
        self._inputs, self._groups, self._results, self._written = inputs, groups, results, written
        self._homes = {node: (index, node.layout) for index, node in enumerate(inputs)}
        self._holders = dict(enumerate(inputs))
        """The latest version in each slot."""
        self._copies: dict[int, list[Kernel]] = defaultdict(list)
        """What has to be copied before each group, and after the last."""
        self._stores = {node: (i, window) for i, group in enumerate(groups) for node, window in group.stores}
        calls = [(index, group.call) for index, group in enumerate(groups) if group.call]
        self._last_check = max((index for index, call in calls if call.can_fail), default=-1)
        self._reads = self._find_reads()
        self._awaited = {index: list(self._reads[node]) for index, node in enumerate(inputs)}
        """The reads of all the versions in each slot. Those that are past may have been dropped."""
        self._owners: dict[Node, int] = {}
        """The versions that lead to the last of each written input. No others may use its memory."""
        for slot, node in enumerate(written):
            while node.changes:
                self._owners[node], node = slot, node.args[0]
        self._visible = set(results)
        """The results, and the versions whose memory they may take over."""
        for node in results:
            while node.changes:
                self._visible.add(node := node.args[0])
        self._now = 0

    def _find_reads(self) -> dict[Node, list[_Read]]:
        reads: dict[Node, list[_Read]] = defaultdict(list)
        begun: set[Node] = set()
        for index, group in enumerate(self._groups):
            for node, window in group.loaded:
                if type(node.kind) is Address:  # a gather may read anywhere, and at any time
                    reads[node.args[0]].append(_Read(index, node.layout, node))
                else:
                    reads[node].append(_Read(index, window))
            for version in group.versions.keys() - begun:
                reads[version.args[0]].append(_Read(index, version.layout, version))
            begun.update(group.versions)
        for node in (*self._results, *self._written):
            reads[node].append(_Read(len(self._groups), node.layout))
        return reads

    def access(self, node: Node, window: Layout) -> Access:
        if type(node.kind) is Iota:
            return Access(IOTA, node.dtype, window, address=True)
        if type(node.kind) is Address:
            return self.access(node.args[0], window)._replace(dtype=node.dtype, address=True)
        if not node.layout.size and node not in self._homes:
            self._settle(node, self._free_slot(node, node.layout, self._now), self._now)
        slot, layout = self._homes[node]
        return Access(slot, node.dtype, relaid(window, node.layout, layout))

    def operands(self, call: Node, results: list[Node]) -> tuple[Access, ...]:
        """What a library call reads, and then what it writes."""
        reads = [self.access(arg.base, arg.layout) for arg in call.args[len(call.changes) :]]
        return *reads, *(self.access(each, window) for each in results for window in each.changes or [each.layout])

    def start_scan(self, firsts: tuple[Node, ...], items: list[Node]) -> list[Kernel]:
        """The copies that give the carries their first values."""
        pairs = zip(firsts, items, strict=False)
        return [_copy(self.access(a, a.layout), self.access(b, b.layout)) for a, b in pairs if b.layout.size]

    def prepare(self, index: int) -> list[Kernel]:
        """Find slots for all that a group stores. Gives the copies that must come before it."""
        group, self._now = self._groups[index], index
        for version in group.versions:
            if version not in self._homes:
                self._place_version(version, index)
        for node, window in group.stores:
            if node not in self._homes:
                layout = self._layout_of(node, group)
                donated = self._donated(node, window, group) if self._compact and layout == node.layout else None
                self._settle(node, donated or self._free_slot(node, layout, index), index)
        return self._copies.pop(index, [])

    def finish(self) -> list[Kernel]:
        """The copies that leave the last version of each written input in its own memory."""
        end = len(self._groups)
        for slot, node in enumerate(self._written):
            if self._homes[node][0] != slot:
                stale = _changed_since(self._holders[slot], node)
                self._copy(node, [node.layout] if stale is None else stale, (slot, node.layout), end)
        for node in self._results:
            if node not in self._homes:  # it has no elements
                self._settle(node, self._free_slot(node, node.layout, end), end)
        return self._copies.pop(end, [])

    def numbering(self) -> list[int]:
        """The slots in a Program's order."""
        first = [*range(len(self._inputs)), *(self._homes[node][0] for node in self._results)]
        return list(dict.fromkeys([*first, *range(len(self.allocator.slots))]))

    def _layout_of(self, node: Node, producer: Group) -> Layout:
        """A table of results for all pairs is computed with the longer axis side by side, so it is stored that way."""
        domain = producer.domain
        is_pairwise = all(0 in window.strides for _, window in producer.loaded)
        if not (domain.inner and domain.rows_adjacent and is_pairwise and node.layout.size == math.prod(domain.outer)):
            return node.layout
        order = sorted(range(len(node.shape)), key=node.shape.__getitem__)
        layout, end = Layout.dense(node.shape, node.dtype.itemsize, order), len(self._groups)
        in_kernels = all(not by and when < end and not self._groups[when].call for when, _, by in self._reads[node])
        fits = in_kernels and all(through(read.window, node.layout, layout) for read in self._reads[node])
        return layout if fits else node.layout

    def _free_slot(self, node: Node, layout: Layout, now: int) -> tuple[int, Layout]:
        return self.allocator.take(Slot(node.dtype, layout), now, exact=node in self._visible), layout

    def _donated(self, node: Node, window: Layout, group: Group) -> tuple[int, Layout] | None:
        """The buffer of an operand whose last read, of each element, comes just before the store of that element."""
        for operand, part in () if group.call else group.loaded:
            slot, layout = self._homes.get(operand, (IOTA, None))
            if slot < len(self._inputs) or (operand.dtype, layout, part) != (node.dtype, node.layout, window):
                continue
            ends = self._holders[slot] is operand and self.allocator.last_use[slot] == self._now
            fits = node not in self._visible or self.allocator.slots[slot] == Slot(node.dtype, node.layout)
            in_step = (read.when < self._now or read == _Read(self._now, window) for read in self._awaited[slot])
            if ends and fits and all(in_step) and group.stores_last((node, window)):
                return slot, node.layout
        return None

    def _settle(self, node: Node, home: tuple[int, Layout], until: int) -> None:
        self._homes[node], slot = home, home[0]
        self._holders[slot] = node
        to_come = [read for read in self._awaited.get(slot, ()) if read.when >= self._now]
        self._awaited[slot] = to_come + self._reads[node]
        self.allocator.hold(slot, self._now, max([until, *(read.when for read in self._reads[node])]))

    def _place_version(self, version: Node, now: int) -> None:
        base, windows = version.args[0], version.changes
        pieces = version.args[1:] if type(version.kind) is Update else (version,)
        last = max(self._stores[piece][0] for piece in pieces)
        if base.op is EMPTY and base not in self._homes:
            home = self._free_slot(version, version.layout, now)
        elif not (blockers := self._blockers(version, pieces, self._homes[base][0], now)):
            home = self._homes[base]
        elif self._should_wait(version, due := self._first_use(version), max(blockers)):
            self._settle(version, self._homes[base], due)
            for piece, window in zip(pieces, windows, strict=True):
                self._place_waiting(piece, now, due)
                self._copies[due].append(_copy(self.access(piece, piece.layout), self.access(version, window)))
            return
        else:
            home = self._move(version, now)
        self._settle(version, home, last)
        if type(version.kind) is Update:
            for piece, window in zip(pieces, windows, strict=True):
                self._homes[piece] = home[0], self.access(version, window).window

    def _place_waiting(self, piece: Node, now: int, due: int) -> None:
        """A piece waits in a buffer of its own, unless its kernel stores the same values as a result."""
        (value,) = piece.args
        is_twice = self._stores.get(value) == self._stores[piece] and value in self._results
        kept = value if is_twice and (value.dtype, value.layout) == (piece.dtype, piece.layout) else piece
        if kept not in self._homes:
            self._settle(kept, self._free_slot(kept, kept.layout, now), due)
        self._homes[piece] = self._homes[kept]

    def _blockers(self, version: Node, pieces: tuple[Node, ...], slot: int, now: int) -> list[int]:
        """The groups that have to run before a slot's contents may change."""
        if slot < len(self._inputs) and self._owners.get(version) != slot:
            return [len(self._groups)]
        found = [self._last_check] if slot < len(self._inputs) and now <= self._last_check else []
        self._awaited[slot] = [read for read in self._awaited[slot] if read.when >= now and read.by is not version]
        for piece, window in zip(pieces, version.changes, strict=True):
            when, own = self._stores[piece]
            in_step = type(version.kind) is Update and self._groups[when].stores_last((piece, own))
            swept = relaid(own, piece.layout, window) if in_step else None
            for read in self._awaited[slot]:
                harmless = read.when < when or (read.when == when and not read.by and read.window == swept)
                if not harmless and regions.overlaps(read.window, window):
                    found.append(read.when)
        return found

    def _first_use(self, version: Node) -> int:
        return min(read.when for read in self._reads[version])

    def _should_wait(self, version: Node, due: int, blocker: int) -> bool:
        """A small change waits, and so does the last to an input. Any other moves the array, and is not copied."""
        is_small = 2 * sum(window.size for window in version.changes) < version.layout.size
        is_last = due == len(self._groups) and self._homes[version.args[0]][0] == self._owners.get(version)
        return type(version.kind) is Update and blocker < due and (is_small or is_last)

    def _move(self, version: Node, now: int) -> tuple[int, Layout]:
        """Another slot, brought up to date. One that still has an earlier version needs little copying."""
        base, windows = version.args[0], version.changes if type(version.kind) is Update else ()
        for earlier in _ancestors(base):
            home = self._homes.get(earlier)
            if home and self._holders[home[0]] is earlier and self._is_spare(home[0], version, now):
                self.allocator.hold(home[0], self.allocator.last_use.get(home[0], now), now)
                stale = _changed_since(earlier, base) or []
                stale = [old for old in stale if not any(regions.contains(new, old) for new in windows)]
                break
        else:
            home = self._free_slot(version, version.layout.compacted(version.dtype.itemsize), now)
            rest = regions.uncovered(version.layout, windows)
            stale = [version.layout] if rest is None else rest
        self._copy(base, stale, home, now)
        return home

    def _is_spare(self, slot: int, version: Node, now: int) -> bool:
        unread = all(read.when < now for read in self._awaited[slot])
        if slot >= len(self._inputs):
            return unread and self.allocator.last_use[slot] < now
        return unread and self._owners.get(version) == slot and now > self._last_check

    def _copy(self, node: Node, windows: list[Layout], home: tuple[int, Layout], when: int) -> None:
        for window in windows:
            target = Access(home[0], node.dtype, relaid(window, node.layout, home[1]))
            self._copies[when].append(_copy(self.access(node, window), target))


def _ancestors(node: Node) -> list[Node]:
    """A node, and the few versions before it."""
    found = [node]
    while found[-1].changes and len(found) < MAX_LOOK_BACK:
        found.append(found[-1].args[0])
    return found


def _changed_since(earlier: Node, node: Node) -> list[Layout] | None:
    versions = _ancestors(node)
    if earlier not in versions:
        return None
    return list(dict.fromkeys(window for each in versions[: versions.index(earlier)] for window in each.changes))


def _copy(source: Access, target: Access) -> Kernel:
    (kernel,) = Kernel(source.window.shape, Composite([target.dtype], [], [0]), (source,), (target,)).simplified()
    return kernel

"""The values that one kernel computes, and the merging of groups that sweep the same rows."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from fuseops.fusion.domain import Domain, Use
from fuseops.graph.layout import Layout, Shape
from fuseops.graph.node import Address, Iota, Node, Reduce, Store

MAX_COST = 1200
"""A kernel that does more than this many additions' worth of work takes over half a second to compile."""
MAX_OPERANDS = 48
"""A ufunc takes 64 operands, and the last op that is let in may bring a few."""
NETWORK_OPERANDS = 160
"""While a sorting network is let in, its wires and its tests for NaN count as operands, though none is stored."""
MAX_ROW_COST = 20
"""A map over the rows joins their reduction only if it is this light, since there it may lose its vectors."""


@dataclass(eq=False)
class Group:
    """`depth` counts the kernels that must run after this one."""

    depth: int
    domain: Domain
    stores: list[Use] = field(default_factory=list)
    computed: dict[Use, list[Use]] = field(default_factory=dict)
    """The operands of each value, with users before what they use."""
    loaded: dict[Use, None] = field(default_factory=dict)
    cuts: dict[Node, str] = field(default_factory=dict)
    cost: int = 0
    max_operands: int = MAX_OPERANDS
    versions: dict[Node, None] = field(default_factory=dict)
    """The new versions of arrays, of which it stores some pieces."""
    call: Node | None = None
    """What a library does for this group, in place of a kernel."""
    streams: list[Use] = field(default_factory=list)
    """The operands of that call which the group computes, and does not store."""
    phase: int = 0
    """How many phases of the program come after the one that it belongs to."""

    @property
    def full(self) -> bool:
        return self.cost > MAX_COST or len(self.loaded) + len(self.stores) > self.max_operands

    @property
    def sweeps_memory(self) -> bool:
        rank = len(self.domain.outer)
        return any(type(node.kind) is not Iota and any(window.strides[rank:]) for node, window in self.loaded)

    @property
    def awaited(self) -> list[Node]:
        """The values that must be in memory before it runs."""
        loaded = [node.args[0] if type(node.kind) is Address else node for node, _ in self.loaded]
        return loaded + [version.args[0] for version in self.versions]

    def stores_last(self, store: Use) -> bool:
        """Whether every load of an element comes before this store of it, however a target orders the sweeps."""
        if not self.domain.inner:
            return True
        stages: dict[Use, int] = {}
        for use, reads in reversed(self.computed.items()):
            stages[use] = max(stages.get(read, 0) for read in reads) + (type(use[0].kind) is Reduce)
        return not self.domain.is_per_row(store[1]) and stages[store] == max(stages.values())

    def joined(self, later: Group) -> Group:
        """This group and a later one over the same rows. If that is a map, its values become those of a row."""
        padding = (0,) * (len(self.domain.shape) - len(later.domain.shape))

        def move(use: Use) -> Use:
            return use[0], Layout(self.domain.shape, use[1].strides + padding, use[1].offset)

        new = {move(use): list(map(move, reads)) for use, reads in later.computed.items()}
        computed = {use: reads for use, reads in new.items() if use not in self.computed} | self.computed
        loaded = {use: None for use in (*map(move, later.loaded), *self.loaded) if use not in computed}
        stores = [*map(move, later.stores), *self.stores]
        cuts, versions = self.cuts | later.cuts, self.versions | later.versions
        cost = self.cost + later.cost
        return replace(self, stores=stores, computed=computed, loaded=loaded, cuts=cuts, cost=cost, versions=versions)


def share_sweeps(groups: list[Group], outputs: set[Node]) -> list[Group]:
    """The groups in the order in which they run, each moved into an earlier reduction over its rows if it can be."""
    kept: list[Group] = []
    hosts: dict[Shape, int] = {}
    producers: dict[Node, int] = {}
    for group in sorted(groups, key=lambda group: (-group.depth, not group.domain.inner)):
        place = hosts.get(group.domain.outer, -1)
        both = kept[place].joined(group) if place >= 0 and _agree(kept[place], group) else None
        if both and not both.full and all(producers.get(node, -1) < place for node in both.awaited):
            kept[place] = both
        else:
            place = len(kept)
            kept.append(group)
            hosts |= {group.domain.outer: place} if group.domain.inner else {}
        for node in (*(node for node, _ in group.stores), *group.versions):
            producers[node] = max(place, producers.get(node, -1))

    needed = outputs | {node for group in kept for node in group.awaited}
    needed |= {piece for group in kept for version in group.versions for piece in version.args}
    for group in kept:
        group.stores = [(node, window) for node, window in group.stores if node in needed or group.call]
        group.cuts = {node: cut for node, cut in group.cuts.items() if node in needed}
    return kept


def _agree(host: Group, group: Group) -> bool:
    if group.call or group.phase != host.phase:
        return False
    if any(type(node.kind) is Store for node, _ in group.loaded):  # a loop's rounds stay apart
        return False
    if not group.domain.inner:
        return group.cost <= MAX_ROW_COST
    same_walk = group.domain == host.domain or not (group.sweeps_memory and host.sweeps_memory)
    return group.domain.inner == host.domain.inner and same_walk

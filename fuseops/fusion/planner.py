"""From a graph to a Program: the rewrites, the partition, and the steps for each group."""

from __future__ import annotations

import typing
from collections.abc import Callable, Iterator
from enum import Enum, auto
from typing import NamedTuple, assert_never

from fuseops import faults
from fuseops.fusion import liveness, rounds
from fuseops.fusion.domain import Use
from fuseops.fusion.group import Group
from fuseops.fusion.kernel import IOTA, Access, Kernel
from fuseops.fusion.memory import Memory
from fuseops.fusion.packing import pack
from fuseops.fusion.partition import partition
from fuseops.fusion.program import (
    CallStep,
    CheckStep,
    MapStep,
    Program,
    ProgramStep,
    ScatterStep,
    StreamStep,
    steps_for,
)
from fuseops.fusion.rewrites import moduli, writes
from fuseops.fusion.rewrites.pieces import split_at_seams
from fuseops.fusion.rewrites.stages import stage_sums
from fuseops.fusion.rewrites.unroll import unroll_short
from fuseops.graph.freezing import Thawed, freeze, thaw
from fuseops.graph.layout import Layout
from fuseops.graph.node import (
    Call,
    Check,
    Const,
    Graph,
    Input,
    Item,
    Map,
    Node,
    Opaque,
    Reduce,
    Scan,
    Scatter,
    Store,
    Update,
)
from fuseops.graph.traversal import in_order
from fuseops.graph.verifier import verify
from fuseops.passes.lower import lower_products
from fuseops.passes.simplify import has_clutter, simplify
from fuseops.passes.slabs.mining import in_slabs
from fuseops.scalar.composite import CompositeBuilder, Ref

SPARE_PERCENT = 25
"""The contract's bound on a call's memory, beyond NumPy's peak."""
ALLOWANCE = 8 << 20
"""Bytes that a plan may take beyond that. So few stay in the cache, and fewer launches matter more."""
SAVING_PERCENT = 85
"""Of plans that are all over the bound, a slower one must take less than this share of a faster one's memory."""


class _Freedom(Enum):
    """How far a plan may depart from the program as it was written."""

    FULL = auto()  # any order, and every rewrite
    PHASES = auto()  # the program's order from phase to phase, so a write does not wait for a later one
    NONE = auto()  # and what the program computes twice or writes to memory is computed twice or written


_WRITE_REWRITES: dict[_Freedom, tuple[Callable[[list[Node]], list[Node]], ...]] = {
    _Freedom.FULL: (writes.merge_writes, writes.forward_reads, writes.merge_writes, split_at_seams),
    _Freedom.PHASES: (writes.merge_adjacent_writes, writes.forward_reads, writes.merge_adjacent_writes, split_at_seams),
    _Freedom.NONE: (writes.merge_adjacent_writes,),
}


class Request(NamedTuple):
    """What the planner is asked for: a graph, and what becomes of its outputs.

    The first are new arrays, the next are written into inputs, and the rest are nodes that must not fail.
    """

    graph: Graph
    results: int
    written: int = 0
    """So many outputs are the last versions of the first inputs, in order."""
    any_size: bool = False
    """Whether the graph would have been the same for arrays of another shape."""
    mixes_dtypes: bool = False
    """Whether the target can keep values of several dtypes in one buffer."""
    in_loop: bool = False
    """Whether it is the step of a scan."""
    on_gpu: bool = False
    in_slab: bool = False
    """Whether one thread runs it, among others that run the same."""

    def kept(self, outputs: list[Node]) -> list[Node]:
        """The outputs whose values outlast the call."""
        return outputs[: self.results + self.written]


def plan(request: Request) -> Program:
    """The fastest program whose buffers take about what NumPy's temporaries would, or else the smallest."""
    graph = _rewritten(request, _Freedom.FULL)
    groups = _partition(request, graph)
    best, _ = _program(request, graph, groups, compact=False)
    if len(best.buffers) == best.results or best.buffer_bytes <= _spare_bytes(best, 0):
        return best
    forms = (thaw(request.graph, merge) for merge in (True, False))
    peak = min(liveness.eager_peak(form.nodes, request.kept(form.outputs)) for form in forms)

    def fits(program: Program) -> bool:
        return program.buffer_bytes <= peak + _spare_bytes(program, peak)

    if fits(best):
        return best
    for program in _smaller_programs(request, graph, groups, slack=_spare_bytes(best, peak) // 2):
        if fits(program):
            return program
        if 100 * program.buffer_bytes < SAVING_PERCENT * best.buffer_bytes:
            best = program
    return best


def _spare_bytes(program: Program, peak: int) -> int:
    """What a program may take beyond NumPy's peak. One that runs at any size gets no allowance, which would scale."""
    return peak * SPARE_PERCENT // 100 + (0 if program.scale else ALLOWANCE)


def _smaller_programs(request: Request, graph: Thawed, groups: list[Group], slack: int) -> Iterator[Program]:
    """Plans that give up more and more speed for memory.

    The first have the same kernels in fewer buffers. The others run in phases, each with about `slack` bytes of dead
    buffers.
    """

    def compacted(graph: Thawed, groups: list[Group]) -> Iterator[Program]:
        program, lifetimes = _program(request, graph, groups, compact=True)
        yield program
        yield pack(program, lifetimes, request.mixes_dtypes)

    yield from compacted(graph, groups)
    for freedom in (_Freedom.PHASES, _Freedom.NONE):
        graph = _rewritten(request, freedom)
        stored = {node for group in _partition(request, graph) for node in (*dict(group.stores), *group.versions)}
        phases = liveness.phases(
            graph.nodes, request.kept(graph.outputs), stored, graph.inputs[: request.written], slack
        )
        yield from compacted(graph, _partition(request, graph, phases))


def _partition(request: Request, graph: Thawed, phases: liveness.Phases = liveness.ONE_PHASE) -> list[Group]:
    return partition(graph.nodes, set(graph.outputs), bool(request.written), phases, streams=not request.on_gpu)


def _program(request: Request, graph: Thawed, groups: list[Group], compact: bool) -> tuple[Program, list[int]]:
    """The groups' steps, and the lifetime of each slot. `compact` puts memory before speed."""
    inputs, nodes, outputs = graph
    results, written = outputs[: request.results], request.kept(outputs)[request.results :]
    memory = Memory(inputs, groups, results, written, compact)
    steps: list[ProgramStep] = []
    for index, group in enumerate(groups):
        steps += map(MapStep, memory.prepare(index))
        steps += _opaque_steps(request, group.call, group, memory) if group.call else steps_for(_kernel(group, memory))
    steps += map(MapStep, memory.finish())

    order = memory.numbering()
    slots = tuple(memory.allocator.slots[slot] for slot in order)
    program = Program(
        inputs=slots[: len(inputs)],
        buffers=slots[len(inputs) :],
        results=request.results,
        steps=tuple(steps),
        scale=_common_size([*inputs, *nodes], steps) if request.any_size else 0,
        written=frozenset(range(request.written)),
    ).relocated({slot: (index, 0) for index, slot in enumerate(order)})
    return program, [memory.allocator.busy[slot] for slot in order]


def _opaque_steps(request: Request, node: Node, group: Group, memory: Memory) -> list[ProgramStep]:
    """The steps of a node that nothing fuses into."""
    kind, stored = node.kind, [each for each, _ in group.stores]
    assert isinstance(kind, Opaque)
    match kind:
        case Call(primitive) if group.streams:
            others = tuple(memory.access(arg.base, arg.layout) for arg in node.args[len(group.streams) :])
            return [
                StreamStep(_kernel(group, memory), CallStep(primitive, others, (memory.access(node, node.layout),)))
            ]
        case Call(primitive):
            operands = memory.operands(node, stored)
            return [CallStep(primitive, operands[: len(node.args)], operands[len(node.args) :])]
        case Scatter(ufunc=ufunc):
            value, *indices, target = memory.operands(node, stored)
            return [ScatterStep(value, tuple(indices), target, ufunc)]
        case Check():
            return [CheckStep(memory.operands(node, stored)[0])]
        case Scan():
            return _scan_steps(request, kind, node.args, stored, memory)
        case _:
            assert_never(kind)


def _scan_steps(
    request: Request, loop: Scan, args: tuple[Node, ...], items: list[Node], memory: Memory
) -> list[ProgramStep]:
    copies = map(MapStep, memory.start_scan(args[: loop.carries], items))
    places = [(x.kind.output, memory.access(x, x.kind.timed or x.layout)) for x in items if isinstance(x.kind, Item)]
    reads = [memory.access(arg.base, arg.layout) for arg in args[loop.carries :]]

    def plan_body(graph: Graph, written: int) -> Program:
        return plan(Request(graph, 0, written, in_loop=True, on_gpu=request.on_gpu))

    def plan_slab(graph: Graph, results: int, written: int) -> Program:
        return plan(Request(graph, results, written, in_slab=True))

    if loop.is_parallel:
        return [rounds.plan_slabs(loop, places, reads, plan_slab)]
    return [*copies, rounds.plan_rounds(loop, places, reads, plan_body)]


def _rewritten(request: Request, freedom: _Freedom) -> Thawed:
    """The graph after the passes. Under FUSEOPS_DEBUG it is verified first, and after each pass that changes it."""
    merge, is_debugging = freedom is not _Freedom.NONE, faults.is_debugging()
    inputs, nodes, outputs = thaw(request.graph, merge)
    if is_debugging:
        verify(nodes, "before planning")

    def run(graph_pass: Callable[..., list[Node]], *args: object) -> list[Node]:
        new = graph_pass(outputs, *args)
        if is_debugging and new != outputs:
            verify([*inputs, *new], f"after {graph_pass.__name__}")
        return new

    if has_clutter(nodes) and (simpler := run(simplify)) != outputs:
        inputs, nodes, outputs = thaw(freeze(simpler, inputs)[0], merge)
    kinds = {type(node.kind) for node in nodes}
    if Call in kinds and not request.on_gpu and (mined := run(in_slabs, request.in_slab)) != outputs:
        inputs, nodes, outputs = thaw(freeze(mined, inputs)[0], merge)
        kinds |= {type(node.kind) for node in nodes}
    if Call in kinds and (lowered := run(lower_products, request.in_loop, request.on_gpu, request.in_slab)) != outputs:
        inputs, _, outputs = thaw(freeze(lowered, inputs)[0], merge)
    has_writes = Update in kinds or Store in kinds
    rewrites = list(_WRITE_REWRITES[freedom]) if has_writes else []
    if any(node.op is moduli.ABSOLUTE for node in nodes):
        rewrites.insert(0, moduli.skip_roots)
    if Reduce in kinds or Call in kinds:
        rewrites += [unroll_short, stage_sums]
    for rewrite in rewrites:
        if (new := run(rewrite)) != outputs:
            inputs, _, outputs = thaw(freeze(new, inputs)[0], merge)
    if has_writes:
        outputs = run(writes.spell_out_stores)
    outputs = run(writes.separate_results, inputs, request.results)
    return Thawed(inputs, in_order(outputs), outputs)


def _common_size(nodes: list[Node], steps: list[ProgramStep]) -> int:
    """The size of all the arrays, if they have one shape in C order and every kernel is one flat loop over it."""
    arrays = [node for node in nodes if node.shape]
    if (
        not arrays
        or type(arrays[0].kind) is not Input
        or arrays[0].layout.size < 2
        or not all(isinstance(step, MapStep) and step.kernel.shape for step in steps)
    ):
        return 0
    alike = all(
        (type(node.kind) in (Input, Map, Store) or node.kind == Update((node.layout,)))
        and node.shape == arrays[0].shape
        and node.layout.is_contiguous(node.dtype.itemsize)
        for node in arrays
    )
    return arrays[0].layout.size if alike and not any(isinstance(node.kind, Opaque) for node in nodes) else 0


def _kernel(group: Group, memory: Memory) -> Kernel:
    builder = CompositeBuilder()
    loaded, stores = list(reversed(group.loaded)), list(reversed(group.stores))
    refs: dict[Use, Ref] = {use: builder.input(use[0].dtype.newbyteorder("=")) for use in loaded}
    computed: dict[Use, int] = {}
    for use, operands in reversed(group.computed.items()):
        args = [node.kind.constant if type(node.kind) is Const else refs[node, window] for node, window in operands]
        assert use[0].op
        if type(use[0].kind) is Store and isinstance(args[0], int):
            refs[use] = computed[use] = args[0]
        else:
            refs[use] = computed[use] = builder.step(use[0].op, args, use[0].dtype)
    if group.streams:
        body, shape = builder.finish([typing.cast(int, refs[use]) for use in group.streams]), group.domain.shape
        streams = [
            (p, Access(IOTA, body.dtypes[p], Layout.dense(shape, body.dtypes[p].itemsize))) for p in body.outputs
        ]
        whole = Kernel(shape, body, tuple(memory.access(*use) for use in loaded), (), cuts=tuple(group.cuts.values()))
        return whole.extract(streams).with_axes(range(len(shape)))
    outputs = dict.fromkeys((computed[use], memory.access(*use)) for use in stores)
    return Kernel(
        group.domain.shape,
        builder.finish([step for step, _ in outputs]),
        tuple(memory.access(*use) for use in loaded),
        tuple(access for _, access in outputs),
        inner=len(group.domain.inner),
        cuts=tuple(group.cuts.values()),
    )

"""Graphs that are built with no tracer, by hand or by Hypothesis, and a record of those that a trace launches."""

import itertools
import weakref

import numpy as np
from random_support import generated

from fuseops import targets
from fuseops.graph import build, regions, scans
from fuseops.graph.freezing import freeze
from fuseops.graph.interpreter import evaluate
from fuseops.graph.layout import Layout
from fuseops.graph.node import INPUT, Node, Store, Update
from fuseops.graph.primitives.products import ABSORBING_MATMUL, DOT, MATMUL
from fuseops.graph.verifier import verify
from fuseops.scalar.memory import GATHER
from fuseops.scalar.reduction import ARGMAX, MAX, MIN, SUM
from fuseops.scalar.table import OPS

I2, I4, I8, F8 = map(np.dtype, ("i2", "i4", "i8", "f8"))
SLICES = [slice(None), slice(1, None), slice(None, -1), slice(None, None, 2), slice(None, None, -1), slice(1), -1]
MAX_SIZE = 2000
ARRAYS = weakref.WeakKeyDictionary()


def array_node(values):
    """An input, whose array is in ARRAYS."""
    ARRAYS[node := Node(INPUT, (), values.dtype, Layout(values.shape, values.strides))] = values
    return node


def frozen(outputs):
    """The graph of some nodes, and the arrays for its inputs."""
    graph, inputs = freeze(outputs)
    return graph, [ARRAYS[node] for node in inputs]


def mapped(name, *args):
    dtype = np.result_type(*(arg.dtype for arg in args))
    layout = build.result_layout(tuple(arg.layout for arg in args), dtype.itemsize)
    return build.apply(OPS[name], [build.cast(arg, dtype) for arg in args], dtype, layout)


def reduced(op, node, axes, keepdims=False):
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(node.shape) if keepdims or axis not in axes)
    args = [node]
    if op is ARGMAX:
        folded = tuple(n if axis in axes else 1 for axis, n in enumerate(node.shape))
        args.append(build.spread(build.iota(folded, I8), node.shape))
    return build.reduce(op, args, axes, args[-1].dtype, Layout.dense(shape, args[-1].dtype.itemsize))


def viewed(node, make_view):
    window = node.layout._replace(offset=0).viewed(make_view)
    return build.view(node, window._replace(offset=window.offset + node.layout.offset))


def running_total(sequence, first):
    """The call of a scan that adds up a sequence, its last carry, and the carries of all the rounds."""
    carry, element = (scans.stand_in(first.dtype, first.layout) for _ in range(2))
    loop = scans.scan(sequence.shape[0], {carry: first}, {element: sequence}, [mapped("add", carry, element)])
    loop = loop.with_args([first, sequence])  # with no copy of the first carry
    return loop, scans.last(loop, 0), scans.collected(loop, 0)


class RandomGraph:
    """A graph that grows by steps. Its floats are small whole numbers, so that no order of summing changes a result.

    Each step is a method that takes a node with some axes and elements, and gives a new one.
    """

    def __init__(self, choices):
        self.choices, self.nodes, self.seeds = choices, [], itertools.count()
        self.nodes.append(self.array(tuple(self.choose(4, 6, 1, 2, 5) for _ in range(self.choose(1, 2, 3)))))

    def choose(self, *options):
        return self.choices.choice(options)

    def grow(self, step):
        usable = [node for node in reversed(self.nodes) if node.shape and 0 < node.layout.size <= MAX_SIZE]
        self.nodes.append(getattr(self, step)(self.choose(usable[0], *usable)))

    def array(self, shape):
        """An input in C or Fortran order, reversed, or with gaps."""
        order, step = self.choose(("C", 1), ("F", 1), ("C", 1), ("C", -1), ("C", 2))
        values = np.random.default_rng(next(self.seeds)).integers(-9, 10, (*shape, abs(step)))
        values = values.astype(self.choose(I8, F8, I4, I2), order)[..., 0]
        return array_node(np.flip(values) if shape and step < 0 else values)

    def operand(self, shape):
        """An earlier node of this shape or a box of a larger one, a new input, or a constant."""
        ranked = [node for node in reversed(self.nodes) if len(node.shape) == len(shape)]
        source = self.choose(*(x for x in ranked if all(np.greater_equal(x.shape, shape))), "array", "constant")
        if source == "array":
            return self.array(shape)
        if source == "constant":
            return build.constant(self.choose(1, -3), I2)
        starts = [self.choose(0, have - need) for have, need in zip(source.shape, shape, strict=True)]
        box = tuple(regions.Interval(start, start + extent) for start, extent in zip(starts, shape, strict=True))
        return build.view(source, regions.part(source.layout, box))

    def axes(self, node):
        return self.choose(*(x for n in (1, 2, 3) for x in itertools.combinations(range(len(node.shape)), n)), ())

    def elementwise(self, node):
        return mapped(self.choose("subtract", "add", "maximum"), node, self.operand(node.shape))

    def view(self, node):
        key = (*(self.choose(*SLICES) for _ in node.shape), ...)
        return viewed(node, self.choose(lambda x: x[key], lambda x: x[key].T))

    def flatten(self, node):
        dense = build.copy(node, node.layout.compacted(node.dtype.itemsize))
        return build.view(dense, Layout.dense((dense.layout.size,), dense.dtype.itemsize))

    def broadcast(self, node):
        return build.spread(node, (2, *node.shape))

    def reduce(self, node):
        return reduced(self.choose(SUM, MAX, MIN, ARGMAX), node, self.axes(node), self.choose(True, False))

    def store(self, node):
        value = self.elementwise(node)
        return Node(Store(len(self.nodes)), (value,), value.dtype, value.layout)

    def writable(self, node):
        """The node, or a copy if it is a view."""
        return node if node.base is node else build.copy(node, node.layout.compacted(node.dtype.itemsize))

    def write(self, node):
        base = self.writable(node)
        window = self.view(base).layout
        return build.update(base, [(window, build.cast(self.operand(window.shape), base.dtype))])

    def write_repeatedly(self, node):
        for _ in range(self.choose(2, 3, 4)):
            node = self.write(node)
        return node

    def read_after_write(self, node):
        written = self.write(node)
        window = written.changes[0] if type(written.kind) is Update else written.layout
        read = self.view(self.choose(build.view(written, window), written))
        return mapped("negative", read)

    def roll_and_map(self, node):
        """A map over an array that is put together from two pieces, one of which may be a constant."""
        axis = self.choose(*range(len(node.shape)))
        extent, whole = node.shape[axis], Layout.dense(node.shape, node.dtype.itemsize)
        shift = self.choose(1, extent // 2)

        def part(layout, start, stop):
            box = [regions.Interval(*((start, stop) if each == axis else (0, n))) for each, n in enumerate(node.shape)]
            return regions.part(layout, tuple(box))

        wrapped = self.choose(
            build.view(node, part(node.layout, extent - shift, extent)), build.constant(7, node.dtype)
        )
        moved = build.view(node, part(node.layout, 0, extent - shift))
        pieces = [(part(whole, 0, shift), wrapped), (part(whole, shift, extent), moved)]
        self.nodes.append(rolled := build.update(build.empty(node.dtype, whole), pieces))
        return self.elementwise(self.choose(rolled, viewed(rolled, lambda x: x[1:])))

    def pool(self, node):
        """A reduction over the windows of an image."""
        size = self.choose(2, 3)
        image = mapped("add", self.array((5, size, 4, 2)), reduced(MAX, node, tuple(range(len(node.shape)))))
        image = self.choose(image, viewed(image, np.flip))
        return reduced(self.choose(SUM, MAX, MIN), image, (1, 3), self.choose(False, True))

    def nearest(self, node):
        """A short sum inside another reduction, as in a search for the nearest of some points."""
        size = self.choose(2, 3)
        gaps = mapped("subtract", self.array((16, 1, size)), self.array((14, size)))
        return reduced(self.choose(MIN, ARGMAX), reduced(SUM, mapped("absolute", gaps), (2,)), (1,))

    def sum_beside_reduction(self, node):
        """A sum over all the axes, beside a reduction over some of them."""
        wide = self.elementwise(build.spread(node, (self.choose(4, 5), *node.shape)))
        fewer = self.choose((0,), self.axes(wide))
        total = reduced(SUM, wide, tuple(range(len(wide.shape))), self.choose(False, True))
        return mapped("subtract", reduced(self.choose(SUM, MAX), wide, fewer), total)

    def indices(self, extent):
        return array_node(np.random.default_rng(next(self.seeds)).integers(0, extent, 3))

    def gather(self, node):
        """`node[..., indices]`."""
        offsets = mapped("multiply", self.indices(node.shape[-1]), build.constant(node.layout.strides[-1], I8))
        starts = build.addresses(viewed(node, lambda x: x[..., :1]))
        return build.apply(
            GATHER, [starts, offsets], node.dtype, Layout.dense((*node.shape[:-1], 3), node.dtype.itemsize)
        )

    def scatter(self, node):
        base, shape = self.writable(node), (3, *node.shape[1:])
        value = build.spread(build.cast(self.operand(shape), base.dtype), shape)
        return build.scatter(base, base.layout, value, [self.indices(base.shape[0])], self.choose(None, np.add))

    def product(self, node):
        """`node @ other`, or the same in which 0 absorbs, for a vector, a matrix or a stack."""
        terms = node.shape[-1]
        other = self.array(self.choose((terms, 3), (terms,), (terms, 70), (*node.shape[:-2], terms, 2)))
        primitive = self.choose(MATMUL, DOT, ABSORBING_MATMUL)
        if primitive is ABSORBING_MATMUL and min(len(node.shape), len(other.shape)) > 1:
            return build.call(primitive, [build.cast(node, F8), build.cast(other, F8)])[0]
        return build.call(DOT if primitive is DOT else MATMUL, [node, other])[0]

    def scan(self, node):
        first = build.copy(build.constant(0, node.dtype), Layout.dense(node.shape[1:], node.dtype.itemsize))
        _, last, stacked = running_total(node, first)
        return self.choose(stacked, last)


STEPS = [
    *("elementwise", "view", "write", "reduce", "flatten", "broadcast", "store", "gather", "scatter", "scan"),
    *("write_repeatedly", "read_after_write", "roll_and_map", "pool", "nearest", "sum_beside_reduction", "product"),
]


def graphs(featured):
    """The strategy for a graph and its inputs' arrays. One output is the node of one of the `featured` steps."""

    def make(choices):
        graph = RandomGraph(choices)

        def grow_at_random():
            for _ in range(choices.randint(0, 3)):
                graph.grow(choices.choice([*STEPS, *featured * 2]))

        grow_at_random()
        graph.grow(choices.choice(featured))
        outputs = [graph.nodes[-1]]
        grow_at_random()
        outputs += [graph.nodes[-1], choices.choice(graph.nodes[::-1])]
        return frozen([graph.writable(node) for node in outputs])

    return generated(make)


def recorded_launches(monkeypatch):
    """A list that gets the request, copies of the inputs, and the outputs of each launch of what is fused from now on.

    The outputs are the results and then the written inputs, or None if the launch refuses.
    """
    launches, compile_graph = [], targets.compile_graph

    def compile_recorded(target, request):
        program, launch = compile_graph(target, request)

        def recorded(*inputs):
            before, results = [np.copy(x) for x in inputs], launch(*inputs)
            outputs = None if results is None else [np.copy(x) for x in (*results, *inputs[: request.written])]
            launches.append((request, before, outputs))
            return results

        return program, recorded

    compile_recorded.cache_clear = compile_graph.cache_clear
    monkeypatch.setattr(targets, "compile_graph", compile_recorded)
    return launches


def evaluated(builder, nodes):
    """The values of nodes that a GraphBuilder has made, once they are verified. A check that fails raises."""
    outputs = [*nodes, *builder.checks]
    verify(outputs, "as built")
    graph, inputs = freeze(outputs)
    return evaluate(graph, [builder.arrays[node] for node in inputs])[: len(nodes)]

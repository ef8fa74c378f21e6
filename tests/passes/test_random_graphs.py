"""Each graph-to-graph pass of the planner keeps a graph valid, and keeps the values that the interpreter gives."""

import numpy as np
import pytest
from graph_support import array_node, frozen, graphs, reduced
from hypothesis import given, note
from random_support import repeatable
from support import same

from fuseops.fusion.rewrites import pieces, writes
from fuseops.fusion.rewrites.stages import stage_sums
from fuseops.fusion.rewrites.unroll import unroll_short
from fuseops.graph.freezing import freeze, thaw
from fuseops.graph.interpreter import evaluate
from fuseops.graph.node import Input
from fuseops.graph.printer import format_graph
from fuseops.graph.verifier import verify
from fuseops.passes.lower import lower_products
from fuseops.scalar.reduction import SUM

EXAMPLES = 100
MIN_SHARE = 0.3
"""Of the examples, a pass must change at least so many. Otherwise its test would prove little."""


def separate_results(outputs):
    separate = writes.separate_results(outputs, [node for node in outputs if type(node.kind) is Input], len(outputs))
    assert len(set(separate)) == len(separate) and all(type(node.kind) is not Input for node in separate)
    return separate


def lower_in_a_loop(outputs):
    return lower_products(outputs, in_loop=True)


def lower_for_a_gpu(outputs):
    return lower_products(outputs, on_gpu=True)


PASSES = {
    lower_products: ["product"],
    lower_in_a_loop: ["product"],
    lower_for_a_gpu: ["product"],
    writes.merge_writes: ["write_repeatedly"],
    writes.merge_adjacent_writes: ["write_repeatedly"],
    writes.forward_reads: ["read_after_write"],
    pieces.split_at_seams: ["roll_and_map"],
    unroll_short: ["pool", "nearest"],
    stage_sums: ["sum_beside_reduction"],
    writes.spell_out_stores: ["write", "store", "roll_and_map"],
    separate_results: ["elementwise", "write"],
}
"""Each pass, and the steps of a random graph that give it work."""


def after(graph_pass, graph):
    """The graph that a pass gives, once verified, and whether it differs."""
    inputs, _, outputs = thaw(graph)
    verify(outputs, "as generated")
    new = graph_pass(outputs)
    verify(new, f"after {graph_pass.__name__}")
    before, changed = (freeze(each, inputs)[0] for each in (outputs, new))
    return changed, changed.rows != before.rows


def keeps_values(passes, graph, arrays):
    """Run the passes in turn, compare the values after each with the first, and tell whether any changed the graph."""
    note(format_graph(graph))
    want, fired = evaluate(graph, arrays), False
    for graph_pass in passes:
        graph, is_changed = after(graph_pass, graph)
        if is_changed:
            fired = True
            note(f"after {graph_pass.__name__}:\n{format_graph(graph)}")
            for mine, theirs in zip(evaluate(graph, arrays), want, strict=True):
                np.testing.assert_array_equal(mine, theirs, strict=True)  # a maximum of 0.0 and -0.0 may be either
                assert graph_pass is separate_results or mine.strides == theirs.strides
    return fired


@pytest.fixture(autouse=True)
def small_arrays_are_split(monkeypatch):
    monkeypatch.setattr(pieces, "MIN_ELEMENTS_PER_PART", 1)
    monkeypatch.setattr(pieces, "MIN_ROW", 1)


@pytest.mark.parametrize("graph_pass", PASSES, ids=lambda graph_pass: graph_pass.__name__)
def test_a_pass_keeps_the_values_and_often_fires(graph_pass):
    fired = []

    @repeatable(EXAMPLES)
    @given(graphs(PASSES[graph_pass]))
    def check(example):
        fired.append(keeps_values([graph_pass], *example))

    check()
    print(f"changed {sum(fired)} of {len(fired)} graphs")
    assert sum(fired) >= MIN_SHARE * len(fired)


@repeatable(EXAMPLES)
@given(graphs(["write_repeatedly", "read_after_write", "roll_and_map"]))
def test_each_pass_takes_what_the_earlier_ones_give(example):
    keeps_values(PASSES, *example)


def test_an_unrolled_sum_of_negative_zeros_is_positive():
    graph, arrays = frozen([reduced(SUM, array_node(np.full((5, 2, 4, 2), -0.0)), (1, 3))])
    unrolled, is_changed = after(unroll_short, graph)
    assert is_changed
    same(evaluate(unrolled, arrays), [arrays[0].sum((1, 3))])

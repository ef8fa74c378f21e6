"""Nodes that are computed alike share an expression, however large they are, and no others do."""

import weakref

import numpy as np
from graph_support import array_node, frozen, mapped

from fuseops.graph import build
from fuseops.graph.freezing import thaw
from fuseops.graph.interning import expression, is_same
from fuseops.graph.node import Alias


def chain(x, length):
    for _ in range(length):
        x = mapped("add", x, x)
    return x


def test_long_chains_are_compared_in_full_and_then_freed():
    x, y = array_node(np.ones(2)), array_node(np.ones(2))
    first = chain(x, 20_000)
    assert is_same(first, chain(x, 20_000)) and not is_same(first, chain(y, 20_000))
    assert not is_same(first, chain(x, 19_999))
    shared = weakref.ref(expression(first))
    del first
    assert shared() is None


def test_only_an_opaque_annotation_makes_another_value():
    x = chain(array_node(np.ones(2)), 1)
    assert is_same(chain(build.annotated(x, Alias()), 1), chain(x, 1))
    assert not is_same(chain(build.annotated(x, Alias(is_opaque=True)), 1), chain(x, 1))


def test_thawing_merges_repeats_at_the_time_of_the_first():
    x = array_node(np.ones(2))
    early, between, late = chain(x, 1), mapped("negative", x), chain(x, 1)
    graph, _ = frozen([late, between, early])
    merged, other, again = thaw(graph).outputs
    assert merged is again and merged.time < other.time
    assert len(set(thaw(graph, intern=False).outputs)) == 3

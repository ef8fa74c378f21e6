"""The verifier rejects each kind of broken node, and under FUSEOPS_DEBUG names the pass that made it."""

import numpy as np
import pytest
from graph_support import F8, I8, array_node, frozen, mapped, reduced, running_total, viewed

from fuseops.fusion import planner
from fuseops.graph import build, regions, scans
from fuseops.graph.layout import Layout
from fuseops.graph.node import PARAMETER, Call, Item, Map, Node, Reduce, Store, Update
from fuseops.graph.primitives.linalg import SOLVE
from fuseops.graph.primitives.products import MATMUL
from fuseops.graph.verifier import MAX_NEIGHBOURS, InvalidGraphError, verify
from fuseops.scalar.memory import GATHER
from fuseops.scalar.reduction import ARGMAX, SUM
from fuseops.scalar.table import OPS


def changed(node, **fields):
    """A node like another, but for some fields."""
    return Node(**{name: getattr(node, name) for name in ("kind", "args", "dtype", "layout")} | fields)


def scan_of(step):
    """A scan over the rows of X, whose next carry is `step(carry)`."""
    carry = changed(ROW)
    return scans.scan(4, {carry: ROW}, {}, [step(carry)])


X, ROW, INTEGERS = array_node(np.ones((4, 6))), array_node(np.ones(6)), array_node(np.ones((4, 6), I8))
TOP, SECOND, INDICES = viewed(X, lambda x: x[0]), viewed(X, lambda x: x[1]), array_node(np.zeros(4, I8))
ADD, TOTAL = mapped("add", X, X), reduced(SUM, X, (0,))
UPDATE = build.update(X, [(TOP.layout, ROW), (SECOND.layout, ROW)])
PRODUCT = build.call(MATMUL, [X, ROW])[0]
SCATTER = build.scatter(X, X.layout, ADD, [INDICES], None)
CHECK = build.check(array_node(np.ones(2, bool)))
SCAN, LAST, STACKED = running_total(X, ROW)
STORE, ADDRESSES = Node(Store(1), (ADD,), F8, X.layout), build.addresses(X)

BROKEN = [
    (changed(X, args=(ROW,)), "number of operands must be 0"),
    (changed(X, layout=Layout((4, 6), (8,))), "an extent and a stride"),
    (changed(ADD, layout=X.layout._replace(offset=8)), "only a view may have an offset"),
    (changed(build.constant(1, F8), dtype=I8), "its number's dtype"),
    (changed(ROW, kind=PARAMETER), "no axes"),
    (build.iota((3,), F8), "integer dtype"),
    (changed(ADD, args=(X,)), "take and give these dtypes"),
    (changed(ADD, args=(X, INTEGERS)), "take and give these dtypes"),
    (changed(ADD, kind=Map(OPS["less"])), "take and give these dtypes"),
    (changed(ADD, kind=Map(GATHER)), "take and give these dtypes"),
    (changed(ADD, kind=Map(SUM)), "must be elementwise"),
    (changed(ADD, args=(X, ROW)), "the map's shape"),
    (changed(ADD, layout=Layout((4, 6), (96, 16))), "must be dense"),
    (changed(ADD, args=(X, SCAN)), "has no value"),
    (changed(TOTAL, kind=Reduce(SUM, (2,))), "axes must exist"),
    (changed(TOTAL, kind=Reduce(SUM, (1,))), "axes that it does not fold"),
    (changed(TOTAL, kind=Reduce(ARGMAX, (0,))), "number of operands must be 2"),
    (changed(TOTAL, args=(INTEGERS,)), "last operand's dtype"),
    (changed(TOTAL, args=(viewed(X, lambda x: x[:1]),)), "more than one element"),
    (changed(TOP, layout=Layout((6,), (8,), 152)), "base's bounds"),
    (changed(TOP, layout=Layout((6,), (-8,))), "base's bounds"),
    (changed(TOP, layout=Layout((6,), (8,), 4)), "base's bounds"),
    (changed(TOP, args=(TOP,)), "must not be a view"),
    (changed(TOP, dtype=I8), "base's dtype"),
    (changed(UPDATE, args=(X, ROW)), "number of operands must be 3"),
    (changed(UPDATE, kind=Update((TOP.layout, Layout((6,), (32,), 8)))), "disjoint"),
    (changed(UPDATE, kind=Update((TOP.layout, Layout((6,), (48,), 48)))), "base's bounds"),
    (changed(UPDATE, args=(X, ROW, X)), "window's dtype and shape"),
    (changed(UPDATE, layout=Layout((4, 6), (8, 32))), "base's dtype and layout"),
    (changed(STORE, dtype=I8), "operand's dtype and shape"),
    (changed(ADDRESSES, dtype=F8), "must be int64"),
    (changed(PRODUCT, args=(ROW, X)), "contracted axes"),
    (changed(PRODUCT, layout=ROW.layout), "the type that its primitive gives"),
    (changed(PRODUCT, dtype=I8), "the type that its primitive gives"),
    (changed(PRODUCT, kind=Call(SOLVE)), "square"),
    (changed(SCATTER, args=(X, ADD, PRODUCT)), "must be integers"),
    (changed(SCATTER, args=(X, INDICES, INDICES)), "what the indices pick"),
    (changed(CHECK, args=(X,)), "boolean"),
    (changed(SCAN, args=(ROW, viewed(X, lambda x: x[1:]))), "the body's input"),
    (scan_of(lambda carry: build.cast(carry, I8)), "carry must keep"),
    (scan_of(lambda carry: changed(mapped("negative", carry), dtype=I8)), "in the body of a scan, at n1"),
    (changed(LAST, kind=Item(1)), "must be a carry"),
    (changed(LAST, args=(PRODUCT,)), "must be a scan"),
    (changed(STACKED, kind=Item(0, Layout((3, 6), (48, 8)))), "must fill the item"),
]


def test_the_nodes_are_valid_before_they_are_broken():
    nodes = [ADD, TOTAL, TOP, UPDATE, PRODUCT, SCATTER, CHECK, LAST, STACKED, STORE, ADDRESSES, scan_of(lambda x: x)]
    assert verify(nodes, "as built") is None


@pytest.mark.parametrize(("node", "invariant"), BROKEN, ids=[invariant for _, invariant in BROKEN])
def test_a_broken_node_is_rejected(node, invariant):
    with pytest.raises(InvalidGraphError, match=invariant):
        verify([node], "as built")


def test_the_planner_verifies_its_input():
    graph, _ = frozen([changed(ADD, args=(X, ROW))])
    with pytest.raises(InvalidGraphError, match="before planning"):
        planner.plan(planner.Request(graph, 1))


def test_the_error_names_the_pass_and_prints_the_node(monkeypatch):
    def drop_an_operand(outputs):
        return [node.with_args(node.args[:1]) for node in outputs]

    monkeypatch.setattr(planner, "stage_sums", drop_an_operand)
    with pytest.raises(InvalidGraphError) as caught:
        planner.plan(planner.Request(frozen([ADD, TOTAL])[0], 2))
    assert str(caught.value).splitlines() == [
        "invalid graph after drop_an_operand, at n1: the op must take and give these dtypes",
        "    n0: float64[4, 6] = input",
        "    n1: float64[4, 6] = map add(n0)",
    ]


@pytest.mark.parametrize(("debug", "stages"), [("0", []), ("1", ["before planning", "after spell_out_stores"])])
def test_it_runs_only_under_debugging(monkeypatch, debug, stages):
    seen = []
    monkeypatch.setenv("FUSEOPS_DEBUG", debug)
    monkeypatch.setattr(planner, "verify", lambda nodes, stage: seen.append(stage))
    planner.plan(planner.Request(frozen([build.update(ADD, [(TOP.layout, ROW)])])[0], 1))
    assert seen == stages


def test_interleaved_windows_are_not_compared_in_all_pairs(monkeypatch):
    compared, wide = [], array_node(np.ones((6, 1000)))
    monkeypatch.setattr(regions, "overlaps", lambda a, b: compared.append((a, b)))
    verify([build.update(wide, [(Layout((6,), (8000,), 8 * column), ROW) for column in range(1000)])], "as built")
    assert 0 < len(compared) <= 1000 * MAX_NEIGHBOURS

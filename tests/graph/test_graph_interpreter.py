"""The NumPy interpreter gives what a compiled plan gives, for every kind of node and library call."""

import typing

import numpy as np
import pytest
from graph_support import F8, I8, array_node, frozen, recorded_launches, viewed
from support import run_python, same, values

import fuseops
from fuseops.graph import build
from fuseops.graph.interpreter import CheckFailedError, evaluate
from fuseops.graph.layout import Layout
from fuseops.graph.node import Annotation, Call, NodeKind, Store
from fuseops.graph.primitives.linalg import INVERSE, SOLVE
from fuseops.graph.primitives.products import ABSORBING_MATMUL, DOT, MATMUL
from fuseops.scalar.memory import GATHER

X, SQUARE, PICKS = values(6, 8), values(8, 8, seed=1), np.array([3, -1, 3, 0])


def write(x):
    x[1:, ::2] += x[:-1, 1::2]
    return np.roll(x, 1, 0) * 2


def scatter(x, picks):
    np.add.at(x, picks, 1.5)
    x[picks, picks] = np.arange(4)


def recur(x, w):
    return fuseops.scan(lambda h, row: (np.tanh(h @ w + row), h.sum()), x[0], x, reverse=True)


PROGRAMS = {
    "maps": (lambda x, k: np.where(x > k, np.exp(x), np.arange(8)).astype("f4"), X.astype(">f8"), 0.5),
    "views": (lambda x: x.T[::-1, 1:] + x[0, :, None], X[:, ::-2]),
    "reductions": (lambda x: (x.sum(0), x.argmax(1), x.T.argmin(), (x > 0).any(1)), X),
    "long product": (lambda x: x.prod(), 1 + values(5000) / 100),
    "updates": (write, X),
    "gathers": (lambda x, picks: x[:, picks] + (x * 2)[picks, 1], X[::-1].astype("f4"), PICKS),
    "searches": (lambda x, q: [np.searchsorted(x, q, side) for side in ("left", "right")], np.arange(9)[::2], PICKS),
    "scatters": (scatter, X, PICKS),
    "products": (lambda x, a: (x @ a, np.dot(x, a.reshape(2, 8, 4)), np.linalg.solve(a, x.T)), X, SQUARE),
    "inverse": (np.linalg.inv, SQUARE),
    "gradient": (lambda w, x: fuseops.grad(lambda w: np.square(x @ w).sum())(w), SQUARE, X),
    "scan": (recur, X, SQUARE),
    "cumulative sum": (lambda x: x.cumsum(1), X),
}


@pytest.fixture
def launches(monkeypatch):
    return recorded_launches(monkeypatch)


def launch_of(name, launches):
    function, *args = PROGRAMS[name]
    fuseops.fuse(function, strict=True)(*(x.copy() if function in (write, scatter) else x for x in args))
    assert len(launches) == 1
    return launches.pop()


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_agrees_with_the_compiled_plan(name, launches):
    request, inputs, outputs = launch_of(name, launches)
    same(request.kept(evaluate(request.graph, inputs)), outputs, rtol=1e-9, atol=1e-12)


def test_the_programs_have_every_kind_of_node_and_call(launches):
    rows = [row for name in PROGRAMS for row in launch_of(name, launches)[0].graph.rows]
    kinds = [kind for kind, *_ in rows]
    assert {*map(type, kinds), Store, *typing.get_args(Annotation)} == set(typing.get_args(NodeKind))
    assert {kind.primitive for kind in kinds if type(kind) is Call} == {MATMUL, ABSORBING_MATMUL, DOT, SOLVE, INVERSE}


@pytest.mark.parametrize(
    ("function", "args", "error"),
    [(lambda x, i: x[i], (X, PICKS + 3), IndexError), (np.linalg.solve, (SQUARE * 0, SQUARE), np.linalg.LinAlgError)],
)
def test_it_fails_where_a_launch_refuses(launches, function, args, error):
    with pytest.raises(error):
        fuseops.fuse(lambda a, b: function(a, b))(*args)
    ((request, inputs, outputs),) = launches
    assert outputs is None
    with pytest.raises(CheckFailedError):
        evaluate(request.graph, inputs)


@pytest.mark.parametrize("offset", [-8, X.nbytes])
def test_a_stray_address_raises(offset):
    start = build.addresses(viewed(array_node(X), lambda x: x[0, :1]))
    stray = build.apply(GATHER, [start, build.constant(offset, I8)], F8, Layout.dense((1,), 8))
    with pytest.raises(IndexError):
        evaluate(*frozen([stray]))


def test_it_is_not_imported_by_a_fused_call():
    code = """
        import sys, numpy as np, fuseops
        fuseops.fuse(lambda x: x + 1, strict=True)(np.ones(3))
        print("fuseops.graph.node" in sys.modules, "fuseops.graph.interpreter" in sys.modules)
    """
    assert run_python(code).split() == ["True", "False"]

"""A NumPy rule needs only a builder: the graph that it adds, run by the interpreter, gives NumPy's values."""

import numpy as np
import pytest
from graph_support import evaluated
from support import values

from fuseops.builder.refusals import Unfused
from fuseops.graph.interpreter import CheckFailedError
from fuseops.rules.table import GraphBuilder

X, PICKS = values(4, 6), np.array([3, -1, 0])


def write(x, picks):
    y = x.copy()
    y[1:, ::2] += x[:-1, 1::2]
    y[picks, 0] = 7
    y[y < 0] = np.exp(y[y < 0])
    return y


FUNCTIONS = {
    "maps": lambda x, picks: np.clip(x, -1, 1) ** 2 + np.where(x > 0, 1, x.round(1)),
    "views": lambda x, picks: np.moveaxis(x.reshape(2, 2, 6), 0, -1)[::-1].T,
    "reductions": lambda x, picks: x.std(0, ddof=1) + np.nanmax(x) + x.argmin(0) + x.prod(0),
    "cumulative": lambda x, picks: x.cumsum(1),
    "indexing": lambda x, picks: x[picks] + np.take(x, picks, 0, mode="wrap"),
    "joins": lambda x, picks: np.pad(np.roll(np.concatenate([x, x]), 3), 1, "reflect"),
    "writes": write,
    "products": lambda x, picks: np.einsum("ij,kj->ik", x, x) @ x.dot(x[0]),
    "linalg": lambda x, picks: np.linalg.solve(x[:, :4], np.linalg.inv(x[:, 2:])),
    "searches": lambda x, picks: np.interp(x, np.abs(x[0]).cumsum(), x[1]),
    "correlations": lambda x, picks: np.convolve(x.ravel(), x[0, :3], "same"),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_graph_gives_numpys_values(name):
    builder = GraphBuilder()
    result = FUNCTIONS[name](builder.constant_array(X), builder.constant_array(PICKS))
    np.testing.assert_allclose(*evaluated(builder, [result.proxy_node]), FUNCTIONS[name](X, PICKS), 1e-10, strict=True)


def test_a_bad_index_is_a_check_in_the_graph():
    builder = GraphBuilder()
    picked = builder.constant_array(X)[builder.constant_array(PICKS + 1)]
    with pytest.raises(CheckFailedError):
        evaluated(builder, [picked.proxy_node])


@pytest.mark.parametrize(
    "function", [np.trim_zeros, np.flatnonzero, float, lambda x: x.flags, lambda x: x.astype(object)]
)
def test_what_has_no_rule_is_refused(function):
    with pytest.raises(Unfused):
        function(GraphBuilder().constant_array(X))

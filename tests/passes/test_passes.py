"""Differentiation, the stable rewrites and the lowering of products, each from a graph to a graph with no tracer."""

import numpy as np
import pytest
from graph_support import evaluated
from support import agrees, values

from fuseops import FusionError
from fuseops.graph import build
from fuseops.graph.node import Call
from fuseops.graph.primitives.products import ABSORBING_MATMUL
from fuseops.graph.traversal import in_order
from fuseops.passes.differentiate import backward
from fuseops.passes.lower import lower_products
from fuseops.passes.stabilise import stabilise
from fuseops.rules.table import GraphBuilder
from fuseops.scalar.reduction import PROD

X = values(4, 4)


def overwrite(x):
    y = x * x
    y[1:3, ::2] = np.sin(x[:2, 1::2])
    y[x.argmax(0), 0] = x[1]
    return y


FUNCTIONS = {
    "map": lambda x: np.tanh(x) * x,
    "view": lambda x: x.T[::-1, 1:] * x[0, :, None],
    "reduce": lambda x: x.max(0) * x.sum(1),
    "update and scatter": overwrite,
    "gather": lambda x: x[x.argmin(0)] ** 2,
    "call": lambda x: np.linalg.inv(x) @ x[0],
    "scan": lambda x: x.cumprod(1),
}


def gradient(builder, x, loss):
    return backward(builder, {}, [x.proxy_node], [(loss.proxy_node, build.constant(1, loss.dtype))])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_derivative_matches_finite_differences(name):
    loss, builder = lambda x: np.cos(FUNCTIONS[name](x)).sum(), GraphBuilder()
    (found,) = evaluated(builder, gradient(builder, x := builder.constant_array(X), loss(x)))
    steps = 1e-6 * np.eye(X.size).reshape(-1, *X.shape)
    np.testing.assert_allclose(found.ravel(), [(loss(X + h) - loss(X - h)) / 2e-6 for h in steps], 1e-5, 1e-7)


def test_a_reduction_with_no_derivative_is_refused():
    builder = GraphBuilder()
    x = builder.constant_array(X)
    product = build.reduce(PROD, [x.proxy_node], (0, 1), X.dtype, x.sum().proxy_layout)
    with pytest.raises(FusionError, match="no derivative"):
        gradient(builder, x, builder.lazy(product))


@pytest.mark.parametrize(
    ("function", "name", "far"),
    [
        (lambda x: np.log(1 + np.exp(x)), "log(1 + exp(x))", [0, 1000]),
        (lambda x: np.log(1 / (1 + np.exp(-x))), "log(sigmoid(x))", [-1000, 0]),
        (lambda x: np.log(np.exp(x).sum(keepdims=True)), "log(sum(exp(x)))", [1000]),
        (lambda x: np.log(np.exp(x) / np.exp(x).sum()), "log(softmax(x))", [-2000, 0]),
    ],
)
def test_a_stable_form_keeps_the_values_and_does_not_overflow(function, name, far):
    for x, want in ((X[0], function(X[0])), (np.array([-1000.0, 1000]), far)):
        builder = GraphBuilder()
        node, fired = stabilise(builder, {}, function(builder.constant_array(x)).proxy_node)
        assert set(fired) == {name}
        np.testing.assert_allclose(*evaluated(builder, [node]), want, 1e-13)


def calls(outputs, **site):
    return [node.kind.primitive.name for node in in_order(lower_products(outputs, **site)) if type(node.kind) is Call]


def test_a_product_is_lowered_by_its_neighbours():
    builder = GraphBuilder()
    a, w = builder.constant_array(values(50, 20)), builder.constant_array(values(20))
    loss = np.square(a @ w).sum()
    assert calls([loss.proxy_node]) == ["matmul"]
    assert calls([loss.proxy_node], in_loop=True) == []
    assert calls([loss.proxy_node, *gradient(builder, w, loss)]) == []


@pytest.mark.parametrize("site", [{}, {"in_loop": True}, {"on_gpu": True}])
def test_zero_absorbs_infinity_however_a_product_is_lowered(site):
    builder = GraphBuilder()
    a, b = map(builder.constant_array, (np.array([[2.0, 0], [1, 1]])[:, ::-1], np.array([[np.inf, 1], [3, 4]])))
    (found,) = evaluated(builder, lower_products([ABSORBING_MATMUL(a, b).proxy_node], **site))
    np.testing.assert_array_equal(found, [[6, 8], [np.inf, 5]])


def test_a_chain_of_tiny_products_calls_no_library():
    def propagate(f, p, x):
        return f @ (f @ p @ f.T) @ f.T, f @ (f @ x)

    args = values(3, 3), values(3, 3, seed=1), values(3)
    assert not agrees(propagate, *args, rtol=1e-12).explain(*args).calls

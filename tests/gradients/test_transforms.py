"""`has_aux`, `stop_gradient`, `custom_vjp`, records as parameters, forward mode, Jacobians and Hessians."""

import dataclasses
import math
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from support import same, values

from fuseops import FusionError, custom_vjp, fuse, grad, hessian, jacobian, jvp, scan, stop_gradient, vjp, vmap
from fuseops import value_and_grad as with_value

X = values(3)
SCALE = 2.0


def close(got, want):
    same(got, want, rtol=1e-12, atol=1e-13)


@dataclasses.dataclass(frozen=True, slots=True)
class Bell:
    centre: np.ndarray
    width: float

    def __post_init__(self):
        assert self.width > 0

    def at(self, x):
        return ((x - self.centre) * SCALE).sum() / self.width


class Pair(NamedTuple):
    a: float
    b: float

    def total(self):
        return self.a * SCALE + self.b


def test_aux():
    function = lambda x: ((x * x).sum(), {"twice": 2 * x, "name": "x"})
    for _ in range(2):
        close(grad(function, has_aux=True)(X), (2 * X, {"twice": 2 * X, "name": "x"}))
    close(fuse(lambda x: with_value(function, has_aux=True)(x))(X), (function(X), 2 * X))
    close(grad(lambda x: grad(function, has_aux=True)(x)[1]["twice"].sum())(X), np.full(3, 2.0))


def test_records_and_the_state_that_their_methods_read(monkeypatch):
    of_bell, of_pair = grad(lambda bell: bell.at(X)), grad(lambda pair: pair.total())
    for scale, width in [(2.0, 1.0), (2.0, 4.0), (3.0, 4.0)]:
        monkeypatch.setitem(globals(), "SCALE", scale)
        got = of_bell(Bell(X - 1, width))
        close((got.centre, got.width), (np.full(3, -scale / width), np.float64(-3 * scale / width**2)))
        assert of_pair(Pair(1.0, width)) == Pair(scale, 1)
    assert of_bell.stats().replayed == 2


def test_a_record_that_overrides_a_variable_of_its_class():
    @dataclasses.dataclass
    class Scaled:
        x: np.ndarray
        scale = 1.0

    function, given = lambda p: p.x * p.scale, Scaled(X)
    slope, batched = grad(lambda p: function(p).sum()), vmap(function)
    for scale in (1.0, 5.0, 6.0):
        vars(given).update({} if scale == 1 else {"scale": scale})
        close((slope(given).x, batched(given)), (np.full(3, scale), X * scale))
        close(vars(vjp(function, given)[1](X)[0]), {"x": X * scale})


def test_a_custom_rule_on_a_method_that_writes_to_its_argument():
    def doubled(self, x):
        x *= 2
        return x

    model = type("Model", (), {"at": custom_vjp(doubled, lambda g, y, self, x: (None, 5 * g))})()
    loss = lambda x: (model.at(x) + x).sum()
    close(with_value(loss)(X), (loss(X.copy()), np.full(3, 6.0)))


@pytest.mark.parametrize("make", [pd.Series, lambda x: pd.DataFrame({"a": x, "b": x})])
@pytest.mark.parametrize("step", [lambda u: u.rolling(1).mean(), lambda u: u.sort_index()])
@pytest.mark.breaks
def test_no_gradient_is_lost_in_a_labelled_array(make, step):
    with pytest.raises(FusionError, match="cannot pass"):
        grad(lambda x: step(make(2 * x)).to_numpy().sum() * x[0])(X)


def test_stop_gradient():
    def doubled_later(x):
        held = stop_gradient(x)
        x *= 2
        return (held * x).sum()

    close(with_value(doubled_later)(X), (doubled_later(X.copy()), 2 * X))
    close(grad(lambda x: (x * stop_gradient({"x": [x]})["x"][0]).sum())(X), X)
    close(grad(lambda x: np.log(stop_gradient(1 + np.exp(x))).sum())(X), np.zeros(3))
    close(hessian(lambda x: (x * x * stop_gradient(x)).sum())(X), np.diag(2 * X))
    close(jvp(lambda x: x - stop_gradient(x), (X,), (X,)), (np.zeros(3), X))


@pytest.mark.breaks
def test_a_custom_rule_around_code_that_does_not_fuse():
    root = custom_vjp(lambda x: math.sqrt(x), lambda g, y, x: (g / (2 * y),))
    assert root(4.0) == 2 and grad(root)(4.0) == 0.25 and grad(grad(root))(4.0) == -1 / 32
    assert jvp(root, (4.0,), (2.0,)) == (2, 0.5) and vjp(root, 4.0)[1](2.0) == (0.5,)
    flipped = custom_vjp(lambda x: np.tile(x, 2), lambda g, y, x: (np.array(g.tolist()[:3]),))
    close(jacobian(flipped)(X), np.eye(6, 3))
    close(grad(lambda x: vmap(flipped)(x).sum())(np.ones((2, 3))), np.ones((2, 3)))
    with pytest.raises(FusionError, match="custom_vjp"):
        jvp(flipped, (X,), (X,))


def test_a_custom_rule_with_trees_and_captured_values():
    state = {"gain": 3.0}

    def backward(g, result, p, n, name):
        assert g[2] is None and name == "p"
        return {"x": g[0] * state["gain"] + g[1] * result[2], "k": None}, None, None

    def loss(x, w):
        parts = custom_vjp(lambda p, n, name: (p["x"] * w, p["x"].sum(), n + 1), backward)({"x": x, "k": w}, picks, "p")
        return parts[0].sum() + 5 * parts[1]

    slopes, picks = grad(loss, (0, 1)), np.arange(3)
    for state["gain"] in (3.0, 4.0):
        close(slopes(X, 2.0), (state["gain"] + 5.0 * (picks + 1), X.sum()))
    assert slopes.stats().replayed == 1


def test_a_custom_rule_in_a_scan_and_under_a_logarithm():
    times = custom_vjp(np.multiply, lambda g, y, c, k: (g, 7 * g))
    assert grad(lambda k: scan(lambda c, _: (times(c, k), None), 1.0, None, 5)[0])(2.0) == 35
    shifted = custom_vjp(lambda x: 1 + np.exp(x), lambda g, y, x: (g * y,))
    close(grad(lambda x: np.log(shifted(x)).sum())(X), np.ones(3))


def test_a_rule_that_is_not_linear_has_no_forward_mode():
    clipped = custom_vjp(lambda x: np.tile(x * 9, 2), lambda g, y, x: (np.clip(9 * g[:3], -1, 1),))
    close(jacobian(clipped)(X), np.eye(6, 3))
    with pytest.raises(FusionError, match="linear"):
        jvp(clipped, (X,), (X,))


def test_jvp_of_trees_and_of_complex_numbers():
    function = lambda p, z: (p["a"] * z.conj(), abs(z) ** 2, p["a"].argmax(), 1.5)
    z, dz = values(3, dtype="c16"), values(3, dtype="c16", seed=1)
    want = 2 * z.conj() + X * dz.conj(), 2 * (z.conj() * dz).real, None, np.float64(0)
    for _ in range(2):
        close(jvp(function, ({"a": X}, z), [{"a": np.full(3, 2)}, dz])[1], want)


def test_jacobians_as_sizes_dtypes_and_state_change():
    state = {}
    residuals = lambda p: p[0] * np.exp(p[1] * state["t"])
    matrix = jacobian(residuals)
    for size, dtype in [(40, "f8"), (40, "f8"), (50, "f8"), (60, "f8"), (70, "f8"), (2, "f8"), (0, "f8"), (40, "f4")]:
        p = values(2, dtype=dtype, seed=size)
        state["t"] = t = values(size, seed=size)
        growth = np.exp(p[1] * t)
        same(matrix(p), np.stack([growth, p[0] * t * growth], 1), rtol=1e-6)
    assert matrix.stats().replayed >= 2


@pytest.mark.parametrize("count", [1, 9])
def test_the_blocks_of_a_jacobian(count):
    w, t = np.asfortranarray(values(2, 3)), values(count)
    got = jacobian(lambda w, k: {"y": w[1, 0] * k * t, "c": 1.0}, (0, 1))(w, 2.0)
    of_w = 2 * t[:, None, None] * (np.arange(6).reshape(2, 3) == 3)
    close(got, {"y": (of_w, w[1, 0] * t), "c": (np.zeros((2, 3)), np.float64(0))})


def test_the_transforms_nest():
    function, v = lambda x: (x**3).sum() * x[0], values(3, seed=1)
    want = np.diag(6 * X * X[0]) + np.outer(3 * X**2, [1, 0, 0]) + np.outer([1, 0, 0], 3 * X**2)
    close(hessian(function)(X), want)
    close(jvp(grad(function), (X,), (v,))[1], want @ v)
    close(grad(lambda x: jvp(function, (x,), (v,))[1])(X), want @ v)
    close(jvp(lambda x: jvp(function, (x,), (v,))[1], (X,), (v,))[1], v @ want @ v)
    close(vmap(hessian(function))(np.stack([X, 2 * X])), np.stack([want, 4 * want]))
    close(grad(lambda x: jacobian(lambda y: np.outer(y, x) ** 2)(x).sum())(X), 2 * (X @ X) + 4 * X * X.sum())
    assert grad(lambda x: x * jvp(lambda y: x + y, (x,), (1.0,))[1])(2.0) == 1


def test_a_jacobian_through_a_scan():
    path = lambda k: scan(lambda c, _: (c * k[0] + k[1], c), 1.0, None, 4)[1]
    close(jacobian(path)(np.array([2.0, 3])), np.array([[0.0, 0], [1, 1], [7, 3], [27, 7]]))


@pytest.mark.breaks("bool")
def test_a_jacobian_follows_branches():
    matrix = jacobian(lambda x: np.tile(np.sin(x) if np.exp(x).sum() > 5 else x * x, 2))
    for x in (X, X + 3, X):
        close(matrix(x), np.tile(np.diag(np.cos(x) if x[0] > 2 else 2 * x), (2, 1)))


def test_on_a_gpu(cuda_runtime):
    both = fuse(lambda x: (vmap(jacobian(np.sin))(x), jvp(np.sin, (x,), (x,))[1]), target="cuda")
    x = values(2, 3)
    close(both(x), (np.cos(x)[..., None] * np.eye(3), x * np.cos(x)))


def with_rule(backward):
    return grad(lambda x: custom_vjp(np.sin, backward)(x).sum())(X)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: grad(np.sum, has_aux=True)(X), TypeError, "pair"),
        (lambda: jvp(np.sin, X, X), TypeError, "tuple"),
        (lambda: jvp(np.sin, (X,), (X, X)), TypeError, "tuple of 1"),
        (lambda: jvp(np.sin, (X,), (X[:2],)), ValueError, "tangent has shape"),
        (lambda: jvp(np.sin, (X,), (X * 1j,)), TypeError, "complex128"),
        (lambda: jvp(np.sin, (X,), (None,)), TypeError, "NoneType"),
        (lambda: vjp(lambda x: {"y": x}, X)[1]({"z": X}), TypeError, "dict with"),
        (lambda: jvp(lambda x: np.i0(x), (X,), (X,)), FusionError, "i0"),
        (lambda: jacobian(lambda x: np.i0(x))(X), FusionError, "i0"),
        (lambda: grad(lambda x: vmap(np.i0)(x).sum())(X), FusionError, "i0"),
        (lambda: grad(lambda x: custom_vjp(lambda y: np.i0(x), lambda *_: (None,))(x).sum())(X), FusionError, "i0"),
        (lambda: jvp(lambda x: SimpleNamespace(y=x), (X,), (X,)), TypeError, "not a SimpleNamespace"),
        (lambda: vjp(lambda x: pd.Series(x) * 2, X)[1](X), TypeError, "Series takes no cotangent"),
        (lambda: grad(lambda x: stop_gradient(SimpleNamespace(y=x)).y.sum())(X), TypeError, "not a SimpleNamespace"),
        (lambda: grad(lambda x: custom_vjp(lambda y: pd.Series(y), print)(x).sum())(X), TypeError, "not a Series"),
        (lambda: jacobian(np.argsort)(X), TypeError, "int64"),
        (lambda: jacobian(np.sin)(X * 1j), TypeError, "real"),
        (lambda: with_rule(lambda g, y, x: g), TypeError, "tuple of 1"),
        (lambda: with_rule(lambda g, y, x: (g[:2],)), ValueError, "shape"),
        (lambda: with_rule(lambda g, y, x: (g[np.array([0, 1, 5])],)), IndexError, "out of bounds"),
    ],
)
@pytest.mark.breaks
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_second_derivatives_of_several_results_and_of_carries():
    def path(a, b):
        return scan(lambda c, _: (np.sin(c * a + b), None), a, None, 3)[0]

    def unrolled(a, b):
        return np.sin(np.sin(np.sin(a * a + b) * a + b) * a + b)

    twice = lambda f: lambda a, b: (y := f(a, b), y * y)
    close(hessian(twice(path), (0, 1))(0.3, 0.5), hessian(twice(unrolled), (0, 1))(0.3, 0.5))
    outer = lambda f: grad(lambda a: sum(jacobian(twice(f))(a, 0.5)))(0.3)
    close(outer(path), outer(unrolled))
    cubes = hessian(lambda d: (np.linalg.eigh(np.diag(d))[0] ** 3).sum() + np.linalg.slogdet(np.diag(d))[1] ** 2)
    d = np.array([1.0, 2, 4])
    close(cubes(d), np.diag(6 * d - 2 * np.log(8) / d**2) + 2 / np.outer(d, d))


@pytest.mark.breaks("captures")
def test_a_rule_that_captures_a_value_of_a_case_or_a_round():
    def through(x, k):
        return custom_vjp(np.sin, lambda g, y, x: (g * k,))(x)

    k = np.array([1.0, 2, 3])
    close(vmap(grad(through))(X, k), k)
    close(grad(lambda x: vmap(through)(x, k).sum())(X), k)
    close(grad(lambda x: scan(lambda c, e: (c + through(x, e), None), 0.0, k)[0])(1.0), k.sum())
    close(
        grad(lambda x: scan(lambda c, e: (through(c, c + e), None), x, k)[0])(1.0),
        2 * (np.sin(1) + 2) * (np.sin(np.sin(1)) + 3),
    )


def test_a_shared_matrix_goes_into_one_product():
    a, w = values(30, 9), values(9, seed=1)
    curvature = hessian(lambda w: np.cos(a @ w).sum())
    close(curvature(w), -(a.T * np.cos(a @ w)) @ a)
    assert "matmul" in str(curvature.explain(w))
    a[0, 0] = np.inf
    close(jacobian(lambda w: a @ w)(w), a)
    close(jacobian(lambda v: v @ a)(values(30)), a.T.copy())


def test_second_derivatives_of_large_stencils():
    """The energy is quadratic, so its Hessian times a vector is its gradient there."""
    energy = lambda u: (
        ((u[1:, 1:] - 2 * u[:-1, 1:] + u[1:, :-1][::-1]) ** 2).sum() + (u[1:] * u[:-1]).sum() + (u * u).sum()
    )
    forward = fuse(lambda u, v: jvp(grad(energy), (u,), (v,))[1])
    reverse = grad(lambda u, v: (grad(energy)(u) * v).sum())
    for rows, order in [(70, "C"), (75, "C"), (81, "C"), (70, "F")]:
        u, v = (values(rows, rows + 3, seed=seed).copy(order) for seed in (0, 1))
        close((forward(u, v), reverse(u, v)), (grad(energy)(v),) * 2)
    close(vmap(forward, (None, 0))(u, np.stack([u, v])), np.stack([grad(energy)(u), grad(energy)(v)]))

"""Gradients against finite differences of the plain function, to second order."""

import numpy as np
import pytest
import scipy.special as sp
from support import same, values

import fuseops
from fuseops import grad, nn
from fuseops.scalar import special
from fuseops.scalar.table import UFUNCS

STEP = 1e-6


def differences(function, args, directions):
    ahead, behind = ([x + sign * STEP * d for x, d in zip(args, directions, strict=True)] for sign in (1, -1))
    return (np.asarray(function(*ahead)) - np.asarray(function(*behind))) / (2 * STEP)


def check(function, *args):
    """Along a random direction, with a random weight on each result. Nothing may break."""
    every = tuple(range(len(args)))
    results = function(*[x.copy() for x in args])
    weights = [values(*np.shape(y), seed=7 + i) for i, y in enumerate(results if type(results) is tuple else [results])]
    directions = [values(*x.shape, seed=20 + i) for i, x in enumerate(args)]

    def loss(*args):
        results = function(*args)
        return sum(
            np.sum(y * w) for y, w in zip(results if type(results) is tuple else [results], weights, strict=True)
        )

    def slope(*args):
        return sum(np.sum(g * d) for g, d in zip(grad(loss, every)(*args), directions, strict=True))

    for scalar in (loss, slope):
        got = fuseops.fuse(grad(scalar, every), strict=True)(*args)
        assert [(g.shape, g.dtype) for g in got] == [(x.shape, x.dtype) for x in args]
        along = sum(np.sum(g * d) for g, d in zip(got, directions, strict=True))
        plain = scalar if scalar is loss else fuseops.fuse(scalar, strict=True)
        np.testing.assert_allclose(along, differences(plain, args, directions), rtol=1e-5, atol=1e-6)


FLOAT_UFUNCS = [u for u in UFUNCS if any(loop.startswith("d" * u.nin + "->d") for loop in u.types)]


@pytest.mark.parametrize(
    "ufunc", [*FLOAT_UFUNCS, *(getattr(sp, name) for name in special.ENTRIES)], ids=lambda u: u.__name__
)
def test_each_op(ufunc):
    candidates = np.random.default_rng(0).uniform(-3, 3, (ufunc.nin, 60))
    with np.errstate(all="ignore"):
        near = [np.atleast_2d(ufunc(*candidates * scale))[0] for scale in (0.97, 1, 1.03)]
    inside = candidates[:, (np.abs(near) < 50).all(0) & (abs(candidates) > 0.1).all(0)]
    assert inside.size > 5
    check(ufunc, *inside.copy())


def writes(x, y):
    z = np.zeros((5, 4))
    z[1:4] = x * y
    z[::2] *= z[1]
    z[:, 0] += z[:, 3] ** 2
    x[0] = np.sin(y[1])
    np.multiply(z[:3], x, out=z[2:], where=y > 0)
    return z * z, x * y


def masks(x, y):
    z = np.empty_like(x)
    z[x > 0] = np.sqrt(x[x > 0]) * y[x > 0]
    z[x <= 0] = np.log(-x[x <= 0])
    return z, x[y > 0].mean() * y[y > 0].max()


def scatters(x, y):
    z = x * y
    z[[2, 0, 2]] = np.sin(y)
    np.add.at(z, ([1, 1, 0], [3, 3, 1]), x[0, :3] ** 2)
    return z * z


def long_loop(x, y):
    out = np.zeros((40, 4))
    for t in range(1, 40):
        out[t] = np.tanh(out[t - 1] * x[t % 3] + y[0])
        y = y * 0.9 + 0.1 * np.sin(x)
    return out


LABELS = np.array([3, 0, 1])
FUNCTIONS = {
    "broadcasts": lambda x, y: np.sin(x[:, :1] * y[0] + x[1, 1]) * np.broadcast_to(y[:, None], (3, 2, 4)).sum(1),
    "views": lambda x, y: (
        x.T[::-1] * y.reshape(4, 3),
        (x * y)[1:, ::2] ** 2,
        np.diagonal(x * x),
        x.T.ravel() * y.ravel(),
    ),
    "a stencil": lambda x, y: (x[:, 2:] - 2 * x[:, 1:-1] + y[:, :-2] * x[:, :-2]) ** 2,
    "selections": lambda x, y: (np.where(x > y, x * y, y**3), np.clip(x * x, y, 1), np.clip(x, -0.5, 0.5) * y),
    "powers": lambda x, y: (x**2 + x**3 + x**-1 + abs(x) ** 0.5 + abs(x) ** 1.7, 2**y * np.ldexp(x, 3)),
    "casts": lambda x, y: x.astype(int) * y * y + (x > 0) * x * y,
    "joins": lambda x, y: (np.concatenate([x * y, y]) ** 2, np.roll(x, 1, 1) * y, np.pad(x * y, 1, "edge") ** 2),
    "writes": writes,
    "masks": masks,
    "gathers": lambda x, y: (
        (x * y)[[0, 2, 0, 0]] ** 2,
        np.sin(x)[np.arange(3), LABELS],
        np.take(y[:, ::-1], [1, 1], 1) ** 2,
    ),
    "scatters": scatters,
    "interp": lambda x, y: np.interp(x, np.arange(-2, 2) + y[1] / 9, y[0]) ** 2,
    "sums": lambda x, y: ((x * y).sum(0) ** 2, (x * y).mean() ** 2, x.var(1) * y.std(1), np.linalg.norm(x * y, axis=0)),
    "extremes": lambda x, y: ((x * y).max(1) ** 2, np.min(x * x) * np.ptp(y), np.nanmax(x * y)),
    "products": lambda x, y: (x.prod(1), np.prod(x * y)),
    "matmul": lambda x, y: (
        np.tanh(x @ y.T),
        x @ y[0],
        x[:, 0] @ y,
        x[0] @ y[1],
        np.stack([x, y]) @ y.T,
        x @ np.stack([x.T, y.T]),
    ),
    "dot": lambda x, y: (x.dot(y.T), np.dot(np.stack([x, y]), np.stack([y.T, x.T])), np.outer(x[0], y[1])),
    "einsum": lambda x, y: (np.einsum("ij,kj->ki", x, y), np.einsum("ij,ij->j", x, y), np.tensordot(x, y, 2)),
    "solve": lambda x, y: (
        np.linalg.solve(x[:, 1:] + 3 * np.eye(3), y),
        np.linalg.solve(y[:, :3] + 3 * np.eye(3), x[:, 0]),
    ),
    "a long loop": long_loop,
    "softmax": lambda x, y: (nn.softmax(x, bias=y[0]), nn.log_softmax(x * y, 0), nn.logsumexp(x, 1), sp.softmax(y)),
    "nll": lambda x, y: nn.softmax_nll(x, LABELS, y[0])[:2],
    "cross-entropy": lambda x, y: (
        nn.softmax_cross_entropy(x * y, LABELS, ignore_index=0),
        nn.softmax_cross_entropy(x, nn.softmax(y), reduction="none"),
    ),
    "backward kernels": lambda x, y: (nn.softmax_backward(x, y), nn.softmax_nll_backward(x[:, 0], y * y, LABELS)),
    "activations": lambda x, y: tuple(
        f(x) * y for f in (nn.sigmoid, nn.softplus, nn.log_sigmoid, nn.relu, nn.leaky_relu, nn.silu, nn.gelu)
    ),
    "norms": lambda x, y: (nn.layer_norm(x, y[0], y[1]), nn.rms_norm(x, y[:, 0], 0), nn.gelu(x, True)),
    "binary": lambda x, y: (nn.binary_cross_entropy(nn.sigmoid(x), y), nn.binary_cross_entropy_with_logits(x, y)),
    "stable forms": lambda x, y: (
        np.log(np.exp(x).sum(0)),
        np.log(nn.softmax(x * y)[:, 1]),
        np.log(nn.sigmoid(x) / nn.sigmoid(y)),
        np.log1p(np.exp(x * y)),
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_kind_of_function(name):
    with np.errstate(all="ignore"):
        check(FUNCTIONS[name], values(3, 4), values(4, 3, seed=1).T)


@pytest.mark.parametrize("zeros", [1, 2, 3])
def test_a_product_with_zeros(zeros):
    check(np.prod, np.array([0.0] * zeros + [2, -3]))


class Cache:
    def __matmul__(self, other):
        return self.content * other


CACHE, HISTORY, LATEST = Cache(), [], None


def through_stored_state(x):
    global LATEST
    CACHE.content = np.sin(x)
    LATEST = CACHE @ x
    HISTORY.append(LATEST**2)
    return (HISTORY[-1] * LATEST + CACHE.content).sum()


def test_through_an_attribute_a_global_and_a_list():
    gradient = grad(through_stored_state)
    for seed in range(3):
        x, direction, length = values(6, seed=seed), values(6, seed=9), len(HISTORY)
        slope = gradient(x) @ direction
        stored = [CACHE.content, LATEST, *HISTORY[length:]]
        assert {type(each) for each in stored} == {np.ndarray}
        same(stored, [np.sin(x), np.sin(x) * x, (np.sin(x) * x) ** 2], rtol=1e-14)
        assert slope == pytest.approx(differences(through_stored_state, [x], [direction]), rel=1e-6)
    assert gradient.stats() == (2, 1, 0)

"""In the chain rule 0 times anything is 0, in matrix products and solves as well."""

import numpy as np
import pytest
from device_support import download, tensor
from support import same, values

import fuseops
from fuseops import grad, vjp

WILD = (np.nan, np.inf, -np.inf)


def absorbing(a, b):
    a, b = a[..., None, :], b.mT[..., None, :, :]
    with np.errstate(all="ignore"):
        return np.where((a == 0) | (b == 0), 0, a * b).sum(-1)


def sprinkled(*shape, seed, dtype):
    """Small whole numbers, so that sums are exact. Half are 0, and a few are not finite."""
    rng = np.random.default_rng(seed)
    x = (rng.integers(-3, 4, shape) * (rng.random(shape) < 0.5)).astype(dtype)
    x.flat[rng.choice(x.size, 3, replace=False)] = WILD
    return x


def pulled(a, b, g):
    return vjp(np.matmul, a, b)[1](g)


@pytest.mark.parametrize("target", ["cpu", "vectorize", "cuda"])
@pytest.mark.parametrize(
    ("stack", "sizes", "dtype"),
    [((), (7, 5, 6), "f8"), ((), (9, 6, 5), "f2"), ((3,), (5, 7, 6), "f4"), ((), (70, 4, 3), "f8")],
)
def test_both_gradients_of_a_product(stack, sizes, dtype, target, cuda_runtime):
    (m, k, n), fused = sizes, fuseops.fuse(pulled, strict=True, target=target)
    for seed in range(0, 12, 3):
        a, b, g = (sprinkled(*stack, *s, seed=seed + i, dtype=dtype) for i, s in enumerate([(m, k), (k, n), (m, n)]))
        a, g = np.asfortranarray(a), g if seed % 2 else np.nan_to_num(g, posinf=0, neginf=0)
        for got, want in zip(fused(a, b, g), (absorbing(g, b.mT), absorbing(a.mT, g)), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
    assert not fused.explain(a, b, g).breaks


def recurrence(data, w):
    return fuseops.scan(lambda total, x: (total + np.tanh(x @ w), None), np.zeros((len(data), 40)), data[None])[0]


PRODUCTS = {
    "matmul": lambda data, w: data @ w,
    "a vector": lambda data, w: data @ w[:, 0],
    "one row at a time": lambda data, w: np.concatenate([data[i : i + 1] @ w for i in range(3)]),
    "a stack": lambda data, w: data.reshape(3, -1, 9) @ w,
    "a stack of weights": lambda data, w: data @ np.stack([w, w]),
    "dot": lambda data, w: np.dot(data, np.stack([w, w])),
    "einsum": lambda data, w: np.einsum("ij,jk->ki", data, w),
    "tensordot": lambda data, w: np.tensordot(w, data, (0, 1)),
    "linear": fuseops.nn.linear,
    "two layers": lambda data, w: np.tanh(data @ w) @ w.T,
    "a scan": recurrence,
    "solve": lambda data, w: np.linalg.solve(w[:, :9] + 9 * np.eye(9), data.T),
    "solve a stack": lambda data, w: np.linalg.solve(data[:, None] * np.eye(9) + 9 * np.eye(9), w[:, :2]),
    "solve vectors": lambda data, w: np.linalg.solve(data[:, None] + w[:, :9] + 30 * np.eye(9), w[:, 0]),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_missing_data_adds_nothing(name):
    """The gradient and its own gradient are those of complete data whose row is left out by weights."""
    complete, w = values(60, 9), values(9, 40, seed=1) / 4
    missing = complete.copy()
    missing[1] = np.nan
    with np.errstate(all="ignore"):
        counted = ~np.isnan(PRODUCTS[name](missing, w))
    assert counted.any() and not counted.all()

    def loss(w, data):
        return np.sum(np.where(counted, PRODUCTS[name](data, w), 0) ** 2)

    for gradient in (grad(loss), grad(lambda w, data: np.sum(grad(loss)(w, data) ** 2))):
        want = gradient(w, complete)
        assert np.isfinite(want).all() and want.any()
        same(gradient(w, missing), want, rtol=1e-11, atol=1e-11 * abs(want).max())
        assert not gradient.explain(w, missing).breaks


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_device_arrays_need_no_copy_to_the_host(library, request):
    module = request.getfixturevalue(library)
    upload = (lambda x: tensor(module, x)) if library == "torch" else module.asarray
    data, w, gradient = values(12, 6), values(6, 5), grad(lambda w, data: np.nansum(data @ w))
    data[3, 2] = np.nan
    want = np.delete(data, 3, 0).sum(0)[:, None] * np.ones(5)
    same(download(gradient(upload(w), upload(data))), want, rtol=1e-13)
    assert not gradient.explain(upload(w), upload(data)).transfers

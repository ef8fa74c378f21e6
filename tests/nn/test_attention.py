"""Attention against its definition, query by query."""

import numpy as np
import pytest
from support import peak_bytes, same, values
from test_gradients import check
from test_layers import both_ways

import fuseops
from fuseops import nn


def by_hand(q, k, v, bias=0, causal=False, scale=None):
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5) + bias
    weights = np.exp(scores) * (np.tri(*scores.shape[-2:]) if causal else 1)
    return weights / weights.sum(-1, keepdims=True) @ v


def operands(queries, keys, dtype="f8"):
    shapes = (2, 3, queries, 5), (3, keys, 5), (2, 1, keys, 7)
    return [values(*shape, dtype=dtype, seed=seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(2, 9), (37, 200), (130, 101)])
def test_values_and_gradients(queries, keys, causal):
    args, bias = operands(queries, keys), values(queries, keys)
    both_ways(nn.attention, by_hand(*args, causal=causal), *args, causal=causal)
    ours, theirs = (
        fuseops.value_and_grad(lambda *args, f=f: (f(*args, causal, 0.3) ** 2).sum(), (0, 1, 2, 3))(*args, bias)
        for f in (nn.attention, lambda q, k, v, bias, causal, scale: by_hand(q, k, v, bias, causal, scale))
    )
    same(ours, theirs, 1e-9, 1e-11)


def test_second_derivatives():
    slopes = fuseops.grad(lambda *args: (nn.attention(*args, causal=True) ** 2).sum(), (0, 1, 2))
    check(lambda *args: sum((each**2).sum() for each in slopes(*args)), *operands(5, 4), values(5, 4))


@pytest.mark.parametrize("queries", [3, 20])
def test_hidden_keys_do_not_matter(queries):
    (q, k, v), keep = operands(queries, 150), np.tile(np.arange(150) > 99, (queries, 1))
    want = by_hand(q, k[..., 100:, :], v[..., 100:, :])
    k[..., :100, :], v[..., :100, :], keep[1], want[..., 1, :] = np.nan, np.inf, False, 0
    both_ways(nn.attention, want, q, k, v, keep)
    of_q, of_k, of_v = fuseops.grad(lambda *args: nn.attention(*args, keep).sum(), (0, 1, 2))(q, k, v)
    assert all(np.isfinite(x).all() for x in (of_q, of_k, of_v))
    assert not (of_q[..., 1, :].any() or of_k[..., :100, :].any() or of_v[..., :100, :].any())


def test_memory_is_linear_and_threads_change_no_bit(threads):
    x, results = values(1500, 8), []
    step = fuseops.fuse(fuseops.value_and_grad(lambda x: nn.attention(x, x, x, causal=True).sum()), strict=True)
    for count in (1, 3):
        threads(count)
        results.append(step(x))
    same(*results)
    assert peak_bytes(step, x) < 12 * x.nbytes
    assert step.explain(x).calls == ["attention", "attention_backward"]


def test_a_growing_sequence_is_replayed():
    fused = fuseops.fuse(lambda q, k, v: nn.attention(q, k, v, causal=True), strict=True)
    for length in range(70, 170, 13):
        args = operands(length, length, "f4")
        same(fused(*args), by_hand(*args, causal=True).astype("f4"), 1e-4, 1e-5)
    assert fused.stats().traced <= 2


def test_no_keys_give_zeros():
    same(nn.attention(*operands(6, 0)), np.zeros((2, 3, 6, 7)))


def test_on_cuda(cuda_runtime):
    step, x = fuseops.value_and_grad(lambda x: nn.attention(x, x, x, causal=True).sum()), values(6, 5)
    same(fuseops.fuse(step, target="cuda", strict=True)(x), step(x), 1e-12, 1e-12)


X = np.ones((2, 4, 3))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: nn.attention(X[0, 0], X, X), ValueError, "queries, depth"),
        (lambda: nn.attention(X, X.mT, X), ValueError, "queries, depth"),
        (lambda: nn.attention(X, X, X[:, :3]), ValueError, "keys, outputs"),
        (lambda: nn.attention(X, np.ones((3, 4, 3)), X), ValueError, "leading axes"),
        (lambda: nn.attention(X, X, X, X > 0), ValueError, "mask of shape"),
        (lambda: nn.attention(X, X, X, np.ones(4, int)), TypeError, "booleans"),
        (lambda: nn.attention(X, X, X, scale=X), ValueError, "single number"),
        (lambda: nn.attention(X, X, X * 1j), TypeError, "real numbers"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call()

"""The layers against plain loops, and their gradients against finite differences."""

import itertools

import numpy as np
import pytest
from support import peak_bytes, same, values
from test_gradients import check

import fuseops
from fuseops import nn


def both_ways(function, want, *args, **options):
    fused = fuseops.fuse(lambda *args: function(*args, **options), strict=True)
    for got in (function(*args, **options), fused(*args), function.__wrapped__(*args, **options)):
        same(got, want, 1e-12, 1e-12)
    assert fused.explain(*args).not_replayed is None


def test_linear():
    x, w, b = values(2, 3, 4), values(4, 5), values(5)
    for part in (x, x[0], x[0, 0]):
        both_ways(nn.linear, np.einsum("...i,io->...o", part, w) + b, part, w, b)
    check(nn.linear, x, w, b)


@pytest.mark.parametrize(
    ("options", "shape"), [({}, (120,)), ({"axis": 1}, (2, 60)), ({"axis": -3, "num_axes": 2}, (2, 12, 5))]
)
def test_flatten(options, shape):
    x = values(5, 4, 3, 2).T
    both_ways(nn.flatten, x.reshape(shape), x, **options)


def test_one_hot():
    labels = np.array([[2, 0], [1, 2]], "u1")
    both_ways(nn.one_hot, np.eye(3, dtype=int)[labels], labels, 3)
    both_ways(nn.one_hot, np.where(np.eye(3), np.float32(0.9), 0.05)[labels], labels, 3, np.float32(0.9), 0.05)
    check(lambda on, off: nn.one_hot(labels, 3, on, off) ** 2, np.array(2.0), np.array(-1.0))


def test_prepend_column():
    x = values(3, 2, dtype="f4")
    both_ways(nn.prepend_column, np.insert(x, 0, 1.5, 1), x, 1.5)
    check(lambda x, value: nn.prepend_column(x, value) ** 2, values(3, 2), np.array(2.0))


def spread_by_hand(x, w, bias, stride, padding, dilation, groups):
    (batch, inputs, *size), (_, outputs, *taps) = x.shape, w.shape
    full = [(n - 1) * s + (k - 1) * d + 1 for n, s, k, d in zip(size, stride, taps, dilation, strict=True)]
    y = np.zeros((batch, outputs * groups, *full)) + bias[:, None, None]
    for c, i, j, p, q in itertools.product(*map(range, (inputs, *size, *taps))):
        first = c // (inputs // groups) * outputs
        y[:, first : first + outputs, i * stride[0] + p * dilation[0], j * stride[1] + q * dilation[1]] += np.outer(
            x[:, c, i, j], w[c, :, p, q]
        )
    return y[:, :, padding[0] : full[0] - padding[0], padding[1] : full[1] - padding[1]]


@pytest.mark.parametrize(
    "options",
    [
        ((1, 1), (0, 0), (1, 1), 1),
        ((2, 2), (1, 1), (1, 1), 2),
        ((3, 2), (2, 0), (2, 3), 4),
        ((5, 1), (0, 2), (1, 1), 1),
    ],
)
def test_conv_transpose2d(options):
    x, w, bias = values(2, 4, 3, 5), values(4, 3, 3, 2), values(3 * options[-1])
    both_ways(nn.conv_transpose2d, spread_by_hand(x, w, bias, *options), x, w, bias, *options)
    check(lambda *args: nn.conv_transpose2d(*args, *options), x, w, bias)


def test_block_sparse_dot():
    o, w, h = values(3, 2, 5), values(4, 6, 7, 5), values(3, 3, 7)
    rows, columns = np.array([[0, 3, 3], [1, 2, 0], [2, 2, 1]]), np.array([[5, 0], [1, 1], [4, 2]])
    want = o.copy()
    for b, p, q in np.ndindex(3, 3, 2):
        want[b, q] += h[b, p] @ w[rows[b, p], columns[b, q]]
    both_ways(nn.block_sparse_dot, want, o, w, h, rows, columns)
    check(lambda *args: nn.block_sparse_dot(*args, rows, columns), o, w, h)


def test_block_sparse_dot_copies_no_blocks():
    args = values(50, 4, 64), values(8, 8, 64, 64), values(50, 4, 64), *np.ones((2, 50, 4), int)
    nn.block_sparse_dot(*args)
    assert peak_bytes(nn.block_sparse_dot, *args) < 8 * args[0].nbytes


X = np.ones((2, 3))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: nn.linear(X, X), ValueError, "takes 2 inputs"),
        (lambda: nn.linear(X, X[0]), ValueError, "inputs, outputs"),
        (lambda: nn.linear(X, X.T, X[0]), ValueError, r"b must have shape \(2,\)"),
        (lambda: nn.flatten(X, 1, 2), ValueError, "num_axes"),
        (lambda: nn.one_hot([0, 3], 3), IndexError, "label 3"),
        (lambda: nn.one_hot(X, 3), TypeError, "integers"),
        (lambda: nn.prepend_column(X[0], 1), ValueError, "rows, columns"),
        (lambda: nn.prepend_column(X, X[:, 0]), ValueError, "single number"),
        (lambda: nn.conv_transpose2d(X, X), ValueError, "batch, inputs"),
        (lambda: nn.conv_transpose2d(X[None, None], np.ones((2, 1, 1, 1))), ValueError, "channels"),
        (lambda: nn.conv_transpose2d(X[None, None], X[None, None], stride=0), ValueError, "stride"),
        (lambda: nn.conv_transpose2d(X[None, None], X[None, None], padding=5), ValueError, "no output"),
        (lambda: nn.block_sparse_dot(X[None], X[None, None], X[None], [[0]], [[0]]), ValueError, "h must"),
        (lambda: nn.block_sparse_dot(X[None], X[None, None], X.T[None], [[0, 0, 1]], [[0, 0]]), IndexError, "bounds"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call()

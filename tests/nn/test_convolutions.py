"""Convolution and pooling against plain loops, and their gradients against finite differences."""

import numpy as np
import pytest
from support import same, values
from test_gradients import check
from test_layers import both_ways

import fuseops
from fuseops import nn


def taps_of(x, taps, stride, padding, dilation=(1, 1), fill=0):
    """What each tap sees, on two new first axes."""
    x = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in padding)], constant_values=fill)
    rows, columns = (
        np.arange(k)[:, None] * d + np.arange(0, n - (k - 1) * d, s)
        for n, k, s, d in zip(x.shape[2:], taps, stride, dilation, strict=True)
    )
    return np.array([[x[:, :, down[:, None], across] for across in columns] for down in rows])


def by_hand(x, w, stride, padding, dilation, groups):
    parts = zip(
        np.split(taps_of(x, w.shape[2:], stride, padding, dilation), groups, 3), np.split(w, groups), strict=True
    )
    return np.concatenate([np.einsum("rsnchw,ocrs->nohw", *part) for part in parts], 1)


@pytest.mark.parametrize(
    "options", [((1, 1), (1, 0), (1, 1), 1), ((2, 3), (1, 3), (1, 1), 2), ((2, 2), (0, 1), (2, 3), 4)]
)
def test_conv2d(options):
    x, w, bias = values(2, 4, 8, 7), values(8, 4 // options[-1], 3, 2), values(8)
    both_ways(nn.conv2d, by_hand(x, w, *options) + bias[:, None, None], x, w, bias, *options)
    check(lambda *args: nn.conv2d(*args, *options), x, w, bias)


@pytest.mark.parametrize(("x_dtype", "w_dtype"), [("u1", "f4"), (">f4", "f8"), ("i8", "i2"), ("c16", "f8")])
def test_conv2d_promotes(x_dtype, w_dtype):
    x, w = values(5, 6, 2, 1, dtype=x_dtype).T, values(3, 2, 2, 2, dtype=w_dtype)
    same(nn.conv2d(x, w), by_hand(x, w, (1, 1), (0, 0), (1, 1), 1), 1e-5, 1e-4)


def test_a_filter_for_each_channel():
    x, w, options = values(2, 3, 6, 5), values(3, 1, 2, 3), ((1, 1), (1, 1), (1, 1), 3)
    both_ways(nn.conv2d, by_hand(x, w, *options), x, w, None, *options)
    check(lambda x, w: nn.conv2d(x, w, None, *options), x, w)


def test_a_weight_gradient_over_many_pixels():
    x, w = values(7, 2, 22, 22), values(5, 2, 3, 3)
    g = values(7, 5, 20, 20, seed=1)
    want = np.einsum("rsnchw,nohw->ocrs", taps_of(x, (3, 3), (1, 1), (0, 0)), g)
    same(fuseops.grad(lambda w: (nn.conv2d(x, w) * g).sum())(w), want, 1e-10, 1e-10)


def test_no_channels():
    same(nn.conv_transpose2d(values(2, 3, 4, 4)[:, :0], values(4, 3, 3, 3)[:0]), np.zeros((2, 3, 6, 6)))


def test_an_empty_batch():
    x, w = values(0, 2, 5, 5), values(2, 2, 3, 3)
    same(nn.max_pool2d(nn.conv_transpose2d(nn.conv2d(x, w), w), 2), np.zeros((0, 2, 2, 2)))


@pytest.mark.parametrize("options", [((2, 2), (2, 2), (0, 0)), ((3, 2), (2, 1), (1, 1))])
def test_pooling(options):
    x = values(2, 3, 7, 6)
    both_ways(nn.max_pool2d, taps_of(x, *options, fill=-np.inf).max((0, 1)), x, *options)
    both_ways(nn.avg_pool2d, taps_of(x, *options).mean((0, 1)), x, *options)
    check(lambda x: nn.max_pool2d(x, *options) * nn.avg_pool2d(x, *options), x)


def test_windows_that_overlap_each_give_a_tie_to_their_first():
    x = np.array([[[[1.0, 1, 0, 2], [1, 1, 2, 2]]]])
    slopes = fuseops.grad(lambda x: (nn.max_pool2d(x, 2, 1) * [1, 10, 100]).sum())(x)
    same(slopes, np.array([[[[1.0, 0, 0, 100], [0, 0, 10, 0]]]]))


def test_a_maximum_keeps_nan_and_gives_a_tie_to_the_first():
    x = np.array([[[[0, 1, np.nan, 5], [1, 1, 7, 2]]]])
    same(nn.max_pool2d(x, 2), np.array([[[[1, np.nan]]]]))
    same(fuseops.grad(lambda x: nn.max_pool2d(x, 2).sum())(x), np.array([[[[0.0, 1, 1, 0], [0, 0, 0, 0]]]]))


def test_on_cuda(cuda_runtime):
    step = fuseops.value_and_grad(lambda x, w: nn.max_pool2d(nn.conv2d(x, w, padding=1), 2).sum(), (0, 1))
    x, w = values(2, 2, 4, 4), values(3, 2, 3, 3)
    same(fuseops.fuse(step, target="cuda", strict=True)(x, w), step(x, w), 1e-12, 1e-12)


X = np.ones((1, 4, 3, 3))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: nn.conv2d(X[0], X), "batch, inputs"),
        (lambda: nn.conv2d(X, X[:, :3]), "4 channels"),
        (lambda: nn.conv2d(X, X[:, :2], groups=2), "1 outputs"),
        (lambda: nn.conv2d(X, X, groups=0), "groups"),
        (lambda: nn.conv2d(X, X, dilation=2), "no output"),
        (lambda: nn.conv2d(X, X[..., :0]), "no output"),
        (lambda: nn.conv2d(X, X, padding=-1), "padding"),
        (lambda: nn.conv2d(X, X, np.ones(2)), r"bias must have shape \(1,\)"),
        (lambda: nn.max_pool2d(X, 4), "no output"),
        (lambda: nn.max_pool2d(X, 2, padding=2), "half"),
        (lambda: nn.avg_pool2d(X, (1, 1, 1)), "size"),
    ],
)
def test_errors(call, words):
    with pytest.raises(ValueError, match=words):
        call()

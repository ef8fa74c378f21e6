"""Reductions that run with a row in each lane: short rows, and columns."""

import numpy as np
import pytest
from scipy import special

from fuseops import nn


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("length", [2, 5, 7, 8, 10, 12, 13, 14, 16, 17])
def test_each_length_in_both_orders_and_with_each_tail(length, dtype):
    rng, tolerance = np.random.default_rng(length), 32 * np.finfo(dtype).eps
    for rows in (3, 9, 67, 1003):
        x, labels = rng.standard_normal((rows, length), dtype), rng.integers(0, length, rows)
        exact = special.log_softmax(x.astype("float64"), 1)
        for logits in (x, np.asfortranarray(x)):
            np.testing.assert_allclose(nn.softmax(logits), np.exp(exact), tolerance)
            loss = nn.softmax_cross_entropy(logits, labels)
            np.testing.assert_allclose(loss, -exact[np.arange(rows), labels].mean(), tolerance)


def test_the_loss_is_computed_beside_its_statistics():
    first, *others = nn.softmax_cross_entropy.explain(np.zeros((5000, 10)), np.zeros(5000, int)).kernels
    assert "log" in first.operations and not any("log" in kernel.operations for kernel in others)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_split_columns_divide_once_for_each(dtype):
    x = np.random.default_rng(0).standard_normal((1000, 1024)).astype(dtype)
    (kernel,) = nn.softmax.explain(x, 0).kernels
    (divides,) = (nest for nest in kernel.source.split("for i, j") if "divide(" in nest)
    assert "exp(" not in divides
    exact, tolerance = special.log_softmax(x.astype("float64"), 0), 32 * np.finfo(dtype).eps
    np.testing.assert_allclose(nn.softmax(x, 0), np.exp(exact), tolerance, np.finfo(dtype).smallest_subnormal)
    np.testing.assert_allclose(nn.log_softmax(x, 0), exact, tolerance)

"""Array statements in a loop, over every layout and length of row."""

import random

import numpy as np
import pytest
from loop_support import compiles, defined, outcome
from support import THOROUGH, same

import fuseops

rng = np.random.default_rng(0)

TERMS = [
    "a",
    "b",
    "a[::-1]",
    "b[:, ::-1]",
    "np.roll(a, 1, 1)",
    "np.roll(b, k - 20, 1)",
    "np.roll(a, (1, -2), (0, 1))",
    "np.roll(a[:, ::-1], 3, 1)",
    "a[0]",
    "b[:, -1:]",
    "b[0][picks]",
    "np.floor_divide(b[0][picks], 3)",
    "a.max(0)",
    "b.sum(0)",
    "a.min(1)[:, None]",
    "(a[:, ::-1] * np.roll(b, 2, 1)).sum()",
    "(a[:, 0] @ b)",
]
STATEMENTS = [
    "a[:] = ({} + {}) % 7",
    "b[:, ::-1] = ({} - {} + a) % 5",
    "a[1:, 1:] = (a[:-1, :-1] + ({} * {} + b)[1:, 1:]) % 7",
    "b[:, 0] = np.floor_divide(({} + {} + a)[:, -1], 9) % 3",
    "a = (b + {} + {}) % 11",
]


@pytest.mark.breaks("C order")
@pytest.mark.parametrize("seed", range(60 if THOROUGH else 3))
def test_random_statements(seed):
    pick = random.Random(seed).choice
    lines = [f"        {pick(STATEMENTS).format(pick(TERMS), pick(TERMS))}" for _ in range(3)]
    function = defined("\n".join(["def f(a, b, picks):", "    for k in range(33):", *lines, "    return a\n"]))
    fused, dtype, orders = fuseops.fuse(function), pick(["f4", "f8", "i4", "i8"]), pick(["CC", "CC", "FF", "CF"])
    for rows, columns, margin in ((9, 7, 0), (8, 67, 0), (12, 64, 3), (210, 170, 0), (200, 171, 1)):
        a, b = (rng.integers(0, 5, (rows, columns + margin)).astype(dtype, order) for order in orders)
        args = a, b, rng.integers(-columns, columns, columns)
        own = lambda f: lambda a, b, picks: f(a[:, margin:], b[:, margin:], picks)  # noqa: B023
        same(outcome(own(fused), args), outcome(own(function), args))


@pytest.mark.breaks("tracing meets")
def test_a_bad_index_in_a_gather_leaves_the_rows_before_it():
    def rows(starts, columns, x, y):
        for i in range(len(y)):
            y[i] = x[columns[starts[i] : starts[i + 1]]].sum()

    args = np.arange(0, 303, 3), rng.integers(-9, 9, 300), np.arange(9.0), np.zeros(100)
    fused = compiles(rows, *args)
    args[1][200] = 9
    same(outcome(fused, args), outcome(rows, args))


@pytest.mark.parametrize("special", [np.inf, np.nan, 1e3])
def test_a_long_sum_of_float32_is_accurate(special):
    def totals(x, out):
        for k in range(33):
            out[k] = x[k * 3000 :].sum()

    x = rng.random(100_000, np.float32)
    x[50_000] = special
    fuseops.fuse(totals)(x, out := np.zeros(33))
    same(out, np.array([x[k * 3000 :].sum(dtype=float) for k in range(33)]), 1e-7)


def test_adjacent_columns_are_added_as_accurately():
    def totals(x):
        for k in range(33):
            found = (x[:, k:].T * x[:, 0]).sum(0), x[0, k:, None].sum(0)
        return found

    compiles(totals, rng.random((9, 50_000), np.float32), rtol=3e-7)


@pytest.mark.parametrize(("width", "dtype"), [(3, "f8"), (2, "f4"), (5, "i4"), (6, "c16")][: None if THOROUGH else 2])
def test_short_rows(width, dtype):
    def attract(x, m, centre):
        for _ in range(33):
            d = x[:, None] - x[None, :9]
            x[:] = ((d * d).sum(-1)[:, :1] * m[:, None] + centre - x + x.sum(0)).real % 7
            found = d.prod(2), x * m[0], (x > 2).any(1), x[:, ::-1] + centre
        return found

    def arguments(count, margin):
        return [rng.integers(0, 4, shape).astype(dtype) for shape in ((count, width + margin), count, width)]

    fused = compiles(attract, *arguments(53, 0))
    for args in (arguments(9, 0), arguments(3000, 0), arguments(40, 1)):
        own = lambda f: lambda x, *rest: f(x[:, :width], *rest)
        same(outcome(own(fused), args), outcome(own(attract), args))


def test_a_new_matrix_has_numpys_order():
    def turn(a, picks):
        for _ in range(33):
            found = np.floor(a.T * 2) + a[:, 0], a.T.copy(), np.copy(a.T), a[:, picks] + 1, a.T + a.T.copy()
        return found

    args = rng.random((9, 8)), np.array([1, 7, 7, 0, 2, 3, 3])
    for own in (args, (np.asfortranarray(args[0]), args[1])):
        for got, want in zip(compiles(turn, *own)(*own), turn(*own), strict=True):
            assert got.strides == want.strides


def test_columns():
    def descend(w, x, y):
        for _ in range(33):
            error = np.floor(x @ w - y) % 5
            w[1:] -= (x.T @ error)[:-1] % 3 + error.sum() + error.mean(0, keepdims=True) // 1
            for i in range(len(y)):
                y[i, 0] = (y[i, 0] + error[i, 0]) % 4
        return error

    w, x, y = (rng.integers(0, 4, shape).astype(float) for shape in ((9, 1), (64, 9), (64, 3)))
    fused = compiles(descend, w, x, y[:, :1].copy())
    own = lambda f: lambda w, x, y: f(w[::-1], x, y[:, 1:2])
    same(outcome(own(fused), (w, x, y)), outcome(own(descend), (w, x, y)))

"""Masks in a compiled loop, and the functions for which it calls NumPy."""

import numpy as np
import pytest
from loop_support import compiles, outcome, repeated
from support import same

import fuseops

rng = np.random.default_rng(0)


def test_masks_pick_and_assign():
    def spikes(v, u, jump):
        total = 0
        for _ in range(60):
            fired = v > 1
            v[fired] = 0
            u[fired] += np.sqrt(jump[fired]) * 2
            u[u > 2] = -u[u > 2]
            total += u[fired].sum() + len(v[fired]) + v[~fired].max() + np.mean(jump[v < 1])
            v += jump
        return total

    compiles(spikes, rng.random(21), rng.random(21).astype("f4"), rng.random(21) / 3, rtol=1e-6)


def test_numpy_is_called_for_the_rest_and_its_errors_are_its_own():
    def pivot(a, x):
        total = 0
        for k in range(40):
            row, other = k % 7, np.abs(a).argmax(axis=0)[k % 7]
            a[[row, other]] = a[[other, row]]
            values, _ = np.linalg.eigh(a @ a.T)
            total += np.linalg.solve(a, np.cumsum(x[k : k + 7]))[0] + values[-1] + np.median(np.flip(x))
        return total

    fused = compiles(pivot, rng.random((7, 7)), rng.random(50), rtol=1e-9)
    for args in ((rng.random((7, 7)), rng.random(30)), (np.zeros((7, 7)), rng.random(50))):
        same(outcome(fused, args), outcome(pivot, args))


@pytest.mark.breaks
def test_numpy_is_not_called_for_what_writes_or_gives_a_view():
    def writes(x, y):
        for _ in range(40):
            np.cumsum(x, 0, None, y)
            x[0] += y[-1] / 99

    def views(x, y):
        for _ in range(40):
            np.atleast_1d(x)[0] += y[0]

    for function in (writes, views):
        args = rng.random(9), rng.random(9)
        same(outcome(fuseops.fuse(function), args), outcome(function, args), 1e-12)


def test_products_small_and_large():
    def powers(a, x):
        for _ in range(33):
            x = (x @ a) @ a.T / (x[0] @ a).sum()
        return x

    fused = compiles(powers, rng.random((9, 8)), rng.random((7, 9)), rtol=1e-12)
    a, x = rng.random((150, 140)), rng.random((7, 150))
    same(fused(a, x), powers(a, x), 1e-12)


def test_a_loop_over_what_a_mask_has_picked():
    def smooth(x):
        kept = x[x > 0.3]
        for i in range(1, len(kept)):
            kept[i] += kept[i - 1] / 2
        return kept

    compiles(smooth, rng.random(99))


@pytest.mark.parametrize(
    "step",
    [
        lambda x: np.median(x[0, 0]),
        lambda x: np.stack([x[0, 0], 2]),
        lambda x: np.trapezoid(x[0], dx=x[:, 1:]),
        lambda x: np.add.at(x[0], [1, 1], x[:1, :2]),
    ],
)
@pytest.mark.breaks(".")
def test_operands_with_more_or_fewer_axes_than_usual(step):
    args = (np.arange(27.0).reshape(3, 9),)
    same(outcome(fuseops.fuse(repeated(step)), args), outcome(repeated(step), args))

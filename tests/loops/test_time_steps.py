"""Statements on whole arrays run in tiles that span time steps, and on threads, with the same bits."""

import numpy as np
import pytest
from loop_support import compiles, outcome
from support import LARGE, peak_bytes, same, values

rng = np.random.default_rng(0)


def wave(u, v, source):
    for t in range(len(source)):
        u[0, :] = source[t] if t % 16 == 0 else 0
        flux = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        u[1:-1, 1:-1] += 0.1 * flux - v[1:-1, 1:-1]
        u[-1] = u[-2]
        u[:, 0] = u[:, -2]
        v[3:] = 0.5 * u[:-3] - v[0]
        u, v = v, u


@pytest.mark.parametrize("count", [1, 3])
def test_tiles_keep_the_order_of_steps(count, threads):
    threads(count)
    fused = compiles(wave, *rng.random((2, 400, 60)), rng.random(40))
    for shape in ((4, 3), (40, 900), (3000, 9)):
        u, v = rng.random((2, *shape))
        for args in ((u, v, np.ones(35)), (u[::-1], v, np.ones(35))):
            same(outcome(fused, args), outcome(wave, args))


def test_rolls_wrap_at_any_shift_and_length(threads):
    def advect(u, steps):
        for k in range(steps):
            u = 0.5 * np.roll(u, (k - 9, 3 - k), (0, 1)) + 0.5 * np.roll(u, k, axis=-1)
            u[u > 0.9] = 0.25
        return u

    threads(3)
    fused = compiles(advect, rng.random((5, 21)), 40)
    for shape in ((2, 5), (70, 150)):
        same(fused(u := rng.random(shape), 40), advect(u, 40))


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_reductions_along_axes_and_small_products(dtype):
    def summarise(x, w):
        out = np.zeros((40, 4))
        for k in range(40):
            y = np.clip(x + k, 0, 50) @ w
            out[k, 0] = np.diff(y, axis=0).max(axis=1).sum() + y.min(axis=0, keepdims=True)[0, 1]
            out[k, 1] = y.mean(axis=0) @ np.sum(w, 1) + (w @ y[0]).std()
            out[k, 2] = np.linalg.norm(x, axis=-1)[k % 9] + np.count_nonzero(y > 300)
        return out

    compiles(summarise, (rng.random((9, 6)) * 30).astype(dtype), (rng.random((6, 6)) * 5).astype(dtype), rtol=1e-5)


def test_empty_rows_have_sums_while_statements_wait():
    def sums(x, m):
        total = 0
        for k in range(40):
            x += 1
            total += m[:, : k % 2].sum()
            x += 1
            total += m[:, : k % 2].sum(axis=1)[0]
        return total

    compiles(sums, rng.random(9000), rng.integers(1, 9, (5, 9)))


def test_clip_takes_a_python_float_for_a_float64():
    def limited(high):
        for k in range(40):
            x = np.clip(k * 0.1, None, high)
        return x

    compiles(limited, np.float32(3))


def test_a_loop_hands_over_its_arrays_in_the_memory_that_numpy_takes():
    def relax(x):
        y = x
        for _ in range(40):
            x = x * 0.9
            y = y + x
            x += 0.1
        return x, y

    x = values(LARGE)
    assert peak_bytes(compiles(relax, x), x) < 1.1 * peak_bytes(relax, x)


@pytest.mark.parametrize(("steps", "shift", "loops"), [(8, 1, 0), (9, 1, 1), (9, None, 0)])
def test_a_few_steps_compile_if_they_are_a_stencils(steps, shift, loops):
    def relax(u):
        for _ in range(steps):
            u = (u + (1 if shift is None else np.roll(u, shift))) / 2
        return u

    compiles(relax, rng.random(50), loops=loops)

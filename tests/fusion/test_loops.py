"""A loop compiles its body once, and one over small steps is left to NumPy."""

import math

import numpy as np
import pytest
from support import LARGE, does_the_same, launches, peak_bytes, same, values

import fuseops
from fuseops.trace.replay import budget


def jacobi(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def heat_with_copies(u, steps):
    for _ in range(steps):
        new = u.copy()
        new[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])
        new[0] = new[1]
        u = new
    return u


def leapfrog(x, steps):
    v = np.zeros_like(x)
    for step in range(steps):
        v -= (0.01 * step) * x
        x += 0.1 * v
    return v


def recurrence(x, steps):
    out = np.empty((steps + 1, x.shape[1]))
    out[0] = x[0]
    for t in range(steps):
        out[t + 1] = 0.9 * out[t] + x[t % len(x)]
    return out


def periodic(u, steps):
    for _ in range(steps):
        for axis in (0, 1):
            u = u + 0.1 * (np.roll(u, 1, axis) - u)
    return u


@pytest.mark.parametrize("function", [jacobi, heat_with_copies, leapfrog, recurrence, periodic])
def test_another_step_count_compiles_nothing(function):
    u = values(70, 90)
    fused = does_the_same(function, u, 13)
    before = fuseops.cache_info().compiled
    for steps in (10, 16):
        mine, theirs = u.copy(), u.copy()
        same((fused(mine, steps), mine), (function(theirs, steps), theirs))
    assert fuseops.cache_info().compiled == before


def test_a_stencil_goes_back_and_forth_between_two_buffers():
    u = values(600, 600)
    fused = does_the_same(jacobi, u, 20)
    assert launches(fused.explain(u, 20)) <= 24 and peak_bytes(fused, u, 20) < 1.2 * u.nbytes


def test_a_large_elementwise_loop():
    does_the_same(leapfrog, values(LARGE + 1), 30)


def test_short_loops_are_one_kernel():
    def blur(x, radius):
        total, width = 0, 2 * radius + 1
        for i in range(width):
            for j in range(width):
                total = total + x[i : 30 + i, j : 30 + j]
        return total

    does_the_same(blur, values(40, 40), 2, kernels=1)


def lu(a):
    for k in range(len(a) - 1):
        if a[k, k] == 0:
            raise ZeroDivisionError
        for i in range(k + 1, len(a)):
            a[i, k] /= a[k, k]
            for j in range(k + 1, len(a)):
                a[i, j] -= math.prod([a[i, k], a[k, j]])


@pytest.mark.breaks
def test_a_scalar_loop_that_does_not_compile_is_left_to_python():
    mine, theirs, fused = values(60, 60), values(60, 60), fuseops.fuse(lu)
    fuseops.fuse(lu)(values(60, 60))  # which imports the compiler of loops
    assert peak_bytes(fused, mine) < 5e6
    lu(theirs)
    same(mine, theirs)
    assert ["it calls prod" in each.reason for each in fused.explain(mine).breaks] == [True]


@pytest.mark.breaks
def test_writes_before_a_break_are_taken_back_if_the_call_starts_again():
    def f(x):
        x += 1
        x[np.lexsort([x])[:2]] = 0
        np.subtract.accumulate(x, out=x)
        for i in range(5000):
            x[i % 9] *= 0.5

    mine, theirs = values(9), values(9)
    fuseops.fuse(f)(mine), f(theirs)
    same(mine, theirs)


def test_a_long_loop_over_large_arrays_is_computed_as_it_goes(monkeypatch):
    monkeypatch.setattr(budget, "MAX_PENDING", 50)
    fused = does_the_same(leapfrog, values(LARGE), 30)
    assert "more than 50" in fused.explain(values(LARGE), 30).not_replayed


def shrinks(v, i):
    for _ in range(60):
        v = 0.5 * (v[1:] + v[:-1])
    return v


def converges(u, i):
    for _ in range(60):
        u = np.sort(u, kind="heapsort") * 0.5 + 1
        if u.max() > 1e9:
            break
    return u


def permutes(x, i):
    for _ in range(60):
        x, i = x[i] * 0.5 + 1, i[i]
    return x


def records_its_progress(u, i):
    peaks = []
    for _ in range(60):
        u = u * 0.9 + 0.1
        peaks.append(u.max())
    return np.array(peaks)


@pytest.mark.parametrize("function", [shrinks, converges, permutes, records_its_progress])
@pytest.mark.breaks
def test_memory_does_not_grow_with_the_rounds(function):
    fused, x, i = fuseops.fuse(function), values(LARGE), np.random.default_rng(0).permutation(LARGE)
    same(fused(x, i), function(x, i))
    assert max(peak_bytes(f, x, i) for f in (fused, fuseops.fuse(function))) < 9 * x.nbytes

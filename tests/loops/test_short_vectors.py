"""A short vector is held as its numbers, and is still one array under all its names."""

import numpy as np
from loop_support import compiles, outcome
from nest_support import nests
from support import same

rng = np.random.default_rng(0)


def test_a_change_shows_under_every_name():
    def push(v, k):
        v[k % 3] += 1
        return v

    def walk(start, n):
        out, y = np.zeros((n, 3)), start
        for i in range(n):
            y = y * 0.5 + np.array([1, i, 0.5])
            alias, kept, grid = y, y.copy(), out[:2] + y
            alias -= 1
            push(y, i)[-1] *= 2
            if i % 7 == 0:
                tail = y[1:]
                tail += 1
            a, b, c = alias
            out[i] = kept + a * b - c + grid[1]
        return out, y, alias, y is alias

    compiles(walk, np.ones(3, "f4"), 40)


def test_forces_on_points_run_in_lanes():
    def forces(pos):
        out = np.empty_like(pos)
        for i in range(len(pos)):
            total = np.zeros(3)
            for j in range(len(pos)):
                r = pos[j] - pos[i]
                r -= np.rint(r)
                if (r * r).sum() < 0.1:
                    total += r / (1 + abs(r).max())
            out[i] = total
        return out

    with nests() as found:
        fused = compiles(forces, rng.random((37, 3)))
    assert list(found) == [[1]]
    same(outcome(fused, (rng.random((37, 2)),))[0], ValueError)


def test_pairs_add_to_a_fixed_element_in_order():
    def forces(x, reads):
        f = np.zeros_like(x)
        for i in range(len(x)):
            for j in range(i + 1, len(x)):
                w = 1 / (x[i] - x[j])
                f[i] += w
                f[j] -= w + (f[i] if reads else 0)
        return f

    for reads, expected in ((False, [[1]]), (True, [])):
        with nests() as found:
            compiles(forces, rng.random(70), reads)
        assert list(found) == expected


def test_a_vector_that_is_gone_through_twice_is_one_array():
    def pairs(x):
        total = 0
        for k in range(40):
            v = x * k
            for a, b in zip(v, v):  # noqa: B905
                v[2] = a + 1
                total += b
        return total

    compiles(pairs, rng.random(3))

"""What compiles in a loop. Each case runs as native code, takes no break, and has the plain function's outcome."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from loop_support import compiles
from support import same, values

import fuseops

N = 500


def test_a_tridiagonal_solve_is_two_loops():
    def solve(a, b, c, d):
        n, b, d = len(d), b.copy(), d.copy()
        for i in range(1, n):
            w = a[i] / b[i - 1]
            b[i] -= w * c[i - 1]
            d[i] -= w * d[i - 1]
        x = np.empty(n)
        x[-1] = d[-1] / b[-1]
        for i in range(n - 2, -1, -1):
            x[i] = (d[i] - c[i] * x[i + 1]) / b[i]
        return x

    compiles(solve, values(N), values(N, seed=1) + 8, values(N, seed=2), values(N, seed=3), loops=2)


def test_dynamic_programming():
    def distance(a, b):
        table = np.zeros((len(a) + 1, len(b) + 1), np.int32)
        table[:, 0], table[0] = np.arange(len(a) + 1), np.arange(len(b) + 1)
        for i, x in enumerate(a, 1):
            for j, y in enumerate(b, 1):
                table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + (x != y))
        return table[-1, -1]

    compiles(distance, values(40, dtype="u1") % 4, values(50, dtype="u1", seed=1) % 4)


def test_a_checksum_in_python_integers():
    def crc(data):
        total = 0xFFFFFFFF
        for byte in data:
            total ^= int(byte)
            for _ in range(8):
                total = (total >> 1) ^ (0xEDB88320 if total & 1 else 0)
        return total ^ 0xFFFFFFFF

    compiles(crc, values(N, dtype="u1"))


def test_writes_to_an_argument_are_replayed_once():
    def relax(u, sweeps):
        u[0] = 1
        for _ in range(sweeps):
            for i, j in np.ndindex(u.shape[0] - 2, u.shape[1] - 2):
                u[i + 1, j + 1] = (u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2]) / 4
        u[-1] += 1
        return u * 2

    compiles(relax, values(12, 14), 3)


def test_while_else_break_and_return():
    def first_prime(starts):
        for position, n in enumerate(starts):
            k = 2
            while k * k <= n:
                if n % k == 0:
                    break
                k += 1
            else:
                return position, n
        return None

    compiles(first_prime, np.arange(1328, 1400))
    compiles(first_prime, np.arange(4, 400, 2))


@dataclass
class Spring:
    stiffness: float
    path: np.ndarray

    def force(self, x, *, slack=0.0):
        return -self.stiffness * math.sin(x - slack)

    def swing(self, x, v, dt):
        for i in range(len(self.path)):
            v += dt * self.force(x, slack=0.1)
            x += dt * v
            self.path[i] = x
        return x, v


def test_methods_and_attributes_are_read_on_each_call():
    swing, ours, theirs = fuseops.fuse(Spring.swing), Spring(0.0, np.zeros(N)), Spring(0.0, np.zeros(N))
    for ours.stiffness in (2.0, 3.0):
        theirs.stiffness = ours.stiffness
        same((swing(ours, 1.0, 0.0, 0.01), ours.path), (theirs.swing(1.0, 0.0, 0.01), theirs.path))
    assert swing.stats() == (1, 1, 0)


class Rates(NamedTuple):
    birth: float
    death: float


def test_tuples_named_tuples_and_dicts():
    def grow(rates, options, kicks, steps):
        x = options["start"]
        for i in range(steps):
            x += (rates.birth - rates.death * x) * x * kicks[i % 3]
        return x

    compiles(grow, Rates(0.1, 0.01), {"start": 1.0}, [1.0, 0.5, 0.25], N)


def test_slices_that_move():
    def eliminate(a):
        a = a.copy()
        for k in range(len(a) - 1):
            pivot = k + np.argmax(abs(a[k:, k]))
            row = a[k].copy()
            a[k], a[pivot] = a[pivot], row
            a[k + 1 :, k] /= a[k, k]
            a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
        return a

    compiles(eliminate, values(40, 40))


def test_products_of_slices():
    def substitute(lower, b):
        x = np.zeros_like(b)
        for i in range(len(b)):
            x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
        return x

    compiles(substitute, values(50, 50) + 20 * np.eye(50), values(50), rtol=1e-12)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_time_steps_with_overlapping_slices(dtype):
    def diffuse(u, steps):
        for _ in range(steps):
            u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])

    fused = compiles(diffuse, values(20, 23, dtype=dtype), 300)
    fused(values(20, 23, dtype=dtype), 301)
    assert fused.stats().traced == 1


def test_a_block_that_is_assigned_from_its_own_array():
    def shuffle(a, corners):
        for i, j, k, m in corners:
            a[i : i + 4, j : j + 3] = a[k : k + 4, m : m + 3] + a[k : k + 4, j, None] - a[i, m : m + 3]

    corners = np.random.default_rng(0).integers(0, 6, (N, 4))
    for a in (values(9, 8, dtype="i8"), values(9, 8, dtype="i8").copy("F")):
        compiles(shuffle, a, corners)


@pytest.mark.breaks("tracing meets")
@pytest.mark.parametrize(("stride", "start"), [(1, 0), (2, 0), (1, -9), (-1, 5), (3, 0), (2**62, 0), (1, 40_001)])
def test_indices_that_are_checked_for_many_rounds_at_once(stride, start):
    def spread(out, x, stride, start):
        for i, v in enumerate(x):
            out[i * stride + start] += v - x[i - 1]

    compiles(spread, np.zeros(80_000), values(40_000), stride, start)


def test_until_converged():
    def roots(y):
        x, rounds = np.ones_like(y), 0
        while np.abs(x * x - y).max() > 1e-9:
            x, rounds = (x + y / x) / 2, rounds + 1
        return x, rounds

    compiles(roots, abs(values(30)))


def test_draws_keep_numpys_stream():
    def walk(rng, n):
        x = 0.0
        for _ in range(n):
            x += rng.normal(0.5, 2) * rng.random() - rng.uniform(-1, 3) + rng.exponential(2) + rng.integers(-3, 9)
        return x

    compiles(walk, np.random.default_rng(1), N)


def test_a_number_changes_its_type_as_it_does_in_python():
    def total(x, stop):
        s = 0
        for v in x:
            if v > stop:
                s += v
        return s

    for stop in (0, 100):
        compiles(total, values(N, dtype="f4"), stop)


def test_python_takes_over_when_an_integer_outgrows_a_word():
    def fibonacci(n):
        a, b = 0, 1
        for _ in range(n):
            a, b = b, a + b
        return a

    compiles(fibonacci, 200)


@pytest.mark.breaks("tracing meets")
@pytest.mark.parametrize("bad", [N, 0, -1, 7])
def test_an_exception_leaves_what_python_would(bad):
    def fill(out, picks):
        for i, k in enumerate(picks):
            assert k != 7, f"{k} at {i}"
            out[i] = out[k] + 1 // int(k) + math.sqrt(k)

    compiles(fill, values(N), np.where(np.arange(N) == 300, bad, 4))


def test_indices_that_are_checked_ahead_belong_to_the_loops_own_counter():
    def smooth(x):
        s = 0
        for i in range(50):
            s = s * 0.5 + x[i] + max(x[i] for i in range(-3, 0))
        for _ in range(40):
            for i, v in enumerate((1, 2.5, 3)):
                x[i] = v + x[i + 1] / 3 - x[0]
        return s

    compiles(smooth, np.arange(60.0), loops=2)


def test_an_integer_is_found_in_a_range_without_a_search():
    def count(n):
        found = 0
        for i in range(-n, n):
            found += (i in range(3, 2**60, 4)) + 2 * (np.int8(i) not in range(30, -9, -3)) + (i / 2 in range(5))
        return found

    compiles(count, 50)

"""Complex numbers in a compiled loop."""

import cmath
import itertools

import numpy as np
import pytest
from loop_support import compiles, outcome
from nest_support import nests
from support import same

import fuseops

rng = np.random.default_rng(0)


def waves(*shape, dtype="c16"):
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(dtype)


@pytest.mark.breaks("tracing meets")
@pytest.mark.parametrize("kind", [complex, np.complex128, np.complex64])
def test_operators_have_the_types_and_the_bits_of_scalars(kind):
    def mixed(a, b):
        for k in range(40):
            found = a * b, b * a, a / b, b / a, a - b + k, -(a**2), a == b, a.conjugate(), a.imag, bool(a), complex(b)
        return found

    fused = fuseops.fuse(mixed)
    for a, b in itertools.product([0.3 - 1.7j, 0j], [2.1 + 0.7j, np.float64(1.1), np.float32(-3), 3]):
        same(outcome(fused, (kind(a), b)), outcome(mixed, (kind(a), b)))
    assert len(fused.explain(kind(1j), 2.0).loops) == 1


def test_an_escape_time_runs_in_lanes():
    def escape(grid):
        counts, last = np.zeros(grid.shape, int), np.zeros_like(grid)
        for i in range(len(grid)):
            for j in range(grid.shape[1]):
                z = 0
                while z.real**2 < 4 and counts[i, j] < 30:
                    z = z * z + grid[i, j] * 0.5j
                    counts[i, j] += 1
                last[i, j] = z
        return counts, last

    with nests() as found:
        compiles(escape, waves(9, 70))
        compiles(escape, waves(70, 9, dtype="c8").T)
    assert all(found) and found


def test_sums_keep_their_order():
    def transform(x, turn):
        out, total = np.zeros(len(x), complex), 0j
        for k in range(len(x)):
            for t in range(len(x)):
                out[k] += x[t] * cmath.exp(turn * k * t)
        for value in x:
            total -= value * turn
        return out, total

    with nests() as found:
        fused = compiles(transform, waves(50), -0.1j, loops=2, rtol=1e-12)
    assert list(found) == [[1], [1]]
    assert fused(x := waves(50), 0.3j)[1] == transform(x, 0.3j)[1]


@pytest.mark.breaks("tracing meets")
def test_cmath_and_its_errors():
    def functions(z):
        for k in range(40):
            found = cmath.sqrt(z - k), cmath.log(z), cmath.phase(z), cmath.rect(k, 2), cmath.acos(z), abs(z), z**0.5
        return np.array(found)

    fused = compiles(functions, -1.5 + 0.25j, rtol=1e-14)
    for z in (0j, complex(-1, -0.0), complex(np.inf, 1), complex(1.7e308, 1.7e308)):
        same(outcome(fused, (z,)), outcome(functions, (z,)), 1e-14)


@pytest.mark.parametrize(("dtype", "size", "rtol"), [("c16", 3, 1e-9), ("c16", 95, 1e-9), ("c8", 21, 1e-2)])
def test_whole_arrays(dtype, size, rtol):
    def evolve(psi, m):
        for _ in range(33):
            psi[1:] += 0.01j * (np.roll(psi, 1)[1:] - psi[:0:-1])
            m *= np.exp(-0.01j * (m.real**2 + np.abs(m.conj())))
            psi = np.fft.ifft(np.fft.fft(psi)) + 0.001 * (m @ psi + psi @ m).mean()
            psi /= np.linalg.norm(psi)
            found = np.vdot(psi, psi[::-1] + 1), m.var(), m.sum(0), np.angle(psi), psi.imag[0], np.cumsum(psi)
        return found

    compiles(evolve, waves(size, dtype=dtype), waves(size, size, dtype=dtype), rtol=rtol)


@pytest.mark.breaks
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("line", range(4))
def test_parts_are_views_and_casts_are_numpys(line):
    def through_a_part(z, x):
        for _ in range(40):
            z.real[0] += 1

    def kept(z, x):
        for _ in range(40):
            part = z.imag
            z *= 1j
            x += part

    def into_reals(z, x):
        for k in range(40):
            x[k % 9] = complex(z[0])

    def ordered(z, x):
        for _ in range(40):
            x[0] += z.argmax() + max(z[0], z[1]).real

    function, args = (through_a_part, kept, into_reals, ordered)[line], (waves(9), np.zeros(9))
    same(outcome(fuseops.fuse(function), args), outcome(function, args))

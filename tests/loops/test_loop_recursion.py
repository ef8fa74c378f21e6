"""Helpers that call themselves in a compiled loop."""

import numpy as np
import pytest
from loop_support import compiles, outcome
from support import same

import fuseops

KNOTS = np.linspace(0, 1, 12)


def basis(i, degree, x, knots):
    if degree == 0:
        return 1 if knots[i] <= x < knots[i + 1] else 0.0
    left = (x - knots[i]) / (knots[i + degree] - knots[i]) * basis(i, degree - 1, x, knots)
    right = (knots[i + degree + 1] - x) / (knots[i + degree + 1] - knots[i + 1])
    return left + right * basis(i + 1, degree - 1, x, knots)


def test_a_spline():
    def spline(xs, knots, degree):
        out = np.zeros(len(xs))
        for k, x in enumerate(xs):
            for i in range(8):
                out[k] += i * basis(i, degree, x, knots)
        return out

    fused = compiles(spline, np.linspace(0, 1, 50), KNOTS, 3)
    args = np.linspace(0, 1, 50), KNOTS, 4
    same(outcome(fused, args), outcome(spline, args))


def pair(n, step=1):
    if n == 0:
        return 0, 1
    a, b = pair(n - step)
    return b, a + b


def test_python_does_a_call_that_overflows_or_is_too_deep():
    def terms(out, counts):
        for i, n in enumerate(counts):
            out[i] += pair(n)[0] % 1000

    fused = compiles(terms, np.zeros(50), np.arange(50))
    for last in (100, 300, -1):
        args = np.zeros(50), np.r_[:49, last]
        same(outcome(fused, args), outcome(terms, args))


class Decay:
    def level(self, n):
        return self.level(n - 1) / 2 + self.gain if n else 0


def test_a_method_sees_what_the_loop_has_assigned():
    def total(model):
        s = 0
        for i in range(50):
            model.gain = i
            s += model.level(i % 5)
        return s

    fused = fuseops.fuse(total)
    assert fused(Decay()) == total(Decay()) and len(fused.explain(Decay()).loops) == 1


@pytest.mark.breaks
def test_one_that_writes_is_left_to_python():
    def mark(seen, n):
        seen[n] += 1
        return 2**62 * n if n < 3 else mark(seen, n - 1)

    def visit(seen):
        for i in range(300):
            mark(seen, i % 9)

    same(outcome(fuseops.fuse(visit), [np.zeros(9)]), outcome(visit, [np.zeros(9)]))

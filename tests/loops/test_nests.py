"""Independent rounds run in lanes and on threads, and nothing shows it but the time."""

import math

import numpy as np
import pytest
from loop_support import compiles, defined, outcome
from nest_support import NestProgram, nests
from support import same

import fuseops

rng = np.random.default_rng(0)


def has_nests(expected, function, *args, **options):
    with nests() as found:
        fused = compiles(function, *args, **options)
    assert list(found) == expected
    return fused


def test_lanes_leave_a_loop_at_different_rounds(threads):
    def escape(xs, ys):
        counts, total = np.zeros((len(ys), len(xs)), np.int32), 0
        for i, b in enumerate(ys):
            for j, a in enumerate(xs):
                x = y = 0
                for n in range(60):  # noqa: B007
                    x, y = x * x - y * y + a, 2 * x * y + b
                    if x * x + y * y > 4:
                        break
                counts[i, j] = n
                total += n
        return counts, total

    args = np.linspace(-2, 1, 53), np.linspace(-1, 1, 35)
    fused = has_nests([[2]], escape, *args)
    for count in (1, 3):
        threads(count)
        same(fused(*args), escape(*args))


def test_a_sum_keeps_its_order_and_takes_its_terms_dtype():
    def total(x):
        s = 0
        for v in x:
            if v > 0:
                s += v * v / 3
        return s

    fused = has_nests([[1]], total, (rng.normal(size=999) * 1e3).astype("f4"))
    same(fused(np.zeros(99, "f4")), 0)


def test_a_failure_in_a_late_round_leaves_only_the_earlier_ones(threads):
    def roots(out, x):
        for i in range(len(x)):
            out[i] += math.sqrt(x[i])

    threads(3)
    x = np.arange(100_000.0)
    fused = has_nests([[1]], roots, np.ones(len(x)), x)
    x[77_777] = -1
    same(outcome(fused, (np.ones(len(x)), x)), outcome(roots, (np.ones(len(x)), x)))
    memory = np.arange(101.0), np.arange(101.0)
    for function, each in zip((fused, roots), memory, strict=True):
        function(each[1:], each[:-1])
    same(*memory)


@pytest.mark.breaks
@pytest.mark.filterwarnings("ignore")
def test_random_nests():
    with nests() as found:
        for seed in range(8):
            program = NestProgram(seed)
            function, args = defined(program.text), program.arguments()
            same(outcome(fuseops.fuse(function), args), outcome(function, args))
    assert sum(map(bool, found)) >= 4

"""Independent rounds run in lanes and on threads, and nothing shows it but the time."""

import math
import sys
import textwrap

import numpy as np
import pytest
from loop_support import compiles, defined, outcome
from nest_support import NestProgram, nests
from support import run_python, same

import fuseops
from fuseops.loops.nests import rounds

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


def test_a_formula_is_computed_before_a_helpers_nest_writes():
    def bump(a):
        for i in range(len(a)):
            a[i] += 1

    def steps(a, b):
        for _ in range(40):
            twice = a * 2
            bump(a)
            b += twice

    has_nests([[1]], steps, *rng.random((2, 50)))


def test_lanes_keep_an_element_of_a_computed_row():
    def repeat(m, out, k):
        for j in range(len(out)):
            for q in range(len(m)):
                out[j] += m[k // 2, j] / (q + 1)

    has_nests([[1]], repeat, rng.random((9, 50)), np.zeros(50), 5)


def last_of_an_inner_loop(x, out):
    last = -1.0
    for i in range(len(x)):
        for j in range(i % 16):
            last = x[i] + j
        out[i] = last


def largest_bool(x, out):
    found = False
    for v in x:
        found = max(found, v > 0.9)
    return found


def one_old_value_in_an_inner_loop(x, out):
    for v in x:
        old = out[1]
        for w in x:
            out[1] = old + v * w


def one_old_value_twice(x, out):
    for v in x:
        old = out[1]
        out[1] = old + v
        if v > 0.5:
            out[1] = old - v


@pytest.mark.parametrize(
    "function", [last_of_an_inner_loop, largest_bool, one_old_value_in_an_inner_loop, one_old_value_twice]
)
def test_rounds_that_only_look_independent(function):
    has_nests([], function, *rng.random((2, 50)))


@pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGALRM")
def test_an_interrupt_leaves_a_count_of_the_rounds_that_are_done(tmp_path):
    code = """
        import signal, numpy as np, fuseops

        @fuseops.fuse
        def spin(limits, out):
            done = 0
            try:
                for i in range(len(out)):
                    x = 0.0
                    while x < limits[i]:
                        x += 1
                    out[i] = x
                    done += 1
            except KeyboardInterrupt:
                pass
            return done

        limits = np.ones(2_000_000)
        assert len(spin.explain(limits, np.zeros_like(limits)).loops) == 1
        spin(limits, np.zeros_like(limits))
        limits[-99:], out = np.inf, np.zeros_like(limits)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        done = spin(limits, out)
        print(done > 0, out[:done].all(), out[done:].any())
    """
    (script := tmp_path / "spin.py").write_text(textwrap.dedent(code))
    assert run_python(f"import runpy; runpy.run_path({str(script)!r})") == "True True False\n"


@pytest.mark.breaks("tracing meets")
@pytest.mark.parametrize(
    ("columns", "update", "is_skewed"),
    [
        ("9, n - 9", "u[i, j - 1] + u[i - 1, j + 8] - u[i + 1, j - 8]", True),
        ("9, n - 9", "u[i, j - 1] + u[i - 1, j + 9]", False),
        ("n - 2, 0, -1", "u[i, j + 1] + u[i - 1, j - 1] / (i - bad)", True),
        ("1, min(n, 3 * i)", "u[i, j - 1] + u[0, j] - u[i - 1, j - 1]", True),
        ("i % 3 * 9 + 1, n", "u[i, j - 1] + u[i - 1, j]", False),
        ("1, n", "u[i, j - 1] + u[i - 1, -j]", False),
    ],
)
def test_rows_of_a_recurrence_take_turns(columns, update, is_skewed):
    relax = defined(
        textwrap.dedent(f"""
        def f(u, n, bad):
            most = 0.0
            for i in range(1, len(u) - 1):
                for j in range({columns}):
                    u[i, j] = ({update}) / 3 + 1 / (i - bad)
                    most = max(most, u[i, j])
            return most
        """)
    )
    fused = has_nests([[]] * is_skewed, relax, rng.random((45, 70)), 70, -1)
    for args in ((rng.random((45, 70)), 70, 20), (rng.random((45, 70)), 85, -1), (rng.random((90, 19)), 19, -1)):
        same(outcome(fused, args), outcome(relax, args))


def test_rounds_that_read_ahead_of_their_writes_share_lanes():
    def knapsack(best, gap, value):
        for c in range(len(best) - 20, 19, -1):
            if best[c - gap] + value > best[c]:
                best[c] = best[c - gap] + value

    def read_after_write(x, y):
        for i in range(len(x) - 1):
            x[i] = y[i] * 2
            y[i] = x[i + 1]

    fused, best = has_nests([[1]], knapsack, rng.integers(0, 99, 300), 3, 7), rng.integers(0, 99, 30_000)
    for gap in (0, 1, 19, -1, -7, -15, -16, -19):
        same(outcome(fused, (best, gap, 7)), outcome(knapsack, (best, gap, 7)))
    has_nests([], read_after_write, *rng.random((2, 50)))


def test_threads_that_allocate_do_not_wait_for_tracemalloc():
    code = """if True:
        import tracemalloc, numpy as np, fuseops
        fuseops.set_num_threads(2)

        @fuseops.fuse(strict=True)
        def spreads(m, out):
            for i in range(len(m)):
                row = np.exp(m[i])
                out[i] = row.max() - row.min()

        tracemalloc.start()
        for _ in range(20):
            spreads(np.zeros((64, 3000)), out := np.ones(64))
        print(out.any())
    """
    assert run_python(code) == "False\n"


@pytest.mark.breaks("tracing meets")
def test_an_endless_round_does_not_hide_an_earlier_exception(monkeypatch):
    monkeypatch.setattr(rounds, "POLLS_WITHOUT_FIRST_LANE", 3)

    def halvings(x, out):
        for i in range(len(x)):
            left = x[i]
            while left > 1:
                left /= 2
            out[i] = math.sqrt(left)

    fused = has_nests([[1]], halvings, x := np.arange(50.0), np.zeros(50))
    x[20], x[22] = -1, np.inf
    same(outcome(fused, (x, np.zeros(50))), outcome(halvings, (x, np.zeros(50))))

"""Loops that Python does all or a part of, and loops whose exceptions the function catches."""

import contextlib
import io
import time
import types
from unittest import mock

import numpy as np
import pytest
from loop_support import compiles, outcome
from support import same, same_story, values

import fuseops
from fuseops.loops import runner
from fuseops.loops.counting import has_more_rounds
from fuseops.loops.front import resuming
from fuseops.loops.plain import Copier
from fuseops.loops.runner import CompiledLoop

N = 600


@pytest.fixture
def python_rounds(monkeypatch):
    """The loops whose rounds have run in Python."""
    seen, real = [], resuming._other_rounds
    monkeypatch.setattr(resuming, "_other_rounds", lambda own, rounds: seen.append(rounds) or real(own, rounds))
    return seen


def check(function, *args):
    fused, want = fuseops.fuse(function), outcome(function, args)
    for _ in range(2):
        same(outcome(fused, args), want, rtol=1e-12)
    return fused


@pytest.mark.breaks
def test_a_rare_branch_costs_only_itself(python_rounds):
    def smooth(u):
        saved, total = {}, 0
        for step, weight in enumerate(np.linspace(0.1, 0.4, N)):
            if step % 200 == 0:
                saved[f"step {step}"] = u
                total += sorted(u, key=lambda v: -v)[step // 200]
            u = u.copy()
            for i in range(1, len(u)):
                u[i] += weight * (u[i - 1] - u[i])
        return saved, total, step

    plan = check(smooth, values(8)).explain(values(8))
    assert not python_rounds and len(plan.loops) == 1
    assert "Python does a part of the loop" in plan.breaks[0].reason


@pytest.mark.breaks
def test_a_loop_over_any_iterator_runs_its_inner_loop_natively(python_rounds):
    def smooth(u, weights):
        for weight in iter(weights.values()):
            for i in range(1, len(u)):
                u[i] += weight * (u[i - 1] - u[i])

    fused, want = fuseops.fuse(smooth), outcome(smooth, args := (values(3000), dict(enumerate([0.5, 0.25] * 20))))
    same(outcome(fused, args), want)
    assert not python_rounds and fused.explain(*args).loops


def sample(model, x):
    if len(model.seen) < x:
        model.seen.add(str(x))
        model.scale *= 2
    return x * model.scale


@pytest.mark.breaks
def test_native_code_sees_what_a_gap_has_changed(python_rounds):
    def total(model):
        s = 0
        for i in range(N):
            s += model.scale
            if i % 250 == 1:
                s += sample(model, i)
        return s

    same_story(lambda wrap: wrap(total)(types.SimpleNamespace(scale=1.5, seen=set())))
    assert not python_rounds


@pytest.mark.breaks
def test_frequent_gaps_leave_the_loop_to_python(python_rounds):
    def digits(x):
        n = 0
        for v in x:
            if v > 0:
                n += len(str(v))
        return n

    check(digits, np.arange(N))
    assert len(python_rounds) == 2


@pytest.mark.breaks
def test_a_loop_that_does_not_compile_is_one_break():
    def weigh(x, keys):
        y = x * 2 + 1
        seen = {}
        for key in keys:
            seen[key] = seen.pop(key, 0) + 1
        return (y * len(seen)).sum(), seen

    args = values(300_000), np.arange(3000) % 7
    plan = check(weigh, *args).explain(*args)
    (only,) = plan.breaks
    assert f"(line {weigh.__code__.co_firstlineno + 4})" in only.reason and ".pop" in only.reason
    assert len(plan.kernels) == 2 and not plan.loops


@pytest.mark.breaks
def test_an_exception_in_a_gap():
    def parse(x):
        try:
            for i in range(N):
                x[i] = i
                if i == 400:
                    int("x")
        except ValueError:
            return i
        return None

    check(parse, np.zeros(N))


@pytest.mark.breaks
def test_variables_in_common_with_inner_functions(python_rounds):
    def swing(x, steps):
        v, calls = x * 0, 0

        def force():
            nonlocal calls
            calls += 1
            return -x * x * x

        for _ in range(steps):
            v = v + 0.01 * force()
            x = x + 0.01 * v
        return force(), calls

    assert check(swing, values(5), N).explain(values(5), N).loops and not python_rounds


@pytest.mark.breaks
def test_an_inner_function_that_appends_to_a_list():
    def collect(x):
        found = [x[0]]
        keep = lambda v: found.append(str(v))
        for i in range(len(x)):
            if i % 299 == 0:
                keep(i)
        return found

    check(collect, values(N))


def test_a_handler_sees_the_variables():
    def total(x, count):
        s = 0
        try:
            for i in range(count):
                s += x[i]
        except IndexError:
            return s, i
        return s

    fused = compiles(total, values(N), N)
    same(fused(values(N), N + 9), total(values(N), N + 9))


@pytest.mark.breaks
def test_a_loop_inside_with():
    def fill(x):
        done = []
        with contextlib.suppress(ZeroDivisionError):
            for i in range(len(x)):
                done.append(x[i] + 1 // (99 - i))
        return done, i

    same_story(lambda wrap: wrap(fill)(values(N)))


def test_a_view_has_numpys_base():
    def last(m):
        for row in m:
            part, new = row[1::2], row * 2
            end = new[-2:]
        return part, end, new

    m = values(N, 6).copy()
    part, end, new = compiles(last, m[::-1])(m[::-1])
    assert part.base is m and end.base is new and new.base is None


@pytest.mark.breaks
@pytest.mark.defaults
def test_a_call_that_is_left_to_numpy_still_compiles_its_loop(monkeypatch):
    runs, real, count = [], CompiledLoop.run, 0
    monkeypatch.setattr(CompiledLoop, "run", lambda self, *args: runs.append(self) or real(self, *args))

    def tossed(x, k=2):
        nonlocal count
        start = time.thread_time()
        for i in range(1, len(x)):
            x[i] += x[i - 1] / k
            count += 1
        return i, start > 0

    fused = check(tossed, values(N))
    assert fused.stats().plain == len(runs) == 2 and count == 3 * (N - 1)
    assert fused(values(9)) == (8, True) and len(runs) == 2


def test_a_plain_call_seldom_offers_a_short_inner_loop(monkeypatch):
    def move(particles, steps):
        for _ in range(steps):
            for each in particles:
                each.x += each.v

    plain, particles = (
        Copier(frozenset(), fuseops.fuse).copy(move),
        [types.SimpleNamespace(x=0, v=k) for k in range(10)],
    )
    monkeypatch.setattr("fuseops.loops.plain.has_more_rounds", counting := mock.Mock(wraps=has_more_rounds))
    plain(particles, 600)
    assert [each.x for each in particles] == [600 * k for k in range(10)] and 1 < counting.call_count < 10


@pytest.mark.breaks
def test_a_for_over_rows_is_taken_up_after_a_gap(python_rounds):
    def totals(table):
        total = 0
        for i, row in enumerate(table):
            if i == N // 2:
                row.sort()
            total += row[0]
        return total

    check(totals, values(N, 3).tolist())
    assert not python_rounds


class Solver:
    def __init__(self, x):
        self.x = np.isin(x, [1, 2]) + x

    def solve(self, rounds):
        return self.sweep(rounds)

    def sweep(self, rounds):
        for i in range(rounds):
            self.x[i % 9] += self.x[i % 7] % 3
        return self.x


@pytest.mark.defaults
@pytest.mark.breaks
def test_a_plain_call_runs_its_helpers_loops_natively(monkeypatch):
    def main(x):
        print(end="", file=io.StringIO())
        return Solver(x).solve(2000)

    runs, real = [], runner.CompiledLoop.run
    monkeypatch.setattr(runner.CompiledLoop, "run", lambda *args: runs.append(1) or real(*args))
    same((fused := fuseops.fuse(main))(np.arange(9.0)), main(np.arange(9.0)))
    assert fused.stats().plain == 1 and runs == [1]

"""Attributes and variables that a compiled loop assigns, the helpers that it calls, and what it prints."""

import functools
import logging
import types

import numba
import numpy as np
import pytest
from loop_support import compiles, defined
from support import same, same_story, values

import fuseops

N = 300


class Rod:
    peak = None

    def __init__(self):
        self.u, self.t, self.dt, self.log = np.linspace(0, 1, 9) ** 2, 0, 0.25, []

    @property
    def rate(self):
        return self.dt / 2

    def step(self):
        new = self.u.copy()
        new[1:-1] += self.rate * (self.u[2:] - 2 * self.u[1:-1] + self.u[:-2])
        self.u = new
        self.t += self.dt

    def run(self, steps, stop=-1):
        for k in range(steps):
            self.step()
            self.log.append(self.t / (k - stop))
            if self.t > 80:
                self.peak = self.u.max()
        return self.u

    def restart(self, steps):
        self.t, self.log = 0.0, []
        for _ in range(steps):
            self.step()
            self.log.append(self.t)
        return len(self.log) + self.t


def test_a_method_that_steps_its_object():
    def story(wrap):
        rod, run, seen = Rod(), wrap(Rod.run), []
        for _ in range(3):
            seen.append((run(rod, N) is rod.u, dict(vars(rod))))
        with pytest.raises(ZeroDivisionError):
            run(rod, N, 7)
        return seen, vars(rod)

    same_story(story)
    rod, run = Rod(), fuseops.fuse(Rod.run)
    rod.run(400)
    assert [run(rod, N) is rod.u for _ in range(3)] and run.stats() == (2, 1, 0)
    assert len(run.explain(rod, N).loops) == 1 and len(rod.log) == 400 + 3 * N


def test_what_the_call_has_stored_before_the_loop():
    def fresh(steps):
        rod = Rod()
        rod.run(steps)
        return rod.restart(steps), rod.u, rod.log

    same_story(lambda wrap: [run(N) for run in [wrap(fresh)] * 2])
    assert len(fuseops.fuse(fresh).explain(N).loops) == 2


def test_one_object_under_two_names():
    def chase(a, b):
        for _ in range(N):
            a.x += 1
            b.y += b.x

    def story(wrap):
        run, a, b = wrap(chase), types.SimpleNamespace(x=0, y=0), types.SimpleNamespace(x=0, y=0)
        return run(a, b), run(b, b), run(b, a), vars(a), vars(b)

    same_story(story)


@pytest.mark.breaks
def test_a_setter_is_not_bypassed():
    class Clamped:
        x = property(lambda self: self._x, lambda self, value: setattr(self, "_x", min(value, 5)))

    def grow(box):
        box.x = 0
        for _ in range(N):
            box.x += 1
        return box.x

    assert fuseops.fuse(grow)(Clamped()) == 5


GENERATOR = """
seed = calls = 1
def draw():
    global seed
    seed = seed * 48271 % 2147483647
    return seed / 2147483647
def f(n):
    global calls
    total = 0
    for _ in range(n):
        total += draw() * (seed % 2)
        calls *= 2
    return total
"""


def test_globals():
    def story(wrap):
        run = wrap(f := defined(GENERATOR))
        return [run(50) for _ in range(3)], f.__globals__["seed"], f.__globals__["calls"]

    same_story(story)
    assert len(fuseops.fuse(defined(GENERATOR)).explain(50).loops) == 1


def test_a_nonlocal_of_a_helper():
    def counter():
        count = 0

        def tick():
            nonlocal count
            count += 1
            return count

        return tick

    def total(tick):
        s = 0
        for _ in range(N):
            s += tick()
        return s

    same_story(lambda wrap: [run(tick) for run, tick in [(wrap(total), counter())] * 3])
    assert len(fuseops.fuse(total).explain(counter()).loops) == 1


class Scale:
    def __call__(self, v):
        return 0.5 * v


def shifted(a, v, by):
    return v * a + by


HELPERS = Scale(), functools.partial(shifted, 2, by=1), fuseops.fuse(lambda v: 1 / (1 + v * v))


def test_other_kinds_of_helper():
    def apply(x, k):
        half, linear, bump = HELPERS
        square = lambda v: v * v + k

        def total(weights, first=1):
            s = 0.0
            for i in range(first, len(x)):
                s += square(half(linear(bump(weights[i])))) // (k - i)
            return s

        return total(x + 1)

    fused, x = fuseops.fuse(apply), values(N)
    same([fused(x, k) for k in (-1, -2)], [apply(x, k) for k in (-1, -2)])
    assert len(fused.explain(x, -1).loops) == 1 and fused.stats() == (1, 1, 0)


def test_an_inner_function_after_a_bail_out():
    def powers(n, base):
        def grow(v):
            return v * base

        v = 1
        for _ in range(n):
            v = grow(v)
        return v

    compiles(powers, 100, 3)


def test_a_numba_function_of_numbers():
    wraps = numba.njit(lambda a, b: a * 6364136223846793005 + 7 // b)

    def mix(keys):
        h = 1
        for k in keys:
            h = wraps(h, k)
        return h

    compiles(mix, np.arange(1, 50))
    compiles(mix, np.arange(-20, 29))


def test_messages_are_written_in_their_places(capsys, caplog):
    logger = logging.getLogger("solver")

    def relax(x):
        for step in range(N):
            x *= 0.99
            if step % 100 == 0:
                print(f"step {step:4d}: {x.max():.3f}", x[:2], "%.1f" % x[0], "{}".format(step), sep="|")  # noqa: UP031, UP032
                logger.warning("at %d", step)

    def story(wrap):
        caplog.clear()
        run, x = wrap(relax), values(5)
        return run(x), run(x), capsys.readouterr().out, [(each.message, each.lineno) for each in caplog.records]

    same_story(story)
    compiles(relax, values(5))
    capsys.readouterr()
    assert fuseops.fuse(relax).explain(values(5)).loops and not capsys.readouterr().out


def test_a_message_that_raises_leaves_the_attributes():
    def count(state):
        for i in range(N):
            state.n += 1.0
            if i == 70:
                print(f"{state.n:d}")

    state = types.SimpleNamespace(n=0.0)
    with pytest.raises(ValueError, match="format code"):
        fuseops.fuse(count)(state)
    assert state.n == 71


def test_a_nonlocal_of_the_loops_own_function():
    def story(wrap):
        total = 1

        @wrap
        def triple(n):
            nonlocal total
            for _ in range(n):
                total *= 3

        return [(triple(35), total) for _ in range(3)]

    same_story(story)

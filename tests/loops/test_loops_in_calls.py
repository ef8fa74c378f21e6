"""A compiled loop among the rest of a call: replays, effects, exceptions, signals, and loops that do not compile."""

import sys
import threading

import numpy as np
import pytest
from loop_support import compiles, defined
from support import peak_bytes, run_python, same, same_story, values

import fuseops

N = 500


def cumulate(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]


def test_a_guard_that_fails_after_a_loop_does_not_repeat_its_writes():
    def story(wrap):
        settings = {"scale": 2}

        @wrap
        def step(x):
            cumulate(x)
            return x * settings["scale"]

        x = values(N)
        return [step(x) for settings["scale"] in (2, 3, 0.5, np.float32(2), 2)], x

    same_story(story)


@pytest.mark.breaks
def test_a_branch_after_a_loops_writes_does_not_repeat_them():
    def story(wrap):
        @wrap
        def step(x):
            cumulate(x)
            return x + 1 if x[-1] > 0 else x - 1

        arrays = [np.full(N, sign) for sign in (1.0, -1.0, 1.0)]
        return [step(x) for x in arrays], arrays

    same_story(story)


def test_an_exception_that_the_function_catches():
    def scatter(out, picks):
        for k in picks:
            out[k] += 1

    def story(wrap):
        @wrap
        def count(out, picks):
            try:
                scatter(out, picks)
            except IndexError:
                return False
            return True

        out = np.zeros(9)
        return [count(out, np.arange(N) % size) for size in (9, 9, 10, 9)], out

    same_story(story)


@pytest.mark.breaks
def test_an_array_that_becomes_read_only():
    fused, x = fuseops.fuse(cumulate), np.ones(N)
    fused(x)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        fused(x)
    same(x, np.arange(1.0, N + 1))


def test_a_helper_that_is_redefined():
    def story(wrap):
        f = defined("def f(x):\n    s = 0.0\n    for v in x:\n        s += g(v)\n    return s\n")
        total, seen = wrap(f), []
        for f.__globals__["g"] in (abs, np.negative, defined("def f(v):\n    return v * v\n"), abs):
            seen.append(total(values(N)))
        return seen

    same_story(story)


def test_strict_says_why_a_loop_with_a_break_is_not_compiled():
    scope = {}
    exec("def f(x):\n    for v in x:\n        if (w := v) > 0:\n            return w\n", scope)
    with pytest.raises(fuseops.FusionError, match="source is missing"):
        fuseops.fuse(scope["f"], strict=True)(values(N))


def test_explain_shows_the_loop_and_changes_nothing():
    x = values(N)
    plan = fuseops.fuse(cumulate).explain(x)
    assert f"compiled loop at {__file__}:{cumulate.__code__.co_firstlineno + 1}" in str(plan)
    same(x, values(N))


@pytest.mark.breaks
@pytest.mark.defaults
def test_explain_names_what_does_not_compile():
    def gaps(x):
        out = np.zeros(len(x))
        for i in range(1, len(x)):
            out[i] = len({x[i], x[i - 1]})
        return out

    fused, x = fuseops.fuse(gaps), values(5000)
    same(fused(x), gaps(x))
    assert f"because it has a new set (line {gaps.__code__.co_firstlineno + 3})" in str(fused.explain(x))


def test_a_short_loop_fuses_with_its_neighbours():
    def horner(x):
        y = 0
        for c in (1, 2, 3):
            y = y * x + c
        return y

    compiles(horner, values(N), loops=0)


def test_a_gradient_follows_a_long_loop():
    def decay(x):
        for _ in range(300):
            x = x * 0.99
        return x.sum()

    same(fuseops.grad(decay)(values(5)), np.full(5, 0.99**300), rtol=1e-12)


def test_memory_does_not_grow_with_the_rounds():
    @fuseops.fuse
    def smooth(u, steps):
        for _ in range(steps):
            u = 0.5 * (u + u[::-1])
        return u

    u = values(20_000)
    smooth(u, 1500)
    assert 0 < peak_bytes(smooth, u, 3000) < 4 * u.nbytes and smooth.stats().replayed == 1


def wait_for(flag):
    rounds = 0
    while rounds < 2**62 and not flag[rounds % 2]:
        rounds += 1
        flag[2] = rounds


def test_a_long_loop_lets_other_threads_run():
    fused, flag = fuseops.fuse(wait_for), np.array([1, 1, 0])
    fused(flag)
    flag[:] = 0
    waiter = threading.Thread(target=fused, args=(flag,), daemon=True)
    waiter.start()
    while not flag[2]:
        pass
    flag[:2] = 1
    waiter.join(30)
    assert not waiter.is_alive() and fused.stats().replayed == 1


@pytest.mark.skipif(sys.platform == "win32", reason="it needs SIGALRM")
def test_a_long_loop_can_be_interrupted(tmp_path):
    (tmp_path / "endless.py").write_text(
        "def spin(x):\n    while x[0] >= 0:\n        x[1] += 1\n        x[0] -= x[2]\n"
    )
    code = f"""
        import signal, sys, numpy as np, fuseops
        sys.path.insert(0, {str(tmp_path)!r})
        from endless import spin
        spin, x = fuseops.fuse(spin), np.array([0, 0, 0])
        spin(np.array([0, 0, 1]))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        try:
            spin(x)
        except KeyboardInterrupt:
            print(x[1] > 0, spin.stats().traced)
    """
    assert run_python(code) == "True 1\n"

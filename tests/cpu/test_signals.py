"""Signal handlers during a long launch: those that raise stop it, and others let it go on."""

import os
import signal
import textwrap

import pytest
from support import run_python

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="no interval timers")

PRELUDE = """
import contextlib, os, signal, threading, weakref, numpy as np, fuseops
from fuseops import fuse, scan
from fuseops.cpu.runtime import launcher
from fuseops.loops import tracing
fuseops.set_num_threads(3)
tracing.UNROLLED_ROUNDS = tracing.UNROLLED_STEPS = 10**9

def compile_group(*args, real=launcher.compile_group, **kwargs):
    launch = real(*args, **kwargs)
    def launching(*inputs):
        return launch(*inputs)
    return launching
launcher.compile_group = compile_group

@contextlib.contextmanager
def during_launches(action):
    '''Calls `action` when a launch lets a handler run, but not the first time, which may be just before or after it.'''
    def handler(number, frame):
        try:
            if frame.f_code.co_name == "launching" and frame.f_locals["inputs"] is seen[0]:
                action()
        finally:
            seen[0] = frame.f_locals.get("inputs")
            signal.setitimer(signal.ITIMER_REAL, 0.002)
    seen = [None]
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.002)
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)

def interrupt():
    raise KeyboardInterrupt

def is_stopped(function, *args, **kwargs):
    with contextlib.suppress(KeyboardInterrupt), during_launches(interrupt):
        function(*args, **kwargs)
        return False
    return True

def all_pairs(a, b, axis=None):
    return np.exp(a[:, None] - b).sum(axis)

def rounds(step, first, length):
    return scan(lambda c, _: (step(c), None), first, None, length=length)[0]
"""


def run(code):
    run_python(PRELUDE + textwrap.dedent(code))


ENDLESS = {
    "a recurrence": "rounds(lambda c: np.sin(c) + 1, x[0], 10**13)",
    "a recurrence in vectors": "rounds(lambda c: np.sin(c) + 1, x[:5000], 10**18)",
    "a repeated program": "rounds(lambda c: c / c.sum(), x[:5], 10**13)",
    "a repeated program on threads": "rounds(lambda c: c / c.sum(), x, 10**9)",
    "a scan in a scan": "rounds(lambda c: rounds(np.cos, c, 10**13) / c.sum(), x[:5], 3)",
    "all pairs, along rows": "all_pairs(x, x, 1)",
    "all pairs, down columns": "all_pairs(x, x, 0)",
    "after a library call": "all_pairs(x * (x @ x.reshape(-1, 1)), x, 1)",
}


@pytest.mark.parametrize("name", ENDLESS)
def test_hours_of_work_stop_and_leave_nothing_behind(name):
    run(f"""
        x, endless = np.ones(5_000_000), fuse(lambda x: {ENDLESS[name]}, strict=True)
        for _ in range(2):
            assert is_stopped(endless, x)
            assert (fuse(lambda x: x * 2, strict=True)(x) == 2).all()
        alive = weakref.ref(x)
        del x
        assert alive() is None and np._core.multiarray.get_handler_name() == "default_allocator"
    """)


def test_an_interrupted_launch_frees_its_buffers():
    run("""
        import tracemalloc
        x, endless = np.ones(5_000_000), fuse(lambda x: all_pairs(x, x, 1), strict=True)
        tracemalloc.start()
        assert is_stopped(endless, x)
        now, peak = tracemalloc.get_traced_memory()
        assert now < x.nbytes <= peak
    """)


def test_a_long_reduction_into_the_callers_array_stops_before_it_writes():
    run("""
        fused, x = fuse(lambda x, out: np.exp(x[:, None] - x).sum(1, out=out), strict=True), np.ones(5_000_000)
        assert is_stopped(fused, x, out := np.zeros_like(x)) and not out.any()
        fused(x[:5000], out[:10_000:2])
        assert (out[:10_000:2] == 5000).all() and out.sum() == 5000**2
    """)


@pytest.mark.parametrize("view", ["x", "x[::2]"], ids=["a chain", "many jobs"])
def test_a_loop_in_place_stops_between_whole_rounds(view):
    run(f"""
        def count(x):
            for _ in range(1000):
                x += np.floor(1.5 + 0.25 * np.sin(x))
        x = np.zeros(10_000_000)
        assert is_stopped(fuse(count, strict=True), x := {view})
        assert 0 < x.min() == x.max() < 1000
    """)


def test_a_chain_into_a_new_array_stops():
    run("""
        def iterate(x):
            for _ in range(1000):
                x = np.sin(x) + 1
            return x
        assert is_stopped(fuse(iterate, strict=True), np.zeros(20_000_000))
    """)


def test_no_handler_sees_one_sweep_into_the_callers_array_half_done():
    run("""
        def sweep(x):
            y = x
            for _ in range(8):
                y = np.tan(y) ** 2 % 1
            x += np.floor(1.25 + 0.5 * y)
        x, fused, seen = np.zeros(20_000_000), fuse(sweep, strict=True), []
        with during_launches(lambda: seen.append(np.ptp(x))):
            fused(x), fused(x)
        assert not any(seen) and (x == 2).all()
    """)


FINITE = {
    "a reduction": "all_pairs(x[:20_000], x[:20_000], 0)",
    "a recurrence": "rounds(lambda c: c + 3 * np.sin(c), x[0], 10**7)",
    "a repeated program": "rounds(lambda c: c + 3 * np.sin(c) - c.mean(), x[:50], 3 * 10**6)",
}


@pytest.mark.parametrize("name", FINITE)
def test_a_handler_that_returns_changes_no_bit_and_may_call_a_fused_function(name):
    run(f"""
        x, seen = np.random.default_rng(0).random(500_000), []
        fused, double = fuse(lambda x: {FINITE[name]}, strict=True), fuse(lambda x: x * 2, strict=True)
        want = fused(x)
        double(x)
        with during_launches(lambda: seen.append((double(x) == x * 2).all())):
            while not seen:
                assert (fused(x) == want).all()
        assert all(seen)
    """)


def test_rows_in_order_give_numpys_bits_however_they_are_cut_into_time_slices():
    run("""
        from fuseops.cpu.schedule import tuning
        tuning.PS_PER_SLICE, tuning.PS_PER_CHAIN_SLICE, tuning.MIN_SLICE_ELEMENT_PS = 100_000, 1, 700
        def scatter(x, at):
            y = np.zeros_like(x)
            y[at] = x
            np.add.at(y, at[::-1], x)
            return y
        def chain(x, at):
            for _ in range(101):
                x *= 1.01
                x += 1
            return x
        def indexed(x, at):
            return scan(lambda c, i: (c * 0.5 + i, c), x[0], np.arange(len(x)), reverse=True)[1]
        def indexed_plainly(x, at):
            c, ys = x[0], np.empty_like(x)
            for i in reversed(range(len(x))):
                c, ys[i] = c * 0.5 + i, c
            return ys
        sums = [lambda x, at: x.cumsum(0), lambda x, at: x.cumsum(-1)]
        rng = np.random.default_rng(0)
        for shape in [(100_003,), (1003, 77), (5, 20_001)]:
            x, at = rng.random(shape), rng.integers(0, shape[0], shape[0])
            for function, plain in [*((f, f) for f in (scatter, chain, *sums)), (indexed, indexed_plainly)]:
                assert (fuse(function, strict=True)(x.copy(), at) == plain(x.copy(), at)).all()
    """)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_handler_may_fork_and_both_processes_finish_the_call():
    run("""
        x, fused, children = np.random.default_rng(0).random(20_000), fuse(all_pairs, strict=True), []
        want = fused(x, x, 1)
        with during_launches(lambda: children or children.append(os.fork())):
            while not children:
                assert (fused(x, x, 1) == want).all()
        if children == [0]:
            os._exit(not is_stopped(fused, x := np.ones(5_000_000), x, 1))
        assert os.waitpid(children[0], 0)[1] == 0
    """)


def test_a_launch_in_another_thread_leaves_signals_to_the_main_one():
    run("""
        x, fused, results = np.ones(20_000), fuse(all_pairs, strict=True), []
        thread = threading.Thread(target=lambda: results.append(fused(x, x, 1)))
        with during_launches(interrupt):
            thread.start()
            thread.join()
        assert (results[0] == 20_000).all()
    """)


def test_ctrl_c_gets_through_while_other_threads_are_busy():
    run("""
        x, fused, done = np.ones(5_000_000), fuse(all_pairs, strict=True), threading.Event()
        def spin():
            while not done.is_set():
                pass
        def compute():
            while not done.is_set():
                results.append((fused(x[:10_000], x[:10_000], 1) == 10_000).all())
        results, others = [], [threading.Thread(target=work) for work in (spin, compute)]
        [thread.start() for thread in others]
        try:
            assert is_stopped(fused, x, x, 1)
        finally:
            done.set()
        [thread.join() for thread in others]
        assert results and all(results)
    """)

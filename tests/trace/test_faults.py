"""A bug in the compiler is reported, and an interruption ends the call with nothing done twice."""

import ctypes
import functools
import itertools
import random
import signal
import sys
import threading
import time
import types
import warnings

import numpy as np
import pytest
from support import LARGE, peak_bytes, same, values

import fuseops
from fuseops import faults, fuse, grad, targets
from fuseops.graph import build

pytestmark = pytest.mark.breaks

X = values(7)


def broken(*args):
    raise AssertionError("a bug")


def careful(x):
    try:
        return np.sort(x * 2, kind="heapsort")
    except Exception:
        return None


@pytest.fixture(params=[(targets, "plan"), (build, "apply")], ids=["planning", "a rule"])
def bug(request, monkeypatch):
    targets.compile_graph.cache_clear()
    monkeypatch.setattr(broken, "__code__", broken.__code__.replace(co_filename=targets.__file__))
    monkeypatch.setattr(*request.param, broken)
    monkeypatch.setattr(faults, "_reported", set())


@pytest.mark.parametrize("function", [lambda x: x * 2, careful])
def test_a_bug_warns_once_and_numpy_answers(bug, function, monkeypatch):
    monkeypatch.delenv("FUSEOPS_DEBUG")
    fused = fuse(function)
    with pytest.warns(RuntimeWarning, match="a bug in fuseops.*AssertionError: a bug"):
        same(fused(X), function(X))
    with warnings.catch_warnings(action="error"):
        same(fused(X), function(X))
    assert fused.stats() == (0, 0, 2)


@pytest.mark.parametrize("function", [lambda x: x * 2, careful])
def test_a_bug_raises_under_fuseops_debug(bug, function):
    with pytest.raises(RuntimeError, match=r"(?s)fuseops failed.*AssertionError: a bug"):
        fuse(function)(X)


def test_a_bug_after_an_effect_is_not_the_functions_to_catch(bug, capsys):
    with pytest.raises(AssertionError, match="a bug"):
        fuse(lambda x: sys.stdout.writelines(("once\n",)) or careful(x))(X)
    assert capsys.readouterr().out == "once\n"


class Deadline(Exception):
    pass


def expire(kind, number, frame):
    raise kind


def forgetful(number, frame):
    del number, frame
    raise KeyError


def alarm():
    signal.raise_signal(signal.SIGUSR1)


def from_another_thread():
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(threading.get_ident()), ctypes.py_object(Deadline))
    for _ in range(10**6):
        pass


KINDS = (TimeoutError, ValueError, TypeError, Deadline, KeyboardInterrupt)
INTERRUPTIONS = [(kind, functools.partial(expire, kind), alarm) for kind in KINDS]
INTERRUPTIONS += [(KeyError, forgetful, alarm), (Deadline, signal.SIG_IGN, from_another_thread)]


@pytest.fixture(params=INTERRUPTIONS, ids=lambda case: case[0].__name__)
def interruption(request):
    """The class of an exception, and a function during which it arrives."""
    kind, handler, arrive = request.param
    if not hasattr(signal, "SIGUSR1"):
        pytest.skip("Windows has no such signal")
    former = signal.signal(signal.SIGUSR1, handler)
    yield kind, arrive
    signal.signal(signal.SIGUSR1, former)


def increment(x):
    x += 1


@pytest.mark.parametrize("earlier_calls", [0, 1])
def test_an_interruption_at_the_end_of_a_launch_repeats_no_write(interruption, earlier_calls, monkeypatch):
    (kind, arrive), due, compile_graph = interruption, [], targets.compile_graph

    def compiled(*request):
        program, launch = compile_graph(*request)
        return program, lambda *inputs: (launch(*inputs), due and due.pop()())[0]

    monkeypatch.setattr(targets, "compile_graph", compiled)
    fused, x = fuse(increment), np.zeros(5)
    for _ in range(earlier_calls):
        fused(x)
    due.append(arrive)
    with pytest.raises(kind):
        fused(x)
    fused(x)
    same(x, np.full(5, earlier_calls + 2.0))


@pytest.mark.parametrize("has_had_an_effect", [False, True])
def test_an_interruption_while_tracing_launches_nothing(interruption, has_had_an_effect, monkeypatch):
    (kind, arrive), log, reduce = interruption, [], build.reduce
    monkeypatch.setattr(build, "reduce", lambda *args: arrive() or reduce(*args))

    def step(x):
        if has_had_an_effect:
            log.insert(0, 1)
        x += 1
        return x.sum()

    with pytest.raises(kind):
        fuse(step)(x := np.zeros(5))
    assert not x.any() and len(log) == has_had_an_effect


@pytest.mark.parametrize("kind", [KeyboardInterrupt, MemoryError, TimeoutError, SystemExit])
def test_what_the_function_raises_itself_is_no_interruption(kind):
    def stop(x):
        time.thread_time()
        x += 1
        raise kind

    with pytest.raises(kind):
        fuse(stop)(x := np.zeros(2))
    assert x.all()


STEPS = 0


@pytest.mark.parametrize("counter", ["attribute", "global"])
@pytest.mark.parametrize("size", [5, 2 * LARGE])
def test_an_interruption_leaves_a_loops_arrays_and_counters_in_step(counter, size, monkeypatch):
    rounds, update = itertools.count(), build.update
    monkeypatch.setattr(
        build, "update", lambda *args: (next(rounds) == 9 and signal.raise_signal(signal.SIGINT)) or update(*args)
    )
    monkeypatch.setitem(globals(), "STEPS", 0)

    def with_attribute(state):
        for _ in range(30):
            state.u += 1
            state.steps += 1

    def with_global(state):
        global STEPS
        for _ in range(30):
            state.u += 1
            STEPS += 1

    with pytest.raises(KeyboardInterrupt):
        fuse(locals()[f"with_{counter}"])(state := types.SimpleNamespace(u=np.zeros(size), steps=0))
    assert state.steps + STEPS < 30 and (state.u == state.steps + STEPS).all()


def test_a_restart_takes_back_only_its_own_part_of_what_threads_share(monkeypatch):
    log, rng, table, others = [], np.random.default_rng(0), np.zeros(2), []

    def meanwhile(*args, reduce=build.reduce):
        others.append((log.append("other"), table.put(1, 7), rng.random()))
        return reduce(*args)

    def job(x):
        table[0] += 1
        log.append("mine")
        drawn = rng.random()
        return x.sum(), x.dtype.type(x), drawn

    monkeypatch.setattr(build, "reduce", meanwhile)
    fused = fuse(job)
    drawn = fused(X)[2]
    assert fused.stats().plain == 1 and log == ["other", "mine"] and table.tolist() == [1, 7]
    assert [others[0][2], drawn] == list(np.random.default_rng(0).random(3)[1:])


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_restart_rewinds_a_generator_that_only_the_call_used(make):
    def job(x, rng):
        return rng.random(), rng.uniform(0, 2), x.dtype.type(x), rng.random()

    fused = fuse(job)
    same(fused(X, make(0)), job(X, make(0)))
    assert fused.stats().plain == 1


def test_a_loop_of_breaks_frees_its_arrays():
    def smooth(u):
        for _ in range(20):
            u = (u * 0.9 + 1).byteswap()
        return u

    fused, u = fuse(smooth), values(LARGE)
    assert max(peak_bytes(fused, u) for _ in range(2)) < 5 * u.nbytes and fused.stats().replayed == 1


def test_a_scan_that_cannot_allocate_its_result_is_a_memory_error():
    with pytest.raises(MemoryError):
        fuseops.scan(lambda c, _: (c + 1, c), 0.0, None, length=10**15)


def test_files_are_read_one_at_a_time(tmp_path):
    np.save(path := str(tmp_path / "part.npy"), x := values(10 * LARGE))
    total = lambda paths: sum(np.load(each).max() for each in paths)
    assert peak_bytes(fuse(total), [path] * 12) < 1.5 * x.nbytes
    same(fuse(total)([path] * 3), total([path] * 3))


def logged_loss(x):
    global LAST
    LAST = (x**2).sum()
    print(f"loss {LAST:.2f}")
    return LAST


def test_a_gradient_passes_through_a_global_or_a_nonlocal():
    last = None

    def remembered(x):
        nonlocal last
        last = x**2, 1
        time.thread_time()
        return last[0].sum()

    same([grad(f)(X) for f in (logged_loss, remembered) * 2], [2 * X] * 4)


def test_errstate_raises_under_a_gradient():
    slope = grad(lambda x: np.log(x).sum() + np.sqrt(x - 1).sum())
    assert np.isnan(slope(np.array([0.5]))[0])
    with np.errstate(all="raise"):
        same(slope(np.array([2.0, 1.0])), np.array([1.0, np.inf]))
        with pytest.raises(FloatingPointError, match="sqrt"):
            slope(np.array([0.5]))
        with pytest.raises(FloatingPointError, match="log"):
            slope(np.array([0.0]))

"""Many threads at once. Under the GIL they take turns, so these tests find most on free-threaded Python."""

import collections
import random
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import run_python, same, values

import fuseops
from fuseops.cpu.runtime import capi
from fuseops.cpu.schedule import tuning

THREADS = 8
ROUNDS = 2000 if capi.IS_FREE_THREADED else 20
without_gil = pytest.mark.skipif(not capi.IS_FREE_THREADED, reason="the GIL guards this")


def together(work, count=THREADS):
    """The results of `work(k)` on so many threads, which start at once."""
    gate = threading.Barrier(count)
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda k: (gate.wait(), work(k))[1], range(count)))


@without_gil
def test_importing_and_calling_leave_the_gil_off():
    run_python("""
        import sys, numpy as np, fuseops
        fuseops.nn.softmax(fuseops.fuse(np.exp, strict=True, target="vectorize")(np.ones((999, 999))))
        assert not sys._is_gil_enabled()
    """)


def test_no_two_threads_get_one_block_of_the_pool():
    fused, x = fuseops.fuse(lambda x, k: x + k, strict=True), np.zeros(tuning.POOLED_BYTES // 8 * 2)

    def work(k):
        held = collections.deque(maxlen=3)
        for number in range(k, ROUNDS * THREADS, THREADS):
            held.append((number, fused(x[number % 5 * 4000 :], float(number))))
            assert all(y[0] == y[-1] == mark for mark, y in held)

    together(work)
    assert fuseops.cache_info().pooled_bytes <= tuning.POOL_BLOCKS * x.nbytes


@without_gil
def test_threads_start_each_worker_once():
    run_python("""
        import threading, numpy as np, psutil, fuseops
        fused, x, gate = fuseops.fuse(np.cos, strict=True), np.zeros(100_000), threading.Barrier(8)
        fuseops.set_num_threads(1)
        fused(x)
        def work():
            for count in range(4, 101, 4):
                fuseops.set_num_threads(count)
                gate.wait()
                assert (fused(x) == 1).all()
                gate.wait()
            gate.wait()
            counts.append(psutil.Process().num_threads())
            gate.wait()
        before, counts = psutil.Process().num_threads(), []
        threads = [threading.Thread(target=work) for _ in range(8)]
        [each.start() for each in threads]
        [each.join() for each in threads]
        assert counts == [before + 8 + 99] * 8, (before, counts)
    """)


@without_gil
def test_threads_trace_and_replay_one_function_on_many_signatures():
    def function(x, k):
        return np.sort(x * k, axis=-1)[..., 0], np.maximum(x, k).max(-1), x.cumsum(0)

    fused = fuseops.fuse(function, strict=True)

    def work(k):
        for number in range(ROUNDS // 10):
            x = values(3 + number % 7, 40 + number % 3, dtype=["f4", "i8"][(k + number) % 2], seed=k)
            same(fused(x, number % 4), function(x, number % 4))

    together(work)


def lookups(rows, table, flat, n):
    total = 0.0
    for i in range(n):
        total += rows[i % 2][i % 3] + table[i % 5] + table.get(i % 7, 1.0) + flat[i % 4]
    return total


@without_gil
def test_a_loop_reads_containers_while_other_threads_replace_their_items():
    def ones(count):
        return [float("1") for _ in range(count)]

    fused, done = fuseops.fuse(lookups, strict=True), threading.Event()
    rows, table, flat = [ones(3), ones(3)], dict(enumerate(ones(5))), ones(4)
    assert len(fused.explain(rows, table, flat, 500).loops) == 1

    def work(k):
        if k == 0:
            try:
                return {fused(rows, table, flat, 20_000) for _ in range(20)}
            finally:
                done.set()
        while not done.is_set():
            rows[k % 2], (table[k], flat[k]) = ones(3), ones(2)
            flat.extend(ones(50))
            del flat[4:]
            [float("2") for _ in range(9)]  # these take the memory of those that were freed

    assert together(work, 3)[0] == {80_000.0}


def count_into(counts, keys):
    for key in keys:
        counts[key] = counts.get(key, 0) + 1
    return counts


@without_gil
def test_loops_on_several_threads_count_into_their_own_dicts():
    fused = fuseops.fuse(count_into, strict=True)

    def work(k):
        keys = np.random.default_rng(k).integers(0, 4, 5000) * 4096
        wanted = collections.Counter(keys)
        assert all(fused({keys[0]: 0}, keys) == wanted for _ in range(ROUNDS // 20))

    together(work)
    assert not fused.stats().plain


def draws(rng, out):
    for i in range(len(out)):
        out[i] = rng.random()
    return out


@without_gil
@pytest.mark.parametrize("make", [random.Random, np.random.default_rng, np.random.RandomState])
def test_loops_that_share_a_generator_take_each_draw_once(make):
    fused, rng, count = fuseops.fuse(draws, strict=True), make(0), 200_000
    for _ in range(2):
        fused(make(1), np.empty(count))
    found = np.concatenate(together(lambda k: fused(rng, np.empty(count))))
    same(np.sort(found), np.sort(draws(make(0), np.empty(count * THREADS))))
    assert fused.stats().replayed > THREADS


def test_a_loop_keeps_no_reference_to_an_item():
    fused, item = fuseops.fuse(lookups, strict=True), float("1")
    args = [[item] * 3] * 2, dict.fromkeys(range(7), item), [item] * 4, 500
    fused(*args)
    before = sys.getrefcount(item)
    assert [fused(*args) for _ in range(5)] == [2000.0] * 5 and sys.getrefcount(item) == before

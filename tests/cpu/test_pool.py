"""When the buffer pool gives memory back: once idle, when memory is short, and in proportion to the program's use."""

import os
import sys
import textwrap

import pytest
from support import run_python

from fuseops.cpu.runtime import headroom

PRELUDE = """
import os, threading, time, numpy as np, psutil, fuseops
from fuseops.cpu.runtime import headroom
from fuseops.cpu.schedule import tuning
MB = 1 << 20
double = fuseops.fuse(lambda x: x * 2, strict=True)
result = lambda megabytes: double(np.broadcast_to(1.0, megabytes * MB // 8))
pooled = lambda: fuseops.cache_info().pooled_bytes / MB
def wait_until(condition):
    while not condition():
        time.sleep(0.01)
"""
NEVER_IDLE = "tuning.IDLE_TICKS = tuning.QUIET_TICKS = 10**6\n"


def run(code, settings=NEVER_IDLE):
    run_python(PRELUDE + settings + textwrap.dedent(code))


def test_a_loop_reuses_its_blocks():
    run("""
        tuning.TICK_SECONDS = 0.001
        for _ in range(20):
            results = result(96), result(48)
            assert pooled() == 0
            del results
            time.sleep(0.005)
            assert pooled() == 96 + 48
    """)


def test_an_idle_pool_empties_and_its_thread_ends():
    code = """
        for _ in range(2):
            kept, before = result(64), psutil.Process().memory_info().rss
            result(128)
            wait_until(lambda: pooled() == 0 and threading.active_count() == 1)
            assert psutil.Process().memory_info().rss < before + 32 * MB
            del kept
            assert pooled() == 0
    """
    run(code, "tuning.TICK_SECONDS, tuning.QUIET_TICKS = 0.01, 20\n")


def test_a_block_goes_while_smaller_calls_go_on():
    run("result(128); wait_until(lambda: result(1).any() and pooled() < 128)", "")


def test_changing_sizes_do_not_pile_up():
    run("""
        result(1)
        base = psutil.Process().memory_info().rss / MB
        for megabytes in (64, 72, 80, 88, 96, 104, 112, 120):
            result(megabytes)
            assert megabytes <= pooled() <= 1.25 * megabytes + 0.25 * base + 64
    """)


def test_the_pool_makes_way_for_numpys_arrays():
    run("result(256); assert pooled() == 256; other = np.ones(256 * MB // 8); wait_until(lambda: pooled() == 0)")


@pytest.mark.skipif(sys.platform != "linux", reason="others do not enforce the limits")
@pytest.mark.parametrize(("limit", "used"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_numpy_gets_the_memory_under_a_resource_limit(limit, used):
    run(f"""
        result(40)
        fuseops.cpu.runtime.buffers.empty_pool()
        process = psutil.Process()
        process.rlimit(psutil.{limit}, (process.memory_info().{used} + 600 * MB, psutil.RLIM_INFINITY))
        result(384)
        np.empty(384 * MB, "u1")
        results = [result(24) for _ in range(14)]
        del results
        assert pooled() >= 24
        np.empty(384 * MB, "u1")
    """)


def test_the_pool_shrinks_when_free_memory_runs_low():
    run("""
        results = [result(32) for _ in range(8)]
        del results
        assert pooled() == 256
        free = psutil.virtual_memory()._replace(available=10 * MB)
        psutil.virtual_memory = lambda: free
        wait_until(lambda: pooled() <= 32)
    """)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_child_starts_with_an_empty_pool_and_trims_its_own():
    run("""
        result(64)
        if not (child := os.fork()):
            sizes = pooled(), result(64).any() and pooled()
            tuning.IDLE_TICKS = 1
            wait_until(lambda: pooled() == 0)
            os._exit(sizes != (0, 64))
        assert os.waitpid(child, 0)[1] == 0 and pooled() == 64
    """)


def test_exit_while_the_pool_is_being_trimmed():
    run("tuning.TICK_SECONDS = 0; kept = result(64); result(128); assert threading.active_count() == 2")


def test_a_process_that_can_start_no_thread_keeps_a_small_pool():
    run("""
        def refuse(thread):
            raise RuntimeError("can't start new thread")
        threading.Thread.start = refuse
        assert result(64).all() and pooled() == 0
    """)


def test_ctrl_c_during_a_review_ends_the_call():
    run("""
        import pytest, signal
        def interrupt():
            signal.raise_signal(signal.SIGINT)
        measure, headroom.measure = headroom.measure, interrupt
        with pytest.raises(KeyboardInterrupt):
            result(64)
        headroom.measure = measure
        assert result(64).all() and pooled() == 64
    """)


V2 = {"memory.max": "1000", "memory.current": "900", "memory.stat": "anon 500\nactive_file 100\ninactive_file 200"}
V1 = {"memory.limit_in_bytes": "1000", "memory.usage_in_bytes": "900", "memory.stat": "total_inactive_file 50"}


@pytest.mark.parametrize(
    ("groups", "folder", "files", "rooms"),
    [
        ("0::/a/b", "a", V2, [400]),
        ("0::/", "", V2 | {"memory.max": "max"}, []),
        ("2:cpu:/\n1:memory:/docker/1", "memory", V1, [150]),
        ("1:memory:/", "memory", V1 | {"memory.limit_in_bytes": "9223372036854771712"}, []),
    ],
)
def test_container_limits(tmp_path, groups, folder, files, rooms):
    assert list(headroom.in_groups(tmp_path / "nowhere")) == []
    for name, text in {
        "proc/self/cgroup": groups,
        **{f"sys/fs/cgroup/{folder}/{n}": t for n, t in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(headroom.in_groups(tmp_path)) == rooms

"""Threads, forks and the buffer pool."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import LARGE, THOROUGH, run_python, same, values

import fuseops
from fuseops.cpu.schedule import tuning


@fuseops.fuse(strict=True)
def affine(x, k):
    return x * k + 1


@pytest.mark.parametrize("count", [1, 2, 7])
def test_any_thread_count(threads, count):
    threads(count)
    assert fuseops.get_num_threads() == count
    for n in range(40_000, 400_000, 3001):
        x = np.arange(n, dtype="f8")
        same(affine(x, 2.0), x * 2 + 1)


def test_bad_thread_counts():
    for count, error in [(0, ValueError), (10**6, ValueError), (1.5, TypeError)]:
        with pytest.raises(error):
            fuseops.set_num_threads(count)
    env = os.environ | {"FUSEOPS_NUM_THREADS": "3"}
    assert run_python("import fuseops; print(fuseops.get_num_threads())", env) == "3\n"


@pytest.mark.breaks
def test_many_python_threads_trace_compile_and_call():
    def work(k):
        x = values(LARGE + k % 3, dtype=["f4", "f8", "i4"][k % 3], seed=k)
        same(affine(x, k), x * k + 1)
        same(fuseops.fuse(lambda x: np.sort(x - k, kind="heapsort") * 2)(x), np.sort(x - k, kind="heapsort") * 2)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(60)))


def test_a_long_kernel_releases_the_gil():
    fused, x = fuseops.fuse(lambda x: np.sin(x) ** x, strict=True), np.abs(values(4_000_000))
    fused(x)
    go, ran, interval = threading.Event(), [], sys.getswitchinterval()
    other = threading.Thread(target=lambda: (go.wait(), ran.append(True)))
    other.start()
    sys.setswitchinterval(100)
    try:
        go.set()
        for _ in range(20):
            fused(x)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_fork_while_other_threads_call_and_compile():
    run_python("""
        import itertools, os, threading, numpy as np, fuseops
        x = np.ones(1_000_000)
        fuseops.set_num_threads(3)
        fused, done = fuseops.fuse(lambda x: x * 2, strict=True), threading.Event()
        def call():
            while not done.is_set():
                assert fused(x)[-1] == 2
        def build():
            for k in itertools.takewhile(lambda k: not done.wait(0.001), itertools.count()):
                fuseops.fuse(eval(f"lambda x: x + {k}"))(x)
        fused(x)
        others = [threading.Thread(target=work) for work in (call, build)]
        [thread.start() for thread in others]
        try:
            for k in range(6):
                if not (child := os.fork()):
                    os._exit(0 if (fuseops.fuse(lambda x: x - 0.25)(fused(x)) == 1.75).all() else 1)
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done.set()
    """)


def test_threads_with_small_stacks():
    run_python("""
        import threading, numpy as np
        from fuseops import nn
        x, sums = np.ones((8, 130_000), "f4"), []
        nn.softmax(x)
        threading.stack_size(128 << 10)
        thread = threading.Thread(target=lambda: sums.append(nn.softmax(x).sum()))
        thread.start()
        thread.join()
        assert abs(sums[0] - 8) < 1e-4
    """)


def test_importing_compiles_nothing_and_exit_is_clean():
    run_python("""
        import sys, numpy as np, fuseops
        assert not {"numba", "psutil"} & sys.modules.keys() and not fuseops.codegen.llvm._linker.cache_info().currsize
        kept = fuseops.fuse(lambda x: x + 1)(np.ones(1_000_000))
    """)


@pytest.mark.parametrize(("name", "features"), [("haswell", "+avx2,+fma,+avx,+sse4.2"), ("generic", "")])
def test_narrower_processors(name, features):
    if features and not np._core._multiarray_umath.__cpu_features__.get("AVX2"):
        pytest.skip("needs AVX2")
    chosen = {
        "test_ops": "(exact_ops and (int8 or int64 or float)) or wide_division or test_casts",
        "test_float16": "exact_ops",
        "test_layouts": "transposed_operands or (past_either_end and (u1 or f4)) or (too_large and not 8-)",
        "test_math": "numpys_tables or (whole_range and float32)",
        "test_reductions": "row_programs or nan_infinities or (two_roundings and f4)",
    }
    if THOROUGH:
        chosen |= {"test_ops": "exact_ops or wide_division or test_casts", "test_layouts": "not any_partner"}
    files = [str(path) for file in chosen for path in Path(__file__).parents[1].glob(f"*/{file}.py")]
    selection = " or ".join(f"({file} and ({tests}))" for file, tests in chosen.items())
    options = ["-q", "-x", "-k", selection, f"--one-in={1 if THOROUGH else 3}"]
    code = f"import pytest; raise SystemExit(pytest.main({[*files, *options]!r}))"
    run_python(code, os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features})


@pytest.mark.usefixtures("own_cache")
def test_a_block_is_reused_only_once_no_view_holds_it():
    x = values(LARGE)
    fuseops.clear_cache()
    view = affine(x, 2.0)[5:]
    address = view.base.ctypes.data
    assert affine(x, 3.0).ctypes.data != address
    same(view, x[5:] * 2 + 1)
    del view
    assert affine(x, 4.0).ctypes.data == address


@pytest.mark.usefixtures("own_cache")
def test_the_pool_is_bounded_and_can_be_emptied():
    x = np.ones(3_000_000)
    held = [affine(x, 2.0) for _ in range(tuning.POOL_BLOCKS + 5)]
    del held
    assert x.nbytes <= fuseops.cache_info().pooled_bytes <= tuning.POOL_BLOCKS * x.nbytes * 1.125
    fuseops.clear_cache()
    assert fuseops.cache_info().pooled_bytes == 0


def test_a_pooled_result_is_an_ordinary_array():
    x = values(LARGE)
    y = affine(x, 2.0)
    assert y.flags.owndata and y.base is None and np._core.multiarray.get_handler_name() == "default_allocator"
    for size in (LARGE * 3, 5):
        y.resize(size, refcheck=False)
        same(y[:5], x[:5] * 2 + 1)


def test_a_products_result_is_aligned_and_ordinary():
    function, x = lambda x: np.maximum(x @ x, 0) @ x, values(100, 100).round()
    fused = fuseops.fuse(function, strict=True)
    results = [fused(x) for _ in range(8)]
    assert all(y.ctypes.data % 64 == 0 and y.flags.owndata for y in results)
    for y in results:
        for size in (10_003, LARGE, 50, 5):
            y.resize(size, refcheck=False)
            same(y[:5], function(x)[0, :5])


def test_calls_leak_no_references():
    x = values(LARGE)
    affine(x, 2.0)
    counts = sys.getrefcount(x), sys.getrefcount(x.dtype)
    for _ in range(100):
        affine(x, 2.0)
    assert (sys.getrefcount(x), sys.getrefcount(x.dtype)) == counts

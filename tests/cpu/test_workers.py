"""Life among other threads and processes: thread counts, Numba's layers, process pools, pickles and Ctrl-C."""

import os
import pickle
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from support import run_python, same, values

import fuseops
from fuseops.codegen import llvm
from fuseops.cpu.runtime import cores

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    monkeypatch.setattr(cores, "quotas", lambda root: [])
    for name in ("FUSEOPS_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(("setting", "count"), [("3", 3), (" 2,4", 2), ("64", 8), ("", 8), ("0", 8), ("many", 8)])
def test_omp_num_threads(eight_cores, monkeypatch, setting, count):
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert cores.default_count() == count


def test_our_own_setting_overrides_the_limits(eight_cores, monkeypatch):
    monkeypatch.setattr(cores, "quotas", lambda root: [6, 3])
    assert cores.default_count() == 3
    monkeypatch.setenv("FUSEOPS_NUM_THREADS", "12")
    assert cores.default_count() == 12
    monkeypatch.setenv("FUSEOPS_NUM_THREADS", "all")
    with pytest.raises(ValueError, match="FUSEOPS_NUM_THREADS"):
        cores.default_count()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity")
def test_affinity(monkeypatch):
    monkeypatch.delenv("FUSEOPS_NUM_THREADS", raising=False)
    pin = "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    assert run_python(f"{pin}; import fuseops; print(fuseops.get_num_threads())") == "1\n"


@pytest.mark.parametrize(
    ("groups", "files", "quotas"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [2]),
        ("0::/", {"cpu.max": "max 100000"}, []),
        ("0::/", {"cpu.max": ""}, []),
        ("0::/a/b:c", {"a/b:c/cpu.max": "400000 100000", "a/cpu.max": "5000 100000"}, [4, 1]),
        ("3:cpuset:/\n2:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}, [3]),
        ("1:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_container_quotas(tmp_path, groups, files, quotas):
    assert list(cores.quotas(tmp_path)) == []
    for name, text in {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{n}": t for n, t in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(cores.quotas(tmp_path)) == quotas


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_idle_workers_sleep():
    run_python("""
        import os, pathlib, re, time, numpy as np, fuseops
        fuseops.set_num_threads(4)
        before = set(os.listdir("/proc/self/task"))
        fuseops.fuse(np.exp, strict=True)(np.ones(2_000_000))
        workers = [pathlib.Path("/proc/self/task", n, "status") for n in set(os.listdir("/proc/self/task")) - before]
        assert len(workers) == 3
        look = lambda: [line for w in workers for line in re.findall("State.*|ctxt_switches.*", w.read_text())]
        while "".join(seen := look()).count("sleeping") < 3:
            time.sleep(0.01)
        time.sleep(0.1)
        assert look() == seen  # none has been scheduled since
    """)


@forks
@pytest.mark.parametrize("layer", ["workqueue", "omp", "tbb"])
def test_threads_and_forks_beside_numbas_threading_layers(layer):
    code = """
        import multiprocessing, numba, numpy as np, fuseops
        from concurrent.futures import ThreadPoolExecutor
        try:
            assert numba.njit(parallel=True)(lambda x: x + 1)(np.ones(9))[0] == 2
        except ValueError:
            raise SystemExit(print("missing"))
        fuseops.set_num_threads(3)
        def work(k):
            target = ["cpu", "vectorize"][k % 2]
            return fuseops.fuse(lambda x: x * 2, strict=True, target=target)(np.full(500_000, k))[-1]
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, range(8))) == list(range(0, 16, 2))
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map_async(work, range(4)).get(60) == [0, 2, 4, 6]
    """
    if run_python(code, os.environ | {"NUMBA_THREADING_LAYER": layer}):
        pytest.skip(f"Numba cannot load its {layer} layer")


@forks
def test_fork_while_another_library_is_inside_llvm():
    run_python("""
        import os, signal, threading, time, numpy as np, fuseops
        from llvmlite import binding
        inside = threading.Event()
        def linger():
            if not inside.is_set():
                inside.set()
                time.sleep(0.2)
        binding.ffi.register_lock_callback(linger, lambda: None)
        threading.Thread(target=binding.get_process_triple).start()
        inside.wait()
        if not (child := os.fork()):
            signal.alarm(60)
            os._exit(int(fuseops.fuse(lambda x: x - 1, strict=True)(np.ones(9))[0]))
        assert os.waitpid(child, 0)[1] == 0
    """)


SCRIPT = """
    import multiprocessing, numpy as np, fuseops

    OFFSET = 1

    @fuseops.fuse
    def power(x, n=2):
        return x * power(x, n - 1) if n else OFFSET

    @fuseops.grad
    def slope(x):
        return power(x).sum()

    class Model:
        @fuseops.fuse
        def forward(self, x):
            return x + OFFSET

    if __name__ == "__main__":
        x, functions = np.full(300_000, 3.0), [power, slope, Model().forward, fuseops.fuse(power)]
        assert [function(x)[-1] for function in functions] == [9, 6, 4, 9]
        {}
        assert [result[-1] for result in results] == [9, 6, 4, 9]
"""
POOLS = {
    "multiprocessing": "with multiprocessing.get_context('spawn').Pool(1) as pool: "
    "results = [pool.apply_async(function, [x]).get(60) for function in functions]",
    "joblib": "import joblib; "
    "results = joblib.Parallel(2, max_nbytes=None)(joblib.delayed(function)(x) for function in functions)",
}


@pytest.mark.parametrize("library", POOLS)
def test_a_scripts_functions_reach_new_processes(tmp_path, library):
    pytest.importorskip(library)
    (script := tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT).format(POOLS[library]))
    env = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, script], env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def loss(x, y):
    return (x * y).sum()


@fuseops.fuse(strict=True)
def decorated(x, y):
    return (x * y).sum()


@pytest.mark.parametrize("library", ["pickle", "cloudpickle"])
@pytest.mark.parametrize(
    "function",
    [fuseops.fuse(loss), fuseops.fuse(np.add), fuseops.grad(decorated, 1), fuseops.value_and_grad(loss, (0, 1))],
)
def test_pickles(library, function):
    dumps, args = pytest.importorskip(library).dumps, (values(5), values(5, seed=1))
    want = function(*args)
    same(pickle.loads(dumps(function))(*args), want)
    assert pickle.loads(dumps(decorated)) is decorated


def test_cloudpickle_takes_closures_and_keeps_options():
    dumps, x, scale = pytest.importorskip("cloudpickle").dumps, values(5), values(5, seed=1)
    same(pickle.loads(dumps(fuseops.grad(lambda x: (x * scale).sum())))(x), scale)
    with pytest.raises(fuseops.FusionError, match="sort"):
        pickle.loads(dumps(fuseops.fuse(lambda x: np.sort(x * scale, kind="heapsort"), strict=True)))(x)


@forks
def test_ctrl_c_at_any_moment_leaves_the_library_usable(tmp_path):
    code = """
        import signal, threading, numpy as np, fuseops
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        fuseops.set_num_threads(3)
        x, rng = np.ones((700, 700)), np.random.default_rng(0)
        def check(k):
            op = [np.add, np.subtract, np.multiply, np.divide, np.maximum][k % 5]
            function = lambda x: op(x.T, 2).astype(["f4", "f8", "i4"][k % 3]).sum(k % 2)
            assert (fuseops.fuse(function, strict=True)(x) == function(x)).all()
        for k in range(60):
            try:
                signal.setitimer(signal.ITIMER_REAL, rng.uniform(0.0005, 0.05), 0.5)
                while True:
                    check(k)
            except KeyboardInterrupt:
                signal.setitimer(signal.ITIMER_REAL, 0)
        check(0)
        finished = []
        thread = threading.Thread(target=lambda: finished.append(check(1) or fuseops.fuse(np.cbrt, strict=True)(x)))
        thread.start()
        thread.join()
        assert finished and np._core.multiarray.get_handler_name() == "default_allocator"
    """
    run_python(code, os.environ | {"FUSEOPS_CACHE_DIR": str(tmp_path)})


def test_a_new_worker_joins_a_loop_that_holds_the_gil_under_tracemalloc(tmp_path):
    (script := tmp_path / "walk.py").write_text("""
import tracemalloc, numpy as np, fuseops

@fuseops.fuse(strict=True)
def walk(x, rng):
    for _ in range(60):
        x = x + rng.random(x.shape) * np.ones(x.shape)
    return x

walk(np.ones(9), rng := np.random.default_rng(0))
tracemalloc.start()
for count in range(2, 12):
    fuseops.set_num_threads(count)
    walk(np.ones(100_000 + 10_000 * count), rng)
""")
    run_python(f"import runpy; runpy.run_path({str(script)!r})")


def test_no_signal_handler_runs_inside_llvmlite():
    called, text = [], "define i64 @entry(i64 %a) { ret i64 %a }"
    llvm.link(llvm.translate(text), {})
    sys.setprofile(lambda frame, event, arg: called.append(frame.f_code.co_filename))
    try:
        function = llvm.link(llvm.translate(llvm.merged(text, [text.replace("entry", "other")])), {})
    finally:
        sys.setprofile(None)
    assert function.address and called and not [name for name in called if "llvmlite" in name]

import gc
import os
import re
import signal
import sys
import tempfile
import zlib

import pytest

import fuseops
from fuseops import fused, targets
from fuseops.codegen.llvm import Effort
from fuseops.cpu.schedule import jobs
from fuseops.cuda.runtime import discovery
from fuseops.loops import tracing
from fuseops.loops.emit.rules import delegation
from fuseops.trace.replay import budget

pytest.register_assert_rewrite("support")

from device_support import cupy, torch, upload  # noqa: E402, F401
from support import THOROUGH  # noqa: E402

UNOPTIMISED = re.compile(
    r"(cuda|gradients|graph|passes|trace)/|interop/test_(dask|frames|labelled|scipy)|rules/test_(order|counting|lengths|all_of_numpy|functions|numpy_rules|complex|fourier)"
    r"|fusion/test_(memory_plans|fusion|loops|random_writes)|nn/test_(layers|conv|attention)|scalar/test_complex|test_scan.py::test_gradients"
    r"|rules/test_(linalg|constructions|special_calls)|test_sparse.py::test_(grad|products|the_grad)|cpu/test_limits.py::test_(a_chain|hundreds|planning|no_reference)"
)
"""These tests are about graphs and plans, and not about the CPU's code. Their nests compile in a ninth of the time."""

HALVED = re.compile(
    r"(all_of_numpy|gradient_sweep)\.py::test_each_(function|ufunc)\[|gradients\.py::test_each_kind_of_function"
    r"|layouts\.py::test_(records_are|rows_of_any)|ptx\.py::test_every_op"
    r"|functions\.py::test_exactly|scan\.py::test_gradients_like|nn\.py::test_the_softmax_family"
)
"""These sweeps take long, so only a thorough run has all their cases."""


def pytest_addoption(parser):
    parser.addoption("--one-in", type=int, default=1, help="run one test in so many, and all of tests/platforms")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """A test's name decides whether it is in a sample, so that new tests displace none."""

    def is_sampled(name):
        step = config.option.one_in * (2 if HALVED.search(name) and not THOROUGH else 1)
        return "platforms/" in name or zlib.crc32(name.encode()) % step == 0

    items[:] = [each for each in items if is_sampled(each.nodeid)]
    for item in items:
        if "cuda_runtime" in item.fixturenames:
            item.add_marker("cuda")


def pytest_configure(config):
    """A run's workers and subprocesses share one disk cache, which starts empty and is not the user's."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="fuseops-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ.update(FUSEOPS_CACHE_DIR=folder.name, FUSEOPS_DEBUG="1")
    config.option.loadscopereorder = False  # xdist would leave the files with a few slow tests to the end
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each subprocess takes half a second to compile the package
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # or its idle threads spin, on the other worker's core
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job begins by ignoring it
    gc.set_threshold(20_000)  # emitted code is many small objects, which all live until it is compiled


def pytest_collection_finish():
    """The modules and the tests stay to the end, so the collector need not look at them again."""
    gc.freeze()


@pytest.fixture(autouse=True)
def effort(request):
    """The tests in UNOPTIMISED skip LLVM's optimiser, unless the run is thorough."""
    wanted = Effort.LEAST if UNOPTIMISED.search(request.node.nodeid) and not THOROUGH else Effort.FULL
    if jobs.EFFORT is not wanted:
        jobs.EFFORT = wanted
        targets.compile_graph.cache_clear()  # a plan holds its kernels


@pytest.fixture(autouse=True, scope="module")
def no_idle_threads():
    """Dask keeps its threads, and beside other threads a replay cannot take back a loop's writes."""
    yield
    if (threaded := sys.modules.get("dask.threaded")) and threaded.default_pool:
        threaded.default_pool.shutdown()
        threaded.default_pool = None
    for pools in threaded.pools.values() if threaded else ():
        while pools:
            pools.popitem()[1].shutdown()


@pytest.fixture
def own_cache(monkeypatch, tmp_path):
    """A disk cache that the test may empty, without making later tests compile the runtime again."""
    monkeypatch.setenv("FUSEOPS_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def everything_is_traced(request, monkeypatch):
    """Small arrays keep tests quick, but would leave many calls to plain NumPy. The `defaults` mark lets them."""
    if not request.node.get_closest_marker("defaults"):
        monkeypatch.setattr(budget, "PLAIN_ELEMENTS", 0)


@pytest.fixture(autouse=True)
def nothing_falls_back(request, monkeypatch):
    """A break fails a test, even one that `strict` allows, unless its reason matches the test's `breaks` mark."""
    real, mark = fused.trace_call, request.node.get_closest_marker("breaks")

    def checked(*args):
        outcome = real(*args)
        for each in outcome.breaks:
            if not mark or not re.search("|".join(mark.args), each.reason):
                pytest.fail(f"the call fell back at {each}")
        return outcome

    monkeypatch.setattr(fused, "trace_call", checked)


@pytest.fixture
def traces(monkeypatch):
    """A list that grows by one each time a call is traced."""
    log, real = [], fused.trace_call
    monkeypatch.setattr(fused, "trace_call", lambda *args: log.append("trace_call") or real(*args))
    return log


@pytest.fixture
def unrolled(monkeypatch):
    """Loops are traced round by round, as those that do not compile are."""
    for name in ("UNROLLED_ROUNDS", "UNROLLED_STEPS"):
        monkeypatch.setattr(tracing, name, 10**9)


@pytest.fixture
def cuda_runtime(monkeypatch):
    """The emulator runs the CUDA target's kernels, unless FUSEOPS_TEST_GPU=1 asks for a GPU."""
    if os.environ.get("FUSEOPS_TEST_GPU") != "1":
        monkeypatch.setattr(discovery, "find", lambda: discovery.EMULATOR)
    yield discovery.find()
    targets.compile_graph.cache_clear()  # a plan remembers the runtime, which a test may have replaced


@pytest.fixture
def threads():
    """`set_num_threads`, undone after the test."""
    before = fuseops.get_num_threads()
    yield fuseops.set_num_threads
    fuseops.set_num_threads(before)


@pytest.fixture
def all_native(monkeypatch):
    """A compiled loop that has NumPy do a step fails the test."""
    monkeypatch.setattr(delegation, "_invoke", lambda site, call, *rest: pytest.fail(f"the loop calls {call}"))

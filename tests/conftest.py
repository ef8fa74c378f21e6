import os
import re
import signal
import tempfile

import pytest

import fuseops
from fuseops import fused, targets
from fuseops.cuda.runtime import discovery
from fuseops.trace.replay import budget

pytest.register_assert_rewrite("support")

from device_support import cupy, torch, upload  # noqa: E402, F401


def pytest_configure(config):
    """A run and its subprocesses start from an empty disk cache, and never touch the user's."""
    folder = tempfile.TemporaryDirectory(prefix="fuseops-tests-")
    config.add_cleanup(folder.cleanup)
    os.environ.update(FUSEOPS_CACHE_DIR=folder.name, FUSEOPS_DEBUG="1")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job begins by ignoring it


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

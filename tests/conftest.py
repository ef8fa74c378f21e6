import os
import tempfile

import pytest

import fuseops
from fuseops import fused
from fuseops.cuda import runtime

pytest.register_assert_rewrite("support")

from device_support import cupy, torch, upload  # noqa: E402, F401


def pytest_configure(config):
    """A run and its subprocesses start from an empty disk cache, and never touch the user's."""
    folder = tempfile.TemporaryDirectory(prefix="fuseops-tests-")
    config.add_cleanup(folder.cleanup)
    os.environ["FUSEOPS_CACHE_DIR"] = folder.name


@pytest.fixture
def traces(monkeypatch):
    """A list that grows by one each time a call runs the function instead of replaying it."""
    log = []
    for name in ("trace_call", "call_plainly"):
        real = getattr(fused, name)
        monkeypatch.setattr(fused, name, lambda *a, real=real, name=name, **k: log.append(name) or real(*a, **k))
    return log


@pytest.fixture
def cuda_runtime(monkeypatch):
    """The emulator runs the CUDA target's kernels, unless FUSEOPS_TEST_GPU=1 asks for a GPU."""
    if os.environ.get("FUSEOPS_TEST_GPU") != "1":
        monkeypatch.setattr(runtime, "find", lambda: runtime.EMULATOR)
    return runtime.find()


@pytest.fixture
def threads():
    """`set_num_threads`, undone after the test."""
    before = fuseops.get_num_threads()
    yield fuseops.set_num_threads
    fuseops.set_num_threads(before)

"""The GPU half of the benchmark and the parity command, as far as they run with no GPU."""

import json
import os
import runpy
import subprocess
import sys
import time
import types
from pathlib import Path

import numpy as np
import pytest

from bench.gpu import cases as gpu_cases
from bench.gpu import contenders as gpu_contenders
from bench.gpu import measure as gpu
from bench.gpu import report as gpu_report
from bench.gpu.measure import Figure

ROOT = Path(__file__).parents[2]
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": "0"}


def run(*args, **env):
    return subprocess.run([sys.executable, *args], cwd=ROOT, env=os.environ | env, capture_output=True, text=True)


def test_the_benchmark_in_the_simulator(tmp_path):
    options = ["--only", "gpu", "--cases", "axpby 1024 ", "--contenders", "numpy", "--json", tmp_path / "times.json"]
    done = run("-m", "bench", *options, NUMBA_ENABLE_CUDASIM="1")
    assert done.returncode == 0 and "none of these figures is a GPU's" in done.stdout, done.stdout + done.stderr
    row = json.loads((tmp_path / "times.json").read_text())["GPU: axpby 1024 float32"]
    assert {who: found["nbytes"] for who, found in row.items()} == dict.fromkeys(
        ["numpy", "fuseops GPU", "with transfers", "fuseops CPU"], 3 * 4096
    )


def test_both_commands_say_that_there_is_no_gpu():
    bench, parity = run("-m", "bench", "--only", "gpu", **NO_GPU), run("tools/gpu_parity.py", **NO_GPU)
    assert bench.returncode and "no GPU was found" in bench.stderr
    assert parity.returncode and "FusionError: the CUDA target" in parity.stderr


@pytest.mark.parametrize("peer", ["torch", "jax.jit"])
def test_a_peer_on_the_cpu_agrees_with_numpy(monkeypatch, peer):
    pytest.importorskip(gpu_contenders.CONTENDERS[peer].module)
    monkeypatch.setattr(gpu_contenders, "PLATFORM", "cpu")
    monkeypatch.setattr(gpu, "BATCH_SECONDS", 0)
    for name in ("axpby 1024 float32", "softmax 64x10 float32"):
        assert isinstance(gpu.checked(gpu.measure(peer, name), gpu.measure("numpy", name)), Figure)


def test_a_batch_lies_between_two_events(monkeypatch):
    log = []
    event = types.SimpleNamespace(
        record=lambda: log.append("record"), synchronize=lambda: log.append("wait"), elapsed_time=lambda end: 250.0
    )
    monkeypatch.setattr(gpu.toolkit, "numba_cuda", lambda: types.SimpleNamespace(event=lambda: event))
    assert gpu._batch(lambda: log.append("call"), 2, with_events=True) == 0.25
    assert log == ["record", "call", "call", "record", "wait"]


def unreliable(contender, name):
    if name == "crashes":
        os._exit(3)
    return 1 // len(name)


def test_the_benchmark_goes_on_past_failures():
    found = list(gpu.outcomes(unreliable, "", ["a", "", "crashes", "b"], time.monotonic() + 60))
    assert found[0] == found[3] == 1 and "ZeroDivisionError" in found[1] and "status 3" in found[2]
    late = list(gpu.outcomes(unreliable, "", ["a", "b"], time.monotonic() + 0.01))
    assert late == ["it did not finish in time", "no time was left for it"]


def test_the_report():
    figure = lambda seconds, sample=1.0: Figure(seconds, 10**9, [sample])
    results = {
        case.name: {"fuseops GPU": figure(1e-3), "fuseops CPU": figure(size * 1e-8), "with transfers": figure(1.0)}
        for size, case in gpu_cases.LADDERS["gelu"].items()
    }
    results["gelu 1024 float32"] |= {"torch": figure(5e-4), "cupy": gpu.checked(figure(1e-4, np.nan), figure(1.0))}
    results[gpu_cases.COPY.name] = {"copy": figure(8e-4)}
    table, summary = gpu_report.table(results), gpu_report.summary(results)
    assert "0.50x" in table and "80%" in table and "1,250 GB/s" in summary and "1 cases: 0.50x" in summary
    assert "gelu overtakes the CPU from 262,144 elements with resident data, and at no size" in summary
    assert "Behind the fastest peer: gelu 1024" in summary and "cupy on gelu 1024 float32: wrong result" in summary


def test_the_parity_command_goes_on_past_failures(tmp_path, capsys):
    (tmp_path / "test_device.py").write_text(
        "import os\n"
        "faults = []\n"
        "def test_faults(): faults.append(1); assert 0, 'an illegal address'\n"
        "def test_is_spoilt(): assert not faults\n"
        "def test_crashes(): assert not faults; os._exit(1)\n"
        "def test_fails_too(): assert 0\n"
        "def test_passes(): assert os.sep\n"
    )
    results = runpy.run_path(str(ROOT / "tools" / "gpu_parity.py"))["run"](["test_device.py"], tmp_path, 1, 60)
    assert list(results.values()) == ["FAILED", "PASSED", "CRASHED", "FAILED", "PASSED"]
    assert "an illegal address" in capsys.readouterr().out

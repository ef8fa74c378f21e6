"""What a user can see and switch: `check`, the logger, FUSEOPS_DISABLE and the version."""

import datetime
import functools
import io
import logging
import re
import sys
import threading
import types

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from support import same, values

import fuseops
from fuseops import checking, devices, fuse, log

X = values(40)


class Walker:
    def __init__(self, lock=None):
        self.x, self.rng, self.path, self.lock = X.copy(), np.random.default_rng(0), [], lock

    @fuse
    def step(self):
        print("step")
        self.x += np.tanh(self.rng.random(40))
        self.path.append(self.x.max())


@pytest.mark.parametrize("lock", [None, threading.Lock()], ids=["copied", "with no copy"])
def test_a_check_changes_nothing(lock, capsys):
    walker = Walker(lock)
    report = walker.step.check()
    assert report.agrees and report.difference < 1e-15 and report.speedup > 0 and "agrees with" in str(report)
    same((walker.x, walker.path, walker.rng.random()), (X, [], np.random.default_rng(0).random()))
    assert Walker.step.stats() == (0, 0, 0) and not capsys.readouterr().out


def test_captured_state_is_the_same_for_both_and_is_put_back():
    box = types.SimpleNamespace(total=np.zeros(40), calls=0)

    def add(x):
        box.total += x
        box.calls += 1
        return box.total * box.calls

    assert fuse(add).check(X).difference == 0 and box.calls == 0 and not box.total.any()


def test_a_difference_is_found_and_named():
    with np.errstate(all="ignore"):
        report = fuse(lambda x: (x, {"soft": np.log(1 + np.exp(x))})).check(np.array([1.0, 800.0]))
    assert not report.agrees and report.where == "result[1]['soft']" and "DIFFERS" in str(report)


RESULTS = [
    lambda k: pd.Series(X, X + k),
    lambda k: pd.DataFrame({"a": pd.array([k, None]), "b": ["x", pd.NA]}),
    lambda k: pd.DataFrame({f"a{k}": X}),
    lambda k: xr.Dataset({"a": ("t", X)}, {"t": X + k}),
    lambda k: np.ma.array(X, mask=np.arange(40) == k),
    lambda k: np.array([X, X[:2] + k], object),
    lambda k: scipy.sparse.eye_array(3, k=k),
    lambda k: (datetime.timedelta(k), np.polynomial.Polynomial([1])),
    lambda k: {k},
    lambda k: functools.reduce(lambda inner, _: [inner, inner], range(2000), k),
]


@pytest.mark.parametrize("result", RESULTS)
def test_all_of_a_result_is_compared(result, monkeypatch):
    monkeypatch.setattr(checking, "MOST_CALLS", 2)
    call = checking.Call(result, devices.OnHost("cpu"), (), {})
    assert [checking.check("", lambda k=k: result(k), lambda: result(0), call).agrees for k in (0, 1)] == [True, False]


def test_the_same_exception_agrees_and_out_is_compared():
    report = fuse(lambda x: x + x[:3]).check(X)
    assert report.agrees and "raises ValueError: operands could not" in str(report) and "as fast" not in str(report)
    assert fuse(lambda x: x * 2).check(X, out=np.zeros(40)).agrees
    with pytest.raises(TypeError, match="gradient"):
        fuseops.grad(np.sum).check(X)


def test_disabled_functions_run_as_they_are_written(monkeypatch, traces):
    monkeypatch.setenv("FUSEOPS_DISABLE", "1")
    fused = fuse(lambda x: np.tanh(x).sum(keepdims=True), strict=True)
    same([fused(X), fused(X, out=np.zeros(1))], [np.tanh(X).sum(keepdims=True)] * 2)
    assert fused.stats() == (0, 0, 2) and fused.explain(X).is_plain and not traces
    same(fuseops.grad(lambda x: (x * x).sum())(X), 2 * X)


@pytest.mark.breaks
@pytest.mark.defaults
def test_the_logger_is_told_of_traces_compiles_and_fallbacks(caplog):
    caplog.set_level(logging.DEBUG, "fuseops")
    for function in (lambda x: x * 0.8125 - 77, lambda x: io.StringIO() and x):
        fused = fuse(function)
        fused(X), fused(X)
    told = "\n".join(caplog.messages)
    assert "compiled a kernel" in told and told.count("traced ") == 1
    assert re.search(r"ran as plain NumPy.*io\.StringIO\(\) is not fused", told)


def test_a_long_compile_is_announced_while_it_runs(monkeypatch, caplog):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            super().write(text)
            written.set()

    written = threading.Event()
    caplog.set_level(logging.INFO, "fuseops")
    monkeypatch.setattr(log, "LONG_COMPILE", 0.001)
    monkeypatch.setattr(sys, "stderr", Terminal())
    with log.compiling():
        assert written.wait(30)
    assert "has been compiling" in sys.stderr.getvalue() and "has been compiling" in caplog.text


def test_the_version():
    assert re.fullmatch(r"\d+\.\d+\.\d+", fuseops.__version__)


@pytest.mark.breaks
def test_an_iterator_is_copied_for_each_call_or_refused():
    first, rows, batches = fuse(lambda rows: next(rows) * 2), iter([X]), (x for x in [X])
    assert first.check(rows).agrees
    for refused in (lambda: first.check(batches), fuse(lambda: next(batches) * 2).check):
        with pytest.raises(TypeError, match="use up a generator"):
            refused()
    assert next(rows) is next(batches) is X

"""What a call on labelled arrays depends on besides their values: options, methods, and shared memory."""

import signal

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from labelled_support import PANDAS_3
from support import same

import fuseops
from fuseops.interop.labelled import parts


def frame():
    return pd.DataFrame({"a": [1.0, 2, 3], "b": [4.0, 5, 6]})


@pytest.mark.skipif(not hasattr(pd.options.future, "python_scalars"), reason="pandas 3.1 added this option")
@pytest.mark.parametrize("function", [lambda d: d.a.sum(), lambda d: d.count().max(), lambda d: (d["a"] > 1).any()])
@pytest.mark.breaks
def test_a_pandas_option_shows_in_the_next_call(function):
    fused = fuseops.fuse(function)
    for wants_python in (False, False, True, True, False):
        with pd.option_context("future.python_scalars", wants_python):
            same(fused(frame()), function(frame()))
    assert not fused.explain(frame()).breaks


@pytest.mark.parametrize("function", [lambda x: x * 2, lambda x: np.sin(x).sum(), lambda x: xr.where(x > 0, x, 0)])
def test_an_xarray_option_shows_in_the_next_call(function):
    fused, x = fuseops.fuse(function), xr.DataArray(np.arange(3.0), dims="t", attrs={"units": "m"})
    for keep_attrs in (True, True, False, False, "default", True):
        with xr.set_options(keep_attrs=keep_attrs):
            assert fused(x).attrs == function(x).attrs
    assert not fused.explain(x).breaks


@pytest.mark.breaks
def test_a_replaced_method_shows_in_the_next_call(monkeypatch):
    fused, column = fuseops.fuse(lambda s: s.abs().values * 2), frame()["a"]
    for _ in range(2):
        same(fused(column), np.array([2.0, 4, 6]))
    monkeypatch.setattr(pd.Series, "abs", lambda self: -self)
    same(fused(column), np.array([-2.0, -4, -6]))


@pytest.mark.parametrize("view", [lambda d: d["a"].values, lambda d: d.a.to_numpy(), lambda d: np.asarray(d[:2]["a"])])
@pytest.mark.parametrize("keeps_the_column", [False, True])
@pytest.mark.breaks
def test_the_values_of_a_column_see_a_write_as_in_pandas(view, keeps_the_column):
    """While a Series refers to the data, pandas copies it instead."""

    def function(d):
        column, values = d["a"] if keeps_the_column else None, view(d)
        before = values * 2
        d.loc[0, "a"] = 10.0
        return before, values * 2, column is None

    fused = fuseops.fuse(function)
    for _ in range(2):
        same(fused(frame()), function(frame()))
    assert function(frame())[1][0] == (2 if keeps_the_column and PANDAS_3 else 20)


def test_an_exception_from_a_signal_handler_is_not_swallowed(monkeypatch):
    def expire(*args):
        raise ValueError("time is up")

    def function(d):
        try:
            return d * 2
        except ValueError as error:
            return str(error)

    real, previous = parts._quietly, signal.signal(signal.SIGUSR1, expire)
    monkeypatch.setattr(parts, "_quietly", lambda *args: signal.raise_signal(signal.SIGUSR1) or real(*args))
    try:
        assert fuseops.fuse(function)(frame()) == "time is up"
    finally:
        signal.signal(signal.SIGUSR1, previous)

"""A ufunc from `as_ufunc` raises under `np.errstate` exactly when the plain function does, and never warns."""

import concurrent.futures
import warnings

import numpy as np
import pytest
from support import LARGE, same, values

import fuseops

KINDS = ("divide", "over", "under", "invalid")


def outcome(function, *args, kind):
    try:
        with np.errstate(all="ignore"), np.errstate(**{kind: "raise"}):
            return function(*args)
    except FloatingPointError as error:
        return str(error)


def excused(a, b):
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = a / b
    return np.where(b == 0, 0, ratio)


def masked(a, b):
    y = np.divide(a, b, out=np.zeros_like(a), where=b != 0)
    y[a > 0] += np.log(a[a > 0])
    return y


FUNCTIONS = {
    "a quotient": lambda a, b: a / b,
    "an overflow that the result hides": lambda a, b: 1 / (1 + np.exp(a)) + np.sin(b) * np.tanh(b),
    "a stable rewrite": lambda a, b: np.log(1 + np.exp(a)) * np.sqrt(b),
    "an errstate of its own": excused,
    "masks": masked,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_raises_what_the_plain_function_does(name):
    function, seen = FUNCTIONS[name], set()
    ufunc, points = fuseops.fuse(function).as_ufunc("f8"), [0, -1, 2, 800, -800, 1e300, 1e-300, np.inf, np.nan]
    for a, b, kind in ((np.array([1.0, a]), np.array([1.0, b]), k) for a in points for b in points for k in KINDS):
        same(outcome(ufunc, a, b, kind=kind), want := outcome(function, a, b, kind=kind))
        seen.add(type(want))
        with warnings.catch_warnings(action="error"), np.errstate(all="warn"):
            ufunc(a, b)
    assert seen == {str, np.ndarray}


def test_each_way_to_call_a_ufunc():
    ufunc, x = fuseops.fuse(lambda a, b: a / b).as_ufunc(), values(6, 700) / 9 + 1

    def at(f, x):
        f.at(y := np.ones(3), [0, 0, 2], x[2, 2:5])
        return y

    calls = [
        lambda f, x: f(x.T[::-1], x[:, 3]),
        lambda f, x: f(1, x.astype("f4")),
        lambda f, x: f(2.0, x[2, 3]),
        lambda f, x: f(1, x.astype(">f8"), out=np.empty(x.shape, "f4")),
        lambda f, x: f(1, x, out=np.zeros_like(x), where=x != 0),
        lambda f, x: f(y := x.copy(), y, out=y),
        lambda f, x: f(x[:0], x[:0]),
        lambda f, x: f.outer(x[0, :5], x[2]),
        *(lambda f, x, axis=axis: f.reduce(x, axis) for axis in (0, 1)),
        *(lambda f, x, axis=axis: f.accumulate(x, axis) for axis in (0, 1)),
        lambda f, x: f.reduceat(x[2], [0, 9]),
        at,
    ]
    for x[2, 3] in (0.5, 0):
        for call in calls:
            got, want = (outcome(call, f, x, kind="divide") for f in (ufunc, np.divide))
            assert got.startswith("divide by zero") if type(want) is str else same(got, want) is None


def test_integers_and_callbacks():
    ufunc, reports = fuseops.fuse(lambda a, b: a // b).as_ufunc("i4"), []
    a = np.arange(3, dtype="i4")
    assert outcome(ufunc, a, a, kind="divide") == "divide by zero encountered in floor_divide"
    with np.errstate(divide="call", call=lambda kind, flag: reports.append(kind)):
        assert ufunc(a, a).tolist() == [0, 1, 1]
    assert reports == ["divide by zero"]


def test_the_checks_are_those_of_the_snapshot():
    shift = 1.0
    ufunc = fuseops.fuse(lambda x: 1 / (x - shift)).as_ufunc("f8")
    shift = 2.0
    assert outcome(ufunc, 2.0, kind="divide") == 1 and "divide by zero" in outcome(ufunc, 1.0, kind="divide")


def test_each_thread_has_its_own_settings():
    ufunc, x = fuseops.fuse(lambda a: 1 / a).as_ufunc("f8"), np.zeros(LARGE)
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        found = pool.map(
            lambda kind: type(outcome(ufunc, x, kind=kind)) if kind else type(ufunc(x)), ["divide", ""] * 9
        )
    assert list(found) == [str, np.ndarray] * 9

"""No proxy reaches the user or untraced code, and Python behaves as usual, even once a call can no longer restart."""

import collections
import concurrent.futures
import ctypes
import dataclasses
import enum
import itertools
import json
import logging
import threading
import types
import warnings
from typing import NamedTuple

import numpy as np
import pytest
from support import LARGE, agrees, peak_bytes, same, values

import fuseops

pytestmark = pytest.mark.breaks

X = np.linspace(1, 2, 40)
SCALE, BUSY, STEP, TOLERANCE = 2.0, False, 0, 1e-3


@pytest.fixture(params=["at once", "after an effect"])
def fuse(request):
    """`fuse`, or one under which an effect comes first, so that running the plain function instead hides nothing."""

    def after_an_effect(function):
        log = []

        def call(*args):
            log.insert(0, None)
            return function(*args)

        return fuseops.fuse(call)

    return fuseops.fuse if request.param == "at once" else after_an_effect


@dataclasses.dataclass
class Result:
    x: object
    y: object


class Mode(enum.StrEnum):
    FAST = "fast"


class Unit:
    __array_ufunc__ = None

    def __rmul__(self, k):
        return 3 * k


def shares_a_list(x, k):
    y, box = x * 2, types.SimpleNamespace()
    box.items = items = []
    items.append(y)
    box.last = y
    return vars(Result(x, y)), vars(box), json.dumps({"k": k}), type(k) is float


def fills_from_an_iterator(x, k):
    return dict(collections.OrderedDict(zip("ab", (x + 1, k), strict=True)))


def extends_a_list(x, more):
    terms = alias = [x]
    terms += more
    return sum(alias), [0.0] + more, more * 2  # noqa: RUF005


def descends(x, n):
    return x if n == 0 else descends(x + 1, n - 1)


CASES = {
    "a shared list": (shares_a_list, 0.5),
    "an iterator": (fills_from_an_iterator, 0.5),
    "a callback": (lambda x, k: np.frompyfunc(lambda v: k, 1, 1)(x).tolist(), 0.5),
    "a string enum": (lambda x, mode: "_".join([mode, "out"]), Mode.FAST),
    "a named tuple in %": (lambda x, pair: "%s %s" % pair, collections.namedtuple("Pair", "a b")(1, 2)),  # noqa: UP031
    "is np.nan": (lambda x, fill: x * 2 if fill is np.nan else x + fill, np.nan),
    "is a global number": (lambda x, k: x * 2 if k is TOLERANCE else x + k, TOLERANCE),
    "lists from outside": (extends_a_list, [X]),
    "deep recursion": (descends, 300),
    "an object that opts out of ufuncs": (lambda x, unit: x * (np.sqrt(2.0) * unit), Unit()),
    "a ufunc on numbers in a list": (lambda x, k: (np.add([k, k], 1), np.sqrt([k, 4])), 2.0),
    "a scalar with a tuple": (lambda x, sigmas: (np.sqrt(2.0) / sigmas, np.sqrt(sigmas)), (1.0, 2.0)),
    "a scalar type on a subclass": (lambda x, m: np.float64(m) * 2, np.ma.array([1.0, 2.0])),
    "indexing a scalar": (lambda x, s: x * s[..., None], np.float64(2)),
    "a list times an element": (lambda x, counts: [0.0] * counts[0], np.array([3, 4])),
    "a time span": (lambda x, n: np.timedelta64(n, "s"), 3),
}


@pytest.mark.parametrize("name", CASES)
def test_python_behaves(name, fuse):
    function, argument = CASES[name]
    fused = fuse(function)
    for _ in range(2):
        same(fused(X, argument), function(X, argument))


def current_step():
    return STEP


def test_variables_stay_in_step_once_numpy_has_taken_over(fuse, monkeypatch):
    monkeypatch.setitem(globals(), "STEP", 0)
    scale = 1.0

    def grow():
        nonlocal scale
        scale *= 2

    def step(x):
        global STEP
        json.dumps({"event": "start"})
        grow()
        STEP += 3
        return x * scale * current_step()

    same(fuse(step)(X), X * 2.0 * 3)


def test_an_exception_leaves_real_values_behind(fuse):
    def check(x, limit):
        global BUSY
        BUSY = True
        try:
            if x.max() > limit:
                raise ValueError("too large", limit, x * 2)
        finally:
            BUSY = False

    with pytest.raises(ValueError) as caught:
        fuse(check)(X, 0.5)
    same((caught.value.args, BUSY), (("too large", 0.5, X * 2), False))


def test_a_write_through_a_positional_out_is_not_repeated():
    def halve(n):
        np.divmod(n, 2, n, np.empty_like(n))
        raise KeyError

    n = np.array([8, 12])
    with pytest.raises(KeyError):
        fuseops.fuse(halve)(n)
    same(n, np.array([4, 6]))


def test_an_exception_from_outside_can_be_raised(fuse):
    def result(job):
        raise job.exception()

    job = concurrent.futures.Future()
    job.set_exception(KeyError("k"))
    with pytest.raises(KeyError):
        fuse(result)(job)


def test_a_returned_closure_gives_real_values(fuse):
    def make(x):
        y = x * 2
        return lambda: y

    same(fuse(make)(X)(), X * 2)


def test_classes_with_members_of_their_own_are_never_stale(monkeypatch):
    class State(NamedTuple):
        v: object

        def energy(self):
            return SCALE * self.v

    class TooLarge(Exception):
        limit = 2.0

    for function in (lambda x: State(x).energy(), lambda x: x * TooLarge.limit):
        fused = fuseops.fuse(function)
        for scale in (2.0, 5.0):
            monkeypatch.setitem(globals(), "SCALE", scale)
            TooLarge.limit = scale
            same(fused(X), X * scale)


def test_errstate_around_scalar_work_is_replayed():
    def scaled(x, s, how):
        with np.errstate(divide=how):
            k = np.log(s)
        return x * k

    fused = fuseops.fuse(scaled)
    fused(X, 2.0, "raise"), fused(X, 2.0, "ignore")
    with pytest.raises(FloatingPointError):
        fused(X, 0.0, "raise")
    with warnings.catch_warnings(action="error"):
        same(fused(X, 0.0, "ignore"), X * -np.inf)


def test_warnings_and_logs_point_at_the_users_line(caplog):
    log = logging.getLogger("demo")

    def noisy(x):
        warnings.warn("old", DeprecationWarning, stacklevel=1)
        log.warning("hello")
        return x * 2

    with pytest.warns(DeprecationWarning) as seen:
        fuseops.fuse(noisy, strict=True)(X)
    assert (seen[0].filename, seen[0].lineno) == (__file__, noisy.__code__.co_firstlineno + 1)
    assert caplog.records[0].funcName == "noisy"


def test_a_loop_over_new_arrays_keeps_few_alive():
    rng, x = np.random.default_rng(0), values(LARGE)

    def walk(x):
        for _ in range(60):
            x = x + rng.random(x.shape) * np.ones(x.shape)
        return x

    assert peak_bytes(fuseops.fuse(walk, strict=True), x) < 12 * x.nbytes


def test_explain_copies_around_what_has_no_deep_copy():
    class Model:
        def __init__(self):
            self.lock, self.pointer, self.w = threading.Lock(), ctypes.pointer(ctypes.c_int(1)), np.ones(4)

        @fuseops.fuse
        def step(self, g):
            self.w -= g

    model = Model()
    assert model.step.explain(np.ones(4)).kernels and (model.w == 1).all() and model.step == model.step


class Base:
    def forward(self, x):
        return x * SCALE


class Child(Base):
    def forward(self, x):
        return super().forward(x) + 1

    @fuseops.fuse
    def __call__(self, x):
        return self.forward(x)

    @fuseops.fuse
    @staticmethod
    def twice(x):
        return x * 2


CHILD = Child()
REPLAYED = {
    "super and a fused __call__": lambda x, a: CHILD(x) + CHILD.twice(x),
    "errstate as a decorator": np.errstate(divide="ignore")(lambda x, a: a / x),
    "scalar types": lambda x, a: np.float32(x) * np.float32(a) + float(a) + int(a),
    "coercions": lambda x, a: np.array(x, dtype="f4") + np.atleast_1d(x) + np.ascontiguousarray(x[::-1]),
    "fills": lambda x, a: np.where(x > 1.5, np.zeros_like(x), np.full_like(x, a)) + np.ones_like(x, bool),
    "ufunc options": lambda x, a: np.multiply(x, a, dtype="f4") + np.add.outer(x, x),
    "NumPy on scalars": lambda x, a: x * np.clip(a, 0, 1) + np.where(a > 0, a, 0) + np.round(a, 1) / np.prod(x.shape),
    "truth": lambda x, a: x * a if a else x,
    "itertools": lambda x, a: sum(x * i * j for i, j in itertools.product((1, a), repeat=2)),
}


@pytest.mark.parametrize("name", REPLAYED)
def test_fuses_and_replays_for_a_new_number(name, traces):
    fused = agrees(REPLAYED[name], X, 0.5)
    want = REPLAYED[name](X, 1.75)
    count = len(traces)
    same(fused(X, 1.75), want)
    assert len(traces) == count


def test_a_fortran_copy_traced_on_one_row():
    fused = fuseops.fuse(lambda x: (x * 2).copy(order="F"), strict=True)
    fused(np.ones((1, 4)))
    assert fused(np.ones((3, 4))).flags.f_contiguous

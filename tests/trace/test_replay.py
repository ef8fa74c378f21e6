"""Later calls skip the function's Python, and yet see every change to what it reads."""

import abc
import dataclasses
import enum
import functools
import gc
import math
import sys
import types
import typing
import weakref

import numpy as np
import pytest
from support import agrees, same, values

import fuseops

X = values(50)
GAIN = 2.0


def scaled(x, offset=1.0, *, power=2):
    return x**power * GAIN + offset


def follows(function, changes, *args, traces):
    """After each change the fused function agrees with the plain one, and then replays."""
    fused = fuseops.fuse(function, strict=True)
    for change in [lambda: None, *changes]:
        change()
        same(fused(*args), function(*args))
        count = len(traces)
        same(fused(*args), function(*args))
        assert len(traces) == count


def test_globals_defaults_and_code(traces, monkeypatch):
    module = sys.modules[__name__]
    changes = [
        lambda: monkeypatch.setattr(module, "GAIN", 3.0),
        lambda: monkeypatch.setattr(module, "GAIN", np.float32(3)),
        lambda: monkeypatch.setattr(module, "GAIN", values(50, seed=1)),
        lambda: GAIN.fill(4),
        lambda: monkeypatch.setattr(scaled, "__defaults__", (5,)),
        lambda: monkeypatch.setitem(scaled.__kwdefaults__, "power", 1),
        lambda: monkeypatch.setattr(scaled, "__code__", (lambda x, offset, *, power: x - offset).__code__),
        lambda: monkeypatch.setattr(module, "scaled", lambda x: -x),
        lambda: monkeypatch.setattr(module, "abs", np.sign, raising=False),
    ]
    follows(lambda x: abs(scaled(x)), changes, X, traces=traces)


class Mode(enum.Enum):
    ADD = 1
    SUBTRACT = 2


@dataclasses.dataclass
class Layer:
    weight: np.ndarray
    mode: Mode = Mode.ADD
    shift = 0.5

    @property
    def doubled(self):
        return self.weight * 2

    def __call__(self, x):
        y = x * self.doubled * getattr(self, "extra", 1)
        return y + type(self).shift if self.mode is Mode.ADD else y - self.mode.value

    @fuseops.fuse(strict=True)
    def twice(self, x):
        return self(self(x))


def test_attributes_properties_and_classes(traces, monkeypatch):
    layer = Layer(values(50, seed=1))
    changes = [
        lambda: setattr(layer, "weight", values(1, dtype="f4")),
        lambda: setattr(layer, "extra", 3),
        lambda: monkeypatch.setattr(Layer, "shift", 7),
        lambda: setattr(layer, "mode", Mode.SUBTRACT),
        lambda: monkeypatch.setattr(Layer, "doubled", property(lambda self: self.weight + 2)),
        lambda: monkeypatch.setattr(Layer, "__call__", lambda self, x: x * 9),
    ]
    follows(lambda x: layer(x), changes, X, traces=traces)


def test_a_method_replays_for_any_instance(traces):
    for seed in range(3):
        layer = Layer(values(50, seed=seed))
        same(layer.twice(X), layer(layer(X)))
    assert len(traces) == 1
    assert len(layer.twice.explain(X).kernels) == 1 and layer.twice.__name__ == "twice"


def test_containers(traces):
    terms, options = [1.0, 2.0], {"scale": 2, "axes": [0], "nested": (X, {"on": True})}

    def combine(x):
        total = x.transpose(options["axes"]) * options.get("bias", 1) + len(terms)
        for term in terms:
            total = total * x + term
        array, flags = options["nested"]
        return (total + array if all(flags.values()) else total) * options["scale"], x[:2] * terms[:2]

    changes = [
        lambda: terms.__setitem__(0, -0.0),
        lambda: terms.append(X),
        lambda: options.update(bias=4),
        lambda: options.update(scale=2.5),
        lambda: options["nested"][1].update(other=False),
    ]
    follows(combine, changes, X, traces=traces)


def test_modules_partials_decorators_and_local_imports(traces, monkeypatch):
    module = types.ModuleType("fuseops_test_settings")
    module.step = functools.partial(scaled, power=1)
    monkeypatch.setitem(sys.modules, module.__name__, module)

    def halved(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs) / 2)

    @halved
    def outer(x):
        import fuseops_test_settings
        from numpy import sqrt

        return sqrt(abs(fuseops_test_settings.step(x)))

    changes = [lambda: module.step.keywords.update(offset=3), lambda: setattr(module, "step", fuseops.fuse(scaled))]
    follows(outer, changes, X, traces=traces)


def test_closures_that_share_code(traces):
    def times(k):
        return lambda x: x * k

    apply = fuseops.fuse(lambda f, g, x: f(x) + g(x), strict=True)
    one = times(1.0)
    for f, g in [(one, one), (one, times(2.0)), (times(5.0), times(3.0)), (one, one)]:
        same(apply(f, g, X), f(X) + g(X))
    assert len(traces) == 2


def test_identity_is_guarded():
    missing = object()

    def pick(a, b, c=missing):
        return (a * 2 if a is b else a + b) + (0 if c is missing else 1)

    fused, other = fuseops.fuse(pick, strict=True), values(50, seed=1)
    for args in [(X, other), (X, X), (X, other), (X, X, object()), (X, X, missing), (X, X, object())]:
        same(fused(*args), pick(*args))


def test_scalars_and_sizes_neither_trace_nor_compile(traces):
    def formula(x, a, n):
        return x * math.sqrt(a * 2 + n) - np.cos(a) / n + (1 if a > 0 else 2)

    fused = agrees(formula, X, 0.5, 3)
    compiled, traced = fuseops.cache_info().compiled, len(traces)
    for n in (0, 1, 7, 1000, 1_000_003):
        same(fused(values(n), n / 3 + 1, n + 1), formula(values(n), n / 3 + 1, n + 1))
    assert (fuseops.cache_info().compiled, len(traces)) == (compiled, traced)
    same(fused(X, -0.5, 3), formula(X, -0.5, 3))


def test_a_number_that_python_needs_is_guarded_but_not_compiled_in():
    def formula(x, a, n):
        return x[:n] * float(a) / len(x) + np.float32(a)

    fused = agrees(formula, X, 0.25, 20)
    compiled = fuseops.cache_info().compiled
    for x, a, n in [(X, 0.5, 20), (X, 0.0, 21), (X, -0.0, 21), (X[:40], math.nan, 30), (X[:45], 0.5, 30)]:
        same(fused(x, a, n), formula(x, a, n))
    assert fuseops.cache_info().compiled == compiled


def test_host_arithmetic_is_pythons():
    def formula(x, a, b):
        return x * (a // b) + a**b % 7, a / b, max(a, b), isinstance(a, int), f"{a:.1f}"

    fused = fuseops.fuse(formula, strict=True)
    for a, b in [(7, 2), (10**20, 3), (2, -1), (2.5, 2), (np.float32(2.5), 2), (np.int8(7), 2), (True, 2)]:
        same(fused(X, a, b), formula(X, a, b))
    with pytest.raises(ZeroDivisionError):
        fused(X, 7, 0)


def test_keywords_and_other_arguments():
    def formula(x, /, how="sum", *rest, dtype=None, where=slice(None), **named):
        y = x[where] + sum(rest) + sum(named.values()) if how == "sum" else -x
        return y if dtype is None else y.astype(dtype)

    fused = fuseops.fuse(formula, strict=True)
    calls = [((), {}), (("neg",), {}), (("sum", 1, 2.5), {}), ((), {"x": 3, "self": 4}), ((), {"dtype": "f4"})]
    calls += [((), {"dtype": np.int8}), ((), {"where": slice(2, 9)}), ((), {"where": slice(3, 9)})]
    for args, kwargs in calls * 2:
        same(fused(X, *args, **kwargs), formula(X, *args, **kwargs))


def test_shapes_dtypes_and_strides_are_guarded():
    def formula(a, b):
        return a * 2 - b

    fused, m = fuseops.fuse(formula, strict=True), values(6, 6)
    for a, b in [(m, m + 1), (m, m.T), (m.T, m.T), (m, m[0]), (m[:1], m), (m.astype("f4"), m), (m[0, 0, ...], 2)] * 2:
        same(fused(a, b), formula(a, b))
        assert np.asarray(fused(a, b)).strides == np.asarray(formula(a, b)).strides
    with pytest.raises(ValueError, match="broadcast"):
        fused(m.reshape(4, 9), m.reshape(9, 4))


def test_questions_about_arrays_get_numpys_answers():
    def questions(x, k):
        y = x * 2
        kinds = isinstance(y, np.ndarray), type(y) is np.ndarray, np.isscalar(y), np.isscalar(k), np.isscalar(y[0, 0])
        sizes = y.shape, y.ndim, y.size, len(y), np.shape(y), np.ndim(k), y.nbytes, float(np.finfo(y.dtype).eps)
        return kinds, sizes, y.dtype == np.float32, np.result_type(y, k), hasattr(y, "mask"), hasattr(k, "__len__")

    agrees(questions, values(3, 4, dtype="f4"), 2.5)


def test_returned_arguments_stay_themselves():
    fused, options = fuseops.fuse(lambda x, options: (x, x[1:], np.asarray(x), options), strict=True), {}
    for x in (values(9), values(9)):
        a, b, c, d = fused(x, options)
        assert a is x and b.base is x and c is x and d is options


@pytest.mark.breaks
def test_no_array_outlives_its_call():
    fused = fuseops.fuse(lambda x, box: np.sort(x + box["y"], kind="heapsort") * 2 if box["sort"] else x + box["y"])
    gc.disable()
    try:
        for sort in (False, False, True):
            x, y = values(9), values(9)
            references = [weakref.ref(x), weakref.ref(y), weakref.ref(fused(x, {"y": y, "sort": sort}))]
            del x, y
            assert [reference() for reference in references] == [None] * 3
    finally:
        gc.enable()


def test_names_are_never_code():
    name = "a); raise SystemExit #\n"
    holder = types.SimpleNamespace(**{name: 2.0, "miss": 3.0, "c0": 4.0})

    def formula(x, **named):
        return x * getattr(holder, name) + named[name] + holder.miss + holder.c0

    formula.__name__ = formula.__qualname__ = name
    fused = fuseops.fuse(formula, strict=True)
    for k in (1.0, 2.0):
        same(fused(X, **{name: k}), formula(X, **{name: k}))


def test_questions_that_a_type_does_not_settle(traces):
    @typing.runtime_checkable
    class Scaled(typing.Protocol):
        gain: float

    class Thing:
        pass

    thing, box = Thing(), types.SimpleNamespace(union=float | str, base=abc.ABCMeta("Base", (), {}))
    changes = [
        lambda: setattr(box, "union", int | str),
        lambda: setattr(thing, "gain", 2.0),
        lambda: box.base.register(Thing),
    ]

    def formula(x, k):
        return x + isinstance(k, box.union) + isinstance(thing, (list, Scaled)) + issubclass(Thing, box.base)

    follows(formula, changes, X, 1, traces=traces)
    signed = fuseops.fuse(lambda x: x if thing else -x)
    same(signed(X), X)
    Thing.__bool__ = lambda self: False
    same(signed(X), -X)
    dtype_of = fuseops.fuse(np.result_type, strict=True)
    assert [dtype_of(1), dtype_of(2**63)] == [np.int64, np.uint64]


@pytest.mark.parametrize("wrap", [lambda f: f, fuseops.fuse])
def test_a_wrapper_is_not_taken_for_the_function_that_it_is_named_after(wrap):
    box = types.SimpleNamespace(gain=2.0)

    @wrap
    @functools.wraps(fuseops.nn.relu)
    def amplified(x, box=box):
        return x * box.gain

    fused = fuseops.fuse(lambda x: amplified(x), strict=True)
    same(fused(X), X * 2)
    box.gain = 3.0
    same(fused(X), X * 3)

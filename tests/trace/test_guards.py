"""Whatever a function read or called, a change to it shows in the next call. Each story runs fused and plain."""

import collections
import enum
import functools
import gc
import time
import types
import weakref
from typing import NamedTuple

import numpy as np
import pytest
import scipy.special
from support import same, same_story, values

import fuseops

pytestmark = pytest.mark.breaks

X = np.array([1.0, 2.0, 9.0])


class Box:
    pass


def module(source):
    made = types.ModuleType("settings")
    exec(source, vars(made))
    return made


def callable_arguments(wrap):
    centre = wrap(lambda x, middle: x - middle(x))
    choices = np.median, np.mean, np.sort, np.poly1d([1, 0]), np.poly1d([100, 0]), np.add.reduce, np.maximum.reduce
    return [centre(X, each) for each in (*choices, scipy.special.j0, scipy.special.j1, np.sin, abs, sum) * 2]


def callable_attributes(wrap):
    model, seen = types.SimpleNamespace(), []
    apply = wrap(lambda x: model.window(3) * x)
    for model.window in (np.hanning, np.hamming, np.polynomial.Polynomial([0, 1]), np.polynomial.Polynomial([0, 2])):
        seen.append(apply(X))
    return seen


def a_patched_numpy_function(wrap):
    centre, median = wrap(lambda x: x - np.median(x)), np.median
    first = centre(X)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(np, "median", np.amax)
        second = centre(X)
        patch.setattr(np, "median", np.unique)
        third = centre(X)
    assert np.median is median
    return first, second, third, centre(X)


def a_redefined_cached_helper(wrap):
    weights = functools.cache(lambda n: np.ones(n))
    weigh = wrap(lambda x: x * weights(3))
    first = weigh(X)
    weights = functools.cache(lambda n: np.zeros(n))
    return first, weigh(X)


def a_cached_helper_after_a_write(wrap):
    table = np.zeros(3)
    total = functools.cache(lambda version: float(table.sum()))

    def refill(x, version):
        table[:] = x
        return x * total(version)

    return [wrap(refill)(X * version, version) for version in (1, 2)]


def a_cached_helper_that_writes(wrap):
    table = np.zeros(3)
    load = functools.cache(lambda value: table.fill(value))
    step = wrap(lambda x, value: (x + table, load(value), x + table))
    return [step(X, value) for value in (1, 2, 2)]


def a_cached_helper_after_an_assignment(wrap):
    config = module("import functools\nlevel = 1\nget = functools.cache(lambda key: level)")
    exec("def run(x, key):\n    global level\n    level = key\n    return x * get(key)", vars(config))
    return [wrap(config.run)(X, key) for key in (2, 3)]


def a_cached_helper_that_raises(wrap):
    calls = []
    fail = functools.cache(lambda key: calls.append(key) or {}[key])
    with pytest.raises(KeyError):
        wrap(lambda x: x * fail(1))(X)
    return calls


def a_cached_helper_is_asked_for_no_other_size(wrap):
    asked = []
    grid = functools.cache(lambda n: asked.append(n) or np.ones(n))
    scale = wrap(lambda x: x * grid(len(x)))
    return scale(np.ones(6)), grid.cache_clear(), scale(X), asked


def an_index_that_changes(wrap):
    row = wrap(lambda x, i: (x[i], np.sort(x[i], kind="heapsort"), x[i] * 2))
    return [row(values(3, 4), i) for i in (0, 1, 1, 2)], [wrap(lambda x, i: x[i])(np.eye(2), i) for i in (0, 1)]


def a_polynomial_whose_coefficients_are_written(wrap):
    coefficients = np.ones(2)
    line = np.poly1d(coefficients)

    def shifted(x):
        coefficients[1] = x[2]
        return line(1.0)

    return wrap(shifted)(X)


def a_global_read_through_its_module(wrap):
    config = module("level = 1.0\ndef set_level(v):\n    global level\n    level = v")
    ways = [
        lambda: config.level,
        lambda: getattr(config, "level"),  # noqa: B009
        lambda: config.__dict__["level"],
        lambda: config.set_level.__globals__["level"],
    ]
    scale = wrap(lambda x, v, read: (config.set_level(v), x * read())[1])
    return [scale(X, float(v), read) for v, read in enumerate(ways * 2)]


def the_length_of_what_a_break_made(wrap):
    def f(n):
        window = np.hanning(n)
        return np.quantile(window * window, 0.5, method="inverted_cdf") / len(window)

    def g(x):
        kept = np.union1d(x, x)
        return np.sort(kept * 2, kind="heapsort")[0] + kept.size

    return [*map(wrap(f), (10, 1000, 10)), *map(wrap(g), (X, X * 0 + [1, 1, 2], X))]


def attributes_of_enum_members(wrap):
    class Planet(enum.Enum):
        EARTH = 1

        def __init__(self, number):
            self.gravity = self._drag = 9.0

    class Bare(enum.Enum):
        ONLY = 1

    fall = wrap(lambda x, planet: x * planet.gravity + planet._drag + getattr(Bare.ONLY, "lift", 0))
    seen = [fall(X, Planet.EARTH)]
    for owner, name in ((Planet.EARTH, "gravity"), (Planet.EARTH, "_drag"), (Bare.ONLY, "lift")):
        setattr(owner, name, 4.0)
        seen.append(fall(X, Planet.EARTH))
    return seen


def an_enum_with_a_truth_of_its_own(wrap):
    enabled = set()

    class Feature(enum.Enum):
        FAST = 1

        def __bool__(self):
            return self in enabled

    run = wrap(lambda x, feature: x if feature else -x)
    return run(X, Feature.FAST), enabled.add(Feature.FAST), run(X, Feature.FAST)


def a_private_attribute_of_a_named_tuple(wrap):
    point = collections.namedtuple("point", "x")
    point._scale = 2.0
    scale = wrap(lambda p: p.x * p._scale)
    return scale(point(X)), setattr(point, "_scale", 3.0), scale(point(X))


def a_conversion_that_stops_copying(wrap):
    def double(z):
        z = np.asarray(z, dtype=complex)
        z *= 2
        return z

    step, z = wrap(double), np.ones(1)
    return [(z := step(z)).copy() for _ in range(4)]


def a_requirement_that_stops_copying(wrap):
    def double(z):
        z = np.require(z, "c16", "W")
        z *= 2
        return z.real.sum()

    step, frozen = wrap(double), np.broadcast_to(np.ones(2, complex), 2)
    return [(step(z), z) for z in (frozen, np.ones(2, complex), frozen, np.ones(3, complex))]


def a_key_is_drawn_once_when_a_number_does_not_fit(wrap):
    rng = np.random.default_rng(0)
    add = wrap(lambda n, k: (n + k, fuseops.random.uniform(rng, 2)))
    add(np.ones(2, "u1"), 1)
    with pytest.raises(OverflowError):
        add(np.ones(2, "u1"), 300)
    return rng.random()


def norm(x, p):
    return abs(x).max() if p is np.inf else (abs(x) ** p).sum() ** (1 / p)


def identity_in_a_helper(wrap):
    log = []
    callers = [
        lambda x, p: norm(x, np.inf) + norm(x, p),
        lambda x, p: (log.insert(0, 1), np.inf > p, norm(x, p), norm(x, np.inf)),
    ]
    return [[fused(X, p) for p in (np.inf, 2.0, np.inf, float("inf"))] for fused in map(wrap, callers)]


def identity_of_tuples_and_strings(wrap):
    default, name = (1.0, 2.0), "a b"
    pick = wrap(lambda x, w=default, n=name: (x if w is default else x * w[1], n is name, w))
    copies = tuple(list(default)), " ".join("ab")
    results = [pick(X), pick(X, *copies), pick(X, default, name), pick(X, *copies)]
    return results, [each[2] is default for each in results]


def identity_of_functions(wrap):
    pick = wrap(lambda x, f: x * (f is np.exp) + (f is abs) + 2 * (f is fuseops.nn.relu))
    return [pick(X, f) for f in (scipy.special.j0, np.exp, print, abs, fuseops.nn.relu, fuseops.nn.gelu)]


def nan_in_a_container(wrap):
    blank = wrap(lambda x, v: x * 0 if v in (None, np.nan) else x * 2)
    listed = wrap(lambda x, a, b: x * [a].count(b) + ((a,) == (b,)))
    other = float("nan")
    pairs = (1.0, 2.0), (other, other), (other, np.nan), (other, other)
    return [blank(X, v) for v in (1.0, np.nan, other, np.nan)], [listed(X, *pair) for pair in pairs]


class Span(NamedTuple):
    low: float
    high: float

    def __contains__(self, value):
        return self.low <= value <= self.high

    def __len__(self):
        return int(self.high - self.low)

    def __iter__(self):
        return iter(range(int(self.low), int(self.high)))


def a_named_tuple_with_methods_of_its_own(wrap):
    ask = wrap(lambda x, t, span: (x * (t in span), len(span), bool(span), list(span)))
    return [ask(X, t, Span(0.0, high)) for t, high in ((0.5, 0.75), (0.5, 3.0), (4.0, 3.0))]


def views_of_a_dict_are_live(wrap):
    def carry(d):
        keys, items = d.keys(), d.values()
        for k, v in d.items():
            if k + 1 in d:
                d[k + 1] = d[k + 1] + v
        d[7] = d[2]
        return sorted(keys), sum(items), keys & {1, 7, 8}, 7 in keys, list(reversed(d.items()))

    return wrap(carry)({k: X.copy() for k in range(3)})


def a_reversed_list_is_live(wrap):
    def carry(rows):
        for index, row in zip((2, 1), reversed(rows), strict=False):
            rows[index - 1] = rows[index - 1] + row
        return rows[0]

    return wrap(carry)([X, X, X])


def a_dict_that_grows_while_it_is_iterated(wrap):
    def grow(d):
        for key in d:
            d[key + 1] = 0

    with pytest.raises(RuntimeError, match="changed size"):
        wrap(grow)(d := {0: 0})
    return d


def a_handler_sees_no_error_of_ours(wrap):
    def attempt(x, n, step):
        try:
            return x * step(n)
        except (TypeError, AttributeError):
            return -x

    steps = [
        lambda n: pow(n, 2, 7),
        lambda n: pow(2, n, 7),
        lambda n: pow(base=2, exp=n),
        lambda n: int.bit_length(n),
        lambda n: float.is_integer(n / 2),
        lambda n: len(n),
        lambda n: 1 in n,
    ]
    return [wrap(attempt)(X, 3, step) for step in steps]


def unbound_methods_after_an_effect(wrap):
    def measure(x, n, options, box):
        time.thread_time()
        total = np.ndarray.sum(x)
        object.__setattr__(box, "total", total)
        return int.bit_length(n), dict.get(options, "k"), [*map(np.ndarray.max, [x, x])], str.upper("a")

    return wrap(measure)(X, 5, {"k": 2}, box := Box()), box.total


def out_belongs_to_a_function_that_takes_any_keyword(wrap):
    def accumulate(x, **options):
        options.setdefault("out", np.zeros_like(x))[...] += x
        return options["out"]

    return wrap(accumulate)(X, out=np.full(3, 100.0))


STORIES = [
    *(a_cached_helper_is_asked_for_no_other_size, an_index_that_changes),
    *(callable_arguments, callable_attributes, a_patched_numpy_function, a_redefined_cached_helper),
    *(a_cached_helper_after_a_write, a_cached_helper_that_writes, a_cached_helper_after_an_assignment),
    *(a_cached_helper_that_raises, a_polynomial_whose_coefficients_are_written, a_global_read_through_its_module),
    *(the_length_of_what_a_break_made, attributes_of_enum_members, an_enum_with_a_truth_of_its_own),
    *(a_private_attribute_of_a_named_tuple, a_conversion_that_stops_copying, a_requirement_that_stops_copying),
    *(a_key_is_drawn_once_when_a_number_does_not_fit, identity_in_a_helper, identity_of_tuples_and_strings),
    *(identity_of_functions, nan_in_a_container, a_named_tuple_with_methods_of_its_own, views_of_a_dict_are_live),
    *(a_reversed_list_is_live, a_dict_that_grows_while_it_is_iterated, a_handler_sees_no_error_of_ours),
    *(unbound_methods_after_an_effect, out_belongs_to_a_function_that_takes_any_keyword),
]


@pytest.mark.parametrize("mode", ["traced", pytest.param("by default", marks=pytest.mark.defaults)])
@pytest.mark.parametrize("story", STORIES)
def test_fusing_changes_nothing(story, mode):
    same_story(story, rtol=1e-14)


def test_the_items_of_a_dict_replay():
    fused = fuseops.fuse(lambda d: {k: v * len(d.keys() | {"c"}) for k, v in reversed(d.items())}, strict=True)
    for k in (1, 2):
        same(fused({"a": X * k, "b": -X}), {"b": -3 * X, "a": X * 3 * k})
    assert fused.stats() == (1, 1, 0)


def test_a_message_names_no_class_of_ours():
    log = []
    for step in (len, iter, lambda n: "a" + n):
        with pytest.raises(TypeError) as caught:
            fuseops.fuse(lambda n: log.insert(0, 1) or step(n))(1.5)  # noqa: B023
        assert "Number" not in str(caught.value)


@pytest.mark.parametrize(
    "make",
    [
        lambda data: lambda x: x * data,
        lambda data: fuseops.fuse(lambda x: x * data),
        lambda data: functools.partial(np.multiply, data),
        lambda data: functools.cache(lambda: data),
        np.poly1d,
    ],
)
def test_a_guard_does_not_keep_a_callable_alive(make):
    apply = fuseops.fuse(lambda f, x: x * f() if hasattr(f, "cache_info") else f(x))
    gc.disable()
    try:
        reference = weakref.ref(data := values(3))
        function = make(data)
        same(apply(function, X), apply(function, X))
        assert apply.stats().replayed == 1
        del data, function
        assert reference() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("transform", [fuseops.fuse, fuseops.grad, lambda f: fuseops.fuse(fuseops.fuse(f))])
def test_a_closure_goes_as_soon_as_it_is_dropped(transform):
    def fit(data):
        fused = transform(lambda p: np.sort(data * 2, kind="heapsort")[0] * ((data * p) ** 2).sum())
        return fused(1.0), fused(2.0), fused.explain(1.0)

    gc.disable()
    try:
        reference = weakref.ref(data := values(9))
        fit(data)
        del data
        assert reference() is None
    finally:
        gc.enable()

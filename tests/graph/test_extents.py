"""Symbolic extents: wherever their guards hold, code that ran on them would have done the same on plain numbers."""

import functools
import itertools
import operator
import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from fuseops.graph import regions
from fuseops.graph.layout import Layout, broadcast_shapes
from fuseops.graph.sizes import extent, views
from fuseops.graph.sizes.scope import Scope

OPERATIONS = [
    *(operator.add, operator.sub, operator.mul, min, max, operator.eq, operator.lt),
    *(lambda a, b: a // (b or 3), lambda a, b: a % (b or 3), lambda a, b: abs(a), lambda a, b: a & -8),
    *(lambda a, b: (a + 0).bit_length(), lambda a, b: a >> 2, lambda a, b: len(range(min(a, 3)))),
]


def holds(scope, sizes):
    def value(form):
        return extent.as_function(extent.Extent(scope, form, 0), len(sizes))(*sizes)

    try:
        return all(x.low <= value(x.form) <= x.high and value(x.form) not in x.excluded for x in scope.guards())
    except ZeroDivisionError:
        return False


def general_at(compute, first, others):
    """How many of the other sizes the guards allow. At each, what the symbols gave must be what the numbers give."""
    scope = Scope()
    found = compute(*(extent.symbol(scope, size) for size in first))
    assert extent.present(found) == compute(*first)
    allowed, function = [sizes for sizes in others if holds(scope, sizes)], extent.as_function(found, len(first))
    for sizes in allowed:
        assert function(*sizes) == compute(*sizes), sizes
    return len(allowed)


def test_random_arithmetic_is_the_same_within_its_guards():
    allowed = 0
    for seed in range(150):
        rng = random.Random(seed)
        steps = [(rng.choice(OPERATIONS), rng.randrange(5 + i), rng.randrange(5 + i)) for i in range(8)]

        def compute(m, n, steps=steps):
            values = [m, n, m * n, 8, -3]
            for operation, a, b in steps:
                values.append(operation(values[a], values[b]) + 0)
            return tuple(values)

        first = rng.randint(-2, 12), rng.randint(-2, 12)
        allowed += general_at(compute, first, [(first[0] + rng.randint(-4, 9), rng.randint(-2, 20)) for _ in range(20)])
    assert allowed > 500


@pytest.mark.parametrize("use", [int, float, range, str, np.asarray, np.empty, "{:4}".format, lambda n: n * 0.5])
def test_whatever_needs_the_value_pins_it(use):
    use(extent.symbol(scope := Scope(), 7))
    assert [n for n in range(20) if holds(scope, (n,))] == [7]


def test_a_guard_that_comes_too_late_is_an_error():
    n = extent.symbol(scope := Scope(), 7)
    assert n > 3
    scope.is_closed = True
    assert n > 2
    with pytest.raises(AssertionError, match="after its guards"):
        int(n)


def test_a_cache_can_drop_the_keys_of_a_closed_scope():
    cached, scope = functools.lru_cache(2)(id), Scope()
    m, n = extent.symbol(scope, 7), extent.symbol(scope, 9)
    cached(m), cached(n), cached(m)
    assert n == m + 2 == 9
    scope.is_closed = True
    assert m != 2 * n and [cached(number) for number in range(3)] == list(map(id, range(3)))


VIEWS = [
    (operator.getitem, lambda k: ((slice(1, None), slice(None, k), ...),)),
    (operator.getitem, lambda k: ((slice(-k, None, 2), None, ..., -1),)),
    (operator.getitem, lambda k: ((k, slice(k, 0, -1), ...),)),
    (views.reshaped, lambda k: (-1, 1, 2)),
    (views.reshaped, lambda k: ((1, -1),)),
    (np.expand_dims, lambda k: ((0, -1),)),
    (np.moveaxis, lambda k: (0, -1)),
    (np.rot90, lambda k: ()),
    (np.flip, lambda k: (1,)),
    (np.diagonal, lambda k: (-1,)),
    (sliding_window_view, lambda k: (k, 1)),
]


@pytest.mark.parametrize(("function", "arguments"), VIEWS)
def test_a_view_has_numpys_layout(function, arguments):
    def compute(m, n, k):
        try:
            return tuple(views.viewed(Layout.dense((m, n, 4), 8), function, arguments(k), {}))
        except (IndexError, ValueError):
            return extent.pinned((m, n, k))

    everywhere = list(itertools.product((0, 1, 2, 6, 9), (0, 1, 5, 6), (-1, 0, 3, 7)))
    assert general_at(compute, (7, 8, 3), everywhere) > 1
    for first in everywhere[::9]:
        general_at(compute, first, everywhere[::2])


def test_overlap_is_what_numpy_finds():
    rng = random.Random(0)

    def window():
        key = tuple(slice(*sorted(rng.sample(range(n + 1), 2)), rng.choice((1, 1, 1, 2, 3))) for n in (4, 6, 5))
        axes = rng.sample(range(3), 3)
        return Layout.dense((4, 6, 5), 8).viewed(lambda x: np.flip(x[key], axes[:1]).transpose(axes))

    for a, b in ((window(), window()) for _ in range(1000)):
        assert regions.overlaps(a, b) == np.shares_memory(a.phantom(1), b.phantom(1))


def test_shapes_broadcast_as_in_numpy():
    for shapes in itertools.product([(), (0,), (1,), (3,), (3, 1), (2, 1, 0)], repeat=3):
        try:
            expected = np.broadcast_shapes(*shapes)
        except ValueError:
            with pytest.raises(ValueError, match="broadcast"):
                broadcast_shapes(*shapes)
        else:
            assert broadcast_shapes(*shapes) == expected

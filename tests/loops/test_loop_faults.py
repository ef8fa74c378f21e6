"""Ways in which a call with a compiled loop has differed from the plain function's."""

import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import pytest
from loop_support import defined, outcome
from support import same, same_story, values

import fuseops

N = 300


def cumulate(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]


@pytest.mark.parametrize(
    ("after", "good", "bad"),
    [
        (lambda x, k: x[k], [1, 2], [1, N]),
        (lambda x, k: k**k, [1, 2], [1, -2]),
        (lambda x, k: np.average(x[:2], weights=k), [1.0, 2.0], [1.0, -1.0]),
        (lambda x, k: fuseops.scan(lambda total, i: (total + x[i], total), 0.0, k), [1, 2], [1, N]),
        (lambda x, k: fuseops.grad(lambda m: np.linalg.inv(m).sum())(k), np.eye(2), np.zeros((2, 2))),
    ],
)
def test_values_are_checked_on_each_call_after_a_loops_writes(after, good, bad):
    def step(x, k):
        cumulate(x)
        return after(x, k)

    fused = fuseops.fuse(step)
    for k in (good, good, bad):
        args = values(N), np.array(k)
        same(outcome(fused, args), outcome(step, args), rtol=1e-12)


def test_a_data_frame_sees_a_loops_writes_to_its_column():
    pd = pytest.importorskip("pandas")

    def story(wrap):
        @wrap
        def step(x, frame):
            before = frame * 2
            cumulate(x)
            return before, frame * 2

        columns = [np.full(N, value) for value in (1.0, 2.0)]
        results = [step(x, pd.DataFrame({"x": x, "y": np.ones(N)}, copy=False)) for x in columns]
        return [frame.to_numpy() for pair in results for frame in pair]

    same_story(story)


class Point(NamedTuple):
    x: float
    y: float


def highest(x, best):
    for value in x:
        if value > best[1]:
            best = value, value
    return best


def last_above(x, points):
    found = None
    for value in x:
        for point in points:
            if point[0] > value:
                found = point
    return found


@pytest.mark.breaks
@pytest.mark.parametrize(("search", "start"), [(highest, Point(0.0, 9.0)), (last_above, (Point(2.0, 3.0),) * 2)])
def test_a_named_tuple_keeps_its_class(search, start):
    same_story(lambda wrap: wrap(search)(np.ones(50), start))


def test_threads_that_make_the_first_call_together():
    fused = fuseops.fuse(defined("def f(x):\n    s = 0.5\n    for v in x:\n        s += 3 * v\n    return s\n"))
    x, start = np.ones(1_000_000), threading.Barrier(4)

    def call(_):
        start.wait()
        return fused(x)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, range(4))) == [3_000_000.5] * 4


def test_a_comprehensions_variable_hides_no_global():
    text = """
k = 5
def f(x):
    for _ in range(2):
        x = sum([k * x for k in range(3)])
    return k * x
"""
    same_story(lambda wrap: wrap(defined(text))(values(N)))


class Tank:
    __limit = 100

    def fill(self, x):
        for i in range(len(x)):
            if i > 40:
                raise OverflowError(self.__limit)
            x[i] = 1


def test_an_exception_that_is_made_from_a_private_attribute():
    same_story(lambda wrap: outcome(wrap(Tank().fill), (values(50),)))


@pytest.mark.breaks
def test_a_declaration_in_a_loops_else():
    text = """
def f(x):
    for k in range(2):
        x = x + k
    else:
        global rounds
        rounds = 2
    return x
"""

    def story(wrap):
        helper = defined(text)
        return wrap(lambda x: (cumulate(x), helper(x)))(values(N))

    same_story(story)


@pytest.mark.breaks
@pytest.mark.defaults
def test_a_missing_attribute_is_reported_as_such():
    with pytest.raises(AttributeError, match="sum"):
        fuseops.fuse(lambda x: x[:2].sum())([1, 2, 3])


@pytest.mark.breaks
def test_a_closure_sees_what_a_loop_that_raised_had_assigned():
    def add(x, readers):
        total = 0
        readers.append(lambda: total)
        for i in range(N + 1):
            total += x[i]

    def partial_sum(x):
        readers = []
        try:
            add(x, readers)
        except IndexError:
            return readers[0]()

    same(fuseops.fuse(partial_sum)(np.ones(N)), np.float64(N))


def test_stop_iteration_from_a_loop_in_a_generator():
    def clear(x):
        for i in range(N):
            if x[i] < 0:
                raise StopIteration
            x[i] = 0
        yield

    def first(x):
        next(clear(x))

    fused = fuseops.fuse(first)
    fused(np.ones(N))
    with pytest.raises(RuntimeError):
        fused(-np.ones(N))


def test_an_exponent_of_one_half_is_a_square_root():
    def roots(x, exponent):
        for row in x:
            row[:] = row**exponent

    args = np.tile([-np.inf, -0.0, 4], (N, 1)), 0.5
    same(outcome(fuseops.fuse(roots), args), outcome(roots, args))

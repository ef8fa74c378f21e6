"""`scan` against a Python loop, its gradient against that of the loop, and the running totals against NumPy's."""

import types

import numpy as np
import pytest
from support import agrees, does_the_same, launches, peak_bytes, same, values

import fuseops
from fuseops import FusionError, grad, nn, scan
from fuseops.proxies.structures import leaves


def in_a_loop(step, carry, xs, length=None, axis=0, reverse=False):
    many = type(xs) is tuple
    rounds = length if xs is None else (xs[0] if many else xs).shape[axis]
    ys = [None] * rounds
    for t in range(rounds)[:: -1 if reverse else 1]:
        pick = lambda x, t=t: np.moveaxis(x, axis, 0)[t]
        carry, ys[t] = step(carry, None if xs is None else tuple(map(pick, xs)) if many else pick(xs))
    return carry, None if ys[0] is None else np.stack(ys, axis)


def scalar_recurrence(run, x, k):
    return run(lambda c, x: (c * k[0, 0] / 9 + x, c - x), 0.0, x[:, 0])


def moving_average(run, x, k):
    return run(lambda c, x: ((m := 0.9 * c + 0.1 * x), m), x[0], x)


def along_rows_backwards(run, x, k):
    return run(lambda c, x: (c * 0.5 + x[0] * x[1], c * x[0]), 1.0, (x, x[::-1] * 2), axis=-1, reverse=True)


def two_carries(run, x, k):
    return run(lambda c, x: ((c[1], c[0] * k[0] / 9 + x), c[0] * c[1]), (x[0], x[1]), x)


def no_sequence(run, x, k):
    return run(lambda c, _: (c - 0.1 * c * k[:3] ** 2, None), x[:3], None, length=9)


def a_counter_and_a_reduction(run, x, k):
    return run(lambda c, x: ((c[0] + 1, c[1] * 0.5 + x / (1 + abs(x).max())), c[1] * c[0]), (0, x[0]), x)


def small_state(run, x, k):
    def step(state, x):
        a, b, c = state
        return np.stack([b + x[0], c * 0.5, a * 0.3 - x[1]]), state[::-1] * 2

    return run(step, k[0, :3], x)


def stencil_in_place(run, x, k):
    def step(u, x):
        u = u.copy()
        u[1:-1] = 0.5 * (u[2:] + u[:-2]) + x[1:-1]
        return u, u[3]

    return run(step, x[0], x)


def looks_up(run, x, k):
    return run(lambda c, i: (c * 0.5 + k[i], c[i]), x[0], np.arange(len(x)) * 3 % 5)


def recurrent_layer(run, x, k):
    return run(lambda h, x: (np.tanh(h @ k / 9 + x), h), x[:2], x)


def nested(run, x, k):
    return run(lambda c, row: run(lambda c, x: (0.5 * c + x, c), c, row), 0.0, x)


def solves(run, x, k):
    return run(lambda c, x: (np.linalg.solve(k[:3, :3] + 9 * np.eye(3), c + x[:3]), c), x[0, :3], x)


PROGRAMS = [
    *(scalar_recurrence, moving_average, along_rows_backwards, two_carries, no_sequence, a_counter_and_a_reduction),
    *(small_state, stencil_in_place, looks_up, recurrent_layer, nested, solves),
]


@pytest.mark.parametrize(("rounds", "width"), [(5, 7), (37, 150)])
@pytest.mark.parametrize("program", PROGRAMS)
def test_like_a_loop(program, rounds, width, traces):
    x, k = values(rounds, width), values(width, width, seed=1)
    fused, want = fuseops.fuse(lambda x, k: program(scan, x, k), strict=True), program(in_a_loop, x, k)
    for _ in range(2):
        got = fused(x, k)
        for mine, theirs in zip(leaves(got), leaves(want), strict=True):
            np.testing.assert_allclose(mine, theirs, 1e-9, 1e-12, strict=True)
    assert len(traces) == 1
    same(program(scan, x, k), got, 1e-9, 1e-12)


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.breaks
def test_gradients_like_a_loop(program):
    def loss(x, k, run):
        return sum(np.sum(np.sin(part * 1.0)) for part in leaves(program(run, x, k)))

    def slope(x, k, run):
        return sum(np.sum(part * part) for part in grad(loss, (0, 1))(x, k, run))

    args = values(5, 6), values(6, 6, seed=1)
    for function in (loss, slope)[: 1 + (program in (moving_average, two_carries, recurrent_layer))]:
        gradient = fuseops.fuse(grad(function, (0, 1)), strict=True)
        same(gradient(*args, scan), grad(function, (0, 1))(*args, in_a_loop), 1e-9, 1e-12)


def test_a_new_length_compiles_nothing(traces):
    step = lambda c, x: (0.5 * c + x, c)
    scan(step, 0.0, values(10))
    before, x = fuseops.cache_info().compiled, values(1_000_000)
    last, ys = scan(step, 0.0, x)
    assert len(traces) == 2 and fuseops.cache_info().compiled == before and last == 0.5 * ys[-1] + x[-1]


def test_an_elementwise_step_is_one_kernel_on_many_threads():
    x = values(300, 5001, dtype="f4")
    fused = fuseops.fuse(lambda x: moving_average(scan, x, None), strict=True)
    same(fused(x), moving_average(in_a_loop, x, None))
    assert not fused.explain(x).calls and launches(fused.explain(x)) <= 3


def test_python_numbers_take_the_steps_dtype_and_shape():
    x = values(4, 3, dtype="f4")
    same(scan(lambda c, x: (c + x, None), 0, x), (x[0] + x[1] + x[2] + x[3], None))
    same(
        scan(lambda c, x: ({"n": c["n"] + x}, c), {"n": 0}, [1, 2, 3]), ({"n": np.int64(6)}, {"n": np.array([0, 1, 3])})
    )


def test_no_steps():
    same(scan(lambda c, x: (c + x, c * 2), np.ones(3), np.ones((0, 3))), (np.ones(3), np.ones((0, 3))))


@pytest.mark.breaks
def test_a_step_that_needs_its_values_runs_in_python():
    step = lambda c, x: (c + x if x > 0 else c, np.sort(np.stack([c, x]))[0])
    x = values(9)
    same(scan(step, np.float64(0), x), in_a_loop(step, np.float64(0), x))
    same(grad(lambda x: scan(step, np.float64(0), x)[0])(x), (x > 0) * 1.0)
    with pytest.raises(FusionError, match="Python loop"):
        fuseops.fuse(lambda x: scan(step, np.float64(0), x), strict=True)(x)


@pytest.mark.breaks
def test_a_step_that_writes_outside_does_so_in_every_round():
    total = np.zeros(2)
    scan(lambda c, x: (c, np.add(total, x, out=total)[0]), None, np.ones((5, 2)))
    same(total, np.full(2, 5.0))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: scan(lambda c, x: (c, x), 0.0, None), ValueError, "neither"),
        (lambda: scan(lambda c, x: (c, x), 0.0, (np.ones(2), np.ones(3))), ValueError, r"\[2, 3\]"),
        (lambda: scan(lambda c, x: (c, x), 0.0, np.ones(2), length=3), ValueError, r"\[2, 3\]"),
        (lambda: scan(lambda c, x: (c, x), 0.0, np.ones(2), axis=1), ValueError, "axis 1"),
        (lambda: scan(lambda c, x: c + x, 0.0, np.ones(2)), TypeError, "pair"),
        (lambda: scan(lambda c, x: ((c, c), x), 0.0, np.ones(2)), TypeError, "same tuples"),
        (lambda: scan(lambda c, x: (c + x, x), np.ones(1), np.ones((2, 3))), TypeError, r"float64\[1\].*float64\[3\]"),
        (lambda: scan(lambda c, i: (c + np.ones(2)[i], i), 0.0, np.arange(3)), IndexError, "index 2"),
        (lambda: scan(lambda c, i: (c, nn.one_hot(i, 2)), None, np.arange(3)), IndexError, "label 2"),
    ],
)
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize("layout", ["C", "F"])
def test_running_totals(dtype, layout):
    x = values(19, 4, 70, dtype=dtype).copy(layout)
    for function in (
        lambda x: np.cumsum(x * x, 0),
        lambda x: x.cumprod(-1),
        np.cumsum,
        lambda x: np.maximum.accumulate(x, 1),
    ):
        does_the_same(function, x)


def test_running_totals_keep_a_negative_zero_and_have_gradients():
    agrees(np.cumsum, np.array([-0.0, -0.0, 1]))
    same(grad(lambda x: np.cumprod(x).sum())(np.array([2.0, 0, 3])), np.array([1.0, 8, 0]))


@pytest.mark.parametrize(
    ("step", "init", "dtype", "want"),
    [
        (lambda n, x: n + (x > 0), 0, "i1", np.int64(300)),
        (lambda t, x: t + 2**-10, 2.0**20, "f4", np.float64(2**20 + 300 / 1024)),
        (lambda c, x: c + x, 0.0, "f4", np.float32(300)),
        (lambda c, x: c | (np.stack([x, x]) > 0), False, "f8", np.array([True, True])),
        (
            lambda c, x: {"b": c["b"], "a": c["a"] + x},
            {"a": 0, "b": np.zeros(0)},
            "f8",
            {"a": np.float64(300), "b": np.zeros(0)},
        ),
    ],
)
def test_a_carry_has_the_dtype_that_a_loop_gives_it(step, init, dtype, want):
    fused = fuseops.fuse(lambda xs: scan(lambda c, x: (step(c, x), None), init, xs)[0], strict=True)
    same(fused(np.ones(300, dtype)), want)


@pytest.mark.breaks
def test_numpys_own_random_numbers_are_drawn_in_each_round():
    rng = np.random.default_rng(0)
    same(scan(lambda c, _: (c, rng.normal()), None, None, 3)[1], np.random.default_rng(0).normal(size=3))


def test_a_gradient_keeps_one_copy_of_a_carry_that_stays():
    def loss(w, xs):
        return scan(lambda c, x: ((c[0], np.tanh(c[0] @ c[1] + x)), None), (w, xs[0]), xs)[0][1].sum()

    gradient, args = grad(loss), (values(100, 100) / 10, values(200, 100))
    gradient(*args)
    assert peak_bytes(gradient, *args) < 20 * args[0].nbytes


CALLS = 0


def with_an_iterator(run, xs):
    gains = iter([1.0, 2.0, 3.0, 4.0])
    return run(lambda total, x: (total + x * next(gains), total), 0.0, xs)


def with_a_counter(run, xs):
    count = 0

    def step(total, x):
        nonlocal count
        count += 1
        return total + x * count, total

    return run(step, 0.0, xs), count


def with_containers(run, xs):
    seen, state = [], {"gain": 1.0}

    def step(total, x):
        seen.append(x)
        state["gain"] *= 2
        return total + x * state["gain"] + len(seen), total

    return run(step, 0.0, xs), seen


def count_call():
    global CALLS
    CALLS += 1


def with_a_global(run, xs):
    first = CALLS
    return run(lambda total, x: (count_call(), (total + x * (CALLS - first), total))[1], 0.0, xs)


def with_outside_state(run, xs, log=[], box=types.SimpleNamespace()):  # noqa: B006, B008
    log.clear()
    box.count = 0

    def step(total, x):
        log.append(1)
        box.count += 1
        return total + x * box.count, total

    return run(step, 0.0, xs), len(log)


@pytest.mark.parametrize(
    "story", [with_an_iterator, with_a_counter, with_containers, with_a_global, with_outside_state]
)
@pytest.mark.breaks
def test_a_step_with_effects_runs_as_the_plain_loop_does(story):
    xs, fused = values(4), fuseops.fuse(lambda xs: story(scan, xs))
    want = story(in_a_loop, xs)
    for got in (story(scan, xs), fused(xs), fused(xs)):
        np.testing.assert_equal(leaves(got), leaves(want))
    assert "Python loop" in fused.explain(xs).breaks[0].reason


@pytest.mark.breaks("asarray")
def test_a_series_is_a_sequence():
    x = np.arange(50.0)
    total, _ = scan(lambda total, each: (total + each, None), 0.0, pytest.importorskip("pandas").Series(x))
    assert total == x.sum()

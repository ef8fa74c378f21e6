"""A user's `@njit` or `@guvectorize` function of arrays, as a planned call between kernels."""

import numba
import numpy as np
import pytest
from support import agrees, agrees_across_breaks, does_the_same, same, same_story, values

import fuseops
from fuseops import FusionError, fuse


@numba.njit
def running_max(x):
    for i in range(1, len(x)):
        x[i] = max(x[i], x[i - 1])
    return x[-1]


@numba.njit
def bump(x, by=1.0):
    for i in range(len(x)):
        if x[i] > 100:
            raise ValueError("too large", x[i])
        x[i] += by


@numba.njit
def total(x):
    return x.sum()


@numba.njit
def positive(x):
    return x[x > 0]


def is_replayed(fused):
    return fused.stats()[:2] == (1, 1)


def test_it_may_write_to_an_array_that_the_function_made():
    def f(x):
        y = x * 2
        before = y + 1
        top = running_max(y[::2])
        return y - top, before, top

    fused = does_the_same(f, values(50, dtype="f4"))
    assert is_replayed(fused) and fused.explain(values(50)).calls == ["running_max()"]


def test_it_may_write_to_an_argument():
    def f(x, y):
        before = x + y
        top = running_max(x)
        bump(y, by=top)
        y += 1
        return np.sqrt(abs(x)) - top, before

    assert is_replayed(does_the_same(f, values(50), values(50, seed=1)))


@pytest.mark.breaks("np.add|^`.`")
def test_a_guard_that_fails_after_a_write_does_not_repeat_it():
    def story(wrap):
        settings, x, seen = {"scale": np.ones(4, "u1"), "k": 1}, np.zeros(4), []

        @wrap
        def f(x):
            bump(x)
            return x * (settings["scale"] + settings["k"])

        for change in ({}, {}, {"k": 2.5}, {"scale": np.ones(1)}, {"scale": np.ones(4, "u1"), "k": 3}, {"k": 300}):
            settings |= change
            try:
                seen.append(f(x))
            except OverflowError:
                seen.append(None)
        return seen, x

    same_story(story)


@pytest.mark.breaks("indexing")
@pytest.mark.parametrize("rest", [lambda x, top, i: x + 1 if top > 1 else x - 1, lambda x, top, i: x[i]])
def test_nothing_that_can_miss_follows_a_write(rest):
    def story(wrap):
        f, x = wrap(lambda x, i: (bump(x), rest(x, running_max(x), i))), np.zeros(3)
        seen = [f(x, np.array([1])) for _ in range(3)]
        try:
            seen.append(f(x, np.array([5])))
        except IndexError:
            seen.append(None)
        return seen, x

    same_story(story)


@pytest.mark.parametrize("catches", [False, True])
def test_an_exception_leaves_the_writes_before_it(catches):
    def catching(x):
        try:
            bump(x)
        except ValueError:
            return "caught"

    def story(wrap):
        f, x, seen = wrap(catching if catches else lambda x: bump(x)), np.array([0.0, 99, 0]), []
        for _ in range(4):
            try:
                seen.append(f(x))
            except ValueError as error:
                seen.append(error.args)
        return seen, x

    same_story(story)


def test_reading_an_argument_is_no_effect():
    fused = agrees(lambda x: x + 1 if total(x) > 0 else x / total(x), np.ones(5))
    assert is_replayed(fused)
    same(fused(-np.ones(5)), np.full(5, 0.2))


def test_dtypes_layouts_and_flags_may_change():
    x, frozen = values(6, 4), values(6, 4)
    frozen.flags.writeable = False
    f = lambda x: total(x) * x
    fused = fuse(f, strict=True)
    for each in (x, x.astype("f4"), x.T, frozen, x[:3], x):
        same(fused(each), f(each))


@pytest.mark.breaks("does not compile")
def test_a_read_only_argument_is_numbas_error():
    fused, x = does_the_same(lambda x: running_max(x), np.zeros(3)), np.zeros(3)
    x.flags.writeable = False
    with pytest.raises(numba.TypingError, match="readonly"):
        fused(x)


@pytest.mark.breaks("may overlap")
def test_overlapping_arguments_and_a_result_that_is_a_view():
    tail = numba.njit(lambda x: x[1:])

    def story(wrap):
        @wrap
        def f(x, y):
            before = y * 2
            bump(x)
            view = tail(x)
            view += y[1:]
            return before + x

        x = np.arange(6.0)
        return [f(x[:5], np.ones(5)), f(x[:5], x[1:]), f(x[:5], x[1:])], x

    same_story(story)


def test_tuples_keywords_and_shapes_that_depend_on_values():
    @numba.njit
    def split(pair, at=0.0, scale=None):
        x, y = pair
        return x[x > at] * (1 if scale is None else scale), (y.sum(), at > 0)

    def f(x):
        picked, (rest, flag) = split((x + 1, x), scale=2)
        return picked + rest, flag is False

    fused = agrees(f, values(20))
    assert is_replayed(fused)
    same(fused(values(20, seed=1)), f(values(20, seed=1)))


def test_its_new_array_may_be_written_before_another_call():
    double = numba.njit(lambda x: x * 2)

    def f(x):
        y = double(x)
        y += 1
        return running_max(y), y

    assert is_replayed(does_the_same(f, values(9)))


def test_a_recompiled_function_shows():
    def story(wrap):
        writes = False

        @numba.njit
        def maybe(x):
            if writes:
                x[0] += 1
            return x[0]

        f, x = wrap(lambda x: 1 if maybe(x) > 0 else 0), np.zeros(2)
        seen = [f(x), f(x)]
        writes = True
        maybe.recompile()
        return [*seen, f(x), f(x)], x

    same_story(story)


def test_numba_freezes_a_variable_as_the_function_has_just_set_it():
    def story(wrap):
        k = 1
        scaled = numba.njit(lambda x: x * k)

        @wrap
        def f(x):
            nonlocal k
            k = 5
            return scaled(x)

        return f(np.ones(2))

    same_story(story)


def test_explain_leaves_the_arrays_and_the_function_as_they_were():
    fresh, x = numba.njit(running_max.py_func), np.array([3.0, 1, 2])
    plan = fuse(lambda x: x - fresh(x)).explain(x)
    assert (plan.calls, plan.breaks, plan.not_replayed) == (["running_max()"], [], None)
    assert x.tolist() == [3, 1, 2] and fresh.signatures == []


@pytest.mark.breaks("may print, draw")
def test_printing_and_drawing_are_breaks_that_happen_once(capsys):
    seed, draw = numba.njit(lambda: np.random.seed(1)), numba.vectorize(lambda x: x + np.random.rand())
    say = numba.njit(lambda x: print(x))

    def story(wrap):
        seed()
        f = wrap(lambda x: (say(x[0]), draw(x) * 2))
        if hasattr(f, "explain"):
            assert f.explain(np.zeros(3)).breaks and wrap(lambda x: draw(x)).explain(np.zeros(3)).breaks
        return [f(np.zeros(3)) for _ in range(3)], capsys.readouterr().out

    same_story(story)


@pytest.mark.breaks("is not fused", "bool")
def test_a_bare_ufunc_of_numbas_draws_once_though_the_branch_changes():
    seed, noisy = numba.njit(lambda: np.random.seed(1)), lambda x: x + np.random.rand()
    for draw in (numba.vectorize(["f8(f8)"], target="parallel")(noisy), numba.vectorize(["f8(f8)"])(noisy).ufunc):

        def story(wrap, draw=draw):
            seed()
            f = wrap(lambda x: (y := draw(x), 1 if y[0] > 0 else -1))
            return [f(np.full(1, each)) for each in (5.0, 5.0, -5.0, 5.0)]

        threads = numba.get_num_threads()
        numba.set_num_threads(1)  # each thread has a generator of its own
        try:
            same_story(story)
        finally:
            numba.set_num_threads(threads)


@pytest.mark.breaks("is not fused", "returns something other")
def test_containers_and_generators_are_breaks():
    @numba.njit
    def doubling(x):
        x *= 2
        yield x[0]

    items, first = numba.typed.List([1.0]), numba.njit(lambda items, x: x + items[0])
    assert agrees_across_breaks(lambda x: first(items, x * 2), values(3)).breaks
    assert agrees_across_breaks(lambda x: next(doubling(x)) + x, values(3)).breaks


def test_a_parallel_function_is_planned():
    doubled = numba.njit(parallel=True)(lambda x: x * 2)
    assert is_replayed(agrees(lambda x: doubled(x + 1) - 1, values(100)))


def cumulative(x, out):
    out[:] = 0
    for i in range(len(x)):
        out[i] = out[i - 1] + x[i]


def test_guvectorize_with_and_without_signatures():
    typed, lazy = numba.guvectorize(["f8[:], f8[:]"], "(n)->(n)")(cumulative), numba.guvectorize("(n)->(n)")(cumulative)
    assert is_replayed(agrees(lambda x: typed(x + 1, axis=0) * 2, values(4, 5)))
    assert is_replayed(does_the_same(lambda x, out: lazy(x * 2, out) + 1, values(4, 5), np.empty((4, 5))))


@pytest.mark.breaks("bool")
def test_guvectorize_may_write_to_an_input():
    @numba.guvectorize(["f8[:], f8[:]"], "(n)->()")
    def take_first(x, out):
        out[0] = x[0]
        x[0] -= 1

    def story(wrap):
        f, x = wrap(lambda x: x * 2 if take_first(x) > 0 else x * 3), np.ones(2)
        return [f(x) for _ in range(3)], x

    same_story(story)


@pytest.mark.breaks("is not fused", "runs in a Python loop")
def test_under_a_gradient_or_in_a_scan_it_is_a_break():
    double = numba.njit(lambda x: x * 2)
    with pytest.raises(FusionError):
        fuseops.grad(lambda x: double(x).sum())(values(3))
    same(fuseops.scan(lambda c, x: (double(c) + x, None), np.ones(2), np.ones((3, 2)))[0], np.full(2, 15.0))


@pytest.mark.defaults
@pytest.mark.breaks("NumPy does the whole call")
def test_a_small_call_is_replayed_unless_that_would_cost_more_than_it_saves():
    doubled = numba.njit(lambda x: x * 2)
    cases = [
        (lambda x: doubled(x + 1) - 1, (2, 1, 0)),
        (lambda x: positive(x) - 1, (0, 0, 3)),
        (lambda x: x - running_max(x), (0, 0, 3)),
        (lambda x: sum(total(x) for _ in range(9)), (0, 0, 3)),
        (lambda x: sum(doubled(each) for each in x), (0, 0, 3)),
    ]
    for f, stats in cases:
        fused = fuse(f)
        for seed in range(3):
            same(fused(values(20, seed=seed)), f(values(20, seed=seed)))
        assert fused.stats() == stats


@pytest.mark.defaults
@pytest.mark.breaks("NumPy does the whole call")
@pytest.mark.parametrize("rest", [lambda x, n: x if n > 0 else -x, lambda x, n: (str(np.random.rand()), x)[1]])
def test_a_small_call_that_is_left_to_numpy_does_not_call_twice(rest):
    counted, calls = numba.njit(total.py_func), []
    fused = fuse(lambda x: rest(x, counted(x * 2)))
    fused(np.ones(3))
    real = type(counted).__call__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(counted), "__call__", lambda *args: calls.append(1) or real(*args), raising=False)
        same(fused(np.ones(3)), np.ones(3))
    assert calls == [1] and fused.stats().plain == 2


@pytest.mark.breaks("NumPy does the whole call")
@pytest.mark.parametrize("count", [lambda x: 300 if total(x) > 0 else 1, lambda x: 100 * len(positive(x))])
def test_passing_the_budget_on_one_branch_leaves_the_other_fused(count):
    f = lambda x: [total(x) for _ in range(count(x))]
    fused = fuse(f)
    for x in (np.ones(3), np.ones(3), -np.ones(3), -np.ones(3), np.ones(3)):
        same(fused(x), f(x))
    assert fused.stats() == (1, 1, 3)


@pytest.mark.defaults
@pytest.mark.breaks("NumPy does the whole call", "bool")
def test_a_small_call_is_plain_only_on_the_branch_with_many_planned_calls():
    fused = fuse(lambda x: [total(x) for _ in range(5)] if x.sum() > 0 else [])
    assert [len(fused(np.full(3, each))) for each in (1.0, 1.0, -1.0, -1.0)] == [5, 5, 0, 0]
    assert fused.stats() == (1, 1, 2)

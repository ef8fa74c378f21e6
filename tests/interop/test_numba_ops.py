"""A user's `@vectorize` function, or `@njit` function of scalars, as an op in the kernel around it."""

import math
import os

import numba
import numpy as np
import pytest
from support import LARGE, agrees, agrees_across_breaks, does_the_same, run_python, same, same_story, values

import fuseops
from fuseops import FusionError, fuse


def soft(x, k):
    return math.gamma(x) * k + math.exp(x) if x > 1 else x // 2 - k


def steps_to_one(n):
    """It never ends for 0."""
    steps = 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    return steps


typed = numba.vectorize(["f4(f4, f4)", "f8(f8, f8)"])(soft)
collatz = numba.vectorize(["i8(i8)"])(steps_to_one)


@numba.njit
def ratio(a, b=2.0, shift=0):
    return a / b + shift


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "i8"])
def test_it_has_numbas_loop_and_bits(dtype):
    x = values(67, 5, dtype=dtype) % 7
    does_the_same(lambda x: typed(x.T, 0.1) * 2, x, kernels=1)
    agrees(lambda x, k: typed(x[0, 0], k), x, np.float32(3), kernels=1)


def test_it_takes_and_gives_bools():
    pick = numba.vectorize(lambda flag, n: flag and n > 3)
    agrees(lambda x: pick(x % 2 == 0, x).sum(), np.arange(LARGE), kernels=1)


def test_a_new_size_or_number_is_replayed():
    fused = agrees(lambda x, k: typed(x, k) + 1, values(100), 0.5)
    same(fused(values(33), 2.5), typed(values(33), 2.5) + 1)
    assert fused.stats().traced == 1


@pytest.mark.parametrize("order", [("f8", "i4", "f4"), ("i4", "f4", "f8", "i4")])
def test_a_lazy_one_picks_among_the_loops_that_it_has(order):
    def story(wrap):
        half = numba.vectorize(lambda x: x + x)
        f = wrap(lambda x: half(x) - 1)
        return [f(values(9, dtype=dtype)) for dtype in order], half.types

    same_story(story)


def test_a_redefined_function_or_a_new_loop_shows():
    def story(wrap):
        op = numba.vectorize(lambda x: x + 1)
        f, x = wrap(lambda x: op(x) * 2), values(9)
        seen = [f(x), f(x)]
        op = numba.vectorize(lambda x: x - 1)
        seen += [f(x), f(x.astype("f4"))]
        op.add("f4(f4)")
        return [*seen, f(x.astype("f4"))]

    same_story(story)


def test_explain_compiles_no_loop_into_the_function():
    lazy = numba.vectorize(lambda x: x + x)
    f = fuse(lambda x: lazy(x) + 1)
    (kernel,) = f.explain(values(9)).kernels
    assert kernel.operations == ["numba_<lambda>", "add"] and lazy.types == []
    assert f(np.arange(3)).dtype == np.int64


@pytest.mark.parametrize(
    "formula",
    [
        lambda n: collatz(n).sum(),
        lambda n: collatz(n).max(0),
        lambda n: collatz(n.T[::2]).sum(0),
        lambda n: collatz(n.sum(0)) + n,
        lambda n: collatz(n).cumsum(0),
        lambda n: collatz((n - 1)[n > 1]).sum(),
    ],
)
def test_a_loop_never_runs_on_padding_or_on_hidden_elements(formula):
    agrees(formula, np.arange(1, 1 + 37 * 7).reshape(37, 7))


@pytest.mark.breaks("a check on values fails|tracing meets")
def test_a_loop_never_runs_after_a_failed_check():
    with pytest.raises(IndexError):
        fuse(lambda table, i: collatz(table[i]))(np.array([0, 3, 0]), np.array([1, 7]))


def test_a_table_is_read_only_where_a_mask_allows():
    table = np.arange(5.0) ** 2
    look_up = numba.vectorize(lambda i: table[i])
    agrees(lambda i: look_up(i[i < 5]).sum(), np.array([1, 2**50, 4] * 7), kernels=1)


@pytest.mark.breaks("a mask picks", "tracing meets")
def test_one_that_raises_is_a_planned_call():
    @numba.vectorize
    def root(x):
        if x < 0:
            raise ValueError("negative")
        return math.sqrt(x)

    fused = agrees(lambda x: root(x + 1) * 2, np.arange(9.0))
    assert len(fused.explain(np.arange(9.0)).calls) == 1
    with pytest.raises(ValueError, match="negative"):
        fused(-np.arange(9.0))
    agrees_across_breaks(lambda x: root(x[x > 0]), values(20))


def test_fast_math_and_out_are_planned_calls():
    fast = numba.vectorize(fastmath=True)(lambda a, b: a * b + a)
    fused = agrees(lambda x: fast(x, x + 1) * 2, values(100))
    assert len(fused.explain(values(100)).calls) == 1
    assert does_the_same(lambda x, y: typed(x, 1.0, out=y) + 1, values(9), np.zeros(9)).stats().replayed == 1


@pytest.mark.breaks("tracing meets")
def test_errstate_still_raises():
    inverse = numba.vectorize(lambda x: 1 / x)
    f = agrees(lambda x: inverse(x), np.zeros(3))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        f(np.zeros(3))


@pytest.mark.breaks("is not fused")
def test_the_parallel_target_and_a_ufuncs_methods_are_breaks():
    add = numba.vectorize(["f8(f8, f8)"], target="parallel")(lambda a, b: a + b)
    assert agrees_across_breaks(lambda x: add(x, x) * 2, values(9)).breaks
    assert agrees_across_breaks(lambda x: typed.accumulate(x) * 2, values(3)).breaks


def test_other_targets():
    fused = agrees(lambda x: typed(x, 2.0) + 1, values(50), target="vectorize")
    assert [kernel.target for kernel in fused.explain(values(50)).kernels] == ["cpu"]
    with pytest.raises(FusionError, match="as_ufunc needs"):
        fused.as_ufunc()


@pytest.mark.breaks("is not fused")
def test_the_cuda_target_takes_a_break(cuda_runtime):
    fused = fuse(lambda x: typed(x, 2.0) + 1, target="cuda")
    same(fused(values(9)), typed(values(9), 2.0) + 1)
    assert fused.explain(values(9)).breaks


@pytest.mark.breaks("is not fused")
def test_a_gradient_is_never_lost():
    x = values(9)
    same(fuseops.grad(lambda w: (w * typed(x, 1.0)).sum())(x.copy()), typed(x, 1.0))
    for loss in (lambda w: typed(w, 1.0).sum(), lambda w: w.sum() * ratio(w.sum())):
        with pytest.raises(FusionError):
            fuseops.grad(loss)(x.copy())


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_a_function_of_scalars_gives_a_python_number(dtype):
    def f(x):
        scale = ratio(ratio(x.max(), shift=1), b=x[0] + 200)
        return x * scale, scale

    fused = agrees(f, values(50, dtype=dtype))
    assert fused.explain(values(50, dtype=dtype)).calls == [] and fused.stats().replayed == 1


def test_a_python_number_that_is_used_as_one_is_computed():
    count = numba.njit(steps_to_one)

    def f(x):
        n = count(x.max())
        return x.astype("u1") + n, [n * 2, isinstance(n, int)], x[: n // 2]

    fused = agrees(f, np.arange(7))
    same(fused(np.arange(1, 8)), f(np.arange(1, 8)))


def test_a_function_of_plain_numbers_leaves_one_kernel():
    fused = agrees(lambda x, k: (x + 1) * ratio(k, 4), values(9, dtype="f4"), 3.0, kernels=1)
    same(fused(values(9, dtype="f4"), 5.0), (values(9, dtype="f4") + 1) * 1.25)
    assert fused.stats().traced == 1


@pytest.mark.breaks("a check on values fails", "tracing meets")
def test_a_function_of_scalars_raises_before_a_later_write():
    def f(x):
        x[0] = 7
        ratio(1.0, x[1])
        x[2] = 7

    fused, x = does_the_same(f, np.ones(3)), np.zeros(3)
    with pytest.raises(ZeroDivisionError):
        fused(x)
    assert x.tolist() == [7, 0, 0]


def test_both_join_the_step_of_a_scan():
    def step(carry, x):
        new = ratio(carry, shift=typed(x, 0.5))
        return new, new

    x, want = values(40), [0.0]
    for each in x:
        want.append(step(want[-1], each)[0])
    fused = fuse(lambda x: fuseops.scan(step, 0.0, x)[1], strict=True)
    same(fused(x), np.array(want[1:]))
    plan = fused.explain(x)
    assert not plan.breaks and any({"numba_soft", "numba_ratio"} <= set(each.operations) for each in plan.kernels)


def test_another_process_loads_the_kernel_from_disk(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import math, sys, numpy as np, fuseops\n"
        "assert 'numba' not in sys.modules\n"
        "import numba\n"
        "@numba.vectorize(cache=True)\n"
        "def users_name(x):\n"
        "    return math.gamma(x) + 1\n"
        "x = np.arange(1.0, 9)\n"
        "assert (fuseops.fuse(lambda x: users_name(x) * 2, strict=True)(x) == users_name(x) * 2).all()\n"
        "print(fuseops.cache_info().compiled)\n"
    )
    env = os.environ | {"FUSEOPS_CACHE_DIR": str(tmp_path / "cache")}
    counts = [run_python(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')", env) for _ in range(2)]
    assert counts == ["1\n", "0\n"]
    assert not any(b"users_name" in path.read_bytes() for path in (tmp_path / "cache").rglob("*") if path.is_file())

"""The register-blocked product. Small whole numbers make every order of summation exact."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import THOROUGH, agrees, peak_bytes, same, values

import fuseops


def whole(*shape, dtype="f4", seed=0):
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def laid_out(x, rng):
    """The same values, with the axes in any order in memory, and some of them reversed or with gaps."""
    order, steps = rng.permutation(x.ndim), rng.choice([1, 1, 1, 2, 3, -1], x.ndim)
    memory = np.full([x.shape[axis] * abs(steps[axis]) for axis in order], np.nan, x.dtype)
    view = memory.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    view[...] = x
    return view


SHAPES = [
    ((701, 23), (23, 49)),
    ((9, 300), (300, 131)),
    ((55, 9), (9, 601)),
    ((19, 2500), (2500, 6)),
    ((70, 5, 6), (70, 6, 3)),
    ((9, 1, 2, 7), (8, 7, 11)),
    ((2, 67, 65), (65, 81)),
    ((2, 5, 4096), (2, 4096, 17)),
]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("left", "right"), SHAPES)
def test_any_layout(left, right, dtype):
    a, b, rng = whole(*left, dtype=dtype), whole(*right, dtype=dtype, seed=1), np.random.default_rng(len(left))
    fused = agrees(lambda a, b: a @ b, a, b)
    assert set(fused.explain(a, b).calls) == {"blocked_matmul"}
    for _ in range(20 if THOROUGH else 2):
        operands = laid_out(a, rng), laid_out(b, rng)
        got, want = fused(*operands), np.matmul(*operands)
        same(got, want)
        assert got.strides == want.strides


def test_wide_products_stay_with_blas():
    a = whole(600, 600)
    assert agrees(lambda a: a @ a, a).explain(a).calls == ["matmul"]


def test_new_sizes_are_replayed():
    fused = fuseops.fuse(lambda a, b: (a @ b, a.T @ a), strict=True)
    for rows in range(3000, 4000, 77):
        a, b = whole(rows, 20, seed=rows), whole(20, 33)
        same(fused(a, b), (a @ b, a.T @ a))
    assert fused.stats().traced <= 2


def test_the_thread_count_changes_no_bit(threads):
    a, b = values(5000, 150, dtype="f4"), values(150, 70, dtype="f4")
    fused, results = fuseops.fuse(lambda a, b: (a @ b, a.T @ a[:, :20]), strict=True), []
    for count in (1, 2, 5):
        threads(count)
        results.append(fused(a, b))
    same(results[1:], results[:1] * 2)


@pytest.mark.parametrize(
    "convolve",
    [
        lambda windows, w: np.einsum("nchwrs,ocrs->nohw", windows, w),
        lambda windows, w: np.tensordot(windows[:, :, ::2, ::-2], w, ([1, 4, 5], [1, 2, 3])),
        lambda windows, w: np.tensordot(w, windows[..., ::2, :, :], ([1, 2, 3], [1, 4, 5])),
    ],
)
def test_windows_are_not_copied(convolve):
    x, w = whole(2, 16, 25, 41), whole(5, 16, 3, 3)
    fused = agrees(lambda x, w: convolve(sliding_window_view(x, (3, 3), (2, 3)), w), x, w)
    assert fused.explain(x, w).calls == ["blocked_matmul"]
    assert peak_bytes(fused, x, w) < x.nbytes


def test_the_windows_of_an_array_that_is_then_written():
    def step(x, w):
        patches = sliding_window_view(x, (3, 3)).reshape(-1, 9)
        x += 1
        return patches @ w

    x, w = whole(30, 30), whole(9, 4)
    same(fuseops.fuse(step, strict=True)(x.copy(), w), step(x, w))


def test_zero_absorbs_nan_in_a_gradient():
    x, w, keep = whole(900, 40), whole(40, 70), np.arange(900) % 50 != 7
    want = x[keep].sum(0)[:, None] * np.ones(70, "f4")
    x[~keep], x[0, 13], want[13] = np.nan, np.inf, np.inf
    gradient = fuseops.fuse(fuseops.grad(lambda w: np.where(keep[:, None], x @ w, 0).sum()), strict=True)
    same(gradient(w), want)
    assert gradient.explain(w).calls == ["blocked_matmul"]


def test_a_factor_that_is_prefetched():
    a, b = whole(27, 300), whole(300, 901)
    assert agrees(lambda a, b: a @ b, a, b).explain(a, b).calls == ["blocked_matmul"]


def test_several_large_products_with_vectors_start_no_blas_threads():
    a, x = whole(600, 600, dtype="f8"), whole(600, dtype="f8")
    assert agrees(lambda a, x: x @ a @ a, a, x).explain(a, x).calls == []


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_compiled_loop_calls_the_kernel(dtype):
    def recurrent(xs, h, w):
        for x in xs:
            h = np.clip(x.T @ w + h @ w[::-1].T, -3, 3)
        return h

    fused = fuseops.fuse(recurrent, strict=True)
    for rows, width in ((140, 71), (3, 90), (5, 270)):
        args = whole(40, width, rows, dtype=dtype), whole(rows, width, dtype=dtype), whole(width, width, dtype=dtype)
        same(fused(*args) + 0, recurrent(*args) + 0)
    assert fused.explain(*args).loops

"""Index arrays, and the products and solves that are planned library calls."""

import numpy as np
import pytest
from support import agrees, agrees_across_breaks, does_the_same, launches, peak_bytes, same, values

import fuseops

KEYS = [
    *["i", "i, j", "i[:, None], j", "..., j", ":, i", "1:, i, ::2", "i, :, j", "i, 0", "0, :, j", "i, None, j"],
    *["i, ..., 1, j", "[0, -1]", "[[1], [2]], :, [0, 3]", "i[0], j[1], 2", "i[:0]", "np.arange(3), i.astype('u1') % 3"],
]


def operands(dtype="f8", order="C"):
    return values(5, 6, 70, dtype=dtype).copy(order), np.array([4, -5, 2]), np.array([0, 5, -1], "i2")


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("key", KEYS)
def test_gather_and_scatter(key, order):
    scope = {"np": np}
    exec(f"def read(x, i, j): return x[{key}] * 2\ndef write(x, i, j): x[{key}] *= 2; x[{key}] += 1", scope)
    does_the_same(scope["read"], *operands(order=order))
    does_the_same(scope["write"], *operands(order=order))


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "f2", "f4", "i8"])
def test_a_large_gather_of_each_width(dtype):
    table, i = values(1000, dtype=dtype), np.random.default_rng(0).integers(-1000, 1000, 100_003)
    agrees(lambda table, i: (table[i], table.reshape(10, 100)[i % 10], table[::-1].take(i)), table, i)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, i, j: np.take(x + 1, j, 1),
        lambda x, i, j: (x.take(i * 999, mode="wrap"), np.take(x, i * 9, -1, mode="clip"), np.take(x, 7)),
        lambda x, i, j: np.take_along_axis(x, x.argmax(1, keepdims=True), 1),
        lambda x, i, j: np.take_along_axis(x, i, None) + x.ravel()[x.argmin()],
        lambda x, i, j: np.add.at(x, (i % 2, 0), x[0, 1]),
    ],
)
def test_take(function):
    does_the_same(function, *operands())


@pytest.mark.parametrize("bad", [5, -6, 2**40, -(2**63)])
@pytest.mark.parametrize(
    "function", [lambda x, i: x[i] + 1, lambda x, i: (x.take(i, 0), x)[1], lambda x, i: x.__setitem__(i, 0)]
)
def test_an_index_out_of_bounds(function, bad):
    fused, (x, i, _) = fuseops.fuse(function, strict=True), operands()
    fused(x.copy(), i)
    i[1] = bad
    with pytest.raises(IndexError, match=f"index {bad} is out of bounds for axis 0 with size 5"):
        fused(x, i)
    same(x, operands()[0])


@pytest.mark.breaks
def test_an_index_error_can_be_caught():
    def f(x, i):
        try:
            return x[i]
        except IndexError:
            return -x

    fused, x = fuseops.fuse(f), values(4)
    same((fused(x, np.array([1])), fused(x, np.array([4]))), (x[[1]], -x))


def test_a_new_table_size_compiles_nothing():
    fused = agrees(lambda x, i: x[i] + 1, values(50), np.arange(40))
    before = fuseops.cache_info().compiled
    same(fused(values(77), np.arange(61)), values(77)[:61] + 1)
    assert fuseops.cache_info().compiled == before


PRODUCTS = {
    "matmul": lambda a, b, c: np.maximum(a @ (b * 2) + 1, 0) @ b.T,
    "vectors": lambda a, b, c: (a @ b[:, 0], a[0] @ b, a[0] @ a[1], np.vdot(a, a), np.inner(a, b.T)),
    "stacks": lambda a, b, c: np.matmul(c, b) + c.transpose(1, 0, 2).dot(b).transpose(1, 0, 2),
    "dot": lambda a, b, c: np.dot(a.T, a) + a[::-1].T.dot(a),
    "in place": lambda a, b, c: a.__imatmul__(b @ b.T),
    "out": lambda a, b, c: np.matmul(a[:, :3], b[:3], out=a[:, :3]),
    "solve": lambda a, b, c: np.linalg.solve(a.T @ a + 1, b * 2) - np.linalg.solve(a.T @ a + 2, b[:, 0])[:, None],
    "tensordot": lambda a, b, c: np.tensordot(c, a, 2),
}


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
@pytest.mark.parametrize("name", PRODUCTS)
def test_products_give_numpys_bits_unless_they_reorder(name, dtype):
    args = values(9, 5, dtype=dtype), values(5, 3, dtype=dtype), values(4, 9, 5, dtype=dtype)
    tolerance = 20 * np.finfo(dtype).eps if name in ("vectors", "stacks") and dtype != "i4" else 0
    does_the_same(PRODUCTS[name], *args, rtol=tolerance, atol=tolerance)


def test_a_layer_is_a_call_between_two_kernels(traces):
    layer = lambda x, w, b: np.tanh((x - 0.5) @ w + b) * 2
    args = values(300, 300), values(300, 300), values(300)
    fused = agrees(layer, *args, kernels=2, rtol=1e-14)
    assert fused.explain(*args).calls == ["matmul"] and "library call: matmul" in str(fused.explain(*args))
    traces.clear()
    assert peak_bytes(fused, *args) < 1.1 * 8 * 300 * 900 and not traces


SUBSCRIPTS = (
    "ij,jk->ik ij,jk ij,kj->ki bij,bjk->bik ...ij,jk->...ik ij,ij->i ij,ij i,j->ij ij,j bij,bik->jk ij-> ijk->kj"
)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "subscripts", [*SUBSCRIPTS.split(), "abij,jk->akbi", "ij,kl->ik", "ii", "ij->ji", "i,ij,j", "iji,jk->k"]
)
def test_einsum(subscripts, order):
    terms = subscripts.partition("->")[0].replace("...", "b").split(",")
    arrays = [values(*("abijkl".index(c) + 2 for c in term), dtype="i8").copy(order) for term in terms]
    does_the_same(lambda *arrays: np.einsum(subscripts, *arrays), *arrays)


def test_mismatched_shapes_get_numpys_message():
    with pytest.raises(ValueError, match="size 9 is different from 5"):
        fuseops.fuse(lambda a: a @ a, strict=True)(values(9, 5))


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "f4", "f8"])
@pytest.mark.parametrize("rest", [(), (3,), (70,), (2, 5)])
def test_repeated_indices_are_scattered_in_order(dtype, rest):
    def scatter(x, y, i, j, v):
        x[i, j] = v
        np.add.at(y, (i, j), v)
        np.add.at(y[::-1], i, y.dtype.type(1))

    i, j = np.random.default_rng(0).integers(-5, 5, (2, 8001))  # with more, a sum takes threads and another order
    x, v = values(7, 5, *rest, dtype=dtype), values(len(i), *rest, dtype=dtype, seed=1)
    does_the_same(scatter, x, x.copy("F"), i, j, v)


def test_a_bad_index_in_a_replay_writes_nothing():
    def scatter(x, i):
        x += 1
        x[i] = 0

    fused, x = fuseops.fuse(scatter), np.zeros(5)
    fused(x, np.array([1, 2]))
    with pytest.raises(IndexError, match="index 5"):
        fused(x, np.array([0, 5]))
    same(x, np.array([2.0, 1, 1, 2, 2]))


@pytest.mark.parametrize("entries", [255, 256, 300])
def test_a_table_for_bytes_is_checked_if_it_is_too_short(entries):
    table, lookup = values(entries, 3), lambda table, i: table[i]
    fused = agrees(lookup, table, np.arange(255, dtype="u1"))
    every = np.arange(1, 256, dtype="u1")
    if entries < 256:
        with pytest.raises(IndexError):
            fused(table, every)
    else:
        same(fused(table, every), table[every])


SHORT = [((999, 3), (3, 3)), ((40, 9, 4), (4,)), ((3,), (3, 500)), ((99, 3, 3), (99, 3, 3)), ((2,), (50, 2, 7))]


@pytest.mark.parametrize(("first", "second"), [*SHORT, ((300, 1), (1, 2)), ((5, 1, 9, 2), (6, 2, 3))])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i1", "i8"])
def test_products_of_few_terms_join_their_neighbours(first, second, dtype):
    a, b = values(*first, dtype=dtype), values(*second, dtype=dtype, seed=1)
    for left in (a, np.asfortranarray(a)):
        does_the_same(lambda a, b: a @ b, left, b, rtol=1e-5, atol=1e-6)
        fused = agrees(lambda a, b: np.dot(a, b) if b.ndim < 3 else a @ b + 1, left, b, atol=1e-5)
        assert not fused.explain(left, b).calls


@pytest.mark.parametrize("dtype", ["u1", "i4", "i8"])
def test_products_of_integers_wrap_as_numpys_do(dtype):
    a, b = values(37, 130, dtype=dtype), values(130, 70, dtype=dtype, seed=1)
    does_the_same(lambda a, b: (a @ b, a @ b[:, 0], a[0] @ b, a[0].dot(a[1]), a[:, :0] @ b[:0]), a, b)


@pytest.mark.parametrize("function", [np.convolve, np.correlate])
@pytest.mark.parametrize("mode", ["valid", "same", "full"])
@pytest.mark.breaks("BLAS")
def test_convolutions(function, mode):
    for size, taps in ((1, 1), (9, 9), (100, 4), (5001, 7)):
        agrees(lambda a, v: function(a * 2, v, mode), values(size), values(taps, dtype="f4", seed=1), atol=1e-12)
    agrees_across_breaks(lambda a, v: function(a * 2, v, mode), values(700), values(300, dtype="f4", seed=1))
    agrees(lambda a, v: function(a[::-2], v, mode=mode), values(99, dtype="i1"), values(6, dtype="i1"))
    agrees(lambda a, v: function(a, v, mode), np.arange(1.0, 9), np.array([np.inf, 1, 2]))
    a, v = values(12), values(4, seed=1)
    gradient = fuseops.grad(lambda a: function(a, v, mode).sum())(a)
    same(gradient, np.array([function(unit, v, mode).sum() for unit in np.eye(12)]), atol=1e-12)


@pytest.mark.parametrize("mode", ["valid", "same", "full"])
def test_the_gradient_of_a_convolution_takes_few_kernels_at_any_width(mode):
    def loss(a, v, weights):
        return (np.convolve(a, v, mode) * weights).sum()

    gradient, a = fuseops.fuse(fuseops.grad(loss, (0, 1)), strict=True), values(400)
    for v in (values(30, seed=1), values(301, seed=1)):
        weights = values(len(np.convolve(a, v, mode)), seed=2)
        by_a, by_v = [loss(unit, v, weights) for unit in np.eye(400)], [loss(a, u, weights) for u in np.eye(len(v))]
        same(gradient(a, v, weights), (np.array(by_a), np.array(by_v)), atol=1e-11)
        assert launches(gradient.explain(a, v, weights)) < 15


@pytest.mark.breaks("errstate")
def test_a_convolution_raises_no_floating_point_error():
    a, v = values(20) * 1e200, np.array([np.inf, 1e200, 2])
    with np.errstate(all="raise"):
        same(fuseops.fuse(lambda a, v: np.convolve(a, v), strict=True)(a, v), np.convolve(a, v))


def test_sliding_windows():
    windows = np.lib.stride_tricks.sliding_window_view

    def pooled(x):
        return (windows(np.exp(x), (3, 2))[::2, 1:] ** 2).sum((2, 3))

    def shifted(x):
        x[:, 1:-1] = windows(x, 3, axis=1).max(-1)
        return windows(x, 4, 0)

    def written(x):
        windows(x, 2, 0)[0] = 1

    x = values(41, 57)
    plan = agrees(pooled, x, rtol=1e-14).explain(x)
    assert [kernel.operations.count("exp") for kernel in plan.kernels] == [1, 0]
    assert not does_the_same(shifted, x)(x.copy()).flags.writeable
    with pytest.raises(ValueError, match="read-only"):
        fuseops.fuse(written)(x)
    counts = np.zeros(x.shape)
    np.add.at(counts.ravel(), windows(np.arange(x.size).reshape(x.shape), (3, 2))[::2, 1:], 1)
    same(fuseops.grad(lambda x: pooled(x).sum())(x), 2 * counts * np.exp(2 * x), 1e-13)


@pytest.mark.parametrize("shape", [(2, 0), (2, 0, 3), (2, 3, 0)])
def test_picking_rows_that_are_empty(shape):
    x, rows = np.ones(shape), np.array([1, 0, 1])
    agrees(lambda x, rows: (x[rows], np.take(x, rows, 0)), x, rows)
    same(fuseops.grad(lambda x: x[rows].sum())(x), x)

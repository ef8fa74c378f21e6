"""Work that kernels leave undone: what a mask hides, and the filling of `zeros` and `empty`."""

import sys

import numpy as np
import pytest
from support import agrees, agrees_across_breaks, does_the_same, run_python, same, values

import fuseops
from fuseops import targets
from fuseops.cpu.schedule import exposed

ROWS = 300


def mask_of(size, density):
    mask = np.random.default_rng(1).random(size) < density
    mask[7] = True
    return mask


def clear(a, m):
    a[m] = 0


def update(a, m):
    a[m] += 1
    a[~m] *= a[0].copy()


def into_new(a, m):
    y = np.ones_like(a)
    y[m] = a[m] * 3
    return y


def normalise(a, m):
    e = np.exp(a[m] - a[m].max())
    a[m] = e / e.sum()


def kept_across_a_write(a, m):
    picked = a[m]
    a[...] = 1
    picked *= 2
    return picked.min()


ON_ROWS = {
    "clear": clear,
    "update": update,
    "into a new array": into_new,
    "normalise": normalise,
    "kept across a write": kept_across_a_write,
    "sums": lambda a, m: (np.exp(a[m]).sum(), abs(a[m]).mean(), a[m].var()),
    "extremes": lambda a, m: (a[m].max(), a[m].min(), (a[m] > 3).any(), (a[m] > -9).all(), (a[m] > 0).sum()),
    "hidden rows that count": lambda a, m: np.where(m[:, None], abs(a), 2).sum(1),
    "positions": lambda a, m: np.where(m[:, None], a, -np.inf).argmax(1),
    "two sweeps": lambda a, m: (e := np.where(m[:, None], np.exp(a), 0)) / (1 + e.sum(1, keepdims=True)),
}


@pytest.mark.parametrize("name", ON_ROWS)
def test_long_rows_agree_at_any_density(name):
    for density in (0, 0.5, 1):
        does_the_same(ON_ROWS[name], values(ROWS, 333), mask_of(ROWS, density), rtol=1e-12)


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2"])
def test_long_rows_of_other_dtypes(dtype):
    a, m = values(ROWS, 333, dtype=dtype), mask_of(ROWS, 0.1)
    does_the_same(clear, a, m)
    agrees(lambda a, m: (a[m].sum(), a[m].max(), a[m].min()), a, m, rtol=1e-2)


def test_a_stable_rewrite_sees_through_long_rows():
    total = fuseops.fuse(lambda a, m: np.log(1 + np.exp(a[m])).max(), strict=True)
    assert total(np.full((ROWS, 333), 1000.0), mask_of(ROWS, 0)) == 1000


@pytest.mark.skipif(sys.platform != "linux", reason="it protects pages")
def test_hidden_memory_is_not_touched():
    """Touching any page but the first of the array would crash the process."""
    run_python("""
        import ctypes, mmap
        import numpy as np
        import fuseops

        page = mmap.PAGESIZE
        a = np.frombuffer(mmap.mmap(-1, 4096 * page)).reshape(4096, -1)
        assert not ctypes.CDLL(None).mprotect(ctypes.c_void_p(a.ctypes.data + page), ctypes.c_size_t(4095 * page), 0)
        m = np.arange(4096) == 0

        def write(a, m):
            a[m] = 2
            a[m] += a[m].max()

        fuseops.fuse(write, strict=True)(a, m)
        assert (a[0] == 4).all()
        for f in (lambda a, m: np.exp(a[m]).var(), lambda a, m: (a[m] * 2).sum(1), lambda a, m: a[m].prod()):
            assert np.allclose(fuseops.fuse(f)(a, m), f(a, m))

        total = fuseops.fuse(lambda x, m: np.exp(x[m]).sum(), strict=True)
        assert np.isclose(total(a.ravel(), np.arange(a.size) == 3), np.exp(a[0, 3]))
    """)


def across(a, m):
    a[:, m] = 0


def to_another_layout(a, m):
    y = np.ones(a.shape)
    y[m] = a[m] * 2
    return y, (y[m] - a[m]).max()


@pytest.mark.breaks("not adjacent|mask picks|^`")
@pytest.mark.parametrize(
    ("function", "order"), [(clear, "F"), (ON_ROWS["sums"], "F"), (to_another_layout, "F"), (across, "C")]
)
def test_numpy_does_long_rows_that_are_not_adjacent(function, order):
    a, m = np.array(values(1500, 1500), order=order), mask_of(1500, 0.01)
    assert "not adjacent" in agrees_across_breaks(function, a, m, rtol=1e-12).breaks[0].reason
    same(fuseops.fuse(function, strict=True)(a.copy("K"), m), function(a, m), rtol=1e-12)


@pytest.mark.parametrize(
    ("shape", "order"), [((100_000, 3), "C"), ((100_000, 3), "F"), ((8, 300_000), "F"), ((300, 300), "F")]
)
def test_short_rows_few_rows_and_small_arrays_fuse_in_any_order(shape, order):
    a, m = np.array(values(*shape), order=order), mask_of(shape[0], 0.1)
    does_the_same(clear, a, m, kernels=1)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("density", [0, 0.001, 0.03, 0.5, 1])
def test_skipping_a_costly_side_changes_no_bit(dtype, density):
    x, m = values(100_003, dtype=dtype), mask_of(100_003, density)
    whole = fuseops.fuse(lambda x: np.exp(x))(x)
    same(fuseops.fuse(lambda x, m: np.where(m, np.exp(x), x))(x, m), np.where(m, whole, x))
    same(fuseops.fuse(lambda x, m: np.where(~m, -0.0, np.exp(x)))(x, m), np.where(m, whole, -0.0))
    same(fuseops.fuse(lambda x, m: np.exp(x[m]).max())(x, m), whole[m].max())
    agrees(lambda x, m: np.exp(x[m]).sum(), x, m, rtol=1e-5)
    agrees(lambda x, m: np.piecewise(x, [m], [lambda v: np.exp(np.sin(v)), 2]), x, m, rtol=1e-5)


def poked(n, at):
    y = np.zeros(n)
    y[5:9] = 1
    y[at] = 2
    return y


def cleared_again(n, at):
    y = np.zeros(n)
    y[at] = 2
    total = y[:100].sum()
    y[:50] = 0
    return y, total


def half_written(n, at):
    y = np.zeros(n)
    y[: n // 2] = 1
    return y


def stored_elements(function, *args):
    """How much the kernels of a call on the CPU store."""
    programs = []
    with pytest.MonkeyPatch.context() as patch:
        real = exposed.marked
        patch.setattr(exposed, "marked", lambda program: programs.append(program) or real(program))
        targets.compile_graph.cache_clear()
        fuseops.fuse(function, strict=True)(*args)
    return sum(store.window.size for each in programs for step in each.kernel_steps for store in step.kernel.stores)


def test_large_zeros_are_not_written():
    n, at = 1 << 20, np.array([3, 70, -1])
    for function in (poked, cleared_again, half_written, lambda n, at: (np.zeros((n, 2), "i2", "F"), at + 1)):
        fuseops.fuse(lambda n: np.ones(n))(n)  # leaves a dirty block in the pool
        does_the_same(function, n, at)
    assert stored_elements(poked, n, at) < 100
    assert stored_elements(half_written, n, at) == n


def test_zeros_and_empty_need_no_kernel():
    x = values(600, 700).T
    does_the_same(lambda x: np.zeros_like(x), x, kernels=0)
    does_the_same(lambda x: np.full(x.shape, -0.0), x, kernels=1)
    empty = fuseops.fuse(lambda x: (np.empty_like(x), np.empty(x.shape, "i8")), strict=True)
    assert [(y.shape, y.strides) for y in empty(x)] == [(x.shape, x.strides), (x.shape, (4800, 8))]
    assert not empty.explain(x).kernels


def test_zeros_beside_other_results_at_any_size():
    fused = fuseops.fuse(lambda x: (np.zeros_like(x), x + 1), strict=True)
    for size in (10, 1 << 18, 10, 1 << 18):
        zeros, rest = fused(x := values(size))
        same((zeros, rest), (np.zeros(size), x + 1))
        zeros[...] = 1


@pytest.mark.parametrize("reach", [1, 2, 3, 1000])
def test_wrapped_indices_at_any_distance(reach):
    indices = np.arange(-reach * 7, reach * 7)
    agrees(lambda x, i: np.take(x, i, mode="wrap"), values(7), indices)


@pytest.mark.parametrize("size", [70, 1000, 300_001])
def test_counts_of_bools(size):
    m = values(3, size, dtype="?")
    agrees(lambda m: (np.count_nonzero(m), m.sum(1), m.sum(1, np.int8), (m * 2.0 > 1).sum()), m)

"""Products of SciPy's sparse matrices and arrays."""

import numpy as np
import pytest
from scipy import sparse
from support import agrees, same, values

import fuseops

DENSE = np.where(values(37, 21, seed=1) > 0.6, values(37, 21), 0) * (np.arange(37) % 5 > 0)[:, None]
BANDED = np.triu(np.tril(values(37, 21), 2), -1)
FORMATS = [sparse.csr_array(DENSE), sparse.csc_matrix(DENSE), sparse.coo_array(DENSE), sparse.dia_array(BANDED)]
each_format = pytest.mark.parametrize("a", FORMATS, ids=lambda a: a.format)


@each_format
def test_products_on_either_side(a):
    x, y = values(21, 19), values(2, 37)
    fused = agrees(lambda a, x, y: (a @ x[::-1, 0] + 1, a.dot(x), y[0] @ a, y @ a), a, x, y, rtol=1e-13, atol=1e-15)
    assert fused.stats() == (1, 1, 0)


@pytest.mark.parametrize("kind", [sparse.coo_array, sparse.coo_matrix, sparse.csr_array])
def test_a_product_with_one_element_has_scipys_type(kind):
    agrees(lambda row, column, x: (row @ x, x @ column), kind(DENSE[1:2]), kind(DENSE[1:2].T), values(21))


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_product_by_rows_joins_its_kernel_and_has_scipys_bits(target, cuda_runtime):
    a, wide = sparse.csr_matrix(DENSE.astype("f4")), sparse.csr_array(DENSE.astype("i2"))
    wide.indices, wide.indptr = wide.indices.astype("i8"), wide.indptr.astype("i8")
    agrees(lambda x, b: b - a * x, values(21, dtype="f4"), values(37, dtype="f4"), kernels=1, target=target)
    agrees(lambda x: wide.T.dot(wide @ x), values(21, 3), target=target)


@pytest.mark.parametrize("dense", [BANDED, BANDED.T, DENSE.astype("f4")], ids=["tall", "wide", "gaps"])
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix])
def test_the_main_diagonal_fuses(kind, dense):
    fused = agrees(lambda a: a.diagonal() * 2, kind(dense))
    assert fused.stats() == (1, 1, 0)


@pytest.mark.breaks
def test_other_diagonals_are_scipys():
    fused, repeated = fuseops.fuse(lambda a, k: a.diagonal(k) + 1), sparse.csr_array(([1.0, 2.0], [0, 0], [0, 2, 2]))
    for a in (repeated, *FORMATS, sparse.csr_array((3, 3)), sparse.csr_array(BANDED > 0), repeated):
        for k in (0, 1, 0):
            same(fused(a, k), a.diagonal(k) + 1)


def test_a_changed_matrix_shows_and_a_new_one_is_replayed():
    fused = fuseops.fuse(lambda a, x: a.T @ (a @ x), strict=True)
    for n in range(40, 46):
        a, x = sparse.random_array((n, n - 9), density=0.1, format="csr", rng=n), values(n - 9)
        same(fused(a, x), a.T @ (a @ x))
        a.data *= 2
        same(fused(a, x), a.T @ (a @ x))
    assert fused.stats().traced == 2
    banded = sparse.dia_array(BANDED)
    product = fuseops.fuse(lambda x: banded @ x, strict=True)
    for _ in range(2):
        same(product(x := values(21)), banded @ x)
        banded.offsets -= 1


@each_format
def test_gradients(a):
    x, dense = values(21), a.toarray()
    slope = fuseops.grad(lambda x: np.sin(a @ x).sum())
    same(fuseops.fuse(slope, strict=True)(x), dense.T @ np.cos(dense @ x), atol=1e-13)
    bend = fuseops.grad(lambda x: slope(x).sum())
    same(bend(x), -dense.T @ (np.sin(dense @ x) * dense.sum(1)), atol=1e-13)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_array])
def test_the_gradient_reaches_entries_that_the_function_writes(kind):
    a, x = kind(DENSE), values(21, 2)

    def loss(entries):
        a.data[:] = entries
        return np.sin(a @ x).sum()

    places = a.tocoo().coords
    same(fuseops.grad(loss)(a.data.copy()), (np.cos(DENSE @ x) @ x.T)[places], atol=1e-13)


def test_a_corrupt_matrix_reads_nothing_outside_its_arrays():
    a = sparse.csr_array(np.eye(3))
    a.indices[1], a.indptr[-1] = -(2**30), 2**30
    same(fuseops.fuse(lambda x: a @ x)(np.arange(3.0)), np.array([0.0, 0, 2]))


@pytest.mark.breaks
def test_what_does_not_fuse_is_scipys():
    a, x = FORMATS[0], values(21)
    for function in (
        lambda x: a.tolil() @ x,
        lambda x: (a.T @ a) @ x,
        lambda x: (a * x).toarray(),
        lambda x: a @ (x * 1j),
    ):
        same(fuseops.fuse(function)(x), function(x))
    assert (fuseops.fuse(lambda x: (a.T, x + 1))(x)[0] != a.T).nnz == 0
    with pytest.raises(ValueError, match="dimension mismatch"):
        fuseops.fuse(lambda x: a @ x)(x[1:])


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "dia"])
def test_a_matrix_with_no_entries(layout):
    function, x = lambda x, a: (np.exp(a @ x) @ a + x * x).sum(), values(4)
    gradient = fuseops.grad(function)
    for dense in (np.zeros((3, 4)), np.eye(3, 4), np.zeros((3, 4))):
        a = sparse.coo_array(dense).asformat(layout)
        same(gradient(x, a), gradient(x, dense), rtol=1e-13)

"""NumPy's helpers that build, join and describe arrays fuse with their neighbours."""

import numpy as np
import pytest
from support import agrees, agrees_across_breaks, does_the_same, same, values

import fuseops

X = values(4, 5)
LINE, ITEMS = np.poly1d([2.0, -1, 3]), [4, 5.5]


def filled(x, n):
    a, cube = np.ndarray((n, 3), x.dtype, order="F"), np.zeros((2, 2, 2), int)
    a[:] = 1
    np.fill_diagonal(a, x[0, :3]), np.fill_diagonal(cube, 2.5), np.fill_diagonal(x[::-1].T, n)
    (square := x[:, 1:] * 2)[np.diag_indices_from(square)] += 1
    square[np.diag_indices(n)] *= 3
    return a, cube, square + np.identity(n)


EXACT = {
    "r_": lambda x, n: (np.r_[0.5, x[0], n, 1:n, [2, 3], ITEMS, 0:1:3j], np.r_["1,2,0", x[0], x[1]], np.r_[x, x * 2]),
    "c_": lambda x, n: (np.c_[np.ones(n), x[:, 0], x], np.c_[x[0].astype("f4"), [1, 2, 3, 4, 5]]),
    "mgrid": lambda x, n: (np.mgrid[:n, -1:1:5j] * x, np.mgrid[0 : 1 : n * 1j] + x[0, 0], np.mgrid[1:n]),
    "ogrid": lambda x, n: np.hypot(*np.ogrid[0:n, 3:8]).round() + x,
    "indices": lambda x, n: (np.indices(x.shape) * x, np.indices((n, 2), "f4", sparse=True)),
    "diag": lambda x, n: (np.diag(x), np.diag(x, -1), np.diag(x[0]), np.diag(x[1] > 0, 2), np.diagflat(x[:2], -1)),
    "writes": filled,
    "block": lambda x, n: (np.block([[x, x[:, :1]], [x[0] * 2, n]]), np.block([x.T, x.T]), np.block(x)),
    "vander": lambda x, n: (np.vander(x[0]), np.vander(x[1].astype("f4"), n - 1, True), np.vander(x[0], 1)),
    "unwrap": lambda x, n: (np.unwrap(x * 9), np.unwrap((x * 9).astype(int), axis=0, period=n)),
    "poly1d": lambda x, n: (LINE(x), np.poly1d(x[0])(x), np.poly1d([0, n, 1])(x), LINE(x[0, 0])),
    "cumulative": lambda x, n: (np.cumulative_sum(x[0], include_initial=True), np.cumulative_prod(x, axis=1)),
    "along an axis": lambda x, n: (
        np.apply_along_axis(np.max, 0, x),
        np.apply_along_axis(lambda row, k: np.outer(row[:2], row * k - x[0]), 1, x[:, :, None] + x[0, :2], n),
    ),
}
ROUNDED = {
    "cov": lambda x, n: (np.cov(x), np.cov(x[0], x[1], ddof=0), np.cov(x, rowvar=False), np.cov(x[0])),
    "corrcoef": lambda x, n: (np.corrcoef(x), np.corrcoef(x[0], x[1])[0, 1]),
    "norms": lambda x, n: (np.linalg.vector_norm(x, axis=(0, 1), ord=n, keepdims=True), np.linalg.matrix_norm(x)),
    "matvec": lambda x, n: (np.matvec(x, x[0]), np.matvec(x, x[:2]), np.vecmat(x[:, 0], x), np.vecmat(x.T, x)),
    "linalg": lambda x, n: (
        np.linalg.trace(x) + np.linalg.outer(np.linalg.diagonal(x), x[0]),
        np.linalg.cross(x[:, :3], x[:, 2:]),
        np.linalg.tensordot(x, np.linalg.matrix_transpose(x), axes=1),
    ),
}


@pytest.mark.parametrize("name", EXACT | ROUNDED)
def test_each_is_numpys_and_replays(name):
    fused = does_the_same((EXACT | ROUNDED)[name], X, 4, rtol=1e-13 * (name in ROUNDED))
    assert fused.stats() == (1, 1, 0)


def test_on_cuda(cuda_runtime):
    for name in ("r_", "mgrid", "diag", "writes", "along an axis"):
        does_the_same(EXACT[name], X, 4, target="cuda")


def test_grids_and_diagonal_matrices_are_never_made():
    def ripple(x, scale):
        rows, columns = np.mgrid[-1:1:50j, 0:50]
        return np.hypot(rows, columns) * scale + np.diag(x) + np.indices((50, 50))[0]

    assert agrees(ripple, values(50), 2.0, rtol=1e-15, kernels=1).explain(values(50), 2.0).calls == []


def test_a_large_block_has_numpys_order():
    x = np.zeros((300, 500), "f4").T
    does_the_same(lambda x: np.block([[x, x], [x, x[:, ::-1]]]), x)


def test_a_polynomial_is_never_stale():
    line = np.poly1d([1.0, 2.0])
    fused = fuseops.fuse(lambda x: line(x), strict=True)
    for change in (lambda: None, lambda: line.__setitem__(0, 5), lambda: line.__setitem__(3, 1)):
        change()
        same(fused(X), line(X))


def changes_its_coefficients(x):
    line = np.poly1d(c := np.r_[0, x[0]])
    c += 1
    return line(x)


@pytest.mark.breaks
@pytest.mark.parametrize(
    "function",
    [
        changes_its_coefficients,
        lambda x: (np.poly1d(x[0] * 2).deriv()(x), np.poly1d(np.r_[0, x[0]]).order, LINE(LINE).coeffs),
        lambda x: np.apply_along_axis(lambda row: row.__isub__(1).sum(), 1, x),
        lambda x: np.apply_along_axis(lambda row: row.min() if row[0] > 0 else 0.5, 1, x),
        lambda x: np.fill_diagonal(x, x[::-1, 0]) or np.fill_diagonal(x, [1, 2]) or np.fill_diagonal(x.T, 7, True),
        lambda x: np.asarray(np.r_["c", x[0]]),
        lambda x: np.r_[x[x > 0], 1j],
        lambda x: np.ndarray((2,), float, x * 2, 8) + 1,
        lambda x: np.cov(x, fweights=[1, 2, 1, 1, 3], aweights=abs(x[0])),
    ],
)
def test_unusual_calls_are_numpys(function):
    agrees_across_breaks(function, X, rtol=1e-13)


@pytest.mark.breaks
def test_a_function_with_effects_runs_for_each_row():
    seen = []
    fuseops.fuse(lambda x: np.apply_along_axis(lambda row: seen.append(1) or row.sum(), 1, x))(X)
    assert len(seen) == 4


@pytest.mark.breaks
@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.r_[x, x[0]],
        lambda x: np.block([[x], x]),
        lambda x: np.block([(x, x)]),
        lambda x: np.diag(x[None]),
        lambda x: np.fill_diagonal(x[0], 1),
        lambda x: np.matvec(x, x.T),
        lambda x: np.mgrid[0:1:0, 0:2] + x,
        lambda x: np.interp(x, x[0], x[1], period=0),
    ],
)
def test_bad_input_gets_numpys_error(function):
    with pytest.raises(Exception) as theirs:
        function(X)
    with pytest.raises(theirs.type) as ours:
        fuseops.fuse(function)(X)
    assert str(ours.value) == str(theirs.value)

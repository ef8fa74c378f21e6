"""The factorisations and solvers of NumPy and SciPy are planned calls, with gradients, on every target."""

import numpy as np
import pytest
import scipy.linalg as sl
from device_support import download
from numpy import linalg as la
from support import THOROUGH, agrees, same, values

import fuseops
from fuseops import FusionError, grad
from fuseops.cuda.arrays import libraries
from fuseops.cuda.arrays.libraries import library_of

SQUARE, TALL, SIDES = values(4, 4) + 4 * np.eye(4), values(5, 3), values(4, 2, seed=1)
SPD = SQUARE @ SQUARE.T + np.triu(values(4, 4, seed=2), 1) / 4  # not symmetric, so that the wrong triangle shows
CALLS = {
    "det": (la.det, SQUARE),
    "slogdet": (la.slogdet, SQUARE),
    "cholesky": (lambda a: (la.cholesky(a), la.cholesky(a, upper=True)), SPD),
    "eigh": (lambda a: (la.eigh(a), la.eigh(a, "U"), la.eigvalsh(a), la.eigvalsh(a, UPLO="u")), SPD),
    "svd": (lambda a: (la.svd(a, False), la.svd(a.mT, full_matrices=False), la.svd(a, compute_uv=False)), TALL),
    "full svd": (lambda a: (la.svd(a), la.svd(a.mT)), TALL[1:]),
    "qr": (lambda a: (la.qr(a), la.qr(a.mT), la.qr(a[..., 1:, :], "complete"), la.qr(a, mode="r")), TALL),
    "pinv": (lambda a: (la.pinv(a), la.pinv(a.mT, 1e-5), la.pinv(a * 1.0, rtol=None)), TALL),
}
OF_ONE_MATRIX = {
    "lstsq": (lambda a: (la.lstsq(a[:, 1:], a[:, 0])[::3], la.lstsq(a.T, a[:3, :2] ** 2, rcond=-1)[::3]), TALL),
    "scipy's cholesky": (lambda a: (sl.cholesky(a), sl.cholesky(a, lower=True, check_finite=False)), SPD),
    "cho_solve": (lambda a: (sl.cho_solve(sl.cho_factor(a), a[0]), sl.cho_solve((a, True), a[:, :2] ** 2)), SPD),
    "solve_triangular": (
        lambda a: (
            sl.solve_triangular(a, a[0] ** 2),
            sl.solve_triangular(a.T, a[:, :2] ** 2, "T", lower=True),
            sl.solve_triangular(a, a[:, 1], trans=1, unit_diagonal=True),
        ),
        SQUARE,
    ),
}
ALL = CALLS | OF_ONE_MATRIX


def leaves(tree):
    return [x for part in tree for x in leaves(part)] if isinstance(tree, tuple) else [tree]


@pytest.mark.parametrize("name", ALL)
def test_the_bits_and_the_memory_order_are_the_librarys(name):
    function, a = ALL[name]
    stack = np.asfortranarray(a * np.arange(1, 7).reshape(2, 3, 1, 1))
    for x in (a, np.asfortranarray(a, "f4"), (a * 9).astype(">i2"), *[stack] * (name in CALLS)):
        fused = agrees(function, x)
        assert fused.stats() == (1, 1, 0)
        for got, want in zip(leaves(fused(x)), leaves(function(x)), strict=True):
            assert got.strides == want.strides


def weighed(function):
    """A loss on all the results."""
    return lambda a: sum(np.sin(y + 1).sum() for y in leaves(function(a))) / 4


def differences(loss, a, step=1e-6):
    moves = np.eye(a.size).reshape(-1, *a.shape) * step
    return np.reshape([loss(a + move) - loss(a - move) for move in moves], a.shape) / (2 * step)


@pytest.mark.parametrize("name", ALL)
def test_gradients(name):
    function, a = ALL[name]
    a = np.stack([a, a * 1.5 + 0.1]) if name in CALLS else a
    loss = weighed(function)
    same(fuseops.fuse(grad(loss), strict=True)(a), differences(loss, a), rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize("function", [la.cholesky, *[la.det, la.eigvalsh, la.pinv, sl.cholesky] * THOROUGH])
def test_second_derivatives(function):
    slope = fuseops.fuse(lambda a: (grad(weighed(function))(a) * SQUARE[1:, 1:]).sum())
    same(grad(slope)(SPD[1:, 1:] / 9), differences(slope, SPD[1:, 1:] / 9), rtol=1e-5, atol=1e-6)


def test_gradients_at_awkward_matrices():
    singular = np.array([[[1.0, 2], [2, 4]], [[0, 0], [0, 0]], [[1, 2], [3, 4]]])
    cofactors = singular[:, ::-1, ::-1] * [[1, -1], [-1, 1]]
    same(grad(lambda a: la.det(a).sum())(singular), cofactors, atol=1e-14)
    same(grad(lambda a: (la.eigh(a).eigenvalues ** 2).sum())(np.eye(3)), 2 * np.eye(3), atol=1e-14)
    same(grad(lambda a: la.svd(a).S.sum())(np.eye(3)), np.eye(3), atol=1e-14)
    onto_null_space = lambda a: np.sin((null := la.svd(a).U[:, 3:]) @ null.T).sum()
    same(grad(onto_null_space)(TALL), differences(onto_null_space, TALL), atol=1e-8)


@pytest.mark.breaks("mask")
@pytest.mark.parametrize("a", [TALL, TALL[:, [0, 1, 0]], TALL[:2], TALL.astype("f4")])
def test_least_squares_has_residuals_only_at_full_rank(a):
    b = values(len(a), 2, dtype=a.dtype, seed=3)
    function = lambda a, b: la.lstsq(a, b)
    same(fuseops.fuse(function)(a, b), function(a, b), rtol=1e-6 if a.itemsize == 4 else 1e-13)
    agrees(lambda a, b: la.lstsq(a, b[:, 0], rcond=None)[0] * 2, a, b)


def test_what_is_written_in_products_and_singular_values():
    def function(a, n):
        chain = la.multi_dot([a[0], a, a.T, a[:, :2]]), la.multi_dot((a[:2], a, a)), la.matrix_power(a, n)
        return chain, la.matrix_power(a, -2), la.matrix_rank(a), la.norm(a, 2), la.matrix_norm(a, ord="nuc")

    agrees(function, SQUARE, 5, rtol=1e-13)


def test_a_new_size_is_replayed():
    def function(x):
        factor = la.cholesky(x.T @ x)
        return sl.solve_triangular(factor, x[0], lower=True), la.svd(x, False).S, la.lstsq(x, x[:, 0] ** 2)[0]

    fused = fuseops.fuse(function, strict=True)
    for rows in range(20, 26):
        same(fused(x := values(rows, rows - 12)), function(x), rtol=1e-10)
    assert fused.stats().traced == 2


@pytest.mark.breaks
@pytest.mark.parametrize(
    ("function", "bad", "error"),
    [
        (la.cholesky, -SPD, la.LinAlgError),
        (la.svd, SPD * np.nan, la.LinAlgError),
        (la.eigh, TALL, la.LinAlgError),
        (la.det, SPD.astype("f2"), TypeError),
        (sl.cho_factor, -SPD, la.LinAlgError),
        (sl.cholesky, SPD * np.inf, ValueError),
        (lambda a: sl.solve_triangular(a, SIDES), SPD * 0, la.LinAlgError),
        (lambda a: sl.cho_solve((a, False), SIDES), SPD[1:, 1:], ValueError),
    ],
)
def test_bad_input_gets_the_librarys_error_before_any_write(function, bad, error):
    def then_write(a, out):
        function(a * 2)
        out += 1

    fused, out = fuseops.fuse(then_write), np.zeros(2)
    fused(SPD, out)
    with pytest.raises(error) as theirs:
        function(bad)
    with pytest.raises(error) as ours:
        fused(bad, out)
    assert str(ours.value) == str(theirs.value) and out.tolist() == [1, 1]


def test_on_the_device(upload):
    if isinstance(library_of(upload(SPD)), libraries.Numba):
        with pytest.raises(FusionError, match="do not have"):
            fuseops.fuse(lambda a: la.cholesky(a))(upload(SPD))
        return
    for function, a in ALL.values():
        got = download(fuseops.fuse(lambda a, f=function: leaves(f(a)), strict=True)(upload(a)))
        same([abs(x) for x in got], [abs(x) for x in leaves(function(a))], rtol=1e-9, atol=1e-13)  # signs may differ


def test_misaligned_operands_and_stacks_that_threads_share():
    def function(a, b):
        return a @ b, b[0, :, 0] @ a, la.solve(a[:, None], b[:3]), la.solve(a, b[0, :, 0]), la.inv(a), la.svd(a)

    a, b = (
        np.frombuffer(b"?" + x.tobytes(), float, offset=1).reshape(x.shape)
        for x in (values(700, 3, 3), values(700, 3, 2))
    )
    agrees(function, a[::-1], b, rtol=1e-13, atol=1e-14)


def test_a_tall_product_in_blocks_at_changing_sizes():
    fused, b = fuseops.fuse(lambda a, b: (a[:, 1:] * 2) @ b.T + np.dot(a, a[:21]).sum(), strict=True), values(30, 20)
    for rows in (1100, 1101, 1536, 1537, 513, 5000):
        a = values(rows, 21)
        same(fused(a, b), (a[:, 1:] * 2) @ b.T + np.dot(a, a[:21]).sum(), rtol=1e-10, atol=1e-9)
    assert fused.stats().traced == 2

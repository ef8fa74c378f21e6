"""The functions of `math` and of NumPy that a loop has rules for, or calls as Python would."""

import math
from unittest import mock

import numpy as np
import pytest
import scipy.sparse
import scipy.special
from loop_support import compiles, defined, outcome
from support import same

import fuseops
from fuseops.loops.emit.rules import delegation

rng = np.random.default_rng(0)


def repeating(*expressions):
    lines = [f"        r{index} = {each}" for index, each in enumerate(expressions)]
    results = ", ".join(f"r{index}" for index in range(len(expressions)))
    return defined("\n".join(["def f(x, m, n):", "    for k in range(40):", *lines, f"    return {results},\n"]))


NATIVE = {
    "joining": [
        "np.concatenate(([0.5], x[1:] * 2, m[1], (k, 2)))",
        "np.concatenate([m, m[:, :2] + 1], axis=-1)",
        "np.hstack((x[0], x, 1.5))",
        "np.append(x, k)",
        "np.stack([m, m * x[0]], axis=1)",
        "np.column_stack((x, x[::-1]))",
        "np.vstack([m[:, 0], m[:, 1] + 1])",
    ],
    "padding": [
        "np.pad(m, 1)",
        "np.pad(x, (n, 2), constant_values=k)",
        "np.pad(m, ((0, n), (2, 1)), 'edge')",
        "np.pad(m, n, mode='wrap')",
        "np.pad(m, (n, 1), mode='reflect')",
        "np.pad(x + 1, n, mode='symmetric')",
    ],
    "making": [
        "np.full(n, k)",
        "np.full((n, 3), x[0])",
        "np.full_like(x, 2.5)",
        "np.arange(n, k) * x[0]",
        "np.gradient(m, 0.3, x[1])",
        "np.gradient(m, 2, axis=1)",
        "np.cumsum(x > 0.5)",
        "m[:, :1] * m[-1:] + m[n : n + 1, -2:-1] - x[2:3]",
        "np.hstack([m[:, 1:2], m])",
        "np.triu(m * 2, n), np.tril(m)",
        "(x * 2).cumprod()",
        "(m[:7, :7] + m[:7, :7].T) / 2",
    ],
    "looking up": [
        "np.searchsorted(np.cumsum(x), k / 9), np.searchsorted(m[0] * 0, 0, side='right')",
        "np.interp(x[n] * n, np.cumsum(x), x), np.interp(-1, x[:1], x[:1]), np.interp(k, np.arange(9), m[0])",
        "np.isclose(x, x[n], atol=0.2), np.allclose(m, m + 1e-7), np.isclose(k, 39), np.isclose(x[0], np.inf)",
        "np.round(x, 2), np.round(k / 7, 1), np.around(m), np.ptp(m, axis=0)",
    ],
    "viewing": [
        "np.flipud(m) + np.fliplr(m), np.expand_dims(x, 0) * 2, m.swapaxes(0, 1)[n] + 1, np.ones(2, 'f4')",
        "np.transpose(m[:, None], (1, 0, 2)) * 2, np.unravel_index(m.argmax() + n, m.shape)",
    ],
    "picking": [
        "m[m[:, 0] > 0.5], m[np.arange(-n, n)] + 1, m[:, :3][np.arange(n)]",
        "np.bincount((x * n).astype(int)), np.bincount(np.arange(11) % 3, x * 2, minlength=n)",
    ],
    "sums": [
        "m.std(0, ddof=1), np.var(m * 2, axis=1, keepdims=True), np.inner(x, x), np.vdot(x, x), m @ m[:1].T",
        "np.linalg.norm(x, np.inf), np.linalg.norm(m, 1, axis=0)",
        "np.einsum('ij,ij->i', m, m), np.einsum('ij, kj -> ik', m, m), np.einsum('i,ij,j->', m[:, 0], m, m[0])",
    ],
}


@pytest.mark.breaks("tracing meets")
@pytest.mark.parametrize(("name", "dtype"), [*((name, "f4") for name in NATIVE), ("looking up", "f8")])
def test_numpys_functions_have_native_code(name, dtype):
    function, x, m = repeating(*NATIVE[name]), rng.random(11).astype(dtype), rng.random((8, 9)).astype(dtype)
    with mock.patch.object(delegation, "call", side_effect=AssertionError):
        fused = compiles(function, x, m, 3, rtol=1e-5 * (name == "sums"))
    for n in (0, 8, 20, -1):
        same(outcome(fused, (x, m, n)), outcome(function, (x, m, n)), 1e-5 * (name == "sums"))


def test_functions_that_write():
    def update(u, t, m):
        for k in range(40):
            assert np.multiply(u, 0.5, out=t) is not None
            np.add(u[:-1], t[1:], u[1:])
            np.fill_diagonal(m, k)
            t[::2].fill(3)
            t[1:4] = k, 2.5, u[0]
            np.add.at(u, np.arange(30) % 7 - 2, u)
            np.copyto(m[0], t[:7] - m[1])
            u /= u.max() + 1 // (50 - k)

    compiles(update, rng.random(30), np.zeros(30, "f4"), rng.random((9, 7)))


@pytest.mark.breaks("tracing meets")
def test_functions_of_numbers():
    function = repeating(
        "math.radians(k), math.degrees(x[0]), math.log(k + 1, n), math.isqrt(k * n), math.gcd(k, -n), pow(k, 2)",
        "math.isclose(x[0], 0.5, abs_tol=n), x[1].item(), isinstance(x[0], (int, float)), isinstance(k, float)",
        "math.comb(k, n), math.factorial(n), math.modf(x[0]), round(k / 7, 2), pow(k, 5, 13), k.bit_length()",
        "np.frexp(x[0]), math.trunc(k / n), math.gamma(n + 0.5), float('-inf')",
        "math.hypot(1, 2, 2.0), math.dist(m[0], (k, 1.5, n)), np.float64(math.lgamma(x[0] + 7))",
    )
    x, m = rng.random(9).astype("f4"), rng.random((8, 3))
    fused = compiles(function, x, m, 3, rtol=1e-14)
    for n in (1, 0, -2, 30):
        same(outcome(fused, (x, m, n)), outcome(function, (x, m, n)), 1e-14)


def test_hypot_and_dist_have_pythons_bits():
    def lengths(points):
        found = []
        for x, y, z in points:
            found.append((math.hypot(x, y), math.hypot(x, y, z), math.dist((x, y), (z, 1.0))))
        return np.array(found)

    points = np.random.default_rng(0).normal(size=(3000, 3))
    points[-5:, :2] = (0, -0.0), (np.nan, 1), (np.nan, np.inf), (1e-200, 1e-201), (1e200, 1e200)
    compiles(lengths, points)


def test_any_ufunc_of_scipy_takes_numbers():
    def series(x):
        total = 0
        for k in range(40):
            total += scipy.special.jv(k, x) * scipy.special.ellipk(1 / (2 + k)) + math.nextafter(k, 0)
        return total

    compiles(series, np.float32(1.5))


@pytest.mark.parametrize("states", [3, 20])
def test_logsumexp_and_softmax(states):
    def forward(alpha, moves):
        for _ in range(40):
            alpha = scipy.special.logsumexp(alpha[:, None] + moves, axis=0)
            found = scipy.special.logsumexp(alpha), scipy.special.softmax(moves, 1), scipy.special.softmax(alpha)
        return alpha, found

    alpha, moves = rng.normal(0, 300, states), rng.random((states, states))
    moves[:, 1] = moves[2] = -np.inf
    fused = compiles(forward, alpha, moves, rtol=1e-12)
    moves[0, 0] = np.inf
    same(outcome(fused, (alpha, moves)), outcome(forward, (alpha, moves)), 1e-12)


def test_a_sparse_matrix_times_a_vector():
    def power_iteration(a, x):
        for _ in range(40):
            x = a @ a.dot(x)
            x /= x.max()
        return x

    a, x = scipy.sparse.random_array((900, 900), density=0.02, format="csr", rng=rng), rng.random(900)
    fused = fuseops.fuse(power_iteration, strict=True)
    for matrix in (a, scipy.sparse.csr_matrix(a * 2), a[:, ::-1].astype("f4")):
        same(fused(matrix, x), power_iteration(matrix, x), 1e-14)
    assert len(fused.explain(a, x).loops) == 1
    same(fuseops.fuse(power_iteration)(a.tocsc(), x), power_iteration(a.tocsc(), x), 1e-12)


def test_numpys_results_with_gaps():
    def smooth(u, m):
        for _ in range(40):
            u = np.fft.ifft(np.fft.fft(u) * 0.9).real
            u[0] += m[np.nonzero(m > u[1])].sum()
        return u

    compiles(smooth, rng.random(16), rng.random((8, 9)), rtol=1e-9)


@pytest.mark.parametrize("step", [1, 2])
def test_rounding_keeps_the_order_of_columns_only_without_gaps(step):
    def rounded(a):
        for _ in range(40):
            result = np.round(a, 2)
        return result

    a = np.asfortranarray(rng.random((10, 8)))[::step]
    same(got := fuseops.fuse(rounded)(a), want := rounded(a))
    assert got.strides == want.strides

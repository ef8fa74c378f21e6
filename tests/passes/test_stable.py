"""The stable rewrites give the formula's exact value, and its gradient, where NumPy overflows."""

import mpmath
import numpy as np
import pytest
import scipy.special as sp
from support import agrees, same, values

import fuseops
from fuseops import nn, scalar

X = np.array([-800, -50, -3, 0, 0.5, 50, 800.0])


def sigmoid(x):
    return 1 / (1 + mpmath.exp(-x))


def kl(s):
    return 0.25 * np.log(0.25 / s) + 0.75 * np.log(0.75 / (1 - s))


MAPS = [
    (lambda x: np.log(1 / (1 + np.exp(-x))), lambda x: mpmath.log(sigmoid(x))),
    (lambda x: np.log2(np.exp(x) / (np.exp(x) + 1)), lambda x: mpmath.log(sigmoid(x), 2)),
    (lambda x: np.log(sp.expit(x)[::-1])[::-1], lambda x: mpmath.log(sigmoid(x))),
    (lambda x: np.log(1 - nn.sigmoid(x)), lambda x: mpmath.log(sigmoid(-x))),
    (lambda x: np.log1p(-((1 + np.exp(-x)) ** -1)), lambda x: mpmath.log(sigmoid(-x))),
    (lambda x: np.log(1.0 + np.exp(x)), lambda x: mpmath.log1p(mpmath.exp(x))),
    (lambda x: np.log1p(np.exp(x)), lambda x: mpmath.log1p(mpmath.exp(x))),
    (lambda x: sp.xlogy(2, nn.sigmoid(x)).astype(x.dtype), lambda x: 2 * mpmath.log(sigmoid(x))),
    (lambda x: nn.binary_cross_entropy(nn.sigmoid(x), 0.25), lambda x: -mpmath.log(sigmoid(x) * sigmoid(-x) ** 3) / 4),
    (lambda x: kl(nn.sigmoid(x)), lambda x: (mpmath.log(0.25 / sigmoid(x)) + 3 * mpmath.log(0.75 / sigmoid(-x))) / 4),
]


@pytest.mark.parametrize(("dtype", "rtol"), [("f4", 1e-5), ("f8", 1e-14)])
@pytest.mark.parametrize(("function", "exact"), MAPS)
def test_maps(function, exact, dtype, rtol):
    fused, x = fuseops.fuse(function, strict=True), X.astype(dtype)
    with mpmath.workdps(400):
        want, slopes = [exact(mpmath.mpf(v)) for v in X], [mpmath.diff(exact, v, h=1e-30) for v in X]
    np.testing.assert_allclose(fused(x), np.array(want, dtype), rtol, strict=True)
    np.testing.assert_allclose(fuseops.grad(lambda x: function(x).sum())(x), np.array(slopes, float), 10 * rtol, rtol)
    assert fused.explain(x).rewrites and "made stable" in str(fused.explain(x))


def plain_softmax(x, shift):
    e = np.exp(x - x.max(1, keepdims=True) if shift else x)
    e /= e.sum(1)[:, None]
    return e


@pytest.mark.parametrize(
    "softmax", [nn.softmax, lambda x: sp.softmax(x, 1), *(lambda x, s=s: plain_softmax(x, s) for s in (0, 1))]
)
def test_log_of_a_softmax(softmax):
    x, labels = values(4, 7) * 600, np.array([0, 6, 2, 2])
    got = fuseops.fuse(lambda x: (np.log(softmax(x)), np.log(softmax(x)[np.arange(4), labels])), strict=True)(x)
    same(got, (sp.log_softmax(x, 1), sp.log_softmax(x, 1)[np.arange(4), labels]), rtol=1e-14, atol=1e-15)
    gradient = fuseops.grad(lambda x: -np.log(softmax(x)[np.arange(4), labels]).sum())(x)
    same(gradient, sp.softmax(x, 1) - np.eye(7)[labels], atol=1e-15)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_log_of_a_sum_of_exponentials(axis):
    x = np.array([[1000, 999, 0], [-1000, -np.inf, -1001], [0.5, -1, 2], [-np.inf] * 3])
    function = lambda x: np.log(np.sum(np.exp(x), axis))
    same(fuseops.fuse(function, strict=True)(x), sp.logsumexp(x, axis), rtol=1e-15)
    same(fuseops.grad(lambda x: function(x).sum())(x[:3]), sp.softmax(x[:3], axis), rtol=1e-14)


def test_they_can_be_turned_off_and_leave_nn_alone():
    function = lambda x: np.log(1 + np.exp(x))
    unstable = fuseops.fuse(function, stabilize=False)
    assert unstable(X)[-1] == fuseops.fuse(lambda x: unstable(x))(X)[-1] == np.inf
    assert not nn.logsumexp.explain(X).rewrites and not nn.log_softmax.explain(X).rewrites


def test_a_small_call_that_cannot_be_replayed_stays_stable(capsys):
    fused = fuseops.fuse(lambda x: print() or np.log(1 + np.exp(x)))
    assert [fused(X)[-1] for _ in range(5)] == [800] * 5


COLUMN, ROWS = X[:, None], np.array([[0, 0], [-900, -900.0]])


@pytest.mark.parametrize(
    ("function", "x", "want"),
    [
        (lambda x: nn.binary_cross_entropy(nn.sigmoid(x)[:, 0], 0), COLUMN, np.logaddexp(0, X)),
        (lambda x: np.log(-nn.sigmoid(x) + 1), X, -np.logaddexp(0, X)),
        (lambda x: np.log(nn.softmax(x)), np.array([[0, 0, 0], [900.0] * 3]).T, np.array([[-900.0, 0]] * 3)),
        (lambda x: np.log((e := np.exp(x - x.max())) / e.sum(1, keepdims=True)), ROWS, np.full((2, 2), -np.log(2))),
        (lambda x: np.log((np.exp(x).T / np.exp(x).sum(1)).T), -ROWS, np.full((2, 2), -np.log(2))),
        (lambda x: np.log(np.exp(x).sum()), np.array([20, 0], "f2"), np.float16(20)),
        (lambda x: np.log(1 - nn.sigmoid(x)), np.array([20], "f2"), np.array([-20], "f2")),
        (lambda x: sp.xlogy(x * np.nan, nn.sigmoid(x)), X, X * np.nan),
    ],
)
def test_other_spellings(function, x, want):
    same(fuseops.fuse(function, strict=True)(x), want, rtol=1e-15)


@pytest.mark.breaks
def test_a_gradient_stays_stable_across_a_break():
    def loss(x):
        p = 1 / (1 + np.exp(-x))
        return p.sum() if p.mean() > 2 else -np.log(p).sum()

    same(fuseops.grad(loss)(X), -sp.expit(-X), rtol=1e-14)


def softplus_of(x):
    return 1 + np.exp(x)


RATIOS = {
    "two divisors": lambda x, a, b: softplus_of(x) / a / b,
    "a ratio below": lambda x, a, b: a / (softplus_of(x) / b),
    "ratios on both sides": lambda x, a, b: (a / softplus_of(x)) / (b / softplus_of(-x)),
    "a reciprocal": lambda x, a, b: sp.expit(x) / a * (1 / b),
    "a reversed view": lambda x, a, b: (softplus_of(x) / a)[::-1] / b,
    "one broadcast number": lambda x, a, b: softplus_of(x) / np.broadcast_to(a[0, 1, 0], x.shape) / b,
    "a softmax": lambda x, a, b: np.exp(x) / np.exp(x).sum(0) / a / b,
    "a sum": lambda x, a, b: a / np.exp(x).sum(0) / b,
}


@pytest.mark.parametrize("name", RATIOS)
def test_a_ratio_assumes_no_sign(name):
    sides = [-np.inf, -7, -3, -1, -0.0, 0, 0.5, 1, 2, np.inf, np.nan]
    x, a, b = (each.copy() for each in np.meshgrid([-30, -1, 0, 2, 20.0], sides, sides, indexing="ij"))
    weighted = lambda x, a, b: (np.log(RATIOS[name](x, a, b)), sp.xlogy(a[:, :, :1] < 1, RATIOS[name](x, a, b)))
    plan = agrees(weighted, x, a, b, rtol=1e-14, atol=1e-15).explain(x, a, b)
    assert plan.rewrites and not plan.breaks


def test_a_ratio_of_negative_numbers_stays_stable():
    function, minus = lambda x, a, b: np.log(softplus_of(x) / a / b), np.full(7, -2.0)
    same(fuseops.fuse(function)(X, minus, minus), np.logaddexp(0, X) - np.log(4), rtol=1e-14)
    assert np.isnan(fuseops.fuse(function)(X, minus, -minus)).all()
    slopes = fuseops.grad(lambda *args: function(*args).sum(), (0, 1))(X, minus, minus)
    same(slopes, (sp.expit(X), np.full(7, 0.5)), rtol=1e-14)


def test_a_ratio_of_large_numbers_does_not_cancel():
    x = np.linspace(300, 700, 41)
    agrees(lambda x, b: np.log(softplus_of(x) / b), x, np.exp(x) * 1.001, rtol=1e-12)


@pytest.mark.parametrize(("wide", "narrow"), [("f8", "f4"), ("f8", "f2"), ("f4", "f2")])
def test_rounding_on_purpose_is_kept(wide, narrow):
    function = lambda x: np.log(sp.expit(x).astype(narrow).astype(wide))
    agrees(function, values(50, dtype=wide), rtol=4 * np.finfo(wide).eps)


def test_a_half_result_of_nn_is_no_rounding_on_purpose():
    loss = fuseops.fuse(lambda x: nn.binary_cross_entropy(nn.sigmoid(x), 0))
    same(loss(np.array([20], "f2")), np.array([20], "f2"))


def test_a_users_op_is_not_known_by_its_name():
    exp, log = (scalar.ScalarOp(name, np.square, lambda x: x * x) for name in ("exp", "log"))
    agrees(lambda x: (np.log(1 + exp(x)), log(1 + np.exp(x))), values(9), rtol=1e-14)


def test_a_long_chain_of_divisions():
    def function(x):
        y = softplus_of(x)
        for _ in range(60):
            y = y / y
        return np.log(y)

    agrees(function, values(9))

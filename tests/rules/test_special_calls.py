"""A ufunc of SciPy's that has no op is a planned call. Threads share it, as they do a stack of small matrices."""

import threading

import numpy as np
import pytest
import scipy.special as sp
from support import agrees, does_the_same, same, values

import fuseops
from fuseops.cpu import spreading
from fuseops.rules.special import SLOPES

X = abs(values(3, 4)) % 0.8 + 0.1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: sp.jv(n, x.T * 2) + 1,
        lambda x, n: sp.gammainc(x[0].astype("f4"), x[:, :1].astype("f4")),
        lambda x, n: (sp.eval_legendre(n, x), sp.zetac(x[0, 0] + n), sp.hankel1(n, x), sp.wofz(x * 1j)),
        lambda x, n: sp.airy(x.T - n),
        lambda x, n: sp.k0(x + 1, out=x),
    ],
)
def test_it_has_scipys_bits_and_replays(function):
    assert does_the_same(function, X, 2).stats() == (1, 1, 0)


def test_it_runs_only_on_what_a_mask_picks():
    def function(x):
        x[x > 0] = sp.y0(x[x > 0])

    with sp.errstate(domain="raise"):
        does_the_same(function, X - 0.5)


def test_on_cuda(cuda_runtime):
    agrees(lambda x: sp.jv(1.5, x * 2) * sp.i0e(x) * sp.gamma(x) * sp.j0(x * 9), X, rtol=1e-12, target="cuda")


@pytest.mark.parametrize("name", SLOPES)
def test_each_slope(name):
    ufunc = getattr(sp, name)
    function = lambda x: ufunc(*[2.5, 1.5][: ufunc.nin - 1], x)
    same(fuseops.grad(lambda x: function(x).sum())(X), (function(X + 1e-6) - function(X - 1e-6)) / 2e-6, rtol=1e-6)


def test_a_missing_slope_is_an_error():
    with pytest.raises(fuseops.FusionError, match="jv has no derivative in operand 0"):
        fuseops.grad(lambda x: sp.jv(x, 2).sum())(X)


@pytest.mark.breaks
def test_threads_share_a_stack(monkeypatch, threads):
    started, start = [], threading.Thread.start
    function = lambda x: (sp.k1(x), np.linalg.eigh(x), np.linalg.slogdet(x), np.linalg.cholesky(x))
    fused, x = fuseops.fuse(function), (np.eye(3) + abs(values(2, 90, 3, 3)) / 9).astype("f4")
    threads(2)
    fused(x)
    monkeypatch.setattr(spreading, "SECONDS_PER_THREAD", 1e-12)
    monkeypatch.setattr(threading.Thread, "start", lambda self: started.append(self) or start(self))
    same(fused(x), function(x))
    assert len(started) == 4 * (fuseops.get_num_threads() > 1)
    x[1, -1] *= -1
    with pytest.raises(np.linalg.LinAlgError):
        fused(x)
    with sp.errstate(domain="raise"), pytest.raises(sp.SpecialFunctionError):
        fused(x)

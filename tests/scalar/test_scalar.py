"""Composites, users' ops, and ufuncs made from fused functions."""

import warnings

import numpy as np
import pytest
from support import agrees, same, values

import fuseops
from fuseops import scalar
from fuseops.scalar import Composite, ScalarOp
from fuseops.scalar.special import ENTRIES

softsign = ScalarOp("softsign", numpy=lambda x: x / (1 + np.abs(x)), lower=lambda x: x / (1 + abs(x)))
norm = Composite.trace(lambda a, b: np.sqrt(a * a + b * b), "f4", "f4")


@pytest.mark.parametrize("target", ["cpu", "vectorize"])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_a_users_op_fuses(target, dtype):
    x = values(70, dtype=dtype)
    plan = agrees(lambda x: softsign(x * 2) + 1, x, kernels=1, target=target).explain(x)
    assert "softsign" in plan.kernels[0].operations


def test_a_users_op_can_select_and_call_built_in_ops():
    elu = ScalarOp(
        "elu",
        lambda x, a: np.where(x > 0, x, a * np.expm1(x)),
        lambda x, a: scalar.select(x > 0, x, a * scalar.expm1(x)),
    )
    agrees(lambda x, a: elu(x, a), values(70, dtype="f4"), 0.5, kernels=1, rtol=1e-6)


def test_a_faulty_op_is_reported():
    branching = ScalarOp("branching", np.abs, lambda x: x if x > 0 else -x)
    with pytest.raises(fuseops.FusionError, match=r"branching.*select"):
        fuseops.fuse(lambda x: branching(x))(values(3))


def test_a_composite_is_an_op_and_nests():
    outer = Composite.trace(lambda a, b: np.where(a > b, norm(a, b), softsign(norm(b, 2))), "f4", "f4")
    a, b = values(70, dtype="f4"), values(70, dtype="f4", seed=1)
    assert isinstance(outer, ScalarOp) and outer.operations().count("sqrt") == 2
    same(norm(a, b), np.sqrt(a * a + b * b))
    for target in ("cpu", "vectorize"):
        agrees(lambda a, b: outer(a, b) * 2, a, b, kernels=1, target=target)


def test_a_composite_merges_equal_steps_casts_and_has_several_outputs():
    both = Composite.trace(lambda n, x: (scalar.add(n, x) * 2, n + x > 0), "i2", "f4")
    assert both.operations() == ["cast", "add", "multiply", "greater"]
    assert both == Composite.trace(lambda n, x: ((n + x) * 2, n + x > 0), "i2", "f4")
    n, x = values(9, dtype="i2"), values(9, dtype="f4")
    same(agrees(lambda n, x: both(n, x), n, x, kernels=1)(n, x), ((n + x) * 2, n + x > 0))


def test_misuse_of_a_composite():
    with pytest.raises(TypeError, match="2 operands"):
        norm(values(3))
    with pytest.raises(TypeError, match="where"):
        Composite.trace(lambda x: x if x > 0 else -x, "f4")
    with pytest.raises(TypeError, match="datetime"):
        Composite.trace(lambda x: x, "M8[s]")


@pytest.mark.parametrize("function", [np.nan_to_num, np.sinc, np.real, lambda x: np.isclose(x, 1)])
def test_a_composite_names_a_function_that_it_cannot_hold(function):
    with pytest.raises(TypeError, match=r"cannot hold this step: \w+ is fused only inside"):
        Composite.trace(function, "f4")


@pytest.mark.breaks("no values")
@pytest.mark.parametrize("strict", [False, True])
def test_a_composite_holds_the_steps_of_a_fused_function(strict):
    double, x = fuseops.fuse(lambda x: x + x, strict=strict), values(5, dtype="f4")
    assert Composite.trace(lambda x: double(x) * x, "f4") == Composite.trace(lambda x: (x + x) * x, "f4")
    same(double(x), x + x)
    assert double.stats().traced == 1


def test_a_composite_holds_a_ufunc_of_scipy():
    special = pytest.importorskip("scipy.special")
    same(Composite.trace(special.erf, "f8")(values(5)), special.erf(values(5)), rtol=1e-14)


def test_as_ufunc():
    gain = 2.0
    function = lambda a, b, shift=1: np.maximum(a * gain, b) + shift
    ufunc = fuseops.fuse(function).as_ufunc()
    assert isinstance(ufunc, np.ufunc) and ufunc.types == ["ff->f", "dd->d"]
    a = values(5, 7, dtype="f4")
    same(ufunc(a, a[0]), function(a, a[0]))
    same(ufunc.outer(N := np.arange(3), N), function(N[:, None], N))
    same(ufunc.accumulate(np.array([1.0, 0.0, 9.0])), np.array([1.0, 3.0, 10.0]))
    gain = 3.0
    assert ufunc(1.0, 0.0) == 3


def test_a_ufunc_with_broadcast_and_strided_operands_and_as_a_fold():
    ufunc, m = fuseops.fuse(lambda a, b: a - b).as_ufunc(), values(1100, 70).round(1) * 10 // 1
    for a, b in [(m[:, 0], 2.0), (3.0, m[::-1, 1]), (m.T, m[:, 2]), (m, m[:, :1])]:
        same(ufunc(a, b), a - b)
    for axis in (0, 1):
        same(ufunc.reduce(m[:, ::2], axis), np.subtract.reduce(m[:, ::2], axis))
        same(ufunc.accumulate(m[:, ::2], axis), np.subtract.accumulate(m[:, ::2], axis))


@pytest.mark.parametrize("share", [0.5, 0.9999])
def test_as_ufunc_takes_a_mask(share):
    ufunc, x = fuseops.fuse(lambda a, b: a - b).as_ufunc(), values(200_001)
    mask = np.random.default_rng(0).random(100_000) < share
    got, want = x.copy(), x.copy()
    for function, y in ((ufunc, got), (np.subtract, want)):
        function(y[:-1:2], y[:100_000], out=y[1::2], where=mask)
    same(got, want)


def test_as_ufunc_with_other_dtypes():
    ufunc = fuseops.fuse(lambda a, b: (a + b) // 2 > 9).as_ufunc(["i8", "u1", ("f4", "?")])
    a = np.array([200, 130], "u1")
    same(ufunc(a, a), (a + a) // 2 > 9)
    assert len(ufunc.types) == 3


def test_a_ufunc_does_not_warn_about_lanes_that_it_discards():
    ufunc = fuseops.fuse(lambda x: np.where(x > 0, np.log(x), np.tanh(x))).as_ufunc()
    with warnings.catch_warnings(action="error"):
        assert np.isfinite(ufunc(np.linspace(-200, 200, 101))).all()


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: (x, x + 1), "one array"),
        (lambda x: x[::-1] + x, "elementwise"),
        (lambda x: x / len(x), "elementwise"),
        (lambda x: x * [1, 2], "elementwise"),
        (lambda x: x - x.mean(), "elementwise"),
        (lambda x: np.sort(x, kind="heapsort"), "sort"),
    ],
)
def test_as_ufunc_refuses_what_is_not_elementwise(function, words):
    with pytest.raises(fuseops.FusionError, match=words):
        fuseops.fuse(function).as_ufunc()


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_scipys_ufuncs_fuse(dtype):
    special = pytest.importorskip("scipy.special")
    ufuncs = [getattr(special, name) for name in ENTRIES]
    x = np.linspace(-2.7, 2.7, 83).astype(dtype)
    every = lambda x, k: [ufunc(*(x, k)[: ufunc.nin]) * special.erf(k) for ufunc in ufuncs]
    agrees(every, x, 0.5, rtol=2e-5, atol=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_ufunc_with_rare_cases_and_inner_loops_agrees_with_the_nest(dtype):
    """Whole vectors go through the formula's vector variant, and the last few elements through its scalar form."""
    function = lambda x, n, flag: np.where(flag, np.sin(x) + x % 3, np.gcd(n, 360) * x**x) > 0.5 * np.tan(x)
    x = values(1003, dtype=dtype)
    x[::17] *= 1e20
    operands, fused = (x, np.arange(1003, dtype="i2"), np.arange(1003) % 3 == 0), fuseops.fuse(function, strict=True)
    same(fused.as_ufunc([(dtype, "i2", "?")])(*operands), fused(*operands))


def test_a_ufunc_shares_long_runs_among_threads_unless_they_overlap():
    def function(a, b):
        return a * 3 - b

    ufunc, x = fuseops.fuse(function).as_ufunc(), values(1_000_003)
    for a, b in ((x, x[::-1]), (x[::2], 2.5), (x[1:], x[:-1])):
        same(ufunc(a, b), function(a, b))
    for source, target in ((np.s_[:], np.s_[:]), (np.s_[1:], np.s_[:-1]), (np.s_[:-1], np.s_[1:]), np.s_[:, ::-1]):
        mine, theirs = x.copy(), x.copy()
        ufunc(mine[source], 1.0, out=mine[target])
        theirs[target] = function(x[source], 1.0)
        same(mine, theirs)
    difference = fuseops.fuse(lambda a, b: a - b).as_ufunc()
    same((difference.reduce(x), difference.accumulate(x)), (np.subtract.reduce(x), np.subtract.accumulate(x)))

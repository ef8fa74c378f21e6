"""Which calls get a hand-written kernel, and that those give what their formulas do."""

import os

import numpy as np
import pytest
import scipy.special
from support import run_python, same, values

import fuseops
from fuseops import nn
from fuseops.cpu.schedule import tuning

LONG = 9001
"""Columns in a row that is a band by itself, and several pieces of the online pass."""


def targets(fused, *args, **kwargs):
    return {kernel.target for kernel in fused.explain(*args, **kwargs).kernels}


@np.errstate(all="ignore")
def check(fused, *args, formula=None, is_handwritten=True):
    """The trace and the replay give NumPy's values for the formula."""
    want, tolerance = (formula or fused.__wrapped__)(*args), 30 * np.finfo(args[0].dtype).eps
    for _ in range(2):
        same(fused(*args), want, tolerance, tolerance / 20)
    assert ("numba" in targets(fused, *args)) == is_handwritten


def awkward(columns, dtype):
    """Logits with masked classes and rows, NaN and infinities, and their labels."""
    x = 3 * values(11, columns, dtype=dtype)
    x[0], x[1, -2], x[2, -2], x[3, :-1], x[4, ::2], x[5, [0, -1]] = -np.inf, np.nan, np.inf, -np.inf, -np.inf, np.inf
    x[6, [0, -1]] = np.inf, np.nan
    return x, np.linspace(0, columns - 1, len(x)).astype(int)


def gradient(x, labels, ignore_index=-1, reduction="mean"):
    counted = labels != ignore_index
    dloss = (counted / (counted.sum() if reduction == "mean" else 1)).astype(x.dtype)
    return nn.softmax_nll_backward.__wrapped__(dloss, nn.softmax.__wrapped__(x), labels * counted)


@pytest.mark.parametrize("columns", [100, LONG])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_each_operation(columns, dtype):
    x, labels = awkward(columns, dtype)
    p = nn.softmax(x)
    check(nn.softmax, x)
    check(nn.softmax_nll, x, labels, *[x[-1]] * (dtype == "f4"))
    check(nn.softmax_cross_entropy, x, labels, x[-1] if dtype == "f8" else None, -1, "none")
    check(nn.softmax_backward, values(*x.shape, dtype=dtype), p, is_handwritten=columns == LONG)
    check(nn.softmax_nll_backward, x[:, 1].copy(), p, labels)


@pytest.mark.parametrize("columns", [100, LONG])
def test_the_logarithms_and_scipys_functions(columns):
    x, _ = awkward(columns, "f4")
    check(nn.log_softmax, x)
    check(fuseops.fuse(lambda x: scipy.special.softmax(x, axis=1), strict=True), x)
    check(fuseops.fuse(lambda x: scipy.special.log_softmax(x, axis=1), strict=True), x)


@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("ignore_index", [None, -100])
def test_the_loss_and_its_gradient_come_from_one_kernel(reduction, ignore_index):
    x, labels = values(9, 300, dtype="f4"), np.arange(9)
    if ignore_index:
        x[2], labels[2] = np.nan, ignore_index
    both = fuseops.value_and_grad(nn.softmax_cross_entropy)
    args = x, labels, None, -1, reduction, ignore_index
    want = nn.softmax_cross_entropy.__wrapped__(*args), gradient(x, labels, ignore_index, reduction)
    check(both, *args, formula=lambda *args: want)
    (kernel,) = [kernel for kernel in both.explain(*args).kernels if "exp" in kernel.operations]
    assert kernel.target == "numba" and "cross_entropy_gradient(" in kernel.source


def test_a_second_derivative():
    x, labels, v = values(5, 100), np.arange(5), values(5, 100, seed=1)
    slope = fuseops.grad(nn.softmax_cross_entropy)
    curvature = fuseops.grad(lambda x: (slope(x, labels) * v).sum())(x)
    same(curvature, (gradient(x + 1e-5 * v, labels) - gradient(x - 1e-5 * v, labels)) / 2e-5, 1e-6, 1e-10)


@pytest.mark.parametrize("label", [-1, 100, 2**32 + 1, -(2**62)])
def test_a_bad_label_raises_and_writes_nothing(label):
    x, labels, out = values(6, 100, dtype="f4"), np.arange(6), np.full((6, 100), 7, "f4")
    calls = (
        lambda: nn.softmax_cross_entropy(x, labels),
        lambda: fuseops.grad(nn.softmax_cross_entropy)(x, labels),
        lambda: nn.softmax_nll_backward(x[:, 0], x, labels, out=out),
    )
    for call in calls:
        labels[4] = 4
        call()
        labels[4], out[:] = label, 7
        with pytest.raises(IndexError, match=rf"label {label}, at \[4\]"):
            call()
        assert (out == 7).all()


@pytest.mark.breaks("NumPy copies the result to out=")
@pytest.mark.parametrize("columns", [101, LONG])
def test_out_may_be_another_array_or_the_input_or_overlap_it(columns):
    x, _ = awkward(columns, "f4")
    want, wide, own = nn.softmax(x), np.full((len(x), columns + 3), 7, "f4"), x.copy()
    for source, out in ((x, wide[:, 1:-2]), (own, own)):
        assert targets(nn.softmax, source, out=out) == {"numba"}
        assert nn.softmax(source, out=out) is out
        same(out, want)
    assert (wide[:, [0, -2, -1]] == 7).all()
    wide[:, :-3] = x
    same(nn.softmax(wide[:, :-3], out=wide[:, 3:]), want, 1e-6)


def test_a_gradient_may_overwrite_its_logits():
    x, labels = awkward(LONG, "f4")

    @fuseops.fuse(strict=True)
    def step(x):
        loss, backward = fuseops.vjp(lambda x: nn.softmax_cross_entropy(x, labels, reduction="none"), x)
        x[...] = backward(np.ones(len(x), x.dtype))[0]
        return loss

    own = x.copy()
    with np.errstate(all="ignore"):
        want = nn.softmax_cross_entropy.__wrapped__(x, labels, reduction="none"), gradient(x, labels, -1, "sum")
    same((step(own), own), want, 1e-5, 1e-7)
    assert "numba" in targets(step, x.copy())


def test_a_large_result_is_streamed_even_to_unaligned_memory(threads):
    x = np.tile(values(2, 50_257, dtype="f4"), (tuning.STREAM_BYTES // (8 * 50_257) + 1, 1))
    want = np.tile(nn.softmax(x[:4]), (len(x), 1))[: len(x)]
    out = np.empty(x.nbytes + 1, "u1")[1:].view("f4").reshape(x.shape)
    assert targets(nn.softmax, x) == targets(nn.softmax, x, out=out) == {"numba"}
    assert (nn.softmax(x, out=out) == want).all()
    threads(1)
    assert (nn.softmax(x) == want).all()


def test_sizes_dtypes_and_layouts_change_between_calls():
    x = values(6, 8, 260, dtype="f4")
    served = [x, x[0], values(2050, dtype="f4"), x[:, :1], x[::2, 1:, 3:], x[::-1, 0], x.astype("f8")]
    served += [np.broadcast_to(x[0, 0], (5, 260)), values(500, 40, dtype="f4"), x[..., :100].copy()]
    others = [x[..., ::2], x[..., ::-1], np.asfortranarray(x), x.astype(">f4"), x[..., :10], x[..., :40]]
    others += [x[0, 0], x[0, :3], x.astype("f2"), values(1, 300_000, dtype="f4")]
    for each in (*served, *others, *served):
        is_handwritten = any(each is one for one in served)
        labels = np.arange(each[..., 0].size, dtype=">u2").reshape(each.shape[:-1]) % 10
        check(nn.softmax, each, is_handwritten=is_handwritten)
        check(nn.softmax_cross_entropy, each, labels, is_handwritten=is_handwritten)
    check(nn.softmax, x.swapaxes(0, 1))
    before = fuseops.cache_info().compiled
    check(nn.softmax, values(7, 3333, dtype="f4"))
    assert fuseops.cache_info().compiled == before


def test_a_neighbour_that_fuses_keeps_the_formula():
    x = values(8, 200, dtype="f4")
    for function in (
        lambda x: nn.softmax(x * 2),
        lambda x: nn.softmax(x) * x,
        lambda x: (nn.softmax(x), x.min(1)),
        lambda x: (nn.softmax(x), x.max(1, keepdims=True)),
        lambda x: nn.softmax(x + x[:, :1]),
    ):
        check(fuseops.fuse(function, strict=True), x, is_handwritten=False)
    check(fuseops.fuse(lambda x: nn.softmax(x @ x.T[:, :1] @ x[:1] / 99 @ np.eye(200, dtype="f4")), strict=True), x)


@pytest.mark.parametrize("columns", [100, LONG])
def test_what_shares_the_losss_reductions_gets_their_values(columns):
    def both(x, labels):
        top = x.max(1, keepdims=True)
        return nn.softmax_cross_entropy(x, labels, reduction="none"), top, np.exp(x - top).sum(1, keepdims=True)

    check(fuseops.fuse(both, strict=True), *awkward(columns, "f4"))


def test_in_the_step_of_a_scan():
    def chain(x):
        return fuseops.scan(lambda p, row: (nn.softmax(p + row), row[0, 0]), x[0], x)

    x = values(5, 4, 128, dtype="f4")
    check(fuseops.fuse(chain, strict=True), x)


def test_the_cuda_target_runs_the_same_formulas_in_its_row_kernels(cuda_runtime):
    x, labels = awkward(100, "f4")
    fused = fuseops.fuse(lambda x, labels: nn.softmax_nll(x, labels), strict=True, target="cuda")
    check(fused, x, labels, is_handwritten=False)
    assert targets(fused, x, labels) == {"cuda"}


def test_a_kernel_compiles_with_numbas_jit_disabled_and_a_warm_start_does_not_import_numba():
    code = """
        import sys, numpy as np
        from fuseops import nn
        print(nn.softmax(np.ones((64, 128), "f4"))[0, 0], "numba" in sys.modules)
    """
    cold, warm = (run_python(code, os.environ | {"NUMBA_DISABLE_JIT": "1"}).split() for _ in range(2))
    assert (cold, warm) == (["0.0078125", "True"], ["0.0078125", "False"])

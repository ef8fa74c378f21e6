"""`fuseops.nn` against formulas in extended precision."""

import mpmath
import numpy as np
import pytest
from support import launches, peak_bytes, same, values

import fuseops
from fuseops import nn

SHAPES = [(1, 1), (7, 2), (3001, 3), (3001, 10), (200, 33), (33, 1000), (5, 50_257), (1, 400_000)]
inf, nan = np.inf, np.nan


def log_probabilities(z, axis=-1):
    z = z.astype(np.longdouble)
    z = z - z.max(axis, keepdims=True)
    return z - np.log(np.exp(z).sum(axis, keepdims=True))


def close(got, want, dtype, steps=24, atol=0):
    eps = np.finfo(dtype).eps
    same(np.asarray(got), np.asarray(want).astype(dtype), rtol=steps * eps, atol=atol * eps)


def problem(shape, dtype):
    labels = np.random.default_rng(5).integers(0, shape[-1], shape[:-1])
    return 3 * values(*shape, dtype=dtype), values(shape[-1], dtype=dtype, seed=1), labels


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_the_softmax_family(shape, dtype):
    x, bias, labels = problem(shape, dtype)
    log_p, rows, dy = log_probabilities(x + bias), np.arange(len(x)), values(*shape, dtype=dtype, seed=2)
    nll, probs, best = fuseops.fuse(nn.softmax_nll, strict=True)(x, labels, bias)
    close(probs, np.exp(log_p), dtype)
    close(nll, -log_p[rows, labels], dtype, atol=4)
    same(best, (x + bias).argmax(1))
    close(nn.softmax(x, bias=bias), np.exp(log_p), dtype)
    close(nn.log_softmax(x, bias=bias), log_p, dtype, atol=4)
    close(nn.logsumexp(x, 1), (x - log_probabilities(x))[:, 0], dtype, atol=4)
    close(nn.softmax_cross_entropy(x, labels, bias), -log_p[rows, labels].mean(), dtype, atol=4)
    p = probs.astype(np.longdouble)
    close(nn.softmax_backward(dy, probs), p * (dy - (dy * p).sum(1, keepdims=True)), dtype, atol=4)
    close(
        nn.softmax_nll_backward(dy[:, 0], probs, labels),
        dy[:, :1] * (p - (labels[:, None] == np.arange(shape[1]))),
        dtype,
    )


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("shape", [(5, 6, 7), (300, 40, 9), (9000, 2, 70)], ids=str)
def test_any_axis_and_layout(shape, axis):
    x, bias = values(*shape, dtype="f4"), values(shape[axis], dtype="f4", seed=1)
    log_p = log_probabilities(x + np.expand_dims(bias, [a for a in range(3) if a != axis % 3]), axis)
    labels = np.random.default_rng(0).integers(0, shape[axis], np.delete(shape, axis))
    loss = -np.take_along_axis(log_p, np.expand_dims(labels, axis), axis).squeeze(axis)
    for laid in (x, np.asfortranarray(x), np.repeat(x, 2, 2)[..., ::2], x.astype(">f4")):
        close(nn.softmax(laid, axis, bias), np.exp(log_p), "f4")
        close(nn.softmax_cross_entropy(laid, labels, bias, axis, "none"), loss, "f4", atol=4)


def test_each_is_one_kernel_and_fuses_with_its_neighbours():
    x, bias, labels = problem((40, 100), "f4")
    for function in [
        lambda: nn.softmax(np.tanh(x) * 2, bias=bias) * 3,
        lambda: nn.log_softmax(x, 0),
        lambda: nn.logsumexp(x * 2, -1, True),
        lambda: nn.softmax_backward(x, nn.softmax(x)),
        lambda: nn.gelu(nn.layer_norm(x, bias, bias)),
        lambda: nn.rms_norm(x + 1, bias),
        lambda: nn.binary_cross_entropy_with_logits(x, x > 0).mean(),
    ]:
        fused = fuseops.fuse(function, strict=True)
        same(fused(), function(), rtol=1e-5, atol=1e-6)
        assert launches(fused.explain()) == 1 and fused.explain().not_replayed is None
    for function, kernels in [
        (lambda: nn.softmax_nll(x, labels, bias), 1),
        (lambda: nn.softmax_nll(x.T, np.zeros(100, int)), 1),
        (lambda: nn.softmax_nll_backward(x[:, 0], x, labels), 2),
        (lambda: nn.softmax_cross_entropy(x, labels), 2),
        (lambda: (nn.softmax_cross_entropy(x, labels), nn.softmax(x)), 2),
    ]:
        assert launches(fuseops.fuse(function).explain()) == kernels


def test_cross_entropy_stores_no_probabilities():
    x, _, labels = problem((2000, 500), "f4")
    nn.softmax_cross_entropy(x, labels)
    assert peak_bytes(nn.softmax_cross_entropy, x, labels) < x.nbytes / 50


def test_out():
    x, _, labels = problem((30, 20), "f4")
    outs = np.empty(30, "f4"), np.empty_like(x), np.empty(30, np.intp)
    for _ in range(2):
        same(nn.softmax_nll(x, labels, out=outs), nn.softmax_nll(x, labels))
    assert nn.softmax(x, out=x) is x
    same(x, outs[1])


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u4", "i8", "u8"])
def test_reductions_and_ignored_rows_with_labels_of_any_width(dtype):
    x, labels = values(4, 3, 300), np.random.default_rng(0).integers(0, 5, (4, 3)).astype(dtype)
    loss = -np.take_along_axis(log_probabilities(x), labels[..., None].astype(int), -1)[..., 0]
    for ignored in (None, -100, 2):
        kept = labels != ignored
        total = loss[kept].sum()
        wanted = {"none": loss * kept, "sum": total, "mean": total / kept.sum(), "batchmean": total / 4}
        for reduction, want in wanted.items():
            close(nn.softmax_cross_entropy(x, labels, reduction=reduction, ignore_index=ignored), want, "f8")


def test_an_ignored_row_may_have_any_label_and_any_logits():
    x = np.array([[0.0, 0.0], [-inf, -inf]])
    assert nn.softmax_cross_entropy(x, np.array([1, -100]), ignore_index=-100) == np.log(2)
    assert np.isnan(nn.softmax_cross_entropy(x, np.array([7, 7]), ignore_index=7))


def test_probabilities_as_labels():
    x, p = values(6, 9), np.abs(values(6, 9, seed=1))
    x[0, 0], p[0, 0] = -inf, 0
    loss = -np.where(p > 0, p * np.maximum(log_probabilities(x), -1e9), 0).sum(1)
    close(nn.softmax_cross_entropy(x, p, reduction="none"), loss, "f8")
    close(nn.softmax_cross_entropy(x.T, p.T, axis=0), loss.mean(), "f8")


@pytest.mark.parametrize("columns", [3, 500])
def test_masks_and_saturation(columns):
    x = np.full((20, columns), -inf, "f4")
    x[0, -2:], x[1, :2], x[2, 0], x[3, 0] = 0, (3e38, -3e38), nan, inf
    same(nn.softmax(x)[:2].sum(1), np.ones(2, "f4"))
    assert np.isnan(nn.softmax(x)[2:]).all()
    same(nn.logsumexp(x, 1)[:5], np.array([np.log(2), 3e38, nan, inf, -inf], "f4"), rtol=1e-6)
    same(nn.softmax_nll(x, np.zeros(20, int))[0][:2], np.array([inf, 0], "f4"))


def test_logsumexp_over_any_axes():
    x = values(4, 5, 6)
    for axis in (None, (0, 2), 1):
        for keepdims in (False, True):
            same(nn.logsumexp(x, axis, keepdims), np.log(np.exp(x).sum(axis, keepdims=keepdims)), rtol=1e-14)
    same(nn.logsumexp(np.ones((2, 0)), 1), np.full(2, -inf))


def test_lists_integers_float16_and_empty_batches():
    same(nn.softmax([0, 0]), np.full(2, 0.5))
    same(nn.softmax(np.zeros((3, 4), "f2")), np.full((3, 4), 0.25, "f2"))
    same(nn.softmax(np.ones((0, 4), "f4")), np.ones((0, 4), "f4"))
    same(nn.softmax_cross_entropy([1.0, 1.0], 1), np.log(2))
    same(nn.sigmoid(0.0), np.float64(0.5))


@pytest.mark.parametrize("label", [3, -1, 2**32, 2**32 + 1])
def test_a_label_out_of_range_is_named(label):
    x, good, bad = np.zeros((40, 3), "f4"), np.zeros(40, int), np.where(np.arange(40) == 17, label, 0)
    out, log = np.zeros(40, "f4"), []
    for call in [
        lambda labels: nn.softmax_nll(x, labels),
        lambda labels: nn.softmax_nll_backward(x[:, 0], x, labels),
        lambda labels: nn.softmax_cross_entropy(x, labels, reduction="none", out=out),
        fuseops.fuse(lambda labels: nn.softmax_cross_entropy(x * 2, labels), strict=True),
        fuseops.fuse(lambda labels: (log.insert(0, 1), nn.softmax_cross_entropy(x * 2, labels))),
    ]:
        call(good)
        out[:] = 0
        with pytest.raises(IndexError, match=rf"label {label}, at \[17\].* 3 classes"):
            call(bad)
        assert not out.any()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x, y: nn.softmax(x, bias=np.ones(4)), ValueError, r"bias must have shape \(3,\)"),
        (lambda x, y: nn.softmax(x, axis=2), ValueError, "axis 2"),
        (lambda x, y: nn.softmax(x[0, 0]), ValueError, "scalar"),
        (lambda x, y: nn.softmax(x * 1j), TypeError, "complex"),
        (lambda x, y: nn.softmax(np.ma.array(x)), TypeError, "mask"),
        (lambda x, y: nn.softmax_nll(x, y * 1.0), TypeError, "integers"),
        (lambda x, y: nn.softmax_nll(x, y[:1]), ValueError, "labels must have shape"),
        (lambda x, y: nn.softmax_cross_entropy(x, y * 1.0), TypeError, "probabilities"),
        (lambda x, y: nn.softmax_cross_entropy(x, y, reduction="avg"), ValueError, "avg"),
        (lambda x, y: nn.softmax_cross_entropy(x, x, ignore_index=1), ValueError, "ignore_index"),
        (lambda x, y: nn.softmax_backward(x[0], x), ValueError, "dy must"),
        (lambda x, y: nn.softmax_nll_backward(x, x, y), ValueError, "dnll must"),
        (lambda x, y: nn.gelu(x, "none"), TypeError, "True or False"),
        (lambda x, y: nn.softmax_cross_entropy(x, np.ma.array(y)), TypeError, "mask"),
        (lambda x, y: nn.layer_norm(x, np.ones(2)), ValueError, "weight must"),
    ],
)
def test_misuse(call, error, words):
    with pytest.raises(error, match=words):
        call(np.zeros((2, 3)), np.zeros(2, int))


def logistic(x):
    return 1 / (1 + mpmath.exp(-x))


ACTIVATIONS = {
    "sigmoid": (nn.sigmoid, logistic, (0, 1)),
    "softplus": (nn.softplus, lambda x: mpmath.log1p(mpmath.exp(x)), (0, inf)),
    "log_sigmoid": (nn.log_sigmoid, lambda x: -mpmath.log1p(mpmath.exp(-x)), (-inf, 0)),
    "relu": (nn.relu, lambda x: max(x, 0), (0, inf)),
    "leaky_relu": (lambda x: nn.leaky_relu(x, 0.25), lambda x: max(x, x / 4), (-inf, inf)),
    "silu": (nn.silu, lambda x: x * logistic(x), (0, inf)),
    "gelu": (nn.gelu, lambda x: x * mpmath.ncdf(x), (0, inf)),
    "bce with logits": (
        lambda z: nn.binary_cross_entropy_with_logits(z, 1),
        lambda z: mpmath.log1p(mpmath.exp(-z)),
        (inf, 0),
    ),
}


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_are_accurate_in_their_tails(name, dtype):
    function, exact, limits = ACTIVATIONS[name]
    reach = {"f4": 12, "f8": 36}[dtype] if name == "gelu" else {"f4": 80, "f8": 700}[dtype]
    x = np.concatenate([np.linspace(-reach, reach, 301), values(200) / 3]).astype(dtype)
    with mpmath.workdps(40):
        close(function(x), [float(exact(mpmath.mpf(float(each)))) for each in x], dtype, steps=8)
    np.testing.assert_array_equal(function(np.array([-inf, inf, nan], dtype)), [*limits, nan])


def test_approximate_gelu():
    x = np.linspace(-9, 9, 101)
    u = 2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)
    same(nn.gelu(x, approximate=True), x / (1 + np.exp(-u)), rtol=1e-13)


def test_binary_cross_entropies():
    z, t = values(50), np.linspace(0, 1, 50)
    p = 1 / (1 + np.exp(-z))
    want = -(t * np.log(p) + (1 - t) * np.log1p(-p))
    same((nn.binary_cross_entropy(p, t), nn.binary_cross_entropy_with_logits(z, t)), (want, want), rtol=1e-13)
    edge = nn.binary_cross_entropy(np.array([0, 1, 0, 1e-30], "f4"), np.array([0, 1, 1, 0]))
    same(edge, np.array([0, 0, inf, 1e-30], "f4"))


@pytest.mark.parametrize("axis", [0, -1])
def test_norms(axis):
    x = (values(70, 70) + 1000).astype("f4")
    weight, bias = values(70, dtype="f4", seed=1), values(70, dtype="f4", seed=2)
    w, b, exact = (weight[:, None], bias[:, None], x.astype("f8")) if axis == 0 else (weight, bias, x.astype("f8"))
    standard = (exact - exact.mean(axis, keepdims=True)) / np.sqrt(exact.var(axis, keepdims=True) + 1e-5)
    same(nn.layer_norm(x, weight, bias, axis), (standard * w + b).astype("f4"), atol=1e-3)
    close(nn.rms_norm(x, weight, axis), exact / np.sqrt((exact**2).mean(axis, keepdims=True) + 1e-6) * w, "f4")


def test_only_float_arrays_decide_the_dtype():
    x = np.full((2, 2), 0.5, "f4")
    for result in (
        nn.leaky_relu(x, np.float64(0.1)),
        nn.layer_norm(x, [1, 2], np.ones(2, "i8")),
        nn.softmax(x, 0, [0.5, 1]),
    ):
        assert result.dtype == np.float32
    assert nn.softmax(x.astype(">f2")).dtype == np.float16
    assert nn.binary_cross_entropy(x.astype("f2"), x).dtype == np.float32
    assert nn.softmax_nll_backward(x[0], x.T, [0, 1]).flags.f_contiguous


def test_errstate_raise_does_not_trip_on_discarded_values():
    with np.errstate(all="raise"):
        same(nn.softmax(np.array([0.0, -1000, -inf])), np.array([1.0, 0, 0]))

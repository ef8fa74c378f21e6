"""What `grad` and `vjp` take and give, their answers at awkward points, and that no gradient is lost in silence."""

import collections
import math
import pickle

import numpy as np
import pytest
from support import LARGE, launches, peak_bytes, same, values

import fuseops
from fuseops import FusionError, grad, nn, scalar, value_and_grad, vjp

Pair = collections.namedtuple("Pair", "a b")


def test_trees_dtypes_and_memory_order(traces):
    def f(p, x, scale=1):
        return scale * ((p["w"][0] * x).sum() * p["pair"].a + p["pair"].b ** 2)

    gradient = grad(f)
    for scale in (1, 2, 3):
        p = {"w": [values(4, 3, dtype="f4").T, np.ones(2, "f2")], "pair": Pair(2.0, np.float32(3)), "none": None}
        got = gradient(p, np.ones(4), scale=scale)
        total = np.float64(p["w"][0].sum(dtype=float) * scale)
        want = {"w": [np.full((3, 4), 2 * scale, "f4"), np.zeros(2, "f2")], "pair": Pair(total, np.float32(6 * scale))}
        same(got, want | {"none": None}, rtol=1e-6)
        assert got["w"][0].flags.f_contiguous
    assert len(traces) == 1


def test_the_same_array_in_two_places_and_writes_to_it():
    def f(a, b):
        a *= 3
        return (a * b * b).sum()

    x = values(5)
    same(grad(f, (0, -1))(x, x), (3 * x * x, 6 * x * x), rtol=1e-15)
    same(x, values(5))


def test_nesting_keeps_the_levels_apart():
    assert grad(lambda x: x * grad(lambda y: x + y)(x))(5.0) == 1
    assert grad(lambda x: grad(lambda y: x * y * y)(x))(5.0) == 20
    assert grad(grad(grad(lambda x: x**4)))(2.0) == 48
    assert fuseops.fuse(lambda x: grad(np.log)(nn.sigmoid(x)))(np.float64(0)) == 2


def test_a_step_inside_fuse_updates_in_place_and_replays(traces):
    loss = value_and_grad(lambda w, x: np.mean(np.tanh(x @ w) ** 2))

    @fuseops.fuse(strict=True)
    def step(w, x):
        value, gradient = loss(w, x)
        w -= 0.5 * gradient
        return value

    w, x = values(4, 2), values(9, 4)
    want = w - 0.5 * loss(w, x)[1]
    traces.clear()
    first = step(w, x)
    same(w, want, rtol=1e-14)
    assert step(w, x) < first and len(traces) == 1


def test_captured_state_is_never_stale():
    state = {"k": 2.0, "c": np.ones(3)}
    gradient = grad(lambda x: (state["k"] * state["c"] * x).sum())
    gradient(np.ones(3))
    state["k"], state["c"][1] = 5.0, 7
    same(gradient(np.ones(3)), np.array([5.0, 35, 5]))


@pytest.mark.parametrize(
    ("function", "x", "want"),
    [
        (lambda x: np.maximum(x, 0) + np.minimum(x, 0) * 4, [0], [2.5]),
        (np.max, [1, 3, 3], [0, 0.5, 0.5]),
        (lambda x: np.clip(x, 0, 1), [-1, 0, 0.5, 1], [0, 0.5, 1, 0.5]),
        (abs, [0], [0]),
        (lambda x: x**2.5 + x**0 + x**1, [0], [1]),
        (lambda x: 0.0**x, [2], [0]),
        (np.linalg.norm, [0, 0], [0, 0]),
        (lambda x: np.hypot(x, 0) + np.arctan2(x, x), [0], [0]),
        (np.sqrt, [0], [np.inf]),
        (np.prod, [2, 0, 3], [0, 6, 0]),
        (np.prod, [np.inf, 2, 3], [6, np.inf, np.inf]),
        (lambda x: np.sqrt(nn.softmax(x)), [0, -np.inf], [0, 0]),
        (lambda x: x.reshape(2, 1)[x.argmax()], [1, 2], [0, 1]),
        (lambda x: np.where(x > 0, np.sqrt(x) / x, 1), [-1, 0, 1], [0, 0, -0.5]),
        (lambda x: np.nansum(x * x) + np.nanmax(x), [np.nan, 1], [0, 3]),
        (lambda x: 1 / (1 + np.exp(-x)), [-800, 800], [0, 0]),
        (lambda x: np.logaddexp(x, -np.inf), [1, -np.inf], [1, 0.5]),
        (lambda x: nn.softmax_cross_entropy(x[None], np.array([0])), [0, -np.inf, 0], [-0.5, 0, 0.5]),
        (lambda x: np.floor(x) + x.astype(int) + x.argmax(), [1.5], [0]),
    ],
)
@pytest.mark.breaks
def test_awkward_points(function, x, want):
    got = grad(lambda x: np.sum(function(x)))(np.array(x, float))
    np.testing.assert_allclose(got, want, rtol=1e-15)


def test_second_derivatives_at_awkward_points():
    assert grad(grad(lambda x: np.where(x > 0, x * np.log(x), x * x)))(-1.0) == 2
    assert grad(grad(nn.softplus))(0.0) == 0.25


@pytest.mark.breaks
def test_branches_and_loops_on_values_are_followed():
    def root(a):
        x = a.copy()
        while abs(x * x - a).max() > 1e-12:
            x += a / x
            x *= 0.5
        return x.sum() if x[0] > 1 else -x.sum()

    gradient = grad(root)
    for a, sign in (([4.0, 9], 1), ([0.25, 9], -1), ([4.0, 9], 1), ([1e6, 2], 1)):
        same(gradient(np.array(a)), sign * 0.5 / np.sqrt(a), rtol=1e-9)


@pytest.mark.breaks
def test_picked_elements_and_breaks_that_no_gradient_needs(capsys):
    def f(x):
        picked = x[x > np.quantile(x, 0.5, method="inverted_cdf")]
        print(f"{picked.sum():.1f}")
        return (picked * np.arange(len(picked))).sum() + x[np.lexsort([x])[:1]].sum()

    same(grad(f)(np.array([4.0, 1, 2, 3])), np.array([0.0, 1, 0, 1]))
    assert capsys.readouterr().out == "7.0\n"


@pytest.mark.breaks
def test_an_array_that_untraced_code_refills():
    def batches(buffer):
        for value in (2, 3, 4):
            buffer[...] = value
            yield buffer

    def f(x, loader):
        return sum((x * batch).sum() for batch in loader)

    same(grad(f)(np.ones(2), batches(np.empty(2))), np.full(2, 9.0))


def sorts_in_place(x):
    y = x * 2
    y.sort(kind="heapsort")
    return (y * y[0]).sum()


def writes_through_a_foreign_view(x):
    y = x * 2
    y.view()[0] = 5
    return y.sum()


BUFFER = np.zeros(3)
HALF = BUFFER[:2]


def through_a_view_of_a_buffer(x):
    BUFFER[:] = x * 2
    return HALF.sum()


def through_state_that_untraced_code_reads(x):
    BOX.content = x * 2
    return BOX @ 1 + x.sum()


class Box:
    def __matmul__(self, other):
        return eval("self.content.sum()")

    def put(self, x):
        exec("self.content = x * 2")


BOX = Box()


def through_an_object(x, box=BOX):
    box.put(x)
    return box.content.sum()


@pytest.mark.parametrize(
    ("function", "word"),
    [
        (lambda x: np.sort(x, kind="heapsort")[0] + x.sum(), "sort"),
        (lambda x: np.quantile(x, 0.5, method="inverted_cdf") * 2 + x.sum(), "quantile"),
        (lambda x: np.fft.fft(x.astype("f2")).real.sum(), "fft"),
        (lambda x: np.linalg.eigvals(np.diag(x)).sum().real, "eigvals"),
        (lambda x: x[0].item() * x.sum(), "item"),
        (lambda x: math.sin(x[0]) * x.sum(), "sin"),
        (lambda x: sum(x.tolist()) * x.sum(), "tolist"),
        (lambda x: np.vectorize(lambda v: v)(x).sum(), "gradient"),
        (sorts_in_place, "sort"),
        (lambda x: abs(np.exp(1j * x).max()), "complex128"),
        (lambda x: np.fill_diagonal(y := np.zeros((4, 4)), x * 0) or y.sum(), "fill_diagonal"),
        (lambda x: np.random.default_rng(0).shuffle(x) or x[0], "shuffle"),
        (lambda x: np.arange(x[0], 9).sum(), "arange"),
        (through_a_view_of_a_buffer, "overlaps"),
        (through_state_that_untraced_code_reads, "matmul"),
        (writes_through_a_foreign_view, "gradient"),
        (through_an_object, "Box.put"),
    ],
)
def test_a_gradient_is_never_lost_in_silence(function, word):
    with pytest.raises(FusionError, match=word):
        grad(function)(np.array([3.0, 1, 2]))


def test_users_ops():
    scaled = scalar.ScalarOp("scaled", lambda a, b: a * b, lambda a, b: a * b, derivatives=[lambda a, b: b, None])
    both = scalar.Composite.trace(lambda a, b: scaled(np.sin(a), 2.0) * b * a, "f8", "f8")
    assert grad(scaled)(2.0, 3.0) == 3 and grad(both, 1)(1.0, 5.0) == pytest.approx(2 * math.sin(1))
    with pytest.raises(FusionError, match="scaled has no derivative in operand 1"):
        grad(scaled, 1)(2.0, 3.0)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: grad(np.sin)(np.ones(2)), TypeError, r"float64\[2\]"),
        (lambda: grad(lambda x: (x, x))(1.0), TypeError, "tuple"),
        (lambda: grad(lambda x: x > 0)(1.0), TypeError, "bool"),
        (lambda: grad(lambda x: x * 2j)(1.0), TypeError, "complex128"),
        (lambda: grad(np.sin)(1), TypeError, "argument 0 has int"),
        (lambda: grad(np.sum)(np.arange(3)), TypeError, "int64"),
        (lambda: grad(np.sin, 1)(1.0), TypeError, "argnums"),
        (lambda: grad(np.add, (0, 0))(1.0, 1.0), ValueError, "twice"),
        (lambda: grad(lambda x: x[np.array([5])].sum())(np.ones(2)), IndexError, "out of bounds"),
        (lambda: grad(lambda x: np.linalg.solve(x, x[0]).sum())(np.ones((2, 2))), np.linalg.LinAlgError, "Singular"),
        (lambda: grad(lambda x: (x + np.ones(3)).sum())(np.ones(2)), ValueError, "broadcast"),
        (lambda: vjp(np.sin, np.ones(2))[1](np.ones(3)), ValueError, "shape"),
    ],
)
@pytest.mark.breaks
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.breaks("errstate")
def test_a_constant_function_and_errstate():
    same(grad(lambda x: 3.0)(np.ones(2)), np.zeros(2))
    with np.errstate(all="raise"):
        assert grad(np.exp)(0.0) == 1


def test_a_pullback_keeps_what_the_forward_pass_saw():
    x, rng = values(5), np.random.default_rng(1)
    (y, extra), pullback = vjp(lambda x, k: (x * rng.random(5) * k, {"sum": x.sum(), "n": x.argmax()}), x, 2.0)
    noise = y / x / 2
    x[:] = 0
    for scale in (1.0, 3.0):
        got = pullback((np.full(5, scale), {"sum": 1.0, "n": None}))
        same(got, (scale * 2 * noise + 1, scale * (values(5) * noise).sum()), rtol=1e-14)
    assert extra["n"] == values(5).argmax()


def test_vjp_inside_fuse_and_under_grad():
    def pulled(x):
        y, pullback = vjp(np.sin, x)
        return pullback(y)[0].sum()

    x = values(4)
    same(fuseops.fuse(pulled, strict=True)(x), (np.sin(x) * np.cos(x)).sum(), rtol=1e-14)
    same(grad(pulled)(x), np.cos(2 * x), rtol=1e-13)


def test_cross_entropy_and_its_gradient_read_the_logits_once():
    x, labels = values(600, 500, dtype="f4"), np.arange(600) % 500
    both = value_and_grad(nn.softmax_cross_entropy)
    both(x, labels)
    assert ["exp" in kernel.operations for kernel in both.explain(x, labels).kernels] == [True, False]
    assert peak_bytes(both, x, labels) < 1.1 * x.nbytes


def test_an_elementwise_loss_stores_nothing_but_its_gradient():
    both, x = value_and_grad(lambda x: np.sum(np.tanh(x) * np.exp(-x * x))), values(LARGE)
    both(x)
    assert launches(both.explain(x)) == 1 and peak_bytes(both, x) < 1.1 * x.nbytes


def test_filling_rows_in_a_loop_keeps_one_version():
    def f(x):
        out = np.zeros_like(x)
        for t in range(1, len(x)):
            out[t] = np.tanh(out[t - 1] + x[t])
        return (out * out).sum()

    gradient, x = grad(f), values(150, 2000)
    gradient(x)
    assert peak_bytes(gradient, x) < 24 * x.nbytes


def test_gathers_in_a_loop_share_one_gradient():
    table, picks = values(1000, 300), np.arange(120).reshape(30, 4)
    gradient = grad(lambda table: sum((table[rows] ** 2).sum() for rows in picks))
    same(gradient(table), np.where(np.arange(1000)[:, None] < 120, 2 * table, 0))
    assert peak_bytes(gradient, table) < 2.5 * table.nbytes
    assert grad(lambda x: x[np.zeros(3000, int)].astype(float).sum())(np.ones(1, "f2"))[0] == 3000


def test_constant_results_with_no_replay():
    x = values(4)
    same((vjp(np.floor, x)[1](x), fuseops.fuse(lambda x: print() or np.ones_like(x))(x)), ((np.zeros(4),), np.ones(4)))


def test_pickle():
    assert pickle.loads(pickle.dumps(value_and_grad(np.exp)))(0.0) == (1, 1)


def test_a_function_that_is_fused_inside_a_trace_joins_it(traces):
    def f(x):
        @fuseops.fuse(strict=True)
        def scaled(y):
            return y * x

        return fuseops.fuse(lambda y: y + x)(scaled(x), out=np.empty_like(x)).sum()

    x, gradient = values(5), fuseops.fuse(grad(f), strict=True)
    for _ in range(2):
        same(gradient(x), 2 * x + 1, rtol=1e-14)
    assert len(traces) == 1 and launches(fuseops.fuse(f, strict=True).explain(x)) == 1


def test_the_options_of_a_function_that_is_fused_inside_a_trace():
    def f(x, **options):
        return fuseops.fuse(lambda y: np.log(1 + np.exp(y)), **options)(x)

    fused, x = fuseops.fuse(f, strict=True), np.array([800.0])
    assert fused(x) == 800 and fused(x, stabilize=False) == np.inf
    with pytest.raises(ValueError, match="target must be"):
        fused(x, target="tpu")


@pytest.mark.breaks("j0")
def test_a_users_derivative_may_take_a_break():
    j0 = pytest.importorskip("scipy.special").j0
    op = scalar.ScalarOp("op", np.multiply, lambda a, b: a * b, 1, [lambda a, b: j0(a) + j0(b), None])
    x, c = np.linspace(1, 2, 6).reshape(2, 3), np.arange(3.0)
    gradient = grad(lambda x: op(np.sin(x), c).sum())
    for each in (x, x + 1):
        np.testing.assert_allclose(gradient(each), (j0(np.sin(each)) + j0(c)) * np.cos(each), 1e-12)

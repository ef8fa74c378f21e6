"""Scans, random numbers and layers on the CUDA target, against the CPU target."""

import numpy as np
import pytest
import test_scan as steps
from cuda_support import compile_program, draws, f4, labels, normalised, program_of
from device_support import download
from support import same, values
from test_cuda_tracing import arrays, has_routines, moved, on_device

import fuseops
from fuseops import FusionError, grad, nn, scan
from fuseops.cuda.runtime import transfers
from fuseops.cuda.schedule import tuning
from fuseops.fusion.kernel import Access
from fuseops.fusion.program import LoopStep, Program, Slot
from fuseops.graph.layout import Layout
from fuseops.passes import lower
from fuseops.proxies.structures import leaves

pytestmark = pytest.mark.usefixtures("cuda_runtime")


@pytest.fixture(autouse=True)
def library_products(monkeypatch):
    """Even the small products here are library calls, as a step's large ones are."""
    monkeypatch.setattr(lower, "MAX_PRODUCT_IN_LOOP", 0)


def like_the_cpu(function, *args, upload=None, tolerance=0):
    """A trace and the next call give the CPU's results, from NumPy's arrays or a library's. Gives the transfers."""
    want = arrays(fuseops.fuse(function, target="cpu", strict=True)(*moved(np.asarray, args)))
    fused = fuseops.fuse(function, target="cuda", strict=True)
    for _ in range(2):
        given = moved(upload or np.asarray, args)
        with transfers.logged() as log:
            got = fused(*given)
        same(download(on_device(got)) if upload else arrays(got), want, tolerance, tolerance)
    return [(each.to, each.nbytes) for each in log]


def collects_a_product(run, x, k):
    return run(lambda h, x: (np.tanh(y := h @ k / 9 + x), y @ k), x[:2], x, reverse=True)


def carries_a_product(run, x, k):
    return run(lambda h, x: (h @ k, x @ k), x[:2], np.stack([x, -x]), axis=1)


def scatters(run, x, k):
    def step(c, i):
        c = c * 0.5
        c[np.stack([i, i + 1])] = k[0, :2]
        return c, c

    return run(step, x[0], np.arange(len(x)) % 3, axis=-1)


def nested_products(run, x, k):
    return run(lambda h, x: run(lambda h, v: (np.tanh(h @ k + v), h @ k), h, x), x[0], x)


WITH_CALLS = [steps.recurrent_layer, steps.solves, collects_a_product, carries_a_product, scatters, nested_products]
PROGRAMS = list(dict.fromkeys(steps.PROGRAMS + WITH_CALLS))


def with_scan(program):
    return lambda x, k: program(scan, x, k)


def gradient_of(program):
    return grad(lambda x, k: sum(np.sum(part * part * 0.5) for part in leaves(program(scan, x, k))), (0, 1))


@pytest.mark.parametrize("program", PROGRAMS)
def test_steps(program):
    like_the_cpu(with_scan(program), values(11, 7), values(7, 7, seed=1) / 3, tolerance=1e-11)


@pytest.mark.parametrize("program", [steps.moving_average, steps.looks_up, steps.recurrent_layer])
def test_gradients(program):
    like_the_cpu(gradient_of(program), values(11, 7), values(7, 7, seed=1), tolerance=1e-11)


def test_a_small_product_is_part_of_the_steps_kernels(monkeypatch):
    monkeypatch.setattr(lower, "MAX_PRODUCT_IN_LOOP", 1000)
    args = values(11, 7), values(7, 7, seed=1)
    assert not like_the_cpu(with_scan(steps.recurrent_layer), *args, upload=fuseops.cuda.to_device, tolerance=1e-11)


def test_device_arrays(upload):
    args = values(11, 7), values(7, 7, seed=1) / 3
    functions = [with_scan(steps.a_counter_and_a_reduction), with_scan(steps.nested), gradient_of(steps.moving_average)]
    if has_routines(upload):
        functions += [*map(with_scan, (collects_a_product, nested_products)), gradient_of(steps.recurrent_layer)]
    else:
        with pytest.raises(FusionError, match="do not have a matrix product"):
            like_the_cpu(with_scan(steps.recurrent_layer), *args, upload=upload)
    for function in functions:
        assert not like_the_cpu(function, *args, upload=upload, tolerance=1e-11)


@pytest.mark.parametrize("dtype", ["?", "f4"])
def test_running_totals(dtype):
    x = values(19, 3, 32, dtype=dtype)
    like_the_cpu(lambda x: (np.cumsum(x, 0), x[..., :-1].cumprod(-1), np.maximum.accumulate(x.T, 1), x.cumsum()), x)


def launches_of(function, *args):
    return sum(each.source.count("threads:") for each in fuseops.fuse(function, target="cuda").explain(*args).kernels)


@pytest.fixture
def short_pieces(monkeypatch):
    """Then a few hundred rounds take four levels."""
    for name, value in (("SPLIT_ROUNDS", 9), ("PIECE_ROUNDS", 4), ("TOP_ROUNDS", 3)):
        monkeypatch.setattr(tuning, name, value)


@pytest.mark.parametrize("rounds", [9, 12, 13, 193, 256])
def test_a_long_total_in_pieces(short_pieces, rounds):
    """Sums of small integers are exact in any order."""
    function = lambda n, x: (n.cumsum(), x.cumsum(0), np.maximum.accumulate(x.T[::-1], 1))
    n, x = values(rounds, dtype="i1"), values(rounds, 3, dtype="i1").astype("f4")
    x[:2, 0], x[rounds // 2, 1], x[5, 2] = -0.0, np.nan, np.inf
    like_the_cpu(function, n, x)
    assert launches_of(lambda n: n.cumsum(), n) >= 5


def test_long_totals_of_other_kinds_and_their_gradients(short_pieces, upload):
    def function(n, z):
        weighted = lambda x: (x.cumsum() * n).sum()
        others = (n | 1).cumprod(), np.logical_xor.accumulate(n > 0), z.cumsum()
        return *others, grad(weighted)(z.real), fuseops.vmap(np.cumsum)(z.imag.reshape(2, -1))

    like_the_cpu(function, values(50, dtype="i1"), np.round(values(50, dtype="c16") * 9), upload=upload)
    assert launches_of(grad(lambda x: x.cumsum().sum()), f4(50)) >= 6


def test_a_long_sum_never_falls_and_is_nearer_the_truth_than_numpys():
    x = abs(f4(70_001)) ** 8 * (f4(70_001, seed=1) > 0)
    fused = fuseops.fuse(np.cumsum, target="cuda", strict=True)
    got, exact = fused(x), x.cumsum(dtype="f8")
    assert (np.diff(got) >= 0).all() and not np.diff(got)[x[1:] == 0].any()
    assert abs(got - exact).max() < abs(x.cumsum() - exact).max() / 4
    same(fused(np.r_[x[:1], x][1:]), got)  # at another alignment
    assert launches_of(np.cumsum, x) == 9


def test_loops_and_float_products_keep_their_order():
    x = f4(3000)
    like_the_cpu(lambda x: (scan(lambda c, x: (c + x, c), x[0], x), (1 + x / 99).cumprod()), x)


def test_short_and_empty_series_and_64_bit_indices(monkeypatch):
    for shape in ((1, 5), (0, 5), (5, 0), (8, 65)):
        like_the_cpu(lambda x: x.cumsum(0), f4(*shape))
    monkeypatch.setattr(tuning, "INDEX_LIMIT", 0)
    like_the_cpu(lambda x: x.cumsum(1), f4(3, 21, 5))


def test_gradients_of_products(upload):
    x = f4(9, 5)
    x[3, 2] = 0
    like_the_cpu(grad(lambda x: x.prod(0).sum() + x.cumprod(1).sum()), x, upload=upload, tolerance=1e-6)


def test_rounds_at_every_alignment_and_arrays_that_cross_once():
    x = f4(9, 301)
    assert like_the_cpu(normalised, x, 0.5) == [("device", x.nbytes), ("host", x[0].nbytes), ("host", x.nbytes)]


def test_a_step_whose_reduction_is_split():
    like_the_cpu(normalised, f4(3, 70_001), 0.5)


def test_only_a_rounds_operands_visit_the_host_for_a_product():
    x, k = values(11, 7), values(7, 7, seed=1) / 3
    log = like_the_cpu(with_scan(collects_a_product), x, k, tolerance=1e-11)
    assert [copy for copy in log if copy[1] > x[:2].nbytes] == [("device", x.nbytes), ("host", 2 * x.nbytes)]


def test_a_call_on_the_host_writes_into_a_moving_window():
    def step(column, picks):
        column[picks] = column[:2] * 2

    x, picks = values(5, 3), np.array([4, 1])
    body, (_, *others) = program_of(step, x.copy()[:, 0], picks)
    assert {body.steps[-1].target.slot} == body.written == {0}
    operands = tuple(Access(index, slot.dtype, slot.layout) for index, slot in enumerate(body.inputs))
    slots = Slot(x.dtype, Layout(x.shape, x.strides)), *body.inputs[1:]
    step(want := x.copy(), picks)
    loop = LoopStep(body, 3, operands, (x.itemsize, *[0] * len(others)))
    compile_program(Program(slots, (), 0, (loop,), 0, body.written))(x, *others)
    same(x, want)


def test_a_constant_operand_is_uploaded_once(cupy):
    function = lambda x: scan(lambda c, x: (c @ np.eye(7)[::-1].copy() + x, None), x[0], x)
    assert len(like_the_cpu(function, values(11, 7), upload=cupy.asarray)) <= 1


def test_a_round_that_fails():
    fused = fuseops.fuse(lambda x, i: scan(lambda c, i: (c + x[i], c), 0.0, i), target="cuda", strict=True)
    same(fused(np.ones(3), np.arange(3)), (np.float64(3), np.arange(3.0)))
    with pytest.raises(IndexError, match="index 3"):
        fused(np.ones(3), np.arange(1, 4))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_random_numbers_have_the_cpus_bits(dtype):
    like_the_cpu(draws, np.random.default_rng(1), values(99, 301, dtype=dtype))


def test_dropout_its_gradient_and_draws_in_a_scan(upload):
    def function(rng, x):
        walk = scan(lambda c, x: (c + nn.dropout(x, 0.5, rng), c), x[0], x)
        peaks = scan(lambda c, x: (c + nn.dropout(x, 0.5, rng).max(), c), x[0], x)
        return nn.dropout(x, 0.3, rng), grad(lambda x: (nn.dropout(x, 0.3, rng) * x).sum())(x), walk, peaks

    assert not like_the_cpu(function, np.random.default_rng(1), f4(9, 33), upload=upload)


BLOCKS = labels(4, 3).reshape(2, 2)
LAYERS = {
    "linear": (nn.linear, f4(2, 3, 5), f4(5, 4), f4(4)),
    "flatten": (lambda x: nn.flatten(x.mT, 1), f4(2, 3, 5)),
    "one_hot": (lambda x, y: x * nn.one_hot(y, 5, np.float32(2)), f4(6, 5), labels(6, 5)),
    "prepend_column": (nn.prepend_column, f4(3, 5), 1.5),
    "conv_transpose2d": (lambda *a: nn.conv_transpose2d(*a, stride=2), f4(2, 2, 3, 3), f4(2, 3, 2, 2), f4(3)),
    "block_sparse_dot": (
        lambda w, o, *rest: nn.block_sparse_dot(o, w, *rest),
        *(f4(3, 3, 4, 5), f4(2, 2, 5), f4(2, 2, 4), BLOCKS, BLOCKS[::-1].copy()),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_and_their_gradients(name, cupy):
    layer, *args = LAYERS[name]
    function = lambda *args: (layer(*args), grad(lambda *args: (layer(*args) ** 2).sum())(*args))
    for upload in (None, cupy.asarray):
        like_the_cpu(function, *args, upload=upload, tolerance=1e-4)

"""Fused functions on each library's device arrays, from the call to the result."""

import copy
import types

import numpy as np
import pytest
from cuda_support import CASES, axpy, f4, labels
from device_support import REAL_GPU, download
from support import same, values

import fuseops
from fuseops import nn
from fuseops.cuda.arrays import libraries
from fuseops.cuda.runtime import transfers
from fuseops.proxies import trees


def moved(upload, tree):
    return trees.substitute(copy.deepcopy(tree), None, other=lambda x: upload(x) if type(x) is np.ndarray else x)


def arrays(tree):
    return [np.asarray(x) for x in trees.walk(tree) if isinstance(x, np.ndarray | np.generic)]


def on_device(tree):
    return [x for x in trees.walk(tree) if libraries.library_of(x)]


def matches(upload, function, *args, strict=True, rtol=0, fused=None):
    """A trace and the next call give NumPy's results and writes, in the library's arrays. Gives its transfers."""
    fused = fused or fuseops.fuse(function, strict=strict)
    for _ in range(2):
        mine, theirs = moved(upload, args), copy.deepcopy(args)
        with transfers.logged() as log:
            got = fused(*mine)
        assert not arrays(got) and {type(x) for x in on_device(got)} <= {type(upload(f4(1)))}
        same(download(on_device((got, mine))), arrays((function(*theirs), theirs)), rtol, rtol)
    return [(each.to, each.nbytes) for each in log]


def has_routines(upload):
    return not isinstance(libraries.library_of(upload(f4(1))), libraries.Numba)


def step(p, g, state):
    state["m"] *= 0.9
    state["m"] += g
    p[1:] -= 0.1 * state["m"][1:]
    return p


def made_here(x):
    y = np.zeros(x.shape, x.dtype)
    y[:, 1:] = x[:, :-1] * [1, 2, 3] + np.arange(3)
    return y + np.eye(4), np.ones(3), np.array([1.5, 2.0])


FUSED = {
    "map": (lambda x, y, k: k * x + y, f4(5, 8), f4(8), 0.3),
    "scalars": (lambda x: (x.max(), x[1, 2] * 2, x - x.min()), f4(5, 8)),
    "views": (lambda x: ((x * 2).T[1:], x[::2, None, 3], x.reshape(-1)), f4(5, 8)),
    "writes": (step, f4(9), f4(9, seed=1), {"m": f4(9, seed=2)}),
    "made here": (made_here, f4(4, 4)),
    "only made here": (lambda x: np.full(x.shape, 2.0), f4(3)),
    "a list of arrays": (lambda xs: np.stack(xs) * 2, [f4(4), f4(4, seed=1)]),
    "a mask": (lambda x: np.where(x > 0, x, x[x < 0].sum()).astype("f2"), values(7, dtype="i4")),
    "no elements": (lambda x: x + 1, f4(0)),
}


@pytest.mark.parametrize("name", FUSED)
def test_a_call_is_replayed_with_no_transfer(upload, traces, name):
    assert matches(upload, *FUSED[name]) == [] and traces == ["trace_call"]


@pytest.mark.parametrize("name", CASES if REAL_GPU else ["transpose", "gather", "nll"])
def test_kernels_give_what_they_give_for_numpy_arrays(upload, name):
    function, args, _ = CASES[name]
    fused = fuseops.fuse(function, target="cuda", strict=True)
    same(download(on_device(fused(*moved(upload, args)))), arrays(fused(*args)))


@pytest.mark.skipif(not REAL_GPU, reason="only a GPU has streams")
@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_a_kernel_waits_its_turn_on_a_side_stream(request, library):
    module, fused = request.getfixturevalue(library), fuseops.fuse(lambda x: x[1:] * 2, strict=True)
    options, stream = {"device": "cuda"} if library == "torch" else {}, module.cuda.Stream
    for _ in range(3):
        with module.cuda.stream(stream()) if library == "torch" else stream(non_blocking=True):
            x = module.zeros(1 << 24, dtype=module.float32, **options)
            for _ in range(100):
                x += 1
            assert bool((fused(x) == 200).all())


def test_views_and_arguments_stay_what_they_are(upload):
    x = upload(f4(6))
    for _ in range(2):
        itself, tail = fuseops.fuse(lambda x: (x, x[2:]))(x)
        fuseops.fuse(lambda x: x.fill(7))(tail)
        assert itself is x and download(x).tolist() == [*f4(6)[:2], 7, 7, 7, 7]


def test_out(upload):
    fused, x = fuseops.fuse(axpy, strict=True), upload(f4(8))
    for out in (upload(np.zeros(8)), upload(np.zeros(8)), x):
        assert fused(x, x, out=out) is out
        same(download(out).astype("f4"), axpy(f4(8), f4(8)))
    with pytest.raises(ValueError, match="does not fit out="):
        fused(x, x, out=upload(f4(1)))


def test_captured_arrays_are_read_on_each_call(upload, traces):
    model = types.SimpleNamespace(w=upload(f4(4)))
    fused = fuseops.fuse(lambda k: np.array([k, 1, 2, 3], "f4") * model.w, strict=True)
    for k in range(3):
        model.w = upload(f4(4, seed=k))
        same(download(fused(k)), np.array([k, 1, 2, 3], "f4") * f4(4, seed=k))
    assert traces == ["trace_call"]


@pytest.mark.breaks
def test_a_result_is_stored_over_a_numpy_array(upload):
    def remember(x):
        state.last = x * 2

    state = types.SimpleNamespace(last=f4(4))
    fuseops.fuse(remember)(upload(f4(4)))
    same(download(state.last), f4(4) * 2)


@pytest.mark.parametrize("target", ["auto", "cuda"])
def test_replays_tell_kinds_of_array_apart(upload, traces, target):
    fused, x = fuseops.fuse(lambda held: (held[0].max(), held[0][1:]), target=target, strict=True), f4(6)
    for _ in range(2):
        same(fused([x]), (x.max(), x[1:]))
        same(download(fused([upload(x)])), (np.asarray(x.max()), x[1:]))
    assert len(traces) == 2


def test_nn(upload):
    x, y = f4(5, 40), labels(5, 40)
    assert matches(upload, nn.softmax, x, fused=nn.softmax, rtol=1e-5) == []
    assert matches(upload, nn.layer_norm, x, x[0], fused=nn.layer_norm, rtol=1e-5) == []
    checked = matches(upload, nn.softmax_cross_entropy, x, y, fused=nn.softmax_cross_entropy, rtol=1e-5)
    assert [to for to, _ in checked] == ["host"]


@pytest.mark.breaks
def test_gradients(upload):
    both = fuseops.value_and_grad(lambda p, x: (np.tanh(x * p["w"]) + p["b"]).mean())
    assert matches(upload, both, {"w": f4(8), "b": 0.5}, f4(3, 8), fused=both, rtol=1e-5) == []
    branching = fuseops.grad(lambda x: (x * x).sum() if x.max() > 0 else x.sum())
    matches(upload, branching, f4(8), fused=branching)

    x = upload(f4(8))
    value, pullback = fuseops.vjp(lambda x: (x * x).sum(), x)
    fuseops.fuse(lambda x: x.fill(0))(x)
    same(download((value, *pullback(1.0))), (np.asarray((f4(8) ** 2).sum()), 2 * f4(8)), rtol=1e-6)


@pytest.mark.breaks
def test_python_reads_only_the_value_that_it_needs(upload):
    function = lambda x: x * x.max().item() if x.sum() > 0 else -x
    assert matches(upload, function, abs(f4(99)), strict=False) == [("host", 1), ("host", 4)]


def sorted_in_between(x):
    x += 1
    return np.sort(x * 2)[1:] + x.cumsum()[1:], np.median(x) * 2, np.argsort(x, axis=0)


LIBRARY_WORK = {
    "matmul": (lambda a, b: np.tanh((a + 1) @ b.T), values(4, 3), values(2, 3)),
    "sorts": (sorted_in_between, values(9)),
    "inverse": (lambda a: np.linalg.inv(a * 2) + 1, values(3, 3)),
}


@pytest.mark.parametrize("name", LIBRARY_WORK)
@pytest.mark.breaks
def test_the_library_does_what_does_not_fuse(upload, name):
    function, *args = LIBRARY_WORK[name]
    if has_routines(upload):
        assert matches(upload, function, *args, strict=False, rtol=1e-9) == []
        return
    given = moved(upload, args)
    with pytest.raises(fuseops.FusionError, match=r"Numba('s device arrays do not have| cannot do numpy)"):
        fuseops.fuse(function)(*given)
    same(download(given), args)


def test_what_numpy_makes_in_a_break_joins_in(upload):
    function = lambda x: x * np.hanning(8) + np.random.default_rng(0).random(8)
    assert matches(upload, function, values(8), strict=False) == [("device", 64)] * 2


def test_bfloat16(upload):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    x = f4(5, 40).astype(bfloat16)
    wide, function = x.astype("f4"), lambda x, k: np.where(x > 0, x * k + x**2, 0.5)[1:]
    same(download(fuseops.fuse(function, strict=True)(upload(x), 0.3)), function(x, 0.3))  # float32 in ml_dtypes 0.5
    cases = [
        (nn.softmax(upload(x)), nn.softmax(wide), 2**-8),
        (fuseops.fuse(lambda x: x.mean(1), strict=True)(upload(x)), wide.mean(1), 2**-8),
        (fuseops.grad(lambda x: (x * x).sum())(upload(x)), 2 * wide, 0),
    ]
    for got, want, rtol in cases:
        assert download(got).dtype == bfloat16
        same(download(got).astype("f4"), want.astype("f4"), rtol)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_bfloat16_in_numpy_arrays(cuda_runtime, target):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    function = lambda x, k: (x * k + 1, x[x > 0].max(), x[1:] @ x[0])
    fused = fuseops.fuse(function, target=target, strict=True)
    for dtype in (bfloat16, np.float16, bfloat16):
        x = values(4, 12, dtype="i1").astype(dtype)[:, ::2]
        same(fused(x, dtype(3)), function(x, dtype(3)))


def test_explain(upload):
    def update(model, picks):
        model.w *= 2
        return model.w[picks] + [1, 2]

    model = types.SimpleNamespace(w=upload(f4(5)))
    plan = fuseops.fuse(update).explain(model, upload(np.array([0, 3])))
    same(download(model.w), f4(5))
    assert {(kernel.target, kernel.device[:5]) for kernel in plan.kernels} == {("cuda", "GPU 0")}
    assert plan.outputs == [((2,), np.float64)] and [each.to for each in plan.transfers] == ["device", "host"]
    assert "transfer: int64[2] to the device, 16 bytes" in str(plan) and ", on GPU 0" in str(plan)

"""Device arrays, streams, transfers and errors.

With no GPU, each library's arrays live in host memory and the emulator runs the kernels on them.
"""

import contextlib
import copy
import os

import numpy as np
import pytest
from cuda_support import axpy, compile_program, f4, program_of, softmax
from device_support import REAL_GPU, download, needs_numba_cuda, tensor
from support import agrees, run_python, same, values

import fuseops
from fuseops import FusionError, cuda
from fuseops.cuda.arrays import libraries
from fuseops.cuda.arrays.libraries import library_of
from fuseops.cuda.runtime import discovery
from fuseops.graph.layout import Layout


def launcher(function, *args, **kwargs):
    program, inputs = program_of(function, *args, **kwargs)
    return compile_program(program), inputs


def test_results_are_the_librarys_with_the_planned_strides(upload):
    function = lambda x, y, k: (x * k + y, x.sum(0), x > y, x.max())
    x, y = values(3, 40, 50, dtype="i4").transpose(1, 0, 2), values(50, dtype="i4")
    launch, inputs = launcher(function, x, y, 7)
    given = [upload(each) if isinstance(each, np.ndarray) else each for each in inputs]
    for got, want in zip(launch(*given), map(np.asarray, function(x, y, 7)), strict=True):
        assert type(got) is type(upload(x))
        assert library_of(got).describe(got)[1:4] == (want.dtype, want.shape, want.strides)
        same(download(got), want)


def test_a_numpy_array_joins_device_arrays(upload):
    x, y = f4(9, 64), f4(128)[::-2]
    x.flags.writeable = y.flags.writeable = False
    (got,) = launcher(axpy, x, y)[0](upload(x), y)
    same(download(got), axpy(x, y))


@pytest.mark.parametrize("start", range(4))
def test_a_view_at_any_alignment(upload, start):
    base, window = f4(4 * 600 + 4), Layout((4, 600), (2400, 4), 4 * start)
    array, x = upload(base), window.at(base.ctypes.data, base.dtype)
    view = library_of(array).window(array, window)
    same(download(launcher(lambda x: x + 1, x)[0](view)[0]), x + 1)
    same(download(launcher(softmax, x)[0](view)[0]), softmax(x), rtol=1e-5)


def test_inputs_that_do_not_fit_are_refused(upload):
    x = f4(6, 6)
    launch, _ = launcher(lambda x: x * 2, x)
    for misfit in (upload(x.astype("f8")), upload(x[:5]), upload(x.T), x.T, x.tolist(), np.ma.array(x)):
        assert launch(misfit) is None
    assert launch() is None


def test_writes_and_overlap(upload):
    x, out = f4(101), np.zeros(100, "f4")
    launch, inputs = launcher(lambda x: x * 2, x[1:], out=out)
    array, target = upload(x), upload(out)
    head, tail = (library_of(array).window(array, Layout((100,), (4,), offset)) for offset in (0, 4))
    ordered = lambda source, written: [written if each is out else source for each in inputs]
    assert launch(*ordered(tail, head)) is None
    assert launch(*ordered(tail, target)) is not None
    same(download(target), x[1:] * 2)
    same(download(array), x)
    out.flags.writeable = False
    assert launch(*inputs) is None


def test_no_elements(upload):
    x = f4(0, 3)
    array = upload(x)
    strides = library_of(array).describe(array).strides
    (got,) = launcher(lambda x: x + 1, np.lib.stride_tricks.as_strided(x, strides=strides))[0](array)
    assert tuple(got.shape) == (0, 3)


def scatter(x, rows, value):
    x[rows] = value * 2
    np.add.at(x, rows[[0, 0]], value[:2])
    return x[rows] + 1


ROUTINES = [
    (lambda a, b: np.tanh((a + 1) @ b).dot(b[0]), values(4, 4), values(4, 2).astype("f4")),
    (lambda a, b: np.linalg.solve(a * 2, b) + 1, values(3, 3, 3), values(3, 3, seed=1)),
    (lambda a: np.linalg.inv(a * 2) + 1, values(2, 3, 3, dtype="i1")),
    (scatter, values(4, 3), np.array([2, -4]), values(2, 3, seed=1)),
]


@pytest.mark.parametrize("case", ROUTINES, ids=["matmul", "solve", "inv", "scatter"])
def test_calls_go_to_the_arrays_own_library(upload, case):
    function, *args = case
    launch, originals = launcher(function, *(traced := copy.deepcopy(args)))
    unchanged = {id(each): arg for each, arg in zip(traced, args, strict=True)}
    given = [upload(unchanged.get(id(x), x)) if isinstance(x, np.ndarray) else x for x in originals]
    if isinstance(library_of(upload(args[0])), libraries.Numba):
        with pytest.raises(FusionError, match="Numba's device arrays do not have"):
            launch(*given)
    else:
        same(download(launch(*given)[0]), function(*copy.deepcopy(args)), rtol=1e-9)


def test_a_failed_check_gives_no_results(upload):
    x, picks = f4(5), np.array([1, 4])
    launch, inputs = launcher(lambda x, picks: x[picks] * 2, x, picks)
    given = lambda chosen: [upload(chosen if each is picks else each) if np.ndim(each) else each for each in inputs]
    same(download(launch(*given(picks))[0]), x[picks] * 2)
    assert launch(*given(picks + 1)) is None


def test_to_device_empty_and_zeros(cuda_runtime):
    for host in (f4(3, 5), f4(3, 5).T, f4(4, 6)[::-1, ::2], values(3).astype(">f8"), np.array(2), [[1, 2]]):
        array = cuda.to_device(host)
        assert cuda.to_device(array) is array
        np.testing.assert_array_equal(download(array), host)
    assert cuda.empty((2, 3), "f4", order="F").strides == (4, 8) and cuda.empty(5).dtype == np.float64
    same(download(cuda.zeros((2, 3), "i2")), np.zeros((2, 3), "i2"))
    with pytest.raises(TypeError, match="objects"):
        cuda.to_device([None])


def test_numpy_arrays_cross_once(cuda_runtime, monkeypatch):
    sizes = {"from_host": [], "to_host": []}
    for name, log in sizes.items():
        real = getattr(cuda_runtime.library, name)
        counting = lambda self, array, *rest, real=real, log=log: log.append(array.size) or real(array, *rest)
        monkeypatch.setattr(type(cuda_runtime.library), name, counting)
    function, x = lambda x: (x - x.max(0)).min(1) * 2, f4(30, 40)
    fused = fuseops.fuse(function, target="cuda", strict=True)
    same(fused(x), function(x))
    same(fused(x, out=np.empty(30, "f4")), function(x))
    assert sizes == {"from_host": [x.nbytes] * 2, "to_host": [120] * 2}
    assert len(fused.explain(x).kernels) > 1

    for log in sizes.values():
        log.clear()
    agrees(lambda x, w: (np.maximum(x, 0) @ w + x[:, :2]).max(1), x, f4(40, 2), target="cuda", rtol=1e-5)
    assert (sorted(sizes["from_host"]), sizes["to_host"]) == ([240] * 3 + [x.nbytes] * 3, [x.nbytes, 120] * 3)


@pytest.mark.skipif(REAL_GPU, reason="it makes up devices and streams")
def test_kernels_go_to_the_arrays_device_and_stream(monkeypatch):
    log, real = [], libraries.Simulated.describe

    def configure(nest, blocks, device, stream):
        launch = discovery.EMULATOR.configure(nest, blocks, device, stream)
        return lambda *words: log.append((device, stream)) or launch(*words)

    def on(device, stream):
        array = cuda.to_device(f4(8))
        array.gpu, array.stream = device, stream
        return array

    use_device = lambda device: contextlib.nullcontext(log.append(device))
    monkeypatch.setattr(
        discovery, "find", lambda: discovery.EMULATOR._replace(configure=configure, use_device=use_device)
    )
    monkeypatch.setattr(libraries.Simulated, "describe", lambda s, a: real(s, a)._replace(device=vars(a).get("gpu")))
    monkeypatch.setattr(libraries.Simulated, "stream", lambda self, array: array.stream)
    launch, _ = launcher(axpy, f4(8), f4(8, seed=1))
    launch(on(1, None), on(1, 77)), launch(on(1, 78), on(1, 78)), launch(on(0, None), on(0, None))
    assert log == [1, (1, 77), 1, (1, 78), 0, (0, 0)]
    with pytest.raises(FusionError, match="different GPUs, 0 and 1"):
        launch(on(0, None), on(1, None))
    with pytest.raises(FusionError, match="different streams"):
        launch(on(0, 77), on(0, 78))


def test_a_tensor_that_requires_grad(torch):
    launch, _ = launcher(lambda x: x * 2, f4(5))
    x = tensor(torch, f4(5)).requires_grad_()
    with pytest.raises(FusionError, match="requires grad"):
        launch(x)
    with torch.no_grad():
        same(download(launch(x)[0]), f4(5) * 2)


def test_pytorch_learns_of_a_write(torch):
    out = f4(5)
    launch, inputs = launcher(lambda x: x * 2, f4(5), out=out)
    source, saved, weight = (tensor(torch, f4(5)) for _ in range(3))
    loss = (weight.requires_grad_() * saved).sum()
    assert launch(*[saved if each is out else source for each in inputs]) is not None
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_bfloat16_tensor(torch):
    bfloat16, x = pytest.importorskip("ml_dtypes").bfloat16, tensor(torch, f4(3, 8)).bfloat16()
    assert library_of(x).describe(x)[1:4] == (bfloat16, (3, 8), (16, 2))
    same(download(x).astype("f4"), f4(3, 8).astype(bfloat16).astype("f4"))


def test_a_tensor_in_host_memory_is_refused():
    with pytest.raises(FusionError, match="is on cpu, not on a GPU"):
        cuda.to_device(pytest.importorskip("torch").ones(3))


def test_the_simulator_from_end_to_end():
    code = """
        import sys
        import numpy as np
        import fuseops

        loaded = lambda *names: [name for name in sys.modules if name.partition(".")[0] in names]
        assert not loaded("numba", "numba_cuda", "cuda", "cupy", "torch")
        x = np.arange(6000, dtype="f4").reshape(20, 300)
        function = lambda x: (x - x.max(1, keepdims=True)) * 0.5
        fused = fuseops.fuse(function, target="cuda")
        assert fuseops.cuda.is_available() and (fused(x) == function(x)).all()
        assert (fuseops.cuda.to_device(x).copy_to_host() == x).all() and not loaded("cupy", "torch")
        print(fused.explain(x))
    """
    assert "[cuda] max, subtract, multiply" in run_python(code, os.environ | {"NUMBA_ENABLE_CUDASIM": "1"})


@pytest.mark.parametrize("missing", ["needs numba-cuda", pytest.param("found no NVIDIA GPU", marks=needs_numba_cuda)])
def test_what_is_missing_is_named_and_nothing_runs_on_the_cpu(missing):
    code = f"""
        import numpy as np, pytest
        import fuseops

        fuseops.cuda.toolkit.is_installed = lambda: {missing != "needs numba-cuda"}
        assert not fuseops.cuda.is_available()
        fused = fuseops.fuse(lambda x: x * 2, target="cuda")
        for ask in (fused, fused, fused, fused.explain, fuseops.cuda.to_device, fuseops.cuda.zeros):
            with pytest.raises(fuseops.FusionError, match={missing!r}):
                ask(np.ones(3, int))
    """
    run_python(code, os.environ | {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": "0"})

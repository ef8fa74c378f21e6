"""Work that was meant for a GPU raises an error sooner than it runs on the CPU."""

import contextlib
import os
import time

import numpy as np
import pytest
from cuda_support import axpy, f4, labels
from device_support import REAL_GPU, download, tensor
from support import run_python, same, values

import fuseops
from fuseops import FusionError, cuda, nn
from fuseops.cuda.arrays import libraries
from fuseops.cuda.runtime import runner
from fuseops.trace.replay import budget

pytestmark = pytest.mark.usefixtures("cuda_runtime")


@pytest.fixture(params=["numpy", "device"])
def place(request):
    return np.asarray if request.param == "numpy" else cuda.to_device


def test_host_arrays_do_not_mix_with_device_arrays(upload):
    x, table = upload(f4(4)), f4(4)
    fused = fuseops.fuse(axpy)
    fused(x, x)
    for call in (
        lambda: fused(x, table),
        lambda: fused(table, x),
        lambda: fused(x, x, out=table),
        lambda: fuseops.fuse(lambda x: x * table)(x),
        lambda: fuseops.vjp(np.sin, table)[1](x),
    ):
        with pytest.raises(FusionError, match=r"a NumPy array is used with \w+ arrays on GPU 0"):
            call()


@pytest.mark.parametrize("target", ["cpu", "vectorize"])
def test_a_cpu_target_refuses_device_arrays(upload, target):
    with pytest.raises(FusionError, match=f'target="{target}" cannot take'):
        fuseops.fuse(axpy, target=target)(upload(f4(4)), 1.0)


def test_two_libraries(cupy):
    with pytest.raises(FusionError, match="CuPy arrays on GPU 0 and Numba arrays on GPU 0 are used together"):
        fuseops.fuse(axpy)(cupy.asarray(f4(4)), cuda.to_device(f4(4)))


@pytest.mark.skipif(REAL_GPU, reason="it makes up a device")
def test_two_devices(cupy):
    fused, x, far = fuseops.fuse(axpy), cupy.asarray(f4(4)), cupy.asarray(f4(4))
    far.data = far.data._replace(device_id=1)
    fused(x, cupy.asarray(f4(4)))
    with pytest.raises(FusionError, match="on GPU 0 and CuPy arrays on GPU 1"):
        fused(x, far)


def test_an_old_cupy_is_refused_by_name(cupy, monkeypatch):
    x = cupy.zeros(3)
    monkeypatch.setattr(cupy, "__version__", "13.4.1", raising=False)
    for name in ("_adapter", "_instance"):
        monkeypatch.setattr(libraries, name, getattr(libraries, name).__wrapped__)
    with pytest.raises(FusionError, match=r"needs cupy 13\.5 or later, not 13\.4\.1"):
        fuseops.fuse(lambda x: x * 2)(x)


def test_a_tensor_that_requires_grad(torch):
    fused, weight = fuseops.fuse(lambda x: x * 2), torch.nn.Parameter(tensor(torch, f4(4)))
    with torch.no_grad():
        same(download(fused(weight)), f4(4) * 2)
    for call in (fused, fused.explain, nn.relu):
        with pytest.raises(FusionError, match="requires grad"):
            call(weight)


def test_a_negated_view(torch):
    fused, z = fuseops.fuse(lambda x: x * 2), tensor(torch, f4(8).view("c8"))
    same(download(fused(z.imag)), f4(8)[1::2] * 2)
    with pytest.raises(FusionError, match="negated view"):
        fused(z.conj().imag)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tensors_that_are_more_than_their_memory(torch):
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, *args, **kwargs):
            raise NotImplementedError

    fused, x, freed = fuseops.fuse(lambda x: x * 2), tensor(torch, f4(3, 4)), tensor(torch, f4(4, 4))[1:]
    same(download(fused(x)), f4(3, 4) * 2)  # so that there is a replay for the same layout
    freed.untyped_storage().resize_(0)
    forward = torch.autograd.forward_ad
    with forward.dual_level():
        same(download(fused(x)), f4(3, 4) * 2)
        for call in (fused, fuseops.fuse(lambda x: x + 1)):
            with pytest.raises(FusionError, match="is dual"):
                call(forward.make_dual(x, x))
    for call, message in [
        (lambda: fused(Wrapper._make_wrapper_subclass(Wrapper, x.shape, device=x.device)), "is a Wrapper"),
        (lambda: fused(x.to_sparse()), "layout torch.sparse_coo"),
        (lambda: fused(x.to_sparse_csr()), "layout torch.sparse_csr"),
        (lambda: fused(torch.nested.nested_tensor([x, x[1:]])), "is nested"),
        (lambda: fused(freed), "no memory of its own"),
        (lambda: torch.vmap(fused)(x[None]), "no memory of its own"),
        (lambda: torch.func.functionalize(fused)(x), "no memory of its own"),
    ]:
        with pytest.raises(FusionError, match=message):
            call()


def test_autocast_leaves_a_product_in_float32(torch):
    a, b, fused = f4(40, 70), f4(70, 50), fuseops.fuse(lambda a, b: a @ b)
    x, y = tensor(torch, a), tensor(torch, b)
    with torch.autocast(x.device.type, torch.bfloat16):
        same(download(fused(x, y)), a @ b, atol=1e-4)
        assert (x @ y).dtype == torch.bfloat16


@pytest.mark.breaks
def test_a_tensor_in_host_memory_is_no_device_array():
    x = pytest.importorskip("torch").ones(3)
    assert fuseops.fuse(lambda x: x * 2)(x).tolist() == [2, 2, 2]
    with pytest.raises(FusionError, match="is on cpu, not on a GPU"):
        fuseops.fuse(lambda x: x * 2, target="cuda")(x)


def test_what_the_library_lacks(upload):
    with pytest.raises(FusionError, match=r"test_cuda_refusals.py:\d+: .* cannot do numpy.busday_count on the GPU"):
        fuseops.fuse(lambda x: np.busday_count(x, x))(upload(values(4, dtype="i8")))
    with np.errstate(all="raise"), pytest.raises(FusionError, match="checks, which a GPU does not make"):
        fuseops.fuse(axpy)(upload(f4(4)), 1.0)


@pytest.mark.parametrize("on_host", [False, True])
def test_bad_input_raises_numpys_exception(upload, on_host):
    place = np.asarray if on_host else upload
    x = place(f4(3, 4))
    with pytest.raises(ValueError, match="could not be broadcast together"):
        fuseops.fuse(axpy, target="cuda")(x, place(f4(5)))
    with pytest.raises(IndexError, match="index 7 is out of bounds for axis 0 with size 3"):
        fuseops.fuse(lambda x, i: x[i], target="cuda")(x, place(np.array([0, 7])))
    with pytest.raises(IndexError, match="is out of range for 4 classes"):
        fuseops.fuse(nn.softmax_nll, target="cuda")(x, place(labels(3, 4) + 4))


def test_a_singular_matrix(upload):
    lacks = isinstance(libraries.library_of(a := upload(np.zeros((2, 2)))), libraries.Numba)
    with pytest.raises(FusionError if lacks else np.linalg.LinAlgError):
        fuseops.fuse(np.linalg.solve)(a, upload(np.ones(2)))


@pytest.mark.parametrize("fault", [MemoryError, TypeError])
def test_a_fault_of_the_device_comes_through(place, monkeypatch, fault):
    def forgiving(x):
        runs.append(1)
        with contextlib.suppress(Exception):
            return x * float((x + 1).sum())

    def fail(*args):
        raise fault("on the device")

    runs = []
    monkeypatch.setattr(runner.Runner, "run", fail)
    for function in (lambda x: x + 1, forgiving):
        with pytest.raises(fault, match="on the device"):
            fuseops.fuse(function, target="cuda")(place(f4(4)))
    assert runs == [1]


def test_a_trace_does_not_give_up(place):
    with pytest.raises(FusionError, match="so the call cannot stay on the GPU"):
        fuseops.fuse(lambda x: list(map(np.asarray, np.broadcast(x, x).iters)), target="cuda")(place(f4(4)))


@pytest.mark.breaks
def test_many_small_steps_stay_on_the_device(place, monkeypatch):
    def steps(x):
        for _ in range(12):
            x = x + 1 if x.sum() < 1e9 else x
        return x

    for name in ("SMALL_OPERATIONS", "MAX_OPERATIONS", "MAX_BREAKS"):
        monkeypatch.setattr(budget, name, 5)
    got = fuseops.fuse(steps, target="cuda")(x := place(f4(4)))
    assert type(got) is type(x)
    same(download(cuda.to_device(got)), steps(f4(4)))


@pytest.mark.defaults
@pytest.mark.breaks
def test_small_calls_are_never_plain():
    fused, x = fuseops.fuse(lambda held: time.thread_time() and held[0] * 2), f4(4)
    for _ in range(3):
        fused([x])
    for _ in range(3):
        same(download(fused([cuda.to_device(x)])), x * 2)
    assert fused.stats() == (0, 3, 3)


def test_explain_shows_what_the_host_does_for_numpy_arrays():
    plan = fuseops.fuse(lambda x, w: np.maximum(x, 0) @ w + 1, target="cuda").explain(f4(3, 4), f4(4, 2))
    crossings = [("device", (3, 4)), ("host", (3, 4)), ("device", (3, 2)), ("host", (3, 2))]
    assert [(each.to, each.shape) for each in plan.transfers] == crossings
    assert "library call: matmul (by NumPy, on the host)" in str(plan)


def test_the_simulator_takes_its_own_device_arrays():
    code = """
        import numpy as np
        from numba import cuda
        from fuseops import nn

        x = cuda.to_device(np.ones((3, 4), "f4"))
        assert type(nn.softmax(x)) is type(x) and (nn.softmax(x).copy_to_host() == 0.25).all()
        print(nn.softmax.explain(x))
    """
    assert "on GPU 0, emulated on the CPU" in run_python(code, os.environ | {"NUMBA_ENABLE_CUDASIM": "1"})

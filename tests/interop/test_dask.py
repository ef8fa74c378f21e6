"""Dask arrays: the graph, the results, the threads, and a cluster of processes."""

import os
import pickle
import re
import runpy
import subprocess
import sys
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.special
import xarray as xr
from distributed import Client, LocalCluster
from support import launches, same, values

import fuseops
from fuseops import nn
from fuseops.interop.dask import tasks

pytestmark = pytest.mark.breaks("Dask graph")

ROOT = Path(__file__).parents[2]


def chunked(*shape, seed=0, dtype="f8", chunks=4):
    return da.from_array(values(*shape, seed=seed, dtype=dtype), chunks)


def formula(x, y):
    return np.exp(-x * x) * 2.5 + np.where(x > y, np.tanh(y), x / (1 + abs(y)))


def groups(array):
    """The number of tasks in each fused layer."""
    layers = array.__dask_graph__().layers.values()
    return [len(x) for x in layers if isinstance(getattr(getattr(x, "task", None), "func", None), tasks.FusedTask)]


def never(*args, **kwargs):
    raise AssertionError("the call has computed something")


def lazily_agrees(function, *args, strict=True):
    """Fused tasks have the keys of Dask's, so the two results are computed apart."""
    with dask.config.set(scheduler=never):
        got, want = fuseops.fuse(function, strict=strict)(*args), function(*args)
    assert (type(got), got.dtype, got.chunks) == (type(want), want.dtype, want.chunks)
    same(np.asarray(got), np.asarray(want), rtol=1e-5 if got.dtype == "f4" else 1e-12, atol=1e-14)
    return got


def test_a_formula_is_one_task_for_each_chunk_and_one_kernel():
    x, y = chunked(10, 8), chunked(10, 8, seed=1)
    result = lazily_agrees(formula, x, y)
    assert groups(result) == [6] and len(result.dask) == len(x.dask) + len(y.dask) + 6
    plan = fuseops.fuse(formula).explain(x, y)
    assert (launches(plan), plan.breaks, plan.outputs) == (1, [], [((10, 8), np.dtype("f8"))])


@pytest.mark.parametrize("name", ["sum", "prod", "mean", "var", "std", "max", "min", "nansum", "nanmean", "nanstd"])
@pytest.mark.parametrize("axis", [None, 0])
def test_a_reduction_fuses_into_the_leaves_of_dasks_tree(name, axis):
    function, x = lambda x: getattr(np, name)(np.tanh(x) * 2, axis), chunked(40, 4, chunks=(2, 4))
    result, plain = lazily_agrees(function, x), function(x)
    assert groups(result) == [20]
    assert len(result.dask) == len(plain.dask) - 2 * 20 and any("partial" in name for name in result.dask.layers)


def written(x, y):
    z = x * 2
    z[z > 1] = 0
    z += y
    return z


CASES = {
    "a standard score": lambda x, y: (x - x.mean()) / x.std(0) + y,
    "other chunks": lambda x, y: x * 2 + y.rechunk(3) * 3,
    "a row": lambda x, y: x * np.exp(y[0]) + values(8),
    "a transpose and a product": lambda x, y: np.sin((x * 2).T @ (y + 1)) + 1,
    "steps with no rule": lambda x, y: np.cumsum(x * 2, 0)[1:] + scipy.special.dawsn(y + 1)[:-1],
    "a position": lambda x, y: (x * y).argmax(1) * 2,
    "casts": lambda x, y: (np.clip(x, -1, 1).astype("f4") * 0.1 + scipy.special.erf(y.astype("f4"))).round(2),
    "integers": lambda x, y: ((x * 9).astype("i2") // 2 % 5 > 1).any(0),
    "writes": written,
    "a value that is used twice": lambda x, y: (z := np.exp(x)) / z.sum(1, keepdims=True),
    "a function of blocks": lambda x, y: (x * 2).map_blocks(np.sort) + 1,
    "a lazy number": lambda x, y: da.map_blocks(np.add, x, dask.delayed(2.0), dtype=float) * y,
}


@pytest.mark.parametrize("name", CASES)
def test_what_does_not_fuse_is_left_to_dask(name):
    assert groups(lazily_agrees(CASES[name], chunked(10, 8), chunked(10, 8, seed=1)))


@pytest.mark.parametrize("operation", [nn.gelu, nn.softplus, nn.softmax, nn.logsumexp, nn.layer_norm])
def test_nn_stays_lazy(operation):
    with dask.config.set(scheduler=never):
        result = fuseops.fuse(lambda x: operation(x * 2))(chunked(10, 8))
    assert groups(result)
    same(np.asarray(result), np.asarray(operation(values(10, 8) * 2)), rtol=1e-12)


def test_a_layer_that_dask_cannot_express_computes_its_arguments():
    x = chunked(2, 2, 3, 3, chunks=2)
    same(nn.conv_transpose2d(x, x), nn.conv_transpose2d(x.compute(), x.compute()), rtol=1e-12, atol=1e-12)


@pytest.mark.breaks
def test_chunks_of_other_kinds():
    assert groups(lazily_agrees(lambda x: (x[x > 0] * 2).sum(), chunked(20)))
    assert groups(lazily_agrees(lambda x: (x * 2).max() + (x + 1).mean(), chunked(8, chunks=((4, 0, 4),))))
    assert groups(lazily_agrees(lambda x: abs(x * 2j).mean(), chunked(8), strict=False))
    masked = da.ma.masked_less(chunked(20), 0)
    got = fuseops.fuse(lambda x: (x * 2 + 1, (x * 2).mean()))(masked)
    same(dask.compute(got[0])[0].mask, masked.compute().mask)
    same(got[1].compute(), (masked * 2).mean().compute())


def test_a_broadcast_operand_is_computed_once():
    assert sorted(groups(lazily_agrees(lambda x, w: x * np.exp(w) + 1, chunked(12, 8), chunked(8)))) == [2, 6]


def test_containers_and_captured_arrays():
    state = {"x": chunked(8), "k": 2.0}
    fused = fuseops.fuse(lambda y: {"z": (z := state["x"] * state["k"]), "rest": [z + y, y]})
    for k in range(6):  # some of these calls are not traced
        state["k"], y = k, chunked(8, seed=1) + 1
        result = fused(y)
        assert result["rest"][1] is y and groups(result["z"]) == [2] and groups(result["rest"][0]) == [2, 2]
        same(result["rest"][0].compute(), values(8) * k + (values(8, seed=1) + 1))


def test_elementwise_work_is_replayed_without_dasks_layers():
    def twice(x, y, k):
        z = formula(x, y) * k
        z += 1
        return z, np.sum(z * z, axis=0), (x > y).mean()

    fused = fuseops.fuse(twice, strict=True)
    for k, rows, dtype in [(2.0, 8, "f8"), (3.0, 12, "f8"), (3.0, 12, "f4")]:
        x, y = chunked(rows, 4, dtype=dtype), chunked(rows, 4, seed=1, dtype=dtype)
        for got, want in zip(fused(x, y, k), twice(x, y, k), strict=True):
            assert (got.dtype, got.chunks) == (want.dtype, want.chunks)
            same(got.compute(), want.compute(), 1e-5, 1e-6)
    assert fused.stats() == (1, 2, 0)
    same(*(each.compute() for each in (fused(x, y.rechunk(3), 2.0)[0], twice(x, y, 2.0)[0])), 1e-5, 1e-6)
    assert len({fused(*args)[0].name for args in [(x, y, 2.0), (x, y, 2.0), (x, y, 3.0), (y, x, 2.0)]}) == 3


def test_work_that_two_results_share_is_done_once():
    x, function = chunked(8), lambda x: ((z := np.exp(x) + 1) * 2, z * 3)
    fused = fuseops.fuse(function, strict=True)
    for _ in range(2):
        results = fused(x)
        assert [groups(each) for each in results] == [[2, 2], [2, 2]]
        same(dask.compute(*results), dask.compute(*function(x)), 1e-12)


def test_an_array_that_is_written_after_a_step_has_read_it():
    def function(x, large):
        z = x + 1
        large += 1
        x[0] = float(large.sum())
        return z

    x, large = chunked(8), np.zeros(1_000_000)
    same(fuseops.fuse(function)(x, large).compute(), values(8) + 1)
    assert (x[0].compute(), large[0]) == (1e6, 1)


def test_dask_arrays_in_an_objects_state():
    class Average:
        def add(self, x, rate):
            self.level = self.level * (1 - rate) + rate * x
            return (self.level > x).any()

    ours, plain, fused = Average(), Average(), fuseops.fuse(Average.add)
    ours.level = plain.level = chunked(8)
    for seed in range(1, 5):
        same(
            *(
                each(own, chunked(8, seed=seed), 1 / seed).compute()
                for each, own in [(fused, ours), (Average.add, plain)]
            )
        )
        same(ours.level.compute(), plain.level.compute())


def test_a_number_out_of_range_raises_when_the_graph_is_built():
    fused, x = fuseops.fuse(lambda x, k: x + k), chunked(8, dtype="i1")
    fused(x, 1)
    with pytest.raises((OverflowError, TypeError, ValueError)) as want:
        x + 300
    with pytest.raises(OverflowError if want.type is TypeError else want.type):  # which hides the cause in Dask 2025.1
        fused(x, 300)


def test_a_fused_helper_joins_its_callers_tasks():
    helper = fuseops.fuse(formula, strict=True)
    assert groups(lazily_agrees(lambda x: helper(x + 1, x) * 2, chunked(8))) == [2]


def test_a_new_number_or_a_pickled_graph_is_not_traced_again(traces):
    fused, x = fuseops.fuse(lambda x, k: np.sin(x) * k + 17, strict=True), chunked(40)
    results = [pickle.loads(pickle.dumps(fused(x, k))) for k in (2.0, 3.0)]
    traces.clear()
    for result in results:
        result.compute(scheduler="sync")
    assert traces == ["trace_call"]


def test_xarray_backed_by_dask():
    data = values(10, 8)
    data[::3, 1] = np.nan
    a = xr.DataArray(data, {"x": np.arange(8)}, ("t", "x"), "a", {"units": "K"}).chunk({"t": 4})
    function = lambda a: (np.exp(a - a.mean("t")) * 2).where(a > -1).sum("t")
    result = lazily_agrees(function, a)
    xr.testing.assert_identical(result.copy(data=np.zeros(8)), function(a).copy(data=np.zeros(8)))
    assert groups(result)
    both = fuseops.fuse(lambda d: np.sin(d) * 2, strict=True)(
        dataset := xr.Dataset({"a": a, "b": (a + 1).chunk({"t": 5})})
    )
    assert sorted(groups(both)) == [2, 3]
    xr.testing.assert_allclose(both.compute(), np.sin(dataset.compute()) * 2)


class Spy(np.ndarray):
    """A chunk that gives, for any ufunc, the number of threads that a kernel would use there and then."""

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return np.full(self.shape, float(fuseops.get_num_threads()))


def threads_in_tasks(spy):
    chunks = da.ones(16, chunks=2).map_blocks(lambda chunk: chunk.view(spy), meta=np.empty(0))
    return set(fuseops.fuse(np.exp)(chunks).compute())


def test_kernels_use_one_thread_under_the_threaded_scheduler(threads):
    threads(3)
    assert threads_in_tasks(Spy) == {1}
    assert fuseops.get_num_threads() == 3


def test_a_task_that_fails_gives_the_threads_back(threads):
    threads(3)
    with pytest.raises(ValueError, match="negative"):
        fuseops.fuse(lambda n: n**n)(chunked(4, dtype="i8") - 100).compute()
    assert fuseops.get_num_threads() == 3


@pytest.fixture(scope="module")
def client():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join([str(ROOT), str(ROOT / "tests")]))
        patch.setenv("FUSEOPS_NUM_THREADS", "3")
        options = {"host": "127.0.0.1", "dashboard_address": None}
        with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as connected:
            yield connected


def test_a_cluster_of_processes(client):
    function, x = lambda x: nn.gelu(formula(x, x[0])).std(0), chunked(400, 8, chunks=(10, 8))
    result = fuseops.fuse(function, strict=True)(x).compute()
    same(result, function(values(400, 8)), rtol=1e-12)
    facts = client.run(lambda: (os.getpid(), sum(fuseops.cache_info()[:2]))).values()
    assert len({os.getpid(), *(pid for pid, _ in facts)}) == 3 and any(kernels for _, kernels in facts)


def test_kernels_use_one_thread_in_worker_processes(client):
    assert threads_in_tasks(Spy) == {1}
    assert set(client.run(fuseops.get_num_threads).values()) == {3}


def test_data_parallel_training_follows_one_process(client):
    example = runpy.run_path(str(ROOT / "examples" / "data_parallel.py"))
    shards = [example["make_shard"](seed, 200) for seed in range(3)]
    trained, losses = example["train"](client, client.scatter(shards), 600, steps=5)
    parameters, whole = example["initial_parameters"](), [np.concatenate(part) for part in zip(*shards, strict=True)]
    for _ in range(5):
        gradients = fuseops.grad(example["loss"])(parameters, *whole)
        parameters = {name: p - example["RATE"] * gradients[name] / 600 for name, p in parameters.items()}
    same(trained, parameters, rtol=1e-9, atol=1e-12)
    assert losses[-1] < losses[0]


def test_the_example_runs_as_a_script():
    command, env = [sys.executable, ROOT / "examples" / "data_parallel.py"], os.environ | {"PYTHONPATH": str(ROOT)}
    printed = subprocess.run(command, env=env, capture_output=True, text=True, check=True, timeout=120).stdout
    first, last = map(float, re.findall(r"\d\.\d+", printed))
    assert last < first / 2

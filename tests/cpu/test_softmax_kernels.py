"""The hand-written softmax kernels, called directly, against formulas in extended precision."""

import ctypes

import numpy as np
import pytest
from support import same, values

from fuseops import nn
from fuseops.cpu.kernels import backward
from fuseops.cpu.kernels.softmax import Softmax

F4, F8, I4, I8 = map(np.dtype, ("f4", "f8", "i4", "i8"))
SHAPES = [(1, 1), (7, 3), (6, 16), (9, 100), (5, 1000), (3, 1025), (5, 2049), (2, 8192), (3, 50_257)]
SPECS = [
    Softmax(F4, "probabilities", I4, has_bias=True, argmax=I4),
    Softmax(F8, "probabilities", I8, argmax=I8),
    Softmax(F4, "logarithms"),
    Softmax(F4, None, I4),
    Softmax(F8, None, I8, has_bias=True),
    Softmax(F4, "gradient", I4),
]
GAP = 7
"""Elements after each row of a result, which must stay as they are. They also misalign the rows."""


def launch(kernel, shape, operands, streams, scratch_bytes=0):
    cursors = np.array([(x.ctypes.data, x.strides[0], x.itemsize) for x in operands])
    scratch = np.zeros(scratch_bytes + 128, "u1")
    offset = -scratch.ctypes.data % 64
    function = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)(kernel.address)
    assert function(cursors.ctypes.data, *shape, streams, scratch.ctypes.data + offset) == 0
    assert not scratch[offset + scratch_bytes :].any()


def padded(x):
    return np.full((len(x) + 1, x.shape[1] + GAP), 9, x.dtype)[:-1, :-GAP]


def is_intact(out):
    return (out.base[:, -GAP:] == 9).all() and (out.base[-1] == 9).all()


def problem(x, labels=I8):
    rows, columns = x.shape
    return {
        "x": x,
        "bias": np.broadcast_to(values(columns, dtype=x.dtype, seed=1), x.shape),
        "labels": np.random.default_rng(2).integers(0, min(columns, np.iinfo(labels).max), rows).astype(labels),
        "dloss": np.resize(np.array([0.5, 0, -2], x.dtype), rows),
    }


def run(spec, given, streams=False, out=None):
    x = given["x"]
    results = {
        "out": padded(x) if out is None else out,
        **{name: np.empty(len(x), x.dtype) for name in ("top", "total", "picked")},
        "argmax": np.empty(len(x), spec.argmax),
    }
    operands = [(given | results)[name] for name in spec.operands]
    launch(spec.compile(), x.shape, operands, streams, spec.scratch_bytes(x.shape[1]))
    assert out is not None or is_intact(results["out"])
    return {name: result for name, result in results.items() if name in spec.operands}


@np.errstate(all="ignore")
def check(spec, x):
    given = problem(x, spec.labels or I8)
    z = x + given["bias"] if spec.has_bias else x
    shifted = (z - z.max(1, keepdims=True)).astype(np.longdouble)
    logs = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
    is_label, dloss = given["labels"][:, None] == np.arange(x.shape[1]), given["dloss"][:, None]
    dense = {"logarithms": logs, "gradient": np.where(dloss == 0, 0, dloss * (np.exp(logs) - is_label))}
    got, eps = run(spec, given), np.finfo(x.dtype).eps
    if spec.result:
        atol = 4 * eps if spec.result in dense else np.finfo(x.dtype).tiny
        same(got["out"], dense.get(spec.result, np.exp(logs)).astype(x.dtype), 6 * eps, atol)
        same(run(spec, given, streams=True), got)
        same(run(spec, given | {"x": (copy := x.copy())}, out=copy), got)
    if spec.labels:
        same((got["top"], got["picked"]), (z.max(1), z[is_label]))
        same(got["total"], np.exp(shifted).sum(1).astype(x.dtype), 4 * eps)
        assert not (got["total"] < 1).any()
    if spec.argmax:
        same(got["argmax"], z.argmax(1).astype(spec.argmax))
    last = run(spec, {name: array[-1:] for name, array in given.items()})
    same(last, {name: array[-1:] for name, array in got.items()})  # so the tiling, and the thread count, change no bit


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: f"{spec.dtype} {spec.result}")
def test_forward(spec):
    for shape in SHAPES:
        check(spec, 3 * values(*shape, dtype=spec.dtype))
    for columns in (5, 100, 30_001):
        x = values(13, columns, dtype=spec.dtype)
        x[0], x[1, -2], x[2, -2], x[3, :-1], x[4, 1:] = -np.inf, np.nan, np.inf, -np.inf, np.finfo(x.dtype).min
        x[5], x[6], x[7], x[8, [1, 3]] = np.linspace(0, 3, columns), np.linspace(-500, 500, columns), 0.1, 50
        x[9, [0, 2, 3]], x[10] = (np.inf, np.nan, np.nan), x[10] - 1e4
        x[11], x[11, -1], x[12], x[12, [0, -1]] = -np.inf, np.nan, -np.inf, (0, 0.7)
        check(spec, x)


def test_a_label_out_of_range_picks_nothing():
    given = problem(values(4, 100, dtype="f4")) | {"labels": np.array([-1, 100, 5, -(2**31)], I4)}
    given["dloss"][:] = 1
    got = run(SPECS[-1], given)
    assert (got["out"] < 0).any(1).tolist() == (got["picked"] != 0).tolist() == [False, False, True, False]


@pytest.mark.parametrize("dtype", [F4, F8])
@pytest.mark.parametrize("streams", [False, True])
@np.errstate(all="ignore")
def test_backward(dtype, streams):
    for shape in SHAPES:
        dy, x = values(*shape, dtype=dtype, seed=3), values(*shape, dtype=dtype)
        p, eps = np.exp(x) / np.exp(x).sum(1, keepdims=True), np.finfo(dtype).eps
        given = problem(x, I4 if dtype == F4 else I8)
        p[0, 0], dy[0, 0], dy[-1, -1] = 0, np.inf, np.inf
        launch(backward.SoftmaxBackward(dtype).compile(), shape, [dy, p, out := padded(x)], streams)
        same(out, nn.softmax_backward.__wrapped__(dy, p), 4 * eps, 4 * eps / shape[1])
        assert is_intact(out)
        kernel = backward.NllBackward(dtype, given["labels"].dtype).compile()
        launch(kernel, shape, [p, given["labels"], given["dloss"], out], streams)
        same(out, nn.softmax_nll_backward.__wrapped__(given["dloss"], p, given["labels"]))
        assert is_intact(out)

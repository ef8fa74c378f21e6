"""What the CUDA tests share: every kind of kernel as a small case, and a way to get a function's program."""

from functools import partial
from unittest import mock

import numpy as np
import pytest
from support import values

import fuseops
from fuseops import nn, random, scan, targets
from fuseops.scalar.composite import Composite
from fuseops.scalar.op import Constant

compile_program = targets.find("cuda").compile


def f4(*shape, seed=0):
    return values(*shape, dtype="f4", seed=seed)


def f2(*shape):
    return values(*shape, dtype="f2")


def labels(rows, classes):
    return np.random.default_rng(0).integers(0, classes, rows)


def axpy(x, y):
    return 2.5 * x + y


def normalised(x, rate):
    return scan(lambda c, x: ((m := c * rate + x / abs(x).max()), m), x[0], x)


def draws(rng, x):
    shape, dtype = x.shape, x.dtype
    return (
        x + random.uniform(rng, shape, -1, 2, dtype),
        random.normal(rng, shape, x, 2, dtype),
        random.truncated_normal(rng, shape, -1, 3, x, dtype=dtype),
        random.bernoulli(rng, shape, 1 / (1 + x * x)),
        nn.dropout(x, 0.3, rng),
        nn.glorot_uniform(rng, shape, dtype=dtype),
    )


softmax = lambda x: nn.softmax(x)
softmax_down = lambda x: nn.softmax(x, axis=0)

# A function, its arguments, and words from the description of a launch.
CASES = {
    "flat map": (lambda x, y, k: k * x + y, (f4(5003), f4(5003, seed=1), 0.3), "x 4 elements"),
    "float64 map": (axpy, (values(3001), values(3001)), "x 2 elements"),
    "byte map": (lambda a, b: (a + b, a > b), (values(9001, dtype="u1"),) * 2, "x 16 elements"),
    "float16 map": (axpy, (f2(9001), f2(9001)), "x 8 elements"),
    "broadcast": (lambda x, a, b: x * np.exp(a) + b, (f4(5, 33, 64), f4(5, 1, 1), f4(64)), "x 4 elements"),
    "stencil": (lambda x: x[1:, 1:] + x[:-1, 1:] + x[1:, :-1], (f4(20, 300),), "x 1 elements"),
    "odd rows": (axpy, (f4(9, 301), f4(9, 1)), "x 4 elements"),
    "strided": (lambda x: x[::-1, ::3] * 2, (f4(50, 70),), "elements at a time, y0 wide"),
    "transpose": (lambda x, y: x.T + y, (f4(70, 130), f4(130, 70)), "shared memory"),
    "two transposes": (
        lambda x, n, y: y + x.mT * n.mT,
        (f2(2, 40, 50), values(2, 40, 50, dtype="i4"), f4(50, 40)),
        "shared",
    ),
    "gather": (lambda x, rows: x[rows] * 2, (f4(50, 301), labels(9, 50)), "a map"),
    "gathered sums": (lambda x, i: x[i].sum(1), (f2(50), labels(900, 50).reshape(3, 300)), "along"),
    "search": (lambda edges, x: np.searchsorted(edges, x), (np.sort(f4(50)), f4(999)), "a map"),
    "short sums": (lambda x: x.sum(1), (f4(300, 7),), "4 to a row"),
    "long sums": (lambda x: (x.sum(1), x.argmax(1), x.min(1)), (f4(5, 5001),), "256 to a row"),
    "full sum": (lambda x, y: (x * y).sum(), (f4(100_003), f4(100_003, seed=1)), "along"),
    "full argmax": (lambda x: x.argmax(), (values(70_001),), "along"),
    "columns": (lambda x: (x.sum(0), x.argmin(0)), (f4(700, 260),), "across the rows, 4 x 4"),
    "float16 columns": (lambda x: x.max(0), (f2(50, 520),), "across the rows, 4 x 8"),
    "narrow table": (lambda x: x.mean(0), (f4(9001, 3),), "across"),
    "channels": (lambda x: x.var((0, 2)), (f4(6, 5, 300),), "along"),
    "softmax in a warp": (softmax, (f4(11, 1000),), "32 to a row, 3 sweeps in registers"),
    "softmax in a block": (softmax, (f4(3, 5001),), "512 to a row, 3 sweeps in registers"),
    "softmax in a full block": (softmax, (f4(2, 32000),), "1024 to a row, 3 sweeps in registers"),
    "online softmax": (softmax, (f4(3, 50257),), "1024 to a row, 2 sweeps,"),
    "float16 softmax": (softmax, (f2(5, 4096),), "x 8 elements"),
    "online float16 softmax": (softmax, (f2(3, 50257),), "2 sweeps,"),
    "float64 softmax": (softmax, (values(2, 16000),), "2 sweeps,"),
    "split softmax": (softmax, (f4(2, 100_001),), "1 sweep,"),
    "softmax down": (softmax_down, (f4(20, 132),), "in registers"),
    "long softmax down": (softmax_down, (f4(100, 133),), "across"),
    "nll": (lambda x, y, b: nn.softmax_nll(x, y, b), (f4(9, 1000), labels(9, 1000), f4(1000)), "in registers"),
    "online nll": (lambda x, y: nn.softmax_nll(x, y), (f4(3, 50257), labels(3, 50257)), "2 sweeps,"),
    "online float16 nll": (lambda *a: nn.softmax_nll(*a), (f2(2, 50257), labels(2, 50257), f2(50257)), "2 sweeps,"),
    "long float16 layer norm": (lambda x, w: nn.layer_norm(x, w, w), (f2(2, 50257), f2(50257)), "3 sweeps,"),
    "online loss": (lambda x, y: nn.softmax_cross_entropy(x, y), (f4(3, 50257), labels(3, 50257)), "1 sweep,"),
    "softmax backward": (
        lambda d, p: nn.softmax_backward(d, p),
        (f4(5, 2048), abs(f4(5, 2048, seed=1)) / 999),
        "in registers",
    ),
    "nll backward": (lambda *a: nn.softmax_nll_backward(*a), (f4(9), f4(9, 1001), labels(9, 1001)), "x 4 elements"),
    "layer norm": (lambda *a: nn.layer_norm(*a), (f4(7, 4096), f4(4096), f4(4096, seed=1)), "in registers"),
    "series side by side": (lambda x: x.cumsum(0), (f4(21, 130) / 9,), "each series, 8 x 1 elements"),
    "series along rows": (lambda x: np.maximum.accumulate(x, 1), (f4(70, 44),), "each series, 4 x 4 elements"),
    "long series": (lambda x: x.cumsum(), (abs(f4(20_001)),), "in 5 x 64 threads:  # a thread for each series"),
    "float16 series": (lambda x: np.maximum.accumulate(x, 1), (f2(3, 72),), "each series, 4 x 8 elements"),
}


class Launched(KeyboardInterrupt):
    """Ends a call at its first launch."""


def program_of(function, *args, **kwargs):
    """The first program that a function would run, and its inputs."""

    def launch(program, *inputs):
        raise Launched(program, inputs)

    target = targets.Target(lambda program: partial(launch, program), targets.find("cpu").describe, on_cpu=False)
    with mock.patch.object(targets, "find", lambda name: target):
        fused = fuseops.fuse(function, strict=True)
    with np.errstate(all="ignore"), pytest.raises(Launched) as launched:
        fused(*args, **kwargs)
    return launched.value.args


def retyped(program, old, new):
    """The program with one dtype in place of another of its size."""
    swap = lambda dtype: np.dtype(new) if dtype == old else dtype
    each = lambda items: tuple(item._replace(dtype=swap(item.dtype)) for item in items)
    operand = lambda arg: Constant.of(float(arg.number), swap(arg.dtype)) if isinstance(arg, Constant) else arg

    def kernel(k):
        steps = [step._replace(args=tuple(map(operand, step.args))) for step in each(k.body.steps)]
        body = Composite(list(map(swap, k.body.inputs)), steps, k.body.outputs)
        return k._replace(body=body, loads=each(k.loads), stores=each(k.stores))

    steps = tuple(step._replace(kernel=kernel(step.kernel)) for step in program.steps)
    return program._replace(inputs=each(program.inputs), buffers=each(program.buffers), steps=steps)

"""One small program for each kind of native code that the CPU target emits."""

import copy
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from nest_support import nests
from support import same, values

import fuseops
from fuseops import nn


class Kind(NamedTuple):
    function: Callable
    args: tuple
    sign: str = ""
    """Some text of the plan, which shows that the program takes the path that it is here for."""
    tolerance: float = 0
    target: str = "cpu"
    plain: Callable | None = None

    def run(self):
        """The results of a trace and of a replay, which take no break."""
        fused = fuseops.fuse(self.function, strict=True, target=self.target)
        with nests() as found:
            results = [fused(*copy.deepcopy(self.args)) for _ in range(2)]
        plan = fused.explain(*copy.deepcopy(self.args))
        assert plan.breaks == [] and fused.stats().plain == 0
        assert self.sign in f"{plan} nests in lanes: {list(found)}", f"{plan} {found}"
        return results

    def check(self):
        with np.errstate(all="ignore"):
            want = (self.plain or self.function)(*copy.deepcopy(self.args))
        same(self.run(), [want, want], self.tolerance, self.tolerance)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def serial_loop(x, rng, table):
    total, kept = 0.0, []
    for i in range(len(x)):
        total = math.hypot(total / 2, x[i]) + rng.normal() + table[i % 3]
        if total > 3:
            kept.append(i)
    return np.float64(total), kept


def independent_rounds(x, out):
    for i in range(len(x)):
        z, count = x[i], 0
        while abs(z) < 9 and count < 20:
            z, count = z * z + x[i], count + 1
        out[i] = count
    return out


def time_steps(u):
    for _ in range(200):
        u[1:-1] = (u[2:] + u[:-2]) * 0.5
    return u


def scatter(x, index):
    np.add.at(total := np.zeros(4000), index, x)
    return total


_ZEROS = np.resize([0.0, -0.0, np.nan, np.inf, 1], 25), np.repeat([0.0, -0.0, np.nan, np.inf, 1], 5)
_X, _ROWS, _INDEX = values(1003), values(21, 203, dtype="f4"), abs(values(1003, dtype="i8"))
_HEADS = tuple(values(2, 40, 16, dtype="f4", seed=seed) for seed in range(3))

KINDS = {
    "map": Kind(lambda x: np.tanh(x) * np.exp(x) + 1, (values(70_001, dtype="f4"),), "tanh", 1e-5),
    "zeros": Kind(lambda a, b: (np.maximum(a, b), np.minimum(a, b), a.clip(0, 1), np.frexp(a)), _ZEROS),
    "halves": Kind(lambda x: (x * x - x, x.clip(0, 1)), (np.append(_X, -0.0).astype("f2"),)),
    "integers": Kind(lambda n: (n // (n % 7), np.reciprocal(n + 1)), (_INDEX.astype("i4"),)),
    "transpose and gather": Kind(lambda x, i: x.T + x[i].T, (_ROWS, _INDEX[:21] % 21)),
    "rows": Kind(lambda x: (x.sum(1), x.argmax(1)), (_ROWS,), "sum", 1e-4),
    "columns": Kind(lambda x: x.max(0), (_ROWS,), "max"),
    "recurrence": Kind(lambda x: x.cumsum(0), (_ROWS,)),
    "scatter": Kind(scatter, (_X, _INDEX)),
    "streams": Kind(lambda x, i: (x[x > 0], np.bincount(i)), (_X, _INDEX), "tally_add"),
    "hand-written": Kind(nn.softmax, (_ROWS,), "written by hand", 1e-6, plain=softmax),
    "ufunc": Kind(lambda x: x * 2 + 1, (_X,), "@vectorize", target="vectorize"),
    "complex": Kind(lambda z: np.exp(z) * z / (z + 3), (values(101, dtype="c16"),), "exp", 1e-13),
    "order": Kind(lambda x: (np.sort(x), x.argsort(kind="stable"), np.median(x, 1)), (_ROWS,), "sort"),
    "fourier": Kind(lambda x: np.fft.irfft(np.fft.rfft(x)), (values(9, 60),), "rfft", 1e-13),
    "factorisation": Kind(np.linalg.solve, (values(9, 12, 12), values(9, 12, 2)), "solve", 1e-9),
    "product": Kind(lambda a, b: a @ b, (values(701, 23, dtype="f4"), _ROWS.T[:23]), "blocked_matmul", 1e-4),
    "attention": Kind(nn.attention, _HEADS, "attention", 1e-4, plain=lambda q, k, v: softmax(q @ k.mT / 4) @ v),
    "draws": Kind(lambda x, rng: x + rng.normal(size=x.shape), (values(30_000), np.random.default_rng(0))),
    "serial loop": Kind(serial_loop, (_X, np.random.default_rng(0), {0: 0.5, 1: 1.5, 2: 0.0}), "compiled loop", 1e-13),
    "independent rounds": Kind(independent_rounds, (_X, np.zeros(1003, int)), "lanes: [[1]]"),
    "time steps": Kind(time_steps, (values(20_000),), "compiled loop"),
}

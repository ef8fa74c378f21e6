"""A `vjp` outside `fuse` and its pullback replay, and each pullback keeps the values of its own call."""

import numpy as np
import pytest
from support import same, values

from fuseops import custom_vjp, fuse, grad, nn, scan, vjp


def test_both_halves_replay(traces):
    state = {"w": values(3), "k": 2.0}
    function = lambda x, c: np.sin(x * c) * state["w"] * state["k"]
    kept = []
    for step in range(4):
        x, c = values(6, seed=step)[::2], step + 0.5
        slope = np.cos(x * c) * state["w"] * state["k"]
        kept.append((vjp(function, x, c)[1], (slope * c, (slope * x).sum())))
        state["w"] += 1
        state["k"] += 1
        x[:] = 0
    for pullback, want in kept:
        same(pullback(np.ones(3)), want, rtol=1e-13)
    assert len(traces) == 2

    (first, a), (second, b) = kept[:2]
    same(fuse(lambda g: first(g)[0] + second(g)[0])(np.ones(3)), a[0] + b[0], rtol=1e-13)
    same(grad(lambda g: first(g)[0].sum() + second(g)[0].sum())(np.ones(3)), a[0] + b[0], rtol=1e-13)


def branching(x, k):
    return x * k if np.exp(x).sum() > 4 else np.sin(x * k)


def with_a_rule(x, k):
    factor = STATE["factor"]
    return custom_vjp(np.sin, lambda g, y, x: (g * factor * k,))(x * k)


def writing(x, k):
    y = x * k * SCALES
    SCALES[0] += 1
    SCALES[0] -= 1
    return y


SCALES, STATE = np.ones(1), {}
FUNCTIONS = {
    "branching": branching,
    "with a rule": with_a_rule,
    "writing": writing,
    "a scan": lambda x, k: scan(lambda c, e: (np.sin(c * k + e), c), x[0], x)[1],
    "a mask": lambda x, k: x * (x[x > 0] * k).cumsum().sum(),
    "a softmax": lambda x, k: nn.softmax(x * k) * x[np.array([0, -1])].sum(),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.breaks("bool")
def test_as_values_sizes_and_dtypes_change(name):
    function, kept = FUNCTIONS[name], []
    want = fuse(lambda x, k, g: vjp(function, x, k)[1](g))
    for step, (size, dtype) in enumerate([(3, "f8")] * 3 + [(40, "f8"), (50, "f8"), (50, "f8"), (3, "f4")]):
        SCALES[0] = STATE["factor"] = step + 1.0
        x, k = values(size, dtype=dtype, seed=step) + step % 2, np.dtype(dtype).type(step + 0.5)
        y, pullback = vjp(function, x, k)
        kept.append((pullback, y, want(x, k, y)))
    for pullback, y, cotangents in kept:
        same(pullback(y), cotangents, rtol=1e-5)

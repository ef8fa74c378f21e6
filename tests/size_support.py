"""Random programs, and sequences of sizes for them that cross the thresholds of the planner and the scheduler."""

import copy
import random

import numpy as np
from support import same, values

import fuseops
from fuseops import nn

STEPS = [
    lambda a, v, t: (a - a.mean(0), v),
    lambda a, v, t: (a / (1 + a.std(-1, keepdims=True)), v),
    lambda a, v, t: (a[1:] - a[:-1], v),
    lambda a, v, t: (a[:t], v[-t:]),
    lambda a, v, t: (a[::2], v[::-1] * 2),
    lambda a, v, t: (a.T, v),
    lambda a, v, t: (a * v.sum() / (1 + len(v)), v),
    lambda a, v, t: (a, (a * a).sum(1)),
    lambda a, v, t: (a, v[: len(a)] + a[: len(v), :1].sum(1)),
    lambda a, v, t: (a, a.reshape(-1)[t // 2 :]),
    lambda a, v, t: (np.tanh(a @ np.ones((a.shape[1], 5)) / (1 + a.shape[1])), v),
    lambda a, v, t: (nn.softmax(a), v),
    lambda a, v, t: (np.concatenate([a, a[-1:] * 2]), np.append(v, v.size)),
    lambda a, v, t: (np.roll(a, 1, 0) + a, v),
    lambda a, v, t: (a + np.arange(a.shape[0])[:, None] / 100, v),
    lambda a, v, t: (a, np.cumsum(v) / np.sqrt(1 + v.size)),
    lambda a, v, t: (a, v + v[v > 0].sum()),
    lambda a, v, t: (a, v + v[:12].sum() + (v * v).sum() + np.ones(12).sum()),
    lambda a, v, t: (_written(a, t), v),
    lambda a, v, t: (a[np.arange(len(a))[::-1]], v),
]

SMALL = (0, 1, 2, 3, 5, 8, 12, 12, 13, 16, 17, 31, 33, 64, 65, 100)
LARGE = (127, 300, 1024, 2049, 8192, 8193, 20_001, 50_000)


def _written(a, t):
    a = a.copy()
    a[1:t, 1:-1] += a[: len(a[1:t]), 2:]
    return a


def program(seed, length):
    steps = random.Random(seed).choices(STEPS, k=length)

    def run(a, v, t):
        for step in steps:
            a, v, _ = *step(a, v, t), t
        return a, v, a.sum() + v.sum(), a.shape

    return run


def calls(seed, count):
    """The arguments begin with equal extents, which later differ."""
    rng = random.Random(seed)
    for number in range(count):
        rows = rng.choice(SMALL + LARGE) if number % 3 == 2 else rng.randint(20, 400)
        columns = 12 if number < count // 2 or rows > 2000 else rng.choice((12, rows, *SMALL))
        length = rows if number < count // 3 else rng.choice((rows, rows + 1, *LARGE))
        yield values(rows, columns, seed=number), values(length, seed=number + 1), rng.choice((rows, 12, rows // 2))


def _state(args):
    return [x.random() if isinstance(x, np.random.Generator) else x for x in args]


def check(function, calls, rtol=1e-9):
    """Each call gives the plain function's result, and the very bits of a function that has seen no other call."""
    fused = fuseops.fuse(function)
    for args in calls:
        ours, fresh, plain = (copy.deepcopy(args) for _ in range(3))
        with np.errstate(all="ignore"):
            expected = function(*plain)
        found = fused(*ours), _state(ours)
        same(found, (expected, _state(plain)), rtol=rtol, atol=rtol * 1e3)
        same(found, (fuseops.fuse(function)(*fresh), _state(fresh)))
    return fused.stats()

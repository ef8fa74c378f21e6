"""Seeded sequences of calls, between which callables, module state, dtypes, layouts and sizes change.

Three copies of one world go through each sequence. One is plain, one keeps its fused function, and one fuses afresh
for each call. The last two must agree bit for bit, since earlier calls may not show in a result.
"""

import functools
import random
import types

import numpy as np
import pytest
from support import same

import fuseops

pytestmark = pytest.mark.breaks

WORLD = """
import enum, functools, types
import numpy as np

gain, offset, table, calls, log = 2.0, 1, np.arange(4.0), 0, []
options = {"scale": 3, "axis": 0}
box = types.SimpleNamespace(middle=np.mean, weight=np.ones(1), last=None)
weights = functools.cache(lambda n: np.ones(n))
Mode = enum.Enum("Mode", "ONLY")
Mode.ONLY.factor = 2

def helper(x, shift=1):
    return x + shift

def set_gain(value):
    global gain
    gain = value

def count():
    global calls
    calls += 1
    return calls
"""

STATEMENTS = [
    "y = y * gain + k",
    "y = y - f(y)",
    "y = y - box.middle(x) * box.weight",
    "y = helper(y) * options.get('scale', 1)",
    "y = y + sum(v for v in options.values())",
    "y = y * weights(1) + table[len(x) % 4]",
    "y = y * Mode.ONLY.factor + module.offset",
    "y = np.tanh(y) + y.mean(options['axis'])",
    "y = y + np.quantile(w := np.unique(x) * 2, 0.5, method='inverted_cdf') / len(w)",
    "y = np.asarray(y, complex); y *= 2; y = y.real",
    "y = np.where(y.real > k, y, other.sum())",
    "y = y * 2 if x.real.sum() > k else y - 1",
    "y = y + (k is offset) + (x is other) + (k in (None, np.nan))",
    "x += 1",
    "other[...] = x[::-1]",
    "table[0] += 1",
    "set_gain(k); y = y * module.gain",
    "y = y + count()",
    "box.last = y * 2",
    "log.append(len(y))",
]

CHANGES = [
    "gain = 5.0",
    "gain = np.float32(0.5)",
    "gain = np.full(1, 3)",
    "offset = 2",
    "table[:] = 7",
    "table = np.arange(4)[::-1]",
    "options['scale'] = 0.5",
    "options['extra'] = 4",
    "options.pop('scale', None)",
    "options['axis'] = -1",
    "box.middle = np.median",
    "box.middle = np.max",
    "box.weight = np.full(1, 2, 'i1')",
    "weights = functools.cache(lambda n: np.full(n, 3))",
    "Mode.ONLY.factor = 5",
    "helper.__defaults__ = (4,)",
    "def helper(x): return -x",
]
CALLABLES = [np.mean, np.median, np.sort, np.abs, np.poly1d([1, 0]), np.poly1d([2, 1]), functools.partial(np.add, 2)]
DTYPES = ["f8", "f8", "f8", "f4", "i4", "c16", ">f8"]
LAYOUTS = [np.copy, np.copy, np.asfortranarray, lambda x: x.copy()[::-1], lambda x: x.repeat(2, 0)[::2]]


def new_world(statements):
    world = types.ModuleType("world")
    world.module = world
    body = "".join(f"    {line}\n" for line in ("y = x", *statements, "return y"))
    exec(f"{WORLD}\ndef step(x, other, k, f):\n{body}", vars(world))
    return world


def observed(world, function, draw):
    """All that one call gives, raises and changes."""
    shape, dtype, layout, is_aliased, k, f = draw
    x = layout((np.arange(np.prod(shape)) % 5).reshape(shape).astype(dtype))
    other = x if is_aliased else np.ones(shape, dtype)
    try:
        result = function(x, other, k, f)
    except (TypeError, ValueError) as error:
        result = type(error).__name__
    state = world.table.copy(), world.gain, world.calls, list(world.log), world.box.last
    return result, x, other, state


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("mode", ["traced", pytest.param("by default", marks=pytest.mark.defaults)])
@pytest.mark.parametrize("seed", range(24))
def test_a_sequence_of_calls(seed, mode):
    rng = random.Random(seed)
    statements = rng.sample(STATEMENTS, 3)
    plain, kept, afresh = worlds = [new_world(statements) for _ in range(3)]
    fused, draw = fuseops.fuse(kept.step), [(6,), "f8", np.copy, False, 1, np.mean]
    choices = [[(6,), (9,), (3, 3)], DTYPES, LAYOUTS, [False, True], [1, 2, 0.5, np.nan], CALLABLES]
    for _ in range(14):
        if rng.random() < 0.5:
            draw[index] = rng.choice(choices[index := rng.randrange(len(draw))])
        if rng.random() < 0.5:
            change = rng.choice(CHANGES)
            for world in worlds:
                exec(change, vars(world))
        got = observed(kept, fused, draw)
        same(got, observed(plain, plain.step, draw), rtol=1e-4, atol=1e-4)
        same(got, observed(afresh, fuseops.fuse(afresh.step), draw))
    assert sum(fused.stats()) == 14

"""Seeded stateful programs, whose results, output and state must be the plain function's after every call.

Their arithmetic is exactly rounded. Their branches depend on draws, and their objects are sometimes one and the same.
"""

import contextlib
import io
import os
import random
import re
import sys
import types

import pytest
from support import same

import fuseops

pytestmark = pytest.mark.breaks

WORLD = """
import collections, dataclasses
import numpy as np

count, total, legacy = 0, np.zeros(4), np.random.RandomState(1)

@dataclasses.dataclass(frozen=True)
class Point:
    x: np.ndarray
    t: float = 0.0

    def __add__(self, other):
        return Point(self.x + other.x, self.t)

    def __rmul__(self, k):
        return Point(k * self.x, self.t)

class Body:
    def __init__(self, seed):
        self.x, self.v, self.t, self.n, self.sigma = np.arange(4.0) + seed, np.ones(4), 0.5, 0, 1.0
        self.log, self.parts, self.table = [0.5], [np.ones(4), np.zeros(4)], {"a": 1.0, "b": np.ones(4)}
        self.recent, self.point, self.extra = collections.deque(maxlen=3), Point(np.ones(4)), None
        self.rows = np.zeros((3, 4))

    def kick(self, by):
        self.v = self.v * 0.5 + by

def counter():
    calls = 0
    def tick():
        nonlocal calls
        calls += 1
        return calls
    return tick

tick, a, b, rng = counter(), Body(0), Body(1), np.random.default_rng(0)
"""

STATEMENTS = [
    "P.x = Q.x * 0.5 + y",
    "P.x, P.v = P.v, P.x",
    "P.v *= 0.5",
    "P.x[1:] += 1",
    "P.n += 1",
    "P.x += 1; P.t = float(y[1]); P.log.append(Q.x.max().item())",
    "P.t = P.t * 0.5 + Q.n",
    "y = y * 0.5 + P.x * Q.t",
    "P.kick(y)",
    "P.log.append(y.max())",
    "P.log.extend([P.t, Q.n])",
    "y = y + P.log[-1]",
    "y = y + len(P.log)",
    "y = y + (1 if P.log else 0)",
    "P.recent.append((P.n, y[0]))",
    "P.parts[1] = Q.parts[-1] * 0.5 + y",
    "for i, part in enumerate(P.parts): Q.parts[i] = part * 0.5 + 1",
    "y = y + np.stack(P.parts)[1]",
    "P.table['a'] = Q.table['a'] + 1",
    "P.table['c'] = y",
    "P.table.update(Q.table, a=P.table.setdefault('c', 2.0)); P.log += [P.n]",
    "for key, item in P.table.items(): P.table[key] = item * 0.5",
    "for item in P.table.values(): y = y + item",
    "y = y + P.table.get('c', 0)",
    "P.extra = Q.extra = items = [y]; items.append(P.t)",
    "P.point = dataclasses.replace(Q.point, x=y + 1, t=P.point.t + 1)",
    "y = Point(y * 0.5).x + P.point.x",
    "count += 1",
    "total = total * 0.5 + y",
    "y = y + count + total + tick()",
    "y = y + rng.random(4)",
    "y = y + rng.normal(0, P.sigma, y.shape)",
    "P.t = rng.uniform(0, 1) + legacy.randn()",
    "y = P.x[rng.integers(0, 4 + (P.sigma == 2), 4)]",
    "rng.shuffle(P.v)",
    "P.v = np.sort(y, kind='heapsort')",
    "P.n += 1; P.x[P.n % 5] = y[Q.n % 4] * 0.5",
    "P.n += 1; P.rows[P.n % 3] = y + Q.rows[Q.n % 3] * 0.5",
    "y = y + P.rows[np.argmax(y) % 3]",
    "k = rng.integers(3); row = P.rows[k]; P.rows[k, 1] = P.t; y = y + row[k : k + 1] + row",
    "P.rows[legacy.randint(3)] += 1",
    "P.point = 0.5 * Q.point + Point(y)",
    "print('at', P.n, P.x, f'{y.max():.3f} after {Q.t}')",
    "P.log.insert(0, 1.0)",
    "P.t = 1 / P.sigma",
]
CONDITIONS = ["rng.random() < 0.5", "P.x.max() > Q.v.max() * 2", "P.n % 2", "legacy.rand() < y[0] % 1"]
CHANGES = ["a.sigma = -1.0", "a.sigma = 0.0", "a.sigma = 2.0", "b.log = a.log", "b.table = a.table", "b.x = a.v"]
CHANGES += ["b.parts = a.parts", "b.__dict__ = a.__dict__", "a.table.pop('c', 0)", *["a.sigma = b.sigma = 1.0"] * 4]


def program(rng):
    def line(choices):
        first, second = rng.choices("pq", k=2)
        return re.sub(r"\bQ\b", second, re.sub(r"\bP\b", first, rng.choice(choices)))

    lines = ["global count, total", "y = p.v + 1"]
    for _ in range(rng.randint(2, 6)):
        lines += [f"if {line(CONDITIONS)}:", f"    {line(STATEMENTS)}"] if rng.random() < 0.25 else [line(STATEMENTS)]
    return "def step(p, q):\n" + "".join(f"    {each}\n" for each in (*lines, "return y"))


def observed(world, step, names):
    """All that one call gives, raises, prints and leaves behind, and which of those objects are the same."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            result = step(*(getattr(world, name) for name in names))
        except (IndexError, ValueError, ZeroDivisionError, RuntimeError) as error:
            assert "fuseops" not in str(error)
            result = type(error)
    bodies = [vars(x) | {"point": vars(x.point), "recent": list(x.recent)} for x in (world.a, world.b)]
    held = [result, *(each for body in bodies for each in (body["x"], body["v"], body["extra"]))]
    variables = world.count, world.total, world.tick.__closure__[0].cell_contents
    streams = world.rng.bit_generator.state, world.legacy.get_state()
    return result, output.getvalue(), bodies, variables, streams, [x is y for x in held for y in held]


@pytest.mark.parametrize("seed", range(int(os.environ.get("FUSEOPS_TEST_PROGRAMS", "20"))))
def test_a_stateful_program(seed, monkeypatch):
    rng = random.Random(seed)
    if seed % 2:
        monkeypatch.undo()  # so that small calls may run as plain NumPy
    plain, mine = worlds = types.ModuleType("plain"), types.ModuleType("mine")
    text = program(rng)
    for world in worlds:
        monkeypatch.setitem(sys.modules, world.__name__, world)
        exec(WORLD + text, vars(world))
    fused = fuseops.fuse(mine.step)
    for _ in range(16):
        if rng.random() < 0.2:
            change = rng.choice(CHANGES)
            for world in worlds:
                exec(change, vars(world))
        names = rng.choice(["ab", "ab", "ab", "aa", "ba"])
        same(observed(mine, fused, names), observed(plain, plain.step, names))
    assert sum(fused.stats()) == 16, text

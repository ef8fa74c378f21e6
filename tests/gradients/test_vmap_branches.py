"""`vmap` of functions that branch and loop on each case's own values."""

import math

import numpy as np
import pytest
from support import same, values
from test_vmap import close, looped

from fuseops import custom_vjp, fuse, grad, jvp, scan, vmap

STATE = {"limit": 1.0}


def softened(v):
    length = np.sqrt((v * v).sum())
    if length > STATE["limit"] and v[0] > 0:
        v[0] = np.log(v[0])
    elif length == 0:
        return np.zeros(3, int)
    return v / max(length, 0.5)


def test_branches_fuse_as_sizes_dtypes_and_state_change(monkeypatch):
    batched = fuse(vmap(softened), strict=True)
    for seed, (size, dtype) in enumerate([(40, "f8"), (40, "f8"), (50, "f8"), (60, "f8"), (40, "f4")]):
        monkeypatch.setitem(STATE, "limit", seed / 2)
        x = values(size, 3, dtype=dtype, seed=seed) * (np.arange(size) > 0)[:, None]
        same(batched(x), looped(softened, x.copy()), rtol=1e-5)
    assert batched.stats().replayed == 2 and not batched.explain(x).loops


def test_a_branch_that_is_not_taken_gives_no_derivative():
    def piece(w, x):
        return np.sqrt(x @ w) if x @ w > 0 else 2 * x @ w

    w, x = values(3), values(9, 3, seed=1)
    slopes = np.where(x @ w > 0, 0.5 / np.sqrt(abs(x @ w)), 2)[:, None] * x
    batched = vmap(piece, (None, 0))
    close(vmap(grad(piece), (None, 0))(w, x), slopes)
    close(grad(lambda w: batched(w, x).sum())(w), slopes.sum(0))
    close(jvp(lambda w: batched(w, x), (w,), (w,))[1], slopes @ w)


@pytest.mark.breaks("NaN", "bool")
def test_nor_does_a_custom_rule_there():
    root = custom_vjp(np.sqrt, lambda g, y, x: (g / (2 * y),))
    piece, x, slopes = lambda x: root(x) if x > 0 else -x, np.array([4.0, -1]), np.array([0.25, -1])
    close(fuse(vmap(grad(piece)), strict=True)(x), slopes)
    close(grad(lambda x: vmap(piece)(x).sum())(x), slopes)


@pytest.mark.breaks("check on values")
def test_only_the_branch_that_is_taken_fails():
    def entry(i, table):
        if i < 0:
            raise KeyError("negative")
        return table[i] if i < 5 else -1.0

    batched, table = vmap(entry, (0, None)), values(4)
    for _ in range(2):
        same(batched(np.array([1, 10**12]), table), np.array([table[1], -1]))
    assert batched.stats() == (1, 1, 0)
    for index, error in [(-1, KeyError), (4, IndexError)]:
        with pytest.raises(error):
            batched(np.array([1, index]), table)


def test_branches_in_a_scan_and_on_a_gpu(cuda_runtime):
    def bounce(x):
        step = lambda c, _: ((0.5 - c if c < 0 else c - 0.3), None)
        return scan(step, x, None, 7)[0]

    x, want = values(5), values(5)
    for _ in range(7):
        want = np.where(want < 0, 0.5 - want, want - 0.3)
    for target in ("cpu", "cuda"):
        close(fuse(vmap(bounce), target=target, strict=True)(x), want)


def test_a_long_for_loop_becomes_a_scan():
    def swing(y, k):
        for _ in range(1000):
            y = y + 0.001 * np.array([y[1], -k * y[0]])
        return y

    y, k = values(4, 2), values(4, seed=1)
    close((batched := vmap(swing))(y, k), looped(swing, y, k))
    assert sum(kernel.launches for kernel in batched.explain(y, k).kernels) < 20


def test_a_while_loop_is_compiled(monkeypatch):
    def halved(pair, table):
        (v, count), last = pair, 0
        while math.hypot(v[0], v[1]) > STATE["limit"] * table[0]:
            v /= 2
            count, last = count + 1, v[0]
        return v, (count, last)

    batched = fuse(vmap(halved, ((1, 0), None), (1, 0)), strict=True)
    for seed, size in enumerate([30, 30, 40, 50]):
        monkeypatch.setitem(STATE, "limit", 1 / (1 + seed))
        x, counts, table = values(2, size, seed=seed) * np.arange(size), np.arange(size), np.ones(1)
        rows, rest = zip(*(halved(each, table) for each in zip(x.T.copy(), counts, strict=True)), strict=True)
        same(batched((x, counts), table), (np.stack(rows, 1), tuple(map(np.array, zip(*rest, strict=True)))))
    assert batched.stats().replayed == 2


def test_compiled_cases_draw_in_order_and_have_one_shape():
    def steps(limit, rng):
        count = 0
        while rng.random() > limit:
            count += 1
        return count

    batched, limits, mine, theirs = vmap(steps, (0, None)), np.linspace(0.1, 1, 20), *map(np.random.default_rng, (0, 0))
    for _ in range(2):
        same(batched(limits, mine), np.array([steps(limit, theirs) for limit in limits]))
    with pytest.raises(ValueError, match="one shape"):
        vmap(np.zeros)(np.array([9, 9, 1]))

"""`vmap` against a Python loop."""

import dataclasses
import pickle

import numpy as np
import pytest
from support import same, values

from fuseops import custom_vjp, fuse, grad, nn, scan, vjp, vmap


def looped(function, *stacks):
    return np.stack([function(*case) for case in zip(*stacks, strict=True)])


def close(got, want):
    same(got, want, rtol=1e-5 if want.dtype == np.float32 else 1e-11, atol=1e-6 if want.dtype == np.float32 else 1e-12)


def test_sizes_dtypes_and_captured_state_change():
    state = {"k": 2.0, "w": values(3)}
    case = lambda v: np.stack([v[0] * state["k"], (v * state["w"]).sum(), v.max()])
    batched = vmap(case)
    for step, (size, dtype) in enumerate(
        [(4, "f8"), (4, "f8"), (40, "f8"), (50, "f8"), (60, "f8"), (1, "f8"), (4, "f4")]
    ):
        state["k"] += 1
        state["w"][0] = step
        x = values(size, 3, dtype=dtype, seed=step)
        close(batched(x), looped(case, x))
    assert batched.stats().replayed >= 2 and batched(np.empty((0, 3))).shape == (0, 3)


def test_axes_trees_and_keywords():
    x, y, w = values(3, 5), values(5, 3, seed=1)[::-1].astype(">f8"), values(3, seed=2)
    case = lambda p, w, *, k: {"sum": p["x"] + p["y"] * w * k * p["c"], "rest": (w + 1, 1.5, None)}
    batched = vmap(case, ({"x": -1, "y": 0, "c": None}, None), {"sum": 1, "rest": (None, 0, None)})
    want = {"sum": x + (y * w * np.arange(5.0)[:, None] * 2).T, "rest": (w + 1, np.full(5, 1.5), None)}
    for _ in range(2):
        same(batched({"c": 2, "x": x, "y": y}, w, k=np.arange(5.0)), want)


def test_nested_inside_fuse():
    distance = lambda a, b: abs(a - b).sum()
    table = fuse(lambda x, y: vmap(vmap(distance, (None, 0)), (0, None))(x, y), strict=True)
    x, y = values(4, 3), values(5, 3, seed=1)
    for _ in range(2):
        close(table(x, y), abs(x[:, None] - y).sum(-1))
    assert table.stats().replayed == 1


@pytest.mark.parametrize("axes", [(0, 0), (0, None), (None, 0)])
def test_products_and_solves(axes):
    def case(a, b):
        solved = np.linalg.solve(a, b[0]), np.linalg.solve(a, b[:2].T).ravel()
        return np.concatenate([(a @ b).ravel(), a @ b[0], a[0] @ b, [a[0] @ b[1]], *solved])

    a, b = values(4, 3, 3) + 5 * np.eye(3), values(4, 3, 3, seed=1)
    args = [x if axis == 0 else x[0] for x, axis in zip((a, b), axes, strict=True)]
    close(vmap(case, axes)(*args), looped(case, *(np.broadcast_to(x, a.shape) for x in args)))


def test_indices_and_writes():
    def case(v, picks, table):
        v[0] += 1
        np.add.at(v, picks, table[picks])
        return v[picks] + table[picks[0]] + np.searchsorted(np.sort(v), 0.1)

    x, picks, table = values(4, 5), values(4, 3, dtype="i8") % 5 - 2, values(6)
    close(vmap(case, (0, 0, None))(x, picks, table), looped(lambda v, p: case(v.copy(), p, table), x, picks))
    same(x, values(4, 5))


def test_scans_inside_and_outside():
    def path(k, xs):
        last, ys = scan(lambda c, x: (np.sin(c * k + x), c), xs[0] * 0, xs, reverse=True)
        return ys + last

    k, xs = values(3), values(3, 6, 2, seed=1)
    close(vmap(path)(k, xs), looped(path, k, xs))
    slope = grad(lambda k, xs: path(k, xs).sum())
    close(vmap(slope)(k, xs), looped(slope, k, xs))
    close(grad(lambda k: vmap(path)(k, xs).sum())(k), looped(slope, k, xs))
    close(scan(lambda c, x: (c + vmap(np.sum)(x), None), np.zeros(6), xs)[0], xs.sum((0, 2)))


def test_gradients_of_a_dataclass_for_each_example():
    @dataclasses.dataclass(frozen=True)
    class Line:
        slope: np.ndarray
        offset: float

        def at(self, x):
            return self.slope @ x + self.offset

    each, x = vmap(grad(lambda line, x: line.at(x) ** 2), (None, 0)), values(5, 3)
    for line in (Line(values(3), 0.5), Line(values(3, seed=1), 2.0)):
        got, twice = each(line, x), 2 * (x @ line.slope + line.offset)
        close(got.slope, twice[:, None] * x)
        close(got.offset, twice)
    assert each.stats().replayed == 1


def test_a_pullback_and_a_custom_rule_in_a_batch():
    def rows(x):
        _, pullback = vjp(lambda x: np.sin(x) * x[0], x)
        return vmap(pullback)(np.eye(3))[0]

    x = values(3)
    close(fuse(rows, strict=True)(x), np.diag(np.cos(x) * x[0]) + np.outer(np.sin(x), [1, 0, 0]))
    scaled = custom_vjp(np.multiply, lambda g, y, v, k: (g * 2, (g * v).sum()))
    got = grad(lambda x, k: vmap(scaled, (0, None))(x, k).sum(), (0, 1))(x := values(4, 3), 5.0)
    same(got, (np.full((4, 3), 2.0), x.sum()), rtol=1e-14)


def test_each_case_draws_its_own_dropout():
    rng = np.random.default_rng(0)
    first, second = vmap(lambda v: nn.dropout(v, 0.5, rng))(np.ones((2, 200)))
    assert {*first} == {0, 2} and (first != second).any()


@pytest.mark.breaks("one after another", "bool")
def test_branches_effects_and_draws_run_case_by_case():
    def halved(v):
        while v.sum() > 1:
            v = v / 2
        return v

    x, seen = abs(values(4, 3)), []
    close(vmap(halved)(x), looped(halved, x))
    close(grad(lambda x: vmap(halved)(x).sum())(x), looped(halved, x) / x)
    assert vmap(lambda v: seen.append(v[0]) or v)(x).shape == (4, 3) and seen == x[:, 0].tolist()
    rng = np.random.default_rng(0)
    close(vmap(lambda v: v + rng.random(3))(x), x + np.random.default_rng(0).random((4, 3)))


def test_pickles():
    same(pickle.loads(pickle.dumps(vmap(np.sum, 1)))(np.ones((2, 3))), np.full(3, 2.0))


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: vmap(np.add)(np.ones(2), np.ones(3)), ValueError, r"one batch size.*\[2, 3\]"),
        (lambda: vmap(np.add, (0,))(np.ones(2), np.ones(2)), TypeError, "in_axes must be a tuple of 2"),
        (lambda: vmap(np.sin, 1)(np.ones(2)), ValueError, "axis 1"),
        (lambda: vmap(np.sin, None)(np.ones(2)), ValueError, "at least one"),
        (lambda: vmap(np.sin, 0.5)(np.ones(2)), TypeError, "integer or None"),
        (lambda: vmap(np.sin)(2.0), TypeError, "of float"),
        (lambda: vmap(np.sin, 0, 2)(np.ones(2)), np.exceptions.AxisError, "out_axes"),
        (lambda: vmap(np.sin, 0, None)(np.arange(2.0)), ValueError, "differs"),
        (lambda: vmap(lambda v: v[v > 0])(np.tri(2)), ValueError, "one shape"),
        (lambda: vmap(lambda v, i: v[i])(np.ones((2, 2)), np.array([0, 2])), IndexError, "out of bounds"),
        (lambda: vmap(np.linalg.inv)(np.array([np.eye(2), np.ones((2, 2))])), np.linalg.LinAlgError, "Singular"),
        (lambda: vmap(grad(lambda v, i: v[i]))(np.ones((2, 2)), np.array([0, 2])), IndexError, "out of bounds"),
    ],
)
@pytest.mark.breaks
def test_errors(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize("reverse", [False, True])
def test_an_ensemble_of_small_states_is_one_recurrence(reverse):
    def path(y, k, pushes):
        def step(state, push):
            y, count = state
            slope = np.stack([y[1] * k[0], -np.sin(y[0]) + push[1]]) + shared[::-1]
            return (y + 0.1 * slope, count + 1), np.outer(y, push)

        (last, count), rows = scan(step, (y, 0), pushes, axis=1, reverse=reverse)
        return rows * last[1] + count

    shared, batched, slope = values(2), vmap(path), grad(lambda *args: path(*args).sum(), 1)
    for size, rounds in [(5, 4), (40, 37), (50, 39), (60, 45)]:
        args = values(size, 2), values(size, 1, seed=1), values(size, 3, rounds, seed=2)
        close(batched(*args), looped(path, *args))
    assert max(kernel.launches for kernel in batched.explain(*args).kernels) < rounds
    close(vmap(slope)(*args), want := looped(slope, *args))
    close(grad(lambda *args: batched(*args).sum(), 1)(*args), want)

"""The work around products, slab by slab. Small whole numbers make every order of summation exact."""

import contextlib

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support import THOROUGH, agrees, does_the_same, peak_bytes, same, values

import fuseops
from fuseops import nn, targets
from fuseops.passes.slabs import regions


def whole(*shape, dtype="f8", seed=0):
    return np.random.default_rng(seed).integers(-2, 3, shape).astype(dtype)


@pytest.fixture
def tiny_slabs(monkeypatch):
    """Any region that is legal is taken, however small."""
    for name in ("MIN_ROWS", "MIN_VECTOR_ROWS", "MIN_RUN_BYTES", "PARTIAL_SHARE", "MIN_BYTES"):
        monkeypatch.setattr(regions, name, 0)
    monkeypatch.setattr(regions, "ENOUGH_SLABS", 4)
    monkeypatch.setattr(regions, "saved_bytes", lambda region, units, uses: len(region.members))
    yield
    targets.compile_graph.cache_clear()


def attention(q, k, v):
    scores = np.where(np.arange(k.shape[-2]) <= np.arange(q.shape[-2])[:, None], q @ k.mT, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def test_plain_attention_stores_no_scores_and_threads_change_no_bit(threads):
    args, results = [values(4, 1024, 8, seed=seed) for seed in range(3)], []
    fused = agrees(attention, *args, rtol=1e-11, atol=1e-13)
    for count in (1, 3):
        threads(count)
        results.append(fused(*args))
    same(*results)
    assert peak_bytes(fused, *args) < 1024 * 1024 * 8 / 4


def test_two_products_with_one_matrix_share_its_slabs():
    args = whole(1000, 150), whole(150), whole(1000)
    assert agrees(lambda a, x, b: a.T @ (a @ x - b), *args).explain(*args).calls == ["slabs"]


def test_new_sizes_are_replayed():
    def nearest(x, y):
        return ((y * y).sum(1) - 2 * x @ y.T).argmin(1)

    fused, y = fuseops.fuse(nearest, strict=True), whole(300, 6)
    for rows in (700, 701, 768, 769, 831, 1000):
        same(fused(x := whole(rows, 6, seed=rows), y), nearest(x, y))
    assert fused.stats().traced <= 2 and "slabs" in fused.explain(x, y).calls


def test_a_lone_product_and_a_wide_one_take_no_slabs():
    a, b = whole(3000, 300, dtype="f4"), whole(300, 300, dtype="f4")
    for function in (lambda a, b: a @ b[:, :40], lambda a, b: np.maximum(a @ b, 0)):
        assert "slabs" not in agrees(function, a, b).explain(a, b).calls


def test_a_gradient_sums_its_slabs_and_zero_absorbs_nan():
    x, w, keep = whole(4100, 20), whole(20, 40), np.arange(4100) % 50 != 7
    want = 2 * x[keep].T @ (x[keep] @ w)
    x[~keep] = np.nan
    gradient = fuseops.fuse(fuseops.grad(lambda w: np.where(keep[:, None], (x @ w) ** 2, 0).sum()), strict=True)
    same(gradient(w), want)
    assert "slabs" in gradient.explain(w).calls


def test_a_large_factor_is_not_read_again_for_each_slab():
    x, w = whole(256, 400, dtype="f4"), whole(6000, 400, dtype="f4")
    fused = agrees(lambda x, w: (x @ w.T).argmax(1), x, w)
    assert peak_bytes(fused, x, w) < w.nbytes


def test_dropout_draws_the_same_numbers_in_slabs():
    x, w = whole(4100, 20), whole(20, 40)
    want = nn.dropout(x @ w, 0.5, np.random.default_rng(0)) @ w.T
    fused = fuseops.fuse(lambda x, w, rng: nn.dropout(x @ w, 0.5, rng) @ w.T, strict=True)
    same(fused(x, w, np.random.default_rng(0)) + 0, want + 0)
    assert "slabs" in fused.explain(x, w, np.random.default_rng(0)).calls


def written(x, w):
    x[:, :3] += 1
    y = x @ w
    y[:, ::2] *= 2
    x -= y @ w.T
    return y.max(0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: (y := x @ w)[1:] - y[:-1],
        lambda x, w: (y := x @ w) - y.sum(0) + y[::-1],
        lambda x, w: (np.abs(w.T @ x.T) * np.arange(len(x))).T.copy(),
        lambda x, w: np.pad(x @ w, ((0, 0), (1, 2)))[np.arange(len(x)), 3],
        lambda x, w: sliding_window_view(np.pad(x @ w, ((0, 0), (1, 1))), 6, 1) @ w,
        written,
    ],
)
def test_what_crosses_slabs_stays_outside(function, tiny_slabs):
    for x in (whole(19, 6), whole(6, 38).T[::-2]):
        assert "slabs" in does_the_same(function, x, whole(6, 7)).explain(x, whole(6, 7)).calls


def test_convolutions_and_their_gradients(tiny_slabs):
    def loss(x, w):
        return (nn.conv_transpose2d(nn.max_pool2d(nn.conv2d(x, w, padding=1), 2), w, stride=2) ** 2).sum()

    args, step = (whole(9, 2, 6, 6), whole(5, 2, 3, 3)), fuseops.grad(loss, (0, 1))
    of_each = [step(x[None], args[1]) for x in args[0]]
    same(step(*args), (np.concatenate([x for x, _ in of_each]), sum(w for _, w in of_each)))
    assert "slabs" in fuseops.fuse(step).explain(*args).calls


STEPS = [
    "{a} @ {b}",
    "{b} @ {a}",
    "{a} @ table[:{a}.shape[-1], :{n}]",
    "table[:{n}, :{a}.shape[-2]] @ {a}",
    "{a} @ table[1, :{a}.shape[-1]]",
    "{a} - {b}",
    "{a} * table[0, :{a}.shape[-1]]",
    "{a}.sum({axis})",
    "{a}.max({axis}, keepdims=True)",
    "{a}.argmax({axis}, keepdims=True) + {a}",
    "{a}.reshape(-1, {a}.shape[-1])",
    "{a}.reshape(len({a}), -1)",
    "np.moveaxis({a}, {axis}, 0)",
    "np.flip({a}, {axis})",
    "{a}[..., 1::2]",
    "np.concatenate([{a}, {a} + 1], {axis})",
]


def random_program(rng, stack, table):
    """The source of a function, each of whose steps takes any earlier values that fit."""
    lines, scope = ["v0 = stack", "v1 = stack.mT @ stack"], {"np": np, "stack": stack, "table": table}
    exec("\n".join(lines), scope)
    while (count := len(lines)) < 9:
        a, b = (f"v{index}" for index in rng.integers(count, size=(2, 3)).max(1))
        step = rng.choice(STEPS).format(a=a, b=b, axis=rng.integers(3), n=rng.choice([1, 5, 9]))
        with contextlib.suppress(ValueError, IndexError):
            if np.ndim(value := eval(step, scope)) and 0 < value.size < 10_000 and abs(value).max() < 1e9:
                scope[f"v{count}"] = value
                lines.append(f"v{count} = {step}")
    return "\n    ".join(["def program(stack, table):", *lines, "return v8 + 0, v7.sum(0), v5 * 2"])


@pytest.mark.parametrize("seed", range(300 if THOROUGH else 5))
def test_random_programs(seed, tiny_slabs):
    stack, table, scope = whole(9, 8, 6, seed=seed), whole(200, 200), {"np": np}
    exec(random_program(np.random.default_rng(seed), stack, table), scope)
    fused = fuseops.fuse(scope["program"], strict=True)
    for args in [(stack, table), (stack[::-1].copy("F"), table.T)][: 1 + THOROUGH]:
        np.testing.assert_equal([x + 0.0 for x in fused(*args)], [x + 0.0 for x in scope["program"](*args)])

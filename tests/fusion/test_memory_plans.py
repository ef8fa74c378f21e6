"""A plan's buffers take about what NumPy's temporaries do, whatever the order and the sizes of the work."""

import copy
import functools

import numpy as np
import pytest
from support import does_the_same, launches, peak_bytes, same, values

import fuseops
from fuseops import targets
from fuseops.fusion import planner

ALLOWANCE = 64 << 10
"""In place of the planner's own, so that small arrays show what large ones would."""
N = 100_000


@pytest.fixture(autouse=True)
def small_allowance(monkeypatch):
    monkeypatch.setattr(planner, "ALLOWANCE", ALLOWANCE)
    yield
    targets.compile_graph.cache_clear()


def stays_near(plain, fused, *args):
    """The function fuses whole, gives the plain one's results, and keeps to the contract's bound. Gives the plan."""
    mine, theirs = copy.deepcopy(args), copy.deepcopy(args)
    same((fused(*mine), mine), (plain(*theirs), theirs), rtol=1e-9, atol=1e-9)
    plan = fused.explain(*args)
    assert plan.kernels and not plan.breaks and not plan.not_replayed
    assert peak_bytes(fused, *mine) <= 1.25 * peak_bytes(plain, *theirs) + 2 * ALLOWANCE
    return plan


def advect(u):
    return u + 0.1 * (np.roll(u, 1) - u)


def keeps(measure, steps, u):
    kept = []
    for _ in range(steps):
        u = advect(u)
        kept.append(measure(u))
    return u, np.array(kept[::-1])


MEASURES = {"an element": lambda u: u[7], "the energy": lambda u: (u * u).sum(), "a slice": lambda u: u[::999].copy()}


@pytest.mark.parametrize("steps", [12, 60])
@pytest.mark.parametrize("name", MEASURES)
def test_what_is_kept_of_each_step_does_not_keep_the_step(name, steps, unrolled):
    def simulate(u):
        return keeps(MEASURES[name], steps, u)

    stays_near(simulate, fuseops.fuse(simulate), values(N))


def chunks(q):
    return [q[start : start + 50] for start in range(0, len(q), 50)]


def nearest(q, k):
    return np.concatenate([(chunk @ k.T).argmax(1) for chunk in chunks(q)])


def attention(q, k):
    out = np.empty_like(q)
    for chunk, part in zip(chunks(q), chunks(out), strict=True):
        scores = chunk @ k.T
        weights = np.exp(scores - scores.max(1, keepdims=True))
        part[:] = (weights / weights.sum(1, keepdims=True)) @ k
    return out


def sum_of_products(q, k):
    return sum(chunk @ k.T for chunk in chunks(q))


def written_in_chunks(q, k):
    out = np.empty((len(q), len(k)))
    for chunk, part in zip(chunks(q), chunks(out), strict=True):
        part[:] = np.tanh(chunk @ k.T)
    return out


def growing_chunks(q, k):
    return np.stack([(chunk @ k[: 150 * n].T).max(1) for n, chunk in enumerate(chunks(q), 1)])


def shrinking_chunks(q, k):
    return np.stack([(chunk @ k[150 * n :].T).max(1) for n, chunk in enumerate(chunks(q))])


def two_passes(q, k):
    top = np.array([(chunk @ k.T).max() for chunk in chunks(q)]).max()
    return sum(np.exp(chunk @ k.T - top).sum() for chunk in chunks(q))


def activated_in_place(q, k):
    hidden = q @ k.T
    return np.tanh(hidden, out=hidden)


def temporary_before_the_result(q, k):
    return (q / (q @ k[1:].T).max()) @ k.T


ON_TWO_TABLES = [
    nearest,
    attention,
    sum_of_products,
    written_in_chunks,
    growing_chunks,
    shrinking_chunks,
    two_passes,
    activated_in_place,
    temporary_before_the_result,
]


@pytest.mark.parametrize("function", ON_TWO_TABLES)
def test_products_take_what_the_program_meant_them_to(function):
    stays_near(function, fuseops.fuse(function), values(600, 8), values(2000, 8, seed=1))


@pytest.mark.parametrize("target", ["vectorize", "cuda"])
@pytest.mark.parametrize("function", [attention, growing_chunks, temporary_before_the_result])
def test_other_targets_run_plans_that_share_memory(function, target, cuda_runtime, monkeypatch):
    monkeypatch.setattr(planner, "ALLOWANCE", 0)
    q, k, fused = values(200, 8), values(640, 8, seed=1), fuseops.fuse(function, target=target)
    same(fused(q, k), function(q, k), rtol=1e-9, atol=1e-9)
    assert not fused.explain(q, k).breaks


def test_products_are_added_into_an_argument_in_place():
    def accumulate(q, k, total):
        for chunk in chunks(q):
            total += chunk @ k.T

    stays_near(accumulate, fuseops.fuse(accumulate), values(600, 8), values(2000, 8), values(50, 2000))


def test_independent_arrays_are_done_one_after_another():
    def each(*arrays):
        return [np.cumsum(x).max() for x in arrays]

    stays_near(each, fuseops.fuse(each), *(values(N, seed=seed) for seed in range(10)))


def test_dtypes_share_memory_where_the_target_allows():
    def two_precisions(q, k):
        return (q @ k.T).max() > 0, (q.astype("f4") @ k.astype("f4").T).max() > 0

    stays_near(two_precisions, fuseops.fuse(two_precisions), values(600, 8), values(2000, 8))


def test_a_plan_for_any_size_is_small_even_if_it_was_made_for_a_small_size(traces, unrolled):
    def relax(x):
        for _ in range(150):
            x = x * 0.9
            x += 0.1
        return x

    fused, x = fuseops.fuse(relax), values(N)
    same(fused(x[:2000]), relax(x[:2000]))
    assert peak_bytes(fused, x) < 1.25 * x.nbytes
    assert traces == ["trace_call"]


def test_a_gradient_keeps_what_a_backward_pass_by_hand_does():
    def loss(w, x):
        for _ in range(12):
            x = np.tanh(x @ w)
        return x.sum()

    def by_hand(w, x):
        layers = [x]
        for _ in range(12):
            layers.append(np.tanh(layers[-1] @ w))
        cotangent, total = 1, 0
        while len(layers) > 1:
            cotangent = cotangent * (1 - layers.pop() ** 2)
            total, cotangent = total + layers[-1].T @ cotangent, cotangent @ w.T
        return total

    for rows in (10, 1000):  # the weights' cotangents are the larger, and then the layers
        stays_near(by_hand, fuseops.grad(loss), values(300, 300) / 20, values(rows, 300))


def test_work_is_cut_for_memory_only_if_it_is_over_the_bound(monkeypatch):
    q, k = values(600, 8), values(500, 8)
    cut = fuseops.fuse(sum_of_products).explain(q, k)
    assert "add is stored: it would otherwise keep its operands in memory" in str(cut)
    monkeypatch.undo()
    targets.compile_graph.cache_clear()
    assert launches(fuseops.fuse(sum_of_products).explain(q, k)) == 1 < launches(cut)


def test_a_plan_in_phases_keeps_the_bits_of_a_sum_that_is_spelled_as_a_loop():
    def total(parts):
        return functools.reduce(np.add, (np.cumsum(part) for part in parts))

    parts = values(12, N)
    stays_near(total, fused := fuseops.fuse(total), parts)
    same(fused(parts), total(parts))


def test_the_rounds_of_a_loop_share_the_buffers_of_their_split_reductions(unrolled):
    def centre(x):
        for _ in range(150):
            x = x - 0.001 * x.mean(0)
        return x

    stays_near(centre, fuseops.fuse(centre), values(6000, 200))


def test_a_cache_that_is_written_after_an_index_is_checked_is_not_copied():
    def step(cache, table, tokens, w):
        cache[5:6] = table[tokens] @ w
        return np.tanh(cache[:6] @ w) @ w

    cache, table, w = values(20_000, 16), values(9, 16), values(16, 16)
    fused = does_the_same(step, cache, table, np.array([3]), w, rtol=1e-9)
    assert peak_bytes(fused, cache, table, np.array([3]), w) < cache.nbytes / 10
    before = cache.copy()
    with pytest.raises(IndexError):
        fused(cache, table, np.array([9]), w)
    np.testing.assert_array_equal(cache, before)

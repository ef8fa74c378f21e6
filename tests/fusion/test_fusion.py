"""What shares a kernel, what is cut, and how `explain` reports it."""

from collections import namedtuple

import numpy as np
import pytest
from support import LARGE, agrees, does_the_same, launches, peak_bytes, same, values

import fuseops

Pair = namedtuple("Pair", "low high")


def reused_at_two_offsets(m, v):
    e = np.exp(m)
    return e[1:] - e[:-1]


def cheap_at_two_offsets(m, v):
    d = m * 2 + 1
    return d[1:] - d[:-1]


def updates_its_temporary(m, v):
    y = m * 2
    row = y[0]
    y += v
    y *= row
    return y, row


CASES = {
    "chain": (lambda m, v: np.tanh(m * v + 1) / 2, 1),
    "outputs that share work": (lambda m, v: {"a": np.exp(m) + v, "b": [np.exp(m) - v]}, 1),
    "an output that another uses": (lambda m, v: Pair(y := np.sin(m), y * y), 1),
    "an output and its transpose": (lambda m, v: (y := m + v, y.T * 2), 1),
    "outputs of two shapes": (lambda m, v: (m + 1, v + 1), 2),
    "views of a computed value": (lambda m, v: (m + v).T[::-1, None, 2:9:3] * 2, 1),
    "a reshape that splits": (lambda m, v: (m + v).reshape(4, 5, 10, 20) * 2, 1),
    "a reshape that joins": (lambda m, v: (m * m).reshape(-1) + 1, 1),
    "a reshape that joins a broadcast": (lambda m, v: (m + v).ravel() + 1, 2),
    "a reshape that copies": (lambda m, v: m.T.reshape(-1) + 1, 2),
    "a reshaped result": (lambda m, v: (m + v).reshape(-1), 1),
    "cheap work is repeated": (cheap_at_two_offsets, 1),
    "expensive work is stored": (reused_at_two_offsets, 2),
    "an expensive row is stored": (lambda m, v: m * np.sin(v), 2),
    "an expensive column is hoisted": (lambda m, v: m * np.sin(m[:, :1]), 1),
    "an element is hoisted": (lambda m, v: m * np.exp(v[3]), 1),
    "in-place updates of a temporary": (updates_its_temporary, 1),
    "unpacked rows": (lambda m, v: sum(row * v for row in m[:3]), 1),
    "lists and new arrays": (lambda m, v: m[:, :3] * [1, 2, 3] + np.arange(3), 1),
    "only views": (lambda m, v: (m.T, v[1:], m), 0),
    "dead work": (lambda m, v: [np.exp(m), v + 1][1], 1),
}


@pytest.mark.parametrize("target", ["cpu", "vectorize"])
@pytest.mark.parametrize("name", CASES)
def test_kernel_count(name, target):
    function, kernels = CASES[name]
    agrees(function, values(20, 200), values(200, seed=1), kernels=kernels, rtol=1e-12, atol=1e-14, target=target)


def operations(function, *args):
    return [name for kernel in fuseops.fuse(function).explain(*args).kernels for name in kernel.operations]


def test_common_subexpressions_merge():
    assert operations(lambda x: np.exp(x * 2) + np.exp(x * 2), values(9)) == ["multiply", "exp", "add"]


def test_work_on_constants_and_scalars_stays_out_of_the_kernel():
    assert operations(lambda x, k: x * (np.sqrt(2 / np.pi) * k + np.exp(k)), values(9), 1.5) == ["multiply"]


def test_equal_results_get_their_own_memory_and_one_result_stays_one():
    def twice(x):
        y = x + 1
        return x + 1, y, y, y[1:]

    fused = fuseops.fuse(twice, strict=True)
    for _ in range(2):
        a, b, c, d = fused(values(9))
        assert not np.shares_memory(a, b) and b is c and d.base is b and a.flags.owndata


def test_a_long_chain_is_cut_into_kernels_that_share_code_and_buffers(unrolled):
    def chain(x):
        for _ in range(5000):
            x = x * 0.999 + 0.5
        return x

    before, x = fuseops.cache_info().compiled, values(100_000)
    fused = agrees(chain, x)
    assert fuseops.cache_info().compiled - before <= 4
    assert "long loop" in fused.explain(x).kernels[0].cuts[0]
    assert peak_bytes(fused, x) < 3.5 * x.nbytes


def test_a_formula_too_large_for_one_kernel_is_cut():
    fused = agrees(eval("lambda x: " + "np.sin(" * 50 + "x" + ")" * 50), values(5000), rtol=1e-13, kernels=2)
    assert "too large" in fused.explain(values(5000)).kernels[0].cuts[0]


@pytest.mark.parametrize("target", ["cpu", "vectorize"])
def test_hundreds_of_inputs(target):
    agrees(lambda *xs: sum(xs), *(values(40, seed=seed) for seed in range(200)), target=target)


def test_an_iterated_stencil_does_not_blow_up():
    def smooth(u):
        for _ in range(40):
            u = (u[2:] + u[:-2]) * 0.5
        return u

    assert launches(agrees(smooth, values(500)).explain(values(500))) <= 40


@pytest.mark.parametrize("target", ["cpu", "vectorize"])
def test_no_temporaries(target):
    x = values(LARGE)
    fused = agrees(lambda x: (x * x + 1) / (x[::-1] - 9), x, target=target)
    assert peak_bytes(fused, x) < 1.15 * x.nbytes


@pytest.mark.breaks
def test_explain_shows_kernels_cuts_breaks_and_outputs():
    def steps(m):
        e = np.exp(m)
        return np.sort(e[1:] - e[:-1], axis=None, kind="heapsort").astype("f4")

    plan = fuseops.fuse(steps).explain(values(4, 5))
    assert [kernel.operations for kernel in plan.kernels] == [["exp"], ["subtract"], ["cast"]]
    assert {kernel.target for kernel in plan.kernels} == {"cpu"}
    assert plan.outputs == [((15,), np.float32)]
    assert (plan.breaks[0].filename, plan.breaks[0].lineno) == (__file__, steps.__code__.co_firstlineno + 2)
    assert "np.sort" in str(plan) and "subtract(" in str(plan)
    cut = fuseops.fuse(reused_at_two_offsets).explain(values(4, 5), None)
    assert "exp is stored: it is expensive" in str(cut)


def test_explain_leaves_its_arguments_alone():
    def change(x, log, state):
        x += 1
        log.append(1)
        state["w"][0] = 5

    x, log, state = values(4, 6)[:, ::2], [], {"w": np.zeros(3), "stream": (n for n in ())}
    assert len(fuseops.fuse(change).explain(x, log, state).kernels) == 2
    same((x, log, state["w"]), (values(4, 6)[:, ::2], [], np.zeros(3)))


def test_a_write_waits_in_the_result_that_has_its_values():
    def relax(u):
        new = (u[:-2] + u[2:]) / 2
        change = abs(new - u[1:-1]).max()
        u[1:-1] = new
        return new, change

    does_the_same(relax, u := values(30, 20))
    assert "y2" not in fuseops.fuse(relax).explain(u).kernels[0].source

"""Under a gradient and on a GPU, a long loop is traced once, as the step of a scan."""

import numpy as np
import pytest
from support import same, values

import fuseops
from fuseops.loops.scans.rounds import Rounds

STEPS = 70


def decay(u, k):
    total, t = 0, 0.0
    for step in range(STEPS):
        t += 0.01
        u = u + 0.01 * k * np.sin(u + t) + np.cos(0.1 * step) / 50
        total += (u * u).sum() * t
    return total + step


def diffuse(start, k):
    u = start.copy()
    for _ in range(STEPS):
        u[1:-1] += 0.1 * k[1:-1] ** 2 * (u[2:] - 2 * u[1:-1] + u[:-2]) / 9
        u[0] = u[1]
    return (u * u).sum()


def leapfrog(start, k):
    old, u, new = start.copy(), start * 1.01, np.zeros_like(start)
    for _ in range(STEPS):
        new[1:-1] = 2 * u[1:-1] - old[1:-1] + 0.01 * np.tanh(k[1:-1]) * (u[2:] + u[:-2])
        old, u, new = u, new, old
    return u.sum() + old[2] - new[3]


def history(start, k):
    y, drive = np.zeros((STEPS + 2, 6)), np.linspace(0, 1, STEPS + 2)[:, None] * k
    y[0] = y[1] = start
    for t in range(1, STEPS + 1):
        y[t + 1] = np.tanh(y[t] - 0.3 * y[t - 1] + drive[t])
        y[t + 1, 0] *= 0.5
    return (y * y).sum()


def elements(start, k):
    x = np.linspace(0, 1, STEPS) * start[0]
    for i in reversed(range(STEPS - 1)):
        x[i] += np.sin(x[i + 1] * k[0])
    return x.sum()


def pairs(start, k):
    state = start, k * 0
    for i, (a, b) in enumerate(zip(np.linspace(0, 1, STEPS)[:, None] * k, np.linspace(1, 2, STEPS))):  # noqa: B905
        x, v = state
        v = v - 0.1 * x * b + a / (i + 1.0)
        v[0] = 0
        state = x + 0.1 * v, v
    return (state[0] * state[1]).sum()


PROGRAMS = [decay, diffuse, leapfrog, history, elements, pairs]


@pytest.fixture
def traced(monkeypatch):
    """The numbers of the rounds that have been traced one by one."""
    seen, real = [], Rounds.trace
    monkeypatch.setattr(Rounds, "trace", lambda self, numbers: seen.extend(numbers) or real(self, numbers))
    return seen


def differences(function, start, k):
    steps = np.eye(len(k)) * 1e-6
    return np.array([(function(start, k + each) - function(start, k - each)) / 2e-6 for each in steps])


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_gradient_traces_only_the_first_rounds_and_the_last(program, traced):
    start, k = values(6), values(6)[::-1] / 2
    value, gradient = fuseops.value_and_grad(program, argnums=1)(start, k)
    same(value, program(start, k), rtol=1e-10)
    np.testing.assert_allclose(gradient, differences(program, start, k), rtol=1e-5, atol=1e-6)
    assert 4 <= len(traced) <= 6


@pytest.mark.usefixtures("cuda_runtime")
@pytest.mark.parametrize("program", [leapfrog])
def test_a_gpu_runs_the_rounds_as_one_step(program, traced):
    start, k = values(6), values(6)[::-1] / 2
    same(fuseops.fuse(program, target="cuda", strict=True)(start, k), program(start, k), rtol=1e-10)
    assert 4 <= len(traced) <= 6


def collects(start, k):
    states = [start]
    for _ in range(STEPS):
        states.append(np.sin(states[-1]) * k)
    return states[5].sum() + len(states)


def aliased(start, k):
    y = np.zeros((STEPS + 1, 6))
    y[0], whole = start, lambda: y.sum(0)
    for t in range(STEPS):
        y[t + 1] = np.sin(whole() * k) / 9
    return y.sum()


def rewrites_a_row(start, k):
    y = np.zeros((STEPS + 1, 6))
    for t in range(STEPS):
        y[t + 1] = np.sin(y[t] + start) * k
        y[t][0] = 0
    return y.sum()


@pytest.mark.parametrize("program", [collects, aliased, rewrites_a_row])
def test_any_other_loop_is_traced_round_by_round(program, traced):
    start, k = values(6), values(6)[::-1] / 2
    gradient = fuseops.grad(program, argnums=1)(start, k)
    np.testing.assert_allclose(gradient, differences(program, start, k), rtol=1e-5, atol=1e-6)
    assert len(traced) == STEPS


@pytest.mark.breaks
@pytest.mark.usefixtures("cuda_runtime")
def test_a_gpu_says_why_a_loop_cannot_stay_there():
    def count(x):
        n = 0
        for v in x:
            if v > 0:
                n += 1
        return n

    with pytest.raises(fuseops.FusionError, match=r"loop at line \d+ is traced round by round, because .*bool"):
        fuseops.fuse(count, target="cuda", strict=True)(values(300))

"""A call that makes an object or stores an attribute, and then has a loop work on it, is replayed."""

import dataclasses
import types

import numpy as np
import pytest
from loop_support import compiles
from support import same, same_story

import fuseops


@dataclasses.dataclass
class Rod:
    u: np.ndarray
    options: dict
    time: float = 0
    peaks: list = dataclasses.field(default_factory=list)

    def step(self):
        self.u[1:] += self.options["rate"] * (self.u[:-1] - self.u[1:])
        self.u, self.time = self.u * 0.5, self.time + 1
        self.peaks.append(self.u.max())

    def spread(self):
        return self.u.max() - self.u.min()


def gives_the_object(u, steps):
    rod = Rod(u.copy(), {"rate": 0.25})
    for _ in range(steps):
        rod.step()
    return rod


def goes_on(u, steps):
    options = {"rate": 0.25}
    rod = Rod(u * 2, options)
    for _ in range(steps):
        rod.step()
    rod.u += rod.spread() * rod.time
    for _ in range(40):
        rod.u = rod.u * 2
        rod.last = rod.u[0]
    return rod.u, rod.last, rod.peaks[-1], rod.options is options


def has_a_tail(u, steps):
    rod, times = Rod(u, {"rate": 0.25}), []
    for _ in range(steps):
        rod.step()
        times.append(rod.time)
    return rod.u, np.array(rod.peaks), np.array(times)


@pytest.mark.parametrize("function", [gives_the_object, goes_on, has_a_tail])
def test_an_object_that_the_call_makes(function):
    def story(wrap):
        run, found = wrap(function), []
        for u, steps in [(np.arange(9.0), 50), (np.ones(9), 50), (np.ones(9), 70), (np.ones(20, "f4"), 40)]:
            found += [vars(result) if type(result := run(u, steps)) is Rod else result, u]
        return found

    same_story(story)
    fused = fuseops.fuse(function)
    fused(np.ones(9), 50), fused(np.arange(9.0), 50)
    assert fused.stats() == (1, 1, 0)


def test_stores_before_a_loop_and_work_after_it():
    def restart(state, u, steps):
        state.rod, state.log = Rod(u + 1, {"rate": 0.5}), []
        for _ in range(steps):
            state.rod.step()
            state.log.append(state.rod.time)
            state.count += 1
        if state.count > 60:
            state.count = 0
        return state.rod.spread() * len(state.log)

    def story(run):
        state = types.SimpleNamespace(count=0)
        return [(run(state, np.arange(9.0) * n, 40 + n), state.count, state.log, vars(state.rod)) for n in range(4)]

    same(story(fused := fuseops.fuse(restart)), story(restart))
    assert fused.stats() == (2, 2, 0)


def test_explain_takes_back_what_the_rest_of_the_function_does():
    def advance(state):
        for _ in range(40):
            state.total += state.x[0]
        state.x[:] = state.x * 2
        return state.total

    state = types.SimpleNamespace(total=0.0, x=np.ones(9))
    compiles(advance, state)
    assert fuseops.fuse(advance).explain(state).loops and state.total == 0 and (state.x == 1).all()


def test_explain_takes_back_a_write_to_an_argument_after_the_loop():
    def advance(state, x):
        for _ in range(40):
            state.total += 1
        x[0] += state.total

    assert fuseops.fuse(advance).explain(types.SimpleNamespace(total=0), x := np.ones(9)).loops and (x == 1).all()


SHARED = types.SimpleNamespace(calls=0, x=np.zeros(9))


def reads_a_store(state, steps):
    state.calls, found = state.calls + 1, []
    for i in range(steps):
        found.append(i)
    return np.array(found), state.calls


def reads_a_write(state, steps):
    state.x[:], found = state.x + 1, []
    for i in range(steps):
        found.append(i)
    return np.array(found), SHARED.x[0]


def has_two_names(state, steps):
    first = second = [steps]
    found = []
    for i in range(steps):
        found.append(i)
    return np.array(found), first is second, first, second


def shares_a_tuple(state, steps):
    pair = [steps], state.x + 1
    return [pair], pair


@pytest.mark.parametrize("function", [reads_a_store, reads_a_write, has_two_names])
def test_the_code_after_a_loop_sees_what_came_before_it(function):
    def story(wrap):
        run, SHARED.calls, SHARED.x = wrap(function), 0, np.zeros(9)
        return [run(SHARED, 40) for _ in range(3)]

    same_story(story)


def test_a_replay_makes_the_list_in_a_shared_tuple_once():
    fused = fuseops.fuse(shares_a_tuple)
    for _ in range(2):
        [first], second = fused(SHARED, 1)
        assert first[0] is second[0]
    assert fused.stats().replayed == 1

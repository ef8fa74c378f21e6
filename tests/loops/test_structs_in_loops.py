"""Named tuples, dataclasses and dicts that a compiled loop makes, and calls with `*` and `**`."""

import collections
import dataclasses

import numpy as np
import pytest
from loop_support import compiles, outcome
from support import same, same_story

import fuseops

Pair = collections.namedtuple("Pair", "x v")


@dataclasses.dataclass(frozen=True)
class Frozen:
    x: np.ndarray
    v: float


@dataclasses.dataclass
class Open:
    x: np.ndarray
    v: float


def fields(state):
    return type(state), state if isinstance(state, tuple | dict) else vars(state)


@pytest.mark.parametrize("kind", [Pair, Frozen, Open])
def test_a_state_that_is_made_anew_in_each_round(kind):
    replace = (
        (lambda state, v: state._replace(v=v)) if kind is Pair else lambda state, v: dataclasses.replace(state, v=v)
    )

    def run(state, divisors):
        history = []
        for each in divisors:
            state = replace(state, state.v + 1)
            state = before = kind(state.x + state.v, v=state.v / int(each))
            history.append(kind(state.x * 2, state.v))
        return state, before, history

    def story(wrap):
        state, before, history = wrap(run)(kind(np.arange(9.0), 0.5), np.arange(1, 50))
        return fields(state), state is before or kind is Pair, list(map(fields, history))

    same_story(story)
    assert len(fuseops.fuse(run).explain(kind(np.ones(9), 0.5), np.arange(1, 50)).loops) == 1
    assert outcome(fuseops.fuse(run), [kind(np.ones(9), 0.5), np.arange(-40, 9)])[0] is ZeroDivisionError


@pytest.mark.breaks
def test_one_that_is_changed_or_has_code_of_its_own_stays_pythons():
    @dataclasses.dataclass
    class Doubled:
        v: float

        def __post_init__(self):
            self.v *= 2

    def run(x):
        history = []
        for i in range(300):
            state = Open(x, Doubled(i).v)
            history.append(state)
            state.v += 1
        return [each.v for each in history]

    same(fuseops.fuse(run)(np.ones(9)), run(np.ones(9)))


def test_a_named_tuple_is_printed_as_one(capsys):
    def run(pair):
        for i in range(40):
            print(Pair(i, 2), f"{Pair(1, i)}", "{}".format(Pair(i, i)))  # noqa: UP032

    run(None), (want := capsys.readouterr())
    fuseops.fuse(run)(None)
    assert capsys.readouterr() == want


def slope(y, rate, *more, shift=0, **options):
    return {"y": y * rate + sum(more) + shift + options["scale"]}


def test_stars():
    def run(y, options):
        for i in range(40):
            y = slope(y, *(0.5, i), 2, **options)["y"] + slope(y, rate=0, **dict(scale=i))["y"]
        return y

    fused = compiles(run, np.ones(9), {"scale": 2})
    for options in ({"scale": 3, "shift": 1}, {"shift": 1}, {"scale": 1, "rate": 2}):
        same(outcome(fused, [np.ones(9), options]), outcome(run, [np.ones(9), options]))


def test_complex_numbers_in_a_list():
    def run(x):
        found, z = [], 0j
        for each in x:
            found.append(z := z * 1j)
            z += each
        return found, np.array(found)

    compiles(run, np.arange(40.0))

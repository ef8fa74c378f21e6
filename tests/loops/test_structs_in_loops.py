"""Named tuples, dataclasses and dicts that a compiled loop makes, and calls with `*` and `**`."""

import collections
import dataclasses
import enum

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
def test_one_that_is_changed_once_it_is_in_a_list_stays_pythons():
    def run(x):
        history = []
        for i in range(300):
            history.append(state := Open(x, i))
            state.v += 1
        return [each.v for each in history]

    same(fuseops.fuse(run)(np.ones(9)), run(np.ones(9)))


@dataclasses.dataclass
class Doubled:
    v: float = 1.5

    def __post_init__(self):
        self.v *= 2


class Smoother:
    rate = 0.5

    def __init__(self, first, *, gain=Doubled):
        self.level, self.state, self.count = first[0], {"season": first * 2, "gain": gain()}, 0

    @property
    def slot(self):
        return self.count % 3

    def __call__(self, value):
        self.level += self.rate * (value - self.level) * self.state["gain"].v
        self.state["season"][self.slot] = self.level
        self.state["last"], self.count = value, self.count + 1
        return self


def test_an_object_with_methods_that_the_loop_makes_and_changes():
    def run(x, start):
        errors = []
        for k in range(12):
            model = Smoother(x[k : k + 3])
            model.count, other = start, model
            for value in x:
                other = other(value)
            other.rate = k
            errors.append(model.level * model.rate + model.state["season"].sum())
        return errors, model.state["last"], model.count, other.rate

    fused = compiles(run, np.arange(20.0), 0)
    same(outcome(fused, [np.arange(20.0), 2**63 - 9]), outcome(run, [np.arange(20.0), 2**63 - 9]))


def test_a_deque_that_the_loop_makes():
    def run(start, most):
        found = []
        for k in range(9):
            queue = collections.deque([(k, start)])
            while queue and len(found) < most:
                depth, value = queue.popleft()
                found.append(value + len(queue))
                for step in range(3 * (depth < 6)):
                    queue.append((depth + 1, value * 2 + step))
        return found, list(queue)

    fused = compiles(run, 1, 10_000)
    for args in ([1, 700], [2**59, 3000]):
        same(outcome(fused, args), outcome(run, args))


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


class Edge(enum.Enum):
    WALL, OPEN, RING = range(3)


class Decay:
    def __init__(self, u):
        self.u = u

    def step(self, rate):
        self.u = self.u * rate


class Source(Decay):
    def step(self, rate):
        super().step(rate)
        self.u += 1


class Clipped(Decay):
    def __init__(self, u, edge):
        super().__init__(u * 2)
        self.edge = edge

    def step(self, rate):
        super().step(rate=rate)
        if self.edge == Edge.WALL or (self.edge in (Edge.OPEN,) and self.u.dtype != np.float32):
            self.u[0] = 0


class Both(Clipped, Source):
    pass


def test_super_and_enums():
    def run(model):
        for _ in range(40):
            model.step(0.5)
            (fresh := Both(model.u, model.edge)).step(2)
        return fresh.u

    def story(wrap):
        fused = wrap(run)
        cases = [(Clipped, Edge.WALL, "f8"), (Both, Edge.RING, "f8"), (Both, Edge.OPEN, "f8"), (Both, Edge.OPEN, "f4")]
        return [fused(kind(np.arange(9, dtype=dtype), edge)) for kind, edge, dtype in cases]

    same_story(story)
    assert fuseops.fuse(run).explain(Both(np.ones(9), Edge.RING)).loops


def test_going_through_dicts():
    def descend(weights, limit):
        for step in range(40):
            slopes, limit = {"a": weights["b"], "b": 1}, limit * 3
            for name, weight in weights.items():
                weights[name] = weight - slopes[name] * step
                weights["b"] += 1
            for slope in slopes.values():
                limit += slope is None
        return weights["a"]

    fused = compiles(descend, {"a": np.arange(9.0), "b": 0.5}, 0)
    for args in ([{"b": 1.5, "a": np.ones(9)}, 0], [{"a": np.ones(9), "b": 2}, 2**40], [{"b": 1, "c": 2}, 0]):
        same(outcome(fused, args), outcome(descend, args))


@dataclasses.dataclass
class Doubling:
    x: float
    count: int

    def __post_init__(self):
        self.x *= 2


@pytest.mark.breaks(".")
def test_replace_runs_a_post_init():
    def last(x):
        for i in range(40):
            found = dataclasses.replace(Doubling(x[i], 0), count=i)
        return found

    assert fuseops.fuse(last)(np.ones(40)) == Doubling(2, 39)


@pytest.mark.breaks(".")
def test_a_dict_that_grows_while_the_loop_goes_through_it():
    def count(table, total):
        for i in range(4000):
            for _ in table:
                if i == 3500:
                    table.update(c=1)
                total += 1
        return total

    with pytest.raises(RuntimeError, match="changed size"):
        fuseops.fuse(count)({"a": 1, "b": 2}, 0)


@pytest.mark.breaks("among the keywords after")
def test_a_mapping_is_read_before_the_keywords_that_follow_it():
    def bump(options):
        options["a"] += 1
        return 2

    def total(options):
        result = 0
        for _ in range(40):
            result += weigh(**options, c=bump(options))
        return result

    def weigh(a, c):
        return a * c

    assert fuseops.fuse(total)({"a": 0}) == total({"a": 0}) == 1560

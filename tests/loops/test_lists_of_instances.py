"""Loops over lists of instances whose attributes are numbers."""

import dataclasses
import itertools
import math

import numpy as np
import pytest
from support import same, same_story

import fuseops
from fuseops.loops import columns


@dataclasses.dataclass(slots=True)
class Walker:
    x: float
    v: float
    m: float


class Thing:
    drag = 0.99

    def move(self, dt):
        self.x += dt * self.v


class Body(Thing):
    def __init__(self, x, v, m):
        self.x, self.v, self.m = x, v, m

    @property
    def energy(self):
        return self.m * self.v * self.v / 2

    def move(self, dt):
        super().move(dt)
        self.v *= self.drag


def bodies(count=9, kind=Body):
    return [kind(float(i * i), 0, 1 + i / 4) for i in range(count)]


def state(items):
    return [(each.x, each.v, each.m) for each in items]


def pull(a, b):
    a.v += b.m * (b.x - a.x) / math.sqrt(1 + (b.x - a.x) * (b.x - a.x))


def by_identity(items, steps):
    for _ in range(steps):
        for a in items:
            for b in items:
                if a is not b:
                    pull(a, b)
        for a in items:
            a.x += a.v / 100


def by_slices(items, steps):
    for _ in range(steps):
        for i, a in enumerate(items):
            for b in items[i + 1 :]:
                pull(a, b)
        items[0].x -= items[-1].v + np.array([each.x for each in items]).max() / 100
    return a.v


def by_pairs(items, steps):
    for _ in range(steps):
        for a, b in itertools.combinations(items, 2):
            pull(b, a)
        for a, b in zip(items[::2], items[:0:-2], strict=False):
            a.x, b.x = b.x, a.x + 1


def by_index(items, steps):
    total = 0.0
    for step in range(steps):
        for i in range(len(items)):
            pull(items[i], items[(i * step) % len(items) - 2])
            total += items[i].v
    return total


@pytest.mark.parametrize("kind", [Body, Walker])
@pytest.mark.parametrize("function", [by_identity, by_slices, by_pairs, by_index])
def test_each_way_through_a_list_compiles(function, kind):
    fused = fuseops.fuse(function)
    for count in (9, 70, 9):
        ours, theirs = bodies(count, kind), bodies(count, kind)
        same((fused(ours, 40), state(ours)), (function(theirs, 40), state(theirs)))
    plan = fused.explain(ours, 40)
    assert len(plan.loops) == 1 and not plan.breaks and state(ours) == state(theirs)


class System:
    def __init__(self, items):
        self.items, self.time = items, 0.0

    def step(self, dt):
        for each in self.items:
            each.move(dt)
        self.time += dt

    def run(self, steps):
        energies, fastest = [], self.items[0].m
        for _ in range(steps):
            self.step(0.1)
            energies.append(max(each.energy for each in self.items))
        return np.array(energies), fastest


def test_methods_properties_and_class_constants():
    def story(wrap):
        system, run = System([Body(1.0, i - 3.0, 2.0) for i in range(8)]), wrap(System.run)
        seen = [run(system, 50), run(system, 50)]
        system.items[3].drag = 0.5
        system.items.append(Body(np.float32(1), 2, np.float64(3)))
        return seen, run(system, 50), state(system.items), system.time, [list(vars(each)) for each in system.items]

    same_story(story)


def spoiled(how):
    items = bodies()
    match how:
        case "twice":
            items[5] = items[2]
        case "shared":
            items[5].__dict__ = vars(items[2])
        case "hidden":
            items[4].move = lambda dt: None
        case "missing":
            del items[6].v
        case "huge":
            items[6].x = 2**70
        case "zero":
            items[7].m = 0
        case "text" | "array":
            items[3].x = "3" if how == "text" else np.ones(2)
        case "subclass":
            items[8].__class__ = type("Still", (Body,), {"move": lambda self, dt: None})
    return items


@pytest.mark.breaks
@pytest.mark.parametrize("how", ["twice", "shared", "hidden", "missing", "huge", "zero", "text", "array", "subclass"])
def test_an_unusual_list_has_pythons_outcome(how):
    def simulate(items, other):
        for _ in range(70):
            for each in items:
                each.v += other.x / each.m / 1000
                each.move(0.5)
        return each

    def story(wrap):
        run, seen = wrap(simulate), []
        for items, is_member in ((bodies(), False), (spoiled(how), False), (bodies(), True), (bodies(), False)):
            try:
                seen.append(run(items, items[1] if is_member else Body(1.0, 0, 0)) is items[-1])
            except Exception as error:
                seen.append(type(error))
            seen.append([{name: x for name, x in vars(each).items() if name != "move"} for each in items])
        return seen

    same_story(story)


@pytest.mark.breaks
@pytest.mark.defaults
@pytest.mark.parametrize("is_given", [False, True])
def test_stores_before_the_loop_and_reads_after_it(is_given):
    def simulate(items, steps):
        items = items or [Body(float(i), 0.0, 1.0) for i in range(9)]
        items[2].v, before = 5.0, items[2].x
        for step in range(steps):
            for each in items:
                each.move(0.5)
            if step == 100:
                items.append(Body(0.0, 1.0, 1.0))
        return items[2].x - before, state(items)

    def story(wrap):
        run, items = wrap(simulate), bodies() if is_given else None
        return [run(items, steps) for steps in (600, 600, 90)]

    same_story(story)


@pytest.mark.breaks("Python does all but the long loops")
@pytest.mark.defaults
def test_a_list_that_the_call_makes_compiles_untraced(monkeypatch):
    def simulate(steps):
        system = System([Body(1.0, i - 3.0, 2.0) for i in range(8)])
        return system.run(steps)

    runs, write_back = [], columns.Column.write_back
    monkeypatch.setattr(columns.Column, "write_back", lambda column: runs.append(write_back(column)))
    fused = fuseops.fuse(simulate)
    same([fused(600), fused(700)], [simulate(600), simulate(700)])
    assert fused.stats() == (0, 0, 2) and len(runs) == 2 * len(("x", "v", "m", "drag"))


@pytest.mark.breaks
def test_assigning_the_class_constant_gives_each_instance_its_own():
    def reset(items):
        for _ in range(70):
            for each in items:
                each.drag = 0.99

    fuseops.fuse(reset)(items := bodies())
    assert [vars(each).get("drag") for each in items] == [0.99] * len(items)


@pytest.mark.breaks
@pytest.mark.parametrize(("count", "steps"), [(9, 70), (1, 70), (1, 2)])
def test_a_slot_with_two_names(count, steps):
    class Aliased(Walker):
        __slots__ = ()
        position = Walker.x

    def simulate(items):
        for _ in range(steps):
            for each in items:
                each.x += 1
                each.position *= 0.5
                each.v += each.x
        return state(items)

    def story(wrap):
        run, items = wrap(simulate), bodies(count, Aliased)
        return run(items), run(items)

    same_story(story)


@pytest.mark.breaks
@pytest.mark.defaults
def test_a_list_of_objects_that_only_python_changes_is_not_copied():
    def simulate(items):
        total = 0
        for step in range(2000):
            for i in range(100):
                total += i * step
            if step == 140:
                items.pop()
        return total, state(items)

    same_story(lambda wrap: wrap(simulate)(bodies()))


@pytest.mark.breaks
@pytest.mark.defaults
@pytest.mark.parametrize("count", [2, 9])
def test_formatted_text_shows_an_object_as_it_was_then(count, capsys):
    class Shown(Body):
        def __repr__(self):
            return f"at {self.x}"

    def simulate(items):
        for step in range(600):
            for each in items:
                each.x += 1
                each.v = 1.0
                if step == 150:
                    print(f"{each}")
                    print(f"{each}", each.move(1.0))

    same_story(lambda wrap: (wrap(simulate)(bodies(count, Shown)), capsys.readouterr().out))

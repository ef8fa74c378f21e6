"""Stores, appends, new instances, messages and draws are replayed: in order, exactly once, and never stale."""

import collections
import contextlib
import copy
import dataclasses
import functools
import gc
import io
import logging
import random
import threading
import time
import types

import numpy as np
import pytest
from support import LARGE, same, same_story, values

import fuseops
from fuseops import fuse
from fuseops.trace.replay import budget

pytestmark = pytest.mark.defaults

X = values(12)
CALLS = 0


def state(thing):
    if isinstance(thing, np.random.Generator):
        return thing.bit_generator.state
    if isinstance(thing, np.random.RandomState):
        return thing.get_state(legacy=False)
    if isinstance(thing, random.Random):
        return thing.getstate()
    if isinstance(thing, list | tuple):
        return list(map(state, thing))
    if dataclasses.is_dataclass(thing):
        return type(thing), [state(getattr(thing, field.name)) for field in dataclasses.fields(thing)]
    return {name: state(each) for name, each in vars(thing).items()} if hasattr(thing, "__dict__") else thing


def replays(function, *args, calls=6, traced=1, kernels=None):
    """Each call on the same objects does what the plain function does, and all but the first few are replays."""
    fused, (mine, theirs) = fuse(function), (copy.deepcopy(args) for _ in range(2))
    for _ in range(calls):
        same(state([fused(*mine), mine]), state([function(*theirs), theirs]))
    assert fused.stats() == (calls - traced, traced, 0)
    assert kernels is None or len(fused.explain(*mine).kernels) == kernels
    same(state(mine), state(theirs))


class Base:
    def __init__(self, x):
        super().__init__()
        self.x = x


class Particle(Base):
    def __init__(self, x, speed=1.0):
        super().__init__(x)
        self.speed, self.steps, self.history, self.table = speed, 0, [], {}

    @property
    def speed(self):
        return self._speed

    @speed.setter
    def speed(self, value):
        self._speed = abs(value)

    def moved(self, dt):
        return Particle(self.x + self.speed * dt, -self.speed)

    def step(self, dt):
        self.steps += 1
        self.x = self.moved(dt).moved(dt / self.steps).x
        self.history.append({"step": self.steps, "x": self.x})
        return self.history[-1]


@dataclasses.dataclass(frozen=True, slots=True)
class Phase:
    q: np.ndarray
    p: np.ndarray
    notes: list = dataclasses.field(default_factory=list)
    energy: np.ndarray = dataclasses.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "energy", self.q * self.q + self.p * self.p)


def test_a_method_and_its_temporary_objects_are_one_kernel():
    replays(Particle.step, Particle(X), 0.1, kernels=1)


def test_dataclasses_and_namespaces():
    def drift(phase, dt):
        half = dataclasses.replace(phase, q=phase.q + phase.p * dt)
        return Phase(half.q, half.p - half.q * dt), types.SimpleNamespace(dt=dt, last=half.notes)

    replays(drift, Phase(X, X * 2), 0.5, kernels=1)


@pytest.mark.parametrize(
    "bad",
    [
        lambda phase: setattr(phase, "q", phase.p),
        lambda phase: dataclasses.replace(phase, energy=0),
        lambda phase: dataclasses.replace(phase, r=0),
        lambda phase: Phase(phase.q),
        lambda phase: object.__setattr__(phase, "r", 0),
    ],
)
@pytest.mark.breaks
def test_misuse_raises_what_python_does(bad):
    with pytest.raises(Exception) as wanted:
        bad(Phase(X, X))
    with pytest.raises(wanted.type):
        fuse(bad)(Phase(X, X))


def test_globals_and_nonlocals(monkeypatch):
    monkeypatch.setitem(globals(), "CALLS", 0)
    mean = np.zeros(12)

    @fuse(strict=True)
    def note(x):
        global CALLS
        nonlocal mean
        CALLS += 1
        mean = mean + (x - mean) / CALLS

    for k in range(4):
        note(np.full(12, float(k)))
    assert CALLS == 4 and (mean == 1.5).all() and note.stats() == (3, 1, 0)


def test_closures_that_come_to_share_a_variable():
    def pair():
        n = 0

        def bump():
            nonlocal n
            n += 1

        return bump, lambda: n

    def story(wrap):
        step, (bump, read), (_, other) = wrap(lambda f, g: f() or X * g()), pair(), pair()
        return [step(bump, each) for each in (other, other, read, read, other)]

    same_story(story)


def test_messages_are_written_once_and_in_order(caplog):
    log = logging.getLogger("run")

    def step(x, k):
        print("before", x[:2], k, sep=" | ")
        x += k
        log.warning("sum %s", x.max())
        print(f"step {k:3d}: {x.max():.2f}", end="!\n")
        print("{:>4} is {top:.1f}".format(k, top=x.max()))  # noqa: UP032

    def story(wrap):
        caplog.clear()
        with contextlib.redirect_stdout(io.StringIO()) as output:
            fused, x = wrap(step), np.zeros(5)
            for k in range(4):
                fused(x, k)
        assert fused is step or fused.stats() == (3, 1, 0)
        return output.getvalue(), [(each.getMessage(), each.lineno, each.funcName) for each in caplog.records]

    same_story(story)


@pytest.mark.breaks
@pytest.mark.parametrize(
    "show",
    [
        lambda k: print(f"{k:.1f}".center(9, "*")),
        lambda k: print(len(f"{k}"), f"{k!r:>9}", f"{1:{int(k)}}"),
        lambda k: print(f"{k}", Base(1).x, end=f"{k}\n"),
        lambda k: print("{:{}}".format(k, int(k)), "{}".format(k)[1:], "{!r}".format(k)),  # noqa: UP032
        lambda k: print("%.2f" % k, f"{k}" if k else ""),  # noqa: UP031
    ],
)
def test_a_text_that_is_worked_on_is_real(show, capsys):
    same_story(lambda wrap: [(f(k), capsys.readouterr().out) for f in [wrap(show)] for k in (1.0, 2.0, 3.0)])


@pytest.mark.breaks
def test_a_message_does_not_wait_for_a_long_computation(monkeypatch):
    monkeypatch.setattr(fuseops.trace.tracer, "MESSAGE_DELAY", LARGE)

    def long(x):
        print("starting")
        return x * 2 + 1 - x

    assert "must not wait" in fuse(long).explain(values(LARGE)).not_replayed


@pytest.mark.breaks
def test_both_sides_of_a_branch_after_a_write_and_a_draw_share_a_replay():
    def metropolis(chain, rng):
        chain.x *= 0.5
        chain.steps += 1
        proposal = chain.x + rng.normal(size=12)
        if rng.random() < proposal.max() - 1:
            chain.x = proposal
            chain.history.append(chain.steps)

    replays(metropolis, Particle(X), np.random.default_rng(0), calls=40, traced=2)


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937, np.random.Philox, np.random.SFC64])
@pytest.mark.parametrize("kind", [np.random.Generator, np.random.RandomState])
def test_a_generator_is_rewound_before_a_new_branch_is_traced(kind, bits):
    def coin(rng):
        return rng.standard_normal(3) * 2 if rng.standard_normal() > 0 else rng.random(2) * 2

    replays(coin, kind(bits(0)), calls=12, traced=2)


def test_two_generators_on_one_stream():
    def coin(new, old):
        first, second, third = new.random(), old.randn(), new.random(2)
        return third * first if second > old.rand() - 0.5 else third * 2

    def story(wrap):
        fused, new = wrap(coin), np.random.default_rng(0)
        return [fused(new, old) for old in [np.random.RandomState(new.bit_generator)] * 12]

    same_story(story)


def test_pythons_generator():
    def coin(x, rng):
        return x * rng.gauss(0, 1) if rng.gauss(0, 1) > rng.random() - 0.5 else x + rng.randint(1, 6)

    replays(coin, X, random.Random(0), calls=12, traced=2)


DRAWS = [
    lambda x, rng: x + rng.uniform(-1, 1, size=x.shape) * rng.random(dtype=np.float32),
    lambda x, rng: x[rng.integers(0, len(x), 5)] * 2,
    lambda x, rng: rng.normal(x * 2, 0.5) * rng.poisson(abs(x) * 2),
    lambda x, rng: rng.choice(x, 4, replace=False) * rng.choice([-1, 1], p=[0.25, 0.75]),
    lambda x, rng: rng.shuffle(x) or x[rng.permutation(12)] * 2,
    lambda x, rng: rng.multivariate_normal(x[:2], [[1, 0], [0, 1]], 3) * 2,
    lambda x, rng: fuseops.random.uniform(rng, 12) * rng.random() + fuseops.random.uniform(rng, 12),
]


@pytest.mark.parametrize("draw", DRAWS)
def test_draws_keep_numpys_stream(draw):
    replays(draw, X, np.random.default_rng(0), calls=3)


def test_the_legacy_functions():
    def story(wrap):
        np.random.seed(0)
        fused = wrap(lambda x: x + np.random.randn(12) * np.random.randint(9))
        results = [fused(X) for _ in range(3)]
        assert not hasattr(fused, "stats") or fused.stats() == (2, 1, 0)
        return results, np.random.get_state()

    same_story(story)


@pytest.mark.breaks
def test_an_exception_leaves_what_came_before_it():
    def step(box, rng, sigma):
        box.steps += 1
        box.x += rng.random()
        box.history.append(rng.normal(0, sigma))
        box.steps += 10

    def story(wrap):
        fused, box, rng = wrap(step), Particle(X.copy()), np.random.default_rng(0)
        for sigma in (1.0, 1.0, -1.0, 1.0):
            with contextlib.suppress(ValueError):
                fused(box, rng, sigma)
        return state([box, rng])

    same_story(story)


class Diverged(TypeError):
    def __str__(self):
        return f"at {self.args[0]}"


@pytest.mark.breaks
@pytest.mark.parametrize("kind", [ValueError, KeyError, TypeError, Diverged])
def test_an_exception_that_holds_an_array_repeats_no_write(kind, monkeypatch):
    monkeypatch.setattr(budget, "PLAIN_ELEMENTS", 0)

    def step(x, limit):
        x += 1
        try:
            if len(x) > limit:
                raise kind(x)
        except KeyError:
            return x.missing

    fused = fuse(step)
    for n in range(3, 9):
        with pytest.raises((kind, AttributeError)) if n > 5 else contextlib.nullcontext():
            fused(x := np.zeros(n), 5)
        same(x, np.ones(n))


def epoch(box):
    try:
        yield box.x
    finally:
        box.steps += 1
        box.history.insert(0, box.steps)


def holds_an_epoch(box):
    batches = epoch(box)
    box.history.insert(0, next(batches) * 2)


def leaves_an_epoch(box):
    for x in epoch(box):
        return x * 2


@pytest.mark.breaks
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("step", [holds_an_epoch, leaves_an_epoch])
def test_a_generator_of_an_abandoned_trace_ends_in_silence(step):
    mine, theirs = Particle(X), Particle(X)
    fuse(step)(mine), step(theirs)
    gc.collect(1)
    same(state(mine), state(theirs))


def walk(x, rng):
    position = 0.0
    for i in range(len(x)):
        position += rng.random()
        x[i] += position
    return x / position


def test_a_loop_that_writes_and_draws_and_whose_variable_is_used():
    replays(walk, values(500), np.random.default_rng(0))


def test_a_loop_is_not_taken_back_while_another_thread_may_write_beside_it():
    fused = fuse(walk)
    fused(values(500), np.random.default_rng(0))
    (thread := threading.Thread(target=fused, args=(values(500), np.random.default_rng(0)))).start()
    thread.join()
    assert fused.stats() == (0, 2, 0)


@pytest.mark.breaks("defaultdict|indexing")
def test_a_history_by_name():
    def note(x, history, latest, tops):
        history["top"].append(x.max())
        latest.update({"x": x * 2}, calls=latest.setdefault("calls", 0) + 1)
        tops += [x.min()]

    def story(wrap):
        fused, held = wrap(note), (collections.defaultdict(list), {}, [])
        for k in range(5):
            fused(X + k, *held)
            held[0].pop("top") if k == 3 else None
        assert fused is note or fused.stats() == (2, 1, 2)
        return held

    same_story(story)


def test_a_float_that_is_only_stored_takes_no_break():
    def decay(box):
        box.x *= 0.5
        box.history.append(float(box.x.max()))
        box.table["low"] = box.x.min().item()
        return float(box.x[0])

    replays(decay, Particle(X), traced=2)  # the first call adds a key


class Model:
    def __init__(self):
        self.params = {"w": X.copy(), "b": X * 2}

    @functools.cached_property
    def rate(self):
        return 0.25

    def step(self, slope):
        for name in self.params:
            self.params[name] = self.params[name] - self.rate * slope
        logging.getLogger("run").debug("done")


@pytest.mark.breaks("reading .rate")
def test_a_loop_over_a_dict_replays_once_a_cached_property_has_its_value():
    fused, mine, theirs = fuse(Model.step), Model(), Model()
    for _ in range(5):
        fused(mine, X), theirs.step(X)
    same(state(mine), state(theirs))
    assert fused.stats() == (3, 1, 1)


def test_indices_and_windows_that_move():
    def step(box, data, record):
        box.steps += 1
        box.x = box.x * 0.5 + data[box.steps : box.steps + 2].max(0) + data[np.argmax(box.x)]
        record[box.steps] = box.x.max()

    replays(step, Particle(X), values(20, 12), np.zeros(9))


def flips(x, rng):
    i = rng.integers(12)
    if rng.random() < x[i] * x[(i + 1) % 12]:
        x[i] *= -1


def bins(x, rng):
    x[int(rng.random() * 12)] += 1


def batches(x, rng):
    start = rng.integers(9)
    return x[start : start + 3].max()


@pytest.mark.breaks("bool")
@pytest.mark.parametrize(("step", "traced"), [(flips, 2), (bins, 1), (batches, 1)])
def test_a_drawn_index_needs_no_new_trace(step, traced):
    replays(step, X, np.random.default_rng(0), calls=40, traced=traced)


def test_nor_does_a_drawn_size_or_an_index_that_follows_from_a_time():
    replays(lambda rng: rng.normal(size=rng.integers(20, 99)).max(), np.random.default_rng(0), calls=20, traced=2)

    def forced(box, forcing):
        box.speed += 0.5
        box.x = box.x + forcing[int(box.speed / 0.5)]

    replays(forced, Particle(X), values(30), calls=20, traced=2)


def test_a_tuple_times_one():
    replays(lambda x, n: [x.reshape((1,) * n + x.shape) * 2 for _ in range(2)], X, 1)


@dataclasses.dataclass
class Vector:
    x: np.ndarray

    def __add__(self, other):
        return Vector(self.x + other.x) if isinstance(other, Vector) else NotImplemented

    def __rmul__(self, k):
        return Vector(k * self.x)

    def __getitem__(self, key):
        return self.x[key]


def test_special_methods_are_traced():
    def midpoint(y, dt):
        y += dt * (y + 0.5 * y)
        return y[1:] * 2

    replays(midpoint, Vector(X), 0.25, kernels=1)


@pytest.mark.breaks
def test_a_special_method_that_declines():
    with pytest.raises(TypeError, match="unsupported operand"):
        fuse(lambda y: y + 1)(Vector(X))


def test_a_clock_is_read_on_each_call_and_in_order():
    fused = fuse(lambda x: (time.perf_counter_ns(), x * 2, time.perf_counter_ns()))
    times = [each for _ in range(3) for each in (time.perf_counter_ns(), *fused(X)[::2])]
    assert times == sorted(times) and fused.stats() == (2, 1, 0)


def keys(box):
    box.steps += 1
    box.table[box.steps] = box.x.max()


def grows(box):
    box.x = np.append(box.x, sum(box.x))


def counts(box):
    box.history.append(box.x.max() * len(box.history))


def picks(box):
    box.steps += 1
    box.history.append(np.trim_zeros(box.x > box.steps / 9) * 2)


def formats(box):
    box.steps += 1
    box.history.append(f"step {box.steps}")


def describes(box):
    box.x = box.x + 1
    box.history.append(f"top {box.x.max():.2f}")


def ages(box):
    box.day += 1


def differentiates(box, series=np.polynomial.Chebyshev([1, 2, 3])):  # noqa: B008
    box.history.append(series.deriv()(box.x))


@pytest.mark.breaks
@pytest.mark.parametrize("function", [keys, grows, counts, picks, formats, describes, ages, differentiates])
def test_a_small_call_that_could_never_replay_is_not_traced_each_time(function, traces):
    mine, theirs, fused = Particle(X), Particle(X), fuse(function)
    mine.day = theirs.day = np.datetime64("2020-01-01")
    for _ in range(9):
        fused(mine), function(theirs)
    same(state(mine), state(theirs))
    assert fused.stats() == (0, 0, 9) and len(traces) == 1


def test_a_look_up_by_a_changing_integer_is_replayed():
    def step(box, rates, rows):
        box.steps += 1
        box.history.append(box.steps)
        box.x = box.x * rates.get((box.steps, "rate"), 1.0) + rows[box.steps % 5] * rates[box.steps]

    rates = {k: k / 9 for k in range(9)} | {(k, "rate"): 0.5 for k in range(4)}
    replays(step, Particle(X), rates, [X + k for k in range(5)], traced=2)


@pytest.mark.breaks
def test_such_a_look_up_sees_a_missing_key_and_a_store_by_another_name():
    def step(first, second, k):
        first[0] = X * k
        try:
            return second[k] * 2
        except LookupError as error:
            return str(error)

    def story(wrap):
        fused, pairs = wrap(step), [({0: X}, {0: X, 1: -X}), ([X], [X, -X])]
        return [fused(*given, k) for a, b in pairs for given in ((a, b), (b, b)) for k in (1, 2, 3, 1, 0, 2)]

    same_story(story)


@pytest.mark.breaks("bool|overlap")
def test_a_write_waits_out_a_branch_and_so_needs_no_copy(monkeypatch):
    monkeypatch.setattr(fuseops.trace.journal.undo, "MAX_SAVED_BYTES", 0)

    def relax(u, v):
        u[1:-1] = (u[2:] + u[:-2]) / 2
        return u[3] * 2 if abs(u - v).max() > 0.05 else v.max()

    replays(relax, X**2, np.linspace(X[0] ** 2, X[-1] ** 2, 12), calls=150, traced=2)
    same_story(lambda wrap: [(f(u, u if k % 2 else X), u) for f in [wrap(relax)] for k in range(4) for u in [X * k]])

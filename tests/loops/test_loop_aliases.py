"""A loop changes something that has a second name, or that the function reads again."""

import heapq
import random
import signal
import types

import numpy as np
import pytest
from loop_support import defined, outcome
from support import LARGE, same, same_story, values

import fuseops

X = values(300)


def test_the_rest_of_a_function_reads_and_assigns_a_closure_variable():
    def story(wrap):
        count = last = 0

        @wrap
        def tally(x):
            nonlocal count
            for value in x:
                count += value > 0
            return count, count + 1

        @wrap
        def note(x, seen):
            nonlocal last
            for value in x:
                seen.append(value)
            last = len(seen)

        seen = tally(X), tally(X), tally(X), count, note(X, []), note(X, [1.0]), last
        assert not hasattr(tally, "stats") or tally.stats().replayed == 1
        return seen

    same_story(story)


def test_a_place_is_read_through_its_module_or_its_dict():
    def story(wrap):
        module, state = types.ModuleType("model"), types.SimpleNamespace(n=0)
        exec("calls = 0\ndef rate(x):\n    global calls\n    calls += 1\n    return 2 * x", vars(module))

        @wrap
        def run(x, items):
            total = 0.0
            for value in x:
                state.n += 1
                total += module.rate(value) + module.calls + items["n"]
            return total

        return [run(X, items) for items in ({"n": 5}, vars(state), {"n": 5}, vars(state))]

    same_story(story)


@pytest.mark.parametrize("ending", ["best", "best, np.max(seen)"])
def test_a_variable_with_no_native_form_may_keep_its_value(ending):
    search = defined(
        "def f(x, least):\n    best, seen = np.array(0.0), []\n    for value in x:\n"
        f"        {'seen.append(value)' if 'seen' in ending else 'pass'}\n"
        f"        if value > least:\n            best = value\n    return {ending}"
    )
    same_story(lambda wrap: list(map(wrap(search), [X] * 4, (0.0, 99.0, 0.0, 99.0))))


@pytest.mark.breaks
@pytest.mark.parametrize(
    "change", ["for row in rows: row.append(i)", "push(rows[i % 6], x[i])", "last = rows[0]; str(i)"]
)
def test_python_changes_a_list_inside_one_of_the_functions(change):
    fill = defined(
        "def f(x, first, push):\n    rows, y, last = [[first, 0.5] for _ in range(6)], abs(x), []\n"
        f"    for i in range(4000):\n        {change}\n    last.append(1)\n    return rows, y.max()"
    )
    args = values(LARGE), 2.0, heapq.heappush
    same(fuseops.fuse(fill)(*args), fill(*args))


@pytest.mark.breaks
@pytest.mark.parametrize("start", ["pass", "alive = [t, 2, 3, 4]"])
def test_a_gap_shortens_the_list_that_a_loop_goes_through(start):
    cull = defined(
        f"def f(alive):\n    total = 0\n    for t in range(3000):\n        {start}\n        for p in alive:\n"
        "            total += p\n            if t == 1500 and p == 2: alive.remove(p)\n    return total"
    )
    same(outcome(fuseops.fuse(cull), [[1, 2, 3, 4]]), outcome(cull, [[1, 2, 3, 4]]))


def test_an_array_is_twice_in_one_item():
    def pairs(x, found):
        for t in range(40):
            row = x + t
            found.append((row, row))

    fuseops.fuse(pairs)(X, found := [])
    assert len(found) == 40 and all(a is b for a, b in found)


@pytest.mark.breaks
def test_text_shows_an_array_as_it_was_when_formatted(capsys):
    def step(u):
        u[0] += 1
        return u[0]

    def report(u):
        for i in range(50):
            if i % 20 == 0:
                print(f"{u}", step(u))

    same_story(lambda wrap: (wrap(report)(np.zeros(8)), capsys.readouterr().out))


@pytest.mark.breaks
def test_a_comprehension_hides_the_counter_of_a_scan():
    def total(a):
        s = 0.0
        for i in range(100):
            s = 0.9 * s + a * x[i] + sum([a * x[i] for i in range(3)])
        return s

    x = X
    assert np.isclose(fuseops.grad(total)(1.0), total(1.0))


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")
@pytest.mark.parametrize("step", ["np.sort(x, kind='heapsort')[0]", "draw()", "round(s, 2) % 3"])
def test_a_time_limit_stops_a_loop_that_keeps_the_gil(step):
    def expire(*_):
        raise TimeoutError

    run = fuseops.fuse(
        defined(f"def f(x, n, draw):\n    s = 0.0\n    for i in range(n):\n        s += {step}\n    return s")
    )
    run(X, 100, random.random)
    former = signal.signal(signal.SIGVTALRM, expire)
    try:
        with pytest.raises(TimeoutError):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            run(X, 10**12, random.random)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, former)

"""Lists in a compiled loop: the function's own, those from outside, and those that the loop makes."""

import copy
import gc
import logging
import os
import sys
import weakref

import numpy as np
import pytest
from loop_support import compiles, outcome
from support import run_python, same, same_story, values

import fuseops

N = 300


def lorenz(state):
    x, y, z = state
    return np.array([10 * (y - x), x * (28 - z) - y, x * y - 3 * z])


def test_a_history_of_numbers_and_rows():
    def integrate(start, steps):
        times, states = [0], [start]
        for _ in range(steps):
            state = states[-1] + 0.001 * lorenz(states[-1])
            times.append(times[-1] + 0.001)
            states.append(state)
        return np.array(times), np.stack(states), len(times)

    compiles(integrate, np.ones(3), N)


def test_a_new_count_of_items_is_replayed():
    def decays(rng, left):
        t, events = 0.0, []
        while left > 0:
            t += rng.exponential(1 / left)
            left -= rng.integers(1, 4)
            events.append((t, left))
        return np.array(events), np.mean(events, axis=0)

    fused = compiles(decays, np.random.default_rng(0), 200, rtol=1e-12)
    for left in (100, 400):
        args = np.random.default_rng(left), left
        same(outcome(fused, args), outcome(decays, args), rtol=1e-12)
    assert fused.stats().traced == 1


def test_items_keep_their_types():
    def tally(x, counts, seen):
        for v in x:
            counts[int(abs(v) * 9) % 70] += v if v > 1 else 1
            if v < -1:
                seen.append(v < -2 or len(seen))

    compiles(tally, values(N, dtype=np.float32), [0] * 70, ["first"])


def test_lists_that_the_loop_makes_and_swaps():
    def distance(a, b):
        above = list(range(len(b) + 1))
        for i, x in enumerate(a, 1):
            row = [i] + [0] * len(b)
            for j, y in enumerate(b, 1):
                row[j] = min(above[j] + 1, row[j - 1] + 1, above[j - 1] + (x != y))
            above = row
        return above

    compiles(distance, [n % 3 for n in range(70)], [n % 4 for n in range(80)])


def test_a_stack_and_a_long_list_of_tuples():
    def reach(edges, count):
        seen, waiting = [False] * count, [0]
        while waiting:
            node = waiting.pop()
            seen[node] = True
            waiting.extend([b for a, b in edges if a == node and not seen[b] and b not in waiting])
        return seen

    compiles(reach, [(n % 50, n * 7 % 90) for n in range(100)], 90)


def test_generator_expressions_and_comprehensions():
    def scan(m, out):
        for i in range(len(m)):
            squares = [m[i, j] * m[i, j] for j in range(4)]
            out[i] = sum(m[i, j] for j in range(4) if j != 2) + max(squares[1:]) + np.argmin(squares)
            if any(v > 2 for v in m[i]) or i in (3, 5):
                out[i] = min(v for v in m[i] if v > 1.5)

    m = np.abs(values(N, 4)) + np.array([0, 0, 0, 1.6])
    compiles(scan, m, np.zeros(N))
    compiles(scan, m * 0, np.zeros(N))  # the least of nothing


def test_a_comprehension_outside_any_loop():
    def roughness(x, k):
        steps = np.array([abs(x[i] - x[i - 1]) if x[i] > k else 0.0 for i in range(1, len(x))])
        return max(steps[i] * i for i in range(len(steps))), steps * 2

    compiles(roughness, values(N), 0.5, loops=2)


def test_unpacked_arguments_and_other_shorthands():
    def predation(y, a, b):
        return [a * y[0] - b * y[0] * y[1], y[0] * y[1] - y[1]]

    def euler(y, args, options):
        seen = []
        for _ in range(N):
            y = y + options.get("dt", 0.01) * np.asarray(predation(y, *args)) * options.get("sign", 1)
            if (total := y[0] + y[1]) > 3:
                seen += [total, -total]
        return y, seen

    compiles(euler, np.array([1.0, 2.0]), (1.5, 1), {"sign": -1})


def test_an_array_in_a_list_stays_the_same_array():
    def chain(x, limit):
        found = []
        for i in range(N):
            if i % 3 == 2:
                x = x * 2
            found.append(x)
            if i == limit:
                x += 1
        return found, x

    def story(wrap):
        start, run = np.ones(2), wrap(chain)
        results = [run(start, limit) for limit in (-1, 9, 0)]
        return results, [(a[0] is start, a[2] is a[4], a[4] is a[5], a[-1] is x) for a, x in results]

    same_story(story)


def test_a_call_keeps_no_argument_alive():
    def sums(x):
        found = []
        for i in range(N):
            found.append(x[0] + i)
        return found

    x = np.ones(3)
    fused, reference = compiles(sums, x), weakref.ref(x)
    gc.collect()  # a first compilation may leave garbage that holds the callers' frames
    gc.disable()
    try:
        fused(x)
        del x
        assert reference() is None
    finally:
        gc.enable()


def test_an_exception_leaves_the_items_so_far():
    def reciprocals(numbers, found):
        for n in numbers:
            found.append(1 / n)

    compiles(reciprocals, [*range(-70, 70)], [])
    compiles(reciprocals, [*range(1, 70), 2**70], [])


def test_one_list_under_two_names():
    def both(a, b):
        for i in range(N):
            a.append(len(b) + i)

    def story(wrap):
        run, a, b = wrap(both), [], []
        return run(a, b), run(b, b), run(b, a), a, b

    same_story(story)


def test_lists_in_a_dict_of_the_functions_own():
    def record(x):
        log = {"low": [], "high": [], "last": None}
        for v in x:
            if v < 0:
                log["low"].append(v)
            else:
                log["high"].append((v, 1))
                log["last"] = v
        return log

    compiles(record, values(N))


@pytest.mark.breaks
def test_a_list_with_a_second_name_is_not_replaced():
    def collect(x):
        found = other = []
        for v in x:
            found.append(v)
        return other

    same_story(lambda wrap: wrap(collect)(values(50)))


@pytest.mark.breaks
def test_sum_rounds_as_pythons_does():
    def totals(out):
        for i in range(len(out)):
            out[i] = sum([1e16, 1.0 * i, -1e16])

    same_story(lambda wrap: outcome(wrap(totals), (np.zeros(N),)))
    assert bool(fuseops.fuse(totals).explain(np.zeros(N)).loops) == (sys.version_info < (3, 12))


@pytest.mark.parametrize("rounds", [50, 200_000])
@pytest.mark.parametrize("item", [float, lambda k: k if k % 2 else np.float32(k), lambda k: (k, k > 40)])
def test_a_list_from_outside_is_used_in_place_until_a_loop_is_long(rounds, item):
    def shuffle(items, rounds):
        for i in range(rounds):
            j = i * 7 % len(items)
            items[j], items[-1] = items[-1], items[j]
            if i % 10_000 == 20:
                items.append(items[0])
        return items[3]

    compiles(shuffle, list(map(item, range(100))), rounds)


@pytest.mark.parametrize("odd", [3, 2**70, "text", (1.0,), np.float64(2)])
@pytest.mark.parametrize("start", [0, 150_000])
def test_an_item_of_a_rare_type_is_left_to_python(odd, start):
    def double(items, start):
        for i in range(start + 100):
            if i >= start:
                items[i - start] *= 2

    compiles(double, [0.5] * 50 + [odd] + [1.5] * 49, start)


def test_a_logger_is_asked_on_each_call_whether_it_drops_messages(caplog):
    logger = logging.getLogger("simulation")

    @fuseops.fuse(strict=True)
    def count(n):
        for i in range(n):
            logger.debug("round %d", i)

    for level in (logging.INFO, logging.DEBUG, logging.INFO, logging.DEBUG):
        caplog.clear()
        with caplog.at_level(level, logger.name):
            count(40)
        assert caplog.messages == [f"round {i}" for i in range(40) if level == logging.DEBUG]


def test_a_history_of_dicts():
    def simulate(u, steps):
        history = []
        for step in range(steps):
            u = u + 0.1 * np.roll(u, 1)
            history.append({"step": step, "state": u.copy(), "ends": (u[0], u[-1])})
        return history

    compiles(simulate, np.arange(9.0), 50)


def test_numbas_prange_is_range():
    import numba

    def squares(x):
        for i in numba.prange(len(x)):
            x[i] *= x[i]

    compiles(squares, np.arange(99.0))


def test_a_basis_that_grows_and_is_gone_through():
    def arnoldi(start):
        basis = [start]
        for k in range(40):
            w = np.roll(basis[-1], 1) + k
            for q in basis:
                w -= q % 3
            basis.append(w + basis[k // 2])
        return basis

    compiles(arnoldi, np.arange(9))


def test_a_list_of_small_arrays_is_read_and_they_stay_themselves():
    def flat(rows, out):
        for x, p, step in rows:
            out += p[1] * x + step
        return out, x

    rows = [(np.arange(3.0) + k, np.eye(3, dtype="f4") * k, k) for k in range(50)]
    assert compiles(flat, rows, np.zeros(3))(rows, np.zeros(3))[1] is rows[-1][0]
    same_story(lambda wrap: wrap(flat)(own := copy.deepcopy(rows), own[7][0]))


def test_an_array_fits_the_block_that_a_list_has_left():
    """Python's debug allocator aborts at a write past a block. A reversed slice goes by way of a copy."""
    code = """
        import numpy as np, fuseops

        def reverse(tour, rng):
            for _ in range(2000):
                i, j = sorted(rng.integers(1, len(tour), size=2))
                if rng.random() < 0.002:
                    tour[i:j] = tour[i:j][::-1]

        fused, kept = fuseops.fuse(reverse, strict=True), []
        for seed in range(500):
            fused(np.arange(45), np.random.default_rng(seed))
            kept.append(np.empty(344, "u1"))  # so that the next block lies elsewhere in a cache line
        assert fused.explain(np.arange(45), np.random.default_rng(0)).loops
    """
    run_python(code, os.environ | {"PYTHONMALLOC": "debug"})

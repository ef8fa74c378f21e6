"""Lists of lists, dicts, sets, deques and heaps in a compiled loop."""

import collections
import heapq

import numpy as np
import pytest
from loop_support import compiles, outcome
from support import same, same_story, values

import fuseops

CODES = np.random.default_rng(0).integers(0, 9, 90)
EDGES = [[((3 * u + k) % 70, 1 + (u * k) % 5 / 4) for k in range(u % 4 + 1)] for u in range(70)]


def test_a_table_that_the_function_makes():
    def common(a, b):
        table = [[0] * (len(b) + 1) for _ in range(len(a) + 1)]
        for i in range(len(a)):
            for j in range(len(b)):
                table[i + 1][j + 1] = table[i][j] + 1 if a[i] == b[j] else max(table[i][j + 1], table[i + 1][j])
        return table

    compiles(common, CODES[:40], CODES[40:])


def smooth(table, first, big):
    for i, row in enumerate(table):
        for j in range(1, len(row)):
            row[j] = (row[j - 1] + table[i - 1][-j] + first[1] * big) % 1000
        first[1] += sum(row[:2])
    return table[2]


@pytest.mark.parametrize(
    "table",
    [
        lambda: [list(range(9)) for _ in range(9)],
        lambda: [[1] * 9] * 70,
        lambda: [[0.5] * 8 + [np.float32(2) if i == 31 else 0.5] for i in range(70)],
        lambda: [[1] * (9 - (i == 30)) for i in range(70)],
        lambda: [(1,) * 9 if i == 33 else [2**70 if i == 31 else 1] * 9 for i in range(70)],
    ],
)
@pytest.mark.breaks("calls sum on Python's floats")  # from Python 3.12
def test_rows_may_be_shared_ragged_or_of_other_types(table):
    fused = fuseops.fuse(smooth)
    for shares, big in ((False, 1), (True, 1), (False, 2**55)):
        args = (rows := table()), rows[3] if shares else [1, 2], big
        same(outcome(fused, args), outcome(smooth, args))


def test_shortest_paths():
    def dijkstra(edges, source):
        best, heap, order = np.full(len(edges), np.inf), [(0, source)], []
        while heap:
            far, u = heapq.heappop(heap)
            if far < best[u]:
                best[u] = far
                order.append((u, len(heap)))
                for v, weight in edges[u]:
                    heapq.heappush(heap, (far + weight, v))
        return best, order

    compiles(dijkstra, EDGES, 1)


def test_a_search_with_a_deque_a_set_and_a_dict():
    def search(edges, queue, seen, depth):
        while queue:
            u = queue.popleft()
            for v, _ in edges[u]:
                if v not in seen:
                    seen.add(v)
                    depth[v] = depth[u] + 1
                    queue.append(v)
        return len(seen)

    compiles(search, dict(enumerate(EDGES)), collections.deque([1]), {1}, {1: 0})
    compiles(search, dict(enumerate(EDGES[:60])), collections.deque([1]), {1}, {1: 0})


def test_counts_keep_their_keys_and_their_order():
    def tally(codes, text, words, groups):
        counts = {}
        for i, code in enumerate(codes):
            counts[code] = counts.get(code, 0) + 1
            counts[i % 2, text[i]] = counts[0] / 2 if 0 in counts else -1
            words[text[i : i + 2]] += 1
            groups[i % 7].append(len(groups))
        return [(type(key), key, value) for key, value in counts.items()]

    args = CODES, "GATTACA" * 13, collections.Counter(), collections.defaultdict(list)
    same(outcome(fuseops.fuse(tally), args), outcome(tally, args))
    assert len(fuseops.fuse(tally).explain(*args).loops) == 1


def test_a_row_that_grows_while_it_is_gone_through():
    def grow(rows):
        for i in range(60):
            for x in rows[i]:
                if x < 3:
                    rows[i * i % 50].append(x + 1)

    compiles(grow, [[0] for _ in range(60)])


def test_a_long_list_is_popped_in_place():
    def drain(stack, count):
        total = 0
        for i in range(count):
            total += stack.pop() + stack.pop(-i - 1)
            stack.append(total)
        return total

    def story(wrap):
        run, stack = wrap(drain), [float(x) for x in range(1100)]
        first = stack[0]
        return run(stack, 40), stack[0] is first, run(stack, 200), run(stack, 100), stack

    same_story(story)


def test_tuples_compare_by_their_first_difference():
    def extremes(x):
        low, high, flags = (np.inf, -1), (-np.inf,), []
        for i, v in enumerate(x):
            low = min(low, (abs(v) // 0.5, i))
            if (v, -i) > high:
                high = v, -i
            flags.append(((i % 2, v) <= (1, 0.0), (v, i) == low, (i % 3, 1) in [(0, 1), (2, 2)]))
        return low, high, flags

    compiles(extremes, values(90))

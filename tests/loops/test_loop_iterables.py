"""What a compiled `for` goes through, other than a range, an array or a list: grids of indices, and strings."""

import itertools
from itertools import combinations, product

import numpy as np
import pytest
import tqdm
from loop_support import compiles, outcome
from support import same, values

import fuseops
from fuseops.loops import runner

GRID = values(120).reshape(12, 10)


def stencil(a, big):
    out = np.zeros_like(a)
    for i, j in itertools.product(range(1, 11), range(1, 9)):
        out[i, j] = a[i - 1, j] + a[i, j + 1] + (big * i * j) % 7
    return out


def triples(a, big):
    found = []
    for i, j, k in combinations(range(len(a)), 3):
        if i == j - 1:
            continue
        found.append((i, j, k, big * i * k % 7))
        if len(found) > 100 + big % 2 * 100:
            break
    else:
        return found, i
    return found, -1


def snapshot(a, big):
    total = 0
    for n, (x, y, z) in enumerate(product(a[0], (1, 0.5), a[1])):
        a[0, n % 10] += 1
        total += x * y * z + big * n % 7
    return total


def cells(a, big):
    total = 0
    for (i, j), v in np.ndenumerate(a.T):
        a[j - 1, i] += 1
        total += v * (big * i * j % 7)
        for w in a[::5, ::4].flat:
            total -= w
        for p, q in combinations(a[:3], 2):
            total += p[i] * q[i] + sum(u * v for u, v in product(range(2), repeat=2))
    return total


def endless(a, big):
    for n in itertools.count(3):
        if big * n % 1009 == 1 or n > 2000:
            return n


@pytest.mark.parametrize("function", [stencil, triples, snapshot, cells, endless])
def test_grids_go_on_in_python_from_any_round(function):
    fused = compiles(function, GRID, 2)
    for args in ((GRID, 3), (GRID, 2**59 + 1), (GRID, 2**61), (GRID[:9], 2)):
        same(outcome(fused, args), outcome(function, args))


@pytest.mark.breaks
def test_a_function_that_only_has_the_name_of_a_grid():
    def product(a, b):
        return zip(a, b, strict=False)

    def total(n):
        s = 0
        for i, j in product(range(n), range(1, n)):
            s += i * j
        return s

    assert fuseops.fuse(total)(30) == total(30) and fuseops.fuse(total)(900) == total(900)


def distance(a, b):
    row = np.arange(len(b) + 1)
    for i, x in enumerate(a, 1):
        corner, row[0] = row[0], i
        for j in range(len(b)):
            corner, row[j + 1] = row[j + 1], min(row[j] + 1, row[j + 1] + 1, corner + (x != b[j]))
    return row[-1]


def test_a_new_string_compiles_nothing(monkeypatch):
    fused = compiles(distance, "GATTACA" * 9, "TAGACAT" * 8)
    monkeypatch.setattr(runner, "CompiledLoop", type("Refused", (), {"__init__": None}))
    for args in (("ACGT" * 20, "CAT" * 11), ("a b" * 30, "b" * 9)):
        same(fused(*args), distance(*args))


def test_a_choice_among_strings():
    def gaps(first, second):
        count = 0
        for i in range(99):
            for text in (first, second, "--"):
                count += text[i % len(text)] == "-"
        return count

    compiles(gaps, "AC-T", "G--")


def test_strings_are_compared_and_searched():
    def scan(text, motif, mode):
        counts, last = np.zeros(7, int), None
        for i, c in enumerate(reversed(text)):
            word = text[i : i + 3]
            counts[0] += word == "ATG" or word < motif
            counts[1] += c in "GC" and c != last
            counts[2] += motif in text[i : i + 9]
            counts[3] += c in motif or c in ("N", "-")
            counts[4] += ord(c) if mode == "codes" else "A" <= c < "G"
            counts[5] += bool(text[i + 5 :]) + (chr(ord(c) + 1) == text[-i - len(motif)])
            last = c
        return counts, last, word

    fused = compiles(scan, "ATGCN-TTAG" * 9, "T", "codes")
    for args in (("ATGGTA" * 9, "", "x"), ("ATGGTA" * 9, "GT", "x")):
        same(outcome(fused, args), outcome(scan, args))


@pytest.mark.parametrize(
    ("start", "last", "shown"), [(-(2**62), 500, "300/300"), (-(2**62), 151, "149/300"), (2**62, 500, "300/300")]
)
def test_progress_bars(capsys, start, last, shown):
    def run(u, start, last):
        for step in tqdm.trange(300, desc="outer"):
            for i, x in tqdm.tqdm(enumerate(u), disable=True):
                u[i] = x + 1
            start += 2**55
            if step + 1 == last:
                break
        return u, start

    compiles(run, np.zeros(9), start, last)
    assert shown in capsys.readouterr().err.rpartition("outer")[2]


@pytest.mark.breaks
def test_another_function_with_tqdms_name():
    def run(u, tqdm):
        for i in tqdm(range(900)):
            u[i % 9] += i
        return u

    same(fuseops.fuse(run)(np.zeros(9), lambda x: x[::2]), run(np.zeros(9), lambda x: x[::2]))

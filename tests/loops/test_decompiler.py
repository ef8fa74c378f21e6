"""A function with no source gets its syntax tree from its bytecode."""

import ast
import linecache

import numpy as np
import pytest
from loop_support import Program, compiles, defined
from support import values

import fuseops
from fuseops.loops.front.decompiler.flow import is_equivalent
from fuseops.loops.front.source import definition_of


def executed(text):
    scope = {"np": np}
    exec(text, scope)
    return scope["f"]


SEARCH = """
def inside(x, y, limit=4):
    return 0 <= x * x + y * y < limit
def f(re, im):
    counts, step = np.zeros((len(im), len(re)), dtype=np.int32), abs(-1)
    for row, b in enumerate(im):
        for column, a in enumerate(re):
            x = y = 0.0
            n = 0
            while inside(x, y) and n != 50:
                x, y, n = x * x - y * y + a, 2 * x * y + b, n + step
                if n == 40 or (a > 0.9 and not b > 0):
                    break
            else:
                counts[row, column] += n if n % 2 else -n
    return counts[1:, ::2]
"""


def test_a_function_and_its_helper_from_exec():
    compiles(executed(SEARCH), np.linspace(-2, 1, 9), np.linspace(-1, 1, 7))


def test_source_that_has_changed_is_not_used():
    f = defined("def f(x):\n    s = 0.0\n    for v in x:\n        s += v\n    return s\n")
    linecache.cache[f.__code__.co_filename][2][3] = "        s -= v\n"
    compiles(f, values(50))


def test_an_exception_keeps_its_line():
    fused = fuseops.fuse(executed("def f(x):\n    for i in range(99):\n        pass\n        x[i] = 1\n"))
    with pytest.raises(IndexError) as caught:
        fused(np.zeros(50))
    assert caught.traceback[-1].lineno + 1 == 4


@pytest.mark.parametrize(
    "body",
    [
        "while True:\n  a -= 1\n  if a < 0:\n   continue\n  while b:\n   b -= 1\n  if b is None:\n   return a",
        "for i in a:\n  for j in b:\n   if i < j < 3:\n    break\n  else:\n   continue\n  break\n return i",
        "for i in a:\n  for j in b:\n   if i:\n    return i, j\n   elif j not in (1, 2):\n    return 1",
        "a.x[b], (b, a.y) = b, a\n a.z **= 2\n a[1:] //= b or a and -0.0",
        "assert a, f'{a!r:>{b}} and {b:.3f}'\n raise ValueError({'a': a, 'b': b}) from None",
        "g = lambda c, d=2: c + a if d else b\n def h(e):\n  return g(e)\n return h",
        "return np.array([i * j for i in a if i for j in b]), sum(k for k in a), [1, 2, 3]",
        "global total\n total += f(a if b else 1, b)",
    ],
)
def test_what_is_rebuilt(body):
    assert isinstance(definition_of(executed(f"def f(a, b):\n {body}").__code__).node, ast.FunctionDef)


def test_random_programs_are_rebuilt():
    texts = (Program(seed).text.replace("1:1 + 5]", "1:6]") for seed in range(25))  # from 3.14 `-=` tells them apart
    assert all(definition_of(executed(text).__code__) for text in texts)


@pytest.mark.parametrize("body", ["try:\n  a()\n except KeyError:\n  b()", "while (b := a()) > 0:\n  a(b)", "a(*b)"])
def test_what_is_not_understood_is_left_alone(body):
    assert definition_of(executed(f"def f(a, b):\n {body}").__code__) is None


@pytest.mark.parametrize(
    ("first", "second"), [("a + 0.0", "a + -0.0"), ("a + 1", "a + True"), ("a and b", "a or b"), ("a(b=1)", "a(c=1)")]
)
def test_code_that_differs_is_told_apart(first, second):
    first, second = (executed(f"f = lambda a, b: lambda: {text}").__code__ for text in (first, second))
    assert is_equivalent(first, first) and not is_equivalent(first, second)


@pytest.mark.breaks
def test_an_assert_that_pytest_has_rewritten_keeps_its_message():
    def fill(out, picks):
        for i, k in enumerate(picks):
            assert k != 7, f"{k} at {i}"
            out[i] = k

    fused = fuseops.fuse(fill)
    fused(np.zeros(300), np.ones(300, int))
    with pytest.raises(AssertionError, match="7 at 7"):
        fused(np.zeros(300), np.arange(300))

"""What the ops' derivatives are written with. A derivative is a NumPy expression of all the op's operands."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuseops.scalar.op import ScalarOp
from fuseops.scalar.value import select

TIMES = ScalarOp(
    "times",
    lambda a, b: np.where((a == 0) | (b == 0), 0, a * b)[()],
    lambda a, b: select((a == 0) | (b == 0), 0, a * b),
    2,
    [lambda a, b: b, lambda a, b: a],
)
"""A product in which 0 absorbs even an infinity or NaN. The chain rule uses it, so a branch not taken adds nothing."""
UNIT = ScalarOp("unit", np.equal, lambda i, j: i == j)
"""Whether two indices are equal, in the unit vectors that a Jacobian starts from. The passes know it by this op."""


def zero(*operands: Any) -> int:
    return 0


def one(*operands: Any) -> int:
    return 1


def share(a: Any, b: Any) -> Any:
    """The slope of `maximum(a, b)` in `a`. A tie gets half."""
    return np.where(a == b, a.dtype.type(0.5), a > b)


def share_or_all(a: Any, b: Any, rival: Any) -> Any:
    """The same, where a `rival` that is NaN loses."""
    return np.where(rival != rival, 1, share(a, b))


def gap(a: Any, b: Any) -> Any:
    """`a - b`, which is 0 between equal infinities."""
    return np.where((a == b) & np.isinf(a), 0, a - b)


def trigamma(x: Any) -> Any:
    """By reflection into x >= 1/2, ten steps of the recurrence, and the asymptotic series."""
    z = np.where(x < 0.5, 1 - x, x)
    r = 1 / (z + 10)
    series = r * r * 7 / 6 - 691 / 2730
    for bernoulli in (5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6):
        series = series * r * r + bernoulli
    total = r + r * r * (0.5 + r * series) + sum(1 / np.square(z + step) for step in range(10))
    return np.where(x < 0.5, np.square(np.pi / np.sin(np.pi * (x - np.rint(x)))) - total, total)

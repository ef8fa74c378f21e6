"""Functions that add, drop or choose elements, and short formulas."""

import numpy as np
import pytest
from support import does_the_same, same, values

import fuseops

CASES = {
    "insert": lambda m: (
        np.insert(m, 0, 1.5),
        np.insert(m, -1, [7, 8]),
        np.insert(m, 3, m[0], 0),
        np.insert(m, 1, m[:, 0] * 2, axis=-1),
        np.insert(m, np.int64(2), m.T[:2], 1),
    ),
    "delete": lambda m: (np.delete(m, 5), np.delete(m, -1, 0), np.delete(m, 0, axis=1), np.delete(m[:1], 0, 0)),
    "resize": lambda m: (np.resize(m, 5), np.resize(m, (5, 7)), np.resize(m[0, 0], ())),
    "choose": lambda m: (np.choose(m > 0, [m, m[0]]), np.choose(m.astype(int), (m, -m, 2 * m), mode="clip")),
    "formulas": lambda m: (np.fix(m), np.polyder(m[0], 2), np.polyadd(m[0], m[1, :2]), np.polysub([1, 2], m[0])),
    "totals": lambda m: (np.nancumsum(gaps := np.where(m > 0, m, np.nan), 1), np.nancumprod(gaps), np.nancumsum(m)),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("dtype", "order"), [("f4", "C"), ("i2", "F")])
def test_values_and_memory_order(name, dtype, order):
    does_the_same(CASES[name], values(3, 4, dtype=dtype).copy(order))


@pytest.mark.breaks
@pytest.mark.parametrize(
    ("function", "good", "bad"),
    [
        (lambda x: np.asarray_chkfinite(x) + 1, [0.0, 1.0], [0.0, np.inf]),
        (lambda i: np.choose(i, [i * 2, i + 5]), [0, 1], [0, 2]),
        (lambda x: np.delete(x, 2), [0, 1, 2], [0, 1]),
        (lambda x: np.insert(x, -3, 0), [0, 1, 2], [0, 1]),
        (lambda x: np.insert(np.eye(2), 0, x, 1), [[1, 2]], [[[1, 2]]]),
        (lambda x: np.insert(x, 0, 300), np.int16([0]), np.int8([0])),
    ],
)
def test_bad_input_raises_numpys_error(function, good, bad):
    fused, good, bad = fuseops.fuse(function), np.array(good), np.array(bad)
    same(fused(good), function(good))
    with pytest.raises((ValueError, IndexError, OverflowError)) as want:
        function(bad)
    with pytest.raises(want.type) as got:
        fused(bad)
    assert str(got.value) == str(want.value)


@pytest.mark.parametrize("kind", [int, np.int64])
@pytest.mark.parametrize(
    "function",
    [lambda x, i: np.delete(x, i, 0), lambda x, i: np.insert(x, -i, 7), lambda x, i: np.resize(x[0], (i, 3))],
)
def test_a_new_index_or_size_traces_nothing(function, kind):
    fused, x = fuseops.fuse(function, strict=True), values(30, 2)
    for i in map(kind, range(4, 24)):
        same(fused(x, i), function(x, i))
    assert fused.stats().traced <= 3

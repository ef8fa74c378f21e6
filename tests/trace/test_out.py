"""`out=` follows a ufunc's rules."""

import numpy as np
import pytest
from support import LARGE, peak_bytes, same, values

import fuseops


def blend(a, b):
    return a * 3 - b


@pytest.mark.parametrize("target", ["cpu", "vectorize"])
@pytest.mark.breaks("to out=")
def test_any_overlap_in_any_order_of_calls(target):
    fused, n = fuseops.fuse(blend, strict=True, target=target), LARGE
    places = [slice(0, n), slice(1, n + 1), slice(n + 1, 2 * n + 1), slice(n - 1, None, -1), slice(0, 2 * n, 2)]
    for a, b, out in [
        (0, 0, 2),
        (0, 1, 2),
        (0, 1, 1),
        (0, 2, 0),
        (1, 2, 0),
        (0, 1, 2),
        (0, 3, 0),
        (0, 1, 4),
        (2, 2, 2),
    ]:
        mine, theirs = values(2 * n + 1), values(2 * n + 1)
        target_view = mine[places[out]]
        assert fused(mine[places[a]], mine[places[b]], out=target_view) is target_view
        theirs[places[out]] = blend(theirs[places[a]], theirs[places[b]])
        same(mine, theirs)


def test_a_stencil_and_a_swap_in_place():
    u, v = values(LARGE), values(LARGE, seed=1)
    want = u[::-1] + u
    same(fuseops.fuse(lambda u: u[::-1] + u, strict=True)(u, out=u), want)
    for function in (lambda a, b: (b, a), lambda a, b: (a + b, a - b)):
        want = tuple(map(np.copy, function(u, v)))
        same(fuseops.fuse(function, strict=True)(u, v, out=(u, v)), want)


@pytest.mark.parametrize("step", [2, -1, -3])
def test_a_ufunc_stays_inside_a_strided_out(step):
    a = values(1500)
    for fused in (fuseops.fuse(blend, strict=True, target="vectorize"), fuseops.fuse(blend).as_ufunc()):
        mine, theirs = np.zeros((2, 3, 1500 * abs(step)))
        fused(a, a, out=mine[1, ::step])
        theirs[1, ::step] = blend(a, a)
        same(mine, theirs)


def test_in_place_allocates_nothing():
    fused, x, y = fuseops.fuse(blend, strict=True), values(LARGE), values(LARGE, seed=1)
    fused(x, y, out=x)
    assert peak_bytes(lambda: fused(x, y, out=x)) < 10_000


@pytest.mark.parametrize("dtype", ["f4", ">f8", "c16", "f2"])
@pytest.mark.breaks("to out=")
def test_the_result_is_cast_and_broadcast(dtype):
    fused, a = fuseops.fuse(blend, strict=True), values(4)
    for _ in range(2):
        same(fused(a, 1, out=np.empty((3, 4), dtype)), np.subtract(a * 3, 1, out=np.empty((3, 4), dtype)))


def test_a_bad_out_changes_nothing():
    fused, a = fuseops.fuse(blend), values(4)
    fused(a, 1, out=np.empty(4))
    frozen = np.zeros(4)
    frozen.flags.writeable = False
    for out, error, words in [
        (np.zeros(5), ValueError, "shape"),
        (np.zeros(1), ValueError, "shape"),
        (np.zeros(4, int), TypeError, "dtype"),
        (frozen, ValueError, "read-only"),
        ([0.0] * 4, TypeError, "list"),
        ((np.zeros(4), np.zeros(4)), ValueError, "results"),
    ]:
        with pytest.raises(error, match=words):
            fused(a, 1, out=out)
        assert not np.any(out)


@pytest.mark.breaks
def test_after_a_break_and_with_none():
    fused, a, out = fuseops.fuse(lambda a: np.sort(a, kind="heapsort") * 2), values(9), np.empty(9)
    for _ in range(3):
        assert fused(a, out=out) is out
        same((out, fused(a, out=None)), (np.sort(a, kind="heapsort") * 2,) * 2)


def test_a_function_with_its_own_out_keeps_it():
    same(fuseops.fuse(lambda x, out: x + out, strict=True)(values(3), out=1), values(3) + 1)

"""`searchsorted` and `interp` read a table where it lies, and only the entries that the queries need."""

import numpy as np
import pytest
from support import LARGE, agrees, does_the_same, peak_bytes, values

QUERIES = np.array([-1, 0, 0.25, 0.5, 1, 2, np.nan])
LAYOUTS = {
    "adjacent": lambda t: t,
    "a column": lambda t: np.stack([t, t], 1)[:, 1],
    "backwards": lambda t: t[::-1].copy()[::-1],
    "broadcast": lambda t: np.broadcast_to(0.5, t.shape),
}


def search(x, xp, fp):
    return np.interp(x, xp, fp), np.searchsorted(xp, x), xp[::3].searchsorted(x, "right")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_few_queries_do_no_work_on_the_whole_table(layout):
    args = QUERIES, LAYOUTS[layout](np.linspace(0, 1, LARGE + 1)), LAYOUTS[layout](values(LARGE + 1))
    fused = agrees(search, *args, kernels=1)
    assert not fused.explain(*args).breaks and peak_bytes(fused, *args) < LARGE // 10


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_table_that_is_written_first(target, cuda_runtime):
    def function(x, table):
        xp, fp = table.T
        xp *= 2
        fp[1:] += xp[:-1]
        return search(x, xp, fp)

    args = QUERIES, np.linspace([0, 3], [1, 5], 9)
    assert not does_the_same(function, *args, target=target).explain(*args).breaks


@pytest.mark.parametrize("count", [2, 9, 70, 900])
def test_interp_in_any_order_of_queries(count):
    """They fall among a few knots, a few dozen, or all. Some knots repeat, and some values are not finite."""
    knots, table = np.sort(values(count).round(2)), values(count, seed=1)
    table[3::17], table[5::23] = np.inf, np.nan
    rising = np.sort(np.r_[values(500, seed=2), knots, -np.inf, np.inf, np.nan])
    queries = np.r_[rising, rising[::-1], rising[::7], np.sin(np.arange(300) / 30) * 4, values(50), np.nan]
    agrees(lambda x, xp, fp: np.interp(x, xp, fp[::-1]), queries, knots, table)


@pytest.mark.parametrize("period", [2.5, -3])
def test_interp_with_a_period(period):
    agrees(lambda x, p: np.interp(x * 9, x[0], x[1], period=p), values(2, 11), period)

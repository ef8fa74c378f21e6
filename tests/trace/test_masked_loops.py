"""A loop whose breaks have shapes that depend on values would need a new trace on each call."""

import numpy as np
import pytest
from support import same, values

import fuseops


@pytest.mark.breaks
@pytest.mark.defaults
def test_a_small_call_is_left_to_numpy_and_traced_once(traces):
    def escape(c):
        z = np.zeros(c.shape, object)
        for _ in range(40):
            inside = (abs(z) < 2).astype(bool)
            z[inside] = z[inside] ** 2 + c[inside]
        return z.astype(float)

    fused = fuseops.fuse(escape)
    for seed in range(4):
        same(fused(c := values(50, seed=seed)), escape(c))
    assert fused.stats() == (0, 0, 4) and len(traces) == 1

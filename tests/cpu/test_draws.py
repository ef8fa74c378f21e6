"""The faster draws give NumPy's bits, and leave its state."""

import numpy as np
import pytest

import fuseops
from fuseops.cpu import draws

CASES = [
    ("random", ()),
    ("standard_normal", ()),
    *(("uniform", each) for each in [(-2, 3.5), (np.float32(0.1), np.float32(0.7)), (1, 1)]),
    *(("normal", each) for each in [(1, 0.3), (np.inf, 1), (2, 0), (0, np.nan)]),
    *(("integers", each) for each in [(7,), (-5, 2**40), (-(2**63), 2**63), (np.uint8(200), np.uint8(201))]),
]


@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.SFC64])
@pytest.mark.parametrize(("method", "args"), CASES)
def test_the_stream_is_numpys(method, args, bits):
    faster = draws.faster(method, {"low": int} if method == "integers" else {})
    ours, numpys = (np.random.Generator(bits(3)) for _ in range(2))
    for size in [*range(35), *range(500, 530), (), (3, 0), (2, 7), 200_001]:
        ours.integers(9), numpys.integers(9)  # which leaves half a word waiting
        np.testing.assert_array_equal(faster(ours, size, *args), getattr(numpys, method)(*args, size=size), strict=True)
        np.testing.assert_equal(ours.bit_generator.state, numpys.bit_generator.state)


@pytest.mark.parametrize(
    ("method", "good", "bad"),
    [("normal", (0.0, 1.0), (0.0, -0.0)), ("uniform", (0.0, 1.0), (0.0, np.inf)), ("integers", (0, 5), (5, 5))],
)
def test_a_replay_raises_what_numpy_does(method, good, bad):
    fused, rng = fuseops.fuse(lambda rng, a, b: getattr(rng, method)(a, b, size=9) * 2), np.random.default_rng(0)
    fused(rng, *good)
    with pytest.raises((ValueError, OverflowError)) as wanted:
        getattr(rng, method)(*bad, size=9)
    with pytest.raises(wanted.type, match=str(wanted.value)):
        fused(rng, *bad)

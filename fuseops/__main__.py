"""`python -m fuseops`: fuses a small formula, checks it against NumPy, and prints its plan and its speed-up."""

from __future__ import annotations

import platform
import timeit
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

import fuseops
from fuseops.codegen import jit


def gelu(x: NDArray[np.float32]) -> NDArray[np.float32]:
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def _microseconds(function: Callable[..., object], x: object) -> float:
    return min(timeit.repeat(lambda: function(x), number=5, repeat=20)) / 5 * 1e6


def main() -> None:
    x = np.random.default_rng(0).standard_normal(1_000_000, np.float32)
    fused = fuseops.fuse(gelu, strict=True)
    print(fused.explain(x))
    np.testing.assert_allclose(fused(x), gelu(x), rtol=1e-5, atol=1e-6)
    plain, ours = _microseconds(gelu, x), _microseconds(fused, x)
    print(f"\nresult:   matches NumPy on {x.size:,} float32 values")
    print(f"speed-up: {plain / ours:.1f}x (NumPy {plain:.0f} us, fuseops {ours:.0f} us)")
    vectors = f"{8 * jit.host().vector_bytes}-bit vectors"
    print(f"devices:  CPU ({platform.machine()}, {vectors}, {fuseops.get_num_threads()} threads)")


if __name__ == "__main__":
    main()

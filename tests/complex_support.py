"""Complex arrays, and comparisons that see the sign of each part's zero."""

import copy

import numpy as np
from support import is_fused, same, values

import fuseops


def numbers(*shape, dtype="c16", seed=0):
    return values(*shape, dtype=dtype, seed=seed)


def from_parts(real, imag):
    z = np.empty(np.broadcast(real, imag).shape, np.result_type(np.asarray(real), 1j))
    z.real, z.imag = real, imag
    return z


def close(got, want, ulps=64):
    """The same containers, dtypes, shapes and memory order, and values within so many ULP of the largest."""
    if isinstance(want, tuple | list):
        for mine, theirs in zip(got, want, strict=True):
            close(mine, theirs, ulps)
    elif isinstance(want, np.ndarray | np.generic) and want.dtype.kind in "fc" and want.size:
        largest = np.abs(want[np.isfinite(want)]).max(initial=1e-30)
        same(got, want, atol=float(ulps * np.finfo(want.dtype).eps * largest))
        assert got.squeeze().strides == want.squeeze().strides
    else:
        same(got, want)


def matches(function, *args, kernels=None, target="cpu", ulps=64):
    """With no break, a trace and a replay each give NumPy's results, and leave its values in copies of `args`."""
    fused = fuseops.fuse(function, strict=True, target=target)
    with np.errstate(all="ignore"):
        for _ in range(2):
            mine, theirs = copy.deepcopy(args), copy.deepcopy(args)
            close((fused(*mine), mine), (function(*theirs), theirs), ulps)
        is_fused(fused, *copy.deepcopy(args), kernels=kernels)
    assert fused.stats().replayed == 1
    return fused

"""Comparisons between a fused function and the plain one."""

import copy
import os
import subprocess
import sys
import textwrap
import tracemalloc

import numpy as np

import fuseops

LARGE = 300_000
"""Enough elements for threads, and for a trace to be worth repeating."""
THOROUGH = os.environ.get("FUSEOPS_TEST_THOROUGH") == "1"
"""Whether this is a longer run, which optimises every kernel and tries more cases."""


def values(*shape, dtype="f8", seed=0):
    rng = np.random.default_rng(seed)
    kind = np.dtype(dtype).kind
    if kind in "iu":
        return rng.integers(-100 * (kind == "i"), 100, shape).astype(dtype)
    if kind == "c":
        return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)).astype(dtype)
    return rng.random(shape) < 0.5 if kind == "b" else rng.standard_normal(shape).astype(dtype)


def same(got, want, rtol=0, atol=0):
    """Equal containers, dtypes and shapes, and equal bits unless a tolerance is given. All NaNs count as one."""
    assert type(got) is type(want)
    if isinstance(want, dict):
        assert list(got) == list(want)
        same(list(got.values()), list(want.values()), rtol, atol)
    elif isinstance(want, tuple | list):
        for mine, theirs in zip(got, want, strict=True):
            same(mine, theirs, rtol, atol)
    elif not isinstance(want, np.ndarray | np.generic):
        assert got == want or (got != got and want != want)
    elif want.dtype.kind in "fc" and (rtol or atol):
        np.testing.assert_allclose(got, want, rtol, atol, strict=True)
    else:
        np.testing.assert_array_equal(got, want, strict=True)
        if want.dtype.kind == "f":
            np.testing.assert_array_equal(np.signbit(got) & (got == 0), np.signbit(want) & (want == 0))


def agrees(function, *args, kernels=None, rtol=0, atol=0, target="cpu"):
    """The function fuses with no break, and both the trace and the next call give NumPy's result."""
    fused = fuseops.fuse(function, strict=True, target=target)
    with np.errstate(all="ignore"):
        want = function(*args)
        same(fused(*args), want, rtol, atol)
        same(fused(*args), want, rtol, atol)
        is_fused(fused, *args, kernels=kernels)
    return fused


def is_fused(fused, *args, kernels=None):
    """No call so far has run as plain NumPy, and this one takes no break, not even one that `strict` allows."""
    plan = fused.explain(*args)
    assert plan.breaks == [] and fused.stats().plain == 0
    assert kernels is None or launches(plan) == kernels


def launches(plan):
    return sum(kernel.launches for kernel in plan.kernels)


def does_the_same(function, *args, kernels=None, rtol=0, atol=0, target="cpu"):
    """Like `agrees`, on copies of the arguments, which must end up as NumPy leaves them. Memory order counts too."""
    fused = fuseops.fuse(function, strict=True, target=target)
    with np.errstate(all="ignore"):
        for _ in range(2):
            mine, theirs = copy.deepcopy(args), copy.deepcopy(args)
            got, want = fused(*mine), function(*theirs)
            same((got, mine), (want, theirs), rtol, atol)
            if type(want) is np.ndarray and want.size:
                assert got.squeeze().strides == want.squeeze().strides
        is_fused(fused, *args, kernels=kernels)
    return fused


def agrees_across_breaks(function, *args, rtol=0):
    """Results and writes to arguments match NumPy's, twice. Gives the plan."""
    fused = fuseops.fuse(function)
    for _ in range(2):
        mine, theirs = copy.deepcopy(args), copy.deepcopy(args)
        same(fused(*mine), function(*theirs), rtol)
        same(mine, theirs, rtol)
    return fused.explain(*args)


def same_story(story, rtol=0):
    """`story(wrap)` makes some calls through `wrap(f)`, and gives what it saw. Fusing must not change that."""
    same(story(fuseops.fuse), story(lambda function: function), rtol)


def peak_bytes(function, *args):
    tracemalloc.start()
    function(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def run_python(code, env=None):
    """Run code in a new interpreter, where a crash or a hang fails one test only. Gives its output."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)], env=env, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout

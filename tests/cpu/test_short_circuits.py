"""`any`, `all`, `argmax` and `argmin` of a mask, which stop at the element that decides them."""

import sys

import numpy as np
import pytest
from support import run_python, same

import fuseops

FUNCTIONS = {
    "any": lambda m, axis: m.any(axis),
    "all": lambda m, axis: (~m).all(axis),
    "argmax": lambda m, axis: m.argmax(axis),
    "argmin": lambda m, axis: (m * 2.0 < 1).argmin(axis),
    "two that are decided apart": lambda m, axis: (m.argmax(axis), m.all(axis), m.argmin(axis)),
    "with a count": lambda m, axis: (m.any(axis), m.sum(axis), np.logical_xor.reduce(m, axis)),
    "with a store": lambda m, axis: ((rest := ~m).all(axis), rest),
    "before another sweep": lambda m, axis: (m ^ m.any(axis, keepdims=True)).argmin(axis),
}
LAYOUTS = {
    "one long row": ((3_000_017,), lambda m: m, None),
    "strided": ((1_000_003,), lambda m: m[::-3], None),
    "rows with gaps as one": ((3000, 700), lambda m: m[:, :650], None),
    "long rows with gaps as one": ((3, 400_000), lambda m: m[:, 5:], None),
    "transposed as one": ((900, 1100), lambda m: m.T, None),
    "a few long rows": ((5, 700_001), lambda m: m, 1),
    "a few long columns": ((300_001, 3), lambda m: m, 0),
    "many rows": ((70, 1500), lambda m: m, 1),
    "short rows": ((70, 200), lambda m: m, 1),
    "two folded axes": ((2, 3, 300_000), lambda m: m, (0, 2)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_numpys_result_wherever_the_deciding_elements_lie(threads, name, layout):
    (shape, view, axis), function, rng = LAYOUTS[layout], FUNCTIONS[name], np.random.default_rng(0)
    if type(axis) is tuple and "arg" in "".join(function.__code__.co_names):
        axis = axis[-1]
    fused, size = fuseops.fuse(function, strict=True), np.prod(shape)
    scattered = [rng.integers(size, size=count) for count in (1, 1, 2, 5, 30, 1000)]
    for count, places in enumerate([slice(None), [], [0], [-1], [size // 2, -1], *scattered]):
        threads(1 + count % 4)
        mask = np.zeros(shape, bool)
        mask.flat[places] = True
        same(fused(view(mask), axis), function(view(mask), axis))


@pytest.mark.skipif(sys.platform != "linux", reason="calls mprotect")
@pytest.mark.parametrize(("rows", "first"), [(1, 0), (1, 3_000_000), (4, 0), (4, 3_000_000), (64, 3_000_000)])
def test_nothing_long_after_the_deciding_element_is_read(rows, first):
    """The end of each row is unreadable. One thread runs, since others may have begun there."""
    run_python(f"""
        import ctypes, mmap, numpy as np, fuseops
        fuseops.set_num_threads(1)
        mask = np.frombuffer(mmap.mmap(-1, {rows} << 23), bool).reshape({rows}, -1)
        mask[:, {first}] = True
        for row in mask[:, 1 << 22 :]:
            assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(row.ctypes.data), ctypes.c_size_t(row.size), 0) == 0
        for function, want in [(np.any, True), (np.all, False), (np.argmax, {first}), (np.argmin, {int(not first)})]:
            assert (fuseops.fuse(lambda m: function(m, 1), strict=True)(mask) == want).all()
        assert fuseops.fuse(lambda m: (m * 2.5 > 1).any(), strict=True)(mask)
    """)

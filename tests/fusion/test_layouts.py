"""Each way that the CPU target walks memory, at sizes around its vector and tile boundaries."""

import ctypes
import mmap
import sys

import numpy as np
import pytest
from support import THOROUGH, agrees, does_the_same, same, values

import fuseops
from fuseops.cpu.schedule import tuning

DTYPES = ["u1", "i2", "f4", "f8"]


def blend(a, b):
    return a * 3 + b


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_length_and_alignment(dtype):
    fused, a, b = fuseops.fuse(blend, strict=True), values(9000, dtype=dtype), values(9000, dtype=dtype, seed=1)
    for n in [*range(200), 511, 512, 513, 2047, 2049, 8191]:
        out = np.full(n + 130, 77, dtype)
        start = n % 65
        fused(a[:n], b[1 : n + 1], out=out[start : start + n])
        same(
            out,
            np.concatenate([np.full(start, 77, dtype), blend(a[:n], b[1 : n + 1]), np.full(130 - start, 77, dtype)]),
        )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("columns", [2, 3, 5, 16, 17, 40, 100, 300])
def test_rows_of_any_length_with_any_partner(dtype, columns):
    rows = 60_000 // columns + 1
    wide = values(rows, columns * 5 + 1, dtype=dtype, seed=1)
    partners = [wide[0, :columns], wide[:, :1], wide[:, :columns], np.asfortranarray(wide[:, :columns])]
    partners += [wide[:, ::step][:, :columns] for step in (-1, 2, 3, 4, 5)]
    fused, a = fuseops.fuse(blend, strict=True), values(rows, columns, dtype=dtype)
    for b in partners:
        same(fused(a, b), blend(a, b))
        out = np.zeros((rows, columns * 2 + 1), dtype)
        for target in (out[:, :columns], out[:, 1::2], np.empty((columns, rows), dtype).T):
            same(fused(a, b, out=target), blend(a, b))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(16, 16), (17, 31), (257, 129), (1030, 700)])
def test_transposed_operands(dtype, shape):
    agrees(lambda a, b: a + b.T, values(*shape, dtype=dtype), values(*shape[::-1], dtype=dtype, seed=1), kernels=1)


@pytest.mark.parametrize(
    ("first", "second"),
    [((5000, 3, 4), (5000, 1, 4)), ((2,) * 10, (2, 1) * 5), ((30, 1, 50, 1), (20, 1, 7)), ((9, 40, 3), (3,)), ((), ())],
)
def test_many_axes(first, second):
    agrees(blend, values(*first), values(*second, seed=1), kernels=1)


def test_results_too_large_for_the_cache():
    a = values(7_000_003, dtype="f4")
    agrees(lambda a: (a * 2, a > 0, a.astype("f8") + 1), a, kernels=1)
    agrees(lambda a: a[:, 1:] - a[:, :-1], a[:-3].reshape(1000, 7000), kernels=1)


def test_records_and_foreign_byte_order():
    records = np.zeros(1000, [("flag", "?"), ("big", ">f8"), ("little", "<i4")])
    records["big"], records["little"] = values(1000), values(1000, dtype="i4")
    for target in ("cpu", "vectorize"):
        agrees(blend, records["big"], records["little"][::-1], target=target)


@pytest.mark.skipif(sys.platform != "linux", reason="uses mprotect")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.breaks("to out=")
def test_nothing_is_read_past_either_end(dtype):
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 5 * page), np.uint8)
    for start in (0, 4 * page):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), page, 0) == 0
    inside = memory[page : 4 * page].view(dtype)
    inside[:] = values(len(inside), dtype=dtype)
    fused = fuseops.fuse(blend, strict=True)
    for step in (1, 2, 3, 4, 7, -1):
        for count in (1, 3, 16, 64, 65, 128):
            span = (count - 1) * abs(step) + 1
            for x in (inside[:span][::step], inside[-span:][::step]):
                same(fused(x, x), blend(x, x))
    for x in (inside[:402].reshape(-1, 3), inside[-402:].reshape(-1, 3)):
        agrees(lambda x: (x[:, ::-1] + x[:, :1], x[:, 0] * x[:, 2], x[:, 1:].min(1)), x)
        fused(x[:, 2], x[:, 0], out=x[:, 2])
    for rows, columns in ((3, 100), (100, 3), (33, 35)):
        x = inside[-rows * columns :].reshape(rows, columns)
        for other in (x[:, -1:], x[-1], x.reshape(columns, rows).T):
            same(fused(x[::-1], other), blend(x[::-1], other))


@pytest.mark.parametrize(("narrow", "wide"), [("u1", "i4"), ("u1", "f8"), ("i2", "f8"), ("f4", "f8"), ("?", "f4")])
@pytest.mark.parametrize("rounds", [1, 8])
def test_a_narrow_result_too_large_for_the_caches(narrow, wide, rounds):
    """Stores that bypass the caches fault unless they are aligned to their whole width."""

    def narrowed(x, out):
        y = x.astype(wide)
        for _ in range(rounds):
            y = np.abs(y * 3 - 2 * x - 1)
        out[...] = y % 100

    count = tuning.STREAM_BYTES // np.dtype(narrow).itemsize + 1000
    x, fused = np.resize(values(1009, dtype="u1"), count), fuseops.fuse(narrowed, strict=True)
    narrowed(x[:1009], want := np.empty(1009, narrow))
    for start in range(0, 64, 16):
        fused(x, out := np.empty(count + 64, narrow)[start // want.itemsize :][:count])
        assert np.array_equal(out, np.resize(want, count))


RECORDS = {2: ["i2", "f8"], 3: ["u1", "f4"], 4: ["u1", "f8"], 7: ["i2", "f4"], 10: ["u1", "f4", "f8"]}
"""Each width with some dtypes, since a pair takes two seconds to compile. FUSEOPS_TEST_THOROUGH=1 tries them all."""


@pytest.mark.parametrize(("dtype", "width"), [(d, n) for n in RECORDS for d in (DTYPES if THOROUGH else RECORDS[n])])
def test_records_are_taken_apart_and_put_together(dtype, width):
    def fields(x):
        return np.stack([x[..., -1] + x[..., 0], x[..., 1], 3 * x[..., 0]][:width], -1)

    def some_fields(x, out):
        out[..., 0], out[..., -1] = x[..., 1], x[..., 0] + 1
        out[..., 1:] += x[..., :1]

    for shape in ((3,), (67,), (5001,), (33, 131)):
        x = values(*shape, width, dtype=dtype)
        for view in (x, x[::-1], x[..., 1:-1, :], x[..., ::-1]):
            agrees(fields, view)
            agrees(lambda x: (x[..., ::-1] + 1, x[..., 1:] * x[..., :1], x.max(-1), x.repeat(2, -1)), view)
            agrees(lambda x: np.ascontiguousarray(np.moveaxis(x, -1, 0) + 1), view)
            does_the_same(some_fields, view, values(*view.shape, dtype=dtype, seed=1))
        planes = np.moveaxis(np.ascontiguousarray(np.moveaxis(x, -1, 0)), 0, -1)
        agrees(lambda x: np.ascontiguousarray(x + 1), planes)


@pytest.mark.parametrize(("fields", "dtype"), [(2, "f4"), (3, "u1"), (4, "f8")])
def test_short_rows_are_interleaved(fields, dtype):
    def woven(x):
        return (x + 1).transpose(0, 2, 1).copy(), np.repeat(np.repeat(x, 2, 1), fields, 2)

    does_the_same(woven, values(5, fields, 37, dtype=dtype))

"""Arguments, references and a bare loop for testing the vector math."""

import csv
import ctypes
import functools
from pathlib import Path

import mpmath
import numpy as np
import pytest

from fuseops.codegen.jit import compile_function

TABLES = Path(np.__file__).parent / "_core" / "tests" / "data"
MOST_LANES = 64


def loop(function, *arrays, lanes=8, machine=None, spread=None):
    """Apply a function of Values to arrays. The operand at index `spread` is read as one lane, once for each vector."""
    size = arrays[0].size
    padded = [np.concatenate([array, np.zeros(-size % MOST_LANES, array.dtype)]) for array in arrays]
    out = np.empty_like(padded[0])

    def body(code, target, *sources):
        code.machine = machine or code.machine
        with code.count(0, out.size, lanes) as i:
            operands = [
                code.load(source, i * array.itemsize, array.dtype, 1 if n == spread else lanes)
                for n, (source, array) in enumerate(zip(sources, arrays, strict=True))
            ]
            code.store(target, i * out.itemsize, function(*operands))
        code.finish()

    addresses = [array.ctypes.data for array in (out, *padded)]
    native = compile_function(body, len(addresses))
    ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * len(addresses))(native)(*addresses)
    return out[:size]


@functools.cache
def validation_table(name, dtype):
    """NumPy's inputs, outputs and tolerance in ULP for a function, or None if it has no table."""
    path = TABLES / f"umath-validation-set-{name}.csv"
    if not path.exists():
        return None
    lines = [line for line in path.read_text().splitlines() if line and line[0] not in "#$"]
    rows = [row for row in csv.DictReader(lines) if row["dtype"] == f"np.{dtype.name}"]
    inputs, outputs = (
        np.array([int(row[column], 16) for row in rows], f"u{dtype.itemsize}").view(dtype)
        for column in ("input", "output")
    )
    return inputs, outputs, min(int(row["ulperrortol"]) for row in rows)


def special_values(dtype):
    info = np.finfo(dtype)
    limits = [info.smallest_subnormal, info.tiny, 1 - info.epsneg, 1 + info.eps, 2.0**info.nmant + 1, info.max]
    positive = np.array([0, 0.5, 1, 1.5, 2, 3, 1e10, np.inf, np.nan, *limits], dtype)
    return np.concatenate([positive, -positive])


def arguments(dtype, count, arity=1):
    """Every combination of special values, then `count` numbers from each of the ranges where functions differ."""
    rng, info, unsigned = np.random.default_rng(0), np.finfo(dtype), f"u{dtype.itemsize}"

    def draw():
        magnitudes = [
            *(rng.uniform(0, high, count) for high in (0.6, 1, 2, 4, 12, 30, 110, 760, 1100, 2**22)),
            1 + rng.choice([-1, 1], count) * 2 ** rng.uniform(-info.nmant, 0, count),
            2 ** rng.uniform(-60, 60, count),
            float(info.tiny) * 2 ** rng.uniform(-info.nmant, 3, count),
        ]
        signed = (np.concatenate(magnitudes) * rng.choice([-1, 1], count * len(magnitudes))).astype(dtype)
        return np.concatenate([signed, rng.integers(0, np.iinfo(unsigned).max, count, unsigned).view(dtype)])

    grids = [grid.ravel() for grid in np.meshgrid(*[special_values(dtype)] * arity)]
    if arity == 1:
        return [np.concatenate([grids[0], draw()])]
    x, y = draw(), draw()  # alike in size, and then unrelated
    return [np.concatenate([grids[0], x, x]), np.concatenate([grids[1], y, rng.permutation(y)])]


def widen(array):
    """The array in a dtype that is precise enough to be the truth for its own."""
    wide = np.dtype(np.float64 if array.dtype == np.float32 else np.longdouble)
    if np.finfo(wide).nmant < np.finfo(array.dtype).nmant + 10:
        pytest.skip("long double is no wider than double here")
    return array.astype(wide)


def assert_same(got, want):
    """The same bits, but any NaN will do for a NaN."""
    np.testing.assert_array_equal(got, want, strict=True)
    np.testing.assert_array_equal(np.signbit(got) & ~np.isnan(got), np.signbit(want) & ~np.isnan(want))


def assert_within(got, truth, bound, *inputs):
    """Within `bound` ULP of a wider array, with its infinities, NaN and signs."""
    info, want = np.finfo(got.dtype), truth.astype(got.dtype)
    exponent = np.where(truth == 0, info.minexp, np.maximum(np.frexp(truth)[1] - 1, info.minexp))
    error = np.ldexp(abs(got - truth), info.nmant - exponent)
    close = np.where(np.isfinite(want), error <= bound, got == want) & (np.signbit(got) == np.signbit(want))
    wrong = ~np.where(np.isnan(want), np.isnan(got), close)
    assert not wrong.any(), f"{error[wrong][:3]} ULP at {[x[wrong][:3].tolist() for x in inputs]}"


def mpmath_errors(got, function, *inputs, floor=None):
    """The error of each result in ULP. Where `floor(*arguments)` exceeds the truth, the ULP are its own."""
    info, errors = np.finfo(got.dtype), []
    with mpmath.workprec(120):
        for result, *operands in zip(got.tolist(), *(x.tolist() for x in inputs), strict=True):
            truth = function(*map(mpmath.mpf, operands))
            size = max(abs(truth), floor(*operands) if floor else 0, float(info.tiny))
            overflows = size > float(info.max) and result == mpmath.sign(truth) * mpmath.inf
            errors.append(0 if overflows else mpmath.ldexp(abs(result - truth), info.nmant + 1 - mpmath.frexp(size)[1]))
    return np.array(errors, float)


def assert_near_mpmath(got, function, bound, *inputs, floor=None):
    errors = mpmath_errors(got, function, *inputs, floor=floor)
    wrong = ~(errors <= bound)
    assert not wrong.any(), f"{errors[wrong][:3]} ULP at {[x[wrong][:3].tolist() for x in inputs]}"

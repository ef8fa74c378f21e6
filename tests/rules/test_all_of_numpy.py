"""Every public function of NumPy and every array method, fused and plain, on every kind of dtype."""

import re
from typing import NamedTuple

import numpy as np
import pytest
from numpy_calls import GENERIC, KINDS, SPECIAL, operands, public_functions

import fuseops

pytestmark = [pytest.mark.breaks, pytest.mark.filterwarnings("ignore")]

UNINITIALISED = ("np.empty(", "np.empty_like(")
CRASHES = {("m.byteswap()", "StringDType"), ("np.place(v, mask, w)", "StringDType")}
"""Plain NumPy 2.4 crashes the process on these."""
INTERNAL = re.compile(r"Unfused|Lazy|Number|Guarded|Selected|tracing failed")
"""What a break's reason must not say. The last shows a fault in a rule."""
EXPLAINED = ("float64", "complex", "fractions")
"""The kinds for which the reasons are read too."""
TYPED_ONLY = ("bool", "uint8", "float16", "swapped")
"""A ufunc, its `outer` and its `accumulate` get these in empty arrays, which need no kernel.

Each op's own tests compare its values on them, as `cumsum` and `cumprod` do here for the running totals.
"""
NAMES = set(operands(KINDS["bool"]))


class Raised(NamedTuple):
    kind: type


def compiled(call):
    """A function of the operands that the source text `call` names, and their names."""
    names = sorted(NAMES.intersection(compile(call, "<call>", "eval").co_names))
    return eval(f"lambda {', '.join(names)}: ({call})", {"np": np}), names


def outcome(function, names, values):
    """The result or the exception's type, and the arguments afterwards."""
    given = operands(values)
    args = [given[name] for name in names]
    try:
        return function(*args), args
    except Exception as error:
        return Raised(type(error)), args


def succeeds(call):
    function, names = compiled(call)
    kinds = ("float64", "uint8", "datetime", "str")
    return any(type(outcome(function, names, KINDS[kind])[0]) is not Raised for kind in kinds)


def spelled(name, args):
    """The source text of a call. A method is called on the first argument."""
    if not name.startswith("np.ndarray."):
        return f"{name}({args})"
    receiver, _, args = args.partition(", ")
    return f"{receiver}.{name.rpartition('.')[2]}({args})"


def calls_of(name):
    """The calls to compare. Each succeeds on some dtype, unless NumPy has no loop for that method of a ufunc."""
    listed = SPECIAL.get(name.rpartition(".")[2])
    calls = [spelled(name, args) for args in listed or GENERIC if args[:1] != "[" or ".ndarray." not in name]
    if listed:
        return calls
    found = next(filter(succeeds, calls), None)
    assert found, f"add arguments for {name} to SPECIAL"
    return [found]


def assert_alike(got, want, values=True):
    """The same containers, dtypes and shapes, and unless `values` is false the same values, to within rounding."""
    assert type(got) is type(want), f"{got!r} is not {want!r}"
    if isinstance(want, tuple | list):
        for mine, theirs in zip(got, want, strict=True):
            assert_alike(mine, theirs, values)
    elif isinstance(want, np.ndarray | np.generic):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if values and got.tobytes() != want.tobytes():
            assert is_close(got, want), f"{got!r} is not {want!r}"
    elif not isinstance(want, np.nditer):
        assert repr(got) == repr(want)


def is_close(got, want):
    if want.dtype.kind not in "fc":
        return repr(got.tolist()) == repr(want.tolist())
    tolerance = 8 * np.finfo(want.dtype).eps
    return np.allclose(got, want, tolerance, tolerance, equal_nan=True)


def check(call, values, explains=True):
    function, names = compiled(call)
    fused, want = fuseops.fuse(function), outcome(function, names, values)
    for _ in range(2):
        assert_alike(outcome(fused, names, values), want, not call.startswith(UNINITIALISED))
    if explains and type(want[0]) is not Raised:
        plan, _ = outcome(fused.explain, names, values)
        assert not [each.reason for each in plan.breaks if INTERNAL.search(each.reason)]


def emptied(call):
    """The call, with a first argument that has no elements."""
    return re.sub(r"\([mv]", "(m[:0]", call, count=1)


def check_on_every_kind(call, empty=()):
    for kind, values in KINDS.items():
        if (call, kind) not in CRASHES:
            try:
                check(emptied(call) if kind in empty else call, values, kind in EXPLAINED)
            except AssertionError as error:
                error.add_note(f"in {call}, on {kind}")
                raise


@pytest.mark.parametrize("name", public_functions())
def test_each_function(name):
    function = eval(name.removesuffix(".outer").removesuffix(".accumulate"))
    is_ufunc = isinstance(function, np.ufunc) and not function.signature
    for call in calls_of(name):
        check_on_every_kind(call, TYPED_ONLY if is_ufunc else ())


@pytest.mark.parametrize(
    "call",
    [
        *("v + w", "x * s", "x == items", "v @ w", "v.__iadd__(w)", "x.__imul__(v)", "len(v), list(m), m.T, v[::-1]"),
        *("v.real, v.imag", "v[0]", "v[i]", "v[mask]", "v[mask].mean()", "x[mask] * s", "x[mask].astype(dtype)"),
        *("v.__setitem__(mask, w[0])", "x.__setitem__(i, v)", "x.__setitem__(..., items)", "np.mean([x, items])"),
    ],
)
def test_operators_and_indexing(call):
    check_on_every_kind(call)

"""Times each scalar op alone, on one thread and in cache, against NumPy's or SciPy's loop and PyTorch's."""

from __future__ import annotations

import argparse
import functools
import importlib.util
import re
import statistics
import timeit
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.special
from tabulate import tabulate

import fuseops
from bench.runner.case import Call
from fuseops.scalar import special, table
from fuseops.scalar.complex.table import COMPLEX_OPS

SIZE = 16_001
ROUNDS, ROUND_SECONDS = 15, 0.0005
"""Contenders take turns this many times. Each figure is the best turn, because noise only adds."""
TIE = 0.1
"""Microseconds. Losses this small are counted but not listed: they are the difference between two calls' overheads."""
DTYPES = ("float32", "float64", "int32", "int64", "uint8", "bool")
RANGES = ((-5, 5), (0, 5), (-1, 1), (0, 1), (1, 6))
"""An op's floats come from the first of these in which all its results are finite."""
COUNTS = ("left_shift", "right_shift", "power", "ldexp", "x ** y")
"""Their second operand, if it is an integer, is small."""

FORMS = (
    *("x ** 2", "x ** 3", "x ** 0.5", "x ** 2.5", "x ** 1.7", "x ** -1", "2 ** x", "x ** y"),
    *("x // 7", "x % 7", "x // k", "x % k", "x / k"),
    *("np.where(x > y, x, y)", "np.clip(x, 1, 3)", "np.round(x, decimals=2)"),
)
"""`x` and `y` are arrays, and `k` is a scalar argument."""
COMPLEX_FORMS = (
    *("x ** 2", "x ** 3", "x ** 1.7", "x * k", "x / k", "np.angle(x)", "np.exp(1j * x.real)", "abs(x) ** 2"),
    *("x.real * x.imag", "x.sum()", "np.vdot(x, y)", "np.linalg.norm(x)"),
)
TORCH_NAMES = {
    **{"equal": "eq", "power": "pow", "invert": "bitwise_not", "rint": "round", "fabs": "abs"},
    **{"left_shift": "bitwise_left_shift", "right_shift": "bitwise_right_shift"},
    **{"degrees": "rad2deg", "radians": "deg2rad", "j0": "bessel_j0", "j1": "bessel_j1"},
}


class Case(NamedTuple):
    """An expression in `x`, `y` and `k`, in NumPy's spelling and PyTorch's."""

    name: str
    dtypes: tuple[str, str]
    numpy: str
    torch: str


def cases() -> Iterator[Case]:
    ufuncs = {f"np.{ufunc.__name__}": ufunc for ufunc in table.UFUNCS}
    ufuncs |= {f"special.{name}": getattr(scipy.special, name) for name in special.ENTRIES}
    for dtype in DTYPES:
        for spelling, ufunc in ufuncs.items():
            name, operands = spelling.partition(".")[2], "(x)" if ufunc.nin == 1 else "(x, y)"
            second = "int32" if ufunc is np.ldexp else dtype
            if any(loop.startswith(np.dtype(dtype).char) for loop in ufunc.types):
                torch = f"{spelling.partition('.')[0]}.{TORCH_NAMES.get(name, name)}{operands}"
                yield Case(f"{name} {dtype}", (dtype, second), spelling + operands, torch)
        for form in FORMS if dtype != "bool" else ():
            if dtype.startswith("float") or not re.search(r"\d\.|-1|round", form):
                yield Case(f"{form} {dtype}", (dtype, dtype), form, form)
        for to in (to for to in (*DTYPES, "float16") if to != dtype):
            yield Case(f"cast to {to} {dtype}", (dtype, dtype), f"x.astype('{to}')", f"x.to(np.{to})")


def complex_cases() -> Iterator[Case]:
    ufuncs = [op.name for op in COMPLEX_OPS.values() if isinstance(op.numpy, np.ufunc) and op.name != "float_power"]
    for dtype in ("complex64", "complex128"):
        for name in ufuncs:
            operands = "(x)" if getattr(np, name).nin == 1 else "(x, y)"
            torch = {**TORCH_NAMES, "sign": "sgn", "conjugate": "conj_physical"}.get(name, name)
            yield Case(f"{name} {dtype}", (dtype, dtype), f"np.{name}{operands}", f"np.{torch}{operands}")
        yield from (Case(f"{form} {dtype}", (dtype, dtype), form, form) for form in COMPLEX_FORMS)


def _function(expression: str, numpy: Any, scipy: Any) -> Callable[..., Any]:
    return eval(f"lambda x, y, k: {expression}", {"np": numpy, "special": scipy})


def _operands(case: Case, function: Callable[..., Any], data: str) -> list[Any]:
    rng, (first, second) = np.random.default_rng(0), case.dtypes
    if first.startswith("complex"):
        x, y = rng.uniform(-5, 5, (2, SIZE, 2)).view(complex)[..., 0].astype(first) * (1000 if data == "wide" else 1)
        if data == "dirty":
            x[rng.integers(0, SIZE, (SIZE // 100, 3))] = np.nan, 0, -7
        return [x, y / 4, 0.7]
    if not first.startswith("float"):
        high = 2 if first == "bool" else min(np.iinfo(first).max, 2**63 if data == "wide" else 1_000_000)
        x = rng.integers(-high if first.startswith("int") else 0, high, SIZE)
        y = rng.integers(first != "bool", min(high, 7 if case.name.startswith(COUNTS) else 1000), SIZE)
        return [(x % 7 if case.numpy == "2 ** x" else x).astype(first), y.astype(second), 7]
    for low, high in RANGES[case.name.startswith("cast to u") :]:
        x, y = (rng.uniform(low, high, SIZE).astype(dtype) for dtype in case.dtypes)
        if np.isfinite(function(x, y, 0.7)).all():
            break
    if data == "wide" and high == 5:
        x *= 1000
    if data == "dirty":
        x[rng.integers(0, SIZE, (SIZE // 100, 3))] = np.nan, 0, -7
    return [x, y, 0.7]


def _agrees(got: Any, want: Any) -> bool:
    if isinstance(want, tuple):
        return all(_agrees(a, b) for a, b in zip(got, want, strict=True))
    got, tolerance = np.asarray(got), np.finfo(want.dtype).eps ** 0.75 if want.dtype.kind in "fc" else 0
    return got.shape == want.shape and np.allclose(got, want, tolerance, tolerance, equal_nan=True)


def _on_torch(case: Case, operands: list[Any], want: Any) -> Call | None:
    """None if PyTorch is missing, lacks the op, gives another result, or returns its operand without any work."""
    if not importlib.util.find_spec("torch"):
        return None
    import torch

    torch.set_num_threads(1)
    x, y = map(torch.tensor, operands[:2])
    call = functools.partial(_function(case.torch, torch, torch.special), x, y, operands[2])
    try:
        got = call()
    except (AttributeError, RuntimeError, TypeError):
        return None
    return call if got is not x and _agrees(got, want) else None


def measure(case: Case, data: str, target: Any) -> dict[str, float]:
    """Each contender's microseconds for a call, which allocates its result."""
    function = _function(case.numpy, np, scipy.special)
    operands = _operands(case, function, data)
    ours, want = functools.partial(fuseops.fuse(function, target=target, strict=True), *operands), function(*operands)
    is_unspecified = case.name.startswith("cast to") and "int" in case.numpy and data != "usual"
    if not (_agrees(ours(), want) or is_unspecified):
        raise AssertionError(f"{case.name}: wrong result")
    calls = {"fuseops": ours, "numpy": functools.partial(function, *operands), "torch": _on_torch(case, operands, want)}
    timers = {name: timeit.Timer(call) for name, call in calls.items() if call}
    counts = {name: 1 + int(ROUND_SECONDS / min(timer.repeat(3, 1))) for name, timer in timers.items()}
    rounds = [
        {name: timer.timeit(counts[name]) / counts[name] for name, timer in timers.items()} for _ in range(ROUNDS)
    ]
    return {name: 1e6 * min(turn[name] for turn in rounds) for name in timers}


def report(results: dict[str, dict[str, float]]) -> str:
    peers = {name: min(row.keys() - {"fuseops"}, key=row.__getitem__) for name, row in results.items()}
    leads = {name: row[peers[name]] / row["fuseops"] for name, row in results.items()}
    behind = {name: row["fuseops"] - row[peers[name]] for name, row in results.items() if leads[name] < 1}
    rows = [[name, *map(row.get, ("fuseops", "numpy", "torch")), leads[name]] for name, row in results.items()]
    losses = sorted((name for name in behind if behind[name] > TIE), key=behind.__getitem__, reverse=True)
    lines = [
        tabulate(rows, ["microseconds", "fuseops", "numpy", "torch", "lead"], "github", floatfmt=".2f", missingval="-"),
        f"\nLead over the faster peer, geometric mean of {len(rows)}: {statistics.geometric_mean(leads.values()):.2f}x",
        f"Behind by up to {TIE} us in {len(behind) - len(losses)} cases, and by more in {len(losses)}",
    ]
    return "\n".join(lines + [f"  {name} by {behind[name]:.2f} us ({peers[name]})" for name in losses])


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.ops", description=__doc__)
    parser.add_argument("--cases", default="", help="a regular expression, such as '^(exp|log) float32'")
    parser.add_argument(
        "--data",
        choices=("usual", "wide", "dirty"),
        default="usual",
        help="wide: floats in the thousands and integers of full width; dirty: 1%% each of NaN, 0 and -7 in floats",
    )
    parser.add_argument("--target", choices=("cpu", "vectorize"), default="cpu")
    options = parser.parse_args()
    fuseops.set_num_threads(1)
    chosen = [case for case in (*cases(), *complex_cases()) if re.search(options.cases, case.name)]
    with np.errstate(all="ignore"):
        print(report({case.name: measure(case, options.data, options.target) for case in chosen}))


if __name__ == "__main__":
    main()

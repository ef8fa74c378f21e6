"""What CuPy and PyTorch have in place of the NumPy functions that do not fuse. Functions go by their dotted names."""

from __future__ import annotations

import functools
import inspect
import operator
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fuseops.errors import FusionError

Counterpart = Callable[..., Any]


def of_cupy(name: str) -> Counterpart | None:
    import cupyx

    package, _, rest = name.partition(".")
    if package == "operator":
        return getattr(operator, rest, None)
    if name == "numpy.linalg.solve":
        return solve_in_cupy
    try:
        function = pkgutil.resolve_name(f"{'cupy' if package == 'numpy' else 'cupyx.scipy'}.{rest}")
    except (ImportError, AttributeError):
        return None

    def call(*args: Any, **kwargs: Any) -> Any:
        with cupyx.errstate(linalg="raise"):  # or a singular matrix would give NaN
            return function(*args, **kwargs)

    return call


def solve_in_cupy(a: Any, b: Any) -> Any:
    """CuPy's own solver does not broadcast one stack of matrices against the other."""
    import cupyx

    cupy = sys.modules["cupy"]
    if b.ndim > 1:
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (cupy.broadcast_to(x, stack + x.shape[-2:]) for x in (a, b))
    elif a.ndim > 2:  # nor, before version 14, a vector
        return solve_in_cupy(a, b[:, None])[..., 0]
    with cupyx.errstate(linalg="raise"):
        return cupy.linalg.solve(a, b)


def add_at_in_cupy(array: Any, index: Any, value: Any) -> None:
    """CuPy's `add.at` takes no complex numbers, no int64, and no integers of less than 32 bits."""
    add_at, dtype = sys.modules["cupy"].add.at, array.dtype
    value = value.astype(dtype, copy=False)
    if dtype.kind == "c":
        add_at(array.real, index, value.real)
        add_at(array.imag, index, value.imag)
    elif dtype.kind in "iu" and dtype.itemsize == 8:
        add_at(array.view(np.uint64), index, value.view(np.uint64))
    elif dtype.kind in "biu" and dtype.itemsize < 4:
        add_at(wide := array.astype(np.int32), index, value.astype(np.int32))
        array[...] = wide.astype(dtype)
    else:
        add_at(array, index, value)


def sum_segments_in_cupy(rows: Any, starts: Any) -> Any:
    """`add.reduceat` along rows. CuPy's own subtracts running totals, so a large or NaN segment spoils those after."""
    cupy = sys.modules["cupy"]
    lengths = cupy.maximum(cupy.diff(starts, append=rows.shape[1]), 1)
    ends = cupy.cumsum(lengths)
    terms = cupy.arange(int(ends[-1]))
    owners = cupy.searchsorted(ends, terms, "right")
    sums = cupy.zeros((starts.size, rows.shape[0]), rows.dtype)
    add_at_in_cupy(sums, owners, rows.T[terms + (starts + lengths - ends)[owners]])
    return sums.T


def _along(method: str) -> Counterpart:
    return lambda a, axis=None: getattr(a.flatten() if axis is None else a, method)(axis or 0)


def _sorted(part: int) -> Counterpart:
    return lambda a, axis=-1: (a.flatten() if axis is None else a).sort(dim=axis or 0, stable=True)[part]


def _transform(torch: Any, name: str) -> Counterpart:
    return lambda a, n=None, axis=-1, norm=None: getattr(torch.fft, name)(a, n, axis, norm)


def of_torch(torch: Any, name: str) -> Counterpart | None:
    """PyTorch's functions of the same names often mean something else, so only these few are used."""
    package, _, rest = name.replace(".ndarray.sort", "").replace(".ndarray.", ".").partition(".")
    if package == "operator":
        return getattr(operator, rest, None)
    table: dict[str, Counterpart] = {
        "sort": _sorted(0),
        "argsort": _sorted(1),
        "cumsum": _along("cumsum"),
        "cumprod": _along("cumprod"),
        "nonzero": lambda a: a.nonzero(as_tuple=True),
        "unique": lambda ar: ar.unique(),
        "copy": lambda a: a.clone(),
        "zeros_like": lambda a: torch.zeros_like(a),
        "count_nonzero": lambda a: a.count_nonzero(),
        "take_along_axis": lambda arr, indices, axis=-1: arr.take_along_dim(indices, axis),
        "linalg.inv": lambda a: torch.linalg.inv(a),
        "linalg.det": lambda a: torch.linalg.det(a),
        "linalg.cholesky": lambda a: torch.linalg.cholesky(a),
        "linalg.solve": lambda a, b: torch.linalg.solve(*as_systems(a, b, torch.result_type(a, b))),
        "linalg.slogdet": lambda a: torch.linalg.slogdet(a),
        "linalg.eigh": lambda a, UPLO="L": torch.linalg.eigh(a, UPLO),
        "linalg.eigvalsh": lambda a, UPLO="L": torch.linalg.eigvalsh(a, UPLO),
        "linalg.svd": lambda a, full_matrices=True, compute_uv=True: (
            torch.linalg.svd(a, full_matrices) if compute_uv else torch.linalg.svdvals(a)
        ),
        "linalg.qr": lambda a, mode="reduced": torch.linalg.qr(a, mode)[1 if mode == "r" else slice(None)],
        "linalg.pinv": lambda a, rcond=1e-15: torch.linalg.pinv(a, rtol=rcond),
    }
    table |= {f"fft.{each}": _transform(torch, each) for each in ("fft", "ifft", "rfft", "irfft")}
    if name == "scipy.linalg.solve_triangular":
        table[rest] = functools.partial(_solve_triangular, torch)
    elif package != "numpy" or rest not in table:
        return None

    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            inspect.signature(table[rest]).bind(*args, **kwargs)
        except TypeError:
            raise FusionError(f"on PyTorch tensors, {name} takes only {inspect.signature(table[rest])}") from None
        try:
            return table[rest](*args, **kwargs)
        except torch.linalg.LinAlgError as error:
            raise np.linalg.LinAlgError(str(error)) from None

    return call


def _solve_triangular(torch: Any, a: Any, b: Any, trans: int, lower: bool, unit_diagonal: bool) -> Any:
    a, is_upper = (a.mT, lower) if trans else (a, not lower)
    x = torch.linalg.solve_triangular(a, b.reshape(len(b), -1), upper=is_upper, unitriangular=unit_diagonal)
    return x.reshape(b.shape)


def as_systems(a: Any, b: Any, dtype: Any) -> tuple[Any, Any]:
    """Tensors for PyTorch's solver, which could take a `b` with an axis fewer than `a` for a stack of vectors."""
    return a.to(dtype), (b[(None,) * (a.ndim - b.ndim)] if b.ndim > 1 else b).to(dtype)

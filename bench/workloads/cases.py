"""Each workload's arguments, at three odd sizes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from bench.runner.case import Case, Draw, at_sizes
from bench.workloads import workloads as w


def _cases(formula: Any, dtype: str, sizes: str, make: Any, via: str = "fuse", **more: Any) -> list[Case]:
    return at_sizes(formula, dtype, sizes, make, interface=via, **more)


def _alike(*ranges: tuple[float, float], view: Callable[[Any], Any] = np.asarray) -> Callable[..., Any]:
    """Arrays of one shape, each in its range."""
    return lambda *args: [view(args[-1](*args[:-1], low=low, high=high)) for low, high in ranges]


def _spectra(temperatures: int, wavelengths: int, draw: Draw) -> list[Any]:
    return [draw(wavelengths, low=3e-7, high=3e-6), draw(temperatures, low=1000, high=9000)]


def _lattice(rows: int, columns: int, draw: Draw) -> list[Any]:
    cx, cy = (axis.ravel() - 1 for axis in np.indices((3, 3), np.float32))
    return [draw(rows, columns, 9, low=0.05, high=0.2), cx, cy, 4 / 9 / 4 ** (cx**2 + cy**2)]


def _with_gaps(times: int, rows: int, columns: int, draw: Draw) -> list[Any]:
    field = draw(times, rows, columns)
    field.ravel()[::47] = np.nan
    return [field]


def _layered(rows: int, columns: int, draw: Draw) -> list[Any]:
    return [draw(rows, columns, channels, low=0, high=256) for channels in (4, 3)]


def _warped(rows: int, columns: int, draw: Draw) -> list[Any]:
    y, x = np.indices((rows, columns), np.float32)
    return [draw(rows, columns), 0.83 * y + 0.04 * rows / columns * x, 0.83 * x + 0.04 * columns / rows * y]


def _photograph(rows: int, columns: int, draw: Draw) -> list[Any]:
    statistics = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
    return [draw(rows, columns, 3, low=0, high=256), *statistics]


def _bonds(bonds: int, payments: int, draw: Draw) -> list[Any]:
    return [draw(bonds, payments, low=1, high=5), draw(bonds, low=0.01, high=0.08), np.arange(1, payments + 1) / 2]


def _mixture(points: int, parts: int, dimensions: int, draw: Draw) -> list[Any]:
    return [draw(points, dimensions), draw(parts, dimensions), draw(parts, dimensions, low=0.5), draw(parts, low=0.1)]


def _survival(n: int, draw: Draw) -> list[Any]:
    return [draw(2, low=0.1, high=0.5), draw(n, low=0.1, high=5), draw(n, low=0, high=1).round()]


def _detections(n: int, classes: int, draw: Draw) -> list[Any]:
    return [draw(n, classes, low=-4, high=4), draw(n, classes, low=0, high=0.6).round()]


def _every_other(array: Any) -> Any:
    return np.repeat(array, 2)[::2]


_FORTRAN = np.asfortranarray
_WEATHER = _alike((-30, 5), (1, 20), (1, 20))
WORKLOADS = [
    *_cases(w.planck, "float64", "3x37 61x997 3001x4099", _spectra),
    *_cases(w.gravity, "float64", "11 211 2003", lambda n, draw: [draw(n, 3), draw(n, low=0.5)]),
    *_cases(w.lattice_boltzmann, "float32", "7x13 101x163 1201x1999", _lattice),
    *_cases(w.gray_scott, "float32", "19x23 251x257 3001x3511", _alike((0, 1), (0, 1))),
    *_cases(w.kepler, "float64", "10 30011 3000017", _alike((0, 6.28), (0, 0.5), view=_every_other)),
    *_cases(w.vegetation_index, "uint16", "17x19x4 301x307x4 4001x5003x4", _alike((1, 10000)), is_streaming=True),
    *_cases(w.hillshade, "float32", "21x23 211x307 2503x3001", _alike((0, 9), view=_FORTRAN)),
    *_cases(w.wet_bulb, "float64", "101 40009 5000011", _alike((-10, 45), (5, 99)), "as_ufunc"),
    *_cases(w.seawater_density, "float64", "333 50021 30000001", _alike((0, 30), (30, 40)), "out=", is_streaming=True),
    *_cases(w.anomalies, "float32", "12x5x7 37x45x91 365x181x361", _with_gaps),
    *_cases(w.wind_chill, "float32", "1009 200003 100000007", _WEATHER, "Dask"),
    *_cases(w.luma, "uint8", "15x17x3 359x479x3 4999x6007x3", _alike((0, 256)), slack=1),
    *_cases(w.sobel, "float32", "27x29 301x403 5003x6007", _alike((0, 1)), is_streaming=True),
    *_cases(w.alpha_blend, "uint8", "9x11 241x319 3001x4001", _layered),
    *_cases(w.bilinear, "float32", "13x15 201x251 2161x3841", _warped),
    *_cases(w.normalise_image, "uint8", "11x13 223x225 3001x4001", _photograph, is_streaming=True),
    *_cases(w.drawdown, "float64", "5x21 199x253 9973x1259", _alike((-0.03, 0.03))),
    *_cases(w.sharpe, "float64", "23x7 253x311 2521x4999", _alike((95, 105), view=_FORTRAN)),
    *_cases(w.duration, "float64", "7x10 2003x21 200003x61", _bonds),
    *_cases(w.garch, "float64", "251x3 2521x17 2521x3001", _alike((-0.02, 0.02)), "scan"),
    *_cases(w.kernel_density, "float64", "17x31 129x1009 513x50021", lambda m, n, draw: [draw(m), draw(n)]),
    *_cases(w.responsibilities, "float32", "31x3x2 5003x5x3 300007x7x11", _mixture),
    *_cases(w.moments, "float64", "9x13 7001x13 101x200003", _alike((0, 3), view=np.square)),
    *_cases(w.weibull_grad, "float64", "97 50021 10000019", _survival, "grad"),
    *_cases(w.kalman, "float32", "101x5 1009x127 5003x4001", _alike((0, 1)), "scan", is_streaming=True),
    *_cases(w.focal_grad, "float32", "11x7 1201x81 200003x81", _detections, "grad"),
    *_cases(w.gated_unit, "float32", "3x50 61x1366 4099x5462", lambda m, n, draw: [draw(m, n), draw(n // 2)], "nn"),
    *_cases(w.causal_attention, "float32", "2x9x9 12x97x97 24x1021x1021", _alike((-20, 20)), "nn"),
    *_cases(w.quantise, "float32", "5x67 129x769 8191x4099", _alike((-3, 3)), slack=1, is_streaming=True),
    *_cases(w.hash_features, "int64", "53 60013 20000003", _alike((0, 1e15))),
]

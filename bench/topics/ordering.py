"""Programs that sort, count and select, as scientists write them, and their arguments at three sizes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bench.runner.case import Draw, at_sizes

BOX, SHELLS = 10.0, 100
LOW_MASS, HIGH_MASS, MASS_BINS = 60.0, 120.0, 60


def despike(image: Any) -> Any:
    """Clip each pixel to a band around the median of its 5 x 5 neighbourhood, which takes out cosmic rays."""
    background = np.median(sliding_window_view(np.pad(image, 2, "edge"), (5, 5)), axis=(2, 3))
    return np.clip(image, background - 1.5, background + 1.5)


def bootstrap(x: Any, draws: Any) -> Any:
    """A 95% interval for the median absolute deviation, from resamples that have been drawn."""
    samples = x[draws]
    spreads = np.median(np.abs(samples - np.median(samples, axis=1, keepdims=True)), axis=1)
    return np.percentile(1.4826 * spreads, [2.5, 97.5])


def radial_distribution(positions: Any) -> Any:
    """The pair correlation of particles in a periodic box."""
    offsets = positions[:, None] - positions[None]
    offsets -= BOX * np.round(offsets / BOX)
    distances = np.sqrt((offsets**2).sum(-1))
    counts, edges = np.histogram(distances[distances > 0], bins=SHELLS, range=(0, BOX / 2))
    return counts / (4 / 3 * np.pi * np.diff(edges**3) * len(positions) ** 2 / BOX**3)


def dimuons(pt: Any, eta: Any, phi: Any, weights: Any) -> Any:
    """The invariant masses of the pairs of muons that pass some cuts, and their weighted spectrum."""
    passed = (pt[0] > 25) & (pt[1] > 20) & (np.abs(eta[0]) < 2.4) & (np.abs(eta[1]) < 2.4)
    mass = np.sqrt(2 * pt[0] * pt[1] * (np.cosh(eta[0] - eta[1]) - np.cos(phi[0] - phi[1])))
    spectrum, _ = np.histogram(mass[passed], bins=MASS_BINS, range=(LOW_MASS, HIGH_MASS), weights=weights[passed])
    return mass[passed], spectrum


def group_scores(groups: Any, x: Any) -> Any:
    """The logarithm of each value, in standard deviations from the mean of its group."""
    y, sizes = np.log(x), np.bincount(groups)
    deviations = y - (np.bincount(groups, y) / sizes)[groups]
    return deviations / np.sqrt(np.bincount(groups, deviations**2) / sizes)[groups]


def _resamples(count: int, length: int, draw: Draw) -> list[Any]:
    return [draw(length), draw(count, length, low=0, high=length).astype(int)]


def _events(n: int, draw: Draw) -> list[Any]:
    return [draw(2, n, low=5, high=70), draw(2, n, low=-3, high=3), draw(2, n, low=-3.14, high=3.14), draw(n, low=0.5)]


def _grouped(n: int, groups: int, draw: Draw) -> list[Any]:
    return [draw(n, low=0, high=groups).astype(int), draw(n, low=0.1, high=9)]


_MAKERS: dict[Any, tuple[str, str, Any]] = {
    despike: ("31x37 301x403 2003x2501", "float32", lambda rows, columns, draw: [draw(rows, columns)]),
    bootstrap: ("100x50 1000x500 2000x10001", "float64", _resamples),
    radial_distribution: ("50 500 4001", "float64", lambda n, draw: [draw(n, 3, low=0, high=BOX)]),
    dimuons: ("1000 100003 5000011", "float64", _events),
    group_scores: ("1000x10 100003x300 10000019x5000", "float64", _grouped),
}
CASES = [case for formula, (sizes, dtype, make) in _MAKERS.items() for case in at_sizes(formula, dtype, sizes, make)]

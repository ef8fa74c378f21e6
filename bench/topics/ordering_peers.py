"""The programs of `ordering.py` in each peer's own terms. numexpr can express none of them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.runner.case import OURS, Call, Case, Ways, configure_jax, rebound
from bench.topics import ordering
from bench.topics.ordering import BOX, HIGH_MASS, LOW_MASS, MASS_BINS, SHELLS
from bench.workloads.peers import WAYS as FOR_WORKLOADS
from fuseops.builder.networks import comparators

PARTS = 8
"""Numba's threads each count into bins of their own, for so many parts of the input."""


def _named(case: Case, *forms: Callable[..., Any]) -> Callable[..., Any]:
    (form,) = (form for form in forms if form.__name__ == case.formula.__name__)
    return form


def _median_network() -> list[tuple[int, int]]:
    """The comparators that the middle of 25 values needs. Numba vectorises them, along a row of the image."""
    needed, pairs = {12}, []
    for pair in reversed(list(comparators(25))):
        if needed.intersection(pair):
            needed.update(pair)
            pairs.append(pair)
    return pairs[::-1]


def _numba(case: Case, arrays: list[Any]) -> list[Call]:
    """Loops with no temporaries. Each pair of particles is taken once, and only the events that pass get a mass."""
    import numba
    from numba import prange

    @numba.njit  # type: ignore[untyped-decorator]
    def middle(a: Any) -> Any:
        """The median, by quickselect in place. Numba's `np.median` does the same on a copy."""
        k, low, high = len(a) // 2, 0, len(a) - 1
        while low < high:
            pivot, i, j = a[k], low, high
            while i <= j:
                while a[i] < pivot:
                    i += 1
                while a[j] > pivot:
                    j -= 1
                if i <= j:
                    a[i], a[j], i, j = a[j], a[i], i + 1, j - 1
            low, high = (i if j < k else low), (j if k < i else high)
        return a[k] if len(a) % 2 else (a[:k].max() + a[k]) / 2

    def despike(image: Any) -> Any:
        (rows, columns), out = image.shape, np.empty_like(image)
        for i in prange(rows):
            window = np.empty(25, image.dtype)
            for j in range(columns):
                for a in range(5):
                    for b in range(5):
                        window[5 * a + b] = image[min(max(i + a - 2, 0), rows - 1), min(max(j + b - 2, 0), columns - 1)]
                background = middle(window)
                out[i, j] = min(max(image[i, j], background - 1.5), background + 1.5)
        return out

    def despike_by_network(image: Any, pairs: Any) -> Any:
        (rows, columns), out = image.shape, np.empty_like(image)
        for i in prange(rows):
            wires = np.empty((25, columns), image.dtype)
            for a in range(5):
                line = np.empty(columns + 4, image.dtype)
                source = image[min(max(i + a - 2, 0), rows - 1)]
                line[:2], line[-2:] = source[0], source[-1]
                for j in range(columns):
                    line[j + 2] = source[j]
                for b in range(5):
                    wire, shifted = wires[5 * a + b], line[b:]
                    for j in range(columns):
                        wire[j] = shifted[j]
            for k in range(len(pairs)):
                low, high = wires[pairs[k, 0]], wires[pairs[k, 1]]
                for j in range(columns):
                    low[j], high[j] = min(low[j], high[j]), max(low[j], high[j])
            for j in range(columns):
                out[i, j] = min(max(image[i, j], wires[12, j] - np.float32(1.5)), wires[12, j] + np.float32(1.5))
        return out

    def bootstrap(x: Any, draws: Any) -> Any:
        spreads = np.empty(len(draws))
        for i in prange(len(draws)):
            sample = np.empty(draws.shape[1])
            for j in range(len(sample)):
                sample[j] = x[draws[i, j]]
            centre = middle(sample)
            for j in range(len(sample)):
                sample[j] = abs(sample[j] - centre)
            spreads[i] = 1.4826 * middle(sample)
        return np.percentile(spreads, [2.5, 97.5])

    def radial_distribution(positions: Any) -> Any:
        n, counts = len(positions), np.zeros((PARTS, SHELLS))
        for part in prange(PARTS):
            for i in range(part, n, PARTS):
                for j in range(i):
                    square = 0.0
                    for axis in range(3):
                        offset = positions[i, axis] - positions[j, axis]
                        square += (offset - BOX * np.rint(offset * (1 / BOX))) ** 2
                    if square < BOX * BOX / 4:
                        counts[part, int(math.sqrt(square) * (2 * SHELLS / BOX))] += 2
        return counts.sum(0) / (4 / 3 * np.pi * np.diff(np.linspace(0, BOX / 2, SHELLS + 1) ** 3) * n**2 / BOX**3)

    def dimuons(pt: Any, eta: Any, phi: Any, weights: Any) -> Any:
        n, starts, spectra = len(weights), np.zeros(PARTS + 1, np.int64), np.zeros((PARTS, MASS_BINS))
        passed = np.empty(n, np.bool_)
        for part in prange(PARTS):
            count = 0
            for i in range(n * part // PARTS, n * (part + 1) // PARTS):
                passed[i] = (pt[0, i] > 25) & (pt[1, i] > 20) & (abs(eta[0, i]) < 2.4) & (abs(eta[1, i]) < 2.4)
                count += passed[i]
            starts[part + 1] = count
        places = np.cumsum(starts)
        masses = np.empty(places[-1])
        for part in prange(PARTS):
            place = places[part]
            for i in range(n * part // PARTS, n * (part + 1) // PARTS):
                if passed[i]:
                    angles = math.cosh(eta[0, i] - eta[1, i]) - math.cos(phi[0, i] - phi[1, i])
                    masses[place] = mass = math.sqrt(2 * pt[0, i] * pt[1, i] * angles)
                    place += 1
                    if LOW_MASS <= mass < HIGH_MASS:
                        spectra[part, int((mass - LOW_MASS) * (MASS_BINS / (HIGH_MASS - LOW_MASS)))] += weights[i]
        return masses, spectra.sum(0)

    def group_scores(groups: Any, x: Any) -> Any:
        n, y, count = len(x), np.empty_like(x), groups.max() + 1
        sizes, sums, squares = np.zeros((PARTS, count)), np.zeros((PARTS, count)), np.zeros((PARTS, count))
        for part in prange(PARTS):
            for i in range(n * part // PARTS, n * (part + 1) // PARTS):
                y[i] = math.log(x[i])
                sizes[part, groups[i]] += 1
                sums[part, groups[i]] += y[i]
        means = sums.sum(0) / sizes.sum(0)
        for part in prange(PARTS):
            for i in range(n * part // PARTS, n * (part + 1) // PARTS):
                squares[part, groups[i]] += (y[i] - means[groups[i]]) ** 2
        scales = np.sqrt(sizes.sum(0) / squares.sum(0))
        for i in prange(n):
            y[i] = (y[i] - means[groups[i]]) * scales[groups[i]]
        return y

    forms = [(_named(case, despike, bootstrap, radial_distribution, dimuons, group_scores), arrays)]
    if case.formula is ordering.despike:
        forms.append((despike_by_network, [*arrays, np.array(_median_network())]))
    return [
        functools.partial(numba.njit(form, parallel=parallel, error_model="numpy"), *given)
        for form, given in forms
        for parallel in (False, True)
    ]


def _jax(case: Case, arrays: list[Any]) -> list[Call]:
    """A length cannot depend on values under `jit`. So masks become weights, and NumPy picks the masses."""
    import jax
    import jax.numpy as jnp

    configure_jax()

    def despike(image: Any) -> Any:
        (rows, columns), padded = image.shape, jnp.pad(image, 2, "edge")
        background = jnp.median(jnp.stack([padded[a : a + rows, b : b + columns] for a, b in np.ndindex(5, 5)], -1), -1)
        return jnp.clip(image, background - 1.5, background + 1.5)

    def bootstrap(x: Any, draws: Any) -> Any:
        spreads = jnp.median(abs(x[draws] - jnp.median(x[draws], axis=1, keepdims=True)), axis=1)
        return jnp.percentile(1.4826 * spreads, jnp.array([2.5, 97.5]))

    def radial_distribution(positions: Any) -> Any:
        offsets = positions[:, None] - positions[None]
        distances = jnp.sqrt(((offsets - BOX * jnp.round(offsets / BOX)) ** 2).sum(-1)).ravel()
        counts = jnp.bincount((distances * (2 * SHELLS / BOX)).astype(int), (distances > 0) * 1.0, length=SHELLS)
        shells = 4 / 3 * np.pi * np.diff(np.linspace(0, BOX / 2, SHELLS + 1) ** 3)
        return counts / (shells * len(positions) ** 2 / BOX**3)

    def dimuons(pt: Any, eta: Any, phi: Any, weights: Any) -> Any:
        passed = (pt[0] > 25) & (pt[1] > 20) & (abs(eta[0]) < 2.4) & (abs(eta[1]) < 2.4)
        mass = jnp.sqrt(2 * pt[0] * pt[1] * (jnp.cosh(eta[0] - eta[1]) - jnp.cos(phi[0] - phi[1])))
        bins = ((mass - LOW_MASS) * (MASS_BINS / (HIGH_MASS - LOW_MASS))).astype(int)
        return mass, passed, jnp.bincount(bins, weights * (passed & (mass >= LOW_MASS)), length=MASS_BINS)

    own = list(map(jnp.array, arrays))
    if case.formula is ordering.group_scores:
        counted = functools.partial(jnp.bincount, length=int(arrays[0].max()) + 1)
        names = type("names", (), {"bincount": counted, "log": jnp.log, "sqrt": jnp.sqrt})
        jitted = jax.jit(rebound(case.formula, np=names))
    else:
        jitted = jax.jit(_named(case, despike, bootstrap, radial_distribution, dimuons))

    def picked() -> Any:
        mass, passed, spectrum = map(np.asarray, jitted(*own))
        return mass.compress(passed), spectrum

    return [picked if case.formula is ordering.dimuons else lambda: jitted(*own).block_until_ready()]


def _torch(compiled: bool, case: Case, arrays: list[Any]) -> list[Call]:
    import torch
    from torch.nn import functional

    def middle(a: Any) -> Any:
        """PyTorch's median of an even count is the lower middle value."""
        low = a.median(-1).values
        return low if a.shape[-1] % 2 else (low - (-a).median(-1).values) / 2

    def despike(image: Any) -> Any:
        padded = functional.pad(image[None], (2, 2, 2, 2), "replicate")[0]
        background = middle(padded.unfold(0, 5, 1).unfold(1, 5, 1).reshape(*image.shape, 25))
        return image.clamp(background - 1.5, background + 1.5)

    def bootstrap(x: Any, draws: Any) -> Any:
        samples = x[draws]
        spreads = middle((samples - middle(samples)[:, None]).abs())
        return torch.quantile(1.4826 * spreads, torch.tensor([0.025, 0.975], dtype=x.dtype))

    def radial_distribution(positions: Any) -> Any:
        offsets = positions[:, None] - positions[None]
        distances = ((offsets - BOX * (offsets / BOX).round()) ** 2).sum(-1).sqrt()
        counts = torch.histc(distances, SHELLS, 0, BOX / 2)
        counts[0] -= len(positions)
        shells = 4 / 3 * math.pi * (torch.linspace(0, BOX / 2, SHELLS + 1, dtype=counts.dtype) ** 3).diff()
        return counts / (shells * len(positions) ** 2 / BOX**3)

    def dimuons(pt: Any, eta: Any, phi: Any, weights: Any) -> Any:
        passed = (pt[0] > 25) & (pt[1] > 20) & (eta[0].abs() < 2.4) & (eta[1].abs() < 2.4)
        mass = (2 * pt[0] * pt[1] * ((eta[0] - eta[1]).cosh() - (phi[0] - phi[1]).cos())).sqrt()
        spectrum = torch.histogram(mass, MASS_BINS, range=(LOW_MASS, HIGH_MASS), weight=weights * passed).hist
        return mass[passed], spectrum

    torch.compiler.reset()
    group_scores = rebound(ordering.group_scores, np=torch)
    form = _named(case, despike, bootstrap, radial_distribution, dimuons, group_scores)
    return [functools.partial(torch.compile(form, dynamic=False) if compiled else form, *map(torch.tensor, arrays))]


WAYS: Ways = {
    **{name: FOR_WORKLOADS[name] for name in (OURS, "numpy")},
    "numba": _numba,
    "jax.jit": _jax,
    "torch": functools.partial(_torch, False),
    "torch.compile": functools.partial(_torch, True),
}

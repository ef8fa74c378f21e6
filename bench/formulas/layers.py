"""Scans, random numbers and the transposed convolution: in NumPy, and then in each other library's own terms."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.formulas.formulas import gelu
from bench.runner.case import OURS, Call, Case, Ways, awaited, configure_jax, unchanged

RNG = np.random.default_rng(1)
Forms = dict[Callable[..., Any], list[Callable[..., Any]]]


def recurrence(x: Any) -> Any:
    ys, carry = np.empty_like(x), x.dtype.type(0)
    keep = x.dtype.type(0.9)
    for t in range(len(x)):
        ys[t] = carry = keep * carry + x[t]
    return ys


def moving_average(x: Any) -> Any:
    ys, carry = np.empty_like(x), x[0]
    for t in range(len(x)):
        ys[t] = carry = 0.9 * carry + 0.1 * x[t]
    return ys


def gelu_dropout(x: Any, bias: Any) -> Any:
    return gelu(x + bias) * (RNG.random(x.shape, x.dtype) >= 0.1) / 0.9


def option_price(paths: Any) -> Any:
    """A European call. The argument gives only the number of paths, and the dtype."""
    z = RNG.standard_normal(len(paths), paths.dtype)
    return np.mean(np.maximum(100 * np.exp(0.03 + 0.2 * z) - 100, 0)) * math.exp(-0.05)


def conv_transpose(x: Any, w: Any) -> Any:
    """With 4 x 4 filters, stride 2 and padding 1."""
    y = np.zeros((len(x), w.shape[1], 2 * x.shape[2] + 2, 2 * x.shape[3] + 2), x.dtype)
    taps = np.tensordot(w, x, (0, 1)).transpose(1, 2, 3, 0, 4, 5)
    for i, j in np.ndindex(4, 4):
        y[:, :, i : i + 2 * x.shape[2] : 2, j : j + 2 * x.shape[3] : 2] += taps[i, j]
    return y[:, :, 1:-1, 1:-1]


def _scans(scan: Callable[..., Any]) -> Forms:
    return {
        recurrence: [lambda x: scan(lambda c, x: (0.9 * c + x,) * 2, x[0] * 0, x)[1]],
        moving_average: [lambda x: scan(lambda c, x: (0.9 * c + 0.1 * x,) * 2, x[0], x)[1]],
    }


def _fuseops(case: Case, arrays: list[Any]) -> list[Call]:
    import fuseops
    from fuseops import nn, random

    def price(paths: Any) -> Any:
        z = random.normal(RNG, len(paths), dtype=paths.dtype)
        return np.mean(np.maximum(100 * np.exp(0.03 + 0.2 * z) - 100, 0)) * math.exp(-0.05)

    others: Forms = {
        gelu_dropout: [lambda x, bias: nn.dropout(nn.gelu(x + bias, approximate=True), 0.1, RNG)],
        option_price: [price],
        conv_transpose: [lambda x, w: nn.conv_transpose2d(x, w, None, 2, 1)],
    }
    (form,) = (_scans(fuseops.scan) | others)[case.formula]
    return [functools.partial(fuseops.fuse(form, strict=True), *arrays)]


def _numba(case: Case, arrays: list[Any]) -> list[Call]:
    """Loops that are written by hand."""
    import numba

    def averages(x: Any) -> Any:
        ys, keep, take = np.empty_like(x), x.dtype.type(0.9), x.dtype.type(0.1)
        for t in range(len(x)):
            before = ys[t - 1] if t else x[0]
            for series in range(x.shape[1]):
                ys[t, series] = keep * before[series] + take * x[t, series]
        return ys

    def price(paths: Any) -> Any:
        total = 0.0
        for _ in numba.prange(len(paths)):
            total += max(100 * math.exp(0.03 + 0.2 * np.random.standard_normal()) - 100, 0)
        return total / len(paths) * math.exp(-0.05)

    forms: Forms = {
        recurrence: [numba.njit(recurrence)],
        moving_average: [numba.njit(averages)],
        option_price: [numba.njit(price, parallel=True)],
    }
    return [functools.partial(form, *arrays) for form in forms.get(case.formula, ())]


def _jax(case: Case, arrays: list[Any]) -> list[Call]:
    """Its key is made outside, and stays the same."""
    import jax
    import jax.numpy as jnp

    configure_jax()

    def dropped(key: Any, x: Any, bias: Any) -> Any:
        keep = jax.random.bernoulli(key, np.float32(0.9), x.shape)
        return jnp.where(keep, jax.nn.gelu(x + bias) / 0.9, 0)

    def price(key: Any, paths: Any) -> Any:
        z = jax.random.normal(key, paths.shape, paths.dtype)
        return jnp.mean(jnp.maximum(100 * jnp.exp(0.03 + 0.2 * z) - 100, 0)) * math.exp(-0.05)

    forms = {formula: [jax.jit(form)] for formula, (form,) in _scans(jax.lax.scan).items()}
    for formula, form in ((gelu_dropout, dropped), (option_price, price)):
        forms[formula] = [functools.partial(jax.jit(form), jax.random.key(0))]
    return [awaited(functools.partial(form, *map(jnp.array, arrays))) for form in forms.get(case.formula, ())]


def _torch(compiled: bool, case: Case, arrays: list[Any]) -> list[Call]:
    import torch
    from torch.nn import functional

    def price(paths: Any) -> Any:
        return torch.clamp(100 * torch.exp(0.03 + 0.2 * torch.randn_like(paths)) - 100, min=0).mean() * math.exp(-0.05)

    forms: dict[Callable[..., Any], Callable[..., Any]] = {
        gelu_dropout: lambda x, bias: functional.dropout(functional.gelu(x + bias, approximate="tanh"), 0.1),
        option_price: price,
        conv_transpose: lambda x, w: functional.conv_transpose2d(x, w, None, 2, 1),
    }
    if case.formula not in forms:
        return []
    torch.compiler.reset()
    form = torch.compile(forms[case.formula], dynamic=False) if compiled else forms[case.formula]
    return [functools.partial(form, *map(torch.tensor, arrays))]


WAYS: Ways = {
    OURS: _fuseops,
    "numpy": unchanged,
    "numba": _numba,
    "jax.jit": _jax,
    "torch": functools.partial(_torch, False),
    "torch.compile": functools.partial(_torch, True),
}

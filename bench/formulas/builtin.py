"""Each library's own operator for a formula, where it has one. These compete beside the formula itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from bench.formulas import formulas

Operators = dict[Callable[..., Any], Callable[..., Any]]


def of_fuseops() -> Operators:
    from fuseops import nn

    return {
        formulas.softmax: nn.softmax,
        formulas.softmax_axis0: lambda x: nn.softmax(x, 0),
        formulas.cross_entropy: nn.softmax_cross_entropy,
        formulas.cross_entropy_axis0: lambda x, labels: nn.softmax_cross_entropy(x, labels, None, 0),
        formulas.layer_norm: nn.layer_norm,
        formulas.mean_bce: lambda z, target: nn.binary_cross_entropy_with_logits(z, target).mean(),
    }


def of_jax() -> Operators:
    import jax
    import jax.numpy as jnp

    def cross_entropy(axis: int) -> Callable[..., Any]:
        def loss(x: Any, labels: Any) -> Any:
            picked = jnp.take_along_axis(x, jnp.expand_dims(labels, axis), axis).squeeze(axis)
            return jnp.mean(jax.nn.logsumexp(x, axis) - picked)

        return loss

    return {
        formulas.softmax: jax.nn.softmax,
        formulas.softmax_axis0: lambda x: jax.nn.softmax(x, 0),
        formulas.cross_entropy: cross_entropy(1),
        formulas.cross_entropy_axis0: cross_entropy(0),
        formulas.layer_norm: lambda x, weight, bias: jax.nn.standardize(x, epsilon=1e-5) * weight + bias,
        formulas.mean_bce: lambda z, target: jnp.mean(jax.nn.softplus(z) - z * target),
    }


def of_torch() -> Operators:
    import torch
    from torch.nn import functional

    return {
        formulas.softmax: lambda x: torch.softmax(x, -1),
        formulas.softmax_axis0: lambda x: torch.softmax(x, 0),
        formulas.cross_entropy: functional.cross_entropy,
        formulas.cross_entropy_axis0: lambda x, labels: functional.cross_entropy(x[None], labels[None]),
        formulas.layer_norm: lambda x, weight, bias: functional.layer_norm(x, weight.shape, weight, bias),
        formulas.mean_bce: functional.binary_cross_entropy_with_logits,
        formulas.nearest_centroid: lambda points, centroids: torch.cdist(points, centroids).argmin(1),
    }

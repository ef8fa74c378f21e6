"""Trains a small classifier on a Dask cluster. Each step broadcasts the parameters and sums the shards' gradients."""

from __future__ import annotations

from typing import Any

import numpy as np
from distributed import Client, LocalCluster

import fuseops
from fuseops import nn

FEATURES, HIDDEN, CLASSES = 8, 32, 3
SHARDS, ROWS, STEPS, RATE = 4, 5_000, 40, 0.5

Parameters = dict[str, Any]


def make_shard(seed: int, rows: int) -> tuple[Any, Any]:
    """Points around one centre for each class, and their classes."""
    centres, rng = np.random.default_rng(0).standard_normal((CLASSES, FEATURES)), np.random.default_rng([1, seed])
    labels = rng.integers(CLASSES, size=rows)
    return centres[labels] + rng.standard_normal((rows, FEATURES)), labels


def initial_parameters() -> Parameters:
    rng = np.random.default_rng(2)
    shapes = {"w1": (FEATURES, HIDDEN), "b1": (HIDDEN,), "w2": (HIDDEN, CLASSES), "b2": (CLASSES,)}
    return {name: 0.1 * rng.standard_normal(shape) for name, shape in shapes.items()}


def loss(p: Parameters, x: Any, labels: Any) -> Any:
    """A sum and not a mean, so that shards of any size add up."""
    return nn.softmax_cross_entropy(np.tanh(x @ p["w1"] + p["b1"]) @ p["w2"], labels, p["b2"], reduction="sum")


def add_up(*results: tuple[Any, Parameters]) -> tuple[Any, Parameters]:
    losses, gradients = zip(*results, strict=True)
    return sum(losses), {name: sum(each[name] for each in gradients) for name in gradients[0]}


def train(client: Any, shards: list[Any], rows: int, steps: int) -> tuple[Parameters, list[float]]:
    """`shards` are futures. Their data stays on the workers, and only parameters and gradients travel."""
    # Sent once, so that each worker traces it once and then replays it.
    differentiate = client.scatter(fuseops.value_and_grad(loss), broadcast=True, hash=False)
    parameters, losses = initial_parameters(), []
    for _ in range(steps):
        [shared] = client.scatter([parameters], broadcast=True, hash=False)
        parts = [client.submit(lambda f, p, shard: f(p, *shard), differentiate, shared, shard) for shard in shards]
        total, gradients = client.submit(add_up, *parts).result()
        parameters = {name: p - RATE * gradients[name] / rows for name, p in parameters.items()}
        losses.append(float(total) / rows)
    return parameters, losses


def main() -> None:
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        client.run(fuseops.set_num_threads, 1)  # the workers have the cores between them
        shards = client.map(make_shard, range(SHARDS), rows=ROWS)
        _, losses = train(client, shards, SHARDS * ROWS, STEPS)
    print(f"the loss fell from {losses[0]:.3f} to {losses[-1]:.3f} in {STEPS} steps")


if __name__ == "__main__":
    main()

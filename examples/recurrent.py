"""Trains a small recurrent network, with `scan` and `grad`, to recall the bit that it saw three steps before."""

import numpy as np

import fuseops
from fuseops import nn

DELAY, STEPS, BATCH, HIDDEN = 3, 20, 32, 16


def logits(p, bits):
    def step(h, x):
        h = np.tanh(x[:, None] * p["input"] + h @ p["hidden"])
        return h, h

    _, states = fuseops.scan(step, np.zeros((bits.shape[1], HIDDEN)), 2 * bits - 1)
    return nn.linear(states[DELAY:], p["output"])[..., 0]


gradient = fuseops.grad(lambda p, bits: nn.binary_cross_entropy_with_logits(logits(p, bits), bits[:-DELAY]).mean())


@fuseops.fuse(strict=True)
def train(p, rng):
    bits = fuseops.random.bernoulli(rng, (STEPS, BATCH)).astype(float)
    for name, slope in gradient(p, bits).items():
        p[name] -= 0.5 * slope


def main():
    rng = np.random.default_rng(0)
    shapes = {"input": (1, HIDDEN), "hidden": (HIDDEN, HIDDEN), "output": (HIDDEN, 1)}
    p = {name: nn.glorot_uniform(rng, shape) for name, shape in shapes.items()}
    for _ in range(1000):
        train(p, rng)
    bits = rng.integers(2, size=(200, 50)).astype(float)
    accuracy = np.mean((logits(p, bits) > 0) == bits[:-DELAY])
    print(f"accuracy on sequences ten times as long: {accuracy:.1%}")
    assert accuracy > 0.99


if __name__ == "__main__":
    main()

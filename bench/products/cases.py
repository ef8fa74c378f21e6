"""The programs' arguments, at a small size, one for the caches and a large one."""

from __future__ import annotations

from typing import Any

import numpy as np

from bench.products import programs
from bench.runner.case import Draw, at_sizes


def _layer(inputs: int, outputs: int, draw: Draw) -> list[Any]:
    return [draw(inputs, outputs) / inputs**0.5, draw(outputs)]


def _two_layers(rows: int, inputs: int, hidden: int, outputs: int, draw: Draw) -> list[Any]:
    return [draw(rows, inputs), *_layer(inputs, hidden, draw), *_layer(hidden, outputs, draw)]


def _gated(rows: int, width: int, hidden: int, draw: Draw) -> list[Any]:
    gate, up, down = (_layer(*sides, draw)[0] for sides in ((width, hidden), (width, hidden), (hidden, width)))
    return [draw(rows, width), draw(width), gate, up, down]


def _convolved(batch: int, inputs: int, side: int, outputs: int, draw: Draw) -> list[Any]:
    return [draw(batch, inputs, side, side), draw(outputs, inputs, 3, 3), draw(outputs)]


def _separable(batch: int, channels: int, side: int, draw: Draw) -> list[Any]:
    return [draw(batch, channels, side, side), draw(channels, 1, 3, 3), draw(channels, channels, 1, 1)]


def _upsampled(batch: int, channels: int, side: int, draw: Draw) -> list[Any]:
    return [draw(batch, channels, side, side), draw(channels, channels // 2, 4, 4)]


def _training(batch: int, inputs: int, hidden: int, draw: Draw) -> list[Any]:
    labels = np.random.default_rng(0).integers(10, size=batch)
    return [*_layer(inputs, hidden, draw), *_layer(hidden, 10, draw), draw(batch, inputs), labels]


def _points(count: int, others: int, depth: int, draw: Draw) -> list[Any]:
    return [draw(count, depth), draw(others, depth)]


def _recurrent(steps: int, batch: int, width: int, draw: Draw) -> list[Any]:
    return [draw(steps, batch, width), draw(batch, width), *(draw(width, width) / width for _ in range(2))]


_MAKERS: dict[Any, tuple[str, str, Any]] = {
    programs.attention: ("float32", "4x32x16 12x256x64 12x1024x64", lambda *args: list(args[-1](3, *args[:-1]))),
    programs.two_layers: ("float32", "64x24x48x6 20000x24x48x6 200000x64x128x16", _two_layers),
    programs.gated_block: ("float32", "16x32x96 1024x64x192 8192x256x704", _gated),
    programs.conv_block: ("float32", "1x8x16x16 8x32x32x48 32x32x64x64", _convolved),
    programs.separable_conv: ("float32", "1x16x16 8x64x32 32x64x56", _separable),
    programs.upsampling: ("float32", "1x8x16 4x32x16 16x64x32", _upsampled),
    programs.training: ("float32", "32x16x32 256x64x128 2048x256x512", _training),
    programs.nearest: ("float32", "100x50x8 1000x1000x16 4000x10000x64", _points),
    programs.kernel_sum: (
        "float32",
        "100x50x8 1000x1000x8 20000x3000x16",
        lambda *args: [*_points(*args), abs(args[-1](args[1]))],
    ),
    programs.recurrent: ("float32", "20x4x16 100x32x64 200x128x256", _recurrent),
    programs.covariances: ("float64", "64x6 5000x6 200000x6", lambda n, k, draw: [*draw(2, n, k, k), draw(k, k)]),
    programs.least_squares: (
        "float64",
        "100x20 2000x300 20000x1000",
        lambda m, n, draw: [draw(m, n), draw(n), draw(m)],
    ),
}
CASES = [case for formula, (dtype, sizes, make) in _MAKERS.items() for case in at_sizes(formula, dtype, sizes, make)]

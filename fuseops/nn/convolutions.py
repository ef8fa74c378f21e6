"""Convolution and pooling of images, in PyTorch's layouts.

A convolution is a matrix product with a copy of sliding windows, which the CPU's plans never make. Its transpose is
made of convolutions too, and each of the two is the other's gradient.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from fuseops.builder.intrinsics import with_gradient
from fuseops.fusion.rewrites.unroll import MAX_WINDOW
from fuseops.graph.primitives.products import chain_product
from fuseops.nn.operands import Array, like, operation, ranked, real, shaped
from fuseops.scalar.slopes import TIMES

Pair: TypeAlias = tuple[int, ...]
"""A number for the height, and one for the width."""
Option: TypeAlias = int | tuple[int, int]
Product: TypeAlias = Callable[[Array, Array], Array]


def _pair(name: str, value: Option, least: int) -> Pair:
    pair = tuple(operator.index(each) for each in (value if isinstance(value, tuple | list) else (value, value)))
    if len(pair) != 2 or min(pair) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, or a pair of them, not {value}")
    return pair


def _framed(x: Array, rows: Pair, columns: Pair, fill: float = 0) -> Array:
    """The images with a margin before and after each axis. A negative one crops."""
    margins = [(max(before, 0), max(after, 0)) for before, after in (rows, columns)]
    if any(map(any, margins)):
        x = np.pad(x, [(0, 0), (0, 0), *margins], constant_values=fill)
    (top, bottom), (left, right) = ((max(-before, 0), min(after, 0) or None) for before, after in (rows, columns))
    return x[:, :, top:bottom, left:right]


def _padded(x: Array, padding: Pair, fill: float = 0) -> Array:
    return _framed(x, (padding[0], padding[0]), (padding[1], padding[1]), fill)


def _spans(taps: Pair, dilation: Pair) -> Pair:
    return (taps[0] - 1) * dilation[0] + 1, (taps[1] - 1) * dilation[1] + 1


def _windows(x: Array, taps: Pair, stride: Pair, dilation: Pair = (1, 1)) -> Array:
    """A view with the axes (batch, channels, height, width, rows, columns)."""
    every = sliding_window_view(x, _spans(taps, dilation), (2, 3))
    return every[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def _is_depthwise(w: Array, groups: int) -> bool:
    """Whether each channel has one small filter of its own."""
    return w.shape[:2] == (groups, 1) and math.prod(w.shape[2:]) <= MAX_WINDOW and w.dtype.char in "fd"


def _correlated(x: Array, w: Array, stride: Pair, dilation: Pair, groups: int, product: Product) -> Array:
    """The convolution of images that are already padded."""
    windows, terms = _windows(x, w.shape[2:], stride, dilation), math.prod(w.shape[1:])
    (batch, _, height, width), outputs = windows.shape[:4], w.shape[0]
    if _is_depthwise(w, groups):  # one fused map
        weights = w[:, 0, None, None]
        return (TIMES(windows, weights) if product is chain_product else windows * weights).sum((4, 5))
    patches = windows.transpose(0, 1, 4, 5, 2, 3).reshape(batch, groups, terms, height * width)
    return product(w.reshape(groups, outputs // groups, terms), patches).reshape(batch, outputs, height, width)


class _Phases(NamedTuple):
    """Along one axis of a transposed convolution, some adjacent places modulo the stride that have as many taps."""

    places: slice
    width: int
    taps: slice
    """Those of the first place, from the last to the first. Each next place has the next taps."""
    dilation: int
    margins: Pair
    """What makes the input as long as their convolution reads."""


def _phases(taps: int, stride: int, dilation: int, before: int, after: int) -> list[_Phases]:
    """The groups that have any taps. The output has `before` and `after` more strides than the input has elements."""
    common, found = math.gcd(stride, dilation), []
    step = stride // common
    ends = sorted({0, taps % step, min(taps, step)}) if dilation == 1 else list(range(min(taps, step) + 1))
    for first, end in zip(ends, ends[1:], strict=False):  # noqa: RUF007
        last, (shift, place) = first + (taps - 1 - first) // step * step, divmod(first * dilation, stride)
        margins = before + last * dilation // stride, after - shift
        own = slice(last, None, -step)
        found.append(_Phases(slice(place, place + end - first), end - first, own, dilation // common, margins))
    return found


def _spread(
    x: Array, w: Array, size: Pair, stride: Pair, padding: Pair, dilation: Pair, groups: int, product: Product
) -> Array:
    """The transposed convolution, for images of any `size`. Each phase of the stride is a dense convolution."""
    (batch, inputs), outputs = x.shape[:2], groups * w.shape[1]
    skipped = [padding[axis] // stride[axis] for axis in (0, 1)]
    blocks = [(padding[axis] + size[axis] - 1) // stride[axis] + 1 - skipped[axis] for axis in (0, 1)]
    down, across = (
        _phases(int(w.shape[2 + i]), stride[i], dilation[i], -skipped[i], skipped[i] + blocks[i] - x.shape[2 + i])
        for i in (0, 1)
    )
    planes = np.zeros_like(w.ravel(), shape=(batch, outputs, *stride, *blocks))  # in C order
    for rows in down:
        for columns in across:
            widths = rows.width, columns.width
            taps = sliding_window_view(w, widths, (2, 3))[:, :, rows.taps, columns.taps]
            taps = taps.reshape(groups, inputs // groups, *taps.shape[1:]).transpose(0, 2, 5, 6, 1, 3, 4)
            weights = taps.reshape(outputs * math.prod(widths), *taps.shape[4:])
            framed, gaps = _framed(x, rows.margins, columns.margins), (rows.dilation, columns.dilation)
            part = _correlated(framed, weights, (1, 1), gaps, groups, product)
            planes[:, :, rows.places, columns.places] = part.reshape(batch, outputs, *widths, *blocks)
    whole = planes.transpose(0, 1, 4, 2, 5, 3).reshape(batch, outputs, blocks[0] * stride[0], blocks[1] * stride[1])
    top, left = padding[0] % stride[0], padding[1] % stride[1]
    return whole[:, :, top : top + size[0], left : left + size[1]]


def _weight_cotangent(x: Array, g: Array, w: Array, stride: Pair, padding: Pair, dilation: Pair, groups: int) -> Array:
    """That of a convolution of `x`, given its result's. One product sums over all the pixels of the batch."""
    windows, pixels = _windows(_padded(x, padding), w.shape[2:], stride, dilation), g.shape[0] * math.prod(g.shape[2:])
    if _is_depthwise(w, groups):  # the first sum keeps its vectors along the rows of the images
        terms = TIMES(windows.transpose(0, 1, 4, 5, 2, 3), g[:, :, None, None])
        return terms.sum(4).sum((0, 4)).reshape(w.shape)
    patches = windows.transpose(1, 4, 5, 0, 2, 3).reshape(groups, math.prod(w.shape[1:]), pixels)
    columns = g.transpose(0, 2, 3, 1).reshape(pixels, groups, w.shape[0] // groups).transpose(1, 0, 2)
    return chain_product(patches, columns).mT.reshape(w.shape)


def _conv_backward(
    g: Array, y: Array, x: Array, w: Array, stride: Pair, padding: Pair, dilation: Pair, groups: int
) -> tuple[Array, Array]:
    options = stride, padding, dilation, groups
    return _spread(g, w, x.shape[2:], *options, chain_product), _weight_cotangent(x, g, w, *options)


def _transpose_backward(
    g: Array, y: Array, x: Array, w: Array, stride: Pair, padding: Pair, dilation: Pair, groups: int
) -> tuple[Array, Array]:
    of_x = _correlated(_padded(g, padding), w, stride, dilation, groups, chain_product)
    return of_x, _weight_cotangent(g, x, w, stride, padding, dilation, groups)


def _options(stride: Option, padding: Option, dilation: Option, groups: int) -> tuple[Pair, Pair, Pair, int]:
    if (groups := operator.index(groups)) < 1:
        raise ValueError(f"groups must be at least 1, not {groups}")
    return _pair("stride", stride, 1), _pair("padding", padding, 0), _pair("dilation", dilation, 1), groups


def _promoted(x: Array, w: Array) -> tuple[Array, Array]:
    dtype = np.result_type(x.dtype, w.dtype)
    return x.astype(dtype, copy=False), w.astype(dtype, copy=False)


def _biased(y: Array, bias: ArrayLike | None) -> Array:
    return np.ascontiguousarray(y) if bias is None else y + shaped("bias", bias, y.shape[1:2])[:, None, None]


@operation
def conv2d(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Option = 1,
    padding: Option = 0,
    dilation: Option = 1,
    groups: int = 1,
) -> Array:
    """As in PyTorch. `x` is (batch, inputs, height, width), and `w` is (outputs, inputs / groups, rows, columns)."""
    x = ranked("x", x, "batch, inputs, height, width")
    x, w = _promoted(x, ranked("w", w, "outputs, inputs per group, rows, columns"))
    steps, pads, gaps, groups = options = _options(stride, padding, dilation, groups)
    if x.shape[1] != groups * w.shape[1]:
        raise ValueError(
            f"x has {x.shape[1]} channels, but w of shape {w.shape} in {groups} groups takes another number"
        )
    if w.shape[0] % groups:
        raise ValueError(f"w has {w.shape[0]} outputs, which groups={groups} must divide")
    padded, (tall, wide) = _padded(x, pads), _spans(w.shape[2:], gaps)
    if 0 in x.shape[2:] or not (0 < tall <= padded.shape[2] and 0 < wide <= padded.shape[3]):
        raise ValueError(
            f"x of shape {x.shape}, w of shape {w.shape}, padding {pads} and dilation {gaps} leave no output"
        )
    y = _correlated(padded, w, steps, gaps, groups, np.matmul)
    return _biased(with_gradient(_conv_backward, y, x, w, *options), bias)


@operation
def conv_transpose2d(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    stride: Option = 1,
    padding: Option = 0,
    dilation: Option = 1,
    groups: int = 1,
) -> Array:
    """As in PyTorch. `x` is (batch, inputs, height, width), and `w` is (inputs, outputs / groups, rows, columns)."""
    x = ranked("x", x, "batch, inputs, height, width")
    x, w = _promoted(x, ranked("w", w, "inputs, outputs per group, rows, columns"))
    steps, pads, gaps, groups = options = _options(stride, padding, dilation, groups)
    if (inputs := x.shape[1]) % groups or w.shape[0] != inputs:
        raise ValueError(f"x has {inputs} channels, which w of shape {w.shape} must have first, and groups must divide")
    spans = _spans(w.shape[2:], gaps)
    size = tuple((x.shape[2 + axis] - 1) * steps[axis] + spans[axis] - 2 * pads[axis] for axis in (0, 1))
    if any(extent < 1 for extent in (*x.shape[2:], *w.shape[2:], *size)):
        raise ValueError(f"x of shape {x.shape}, w of shape {w.shape} and padding {pads} leave no output")
    return _biased(with_gradient(_transpose_backward, _spread(x, w, size, *options, np.matmul), x, w, *options), bias)


def _pooled(
    x: ArrayLike, size: Option, stride: Option | None, padding: Option, fill: float
) -> tuple[Array, Pair, Pair]:
    """The padded images, the size of a window and the stride."""
    images = real("x", ranked("x", x, "batch, channels, height, width"))
    taps, pads = _pair("size", size, 1), _pair("padding", padding, 0)
    if 2 * pads[0] > taps[0] or 2 * pads[1] > taps[1]:
        raise ValueError(f"padding must be at most half of the size {taps}, not {pads}")
    padded = _padded(images, pads, fill)
    if 0 in images.shape[2:] or padded.shape[2] < taps[0] or padded.shape[3] < taps[1]:
        raise ValueError(f"x of shape {images.shape}, size {taps} and padding {pads} leave no output")
    return padded, taps, taps if stride is None else _pair("stride", stride, 1)


def _beats(other: Array, best: Array) -> Array:
    return (other > best) | (other != other)


def _first_largest(windows: Array) -> Array:
    """The maximum along the last axis, or NaN. Its gradient goes to the first of equal elements."""
    best = windows[..., 0]
    for index in range(1, windows.shape[-1]):
        other = windows[..., index]
        best = np.where(_beats(other, best), other, best)
    return best


def _max_backward(g: Array, y: Array, padded: Array, taps: Pair, stride: Pair) -> tuple[Array]:
    """Each element gathers from the windows that chose it, so windows that overlap need no pass for each tap."""
    windows, places = _windows(padded, taps, stride), list(np.ndindex(taps))
    best, chosen = windows[..., 0, 0], np.zeros_like(y, np.int32)
    for number, (i, j) in list(enumerate(places))[1:]:
        wins = _beats(windows[..., i, j], best)
        best, chosen = np.where(wins, windows[..., i, j], best), np.where(wins, number, chosen)
    blocks = [(padded.shape[2 + axis] + stride[axis] - 1) // stride[axis] for axis in (0, 1)]
    rows, columns = (((taps[axis] - 1) // stride[axis], blocks[axis] - y.shape[2 + axis]) for axis in (0, 1))
    g, chosen = _framed(g, rows, columns), _framed(chosen, rows, columns)
    phases: dict[Pair, Array] = {}
    for number, (i, j) in enumerate(places):
        top, left, phase = rows[0] - i // stride[0], columns[0] - j // stride[1], (i % stride[0], j % stride[1])
        own = ..., slice(top, top + blocks[0]), slice(left, left + blocks[1])
        share = np.where(chosen[own] == number, g[own], 0)
        phases[phase] = phases[phase] + share if phase in phases else share
    whole = np.zeros_like(g.ravel(), shape=(*g.shape[:2], blocks[0] * stride[0], blocks[1] * stride[1]))
    for (i, j), total in phases.items():
        whole[:, :, i :: stride[0], j :: stride[1]] = total
    return (whole[:, :, : padded.shape[2], : padded.shape[3]],)


@operation
def max_pool2d(x: ArrayLike, size: Option, stride: Option | None = None, padding: Option = 0) -> Array:
    """The largest element of each window, as in PyTorch. The stride is the size unless it is given."""
    padded, taps, steps = _pooled(x, size, stride, padding, -np.inf)
    y = _first_largest(_first_largest(_windows(padded, taps, steps))).copy()
    overlaps = taps[0] > steps[0] or taps[1] > steps[1]
    return like(with_gradient(_max_backward, y, padded, taps, steps) if overlaps else y, x)


@operation
def avg_pool2d(x: ArrayLike, size: Option, stride: Option | None = None, padding: Option = 0) -> Array:
    """The mean of each window, as in PyTorch. The zeros of the padding count."""
    padded, taps, steps = _pooled(x, size, stride, padding, 0)
    return like(_windows(padded, taps, steps).sum((4, 5)) / math.prod(taps), x)

"""The same programs in each library: as they are written, and from its own operators. Its fastest form counts.

fuseops runs the NumPy as it is, but for the transposed convolution and the gradient, where it has operators too.
Each peer gets images with their channels first and with them last, already converted.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from bench.formulas import loss_peers, losses
from bench.products import programs
from bench.runner.case import OURS, Call, Case, Indirect, Ways, awaited, configure_jax, rebound, unchanged

Forms = dict[Callable[..., Any], list[Callable[..., Any]]]

_ON_IMAGES = programs.conv_block, programs.separable_conv, programs.upsampling


def _fuseops(case: Case, arrays: list[Any]) -> list[Call]:
    import fuseops

    if case.formula is programs.upsampling:
        return [functools.partial(fuseops.nn.conv_transpose2d, *arrays, None, 2, 1)]
    return [functools.partial(fuseops.fuse(case.formula, strict=True), *arrays)]


def _jax_on_images(formula: Callable[..., Any], layout: str, filters: str) -> Callable[..., Any]:
    from jax import lax, nn

    def convolved(x: Any, w: Any, groups: int = 1) -> Any:
        return lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, (layout, filters, layout), groups)

    def conv_block(x: Any, w: Any, bias: Any) -> Any:
        window = tuple(2 if axis in "HW" else 1 for axis in layout)
        y = nn.relu(convolved(x, w) + bias.reshape([-1 if axis == "C" else 1 for axis in layout]))
        return lax.reduce_window(y, -np.inf, lax.max, window, window, "VALID")

    def separable_conv(x: Any, depthwise: Any, pointwise: Any) -> Any:
        return convolved(nn.relu(convolved(x, depthwise, x.shape[layout.index("C")])), pointwise)

    def upsampling(x: Any, w: Any) -> Any:
        return lax.conv_transpose(x, w, (2, 2), "SAME", None, (layout, filters, layout), transpose_kernel=True)

    forms: list[Callable[..., Any]] = [conv_block, separable_conv, upsampling]
    return forms[_ON_IMAGES.index(formula)]


def _jax(case: Case, arrays: list[Any]) -> list[Call | Indirect]:
    import jax
    import jax.numpy as jnp

    configure_jax()

    def call(form: Callable[..., Any], args: list[Any]) -> Call:
        return awaited(functools.partial(jax.jit(form), *map(jnp.array, args)))

    if case.formula in _ON_IMAGES:
        last = [arrays[0].transpose(0, 2, 3, 1), *(x.transpose(2, 3, 1, 0) if x.ndim == 4 else x for x in arrays[1:])]
        return [
            call(_jax_on_images(case.formula, "NCHW", "OIHW"), arrays),
            Indirect(call(_jax_on_images(case.formula, "NHWC", "HWIO"), last), lambda y: y.transpose(0, 3, 1, 2)),
        ]

    def recurrent(xs: Any, h: Any, w: Any, u: Any) -> Any:
        return jax.lax.scan(lambda h, x: (jnp.tanh(x @ w + h @ u), None), h, xs)[0]

    def hoisted(xs: Any, h: Any, w: Any, u: Any) -> Any:
        return jax.lax.scan(lambda h, x: (jnp.tanh(x + h @ u), None), h, xs @ w)[0]

    written = rebound(case.formula, np=jnp)
    forms: Forms = {
        programs.attention: [
            written,
            lambda q, k, v: jax.nn.dot_product_attention(*(x[:, :, None] for x in (q, k, v)))[:, :, 0],
        ],
        programs.recurrent: [recurrent, hoisted],
        programs.covariances: [written, _summed_covariances],
        programs.least_squares: [written, lambda a, x, b: (a @ x - b) @ a],
    }
    return [call(form, arrays) for form in forms.get(case.formula, [written])]


def _summed_covariances(f: Any, p: Any, q: Any) -> Any:
    """As sums, which a compiler can fuse."""
    half = (f[:, :, :, None] * p[:, None]).sum(2)
    return (half[:, :, None] * f[:, None]).sum(3) + q


def _of_torch() -> Forms:
    import torch
    from torch.nn import functional as f

    def gated_block(x: Any, gain: Any, gate: Any, up: Any, down: Any) -> Any:
        unit = f.rms_norm(x, gain.shape, gain, 1e-6)
        return torch.addmm(x, f.silu(unit @ gate) * (unit @ up), down)

    def distances(x: Any, y: Any) -> Any:
        return torch.addmm((y * y).sum(1), x, y.T, alpha=-2).add_((x * x).sum(1, keepdim=True))

    def recurrent(xs: Any, h: Any, w: Any, u: Any) -> Any:
        return torch.rnn_tanh(xs, h[None], (w.T, u.T), False, 1, 0.0, False, False, False)[1][0]

    written = functools.partial(rebound, np=torch)
    return {
        programs.attention: [
            lambda q, k, v: f.scaled_dot_product_attention(q[None], k[None], v[None])[0],
            lambda q, k, v: torch.softmax(q @ k.mT / q.shape[-1] ** 0.5, -1) @ v,
        ],
        programs.two_layers: [lambda x, w1, b1, w2, b2: torch.addmm(b2, torch.addmm(b1, x, w1).tanh_(), w2)],
        programs.gated_block: [gated_block],
        programs.conv_block: [lambda x, w, bias: f.max_pool2d(f.conv2d(x, w, bias, 1, 1).relu_(), 2)],
        programs.separable_conv: [lambda x, a, b: f.conv2d(f.conv2d(x, a, None, 1, 1, 1, len(a)).relu_(), b)],
        programs.upsampling: [lambda x, w: f.conv_transpose2d(x, w, None, 2, 1)],
        programs.nearest: [lambda x, y: distances(x, y).amin(1)],
        programs.kernel_sum: [lambda x, y, weights: distances(x, y).mul_(-0.05).exp_() @ weights],
        programs.recurrent: [recurrent],
        programs.covariances: [lambda f, p, q: torch.baddbmm(q, f @ p, f.mT), _summed_covariances],
        programs.least_squares: [written(programs.least_squares)],
    }


def _torch(compiled: bool, case: Case, arrays: list[Any]) -> list[Call]:
    import torch

    torch.compiler.reset()
    layouts = [[*map(torch.tensor, arrays)]]
    if case.formula in _ON_IMAGES:
        layouts.append([x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x for x in layouts[0]])
    forms = _of_torch()[case.formula]
    if compiled and case.formula is programs.recurrent:  # it would unroll all the steps, which takes minutes
        step = torch.compile(lambda h, x, w, u: torch.tanh(x @ w + h @ u), dynamic=False)
        xs, h, w, u = layouts[0]
        return [lambda: functools.reduce(lambda h, x: step(h, x, w, u), xs, h)]
    forms = [torch.compile(form, dynamic=False) if compiled else form for form in forms]
    return [functools.partial(form, *tensors) for form in forms for tensors in layouts]


def _with_training(contender: str, others: Callable[[Case, list[Any]], Any], case: Case, arrays: list[Any]) -> Any:
    if case.formula is not programs.training:
        return others(case, arrays)
    return loss_peers.WAYS[contender](dataclasses.replace(case, formula=losses.training_step), arrays)


_WAYS: Ways = {
    OURS: _fuseops,
    "numpy": unchanged,
    "jax.jit": _jax,
    "torch": functools.partial(_torch, False),
    "torch.compile": functools.partial(_torch, True),
}
WAYS: Ways = {contender: functools.partial(_with_training, contender, way) for contender, way in _WAYS.items()}

"""Operations for classifiers. Each takes plain arrays and `out=`, and inside `fuse` joins the kernels around it."""

from fuseops.nn.activations import gelu, leaky_relu, log_sigmoid, relu, sigmoid, silu, softplus
from fuseops.nn.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    softmax_cross_entropy,
    softmax_nll,
    softmax_nll_backward,
)
from fuseops.nn.norms import layer_norm, rms_norm
from fuseops.nn.rows import log_softmax, logsumexp, softmax, softmax_backward

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "gelu",
    "layer_norm",
    "leaky_relu",
    "log_sigmoid",
    "log_softmax",
    "logsumexp",
    "relu",
    "rms_norm",
    "sigmoid",
    "silu",
    "softmax",
    "softmax_backward",
    "softmax_cross_entropy",
    "softmax_nll",
    "softmax_nll_backward",
    "softplus",
]

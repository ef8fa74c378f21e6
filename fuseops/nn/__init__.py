"""Operations for classifiers. Each takes plain arrays and `out=`, and inside `fuse` joins the kernels around it."""

from fuseops.nn.activations import gelu, leaky_relu, log_sigmoid, relu, sigmoid, silu, softplus
from fuseops.nn.convolutions import avg_pool2d, conv2d, conv_transpose2d, max_pool2d
from fuseops.nn.heads import attention
from fuseops.nn.layers import block_sparse_dot, flatten, linear, one_hot, prepend_column
from fuseops.nn.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    softmax_cross_entropy,
    softmax_nll,
    softmax_nll_backward,
)
from fuseops.nn.norms import layer_norm, rms_norm
from fuseops.nn.softmaxes import log_softmax, logsumexp, softmax, softmax_backward
from fuseops.nn.stochastic import dropout, glorot_uniform

__all__ = [
    "attention",
    "avg_pool2d",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "block_sparse_dot",
    "conv2d",
    "conv_transpose2d",
    "dropout",
    "flatten",
    "gelu",
    "glorot_uniform",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_sigmoid",
    "log_softmax",
    "logsumexp",
    "max_pool2d",
    "one_hot",
    "prepend_column",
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

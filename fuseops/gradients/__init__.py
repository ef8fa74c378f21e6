"""Reverse-mode differentiation. The backward pass adds nodes to the same graph, so it fuses like any other code."""

from fuseops.gradients.functions import grad, value_and_grad, vjp

__all__ = ["grad", "value_and_grad", "vjp"]

"""Derivatives and batching. Each transform adds nodes to the same graph, so its result fuses like any other code."""

from fuseops.gradients.batching import vmap
from fuseops.gradients.custom import custom_vjp, stop_gradient
from fuseops.gradients.functions import grad, value_and_grad
from fuseops.gradients.jacobians import hessian, jacobian, jvp
from fuseops.gradients.pullbacks import vjp

__all__ = ["custom_vjp", "grad", "hessian", "jacobian", "jvp", "stop_gradient", "value_and_grad", "vjp", "vmap"]

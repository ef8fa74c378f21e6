"""A JIT kernel-fusion compiler for NumPy functions. Start with `fuse`."""

import sys

if sys.version_info >= (3, 15) and sys.get_lazy_imports() == "all":  # importing our modules registers their rules
    _allows = sys.get_lazy_imports_filter() or (lambda *args: True)
    sys.set_lazy_imports_filter(lambda by, *args: str(by).partition(".")[0] != __name__ and _allows(by, *args))

from fuseops import cuda, nn, random, scalar
from fuseops.cache import cache_info, clear_cache
from fuseops.checking import Check
from fuseops.cpu.runtime import abi as _abi
from fuseops.cpu.runtime.threads import get_num_threads, set_num_threads
from fuseops.errors import FusionError
from fuseops.explain import Plan
from fuseops.fused import Fused, fuse
from fuseops.gradients import custom_vjp, grad, hessian, jacobian, jvp, stop_gradient, value_and_grad, vjp, vmap
from fuseops.interop import threadpools
from fuseops.recurrences import scan

_abi.check()
threadpools.register()

__version__ = "0.1.0"
__all__ = [
    "Check",
    "Fused",
    "FusionError",
    "Plan",
    "cache_info",
    "clear_cache",
    "cuda",
    "custom_vjp",
    "fuse",
    "get_num_threads",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "nn",
    "random",
    "scalar",
    "scan",
    "set_num_threads",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
]

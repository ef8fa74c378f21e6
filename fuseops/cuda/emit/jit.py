"""Hands kernels to numba-cuda. This is the CUDA target's only contact with it, and imports it on first use."""

from __future__ import annotations

import importlib.util
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir

from fuseops.codegen import jit
from fuseops.codegen.code import WORD
from fuseops.cuda.emit import kernels
from fuseops.cuda.emit.code import NvvmCode
from fuseops.cuda.emit.nest import Nest
from fuseops.cuda.schedule import tuning
from fuseops.errors import FusionError
from fuseops.scalar.value import Value, llvm_type

Capability = tuple[int, int]


def is_simulated() -> bool:
    from numba import config

    return bool(config.ENABLE_CUDASIM)


def is_installed() -> bool:
    return importlib.util.find_spec("numba_cuda") is not None


@jit.once
def numba_cuda() -> Any:
    """The module `numba.cuda`."""
    if not is_installed():
        raise FusionError('the CUDA target needs numba-cuda: install "fuseops[cu12]" or "fuseops[cu13]"')
    from numba import cuda

    if "row_stack" not in vars(np) and not is_simulated():  # NumPy 2.5 dropped it, and numba-cuda still overloads it
        vars(np)["row_stack"] = np.vstack
        try:
            import numba.cuda.np.arrayobj  # noqa: F401
        finally:
            del vars(np)["row_stack"]
    return cuda


def simulated_array(host: Any) -> Any:
    """What Numba's simulator takes for a device array, on this memory."""
    from numba.cuda.simulator.cudadrv.devicearray import FakeCUDAArray

    return FakeCUDAArray(host)


def _shell(nest: Nest, capability: Capability) -> tuple[Callable[..., None], Any]:
    """A Python function whose work is one intrinsic, and its signature.

    The words are typed as pointers, which a launch passes on as they are.
    """
    types = numba_cuda().types
    from numba.cuda import extending

    def work(context: Any, *args: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, signature: Any, packed: Any) -> ir.Value:
            code = NvvmCode(builder.block, capability, kernels.shared_bytes(nest))
            pointers = [code.builder.extract_value(packed[0], index) for index in range(nest.parameters)]
            kernels.emit(nest, code, [Value(code, code.builder.ptrtoint(p, llvm_type(WORD)), WORD) for p in pointers])
            builder.position_at_end(code.builder.block)
            return context.get_dummy_value()

        return types.void(types.StarArgTuple.from_types(args)), generate

    signature = types.void(*[types.CPointer(types.uint8)] * nest.parameters)
    return jit.entry_point(extending.intrinsic(work), nest.parameters), signature


def _bounds(nest: Nest) -> tuple[int, ...]:
    """The block's size. A heavy body also asks for only one resident block, or ptxas spills to make room for more."""
    return (nest.threads,) if nest.body.cost <= tuning.LIGHT_BODY else (nest.threads, 1)


@jit.recent
def ptx(nest: Nest, capability: Capability) -> str:
    cuda = numba_cuda()
    if is_simulated():
        raise FusionError("there is no PTX under NUMBA_ENABLE_CUDASIM=1, which replaces the CUDA compiler")
    return cuda.compile_ptx(*_shell(nest, capability), cc=capability, launch_bounds=_bounds(nest))[0]


@jit.recent
def _kernel(nest: Nest, capability: Capability) -> Any:
    function, signature = _shell(nest, capability)
    kernel = numba_cuda().jit(signature, launch_bounds=_bounds(nest))(function)
    jit.counts.compiled += 1
    return kernel


def configure(nest: Nest, blocks: int, device: int, stream: int) -> Callable[..., None]:
    """A function of a kernel's parameters that queues it on a stream. The device must be the current one."""
    cuda = numba_cuda()
    kernel = _kernel(nest, tuple(cuda.gpus[device].compute_capability))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # a small array needs few blocks; colour may lead
        return kernel[blocks, nest.threads, cuda.external_stream(stream) if stream else 0]

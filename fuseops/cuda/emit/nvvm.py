"""Compiles a nest with numba-cuda, whose compiler is NVVM: to PTX, or to a kernel that can be launched."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from fuseops.codegen import jit
from fuseops.codegen.code import WORD
from fuseops.cuda import toolkit
from fuseops.cuda.emit import kernels
from fuseops.cuda.emit.nest import Nest
from fuseops.cuda.emit.thread_code import NvvmCode
from fuseops.cuda.schedule import tuning
from fuseops.errors import FusionError
from fuseops.scalar.value import Value, llvm_type

Capability = tuple[int, int]


def _shell(nest: Nest, capability: Capability) -> tuple[Callable[..., None], object]:
    """A Python function whose work is one intrinsic, and its signature.

    The words are typed as pointers, which a launch passes on as they are.
    """
    types = toolkit.numba_cuda().types

    def work(context: object, *args: object) -> tuple[object, Callable[..., ir.Value]]:
        def generate(context: Any, builder: ir.IRBuilder, signature: object, packed: Sequence[ir.Value]) -> ir.Value:
            code = NvvmCode(builder.block, capability, kernels.shared_bytes(nest))
            pointers = [code.builder.extract_value(packed[0], index) for index in range(nest.parameters)]
            kernels.emit(nest, code, [Value(code, code.builder.ptrtoint(p, llvm_type(WORD)), WORD) for p in pointers])
            builder.position_at_end(code.builder.block)
            return context.get_dummy_value()

        return types.void(types.StarArgTuple.from_types(args)), generate

    signature = types.void(*[types.CPointer(types.uint8)] * nest.parameters)
    return jit.entry_point(toolkit.intrinsic(work), nest.parameters), signature


def _bounds(nest: Nest) -> tuple[int, ...]:
    """The block's size. A heavy body also asks for only one resident block, or ptxas spills to make room for more."""
    return (nest.threads,) if nest.body.cost <= tuning.LIGHT_BODY else (nest.threads, 1)


@jit.recent
def ptx(nest: Nest, capability: Capability) -> str:
    cuda = toolkit.numba_cuda()
    if toolkit.is_simulated():
        raise FusionError("there is no PTX under NUMBA_ENABLE_CUDASIM=1, which replaces the CUDA compiler")
    return cuda.compile_ptx(*_shell(nest, capability), cc=capability, launch_bounds=_bounds(nest))[0]


@jit.recent
def _kernel(nest: Nest, capability: Capability) -> Any:
    function, signature = _shell(nest, capability)
    kernel = toolkit.numba_cuda().jit(signature, launch_bounds=_bounds(nest))(function)
    jit.counts.compiled += 1
    return kernel


def configure(nest: Nest, blocks: int, device: int, stream: int) -> Callable[..., None]:
    """A function of a kernel's parameters that queues it on a stream. The device must be the current one."""
    cuda = toolkit.numba_cuda()
    kernel = _kernel(nest, tuple(cuda.gpus[device].compute_capability))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")  # a small array needs few blocks; colour may lead
        return kernel[blocks, nest.threads, cuda.external_stream(stream) if stream else 0]

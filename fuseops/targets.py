"""The targets by name, and the step from a graph to a function that runs it on one of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fuseops import collector
from fuseops.cpu import compiler, library, listing, vectorize
from fuseops.cpu.schedule import fills
from fuseops.fusion.planner import Request, plan
from fuseops.fusion.program import KernelStep, Launch, Program, Slot

PLANS = 512
"""Plans that are kept. One that is dropped is planned again, from kernels that stay compiled."""


class Target(NamedTuple):
    """A way to run programs."""

    compile: Callable[[Program], Launch]
    describe: Callable[[KernelStep], tuple[str, str]]
    """Gives the name of the target that runs a step, and its source there."""
    on_cpu: bool = True
    scales: bool = False
    """Whether one launch can serve many sizes."""


def _describe_vectorize(step: KernelStep) -> tuple[str, str]:
    return ("vectorize", vectorize.source(step.kernel)) if vectorize.takes(step) else listing.describe(step)


_CPU = Target(compiler.compile_program, listing.describe, scales=True)
_VECTORIZE = Target(
    functools.partial(compiler.compile_program, compile_group=vectorize.compile_group), _describe_vectorize
)


@functools.cache
def _cuda() -> Target:
    """It is imported on first use, which spares a program that runs on the CPU the time."""
    from fuseops.cuda.listing import source
    from fuseops.cuda.runtime.launcher import compile_program

    compile_for_gpu = functools.partial(compile_program, on_host=library.compile_step)
    return Target(compile_for_gpu, lambda step: ("cuda", source(step)), on_cpu=False)


def ptx(step: KernelStep, inputs: Sequence[Slot]) -> list[str]:
    """The PTX of each launch in which the CUDA target would run a step."""
    from fuseops.cuda.listing import ptx

    return ptx(step, inputs)


_TARGETS: dict[str, Callable[[], Target]] = {
    "auto": lambda: _CPU,
    "cpu": lambda: _CPU,
    "vectorize": lambda: _VECTORIZE,
    "cuda": _cuda,
}


def find(name: str) -> Target:
    if name not in _TARGETS:
        raise ValueError(f"target must be one of {', '.join(map(repr, _TARGETS))}, not {name!r}")
    return _TARGETS[name]()


def plan_for(target: Target, request: Request) -> Program:
    any_size, on_cpu = request.any_size and target.scales, target.on_cpu
    # A GPU's library takes a buffer's dtype for that of its windows.
    program = plan(request._replace(any_size=any_size, mixes_dtypes=on_cpu, on_gpu=not on_cpu))
    return fills.left_to_allocation(program) if on_cpu else program


@functools.lru_cache(maxsize=PLANS)
@collector.paused()
def compile_graph(target: Target, request: Request) -> tuple[Program, Launch]:
    program = plan_for(target, request)
    return program, target.compile(program)

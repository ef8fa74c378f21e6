"""The targets by name, and the step from a graph to a function that runs it on one of them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fuseops import cuda
from fuseops.cpu import library, vectorize
from fuseops.cpu.runtime import launcher
from fuseops.cpu.schedule import fills, jobs, routines
from fuseops.fusion.kernel import Kernel
from fuseops.fusion.planner import Request, plan
from fuseops.fusion.program import Call, Launch, Program, Step
from fuseops.graph.node import Check

PLANS = 512
"""Plans that are kept. One that is dropped is planned again, from kernels that stay compiled."""


class Target(NamedTuple):
    name: str
    compile: Callable[[Program], Launch]
    scales: bool  # whether one launch can serve every size
    compile_call: Callable[[Program, Call], Step] | None = library.compile_call  # None if `compile` takes the calls too

    def describe(self, kernel: Kernel) -> tuple[str, str]:
        """The name of the target that runs the kernel, and its source there."""
        if self.name == "vectorize" and vectorize.takes(kernel):
            return self.name, vectorize.source(kernel)
        if self.name == "cuda":
            return self.name, cuda.source(kernel)
        return "cpu", jobs.source(kernel)


_CPU = Target("cpu", launcher.compile_program, True)
_TARGETS = {"auto": _CPU, "cpu": _CPU, "vectorize": Target("vectorize", vectorize.compile_program, False)}
_TARGETS["cuda"] = Target("cuda", functools.partial(cuda.compile_program, on_host=library.compile_call), False, None)


def find(name: str) -> Target:
    if name not in _TARGETS:
        raise ValueError(f"target must be one of {', '.join(map(repr, _TARGETS))}, not {name!r}")
    return _TARGETS[name]


@functools.lru_cache(maxsize=PLANS)
def compile_graph(target: Target, request: Request) -> tuple[Program, Launch]:
    on_cpu = target.compile_call is not None  # a device's library takes a buffer's dtype for that of its windows
    program = plan(
        request._replace(any_size=request.any_size and target.scales, mixes_dtypes=on_cpu, on_gpu=not on_cpu)
    )
    if target.compile_call:
        program = fills.left_to_allocation(program)
        own = routines.lowered(program)
        launch, calls = own.around_calls(target.compile, target.compile_call), own.calls
    else:
        launch, calls = target.compile(program), program.calls
    may_warn = any(type(call.kind) is not Check for call in calls)
    return program, np.errstate(all="ignore")(launch) if may_warn else launch

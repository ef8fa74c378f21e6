"""The targets by name, and the step from a graph to a function that runs it on one of them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from fuseops import cuda
from fuseops.cpu import jobs, launcher, vectorize
from fuseops.cpu.launcher import Launch
from fuseops.fusion.kernel import Kernel
from fuseops.fusion.program import Destinations, Program, plan
from fuseops.graph.node import Graph

PLANS = 512
"""Plans that are kept. One that is dropped is planned again, from kernels that stay compiled."""


class Target(NamedTuple):
    name: str
    compile: Callable[[Program], Launch]
    scales: bool  # whether one launch can serve every size

    def describe(self, kernel: Kernel) -> tuple[str, str]:
        """The name of the target that runs the kernel, and its source there."""
        if self.name == "vectorize" and vectorize.takes(kernel):
            return self.name, vectorize.source(kernel)
        if self.name == "cuda":
            return self.name, cuda.source(kernel)
        return "cpu", jobs.source(kernel)


_CPU = Target("cpu", launcher.compile_program, True)
_TARGETS = {"auto": _CPU, "cpu": _CPU, "vectorize": Target("vectorize", vectorize.compile_program, False)}
_TARGETS["cuda"] = Target("cuda", cuda.compile_program, False)


def find(name: str) -> Target:
    if name not in _TARGETS:
        raise ValueError(f"target must be one of {', '.join(map(repr, _TARGETS))}, not {name!r}")
    return _TARGETS[name]


@functools.lru_cache(maxsize=PLANS)
def compile_graph(target: Target, graph: Graph, destinations: Destinations, any_size: bool) -> tuple[Program, Launch]:
    program = plan(graph, destinations, any_size and target.scales)
    launch = target.compile(program)
    if not destinations:
        return program, launch

    buffered = functools.cache(lambda: target.compile(plan(graph, (), any_size and target.scales)))

    def launch_or_copy(*inputs: Any) -> tuple[Any, ...] | None:
        """Where a destination overlaps an input, compute into new buffers first."""
        results = launch(*inputs)
        if results is not None:
            return results
        results = buffered()(*inputs)
        if results is None or not all(inputs[slot].flags.writeable for _, slot in destinations):
            return None
        for position, slot in destinations:
            inputs[slot][...] = results[position]
        return results[: program.results]

    return program, launch_or_copy

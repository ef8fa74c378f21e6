"""What `explain` returns: the kernels of one call, its breaks, and its outputs."""

from __future__ import annotations

import contextlib
import copy
import functools
import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fuseops import cuda
from fuseops.fusion.kernel import Kernel
from fuseops.graph.layout import Shape
from fuseops.graph.routines import Library
from fuseops.scalar.composite import Composite
from fuseops.scalar.value import DType
from fuseops.targets import Target
from fuseops.trace import kinds, trees
from fuseops.trace.breaks import Break
from fuseops.trace.entry import Outcome
from fuseops.trace.tape import same_layout


@dataclass(frozen=True)
class KernelPlan:
    """One kernel. `cuts` says why each value that it stores for a later kernel was not fused into that one.

    It has several `launches` if it serves several rounds of a loop, or several pieces of an array.
    """

    target: str
    source: str
    operations: list[str]
    cuts: list[str]
    launches: int
    ptx: Callable[[], list[str]] = field(compare=False, repr=False)
    """Compiles the kernel for an H100, whatever its target, and gives the PTX of each phase. It needs numba-cuda."""

    def __str__(self) -> str:
        counts = ", ".join(name if n == 1 else f"{name} x{n}" for name, n in Counter(self.operations).items())
        lines = [self.source, *(f"cut: {cut}" for cut in self.cuts)]
        times = f", launched {self.launches} times" * (self.launches > 1)
        return f"[{self.target}] {counts or 'copy'}{times}\n" + textwrap.indent("\n".join(lines), "    ")


class Output(NamedTuple):
    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True)
class Plan:
    """How a call runs. `not_replayed` says why the function's Python runs on every call, and is None if it does not."""

    name: str
    kernels: list[KernelPlan]
    calls: list[str]
    rewrites: list[str]
    breaks: list[Break]
    outputs: list[Output]
    not_replayed: str | None

    def __str__(self) -> str:
        counts = (
            f"{n} {noun}{'s' * (n != 1)}" for n, noun in ((len(self.kernels), "kernel"), (len(self.breaks), "break"))
        )
        lines = [f"{self.name}: {', '.join(counts)} -> {', '.join(map(str, self.outputs)) or 'no arrays'}"]
        lines += [f"kernel {number} {kernel}" for number, kernel in enumerate(self.kernels, 1)]
        lines += [f"library call: {name}" + f" x{n}" * (n > 1) for name, n in Counter(self.calls).items()]
        lines += [f"made stable: {name}" for name in self.rewrites]
        lines += [f"break at {each}" for each in self.breaks]
        lines.append(f"not replayed: {self.not_replayed}" if self.not_replayed else "later calls replay the kernels")
        return "\n".join(lines)

    __repr__ = __str__


def describe(name: str, outcome: Outcome, target: Target) -> Plan:
    runs: dict[Composite, list[Kernel]] = defaultdict(list)
    for program in outcome.programs:
        for kernel in program.kernels:
            runs[kernel.body].append(kernel)
    kernels = []
    for body, launches in runs.items():
        largest = max(launches, key=lambda kernel: math.prod(kernel.shape))
        cuts = list(dict.fromkeys(cut for kernel in launches for cut in kernel.cuts))
        inputs = next(program.inputs for program in outcome.programs if largest in program.kernels)
        ptx = functools.partial(cuda.ptx, largest, inputs)
        kernels.append(KernelPlan(*target.describe(largest), body.operations(), cuts, len(launches), ptx))
    made = (call.function for program in outcome.programs for call in program.calls)
    calls = [function.value for function in made if function is not Library.CHECK]
    arrays = [part for part in trees.walk(outcome.result) if kinds.is_array_like(part) and hasattr(part, "dtype")]
    return Plan(
        name,
        kernels,
        calls,
        outcome.rewrites,
        outcome.breaks,
        [Output(x.shape, x.dtype) for x in arrays],
        outcome.obstacle,
    )


def rehearsal_copy(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Copies that the function may change. Arrays keep their strides, and what cannot be copied is passed as it is."""
    arrays = [part for part in trees.walk((args, kwargs)) if type(part) is np.ndarray and not part.dtype.hasobject]
    memo: dict[int, Any] = {id(array): same_layout(array) if array.flags.writeable else array for array in arrays}

    def copied(value: Any) -> Any:
        """What holds a lock, a file or a generator has no deep copy, so its parts are copied one by one."""
        if id(value) in memo:
            return memo[id(value)]
        with contextlib.suppress(Exception):
            return copy.deepcopy(value, dict(memo))
        if (parts := trees.children(value)) is not None:
            return trees.assemble(type(value), *map(copied, parts))
        with contextlib.suppress(Exception):
            memo[id(value)] = shallow = copy.copy(value)
            vars(shallow).update({name: copied(part) for name, part in vars(value).items()})
        return memo.get(id(value), value)

    return copied((args, kwargs))

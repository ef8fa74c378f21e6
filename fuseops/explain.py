"""What `explain` returns: the kernels of one call, its breaks, and its outputs."""

from __future__ import annotations

import functools
import html
import math
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Sized
from dataclasses import dataclass, field
from typing import NamedTuple, assert_never

from fuseops import devices, targets
from fuseops.advice import advice_for
from fuseops.cuda.runtime import discovery
from fuseops.cuda.runtime.transfers import Transfer
from fuseops.fusion.program import (
    CallStep,
    CheckStep,
    KernelStep,
    LoopStep,
    MapStep,
    Program,
    ProgramStep,
    RecurrenceStep,
    ReduceStep,
    ScatterStep,
    StreamStep,
)
from fuseops.graph.layout import Shape
from fuseops.graph.node import Scatter, name_of
from fuseops.proxies import classify, trees
from fuseops.scalar.composite import Composite
from fuseops.scalar.value import DType
from fuseops.trace.breaks import Break
from fuseops.trace.entry import Outcome


@dataclass(frozen=True)
class KernelPlan:
    """One kernel of a plan: a compiled loop that does several array operations in one pass."""

    target: str
    """Which target compiled it, such as "cpu". A hand-written kernel has "numba"."""
    source: str
    """Its loops, as pseudocode."""
    operations: list[str]
    """The names of the operations that it fused."""
    cuts: list[str]
    """Why each value that it stores for a later kernel was not fused into that one."""
    launches: int
    """How often the call runs it: once for each round of a loop, or each piece of an array, that it serves."""
    device: str
    """Where it runs: "CPU", "GPU 0", or "GPU 0, emulated on the CPU"."""
    ptx: Callable[[], list[str]] = field(compare=False, repr=False)
    """Compiles the kernel for an H100, whatever its target, and gives the PTX of each phase. It needs numba-cuda."""

    def __str__(self) -> str:
        counts = ", ".join(name if n == 1 else f"{name} x{n}" for name, n in Counter(self.operations).items())
        lines = [self.source, *(f"cut: {cut}" for cut in self.cuts)]
        times = f", launched {self.launches} times" if self.launches > 1 else ""
        where = f", on {self.device}" if self.target == "cuda" else ""
        return f"[{self.target}] {counts or 'copy'}{times}{where}\n" + textwrap.indent("\n".join(lines), "    ")


class Output(NamedTuple):
    """The shape and dtype of an array in the result."""

    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True)
class Plan:
    """What `explain` returns: how one call runs. Print it for a summary, with advice."""

    name: str
    kernels: list[KernelPlan]
    """The fused loops over elements."""
    calls: list[str]
    """The steps that a library or a Numba function does between the kernels, such as "matmul"."""
    rewrites: list[str]
    """The formulas that were replaced by forms that do not overflow."""
    breaks: list[Break]
    """The steps that could not be compiled."""
    outputs: list[Output]
    """The `shape` and `dtype` of each array in the result."""
    not_replayed: str | None
    """Why the function's Python runs on every call. It is None if later calls go straight to the machine code."""
    transfers: list[Transfer]
    """The copies between the host and a GPU, in order."""
    library: str | None
    """Who does the library calls and the breaks, and where, if a GPU runs the kernels."""
    is_plain: bool
    """Whether the function runs as plain NumPy."""
    loops: list[Break] = field(default_factory=list)
    """Each Python loop that runs as native code: its `filename` and `lineno`, and its kind as the `reason`."""

    def __str__(self) -> str:
        kernels = [f"kernel {number} {kernel}" for number, kernel in enumerate(self.kernels, 1)]
        return "\n".join([self._heading(), *kernels, *self._notes()])

    __repr__ = __str__

    def _repr_html_(self) -> str:
        """For a notebook, in which each kernel's source unfolds on a click."""
        parts = [f"<b>{html.escape(self._heading())}</b>"]
        for number, kernel in enumerate(self.kernels, 1):
            title, _, source = map(html.escape, f"kernel {number} {kernel}".partition("\n"))
            parts.append(f"<details><summary><code>{title}</code></summary><pre>{source}</pre></details>")
        notes = html.escape("\n".join(self._notes()))
        return f'<div>{"".join(parts)}<pre style="white-space: pre-wrap">{notes}</pre></div>'

    def _heading(self) -> str:
        counts = f"{_counted(self.kernels, 'kernel')}, {_counted(self.breaks, 'break')}"
        if self.loops:
            counts = f"{_counted(set(self.loops), 'compiled loop')}, {counts}"
        outputs = textwrap.shorten(", ".join(map(str, self.outputs)), 80, placeholder=" ...")
        return f"{self.name}: {counts} -> {outputs or 'no arrays'}"

    def _notes(self) -> list[str]:
        """A line for all that is no kernel. Each piece of advice is given once."""
        lines: list[str] = []

        def advise(reason: str) -> None:
            if (advice := advice_for(reason)) and f"    {advice}" not in lines:
                lines.append(f"    {advice}")

        by = f" (by {self.library})" if self.library else ""
        for name, n in Counter(self.calls).items():
            lines.append(f"library call: {name}" + f" x{n}" * (n > 1) + by * (name != "scan"))
        lines += [f"compiled loop at {each}" + f", {n} times" * (n > 1) for each, n in Counter(self.loops).items()]
        lines += [f"made stable: {name}" for name in self.rewrites]
        for taken, n in Counter(self.breaks).items():
            lines.append(f"break at {taken}{by}" + f", {n} times" * (n > 1))
            advise(taken.reason)
        lines += [f"transfer: {each}" + f", {n} times" * (n > 1) for each, n in Counter(self.transfers).items()]
        if self.is_plain:
            lines.append("such calls run as plain NumPy")
        else:
            lines.append(
                f"not replayed: {self.not_replayed}" if self.not_replayed else "later calls replay the kernels"
            )
        return lines


def _counted(items: Sized, noun: str) -> str:
    return f"1 {noun}" if len(items) == 1 else f"{len(items)} {noun}s"


def _places(backend: devices.OnHost) -> tuple[str, str | None]:
    """Where the kernels run, and who does the rest."""
    if not backend.on_gpu:
        return "CPU", None
    found = discovery.find()
    emulated = ", emulated on the CPU" * (found.configure is discovery.EMULATOR.configure)
    if isinstance(backend, devices.OnDevice):
        return f"GPU {backend.device}{emulated}", f"{backend.library.name}, on GPU {backend.device}"
    return f"GPU {found.current_device()}{emulated}", "NumPy, on the host"


def _kernels(programs: list[Program], target: targets.Target, device: str) -> list[KernelPlan]:
    """A plan for each body, which shows the largest of its launches."""
    runs: dict[Composite, list[tuple[KernelStep, Program]]] = defaultdict(list)
    for program in programs:
        for step in program.kernel_steps:
            runs[step.kernel.body].append((step, program))
    kernels = []
    for body, launches in runs.items():
        largest, program = max(launches, key=lambda launch: math.prod(launch[0].kernel.shape))
        cuts = list(dict.fromkeys(cut for step, _ in launches for cut in step.kernel.cuts))
        ptx = functools.partial(targets.ptx, largest, program.inputs)
        kernels.append(KernelPlan(*target.describe(largest), body.operations(), cuts, len(launches), device, ptx))
    return kernels


def _call_name(step: ProgramStep) -> str | None:
    """What a plan's `calls` say of a step, if they list it."""
    match step:
        case MapStep() | ReduceStep() | RecurrenceStep() | CheckStep():
            return None
        case ScatterStep():
            return name_of(Scatter(step.target.window, step.ufunc))
        case CallStep():
            return step.primitive.name
        case StreamStep():
            return step.call.primitive.name
        case LoopStep():
            return "slabs" if step.is_parallel else "scan"
        case _:
            assert_never(step)


def describe(name: str, outcome: Outcome, transfers: list[Transfer]) -> Plan:
    """The plan of a traced call. Launches of one body count as one kernel."""
    backend = outcome.backend
    assert isinstance(backend, devices.OnHost)
    device, library = _places(backend)
    programs = [each for program in outcome.programs for each in program.with_bodies()]
    kernels = _kernels(programs, backend.target, device)
    calls = [name for program in programs for name in map(_call_name, program.steps) if name] + outcome.planned_calls
    outputs = []
    for part in trees.walk(outcome.result):
        if backend.holds(part):
            dtype, layout = backend.describe(part)
            outputs.append(Output(layout.shape, dtype))
        elif classify.is_array_like(part) and hasattr(part, "dtype"):
            outputs.append(Output(part.shape, part.dtype))
    rewrites, is_plain = outcome.rewrites, outcome.is_plain and not kernels  # Dask's tasks have kernels all the same
    return Plan(
        name,
        kernels,
        calls,
        rewrites,
        outcome.breaks,
        outputs,
        outcome.no_replay_reason,
        transfers,
        library,
        is_plain,
        outcome.loops,
    )

"""A Composite: a straight-line program of scalar ops that is itself a scalar op. A kernel's body is one."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from fuseops.scalar.half import is_half
from fuseops.scalar.op import COMPLEX_DTYPES, DTYPES, Constant, Kind, ScalarOp, Signature, kind_of
from fuseops.scalar.value import DType, Emitter, Value

Ref: TypeAlias = int | Constant
"""An operand: a constant, or a position in the inputs followed by the steps."""


class Step(NamedTuple):
    op: ScalarOp
    args: tuple[Ref, ...]
    dtype: DType


class Composite(ScalarOp):
    """Steps over inputs of fixed dtypes. Equal programs compare equal, so they share a compiled kernel."""

    takes_halves = True
    build: ClassVar[Callable[[Callable[..., Any], list[DType]], Composite]]
    """What does the work of `trace`. `rules/composites.py` sets it, since it needs the NumPy rules."""

    def __init__(self, inputs: Sequence[DType], steps: Sequence[Step], outputs: Sequence[int]) -> None:
        self.inputs, self.steps, self.outputs = tuple(inputs), tuple(steps), tuple(outputs)
        self.dtypes = (*self.inputs, *(step.dtype for step in self.steps))
        self._key = (self.inputs, self.steps, self.outputs)
        self._hash = hash(self._key)
        super().__init__("composite", self._with_numpy, self._lower_first, sum(step.op.cost for step in steps))

    @classmethod
    def trace(cls, function: Callable[..., Any], *dtypes: DTypeLike) -> Composite:
        """Record `function`, which applies operators, ufuncs and scalar ops to one scalar of each dtype."""
        return cls.build(function, [_supported(np.dtype(dtype)) for dtype in dtypes])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Composite) and self._key == other._key

    def __hash__(self) -> int:
        return self._hash

    def __call__(self, *args: Any) -> Any:
        if len(self.outputs) > 1:
            return tuple(self.only(index)(*args) for index in range(len(self.outputs)))
        return super().__call__(*args)

    def only(self, index: int) -> Composite:
        """The Composite of one output."""
        return Composite(self.inputs, self.steps, [self.outputs[index]])

    def resolve(self, kinds: tuple[Kind, ...]) -> Signature:
        if len(kinds) != len(self.inputs):
            raise TypeError(f"this Composite takes {len(self.inputs)} operands, not {len(kinds)}")
        for kind, dtype in zip(kinds, self.inputs, strict=True):
            if not np.can_cast(kind, dtype, "same_kind") and not (kind is int and dtype.kind == "u"):
                raise TypeError(f"this Composite takes {dtype}, which cannot hold {np.dtype(kind)}")
        return Signature(self.inputs, self.dtypes[self.outputs[0]])

    def operations(self) -> list[str]:
        """The name of each step's op, with nested Composites spelled out."""
        ops = (step.op for step in self.steps)
        return [name for op in ops for name in (op.operations() if isinstance(op, Composite) else [op.name])]

    def step(self, position: int) -> Step:
        return self.steps[position - len(self.inputs)]

    def operands(self, position: int) -> list[int]:
        """The positions that the value at `position` is computed from."""
        return [] if position < len(self.inputs) else [arg for arg in self.step(position).args if isinstance(arg, int)]

    def beneath(self, roots: Iterable[int], stop: Container[int] = ()) -> list[int]:
        """In order, `roots` and all that they are computed from. Values in `stop` are listed but not entered."""
        needed = set(roots)
        for position in reversed(range(len(self.dtypes))):
            if position in needed and position not in stop:
                needed.update(self.operands(position))
        return sorted(needed)

    def arguments(self, emitter: Emitter, position: int, values: dict[int, Value]) -> list[Value]:
        args = self.step(position).args
        return [emitter.constant(arg.number, arg.dtype) if isinstance(arg, Constant) else values[arg] for arg in args]

    def emit_known(self, emitter: Emitter, values: dict[int, Value], among: Iterable[int]) -> dict[int, Value]:
        """`values`, and the steps `among` that they decide. A nest calls this at each level, which hoists the work."""
        values = dict(values)
        for position in among:
            wanted = position >= len(self.inputs) and position not in values
            if wanted and all(operand in values for operand in self.operands(position)):
                op, _, dtype = self.step(position)
                values[position] = op.emit(self.arguments(emitter, position, values), dtype)
        return values

    def _lower_first(self, *args: Value) -> Value:
        return self.emit_known(args[0].emitter, dict(enumerate(args)), self.beneath(self.outputs[:1]))[self.outputs[0]]

    def _with_numpy(self, *args: Any) -> Any:
        self.resolve(tuple(kind_of(arg if np.isscalar(arg) else np.asarray(arg)) for arg in args))
        values = [np.asarray(arg, dtype) for arg, dtype in zip(args, self.inputs, strict=True)]
        for op, refs, dtype in self.steps:
            values.append(op.evaluate([r.number if isinstance(r, Constant) else values[r] for r in refs], dtype))
        return values[self.outputs[0]]

    def operand_names(self) -> list[str]:
        """What a listing calls the inputs, and then the outputs."""
        return [f"x{index}" for index in range(len(self.inputs))] + [f"y{index}" for index in range(len(self.outputs))]

    def source(self, inputs: Sequence[str], outputs: Sequence[str]) -> list[str]:
        """One assignment for each step and output, with the given names for what is read and written."""
        names = [*inputs, *(f"t{index}" for index in range(len(self.steps)))]
        lines = []
        for name, (op, args, dtype) in zip(names[len(inputs) :], self.steps, strict=True):
            operands = ", ".join(str(arg.number) if isinstance(arg, Constant) else names[arg] for arg in args)
            lines.append(f"{name}: {dtype} = {op.name}({operands})")
        return lines + [f"{target} = {names[ref]}" for target, ref in zip(outputs, self.outputs, strict=True)]

    def __str__(self) -> str:
        names, count = self.operand_names(), len(self.inputs)
        header = ", ".join(f"{name}: {dtype}" for name, dtype in zip(names, self.inputs, strict=False))
        lines = self.source(names[:count], names[count:])
        return "\n    ".join([f"composite({header}):", *lines])


class CompositeBuilder:
    """Collects the inputs of a Composite, and then its steps. Equal steps merge."""

    def __init__(self) -> None:
        self._inputs: list[DType] = []
        self._steps: dict[Step, int] = {}

    def input(self, dtype: DType) -> int:
        assert not self._steps
        self._inputs.append(_supported(dtype))
        return len(self._inputs) - 1

    def step(self, op: ScalarOp, args: Sequence[Ref], dtype: DType) -> int:
        return self._steps.setdefault(Step(op, tuple(args), _supported(dtype)), len(self._inputs) + len(self._steps))

    def finish(self, outputs: Sequence[int]) -> Composite:
        return Composite(self._inputs, list(self._steps), outputs)


def _supported(dtype: DType) -> DType:
    if dtype not in DTYPES and dtype not in COMPLEX_DTYPES and not is_half(dtype):
        raise TypeError(f"kernels do not compute in {dtype}")
    return dtype

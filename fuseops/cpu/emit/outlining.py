"""Has a very long kernel call the math functions that it repeats, which are then compiled once and not for each use."""

from __future__ import annotations

from collections import Counter

from fuseops.codegen import jit
from fuseops.codegen.code import Code
from fuseops.cpu.schedule import tuning
from fuseops.scalar.composite import Composite, Ref, Step
from fuseops.scalar.math import has_constant_power
from fuseops.scalar.op import Constant, ScalarOp
from fuseops.scalar.reduction import Reduction
from fuseops.scalar.table import OPS
from fuseops.scalar.value import DType, Value

_ARITHMETIC = frozenset(OPS[name] for name in ("add", "subtract", "multiply", "divide"))


def outlined(body: Composite) -> Composite:
    """The same steps, with a call in place of each costly op that is used often. It changes no bits."""
    if body.cost < tuning.OUTLINED_BODY:
        return body
    uses = Counter(step.op for step in body.steps if _can_be_called(step))
    calls = {op: _Call(op) for op, count in uses.items() if count >= tuning.OUTLINED_USES}
    steps = [step._replace(op=calls.get(step.op, step.op)) if _can_be_called(step) else step for step in body.steps]
    return Composite(body.inputs, steps, body.outputs)


def _can_be_called(step: Step) -> bool:
    """Another compiler's op needs the mask of the step that it is in."""
    is_plain = not (step.op.is_linked or isinstance(step.op, Reduction | Composite))
    return is_plain and step.op.cost >= tuning.OUTLINED_OP and all(_may_vary(step, arg) for arg in step.args)


def _may_vary(step: Step, arg: Ref) -> bool:
    return isinstance(arg, int) or gains_nothing(step, arg)


def gains_nothing(step: Step, constant: Constant) -> bool:
    """Whether a step is about as fast if one of its constants is a variable."""
    if constant.dtype.kind != "f":
        return False
    if step.op is OPS["power"] and step.args[1] is constant:
        return abs(exponent := float(constant.number)) > 1 and not has_constant_power(exponent)
    return step.op in _ARITHMETIC


class _Call(ScalarOp):
    """An op whose operands and result go through the stack, to a routine that all kernels share."""

    def __init__(self, op: ScalarOp) -> None:
        super().__init__(op.name, op.numpy, op.lower, op.cost)
        self._op = op

    def emit(self, args: list[Value], dtype: DType) -> Value:
        code, lanes = args[0].emitter, max(arg.lanes for arg in args)
        assert isinstance(code, Code)
        operands = tuple([(arg.dtype, arg.lanes) for arg in args])
        places = [code.stack(count * each.itemsize) for each, count in (*operands, (dtype, lanes))]
        for place, arg in zip(places, args, strict=False):
            code.store(place, 0, arg)
        code.invoke(_routine(self._op, operands, dtype), *places)
        return code.load(places[-1], 0, dtype, lanes)


@jit.once
def _routine(op: ScalarOp, operands: tuple[tuple[DType, int], ...], dtype: DType) -> int:
    def body(code: Code, *places: Value) -> None:
        args = [code.load(place, 0, *operand) for place, operand in zip(places, operands, strict=False)]
        code.store(places[-1], 0, op.emit(args, dtype).splat(max(arg.lanes for arg in args)))
        code.finish()

    return jit.compile_function(body, len(operands) + 1)

"""Makes Composites from graphs of maps, and so from functions of scalars."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fuseops.builder.refusals import Unfused
from fuseops.graph.freezing import freeze
from fuseops.graph.node import INPUT, POINT, Const, Graph, Input, Map, Node, Parameter, Store
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Lazy
from fuseops.rules.table import GraphBuilder
from fuseops.scalar.composite import Composite, CompositeBuilder, Ref
from fuseops.scalar.op import Constant
from fuseops.scalar.table import CAST
from fuseops.scalar.value import DType


def composite_of(graph: Graph, arity: int, numbers: Sequence[object] = ()) -> Composite:
    """A graph of maps, as a Composite of its first inputs. Its other inputs are given, and become constants."""
    steps, rest = CompositeBuilder(), iter(numbers)
    refs: list[Ref] = [steps.input(dtype) for _, _, dtype, _ in graph.rows[:arity]]
    for kind, operands, dtype, _ in graph.rows[arity:]:
        match kind:
            case Store():
                refs.append(refs[operands[0]])
            case Map(op):
                refs.append(steps.step(op, [refs[operand] for operand in operands], dtype))
            case Const(constant):
                refs.append(constant)
            case Input() | Parameter():
                refs.append(Constant.of(next(rest), dtype.newbyteorder("=")))
            case _:
                raise TypeError("a Composite holds only elementwise operations on scalars")
    outputs = (refs[row] for row in graph.outputs)
    return steps.finish([ref if isinstance(ref, int) else steps.step(CAST, [ref], ref.dtype) for ref in outputs])


class _ScalarBuilder(GraphBuilder):
    def call(self, function: object, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> Any:
        if function is bool:
            raise TypeError("a Composite cannot branch on its values: use where(condition, a, b), not `if`")
        try:
            return super().call(function, args, kwargs)
        except Unfused as why:
            raise TypeError(f"a Composite cannot hold this step: {why}") from None


def _build(function: Function, dtypes: Sequence[DType]) -> Composite:
    """The Composite of a function of scalars with these dtypes."""
    builder, inputs = _ScalarBuilder(), [Node(INPUT, (), dtype, POINT) for dtype in dtypes]
    result = function(*map(builder.given, inputs))
    results = result if isinstance(result, tuple) else (result,)
    if not all(type(each) is Lazy and not each.shape for each in results):
        raise TypeError("a Composite's function must return scalars that it computed from its arguments")
    graph, used = freeze([each.proxy_node for each in results], inputs)
    if any(layout.shape for *_, layout in graph.rows):
        raise TypeError("a Composite holds only elementwise operations on scalars")
    return composite_of(graph, len(inputs), [builder.arrays[node] for node in used[len(inputs) :]])


Composite.build = staticmethod(_build)

"""The row primitives: each one's formula, and the hand-written kernel that computes it.

They are recognised in a kernel's body, after fusion. So a formula that a neighbour has fused with is left to a
generated nest, and gradients and the other targets see only ordinary nodes.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from fuseops.codegen.llvm import Function
from fuseops.cpu.kernels.backward import NllBackward, SoftmaxBackward
from fuseops.cpu.kernels.softmax import Result, Softmax
from fuseops.fusion.kernel import IOTA, Kernel
from fuseops.scalar.composite import Composite, Ref
from fuseops.scalar.op import Constant, ScalarOp
from fuseops.scalar.reduction import ARGMAX, MAX, SUM
from fuseops.scalar.slopes import TIMES
from fuseops.scalar.table import CAST, OPS, WHERE
from fuseops.scalar.value import DType

ROWS, PER_ROW, COLUMNS = ("x", "bias", "dy", "p"), ("labels", "dloss"), ("column", "place")
"""The variables of the formulas: whole rows in memory, one value for each row, and each element's column."""

_FLOATS, _INDICES = frozenset(map(np.dtype, ("f4", "f8"))), frozenset(map(np.dtype, ("i4", "i8")))


class RowKernel(Protocol):
    """One version of a hand-written kernel."""

    @property
    def operands(self) -> list[str]:
        """What its cursors point to, in order: variables of its formula, then "out" and the statistics."""

    def scratch_bytes(self, columns: int) -> int:
        """The scratch memory that it may use."""

    def compile(self) -> Function:
        """The native function, which takes a tile as the generated ones do."""


class Term(NamedTuple):
    """An op on formulas. A reduction has the `name` under which a kernel can store its result."""

    op: ScalarOp
    args: tuple[Formula, ...]
    name: str = ""


Formula: TypeAlias = Term | str | int
"""A string is a variable, and an integer a constant of any dtype."""


class RowPrimitive(NamedTuple):
    """An operation on rows that has a hand-written kernel."""

    name: str
    out: Formula | None
    """What it stores for each element."""
    statistics: tuple[Term, ...]
    """Other reductions that it can make on the way."""
    kernel: Callable[[Mapping[str, DType]], RowKernel | None]
    """From the dtypes of the variables and statistics that a body has, to the kernel for those if there is one."""


def _op(name: str, *args: Formula) -> Term:
    return Term(OPS[name], args)


def _softmax(result: Result | None, dtypes: Mapping[str, DType]) -> Softmax | None:
    if result is None and not dtypes.keys() >= {"total", "picked"}:
        return None
    return Softmax(dtypes["x"], result, dtypes.get("labels"), "bias" in dtypes, dtypes.get("argmax"))


def _nll_gradient(probabilities: Formula) -> Term:
    return Term(TIMES, (_op("subtract", probabilities, Term(CAST, (_IS_LABEL,))), "dloss"))


_TOP = Term(MAX, ("z",), "top")
_SHIFTED = _op("subtract", "z", _TOP)
_TOTAL = Term(SUM, (_op("exp", _SHIFTED),), "total")
_PROBABILITIES = _op("multiply", _op("exp", _SHIFTED), _op("divide", 1, _TOTAL))
_LOGARITHMS = _op("subtract", _SHIFTED, _op("log", _TOTAL))
_LIMITS = _op("subtract", _SHIFTED, Term(WHERE, (_op("isinf", _TOP), 0, _op("log", _TOTAL))))
_IS_LABEL = _op("equal", "column", "labels")
_PICKED = Term(SUM, (Term(WHERE, (_IS_LABEL, "z", 0)),), "picked")
_STATISTICS = _TOP, _TOTAL, _PICKED, Term(ARGMAX, ("z", "place"), "argmax")
_CENTRED = Term(TIMES, ("p", _op("subtract", "dy", Term(SUM, (Term(TIMES, ("dy", "p")),), "mean"))))

PRIMITIVES = (
    RowPrimitive("softmax", _PROBABILITIES, _STATISTICS, partial(_softmax, "probabilities")),
    RowPrimitive("log_softmax", _LOGARITHMS, _STATISTICS, partial(_softmax, "logarithms")),
    RowPrimitive("scipy_log_softmax", _LIMITS, _STATISTICS, partial(_softmax, "limits")),
    RowPrimitive("cross_entropy", None, _STATISTICS, partial(_softmax, None)),
    RowPrimitive("cross_entropy_gradient", _nll_gradient(_PROBABILITIES), _STATISTICS, partial(_softmax, "gradient")),
    RowPrimitive("softmax_backward", _CENTRED, (), lambda dtypes: SoftmaxBackward(dtypes["p"])),
    RowPrimitive("nll_backward", _nll_gradient("p"), (), lambda dtypes: NllBackward(dtypes["p"], dtypes["labels"])),
)


class Match(NamedTuple):
    """A primitive that does all that a kernel does along its rows."""

    name: str
    kernel: RowKernel
    positions: dict[str, int]
    """Where the body has "out", and each variable and statistic."""


def recognise(kernel: Kernel) -> Match | None:
    """The primitive for a kernel with one inner axis, if its rows are contiguous and of native float32 or float64."""
    body = kernel.body
    outs = [(out, store) for out, store in zip(body.outputs, kernel.stores, strict=True) if kernel.varies(store)]
    for name, formula, statistics, choose in PRIMITIVES:
        if len(outs) != (formula is not None):
            continue
        found = {} if formula is None else _unified(body, formula, outs[0][0], {"out": outs[0][0]})
        for position in kernel.reductions:
            if found is not None and position not in found.values():
                found = next(filter(None, (_unified(body, each, position, found) for each in statistics)), None)
        if not found:
            continue
        found = _with_logits(kernel, found)
        dtypes = {role: body.dtypes[position] for role, position in found.items()}
        if _fits(kernel, found, dtypes) and (chosen := choose(dtypes)):
            return Match(name, chosen, found)
    return None


def _unified(body: Composite, formula: Formula, ref: Ref, known: dict[str, int]) -> dict[str, int] | None:
    """The `known` positions and those of the formula's names, if it is what `ref` computes."""
    if isinstance(ref, Constant):
        return known if isinstance(formula, int) and ref == Constant.of(formula, ref.dtype) else None
    position = _uncopied(body, ref)
    if isinstance(formula, int):
        return None
    if name := formula if isinstance(formula, str) else formula.name:
        if name in known:
            return known if known[name] == position else None
        known = known | {name: position}
    if isinstance(formula, str):
        return known
    if position < len(body.inputs) or body.step(position).op is not formula.op:
        return None
    for part, arg in zip(formula.args, body.step(position).args, strict=True):
        if (more := _unified(body, part, arg, known)) is None:
            return None
        known = more
    return known


def _uncopied(body: Composite, position: int) -> int:
    """The position of a value, before any casts to its own dtype."""
    while position >= len(body.inputs) and body.step(position).op is CAST:
        sources = body.operands(position)
        if not sources or body.dtypes[sources[0]] != body.dtypes[position]:
            break
        position = sources[0]
    return position


def _with_logits(kernel: Kernel, found: dict[str, int]) -> dict[str, int]:
    """The positions, with "z" as "x" or as "x" and "bias". The larger is "x", which the kernel prefetches."""
    if "z" not in found:
        return found
    terms = _unified(kernel.body, _op("add", "x", "bias"), found["z"], {})
    if not terms or max(terms.values()) >= len(kernel.loads):
        return found | {"x": found["z"]}
    bias, x = sorted(terms.values(), key=lambda position: kernel.loads[position].window.reach)
    return found | {"x": x, "bias": bias}


def _fits(kernel: Kernel, found: dict[str, int], dtypes: dict[str, DType]) -> bool:
    """Whether each variable stands for what its name says, and all the floats have one dtype that kernels take."""
    indices = {dtypes[role] for role in dtypes.keys() & {"labels", "argmax", *COLUMNS}}
    floats = {dtypes[role] for role in dtypes.keys() - {"labels", "argmax", *COLUMNS}}
    if len(floats) > 1 or not floats <= _FLOATS or not indices <= _INDICES:
        return False
    (dtype,), loads = floats, dict(enumerate(kernel.loads))
    rows = [loads.get(found[role]) for role in found.keys() & ROWS] + list(filter(kernel.varies, kernel.stores))
    columns = [loads.get(found[role]) for role in found.keys() & COLUMNS]
    ramp = (0,) * (len(kernel.shape) - 1) + (1,)
    steady = kernel.body.beneath(found[role] for role in found.keys() & PER_ROW)
    return (
        all(a and a.dtype == dtype and a.window.strides[-1] == dtype.itemsize for a in rows)
        and all(a and (a.slot, a.window.strides, a.window.offset) == (IOTA, ramp, 0) for a in columns)
        and not any(position in loads and kernel.varies(loads[position]) for position in steady)
        and set(steady).isdisjoint(kernel.reductions)
    )

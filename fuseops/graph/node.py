"""The one node type, the kinds of node with their attributes, and the frozen form of a graph."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Final, NamedTuple, TypeAlias

import numpy as np

from fuseops.graph.layout import Layout, Shape
from fuseops.graph.primitives.primitive import Primitive
from fuseops.graph.primitives.streamed import Streamed
from fuseops.scalar.op import Constant, ScalarOp
from fuseops.scalar.reduction import Reduction
from fuseops.scalar.table import CAST
from fuseops.scalar.value import DType

POINT = Layout((), ())
"""The layout of one value."""

next_time = itertools.count().__next__
"""Gives a time that is later than that of every node so far."""


class Input:
    """An array that exists already. Whoever builds the graph keeps track of which one."""


class Parameter:
    """A number that is passed at run time."""


class Const(NamedTuple):
    """A number that is compiled in."""

    constant: Constant


class Iota:
    """Integers that each equal their own offset in the node's layout."""


class Map(NamedTuple):
    """An elementwise op, on operands that have the node's shape or no axes."""

    op: ScalarOp


class Reduce(NamedTuple):
    """Operands of one shape, folded over axes that hold more than one element. Those go, or stay at length 1."""

    op: Reduction
    axes: tuple[int, ...]


class View:
    """A window on the memory of its operand, which is no view."""


class Address:
    """Where each element of its operand, which is no view, lies in memory. It has the operand's layout."""


@dataclass(frozen=True)
class Update:
    """Its first operand, but for some disjoint windows, which hold the other operands."""

    windows: tuple[Layout, ...]
    is_split: bool = False
    """Whether they hold one map that was split at seams. Such pieces stay apart, so that one kernel serves them all."""
    is_padded: bool = False
    """Whether they hold the cotangent of a slice, and zeros around it. The maps that read it are best split."""


@dataclass(frozen=True)
class Store:
    """A copy that no later kernel fuses with. One with a `round` above 0 is made before those of later rounds."""

    round: int = 0


@dataclass(frozen=True)
class Call:
    """What a primitive computes. If that has several results, the node has no value, and each result is an Item."""

    primitive: Primitive


@dataclass(frozen=True)
class Scatter:
    """Its first operand, with a value assigned to the elements that index arrays pick, or combined by `ufunc.at`.

    The other operands are the value and the indices, which are in bounds and pick along the window's first axes.
    """

    window: Layout
    ufunc: np.ufunc | None


class Check:
    """Fails if any element of its operand is true. It has no value."""


@dataclass(frozen=True)
class Scan:
    """A loop that repeats `body`, and fails if that does. It has no value, and each result is an Item.

    The body's inputs go with the operands: the carries, the sequences, and then what every round reads. Its outputs are
    the next carries, then what can be collected, and then `checks` nodes that must not fail.
    """

    body: Graph
    rounds: int
    carries: int
    sequences: int
    checks: int
    may_reorder: bool = False
    """Whether it is a running total that NumPy names, or the gradient of one. A loop of the user's keeps its order."""
    nodes: BodyNodes | None = field(default=None, compare=False)
    """The body before it was frozen, with the annotations that its gradient needs. A frozen graph has none."""
    is_parallel: bool = False
    """Whether its rounds are slabs, which threads share. An Update may then have to fill the end of an item."""


@dataclass(frozen=True)
class Item:
    """One of the results of a Scan or a Call."""

    output: int
    timed: Layout | None = None
    """For an output that a scan collects, the window whose first axis is the rounds, in the order in which they run."""


@dataclass(frozen=True, eq=False)
class Alias:
    """Its operand's value, as a node of its own.

    No rewrite looks through one that `is_opaque`, which marks an argument that a gradient is taken in.
    """

    is_opaque: bool = False


@dataclass(frozen=True, eq=False)
class CustomGradient:
    """Its operand's value, whose cotangent goes to some other `operands`, by `rule(cotangent, value, *operands)`.

    With no rule, no gradient flows.
    """

    rule: Callable[..., Sequence[object]] | None
    operands: tuple[object, ...] = ()


@dataclass(frozen=True, eq=False)
class RoundEnd:
    """Its operand's value at the end of a round of a Python loop. It is frozen as a Store if the loop is long."""

    round: int
    is_long: Callable[[], bool] = lambda: True


Annotation: TypeAlias = Alias | CustomGradient | RoundEnd
"""The kinds that only tell the passes something about their one operand. A frozen graph has none."""

Opaque: TypeAlias = Call | Scatter | Check | Scan
"""The kinds that are a step of a plan on their own, and that nothing fuses into."""

NodeKind: TypeAlias = (
    Input | Parameter | Const | Iota | Map | Reduce | View | Address | Update | Store | Item | Opaque | Annotation
)

INPUT, PARAMETER, IOTA, VIEW, ADDRESS, CHECK = Input(), Parameter(), Iota(), View(), Address(), Check()
"""The one instance of each kind that has no attributes."""


class Node:
    """An array value: a kind, with its attributes, applied to operands. It is immutable, and compares by identity.

    `time` gives the program order, in which NumPy would compute the nodes. By default a node comes after all others.
    """

    __slots__ = ("__weakref__", "args", "dtype", "expression", "kind", "layout", "time")
    expression: object
    """The memo of `interning.expression`."""

    def __init__(
        self, kind: NodeKind, args: tuple[Node, ...], dtype: DType, layout: Layout, time: int | None = None
    ) -> None:
        self.kind: Final = kind
        self.args: Final = args
        self.dtype: Final = dtype
        self.layout: Final = layout
        self.time: Final[int] = next_time() if time is None else time

    @property
    def shape(self) -> Shape:
        return self.layout.shape

    @property
    def op(self) -> ScalarOp | None:
        """What computes this node, if a kernel does."""
        kind = self.kind
        if type(kind) is Map or type(kind) is Reduce:
            return kind.op
        return CAST if type(kind) is Store else None

    @property
    def base(self) -> Node:
        """The node in whose memory `layout` lies."""
        return self.args[0] if type(self.kind) is View else self

    @property
    def changes(self) -> tuple[Layout, ...]:
        """Where it differs from its first operand, if it is a new version of that. Otherwise, nothing."""
        kind = self.kind
        return kind.windows if type(kind) is Update else (kind.window,) if type(kind) is Scatter else ()

    @property
    def is_input(self) -> bool:
        """Whether a launch is given its value."""
        return type(self.kind) in (Input, Parameter)

    @property
    def is_cast(self) -> bool:
        return type(self.kind) is Map and self.kind.op is CAST

    @property
    def is_fill(self) -> bool:
        """Whether it is a map of constants, which costs less to compute again than to load."""
        return type(self.kind) is Map and all(type(arg.kind) is Const for arg in self.args)

    @property
    def is_operation(self) -> bool:
        """Whether it is computed from other nodes. An input, a constant or a view has no place in the program order."""
        return bool(self.args) and type(self.kind) not in (View, Address)

    @property
    def has_value(self) -> bool:
        kind = self.kind
        return kind.primitive.results == 1 if type(kind) is Call else type(kind) not in (Check, Scan)

    @property
    def can_fail(self) -> bool:
        kind = self.kind
        return kind.primitive.fails_with is not None if type(kind) is Call else type(kind) in (Check, Scan)

    def with_args(self, args: Sequence[Node]) -> Node:
        """The same operation, at the same time, on other operands."""
        if tuple(args) == self.args:
            return self
        return Node(self.kind, tuple(args), self.dtype, self.layout, self.time)


class BodyNodes(NamedTuple):
    """A scan's body. `inputs` has stand-ins for the carries and the sequences' elements, and then what is captured."""

    inputs: list[Node]
    outputs: list[Node]


Row: TypeAlias = tuple[NodeKind, tuple[int, ...], DType, Layout]
"""A frozen node, whose operands are the numbers of earlier rows."""


class Graph(NamedTuple):
    """Nodes as plain rows, operands first. Equal graphs share a plan. The inputs are passed in their rows' order."""

    rows: tuple[Row, ...]
    outputs: tuple[int, ...]
    times: tuple[int, ...]
    """Each row's place in the program order. They count up to -1, so that nodes which are made later come later."""


def folded_axes(node: Node) -> tuple[int, ...]:
    """The axes that a reduction folds. Any other node has none."""
    return node.kind.axes if type(node.kind) is Reduce else ()


def round_of(node: Node) -> int:
    """The round of a loop at whose end a Store is made, or 0 for any other node."""
    return node.kind.round if type(node.kind) is Store else 0


def streams_of(node: Node) -> tuple[Node, ...]:
    """The operands that a `Streamed` primitive reads as streams. Any other node has none."""
    primitive = node.kind.primitive if type(node.kind) is Call else None
    return node.args[: primitive.streams] if isinstance(primitive, Streamed) else ()


def name_of(kind: Opaque) -> str:
    """What a plan calls a step."""
    if isinstance(kind, Scatter):
        return f"{kind.ufunc.__name__}_at" if kind.ufunc else "assign"
    return kind.primitive.name if isinstance(kind, Call) else type(kind).__name__.lower()

"""The builder, which is all that a NumPy rule or a pass gets to add nodes with."""

from __future__ import annotations

import contextlib
import typing
import weakref
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fuseops.builder.refusals import Unfused
from fuseops.graph import build, scans
from fuseops.graph.node import Alias, Const, Node, Reduce, View
from fuseops.graph.primitives.primitive import Array
from fuseops.proxies import trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Lazy, Number, Owner, Proxy
from fuseops.proxies.storage import Storage
from fuseops.scalar.value import DType


class Measured(NamedTuple):
    """A length that depends on values, and any table that was computed on the way to it."""

    length: int
    table: Node | None


class ScanStep:
    """What is gathered while the step of a scan is built."""

    def __init__(self, rounds: int, outer: ScanStep | None) -> None:
        self.rounds, self.outer = rounds, outer
        self.own: weakref.WeakSet[Storage] = weakref.WeakSet()
        """The arrays that the step made. It may write to no others."""
        self.faults: list[Node] = []
        self.checks: list[Node] = []
        self.sequences: dict[Node, Node] = {}
        """For the stand-in of each sequence's element, the sequence, with the rounds as its first axis."""
        self.number: Node | None = None
        """The stand-in for the round's number, once that is used."""
        self.decide: Callable[[Node], bool] | None = None
        """Gives the outcome of a branch on a bool, if the step is being traced along each of its paths."""

    def element(self, sequence: Node) -> Node:
        """The stand-in for what each round gets of a sequence."""
        self.sequences[node := scans.element_of(sequence)] = sequence
        return node


class Builder(Owner):
    """Makes the proxies that stand for nodes.

    As it is here, it knows no real array, and compiles every number in. A tracer is a builder that overrides that.
    """

    has_symbols = False
    """Whether an extent may be a symbol. If one is all the same, it is only pinned more often."""

    def __init__(self) -> None:
        self.operations = 0
        """How many arrays have been made or changed."""
        self.checks: list[Node] = []
        """The nodes that can fail. They are computed even if nothing uses their values."""
        self.lengths: dict[Hashable, Measured] = {}
        """Those that have been measured since any array could last have changed, by what they follow from."""
        self.selection: Lazy | typing.Literal[True] = True
        """The elements that a mask lets the current operation see. Faults in the others do not count."""
        self.step: ScanStep | None = None
        """The step of a scan that is being built, if there is one."""
        self.is_own_work = False
        """Whether a pass is adding the nodes, and not the user's function."""
        self.has_iterated = False
        """Whether Python has gone through an array's items, which needs its length as a plain number."""
        self.rule_depth = 0
        """How many rules are running. At 0, an operation is one that the function itself asked for."""

    @property
    def on_gpu(self) -> bool:
        return False

    @property
    def is_differentiating(self) -> bool:
        """Whether a gradient may be taken of what is built, so that a break would lose it."""
        return False

    @property
    def can_defer_checks(self) -> bool:
        """Whether a check on values may wait for the kernels."""
        return True

    # Arrays

    def lazy(self, node: Node, scalar: bool = False) -> Lazy:
        """A new array, or NumPy scalar, which holds the node's value."""
        storage = Storage(node)
        self.change(storage, node, node.args[0].layout.size if type(node.kind) is Reduce else node.layout.size)
        if self.step:
            self.step.own.add(storage)
        return Lazy(self, storage, node.layout, (), scalar)

    def holding(self, node: Node) -> Any:
        """A node's value, for formulas that are written in NumPy. It is computed only if something uses it."""
        if type(node.kind) is Const:
            return node.kind.constant.number
        return Lazy(self, Storage(node.base), node.layout, (_never_real,) if type(node.kind) is View else ())

    def change(self, storage: Storage, node: Node, work: int | None = None) -> None:
        """Note that a storage is to hold a node's value. `work` counts the elements, for a new operation."""
        self.operations += 1
        storage.node = node

    @abstractmethod
    def constant_array(self, array: Array) -> Lazy:
        """The proxy of a real array that the function made."""

    def adopt(self, lazy: Lazy) -> Any:
        """This builder's proxy for one that escaped from another."""
        return self.constant_array(lazy.proxy_real())

    def is_device_array(self, value: object) -> bool:
        """Whether a real value is an array on a GPU."""
        return False

    def claim(self, storage: Storage) -> None:
        """Raise Unfused unless a kernel may write to an array."""

    def settle(self, storage: Storage) -> None:
        """Make an array's pending writes, if they could move its elements. Call this before taking their addresses."""

    def stabilised(self, node: Node) -> Node:
        """A map that the function asked for, or a form of it that does not overflow."""
        return node

    # Numbers and sizes

    def number(self, value: Number | float, dtype: DType) -> Node:
        """The node of a number."""
        return build.constant(value, dtype)

    def size(self, role: str, number: int) -> Any:
        """An operand for a number that follows from a shape, such as an "extent" or a "stride"."""
        return number

    def extent(self, number: Number) -> Any:
        """The value of a number in a shape or a slice, or an Extent that stands for it."""
        return number.proxy_real()

    def index(self, number: Number) -> int:
        """The same, for an integer that indexes an array."""
        return int(number.proxy_real())

    def evaluate(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call a pure function on numbers and constants. An array that it gives comes as a proxy."""
        result = function(*args, **kwargs)
        return self.constant_array(result) if type(result) is np.ndarray else result

    def measure(self, number: Lazy, is_count: bool) -> int:
        """The value of an integer with no axes that is to be a length, or an Extent that stands for it.

        If it `is_count` of a mask, it is likely to differ on the next call.
        """
        raise Unfused("an array's length depends on values")

    def fix_size(self) -> None:
        """Note that the graph would differ for arrays of another shape."""

    def note_size(self) -> None:
        """Like `fix_size`, where the function's own numbers may follow from a shape too."""

    # Checks

    def refuse_checked(self) -> None:
        """Raise Unfused if `np.errstate` asks for floating-point checks."""

    def defer_check(self, fault: Lazy, raise_error: Callable[[], object]) -> None:
        """No element of `fault` may be true, and `raise_error` raises if one is."""
        if self.step:
            self.step.faults.append(fault.proxy_node)
        else:
            self.checks.append(build.check(fault.proxy_node))

    def fetch(self, tree: object) -> Any:
        """The real values in a tree, as NumPy can read them. It is for raising an error."""
        return trees.real(tree)

    # Scopes

    def begin_operation(self) -> None:
        """Call this before a rule runs for a step of the function's own."""

    @contextlib.contextmanager
    def own_work(self) -> Iterator[None]:
        """For a pass: the numbers in its formulas are constants, and their indices are in bounds."""
        outer, self.is_own_work = self.is_own_work, True
        self.rule_depth += 1
        try:
            yield
        finally:
            self.rule_depth -= 1
            self.is_own_work = outer

    @contextlib.contextmanager
    def selecting(self, mask: Lazy) -> Iterator[None]:
        """Around an elementwise operation that is to see only the elements that a mask picks."""
        outer, self.selection = self.selection, mask
        try:
            yield
        finally:
            self.selection = outer

    @contextlib.contextmanager
    def running(self, step: ScanStep) -> Iterator[None]:
        """Around the building of a scan's step, which takes the checks that are added meanwhile."""
        known, self.step = len(self.checks), step
        try:
            yield
        finally:
            self.step = step.outer
            step.checks, self.checks[known:] = self.checks[known:], []

    def given(self, stand_in: Node) -> Lazy:
        """The proxy that a function gets for an Input that it must not change: a copy, which costs nothing."""
        dtype = stand_in.dtype
        native = stand_in if dtype.isnative else build.copy(stand_in, stand_in.layout.compacted(dtype.itemsize))
        return self.lazy(build.annotated(native, Alias()), scalar=not stand_in.shape)


def builder_of(proxy: Proxy) -> Builder:
    """The builder that made a proxy."""
    return typing.cast(Builder, proxy.proxy_owner)


def _never_real(real: object) -> NoReturn:
    raise TypeError("a rule has asked for an array's elements")

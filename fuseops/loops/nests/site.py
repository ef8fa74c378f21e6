"""What the operations of a nest are emitted with. Where the serial code would bail out, it fails."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir

from fuseops.cpu.runtime import exported, nests
from fuseops.cpu.runtime.records import fields
from fuseops.cpu.schedule import tuning
from fuseops.loops.emit.arrays import overlap, views
from fuseops.loops.emit.arrays.terms import is_vector
from fuseops.loops.emit.outlines import Imports
from fuseops.loops.emit.site import SLOT_BYTES, SLOTS, Site
from fuseops.loops.emit.values import INT, Capture, Extent, Item, NotCompiled, Path, View
from fuseops.loops.nests.dependence import Array
from fuseops.loops.nests.indices import Atom
from fuseops.loops.nests.memory import NestCode
from fuseops.scalar.flow import Variable
from fuseops.scalar.value import BOOL, DType, Value, pair, select

PS_PER_ELEMENT = 200
"""What an element of a whole array is taken to cost."""

_OUTSIDE = Capture(())
"""The owner of each array that is not in the nest's own heap."""


class NestSite(Site):
    code: NestCode
    malloc, free = "malloc", "free"  # under tracemalloc Python's allocator takes the GIL, which the caller may hold

    def __init__(self, code: NestCode, outer: Site, table: Value, record: Value, first: Value) -> None:
        plain = code.plain
        with code.builder.goto_entry_block():
            heap = plain.stack((SLOTS + 1) * SLOT_BYTES)
        super().__init__(plain, outer, table, heap, outer.merges)
        self.code, self.captures, self._outer, self.record = code, outer.captures, outer, record
        self._nest, code.load_before = code, self._load_before
        self.imports, self._taken = Imports(code, outer.code, table), dict[ir.Value, Value]()
        code.indices.imports, self._remainders = self.imports, dict[ir.Value, Value]()
        self.aliased: set[object] = set()
        """The makers of the vectors that a change could not be carried to all the holders of."""
        self.round = code.variable(first)
        """The first of the outermost loop's rounds that are under way."""
        self.may_fail = False
        self._can_be_undone = Variable(code.constant(False, BOOL))
        self._failure, self._work = code.builder.append_basic_block(), code.variable(0)
        self._fuel.value = code.word(tuning.PS_PER_POLL)
        self.bail_out, self.settle = self._fail, lambda: None
        self._unchecked: set[object] = set()
        self._views: dict[int, Array] = {}
        self.lanes = code.machine.vector_bytes // 4
        """Those of a batch. Two vectors of float64 hide each other's latency."""

    def _fail(self) -> ir.Block:
        self.may_fail = True
        return self._failure

    def require(self, holds: Value | bool, only_if: Value | bool = True) -> None:
        if holds is not True and only_if is not False:
            breaks = ~self.truth(holds) & self.truth(only_if)
            if self._nest.is_sure and holds is not False and (outside := self.imports.copy_out(~breaks)) is not None:
                self._nest.indices.required.append(outside)
            else:
                super().require(~(breaks & self._nest.mask).any())

    def position_in(self, index: Value, extent: Extent) -> Value | None:
        """An index that moves with a counter is not expected to be negative, unless it plainly begins so."""
        code, indices = self.code, self.code.indices
        polynomial = indices.of(index)
        if (ends := indices.ends(polynomial)) and (ends[1].literal or 0) < 0:
            self.require((index + extent).view("u8") < code.word(extent).view("u8"))
            return index + extent
        if code.proves_within(polynomial, indices.of(extent)):
            return index
        if ends and code.is_sure and (low := ends[0].literal or 0) < 0:
            length = indices.of(extent)
            is_proved = indices.prove_within(polynomial - low, length - low) and indices.prove_within(
                length + low, length
            )
            return select(index < 0, index + extent, index) if is_proved else None
        if (divisor := self._remainders.get(index.ir)) is not None:
            return index if code.proves_within(indices.of(divisor) - 1, indices.of(extent)) else None
        if not any(map(indices.is_counter, polynomial.atoms)):
            return None
        self.require(index.view("u8") < code.word(extent).view("u8"))
        return index

    def defer_checks(self) -> Callable[[Value, Extent], Value]:
        def position(index: Value, extent: Extent) -> Value:
            self._unchecked.discard(position)
            return self.seldom_negative(index, extent)

        self._unchecked.add(position)
        return position

    def note_remainder(self, value: Value, divisor: Value) -> None:
        self._remainders[value.ir] = divisor

    def is_small(self, value: Value) -> bool:
        return value.dtype == INT and self.code.indices.prove_small(self.code.indices.of(value))

    # Values from outside

    def open(self, item: Item) -> Item:
        if type(item) is Capture and item.path not in self._loaded:
            self._loaded[item.path] = self.taken(self._outer.open(item))
        return super().open(item)

    def place(self, name: str) -> Item | None:
        return (item := self._outer.place(name)) and self.taken(item)

    def object_at(self, path: Path) -> Value:
        raise NotCompiled("it uses an object in a nest")

    def taken(self, item: Any) -> Any:
        """An item of the code around the nest."""
        if type(item) is View:
            return self._taken_view(item)
        if is_vector(item):
            self.aliased.add(item.maker)
        if isinstance(item, tuple):
            return tuple.__new__(type(item), map(self.taken, item))
        return self._take(item) if isinstance(item, Value) else item

    def _take(self, value: Value) -> Value:
        """A sum with a constant is done again, so that the nest sees how it relates to its first term."""
        found = value.ir
        if value.literal is not None:
            return self.code.constant(value.literal, value.dtype)
        if value.dtype.kind == "c":
            parts = list(map(self._take, value.parts))
            with self.code.builder.goto_entry_block():
                return pair(*parts)
        if getattr(found, "opname", "") in ("add", "sub") and isinstance(found.operands[1], ir.Constant):
            a, b = (self._take(value.like(each)) for each in found.operands)
            return a + b if found.opname == "add" else a - b
        if found not in self._taken:
            self._taken[found] = self._new_atom(value)
        return Value(self.code, self._taken[found].ir, value.dtype)

    def _load_before(self, array: Array, address: Value, dtype: DType) -> Value:
        """An address outside the array is not read. The nest then does not start, or fails before it uses the value."""
        outer, (low, high) = self._outer, overlap.span(self._outer.code, array.outside)
        found = Variable(outer.code.constant(0, dtype))
        with outer.code.when((low <= address) & (address < high) & (views.size_of(outer, array.outside.shape) > 0)):
            outer.wait()
            found.value = outer.code.load(address, 0, dtype)
        return self._new_atom(found.value)

    def _new_atom(self, value: Value) -> Value:
        own = self.imports.take(value)
        if value.dtype == INT:
            self.code.indices.add(own, Atom(own, None, value))
        return own

    def _taken_view(self, view: View) -> View:
        if id(view) not in self._views:
            unit = next((axis for axis, each in enumerate(view.strides) if type(each) is int and each), None)
            data, strides = self._new_atom(view.data), list(view.strides)
            for axis in sorted({*range(len(strides))} - {unit}):
                strides[axis] = self._new_atom(self._outer.code.word(strides[axis]))
            own = view._replace(data=data, shape=self.taken(view.shape), strides=tuple(strides), owner=_OUTSIDE)
            (atom,) = self.code.indices.of(data).atoms
            self._views[id(view)] = self.code.arrays[atom] = Array(view, own, len(self._views))
        return self._views[id(view)].inside

    # Whole arrays

    def allocate(
        self, dtype: DType, shape: Sequence[Extent], only_if: Value | bool = True, is_queued: bool = False
    ) -> View:
        self.code.keep_out_of_lanes()
        self.code = self._nest.plain  # type: ignore[assignment]
        view = super().allocate(dtype, shape, only_if)
        self.code = self._nest
        return self.own(view)

    def own(self, view: View) -> View:
        """Note the address of a view, if it is in the nest's own heap."""
        if isinstance(view.owner, Value) and not self.code.arrays.keys() & (
            atoms := self.code.indices.of(view.data).atoms
        ):
            self.code.arrays |= dict.fromkeys(atoms)
        return view

    def note_sweep(self, rank: int, elements: Value) -> None:
        self.code.keep_out_of_lanes()
        assert self.code.indices.level
        self.code.indices.level.sweeps += 1
        self._fuel.value -= elements * PS_PER_ELEMENT

    # Time

    def poll(self, rounds: Extent, gives_up: Callable[[], Value] | None = None) -> None:
        """Call this after a round, with its picoseconds. `gives_up` is asked at the same long intervals."""
        code = self.code.plain
        self._fuel.value -= rounds
        with code.when(self._fuel.value < 0, likely=False):
            self._work.value += tuning.PS_PER_POLL - self._fuel.value
            self._fuel.value = code.word(tuning.PS_PER_POLL)
            must_stop = exported.call(code, "must_stop", self.record, self.round.value) != 0
            self.code.tag(code.builder.block.instructions[-2], "runtime")
            must_stop |= gives_up() & self._can_be_undone.value if gives_up else False
            code.builder.cbranch(must_stop.ir, self._failure, rest := code.builder.append_basic_block())
            code.builder.position_at_end(rest)

    def end(self, last: Value) -> None:
        """Emit the two ways out. The function gives the first round that it has not done."""
        if self._unchecked:
            raise NotCompiled("it gathers elements that it does not use")
        code = self.code.plain
        with code.builder.goto_block(self.prologue):
            self._can_be_undone.value = code.constant(self.may_fail, BOOL)
        self.round.value = last
        code.builder.branch(self._failure)
        code.builder.position_at_end(self._failure)
        if self.allocates:
            with code.builder.goto_entry_block():
                code.invoke("memset", self._heap, 0, (SLOTS + 1) * SLOT_BYTES)
            slot = code.variable(self._heap)
            with code.repeat(lambda: code.load(slot.value) != 0):
                code.invoke(self.free, code.load(slot.value))
                slot.value += SLOT_BYTES
        work = self._work.value + tuning.PS_PER_POLL - self._fuel.value
        code.atomic("add", fields(nests.Nest, self.record).work, work)
        code.finish(self.round.value)

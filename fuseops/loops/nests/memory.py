"""The loads and stores of a nest. Each is traced to an array and an index, and is done for all the active lanes."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from fuseops.codegen.code import WORD, Block, Code
from fuseops.loops.emit.values import NotCompiled, as_words
from fuseops.loops.nests import dependence
from fuseops.loops.nests.dependence import Access, Array
from fuseops.loops.nests.indices import Indices, Level
from fuseops.loops.nests.polynomials import Polynomial
from fuseops.scalar.flow import Variable, either
from fuseops.scalar.memory import from_memory, in_memory
from fuseops.scalar.value import (
    BOOL,
    DType,
    Emitter,
    Machine,
    Operand,
    Value,
    llvm_type,
    pair,
    part_of,
    select,
    type_suffix,
)

_EFFECTS = (ir.StoreInstr, ir.CallInstr, ir.Terminator, ir.AtomicRMW)


@dataclass
class Batch:
    """The rounds that are in the lanes."""

    level: Level
    mask: Value
    start: ir.Block
    """It runs first."""
    may_keep: Callable[[Array], bool]
    kept: dict[Polynomial, tuple[Variable, Variable]] = field(default_factory=dict)
    """By their address, the elements that stay in registers, and the lanes in which they have been written."""
    not_kept: set[Polynomial] = field(default_factory=set)


class NestCode(Code):
    """It refuses any call, and any address that is not in an array, so that a nest can have no other effects."""

    def __init__(self, builder: ir.IRBuilder, machine: Machine) -> None:
        Emitter.__init__(self, builder, machine)
        self.plain = Code(builder, machine)
        """For what the nest itself keeps in memory."""
        self.indices, self.accesses = Indices(), list[Access]()
        self.arrays: dict[int, Array | None] = {}
        """By the atom of its address. None stands for one that a round has made."""
        self.mask = self.constant(True, BOOL)
        self.batch: Batch | None = None
        self.load_before: Callable[[Array, Value, DType], Value]
        """Gives an element that is the same in all rounds. It is loaded before the nest, so checks can use it."""
        self._loads: dict[ir.Value, Access | None] = {}
        self._superseded: list[ir.Value] = []
        self._totals: set[tuple[Level, Hashable]] = set()
        self.is_sure = True
        """Whether each round of the enclosing loops gets here."""

    @contextlib.contextmanager
    def in_lanes(self, batch: Batch) -> Iterator[None]:
        outer, self.mask, self.batch = self.mask, batch.mask, batch
        yield
        for address, (element, written) in batch.kept.items():
            if any(each.is_write and self._address_of(each) == address for each in self.accesses):
                self._put(address, self._in_each_lane(address), element.value, written.value)
        self.mask, self.batch = outer, None

    def when(self, condition: Value, likely: bool | None = None) -> Block:
        if condition.lanes > 1:
            raise NotCompiled("it branches in lanes")
        return super().when(condition, likely)

    def invoke(self, function: str | Operand, *args: Operand) -> Value:
        raise NotCompiled("it calls out of a nest")

    def load(
        self, address: Operand, offset: Operand = 0, dtype: DTypeLike = WORD, lanes: int = 1, mask: Value | None = None
    ) -> Value:
        start, dtype = self.word(address) + offset, np.dtype(dtype)
        place, access = self._note(start, is_write=False)
        if access and dtype.kind in "iu" and lanes == 1 and (fixed := self.indices.imports.copy_out(start)) is not None:
            return self.load_before(access.array, fixed, dtype)
        if start.lanes == 1:
            with self._in_array(access):
                value = self._plain_load(address, offset, dtype, lanes, mask)
            self._loads[value.ir] = access
            return value
        kept = self._kept(place, access, dtype)
        return kept[0].value if kept else self._get(place, start, dtype, self.mask)

    def _plain_load(self, address: Operand, offset: Operand, dtype: DType, lanes: int, mask: Value | None) -> Value:
        return Value(self, self.plain.load(address, offset, dtype, lanes, mask).ir, dtype)

    def store(self, address: Operand, offset: Operand, value: Operand, mask: Value | None = None) -> None:
        start, value = self.word(address) + offset, self.word(value)
        place, access = self._note(start, is_write=True)
        assert self.indices.level
        *_, root = self.indices.level.outwards()
        if access and root.counter not in place.atoms:
            self._update(start, value, access, root)
        elif not self.batch:
            with self._in_array(access):
                super().store(address, offset, value, mask)
        elif start.lanes == 1:
            raise NotCompiled("its lanes write to one element")
        elif kept := self._kept(place, access, value.dtype):
            kept[0].value, kept[1].value = select(self.mask, value, kept[0].value), kept[1].value | self.mask
        else:
            self._put(place, start, value.splat(start.lanes), self.mask)

    def _update(self, address: Value, value: Value, access: Access, root: Level) -> None:
        """`a[k] += x`, where `k` is the same in all rounds. The lanes add their terms in turn."""
        name, operands = getattr(value.ir, "opname", ""), getattr(value.ir, "operands", ())
        old, term = (value.like(each) for each in operands) if name in ("fadd", "fsub") else (value, value)
        load, is_fixed = self._loads.get(old.unsplat().ir), not self.indices.changes_in(self.indices.of(address), root)
        latest = next((each for each in self.accesses[-2::-1] if each[:2] == access[:2]), None)
        if not (load and load is latest and load.level is access.level and old is not value and is_fixed):
            raise NotCompiled("its rounds may write to the same element")
        self.accesses[-1] = access._replace(is_update=True)
        self.accesses.remove(load)
        self._superseded.append(old.unsplat().ir)
        self.keep_order(access[:2])
        term = select(self.mask, term if name == "fadd" else -term, -0.0)
        with self._in_array(access):
            super().store(address, 0, self.in_order(operator.add, super().load(address, 0, value.dtype), term))

    def check_updates(self) -> None:
        """Call this last. Nothing may depend on the old value of an element that was updated."""
        blocks = self.builder.function.blocks if self._superseded else ()
        needed = {each for block in blocks for each in block.instructions if isinstance(each, _EFFECTS)}
        waiting = list(needed)
        while waiting:
            found = waiting.pop()
            parts = [each for each, _ in found.incomings] if isinstance(found, ir.PhiInstr) else found.operands
            waiting += (new := {each for each in parts if isinstance(each, ir.Instruction)} - needed)
            needed |= new
        if not needed.isdisjoint(self._superseded):
            raise NotCompiled("a round uses a total so far")

    def keep_order(self, total: Hashable) -> None:
        """Call this for each term of a float's total. Lanes keep their order only if each of their rounds has one."""
        for level in self.indices.level.outwards() if self.indices.level else ():
            level.is_free &= level is self.indices.level and (level, total) not in self._totals
            self._totals.add((level, total))

    def in_order(self, fold: Callable[[Value, Value], Value], total: Value, terms: Value) -> Value:
        """Add or multiply, one lane after another."""
        if terms.dtype.kind == "c":
            return pair(*(self.in_order(fold, *parts) for parts in zip(total.parts, terms.parts, strict=True)))
        if terms.lanes == 1:
            return fold(total, terms)
        name = f"llvm.vector.reduce.f{fold.__name__}.{type_suffix(terms.dtype, terms.lanes)}"
        return total.like(self.call(name, total.ir.type, total.ir, terms.ir))

    @contextlib.contextmanager
    def _in_array(self, access: Access | None) -> Iterator[None]:
        """Around some loads and stores in one block."""
        instructions = self.builder.block.instructions
        count = len(instructions)
        yield
        for each in instructions[count:] if access else ():
            if access and isinstance(each, ir.LoadInstr | ir.StoreInstr):
                self.tag(each, f"array {access.array.number}")

    def tag(self, instruction: ir.Instruction, memory: str) -> None:
        """Tell LLVM which memory an instruction uses, so that it can keep the elements of other arrays in registers."""
        node, zero = self.builder.module.add_metadata, llvm_type(WORD)(0)
        kind = node([memory, node(["nest"]), zero])
        instruction.set_metadata("tbaa", node([kind, kind, zero]))

    def _note(self, address: Value, is_write: bool) -> tuple[Polynomial, Access | None]:
        place, level = self.indices.of(address), self.indices.level
        starts = [atom for atom in place.atoms if atom in self.arrays]
        if len(starts) != 1 or place.split(starts[0])[0].literal != 1 or not level:
            raise NotCompiled("it uses memory that is not known to be in one array")
        if not (array := self.arrays[starts[0]]):
            self.keep_out_of_lanes()
            return place, None
        rest, index = place.split(starts[0])[1], {}
        for axis, stride in enumerate(array.inside.strides):
            if isinstance(stride, Value):
                index[axis], rest = rest.split(*self.indices.of(stride).atoms)
        for axis, stride in enumerate(array.inside.strides):
            if not isinstance(stride, Value) and (along := rest.divided(stride)):
                index[axis], rest = along, Polynomial.of(0)
        assert not rest.terms
        self.accesses.append(Access(array, tuple(index[axis] for axis in sorted(index)), is_write, level))
        return place, self.accesses[-1]

    def keep_out_of_lanes(self) -> None:
        """Call this before code that works on one round at a time."""
        if self.batch:
            raise NotCompiled("it works on whole arrays in lanes")
        for level in self.indices.level.outwards() if self.indices.level else ():
            level.is_free = False

    def _address_of(self, access: Access) -> Polynomial:
        view, of = access.array.inside, self.indices.of
        return sum(
            (index * of(stride) for index, stride in zip(access.position, view.strides, strict=True)), of(view.data)
        )

    def _kept(self, place: Polynomial, access: Access | None, dtype: DType) -> tuple[Variable, Variable] | None:
        """An element that the loops inside a round would load again and again. LLVM moves no masked access."""
        batch, indices = self.batch, self.indices
        assert batch and access
        if place in batch.kept or place in batch.not_kept:
            return batch.kept.get(place)
        pairs = zip(access.position, map(indices.of, access.array.inside.shape), strict=True)
        is_steady = dependence.is_steady(indices, access, batch.level) and batch.may_keep(access.array)
        if not (is_steady and all(self.proves_within(*pair) for pair in pairs)):
            batch.not_kept.add(place)
            return None
        resumed = self.builder.block
        self.builder.position_at_end(batch.start)
        element = self._get(place, self._in_each_lane(place), dtype, batch.mask)
        batch.kept[place] = Variable(element), Variable(batch.mask & False)
        batch.start = self.builder.block
        self.builder.position_at_end(resumed)
        return batch.kept[place]

    def proves_within(self, index: Polynomial, extent: Polynomial) -> bool:
        """Under a condition, an index that is a sum may well be out of bounds in the rounds that skip it."""
        is_plain = len(index.terms) < 2
        return (self.is_sure or is_plain) and self.indices.prove_within(index, extent)

    def _line(self, place: Polynomial) -> tuple[Value, Polynomial] | None:
        """The address in the first lane and the step to the next, if the lanes are evenly spaced."""
        assert self.batch
        step, first = place.split(self.batch.level.counter)[0], self.indices.first_lane(self, place)
        return None if first is None or self.batch.level.counter in step.atoms else (first, step)

    def _in_each_lane(self, place: Polynomial) -> Value:
        line = self._line(place)
        step = line and self.indices.first_lane(self, line[1])
        assert line and step is not None and self.batch
        return self.vector(range(self.batch.mask.lanes), WORD) * step + line[0]

    def _get(self, place: Polynomial, addresses: Value, dtype: DType, mask: Value) -> Value:
        lanes, stored = mask.lanes, np.dtype(np.uint8) if dtype == BOOL else dtype

        def run(first: Value, mask: Value) -> Value:
            def load(mask: Value | None) -> Value:
                return self._plain_load(first, 0, stored, lanes, mask)

            return load(mask) if self.machine.avx512 else either((~mask).any(), lambda: load(mask), lambda: load(None))

        def gathered(addresses: Value = addresses, stored: DType = stored) -> Value:
            if stored.kind == "c":
                return pair(*(gathered(addresses + start, part_of(stored)) for start in (0, stored.itemsize // 2)))
            name, zero = f"llvm.masked.gather.{type_suffix(stored, lanes)}.v{lanes}p0", self.constant(0, stored)
            args = self._pointers(addresses, stored), ir.IntType(32)(1), mask.ir, zero.splat(lanes).ir
            return zero.like(self.call(name, llvm_type(stored, lanes), *args))

        line, backwards = self._line(place), range(lanes)[::-1]
        if line and line[1].literal == dtype.itemsize:
            found = run(line[0], mask)
        elif line and line[1].literal == -dtype.itemsize:
            found = run(line[0] - (lanes - 1) * dtype.itemsize, mask.shuffle(backwards)).shuffle(backwards)
        elif line:
            found = gathered()
        else:
            first = addresses.shuffle([0])
            is_apart = (addresses != self.vector(range(0, lanes * dtype.itemsize, dtype.itemsize), WORD) + first) & mask
            found = either(is_apart.any(), gathered, lambda: run(first, mask))
        return from_memory(found, dtype) if dtype == BOOL else found

    def _put(self, place: Polynomial, addresses: Value, value: Value, mask: Value) -> None:
        if (line := self._line(place)) and line[1].literal == -value.dtype.itemsize:
            value, mask = (each.shuffle(range(mask.lanes)[::-1]) for each in (value, mask))
            line = line[0] - (mask.lanes - 1) * value.dtype.itemsize, line[1] * -1
        if not line or line[1].literal != value.dtype.itemsize:
            for index, part in enumerate(map(in_memory, as_words([value]))):
                name = f"llvm.masked.scatter.{type_suffix(part.dtype, mask.lanes)}.v{mask.lanes}p0"
                pointers = self._pointers(addresses + index * part.dtype.itemsize, part.dtype)
                self.call(name, ir.VoidType(), part.ir, pointers, ir.IntType(32)(1), mask.ir)
        elif self.machine.avx512:
            super().store(line[0], 0, value, mask)
        else:
            with self.branch((~mask).any()) as blocks:
                for block, own in zip(blocks, (mask, None), strict=True):
                    with block:
                        super().store(line[0], 0, value, own)

    def _pointers(self, addresses: Value, dtype: DType) -> ir.Value:
        return self.builder.inttoptr(addresses.ir, ir.VectorType(llvm_type(dtype).as_pointer(), addresses.lanes))

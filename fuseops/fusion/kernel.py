"""The loop IR of one kernel: outer axes, inner axes, and a body between loads and stores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fuseops.graph.layout import Layout, Shape, merged
from fuseops.scalar.composite import Composite, CompositeBuilder, Ref
from fuseops.scalar.reduction import Reduction
from fuseops.scalar.value import DType

IOTA = -1
"""The slot at address 0, so that the addresses of its elements are their offsets."""


class Access(NamedTuple):
    """The window on a slot that a kernel's loops sweep. With `address`, a load gives where each element is."""

    slot: int
    dtype: DType
    window: Layout
    address: bool = False

    def moved(self, slot: int, offset: int) -> Access:
        """The same window on another slot, `offset` bytes further on."""
        shape, strides, start = self.window
        return Access(slot, self.dtype, Layout(shape, strides, start + offset), self.address)


class Kernel(NamedTuple):
    """For each index in `shape`, `body` takes an element of each load, and gives one for each store.

    The last `inner` axes run along a *row*, and the others number the rows. A Reduction in the body folds a row. A
    store that has no stride along the inner axes is made once for each row.
    """

    shape: Shape
    body: Composite
    loads: tuple[Access, ...]
    stores: tuple[Access, ...]
    inner: int = 0
    cuts: tuple[str, ...] = ()
    """For `explain`: why each value that it stores for a later kernel was not fused into that one."""

    @property
    def accesses(self) -> tuple[Access, ...]:
        return self.loads + self.stores

    @property
    def reductions(self) -> list[int]:
        """Their positions in the body."""
        steps = enumerate(self.body.steps, len(self.body.inputs))
        return [position for position, step in steps if isinstance(step.op, Reduction)]

    @property
    def in_place(self) -> bool:
        """Whether it stores into a slot that it loads from."""
        return not {load.slot for load in self.loads}.isdisjoint(store.slot for store in self.stores)

    def varies(self, access: Access) -> bool:
        """Whether an access changes along a row."""
        return any(access.window.strides[len(self.shape) - self.inner :])

    def extract(self, stores: Sequence[tuple[int, Access]], stored: Mapping[int, Access] | None = None) -> Kernel:
        """A kernel in the same loops that stores only these positions. It loads those that are `stored` already."""
        sources = {**dict(enumerate(self.loads)), **(stored or {})}
        needed = self.body.beneath([position for position, _ in stores], sources)
        builder, loads = CompositeBuilder(), [position for position in needed if position in sources]
        refs = {position: builder.input(self.body.dtypes[position]) for position in loads}
        for position in needed:
            if position not in refs:
                op, args, dtype = self.body.step(position)
                renamed: list[Ref] = [refs[arg] if isinstance(arg, int) else arg for arg in args]
                refs[position] = builder.step(op, renamed, dtype)
        body = builder.finish([refs[position] for position, _ in stores])
        return self._replace(body=body, loads=tuple(sources[p] for p in loads), stores=tuple(a for _, a in stores))

    def with_axes(self, outer: Sequence[int], inner: Sequence[int] = ()) -> Kernel:
        """The kernel over these axes, with neighbours joined where every access allows it."""
        accesses = self.accesses
        rows, along = (merged([access.window.transposed(axes) for access in accesses]) for axes in (outer, inner))
        joined = [
            access._replace(window=Layout(a.shape + b.shape, a.strides + b.strides, a.offset))
            for access, a, b in zip(accesses, rows, along, strict=True)
        ]
        loads, stores = tuple(joined[: len(self.loads)]), tuple(joined[len(self.loads) :])
        return self._replace(shape=joined[0].window.shape, loads=loads, stores=stores, inner=len(along[0].shape))

    def regrouped(self, count: int) -> Kernel:
        """The same kernel, with its last axis as two: groups, and the `count` elements of each."""

        def regroup(access: Access) -> Access:
            (*shape, extent), (*strides, stride), offset = access.window
            window = Layout((*shape, extent // count, count), (*strides, stride * count, stride), offset)
            return access._replace(window=window)

        loads, stores = tuple(map(regroup, self.loads)), tuple(map(regroup, self.stores))
        return self._replace(shape=stores[0].window.shape, loads=loads, stores=stores, inner=self.inner + 1)

    def unrolled(self) -> Kernel:
        """The same map without its last axis, and with a copy of the body for each index along that."""
        assert not self.inner
        builder, indices = CompositeBuilder(), range(self.shape[-1])

        def at(access: Access, index: int) -> Access:
            shape, strides, offset = access.window
            return access._replace(window=Layout(shape[:-1], strides[:-1], offset + index * strides[-1]))

        dtypes = {
            at(load, index): dtype
            for index in indices
            for load, dtype in zip(self.loads, self.body.inputs, strict=True)
        }
        loads, outputs = {load: builder.input(dtype) for load, dtype in dtypes.items()}, []
        for index in indices:
            refs = [loads[at(load, index)] for load in self.loads]
            for op, args, dtype in self.body.steps:
                refs.append(builder.step(op, [refs[arg] if isinstance(arg, int) else arg for arg in args], dtype))
            outputs += [refs[output] for output in self.body.outputs]
        stores = tuple(at(store, index) for index in indices for store in self.stores)
        whole = self._replace(shape=self.shape[:-1], body=builder.finish(outputs), loads=tuple(loads), stores=stores)
        return whole.with_axes(range(len(whole.shape)))

    def simplified(self) -> list[Kernel]:
        """The same work with the fewest axes.

        A kernel with no reduction becomes a map that runs in its stores' memory order. It becomes two if some stores
        are made once for each row and others for each element.
        """
        rank = len(self.shape) - self.inner
        if self.reductions:
            return [self.with_axes(range(rank), range(rank, len(self.shape)))]
        maps = []
        for varies in (False, True):
            stores = [
                pair for pair in zip(self.body.outputs, self.stores, strict=True) if self.varies(pair[1]) == varies
            ]
            if stores:
                part = self if len(stores) == len(self.stores) else self.extract(stores)
                maps.append(part.with_axes([axis for axis in stores[0][1].window.order() if varies or axis < rank]))
        return maps

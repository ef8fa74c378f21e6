"""Has NumPy itself do an operation on arrays that has no native code, from inside the native loop.

NumPy gets read-only views, so it can change nothing, and a result that can be written to is a new array. The result's
type is found by trying the call on made-up operands. If the real one differs, or the call raises, the loop bails out.
"""

from __future__ import annotations

import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fuseops import faults
from fuseops.cpu.runtime import capi
from fuseops.cpu.runtime.records import fetch, on_stack
from fuseops.loops.emit import formulas, lists
from fuseops.loops.emit.arithmetic import NeedsStaticKinds
from fuseops.loops.emit.lessons import TAGS
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.terms import is_array, is_vector
from fuseops.loops.emit.values import SHORT, Compound, Item, NotCompiled, Number, Static, View, describe
from fuseops.loops.front.instructions import pack
from fuseops.scalar.value import DType, Value

_EXTENTS, _INTEGERS = (7, 9), (1, 2)
"""Those of the two trials. What is the same in both results is part of the type."""

_MAKERS = (np.arange, np.eye, np.full, np.identity, np.linspace, np.tri)
_UNSAFE = (np.may_share_memory, np.shares_memory, np.save, np.savetxt, np.savez, np.savez_compressed)

_Build: TypeAlias = Callable[[Sequence[Any]], Any]
"""Makes an argument from the arrays that native code passes, in which a number has no axes."""


class _Result(NamedTuple):
    kind: type
    dtype: DType
    shape: tuple[int | None, ...]


def is_delegated(function: object) -> bool:
    """Whether this is one of NumPy's functions of arrays."""
    is_public = type(function) is type(np.sum) and getattr(function, "__module__", "") in ("numpy", "numpy.linalg")
    return (is_public and function not in _UNSAFE) or any(function is each for each in _MAKERS)


def call(site: Site, function: Callable[..., Any], args: Sequence[Item], keywords: Sequence[str] = ()) -> Item:
    """`function(*args)`, in which the last arguments go by these keywords."""
    operands = _Operands(site)
    builds, count = list(map(operands.add, args)), len(args) - len(keywords)

    def compute(*arrays: Any) -> Any:
        values = [build(arrays) for build in builds]
        return function(*values[:count], **dict(zip(keywords, values[count:], strict=True)))

    maker, results = _type_of(compute, operands.leaves)
    site.delegates = True
    found = operands.invoke(compute, maker, results, None)
    return Compound(pack if maker is tuple else maker, tuple(found)) if maker else found[0]


def call_into(site: Site, function: Callable[..., Any], args: Sequence[View], result: View) -> None:
    """The same for a result that has been allocated. It may have more axes of length 1."""
    operands = _Operands(site)
    operands.leaves += args
    operands.invoke(
        lambda *arrays: function(*arrays).ravel(), None, [_Result(np.ndarray, result.dtype, (None,))], result
    )


def set_item(site: Site, target: View, key: Item, value: Item) -> None:
    """NumPy checks the indices and the shapes before it writes."""
    operands = _Operands(site, target)
    builds = list(map(operands.add, (target, key, value)))
    site.delegates = True
    operands.invoke(lambda *arrays: operator.setitem(*[build(arrays) for build in builds]) or (), tuple, [], None)


class _Operands:
    """The arrays and the numbers of one call."""

    def __init__(self, site: Site, target: View | None = None) -> None:
        if site.outer:
            raise NotCompiled("it calls NumPy in a nest")
        self._site, self._target, self.leaves = site, target, list[View | Number]()

    def add(self, item: Item) -> _Build:
        site, place = self._site, len(self.leaves)
        item = site.open(item)
        if type(item) is Static and (not callable(item.value) or isinstance(item.value, type)):
            return lambda arrays: item.value
        if type(item) is Number:
            if isinstance(item.is_python, Value):
                raise NeedsStaticKinds
            self.leaves.append(item)
            return (lambda arrays: arrays[place].item()) if item.is_python else lambda arrays: arrays[place][()]
        if is_array(item):
            self.leaves.append(formulas.as_view(site, formulas.copied(site, item) if is_vector(item) else item))  # type: ignore[arg-type]
            return operator.itemgetter(place)
        is_list = lists.is_list(site, item)
        parts = lists.items_of(site, item) if is_list else None
        if type(item) is Compound and item.maker in (pack, slice):
            parts = item.parts
        if parts is None:
            raise NotCompiled(f"it passes {describe(item)} to NumPy")
        builds, maker = list(map(self.add, parts)), (lambda *each: list(each)) if is_list else item.maker  # type: ignore[union-attr]
        return lambda arrays: maker(*[build(arrays) for build in builds])

    def invoke(self, compute: Callable[..., Any], maker: Any, results: list[_Result], into: View | None) -> list[Item]:
        site, code = self._site, self._site.code

        def checked(*arrays: Any) -> tuple[Any, ...] | None:
            try:
                given = compute(*arrays)
            except Exception as error:
                if faults.is_interruption(error):
                    raise
                return None  # Python does it again, where the user can see it
            parts = given if maker else (given,)
            fits = (
                (not maker or type(given) is maker) and len(parts) == len(results) and all(map(_fits, parts, results))
            )
            return tuple(map(np.asarray, parts)) if fits else None

        site.take_gil()
        arguments, is_made = _python(site, "PyTuple_New", len(self.leaves)), site.truth(True)
        site.require(arguments != 0)
        for index, leaf in enumerate(self.leaves):
            is_made &= (array := self._array(leaf)) != 0
            _python(site, "PyTuple_SetItem", arguments, index, array)
        given = code.variable(0)
        with code.when(is_made):
            given.value = _python(site, "PyObject_CallObject", capi.address_of(checked), arguments)
        _python(site, "Py_DecRef", arguments)
        with code.when(given.value == code.word(capi.NONE), likely=False):
            _python(site, "Py_DecRef", given.value)
            given.value = code.word(0)
        site.require(given.value != 0)
        found = [self._taken(_python(site, "PyTuple_GetItem", given.value, n), x, into) for n, x in enumerate(results)]
        _python(site, "Py_DecRef", given.value)
        return found

    def _array(self, leaf: View | Number) -> Value:
        code = self._site.code
        if isinstance(leaf, View):
            dtype, data, shape, strides = leaf[:4]
        else:
            dtype, data, shape, strides = leaf.value.dtype, on_stack(code, [leaf.value]), (), ()
        _python(self._site, "Py_IncRef", descriptor := capi.address_of(dtype))
        geometry, flags = (
            (len(shape), on_stack(code, shape), on_stack(code, strides)),
            capi.WRITEABLE * (leaf is self._target),
        )
        return code.invoke(capi.NEW_FROM_DESCR, capi.NDARRAY, descriptor, *geometry, data, flags, 0)

    def _taken(self, address: Value, result: _Result, into: View | None) -> Item:
        site, code = self._site, self._site.code
        array = fetch(code, capi.ArrayFields, address + capi.HEADER)
        if not result.shape:
            return Number(code.load(array.data, 0, result.dtype), TAGS[result.kind].is_python)
        shape = [
            known or x for known, x in zip(result.shape, code.load_words(array.shape, len(result.shape)), strict=True)
        ]
        view = into or site.allocate(result.dtype, shape)
        site.note_sweep(len(shape), size := code.word(view.shape[0]) * view.strides[0])
        code.invoke("memcpy", view.data, array.data, size)
        return view


def _python(site: Site, name: str, *args: Any) -> Value:
    return site.code.invoke(capi.python(name), *args)


def _fits(value: Any, result: _Result) -> bool:
    kind, dtype, shape = result
    is_same_kind = type(value) is kind
    if not (is_same_kind and shape):
        return is_same_kind and (kind is not int or -(1 << 63) <= value < 1 << 63)
    if value.dtype != dtype or not value.flags.carray or value.ndim != len(shape):
        return False
    return not any(shape) or all(x in (None, y) for x, y in zip(shape, value.shape, strict=True))


def _type_of(compute: Callable[..., Any], leaves: list[View | Number]) -> tuple[Any, list[_Result]]:
    """The class of the tuple that a call gives, if it gives one, and the type of each result."""
    known = [x for leaf in leaves if isinstance(leaf, View) for x in leaf.shape if isinstance(x, int) and x > 1]
    for extents in (_EXTENTS, *((each, each) for each in dict.fromkeys(known))):  # some must equal those that are known
        with faults.suppress(Exception), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            first, second = (compute(*_made_up(leaves, *each)) for each in zip(extents, _INTEGERS, strict=True))
            break
    else:
        raise NotCompiled("NumPy refuses operands like these")
    maker, results = type(first) if isinstance(first, tuple) else None, []
    for a, b in zip(first, second, strict=False) if maker else [(first, second)]:
        shape = np.shape(a) if type(a) is np.ndarray else ()
        own = [
            x if x == y and (x == 1 or (axis == len(shape) and x in SHORT)) else None
            for axis, x, y in zip(range(1, 99), shape, np.shape(b), strict=False)
        ]
        results.append(result := _Result(type(a), np.asarray(a).dtype, tuple(own)))
        if not (_fits(a, result) and _fits(b, result) and (result.dtype.type if shape else type(a)) in TAGS):
            raise NotCompiled("NumPy gives a view for it, or something that is no number or array in C order")
    return maker, results


def _made_up(leaves: list[View | Number], extent: int, integer: int) -> Iterator[Any]:
    """Operands that most functions take: positive, distinct, valid as indices, and positive definite if square."""
    for leaf in leaves:
        if isinstance(leaf, Number):
            dtype, literal = leaf.value.dtype, leaf.value.literal
            array = np.array((integer / 4 if dtype.kind == "f" else integer) if literal is None else literal, dtype)
        else:
            shape = [each if isinstance(each, int) else int(each.literal or extent) for each in leaf.shape]
            array = np.arange(np.prod(shape)).reshape(shape)
            array = (
                (array + 1) / (array.size + 1)
                if leaf.dtype.kind == "f"
                else (array + integer) % 2 | (leaf.dtype == bool)
            )
            if shape[-1:] == shape[-2:-1] and leaf.dtype.kind == "f":
                array = array + array.mT + 2 * shape[-1] * np.eye(shape[-1])
            array = array.astype(leaf.dtype, "C" if leaf.is_ordered else "F")
        array.flags.writeable = False
        yield array

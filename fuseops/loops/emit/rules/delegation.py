"""Has NumPy itself do an operation on arrays that has no native code, from inside the native loop.

NumPy gets read-only views, so it can change nothing, and a result that can be written to is a new array. The result's
type is found by trying the call on made-up operands. If the real one differs, or the call raises, the loop bails out.
"""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuseops import faults
from fuseops.cpu.runtime import capi
from fuseops.cpu.runtime.records import fetch
from fuseops.loops.emit.arithmetic import NeedsStaticKinds
from fuseops.loops.emit.arrays import formulas, views
from fuseops.loops.emit.arrays.terms import is_array, is_vector
from fuseops.loops.emit.lessons import NUMBER_TAGS
from fuseops.loops.emit.python import lists, objects
from fuseops.loops.emit.python.objects import Group, Part, is_a, python
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import SHORT, Compound, Item, NotCompiled, Number, Static, View, describe
from fuseops.loops.front.instructions import make_list, pack
from fuseops.scalar.value import DType, Value

_EXTENTS, _LONG_EXTENTS, _INTEGERS = (7, 9), (28, 29), (1, 2)
"""Those of the two trials. What is the same in both results is part of the type."""

_MODULES = ("numpy", "numpy.linalg", "numpy.fft")
_MAKERS = (np.arange, np.eye, np.full, np.identity, np.linspace, np.tri)
_UNSAFE = (np.may_share_memory, np.shares_memory, np.save, np.savetxt, np.savez, np.savez_compressed)


class _Result(NamedTuple):
    kind: type
    dtype: DType
    shape: tuple[int | None, ...]
    is_transposed: bool = False
    """Whether it is a matrix in Fortran's order."""


def is_delegated(function: object) -> bool:
    """Whether this is one of NumPy's functions of arrays."""
    is_public = type(function) is type(np.sum) and getattr(function, "__module__", "") in _MODULES
    return (is_public and function not in _UNSAFE) or any(function is each for each in _MAKERS)


def call(site: Site, function: Callable[..., Any], args: Sequence[Item], keywords: Sequence[str] = ()) -> Item:
    """`function(*args)`, in which the last arguments go by these keywords."""
    arguments, count = [_argument(site, each) for each in args], len(args) - len(keywords)

    def with_keywords(*values: Any) -> Any:
        return function(*values[:count], **dict(zip(keywords, values[count:], strict=True)))

    compute = with_keywords if keywords else function
    maker, results = _type_of(compute, arguments)
    site.delegates = True
    found = _invoke(site, compute, arguments, maker, results)
    return Compound(pack if maker is tuple else maker, tuple(found)) if maker else found[0]


def call_into(site: Site, function: Callable[..., Any], args: Sequence[View], result: View) -> None:
    """The same for a result that has been allocated. It may have more axes of length 1."""
    flat = _Result(np.ndarray, result.dtype, (None,))
    _invoke(site, lambda *arrays: function(*arrays).ravel(), args, None, [flat], into=result)


def set_item(site: Site, target: View, key: Item, value: Item) -> None:
    """NumPy checks the indices and the shapes before it writes."""
    site.delegates = True
    _invoke(site, operator.setitem, [_argument(site, each) for each in (target, key, value)], None, [], target=target)


def _argument(site: Site, item: Item) -> Part:
    if site.outer:
        raise NotCompiled("it calls NumPy in a nest")
    item = site.open(item)
    if type(item) is Static and (not callable(item.value) or isinstance(item.value, type)):
        return item
    if type(item) is Number:
        if isinstance(item.is_python, Value):
            raise NeedsStaticKinds
        return item
    if is_array(item):
        return formulas.as_view(site, formulas.copied(site, item) if is_vector(item) else item)  # type: ignore[arg-type]
    if type(item) is Compound and item.maker in (pack, slice):
        return Group(item.maker, [_argument(site, part) for part in item.parts])
    if not lists.is_list(site, item) or (parts := lists.items_of(site, item)) is None:
        raise NotCompiled(f"it passes {describe(item)} to NumPy")
    return Group(make_list, [_argument(site, part) for part in parts])


def _invoke(
    site: Site,
    function: Callable[..., Any],
    arguments: Sequence[Part],
    maker: type | None,
    results: list[_Result],
    target: View | None = None,
    into: View | None = None,
) -> list[Item]:
    """It gives a tuple of class `maker`, or else at most one result. Only the `target` can be written to."""
    code = site.code

    def attempt(*values: Any) -> Any:
        try:
            return function(*values)
        except Exception as error:
            if faults.is_interruption(error):
                raise
            return NotImplemented  # Python does it again, where the user can see it

    def part(number: int) -> Value:
        return python(site, "PyTuple_GetItem", given, number) if maker else given

    site.take_gil()
    site.require((given := objects.new(site, Group(attempt, list(arguments)), target)) != 0)
    tests = [lambda: given != code.word(capi.address_of(NotImplemented))]
    if maker:
        tests += [lambda: is_a(site, given, maker), lambda: objects.size_of(site, given) == len(results)]
    tests += [functools.partial(lambda n: _is_like(site, part(n), results[n]), n) for n in range(len(results))]
    with code.when(~(is_expected := objects.all_hold(site, *tests)), likely=False):
        python(site, "Py_DecRef", given)
    site.require(is_expected)
    found = [_taken(site, part(number), result, into) for number, result in enumerate(results)]
    python(site, "Py_DecRef", given)
    return found


def _is_like(site: Site, thing: Value, result: _Result) -> Value:
    """`_fits`, at run time."""
    code = site.code

    def is_like_array() -> Value:
        array = fetch(code, capi.ArrayFields, thing + capi.HEADER)
        has_dtype = array.dtype == code.word(objects.descriptor(result.dtype))
        order = capi.F_CONTIGUOUS if result.is_transposed else capi.C_CONTIGUOUS * (len(result.shape) > 1)
        flags = capi.WRITEABLE | order
        return has_dtype & (array.ndim.astype("i4") == len(result.shape)) & (array.flags & flags == flags)

    def has_extents() -> Value:
        pairs = zip(_extents(site, thing, len(result.shape)), result.shape, strict=True)
        return functools.reduce(operator.and_, [x == known for x, known in pairs if known], site.truth(True))

    tests = [is_like_array, has_extents] if result.shape else [lambda: objects.number_in(site, thing, result.kind)[1]]
    return objects.all_hold(site, lambda: is_a(site, thing, result.kind), *tests)


def _extents(site: Site, array: Value, rank: int) -> list[Value]:
    return site.code.load_words(fetch(site.code, capi.ArrayFields, array + capi.HEADER).shape, rank)


def _taken(site: Site, thing: Value, result: _Result, into: View | None) -> Item:
    if not result.shape:
        return objects.number_in(site, thing, result.kind)[0]
    code, extents = site.code, _extents(site, thing, len(result.shape))
    shape = [known or x for known, x in zip(result.shape, extents, strict=True)]
    view = into or site.allocate(result.dtype, shape[::-1] if result.is_transposed else shape)
    site.note_sweep(len(extents), size := code.word(view.shape[0]) * view.strides[0])
    array = fetch(code, capi.ArrayFields, thing + capi.HEADER)
    step = code.load(array.strides) if len(shape) == 1 and not into else code.word(result.dtype.itemsize)
    with code.branch(step == result.dtype.itemsize) as (dense, spaced):
        with dense:
            code.invoke("memcpy", view.data, array.data, size)
        with spaced, code.count(0, extents[0]) as index:  # as those of `nonzero` are
            code.store(view.data, index * result.dtype.itemsize, code.load(array.data, index * step, result.dtype))
    return views.transposed(view) if result.is_transposed else view


def _fits(value: Any, result: _Result) -> bool:
    kind, dtype, shape, is_transposed = result
    is_same_kind = type(value) is kind
    if not (is_same_kind and shape):
        return is_same_kind and (kind is not int or -(1 << 63) <= value < 1 << 63)
    is_laid_out = value.ndim == 1 or (value.T if is_transposed else value).flags.c_contiguous
    if value.dtype != dtype or not (is_laid_out and value.flags.writeable) or value.ndim != len(shape):
        return False
    return not any(shape) or all(x in (None, y) for x, y in zip(shape, value.shape, strict=True))


def _type_of(compute: Callable[..., Any], arguments: list[Part]) -> tuple[Any, list[_Result]]:
    """The class of the tuple that a call gives, if it gives one, and the type of each result."""
    known = [x for view in _arrays(arguments) for x in view.shape if isinstance(x, int) and x > 1]
    equal = [(each, each) for each in dict.fromkeys(known)]  # some may have to equal those that are known
    for extents in (_EXTENTS, *equal, _LONG_EXTENTS):
        with faults.suppress(Exception), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            first, second = (_made_up(Group(compute, arguments), *x) for x in zip(extents, _INTEGERS, strict=True))
            break
    else:
        raise NotCompiled("NumPy refuses operands like these")
    maker, results = type(first) if isinstance(first, tuple) else None, []
    for a, b in zip(first, second, strict=False) if maker else [(first, second)]:
        shape = np.shape(a) if type(a) is np.ndarray else ()
        own = [
            x if x == y and (x == 1 or (axis == len(shape) and x in SHORT and x in known)) else None
            for axis, x, y in zip(range(1, 99), shape, np.shape(b), strict=False)
        ]
        results.append(result := _Result(type(a), np.asarray(a).dtype, tuple(own), len(shape) == 2 and a.flags.fnc))
        if not (_fits(a, result) and _fits(b, result) and (result.dtype.type if shape else type(a)) in NUMBER_TAGS):
            raise NotCompiled("NumPy gives a view for it, or something that is no number, matrix or array in C order")
    return maker, results


def _made_up(argument: Part, extent: int, integer: int) -> Any:
    """An operand that most functions take: positive, distinct, valid as indices, and positive definite if square."""
    match argument:
        case Static(value):
            return value
        case Group(maker, parts):
            return maker(*(_made_up(part, extent, integer) for part in parts))
        case Number(value, is_python):
            dtype, literal = value.dtype, value.literal
            number = dtype.type((integer / 4 if dtype.kind == "f" else integer) if literal is None else literal)
            return number.item() if is_python else number
        case Compound():
            raise NotCompiled("it passes a string that varies")
    dtype, shape = argument.dtype, [x if isinstance(x, int) else int(x.literal or extent) for x in argument.shape]
    array: Any = np.arange(np.prod(shape)).reshape(shape)
    array = (array + 1) / (array.size + 1) if dtype.kind in "fc" else (array + integer) % 2 | (dtype.kind == "b")
    if shape[-1:] == shape[-2:-1] and dtype.kind in "fc":
        array = array + array.mT + 2 * shape[-1] * np.eye(shape[-1])
    array = array.astype(dtype, "C" if argument.is_ordered else "F")
    array.flags.writeable = False
    return array


def _arrays(arguments: Sequence[Part]) -> Iterator[View]:
    for each in arguments:
        yield from _arrays(each.parts) if type(each) is Group else [each] if type(each) is View else ()

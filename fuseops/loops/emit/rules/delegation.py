"""Has NumPy or SciPy do an operation on arrays that has no native code, from inside the native loop.

It gets read-only views, so it can change nothing, and a result that can be written to is a new array. If the result's
type is not that of the trials, or the call raises, the loop bails out.
"""

from __future__ import annotations

import functools
import inspect
import operator
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseops import faults
from fuseops.cpu.runtime import capi
from fuseops.cpu.runtime.records import fetch
from fuseops.loops.emit.arithmetic import NeedsStaticKinds
from fuseops.loops.emit.arrays import formulas, views
from fuseops.loops.emit.arrays.terms import is_array, is_vector
from fuseops.loops.emit.python import lists, objects
from fuseops.loops.emit.python.objects import Group, Held, Part, is_a, python
from fuseops.loops.emit.rules import trials
from fuseops.loops.emit.rules.trials import Result
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import Compound, Item, NotCompiled, Number, Static, View, describe
from fuseops.loops.front.instructions import make_list, pack
from fuseops.proxies import classify
from fuseops.scalar.value import Value

_MODULES = ("numpy", "numpy.linalg", "numpy.fft")
_SCIPY_MODULES = [
    f"scipy.{x}" for x in ("fft", "integrate", "linalg", "ndimage", "signal", "spatial.distance", "special")
]
_MAKERS = (np.arange, np.eye, np.full, np.identity, np.linspace, np.tri)
_UNSAFE = (np.may_share_memory, np.shares_memory, np.save, np.savetxt, np.savez, np.savez_compressed)


def is_delegated(function: object) -> bool:
    """Whether this is one of NumPy's or SciPy's functions of arrays."""
    is_public = type(function) is type(np.sum) and getattr(function, "__module__", "") in _MODULES
    return (is_public and function not in _UNSAFE) or any(function is each for each in _MAKERS) or _is_scipys(function)


def _is_scipys(function: object) -> bool:
    modules = filter(sys.modules.__contains__, _SCIPY_MODULES)
    return classify.package_of(function) == "scipy" and any(id(function) in _functions_of(name) for name in modules)


@functools.cache
def _functions_of(name: str) -> dict[int, object]:
    """By their ids, a module's functions, but for those of its settings."""
    module = sys.modules[name]
    found = [vars(module).get(each) for each in module.__all__ if not each.startswith(("set", "get", "register"))]
    return {id(each): each for each in found if callable(each) and not isinstance(each, type | np.ufunc)}


def _require_no_effects(function: Callable[..., Any], count: int, keywords: Sequence[str]) -> None:
    """SciPy's compiled code may write even to an array that is read-only."""
    try:
        parameters = list(inspect.signature(function).parameters)
    except ValueError:
        raise NotCompiled("that has no signature") from None
    is_random = not {"rng", "seed", "random_state"}.isdisjoint(parameters)
    if is_random or any(
        re.search("overwrite|^out|inplace|^distances|^indices", x) for x in (*parameters[:count], *keywords)
    ):
        raise NotCompiled("that may write to an argument, or draw random numbers")


def call(site: Site, function: Callable[..., Any], args: Sequence[Item | Held], keywords: Sequence[str] = ()) -> Item:
    """`function(*args)`, in which the last arguments go by these keywords.

    A call may change a Held object, so Python does not do it again if it raises.
    """
    arguments, count = [_argument(site, each) for each in args], len(args) - len(keywords)
    if _is_scipys(function):
        _require_no_effects(function, count, keywords)

    def with_keywords(*values: Any) -> Any:
        return function(*values[:count], **dict(zip(keywords, values[count:], strict=True)))

    compute = with_keywords if keywords else function
    maker, results = trials.type_of(compute, arguments)
    site.delegates |= Held not in map(type, args)
    found = _invoke(site, compute, arguments, maker, results)
    return Compound(pack if maker is tuple else maker, tuple(found)) if maker else found[0]


def call_into(site: Site, function: Callable[..., Any], args: Sequence[View], result: View) -> None:
    """The same for a result that has been allocated. It may have more axes of length 1."""
    flat = Result(np.ndarray, result.dtype, (None,))
    _invoke(site, lambda *arrays: function(*arrays).ravel(), args, None, [flat], into=result)


def set_item(site: Site, target: View, key: Item, value: Item) -> None:
    """NumPy checks the indices and the shapes before it writes."""
    site.delegates = True
    _invoke(site, operator.setitem, [_argument(site, each) for each in (target, key, value)], None, [], target=target)


def _argument(site: Site, item: Item | Held) -> Part:
    if site.outer:
        raise NotCompiled("it calls NumPy in a nest")
    if isinstance(item, Held):
        return item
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
    results: list[Result],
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
    call = Group(function if Held in map(type, arguments) else attempt, list(arguments))
    site.require((given := objects.new(site, call, target)) != 0)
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


def _is_like(site: Site, thing: Value, result: Result) -> Value:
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


def _taken(site: Site, thing: Value, result: Result, into: View | None) -> Item:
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

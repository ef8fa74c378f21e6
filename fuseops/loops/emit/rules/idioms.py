"""What Python's builtins do to sequences, written as the loops that they are. They are inlined like any helper."""

from __future__ import annotations

import heapq
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseops.loops.emit.arrays import formulas, reductions
from fuseops.loops.emit.outside import RANDOM, DrawType
from fuseops.loops.emit.python import containers, lists, members, sequences, strings
from fuseops.loops.emit.rules.arguments import coerced, ufunc_of
from fuseops.loops.emit.rules.functions import array
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import Capture, Compound, Item, NotCompiled, Number, Static
from fuseops.loops.front.instructions import keep_larger, keep_smaller


def _sum(items: Any) -> Any:
    return sum(each for each in items)


def _min(items: Any) -> Any:
    return min(each for each in items)


def _max(items: Any) -> Any:
    return max(each for each in items)


def _any(items: Any) -> Any:
    return any(each for each in items)


def _all(items: Any) -> Any:
    return all(each for each in items)


def _list(items: Any) -> Any:
    return [each for each in items]


def _slice(items: Any, key: Any) -> Any:
    return [items[index] for index in range(len(items))[key]]


def _contains(items: Any, wanted: Any) -> bool:
    return any(each == wanted for each in items)


def _in_string(text: str, wanted: str) -> bool:
    count = len(wanted)
    return any(text[start : start + count] == wanted for start in range(len(text) - count + 1))


def _in_range(start: int, stop: int, step: int, wanted: Any) -> bool:
    number = int(wanted)
    return (start <= number < stop if step > 0 else stop < number <= start) and (number - start) % step == 0


def _repeat(items: Any, count: Any) -> Any:
    return [each for _ in range(count) for each in items]


def _repeat_reflected(count: Any, items: Any) -> Any:
    return [each for _ in range(count) for each in items]


def _concatenate(first: Any, second: Any) -> Any:
    result = [each for each in first]
    for each in second:
        result.append(each)
    return result


def _extend(items: Any, more: Any) -> None:
    for each in more:
        items.append(each)


def _add_in_place(items: Any, more: Any) -> Any:
    items.extend(more)
    return items


def _floats(items: Any) -> list[float]:
    return [float(each) for each in items]


def _integers(items: Any) -> list[int]:
    return [int(each) for each in items]


def _bools(items: Any) -> list[bool]:
    return [bool(each) for each in items]


def _sorted(items: Any) -> Any:
    """By insertion, which keeps equal items in their order."""
    result = [each for each in items]
    for place in range(1, len(result)):
        while place and (item := result[place]) < (before := result[place - 1]):
            result[place], result[place - 1], place = before, item, place - 1
    return result


def construct(instance: Any, initialise: Any, args: Any, named: Any) -> Any:
    if initialise(instance, *args, **named) is not None:
        raise TypeError("__init__() should return None")
    return instance


def _heappush(heap: Any, item: Any) -> None:
    heap.append(item)
    place = len(heap) - 1
    while place and item < (above := heap[parent := (place - 1) >> 1]):
        heap[place], heap[parent], place = above, item, parent


def _heappop(heap: Any) -> Any:
    """The last item goes down to a leaf and then up, so the heap has the order that `heapq` gives it."""
    item, place = heap.pop(), 0
    if not (count := len(heap)):
        return item
    least, heap[0] = heap[0], item
    while (child := 2 * place + 1) < count:
        if child + 1 < count and not heap[child] < heap[child + 1]:
            child += 1
        heap[place], heap[child], place = heap[child], item, child
    while place and item < (above := heap[parent := (place - 1) >> 1]):
        heap[place], heap[parent], place = above, item, parent
    return least


def _choice(rng: Any, items: Any) -> Any:
    return items[rng.randrange(len(items))]


def _shuffle(rng: Any, items: Any) -> None:
    for place in range(len(items) - 1, 0, -1):
        other = rng.randrange(place + 1)
        items[place], items[other] = items[other], items[place]


MAX_SORTED = 100
"""Python sorts more items in less time."""

_TO_LIST = {"f": _floats, "i": _integers, "u": _integers, "b": _bools}
_DRAWS: dict[str, Callable[..., Any]] = {"choice": _choice, "shuffle": _shuffle}
BUILTINS: dict[object, Callable[..., Any]] = {sum: _sum, min: _min, max: _max, any: _any, all: _all, list: _list}
METHODS: dict[str, Callable[..., Any]] = {"copy": _list, "extend": _extend}
"""Those of a list."""


def _of_library(site: Site, callee: Item, args: Sequence[Item]) -> tuple[Callable[..., Any], Sequence[Item]] | None:
    """The same for a call of `heapq` or of `random`, and for `min` or `max` of two tuples."""
    if type(callee) is Capture and isinstance(kind := site.type_at(callee.path), DrawType) and kind.name in _DRAWS:
        callee = Compound(getattr, (site.capture(callee.path, "attribute", "__self__"), Static(kind.name)))
    match callee, args:
        case Static(function), [heap, _] if function is heapq.heappush and _is_true_list(site, heap):
            return _heappush, args
        case Static(function), [heap] if function is heapq.heappop and _is_true_list(site, heap):
            site.require(lists.length(site, heap) > 0)
            return _heappop, args
        case Static(function), [items] if function is sorted:
            _require_orderly(site, items)
            return _sorted, args
        case Compound(_, (items, Static("tolist"))), [] if len(formulas.shape_of(items)) == 1:
            return (idiom, [items]) if (idiom := _TO_LIST.get(formulas.dtype_of(items).kind)) else None
        case Static(function), [a, _] if (function is min or function is max) and lists.is_tuple(site.open(a)):
            return keep_smaller if function is min else keep_larger, args
        case Compound(_, (Capture(path) as rng, Static(name))), [items] if (
            name in _DRAWS and site.type_at(path) == RANDOM
        ):
            site.require(sequences.length(site, sequences.opened(site, items)) > 0, name == "choice")
            return _DRAWS[name], [rng, items]
    return None


def _require_orderly(site: Site, items: Item) -> None:
    """Bail out unless there are a few real numbers. Where a NaN ends up depends on how they are sorted."""
    numbers = coerced(site, items)
    if len(shape := formulas.shape_of(numbers)) > 1 or formulas.dtype_of(numbers).kind == "c":
        raise NotCompiled("it sorts something other than real numbers")
    site.require(site.code.word(shape[0]) <= MAX_SORTED)
    site.require(~reductions.reduce(site, np.logical_or, array(ufunc_of(site, np.isnan, numbers))).value)


def _is_true_list(site: Site, item: Item) -> bool:
    return lists.is_list(site, item) and not lists.is_long_tuple(site, item)


def find(site: Site, function: object, args: Sequence[Item]) -> tuple[Callable[..., Any], Sequence[Item]] | None:
    """The idiom for an operation with no keywords, and its arguments."""
    if function in (keep_larger, keep_smaller) and any(lists.is_tuple(site.open(each)) for each in args):
        return function, args
    if function not in (operator.call, operator.contains, operator.getitem, operator.mul, operator.add, operator.iadd):
        return None
    if function is operator.call and (found := _of_library(site, site.open(args[0]), args[1:])):
        return found
    first, *rest = args = list(map(site.open, args))
    are_lists = [_is_true_list(site, each) for each in args]
    match first, rest:
        case Static(builtin), [items] if function is operator.call and any(builtin is each for each in BUILTINS):
            is_unrolled = builtin in (sum, min, max) and lists.numbers_of(site, items)
            return None if is_unrolled else (BUILTINS[builtin], rest)
        case Compound(maker, (owner, Static(name))), _ if function is operator.call and maker is getattr:
            return (METHODS[name], [owner, *rest]) if name in METHODS and lists.is_list(site, owner) else None
        case Compound(maker, ends), [Number(value)] if function is operator.contains and maker is range:
            return (_in_range, [*ends, *rest]) if value.dtype.kind in "iu" else (_contains, args)
        case _, [wanted] if function is operator.contains and strings.is_string(first):
            if not strings.is_string(wanted) or strings.contains(site, first, wanted):
                return None
            return _contains if type(wanted) is Compound and wanted.maker is chr else _in_string, args
        case _, [wanted] if function is operator.contains and not formulas.is_array(first):
            if not lists.is_list(site, first) and containers.find_whole(site, first):
                return None
            if type(wanted) is Capture and site.ask(wanted.path, "equals", wanted.path):
                return _contains, args
            site.require(type(wanted) is not Number or wanted.value == wanted.value)  # NaN is found by identity
            return (
                (_contains, args)
                if type(wanted) in (Number, Static) or strings.is_varying(wanted) or lists.is_tuple(wanted)
                else None
            )
        case _, [Compound(maker)] if function is operator.getitem and maker is slice and are_lists[0]:
            return None if members.list_of(site, args[0], may_begin=True) else (_slice, args)
        case (Number(_, True), [_]) | (_, [Number(_, True)]) if function is operator.mul and any(are_lists):
            return _repeat if are_lists[0] else _repeat_reflected, args
        case _, [more] if function is operator.iadd and are_lists[0] and (are_lists[1] or lists.is_tuple(more)):
            return _add_in_place, args
    return (_concatenate, args) if function is operator.add and all(are_lists) else None

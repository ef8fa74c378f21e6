"""What Python's builtins do to sequences, written as the loops that they are. They are inlined like any helper."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from fuseops.loops.emit import formulas, lists, strings
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import Compound, Item, Number, Static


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


BUILTINS: dict[object, Callable[..., Any]] = {sum: _sum, min: _min, max: _max, any: _any, all: _all, list: _list}
METHODS: dict[str, Callable[..., Any]] = {"copy": _list, "extend": _extend}
"""Those of a list."""


def find(site: Site, function: object, args: Sequence[Item]) -> tuple[Callable[..., Any], Sequence[Item]] | None:
    """The idiom for an operation with no keywords, and its arguments."""
    if function not in (operator.call, operator.contains, operator.getitem, operator.mul, operator.add, operator.iadd):
        return None
    first, *rest = args = list(map(site.open, args))
    are_lists = [lists.is_list(site, each) and not lists.is_long_tuple(site, each) for each in args]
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
            site.require(type(wanted) is not Number or wanted.value == wanted.value)  # NaN is found by identity
            return (_contains, args) if type(wanted) in (Number, Static) or strings.is_varying(wanted) else None
        case _, [Compound(maker)] if function is operator.getitem and maker is slice and are_lists[0]:
            return _slice, args
        case (Number(_, True), [_]) | (_, [Number(_, True)]) if function is operator.mul and any(are_lists):
            return _repeat if are_lists[0] else _repeat_reflected, args
        case _, [more] if function is operator.iadd and are_lists[0] and (are_lists[1] or lists.is_tuple(more)):
            return _add_in_place, args
    return (_concatenate, args) if function is operator.add and all(are_lists) else None

"""Finds the type of what a library's function gives, by trying it on made-up operands."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuseops import faults
from fuseops.loops.emit.lessons import NUMBER_TAGS
from fuseops.loops.emit.python.objects import Group, Held, Part
from fuseops.loops.emit.values import SHORT, Compound, NotCompiled, Number, Static, View
from fuseops.scalar.value import DType

_EXTENTS, _INTEGERS = (7, 9), (1, 2)
"""Those of the two trials. What is the same in both results is part of the type."""

_OTHER_EXTENTS = (28, 29), (3, 3), (5, 5), (2, 2)
"""A filter needs a long signal, and a banded matrix has a row for each diagonal."""


class Result(NamedTuple):
    kind: type
    dtype: DType
    shape: tuple[int | None, ...]
    is_transposed: bool = False
    """Whether it is a matrix in Fortran's order."""


class _Sample(NamedTuple):
    """What a trial has for the extents and the numbers that are not known."""

    extent: int
    integer: int
    are_chances: bool
    """Whether the floats of a vector add up to 1."""


def _samples(known: Sequence[int]) -> Iterator[tuple[_Sample, ...]]:
    equal = [(each, each) for each in dict.fromkeys(known)]  # some may have to equal those that are known
    for are_chances, extents in itertools.product((False, True), (_EXTENTS, *equal, *_OTHER_EXTENTS)):
        for integers in (_INTEGERS, extents):
            yield tuple(_Sample(*each, are_chances) for each in zip(extents, integers, strict=True))


def _fits(value: Any, result: Result) -> bool:
    kind, dtype, shape, is_transposed = result
    is_same_kind = type(value) is kind
    if not (is_same_kind and shape):
        return is_same_kind and (kind is not int or -(1 << 63) <= value < 1 << 63)
    is_laid_out = value.ndim == 1 or (value.T if is_transposed else value).flags.c_contiguous
    if value.dtype != dtype or not (is_laid_out and value.flags.writeable) or value.ndim != len(shape):
        return False
    return not any(shape) or all(x in (None, y) for x, y in zip(shape, value.shape, strict=True))


def type_of(compute: Callable[..., Any], arguments: list[Part]) -> tuple[Any, list[Result]]:
    """The class of the tuple that a call gives, if it gives one, and the type of each result."""
    known = [x for view in _arrays(arguments) for x in view.shape if isinstance(x, int) and x > 1]
    for samples in _samples(known):
        with faults.suppress(Exception), np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            first, second = (_made_up(Group(compute, arguments), sample) for sample in samples)
            break
    else:
        raise NotCompiled("it refuses operands like these")
    maker, results = type(first) if isinstance(first, tuple) else None, []
    for a, b in zip(first, second, strict=False) if maker else [(first, second)]:
        shape = np.shape(a) if type(a) is np.ndarray else ()
        own = [
            x if x == y and (x == 1 or (axis == len(shape) and x in SHORT and x in known)) else None
            for axis, x, y in zip(range(1, 99), shape, np.shape(b), strict=False)
        ]
        results.append(result := Result(type(a), np.asarray(a).dtype, tuple(own), len(shape) == 2 and a.flags.fnc))
        if not (_fits(a, result) and _fits(b, result) and (result.dtype.type if shape else type(a)) in NUMBER_TAGS):
            raise NotCompiled("that gives a view, or something that is no number, matrix or array in C order")
    return maker, results


def _made_up(argument: Part, sample: _Sample) -> Any:
    """An operand that most functions take: positive, distinct, valid as indices, and positive definite if square."""
    extent, integer, are_chances = sample
    match argument:
        case Held(_, stand_in):
            return stand_in()
        case Static(value):
            return value
        case Group(maker, parts):
            return maker(*(_made_up(part, sample) for part in parts))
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
    elif are_chances and dtype.kind == "f":
        array /= array.sum(-1, keepdims=True)
    array = array.astype(dtype, "C" if argument.is_ordered else "F")
    array.flags.writeable = False
    return array


def _arrays(arguments: Sequence[Part]) -> Iterator[View]:
    for each in arguments:
        yield from _arrays(each.parts) if type(each) is Group else [each] if type(each) is View else ()

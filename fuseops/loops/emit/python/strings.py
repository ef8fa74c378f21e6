"""ASCII strings as sequences. A string from outside is compiled in as an option, until a loop looks inside it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NamedTuple

from fuseops.cpu.runtime import capi
from fuseops.loops.emit.arrays import views
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import INT, Compound, Item, NotCompiled, Number, Static, substring
from fuseops.scalar.flow import Variable
from fuseops.scalar.value import Value

_EQUALITIES = operator.eq, operator.ne
COMPARISONS = (*_EQUALITIES, operator.lt, operator.le, operator.gt, operator.ge)


class _Text(NamedTuple):
    """The parts of a `substring`."""

    owner: Item
    start: Number
    length: Number
    address: Number


def is_string(item: Item) -> bool:
    return is_varying(item) or (type(item) is Static and type(item.value) is str)


def is_varying(item: Item) -> bool:
    """Whether this is a string whose characters are known only at run time."""
    return type(item) is Compound and item.maker in (substring, chr)


def _text(site: Site, item: Item) -> _Text:
    """For a string that is not held as one character."""
    if site.outer:
        raise NotCompiled("it looks inside a string in a nest")
    if type(item) is Static:
        if not item.value.isascii():
            raise NotCompiled("it looks inside a string that is not ASCII")
        if not (varying := site.let_vary(item)):
            with site.code.builder.goto_block(site.prologue):
                varying = site.load_text(item, site.code.word(capi.address_of(item.value)))
        item = varying
    assert type(item) is Compound
    return _Text._make(item.parts)


def _code_point(site: Site, item: Item) -> Value | None:
    """That of a string which is known to be one character."""
    if type(item) is Static and len(item.value) == 1 and not site.let_vary(item):
        return site.code.word(ord(item.value))
    return item.parts[0].value if type(item) is Compound and item.maker is chr else None  # type: ignore[union-attr]


def length(site: Site, item: Item) -> Value:
    return site.code.word(1) if _code_point(site, item) is not None else _text(site, item).length.value


def _at(site: Site, item: Item, index: Value) -> Value:
    if (only := _code_point(site, item)) is not None:
        return only
    text = _text(site, item)
    return site.code.load(text.address.value, text.start.value + index, "u1").astype(INT)


def item_at(site: Site, item: Item, index: Value) -> Compound:
    """The character at a position that is in bounds."""
    return Compound(chr, (site.integer(_at(site, item, index)),))


def get_item(site: Site, item: Item, key: Item) -> Compound:
    if type(key) is not Compound or key.maker is not slice:
        return item_at(site, item, views.position(site, views.index_of(site, key), length(site, item)))
    first, count, step = views.slice_of(site, key, length(site, item))
    if not views.is_one(step) or _code_point(site, item) is not None:
        raise NotCompiled("it slices a character, or a string with a step")
    text = _text(site, item)
    return Compound(
        substring, tuple(text._replace(start=site.integer(text.start.value + first), length=site.integer(count)))
    )


def compare(site: Site, function: Callable[..., object], a: Item, b: Item) -> Number:
    """The first characters that differ decide, or else the lengths."""
    if not (is_string(a) and is_string(b)):
        if function not in _EQUALITIES or Static(None) not in [x for x in (a, b) if type(x) is Static]:
            raise NotCompiled("it compares a string with something else")
        return Number(site.truth(function is operator.ne), True)
    code, points = site.code, [_code_point(site, each) for each in (a, b)]
    if all(each is not None for each in points):
        return Number(function(*points), True)  # type: ignore[arg-type]
    first, second = length(site, a), length(site, b)
    index, gap = code.variable(0), Variable(first - second if function in _EQUALITIES else code.word(0))
    with code.repeat(lambda: (gap.value == 0) & (index.value < first) & (index.value < second)):
        gap.value = _at(site, a, index.value) - _at(site, b, index.value)
        index.value += 1
    site.poll(index.value)
    return Number(function((gap.value == 0).choose(first - second, gap.value), 0), True)  # type: ignore[arg-type]


def contains(site: Site, item: Item, wanted: Item) -> Number | None:
    """`in`, with no loop and no branch, for a character and a constant string."""
    if type(item) is not Static or type(wanted) is not Compound or wanted.maker is not chr or site.let_vary(item):
        return None
    found, point = site.truth(False), _at(site, wanted, site.code.word(0))
    for each in sorted({*item.value}):
        found |= point == ord(each)
    return Number(found, True)


def _ord(site: Site, item: Item, /) -> Number:
    if not is_string(item):
        raise NotCompiled("it calls ord on something that is no string")
    site.require(length(site, item) == 1)
    return site.integer(_at(site, item, site.code.word(0)))


def _chr(site: Site, item: Item, /) -> Compound:
    site.require((point := views.index_of(site, item)).view("u8") < 0x110000)
    return Compound(chr, (site.integer(point),))


FUNCTIONS: dict[object, Callable[..., Item]] = {ord: _ord, chr: _chr}

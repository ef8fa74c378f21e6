"""A code object as a graph of operations, and the test that two code objects do the same."""

from __future__ import annotations

import dis
import inspect
import re
import sys
import types
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from fuseops.proxies.bytecode import is_common_literal


class Op(NamedTuple):
    """An instruction. A BRANCH goes to its first successor if a value is true, and a FOR_ITER if there is an item."""

    name: str
    argument: Any
    place: dis.Positions | None = None
    successors: tuple[int, ...] = ()
    handler: tuple[int, ...] = ()
    """Where an exception goes, if it stays in the function."""


_SKIPPED = "NOP RESUME EXTENDED_ARG PRECALL PUSH_NULL TO_BOOL NOT_TAKEN MAKE_CELL COPY_FREE_VARS END_FOR KW_NAMES"
_JUMPS = ("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT")
_ENDS = ("RETURN_VALUE", "RAISE_VARARGS", "RERAISE")
_SYNONYMS = {
    **dict.fromkeys(("LOAD_FAST_CHECK", "LOAD_FAST_BORROW", "LOAD_CLOSURE"), "LOAD_FAST"),
    **{"LOAD_METHOD": "LOAD_ATTR", "LOAD_SMALL_INT": "LOAD_CONST", "POP_ITER": "POP_TOP"},
    **{"INTRINSIC_UNARY_POSITIVE": "UNARY_POSITIVE", "INTRINSIC_LIST_TO_TUPLE": "LIST_TO_TUPLE"},
}
_NOT = Op("UNARY_NOT", None)
_KIND = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE


def _spelled_out(instruction: dis.Instruction, keywords: object) -> list[Op]:
    """The operations of an instruction. Their successors are offsets, and -1 stands for the next operation."""
    name, value = instruction.opname, instruction.argval
    if name in _SKIPPED.split() or name in _JUMPS:
        return [Op("NOP", None, None, (value if name in _JUMPS else -1,))]
    if match := re.fullmatch(r"(?:POP_)?JUMP(?:_FORWARD|_BACKWARD)?_IF_(TRUE|FALSE|NONE|NOT_NONE)(_OR_POP)?", name):
        branch = Op("BRANCH", None, None, (value, -1) if match[1] in ("TRUE", "NONE") else (-1, value))
        if match[2]:
            return [Op("COPY", 1), branch, Op("POP_TOP", None)]
        return [Op("LOAD_CONST", None), Op("IS_OP", 0), branch] if "NONE" in match[1] else [branch]
    if match := re.fullmatch(r"(\w+_FAST)(?:_BORROW)?_(\w+_FAST)(?:_BORROW)?", name):
        return [Op(match[1], value[0]), Op(match[2], value[1])]
    match name:
        case "FOR_ITER":
            return [Op(name, None, None, (-1, value))]
        case "LOAD_CONST":
            return _loads(value)
        case "RETURN_CONST":
            return [Op("LOAD_CONST", value), Op("RETURN_VALUE", None)]
        case "BINARY_SLICE" | "STORE_SLICE":
            return [Op("BUILD_SLICE", 2), Op(name.replace("SLICE", "SUBSCR"), None)]
        case "BINARY_OP":
            return [Op("BINARY_SUBSCR", None) if instruction.argrepr == "[]" else Op(name, instruction.argrepr)]
        case "IS_OP" | "CONTAINS_OP" if value:
            return [Op(name, 0), _NOT]
        case "CALL" if keywords:
            return [Op("LOAD_CONST", keywords), Op("CALL_KW", value)]
        case "CALL_INTRINSIC_1":
            return [Op(_SYNONYMS.get(instruction.argrepr, name), value)]
        case "FORMAT_VALUE" | "CONVERT_VALUE":
            return [Op(name, instruction.arg)]
        case "LOAD_COMMON_CONSTANT" if instruction.argrepr == "AssertionError":
            return [Op("LOAD_ASSERTION_ERROR", None)]
        case "LOAD_COMMON_CONSTANT" if is_common_literal(instruction):
            return [Op("LOAD_CONST", value)]
    return [Op(_SYNONYMS.get(name, name), value)]


def _loads(value: object) -> list[Op]:
    """From Python 3.14 `1:6` is a constant, though `1:1 + 5` is not. So slices are spelled out."""
    parts: tuple[object, ...]
    if isinstance(value, slice):
        name, parts = "BUILD_SLICE", (value.start, value.stop, value.step)[: 2 if value.step is None else 3]
    elif isinstance(value, tuple) and slice in map(type, value):
        name, parts = "BUILD_TUPLE", value
    else:
        return [Op("LOAD_CONST", value)]
    return [*(op for part in parts for op in _loads(part)), Op(name, len(parts))]


def graph(code: types.CodeType) -> list[Op]:
    """The operations, of which the first is the entry. No successor is a jump."""
    ops, starts, keywords, previous = [Op("ENTRY", None, None, (-1,))], {}, None, ""
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    for each in dis.get_instructions(code):
        starts[each.offset] = len(ops)
        handler = tuple(entry.target for entry in entries if entry.start <= each.offset < entry.end)
        ends_loop = previous == "END_FOR" and sys.version_info >= (3, 13)  # its POP_TOP is skipped at run time too
        for op in [Op("NOP", None)] if ends_loop else _spelled_out(each, keywords):
            successors = op.successors or (() if op.name in _ENDS else (-1,))
            ops.append(op._replace(place=each.positions, successors=successors, handler=handler))
        previous = each.opname
        keywords = code.co_consts[each.arg or 0] if previous == "KW_NAMES" else None if previous == "CALL" else keywords

    def resolved(index: int, offsets: Iterable[int]) -> tuple[int, ...]:
        found = []
        for offset in offsets:
            position, seen = starts.get(offset, index + 1), set()
            while ops[position].name == "NOP" and position not in seen:
                seen.add(position)
                position = starts.get(ops[position].successors[0], position + 1)
            found.append(position)
        return tuple(found)

    ops = [x._replace(successors=resolved(i, x.successors), handler=resolved(i, x.handler)) for i, x in enumerate(ops)]
    for index, op in reversed(list(enumerate(ops))):
        if op.name == _NOT.name and (branch := ops[op.successors[0]]).name == "BRANCH":
            ops[index] = branch._replace(successors=branch.successors[::-1])
    return ops


def is_equivalent(first: types.CodeType, second: types.CodeType) -> bool:
    """Whether two functions take the same arguments, and do the same operations in the same order on any values."""

    def interface(code: types.CodeType) -> object:
        counts = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount
        return counts, inspect.getargs(code), code.co_flags & _KIND, code.co_freevars

    return interface(first) == interface(second) and _are_bisimilar(graph(first), 0, graph(second), 0)


def _are_bisimilar(ours: Sequence[Op], start: int, theirs: Sequence[Op], other_start: int) -> bool:
    waiting, seen = [(start, other_start)], set()
    while waiting:
        if (pair := waiting.pop()) not in seen:
            seen.add(pair)
            a, b = ours[pair[0]], theirs[pair[1]]
            if a.name != b.name or len(a.handler) != len(b.handler) or not _is_same(a.argument, b.argument):
                return False
            waiting += zip((*a.successors, *a.handler), (*b.successors, *b.handler), strict=True)
    return True


def _is_same(a: object, b: object) -> bool:
    if isinstance(a, types.CodeType) and isinstance(b, types.CodeType):
        return a.co_name == b.co_name and is_equivalent(a, b)
    return a == b if isinstance(a, frozenset) else repr(a) == repr(b)  # which tells 0 from 0.0 and from -0.0


def reachable(ops: Sequence[Op], starts: Iterable[int], stops: Collection[int | None] = ()) -> set[int]:
    """It includes the stops that it meets, and goes no further."""
    waiting, seen = list(starts), set()
    while waiting:
        if (index := waiting.pop()) not in seen:
            seen.add(index)
            waiting += () if index in stops else ops[index].successors
    return seen


def without_copies(ops: Sequence[Op]) -> list[Op]:
    """The graph with one of each piece of code that the compiler repeats: the test of a `while`, or a short ending."""
    alike: dict[object, list[int]] = {}
    for index, op in enumerate(ops):
        if op.name not in ("NOP", "BRANCH", "POP_TOP"):
            alike.setdefault((op.name, op.place), []).append(index)
    kept: dict[int, int] = {}
    for group in (each for each in alike.values() if len(each) > 1):
        for index in group:
            copies = [other for other in group if other == index or _are_bisimilar(ops, index, ops, other)]
            kept[index] = copies[0 if copies[-1] in reachable(ops, ops[copies[-1]].successors) else -1]
    return [op._replace(successors=tuple(kept.get(each, each) for each in op.successors)) for op in ops]

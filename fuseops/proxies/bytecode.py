"""What a code object does that the builder has to know beforehand, or cannot see from a proxy."""

from __future__ import annotations

import dis
import functools
import inspect
import os
import sys
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fuseops import faults

_PACKAGES = (faults.PACKAGE, os.path.dirname(np.__file__) + os.sep)
_FRAME_READERS = frozenset({"globals", "locals", "vars", "dir", "eval", "exec", "breakpoint"})
_FORMULA_LIBRARIES = ("numexpr", "patsy", "formulaic", "statsmodels.formula")
_UNCOPYABLE = {
    "DELETE_GLOBAL": "deletes a global",
    "LOAD_BUILD_CLASS": "defines a class",
    "MATCH_CLASS": "matches a class pattern",
    "MATCH_MAPPING": "matches a mapping pattern",
    "MATCH_SEQUENCE": "matches a sequence pattern",
}
_LOADS = ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD")
_SUBSCRIPTS = ("BINARY_SUBSCR", "STORE_SUBSCR", "BINARY_SLICE", "STORE_SLICE")
_CALLS = ("PRECALL", "CALL", "CALL_KW", "CALL_FUNCTION_EX")


class Facts(NamedTuple):
    """What a function's bytecode tells the tracer. The first five fields cover the functions that it defines, too."""

    uncopyable: str | None  # what it does that would go wrong in a copy
    stored: frozenset[str]  # the free variables that it assigns, and "" if it assigns a global
    compares_identity: bool
    literals: tuple[Any, ...]
    names: frozenset[str]  # of the globals and attributes that it uses
    callees: frozenset[int]  # the offsets of loads whose value is called and nothing else
    attributes: dict[int, str]  # the attribute that is next read from what the load at each offset gives
    operators: dict[int, str]  # the binary operator at each offset that has one, or `[]`
    has_loop: bool


def is_common_literal(instruction: dis.Instruction) -> bool:
    """From Python 3.15, None, -1 and a few others are loaded by number. Their `argval` is the value."""
    is_common = instruction.opname == "LOAD_COMMON_CONSTANT" and sys.version_info >= (3, 15)
    return is_common and not callable(instruction.argval)


@functools.lru_cache(maxsize=1024)
def scan(code: types.CodeType) -> Facts:
    """The facts about a code object, from one pass over its instructions."""
    uncopyable, stored, identity, previous = None, set(), False, None
    callees, attributes, operators, last = set(), {}, {}, 0
    literals: list[Any] = []
    has_loop = False
    names = set(code.co_names)
    latest: dict[tuple[int | None, int | None], dis.Instruction] = {}
    for instruction in dis.get_instructions(code):
        name, argument, where = instruction.opname, instruction.argval, instruction.positions
        if name in _UNCOPYABLE:
            uncopyable = _UNCOPYABLE[name]
        elif name == "LOAD_GLOBAL" and argument in _FRAME_READERS:
            uncopyable = f"uses {argument}()"
        elif name in ("STORE_GLOBAL", "STORE_DEREF", "DELETE_DEREF"):
            stored.add("" if name == "STORE_GLOBAL" else argument)
        elif name == "LOAD_SMALL_INT" or is_common_literal(instruction):  # these are not among the constants
            literals.append(argument)
        elif name == "BINARY_OP":
            operators[instruction.offset] = instruction.argrepr
        elif name in _SUBSCRIPTS:
            operators[instruction.offset] = "[]"
        has_loop |= "JUMP_BACKWARD" in name
        identity |= name == "IS_OP" and previous not in ("LOAD_CONST", "LOAD_COMMON_CONSTANT")
        if name in ("LOAD_ATTR", "LOAD_METHOD") and previous in _LOADS:
            attributes[last] = argument
        previous, last = name, instruction.offset
        # A call starts in the source where its callee does. That holds in every version, unlike the instructions.
        if where and where.col_offset is not None and name not in ("PUSH_NULL", "KW_NAMES", "EXTENDED_ARG"):
            before = latest.get((where.lineno, where.col_offset))
            if name in _CALLS and before and before.opname in _LOADS:
                callees.add(before.offset)
            if not (before and name == "LOAD_CONST"):  # the names of a call's keywords, from Python 3.13 on
                latest[where.lineno, where.col_offset] = instruction
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner = scan(constant)
            uncopyable, identity = uncopyable or inner.uncopyable, identity or inner.compares_identity
            stored |= inner.stored
            has_loop |= inner.has_loop and (constant.co_name[0] != "<" or "range" in code.co_names)
            literals += inner.literals
            names |= inner.names
        else:
            literals += constant if isinstance(constant, tuple) else [constant]
    own = frozenset(stored & {"", *code.co_freevars})
    nested = uncopyable, own, identity, tuple(literals), frozenset(names)
    return Facts(*nested, frozenset(callees), attributes, operators, has_loop)


def why_uncopyable(function: types.FunctionType) -> str | None:
    """What a function does that would go wrong in a copy. Some libraries look a formula's names up in their caller."""
    facts, empty = scan(function.__code__), types.CellType()
    cells = [cell.cell_contents for cell in function.__closure__ or () if not cell == empty]  # noqa: SIM201
    used = [*(dict.get(function.__globals__, name) for name in facts.names), *cells]
    modules = {*facts.names, *(x.__name__ if inspect.ismodule(x) else x.__module__ for x in used if _is_code(x))}
    reads_frame = any(str(name).startswith(_FORMULA_LIBRARIES) for name in modules)
    if "pandas" in sys.modules and not reads_frame:
        is_query = "query" in facts.names and any(type(x) is str and "@" in x for x in facts.literals)
        reads_frame = is_query or "eval" in facts.names
    return facts.uncopyable or ("gives a formula to a library that looks at its variables" if reads_frame else None)


def _is_code(value: object) -> bool:
    return type(value) in (types.ModuleType, types.FunctionType)


def loads_callee(frame: types.FrameType) -> bool:
    """Whether the value that a frame is loading will be called, and used for nothing else."""
    return frame.f_lasti in scan(frame.f_code).callees


def is_in_loop(frame: types.FrameType) -> bool:
    """Whether a frame may come back to the instruction that it is at."""
    return any(frame.f_lasti in offsets for offsets in _loops(frame.f_code))


@functools.lru_cache(maxsize=1024)
def _loops(code: types.CodeType) -> list[range]:
    return [range(x.argval, x.offset) for x in dis.get_instructions(code) if "JUMP_BACKWARD" in x.opname]


def attribute_after(frame: types.FrameType) -> str:
    """The attribute that a frame will read from the value that it is loading, or ""."""
    return scan(frame.f_code).attributes.get(frame.f_lasti, "")


def operator_at(frame: types.FrameType) -> str:
    """The binary operator that a frame is applying, such as `+=`, or ""."""
    return scan(frame.f_code).operators.get(frame.f_lasti, "")


def is_updating(frame: types.FrameType) -> bool:
    """Whether a frame is reading the item that it will update, as in `x[i] += y`. That first copies `x` and `i`."""
    return frame.f_code.co_code[frame.f_lasti - 4 : frame.f_lasti] == bytes([dis.opmap["COPY"], 2] * 2)


def user_frame() -> types.FrameType:
    """The innermost frame that is not running the code of fuseops or of NumPy."""
    frame = inspect.currentframe()
    assert frame
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGES):
        frame = frame.f_back
    return frame


def _apply(function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    return function(*args, **kwargs)


def is_calling_from(code: types.CodeType) -> bool:
    return code.co_qualname == _apply.__qualname__ and code.co_code == _apply.__code__.co_code


@functools.lru_cache(maxsize=1024)
def calling_from(filename: str, name: str, line: int) -> types.CodeType:
    """The code of a function of `(function, args, kwargs)`, which makes that call as if from a line of the user's."""
    return _apply.__code__.replace(co_filename=filename, co_name=name, co_firstlineno=max(0, line - 1))

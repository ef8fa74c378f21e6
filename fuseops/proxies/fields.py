"""Finds the fields of the f-strings and `format` calls whose text goes straight into a call, and nowhere else."""

from __future__ import annotations

import dis
import functools
import string
import types

from fuseops.proxies import bytecode

_SKIPPED = ("PRECALL", "KW_NAMES", "EXTENDED_ARG", "NOP")
_PUSHING = ("LOAD_FAST", "LOAD_CONST", "LOAD_GLOBAL", "LOAD_DEREF", "LOAD_SMALL_INT", "PUSH_NULL")
_REPLACING = ("BINARY_", "UNARY_", "BUILD_", "CALL", "COMPARE_OP", "FORMAT_", "CONVERT_VALUE")
"""How the names begin of the instructions that pop nothing, and of those that push one value."""


@functools.lru_cache(maxsize=1024)
def fields_of_call(code: types.CodeType, callee: int) -> frozenset[int]:
    """The offsets that format a field of an argument, for the call whose callee is loaded at an offset.

    It follows the stack from there to the call, and finds none if it meets an instruction that it does not know.
    """
    stack: list[frozenset[int]] = []
    templates: set[int] = set()
    """The heights at which the stack has the `format` method of a literal."""
    literal, start = None, 0
    for step in dis.get_instructions(code) if callee in bytecode.scan(code).callees else ():
        name = step.opname
        start = step.offset if name == "PRECALL" else start  # Python 3.11 may make a call from there
        if step.offset <= callee or name in _SKIPPED:
            continue
        if name in ("LOAD_ATTR", "LOAD_METHOD") and step.argval == "format" and _is_flat(literal):
            templates.add(len(stack) - 1)
        literal = step.argval if name == "LOAD_CONST" else None
        change = -1 - step.argval if name == "CALL" else dis.stack_effect(step.opcode, step.arg)
        if name in ("LOAD_ATTR", "LOAD_METHOD") or name.startswith(_PUSHING):
            popped = int(not name.startswith(_PUSHING))
        elif name.startswith(_REPLACING):
            popped = 1 - change
        else:
            break
        if popped > len(stack):
            return frozenset().union(*stack) if name in ("CALL", "CALL_KW") else frozenset()
        taken = [stack.pop() for _ in range(popped)]
        flowing = frozenset().union(*taken) if name == "BUILD_STRING" else frozenset()
        if name.startswith("FORMAT_") or (name in ("CALL", "CALL_KW") and len(stack) in templates):
            flowing = frozenset([step.offset, start] if start and name == "CALL" else [step.offset])
            templates.discard(len(stack))
        stack += [flowing] * (popped + change)
    return frozenset()


def _is_flat(template: object) -> bool:
    """Whether this is a string for `format` in which no field gives another's width or precision."""
    try:
        return type(template) is str and not any(
            "{" in (spec or "") for _, _, spec, _ in string.Formatter().parse(template)
        )
    except ValueError:
        return False

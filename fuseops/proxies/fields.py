"""Finds the fields of the f-strings that go straight into a call, so that nothing else can see their text."""

from __future__ import annotations

import dis
import functools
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
    for step in dis.get_instructions(code) if callee in bytecode.scan(code).callees else ():
        name = step.opname
        if step.offset <= callee or name in _SKIPPED:
            continue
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
        stack += [frozenset([step.offset]) if name.startswith("FORMAT_") else flowing] * (popped + change)
    return frozenset()

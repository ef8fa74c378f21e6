"""The instructions of a function that a loop calls."""

from __future__ import annotations

import ast
import functools
import inspect
import operator
import types
from collections.abc import Sequence
from typing import NamedTuple

from fuseops.loops.emit import operations
from fuseops.loops.emit.outside import METHOD, FunctionType
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import Capture, Item, NotCompiled
from fuseops.loops.front.instructions import Apply, Routine
from fuseops.loops.front.lowering import lower_function
from fuseops.loops.front.source import definition_of

_NOT_INLINED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE


class Call(NamedTuple):
    routine: Routine
    registers: dict[str, Item]


def call_of(site: Site, instruction: Apply, args: Sequence[Item], under_way: Sequence[Routine]) -> Call | None:
    """How the helper that an instruction calls begins, or None if it calls none."""
    if instruction.function is not operator.call or type(callee := args[0]) is not Capture:
        return None
    args = args[1:]
    if site.type_at(callee.path) == METHOD:
        callee, receiver = (site.capture(callee.path, "attribute", name) for name in ("__func__", "__self__"))
        args = [receiver, *args]
    if not isinstance(kind := site.type_at(callee.path), FunctionType):
        return None
    code, keywords = kind.code, instruction.keywords
    if (routine := lower_helper(code, code.co_filename)) in under_way:
        raise NotCompiled(f"{code.co_name} calls itself")
    count = len(args) - len(keywords)
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    named = parameters[max(count, code.co_posonlyargcount) :]
    if count > code.co_argcount or not set(keywords) <= set(named):
        raise NotCompiled(f"it calls {code.co_name} with the wrong arguments")
    names = (*parameters[:count], *keywords)
    registers = {name: operations.bound(site, arg) for name, arg in zip(names, args, strict=True)}
    registers |= {name: site.capture(callee.path, "default", name) for name in parameters if name not in names}
    for name in sorted(routine.live[0] - {*code.co_varnames, *code.co_cellvars}):
        registers[name] = site.capture(callee.path, "free", name)
    return Call(routine, registers)


@functools.lru_cache(maxsize=256)
def lower_helper(code: types.CodeType, filename: str) -> Routine:
    """The file's name is part of the key, since equal code objects may come from different files."""
    if code.co_flags & _NOT_INLINED:
        raise NotCompiled(f"it calls {code.co_name}, which is a generator or takes any number of arguments")
    if (definition := definition_of(code)) is None:
        raise NotCompiled(f"it calls {code.co_name}, whose source is missing or has changed")
    if any(isinstance(part, ast.comprehension) for part in ast.walk(definition.node)):  # its variables pass for locals
        raise NotCompiled(f"it calls {code.co_name}, which has a comprehension")
    return lower_function(definition)

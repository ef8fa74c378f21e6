"""The instructions of a function that a loop calls."""

from __future__ import annotations

import ast
import functools
import inspect
import types

from fuseops.loops.emit.values import NotCompiled
from fuseops.loops.front.instructions import Routine
from fuseops.loops.front.lowering import lower_function
from fuseops.loops.front.source import definition_of

_NOT_INLINED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR | inspect.CO_COROUTINE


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

"""Finds the syntax tree of a function. The text counts only if it compiles to the very code that is running."""

from __future__ import annotations
import __future__

import ast
import functools
import linecache
import types
import warnings
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

FunctionNode: TypeAlias = ast.FunctionDef | ast.Lambda


class Definition(NamedTuple):
    """A function's syntax tree, and a module with just enough around it to compile it as it was compiled."""

    code: types.CodeType
    node: FunctionNode
    module: ast.Module

    def compiled(self, module: ast.Module) -> types.CodeType | None:
        """The function's code in a module that is like this one."""
        code = self.code
        with warnings.catch_warnings(action="ignore"):  # the user has seen them already
            outer = compile(module, code.co_filename, "exec", code.co_flags & _ANNOTATIONS, dont_inherit=True)
        place = code.co_qualname, code.co_firstlineno
        return next((each for each in _nested(outer) if (each.co_qualname, each.co_firstlineno) == place), None)


_ANNOTATIONS = __future__.annotations.compiler_flag


def definition_of(code: types.CodeType) -> Definition | None:
    """None if there is no source, or if it has changed since the function was made."""
    return _definition_in(code, code.co_filename)


@functools.lru_cache(maxsize=1024)
def _definition_in(code: types.CodeType, filename: str) -> Definition | None:
    """Equal code objects may come from different files."""
    linecache.checkcache(filename)
    statements = _parsed("".join(linecache.getlines(filename)))
    line = code.co_firstlineno
    holder = next((each for each in statements if _first_line(each) <= line <= (each.end_lineno or 0)), None)
    if holder is None:
        return None
    nodes = [each for each in ast.walk(holder) if isinstance(each, FunctionNode) and _first_line(each) == line]
    nodes = [each for each in nodes if getattr(each, "name", "<lambda>") == code.co_name]
    if len(nodes) != 1:
        return None
    # A method call on an imported name compiles differently, unless a notebook compiles each statement on its own.
    imports = [each for each in statements if each is not holder and _imports(each)]
    for context in (imports, []):
        definition = Definition(code, nodes[0], ast.Module([*context, holder], []))
        try:
            if definition.compiled(definition.module) == code:
                return definition
        except SyntaxError:  # such as a notebook's `await` outside a function
            continue
    return None


@functools.lru_cache(maxsize=8)
def _parsed(text: str) -> list[ast.stmt]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text).body
    except (SyntaxError, ValueError):
        return []


def _first_line(node: ast.stmt | ast.expr) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def _imports(statement: ast.stmt) -> bool:
    """Whether a statement of a module imports a name into it."""
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return False
    return any(isinstance(each, ast.Import | ast.ImportFrom) for each in ast.walk(statement))


def _nested(code: types.CodeType) -> Iterator[types.CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from _nested(constant)

"""Finds the syntax tree of a function. One counts only if it compiles to what the running code does."""

from __future__ import annotations
import __future__

import ast
import functools
import linecache
import types
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

from fuseops.loops.front.decompiler import flow, statements
from fuseops.loops.front.decompiler.operands import Unreadable
from fuseops.loops.front.variables import Names, assigned

FunctionNode: TypeAlias = ast.FunctionDef | ast.Lambda


class Definition(NamedTuple):
    """A function's syntax tree, and a module with just enough around it to compile it as it was compiled."""

    code: types.CodeType
    node: FunctionNode
    module: ast.Module

    @property
    def own_names(self) -> Names:
        """Its local variables. From Python 3.12 on, the code counts those of comprehensions among them."""
        code = self.code
        clauses = [each.target for each in ast.walk(self.node) if isinstance(each, ast.comprehension)]
        parameters = code.co_varnames[
            : len([each for each in ast.iter_child_nodes(self.node.args) if type(each) is ast.arg])
        ]
        return frozenset(
            {*code.co_varnames, *code.co_cellvars} - (assigned(*clauses) - assigned(self.node)) | {*parameters}
        )

    def compiled(self, module: ast.Module) -> types.CodeType | None:
        """The function's code in a module that is like this one."""
        code = self.code
        with warnings.catch_warnings(action="ignore"):  # the user has seen them already
            outer = compile(module, code.co_filename, "exec", code.co_flags & _ANNOTATIONS, dont_inherit=True)
        place = code.co_name, code.co_firstlineno
        found = next((each for each in _nested(outer) if (each.co_name, each.co_firstlineno) == place), None)
        return found and found.replace(co_qualname=code.co_qualname)


_ANNOTATIONS = __future__.annotations.compiler_flag


def definition_of(code: types.CodeType) -> Definition | None:
    """From the source, or else from the bytecode. None if neither will do."""
    return _definition_in(code, code.co_filename)


@functools.lru_cache(maxsize=1024)
def _definition_in(code: types.CodeType, filename: str) -> Definition | None:
    """Equal code objects may come from different files."""
    return _from_source(code, filename) or _from_bytecode(code)


def definition_from(text: str, filename: str) -> Definition:
    """That of the one function in some source of our own."""
    module: Any = ast.parse(text)
    return Definition(next(_nested(compile(module, filename, "exec", dont_inherit=True))), module.body[0], module)


def _from_bytecode(code: types.CodeType) -> Definition | None:
    try:
        node = statements.function_of(code)
        module: Any = ast.parse("def enclosing(): pass")
        module.body[0].name, module.body[0].args.args = ".enclosing", list(map(ast.arg, code.co_freevars))
        module.body[0].body = [node if isinstance(node, ast.stmt) else ast.Expr(node)]
        if code.co_name not in code.co_freevars:
            module.body[0].body.insert(0, ast.Global([code.co_name]))
        definition = Definition(code, node, _with_locations(module))
        again = definition.compiled(module)
    except (Unreadable, SyntaxError, TypeError, ValueError):  # the last three are `compile`'s, for a malformed tree
        return None
    return definition if again and isinstance(node, FunctionNode) and flow.is_equivalent(code, again) else None


def _with_locations(node: Any, outer: ast.AST | None = None) -> Any:
    """Give each node that has no place in the source that of the one around it."""
    if outer and not hasattr(node, "lineno"):
        ast.copy_location(node, outer)
    for child in ast.iter_child_nodes(node):
        _with_locations(child, node if hasattr(node, "lineno") else outer)
    return node


def _from_source(code: types.CodeType, filename: str) -> Definition | None:
    """None if there is no source, or if it has changed since the function was made."""
    linecache.checkcache(filename)
    top = _parsed("".join(linecache.getlines(filename)))
    line = code.co_firstlineno
    holder = next((each for each in top if _first_line(each) <= line <= (each.end_lineno or 0)), None)
    if holder is None:
        return None
    nodes = [each for each in ast.walk(holder) if isinstance(each, FunctionNode) and _first_line(each) == line]
    nodes = [each for each in nodes if getattr(each, "name", "<lambda>") == code.co_name]
    if len(nodes) != 1:
        return None
    # A method call on an imported name compiles differently, unless a notebook compiles each statement on its own.
    imports = [each for each in top if each is not holder and _imports(each)]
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

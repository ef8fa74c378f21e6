"""Which variables a piece of syntax reads and assigns, and which are still needed after each loop."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

LoopNode: TypeAlias = ast.For | ast.While
Names: TypeAlias = frozenset[str]


def loaded(*nodes: ast.AST) -> Names:
    """The names whose values may be needed."""
    parts = [part for node in nodes for part in ast.walk(node)]
    names = [part for part in parts if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Store)]
    names += [part.target for part in parts if isinstance(part, ast.AugAssign) and isinstance(part.target, ast.Name)]
    return frozenset(name.id for name in names)


def assigned(*nodes: ast.AST) -> Names:
    """Without the targets of comprehensions, which from Python 3.12 on pass for the function's own variables."""
    parts = [part for node in nodes for part in ast.walk(node)]
    inner = {name for part in parts if isinstance(part, ast.comprehension) for name in ast.walk(part.target)}
    names = (part for part in parts if isinstance(part, ast.Name) and part not in inner)
    return frozenset(name.id for name in names if isinstance(name.ctx, ast.Store))


def repeated_part(loop: LoopNode) -> list[ast.AST]:
    """All of a loop but its `else`."""
    return [loop.target, loop.iter, *loop.body] if isinstance(loop, ast.For) else [loop.test, *loop.body]


def live_after_loops(function: ast.FunctionDef) -> dict[LoopNode, Names]:
    """For each loop, the variables that may be read after it.

    It leaves out a loop after whose exception the function may go on, since the variables would then be needed too.
    """
    found: dict[LoopNode, Names] = {}
    _live(function.body, frozenset(), _Jumps(frozenset(), frozenset()), found)
    return found


class _Jumps(NamedTuple):
    """What is live where `break` and `continue` lead."""

    broken: Names
    continued: Names


def _live(block: Sequence[ast.stmt], live: Names, jumps: _Jumps, found: dict[LoopNode, Names]) -> Names:
    """What is live before a block, given what is live after it."""
    for node in reversed(block):
        match node:
            case ast.Assign(targets):
                live = live - frozenset().union(*map(_surely_assigned, targets)) | loaded(node)
            case ast.If(test, body, orelse):
                live = loaded(test) | _live(body, live, jumps, found) | _live(orelse, live, jumps, found)
            case ast.For() | ast.While():
                live = _live_before_loop(node, live, jumps, found)
            case ast.With(items, body) if all(map(_is_errstate, items)):
                live = loaded(*items) | _live(body, live, jumps, found)
            case ast.Break():
                live = jumps.broken
            case ast.Continue():
                live = jumps.continued
            case ast.Return() | ast.Raise():
                live = loaded(node)
            case ast.Try() | ast.TryStar() | ast.With() | ast.Match():
                live = live | loaded(node) | jumps.broken | jumps.continued
            case _:
                live |= loaded(node)
    return live


def _live_before_loop(loop: LoopNode, after: Names, jumps: _Jumps, found: dict[LoopNode, Names]) -> Names:
    done = _live(loop.orelse, after, jumps, found)
    found[loop] = done | after
    head = done | loaded(loop.target if isinstance(loop, ast.For) else loop.test)
    target = _surely_assigned(loop.target) if isinstance(loop, ast.For) else frozenset()
    for _ in range(2):  # the second time, the loops inside learn what the next round needs
        head |= _live(loop.body, head, _Jumps(after, head), found) - target
    return head | loaded(loop.iter) if isinstance(loop, ast.For) else head


def _surely_assigned(target: ast.expr) -> Names:
    if isinstance(target, ast.Tuple | ast.List):
        return frozenset().union(*map(_surely_assigned, target.elts))
    return frozenset([target.id] if isinstance(target, ast.Name) else [])


def _is_errstate(item: ast.withitem) -> bool:
    match item.context_expr:
        case ast.Call(ast.Attribute(ast.Name("np" | "numpy"), "errstate")):
            return True
        case _:
            return False

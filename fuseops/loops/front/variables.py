"""Which variables a piece of syntax reads and assigns, and which are still needed after each loop."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

LoopNode: TypeAlias = ast.For | ast.While
Names: TypeAlias = frozenset[str]


class Comprehension(ast.While):
    """A loop of one round, around a statement that has a comprehension over a range."""

    @staticmethod
    def clauses_in(statement: ast.AST) -> list[list[ast.comprehension]]:
        found = [part.generators for part in ast.walk(statement) if isinstance(part, ast.ListComp | ast.GeneratorExp)]
        return [each for each in found if any(getattr(getattr(x.iter, "func", 0), "id", "") == "range" for x in each)]


def loaded(*nodes: ast.AST) -> Names:
    """The names whose values may be needed."""
    parts = [part for node in nodes for part in ast.walk(node)]
    names = [part for part in parts if isinstance(part, ast.Name) and not isinstance(part.ctx, ast.Store)]
    names += [part.target for part in parts if isinstance(part, ast.AugAssign) and isinstance(part.target, ast.Name)]
    return frozenset(name.id for name in names)


def read_from_outside(node: ast.AST) -> Names:
    """Like `loaded`, without the variables of the comprehensions and the lambdas in it."""
    if isinstance(node, ast.Name | ast.AugAssign):
        return loaded(node)
    names = frozenset[str]().union(*map(read_from_outside, ast.iter_child_nodes(node)))
    if isinstance(node, ast.Lambda):
        return names - {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)} | loaded(node.args)
    if clauses := getattr(node, "generators", None):
        return names - assigned(*(each.target for each in clauses)) | read_from_outside(clauses[0].iter)
    return names


def assigned(*nodes: ast.AST) -> Names:
    """Without the targets of comprehensions, which from Python 3.12 on pass for the function's own variables."""
    parts = [part for node in nodes for part in ast.walk(node)]
    inner = {name for part in parts if isinstance(part, ast.comprehension) for name in ast.walk(part.target)}
    names = (part for part in parts if isinstance(part, ast.Name) and part not in inner)
    return frozenset(name.id for name in names if isinstance(name.ctx, ast.Store))


def repeated_part(loop: LoopNode) -> list[ast.AST]:
    """All of a loop but its `else`."""
    return [loop.target, loop.iter, *loop.body] if isinstance(loop, ast.For) else [loop.test, *loop.body]


def exposed(*nodes: ast.AST) -> dict[str, int]:
    """For each name, the least depth of the parts of its value that may be changed or get another name.

    That is 0 for `rows.append(x)`, 1 for `f(rows[i])` or `for row in rows`, and 2 for `f(rows[i][j])`.
    """
    parts = [part for node in nodes for part in ast.walk(node)]
    parents = {child: part for part in parts for child in ast.iter_child_nodes(part)}

    def depth(node: ast.AST) -> int:
        match parents.get(node):
            case ast.Subscript(owner, key, ast.Load()) as item if owner is node:
                return 1 if isinstance(key, ast.Slice) else 1 + depth(item)
            case ast.Call(ast.Name(name), args) if name in _READERS and node in args:
                return 1
            case ast.For(iter=source) | ast.comprehension(iter=source) | ast.Assign([ast.Tuple()], source):
                return int(source is node)
            case ast.Compare() | ast.BinOp() | ast.FormattedValue() | ast.Starred() | ast.If() | None:
                return 1
        return 0

    names = [part for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Load)]
    return {name: least for least, name in sorted(((depth(each), each.id) for each in names), reverse=True)}


_READERS = ("len", "enumerate", "zip", "reversed", "sum", "min", "max", "print")


def is_private(name: str) -> bool:
    """A class renames such a name."""
    return name.startswith("__") and not name.endswith("__")


def has_private_name(node: ast.AST) -> bool:
    """One such as `__name__` is not renamed, and Python can read it in a statement that it runs as written."""
    names = (getattr(part, "id", None) or getattr(part, "attr", "") for part in ast.walk(node))
    return any(is_private(name) and not name.endswith("__") for name in names)


def can_run_apart(node: ast.AST, jumps: tuple[type, ...] = (ast.Return, ast.Break, ast.Continue)) -> bool:
    """Whether some syntax does the same outside its function, given the variables. It must have none of the `jumps`.

    An inner function or a generator expression would keep those variables, unless a call uses it up.
    """
    parts = list(ast.walk(node))
    calls = [part for part in parts if isinstance(part, ast.Call)]
    passed = {each for call in calls for each in (*call.args, *(keyword.value for keyword in call.keywords))}
    return not has_private_name(node) and not any(
        isinstance(part, (*jumps, ast.Yield, ast.YieldFrom, ast.Await, ast.FunctionDef, ast.ClassDef))
        or (isinstance(part, ast.Lambda | ast.GeneratorExp) and part not in passed)
        or (isinstance(part, ast.Name) and (part.id == "super" or isinstance(part.ctx, ast.Del)))
        for part in parts
    )


def enclosed(function: ast.AST) -> Names:
    """The names that a function's inner functions take from it, and may use at any time."""
    parts = [part for part in ast.walk(function) if part is not function]
    passed = {each for part in parts if isinstance(part, ast.Call) for each in part.args}
    names: set[str] = set()
    for part in parts:
        if isinstance(part, ast.FunctionDef | ast.Lambda):
            declared = {name for each in ast.walk(part) if isinstance(each, ast.Nonlocal) for name in each.names}
            parameters = {each.arg for each in ast.walk(part.args) if isinstance(each, ast.arg)}
            is_flat = not any(isinstance(x, ast.FunctionDef | ast.Lambda) and x is not part for x in ast.walk(part))
            names |= loaded(part) - parameters - (assigned(part) if is_flat else frozenset()) | declared
        elif isinstance(part, ast.ClassDef) or (isinstance(part, ast.GeneratorExp) and part not in passed):
            names |= loaded(part)
    return frozenset(names)


class After(NamedTuple):
    """The variables that may be read after a loop, and whether the function may go on after an exception in it."""

    live: Names
    is_caught: bool


def live_after_loops(function: ast.FunctionDef) -> dict[LoopNode, After]:
    found: dict[LoopNode, After] = {}
    _live(function.body, frozenset(), _Jumps(frozenset(), frozenset()), found)
    return found


class _Jumps(NamedTuple):
    """What is live where `break` and `continue` lead."""

    broken: Names
    continued: Names


def loops_in(nodes: Iterable[ast.AST], all_levels: bool = False) -> Iterator[LoopNode]:
    """The outermost loops, or all. Those of inner functions are left out."""
    for node in nodes:
        if isinstance(node, LoopNode):
            yield node
        if not isinstance(node, ast.FunctionDef | ast.ClassDef) and (all_levels or not isinstance(node, LoopNode)):
            yield from loops_in(ast.iter_child_nodes(node), all_levels)


def _live(block: Sequence[ast.stmt], live: Names, jumps: _Jumps, found: dict[LoopNode, After]) -> Names:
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
                found |= dict.fromkeys(loops_in([node], all_levels=True), After(live, True))
            case _:
                live |= loaded(node)
    return live


def _live_before_loop(loop: LoopNode, after: Names, jumps: _Jumps, found: dict[LoopNode, After]) -> Names:
    done = _live(loop.orelse, after, jumps, found)
    found[loop] = After(done | after, False)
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

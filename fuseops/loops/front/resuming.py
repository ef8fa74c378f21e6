"""Has Python finish a loop from the instruction at which native code bailed out.

An interpreter does the rest of the outermost loop's round. The rounds after it run as they were written.
"""

from __future__ import annotations

import ast
import builtins
import copy
import functools
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, assert_never

from fuseops.loops.front.instructions import (
    Apply,
    Ending,
    Jump,
    JumpUnless,
    Leave,
    Literal,
    Next,
    Raise,
    Refuse,
    Return,
    Routine,
)
from fuseops.loops.front.loop import Loop
from fuseops.loops.front.lowering import HEAD, ITERATOR
from fuseops.proxies import bytecode

Outcome: TypeAlias = tuple[Ending, dict[str, Any]]
"""How a loop ended, and its variables. A value that it returned is under ""."""


@dataclass
class Activation:
    """A routine that is under way. A caller's position is that of its call."""

    routine: Routine
    position: int
    registers: dict[str, Any]


def resume(loop: Loop, activations: list[Activation]) -> Outcome:
    """Run the loop to its end. The first activation is its own, and the others are those of helpers."""
    while len(activations) > 1:
        outcome, caller = _interpret(activations.pop(), None), activations[-1]
        call = caller.routine.instructions[caller.position]
        assert outcome and isinstance(call, Apply)
        caller.registers[call.target] = outcome[1][""]
        caller.position += 1
    (own,) = activations
    head = own.routine.labels[HEAD]
    if outcome := _interpret(own, head):
        return outcome
    registers = {name: own.registers[name] for name in sorted(own.routine.live[head] & own.registers.keys())}
    own.registers.clear()
    return _other_rounds(loop, tuple(registers))(*registers.values())


def _interpret(activation: Activation, stop: int | None) -> Outcome | None:
    """Run a routine until it ends, or until it reaches the position `stop`."""
    routine, position, registers = activation.routine, activation.position, activation.registers
    while position != stop:
        instruction, line = routine.instructions[position], routine.lines[position]
        call, position = _caller_at(routine.filename, routine.name, line), position + 1
        match instruction:
            case Literal(target, value):
                registers[target] = value
            case Apply(target, function, names, keywords):
                if unbound := [name for name in names if name not in registers]:
                    call(_raise_unbound, unbound[:1], {})
                values, count = [registers[name] for name in names], len(names) - len(keywords)
                registers[target] = call(function, values[:count], dict(zip(keywords, values[count:], strict=True)))
            case Jump(label):
                position = routine.labels[label]
            case JumpUnless(condition, label):
                position = position if call(bool, [registers[condition]], {}) else routine.labels[label]
            case Next(target, iterator, label):
                registers[target] = next(registers[iterator], _EXHAUSTED)
                position = routine.labels[label] if registers[target] is _EXHAUSTED else position
            case Return(value):
                return Ending.RETURNED, {"": registers[value]}
            case Leave(ending):
                return ending, registers
            case Raise(statement):
                module = ast.fix_missing_locations(ast.Module([statement], []))
                exec(compile(module, routine.filename, "exec").replace(co_name=routine.name), registers)
            case Refuse():
                raise AssertionError("a compiled loop cannot reach a construct that was refused")
            case _:
                assert_never(instruction)
    return None


_EXHAUSTED = object()
_SCOPE = {"__builtins__": builtins}
"""The globals of the frame that does an operation. NumPy imports through them, and warnings are counted there."""


def _raise_unbound(name: str) -> None:
    raise UnboundLocalError(f"cannot access local variable {name!r} where it is not associated with a value")


def _caller_at(filename: str, name: str, line: int) -> Callable[..., Any]:
    return types.FunctionType(bytecode.calling_from(filename, name, line), _SCOPE)


@functools.lru_cache(maxsize=256)
def _other_rounds(loop: Loop, parameters: tuple[str, ...]) -> Callable[..., Outcome]:
    """The loop as it was written, in a function of its live registers."""

    def ending(which: Ending, variables: ast.expr) -> ast.Return:
        return ast.Return(ast.Tuple([ast.Name(f".{which.name}", ast.Load()), variables], ast.Load()))

    class Returns(ast.NodeTransformer):
        def visit_Return(self, node: ast.Return) -> ast.Return:
            returned = ast.Dict([ast.Constant("")], [node.value or ast.Constant(None)])
            return ast.copy_location(ending(Ending.RETURNED, returned), node)

    node, variables = Returns().visit(copy.deepcopy(loop.node)), ast.Call(ast.Name(".locals", ast.Load()), [], [])
    node.orelse = [ending(Ending.FINISHED, variables)]
    if isinstance(node, ast.For):
        node.iter = ast.Name(ITERATOR, ast.Load())
    module = ast.parse("def rounds(): pass")
    (function,) = module.body
    assert isinstance(function, ast.FunctionDef)
    function.name, function.args.args = loop.routine.name, list(map(ast.arg, parameters))
    function.body = [node, ending(Ending.BROKE, variables)]
    scope: dict[str, Any] = {".locals": locals} | {f".{each.name}": each for each in Ending}
    exec(compile(ast.fix_missing_locations(module), loop.routine.filename, "exec"), scope)
    return scope[function.name]

"""Has Python go on with a loop from the instruction at which native code bailed out.

An interpreter does the rest of the innermost loop's round. The rounds after it run as they were written.
"""

from __future__ import annotations

import ast
import builtins
import copy
import functools
import itertools
import types
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeAlias, assert_never

import numpy as np

from fuseops.loops.front import progress
from fuseops.loops.front.instructions import (
    CALLEE,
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
    Rounds,
    Routine,
    assign_free,
)
from fuseops.loops.front.iterators import Recipe, Remaining
from fuseops.loops.front.scopes import Block, Scope, assign
from fuseops.loops.front.variables import loaded
from fuseops.proxies import bytecode

Outcome: TypeAlias = tuple[Ending, dict[str, Any]]
"""How a loop ended, and its variables. A value that it returned is under ""."""


_SCOPE = {"__builtins__": builtins}
"""The globals of the frame that does an operation. NumPy imports through them, and warnings are counted there."""


@dataclass
class Activation:
    """A routine that is under way. A caller's position is that of its call."""

    routine: Routine
    position: int
    registers: dict[str, Any]
    scope: Scope = Scope(_SCOPE, {})  # noqa: RUF009

    def values(self, names: Collection[str]) -> dict[str, Any]:
        free = {*filter(self.routine.is_free, names)}
        return {name: self.registers[name] for name in {*names} - free if name in self.registers} | self.scope.find(
            free
        )


def resume(activations: list[Activation], pauses: bool = False) -> Outcome | None:
    """Run a loop to its end. The first activation is its own, and the others are those of helpers.

    If it `pauses`, it gives None where the loop's next statement begins.
    """
    is_quiet = any(each.routine.is_quiet for each in activations)
    return (np.errstate(all="ignore")(_resume) if is_quiet else _resume)(activations, pauses)


def _resume(activations: list[Activation], pauses: bool) -> Outcome | None:
    start = activations[0].position
    while len(activations) > 1:
        helper, caller = activations.pop(), activations[-1]
        if callee := caller.registers.pop(CALLEE, None):
            helper.scope = Scope.of(callee)
        outcome, call = _interpret(helper), caller.routine.instructions[caller.position]
        assert outcome and isinstance(call, Apply)
        caller.registers[call.target] = outcome[1][""]
        caller.position += 1
    return _interpret(activations[0], start if pauses else None)


def _interpret(activation: Activation, paused_at: int | None = None) -> Outcome | None:
    routine, registers = activation.routine, activation.registers
    while True:
        position = activation.position
        if paused_at not in (None, position) and position in routine.statements:
            return None
        paused_at = paused_at if paused_at is None else -1
        if paused_at is None and (rounds := routine.loops.get(position)):
            if (ending := _other_rounds(activation, rounds)) is Ending.RETURNED:
                return ending, registers
            activation.position = routine.labels[rounds.finished if ending is Ending.FINISHED else rounds.broke]
            continue
        call, activation.position = caller_at(routine, position), position + 1
        match instruction := routine.instructions[position]:
            case Literal(target, value):
                registers[target] = value
            case Apply():
                registers[instruction.target] = _apply(activation, instruction, call)
            case Jump(label):
                activation.position = routine.labels[label]
            case JumpUnless(condition, label):
                activation.position = position + 1 if call(bool, [registers[condition]], {}) else routine.labels[label]
            case Next(target, iterator, label):
                registers[target] = call(next, [registers[iterator], _EXHAUSTED], {})
                activation.position = routine.labels[label] if registers[target] is _EXHAUSTED else position + 1
            case Return(value):
                return Ending.RETURNED, {"": registers[value]}
            case Leave(ending):
                return ending, registers
            case Raise(statement):
                _execute(activation, statement, {})
            case Refuse(_, statement, _, aliases):
                assert statement, "a loop that Python may do a part of has only statements that can run apart"
                _execute(activation, statement, dict(aliases))
            case _:
                assert_never(instruction)


_EXHAUSTED, _loaded = object(), functools.lru_cache(maxsize=256)(loaded)
_SEQUENCES = (range, tuple, list, str, np.ndarray)
"""Native code can take over the iterator of one of these."""


def _apply(activation: Activation, instruction: Apply, call: Callable[..., Any]) -> Any:
    function, names, keywords = instruction.function, instruction.args, instruction.keywords
    found = activation.values(names)
    for name in {*names} - found.keys():
        call(_raise_unbound, [name, activation.routine.is_free(name)], {})
    values, count = [found[name] for name in names], len(names) - len(keywords)
    if function is iter and type(values[0]) is Remaining:
        return values[0]
    if function is assign_free:
        return assign(activation.scope.holder(values[0]), *values)
    result = call(function, values[:count], dict(zip(keywords, values[count:], strict=True)))
    if function is iter and type(values[0]) in _SEQUENCES:
        return Remaining(values[0])
    following = activation.routine.instructions[activation.position]
    is_header = type(following) is Apply and following.function is iter and following.args == (instruction.target,)
    if is_header and not keywords and type(result) in (enumerate, zip) and values[0] is type(result):
        is_plain = all(type(each) in _SEQUENCES for each in values[1:]) and len(values) > 1
        return Remaining(Recipe(values[0], (*values[1:], *[0] * (values[0] is enumerate)))) if is_plain else result
    return result


def _raise_unbound(name: str, is_free: bool) -> None:
    if is_free:
        raise NameError(f"name {name!r} is not defined")
    raise UnboundLocalError(f"cannot access local variable {name!r} where it is not associated with a value")


def caller_at(routine: Routine, position: int) -> Callable[..., Any]:
    """A function of `(function, args, kwargs)`, which makes that call as if from an instruction's line."""
    return types.FunctionType(bytecode.calling_from(routine.filename, routine.name, routine.lines[position]), _SCOPE)


def _execute(activation: Activation, statement: ast.stmt, aliases: dict[str, str]) -> None:
    """Run a statement as it was written."""
    given = activation.values(_loaded(statement)) | {
        x: activation.registers[y] for x, y in aliases.items() if y in activation.registers
    }
    _run(activation, statement, lambda: [copy.deepcopy(statement)], given, hidden=aliases)


class _Returns(ast.NodeTransformer):
    def visit_Return(self, node: ast.Return) -> list[ast.stmt]:
        value = ast.Assign([ast.Name("", ast.Store())], node.value or ast.Constant(None))
        return [ast.copy_location(each, node) for each in (value, ast.Return(ast.Constant(Ending.RETURNED.name)))]


def _other_rounds(activation: Activation, rounds: Rounds) -> Ending:
    """Run a loop as it was written, from the beginning of a round."""

    def body() -> list[ast.stmt]:
        node = _Returns().visit(copy.deepcopy(rounds.node))
        node.orelse = [ast.Return(ast.Constant(Ending.FINISHED.name))]
        if isinstance(node, ast.For):
            node.iter = ast.Name(rounds.iterator, ast.Load())
        return [node, ast.Return(ast.Constant(Ending.BROKE.name))]

    if isinstance(rounds.node, ast.For) and progress.name_in(rounds.node.iter):
        activation.registers[rounds.iterator] = progress.counted(
            rounds.node.lineno, activation.registers[rounds.iterator]
        )
    if rounds.is_grouped:
        activation.registers[rounds.iterator] = itertools.chain.from_iterable(activation.registers[rounds.iterator])
    return Ending[_run(activation, rounds, body, activation.values({*_loaded(rounds.node), rounds.iterator}), {})]


def _run(
    activation: Activation,
    key: object,
    body: Callable[[], list[ast.stmt]],
    given: dict[str, Any],
    hidden: Collection[str],
) -> Any:
    """Run some statements in a function of the `given` variables. What they assign goes to the registers."""
    routine, scope, left = activation.routine, activation.scope, dict[str, Any]()
    given = {name: value for name, value in given.items() if name in hidden or not routine.is_free(name)}
    for name in (given.keys() & routine.own).difference(hidden):
        del activation.registers[name]  # so that an array is freed when Python would free it
    try:
        return scope.run(Block(key, routine, body), given, left)
    finally:
        activation.registers.update({x: left[x] for x in left if x not in hidden and not routine.is_free(x)})
        left.clear()

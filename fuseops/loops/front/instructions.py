"""The instructions that a loop or a helper is lowered to. Each does one operation of Python's on named registers."""

from __future__ import annotations

import ast
import enum
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, assert_never

import numpy as np

from fuseops.loops.front.subscripts import Counted
from fuseops.loops.front.variables import LoopNode, Names, read_from_outside

CALLEE = "%callee"
"""The register in which a caller has the function that is under way."""


@dataclass(frozen=True)
class Literal:
    target: str
    value: object


@dataclass(frozen=True)
class Apply:
    """`target = function(*args)`, in which the last arguments go by these `keywords`."""

    target: str
    function: Callable[..., object]
    args: tuple[str, ...]
    keywords: tuple[str, ...] = ()


@dataclass(frozen=True)
class Jump:
    label: int


@dataclass(frozen=True)
class JumpUnless:
    condition: str
    label: int


@dataclass(frozen=True)
class Next:
    """Gets an iterator's next item, or jumps if there is none."""

    target: str
    iterator: str
    label: int
    counted: Counted | None


@dataclass(frozen=True)
class Return:
    value: str


class Ending(enum.Enum):
    """How a loop was left."""

    FINISHED = enum.auto()
    BROKE = enum.auto()
    RETURNED = enum.auto()
    RAISED = enum.auto()


@dataclass(frozen=True)
class Leave:
    """Ends the outermost loop. Those of the `outputs` that have values go back to the function."""

    ending: Ending
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Raise:
    """A statement that raises. Python runs it as it was written."""

    statement: ast.stmt


@dataclass(frozen=True)
class Refuse:
    """A construct that has no instructions. Python runs the statement as it was written, if there is one."""

    construct: str
    statement: ast.stmt | None = None
    target: str = ""
    """The temporary that the statement assigns, if it stands for an expression."""
    aliases: tuple[tuple[str, str], ...] = ()
    """The variables of the comprehensions around it, with their registers."""


Instruction: TypeAlias = Literal | Apply | Jump | JumpUnless | Next | Return | Leave | Raise | Refuse


class Rounds(NamedTuple):
    """A `for` or `while` statement, with its iterator's register and the labels that it is left for."""

    node: LoopNode
    iterator: str
    finished: int
    broke: int
    is_grouped: bool = False
    """Whether the iterator gives groups of the statement's items."""


@dataclass(eq=False)
class Routine:
    """The instructions of a loop or of a helper. A temporary's name is no identifier."""

    name: str
    filename: str
    instructions: list[Instruction]
    lines: list[int]
    labels: list[int]
    """The position of each label."""
    subscripts: dict[int, tuple[str, ast.Subscript]] = field(default_factory=dict)
    """By position, the subscript of a Counted that an instruction is part of, with that loop's iterator."""
    own: Names = frozenset()
    """Its function's local variables. Any other identifier is a global or a closure variable."""
    always_live: Names = frozenset()
    """The variables that are needed after an exception."""
    loops: dict[int, Rounds] = field(default_factory=dict)
    """By the position at which each round begins."""
    statements: dict[int, bool] = field(default_factory=dict)
    """By the position at which each statement begins, whether it is inside an `if`."""

    def is_free(self, name: str) -> bool:
        """Whether a name is a global or a closure variable. Those that pytest adds to an `assert` begin with @."""
        return name.removeprefix("@").isidentifier() and name not in self.own

    @functools.cached_property
    def is_interpretable(self) -> bool:
        """Whether Python can do each of its instructions."""
        return not any(type(each) is Refuse and not each.statement for each in self.instructions)

    @functools.cached_property
    def is_quiet(self) -> bool:
        return any(type(each) is Apply and each.function is quietly for each in self.instructions)

    def successors(self, position: int) -> list[int]:
        match instruction := self.instructions[position]:
            case Literal() | Apply() | Refuse(statement=ast.stmt()):
                return [position + 1]
            case Jump(label):
                return [self.labels[label]]
            case JumpUnless(_, label) | Next(_, _, label):
                return [position + 1, self.labels[label]]
            case Return() | Leave() | Raise() | Refuse():
                return []
            case _:
                assert_never(instruction)

    @functools.cached_property
    def live(self) -> list[Names]:
        """The registers that may be read from each position on."""
        return [each | self.always_live for each in liveness(self.instructions, self.successors)]


def liveness(instructions: list[Instruction], successors: Callable[[int], list[int]]) -> list[Names]:
    live: list[Names] = [frozenset()] * len(instructions)
    is_changing = True
    while is_changing:
        is_changing = False
        for position, instruction in reversed(list(enumerate(instructions))):
            after = frozenset().union(*(live[each] for each in successors(position)))
            before = after - {getattr(instruction, "target", "")} | _read_by(instruction)
            is_changing |= before != live[position]
            live[position] = before
    return live


def _read_by(instruction: Instruction) -> Names:
    match instruction:
        case Apply(args=names) | Leave(outputs=names):
            return frozenset(names)
        case JumpUnless(condition=name) | Next(iterator=name) | Return(value=name):
            return frozenset([name])
        case Raise(statement):
            return read_from_outside(statement)
        case Refuse(statement=ast.stmt() as statement, aliases=aliases):
            return frozenset(dict(aliases).get(name, name) for name in read_from_outside(statement))
        case Literal() | Jump() | Refuse():
            return frozenset()
        case _:
            assert_never(instruction)


# The operations that Python has no function for.


def read(value: object) -> object:
    """Copies a register."""
    return value


def bind(value: object) -> object:
    """Assigns a variable, whose value may then be used any number of times."""
    return value


def keep_larger(best: Any, rival: Any) -> object:
    """`if rival > best: best = rival`."""
    return rival if rival > best else best


def keep_smaller(best: Any, rival: Any) -> object:
    return rival if rival < best else best


def pack(*items: object) -> tuple[object, ...]:
    return items


def make_list(*items: object) -> list[object]:
    return list(items)


@dataclass(frozen=True)
class Struct:
    """Makes a dict or an instance from the values of its fields, with none of its class's code run."""

    kind: Any
    names: tuple[str, ...]
    path: Any = None
    """That by which the loop has read the class."""
    identity: int | None = None
    """Those with the same are one object."""

    def __call__(self, *values: object) -> object:
        if self.kind is dict or self.is_tuple:
            return self.kind(**dict(zip(self.names, values, strict=True)))
        instance: object = object.__new__(self.kind)
        for name, value in zip(self.names, values, strict=True):
            object.__setattr__(instance, name, value)
        return instance

    @property
    def is_tuple(self) -> bool:
        return issubclass(self.kind, tuple)

    @property
    def is_frozen(self) -> bool:
        return self.is_tuple or getattr(getattr(self.kind, "__dataclass_params__", None), "frozen", False)


def as_complex(real: Any, imag: Any) -> object:
    """From parts that are Python's floats or NumPy's."""
    return {float: complex, np.float64: np.complex128, np.float32: np.complex64}[type(real)](complex(real, imag))


def quietly(errstate: object) -> None:
    """Begins a `with np.errstate(...)` that only ignores. A routine that has one runs with no such warnings at all."""


def chained(*groups: Iterable[object]) -> tuple[object, ...]:
    """The items of a display or the arguments of a call, some of which have `*`."""
    return tuple(item for group in groups for item in group)


def call_with(function: Callable[..., object], args: tuple[object, ...], *mappings: Any) -> object:
    return function(*args, **functools.reduce(lambda first, more: dict(**first, **more), mappings, {}))


def add_up(total: Any, item: Any) -> Any:
    """A step of `sum`."""
    return total + item


def formatted(value: object, conversion: str, spec: str) -> str:
    """A field of an f-string."""
    return format({"s": str, "r": repr, "a": ascii}.get(conversion, read)(value), spec)


def joined(*parts: str) -> str:
    return "".join(parts)


def assign_free(name: str, value: object) -> None:
    """Assigns a global or a closure variable. It takes a scope, and so is only a mark."""
    raise NotImplementedError


def unpack(iterable: Iterable[Any], count: int) -> tuple[object, ...]:
    items = tuple(iterable)
    if len(items) > count:
        raise ValueError(f"too many values to unpack (expected {count})")
    if len(items) < count:
        raise ValueError(f"not enough values to unpack (expected {count}, got {len(items)})")
    return items

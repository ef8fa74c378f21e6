"""A scalar op: what NumPy computes, the dtypes that it takes and gives, and the code that a kernel runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fuseops.errors import FusionError
from fuseops.scalar.value import BOOL, DType, Value

Kind: TypeAlias = "DType | type[int] | type[float] | type[complex]"
"""An operand's type under NumPy 2 promotion: a dtype, or the type of a Python number, which is weak."""

DTYPES = frozenset(map(np.dtype, ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")))
"""The real dtypes that kernels compute in."""

COMPLEX_DTYPES = frozenset(map(np.dtype, ("c8", "c16")))
"""Kernels compute in these too, with the ops of `complex/`."""


class Signature(NamedTuple):
    """The dtypes that an op's operands are cast to, and the dtype of its result."""

    inputs: tuple[DType, ...]
    output: DType


class Constant(NamedTuple):
    """A number, compared by its bits: 0.0 is not -0.0, and NaN is itself."""

    dtype: DType
    raw: bytes

    @classmethod
    def of(cls, number: Any, dtype: DType) -> Constant:
        return cls(dtype, np.array(number, dtype).tobytes())

    @property
    def number(self) -> Any:
        return np.frombuffer(self.raw, self.dtype)[0]


class ScalarOp:
    """An elementwise operation. Call it on arrays, inside `fuse`, or inside `Composite.trace`.

    `numpy` computes it on arrays. `lower` computes it on `Value`s, and becomes the kernel's code. `cost` counts
    additions, and tells fusion whether a result is worth storing. If `numpy` is no ufunc, the operands are cast to
    the dtype that it returns, or to their common dtype if that is bool. `lower` gets a half as a float32, and its
    result is rounded back. `derivatives` has, for each operand, a NumPy function of all of them, or None.
    """

    is_regenerated = False
    """Whether each kernel that uses its result computes it again, whatever it costs."""
    is_kept = False
    """Whether its result goes to memory rather than be computed again in a later sweep, however long the rows are."""
    is_linked = False
    """Whether its code is another compiler's, which only the CPU's own nests can link."""
    takes_halves = False
    """Whether `lower` gets halves as they are."""

    def __init__(
        self,
        name: str,
        numpy: Callable[..., Any],
        lower: Callable[..., Value],
        cost: int = 1,
        derivatives: Sequence[Callable[..., Any] | None] = (),
    ) -> None:
        self.name, self.numpy, self.lower, self.cost, self.derivatives = name, numpy, lower, cost, tuple(derivatives)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def __call__(self, *args: Any) -> Any:
        for arg in args:
            if hasattr(type(arg), "__scalar_op__"):
                return arg.__scalar_op__(self, args)
        if any(isinstance(arg, Value) for arg in args):
            emitter = next(arg.emitter for arg in args if isinstance(arg, Value))
            inputs, output = self.signature(tuple(map(kind_of, args)))
            values = [
                arg.astype(dtype) if isinstance(arg, Value) else emitter.constant(arg, dtype)
                for arg, dtype in zip(args, inputs, strict=True)
            ]
            return self.emit(values, output)
        return self.numpy(*args)

    def signature(self, kinds: tuple[Kind, ...]) -> Signature:
        """The type rule. It raises what NumPy raises for operands that the op does not take."""
        return _signature(self, *kinds)  # type: ignore[arg-type]

    def resolve(self, kinds: tuple[Kind, ...]) -> Signature:
        if isinstance(self.numpy, np.ufunc):
            return ufunc_signature(self.numpy, kinds)
        common = promote(kinds)
        with np.errstate(all="ignore"):
            output = np.asarray(self.numpy(*[np.ones(1, common)] * len(kinds))).dtype
        return Signature((common if output == BOOL else output,) * len(kinds), output)

    def emit(self, args: list[Value], dtype: DType) -> Value:
        """The op's code, for operands that are already cast."""
        try:
            return self.lower(*(args if self.takes_halves else map(Value.widened, args))).astype(dtype)
        except (TypeError, AttributeError) as error:
            raise FusionError(f"the op {self.name} cannot be compiled for {args[0].dtype}: {error}") from error

    def evaluate(self, args: list[Any], dtype: DType) -> Any:
        """NumPy's result, for operands that are already cast."""
        return self.numpy(*args)


@functools.lru_cache(maxsize=4096, typed=True)  # typed, because a float64 dtype equals `float`
def _signature(op: ScalarOp, *kinds: Kind) -> Signature:
    return op.resolve(kinds)


def ufunc_signature(ufunc: Any, kinds: tuple[Kind, ...], output: int = 0, dtype: Any = None) -> Signature:
    wanted = {} if dtype is None else {"signature": (*[None] * ufunc.nin, dtype)}
    dtypes = ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), **wanted)
    return Signature(dtypes[: ufunc.nin], dtypes[ufunc.nin + output])


def promote(kinds: tuple[Kind, ...]) -> DType:
    return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))


def kind_of(operand: Any) -> Kind:
    """The type of a Python number, or of anything with a dtype."""
    if type(operand) in (int, float, complex):
        return type(operand)
    return BOOL if type(operand) is bool else operand.dtype

"""`as_ufunc`: traces a function once for each loop, and hands the kernels' bodies to `@vectorize`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fuseops import faults
from fuseops.cpu import vectorize
from fuseops.cpu.ufunc_checks import Checks
from fuseops.errors import FusionError
from fuseops.graph.freezing import freeze
from fuseops.graph.node import Address, Graph, Input, Opaque, Update, View
from fuseops.proxies import trees
from fuseops.proxies.proxy import Guarded, Lazy
from fuseops.rules.composites import composite_of
from fuseops.scalar.composite import Composite
from fuseops.scalar.half import is_half
from fuseops.scalar.value import DType
from fuseops.trace.backend import ArrayBackend
from fuseops.trace.entry import Setting
from fuseops.trace.journal.effects import Effects
from fuseops.trace.replay import errstate
from fuseops.trace.replay.budget import Budget
from fuseops.trace.state.phase import Retrace
from fuseops.trace.tracer import Tracer

_SHAPE = (2,)


def as_ufunc(setting: Setting, dtypes: Sequence[DTypeLike | tuple[DTypeLike, ...]]) -> np.ufunc:
    if isinstance(dtypes, str | type | np.dtype):
        dtypes = [dtypes]
    if not dtypes:
        raise ValueError("as_ufunc needs at least one dtype")
    loops = list(dict.fromkeys(_loop(setting.function, each) for each in dtypes))
    if len({len(loop) for loop in loops}) > 1 or not loops[0]:
        raise ValueError("every loop of a ufunc must have the same number of arguments, and at least one")
    # NumPy takes the first loop that the arguments can be cast to, so the narrow ones go first.
    loops.sort(key=lambda loop: [(dtype.kind == "f", dtype.itemsize) for dtype in loop])
    with np.errstate(all="ignore"):
        bodies = [_body(setting, loop) for loop in loops]
    reference = _Reference(setting.function, tuple(_as_written(setting, loop) for loop in loops), setting)
    ufunc = vectorize.compile_ufunc(Checks(errstate.current, reference), *bodies)
    vars(ufunc)["_fuseops_loops"] = bodies  # for Numba code that calls it
    return ufunc


@np.errstate(all="ignore")
def trace_elementwise(function: Any, dtypes: tuple[DType, ...]) -> Composite:
    """The body that `as_ufunc` would compile for a function, or for an `Inlined`, under `fuse`'s default options."""
    return _body(Setting(function, None, ArrayBackend(_refuse), True, False, True, False), dtypes)


@dataclass(frozen=True)
class _Reference:
    """Gives what a ufunc calls in place of its kernel while `np.errstate` asks for checks."""

    function: Callable[..., Any]
    snapshots: tuple[Composite, ...]
    setting: Setting = field(compare=False)

    def __hash__(self) -> int:
        return hash(self.snapshots)

    def __call__(self, dtypes: tuple[DType, ...]) -> Callable[..., Any] | None:
        """The plain function, whose own masks and `errstate` excuse errors. If it has changed, the snapshot of it."""
        if not errstate.is_checked():
            return None
        snapshot = next(each for each in self.snapshots if each.inputs == dtypes)
        with faults.suppress(Exception):
            if _as_written(self.setting, dtypes) == snapshot:
                return self.function
        return snapshot


@np.errstate(all="ignore")
def _as_written(setting: Setting, dtypes: tuple[DType, ...]) -> Composite:
    return _body(setting._replace(stabilize=False), dtypes)


def _loop(function: Callable[..., Any], given: Any) -> tuple[DType, ...]:
    return tuple(np.dtype(each) for each in (given if isinstance(given, tuple) else [given] * _arity(function)))


def _arity(function: Callable[..., Any]) -> int:
    if isinstance(function, np.ufunc):
        return function.nin
    parameters = inspect.signature(function).parameters.values()
    return sum(p.kind <= p.POSITIONAL_OR_KEYWORD and p.default is p.empty for p in parameters)


def _refuse(*plan: Any) -> Any:
    raise FusionError("as_ufunc needs a function that computes its result without needing any array's values")


def _refuse_draws(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A number that was drawn once, while tracing, would serve every element of every call."""
    if type(function) is Guarded and Effects(function.proxy_value, args, kwargs).is_draw:
        tracer.fail("as_ufunc needs a function that draws no random numbers: pass them as an argument")
    return NotImplemented


def _moves_elements(graph: Graph) -> bool:
    return any(isinstance(kind, View | Update | Address | Opaque) for kind, *_ in graph.rows)


def _body(setting: Setting, dtypes: tuple[DType, ...]) -> Composite:
    setting = setting._replace(backend=ArrayBackend(_refuse), strict=True, extensions=(_refuse_draws,))
    tracer = setting.new_tracer(Budget())
    try:
        args = [tracer.wrap(np.ones(_SHAPE, dtype)) for dtype in dtypes]
        result = tracer.call(tracer.wrap(setting.function), tuple(args))
        if type(result) is not Lazy:
            raise FusionError(
                f"as_ufunc needs a function that returns one array, not {type(trees.sample(result)).__name__}"
            )
        if tracer.checks:
            raise FusionError(
                "a ufunc cannot check an integer exponent's sign: cast it to a float or an unsigned dtype"
            )
        if any(type(arg.proxy_node.kind) is not Input for arg in args):
            raise FusionError("as_ufunc needs a function that does not write to its arguments")
        graph, inputs = freeze([result.proxy_node], [arg.proxy_node for arg in args])
        numbers = [tracer.pending.bindings[node].value for node in inputs[len(args) :]]
    except Retrace:
        raise FusionError("as_ufunc needs a function whose every step fuses") from None
    finally:
        tracer.close()
    captured = [node for node in inputs[len(args) :] if node.shape]
    if not tracer.any_size or captured or result.proxy_layout.shape != _SHAPE or _moves_elements(graph):
        raise FusionError("as_ufunc needs an elementwise function: one that uses no shapes, views or captured arrays")
    if any(map(is_half, (*dtypes, result.dtype))):
        raise FusionError("Numba's ufuncs cannot take or return float16: cast to float32, or call the fused function")
    if any(dtype.kind == "c" for dtype in (*dtypes, result.dtype)):
        raise FusionError("as_ufunc needs a function that takes and returns real numbers: call the fused function")
    return composite_of(graph, len(args), numbers)

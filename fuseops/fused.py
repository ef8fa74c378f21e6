"""The `fuse` decorator, and the function that it returns."""

from __future__ import annotations

import contextlib
import functools
import logging
import operator
import os
import sys
import time
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Concatenate, Generic, Literal, ParamSpec, Self, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import DTypeLike

from fuseops import checking, devices, targets, ufuncs
from fuseops.cuda.runtime import transfers
from fuseops.dispatch import Dispatcher, Stats
from fuseops.explain import Plan, describe
from fuseops.interop import dask, labelled, numba, scipy, solvers
from fuseops.interop.dask.tasks import Options
from fuseops.log import logger
from fuseops.proxies import bytecode, classify, reach
from fuseops.trace import breaks, nested, out
from fuseops.trace.entry import Outcome, Setting, call_plainly, trace_call
from fuseops.trace.inlining import Inlined
from fuseops.trace.journal.rehearsal import Rehearsal
from fuseops.trace.numpy import callables
from fuseops.trace.sizes.history import Histories
from fuseops.trace.tracer import Tracer

Parameters = ParamSpec("Parameters")
Rest = ParamSpec("Rest")
Result = TypeVar("Result")
TargetName: TypeAlias = Literal["auto", "cpu", "vectorize", "cuda"]
_UNBOUND = (staticmethod, types.MethodType, functools.partial)


class _Signature(Generic[Parameters, Result]):
    """Tells type checkers that a callable takes its function's arguments, or else `out=` too."""

    __slots__ = ()
    if TYPE_CHECKING:

        @overload
        def __call__(self, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result: ...
        @overload
        def __call__(self, *args: Any, out: np.ndarray[Any, Any] | tuple[Any, ...] | None, **kwargs: Any) -> Result: ...
        def __call__(self, *args: Any, **kwargs: Any) -> Any: ...


class Fused(Inlined, _Signature[Parameters, Result]):
    """What `fuse` returns. Call it as you would the plain function, which is its `__wrapped__`."""

    # With __call__ as a slot, a call goes straight to the current replay, through no frame of this class.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __qualname__: str
    __wrapped__: Callable[Parameters, Result]
    has_plain_form = True
    may_be_plain = True
    """Whether a small call may run as plain NumPy."""
    takes_symbols = True
    """Whether the sizes that change between calls become symbols."""

    def __init__(
        self, function: Callable[Parameters, Result], target: TargetName, strict: bool, stabilize: bool
    ) -> None:
        if isinstance(function, type) and classify.is_users(function):
            raise TypeError(f"fuse takes a function, not a class; put it on the methods of {function.__name__}")
        if not callable(function):
            raise TypeError(f"fuse takes a function, not {type(function).__name__}; its options are keywords")
        functools.update_wrapper(self, function, updated=())
        if isinstance(function, types.FunctionType):
            public = {name: value for name, value in vars(function).items() if not name.startswith("_")}
            vars(self).update({name: value for name, value in public.items() if not hasattr(Fused, name)})
        self._options = target, strict, stabilize
        self.takes_out = out.is_free(function)
        self._for_tasks = Options(Fused, target, strict)
        plain = functools.partial(_run_plainly, _with_native_loops(function), self.takes_out, self._for_tasks)
        self._setting = Setting(
            function,
            plain if self.has_plain_form else None,
            devices.OnHost(target),
            strict,
            self.takes_out,
            stabilize,
            self.may_be_plain and not strict,
            (callables.apply, functools.partial(dask.apply, self._for_tasks), scipy.apply, numba.apply, labelled.apply),
            _offering_loops,
            Histories() if self.takes_symbols else None,
        )
        self._dispatcher = Dispatcher(self, functools.partial(_trace, self._setting, self._for_tasks))
        self._is_disabled = self.may_be_plain and os.environ.get("FUSEOPS_DISABLE", "0") not in ("", "0")
        if self._is_disabled:
            self._dispatcher.bypass(functools.partial(call_plainly, function, self.takes_out))

    def traced(self, tracer: Tracer, proxy: Any, /, *args: Any, **kwargs: Any) -> Any:
        return nested.call(tracer, proxy.__wrapped__, self.takes_out, self._setting.stabilize, *args, **kwargs)

    def explain(self, /, *args: Any, **kwargs: Any) -> Plan:
        """Describe how a call with these arguments runs: what is compiled, what is not, and why. Print the result.

        It makes the call, and then puts back all that the call changed.
        """
        if self._is_disabled:
            why = breaks.at_start_of(self.__wrapped__, "FUSEOPS_DISABLE is set")
            return describe(
                _name(self.__wrapped__), Outcome(None, self._setting.backend, [why], why.reason, is_plain=True), []
            )
        with Rehearsal() as rehearsal, transfers.logged() as moved:
            outcome = trace_call(self._setting, args, kwargs, rehearsal)
            outcome = dask.explained(outcome, (args, kwargs), self._for_tasks, self._setting)
            if outcome.is_speculative and self._dispatcher.has_stopped_speculating(args, kwargs):
                outcome.no_replay_reason = outcome.no_replay_reason or "the values that it branches on keep changing"
            return describe(getattr(self, "__qualname__", repr(self.__wrapped__)), outcome, moved)

    def check(self, /, *args: Any, **kwargs: Any) -> checking.Check:
        """Compare the results and the times of the fused and the plain function, on copies of these arguments.

        Each runs at least three times. Print the result, or read its `agrees` and `speedup`.
        """
        if not self.has_plain_form:
            raise TypeError("check compares with the plain function, and a gradient has none")
        function, takes_out = self.__wrapped__, self.takes_out
        fused: Callable[..., Any] = type(self)(function, *self._options)  # so that `stats` counts none of these calls

        def plain(*args: Any, **kwargs: Any) -> Any:
            return call_plainly(function, takes_out, args, kwargs)

        with_out = takes_out and "out" in kwargs
        call = checking.Call(function, self._setting.backend, args, kwargs)
        return checking.check(_name(function), fused, plain if with_out else function, call)

    def stats(self) -> Stats:
        """How many of the calls so far were `.replayed`, were `.traced`, and ran as `.plain` NumPy."""
        return self._dispatcher.stats()

    def as_ufunc(self, dtypes: Sequence[DTypeLike | tuple[DTypeLike, ...]] = ("float32", "float64")) -> np.ufunc:
        """A NumPy ufunc, made by Numba's `@vectorize`, for an elementwise function with one result.

        Each entry of `dtypes` adds a loop: one dtype for all the arguments, or a tuple with one for each. The ufunc is
        a snapshot of the numbers that the function captures.
        """
        return ufuncs.as_ufunc(self._setting, dtypes)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Fused[Concatenate[Any, Rest], Result], instance: object, owner: type | None = None
    ) -> Fused[Rest, Result]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """It binds if the plain callable would. A ufunc, a partial or a bound method does not."""
        plain = self.__wrapped__
        while isinstance(plain, Inlined) and hasattr(plain, "__wrapped__"):
            plain = plain.__wrapped__
        binds = isinstance(plain, Inlined) or (hasattr(type(plain), "__get__") and not isinstance(plain, _UNBOUND))
        return _Method(self, instance) if binds and instance is not None else self

    def __reduce__(self) -> Any:
        """By name if the name leads here, as it does for a decorated function. Otherwise it is fused again."""
        with contextlib.suppress(AttributeError, KeyError):
            if operator.attrgetter(self.__qualname__)(sys.modules[self.__module__]) is self:
                in_script = self.__module__ == "__main__"
                return (object.__new__, (type(self),), self._recipe) if in_script else self.__qualname__
        return type(self), (self.__wrapped__, *self._options)

    @functools.cached_property
    def _recipe(self) -> Callable[[], tuple[Any, ...]]:
        """A script's plain function, which pickle sends by name and cloudpickle by value. Neither does both for us."""
        arguments = self.__wrapped__, *self._options

        def recipe() -> tuple[Any, ...]:
            return arguments

        recipe.__module__, recipe.__qualname__ = self.__module__, f"{self.__qualname__}._recipe"
        return recipe

    def __setstate__(self, recipe: Callable[[], tuple[Any, ...]]) -> None:
        Fused.__init__(self, *recipe())

    def __repr__(self) -> str:
        return f"fuse({self.__wrapped__!r})"


def _offering_loops(code: types.CodeType) -> types.CodeType | None:
    from fuseops.loops import tracing  # a program with no loops need not load their compiler

    return tracing.hooked(code)


def _with_native_loops(function: Callable[..., Any]) -> Callable[..., Any]:
    """What a call that is left to NumPy runs. The long loops of the function and its helpers are still compiled."""
    if type(function) is not types.FunctionType:
        return function

    code: types.CodeType | None = None
    make: Callable[[], Any] | None = None

    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal code, make
        if code is not function.__code__:
            make, code = _copier_of(function), function.__code__
        return (make() if make else function)(*args, **kwargs)

    return call


def _trace(setting: Setting, options: Options, args: Any, kwargs: Any) -> Outcome:
    start = time.perf_counter()
    outcome = trace_call(setting, args, kwargs)
    if logger.isEnabledFor(logging.INFO):
        _log(_name(setting.function), outcome, (time.perf_counter() - start) * 1e3)
    if not outcome.is_plain:
        outcome.result = dask.fused(outcome.result, (args, kwargs), options)
    return outcome


def _name(function: object) -> str:
    return getattr(function, "__qualname__", None) or repr(function)


def _log(name: str, outcome: Outcome, milliseconds: float) -> None:
    if outcome.is_plain:
        logger.info("%s ran as plain NumPy, in %.1f ms with its trace: %s", name, milliseconds, outcome.breaks[0])
    elif outcome.no_replay_reason:
        logger.info("traced %s in %.1f ms, and cannot replay it: %s", name, milliseconds, outcome.no_replay_reason)
    else:
        taken = "".join(f"; break at {each}" for each in dict.fromkeys(outcome.breaks))
        logger.debug("traced %s in %.1f ms, as no earlier trace fits this call%s", name, milliseconds, taken)


def _copier_of(function: types.FunctionType) -> Callable[[], Any] | None:
    """What makes the copy that offers its loops, or None if there is nothing to gain."""
    if not ((names := reach.names_of_work(function, solvers.NAMES)) or bytecode.scan(function.__code__).has_loop):
        return None
    from fuseops.loops import plain

    return functools.partial(plain.Copier(names, fuse).copy, function)


def _run_plainly(function: Any, takes_out: bool, options: Options, args: Any, kwargs: Any) -> Any:
    result = call_plainly(function, takes_out, args, kwargs) if kwargs else function(*args)
    return result if result is None or type(result) is np.ndarray else dask.fused(result, (args, kwargs), options)


class AlwaysFused(Fused[Parameters, Result]):
    """One whose plain form is only there to raise NumPy's errors, or as a last resort."""

    __slots__ = ()
    may_be_plain = False


class _Method(functools.partial[Any]):
    """A fused function bound to an instance."""

    def explain(self, /, *args: Any, **kwargs: Any) -> Plan:
        return self.func.explain(*self.args, *args, **kwargs)  # type: ignore[attr-defined]

    def check(self, /, *args: Any, **kwargs: Any) -> checking.Check:
        return self.func.check(*self.args, *args, **kwargs)  # type: ignore[attr-defined]

    def as_ufunc(self, *args: Any, **kwargs: Any) -> np.ufunc:
        return fuse(types.MethodType(self.func, *self.args)).as_ufunc(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(types.MethodType(self.func, *self.args), name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Method) and self.func is other.func and self.args[0] is other.args[0]

    def __hash__(self) -> int:
        return hash((self.func, id(self.args[0])))


@overload
def fuse(
    function: Callable[Parameters, Result],
    /,
    *,
    target: TargetName = "auto",
    strict: bool = False,
    stabilize: bool = True,
) -> Fused[Parameters, Result]: ...
@overload
def fuse(
    *, target: TargetName = "auto", strict: bool = False, stabilize: bool = True
) -> Callable[[Callable[Parameters, Result]], Fused[Parameters, Result]]: ...
@nested.traceable
def fuse(function: Any = None, /, *, target: TargetName = "auto", strict: bool = False, stabilize: bool = True) -> Any:
    """Make a NumPy function faster, by compiling it when it is first called. Write `@fuse` or `@fuse(strict=True)`.

    Array operations are joined into kernels, which are loops that make no temporary arrays, and long Python loops
    become machine code. NumPy does any step that cannot be compiled, which is called a break.

    Parameters
    ----------
    function
        A function or a method. The helpers that it calls need no decorator.
    target
        Where the kernels run: "cpu", "cuda", or "vectorize" for Numba ufuncs on the CPU. "auto" is "cuda" for device
        arrays, and "cpu" otherwise.
    strict
        Whether a break raises `FusionError`.
    stabilize
        Whether a few formulas that overflow, such as `log(1 + exp(x))`, are replaced by forms that do not.

    Returns
    -------
    Fused
        A function that does what `function` does. It also takes `out=`, and has `explain`, `check` and `stats`.

    Examples
    --------
    >>> @fuse
    ... def length(v):
    ...     return np.sqrt((v**2).sum(axis=1))
    >>> length(np.array([[3.0, 4.0], [5.0, 12.0]]))
    array([ 5., 13.])
    """
    if function is None:
        targets.find(target)
        return functools.partial(fuse, target=target, strict=strict, stabilize=stabilize)
    return Fused(function, target, strict, stabilize)

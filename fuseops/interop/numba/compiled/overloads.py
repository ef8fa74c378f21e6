"""Finds the compiled code that a call of a Numba function runs, and compiles it if the plain call would."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from numba import typeof
from numba.core.registry import CPUDispatcher
from numba.np.numpy_support import as_dtype, ufunc_find_matching_loop
from numba.np.ufunc.dufunc import DUFunc
from numba.np.ufunc.gufunc import GUFunc

from fuseops.proxies.proxy import Guarded
from fuseops.scalar.op import kind_of
from fuseops.trace.tracer import Tracer

Args: TypeAlias = tuple[Any, ...]
Kwargs: TypeAlias = dict[str, Any]


class Overloads(NamedTuple):
    """The CompileResults of which a call runs one."""

    function: Any
    """The user's function, or the copy of it that `explain` has compiled."""
    candidates: list[Any]


def find(tracer: Tracer, callee: Guarded, args: Args, kwargs: Kwargs) -> Overloads:
    """The overloads for arguments of these types, under guards. It raises if Numba has no code for them."""
    function = callee.proxy_value
    lookup, compile_for, copy = _KINDS[type(function)]
    tracer.recorder.guard_callee(callee.proxy_source, function)
    if not (candidates := lookup(function, args, kwargs)):
        if tracer.journal.rehearsal:  # a new signature would freeze globals, and change which loop later calls pick
            function = copy(function)
        _show_globals(tracer)
        compile_for(function, args, kwargs)
        candidates = lookup(function, args, kwargs)
    if not candidates:
        raise TypeError("Numba has no code for these arguments")
    _guard(tracer, callee, function, candidates)
    return Overloads(function, candidates)


def _show_globals(tracer: Tracer) -> None:
    """Make the effects that are waiting, since Numba freezes the globals and the arrays that it finds."""
    if tracer.journal.changes_outside or tracer.pending.has_outside_writes:
        reason = "Numba compiles a function after something outside is changed"
        tracer.need_values(reason)
        tracer.disable_replay(reason)
        tracer.commit()
        tracer.flush()


def _guard(tracer: Tracer, callee: Guarded, function: Any, candidates: list[Any]) -> None:
    """`recompile` replaces every overload. A new one changes the choice, unless that needs an exact match."""
    recorder, source, is_ufunc = tracer.recorder, callee.proxy_source, type(function) is not CPUDispatcher
    table = (function._dispatcher if is_ufunc else function).overloads
    overloads = recorder.attribute(recorder.attribute(source, "_dispatcher") if is_ufunc else source, "overloads")
    if is_ufunc or not function._can_compile:
        recorder.guard(f"len({overloads}) == {len(table)}")
    if not is_ufunc:
        position = next(index for index, each in enumerate(table.values()) if each is candidates[0])
        recorder.guard(f"[*{overloads}.values()][{position}] is {recorder.constant(candidates[0])}")
        recorder.guard(f"{recorder.attribute(source, '_can_compile')} is {function._can_compile}")


def _jit_types(function: Any, args: Args, kwargs: Kwargs) -> tuple[Any, ...]:
    named = {name: typeof(value) for name, value in kwargs.items()}
    return tuple(function.fold_argument_types(tuple(map(typeof, args)), named)[1])


def _jit_lookup(function: Any, args: Args, kwargs: Kwargs) -> list[Any]:
    """One that may compile takes only an exact match. One with signatures converts the arguments to any of them."""
    exact = function.overloads.get(_jit_types(function, args, kwargs))
    return [exact] if exact else [] if function._can_compile else list(function.overloads.values())


def _jit_compile(function: Any, args: Args, kwargs: Kwargs) -> None:
    function.compile(_jit_types(function, args, kwargs))


def _jit_copy(function: Any) -> Any:
    return CPUDispatcher(function.py_func, function.locals, function.targetoptions, function._compiler.pipeline_class)


def _ufunc_lookup(function: Any, args: Args, kwargs: Kwargs) -> list[Any]:
    """NumPy picks among the loops that there are, and Numba compiles another only if none fits."""
    outs = args[function.nin :] or kwargs.get("out")
    (out,) = outs if type(outs) is tuple else (outs,)
    try:
        dtypes = function.ufunc.resolve_dtypes((*map(kind_of, args[: function.nin]), getattr(out, "dtype", None)))
    except TypeError:
        return []
    overloads = function._dispatcher.overloads.items()
    return [each for types, each in overloads if tuple(map(as_dtype, (*types.args, types.return_type))) == dtypes]


def _ufunc_compile(function: Any, args: Args, kwargs: Kwargs) -> None:
    inputs = args[: function.nin]
    if _ufunc_lookup(function, inputs, {}):
        raise TypeError("the loop does not fit the output")
    function._compile_for_args(*inputs)


def _ufunc_copy(function: Any) -> Any:
    return function if function._frozen else DUFunc(function._dispatcher.py_func, targetoptions=function.targetoptions)


def _gufunc_operands(args: Args, kwargs: Kwargs) -> Args:
    return (*args, kwargs["out"]) if "out" in kwargs else args


def _gufunc_lookup(function: Any, args: Args, kwargs: Kwargs) -> list[Any]:
    if function.is_dynamic and not function._frozen:
        dtypes = function._get_ewise_dtypes(_gufunc_operands(args, kwargs))
        if not (function.ufunc and ufunc_find_matching_loop(function.ufunc, dtypes)):
            return []
    return list(function._dispatcher.overloads.values())


def _gufunc_compile(function: Any, args: Args, kwargs: Kwargs) -> None:
    if not function._num_args_match(*(operands := _gufunc_operands(args, kwargs))):
        raise TypeError("a function with no signatures must be given its outputs")
    if function.find_ewise_function(function._get_ewise_dtypes(operands)) == (None, None):
        function.add(function._get_function_type(*operands))
    function.build_ufunc()


def _gufunc_copy(function: Any) -> Any:
    return GUFunc._rebuild(**function._reduce_states())


class _Kind(NamedTuple):
    """What differs between Numba's three decorators. Each follows the `__call__` of its class."""

    lookup: Callable[[Any, Args, Kwargs], list[Any]]
    compile: Callable[[Any, Args, Kwargs], None]
    copy: Callable[[Any], Any]


_KINDS = {
    CPUDispatcher: _Kind(_jit_lookup, _jit_compile, _jit_copy),
    DUFunc: _Kind(_ufunc_lookup, _ufunc_compile, _ufunc_copy),
    GUFunc: _Kind(_gufunc_lookup, _gufunc_compile, _gufunc_copy),
}
CLASSES = tuple(_KINDS)

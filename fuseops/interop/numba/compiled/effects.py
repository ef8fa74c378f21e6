"""Reads from the LLVM code of a function that Numba has compiled what it may do, besides returning a value."""

from __future__ import annotations

import functools
import graphlib
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from numba.core.compiler_lock import global_compiler_lock

_REAL = (
    "a?(sin|cos|tan)h?|atan2|exp(2|10|m1)?|log(2|10|1p)?|pow|sqrt|cbrt|hypot|erfc?|fmod|fabs|fmin|fmax|floor|ceil|trunc"
    "|rint|round|copysign|nextafter|numba_(l?gamma|erfc?|ldexp|frexp|exp|log|signbit)"
)
MATH = re.compile(rf"llvm\..*|({_REAL})f?")
"""The functions outside its own module that code may call, and still be a function of its arguments alone."""
_RUNTIME = re.compile(
    r"NRT_\w+|mem(cpy|move|set|cmp)|numba_(attempt_nocopy_reshape|nocopy_empty_reshape|cpowf?|get_PyUnicode_ExtendedCase)"
    r"|numba_(x|ez_|raw_|dict_|list_)\w+"  # BLAS, LAPACK and containers
    r"|numba_(unpickle|do_raise|runtime_build_excinfo_struct|gil_ensure|gil_release|fatal_error)"
    r"|PyErr_(Clear|SetString|SetNone)|PyEval_(Save|Restore)Thread"
    r"|numba_parallel_for|get_(num_threads|thread_id|sched_size)|[gs]et_parallel_chunksize|(de)?allocate_sched"
    r"|do_scheduling_(un)?signed|printf"  # a parallel loop prints only as it aborts
)
"""Those that allocate, compute, raise or share out a loop. Printing, drawing and object mode all need others."""
_ADDRESSES = ("numba.dynamic.globals", ".numba.unresolved")
"""The variables through which code reaches memory or functions that are not in its module."""
_UNPACKS_EXCEPTION = "__excinfo_unwrap_args"
_LOCAL = r'%(?:"[^"]*"|[-\w$.]+)'
_SYMBOL = re.compile(r'@(?:"([^"]*)"|([-\w$.]+))')


class Effects(NamedTuple):
    """What one compiled signature of a function may do."""

    is_contained: bool
    """Whether it reads and writes nothing but its arguments and its own memory."""
    reads_only: tuple[bool, ...]
    """For each array among its arguments, whether LLVM has proved that it neither writes to it nor keeps it."""
    counts: bool = True
    """Whether an integer in its result, such as an extent, may come from memory or from a loop. It is only a hint."""


def module_of(library: Any) -> Any:
    """A library's optimised module. Unlike `get_llvm_str`, it is there for code from Numba's cache too."""
    with global_compiler_lock:
        return library._get_module_for_linking()


def of(compiled: Any) -> Effects:
    """The effects of a CompileResult."""
    return Effects(False, ()) if compiled.objectmode else _of(compiled.library, compiled.fndesc.llvm_func_name)


@functools.lru_cache(maxsize=1024)
def _of(library: Any, entry: str) -> Effects:
    module = module_of(library)
    functions = {function.name: function for function in module.functions}
    names, is_contained = [entry], True
    for name in names:  # which grows
        if name not in functions:
            is_contained &= not name.startswith(_ADDRESSES)
        elif functions[name].is_declaration:
            is_contained &= bool(MATH.fullmatch(name) or _RUNTIME.fullmatch(name))
        elif not name.startswith(_UNPACKS_EXCEPTION):
            names += {quoted or bare for quoted, bare in _SYMBOL.findall(str(functions[name]))}.difference(names)
    # An array is passed field by field, and its fifth field points to its elements.
    pointers = (each for each in functions[entry].arguments if each.name.endswith(".4") and each.type.is_pointer)
    reads_only = tuple(not {b"readonly", b"readnone"}.isdisjoint(each.attributes) for each in pointers)
    return Effects(is_contained, reads_only, _counts(str(functions[entry])))


def _counts(text: str) -> bool:
    """Follow back each integer that a function stores in its result. A loop shows as a cycle."""
    definitions = dict(re.findall(rf"^ +({_LOCAL}) = (.*)", text, re.MULTILINE))
    fields = {"%retptr", *(name for name, line in definitions.items() if "ptr %retptr," in line)}
    stores = re.findall(rf"store (?:i64|<\d+ x i64>) ({_LOCAL}), ptr ({_LOCAL})", text)
    names, order = [value for value, field in stores if field in fields], graphlib.TopologicalSorter[str]()
    for name in names:  # which grows
        line = definitions.get(name, "")
        if line.startswith("load") or ("call " in line and "@llvm." not in line):
            return True
        order.add(name, *(operands := {*re.findall(_LOCAL, line)} & definitions.keys()))
        names += operands.difference(names)
    return has_cycle(order)


def has_cycle(graph: graphlib.TopologicalSorter[str]) -> bool:
    """Whether some node of a graph leads back to itself."""
    try:
        graph.prepare()
    except graphlib.CycleError:
        return True
    return False


def may_write(overloads: Iterable[Any], arrays: int) -> list[bool]:
    """For each array among a call's arguments, whether any of these CompileResults may write to it or return it."""
    proofs = [each if len(each := of(compiled).reads_only) == arrays else (False,) * arrays for compiled in overloads]
    return [not all(proof[index] for proof in proofs) for index in range(arrays)]

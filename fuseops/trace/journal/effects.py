"""What a call of untraced code may read, write and keep. Code that is not known to be harmless may do anything."""

from __future__ import annotations

import inspect
import logging
import operator
import random
import types
import warnings
from typing import Any

import numpy as np

from fuseops.proxies import classify, trees
from fuseops.proxies.operators import IN_PLACE, Function
from fuseops.proxies.proxy import PROXIES, Guarded, Lazy

_QUIET_MODULES = ("time", "random", "math", "logging", "warnings", "_warnings", "_py_warnings")
_QUIET_TYPES = (list, dict, set, str)
_PICKING: tuple[str, ...] = (
    "argwhere",
    "compress",
    "delete",
    "extract",
    "flatnonzero",
    "nonzero",
    "repeat",
    "trim_zeros",
    "where",
)
_PICKING += ("intersect1d", "setdiff1d", "setxor1d", "union1d", "unique", "unique_counts", "unique_values")
_ASSIGNMENTS = (operator.setitem, *IN_PLACE.values())
_IN_PLACE: tuple[Any, ...] = (np.put, np.putmask, np.place, np.copyto, np.fill_diagonal, np.put_along_axis)
_IN_PLACE += (np.ndarray.sort, np.ndarray.partition, np.ndarray.fill, np.ndarray.put)


class Effects:
    """What can be told about an untraced call before it is made."""

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        parts = list(trees.walk((*args, *kwargs.values())))[1:]
        self.lazies = lazies = [part for part in parts if type(part) is Lazy]
        guarded = [part.proxy_value for part in parts if type(part) is Guarded]
        local = [part for part in parts if is_local(part)]
        is_data = all(type(part) in trees.MUTABLE for part in local)

        self.is_numpy = _is_numpy(function) or (bool(lazies) and is_operator(function))
        is_store = is_quiet_store(function, trees.specimen(args[:2]))
        is_memo = classify.is_cached(function) and function.cache_parameters()["maxsize"] != 0
        self.is_memo = is_memo = is_memo and not (local or lazies) and all(map(classify.is_code, guarded))
        """It is a cached function, whose own code runs only if its arguments are new."""
        is_filter = {type(each) for each in guarded} == {warnings.catch_warnings} and not (local or lazies)
        is_pure = self.is_numpy and not guarded and "overwrite_input" not in kwargs
        is_pure &= not any(lazy.dtype.hasobject for lazy in lazies)

        is_assignment = any(function is each for each in _ASSIGNMENTS) or (bool(args) and _works_in_place(function))
        self._outs = [x for x in trees.walk(args[0] if is_assignment else kwargs.get("out")) if type(x) is Lazy]
        self._has_known_writes = is_assignment or is_memo or bool(self._outs)
        may_work_in_place = classify.package_of(function) == "numpy" and "testing" not in classify.module_of(function)
        self._in_place = [x for x in args[:1] if type(x) is Lazy and may_work_in_place]

        only_reads_data = is_data and (self.is_numpy or function is print)
        self.escapee = local[0] if local and not only_reads_data else None
        """Something that the function made and goes on holding, which the callee may keep, fill or call."""
        self.takes_arrays = bool(lazies) or any(map(classify.is_array_like, guarded[1:] if is_store else guarded))
        self.is_store = is_store
        self.is_draw = _is_draw(function) and not (guarded or self._outs)
        self.has_varying_shapes = bool(lazies) and _has_varying_shapes(function, args)
        """The shapes of its results depend on values."""
        self.is_pure = is_pure or is_memo or (_gives_an_object(function) and not (guarded or local or lazies))
        """It reads and writes nothing but its arguments."""
        self.targets = [out for out in self._outs if is_pure and not out.proxy_storage.fresh]
        """The outside arrays that it writes to, if it changes nothing else."""
        self.is_repeatable = self.is_pure and not self.targets
        """It changes nothing outside the call, unless `wrote` says so afterwards."""
        self.is_quiet = is_store or is_memo or is_filter or (_is_quiet(function) and is_data and not guarded)
        """It writes to no array, so pending work can wait."""
        self.is_filter = is_filter
        """It only changes which warnings are shown."""
        self.may_write_unseen = is_memo or (bool(lazies) and not self._has_known_writes and not is_operator(function))
        """If it raises, there is no telling whether it had written to an argument."""
        self.may_keep = not self.is_quiet or is_store or classify.receiver_of(function) is not None
        """It may hold on to an argument."""

    def wrote(self, result: object) -> bool:
        """A function of NumPy that writes to an argument returns that argument, or nothing."""
        returned = {id(part) for part in (result if type(result) is tuple else [result])}
        shows_write = result is None or any(id(lazy.proxy_array) in returned for lazy in self.lazies)
        return shows_write and not self._has_known_writes

    def written(self, result: object) -> list[Lazy]:
        """The arrays that NumPy has written to, even if that changed nothing in them."""
        return self._outs + self._in_place if result is None else self._outs


def is_local(value: object) -> bool:
    """Whether this is an object of the traced function's own, into which a real array could be put unseen."""
    if type(value) in PROXIES or classify.is_inert(value):
        return False
    return type(value) in trees.MUTABLE or trees.children(value) is None


def is_opaque(value: object) -> bool:
    """Whether this is an object of the traced function's own that may hold proxies, and that cannot be gone through."""
    return is_local(value) and type(value) is not np.ndarray and trees.children(value) is None


def _has_varying_shapes(function: Function, args: tuple[Any, ...]) -> bool:
    if function is operator.getitem:
        return any(type(part) is Lazy and part.dtype == np.bool_ for part in trees.walk(args[1:]))
    return getattr(function, "__name__", "") in _PICKING and (function is not np.where or len(args) == 1)


def _is_quiet(function: Function) -> bool:
    """Whether a function writes to no array, given arguments that are neither arrays nor code."""
    if function is print or type(classify.receiver_of(function)) in _QUIET_TYPES:
        return True
    if classify.package_of(function) == "numpy":
        holds_arrays = classify.receiver_of(function) is not None or inspect.isfunction(type(function).__call__)
        return not holds_arrays or classify.module_of(function).startswith("numpy.random")
    return classify.package_of(function) in _QUIET_MODULES


def _is_draw(function: Function) -> bool:
    """Whether this is a method of a random generator that changes only the generator's state."""
    is_generator = type(classify.receiver_of(function)) in (np.random.Generator, np.random.RandomState, random.Random)
    return is_generator and function.__name__ not in ("shuffle", "permuted", "spawn")


def _works_in_place(function: Function) -> bool:
    """Whether this is a function of NumPy that writes to its first argument."""
    is_at = isinstance(classify.receiver_of(function), np.ufunc) and function.__name__ == "at"
    return is_at or any(function is each for each in _IN_PLACE)


def _gives_an_object(function: Function) -> bool:
    """Whether this function makes a generator or finds a logger, which may be done any number of times."""
    return function is np.random.default_rng or function is logging.getLogger


def _is_numpy(function: Function) -> bool:
    """Whether this is a function of NumPy that keeps no state, and that shows its writes in what it returns."""
    name, receiver = getattr(function, "__name__", ""), classify.receiver_of(function)
    if type(ufunc := function if receiver is None else receiver) is np.ufunc:
        return classify.is_pure_ufunc(ufunc)
    has_state = classify.module_of(function).startswith("numpy.random") or name.startswith("set")
    is_function = type(function) is not np.vectorize and receiver is None
    return classify.package_of(function) == "numpy" and is_function and not has_state


def is_operator(function: Function) -> bool:
    """Whether this is a builtin that leaves all the work to its operand, and changes none but by assigning to it."""
    is_builtin = (
        classify.package_of(function) in ("_operator", "builtins", "math") and classify.receiver_of(function) is None
    )
    return is_builtin and function not in (setattr, delattr, print)


def is_quiet_store(function: Function, args: tuple[Any, ...]) -> bool:
    """Whether this call sets an item or an attribute, with no code of the owner's running."""
    if function is operator.setitem:
        return type(args[0]) in (list, dict)
    if function is not setattr:
        return False
    kind: Any = type(args[0])
    descriptor = inspect.getattr_static(kind, args[1], None)
    plain = not hasattr(descriptor, "__set__") or isinstance(descriptor, types.MemberDescriptorType)
    return plain and kind.__setattr__ in (object.__setattr__, types.SimpleNamespace.__setattr__)

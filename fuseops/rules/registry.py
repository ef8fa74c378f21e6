"""The table of NumPy rules, and the check that gives each only what it accepts."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from fuseops.builder.arguments import into_out
from fuseops.builder.builder import Builder
from fuseops.builder.refusals import Unfused, kernel_dtype, real_or_complex, unsupported
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Guarded, Lazy, Number, Selected
from fuseops.scalar.value import DType

Rule = TypeVar("Rule", bound=Function)

MAX_NESTING = 64
"""Lists inside lists. NumPy's arrays have no more axes, and a list that holds itself has no end."""
_WITHOUT_DTYPE = frozenset({bool, int, float, str, slice, type(None), type(...)})
"""The commonest arguments that are no arrays."""
_WITH_DTYPE = (complex, np.dtype, np.number, np.datetime64)


def any_dtype(dtype: DType) -> bool:
    """The `dtypes` of a rule that reads no element, such as a view's."""
    return True


@dataclass(frozen=True)
class NumPyRule:
    """What one function adds to the graph, and the arguments that fuse. Any others raise Unfused, for a break."""

    function: Function
    build: Function
    """Takes the builder and the function's arguments. The keywords that fuse are those in its signature."""
    dtypes: Callable[[DType], bool] = kernel_dtype
    """Whether an operand may have a dtype."""
    takes_out: bool = False
    """Whether the result may go to an `out=` of its own shape and dtype, which `build` does not see."""
    is_elementwise: bool = False
    """Whether it may also be applied to the elements that a mask did not pick."""
    takes_selected: bool = False
    """Whether it takes `x[mask]` as it is, and so needs no compaction."""
    creates: bool = False
    """Whether it is used even with no array among the arguments."""
    needs_tracer: bool = False
    """Whether the builder must be a Tracer, as it must to run NumPy's own Python code or to read outside state."""

    def __call__(self, builder: Builder, /, *args: object, **kwargs: object) -> Any:
        if self.dtypes is not any_dtype:
            _check_operands(args, self.dtypes)
        if not kwargs:
            return self.build(builder, *args)
        self._check_keywords(kwargs)
        out = kwargs.pop("out", None) if self.takes_out else None
        result = self.build(builder, *args, **kwargs)
        return result if out is None else into_out(builder, out, result)

    @functools.cached_property
    def _keywords(self) -> tuple[set[str] | None, set[str] | None]:
        """Those that the function takes, and those that the rule does. Reading signatures would slow the import."""
        own = _keywords_of(self.build)
        return _keywords_of(self.function), own | {"out"} if self.takes_out and own is not None else own

    def _check_keywords(self, kwargs: dict[str, Any]) -> None:
        valid, fused = self._keywords
        if valid is not None and not kwargs.keys() <= valid:
            raise TypeError("the function has no such keyword")
        if fused is not None and not kwargs.keys() <= fused:
            raise Unfused(f"its {min(kwargs.keys() - fused)}= argument is not fused")
        if self.dtypes is not any_dtype:
            _check_operands(kwargs.values(), self.dtypes)


RULES: dict[Function, NumPyRule] = {}
"""The rule of each function."""


def rule_for(
    *functions: Any,
    dtypes: Callable[[DType], bool] = kernel_dtype,
    takes_out: bool = False,
    is_elementwise: bool = False,
    takes_selected: bool = False,
    creates: bool = False,
    needs_tracer: bool = False,
) -> Callable[[Rule], Rule]:
    """A decorator that registers the rule of some functions. The options are the fields of NumPyRule."""

    def register(build: Rule) -> Rule:
        for function in functions:
            RULES[function] = NumPyRule(
                function, build, dtypes, takes_out, is_elementwise, takes_selected, creates, needs_tracer
            )
        return build

    return register


def apply_rule(
    builder: Builder,
    rule: Function,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    dtypes: Callable[[DType], bool] = kernel_dtype,
) -> Any:
    """Apply a rule to a call's arguments. `dtypes` serves for one that is no NumPyRule."""
    if type(rule) is not NumPyRule:
        _check_operands((*args, *kwargs.values()), dtypes)
    if not builder.rule_depth:
        builder.begin_operation()
    builder.rule_depth += 1
    try:
        return rule(builder, *args, **kwargs)
    finally:
        builder.rule_depth -= 1


def accepted_by(rule: Function | None) -> Callable[[DType], bool]:
    """The dtypes that a rule takes under a mask, where even a view is a copy that a kernel makes."""
    return real_or_complex if type(rule) is NumPyRule and rule.dtypes is not kernel_dtype else kernel_dtype


def _keywords_of(function: Function) -> set[str] | None:
    """The keywords that a function takes. None if it takes any, or does not say."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return None
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        return None
    return {each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)}


def _check_operands(values: Iterable[Any], accepts: Callable[[DType], bool], depth: int = 0) -> None:
    """Raises Unfused if an array, a scalar or a dtype among the values, or in their lists and tuples, is not accepted.

    A string may be an option, or name a dtype, or be data. It is checked where a rule converts it.
    """
    for value in values:
        if (kind := type(value)) in _WITHOUT_DTYPE:
            continue
        if kind is Guarded and value.proxy_parts is None:  # a break is always right, so this needs no guard
            kind = type(value := value.proxy_value)
        if kind is Lazy or kind is Selected or kind is np.ndarray:
            dtype = value.dtype
        elif kind is Number:
            if value.proxy_scalar is not None or not isinstance(value.proxy_value, complex | np.complex64):
                continue
            dtype = np.result_type(value.proxy_value)
        elif kind is tuple or kind is list:
            if depth == MAX_NESTING:
                raise Unfused("a sequence is nested too deeply")
            _check_operands(value, accepts, depth + 1)
            continue
        elif issubclass(kind, _WITH_DTYPE):
            dtype = np.result_type(value)
        else:
            continue
        if not accepts(dtype):
            raise unsupported(dtype)

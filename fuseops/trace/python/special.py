"""Traces into the special methods of the user's classes, such as `__add__` and `__getitem__`."""

from __future__ import annotations

import inspect
import operator
from typing import Any

from fuseops.proxies import classify
from fuseops.proxies.operators import BINARY, IN_PLACE, UNARY
from fuseops.proxies.proxy import Guarded, Number
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary

_OF_ONE = {id(function): f"__{name}__" for name, function in UNARY.items()} | {
    id(len): "__len__",
    id(operator.getitem): "__getitem__",
    id(operator.setitem): "__setitem__",
}
"""What only its first operand has a say in."""
_OF_TWO = {id(function): name for table in (BINARY, IN_PLACE) for name, function in table.items()}


def call(tracer: Tracer, function: Any, args: tuple[Any, ...]) -> list[Any]:
    """An operator's result, as a list of one, or of none unless a method of the user's comes first."""
    if id(function) in _OF_ONE:
        return _call(tracer, _OF_ONE[id(function)], *args)
    if id(function) not in _OF_TWO or len(args) != 2 or (first := _first_method(tracer, function, *args)) is None:
        return []
    found = _call(tracer, *first)
    if not found or found[0] is not NotImplemented:
        return found
    tracer.give_up(reason := f"{type(first[1].proxy_value).__name__}.{first[0]} returns NotImplemented")
    return [boundary.outside(tracer, _resume, (function, first[0], *args), {}, reason)]


def _first_method(tracer: Tracer, function: Any, left: Any, right: Any) -> tuple[str, Any, Any] | None:
    """The name and the arguments of the first method that Python would call and that may not decline."""
    name = _OF_TWO[id(function)]
    if type(left.proxy_value if type(left) is Number else left) in (int, float):
        return f"__r{name}__", right, left
    if not _is_users(left) or (_is_object(right) and type(right.proxy_value) is not type(left.proxy_value)):
        return None  # a subclass on the right would come first
    if function is not BINARY[name]:
        kind = tracer.journal.constant(type(left.proxy_value))
        name = f"i{name}" if tracer.journal.ask(hasattr, kind, tracer.journal.constant(f"__i{name}__")) else name
    return f"__{name}__", left, right


def _resume(function: Any, declined: str, left: Any, right: Any) -> Any:
    """What is left of an operator once a method has declined, since that must not run again."""
    name = _OF_TWO[id(function)]
    methods = [f"__i{name}__", f"__{name}__", f"__r{name}__"]
    for method in methods[methods.index(declined) + 1 : 2 if type(left) is type(right) else 3]:
        owner, other = (right, left) if method == methods[2] else (left, right)
        if hasattr(type(owner), method) and (result := getattr(owner, method)(other)) is not NotImplemented:
            return result
    return function(*(type(type(each).__name__, (), {})() for each in (left, right)))  # for Python's own error


def _is_object(value: Any) -> bool:
    return type(value) is Guarded and value.proxy_parts is None


def _is_users(value: Any) -> bool:
    if not _is_object(value) or isinstance(value.proxy_value, type | int | float):
        return False
    return classify.is_users(type(value.proxy_value)) and not classify.is_array_like(value.proxy_value)


def _call(tracer: Tracer, name: str, owner: Any, *others: Any) -> list[Any]:
    """Call a special method, if it is a Python function of the user's."""
    if not (tracer.may_defer and _is_users(owner)):
        return []
    kind = type(owner.proxy_value)
    found = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
    if not (inspect.isfunction(found) and classify.is_users(found)):
        return []
    method = tracer.wrap(*tracer.journal.attribute(tracer.journal.constant(kind), name))
    return [tracer.call(method, (owner, *others))]

"""Traces into the special methods of the user's classes, such as `__add__` and `__getitem__`."""

from __future__ import annotations

import inspect
import operator
from typing import Any

from fuseops.proxies import classify
from fuseops.proxies.operators import BINARY, IN_PLACE, UNARY
from fuseops.proxies.proxy import Guarded, Number
from fuseops.trace.tracer import Tracer

_OF_ONE = {id(function): f"__{name}__" for name, function in UNARY.items()} | {
    id(len): "__len__",
    id(operator.getitem): "__getitem__",
    id(operator.setitem): "__setitem__",
}
"""What only its first operand has a say in."""
_OF_TWO = {id(function): name for table in (BINARY, IN_PLACE) for name, function in table.items()}


def call(tracer: Tracer, function: Any, args: tuple[Any, ...]) -> Any:
    """Do an operator as Python would. It gives NotImplemented unless a method of the user's comes first."""
    if id(function) in _OF_ONE:
        return _call(tracer, _OF_ONE[id(function)], *args)
    if id(function) not in _OF_TWO or len(args) != 2:
        return NotImplemented
    (left, right), name = args, _OF_TWO[id(function)]
    if type(left.proxy_value if type(left) is Number else left) in (int, float):
        return _call(tracer, f"__r{name}__", right, left)
    if not _is_users(left) or (_is_object(right) and type(right.proxy_value) is not type(left.proxy_value)):
        return NotImplemented  # a subclass on the right would come first
    if function is not BINARY[name]:
        kind = tracer.journal.constant(type(left.proxy_value))
        name = f"i{name}" if tracer.journal.ask(hasattr, kind, tracer.journal.constant(f"__i{name}__")) else name
    return _call(tracer, f"__{name}__", left, right)


def _is_object(value: Any) -> bool:
    return type(value) is Guarded and value.proxy_parts is None


def _is_users(value: Any) -> bool:
    if not _is_object(value) or isinstance(value.proxy_value, type | int | float):
        return False
    return classify.is_users(type(value.proxy_value)) and not classify.is_array_like(value.proxy_value)


def _call(tracer: Tracer, name: str, owner: Any, *others: Any) -> Any:
    """Call a special method, if it is a Python function of the user's."""
    if not (tracer.may_defer and _is_users(owner)):
        return NotImplemented
    kind = type(owner.proxy_value)
    found = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
    if not (inspect.isfunction(found) and classify.is_users(found)):
        return NotImplemented
    method = tracer.wrap(*tracer.journal.attribute(tracer.journal.constant(kind), name))
    if (result := tracer.call(method, (owner, *others))) is NotImplemented:
        tracer.give_up(f"{kind.__name__}.{name} returns NotImplemented")
    return result

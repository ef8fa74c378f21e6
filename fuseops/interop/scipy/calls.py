"""Decides what becomes of a call of one of SciPy's distributions, of its method, or of a statistic."""

from __future__ import annotations

import functools
import inspect
import operator
import types
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from fuseops.builder.refusals import Unfused
from fuseops.interop.scipy import descriptive, multivariate, univariate
from fuseops.interop.scipy.attempts import attempt
from fuseops.interop.scipy.families import FAMILIES
from fuseops.proxies import classify, trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Guarded
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary
from fuseops.trace.untraced.postponed import Postponed

_MULTIVARIATE = type(stats.multivariate_normal)
_NAMES = {type(getattr(stats, name)): name for name in (*FAMILIES, "multivariate_normal")}
"""By its class, the name of each distribution that fuses. A frozen one holds another instance of that class."""
_HOOKS = (*univariate.METHODS, "argcheck", "get_support", "support_mask", "nonzero")
_REPLACEABLE = (*univariate.METHODS, "freeze", "__call__", *(f"_{name}" for name in _HOOKS))


@dataclass(frozen=True, eq=False)
class Frozen(Postponed):
    """The parts of a frozen distribution that the function has made. Making the real one takes SciPy 0.3 ms."""

    methods: dict[str, Function]
    """Each takes the points."""


class _Stock:
    """Tells whether a distribution, or its method, is still as SciPy made it. Users may replace its parts."""

    def __init__(self, kind: Any) -> None:
        names = [name for name in _REPLACEABLE if hasattr(kind, name)]
        self._kind, self._members, self._family = kind, operator.attrgetter(*names), FAMILIES.get(_NAMES[kind])
        self._names, self._expected = frozenset(names), self._members(kind)
        self.is_scipys = all(inspect.isfunction(x) and classify.package_of_code(x) == "scipy" for x in self._expected)

    def holds(self, callee: Any, function: object) -> bool:
        distribution, family = getattr(callee, "__self__", callee), self._family
        return (
            getattr(callee, "__func__", None) is function
            and type(distribution) is self._kind
            and self._members(self._kind) == self._expected
            and self._names.isdisjoint(vars(distribution))
            and (not family or ((distribution.a, distribution.b) == family.support and distribution.badvalue is np.nan))
        )


_stock: Any = functools.cache(_Stock)


def stock_method(callee: Any) -> tuple[str, str, tuple[str, ...] | None] | None:
    """The family and the name of a bound method that has formulas, and a frozen distribution's keywords."""
    owner, name = callee.__self__, getattr(callee.__func__, "__name__", "")
    is_frozen = type(owner) in (_frozen_kind("norm"), _frozen_kind("poisson"))
    distribution = owner.dist if is_frozen else owner
    family = _NAMES.get(kind := type(distribution))
    if family not in FAMILIES or name not in _methods(distribution) or not _stock(kind).is_scipys:
        return None
    is_own = callee.__func__ is getattr(type(owner), name) and classify.package_of(callee.__func__) == "scipy"
    is_stock = is_own and _stock(kind).holds(distribution, None)
    return (family, name, tuple(owner.kwds) if is_frozen else None) if is_stock else None


def call(tracer: Tracer, callee: Guarded, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Do the call, or give NotImplemented if it is not that of a distribution or a method that fuses."""
    target = callee.proxy_value
    if type(target) is types.FunctionType:
        return _call_statistic(tracer, callee, args, kwargs)
    distribution, function = (target.__self__, target.__func__) if type(target) is types.MethodType else (target, None)
    kind, method = type(distribution), getattr(function, "__name__", "freeze")
    if kind is _frozen_kind(_NAMES[_MULTIVARIATE]) and method in multivariate.METHODS:
        return _call_factored(tracer, callee, method, args, kwargs)
    if (name := _NAMES.get(kind)) is None or (kind is _MULTIVARIATE and tracer.on_gpu):
        return _call_unfused(tracer, callee, args, kwargs)
    if method not in (*_methods(distribution), "freeze") or not _is_stock(tracer, callee, kind, function):
        return _call_unfused(tracer, callee, args, kwargs)
    if method != "freeze" and all(classify.is_inert(x) for x in (*args, *kwargs.values())):
        return tracer.evaluate(target, args, kwargs)  # once, as for `t.ppf(0.975, 9)`
    if method == "freeze":
        step = functools.partial(_freeze, callee, distribution)
    else:
        step = functools.partial(_evaluate, distribution, method)
    return attempt(tracer, step, callee, f"scipy.stats.{name}{f'.{method}' if function else ''}()", args, kwargs)


def _call_unfused(tracer: Tracer, callee: Guarded, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Take a break for a generic method. A trace into one would fail, and the work so far would be done again."""
    owner, function = (getattr(callee.proxy_value, name, None) for name in ("__self__", "__func__"))
    if not (isinstance(owner, stats.rv_continuous | stats.rv_discrete) and inspect.isfunction(function)):
        return NotImplemented
    if function.__name__ not in (*univariate.METHODS, "rvs") or classify.package_of_code(function) != "scipy":
        return NotImplemented
    tracer.recorder.guard_type(tracer.journal.attribute(callee.proxy_known, "__self__").source, owner)
    tracer.recorder.guard_identity(tracer.journal.attribute(callee.proxy_known, "__func__").source, function)
    return boundary.outside(
        tracer, callee, args, kwargs, f"scipy.stats.{owner.name}.{function.__name__}() is not fused"
    )


def _call_statistic(tracer: Tracer, callee: Guarded, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    function, name = callee.proxy_value, callee.proxy_value.__name__
    if name not in descriptive.STATISTICS or classify.package_of_code(function) != "scipy":
        return NotImplemented
    if function is not getattr(stats, name):  # that of `mstats`
        return NotImplemented
    tracer.recorder.guard_callee(callee.proxy_source, function)
    step = functools.partial(descriptive.evaluate, name, function)
    return attempt(tracer, step, callee, f"scipy.stats.{name}()", args, kwargs)


def _call_factored(tracer: Tracer, callee: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A method of a multivariate normal that was frozen outside. A univariate one's is simply traced."""
    frozen, function = callee.__self__, callee.proxy_value.__func__
    is_stock = classify.package_of_code(function) == "scipy" and _is_stock(tracer, frozen._dist, _MULTIVARIATE, None)
    if not (is_stock and tracer.journal.ask(multivariate.has_regular_factors, frozen.proxy_known)):
        return NotImplemented
    tracer.recorder.guard_identity(tracer.journal.attribute(callee.proxy_known, "__func__").source, function)

    def step(tracer: Tracer, /, x: Any) -> Any:
        return getattr(multivariate.from_frozen(tracer, frozen), method)(x)

    return attempt(tracer, step, callee, f".{method}()", args, kwargs)


def _is_stock(tracer: Tracer, callee: Guarded, kind: type, function: Any) -> bool:
    if not (stock := _stock(kind)).is_scipys or not (function is None or getattr(kind, function.__name__) is function):
        _stock.cache_clear()
        return False
    return bool(tracer.journal.ask(stock.holds, callee.proxy_known, tracer.journal.constant(function)))


def _methods(distribution: object) -> tuple[str, ...]:
    kind = type(distribution)
    return multivariate.METHODS if kind is _MULTIVARIATE else univariate.methods_of(FAMILIES[_NAMES[kind]])


def _evaluate(distribution: Any, method: str, tracer: Tracer, /, *args: Any, **kwargs: Any) -> Any:
    given = _signature(getattr(type(distribution), method)).bind(distribution, *args, **kwargs)
    _, points, *parameters = given.args
    return _bound(distribution, tracer, *parameters, **given.kwargs)[method](points)


_signature = functools.cache(inspect.signature)


def _bound(distribution: Any, tracer: Tracer, /, *args: Any, **kwargs: Any) -> dict[str, Function]:
    """The methods of the distribution with these parameters."""
    if type(distribution) is _MULTIVARIATE:
        normal = multivariate.from_arguments(tracer, *args, **kwargs)
        return {name: getattr(normal, name) for name in multivariate.METHODS}
    family, parameters = FAMILIES[_NAMES[type(distribution)]], distribution._parse_args(*args, **kwargs)
    return {
        name: functools.partial(univariate.evaluate, tracer, family, name, *parameters)
        for name in _methods(distribution)
    }


def _freeze(maker: Guarded, distribution: Any, tracer: Tracer, /, *args: Any, **kwargs: Any) -> Guarded:
    kind, methods = _frozen_kind(_NAMES[type(distribution)]), _bound(distribution, tracer, *args, **kwargs)
    if type(distribution) is _MULTIVARIATE:
        kept = multivariate.as_kept(tracer, *args, **kwargs)
        return Guarded.to_come(tracer, Frozen(kind, multivariate.freeze, (maker, *kept), {}, methods))
    if any(type(part) in trees.MUTABLE for part in trees.walk((*args, *kwargs.values()))):
        raise Unfused("it would keep a list that the function made")
    return Guarded.to_come(tracer, Frozen(kind, operator.call, (maker, *args), kwargs, methods))


@functools.cache
def _frozen_kind(name: str) -> type:
    distribution = getattr(stats, name)
    return type(distribution(*[1] * getattr(distribution, "numargs", 0)))


def attribute(tracer: Tracer, frozen: Guarded, name: str) -> Any:
    """What the function holds for a method of a distribution that it has frozen."""
    if type(parts := frozen.proxy_parts) is not Frozen or name not in parts.methods:
        return NotImplemented
    real = getattr(parts.kind, name)
    if not inspect.isfunction(real) or classify.package_of_code(real) != "scipy":
        return NotImplemented
    tracer.recorder.guard_identity(tracer.recorder.attribute(tracer.recorder.constant(parts.kind), name), real)
    return functools.partial(_call_frozen, tracer, name, real, frozen)


def _call_frozen(tracer: Tracer, name: str, real: Function, /, *args: Any, **kwargs: Any) -> Any:
    parts, phase = args[0].proxy_parts, tracer.phase
    if parts is None or phase.is_eager or phase.is_forwarding or phase.failure:
        return tracer.call(real, args, kwargs)

    def step(tracer: Tracer, /, *args: Any, **kwargs: Any) -> Any:
        return parts.methods[name](_signature(real).bind(*args, **kwargs).args[1])

    return attempt(tracer, step, real, f".{name}()", args, kwargs)

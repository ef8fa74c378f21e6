"""Elementwise steps and reductions. Each is done on the values and on the miniatures, and the two must agree."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuseops.builder.arguments import array, settled
from fuseops.builder.refusals import Unfused
from fuseops.interop.labelled.parts import Library, Parts, ask, shared_axes
from fuseops.proxies import classify, trees
from fuseops.proxies.data import is_data
from fuseops.proxies.operators import IN_PLACE, Function
from fuseops.proxies.proxy import PROXIES, Guarded, Lazy, Number
from fuseops.proxies.storage import Known
from fuseops.trace.tracer import Tracer

FOLDS = ("sum", "prod", "mean", "var", "std", "min", "max", "any", "all", "count")


def with_keywords(function: Function, names: Sequence[str], /, *args: Any) -> Any:
    """Call a function whose last arguments are keywords with these names."""
    split = len(args) - len(names)
    return function(*args[:split], **dict(zip(names, args[split:], strict=True)))


def mapped(
    tracer: Tracer, library: Library, real: Function, on_values: Function, operands: Sequence[Any], names: Sequence[str]
) -> Parts:
    """`real` is the library's step, and `on_values` is NumPy's. Labelled operands come as their parts."""
    axes = library.align(tracer, real, operands)
    if names:
        real, on_values = (functools.partial(with_keywords, each, names) for each in (real, on_values))
    miniature = ask(tracer, real, [small(tracer, library, x) for x in operands])
    dtype = _dtype_of(library, miniature.value, operands)
    compute = library.update if real in IN_PLACE.values() else library.compute
    values = compute(tracer, on_values, operands, miniature.value)
    if type(values) is not Lazy or values.dtype != dtype:
        raise Unfused(f"the library gives {dtype}, and NumPy does not")
    return Parts(library, values, miniature, shared_axes(miniature.value, axes, operands))


def small(tracer: Tracer, library: Library, x: Any) -> Known:
    """An operand as the miniatures get it. A number is a constant there, since its value decides no label."""
    if type(x) is Parts:
        return x.miniature
    if type(x) is Lazy:
        return tracer.journal.constant(library.stand_in(x))
    if type(x) is not Number and (type(x) in PROXIES or trees.children(x) is not None or not is_data(x)):
        raise Unfused(f"an operand of type {type(trees.sample(x)).__name__} is not fused")
    return tracer.journal.constant(trees.sample(x))


def _dtype_of(library: Library, miniature: Any, operands: Sequence[Any]) -> Any:
    packages = {classify.package_of(type(x.miniature.value)) for x in operands if type(x) is Parts}
    if classify.package_of(type(miniature)) not in packages or (values := library.values(miniature)) is None:
        raise Unfused("its result is not a labelled array of plain numbers")
    return values.dtype


def reduced(tracer: Tracer, x: Parts, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The library's method of this name, which is one of FOLDS."""
    args, kwargs = settled(tracer, (args, kwargs))
    values, axes, skips_nan, ddof, keywords = x.library.reduction(x, name, *args, **kwargs)
    answer = ask(tracer, operator.methodcaller(name, **keywords), [x.miniature])
    is_scalar = isinstance(answer.value, np.generic)
    dtype = answer.value.dtype if is_scalar else _dtype_of(x.library, answer.value, [x])
    options = {"ddof": ddof} if name in ("var", "std") else {}
    if not axes or math.prod(values.shape[axis] for axis in axes) <= options.get("ddof", 0):
        raise Unfused("there are too few elements")
    if name == "count":
        result = np.count_nonzero(values == values, axes)
    elif name in ("any", "all") and values.dtype.kind == "f":
        raise Unfused("NaN may count as true or be skipped")
    else:
        fold = getattr(np, f"nan{name}" if skips_nan and values.dtype.kind == "f" else name)
        result = fold(values, axes, **options)
    result = result.astype(dtype) if options else result
    if result.dtype != dtype or (x.axes and np.ndim(answer.value) != result.ndim):
        raise Unfused(f"the library gives another shape or dtype than NumPy's {name}")
    kept = shared_axes(answer.value, [labels for axis, labels in enumerate(x.axes) if axis not in axes], [x])
    return result if is_scalar else Guarded.to_come(tracer, Parts(x.library, array(result), answer, kept))

"""Single draws from a `np.random.Generator`. They call NumPy's own C functions, and so give its stream."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from llvmlite import ir

from fuseops.cpu.draws import numpy_function
from fuseops.cpu.runtime import capi
from fuseops.loops.emit import arithmetic, views
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import FLOAT, Capture, Item, NotCompiled, Number, Static, describe
from fuseops.scalar.value import Value, llvm_type


def _state(site: Site, rng: Capture) -> Value:
    """The generator's `bitgen_t`."""
    code = site.code
    capsule = site.capture(site.capture(rng.path, "attribute", "bit_generator").path, "attribute", "capsule")
    site.written.add(rng.path)
    with code.builder.goto_block(site.prologue):
        held = site.object_at(capsule.path)
        return code.invoke(
            capi.python("PyCapsule_GetPointer"), held, code.invoke(capi.python("PyCapsule_GetName"), held)
        )


def _real(site: Site, item: Item | float) -> Value:
    if isinstance(item, float):
        return site.code.constant(item, FLOAT)
    if type(item := site.open(item)) is not Number:
        raise NotCompiled(f"it draws with {describe(item)} as a parameter")
    return arithmetic.converted(item, FLOAT)


def _draw(site: Site, rng: Capture, name: str, *parameters: Value) -> Number:
    code, args = site.code, [_state(site, rng).ir, *(each.ir for each in parameters)]
    signature = ir.FunctionType(llvm_type(FLOAT), [arg.type for arg in args])
    return Number(Value(code, code.builder.call(code.pointer(numpy_function(name), signature), args), FLOAT), True)


def _scale(site: Site, item: Item | float) -> Value:
    scale = _real(site, item)
    site.require(scale.view("i8") >= 0)
    return scale


def _uniform(site: Site, rng: Capture, low: Item | float = 0.0, high: Item | float = 1.0) -> Number:
    start = _real(site, low)
    width = _real(site, high) - start
    site.require((width.view("i8") >= 0) & (width < np.inf))
    return _draw(site, rng, "uniform", start, width)


def _integers(site: Site, rng: Capture, low: Item, high: Item | None = None) -> Number:
    code, has_low = site.code, high is not None and not isinstance(site.open(high), Static)
    start, stop = (
        (views.index_of(site, low), views.index_of(site, high or low))
        if has_low
        else (code.word(0), views.index_of(site, low))
    )
    site.require(start < stop)
    result = code.stack(8)
    code.invoke(numpy_function("bounded_uint64_fill"), _state(site, rng), start, stop - start - 1, 1, 0, result)
    return Number(code.load(result), False)


METHODS: dict[str, Callable[..., Number]] = {
    "random": lambda site, rng: _draw(site, rng, "standard_uniform"),
    "standard_normal": lambda site, rng: _draw(site, rng, "standard_normal"),
    "standard_exponential": lambda site, rng: _draw(site, rng, "standard_exponential"),
    "normal": lambda site, rng, loc=0.0, scale=1.0: _draw(site, rng, "normal", _real(site, loc), _scale(site, scale)),
    "exponential": lambda site, rng, scale=1.0: _draw(site, rng, "exponential", _scale(site, scale)),
    "uniform": _uniform,
    "integers": _integers,
}
"""Each takes the site, the generator, and those of the method's arguments that compile."""

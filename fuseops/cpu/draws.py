"""Faster ways to the arrays that a `np.random.Generator` would give, and to the state that it would be left in.

They rely on how NumPy lays out and uses PCG64. So each is first tried against NumPy, which is used if the two differ.
"""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuseops.codegen import jit
from fuseops.codegen.code import Address, Code
from fuseops.cpu.emit import pcg64
from fuseops.cpu.runtime import capi
from fuseops.cpu.runtime.records import fetch
from fuseops.scalar.value import Value

Array = NDArray[Any]

LONG = 20_000
"""Draws, from which on a fill releases the GIL."""


@functools.cache
def numpy_function(name: str) -> Address:
    """One of those that NumPy exports for this: see "C API for random" in its manual."""
    library = ctypes.CDLL(np.random._generator.__file__)
    return Address(ctypes.cast(library[f"random_{name}"], ctypes.c_void_p).value or 0)


@functools.cache
def _ziggurat() -> Address:
    """NumPy's table, from the normal that it makes of a word that picks a layer and has the size 1."""
    rng, inverse, widths = np.random.Generator(np.random.PCG64(0)), pow(pcg64.MULTIPLIER, -1, pcg64.MODULUS), []
    for layer in range(pcg64.LAYERS):  # a state with no high word is its own output
        state = {"state": ((1 << 9 | layer) - 1) * inverse % pcg64.MODULUS, "inc": 1}
        rng.bit_generator.state = {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}
        widths.append(rng.standard_normal())
    limits = (np.roll(widths, 1) / widths * 2**52).astype(np.int64) - pcg64.MARGIN
    limits[1] = 0  # the top layer has none above it
    table = np.column_stack([np.array(widths).view(np.int64), limits]).tobytes()
    table += np.r_[0, 1, np.exp(-0.5 * (np.array(widths[1:]) * 2**52) ** 2)].tobytes()
    return capi.forever(len(table), table)


def fill_with(kind: str, code: Code, bitgen: Value, out: Value, count: Value, affine: tuple[Value, Value]) -> None:
    """Emit a "uniform" or a "normal" fill from a PCG64."""
    if kind == "uniform":
        pcg64.fill_uniform(code, bitgen, out, count, affine)
    else:
        pcg64.fill_normal(code, bitgen, out, count, affine, _ziggurat(), numpy_function("standard_normal"))


def one_of(kind: str, code: Code, bitgen: Value) -> Value:
    """Emit a standard draw from a PCG64."""
    sample = pcg64.uniform if kind == "uniform" else functools.partial(pcg64.normal, _ziggurat())
    return pcg64.one(code, bitgen, sample, numpy_function(f"standard_{kind}"))


def is_pcg64(code: Code, bitgen: Value) -> Value | None:
    """Emit the test that must come before those, and before `pcg64.below`. None if they differ from this NumPy."""
    return code.load(bitgen, 8) == code.word(marker) if (marker := _marker()) else None


@jit.once
def _marker() -> Address | None:
    """PCG64's function for the next word, if the emitted draws agree with NumPy's."""
    (ours, numpys), rounds = (np.random.default_rng(0) for _ in range(2)), 300

    def sample(code: Code, bitgen: Value, out: Value) -> None:
        with code.count(out, out + 24 * rounds, 24) as row:
            code.store(row, 0, one_of("uniform", code, bitgen))
            code.store(row, 8, one_of("normal", code, bitgen))
            code.store(row, 16, pcg64.below(code, bitgen, code.word(1000), lambda: code.word(-1)).astype("f8"))
        code.finish()

    found, interface = np.empty((rounds, 3)), ours.bit_generator.ctypes
    native = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)(jit.compile_function(sample, 2))
    native(interface.bit_generator, found.ctypes.data)
    wanted = [[numpys.random(), numpys.standard_normal(), numpys.integers(1000)] for _ in range(rounds)]
    agrees = found.tolist() == wanted and ours.bit_generator.state == numpys.bit_generator.state
    return Address(capi.word_at(interface.bit_generator.value + 8).value) if agrees else None


def _builtin(dtype: type, body: Callable[..., None]) -> Callable[..., None]:
    """A function of a bit generator's capsule, a new array, and two numbers of a dtype, which `body` gets as Values."""
    descriptor = capi.address_of(np.dtype(dtype))

    def entry(code: Code, unused: Value, args: Value, count: Value) -> None:
        capsule, array, *numbers = code.load_words(args, 4)
        packed = code.stack(16)
        for index, number in enumerate(numbers):
            with code.when(code.invoke(capi.PACK, descriptor, packed + 8 * index, number).astype("i4") < 0):
                code.finish(0)
        name = code.invoke(capi.python("PyCapsule_GetName"), capsule)
        bitgen = code.invoke(capi.python("PyCapsule_GetPointer"), capsule, name)
        fields, size, thread = fetch(code, capi.ArrayFields, array + capi.HEADER), code.variable(1), code.variable(0)
        with code.count(0, fields.ndim.astype("i4").astype("i8") * 8, 8) as axis:
            size.value *= code.load(fields.shape, axis)
        with code.when(size.value >= LONG):
            thread.value = code.invoke(capi.python("PyEval_SaveThread"))
        body(code, bitgen, fields.data, size.value, (code.load(packed, 0, dtype), code.load(packed, 8, dtype)))
        with code.when(size.value >= LONG):
            code.invoke(capi.python("PyEval_RestoreThread"), thread.value)
        code.invoke(capi.python("Py_IncRef"), capi.NONE)
        code.finish(capi.NONE)

    return capi.new_builtin(capi.method_definition(b"fill", jit.compile_function(entry, 3)), None, None)


def _bounded(code: Code, bitgen: Value, out: Value, count: Value, numbers: tuple[Value, Value]) -> None:
    low, last = numbers
    code.invoke(numpy_function("bounded_uint64_fill"), bitgen, low, last - low, count, 0, out)


def _filled(fill: Callable[..., None], rng: np.random.Generator, out: Array, a: object, b: object) -> Array:
    bits = rng.bit_generator
    with bits.lock:
        fill(bits.capsule, out, a, b)
    return out


def _uniforms() -> dict[str, Callable[..., Array]]:
    fill = _builtin(np.float64, functools.partial(fill_with, "uniform"))

    def uniform(rng: np.random.Generator, size: Any, low: float = 0.0, high: float = 1.0) -> Array:
        if type(rng.bit_generator) is np.random.PCG64 and 0 < (width := float(high) - float(low)) < math.inf:
            return _filled(fill, rng, np.empty(size), low, width)
        return rng.uniform(low, high, size)

    return {"uniform": uniform, "random": uniform}


def _normals() -> dict[str, Callable[..., Array]]:
    fill = _builtin(np.float64, functools.partial(fill_with, "normal"))

    def normal(rng: np.random.Generator, size: Any, loc: float = 0.0, scale: float = 1.0) -> Array:
        if type(rng.bit_generator) is np.random.PCG64 and scale > 0:
            return _filled(fill, rng, np.empty(size), loc, scale)
        return rng.normal(loc, scale, size)

    return {"normal": normal, "standard_normal": lambda rng, size: normal(rng, size, -0.0)}  # a zero keeps its sign


def _integers() -> dict[str, Callable[..., Array]]:
    fill = _builtin(np.int64, _bounded)

    def integers(rng: np.random.Generator, size: Any, low: int, high: int | None = None) -> Array:
        start, stop = (0, int(low)) if high is None else (int(low), int(high))
        if -(2**63) <= start < stop <= 2**63:
            return _filled(fill, rng, np.empty(size, np.int64), start, stop - 1)
        return rng.integers(low, high, size)

    return {"integers": integers}


_METHODS: dict[str, tuple[Callable[[], dict[str, Callable[..., Array]]], tuple[str, ...], tuple[object, ...]]] = {
    "random": (_uniforms, (), ()),
    "uniform": (_uniforms, ("low", "high"), (0.3, 1.7)),
    "standard_normal": (_normals, (), ()),
    "normal": (_normals, ("loc", "scale"), (0.3, 1.7)),
    "integers": (_integers, ("low", "high"), (-3, 1000)),
}
"""For each, what builds it, its parameters, and the values that it is tried on."""
_built = jit.once(lambda build: build())


def faster(method: str, given: dict[str, type]) -> Callable[..., Array] | None:
    """A function of a generator, a size and keywords that stands for a method, given the types of those keywords."""
    kinds = (int, np.integer) if method == "integers" else (int, float, np.integer, np.floating)
    if method not in _METHODS or not all(x in _METHODS[method][1] and issubclass(given[x], kinds) for x in given):
        return None
    return None if method == "integers" and "low" not in given else _tried(method)


@functools.cache
def _tried(method: str) -> Callable[..., Array] | None:
    build, _, values = _METHODS[method]
    function, (ours, numpys) = _built(build)[method], (np.random.default_rng(0) for _ in range(2))
    agrees = function(ours, 20_001, *values).tobytes() == getattr(numpys, method)(*values, 20_001).tobytes()
    return function if agrees and ours.bit_generator.state == numpys.bit_generator.state else None

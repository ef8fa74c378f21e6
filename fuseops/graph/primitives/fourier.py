"""The Fourier, cosine and sine transforms. NumPy's or SciPy's pocketfft computes them."""

from __future__ import annotations

import functools
import itertools
import sys
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from fuseops.graph.layout import Layout, Shape
from fuseops.graph.primitives.primitive import Array, ArrayType, DeviceLibrary, Primitive, Routine, copying
from fuseops.scalar.value import part_of

Norm: TypeAlias = Literal["backward", "ortho", "forward"]
INVERSE_NORM: dict[Norm, Norm] = {"backward": "forward", "ortho": "ortho", "forward": "backward"}
"""The norm that gives the opposite direction the same factor."""
TRANSPOSED_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}
_HALVED_ENDS = {("dct", 1): (0, -1), ("dct", 3): (0,), ("dst", 3): (-1,)}
"""The inputs that a cosine or sine transform counts once. It counts the others twice."""


class Form(NamedTuple):
    """Which transform it is. No length is part of that, so one primitive serves every size."""

    package: Literal["numpy", "scipy"]
    name: str
    """`fft`, `ifft`, `rfft`, `irfft`, `dct` or `dst`."""
    axis: int
    """Counted from the end, so it is negative."""
    norm: Norm
    variant: int = 0
    """The type of a cosine or sine transform, or 1 for an `irfft` whose result has an odd length."""
    others: tuple[int, ...] = ()
    """More axes for a cosine or sine transform on the CPU. One call does them all, so the array is copied once."""

    def length(self, extent: int) -> int:
        """The points in the signal, given the operand's extent."""
        return 2 * (extent - 1) + self.variant if self.name == "irfft" else extent

    def arguments(self, x: Array) -> tuple[Any, ...]:
        """Those of the function, which every library takes in this order."""
        kind = [self.variant] if self.name in ("dct", "dst") else []
        return x, *kind, self.length(x.shape[self.axis]), self.axis, self.norm


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Transform(Primitive):
    """A transform whose operand has the dtype that it is computed in, and needs no padding."""

    form: Form

    def result_types(self, *operands: ArrayType) -> list[ArrayType]:
        ((given, layout),), name = operands, self.form.name
        dtype = np.result_type(given, 1j) if name == "rfft" else part_of(given) if name == "irfft" else given
        return [ArrayType(dtype, Layout.dense(self.shapes(layout.shape)[0], dtype.itemsize))]


@functools.cache
def transform(form: Form) -> Transform:
    def definition(x: Array, **options: object) -> Array:
        module = sys.modules[f"{form.package}.fft"]
        if form.others:
            return getattr(module, f"{form.name}n")(
                x, form.variant, None, (*form.others, form.axis), form.norm, **options
            )
        return getattr(module, form.name)(*form.arguments(x), **options)

    def shapes(shape: Shape) -> tuple[Shape]:
        extents, length = list(shape), form.length(shape[form.axis])
        extents[form.axis] = length // 2 + 1 if form.name == "rfft" else length
        return (tuple(extents),)

    def on_cpu(*types: ArrayType) -> Routine:
        if form.package == "numpy":
            return lambda x, out: definition(x, out=out)
        return copying(definition)() if form.name in ("rfft", "irfft") else in_place

    def in_place(x: Array, out: Array) -> None:
        """SciPy has no `out=`. It works in an array that it may overwrite, so the second copy is of nothing."""
        out[...] = x
        out[...] = definition(out, overwrite_x=True)

    def on_gpu(library: DeviceLibrary, x: Array, out: Array) -> None:
        package = "scipy" if form.name in ("dct", "dst") else "numpy"
        library.apply(f"{package}.fft.{form.name}", form.arguments(x), [out])

    return Transform(
        name=form.name,
        numpy=definition,
        shapes=shapes,
        fails_with=None,
        cotangents=(functools.partial(_transposed, form),),
        batched=lambda x: transform(form)(x),
        on_cpu=on_cpu,
        on_gpu=on_gpu,
        form=form,
    )


def along(axis: int, key: int | slice) -> tuple[Any, ...]:
    """The index of some places along an axis that is counted from the end."""
    return (..., key, *[slice(None)] * (-1 - axis))


def with_real_ends(spectrum: Array, axis: int, length: int) -> Array:
    """A copy without the imaginary parts that `irfft` ignores. A GPU's library may not ignore them."""
    spectrum = spectrum.copy("K")
    for end in (0,) if length % 2 else (0, -1):
        spectrum.imag[along(axis, end)] = 0
    return spectrum


def _transposed(form: Form, g: Array, result: Array, x: Array) -> Array:
    """The operand's cotangent. The matrix of `fft` is symmetric, and half a spectrum stands for each pair of terms."""
    if form.name in ("dct", "dst"):
        back = form._replace(variant=TRANSPOSED_TYPE[form.variant])
        return _with_ends_times(0.5, form, transform(back)(_with_ends_times(2, back, g)))
    if form.name in ("fft", "ifft"):
        return transform(form)(g)
    length = form.length(x.shape[form.axis])
    paired, back = along(form.axis, slice(1, (length + 1) // 2)), form._replace(norm=INVERSE_NORM[form.norm])
    if form.name == "rfft":
        spectrum = with_real_ends(np.conjugate(g), form.axis, length)
        spectrum[paired] *= 0.5
        return transform(back._replace(name="irfft", variant=int(length % 2)))(spectrum)
    spectrum = np.conjugate(transform(back._replace(name="rfft", variant=0))(g))
    spectrum[paired] *= 2
    return spectrum


def _with_ends_times(factor: float, form: Form, x: Array) -> Array:
    ends = () if form.norm == "ortho" else _HALVED_ENDS.get((form.name, form.variant), ())
    x = x.copy("K") if ends else x
    for axis, end in itertools.product((*form.others, form.axis), ends):
        x[along(axis, end)] *= factor
    return x

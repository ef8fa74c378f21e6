"""Rules for `np.fft` and `scipy.fft`. A Fourier transform over several axes is one primitive for each."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any, Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fuseops.builder import library
from fuseops.builder.arguments import ON_HOST, coerced, extents, memory_order, require, settled
from fuseops.builder.builder import Builder
from fuseops.builder.models import Model
from fuseops.builder.refusals import Unfused, real_or_complex, unsupported
from fuseops.graph.primitives.fourier import INVERSE_NORM, TRANSPOSED_TYPE, Form, Norm, along, transform, with_real_ends
from fuseops.graph.sizes.extent import present
from fuseops.proxies import classify, trees
from fuseops.proxies.operators import Function
from fuseops.rules.arrays.creation import new
from fuseops.rules.registry import NumPyRule, rule_for
from fuseops.scalar.half import is_half

Package = Literal["numpy", "scipy"]
_HERMITIAN = {"hfft": "irfft", "ihfft": "rfft"}
"""Each is the other transform, with a conjugate on its complex side."""


def _along_axis(builder: Builder, form: Form, x: Any, n: Any) -> Any:
    """One transform. `form.axis` is as the caller gave it, and `n` is the length of the signal, or None."""
    axis = normalize_axis_index(form.axis, x.ndim) - x.ndim
    name, extent = form.name, x.shape[axis]
    n = (2 * (extent - 1) if name == "irfft" else extent) if n is None else n
    if type(present(n)) not in (int, np.int64) or n < 1 + (name == "dct" and form.variant == 1):
        raise Unfused("its length is not fused")
    if not x.size:
        raise Unfused("the array is empty")
    if is_half(x.dtype) or (x.dtype.kind == "c" and name in ("rfft", "dct", "dst")):
        raise unsupported(x.dtype)
    order = memory_order(x, "K") if form.package == "numpy" else list(range(x.ndim))
    if form.package == "scipy" and name in ("fft", "ifft") and x.dtype.kind != "c":
        return _mirrored(builder, form._replace(axis=axis), x, n)
    dtype = np.result_type(x.dtype, 1j if name in ("fft", "ifft", "irfft") else 1.0)
    x = _fitted(builder, x.astype(dtype, copy=False), axis, n // 2 + 1 if name == "irfft" else n, order)
    if name == "irfft":
        form, x = form._replace(variant=int(n % 2)), with_real_ends(x, axis, n) if builder.on_gpu else x
    primitive = transform(form._replace(axis=axis))
    ((dtype, layout),) = primitive.result_types(library.type_of(x))
    return library.call(builder, primitive, [x], Model(layout.shape, dtype, order, False))


def _mirrored(builder: Builder, form: Form, x: Any, n: int) -> Any:
    """The whole spectrum of a real signal, of which SciPy computes only half."""
    is_inverse, axis = form.name == "ifft", form.axis
    half = _along_axis(
        builder, form._replace(name="rfft", norm=INVERSE_NORM[form.norm] if is_inverse else form.norm), x, n
    )
    rest = half[along(axis, slice((n - 1) // 2, 0, -1))]
    whole: Any = new(builder, (*half.shape[:axis], n, *half.shape[axis:][1:]), half.dtype)
    whole[along(axis, slice(n // 2 + 1))] = half.conj() if is_inverse else half
    whole[along(axis, slice(n // 2 + 1, None))] = rest if is_inverse else rest.conj()
    return whole


def _fitted(builder: Builder, x: Any, axis: int, extent: int, order: list[int]) -> Any:
    """The array, cut or padded with zeros along an axis."""
    shape, had = list(x.shape), x.shape[axis]
    if extent <= had:
        return x if extent == had else x[along(axis, slice(extent))]
    shape[axis] = extent
    padded: Any = new(builder, tuple(shape), x.dtype, order)
    padded[along(axis, slice(had))], padded[along(axis, slice(had, None))] = x, False
    return padded


def _norm(builder: Builder, norm: Any) -> Norm:
    require("norm", norm := settled(builder, norm), (None, *INVERSE_NORM))
    return norm or "backward"


def _over_axes(builder: Builder, form: Form, x: Any, lengths: Sequence[Any], axes: Sequence[int]) -> Any:
    """The transform over some axes, of which the last is the one that a real transform halves."""
    name = form.name
    if name in _HERMITIAN:
        form = form._replace(name=_HERMITIAN[name], norm=INVERSE_NORM[form.norm])
        found = _over_axes(builder, form, x.conj() if name == "hfft" else x, lengths, axes)
        return found.conj() if name == "ihfft" else found
    others = form._replace(name={"rfft": "fft", "irfft": "ifft"}.get(name, name))
    steps = [(each, axis, n) for each, axis, n in zip([*[others] * (len(axes) - 1), form], axes, lengths, strict=True)]
    for each, axis, n in steps if name == "irfft" else reversed(steps):
        x = _along_axis(builder, each._replace(axis=axis), x, n)
    return x


def _single(
    package: Package, name: str, builder: Builder, a: object, n: object = None, axis: Any = -1, norm: object = None
) -> Any:
    form = Form(package, name, -1, _norm(builder, norm))
    return _over_axes(builder, form, coerced(builder, a), [extents(builder, n)], [operator.index(axis)])


def _geometry(builder: Builder, package: Package, x: Any, s: Any, axes: Any) -> tuple[list[Any], list[int]]:
    """The lengths and the axes of a transform over several. NumPy warns of the forms that this refuses for it."""
    s, axes = extents(builder, s), settled(builder, axes)
    if s is not None and (None in s or (axes is None and package == "numpy")):
        raise Unfused("its s= argument is fused only with axes=, and without None")
    if axes is None:
        axes = range(-x.ndim if s is None else -len(s), 0)
    axes = [normalize_axis_index(axis, x.ndim) for axis in axes]
    if not axes or len(set(axes)) < len(axes):
        raise Unfused("its axes are none, or repeat")
    if s is None:
        return [None] * len(axes), axes
    return [x.shape[axis] if n == -1 else n for n, axis in zip(s, axes, strict=True)], axes


def _multiple(package: Package, name: str, default: tuple[int, int] | None) -> Function:
    def rule(builder: Builder, a: object, s: object = None, axes: object = default, norm: object = None) -> Any:
        x = coerced(builder, a)
        return _over_axes(
            builder, Form(package, name, -1, _norm(builder, norm)), x, *_geometry(builder, package, x, s, axes)
        )

    return rule


def _fourier_rules(package: Package) -> dict[str, Function]:
    rules: dict[str, Function] = {}
    for name in ("fft", "ifft", "rfft", "irfft", *_HERMITIAN):
        rules[name] = functools.partial(_single, package, name)
        rules |= {f"{name}2": _multiple(package, name, (-2, -1)), f"{name}n": _multiple(package, name, None)}
    return rules


for _name, _rule in _fourier_rules("numpy").items():
    if hasattr(np.fft, _name):  # NumPy does not use the `out=` of some, and uses that of others for each axis
        _takes_out = _name in ("fft", "ifft", "rfft", "irfft")
        rule_for(getattr(np.fft, _name), dtypes=real_or_complex, takes_out=_takes_out)(_rule)


def _real_transform(name: str, builder: Builder, x: Any, kind: Any, lengths: Any, axes: Any, norm: object) -> Any:
    """`dct`, `dst`, their inverses and their forms for several axes."""
    x, kind, norm = coerced(builder, x), settled(builder, kind), _norm(builder, norm)
    if type(kind) is not int or kind not in TRANSPOSED_TYPE or x.dtype.kind != "f" or not x.dtype.isnative:
        raise Unfused("it is fused only for floats, and the types 1 to 4")
    if name[0] == "i":
        kind, norm = TRANSPOSED_TYPE[kind], INVERSE_NORM[norm]
    if name[-1] != "n":
        lengths, axes = None if lengths is None else [lengths], [axes]
    form = Form("scipy", name.strip("in"), -1, norm, kind)
    lengths, axes = _geometry(builder, "scipy", x, lengths, axes)
    if builder.on_gpu or any(n is not None for n in lengths) or min(x.shape[axis] for axis in axes) < 2:
        return _over_axes(builder, form, x, lengths, axes)
    *others, last = (axis - x.ndim for axis in axes)
    return _along_axis(builder, form._replace(axis=last, others=tuple(others)), x, None)


def _real_rule(name: str) -> Function:
    def single(
        builder: Builder, x: object, type: object = 2, n: Any = None, axis: object = -1, norm: Any = None
    ) -> Any:
        if isinstance(trees.specimen(n), int) and n < 1:
            raise ValueError("the length is not positive")
        return _real_transform(name, builder, x, type, n, axis, norm)

    def multiple(
        builder: Builder, x: object, type: object = 2, s: Any = None, axes: Any = None, norm: Any = None
    ) -> Any:
        return _real_transform(name, builder, x, type, s, axes, norm)

    return multiple if name[-1] == "n" else single


def _as_in_scipy(rule: Function, builder: Builder, x: object, *args: object, **kwargs: Any) -> Any:
    """Our own threads take the place of `workers`. SciPy may write to an array that it is allowed to overwrite."""
    if others := kwargs.keys() - {"n", "s", "axis", "axes", "norm", "type", "workers", "overwrite_x"}:
        raise Unfused(f"its {min(others)}= argument is not fused")
    require("overwrite_x", settled(builder, kwargs.pop("overwrite_x", False)), (False,))
    workers = settled(builder, kwargs.pop("workers", None))
    if workers is not None and (type(workers) is not int or not (workers > 0 or workers == -1)):
        raise Unfused(f"workers={workers} is not fused")
    return rule(builder, x, *args, **kwargs)


@functools.cache
def _scipy_rules(module: ModuleType) -> dict[int, NumPyRule]:
    rules = _fourier_rules("scipy")
    rules |= {name: _real_rule(name) for i in ("", "i") for x in ("dct", "dst") for name in (f"{i}{x}", f"{i}{x}n")}
    functions = {name: x for name in rules if classify.module_of(x := getattr(module, name)).startswith("scipy.")}
    return {
        id(function): NumPyRule(function, functools.partial(_as_in_scipy, rules[name]), real_or_complex)
        for name, function in functions.items()
    }


def scipy_rule(function: object) -> NumPyRule | None:
    """The rule for a transform of `scipy.fft`. RULES lacks these, since SciPy need not be installed."""
    module = sys.modules.get("scipy.fft")
    rule = _scipy_rules(module).get(id(function)) if hasattr(module, "idstn") else None
    return rule if rule and rule.function is function else None


def _shifted(direction: int, builder: Builder, x: object, axes: Any = None) -> Any:
    x, axes = coerced(builder, x), settled(builder, axes)
    axes = range(x.ndim) if axes is None else [axes] if isinstance(axes, int | np.integer) else axes
    if not len(axes):
        raise Unfused("there are no axes")
    return np.roll(x, [direction * (x.shape[axis] // 2) for axis in axes], tuple(axes))


rule_for(np.fft.fftshift, dtypes=real_or_complex)(functools.partial(_shifted, 1))
rule_for(np.fft.ifftshift, dtypes=real_or_complex)(functools.partial(_shifted, -1))


def _frequencies(is_real: bool, builder: Builder, n: Any, d: Any = 1.0, device: object = None) -> Any:
    require("device", device, ON_HOST)
    if type(trees.specimen(n)) not in (int, np.int64) or n < 1:
        raise Unfused("its length is not fused")
    spacing = 1.0 / (n * d)
    counts = builder.call(np.arange, (n // 2 + 1 if is_real else n,))
    return (counts if is_real else np.where(counts <= (n - 1) // 2, counts, counts - n)) * spacing


rule_for(np.fft.fftfreq, creates=True)(functools.partial(_frequencies, False))
rule_for(np.fft.rfftfreq, creates=True)(functools.partial(_frequencies, True))

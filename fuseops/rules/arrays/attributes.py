"""The attributes and methods of an array."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuseops.builder.builder import Builder
from fuseops.builder.refusals import real_or_complex
from fuseops.proxies.proxy import Lazy, Selected
from fuseops.rules.complex import PARTS, part
from fuseops.scalar.half import computed_in

_METADATA = ("dtype", "ndim", "itemsize", "device")
_SIZES = ("shape", "size", "nbytes")


def attribute(builder: Builder, x: Lazy, name: str) -> Any:
    """`getattr` on an array. It gives NotImplemented for an attribute that needs the real array."""
    found = getattr(x.__class__, name, None)
    if found is None or name in ("__array_interface__", "__array_struct__"):  # so that NumPy asks for __array__
        raise AttributeError(f"'numpy.{x.__class__.__name__}' object has no attribute {name!r}")
    if type(x) is Selected and name == "ndim":
        return len(x.proxy_layout.shape) - x.proxy_mask.ndim + 1
    if name in PARTS and x.dtype.kind == "c" and real_or_complex(x.dtype):
        return part(builder, x, name)
    if type(x) is Selected and not (name in _METADATA or name == "real" or callable(found)):
        builder.pick(x)
    if name in _SIZES:
        builder.note_size()
    if name == "imag" and computed_in(x.dtype).kind in "biuf":
        zeros = np.zeros_like(x, order="A")
        return zeros[()] if x.proxy_is_scalar else np.broadcast_to(zeros, zeros.shape)
    if name == "dtype" and not x.proxy_is_scalar:  # these are asked for too often to make a sample each time
        return x.dtype
    if name in ("shape", "ndim"):
        return x.proxy_layout.shape if name == "shape" else len(x.proxy_layout.shape)
    if name in _SIZES:
        return x.proxy_layout.size * (x.dtype.itemsize if name == "nbytes" else 1)
    if name in _METADATA:
        return getattr(x.proxy_sample(with_shape=False), name)
    if (name == "real" and computed_in(x.dtype).kind in "biuf") or (name == "T" and x.proxy_is_scalar):
        return x
    if name in ("T", "mT") and not x.proxy_is_scalar:
        return builder.call(np.transpose if name == "T" else np.matrix_transpose, (x,))
    if callable(found):
        return lambda *args, **kwargs: builder.call(found, (x, *args), kwargs)
    return NotImplemented

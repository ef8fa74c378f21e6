"""Rules for the functions that take a complex number apart. The arithmetic is in `scalar/complex/`."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from fuseops.builder import elementwise, views
from fuseops.builder.arguments import settled
from fuseops.builder.builder import Builder
from fuseops.builder.refusals import Unfused, not_an_array, real_or_complex
from fuseops.graph import build
from fuseops.proxies.proxy import Lazy, Selected
from fuseops.rules.registry import rule_for
from fuseops.scalar.complex.table import IMAG, REAL

PARTS = {"real": REAL, "imag": IMAG}
_CONJUGATES = [getattr(owner, name) for owner in (np.ndarray, np.generic) for name in ("conj", "conjugate")]


def part(builder: Builder, z: Lazy, name: str) -> Lazy:
    """`z.real` or `z.imag`, which for an array is a view."""
    if z.proxy_is_scalar:
        return builder.lazy(build.part(PARTS[name], z.proxy_node), scalar=True)
    found = views.part(builder, z, PARTS[name])
    if type(z) is Selected:
        found = Selected(builder, found.proxy_storage, found.proxy_layout, found.proxy_views)
        found.proxy_mask = z.proxy_mask
        z.proxy_storage.selections += weakref.ref(z), weakref.ref(found)
    return found


@rule_for(np.angle, dtypes=real_or_complex, is_elementwise=True)
def _angle(builder: Builder, z: Any, deg: object = False) -> Any:
    z = elementwise.operand(builder, z)
    angle = np.arctan2(z.imag, z.real) if z.dtype.kind == "c" else np.arctan2(0, z)
    return angle * (180 / np.pi) if settled(builder, deg) else angle


@rule_for(*_CONJUGATES, dtypes=real_or_complex, is_elementwise=True)
def _conjugate(builder: Builder, z: Any) -> Any:
    """The method gives a real array back as it is."""
    if type(z) is not Lazy:
        raise not_an_array(z)
    if z.dtype.kind not in "biufc":
        raise Unfused(f"it is not fused for {z.dtype}")
    return np.conjugate(z) if z.dtype.kind == "c" else z

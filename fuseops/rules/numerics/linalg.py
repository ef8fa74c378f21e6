"""Rules for the functions of `np.linalg` that are primitives."""

from __future__ import annotations

import numpy as np

from fuseops.builder import library
from fuseops.builder.arguments import coerced
from fuseops.builder.builder import Builder
from fuseops.builder.models import model
from fuseops.builder.refusals import real_or_complex
from fuseops.graph.primitives.linalg import INVERSE, SOLVE
from fuseops.graph.primitives.primitive import Array
from fuseops.proxies.proxy import Lazy
from fuseops.rules.registry import rule_for


def _regular(zeros: Array) -> Array:
    """A model's matrices, made invertible."""
    return zeros + np.eye(*zeros.shape[-2:], dtype=zeros.dtype)


@rule_for(np.linalg.solve, dtypes=real_or_complex)
def _solve(builder: Builder, a: object, b: object) -> Lazy:
    operands = coerced(builder, a), coerced(builder, b)
    return library.call(builder, SOLVE, operands, model(lambda a, b: np.linalg.solve(_regular(a), b), *operands))


@rule_for(np.linalg.inv, dtypes=real_or_complex)
def _inv(builder: Builder, a: object) -> Lazy:
    shaped = model(lambda a: np.linalg.inv(_regular(a)), a := coerced(builder, a))
    return library.call(builder, INVERSE, [a.astype(shaped.dtype, copy=False)], shaped)

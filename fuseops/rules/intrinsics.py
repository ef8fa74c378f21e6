"""Rules for the intrinsics: the operations that the graph has and NumPy lacks."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuseops.builder import gradients, intrinsics
from fuseops.builder.arguments import array, dtype_argument, settled
from fuseops.builder.builder import Builder, ScanStep
from fuseops.builder.elementwise import counting
from fuseops.builder.refusals import Unfused, real_or_complex
from fuseops.graph import build
from fuseops.proxies import trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Lazy
from fuseops.rules.registry import any_dtype, rule_for


@rule_for(intrinsics.positions, dtypes=any_dtype)
def _positions(builder: Builder, like: Lazy, axis: int, dtype: object) -> Lazy:
    shape, axis = array(like).shape, settled(builder, axis)
    return counting(builder, shape[axis], dtype_argument(dtype))[(..., *[None] * (len(shape) - 1 - axis % len(shape)))]


@rule_for(intrinsics.is_for_gpu, dtypes=any_dtype)
def _is_for_gpu(builder: Builder, x: object) -> bool:
    return builder.on_gpu


@rule_for(intrinsics.defer_check, dtypes=real_or_complex)
def _defer_check(builder: Builder, faults: object, raise_error: Function, *args: object) -> None:
    if type(faults) is not Lazy:
        raise Unfused
    builder.defer_check(faults, lambda: trees.real(raise_error)(*builder.fetch(args)))


@rule_for(intrinsics.round_number, creates=True)
def _round_number(builder: Builder) -> Any:
    return _number(builder, builder.step) if builder.step else np.uint32(0)


def _number(builder: Builder, step: ScanStep) -> Any:
    """Which round this is, counted through all the scans that it is inside."""
    if step.number is None:
        numbers = build.iota((step.rounds,), np.dtype(np.int64))
        step.number = step.element(build.cast(numbers, np.dtype(np.uint32)))
    own = builder.holding(step.number)
    return own if step.outer is None else _number(builder, step.outer) * np.uint32(step.rounds) + own


@rule_for(intrinsics.with_gradient, dtypes=real_or_complex)
def _with_gradient(builder: Builder, rule: Function, *args: Any) -> Lazy:
    return gradients.with_gradient(builder, trees.real(rule), *args)


rule_for(intrinsics.held_constant, dtypes=real_or_complex)(gradients.held_constant)

"""Rules for the functions that are a short formula in those that already fuse."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from fuseops.builder.arguments import coerced, settled
from fuseops.builder.builder import Builder
from fuseops.builder.refusals import Unfused
from fuseops.proxies.operators import Function
from fuseops.rules.registry import rule_for


@rule_for(np.fix, is_elementwise=True)
def _fix(builder: Builder, x: object) -> Any:
    return np.trunc(coerced(builder, x))


def _skipping_nan(total: Function, neutral: int, builder: Builder, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a = coerced(builder, a)
    return total(np.where(a == a, a, a.dtype.type(neutral)) if a.dtype.kind in "fc" else a, axis, dtype)


rule_for(np.nancumsum, takes_out=True)(functools.partial(_skipping_nan, np.cumsum, 0))
rule_for(np.nancumprod, takes_out=True)(functools.partial(_skipping_nan, np.cumprod, 1))


def _coefficients(builder: Builder, p: object) -> Any:
    if (array := coerced(builder, p)).ndim != 1:
        raise Unfused("it is fused for vectors of coefficients")
    return array


@rule_for(np.polyder)
def _polyder(builder: Builder, p: object, m: object = 1) -> Any:
    array, order = _coefficients(builder, p), settled(builder, m)
    if type(order) is not int or order < 0:
        raise Unfused("its order is not a count")
    for _ in range(order):
        array = array[:-1] * builder.call(np.arange, (array.shape[0] - 1, 0, -1))
    return array


def _termwise(combine: Function, builder: Builder, a1: object, a2: object) -> Any:
    arrays = [_coefficients(builder, each) for each in (a1, a2)]
    length = max(each.shape[0] for each in arrays)
    return combine(*(x if x.shape[0] == length else np.pad(x, (length - x.shape[0], 0)) for x in arrays))


rule_for(np.polyadd)(functools.partial(_termwise, operator.add))
rule_for(np.polysub)(functools.partial(_termwise, operator.sub))

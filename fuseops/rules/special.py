"""The rule for a ufunc of `scipy.special` that has no op. It is a planned call, which threads share."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fuseops.builder import elementwise, library
from fuseops.builder.builder import Builder
from fuseops.builder.refusals import Unfused, real_or_complex, supported
from fuseops.errors import FusionError
from fuseops.graph import build
from fuseops.graph.layout import broadcast_shapes
from fuseops.graph.node import POINT
from fuseops.graph.primitives.primitive import Array, Stacked, in_library
from fuseops.proxies import trees
from fuseops.proxies.proxy import Lazy
from fuseops.rules.registry import NumPyRule
from fuseops.scalar.op import kind_of
from fuseops.scalar.slopes import TIMES
from fuseops.scalar.value import DType


def _gamma_density(sp: Any, a: Any, x: Any) -> Any:
    return np.exp(sp.xlogy(a - 1, x) - x - sp.gammaln(a))


def _beta_density(sp: Any, a: Any, b: Any, x: Any) -> Any:
    return np.exp(sp.xlogy(a - 1, x) + sp.xlog1py(b - 1, -x) - sp.betaln(a, b))


def _t_density(sp: Any, df: Any, t: Any) -> Any:
    return np.exp(-0.5 * ((df + 1) * np.log1p(t * t / df) + np.log(df)) - sp.betaln(df / 2, 0.5))


SLOPES: dict[str, Callable[..., Any]] = {
    "gammainc": lambda sp, y, a, x: _gamma_density(sp, a, x),
    "gammaincc": lambda sp, y, a, x: -_gamma_density(sp, a, x),
    "gammaincinv": lambda sp, y, a, p: 1 / _gamma_density(sp, a, y),
    "gammainccinv": lambda sp, y, a, p: -1 / _gamma_density(sp, a, y),
    "betainc": lambda sp, y, a, b, x: _beta_density(sp, a, b, x),
    "betaincc": lambda sp, y, a, b, x: -_beta_density(sp, a, b, x),
    "chdtr": lambda sp, y, df, x: _gamma_density(sp, df / 2, x / 2) / 2,
    "chdtrc": lambda sp, y, df, x: -_gamma_density(sp, df / 2, x / 2) / 2,
    "stdtr": lambda sp, y, df, t: _t_density(sp, df, t),
    "jv": lambda sp, y, v, x: (sp.jv(v - 1, x) - sp.jv(v + 1, x)) / 2,
    "yv": lambda sp, y, v, x: (sp.yv(v - 1, x) - sp.yv(v + 1, x)) / 2,
    "iv": lambda sp, y, v, x: (sp.iv(v - 1, x) + sp.iv(v + 1, x)) / 2,
    "kv": lambda sp, y, v, x: -(sp.kv(v - 1, x) + sp.kv(v + 1, x)) / 2,
    "ive": lambda sp, y, v, x: (sp.ive(v - 1, x) + sp.ive(v + 1, x)) / 2 - np.sign(x) * y,
    "kve": lambda sp, y, v, x: y - (sp.kve(v - 1, x) + sp.kve(v + 1, x)) / 2,
    "y0": lambda sp, y, x: -sp.y1(x),
    "y1": lambda sp, y, x: sp.y0(x) - y / x,
    "k0": lambda sp, y, x: -sp.k1(x),
    "k1": lambda sp, y, x: -sp.k0(x) - y / x,
    "k0e": lambda sp, y, x: y - sp.k1e(x),
    "k1e": lambda sp, y, x: y - sp.k0e(x) - y / x,
    "exp1": lambda sp, y, x: -np.exp(-x) / x,
    "expi": lambda sp, y, x: np.exp(x) / x,
    "erfi": lambda sp, y, x: 2 / math.sqrt(math.pi) * np.exp(x * x),
    "dawsn": lambda sp, y, x: 1 - 2 * x * y,
    "entr": lambda sp, y, x: -1 - np.log(x),
}
"""The derivative in the last operand, from `scipy.special`, the result and the operands."""


def _cotangent(name: str, index: int, g: Any, result: Any, *operands: Array) -> Array:
    if name not in SLOPES or index < len(operands) - 1 or result.dtype.kind != "f":
        raise FusionError(f"scipy.special.{name} has no derivative in operand {index}, and the gradient needs one.")
    return TIMES(g, SLOPES[name](sys.modules["scipy.special"], result, *operands))


def _has_default_errors() -> bool:
    """`scipy.special.errstate` holds only in the thread that sets it."""
    return all(action == "ignore" or kind == "memory" for kind, action in sys.modules["scipy.special"].geterr().items())


@functools.cache
def _primitive(ufunc: np.ufunc, dtypes: tuple[DType, ...]) -> Stacked:
    """Its operands have one shape."""
    name, routine = ufunc.__name__, functools.partial(ufunc, signature=dtypes)
    return Stacked(
        name=name,
        numpy=routine,
        shapes=lambda *shapes: (broadcast_shapes(*shapes),) * ufunc.nout,
        fails_with=Exception,
        cotangents=tuple(functools.partial(_cotangent, name, index) for index in range(ufunc.nin)),
        batched=lambda *operands: _primitive(ufunc, dtypes)(*operands),
        on_cpu=lambda *types: routine,
        on_gpu=in_library(f"scipy.special.{name}", ufunc.nout),
        results=ufunc.nout,
        core=0,
        suits_any_thread=_has_default_errors,
    )


def _planned(ufunc: np.ufunc, builder: Builder, /, *args: object) -> Any:
    if len(args) != ufunc.nin:
        raise Unfused("its out= argument is fused only as a keyword")
    if builder.selection is not True:  # so the elements are picked first
        raise Unfused("it would run on the elements that a mask hides")
    operands = [elementwise.operand(builder, arg) for arg in args]
    kinds = [supported(x.dtype) if type(x) is Lazy else kind_of(trees.specimen(x)) for x in operands]
    dtypes = tuple(map(supported, ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout))))
    nodes = [elementwise.node_of(builder, x, dtype) for x, dtype in zip(operands, dtypes, strict=False)]
    layout = build.result_layout(tuple(x.proxy_layout if type(x) is Lazy else POINT for x in operands), 1)
    order = layout.order()
    arrays = [builder.holding(x if x.shape else build.copy(x, POINT)) for x in nodes]
    in_order: list[Any] = [np.broadcast_to(x, layout.shape).transpose(order) for x in arrays]
    found = library.call(builder, _primitive(ufunc, dtypes), in_order)
    results = list(found) if ufunc.nout > 1 else [found]
    if order != sorted(order):
        results = [x.transpose(np.argsort(order).tolist()) for x in results]
    return tuple(results) if ufunc.nout > 1 else results[0]


def planned_rule(ufunc: np.ufunc) -> NumPyRule | None:
    """The rule, if this is one of SciPy's elementwise ufuncs."""
    if ufunc.signature or getattr(sys.modules.get("scipy.special._ufuncs"), ufunc.__name__, None) is not ufunc:
        return None
    return NumPyRule(ufunc, functools.partial(_planned, ufunc), real_or_complex, takes_out=ufunc.nout == 1)

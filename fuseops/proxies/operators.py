"""Python's operators and conversions as functions, by the names of their special methods."""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

Function = Callable[..., Any]

_NAMES = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "lshift", "rshift", "and", "or", "xor", "matmul")
BINARY: dict[str, Function] = {name: getattr(operator, f"__{name}__") for name in _NAMES} | {"divmod": divmod}
IN_PLACE: dict[str, Function] = {name: getattr(operator, f"__i{name}__") for name in _NAMES}
COMPARISONS: dict[str, Function] = {name: getattr(operator, name) for name in ("lt", "le", "eq", "ne", "gt", "ge")}
UNARY: dict[str, Function] = {name: getattr(operator, name) for name in ("neg", "pos", "abs", "invert")}
ROUNDINGS: dict[str, Function] = {"round": round, "trunc": math.trunc, "floor": math.floor, "ceil": math.ceil}
CONVERSIONS: dict[str, Function] = {
    **{kind.__name__: kind for kind in (bool, int, float, complex, str, repr, format, hash)},
    "index": operator.index,
}
CONTAINER: dict[str, Function] = {
    **{name: getattr(operator, name) for name in ("getitem", "setitem", "delitem", "contains")},
    **{"len": len, "iter": iter, "reversed": reversed, "copy": copy.copy},
}
UFUNC_NAMES = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide"},
    **{"mod": "remainder", "divmod": "divmod", "lshift": "left_shift", "rshift": "right_shift"},
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
    **{"lt": "less", "le": "less_equal", "eq": "equal", "ne": "not_equal", "gt": "greater", "ge": "greater_equal"},
    **{"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"},
}
"""The ufunc that each operator stands for."""
_SIGNS = ("+", "-", "*", "/", "//", "%", "**", "<<", ">>", "&", "|", "^", "@")
SYMBOLS = {sign: BINARY[name] for sign, name in zip(_SIGNS, _NAMES, strict=True)}
SYMBOLS |= {f"{sign}=": IN_PLACE[name] for sign, name in zip(_SIGNS, _NAMES, strict=True)}


@functools.cache
def method_of(ufunc: np.ufunc, method: str) -> Function:
    """The same object each time, so that tables can hold it."""
    return ufunc if method == "__call__" else getattr(ufunc, method)

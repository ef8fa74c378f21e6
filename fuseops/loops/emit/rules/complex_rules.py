"""The functions that make complex numbers and take them apart, and those of `cmath`, in a loop."""

from __future__ import annotations

import cmath
import functools
from typing import Any

import numpy as np

from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.arrays.terms import dtype_of
from fuseops.loops.emit.rules import functions
from fuseops.loops.emit.rules.arguments import ufunc_of
from fuseops.loops.emit.rules.functions import Rule, real, scalar
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import COMPLEX, FLOAT, Item, NotCompiled, Number
from fuseops.scalar.complex.arithmetic import is_finite, scaled
from fuseops.scalar.complex.powers import cis
from fuseops.scalar.complex.table import IMAG, REAL
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.table import OPS
from fuseops.scalar.value import Value, pair


def _sum_of_squares(z: Any) -> Any:
    return z.real * z.real + z.imag * z.imag


_SQUARED_SIZE = type(REAL)("squared_size", _sum_of_squares, _sum_of_squares, 3)


def _keeping_kind(op: ScalarOp, site: Site, z: Item) -> Item:
    """A Python number gives a Python number."""
    result = functions.apply_op(op, op.numpy, site, z)
    return result._replace(is_python=z.is_python) if type(result) is Number and type(z) is Number else result


def _part(op: ScalarOp, site: Site, z: Item, /) -> Item:
    if dtype_of(z).kind == "c":
        return _keeping_kind(op, site, z)
    if op is IMAG or dtype_of(z).kind == "b":
        raise NotCompiled("it takes the imaginary part of a real number, or a part of a bool")
    return z


def conjugated(site: Site, z: Item, /) -> Item:
    """The method. That of a real array gives the array itself."""
    if dtype_of(z).kind == "b":
        raise NotCompiled("it conjugates a bool")
    return _keeping_kind(OPS["conjugate"], site, z) if dtype_of(z).kind == "c" else z


def squared_size(site: Site, z: Item) -> Item:
    return _keeping_kind(_SQUARED_SIZE, site, z) if dtype_of(z).kind == "c" else ufunc_of(site, np.square, z)


def _angle(site: Site, z: Item, /) -> Item:
    return ufunc_of(site, np.arctan2, _part(IMAG, site, z), _part(REAL, site, z))


def _as_complex(item: Item) -> Value:
    return arithmetic.converted(scalar(item), COMPLEX)


def _complex(site: Site, x: Item, y: Item | None = None, /) -> Number:
    return Number(_as_complex(x) if y is None else pair(real(x), real(y)), True)


def _checked(site: Site, result: Value, operand: Value) -> Number:
    """Python has the errors and the special cases."""
    site.require(is_finite(result.astype(COMPLEX)) & is_finite(operand))
    return Number(result, True)


def _of_cmath(name: str, site: Site, z: Item, /) -> Number:
    return _checked(site, arithmetic.emit(OPS[name], [value := _as_complex(z)], COMPLEX), value)


def _phase(site: Site, z: Item, /) -> Number:
    value = _as_complex(z)
    return _checked(site, OPS["arctan2"].emit([value.imag, value.real], FLOAT), value)


def _rect(site: Site, r: Item, phi: Item, /) -> Number:
    return _checked(site, scaled(cis(real(phi)), real(r)), pair(real(r), real(phi)))


FUNCTIONS: dict[object, Rule] = {
    getattr(cmath, name): functools.partial(_of_cmath, name)
    for name in ("exp", "log", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh")
}
FUNCTIONS |= {
    complex: _complex,
    cmath.phase: _phase,
    cmath.rect: _rect,
    np.real: functools.partial(_part, REAL),
    np.imag: functools.partial(_part, IMAG),
    np.angle: _angle,
}

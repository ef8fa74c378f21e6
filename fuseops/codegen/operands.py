"""What an `njit.Intrinsic` may take and give, besides one-lane Values."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from fuseops.scalar.value import DType, Value

Vector: TypeAlias = list[Value]
"""Some registers of one dtype and lane count. In Numba code an operator applies to each, and a number is broadcast."""


class Spans(NamedTuple):
    """Runs of adjacent elements in memory, one for each register of a Vector. Addresses and lengths are words."""

    dtype: DType
    addresses: list[Value]
    lengths: list[Value]

"""Scalar ops, and Composites of them. Each built-in op is an attribute here under NumPy's name: `scalar.exp`."""

from fuseops.scalar.composite import Composite
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.table import OPS
from fuseops.scalar.value import Value, select

__all__ = ["OPS", "Composite", "ScalarOp", "Value", "select"]


def __getattr__(name: str) -> ScalarOp:
    if name not in OPS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return OPS[name]


def __dir__() -> list[str]:
    return [*__all__, *OPS]

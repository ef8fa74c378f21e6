"""Forward mode transposes the backward pass, so a backward rule of the user's must be linear in its cotangent."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Callable, Iterator

from fuseops.builder.builder import Builder, ScanStep
from fuseops.builder.refusals import NeedsValues
from fuseops.errors import FusionError
from fuseops.graph import scans
from fuseops.graph.node import Node
from fuseops.graph.traversal import in_order
from fuseops.scalar.complex.table import IMAG, PAIR, REAL
from fuseops.scalar.memory import GATHER
from fuseops.scalar.slopes import TIMES
from fuseops.scalar.table import CAST, WHERE

_LINEAR = {"add", "subtract", "negative", "positive", "conjugate", "sum"}
_LINEAR |= {op.name for op in (CAST, WHERE, GATHER, REAL, IMAG, PAIR)}
_PRODUCTS = {"multiply", TIMES.name}

_is_transposing = contextvars.ContextVar("is_transposing", default=False)


class NotLinearError(FusionError):
    """A backward rule has no forward mode."""


@contextlib.contextmanager
def transposing() -> Iterator[None]:
    """Around a backward pass that is to be transposed."""
    token = _is_transposing.set(True)
    try:
        yield
    finally:
        _is_transposing.reset(token)


def require(builder: Builder, rule: Callable[[Node], list[Node | None]], like: Node) -> None:
    """In a pass that is to be transposed, raise unless a rule is linear in a cotangent. It is tried on a stand-in."""
    if not _is_transposing.get():
        return
    needs = "forward mode needs the backward function of a custom_vjp to"
    varying = {cotangent := scans.carry_like(like)}
    try:
        with builder.running(ScanStep(1, builder.step)):
            outputs = rule(cotangent)
    except NeedsValues as why:
        raise NotLinearError(f"{needs} fuse, but {why}.") from None
    for node in in_order([output for output in outputs if output]):
        if any(flags := [arg in varying for arg in node.args]):
            varying.add(node)
            if node.op and not _is_linear(node, flags):
                raise NotLinearError(f"{needs} be linear in the cotangent, but it applies {node.op.name} to that.")


def _is_linear(node: Node, varies: list[bool]) -> bool:
    assert node.op
    if node.dtype.kind in "biu":
        return False
    if node.op.name in _PRODUCTS:
        return not all(varies)
    return not varies[1] if node.op.name == "divide" else node.op.name in _LINEAR

"""Annotates a value with the way that its gradient flows. Outside a gradient these do nothing."""

from __future__ import annotations

from typing import Any

from fuseops.builder.builder import Builder
from fuseops.graph import build
from fuseops.graph.node import CustomGradient
from fuseops.proxies import trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Lazy


def held_constant(builder: Builder, x: Any) -> Any:
    """`x`, through which no gradient flows."""
    return _annotated(builder, x, CustomGradient(None))


def with_gradient(builder: Builder, rule: Function, value: Lazy, *operands: object) -> Lazy:
    """`value`, whose cotangent goes to the first operands by `rule(cotangent, value, *operands)`."""
    held = tuple([x.proxy_node if type(x) is Lazy else trees.real(x) for x in operands])
    return _annotated(builder, value, CustomGradient(rule, held))


def _annotated(builder: Builder, x: Lazy, kind: CustomGradient) -> Lazy:
    return builder.lazy(build.annotated(x.proxy_node, kind), x.proxy_is_scalar) if builder.is_differentiating else x

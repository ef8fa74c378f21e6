"""Records the call of a primitive."""

from __future__ import annotations

import typing
from collections.abc import Sequence
from typing import Any

from fuseops.builder.builder import Builder
from fuseops.builder.models import Model
from fuseops.builder.refusals import Allowed
from fuseops.graph import build
from fuseops.graph.primitives.primitive import Array, ArrayType, Primitive
from fuseops.proxies.proxy import Lazy


def type_of(x: Lazy) -> ArrayType:
    return ArrayType(x.dtype, x.proxy_layout)


def call(builder: Builder, primitive: Primitive, operands: Sequence[Lazy | Array], shaped: Model | None = None) -> Any:
    """The result, or a tuple of several. They are in C order, unless the one result is `shaped` otherwise."""
    builder.refuse_checked()
    builder.note_size()
    is_checked = primitive.fails_with is not None and not builder.is_own_work
    if primitive.fails_with and not (builder.can_defer_checks or builder.is_differentiating):
        raise Allowed("it may fail, and the call has had effects that it could not take back")
    if is_checked and not builder.can_defer_checks:
        primitive.numpy(*builder.fetch(tuple(operands)))  # to fail now, if at all
    node, results = build.call(
        primitive, [typing.cast(Lazy, x).proxy_node for x in operands], [shaped.layout()] if shaped else ()
    )
    if is_checked and builder.can_defer_checks:
        builder.checks.append(node)
    arrays = tuple([builder.lazy(result, scalar=not result.shape) for result in results])
    return arrays if primitive.results > 1 else arrays[0]

"""A log of the copies between the host and a GPU, which is kept only while `explain` asks for it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Literal, NamedTuple

from fuseops.graph.layout import Shape
from fuseops.scalar.value import DType


class Transfer(NamedTuple):
    to: Literal["device", "host"]
    dtype: DType
    shape: Shape
    nbytes: int

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)} to the {self.to}, {self.nbytes:,} byte{'s' * (self.nbytes != 1)}"


_LOG: ContextVar[list[Transfer] | None] = ContextVar("transfers", default=None)


def note(to: Literal["device", "host"], dtype: DType, shape: Shape, nbytes: int) -> None:
    if (log := _LOG.get()) is not None:
        log.append(Transfer(to, dtype, shape, nbytes))


@contextlib.contextmanager
def logged() -> Iterator[list[Transfer]]:
    token = _LOG.set(log := list[Transfer]())
    try:
        yield log
    finally:
        _LOG.reset(token)

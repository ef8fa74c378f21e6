"""Loads the native runtime from the disk cache without emitting it, which would be most of a first call's time.

A kernel is cached under its emitted text, since a user's op may change it. The runtime depends only on fuseops's own
source, so it is cached under that too. Such an entry lists the places that the code refers to, by their names in
`capi.NAMED`, and then has the object file.
"""

from __future__ import annotations

import sys
from collections.abc import Callable

import numpy as np

from fuseops.codegen import disk, jit, llvm, sources
from fuseops.codegen.lifetime import immortal
from fuseops.cpu.runtime import capi
from fuseops.cpu.schedule import tuning

_SOURCES = ("codegen", "cpu/emit", "cpu/runtime", "cpu/schedule", "fusion", "scalar")
"""The folders whose modules decide the runtime's code."""


def load(setup: Callable[..., None]) -> int:
    """The address of the runtime's entry point, which `setup` emits. Callers take turns."""
    key = _key()
    found = _read(key) if key else None
    if found is None:
        code, symbols = found = jit.object_code(setup, 1, jit.Counts(), llvm.Effort.QUICK)
        names = {address: name for name, address in capi.NAMED.items()}
        if key and names.keys() >= set(symbols.values()):
            places = "\n".join(f"{symbol}={names[address]}" for symbol, address in symbols.items())
            disk.write(key, places.encode() + b"\0" + code)
    return immortal(llvm.link(*found)).address


def _read(key: bytes) -> tuple[bytes, dict[str, int]] | None:
    """The object file and the addresses of its symbols, if it is cached and this process has all its places."""
    places, _, code = (disk.read(key) or b"").partition(b"\0")
    names = dict(line.split("=") for line in places.decode().splitlines())
    if not code or not all(name in capi.NAMED or name.startswith("Py") for name in names.values()):
        return None
    return code, {symbol: capi.NAMED.get(name) or capi.python(name) for symbol, name in names.items()}


def _key() -> bytes | None:
    """A hash of all that decides the runtime's code. It is None if the files may differ from what was imported."""
    thresholds = {name: value for name, value in vars(tuning).items() if name.isupper()}
    digest = sources.digest((thresholds, sys.version, capi.HEADER, np.__version__), _SOURCES)
    return llvm.fingerprint(digest) if digest else None

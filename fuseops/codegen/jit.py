"""Compiles emitted code, or finds it on disk."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

from llvmlite import binding

from fuseops import collector, log
from fuseops.codegen import disk, llvm
from fuseops.codegen.code import Address, Code, Module
from fuseops.codegen.lifetime import immortal
from fuseops.codegen.llvm import Effort
from fuseops.codegen.shielding import shielded
from fuseops.scalar.value import Machine

Result = TypeVar("Result")

KERNELS = 2048
"""Kernels that stay loaded while no plan uses them, at some 50 KiB each. One that is dropped is read from disk."""

_compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child that inherited a lock from another thread would hang on it. So a fork first takes ours, and then
    # llvmlite's, which has no public name. The hooks run in reverse order.
    for _lock in (binding.ffi.lib._lock._lock, _compiling):
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def once(build: Callable[..., Result], limit: int | None = None) -> Callable[..., Result]:
    """Build for each key one time in a process, one thread at a time. Past `limit` results, the oldest is dropped."""
    built: dict[Hashable, Result] = {}

    @functools.wraps(build)
    def get(*key: Hashable) -> Result:
        with contextlib.suppress(KeyError):
            return built[key]
        with _compiling, collector.paused():
            if key not in built:
                built[key] = build(*key)
                if limit and len(built) > limit:
                    del built[next(iter(built))]
            return built[key]

    return get


def exclusively(work: Callable[..., Result], *args: object) -> Result:
    """Call a function that uses `llvm.py`, while no other thread does."""
    with _compiling:
        return shielded(work)(*args)


def recent(build: Callable[..., Result]) -> Callable[..., Result]:
    """`once` for kernels, of which a program can make any number."""
    return once(build, KERNELS)


@dataclass
class Counts:
    compiled: int = 0
    loaded: int = 0


counts = Counts()
"""Kernels compiled, and read from disk, in this process. The runtime's own routines are not counted."""


@once
def host() -> Machine:
    """The processor that native functions are compiled for."""
    return llvm.processor().machine


def object_code(
    body: Callable[..., None], parameters: int, tally: Counts, effort: Effort = Effort.FULL
) -> tuple[bytes, dict[str, int]]:
    """The object file of a C function of words, as for `Code.define`, and the addresses that its symbols stand for.

    It is emitted every time, and cached under the text. So no change to an op, ours or a user's, can leave it stale.
    """
    module = Module()
    Code.add_to(module, host(), llvm.ENTRY, body, parameters)
    return _translated(module, tally, effort)


def _translated(module: Module, tally: Counts, effort: Effort = Effort.FULL) -> tuple[bytes, dict[str, int]]:
    text, others = str(module), [each.text for each in module.linked.values()]
    symbols = {symbol.name: base for base, symbol in module.symbols.items()}
    for each in module.linked.values():
        symbols |= each.symbols
    return cached("".join([text, *others]), lambda: llvm.merged(text, others), tally, effort), symbols


def cached(identity: str, lower: Callable[[], str], tally: Counts, effort: Effort = Effort.FULL) -> bytes:
    """The object file that the disk cache has under `identity`, or else that of the text which `lower` gives."""
    key = llvm.fingerprint(f"{identity}; {effort.name}")
    if code := disk.read(key):
        tally.loaded += 1
    else:
        with log.compiling():
            code = llvm.translate(lower(), effort)
        disk.write(key, code)
        tally.compiled += 1
    return code


def load(identity: str, lower: Callable[[], str]) -> llvm.Function:
    """The kernel of `cached`, loaded into this process. It may refer only to the C library."""
    with _compiling:
        return llvm.link(cached(identity, lower, counts), {})


def compile_kernel(
    body: Callable[..., None], parameters: int, tally: Counts = counts, effort: Effort = Effort.FULL
) -> llvm.Function:
    """The function of `object_code`, loaded into this process."""
    with _compiling:
        return llvm.link(*object_code(body, parameters, tally, effort))


def compile_module(module: Module) -> llvm.Function:
    """Like `compile_kernel`, for code that has been emitted already."""
    with _compiling:
        return llvm.link(*_translated(module, counts))


def compile_function(body: Callable[..., None], parameters: int) -> Address:
    """Like `compile_kernel`, for a routine that is not counted and is never unloaded."""
    return Address(immortal(compile_kernel(body, parameters, Counts())).address)


def entry_point(work: Any, arity: int) -> Callable[..., Any]:
    """A function that passes its arguments to `work`. It names each, as Numba compiles no entry point with *args."""
    names = ", ".join(f"a{i}" for i in range(arity))
    return eval(f"lambda {names}: work({names})", {"work": work, "__name__": __name__})

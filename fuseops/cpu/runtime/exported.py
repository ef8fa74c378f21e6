"""The runtime's routines that code in other modules calls. `launcher.runtime()` must come before any such call."""

from __future__ import annotations

from fuseops.codegen.code import Code
from fuseops.cpu.runtime import capi
from fuseops.scalar.value import Operand, Value

_NAMES = ("run_unattended", "pause", "take_back", "run_nest", "must_stop", "submit", "flush", "work")
_TABLE = capi.named("exported routines", capi.forever(8 * len(_NAMES)))


def publish(code: Code) -> None:
    for index, name in enumerate(_NAMES):
        code.store(_TABLE, 8 * index, code.address(name))


def call(code: Code, name: str, *args: Operand) -> Value:
    return code.invoke(code.load(_TABLE, 8 * _NAMES.index(name)), *args)

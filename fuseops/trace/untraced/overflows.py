"""Tells from code alone whether it may take the logarithm of an exponential, as each stable rewrite's formula does."""

from __future__ import annotations

import dis
import functools
import types
from collections.abc import Iterator, Sequence

from fuseops.proxies import bytecode

_LOGARITHMS = frozenset({"log", "log2", "log10", "log1p", "xlogy", "xlog1py"})
_EXPONENTIALS = frozenset({"exp", "expit", "sigmoid", "softmax"})


def may_be_rewritten(codes: Sequence[types.CodeType]) -> bool:
    """`codes` are those of a function and then of its helpers, any of whose results may be an exponential."""
    names = [bytecode.scan(code).names for code in codes]
    if not (any(each & _LOGARITHMS for each in names) and any(each & _EXPONENTIALS for each in names)):
        return False
    sources = _EXPONENTIALS | {code.co_name for code in codes}
    return any(_takes_log_of(code, sources, is_helper=code is not codes[0]) for code in codes)


@functools.lru_cache(maxsize=256)
def _takes_log_of(code: types.CodeType, sources: frozenset[str], is_helper: bool) -> bool:
    """Whether a logarithm's argument names a source, a helper's parameter, or a variable that was computed from one."""
    steps = [each for each in dis.get_instructions(code) if each.positions and each.positions.col_offset is not None]
    tainted = {*sources, *(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if is_helper else ())}
    tainted |= {*code.co_freevars} if is_helper else set()
    for _ in range(2):  # a loop may carry a value back to an earlier line
        is_in_hand = False
        for step, following in zip(steps, [*steps[1:], None], strict=True):
            if step.opname.startswith("STORE"):
                tainted |= set(_names(step)) if is_in_hand else set()
                is_in_hand &= bool(following and following.opname.startswith("STORE")) or "LOAD" in step.opname
            else:
                is_in_hand |= not tainted.isdisjoint(_names(step))
    for index, step in enumerate(steps):
        if not _LOGARITHMS.isdisjoint(_names(step)) and any(x in tainted for x in _arguments(steps, index)):
            return True
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return any(_takes_log_of(each, frozenset(tainted), True) for each in inner)


def _names(step: dis.Instruction) -> tuple[str, ...]:
    """The variables or the attribute that an instruction loads or stores."""
    if not step.opname.startswith(("LOAD", "STORE")) or "CONST" in step.opname:
        return ()
    return step.argval if isinstance(step.argval, tuple) else (step.argval,)


def _arguments(steps: list[dis.Instruction], callee: int) -> Iterator[str]:
    """The names in the arguments of a call, which ends with an instruction that starts where its callee does."""
    start = steps[callee].positions
    assert start
    for step in steps[callee + 1 :]:
        if "CALL" in step.opname and step.positions and step.positions[::2] == start[::2]:
            return
        yield from _names(step)

"""Runs a GPU kernel on the host, for NUMBA_ENABLE_CUDASIM=1 and for tests. It says nothing of a GPU's speed.

Each thread is an LLVM coroutine, which suspends at a shuffle or a barrier. A warp runs alone from one barrier to the
next, so a missing barrier gives a wrong result, and a misaligned access is reported as a GPU would report it.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable

import numpy as np
from llvmlite import binding, ir

from fuseops.codegen import jit
from fuseops.codegen.code import WORD, Code
from fuseops.codegen.llvm import Effort, Function
from fuseops.cuda.emit import kernels
from fuseops.cuda.emit.nest import Nest
from fuseops.cuda.emit.thread_code import GPU, INT32, UINT32, ThreadCode
from fuseops.cuda.schedule.tuning import WARP
from fuseops.errors import FusionError
from fuseops.scalar.value import Value, llvm_type

_FINISHED, _AT_BARRIER, _AT_SHUFFLE = range(3)

# Offsets in a launch's own memory.
_STATUS, _FAULT, _MAILBOXES = 0, 8, 16
_SHARED = _MAILBOXES + 2 * WARP * 4

_POINTER, _BIT = ir.IntType(8).as_pointer(), ir.IntType(1)


class _Token(ir.Type):  # type: ignore[misc]
    null = "none"

    def _to_string(self) -> str:
        return "token"


_TOKEN = _Token()


class _Coroutine(ThreadCode):
    """A function of the parameters' address, the launch's memory, a block and a thread. It gives a suspended thread."""

    def __init__(self, module: ir.Module) -> None:
        self.function = ir.Function(module, ir.FunctionType(_POINTER, [llvm_type(WORD)] * 4), "thread")
        self.function.linkage = "internal"
        set.add(self.function.attributes, "presplitcoroutine")  # which llvmlite's list lacks
        entry, start, self._leave = (self.function.append_basic_block() for _ in range(3))
        super().__init__(ir.IRBuilder(entry), GPU)
        self.builder.branch(start)
        self.builder.position_at_end(start)
        self.words, self._memory, self._block, self._thread = (Value(self, arg, WORD) for arg in self.function.args)
        name = self.call("llvm.coro.id", _TOKEN, ir.IntType(32)(0), *[_POINTER(None)] * 3)
        frame = self.invoke("malloc", Value(self, self.call("llvm.coro.size.i64", llvm_type(WORD)), WORD))
        handle = self.call("llvm.coro.begin", _POINTER, name, self.builder.inttoptr(frame.ir, _POINTER))
        with self.builder.goto_block(self._leave):
            result = ir.VoidType() if binding.llvm_version_info >= (22,) else _BIT
            self.call("llvm.coro.end", result, handle, _BIT(0), _TOKEN(None))
            self.builder.ret(handle)
        self.suspend(_AT_BARRIER)
        self._mailbox = self.variable(0)

    def suspend(self, status: int) -> None:
        self.store(self._memory, _STATUS, status)
        resumed, choice = self.builder.append_basic_block(), ir.IntType(8)
        outcome = self.call("llvm.coro.suspend", choice, _TOKEN(None), _BIT(0))
        self.builder.switch(outcome, self._leave).add_case(choice(0), resumed)
        self.builder.position_at_end(resumed)

    def end(self) -> None:
        self.suspend(_FINISHED)
        self.builder.unreachable()

    def thread(self) -> Value:
        return self._thread.astype(INT32)

    def block(self) -> Value:
        return self._block.astype(INT32)

    def barrier(self) -> None:
        self.suspend(_AT_BARRIER)

    def exchange_word(self, word: Value, distance: int) -> Value:
        """Shuffles take two mailboxes in turn, because a thread posts its next word before all have read the last."""
        self._mailbox.value ^= WARP * 4
        mailbox, lane = self._memory + _MAILBOXES + self._mailbox.value, self._thread & WARP - 1
        self.store(mailbox, lane * 4, word)
        self.suspend(_AT_SHUFFLE)
        return self.load(mailbox, (lane ^ distance) * 4, UINT32)

    def global_pointer(self, address: Value, pointee: ir.Type, alignment: int) -> ir.Value:
        self.store(self._memory, _FAULT, self.load(self._memory, _FAULT) | address & alignment - 1)
        return self.pointer(address & -alignment, pointee)

    def shared_pointer(self, offset: Value, pointee: ir.Type) -> ir.Value:
        return self.pointer(self._memory + _SHARED, pointee, offset.astype(WORD))


def _run_grid(nest: Nest, code: Code, words: Value, memory: Value, blocks: Value) -> None:
    thread = _Coroutine(code.builder.module)
    kernels.emit(nest, thread, [thread.load(thread.words, 8 * index) for index in range(nest.parameters)])
    thread.end()

    handles = code.stack(8 * nest.threads)
    with code.count(0, blocks) as block:
        with code.count(0, nest.threads) as number:
            handle = code.builder.call(thread.function, [words.ir, memory.ir, block.ir, number.ir])
            code.store(handles, 8 * number, number.like(code.builder.ptrtoint(handle, number.ir.type)))
        with code.repeat(lambda: code.load(memory, _STATUS) != _FINISHED), code.count(0, nest.threads, WARP) as first:
            code.store(memory, _STATUS, _AT_SHUFFLE)
            with code.repeat(lambda: code.load(memory, _STATUS) == _AT_SHUFFLE), code.count(0, WARP) as lane:
                handle = code.builder.inttoptr(code.load(handles, 8 * (first + lane)).ir, _POINTER)
                code.call("llvm.coro.resume", ir.VoidType(), handle)
        with code.count(0, nest.threads) as number:
            code.call("free", ir.VoidType(), code.load(handles, 8 * number).ir)
    code.finish(code.load(memory, _FAULT))


@jit.recent
def _compiled(nest: Nest) -> Function:
    return jit.compile_kernel(functools.partial(_run_grid, nest), 3, effort=Effort.LEAST)


def configure(nest: Nest, blocks: int, device: int, stream: int) -> Callable[..., None]:
    """A function of a kernel's parameters that runs it to its end. There is one device, and it has one stream."""
    function, size = _compiled(nest), _SHARED + kernels.shared_bytes(nest)

    def launch(*words: int) -> None:
        parameters, memory = np.array(words, WORD), np.zeros(size, np.uint8)
        run = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(function.address)
        if run(parameters.ctypes.data, memory.ctypes.data, blocks):
            raise FusionError("a simulated kernel made a misaligned access, at which a GPU would fault")

    return launch

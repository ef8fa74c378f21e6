"""From LLVM's text to machine code, and from machine code to a function in this process. Callers take turns."""

from __future__ import annotations

import enum
import functools
import hashlib
import itertools
import os
import re
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import llvmlite
from llvmlite import binding

from fuseops.codegen.lifetime import immortal
from fuseops.codegen.shielding import shielded
from fuseops.scalar.value import Machine

ENTRY = "entry"
"""The name of the function that a module exports."""

_serial = itertools.count()
_DEFINITION = re.compile(r'(?m)^define [^@]*@("[^"]*"|[^(]+)\(.*\)(?: (?:local_)?unnamed_addr)?')
"""A function's header with its name, up to where its attributes go."""

_PROBE = """
declare float @llvm.fma.f32(float, float, float)
define <64 x i8> @bytes(<64 x i8> %a, <64 x i8> %b) { %c = add <64 x i8> %a, %b  ret <64 x i8> %c }
define float @fused(float %a) { %b = call float @llvm.fma.f32(float %a, float %a, float %a)  ret float %b }
define float @widened(half %a) { %b = fpext half %a to float  ret float %b }
"""
_SIGNS = {
    "+avx512f,+avx512bw,+avx512dq,+avx512vl": r"vpaddb.*zmm",
    "+avx2": r"vpaddb.*[yz]mm",
    "+fma": r"vfmadd\d",
    "+f16c": r"vcvt(ph2ps|sh2ss)",
}
"""For the features that decide a `Machine`, the instruction by which each shows in the code of `_PROBE`."""


class Effort(enum.Enum):
    """How much LLVM optimises."""

    FULL = enum.auto()
    QUICK = enum.auto()
    """A few passes, in a tenth of the time. The rest gain nothing on code that mostly calls and reads tables."""
    LEAST = enum.auto()
    """Only what coroutines need, and the fast code generator. It is for code whose speed does not matter."""


class Processor(NamedTuple):
    triple: str
    name: str
    features: str

    @property
    def machine(self) -> Machine:
        has = set(self.features.split(","))
        avx512 = {"+avx512f", "+avx512bw", "+avx512dq", "+avx512vl"} <= has
        arm = self.triple.startswith(("aarch64", "arm64"))
        vector_bytes = 64 if avx512 else 32 if "+avx2" in has else 16
        return Machine(vector_bytes, arm or "+fma" in has, avx512, arm or "+f16c" in has, avx2="+avx2" in has, arm=arm)


class Function(NamedTuple):
    """Native code, which is unloaded when nothing holds `library` any more."""

    address: int
    library: object


@functools.cache
def processor() -> Processor:
    """This one, unless `NUMBA_CPU_NAME` or `NUMBA_CPU_FEATURES` names another."""
    triple, name = binding.get_process_triple(), os.environ.get("NUMBA_CPU_NAME")
    if (features := os.environ.get("NUMBA_CPU_FEATURES")) is None:
        features = _features_of(triple, name) if name else binding.get_host_cpu_features().flatten()
    return Processor(triple, name or binding.get_host_cpu_name(), features)


@shielded
def _features_of(triple: str, name: str) -> str:
    """Those of a named processor that this one has too. LLVM does not list them, but its code shows them."""
    if name.lower() == "generic":
        return ""
    limits = [
        each for each in binding.get_host_cpu_features().flatten().split(",") if each[:1] == "-" or each == "+64bit"
    ]
    with binding.create_context() as context, binding.parse_assembly(_PROBE, context) as module:
        assembly = _target_for(Processor(triple, name, ",".join(limits)), 1).emit_assembly(module)
    return ",".join([*limits, *(features for features, sign in _SIGNS.items() if re.search(sign, assembly))])


@functools.cache
def _toolchain() -> bytes:
    """All that `translate` adds to a text. This file stands for the options in it."""
    return repr((processor(), llvmlite.__version__, binding.llvm_version_info, Path(__file__).read_bytes())).encode()


def fingerprint(text: str) -> bytes:
    """A hash of all that decides what `translate` gives."""
    return hashlib.sha256(_toolchain() + text.encode()).digest()


def _target(level: int = 3) -> binding.TargetMachine:
    return _target_for(processor(), level)


@functools.cache
def _target_for(chosen: Processor, level: int) -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()  # for inline assembly
    triple, name, features = chosen
    return binding.Target.from_triple(triple).create_target_machine(name, features, opt=level, jit=True)


def _quick_passes() -> binding.ModulePassManager:
    passes = binding.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    return passes


def merged(text: str, others: Sequence[str]) -> str:
    """A module with the functions of some others inlined."""
    return _merged(text, others) if others else text


@shielded
def _merged(text: str, others: Sequence[str]) -> str:
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        module.triple, module.data_layout = _target().triple, str(_target().target_data)
        declared = {function.name for function in module.functions if function.is_declaration}
        for other in others:
            module.link_in(binding.parse_assembly(other, context))
        found = [function for function in module.functions if function.name in declared and not function.is_declaration]
        for function in found:
            function.linkage = binding.Linkage.internal
        return always_inlined(str(module), {function.name for function in found})


def always_inlined(text: str, names: Container[str]) -> str:
    """A module as LLVM prints it, with these functions marked. Before 0.48, llvmlite would mark their results."""
    return _DEFINITION.sub(lambda found: found[0] + " alwaysinline" * (found[1].strip('"') in names), text)


def optimise(module: binding.ModuleRef, effort: Effort = Effort.FULL) -> None:
    """Run LLVM's passes on a module."""
    target, level = _target(), 0 if effort is Effort.LEAST else 3
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    with binding.create_pass_builder(target, binding.create_pipeline_tuning_options(speed_level=level)) as builder:
        passes = _quick_passes() if effort is Effort.QUICK else builder.getModulePassManager()
        passes.run(module, builder)
        # Its own `close` finds an inherited `_dispose` that does nothing, and leaks 100 KiB for each module.
        binding.NewPassManager._dispose(passes)
        passes.detach()


@shielded
def translate(text: str, effort: Effort = Effort.FULL) -> bytes:
    """The optimised object file of a module."""
    # A context keeps every constant that it has seen, so each module gets its own.
    with binding.create_context() as context, binding.parse_assembly(text, context) as module:
        optimise(module, effort)
        return (_target(0) if effort is Effort.LEAST else _target()).emit_object(module)


@functools.cache
def _linker() -> binding.LLJIT:
    return immortal(binding.create_lljit_compiler(_target(), suppress_errors=True))


@shielded
def link(code: bytes, symbols: Mapping[str, int]) -> Function:
    """Load an object file. What it needs beyond `symbols` comes from the C library."""
    builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(ENTRY)
    for name, address in symbols.items():
        builder.import_symbol(name, address)
    library = builder.link(_linker(), f"fuseops{next(_serial)}")
    return Function(library[ENTRY], library)

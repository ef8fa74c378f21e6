"""Emits the runtime and each kind of kernel as a Mac would, compiles them for one, and reads the assembly.

The emitted code also runs here, unoptimised, since a trace needs its results. This takes a process of its own.
"""

import re

from kernel_kinds import KINDS
from llvmlite import binding

from fuseops.codegen import jit, llvm
from fuseops.cpu.runtime import launcher, locks
from fuseops.trace.replay import budget

MAC = llvm.Processor("arm64-apple-darwin", "apple-m1", "")
VECTOR_LOOPS = {"map": ("fmla.4s", 40), "rows": ("fadd.4s", 4), "columns": ("fcmgt.4s", 4), "product": ("fmla.4s", 24)}
"""For some kinds, what one block of the code must have, with nothing that works on a single lane."""
_BY_LANE = re.compile(r"\t(f\w+\ts\d|(ld1|st1|mov)\.s\t|blr?\t)")


def blocks(listing):
    return re.split(r"(?m)^LBB\w+:", listing)


def emitted(work):
    """The text and the effort of each module that some work compiles."""
    modules, translate = [], llvm.translate

    def noting(text, effort):
        modules.append((text, effort))
        return translate(text, effort if "numba" in text else llvm.Effort.LEAST)  # Numba's links only once optimised

    llvm.translate = noting
    try:
        work()
    finally:
        llvm.translate = translate
    return modules


def assembly(text, effort, processor=MAC):
    own, llvm.processor = llvm.processor, lambda: processor
    try:
        # llvmlite has only this machine's assembler, so the one inline instruction is left out.
        with binding.parse_assembly(text.replace(f'sideeffect "{locks.PAUSE}"', 'sideeffect ""')) as module:
            llvm.optimise(module, effort)
            return llvm._target().emit_assembly(module)
    finally:
        llvm.processor = own


def main():
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    jit.host, budget.PLAIN_ELEMENTS = lambda: MAC.machine, 0
    for name, work in {"runtime": launcher.runtime, **{name: kind.run for name, kind in KINDS.items()}}.items():
        listing = "".join(assembly(*each) for each in emitted(work))
        assert "_entry:" in listing, f"{name} compiled nothing"
        # The loader may put a module's sections over 4 GB apart, and only a Mac's table of addresses stays in reach.
        assert not re.findall(r"\w+@PAGE\b", listing), name
        if name in VECTOR_LOOPS:
            instruction, count = VECTOR_LOOPS[name]
            assert any(x.count(instruction) >= count and not _BY_LANE.search(x) for x in blocks(listing)), name

"""Compiles the CPU targets' functions and ufuncs."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from fuseops.codegen import jit
from fuseops.codegen.jit import Forms, counts, host, once, recent, shell
from fuseops.cpu.emit.code import Code
from fuseops.scalar.composite import Composite
from fuseops.scalar.variants import vectorisable

__all__ = ["compile_function", "compile_kernel", "compile_ufunc", "counts", "host", "once", "recent"]

compile_function = functools.partial(jit.compile_function, kind=Code)
compile_kernel = functools.partial(jit.compile_kernel, kind=Code)


def compile_ufunc(loops: Sequence[Composite]) -> np.ufunc:
    """Compile a `@vectorize` ufunc with one loop for each Composite. They have one output, and equal arity."""
    from numba import from_dtype, vectorize

    outputs = {body: body.dtypes[body.outputs[0]] for body in loops}
    forms: Forms = {body.inputs: (out, functools.partial(vectorisable, body, out)) for body, out in outputs.items()}
    signatures = [from_dtype(output)(*map(from_dtype, inputs)) for inputs, (output, _) in forms.items()]
    return vectorize(signatures)(shell(forms)).ufunc

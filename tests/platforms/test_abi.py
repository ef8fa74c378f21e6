"""What native code assumes of NumPy, Python and the processor."""

import re
from pathlib import Path

import numpy as np
import pytest
from llvmlite import binding
from support import run_python

from fuseops.codegen import llvm
from fuseops.cpu import ufunc_checks
from fuseops.cpu.runtime import abi, capi
from fuseops.scalar.value import Machine

HEADERS = "".join(path.read_text("utf-8") for path in Path(np.get_include(), "numpy").glob("*.h"))


def test_the_slots_are_those_in_numpys_headers():
    slots = dict(re.findall(r"#define (\w+)(?:[^\n]*\\\n)*[^\n]*Py(?:Array|UFunc)_API\[(\d+)\]", HEADERS))
    assert {name: int(slots[name]) for name in capi.SLOTS} == capi.SLOTS
    assert re.search(rf"#define NPY_METH_get_loop {ufunc_checks._GET_LOOP_SLOT}\b", HEADERS)


@pytest.mark.parametrize(
    ("name", "wrong", "culprit"),
    [
        ("TYPE_OFFSET", capi.TYPE_OFFSET - 8, "an object"),
        ("HEADER", capi.HEADER + 8, "a list"),
        ("WRITEABLE", 0x200, "an ndarray"),
        ("UFUNC_LOOP_COUNT", capi.UFUNC_LOOP_COUNT + 4, "a ufunc"),
        ("HANDLER_NAME_BYTES", 120, "a memory handler"),
        ("sort_function", lambda *args: 0, "a dtype's table of sorts"),
    ],
)
def test_a_layout_that_has_changed_is_named(monkeypatch, name, wrong, culprit):
    monkeypatch.setattr(capi, name, wrong)
    with pytest.raises(ImportError, match=f"NumPy {re.escape(np.__version__)}: the layout of {culprit} has changed"):
        abi.check()


def test_the_import_refuses_another_abi_before_it_reads_any_other_slot():
    message = run_python("""
        import ctypes, numpy as np, numpy.fft, numpy.linalg, numpy.random
        version = ctypes.CFUNCTYPE(ctypes.c_uint)(lambda: 0x03000000)
        table = (ctypes.c_void_p * 400)(ctypes.cast(version, ctypes.c_void_p))
        new = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCapsule_New", ctypes.pythonapi))
        np._core._multiarray_umath._ARRAY_API = new(table, None, None)
        try:
            import fuseops
        except ImportError as error:
            print(error)
    """)
    assert "needs NumPy 2's ABI, 0x2000000, and not 0x3000000" in message


@pytest.mark.parametrize(
    ("name", "needs", "machine"),
    [
        ("nehalem", "sse4.2", Machine(16, fma=False)),
        ("ivybridge", "f16c", Machine(16, fma=False, converts_float16=True)),
        ("haswell", "avx2", Machine(32, fma=True, converts_float16=True, avx2=True)),
        ("skylake-avx512", "avx512vl", Machine(64, fma=True, avx512=True, converts_float16=True, avx2=True)),
    ],
)
def test_a_processors_name_alone_chooses_its_features(monkeypatch, name, needs, machine):
    if not binding.get_host_cpu_features().get(needs):
        pytest.skip(f"needs {needs}")
    monkeypatch.setenv("NUMBA_CPU_NAME", name)
    monkeypatch.delenv("NUMBA_CPU_FEATURES", raising=False)
    assert llvm.processor.__wrapped__().machine == machine

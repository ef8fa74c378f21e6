"""What Numba compiles for us: it runs from the disk cache, and whatever could change it is a miss."""

import ctypes
import math
import os
import time

import numpy as np
import pytest
from support import run_python, same, values

import fuseops
from fuseops import faults, scalar
from fuseops.codegen import njit

F8 = np.dtype("f8")
SESSION = """
import sys, numpy as np, fuseops
from fuseops.codegen import llvm
translate, translated = llvm.translate, []
llvm.translate = lambda *args: translated.append(args) or translate(*args)
x, function = np.linspace(0, 1, 1000), lambda a, b: np.sin(a) * b
assert np.allclose(fuseops.fuse(function, target="vectorize", strict=True)(x, x[::-1]), function(x, x[::-1]))
assert np.allclose(fuseops.fuse(function).as_ufunc("f4")(x.astype("f4"), 2), function(x, 2))
print(fuseops.cache_info().loaded, len(translated) > 0, "numba" in sys.modules)
"""


@pytest.fixture(autouse=True)
def folder(own_cache):
    yield
    njit._versions.cache_clear()


def run(function, x=2.0):
    """The result of a function of one float, and whether it had to be compiled."""
    before = fuseops.cache_info().compiled
    compiled = njit.compile_python(function, [F8], F8)
    return ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(compiled.address)(
        x
    ), fuseops.cache_info().compiled > before


def test_a_warm_start_compiles_nothing_and_does_not_import_numba():
    cold, warm = (run_python(SESSION, os.environ | {"PYTHONHASHSEED": seed}).split() for seed in "12")
    assert (cold, warm) == (["0", "True", "True"], ["2", "False", "False"])


def test_a_function_with_a_loop_an_intrinsic_and_an_exception():
    exp = njit.Intrinsic(scalar.math.exp)

    def series(x):
        if x < 0:
            raise ValueError
        total = 0.0
        for n in range(4):
            total += max(math.sqrt(x * n), exp(0.0))
        return total / x

    assert [run(series, x) for x in (4.0, -1.0, 0.0)] == [
        ((3 + math.sqrt(8) + math.sqrt(12)) / 4, True),
        (-1, False),
        (math.inf, False),
    ]


def test_a_change_to_the_code_or_to_what_it_names_is_a_miss():
    def made(source, k):
        return eval(f"(lambda k: lambda x: {source})(K)", {"K": k, "G": (k, 1.0)})

    cases = [("x * k", 3.0, 6), ("x * k", 4.0, 8), ("x + k", 4.0, 6), ("x + 1.5", 0, 3.5), ("x + 2.5", 0, 4.5)]
    cases += [("(lambda: G[0])()", 3.0, 3), ("(lambda: G[0])()", 5.0, 5)]
    for is_new in (True, False):
        assert [run(made(source, k)) for source, k, _ in cases] == [(result, is_new) for *_, result in cases]


def test_what_the_key_cannot_cover_is_refused():
    table = np.ones(3)
    with pytest.raises(TypeError, match="cannot name array"):
        run(lambda x: x * table[0])


def test_a_users_op_that_changes_gets_a_new_loop():
    for factor, compiled in ((5.0, 1), (5.0, 0), (6.0, 1)):
        scaled = lambda x: x * factor  # noqa: B023
        op, x, before = scalar.ScalarOp("mine", scaled, scaled), values(50), fuseops.cache_info().compiled
        same(fuseops.fuse(lambda x: op(x), target="vectorize", strict=True)(x), x * factor)  # noqa: B023
        assert fuseops.cache_info().compiled - before == compiled


def test_other_versions_and_settings_are_misses(tmp_path, monkeypatch):
    """`test_disk_cache.py` has llvmlite and the processor, which are in every key."""

    def compiles():
        njit._versions.cache_clear()
        return run(lambda x: x + 1)[1]

    def write(path, text, age=3600):
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        os.utime(path, (time.time() - age,) * 2)

    spec = njit.importlib.util.find_spec("numba")
    write(tmp_path / "fuseops" / "ops.py", "0")
    monkeypatch.setattr(faults, "PACKAGE", str(tmp_path / "fuseops"))
    assert [compiles(), compiles()] == [True, False]
    for change in (
        lambda: write(tmp_path / "fuseops" / "ops.py", "1"),
        lambda: write(tmp_path / "fuseops" / "ops.py", "2"),
        lambda: (write(tmp_path / "_version.py", "0"), monkeypatch.setattr(spec, "origin", str(tmp_path / "numba"))),
        lambda: monkeypatch.setattr(np, "__version__", np.__version__ + "+1"),
        lambda: monkeypatch.setenv("NUMBA_BOUNDSCHECK", "0"),
    ):
        change()
        assert [compiles(), compiles()] == [True, False]
    write(tmp_path / "fuseops" / "ops.py", "3", age=0)  # an upgrade while the old version runs
    assert [compiles(), compiles()] == [True, True]

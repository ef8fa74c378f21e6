"""Reloading fuseops's modules, as IPython's autoreload does, while their native code is in use."""

import pytest
from support import THOROUGH, run_python

SESSION = """
import gc, importlib, os, sys, numpy as np, fuseops
fuseops.set_num_threads(3)
x = np.random.default_rng(0).random((600, 500))
functions = [lambda x: x.T * 2 + 1, lambda x: (x - x.max(1, keepdims=True)).argmax(0), lambda x: x[:99] @ x.T + 1]
fused, triple = list(map(fuseops.fuse, functions)), fuseops.fuse(lambda a: a * 3).as_ufunc()
results = [each(x) for each in (*fused, triple)]

def reload(name):
    module = sys.modules[name]
    vars(module).clear()
    module.__name__ = name
    importlib.reload(module)

def check(x):
    gc.collect()
    litter = [b"\\xff" * size for size in range(8, 600, 8) for _ in range(50)]  # it overwrites what was freed
    results[:] = [each(x) for each in (*fused, triple)]
    assert all(map(np.allclose, results, [function(x) for function in functions] + [x * 3]))
    fuseops.cache_info()

names = [name for name in sys.modules if name.partition(".")[0] == "fuseops"]
"""


@pytest.mark.skipif(not THOROUGH, reason="it takes 17 s")
def test_each_module_of_the_runtime_in_turn():
    run_python(f"""{SESSION}
for name in names:
    if name.startswith(("fuseops.codegen", "fuseops.cpu")):
        reload(name)
        check(x)
""")


@pytest.mark.parametrize(
    "name", ["codegen.jit", "codegen.llvm", "cpu.runtime.buffers", "cpu.runtime.launcher", "scalar.reduction"]
)
def test_new_kernels_after_one_module(name, tmp_path):
    run_python(f"""{SESSION}
reload("fuseops.{name}"); check(x); check(x[1:].astype("f4"))
os.environ["FUSEOPS_CACHE_DIR"] = {str(tmp_path)!r}
fuseops.clear_cache()
""")


@pytest.mark.parametrize("order", ["names", "reversed(names)"])
def test_all_modules(order):
    run_python(f"{SESSION}\nlist(map(reload, {order})); check(x)")

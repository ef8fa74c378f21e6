"""Python 3.15's lazy imports, of which a module's dict holds only a stand-in until the name is read."""

import os
import sys

import numpy as np
import pytest
from loop_support import compiles, defined
from support import LARGE, run_python, same, values

import fuseops

pytestmark = pytest.mark.skipif(sys.version_info < (3, 15), reason="needs Python 3.15")


@pytest.mark.parametrize(("line", "name"), [("from numpy import sqrt", "sqrt"), ("import numpy as xp", "xp.sqrt")])
def test_the_first_call_fuses_and_the_second_replays(line, name):
    fused, x = (
        fuseops.fuse(defined(f"lazy {line}\ndef f(x):\n    return {name}(x * x) + 1\n"), strict=True),
        values(LARGE),
    )
    for _ in range(2):
        same(fused(x), np.sqrt(x * x) + 1)
    assert fused.stats() == (1, 1, 0)


LOOP = """lazy from math import sqrt
lazy from no_such_module import fail
def f(x):
    total = 0.0
    for each in x:
        total += sqrt(abs(each)) if each < 9 else fail()
    return total
"""


def test_a_loop_compiles_at_the_first_call():
    compiles(defined(LOOP.replace("fail()", "0.0")), values(999))


@pytest.mark.breaks
def test_a_failed_import_raises_only_where_the_name_is_read():
    text = "lazy from no_such_module import fail\ndef f(x, fails):\n    return fail(x) if fails else x + 1\n"
    fused, x = fuseops.fuse(defined(text)), values(999)
    same(fused(x, False), x + 1)
    for call in (lambda: fused(x, True), lambda: fuseops.fuse(defined(LOOP))(np.append(x, 10))):
        with pytest.raises(ModuleNotFoundError, match="no_such_module"):
            call()


def test_fuseops_works_when_every_import_is_lazy():
    code = """
        import numpy as np, fuseops
        x = np.ones((999, 999))
        assert fuseops.fuse(lambda x: np.sort(x + 1).sum(), strict=True)(x) == 2 * x.size
        assert fuseops.grad(lambda x: fuseops.nn.relu(x).sum())(x).all()
    """
    run_python(code, os.environ | {"PYTHON_LAZY_IMPORTS": "all"})

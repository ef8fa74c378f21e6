"""Each kind of kernel on the platform that runs this, and compiled for a Mac."""

import os
import platform
import sys

import pytest
from kernel_kinds import KINDS
from support import run_python

IS_X86_LINUX = sys.platform == "linux" and platform.machine() == "x86_64"


@pytest.mark.skipif(IS_X86_LINUX, reason="the test below runs these, and the other folders go further")
@pytest.mark.parametrize("name", KINDS)
def test_it_gives_numpys_result(name):
    KINDS[name].check()


@pytest.mark.skipif(not IS_X86_LINUX, reason="once is enough")
def test_all_compile_for_apple_silicon(tmp_path):
    env = os.environ | {"FUSEOPS_CACHE_DIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    run_python("import apple_silicon; apple_silicon.main()", env)

"""Python's cycle collector is paused while fuseops compiles."""

import gc

import numpy as np
import pytest

import fuseops


@pytest.mark.parametrize("is_enabled", [True, False])
def test_a_compilation_leaves_the_collector_as_it_was(is_enabled):
    (gc.enable if is_enabled else gc.disable)()
    try:
        fuseops.fuse(lambda x: x * x + x - is_enabled)(np.ones((3, 17 + is_enabled)))
        assert gc.isenabled() is is_enabled
    finally:
        gc.enable()

"""Random loop programs over mixed dtypes have the plain function's outcome, bit for bit, exceptions included."""

import pytest
from loop_support import Program, defined, outcome
from support import same

import fuseops
from fuseops.loops.runner import CompiledLoop


@pytest.mark.breaks
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("first", [0, 12])
def test_random_programs(first, monkeypatch):
    runs, real = set(), CompiledLoop.__call__
    monkeypatch.setattr(CompiledLoop, "__call__", lambda self, *inputs: runs.add(self.loop) or real(self, *inputs))
    for seed in range(first, first + 12):
        program = Program(seed)
        function = defined(program.text)
        fused = fuseops.fuse(function)
        for args in [program.arguments()] * 2 + [program.arguments()]:
            same(outcome(fused, args), outcome(function, args))
    assert len(runs) >= 6

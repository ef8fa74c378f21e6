"""Random loop programs over mixed dtypes have the plain function's outcome, bit for bit, exceptions included."""

import pytest
from loop_support import Program, StatefulProgram, defined, outcome
from support import same

import fuseops
from fuseops.loops.runner import CompiledLoop


@pytest.mark.breaks
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("kind", "count"), [(Program, 16), (StatefulProgram, 6)])
def test_random_programs(kind, count, monkeypatch):
    runs, real = set(), CompiledLoop.run
    monkeypatch.setattr(CompiledLoop, "run", lambda self, *inputs: runs.add(self.loop) or real(self, *inputs))
    for seed in range(count):
        program = kind(seed)
        function = defined(program.text)
        fused = fuseops.fuse(function)
        for args in [program.arguments()] * 2 + [program.arguments()]:
            same(outcome(fused, args), outcome(function, args))
    assert len(runs) >= count // 2

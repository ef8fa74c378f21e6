"""A long program compiles few kernels, and those give the bits that any other would."""

import numpy as np
from support import agrees, same, values

import fuseops
from fuseops import targets
from fuseops.cpu.emit import outlining
from fuseops.cpu.schedule import jobs, tuning


def kernels_loaded():
    return sum(fuseops.cache_info()[:2])


def series(count):
    terms = (f"{1 / k}*x**{k}" for k in range(20, 20 + count))
    return eval(f"lambda x: {' + '.join(terms)}")


def test_the_parts_of_a_written_out_series_share_their_code():
    x, before = values(37, dtype="f4") / 3, kernels_loaded()
    fused = agrees(series(150), x, rtol=1e-5, atol=1e-30)
    assert len(fused.explain(x).kernels) >= 10 and kernels_loaded() - before <= 3


def test_a_call_gives_the_bits_of_the_inlined_function(monkeypatch):
    x, function, routines = values(37) / 3, series(6), []
    inlined = fuseops.fuse(function)(x)
    monkeypatch.setattr(tuning, "OUTLINED_BODY", 0)
    monkeypatch.setattr(outlining, "_routine", lambda *key, real=outlining._routine: routines.append(key) or real(*key))
    monkeypatch.setattr(jobs, "compile_nest", jobs.compile_nest.__wrapped__)
    targets.compile_graph.cache_clear()
    same(fuseops.fuse(function)(x), inlined)
    assert routines


def test_the_pieces_of_a_rolled_stencil_share_their_kernels():
    def slope(u):
        return sum(np.roll(u, shift, axis) for axis in (0, 1) for shift in (1, -1)) - 4 * u

    def step(u):
        first = slope(u)
        return u + (first + slope(u + first / 4)) / 8

    u = values(70, 80)
    kernels = agrees(step, u).explain(u).kernels
    assert len(kernels) <= 4 and sum(kernel.launches for kernel in kernels) == 2 * 9

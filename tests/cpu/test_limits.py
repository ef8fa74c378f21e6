"""Very large, deep and wide programs, and what a call leaves in memory."""

import contextlib
import gc
import sys
import types
import weakref

import numpy as np
import pytest
from support import LARGE, agrees, same, values

import fuseops
from bench.startup import changing_calls
from fuseops import dispatch, fuse, grad, nn, targets
from fuseops.fusion.planner import plan


def test_beyond_two_to_the_31_elements():
    """Untouched zeros take no memory."""
    x = np.zeros(2**31 + 77, "u1")
    x[-1] = 5
    fused = fuse(lambda x, i: (x.argmax(), (x + 1).sum(), x[::-1].argmax(), x[i] * 2), strict=True)
    same(fused(x, np.array([x.size - 1])), (np.intp(x.size - 1), np.uint64(x.size + 5), np.intp(0), np.uint8([10])))


def test_a_result_beyond_two_to_the_31_elements():
    rows, columns = values(2**15 + 1, 1, dtype="u1"), values(2**16, dtype="u1", seed=1)
    table = fuse(np.add, strict=True)(rows, columns)
    same(table[::4096], rows[::4096] + columns)
    last = table[-1] + 1
    assert fuse(lambda x: x + 1, strict=True)(table, out=table) is table
    same(table[-1], last)


def increment(x):
    x += 1


@pytest.mark.breaks
def test_memory_maps(tmp_path):
    np.save(path := tmp_path / "x.npy", x := values(LARGE))
    fuse(increment)(np.load(path, "r+"))
    fuse(increment, strict=True)(np.asarray(np.load(path, "r+")))
    mapped, function = np.load(path, "r"), lambda x: (x * 2 + 1, x[::2])
    same(np.asarray(mapped), x + 1 + 1)
    same(fuse(function)(mapped), function(mapped))
    agrees(function, np.asarray(mapped), kernels=1)


def test_read_only_arrays():
    fused, x = fuse(increment), values(LARGE)
    fused(x)
    x.flags.writeable, before = False, x.copy()
    double = agrees(lambda x: x * 2, x)
    for write in (lambda: fused(x), lambda: double(before, out=x)):
        with pytest.raises(ValueError, match="read-only"):
            write()
    same(x, before)


def test_hundreds_of_inputs_and_outputs():
    arrays = [values(100, seed=seed) for seed in range(500)]
    agrees(lambda *arrays: sum(arrays), *arrays)
    agrees(lambda arrays: [x * 2 for x in arrays], arrays)


def chain(x, depth):
    for _ in [None] * (depth // 2):  # a list keeps the loop from compiling
        x = x * 0.999 + 0.5
    return x


def test_a_chain_ten_thousand_deep():
    x = values(100)
    same(fuse(chain, strict=True)(x, 10_000), chain(x, 10_000))
    same(grad(lambda x: chain(x, 10_000).sum())(x), np.full(100, 0.999**5000), rtol=1e-11)


def test_planning_work_is_linear_in_the_depth(monkeypatch):
    """The work is counted in calls, which no other process can disturb."""
    calls = []

    def count(frame, event, arg):
        calls[-1] += 1

    def counted(request):
        calls.append(0)
        sys.setprofile(count)
        try:
            return plan(request)
        finally:
            sys.setprofile(None)

    monkeypatch.setattr(targets, "plan", counted)
    for depth in (1000, 4000):
        fuse(chain, strict=True)(values(101), depth)
    shallow, deep = calls
    assert deep < 4.5 * shallow


@pytest.mark.parametrize("target", ["cpu", "vectorize"])
def test_an_impossible_allocation_is_a_memory_error(target):
    fused, x = fuse(lambda x: x[:, None] + x, strict=True, target=target), values(600)
    for _ in range(2):
        with pytest.raises(MemoryError):
            fused(np.broadcast_to(1.0, 2**28))
        same(fused(x), x[:, None] + x)
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def fail_after_printing(x):
    x *= 2
    print(x[0])
    raise KeyError


CALLS = {
    "map": fuse(lambda x: x * 2),
    "vectorize": fuse(lambda x: x * 2, target="vectorize"),
    "softmax": nn.softmax,
    "view": fuse(lambda x: x[1:]),
    "mask": fuse(lambda x: x[x > 0].sum()),
    "library call": fuse(lambda x: np.tanh(x @ x)),
    "break": fuse(lambda x: np.sort(x * 2, kind="heapsort") + 1),
    "write": fuse(increment),
    "out": lambda x, f=fuse(lambda x: x + 1): f(x, out=x),  # noqa: B008
    "attribute": lambda x, f=fuse(lambda o: o.x[0] * 2): f(types.SimpleNamespace(x=[x])),  # noqa: B008
    "explain": fuse(lambda x: x + 1).explain,
    "grad": grad(lambda x: (x * x).sum()),
    "vjp": lambda x: fuseops.vjp(np.square, x)[1](x),
}
FAILURES = {
    "bad index": fuse(lambda x: x[np.array([LARGE])] * 2),
    "bad shapes": fuse(lambda x: x + x[:5]),
    "the user's exception": fuse(fail_after_printing),
    "strict": fuse(lambda x: np.sort(x + 1, kind="heapsort"), strict=True),
    "bad gradient": grad(lambda x: x * 2),
}


@pytest.mark.parametrize("name", CALLS | FAILURES)
@pytest.mark.breaks
def test_no_reference_outlives_a_call(name):
    """Not even in a cycle, since the collector does not know how large an array is."""
    expected = (IndexError, ValueError, KeyError, TypeError, fuseops.FusionError) if name in FAILURES else ()
    gc.disable()
    try:
        for _ in range(2):
            reference = weakref.ref(x := values(LARGE))
            with contextlib.suppress(*expected):
                (CALLS | FAILURES)[name](x)
                assert not expected
            del x
            assert reference() is None
    finally:
        gc.enable()


def test_memory_is_flat_while_shapes_and_scalars_change():
    """The first fifth of the calls fills the tables. `python -m bench.startup` makes 100,000."""
    calls, blocks = 5 * 2 * (targets.PLANS + dispatch.SIGNATURES), []
    for _ in changing_calls(calls):
        gc.collect()
        blocks.append(sys.getallocatedblocks())
    assert blocks[-1] - blocks[-2] < calls // 5

"""Bad input gets NumPy's exception, from the user's line."""

import traceback
import warnings

import numpy as np
import pytest
from support import LARGE, same, values

import fuseops

F, N = values(3, 4), np.arange(4)


def casts_in_place(f, n):
    y = n * 2
    y += 0.5


def grows_in_place(f, n):
    y = n * 2.0
    y += f


def never_uses_the_power(f, n):
    n ** (n - 2)
    return f


BAD = [
    lambda f, n: f + f.T,
    lambda f, n: f << 1,
    lambda f, n: -(f > 0),
    lambda f, n: n.astype("u1") + 300,
    lambda f, n: n**-1,
    lambda f, n: n ** (n - 2),
    lambda f, n: (f * 2)[3],
    lambda f, n: f[0, 0, 0],
    lambda f, n: (f * 2).reshape(5),
    lambda f, n: f.transpose(0, 0),
    lambda f, n: f.astype("nonsense"),
    lambda f, n: np.exp(f, f, f),
    lambda f, n: np.where(f > 0, n[:3], 1),
    lambda f, n: np.clip(f, 0),
    lambda f, n: f.nonsense,
    lambda f, n: f + undefined,  # noqa: F821
    lambda f, n: len(f[0, 0]),
    casts_in_place,
    grows_in_place,
    never_uses_the_power,
]


def failure(function, *args):
    with pytest.raises(Exception) as caught:
        function(*args)
    lines = [frame.lineno for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]
    return caught.type, str(caught.value), lines[-1]


@pytest.mark.parametrize("function", BAD)
def test_same_exception_same_line(function):
    assert failure(fuseops.fuse(function, strict=True), F, N) == failure(function, F, N)


@pytest.mark.parametrize("function", BAD)
def test_after_a_side_effect_which_is_not_repeated(function):
    log = []

    def logged(f, n):
        log.insert(0, 1)
        return function(f, n)

    kind, _, line = failure(fuseops.fuse(logged), F, N)
    assert (kind, line, log) == (*failure(function, F, N)[::2], [1])


def test_a_replay_checks_values_too():
    power, add = fuseops.fuse(lambda n, e: n**e, strict=True), fuseops.fuse(lambda n, k: n + k, strict=True)
    same((power(N, N), power(N, 2), add(N.astype("u1"), 3)), (N**N, N**2, N.astype("u1") + 3))
    for exponent in (N - 1, -2):
        with pytest.raises(ValueError, match="negative integer powers"):
            power(N, exponent)
    with pytest.raises(OverflowError):
        add(N.astype("u1"), 256)


@pytest.mark.breaks
def test_the_function_can_catch_what_numpy_raises():
    def careful(n, e, k):
        try:
            y = n**e
        except ValueError:
            y = n * 0
        try:
            return y + k
        except OverflowError:
            return y

    fused, n = fuseops.fuse(careful), N.astype("i1")
    for e, k in [(n, 1), (n - 1, 1), (n, 1000), (n, 2), (n - 1, 1000)]:
        same(fused(n, e, k), careful(n, e, k))


def test_a_later_write_waits_for_the_check():
    def step(n, e, out):
        y = n**e
        out[0] = 1
        return y

    out = np.zeros(1)
    with pytest.raises(ValueError, match="negative integer powers"):
        fuseops.fuse(step)(N, N - 1, out)
    assert out[0] == 0


@pytest.mark.parametrize("strict", [False, True])
def test_errstate_raise(strict):
    def inside(x):
        with np.errstate(invalid="raise"):
            return np.sqrt(x - 1)

    fused, x = fuseops.fuse(lambda x: 1 / (x * 2), strict=strict), np.zeros(LARGE)
    assert fused(x)[0] == np.inf
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        fused(x)
    with pytest.raises(FloatingPointError):
        fuseops.fuse(inside, strict=strict)(x)


@pytest.mark.parametrize("target", ["cpu", "vectorize"])
def test_kernels_do_not_warn(target):
    with warnings.catch_warnings(action="error"):
        fuseops.fuse(lambda x: np.log(x) / x, strict=True, target=target)(np.array([0.0, -1.0]))
        np.ones(3) + 1


def test_an_impossible_allocation_is_a_memory_error():
    x = np.broadcast_to(1.0, (2**28,))
    with pytest.raises(MemoryError):
        fuseops.fuse(lambda x: x[:, None] * x, strict=True)(x)


def test_misuse_of_the_decorator():
    with pytest.raises(ValueError, match="'gpu'"):
        fuseops.fuse(target="gpu")
    with pytest.raises(TypeError, match="takes a function"):
        fuseops.fuse("cpu")
    with pytest.raises(TypeError, match="on the methods of Model"):
        fuseops.fuse(type("Model", (), {}))
    with pytest.raises(TypeError, match="missing 1 required positional argument"):
        fuseops.fuse(lambda x: x)()

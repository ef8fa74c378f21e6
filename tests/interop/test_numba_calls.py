"""Numba code calls ops, Composites, fused functions and their ufuncs, and gets NumPy's types and `fuse`'s bits."""

import math
import os
import re

import numba
import numpy as np
import pytest
from numba.core.errors import TypingError
from support import run_python, same, values

import fuseops
from fuseops import nn, scalar
from fuseops.cuda import toolkit

needs_cuda = pytest.mark.skipif(not toolkit.is_installed(), reason="needs numba-cuda, from the cu12 or cu13 extra")

elu = scalar.ScalarOp(
    "elu", lambda x: np.where(x > 0, x, np.expm1(x)), lambda x: scalar.select(x > 0, x, scalar.expm1(x))
)
polar = scalar.Composite.trace(lambda x, y: (np.hypot(x, y), np.arctan2(y, x), x > y), "f4", "f4")
blend = fuseops.fuse(lambda a, b, weight=0.25: (1 - weight) * a + weight * b)
TENTH, COUNT = 0.1, 4
OPS = [op for op in scalar.OPS.values() if op.name != "cast"]


@fuseops.fuse
def awkward(x):
    """It has a table, a rare case, an inner loop, a stable rewrite, and a product that must not be contracted."""
    return np.tanh(x) * x + np.sin(x) + x % 3 + np.log(1 + np.exp(x))


def extremes(dtype):
    x = values(203, dtype=dtype)
    x[::17] *= 1e20
    x[1:6] = np.inf, -np.inf, np.nan, -0.0, 1e-40
    return x


def mapped(callee, **options):
    def loop(x, out):
        for i in numba.prange(len(x)):
            out[i] = callee(x[i])
        return out

    return numba.njit(loop, **options)


def is_vectorised(loop):
    return bool(re.search(r"store <\d+ x (float|double)>", loop.inspect_llvm(loop.signatures[0])))


def every_op(x, y, n):
    results = []
    for op in OPS:
        arity = 3 if op.name in ("where", "clip") else getattr(getattr(op, "ufunc", op.numpy), "nin", 1)
        takes_floats = op.derivatives or op.name == "frexp_exponent" or "d" in "".join(op.numpy.types)
        results.append(op(x, n) if op.name == "ldexp" else op(*((x, y, x) if takes_floats else (n, n))[:arity]))
    return tuple(results)


def test_every_op():
    fused, x, n = fuseops.fuse(every_op, strict=True), extremes("f4")[:9], values(9, dtype="i4")
    together = scalar.Composite.trace(every_op, "f4", "f4", "i4")
    call = numba.njit(lambda x, y, n: together(x, y, n))
    want = fused(x, x[::-1].copy(), n)
    got = zip(*map(call, x, x[::-1], n), strict=True)
    same(tuple(np.array(mine, theirs.dtype) for mine, theirs in zip(got, want, strict=True)), want)
    assert [each.name for each in call.nopython_signatures[0].return_type] == [each.dtype.name for each in want]


@pytest.mark.parametrize(
    ("callee", "dtype"),
    [(scalar.exp, "f4"), (scalar.exp, "f8"), (elu, "f4"), (nn.gelu, "f4"), (awkward, "f4"), (awkward, "f8")],
)
def test_a_loop_vectorises_and_has_the_bits_of_fuse(callee, dtype):
    x, loop = extremes(dtype), mapped(callee)
    same(loop(x, np.empty_like(x)), fuseops.fuse(lambda x: callee(x), strict=True)(x))
    assert is_vectorised(loop)


def test_every_activation():
    def every(x):
        gates = nn.sigmoid(x), nn.softplus(x), nn.log_sigmoid(x), nn.silu(x), nn.gelu(x, approximate=True)
        return gates + (nn.relu(x), nn.leaky_relu(x), nn.leaky_relu(x, slope=0.2), nn.leaky_relu(x, x))  # noqa: RUF005

    x = extremes("f4")[:20]
    same(np.array(list(map(numba.njit(every), x)), "f4").T, np.array(fuseops.fuse(every, strict=True)(x)))


def test_a_call_under_an_if_beside_a_wider_type_vectorises():
    @numba.njit
    def loop(x, out):
        for i in range(len(x)):
            if x[i] > 0:
                out[i] = scalar.sin(x[i])
        return out

    x = values(100, dtype="f4")
    same(loop(x, np.zeros(100)), np.where(x > 0, fuseops.fuse(np.sin)(x), 0).astype("f8"))
    assert re.search(r"call <\d+ x float> @fuseops", loop.inspect_llvm(loop.signatures[0]))


def test_a_division_is_not_made_where_the_caller_avoids_it():
    quotient = scalar.ScalarOp("quotient", lambda n: 360 // np.gcd(n, n), lambda n: n.constant(360) // scalar.gcd(n, n))
    loop = numba.njit(lambda n: np.array([quotient(each) if each else 0 for each in n]))
    same(loop(np.arange(100) % 3), np.array([0, 360, 180])[np.arange(100) % 3])


@pytest.mark.parametrize("callee", [nn.sigmoid, awkward])
def test_fastmath_does_not_reach_inside(callee):
    x = values(203, dtype="f4") * 30
    same(mapped(callee, fastmath=True)(x, np.empty_like(x)), callee(x))


def test_parallel_loops():
    """In a process of its own, since Numba's threads would outlast the test, and some do not survive a fork."""
    run_python("""
        import numba, numpy as np
        from fuseops import fuse, scalar
        formula = fuse(lambda x, k: np.sin(x) * k, strict=True)
        ufunc = formula.as_ufunc("f4")

        @numba.njit(parallel=True)
        def loop(x, out):
            for i in numba.prange(len(x)):
                out[i] = scalar.add(formula(x[i], k=0.1), ufunc(x[i], 3))
            return out

        x = np.linspace(-9, 9, 1001, dtype="f4")
        assert (loop(x, np.empty(1001)) == formula(x, 0.1) + formula(x, 3)).all()
    """)


def test_vectorize_and_a_helper_and_a_callee_that_is_an_argument():
    helper = numba.njit(lambda f, x: f(x))
    ufunc, x = numba.vectorize(["f8(f8)"])(lambda x: helper(scalar.sin, x) + helper(elu, x)), values(100)
    same(ufunc(x), fuseops.fuse(lambda x: np.sin(x) + elu(x))(x))
    assert helper(scalar.negative, 2) == -2


def test_python_constants_are_weak_and_variables_are_not():
    def calls(small, single, integer, double):
        return (
            scalar.add(small, small),
            scalar.add(small, 100),
            scalar.less(small, 300),
            scalar.add(small, integer),
            scalar.multiply(single, 0.1),
            scalar.multiply(single, double),
            scalar.multiply(single, TENTH),
            scalar.multiply(math.pi, single),
            scalar.multiply(single, -TENTH / (2 * np.pi)),
            scalar.multiply(single, COUNT - 1),
            scalar.multiply(single, 2 * double),
            scalar.multiply(single, 0.1 if small > 200 else double),
            scalar.multiply(single, np.float64(0.1)),
            scalar.divide(integer, 0),
            scalar.floor_divide(integer, 0),
            scalar.add(1, 2.5),
            blend(single, 2, weight=0.3),
            blend(*(single, single), weight=double),
            nn.gelu(single, True),
        )

    args, compiled = (np.uint8(200), np.float32(3), np.int64(7), np.float64(0.1)), numba.njit(calls)
    got = compiled(*args)
    with np.errstate(all="ignore"):
        want = calls(*args)
    types = compiled.nopython_signatures[0].return_type
    same(tuple(np.dtype(kind.name).type(each) for kind, each in zip(types, got, strict=True)), want)


def test_several_results():
    split = fuseops.fuse(lambda x: (*divmod(x, 4), x, 1.5))
    got = numba.njit(lambda x, y, n: (polar(x, y), split(n)))(np.float32(3), np.float32(-4), 11)
    length, angle, _ = fuseops.fuse(lambda x, y: polar(x, y))(np.float32([3]), np.float32([-4]))
    assert got == ((length[0], angle[0], True), (2, 3, 11, 1.5))


def test_a_ufunc_runs_the_loop_that_numpy_picks_and_other_ufuncs_are_left_alone():
    ufunc = blend.as_ufunc()
    call = numba.njit(lambda small, wide: (ufunc(small, 0.1), ufunc(wide, small), np.cos(0.0)))
    small, wide = np.int16(3), np.int32(5)
    assert call(small, wide) == (ufunc(small, 0.1), ufunc(wide, small), 1)
    assert numba.njit(lambda x: ufunc(x, 0.1))(np.float32(3)) == float(ufunc(np.float32(3), 0.1))


def test_captured_numbers_are_frozen_when_the_caller_is_compiled():
    class Amplifier:
        gain = 2.0

        @fuseops.fuse
        def apply(self, x):
            return self.gain * x

    amplifier = Amplifier()
    apply = amplifier.apply
    first, second = numba.njit(lambda x: apply(x)), numba.njit(lambda x: apply(x))
    assert first(1.0) == 2
    amplifier.gain = 3.0
    assert (first(1.0), second(1.0)) == (2, 3)


table = np.arange(2.0)
branches = fuseops.fuse(lambda x: x if x.sum() > 0 else -x)
weighted = fuseops.fuse(lambda x: x * table)
generator = np.random.default_rng(0)
noisy, jittered = fuseops.fuse(lambda x: x + generator.normal()), fuseops.fuse(lambda x: x * np.random.rand())
listed = fuseops.fuse(lambda x: [x, x])
triple = fuseops.fuse(lambda x: 3 * x).as_ufunc("f4")


@pytest.mark.parametrize(
    ("caller", "words"),
    [
        (lambda x: scalar.exp(np.ones(3)), r"exp\(array.*not arrays: call it on each element"),
        (lambda x: scalar.exp(x * 1j), "real numbers there, not complex128"),
        (lambda x: scalar.exp(np.int8(x)), "float16, which Numba lacks"),
        (lambda x: scalar.invert(x), "TypeError: ufunc 'invert' not supported"),
        (lambda x: scalar.add(np.uint8(x), 300), "OverflowError: .*300"),
        (lambda x: scalar.power(2, int(x)), "exponent's sign"),
        (lambda x: blend(x), "missing 1 required"),
        (lambda x: blend(), "at least one number"),
        (lambda x: nn.softmax(x), r"softmax\(float64\).*elementwise"),
        (lambda x: branches(x), r"bool\(\) is not fused[^W]*\n"),
        (lambda x: weighted(x), "captured arrays"),
        (lambda x: noisy(x), "draws no random numbers"),
        (lambda x: jittered(x), "draws no random numbers"),
        (lambda x: listed(x), "a number or a tuple of numbers, not list"),
        (lambda x: triple(x, x), "no `out`"),
        (lambda x: triple(x), "TypeError.*not supported for the input types"),
    ],
)
def test_an_error_names_its_cause(caller, words):
    with pytest.raises(TypingError, match=f"fuseops cannot compile .*{words}"):
        numba.njit(caller)(1.0)


def test_numbas_cache_serves_another_process(tmp_path):
    (tmp_path / "cached.py").write_text(
        "import numba\nfrom fuseops import nn, scalar\n"
        "@numba.njit(cache=True)\ndef loop(x):\n"
        "    for i in range(len(x)):\n        x[i] = scalar.sin(nn.silu(x[i]))\n    return x\n"
    )
    script = f"""
        import sys, warnings, numba, numpy as np
        warnings.simplefilter("error")
        sys.path.append({str(tmp_path)!r})
        from cached import loop, nn
        x = np.linspace(-3, 3, 100)
        got = loop(x.copy())
        assert np.allclose(got, np.sin(x / (1 + np.exp(-x))))
        assert (numba.njit(lambda x: loop(x))(x) == got).all()
        print(len(loop.stats.cache_hits))
    """
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert [int(run_python(script, env)) for _ in range(2)] == [0, 1]


def test_numba_imports_fuseops_only_to_call_it():
    run_python("""
        import sys, numba, numpy as np
        assert numba.njit(lambda x: np.sqrt(x))(4.0) == 2
        assert "_fuseops_numba" in sys.modules and "fuseops" not in sys.modules
        from fuseops import scalar
        assert numba.njit(lambda x: scalar.sqrt(x))(4.0) == 2
    """)


@needs_cuda
def test_a_cuda_kernel_compiles_to_ptx():
    """It is compiled and not run: there may be no GPU."""
    cuda, ufunc = toolkit.numba_cuda(), blend.as_ufunc("f4")

    def kernel(x, out):
        i = cuda.grid(1)
        length, angle, is_above = polar(x[i], scalar.multiply(x[i], 0.1))
        out[i] = ufunc(elu(length), nn.gelu(angle)) if is_above else awkward(x[i])

    def line(x, out):
        out[0] = blend(x[0], x[1], weight=0.1)

    signature = numba.void(numba.float32[::1], numba.float32[::1])
    assert "st.global.f32" in cuda.compile_ptx(kernel, signature, cc=(9, 0))[0]
    text = cuda.compile_ptx(line, signature, cc=(9, 0))[0]
    assert re.findall(r"\b(\w+)\.rn\.f32", text) == ["mul", "mul", "add"]
    assert not re.search(r"\.f64|\bcall\b", text)
    with pytest.raises(Exception, match=r"fuseops cannot compile exp\(array"):
        cuda.compile_ptx(lambda x, out: scalar.exp(x), signature, cc=(9, 0))

"""The CUDA target's kernels, compiled for an H100 and assembled. None is run, and no GPU is needed."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from cuda_support import CASES, axpy, draws, f2, f4, normalised, program_of, retyped, softmax
from support import run_python, values
from test_ops import ALL_DTYPES, fusable

import fuseops
from fuseops import scalar
from fuseops.cuda import listing, toolkit
from fuseops.fusion.program import MapStep
from fuseops.scalar import special
from fuseops.scalar.table import UFUNCS

pytestmark = pytest.mark.skipif(not toolkit.is_installed(), reason="needs numba-cuda, from the cu12 or cu13 extra")

WHEELS = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/ptxas")
PTXAS = next(WHEELS, None) or shutil.which("ptxas")
FLOAT64 = re.compile(r"\.f64\b")


def ptx_of(program, capability=(9, 0)):
    bodies = program.with_bodies()
    return [
        text for each in bodies for step in each.kernel_steps for text in listing.ptx(step, each.inputs, capability)
    ]


def compiled(function, *args):
    return ptx_of(program_of(function, *args)[0])


def assemble(text, stack=False):
    """It must parse, spill nothing, and unless `stack` allows it, keep nothing in local memory."""
    if not PTXAS:
        pytest.skip("needs ptxas, from the nvidia-cuda-nvcc package")
    command = [PTXAS, "-v", "-arch=sm_90", "-o", os.devnull, "-"]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert set(re.findall(r"(\d+) bytes spill", done.stderr)) == {"0"}, done.stderr
    assert stack or set(re.findall(r"(\d+) bytes stack frame", done.stderr)) == {"0"}, done.stderr


@pytest.mark.parametrize("name", CASES)
def test_every_kind_of_kernel(name):
    function, args, _ = CASES[name]
    program, _ = program_of(function, *args)
    texts = ptx_of(program)
    headers = re.findall(r"(?m)^in .*", "\n".join(map(listing.source, program.kernel_steps)))
    for header, text in zip(headers, texts, strict=True):
        assert not re.search(r"x [48] elements.* x\d", header) or "ld.global.v" in text
    if all(np.float64 not in step.kernel.body.dtypes for step in program.kernel_steps):
        assert not FLOAT64.search("".join(texts))
    for text in texts:
        assert not re.search(r"\b(atom|red)\.", text), "atomics would make a sum differ from run to run"
        assemble(text)


def test_a_scan_has_several_rounds_loads_in_flight_and_its_carries_in_registers():
    step = lambda c, x: ((c[1], c[0] * 0.5 + x), c[0] * x)
    *_, text = compiled(lambda x: fuseops.scan(step, (x[0], x[1]), x), f4(50, 300))
    accesses = "".join(re.findall(r"\b([ls])[dt]\.global", text))
    assert "l" * 8 + "s" * 8 in accesses
    assert accesses.count("l") == accesses.count("s") == 8 + 1 + 2, "a batch, a last round, and each carry once"
    assemble(text)


def test_steps_and_random_numbers_stay_in_float32():
    def walk(rng, x):
        return fuseops.scan(lambda c, x: (c + fuseops.random.normal(rng, x.shape, x, 1, "f4"), c), x[0], x)

    rng, x = np.random.default_rng(0), f4(9, 300)
    for text in (*compiled(normalised, x, 0.5), *compiled(draws, rng, x), *compiled(walk, rng, x)):
        assert not FLOAT64.search(text)
        assemble(text)


def test_explain_gives_the_ptx():
    (kernel,) = fuseops.fuse(lambda x, k: x * k).explain(f4(100), 2.0).kernels
    (text,) = kernel.ptx()
    assert ".target sm_90" in text and "mul.rn.f32" in text


def test_accesses_are_128_bits_wide():
    for dtype, vector in (("f4", r"v4\..32"), ("f2", r"v4\..32"), ("u1", r"v4\..32"), ("f8", r"v2\..64")):
        x = values(64, 1024, dtype=dtype)
        for function in (lambda x: x + x * x, softmax)[: 1 + (x.dtype.kind == "f")]:
            (text,) = compiled(function, x)
            assert re.search(rf"ld\.global\.{vector}", text) and re.search(rf"st\.global\.{vector}", text)


def test_rows_use_shuffles_and_transposes_shared_memory():
    (warp,), (block,) = compiled(softmax, f4(9, 1000)), compiled(softmax, f4(9, 8000))
    assert "shfl.sync" in warp and "bar.sync" not in warp
    assert "shfl.sync" in block and "bar.sync" in block
    assert warp.count("ld.global") == warp.count("st.global") == 8, "a row is read once, and stays in registers"
    assert "st.shared" in compiled(axpy, f4(64, 64), f4(64, 64).T)[0]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_nothing_is_contracted_or_approximated(dtype):
    x = values(100, dtype=dtype)
    (text,) = compiled(lambda a, b, c: (a * b + c, c - a * b, a / 2 + c, np.sqrt(a) / b), x, x + 1, x + 2)
    steps = set(re.findall(r"\b(\w+)((?:\.\w+)*)\.f(?:32|64)\s", text))
    arithmetic = {step for step in steps if step[0] in ("add", "sub", "fma", "mad", "div", "sqrt", "rcp")}
    assert arithmetic == {("add", ".rn"), ("div", ".rn"), ("sqrt", ".rn")}


def test_indices_are_32_bits_until_they_cannot_be():
    program, _ = program_of(axpy, f4(7, 64), f4(7, 1))
    assert not re.search(r"setp\.\w+\.[su]64|div\.", ptx_of(program)[0])
    ((kernel,),) = program.steps
    grown = lambda access: access._replace(window=access.window._replace(shape=(1 << 26, 64)))
    loads, stores = tuple(map(grown, kernel.loads)), tuple(map(grown, kernel.stores))
    (text,) = listing.ptx(MapStep(kernel._replace(shape=(1 << 26, 64), loads=loads, stores=stores)), program.inputs)
    assert re.search(r"setp\.\w+\.[su]64", text)
    assemble(text)


@pytest.mark.parametrize("dtype", ALL_DTYPES, ids=str)
def test_every_op_has_a_device_form(dtype):
    """Only the branch for a huge argument of a trigonometric function may bring float64 into a narrower kernel."""
    ufuncs = [ufunc for ufunc in UFUNCS if fusable(ufunc, dtype)]
    if dtype.kind != "f":  # the others cast to a float first
        ufuncs = [u for u in ufuncs if u.resolve_dtypes((dtype,) * u.nin + (None,) * u.nout)[0].kind != "f"]
    periodic = [ufunc for ufunc in ufuncs if ufunc in (np.sin, np.cos, np.tan, np.float_power)]
    a, b = values(3, 3, dtype=dtype)[::2, ::2], np.ones((2, 2), dtype).T

    def the_rest(a, b):
        results = [ufunc(*(a, b)[: ufunc.nin]) for ufunc in ufuncs if ufunc not in periodic]
        return results, np.where(a, a, b), np.clip(a, a * b, b), np.ldexp(a.astype("f4"), b.astype("i4"))

    for text in compiled(the_rest, a, b):
        assert dtype == np.float64 or not FLOAT64.search(text)
        assemble(text)
    for text in compiled(lambda a, b: [[u(*(a, b)[: u.nin]) for u in periodic], *map(a.astype, ALL_DTYPES)], a, b):
        assemble(text, stack=dtype == np.float64)  # libdevice reduces a huge float64 in an array


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("is_wide", [False, True])
def test_special_functions_have_device_forms(dtype, is_wide):
    """A few use float64 for some operands, or CUDA's sine, which has a table on the stack."""
    names = [name for name in special.ENTRIES if (name in ("gamma", "betaln", "j0", "j1")) is is_wide]
    functions = [getattr(pytest.importorskip("scipy.special"), name) for name in names]
    x = values(3, 3, dtype=dtype)[::2, ::2]
    for text in compiled(lambda x: [function(*[x] * function.nin) for function in functions], x):
        assert dtype == "f8" or is_wide or not FLOAT64.search(text)
        assemble(text, stack=is_wide)


def test_halves_convert_in_one_instruction():
    program, _ = program_of(softmax, f2(4, 2048))
    assert "cvt.f32.f16" in ptx_of(program)[0] and "cvt.rn.f16.f32" in ptx_of(program)[0]
    program = retyped(program, np.float16, pytest.importorskip("ml_dtypes").bfloat16)
    (text,), (older,) = ptx_of(program), ptx_of(program, (7, 5))
    assert "ld.global.v4" in text and "cvt.rn.bf16.f32" in text and "bf16" not in older
    assemble(text)


def test_many_inputs_are_split_into_launches_that_fit():
    texts = compiled(lambda *arrays: sum(arrays), *[f4(3, 4, 5, seed=seed)[:, ::2, ::2] for seed in range(70)])
    assert len(texts) == 2
    for text in texts:
        assemble(text)


def test_odd_memory_and_a_users_op():
    packed = np.zeros(9, [("flag", "u1"), ("value", "f4")])["value"]
    twice = scalar.ScalarOp("twice", lambda x: x + x, lambda x: scalar.select(x > 0, x * 2, x + x))
    (text,) = compiled(lambda a, b, c: twice(a + b) * c, packed, f4(9).astype(">f4"), values(9).astype(">f8"))
    assert "ld.global.u8" in text
    assemble(text)


def test_the_kernel_that_is_launched():
    """`cuda.jit` and its launch, down to the call of the driver, on a NumPy without `row_stack` as 2.5 is."""
    code = """
        import types
        from unittest import mock
        import numpy as np
        import sys; sys.path.insert(0, "tests")
        from cuda_support import f4, program_of, softmax
        from fuseops.cuda import listing, toolkit
        from fuseops.cuda.emit import nvvm

        program, _ = program_of(softmax, f4(9, 1000))
        vars(np).pop("row_stack", None)
        np.__all__ = [name for name in np.__all__ if name != "row_stack"]
        cuda = toolkit.numba_cuda()
        from numba.cuda import codegen, dispatcher
        (job,) = listing.jobs(program.steps[0], program.inputs)
        device = types.SimpleNamespace(compute_capability=(9, 0), id=0)
        with (
            mock.patch.object(cuda, "gpus", [device]),
            mock.patch.object(dispatcher, "get_current_device", lambda: device),
            mock.patch.object(codegen.devices, "get_context", lambda: types.SimpleNamespace(device=device)),
            mock.patch.object(codegen.CUDACodeLibrary, "get_cufunc"),
            mock.patch.object(dispatcher.driver, "_to_core_stream"),
            mock.patch.object(dispatcher, "launch") as launch,
        ):
            nvvm.configure(job.nest, job.blocks, 0, 0)(1 << 40, 1 << 41, *job.words)
        _, config, _, *words = launch.call_args.args
        assert (config.grid, config.block, words) == ((2, 1, 1), (256, 1, 1), [1 << 40, 1 << 41, *job.words])
        assert not hasattr(np, "row_stack")
    """
    run_python(code, os.environ | {"PYTHONWARNINGS": "error::Warning:numba.cuda.dispatcher"})


def test_complex_numbers():
    def function(z, c):
        return np.sqrt(z.T) * c + z, (np.log(z) / z).sum(0), z.cumprod(1)

    for text in compiled(function, values(64, 64, dtype="c8"), 2j) + compiled(lambda z: z * z, values(99, dtype="c16")):
        assemble(text)

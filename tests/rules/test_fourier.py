"""`np.fft` and `scipy.fft`."""

import numpy as np
import pytest
import scipy.fft
from complex_support import close, matches, numbers
from device_support import download
from support import agrees_across_breaks, same, values

import fuseops

ALONG_ONE = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
NORMS = [None, "ortho", "forward"]


def signal(name, *shape, dtype="c16"):
    z = numbers(*shape, dtype=dtype)
    return z.real.copy() if name.lstrip("i")[0] == "d" or name.startswith(("rfft", "ihfft")) else z


@pytest.mark.parametrize("module", [np.fft, scipy.fft], ids=["numpy", "scipy"])
@pytest.mark.parametrize("name", ALONG_ONE)
def test_one_axis(module, name):
    f = getattr(module, name)

    def function(x, y):
        lengths = [f(x, n, axis, norm) for n, axis, norm in zip((5, 16, 13), (0, -1, 1), NORMS, strict=True)]
        return f(x), f(x[0, 0]), f(x.T), f(x[:, ::-1, ::2], axis=1), f(y, norm="ortho"), f(x[..., :2], 1), *lengths

    fused = matches(function, signal(name, 6, 9, 10), signal(name, 5, 12, dtype="c8"))
    assert len(fused.explain(signal(name, 6, 9, 10), signal(name, 5, 12, dtype="c8")).calls) == 9


@pytest.mark.parametrize("module", [np.fft, scipy.fft], ids=["numpy", "scipy"])
@pytest.mark.parametrize("name", ALONG_ONE)
def test_several_axes(module, name):
    if not hasattr(module, f"{name}2"):
        return
    two, many = getattr(module, f"{name}2"), getattr(module, f"{name}n")
    function = lambda x: (two(x), two(x.T, (4, 11), norm="ortho"), many(x), many(x, (7, -1), (2, 0), "forward"))
    matches(function, signal(name, 6, 5, 8))


@pytest.mark.parametrize("name", ["dct", "idct", "dst", "idst"])
def test_cosines_and_sines(name):
    one, many = getattr(scipy.fft, name), getattr(scipy.fft, f"{name}n")

    def function(x):
        each = [one(x, kind, norm=norm) for kind in (1, 2, 3, 4) for norm in NORMS]
        return *each, one(x, n=9, axis=0, workers=-1), many(x), many(x, 3, (3,), norm="ortho")

    matches(function, values(5, 6))


def test_other_dtypes_and_layouts():
    z, unaligned = numbers(8, 12), np.frombuffer(bytearray(b"\0" + numbers(12).tobytes()), complex, offset=1)
    function = lambda *arrays: [np.fft.fft(x) for x in (*arrays, arrays[0].imag, np.broadcast_to(arrays[1], (5, 12)))]
    close(fuseops.fuse(function, strict=True)(z, unaligned), function(z, unaligned))
    matches(function, z.astype(">c16"), values(12, dtype="i2"), values(3, 4, dtype="?"), values(7, dtype="f4"))


def test_scipys_spectrum_of_a_real_signal():
    def function(x):
        each = [
            f(x, n, 0, norm)
            for f in (scipy.fft.fft, scipy.fft.ifft)
            for n, norm in ((1, None), (2, "ortho"), (7, None))
        ]
        return *each, scipy.fft.fft2(x), scipy.fft.ifft(x[0], norm="forward")

    matches(function, values(6, 10))


def test_out_and_the_helpers():
    def function(x, out, n, d):
        np.fft.fft(x, out=out)
        shifts = np.fft.fftshift(out), np.fft.ifftshift(x, 1), scipy.fft.fftshift(x, (0,))
        return *shifts, np.fft.fftfreq(n, d), np.fft.rfftfreq(n + 1, x[0, 0]), np.fft.fftfreq(2), scipy.fft.fftfreq(n)

    matches(function, values(5, 7), numbers(5, 7), 9, 0.1, ulps=0)


@pytest.mark.parametrize("shape", [(40, 256), (3, 37, 128), (33, 6000)])
def test_batches_give_numpys_bits_on_any_threads(shape, threads):
    """The first two have columns that go through scratch memory."""
    function = lambda z: (
        np.fft.fft(z, axis=-2),
        np.fft.irfft(z, axis=-2),
        np.fft.rfft(z.real * 2, axis=-2),
        np.fft.ifft(z),
    )
    fused, z = fuseops.fuse(function, strict=True), numbers(*shape)
    results = [threads(count) or fused(z) for count in (1, 3)]
    same(*results)
    close(results[0], function(z), ulps=2)


def test_a_new_length_traces_nothing():
    def derivative(u):
        return np.fft.irfft(2j * np.pi * np.fft.rfftfreq(len(u)) * np.fft.rfft(u), len(u))

    fused = fuseops.fuse(derivative, strict=True)
    for n in range(20, 40):
        close(fused(values(n)), derivative(values(n)))
    assert fused.stats().traced <= 3


def test_in_a_scan():
    step = lambda z, phase: (np.fft.ifft(np.fft.fft(z) * np.exp(1j * phase)), abs(z).max())
    matches(lambda z, phases: fuseops.scan(step, z, phases), numbers(16), values(12, 16))


@pytest.mark.breaks
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "function",
    [
        lambda z: np.fft.fftn(z, (3,)),
        lambda z: np.fft.fftn(z, axes=(0, 0)),
        lambda z: np.fft.fft(z[:0]),
        lambda z: np.fft.fft(z.real.astype("f2")),
        lambda z: scipy.fft.dct(z),
        lambda z: scipy.fft.dct(z.real, norm="ortho", orthogonalize=False),
        lambda z: scipy.fft.fft(z, overwrite_x=True),
    ],
)
def test_the_rest_is_a_break(function):
    assert agrees_across_breaks(function, numbers(4, 5)).breaks


@pytest.mark.breaks
@pytest.mark.parametrize(
    "call",
    [
        *(
            "np.fft.fft(z, 0)",
            "np.fft.fft(z, 2.0)",
            "np.fft.fft(z, axis=2)",
            "np.fft.fft(z, norm='x')",
            "np.fft.rfft(z)",
        ),
        *("np.fft.irfft(z[:, :1])", "np.fft.fft(z[0, 0])", "np.fft.fftn(z, (2,), (0, 1))", "np.fft.fftfreq(3.0)"),
        *("np.fft.fftfreq(4, 0)", "scipy.fft.fft(z, workers=0)", "scipy.fft.dct(z.real, 5)", "scipy.fft.fft(a=z)"),
        *("scipy.fft.dct(z.real, n=-1)", "scipy.fft.dct(z.real[:, :1], 1)", "scipy.fft.fft(z, type=2)"),
    ],
)
def test_bad_arguments_get_the_librarys_error(call):
    function, z = eval(f"lambda z: {call}"), numbers(4, 5)
    with pytest.raises(Exception) as plain:
        function(z)
    with pytest.raises(plain.type):
        fuseops.fuse(function)(z)


def smoothed(u):
    return np.fft.irfft2(np.fft.rfft2(u) * (1 + 1j), u.shape) + np.fft.ifft(np.fft.fft(u, 9), norm="ortho").real[:, :6]


def test_numpys_arrays_on_a_gpu(cuda_runtime):
    matches(smoothed, values(5, 6), target="cuda")


@pytest.mark.parametrize("upload", ["torch", "cupy"], indirect=True)
def test_device_arrays(upload):
    close(download(fuseops.fuse(smoothed, strict=True)(upload(u := values(5, 6)))), smoothed(u))

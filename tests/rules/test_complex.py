"""Complex arrays in the rules, in the layouts that kernels treat apart, on both targets."""

import cmath

import numpy as np
import pytest
from complex_support import close, from_parts, matches, numbers
from device_support import download
from support import LARGE, THOROUGH, agrees_across_breaks, same, values

import fuseops

FORMULAS = [
    "z * w + x, z * c / n, x * c + n, z * k, z ** k, z ** 0.5",
    "z.T * 2, z.T + w.T.copy(), z[:, ::2] * w[:, 1::2], z[::-1, ::-1].copy(), s * 2, s.real + s.imag, s.sum(0)",
    "z[:, :3] * w[:, :1], z[:, 0] + z[:, 1], z[:, :3].T.copy(), z[:3].T.copy()",
    "z.reshape(-1, 3)[:, 0] * z.reshape(-1, 3)[:, 2], z.reshape(-1, 3).sum(1), z.reshape(-1, 2).sum(0)",
    "z.sum(), z.mean(1, keepdims=True), z.std(0, ddof=1), np.nanvar(z, 1), np.nanmean(z), np.average(z, 0, x[:, 0]**2)",
    "np.linalg.norm(z), np.linalg.norm(z, 1, 0), np.linalg.norm(z[0], 0), z / z.sum()",
    "z[:5].prod(0), z[:4, :4].prod(), z.cumsum(0), z[:, :5].cumprod(1), z.imag.cumsum(1)",
    "z @ w.T, z[0] @ w[0], np.vdot(z, w), np.vecdot(z, w), x @ z.T, z[:, :3] @ w[:3], np.einsum('ij,ij->i', z, w)",
    "np.matvec(z, w[0]), np.matvec(z, w[:3]), np.vecmat(w[0], z.T), np.vecmat(w[:3], z.T)",
    "np.where(x > 0, z, c), z.any(), z[x > 0].mean(), z[x > 0].real.sum(), abs(z[x > 0]).max()",
    "z[i], z[:, i], z[i, i], z.real[i], z.imag[:, i]",
    "z.real, z.T.imag[1:], z.imag[2, 3], z.sum().real, (z * w).imag[::2], z.imag.ravel(), z.real @ w.imag.T",
    "np.angle(z), np.angle(x, True), z.conj(), x.conj(), np.round(z.T, 2), np.nan_to_num(z), np.isclose(z, w)",
    "np.concatenate([z, x]), np.stack([z, w], -1), np.roll(z, 3, 1) + z, np.pad(z, 2)",
    "np.full(4, c), np.zeros(3, z.dtype), x.astype(complex), z.astype('c8'), np.array([z[0, 0], c]), i * 1j",
    "z.__setitem__(x > 0, w[x > 0] * 2), w.__setitem__(i, z[:5]), np.add.at(w, i, z[0]), np.add.at(w[0], i, c)",
    "setattr(z, 'real', z.imag), w.imag.__setitem__(x > 0, 1), w.real[1:].__imul__(2), np.exp(x, out=z.imag), z * w",
    "z.__imul__(w), w[1:].__iadd__(w[:-1])",
    "np.convolve(z[0], w[0, :5]), np.correlate(z[0], w[0, :5], 'same'), np.linalg.solve(z[:5, :5], w[:5])",
    "fuseops.scan(lambda a, b: (a * 0.5j + b, a), 0, z), fuseops.scan(lambda a, b: (a / 2 + b, a), 0j, z.imag, axis=1)",
    "fuseops.scan(lambda a, b: (a / abs(a).sum() + b, a.real.sum()), w[0], z)",
    "np.searchsorted((x[0] ** 2 + 1j).cumsum().real, x[1])",
]
SETTINGS = [("cpu", "c16"), ("cuda", "c8"), ("cpu", "c8"), ("cuda", "c16")]


def cases():
    """Each formula on each target. The widths alternate, unless the run is thorough."""
    return [
        (x, *each) for i, x in enumerate(FORMULAS) for each in (SETTINGS if THOROUGH else SETTINGS[i % 2 * 2 :][:2])
    ]


@pytest.mark.parametrize(("formula", "target", "dtype"), cases())
def test_each_formula(formula, target, dtype, cuda_runtime):
    z, w, v = (numbers(37, 42, dtype=dtype, seed=seed) for seed in range(3))
    given = {"z": z, "w": w, "x": v.real.copy(), "s": z.astype(z.dtype.newbyteorder()), "i": np.array([3, 1, 4, 1, 5])}
    given |= {"c": 0.5 + 2j, "n": np.complex64(1 - 1j), "k": 1.5}
    names = [name for name in given if name in compile(formula, "", "eval").co_names]
    matches(eval(f"lambda {', '.join(names)}: ({formula})"), *map(given.get, names), target=target, ulps=200)


def test_a_formula_and_its_sum_are_one_kernel():
    matches(lambda z: (z * np.exp(0.3j * abs(z) ** 2) / (2 + z.conj())).sum(1), numbers(40, 64), kernels=1)


def test_arithmetic_has_numpys_signed_zeros_and_infinities():
    z = from_parts([np.inf, -0.0, 2.0, -0.0], [0.0, -0.0, -0.0, 0.0])
    function = lambda z: (
        z.cumsum(),
        z[1:].cumsum(),
        z.cumprod(),
        z[1:].cumprod(),
        z * 2,
        z / 2.0,
        z + 0.0,
        z[1:].sum(),
    )
    with np.errstate(all="ignore"):
        for got, want in zip(fuseops.fuse(function, strict=True)(z), function(z), strict=True):
            same((got.real, got.imag), (want.real, want.imag))


def test_real_and_imag_are_views():
    def function(z):
        made = np.empty_like(z)
        made.real, made.imag = z.imag, z.real
        z.real += 1
        return made, made.imag, z.imag[::2]

    made, its_part, part = matches(function, z := numbers(50), kernels=1)(z)
    assert its_part.base is made and np.shares_memory(part, z) and part.flags.writeable


def test_a_new_number_or_size_traces_nothing():
    def function(z, c, t):
        return z * c.conjugate() + cmath.exp(1j * t) * complex(t, c.imag) / c, (z.real * c).mean()

    fused = fuseops.fuse(function, strict=True)
    for n in range(20, 30):
        args = numbers(n), complex(n, 1), n / 7
        close(fused(*args), function(*args))
    assert fused.stats().traced == 2


def test_pythons_complex_takes_a_float64_as_its_own_float():
    def function(z, x, c):
        t = 0j
        t += x[0]
        scanned = fuseops.scan(lambda a, b: (a * (1j * b), abs(c / b)), z, x)
        return z * (1j * x[1]), c / x.max(), x[0] * c, t * c, t * z[0], t**2, np.array([t, 1]), z**t, scanned

    fused = matches(function, numbers(4, dtype="c8"), values(5), 2 - 1j)
    assert [type(each) for each in fused(numbers(4), values(5), 1j)[1:4]] == [complex, np.complex128, complex]
    matches(lambda z, x: z * np.exp(-1j * x[0] / 2), numbers(4), values(5), kernels=1)


@pytest.mark.parametrize(
    "function",
    [lambda c, x: (c == x[0], c != x.sum(), x[0] == c, 1j * x[1] != x[0]), lambda c, x: (1j == x[0], x[0] != 1j)],  # noqa: SIM300
)
@pytest.mark.breaks("bool|complex constant")
def test_pythons_complex_compares_itself_with_a_float64(function):
    fused = fuseops.fuse(function)
    for c in (1 + 0j, 1j, 1 + 0j):
        same(fused(c, np.ones(2)), function(c, np.ones(2)))


@pytest.mark.parametrize("function", [lambda x: 1j / x[0], lambda x: 1 / (1j * x[0]), lambda x: (1j * x[0]) ** -1])
@pytest.mark.breaks
def test_pythons_complex_refuses_to_divide_by_zero(function):
    fused = fuseops.fuse(function)
    same(fused(np.ones(2)), function(np.ones(2)))
    with pytest.raises(ZeroDivisionError):
        fused(np.zeros(2))


def test_results_do_not_depend_on_the_threads(threads):
    fused, z = fuseops.fuse(lambda z: (z.sum(), z.T * z.T.mean()), strict=True), numbers(LARGE // 500, 500)
    results = [threads(count) or fused(z) for count in (1, 3)]
    same(*results)
    close(results[0], fused.__wrapped__(z), ulps=2000)


@pytest.mark.breaks
@pytest.mark.parametrize(
    "function",
    [
        *(np.max, np.argmin, np.ptp, np.maximum.accumulate, lambda z: np.clip(z, 0, 1), lambda z: z[:0].prod()),
        lambda z: z.real.__setitem__([0, 2], 1),
        lambda z: np.searchsorted(z.real, 1j),
        lambda z: z.real.mean(dtype=complex),
    ],
)
def test_the_rest_is_a_break(function):
    assert agrees_across_breaks(function, numbers(9), rtol=1e-14).breaks


@pytest.mark.breaks("imaginary")
@pytest.mark.parametrize(
    "function", [lambda z, x: z.astype(float), lambda z, x: x.__setitem__(..., z), lambda z, x: z.sum(dtype="f4")]
)
def test_dropping_an_imaginary_part_warns_in_every_call(function):
    fused = fuseops.fuse(function)
    for _ in range(2):
        with pytest.warns(np.exceptions.ComplexWarning):
            fused(numbers(5), values(5))


@pytest.mark.breaks("errstate")
def test_errstate_raises():
    fused = fuseops.fuse(lambda z: 1 / z, strict=True)
    fused(np.zeros(3, complex))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        fused(np.zeros(3, complex))


@pytest.mark.breaks
def test_a_part_of_the_picked_elements_follows_writes_to_them():
    def function(z):
        picked = z[z.real > 0]
        part = picked.imag
        picked[0] = 5j
        return part

    same(fuseops.fuse(function)(z := numbers(9)), function(z))


def test_device_arrays(upload):
    function, z = lambda z: (z.T * 2j, z.imag.sum(0)), numbers(40, 50)
    close(download(fuseops.fuse(function, strict=True)(upload(z))), function(z))


def test_a_conjugate_view_of_a_tensor_is_refused(torch):
    with pytest.raises(fuseops.FusionError, match="conjugate view"):
        fuseops.fuse(lambda z: z * 2)(torch.ones(3, dtype=torch.complex64).conj())

"""Gradients through complex values, and in them, against differences."""

import numpy as np
import pytest
import scipy.fft
from complex_support import numbers

import fuseops
from fuseops.scalar.complex.table import COMPLEX_OPS

STEP = 1e-6
UFUNCS = [op.numpy for op in COMPLEX_OPS.values() if isinstance(op.numpy, np.ufunc)]
WEIGHTS = numbers(200, seed=7)


def loss_of(function):
    def loss(z):
        found = function(z)
        terms = (np.ravel(x) for x in (found if type(found) is tuple else [found]))
        return sum((x * WEIGHTS[i : i + x.size]).real.sum() for i, x in enumerate(terms))

    return loss


def check(function, z):
    """The gradient is `dL/dx + i dL/dy`, so its real inner product with a direction is the slope that way."""
    loss, direction = loss_of(function), numbers(*z.shape, seed=9)
    direction = direction if z.dtype.kind == "c" else direction.real
    gradient = fuseops.grad(loss)(z)
    assert (gradient.dtype, gradient.shape) == (z.dtype, z.shape)
    slope = (loss(z + STEP * direction) - loss(z - STEP * direction)) / (2 * STEP)
    assert np.vdot(gradient, direction).real == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize("first", range(0, len(UFUNCS), 10))
def test_each_op(first):
    group = UFUNCS[first : first + 10]
    check(lambda z: tuple(ufunc(*(z[0], z[1])[: ufunc.nin]) for ufunc in group), numbers(2, 9))


def written(z):
    z = z.copy()
    z.real *= z.imag
    z[z.real > 0] *= 2j
    z[[0, 0]] += z[1]
    return z


@pytest.mark.parametrize(
    "function",
    [
        lambda z: (np.angle(z), z.var(0), np.linalg.norm(z), z.mean(), z.prod(1), z.cumsum(0), z.cumprod(1)),
        lambda z: (z @ z.T, np.vdot(z, z * z), z.real @ z[0], np.linalg.solve(z, z[0]), np.linalg.inv(z)),
        lambda z: (z[[1, 1, 0]], z.imag[[2, 0]], np.where(z.real > 0, z, 1j), z * 0.6j, z / (1 + 2j), written(z)),
        lambda z: fuseops.scan(lambda a, b: (np.tanh(a * b), a), z[0], z),
    ],
)
def test_through_arrays(function):
    check(function, numbers(4, 4))


def test_in_a_real_argument_and_to_second_order():
    def power(x):
        return abs(np.exp(1j * x).sum() / (1 + 2j * x[0])) ** 2

    check(power, x := numbers(5).real.copy())
    check(fuseops.grad(power), x)


def test_a_python_number_and_a_pullback():
    assert fuseops.grad(lambda z: abs(z) ** 2)(3 + 4j) == pytest.approx(6 + 8j)
    (cotangent,) = fuseops.vjp(lambda z: z * 2j, np.ones(2, complex))[1](np.array([1, 1j]))
    assert cotangent.tolist() == [-2j, 2]


def test_the_gradient_of_abs_at_zero_is_zero():
    assert fuseops.grad(lambda z: abs(z).sum())(np.zeros(2, complex)).tolist() == [0, 0]


@pytest.mark.parametrize("norm", [None, "ortho", "forward"])
def test_fourier_transforms(norm):
    def function(z):
        whole = [f(z, n, 0, norm) for f in (np.fft.fft, np.fft.ifft, np.fft.irfft, np.fft.hfft) for n in (4, 7)]
        halves = [np.fft.rfft(z.real, n, norm=norm) for n in (4, 7)]
        return *whole, *halves, np.fft.irfft2(z, norm=norm), np.fft.fftshift(scipy.fft.fft2(z))

    check(function, numbers(3, 5))


@pytest.mark.parametrize("norm", [None, "ortho"])
def test_cosine_and_sine_transforms(norm):
    functions = scipy.fft.dctn, scipy.fft.idstn
    check(lambda x: tuple(f(x, kind, norm=norm) for f in functions for kind in (1, 2, 3, 4)), numbers(2, 5).real.copy())

"""The filters of `scipy.ndimage`."""

import numpy as np
import pytest
from scipy import ndimage
from support import agrees_across_breaks, does_the_same, same, values

import fuseops


def spoilt(*shape, dtype="f8"):
    x = values(*shape, dtype=dtype)
    x.flat[[0, 40, 77]] = np.nan, np.inf, -0.0
    return x


@pytest.mark.parametrize("mode", ["reflect", "mirror", "nearest", "wrap", "constant"])
def test_each_mode_gives_scipys_bits(mode):
    def filtered(x, w):
        return ndimage.sobel(x, 0, mode=mode, cval=0.1), ndimage.correlate(x, w, mode=mode, cval=0.1)

    does_the_same(filtered, spoilt(9, 12, dtype="f4"), np.array([[0.3, 0, -1], [0, 2, 1e-20]]))


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: ndimage.prewitt(x) + ndimage.laplace(x), spoilt(5, 4, 6).T),
        (lambda x: ndimage.convolve(x, [1, 2, 4]), spoilt(80)[::-1]),
        (lambda x: ndimage.maximum_filter(x, (2, 3)) - ndimage.minimum_filter(x, size=3), values(7, 9, dtype="u1")),
        (lambda x: ndimage.minimum_filter(x, 4, mode="constant", cval=-0.1), values(7, 9, dtype="f4")),
    ],
)
def test_filters_give_scipys_bits(function, x):
    does_the_same(function, x)


def test_gaussians_follow_their_sigma_and_size():
    def blur(x, sigma):
        return ndimage.gaussian_filter(x, (sigma, 0.4)), ndimage.gaussian_filter1d(x, sigma, 0, truncate=2)

    fused = fuseops.fuse(blur, strict=True)
    for rows, sigma in ((9, 1), (9, 1.05), (11, 1.05), (13, 1.05), (14, 0.5), (9, 1)):
        same(fused(x := spoilt(rows, 10), sigma), blur(x, sigma), 1e-14, 1e-15)


@pytest.mark.breaks("ndimage")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: ndimage.gaussian_filter(x, 9),
        lambda x: ndimage.gaussian_filter(x, 2),
        lambda x: ndimage.gaussian_filter(x, 0),
        lambda x: ndimage.gaussian_filter(x, 1, order=1),
        lambda x: ndimage.sobel(x.astype(int)),
        lambda x: ndimage.laplace(x, output=x),
        lambda x: ndimage.convolve(x, x[:2, :2]),
        lambda x: ndimage.correlate(x, x[:3, :3], origin=1),
        lambda x: ndimage.maximum_filter(x, footprint=np.eye(3)),
    ],
)
def test_other_arguments_are_left_to_scipy(function):
    assert agrees_across_breaks(function, values(6, 7)).breaks


@pytest.mark.breaks
def test_bad_arguments_raise_scipys_errors():
    for function in (lambda x: ndimage.gaussian_filter(x, (1, 1, 1)), lambda x: ndimage.maximum_filter(x)):
        with pytest.raises(RuntimeError):
            fuseops.fuse(function)(values(6, 7))

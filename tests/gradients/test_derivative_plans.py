"""What the passes and the nests make of derivatives: the values, and the work that is left."""

import numpy as np
import pytest
from support import launches, same, values

from fuseops import fuse, grad, hessian, jacobian, jvp, vmap


def close(got, want):
    same(got, want, rtol=1e-11, atol=1e-11)


def test_each_entry_of_a_tall_jacobian_is_a_formula():
    peaks = jacobian(lambda p, t: (p[:5, None] * np.exp(-((t - p[5:, None]) ** 2))).sum(0))
    for size in (50, 60, 70, 80):
        p, t = values(10, seed=size), values(size)
        bells = np.exp(-((gaps := t[:, None] - p[5:]) ** 2))
        close(peaks(p, t), np.hstack([bells, 2 * p[:5] * gaps * bells]))
    (kernel,) = peaks.explain(p, t).kernels
    assert kernel.operations.count("exp") == 5 and "sum" not in kernel.operations and peaks.stats().replayed == 2


def test_a_batch_of_small_jacobians_and_a_hessian_of_a_sum():
    turned = vmap(jacobian(lambda a, m, p: m @ np.cross(a, p) * a[0]), (0, 0, None), 1)
    a, m, p = values(37, 3), values(37, 3, 3, seed=1), values(3, seed=2)
    want = m @ np.cross(p, np.eye(3)) * a[:, :1, None] + (m @ np.cross(a, p)[..., None]) * [1, 0, 0]
    close(turned(a, m, p), want.transpose(1, 0, 2).copy())
    curvature, t = hessian(lambda p, t: np.exp(p[0] + p[1] * t).sum()), values(100)
    weights = np.exp(p[0] + p[1] * t)
    close(curvature(p[:2], t), np.array([[weights.sum(), weights @ t], [weights @ t, weights @ t**2]]))
    assert launches(turned.explain(a, m, p)) == len(curvature.explain(p[:2], t).kernels) == 1


def test_a_batch_keeps_the_bits_of_its_own_arithmetic():
    case = lambda v: np.stack([v[0] + 0.0, v[1] * 0, -v[1], v[:2].sum(), (v * np.eye(3)[0])[2]])
    x = np.array([[-0.0, -0.0, np.inf], [1, np.inf, -1]])
    with np.errstate(all="ignore"):
        same(vmap(case)(x), np.stack(list(map(case, x))))


def test_a_hessian_takes_no_product_with_its_unit_vectors():
    x, y, w = values(300, 20), values(300, seed=1), values(20, seed=2) / 9
    curvature = hessian(lambda w: np.exp(y * (x @ w)).sum())
    close(curvature(w), (x.T * np.exp(y * (x @ w)) * y * y) @ x)
    assert not any("unit" in kernel.operations for kernel in curvature.explain(w).kernels)
    close(hessian(lambda a: (a.reshape(5, 10) @ x[:10]).sum() * a[0])(values(50))[0, 1:], np.tile(x[:10].sum(1), 5)[1:])


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_zero_absorbs_in_every_lane_of_a_stencil(dtype):
    product = fuse(lambda x, v: jvp(grad(lambda x: ((x[1:] * x[:-1]) ** 2).sum()), (x,), (v,))[1])
    x, v = values(5000, dtype=dtype), values(5000, dtype=dtype, seed=1)
    v[1000:2000] = 0
    want = product(x, v)
    x[1010:1990:37] = np.inf
    same(product(x, v), want)
    assert max(kernel.operations.count("times") for kernel in product.explain(x, v).kernels) > 4


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rows_share_a_vector_for_their_totals(dtype):
    def function(x, y):
        scaled = x * np.tanh((x * x).mean(1) * y + x.argmax(1).astype(x.dtype))[:, None]
        return scaled, np.exp(-abs(scaled).mean(1) * y) > 0.5, np.log(abs(x).sum(1))

    fused = fuse(function)
    for rows, columns in [(21, 150), (5, 700)]:
        x, y = values(rows, columns, dtype=dtype), values(2 * rows, dtype=dtype, seed=1)[::-2]
        same(fused(x, y), function(x, y), rtol=1e-4)

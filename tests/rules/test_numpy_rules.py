"""What the registry lets through to a NumPy rule, and the work and the slopes of some rules."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from support import agrees, agrees_across_breaks, does_the_same, peak_bytes, same, values

import fuseops
from fuseops.builder.refusals import Unfused
from fuseops.graph import build
from fuseops.rules.registry import NumPyRule, any_dtype

X, Z = values(4), values(4) + 1j
THIRDS = [Fraction(1, 3)] * 4


def reasons(function, *args):
    return [each.reason for each in agrees_across_breaks(function, *args).breaks]


def fuses(function, *args, **tolerances):
    """The plan of a function that gives NumPy's result with no break."""
    plan = does_the_same(function, *args, **tolerances).explain(*args)
    assert not plan.breaks
    return plan


def echo(tracer, a, axis=None):
    return a, axis


@pytest.mark.parametrize(
    "operand", [Z, [X, (X, Z)], [1, 2j], np.longdouble(1), np.dtype(object), np.datetime64("2020"), np.array(["a"])]
)
def test_a_rule_that_declares_nothing_gets_only_the_kernels_dtypes(operand):
    for args, kwargs in (((operand,), {}), ((X,), {"axis": operand})):
        with pytest.raises(Unfused, match=r"kernels do not compute in|not fused for complex"):
            NumPyRule(np.sum, echo)(None, *args, **kwargs)
    assert NumPyRule(np.sum, echo, any_dtype)(None, operand)[0] is operand


def test_a_rule_gets_only_the_keywords_that_it_shares_with_the_function():
    assert NumPyRule(np.sum, echo)(None, 1.0, axis=0) == (1.0, 0)
    with pytest.raises(Unfused, match="its keepdims= argument"):
        NumPyRule(np.sum, echo)(None, X, keepdims=True)
    with pytest.raises(TypeError):
        NumPyRule(np.ravel, echo)(None, X, axis=0)


def test_a_list_that_holds_itself_is_refused():
    items = [X]
    items += [items, items]
    with pytest.raises(Unfused, match="nested too deeply"):
        NumPyRule(np.sum, echo)(None, items)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x, z: np.max(z), "np.max: it is not fused for complex128"),
        (lambda x, z: np.stack([x, THIRDS]), "kernels do not compute in object"),
        (lambda x, z: np.argmin([x, z]), "complex128"),
        (lambda x, z: np.clip(x, [1, 2j, 3, 4], 9), "complex128"),
        (lambda x, z: np.vecdot(x, THIRDS), "Fraction"),
        (lambda x, z: np.vecdot(x, [10**30] * 4), "object"),
        (lambda x, z: x.mean(dtype="c8"), "complex64"),
        (lambda x, z: x.mean(dtype=int), "dtype=int64"),
        (lambda x, z: np.add(x, x, order="F"), "order="),
        (lambda x, z: np.add(x, x, casting="safe"), "casting='safe'"),
        (lambda x, z: np.pad(x, 1, "median"), "mode='median'"),
        (lambda x, z: np.pad(x, 1, "reflect", reflect_type="odd"), "reflect_type="),
        (lambda x, z: x.reshape(2, 2, order="A"), "order='A'"),
    ],
)
@pytest.mark.breaks
def test_a_break_names_its_cause(function, cause):
    (reason,) = reasons(function, X, Z)
    assert cause in reason


@pytest.mark.parametrize("call", ["x.var(correction=1)", "np.linalg.norm(x, out=x[0, ...])"])
def test_a_keyword_that_numpy_lacks_raises_even_under_strict(call):
    with pytest.raises(TypeError):
        fuseops.fuse(eval(f"lambda x: {call}"), strict=True)(X.copy())


def test_views_of_any_dtype_are_no_break():
    fuses(lambda z: (np.asarray(z)[::-1], z.reshape(2, 2).T.shape, len(z), np.split(z, 2), np.ones_like(z, float)), Z)


def test_the_views_and_methods_of_a_scalar():
    def f(x):
        s = x.max()
        views = np.transpose(s), np.squeeze(s), np.flip(s), np.flip(x[0, ...]), np.moveaxis(s, [], [])
        return *views, s.transpose(), s.squeeze(), s.ravel(), s.flatten(), s.clip(0, 1), s.round(1), s.repeat(2)

    fuses(f, X)


def test_a_split_into_many_pieces():
    fuses(lambda x: (np.array_split(x, 100, -1), np.split(x, [2, 1, 900, -1], 1), np.vsplit(x, 2)), values(2, 250))


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ik,jk->", [(500, 3), (500, 3)]),
        ("ij,kl->ik", [(3, 500), (2, 500)]),
        ("ij,jk->i", [(500, 3), (3, 500)]),
        ("ijk,jl->il", [(2, 3, 500), (3, 500)]),
        ("ij,jk->i", [(500, 1), (3, 500)]),
    ],
)
def test_an_optimised_einsum_first_sums_each_operand_alone(subscripts, shapes, monkeypatch):
    sizes, reduce = [], build.reduce
    monkeypatch.setattr(
        build, "reduce", lambda op, args, *rest: sizes.append(args[0].layout.size) or reduce(op, args, *rest)
    )
    fuses(lambda a, b: np.einsum(subscripts, a, b, optimize=True), *(values(*s, dtype="i8") for s in shapes))
    assert max(sizes) <= max(map(math.prod, shapes))


def test_an_optimised_einsum_of_broadcast_operands_is_a_matrix_product():
    a, b = values(40, 1, 30), values(1, 50, 30, seed=1)
    assert fuses(lambda a, b: np.einsum("abk,abk->ab", a, b, optimize=True), a, b, atol=1e-13).calls == ["matmul"]


def test_sums_of_products_of_halves_multiply_in_float32():
    a, b = np.array([300, 300, 1], "f2"), np.array([300, -300, 2], "f2")
    fuses(lambda a, b: (np.vecdot(a, b), np.einsum("i,i", a, b)), a, b)
    fuses(lambda a, b: np.vecdot(a, b), *(x.astype(ml_dtypes.bfloat16) for x in (a, b)))


@pytest.mark.parametrize(("size", "width"), [(100, 100), (5000, 300)])
@pytest.mark.breaks
def test_numpy_does_a_wide_convolution_of_floats(size, width):
    convolve = lambda a, v: np.convolve(a, v)
    (reason,) = reasons(convolve, values(size), values(width))
    assert f"faster for {width} weights" in reason
    fuses(convolve, values(size, dtype="i8"), values(width, dtype="i8"))


def test_a_convolution_pads_no_copy_of_the_signal():
    convolve, args = lambda a, v: np.convolve(a, v), (values(200_000), values(20, seed=1))
    fuses(convolve, *args, atol=1e-13)
    (fused := fuseops.fuse(convolve))(*args)
    assert peak_bytes(fused, *args) < 1.25 * args[0].nbytes


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("axis", [None, 0, 2, (0, 2), (0, 1)])
def test_a_long_product_has_numpys_bits_and_takes_no_logarithm(axis, order):
    x = (1 + values(130, 2, 140, dtype="f4") / 50).copy(order)
    plan = fuses(lambda x: (x.prod(axis), x.prod(axis, keepdims=True)), x, rtol=0 if np.ndim(axis) == 0 else 1e-5)
    assert not any("log2" in kernel.operations for kernel in plan.kernels)


def test_picking_by_a_mask_copies_nothing_first():
    x = values(200_000)
    assert peak_bytes(agrees(lambda x, mask: x[mask], x, x > 3), x, x > 3) < x.size // 2

    def changes_both(x, mask):
        picked = x[mask]
        x += 1
        mask[:9] = True
        return picked

    agrees_across_breaks(changes_both, x, x > 3)


@pytest.mark.breaks
def test_a_pad_along_many_axes_is_left_to_numpy():
    (reason,) = reasons(lambda x: np.pad(x, 1, "edge"), values(2, 2, 2, 2, 2))
    assert "at most 4 axes" in reason


WIDE = np.linspace(0.5, 1.5, 64)
SMOOTH = {
    "linspace": lambda x: np.linspace(x[0], x[1], 5) ** 2 + np.linspace(x[2], x[3], 5, endpoint=False, retstep=True)[1],
    "linspace to a number": lambda x: np.linspace(x[0], 1.0, 4) * np.linspace(0, x[1], 4),
    "product down columns": lambda x: (x[:, None] * WIDE).prod(0),
    "long product": lambda x: np.concatenate([x, np.ones(1100)]).prod(),
    "product with options": lambda x: np.prod(x, where=np.arange(4) > 0, initial=x[0]),
    "variance": lambda x: np.var(x, where=np.arange(4) > 0, ddof=1) + np.nanvar(x, mean=x[0]),
    "squared norms": lambda x: np.linalg.norm(x + 5) ** 2 + np.linalg.norm(x + 5, 3),
    "clip inside its bounds": lambda x: np.clip(x, x.mean() - 9, 9) ** 2,
    "einsum": lambda x: np.einsum("ij,kl->i", x.reshape(2, 2), x.reshape(2, 2) ** 2, optimize=True),
    "convolutions": lambda x: np.convolve(x, x[:3]) * np.correlate(x, x[1:], "full"),
    "dot of scalars": lambda x: np.dot(x[0], x) + np.transpose(x[1]),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_slopes_at_round_tied_and_evenly_spaced_points(name):
    def loss(x):
        y = np.ravel(SMOOTH[name](x))
        return (y * np.cos(np.arange(y.size))).sum()

    gradient = fuseops.grad(loss)
    for point in np.array([[0, 0, 0, 0], [1, 1, 1, 1], [0, 1, 2, 3], [2, 2, 0, -1]], float):
        differences = [(loss(point + step) - loss(point - step)) / 2e-6 for step in 1e-6 * np.eye(4)]
        same(gradient(point), np.array(differences), 1e-6, 1e-6)

"""Each primitive's record agrees with itself and with NumPy. A new record is all that a new operation needs."""

import dataclasses

import numpy as np
import pytest
from support import agrees, same, values

import fuseops
from fuseops.graph.layout import Layout
from fuseops.graph.primitives import factorisations, linalg, products
from fuseops.graph.primitives.primitive import ArrayType, Primitive

PAIRS = [((3, 4), (4, 2)), ((2, 3, 4), (4, 2)), ((3, 4), (2, 4, 5)), ((3, 1), (1, 2))]
WITH_VECTORS = [*PAIRS, ((4,), (4,)), ((3, 4), (4,)), ((4,), (4, 2)), ((2, 3, 4), (4,)), ((4,), (2, 4, 3))]
SHAPES = {
    products.MATMUL: WITH_VECTORS,
    products.DOT: WITH_VECTORS,
    products.ABSORBING_MATMUL: PAIRS,
    linalg.SOLVE: [((3, 3), (3,)), ((2, 3, 3), (3,)), ((3, 3), (2, 3, 4))],
    linalg.INVERSE: [((3, 3),), ((2, 3, 3),), ((1, 1),)],
    linalg.INVERSE_OR_ADJUGATE: [((2, 3, 3), (2,))],
    linalg.DETERMINANT: [((3, 3),), ((2, 3, 3),)],
    linalg.LOG_DETERMINANT: [((3, 3),), ((2, 3, 3),)],
    factorisations.eigh("L"): [((2, 3, 3),)],
    factorisations.eigvalsh("U"): [((2, 3, 3),)],
    factorisations.svd(False): [((4, 2),), ((2, 2, 3),)],
    factorisations.SINGULAR_VALUES: [((2, 2, 3),)],
    factorisations.qr("reduced"): [((4, 2),), ((2, 2, 3),)],
    factorisations.qr("r"): [((4, 2),)],
}
each_case = pytest.mark.parametrize(("primitive", "shapes"), [(p, each) for p in SHAPES for each in SHAPES[p]], ids=str)


def operands(shapes, *batch):
    return [values(*batch, *shape, seed=seed) for seed, shape in enumerate(shapes)]


def listed(result):
    return list(map(np.asarray, result if isinstance(result, tuple) else [result]))


def type_of(x):
    return ArrayType(x.dtype, Layout(x.shape, x.strides))


def test_every_primitive_has_cases():
    modules = factorisations, linalg, products
    assert {x for module in modules for x in vars(module).values() if type(x) is Primitive} <= set(SHAPES)


@each_case
def test_the_result_rule_and_the_cpu_routine(primitive, shapes):
    args = operands(shapes)
    results = primitive.result_types(*map(type_of, args))
    outs = [np.empty(result.layout.shape, result.dtype) for result in results]
    primitive.on_cpu(*map(type_of, args), *results)(*args, *outs)
    same(outs, listed(primitive(*args)), rtol=1e-12)


@each_case
def test_the_batching_rule_is_a_loop(primitive, shapes):
    args = operands(shapes, 5)
    each = [listed(result) for result in map(primitive, *args)]
    same(listed(primitive.batched(*args)), list(map(np.stack, zip(*each, strict=True))), rtol=1e-9)


@each_case
def test_the_cotangents_on_plain_arrays_match_finite_differences(primitive, shapes):
    args = operands(shapes)
    results = listed(primitive(*args))
    gs = [np.random.default_rng(7).standard_normal(result.shape) for result in results]
    g, result = (gs, results) if primitive.results > 1 else (*gs, *results)
    for index, rule in enumerate(primitive.cotangents):
        step = 1e-6 * values(*shapes[index], seed=9)
        ahead, behind = ([*args[:index], args[index] + each, *args[index + 1 :]] for each in (step, -step))
        change = (
            sum(
                np.sum(w * (a - b))
                for w, a, b in zip(gs, *(listed(primitive(*x)) for x in (ahead, behind)), strict=True)
            )
            / 2
        )
        np.testing.assert_allclose((rule(g, result, *args) * step).sum(), change, rtol=1e-5)


@pytest.mark.parametrize("product", [np.matmul, np.dot])
@pytest.mark.parametrize("shapes", [((3, 0), (2, 0, 4)), ((0,), (2, 0, 4)), ((0, 3), (2, 3, 4)), ((5, 3), (2, 3, 0))])
def test_the_gradient_of_a_product_of_empty_stacks(product, shapes):
    a, b = operands(shapes)
    same(fuseops.grad(lambda a, b: product(a, b).sum(), (0, 1))(a, b), (np.zeros_like(a), np.zeros_like(b)))


def test_no_part_of_a_record_is_optional():
    assert [f.name for f in dataclasses.fields(Primitive) if f.default is not dataclasses.MISSING] == ["results"]


@pytest.fixture(params=["cpu", "cuda"])
def target(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda_runtime")
    return request.param


@pytest.mark.parametrize("a", [values(4, 4), values(2, 3, 3, dtype="f4").mT, values(3, 3, dtype="i2"), np.ones((0, 0))])
def test_inv_is_planned(a, target):
    fused = agrees(lambda a: np.linalg.inv(a[..., ::-1]) * 2, a, target=target)
    assert fused.explain(a).calls == ["inv"]


def test_the_gradient_of_inv(target):
    a, weights = values(2, 4, 4), values(4, 4, seed=1)
    gradient = fuseops.fuse(fuseops.grad(lambda a: (np.linalg.inv(a) * weights).sum()), target=target, strict=True)
    inverse = np.linalg.inv(a).mT
    np.testing.assert_allclose(gradient(a), -inverse @ weights @ inverse, rtol=1e-9)
    np.testing.assert_allclose(gradient(a * 2), -inverse @ weights @ inverse / 4, rtol=1e-9)
    assert gradient.stats() == (1, 1, 0)


@pytest.mark.breaks
def test_a_singular_matrix_raises_before_any_write():
    def invert_into(out, a):
        unused = np.linalg.inv(a)  # noqa: F841
        out += 1

    fused, out = fuseops.fuse(invert_into), np.zeros(3)
    fused(out, np.eye(3))
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        fused(out, np.ones((3, 3)))
    same(out, np.ones(3))


def test_a_primitive_with_two_results(target):
    a = values(5, 3, 3)
    agrees(lambda a: np.multiply(*np.linalg.slogdet(a * 2)), a, target=target)
    gradient = fuseops.fuse(fuseops.grad(lambda a: (np.linalg.slogdet(a)[1] ** 2).sum()), target=target, strict=True)
    np.testing.assert_allclose(gradient(a), 2 * np.linalg.slogdet(a)[1][:, None, None] * np.linalg.inv(a).mT, rtol=1e-9)
    assert sorted(gradient.explain(a).calls) == ["inv_or_adjugate", "slogdet"]

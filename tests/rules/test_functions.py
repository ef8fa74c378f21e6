"""NumPy's functions that are made of others fuse with no break, and give NumPy's values, dtypes and memory order."""

import copy
import functools
import typing
import warnings

import numpy as np
import pytest
import scipy.special as sp
from scipy import stats
from scipy.spatial import distance
from support import agrees, agrees_across_breaks, does_the_same, peak_bytes, same, values

import fuseops


def special(*shape):
    x = values(*shape)
    x.flat[:6] = np.nan, np.inf, -np.inf, 0.0, -0.0, 1e308
    return x


def fills(x, y):
    out = np.empty((2, *x.shape), x.dtype)
    out[0].fill(3)
    np.copyto(out[1], y)
    np.copyto(out[0], x, where=x > 0)
    np.putmask(out[1], y > x, 7)
    return out


SETTINGS = {"scale": 2}


def plumbing(x, y):
    z = typing.cast(np.ndarray, np.array(x + 1, copy=np._CopyMode.IF_NEEDED, order="c"))
    try:
        scale = SETTINGS["absent"]
    except KeyError:
        scale = SETTINGS.copy()["scale"]
    flags = z.flags.writeable, y.flags["F_CONTIGUOUS"]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return z * scale, np.iterable(z), np.ma.isMaskedArray(z), flags


def unpacks(x, y):
    a, b, *_ = x.T
    c, d = np.split(y, [2], axis=-1)
    return a * b, c + 1, d * 2, np.unstack(x)[1] - 1


EXACT = {
    "asarray": lambda x, y: np.asarray(x, "f4") + np.asanyarray(y, order="F") + np.array(x, ndmin=3),
    "array of arrays": lambda x, y: np.array([[x, y * 2], [y, x + 1]]),
    "array of elements": lambda x, y: np.array([x[0, 0], 1, y[1, 1] * 2], "f4"),
    "a list as an operand": lambda x, y: np.max([x, y], axis=0) + np.abs([y, x]),
    "contiguous": lambda x, y: (np.ascontiguousarray(x) + 1, np.asfortranarray(y, "f4"), copy.copy(x), np.copy(y)),
    "atleast": lambda x, y: np.atleast_3d(x) + np.atleast_2d(y[0]).T + np.atleast_1d(x[0, 0]),
    "namespace": lambda x, y: (xp := x.__array_namespace__()).abs(xp.asarray(y, copy=True)),
    "allocation": lambda x, y: np.zeros(x.shape, order="F") + np.ones(x.shape[1], "i1") * np.full((len(x), 1), 2.5),
    "like": lambda x, y: np.full_like(x, 3, "i2") + np.ones_like(y, shape=(1, 1)) + np.zeros_like(x, order="C"),
    "fill": fills,
    "eye": lambda x, y: (np.eye(40) * x[0, 0], np.eye(30, 50, -2, "i1"), np.eye(50, 30, k=7, dtype=bool), np.eye(3)),
    "kron": lambda x, y: (np.kron(x, y[:2, :3]), np.kron(x[0], y[1]), np.kron(x[:1, :1], y)),
    "arange": lambda x, y: x + np.arange(x.shape[1]) + np.arange(0.3, 0.3 + 0.07 * (len(x) - 0.5), 0.07)[:, None],
    "arange alone": lambda x, y: (
        np.arange(9, -20, -3),
        np.arange(5, dtype="f4"),
        np.arange(2),
        np.arange(1, 9, 0.3, "f4"),
    ),
    "linspace": lambda x, y: x * np.linspace(-1, 2.7, x.shape[1]) + np.linspace(x[0, 0], 9, len(x), False)[:, None],
    "linspace alone": lambda x, y: (
        np.linspace(0, 1, 7, dtype="f4"),
        np.linspace(3, 3, 4),
        np.linspace(0, 1, retstep=True),
    ),
    "meshgrid": lambda x, y: (
        *np.meshgrid(x[0], y[:, 0]),
        np.subtract(*np.meshgrid(x[0], [1, 2], indexing="ij", sparse=True)),
    ),
    "select": lambda x, y: np.select([x < -1, y > 1], [-1, y * 2], x),
    "select numbers": lambda x, y: np.select([x < -1, x > 1], [1, 2]),
    "piecewise": lambda x, y: np.piecewise(x, [x < 0, x > 1], [lambda v: -v, 7, lambda v: v * v]),
    "polyval": lambda x, y: np.polyval([1, 2.5, -3], x) + np.polyval(y[0, :4], x),
    "nan_to_num": lambda x, y: (np.nan_to_num(x), np.nan_to_num(x / y, nan=1, neginf=-2), np.nan_to_num(y, copy=False)),
    "isclose": lambda x, y: (np.isclose(x, y, 0.5), np.isclose(x, x, equal_nan=True), np.isposinf(x), np.isneginf(x)),
    "diff": lambda x, y: (np.diff(x), np.diff(x, 2, 0), np.diff(x > 0), np.diff(y, prepend=0, append=x[:, :1])),
    "gradient": lambda x, y: (*np.gradient(x, 0.5), np.gradient(y, axis=1, edge_order=2)),
    "roll": lambda x, y: np.roll(x, 1, 0) + np.roll(y, (2, -1), (0, 1)) + np.roll(x, 5) + np.roll(x, 0, 1),
    "flip": lambda x, y: np.flip(x) + np.fliplr(y) + np.flipud(x) + np.rot90(y, 2),
    "concatenate": lambda x, y: np.concatenate([x * 2, y, x[:1] > 0]),
    "concatenate flat": lambda x, y: np.concatenate((x, y[0], [1, 2]), None, dtype="f4", casting="unsafe") + 1,
    "stack": lambda x, y: np.stack([x + 1, y], -1),
    "stacks": lambda x, y: (np.hstack([x, y]), np.vstack([x, y[0]]), np.dstack([x, y]), np.column_stack([x[0], y[0]])),
    "append": lambda x, y: (np.append(x, 1.5), np.append(x, y, 1), np.tile(x, (2, 3)), np.repeat(y, 3, 0), x.repeat(2)),
    "pad": lambda x, y: np.pad(x, ((1, 2), (0, 3))),
    "pad with values": lambda x, y: (
        np.pad(x, 1, constant_values=((1, 2), (3, 4))),
        np.pad(y, (2, 1), constant_values=7.5),
    ),
    "pad modes": lambda x, y: [np.pad(x, ((2, 0), (1, 3)), mode) for mode in ("edge", "wrap", "reflect", "symmetric")],
    "outer": lambda x, y: np.outer(x[0], y[:2]) + 1,
    "cross": lambda x, y: np.cross(x[:, :3], y[:, :3]),
    "triangles": lambda x, y: (np.tril(x) + np.triu(y, 1), np.diagonal(x, 1) * 2),
    "broadcast_arrays": lambda x, y: np.subtract(*np.broadcast_arrays(x[:1], y[:, :1])),
    "real and imag": lambda x, y: np.real(x) + np.imag(y) + x.imag,
    "unpacking": unpacks,
    "library plumbing": plumbing,
    "open mesh": lambda x, y: (x[np.ix_([0, 2], np.arange(3))], np.round(x, 1)),
    "searchsorted": lambda x, y: (
        np.searchsorted([-1, 0, 0, 2.5, np.nan], x),
        np.searchsorted(np.arange(5), y, "right"),
    ),
    "interp": lambda x, y: (np.interp(x, [-1, 0, 0.5, 2], y[1, :4]), np.interp(y, [-1, 1], [np.inf, np.inf], -5, 5)),
    "out": lambda x, y: (np.clip(x, 0, 1, out=x), np.max(y, 0, out=y[0]), np.concatenate([y[1:], x[:1]], out=y)),
}
ROUNDED = {
    "sinc": lambda x, y: np.sinc(x),
    "average": lambda x, y: (
        np.average(x),
        np.average(x, 1, abs(y) + 1),
        *np.average(x, 0, np.arange(1, len(x) + 1), True),
    ),
    "trapezoid": lambda x, y: (np.trapezoid(x, dx=0.5), np.trapezoid(x, y, axis=0), np.trace(x), np.vecdot(x, y)),
    "special": lambda x, y: (
        sp.softmax(x * 1.0, 1),
        sp.log_softmax(y * 1.0),
        sp.logsumexp(x * 1.0, axis=0, keepdims=True),
    ),
}
OPERANDS = {
    "plain": lambda: (values(37, 41), values(37, 41, seed=1)),
    "special": lambda: (special(5, 6), special(6, 5).T),
    "fortran": lambda: (values(6, 5, dtype="f4").T, values(6, 5, dtype="f4", seed=1).T),
    "integers": lambda: (values(5, 6, dtype="i4"), values(5, 6, dtype="i4", seed=1)),
}


@pytest.mark.parametrize("operands", OPERANDS)
@pytest.mark.parametrize("name", EXACT)
def test_exactly(name, operands):
    does_the_same(EXACT[name], *OPERANDS[operands]())


@pytest.mark.parametrize("operands", ["plain", "fortran", "integers"])
@pytest.mark.parametrize("name", ROUNDED)
def test_within_rounding(name, operands):
    does_the_same(ROUNDED[name], *OPERANDS[operands](), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["allocation", "arange", "select", "piecewise", "polyval", "flip", "namespace"])
def test_one_kernel_that_replays(name, traces):
    x, y = OPERANDS["plain"]()
    fused = does_the_same(EXACT[name], x, y, kernels=1)
    traces.clear()
    same(fused(y, x), EXACT[name](y, x))
    assert not traces


@pytest.mark.parametrize(
    "function",
    [
        lambda u: np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1) - 4 * u,
        lambda u: (p := np.pad(u, 1, "edge"))[2:, 1:-1] + p[1:-1, :-2] - u,
        lambda u: np.concatenate([u[100:], u[:100]]) * np.linspace(0, 1, 600),
    ],
)
def test_what_is_put_together_from_arrays_is_never_stored(function):
    u = values(500, 600)
    assert peak_bytes(does_the_same(function, u), u) < 1.2 * u.nbytes


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda x: np.concatenate([x, x.T]), ValueError),
        (lambda x: np.stack([x, x[1:]]), ValueError),
        (lambda x: np.zeros((-1, 2)) + x, ValueError),
        (lambda x: np.average(x, weights=x * 0), ZeroDivisionError),
        (lambda x: np.roll(x, 1, 2), np.exceptions.AxisError),
        (lambda x: np.pad(x, -1), ValueError),
        (lambda x: np.array([x[0, 0], 300], "u1"), OverflowError),
        (lambda x: np.interp(x, [1, 2], [1]), ValueError),
    ],
)
def test_numpys_errors(function, error):
    with pytest.raises(error):
        fuseops.fuse(function)(np.abs(values(3, 4)))


def test_scipys_row_functions_at_infinities():
    x = np.array([[1, np.inf, 2], [1, -np.inf, 2], [np.nan, 1, np.inf], [-np.inf] * 3])
    does_the_same(lambda x: (sp.log_softmax(x, 1), sp.softmax(x, 1), sp.logsumexp(a=x, axis=1)), x, rtol=1e-15)


@pytest.mark.parametrize("create", [np.eye, np.arange, np.ones])
def test_a_new_array_has_the_byte_order_that_is_asked_for(create):
    swapped = np.dtype("f8").newbyteorder()
    agrees(lambda x: (create(40, dtype=swapped), x * 2), values(3))


@pytest.mark.breaks
def test_installed_code_is_traced_if_it_is_numpy_and_called_whole_if_not():
    x = values(50)
    does_the_same(lambda x: distance.sqeuclidean(x * 2, x) + x, x, rtol=1e-14)
    plan = agrees_across_breaks(lambda x: stats.circmean(x * 2) + x, x, rtol=1e-14)
    assert len(plan.breaks) == 1 and "because inside it" in plan.breaks[0].reason


def test_a_fused_attribute_binds_as_the_plain_one_does():
    def scaled(self, x):
        return (x * self.factor).sum()

    scaled.unit = "m"

    class Layer:
        factor = 2.0
        ufunc, partial = fuseops.fuse(np.abs), fuseops.fuse(functools.partial(np.multiply, 2))
        method, slope = fuseops.fuse(fuseops.fuse(scaled)), fuseops.fuse(fuseops.grad(scaled, 1))

    x, layer = np.arange(-2.0, 5), Layer()
    same((layer.ufunc(x), layer.partial(x), layer.method(x), layer.slope(x)), (abs(x), 2 * x, 2 * x.sum(), 2 + 0 * x))
    assert fuseops.fuse(scaled).unit == "m"

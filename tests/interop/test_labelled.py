"""pandas, xarray, masked arrays, units, memory maps and lists."""

import copy
import gc
import weakref

import numpy as np
import pandas as pd
import pint
import pytest
import scipy.special
import xarray as xr
from labelled_support import PANDAS_3, alike
from support import launches, run_python, same, values

import fuseops

pytestmark = [] if PANDAS_3 else pytest.mark.breaks


def gappy(*shape, seed=0, dtype="f8"):
    x = values(*shape, seed=seed, dtype=dtype)
    x.reshape(-1)[seed::7] = np.nan
    return x


def series(seed=0, name="a", dtype="f8", start="2020"):
    index = pd.date_range(start, periods=30, name="day")
    data = gappy(30, seed=seed, dtype=dtype) if dtype[0] == "f" else values(30, seed=seed, dtype=dtype) | 1
    return pd.Series(data, index, name=name)


def frame(seed=0):
    return pd.DataFrame(gappy(30, 3, seed=seed), series().index, pd.Index(["p", "q", "r"], name="kind"))


def grid(seed=0, dims=("y", "x"), dtype="f8", name="t"):
    sizes = {"x": 6, "y": 5, "z": 4}
    coords = {dim: (dim, np.arange(sizes[dim]) * 10, {"units": "m"}) for dim in dims} | {"run": seed}
    data = gappy(*(sizes[dim] for dim in dims), seed=seed, dtype=dtype)
    whole = xr.DataArray(data, coords, dims, name, {"units": "K", "seed": seed})
    whole.encoding["zlib"] = True
    return whole


def matches(function, *args, strict=PANDAS_3):
    """The trace and the next call both give the plain function's result, and leave the arguments as it does."""
    fused = fuseops.fuse(function, strict=strict)
    for _ in range(2):
        mine, theirs = copy.deepcopy(args), copy.deepcopy(args)
        with np.errstate(all="ignore"):
            alike((fused(*mine), mine), (function(*theirs), theirs))
    return fused


def updated(a, b):
    c = a * 2
    alias = c
    c += b
    c /= 3
    return alias


FOR_BOTH = {
    "a formula": lambda a, b: np.exp(-a * a) / (1 + abs(b)) + 2 ** np.sin(b) - scipy.special.erf(a),
    "comparisons": lambda a, b: (a > b) & ~(b <= 0) | a.isnull(),
    "np.where": lambda a, b: np.where(a > 0, a, b * 2),
    "missing values": lambda a, b: a.fillna(0) + b.where(a > 0) + a.where(b.notnull(), other=b),
    "clips": lambda a, b: (a.clip(-1, 0.5) + np.clip(b, 0, 1)).round(2).astype("f4"),
    "updates": updated,
    "methods that reduce": lambda a, b: ((a * b).sum(), a.mean(), a.std(), b.var(ddof=2), a.max(), b.min(), a.prod()),
    "functions that reduce": lambda a, b: (np.sum(a), np.mean(a), np.std(a), np.var(b, axis=0), np.max(a + b)),
    "skipna": lambda a, b: (a.sum(skipna=False), a.max(skipna=False), (a > 0).any(), (a > b).sum(), a.count()),
    "a standard score": lambda a, b: (a - a.mean()) / a.std(),
    "questions": lambda a, b: (a + b) * len(a + 1) * (a + b).ndim * b.shape[0] * isinstance(a + 1, type(b)),
}


@pytest.mark.parametrize("make", [series, frame, grid])
@pytest.mark.parametrize("name", FOR_BOTH)
def test_labelled_arrays_fuse_and_replay(name, make, traces):
    matches(FOR_BOTH[name], make(0), make(1))
    assert traces == ["trace_call"] or (not PANDAS_3 and (name, make) == ("functions that reduce", frame))


@pytest.mark.parametrize("make", [series, frame, grid])
def test_a_formula_is_one_kernel(make):
    assert launches(fuseops.fuse(FOR_BOTH["a formula"]).explain(make(0), make(1))) == 1


def table():
    return pd.DataFrame({"a": series(), "n": series(1, dtype="i8"), "b": series(2), "text": "word"})


FUSED = {
    "columns": (lambda t: (t["a"] * t.b + t.n, t[["a", "b"]] * 2, len(t)), table()),
    "a frame in several blocks": (lambda t: t * 2 + 1, table().drop(columns=["n", "text"]).assign(c=1.5)),
    "rows of a frame": (lambda t: (t.sum(axis=1), t.std(axis="columns"), t.mask(t > 0, 1)), frame()),
    "a plain array": (lambda s, x: (x * s + x, np.maximum(x, s)), series(), values(30)),
    "values": (lambda s: (s.values * 2, np.asarray(s + 1) * 2, (s + 1).to_numpy(), np.array(s)), series()),
    "NumPy scalars": (lambda s, k: (s * k, k - s, s > k, s - s.mean(), s.std()), series(dtype="f4"), np.float64(0.1)),
    "integers": (lambda a, b: (a // b, a % b, a / b, a & b, a.mean()), series(0, dtype="i2"), series(1, dtype="i4")),
    "other names": (lambda a, b: (a + b, a + a, np.hypot(a, b)), series(), series(1, "b")),
    "dimensions by name": (lambda a, b: (a * b + 1, b - a), grid(), grid(1, ("z", "y"), name="u")),
    "transposed dimensions": (lambda a, b: xr.where(a > b, a, b), grid(), grid(1, ("x", "y"))),
    "one dimension": (lambda a: (a - a.mean("x"), a.std(["y"], ddof=1), a.sum(axis=-1), a * a.x), grid(dtype="f4")),
    "a plain row": (lambda a, x: (a * x, (a + 1).values), grid(), values(6)),
    "nn": (lambda s, a: (fuseops.nn.sigmoid(s * 2), fuseops.nn.softmax(a)), series(), grid()),
    "a coordinate with two dimensions": (
        lambda a, b: (a * b, (a * 2).sum("x")),
        *(grid().assign_coords(height=(("y", "x"), values(5, 6, seed=seed))) for seed in (0, 1)),
    ),
    "stacked dimensions": (lambda a: np.exp(a) + a, grid().stack(point=("y", "x"))),
    "variables": (lambda d: d.t * d["u"], xr.Dataset({"t": grid(), "u": grid(0, ("x",))})),
}


@pytest.mark.parametrize("name", FUSED)
def test_more_that_fuses(name):
    function, *args = FUSED[name]
    fused = fuseops.fuse(function, strict=PANDAS_3)
    for _ in range(2):
        alike(fused(*args), function(*args))
    assert fused.explain(*args).not_replayed is None or (not PANDAS_3 and name in ("values", "nn"))


def assigned(t):
    t["c"] = t.a * 2 + 1
    t.loc[t.b > 0, "a"] = 0
    return t.a + t.c


def overwritten(s):
    doubled = s * 2
    later = doubled + 1
    doubled.iloc[0] = s.iloc[1] = 5.0
    s += 1
    return doubled * s, later


class Tagged(pd.Series):
    _constructor = property(lambda self: Tagged)

    def __add__(self, other):
        return pd.Series(self) - other


BROKEN = {
    "other rows": (lambda a, b: a * 2 + b * 3, series(), series(1, start="2020-01-10")),
    "rows in another order": (lambda a, b: a * 2 + b * 3, series(), series(1)[::-1]),
    "another name for the index": (lambda a, b: a + b, series(), series(1).rename_axis("date")),
    "other coordinates": (lambda a, b: a * 2 + b, grid(), grid(1).isel(x=slice(None, None, -1))),
    "fewer coordinates": (lambda a, b: a * 2 + b, grid(), grid(1).isel(x=[1, 3])),
    "nullable": (lambda s: (s * 2 + 1, s.sum()), pd.Series([1, None, 3], dtype="Int64")),
    "dates": (lambda s: s - s.min(), pd.Series(series().index)),
    "a zero divisor": (lambda a, b: (a // b, a % b), pd.Series([1, -2, 0, 4]), pd.Series([0, 0, 0, 3])),
    "a float zero": (lambda a: a // 0, series(dtype="f4")),
    "a gap among integers": (lambda s: s.where(s > 0), series(dtype="i8")),
    "bounds out of order": (lambda s: (s.clip(1, -1), s.clip(np.nan, 1)), series()),
    "a condition on rows": (lambda t: t.where(t[0] > 0), pd.DataFrame(values(3, 3))),
    "too few for ddof": (lambda s: s.var(ddof=2), pd.Series([1, 3])),
    "no values": (lambda s: type(s.mean()), series() * np.nan),
    "attributes": (lambda s: (hasattr(s * 2, "absent"), getattr(s, "dims", 1), (s * 2).name), series()),
    "no rows": (lambda s: (s + 1, s.sum()), series()[:0]),
    "other methods": (lambda s: (s * 2).cumsum().shift(1) * 3 + s[s * 2 > 0].sum(), series()),
    "other methods of xarray": (lambda a: (a * 2).cumsum("x").T + float((a + 1).max()), grid()),
    "assignments": (assigned, table()),
    "writes": (overwritten, series()),
    "a subclass": (lambda s: s + 1, Tagged([1.0, 2.0])),
    "two libraries": (lambda a, s: a * s, grid(0, ("x",)), pd.Series(values(6))),
    "a list": (lambda s: s * [1, 2], pd.Series([1.0, 2.0])),
}


@pytest.mark.parametrize("name", BROKEN)
@pytest.mark.breaks
def test_the_library_does_what_does_not_fuse(name):
    function, *args = BROKEN[name]
    assert matches(function, *args, strict=False).explain(*args).breaks


def test_strict_names_the_cause():
    with pytest.raises(fuseops.FusionError, match="add is not fused for this Series: the operands' labels differ"):
        fuseops.fuse(lambda a, b: a + b, strict=True)(series(), series(start="2021"))


def test_the_librarys_errors_are_raised():
    with pytest.raises(ValueError, match="identically-labeled"):
        fuseops.fuse(lambda a, b: a > b)(series(), series(start="2021"))
    with pytest.raises(pd.errors.IntCastingNaNError):
        fuseops.fuse(lambda a: (a * 2).astype(int))(series())
    with pytest.raises(TypeError, match="axis"):
        fuseops.fuse(lambda a: a.count(axis=0))(series())
    with pytest.raises(KeyError, match="absent"):
        fuseops.fuse(lambda t: t["absent"] * 2)(table())


def with_attrs(x, **attrs):
    x.attrs = attrs
    return x


@pytest.mark.breaks
def test_a_replay_follows_the_labels():
    function = lambda a, b: a * 2 // b
    fused, whole = fuseops.fuse(function), series(1, dtype="i8")
    for args in [
        (whole, whole),
        (whole, whole * 0),
        (whole.rename("z"), whole.rename("z")),
        (whole.shift(3, "D"), whole.shift(3, "D")),
        (whole, whole.shift(3, "D")),
        (whole.astype("Int64"), whole),
        *((with_attrs(series(), unit=unit), series(1)) for unit in "ms"),
        (grid(), grid(1)),
        (grid(2, name="u"), grid(2, name="u")),
        (grid(), grid(1).assign_coords(x=np.arange(6) * 20)),
        (grid(), grid(1).rename(x="w")),
    ]:
        for _ in range(5):
            alike(fused(*args), function(*args))


def test_a_replay_follows_xarrays_options():
    function = lambda a: np.exp(a * 2).sum("x")
    fused = fuseops.fuse(function, strict=True)
    for keep in (True, False):
        with xr.set_options(keep_attrs=keep):
            alike(fused(grid()), function(grid()))


def test_a_series_of_another_length_replays(traces):
    fused = fuseops.fuse(lambda s: np.exp(s) * 2, strict=True)
    for length in (30, 20, 10):
        alike(fused(series()[:length]), np.exp(series()[:length]) * 2)
    assert len(traces) == 1


def test_results_share_no_values_with_arguments_or_each_other():
    fused, s = fuseops.fuse(lambda s: (+s, s.astype("f8"), s * 1, s * 1), strict=True), series()
    for _ in range(2):
        for result in fused(s):
            alike(result, series())
            result.iloc[1], result.attrs["seen"] = 9.0, True
    alike(s, series())


def test_no_argument_outlives_the_call():
    fused, s, a = fuseops.fuse(lambda x: x * 2 + x, strict=True), series(), grid()
    held = [weakref.ref(each) for each in (s, s.index, a, a.data)]
    fused(s), fused(a)
    del s, a
    gc.collect()
    assert not any(each() is not None for each in held)


@pytest.mark.breaks
def test_long_float32_series_get_the_dtype_that_pandas_gives():
    """It depends on whether numexpr is installed and allowed."""
    function, s = lambda s: s * 0.1 + s, pd.Series(np.ones(1_000_001, "f4"))
    fused = fuseops.fuse(function)
    for allowed in (False, True):
        with pd.option_context("compute.use_numexpr", allowed):
            same(fused(s).to_numpy(), function(s).to_numpy())


def test_gradients_take_labelled_data():
    loss = lambda w, s: ((s * w - 1) ** 2).mean()
    s = series().dropna()
    same(fuseops.grad(loss)(np.float64(0.5), s), fuseops.grad(loss)(np.float64(0.5), s.to_numpy()), rtol=1e-12)


@pytest.mark.breaks
def test_masks_and_units_are_kept():
    function = lambda a, x: (a * np.exp(x) + a, (a * 2).sum())
    fused, x = fuseops.fuse(function), values(9)
    masked, metres = np.ma.masked_less(values(9, seed=1), 0), pint.UnitRegistry().Quantity(x, "m")
    for _ in range(2):
        got, want = fused(masked, x), function(masked, x)
        same((got[0].mask, got[0].compressed(), got[1]), (want[0].mask, want[0].compressed(), want[1]), rtol=1e-12)
        for wrap in (lambda q: q, xr.DataArray):
            for got, want in zip(fused(wrap(metres), x), function(wrap(metres), x), strict=True):
                got, want = (each.data if wrap is xr.DataArray else each for each in (got, want))
                assert got.units == want.units
                same(got.magnitude, want.magnitude, rtol=1e-12)
    assert fused.explain(masked, x).breaks


def test_memory_maps_fuse(tmp_path, traces):
    np.save(tmp_path / "x.npy", values(8, 5))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    function = lambda m: (m[1:] * 2 - np.exp(m[:-1]), m.sum(0), np.std(m), m.var(axis=1), np.asarray(m).T + m.shape[0])
    fused = fuseops.fuse(function, strict=True)
    for _ in range(2):
        alike(fused(mapped), function(mapped))
    assert len(traces) == 1


@pytest.mark.breaks
def test_a_write_to_a_memory_map_reaches_its_file(tmp_path):
    def scale(m):
        before = m + 1
        m *= 2
        return before, m + 1

    np.save(tmp_path / "x.npy", x := values(8))
    same(fuseops.fuse(scale)(np.load(tmp_path / "x.npy", mmap_mode="r+")), (x + 1, x * 2 + 1))
    same(np.load(tmp_path / "x.npy"), x * 2)


def test_lists_mean_what_they_do_in_the_plain_function():
    matches(lambda items, x: (np.exp(items) * x + items, items * 2, np.sum(items)), [1.0, 2.0], values(2))
    with pytest.raises(TypeError, match="list"):
        fuseops.fuse(lambda items: items - 1)([1.0, 2.0])


def test_no_library_is_imported_unasked():
    run_python("""
        import sys, numpy as np, fuseops
        fused = fuseops.fuse(lambda x, options: np.sort(x * options["k"], kind='heapsort').sum())
        fused(np.ones(3), {"k": 2}), fused.explain(np.ones(3), {"k": 2})
        assert not {"pandas", "xarray", "dask", "distributed", "pint"} & set(sys.modules)
    """)

"""pandas frames that fuse by column: mixed dtypes, new frames, `assign`, and assignments of columns."""

import copy

import numpy as np
import pandas as pd
import pytest
from labelled_support import PANDAS_3, alike
from support import values

import fuseops

pytestmark = [] if PANDAS_3 else pytest.mark.breaks


def trades(seed=0, rows=12):
    index = pd.DatetimeIndex(pd.date_range(f"202{seed}", periods=rows)[::-1], freq=None, name="day")
    price = 5 + values(rows, seed=seed)
    price[3] = np.nan
    columns = {"venue": ["x", "y"] * (rows // 2), "price": price, "size": values(rows, dtype="i8", seed=seed) | 1}
    return pd.DataFrame(columns | {"fee": values(rows, dtype="f4")}, index).rename_axis(columns=f"field {seed}")


NUMERIC = ["price", "size", "fee"]


def built(t):
    value = t.price * t["size"]
    frame = pd.DataFrame({"venue": t.venue, "value": value, "sign": np.where(value > 0, 1, -1), "mean": value.mean()})
    value += 1
    return frame.assign(up=lambda d: d["value"] > 0, one=1), value


def from_arrays(t):
    x = t.price.to_numpy()
    return pd.DataFrame({"x": x, "y": x * 2}), pd.DataFrame({"x": x}, index=t.index), pd.Series(-x, t.index, name="s")


def assigned_to_a_copy(t):
    u = t.copy()
    u["price"] = u["price"] * 2
    u["value"] = u.price * u["size"]
    return u, u.assign(price=0.5, again=t.venue), u[["value", "venue"]], u.shape, len(u), list(u.columns), "fee" in u


def assigned_to_the_argument(t):
    before = t["price"]
    t["price"] = t.price - t.price.mean()
    t["value"] = t.price * t["size"]
    t["size"] *= 2
    names = [name for name in t if name != "venue"]
    for name in names:
        t[f"{name}2"] = t[name] ** 2
    return t, before, t[["value", "fee"]].sum(axis=1)


def standardised(t):
    u = t[NUMERIC]
    return (u - u.mean()) / u.std(), u.max(), u.count()


def uniform(t):
    u = t[["price"]] * 2
    u["next"] = u.price + 1
    return u, u * u


FUSED = [
    built,
    from_arrays,
    assigned_to_a_copy,
    assigned_to_the_argument,
    standardised,
    uniform,
    lambda t: (t.price.pct_change(), t.fee.diff(2), t[NUMERIC].shift(-1), t[NUMERIC].cumsum(), t[["price"]].cummax()),
    lambda t: (t[NUMERIC] * 2 + 1, np.exp(-abs(t[NUMERIC])), t[NUMERIC] > 0, t[["price", "size"]].fillna(0).round(1)),
    lambda t: (t[NUMERIC].to_numpy(), t[NUMERIC].mean(axis=1)),
]


def check(function, fused, *args):
    mine, theirs = copy.deepcopy(args), copy.deepcopy(args)
    alike((fused(*mine), mine), (function(*theirs), theirs))


@pytest.mark.parametrize("function", FUSED)
def test_it_fuses_and_replays(function):
    fused = fuseops.fuse(function, strict=PANDAS_3)
    for seed in range(3):
        check(function, fused, trades(seed))
    assert fused.stats() == (2, 1, 0) or not PANDAS_3
    fused.explain(frame := trades())
    alike(frame, trades())
    for other in (trades(rows=20), trades().astype({"size": float}), trades().iloc[:, ::-1].assign(extra=1.0)):
        check(function, fused, other)
    assert fused.stats().plain == 0


def then_untraced(t):
    t["value"] = t.price * 2
    u = t.assign(half=t.value / 2)
    t.loc[t.price > 5, "fee"] = 0
    return t.sort_values("value"), u, "value" in t


def with_attrs(t):
    t.attrs["unit"] = "m"
    t["value"] = t.price * 2
    return t.assign(half=t.value / 2).half


@pytest.mark.breaks
@pytest.mark.parametrize(
    "function",
    [
        then_untraced,
        with_attrs,
        lambda t: pd.DataFrame({"a": t.price[:5] * 2, "b": t.fee[::-1] * 2}),
        lambda t: t.assign(a=(t.price * 2).sort_values(), b="text", c=lambda d: d.a.rank()),
        lambda t: (np.maximum(t[NUMERIC], 0), t[NUMERIC].assign(up=True).max(), t[NUMERIC] * np.arange(3)),
        lambda t: t.assign(a=t.price * 2)[t.fee > 0],
        lambda t: t[:0].assign(a=np.ones(2)),
    ],
)
def test_pandas_does_the_rest(function):
    fused = fuseops.fuse(function)
    for seed in range(2):
        check(function, fused, trades(seed))


@pytest.mark.breaks
@pytest.mark.parametrize("last", [lambda t: t["absent"], lambda t: t.absent, lambda t: t.assign(b=np.ones(3))])
def test_an_error_leaves_the_earlier_assignments(last):
    def failing(t):
        t["value"] = t.price * 2
        return last(t)

    mine, theirs = trades(), trades()
    with pytest.raises((KeyError, AttributeError, ValueError)) as want:
        failing(theirs)
    with pytest.raises(want.type):
        fuseops.fuse(failing)(mine)
    alike(mine, theirs)


def test_one_frame_as_two_arguments():
    def chained(a, b):
        a["price"] = a.price * 2
        return b.price + 1

    fused = fuseops.fuse(chained, strict=PANDAS_3)
    for args in [(trades(), trades()), (trades(),) * 2, (trades(), trades())]:
        check(chained, fused, *args)


def test_an_update_of_a_column_reaches_its_frame_only_where_it_does_in_pandas():
    def updated(t):
        u = pd.DataFrame({"a": t.price * 2}).assign(b=t.fee)
        a, b = u["a"], u.b
        a += 1
        b *= 2
        return u, a, b

    check(updated, fuseops.fuse(updated, strict=PANDAS_3), trades())


def test_results_share_no_memory():
    def twice(t):
        value = t.price * 2
        frame = pd.DataFrame({"a": value, "b": value, "c": t.price})
        return frame, frame.a, frame.copy(), value

    fused, t = fuseops.fuse(twice, strict=PANDAS_3), trades()
    for _ in range(2):
        (frame, *others), (want, *untouched) = fused(t), twice(t)
        frame.iloc[0, 0] = want.iloc[0, 0] = frame.iloc[1, 2] = want.iloc[1, 2] = -1.0
        frame.index.name = want.index.name = "other"
        alike((frame, *others[1:], t.price.to_numpy()), (want, *untouched[1:], trades().price.to_numpy()))
        alike(others[0].to_numpy(), untouched[0].to_numpy())


@pytest.mark.breaks
@pytest.mark.defaults
def test_a_small_frame_that_cannot_be_replayed_is_left_to_pandas():
    def ranked(t):
        return t.assign(value=t.price * 2, rank=t.price.rank())

    fused = fuseops.fuse(ranked)
    for rows in (12, 12, 200_000):
        check(ranked, fused, trades()[["price"]].iloc[np.arange(rows) % 12].reset_index(drop=True))
    assert fused.stats() == (0, 1, 2)


def named(t):
    u, before = t.assign(one=1), t.price * 2
    u.index.name, u.columns.name = "when", "what"
    return u, before


def renamed_later(t):
    t["value"] = before = t.price * 2
    t.index.rename("when", inplace=True)
    t.columns.name = "what"
    return t, before


@pytest.mark.breaks
@pytest.mark.parametrize("function", [named, renamed_later])
@pytest.mark.parametrize("first", [len, lambda t: t.pop("fee")])
def test_an_index_that_is_named_in_place(function, first):
    def both(t):
        first(t)
        return function(t)

    alike(fuseops.fuse(both)(trades()), both(trades()))


def relatives(t):
    s, x, numbers = t.price, t.price.to_numpy(), t[NUMERIC]
    double, grown, wide = s * 2, -s, pd.DataFrame({"a": s * 2, "b": s.abs()})
    grown += double
    made = [pd.Series(x * 2, index=double.index), pd.DataFrame({"a": x}, t.index), pd.DataFrame({"a": s, "b": x})]
    whole = [numbers * 2, numbers + numbers, numbers.abs(), numbers.sum(), numbers.max(axis=1), wide.copy(), wide.a]
    return t, s, double, -double, double + grown, grown, np.exp(s), s.cumsum(), wide, numbers, *made, *whole


@pytest.mark.breaks
@pytest.mark.parametrize("is_committed", [False, True])
def test_objects_share_an_index_just_where_pandas_has_them(is_committed):
    def names(t, log):
        found = (is_committed and log.pop()) or relatives(t)
        if is_committed:
            found[2].index.name = "renamed"
        return found

    def sharing(found):
        axes = [axis for each in found for axis in each.axes]
        return [(axis.name, [*map(id, axes)].index(id(axis))) for axis in axes]

    fused = fuseops.fuse(names)
    for _ in range(2):
        assert sharing(fused(trades(), [0])) == sharing(names(trades(), [0]))


@pytest.mark.breaks("looks at its variables")
def test_a_formula_sees_the_functions_own_variables():
    def query(frame, k):
        limit = k * 2  # noqa: F841
        return frame.query("a > @limit").a.sum()

    def evaluate(frame, k):
        total = 0
        for i in range(600):
            total += pd.eval("k * 2") if i % 300 == 0 else 1
        return total

    for function in (query, evaluate):
        assert fuseops.fuse(function)(frame := pd.DataFrame({"a": np.arange(9.0)}), 2.0) == function(frame, 2.0)

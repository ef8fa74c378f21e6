"""pandas frames as separate columns: those that the function builds, and those whose columns it assigns."""

from __future__ import annotations

import contextlib
import importlib
import operator
import sys
import types
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fuseops.builder import elementwise
from fuseops.builder.refusals import Unfused
from fuseops.interop.labelled.for_pandas import PANDAS, are_identical, copies_on_write, is_plain
from fuseops.interop.labelled.indexes import is_index
from fuseops.interop.labelled.parts import Parts, View, guard_options, index_of, kind_of, parts_of, read, require
from fuseops.proxies import bytecode, classify, trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Guarded, Lazy, Number
from fuseops.proxies.storage import Known, Source
from fuseops.trace import host, taping
from fuseops.trace.python import changes
from fuseops.trace.replay.recorder import is_constant
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary

MAX_COLUMNS = 64
"""Work on a whole frame is traced once for each column, so a wider one is left to pandas."""

Columns = Mapping[Hashable, Guarded]
"""By its label, a Series that nothing else holds. It is pending, or else real and not of plain numbers."""


_NO_COLUMNS: Columns = types.MappingProxyType({})


def _pandas() -> Any:
    return sys.modules["pandas"]


class Table(NamedTuple):
    """The parts of a frame. It starts as a real `base`, or else as `built` columns, and then gets `assigned` ones."""

    rows: Known
    """The index."""
    base: Guarded | None = None
    built: Columns = _NO_COLUMNS
    labels: Known | None = None
    """Those of the built columns."""
    assigned: Columns = _NO_COLUMNS

    @property
    def kind(self) -> Any:
        return _pandas().DataFrame

    def assemble(self, tracer: Tracer) -> tuple[Any, Source]:
        columns = tuple({name: _contents(x) for name, x in each.items()} for each in (self.built, self.assigned))
        taping.hand_over(tracer, columns, self.kind)
        base, (built, assigned) = boundary.real_arguments(tracer, (self.base, columns))
        rows, labels = (index_of(tracer, x or tracer.journal.constant(None)) for x in (self.rows, self.labels))
        sources = (host.emit_source(tracer, each) for each in (self.base, *columns))
        frame = _frame(rows.value, labels.value, base, built, assigned)
        return frame, tracer.recorder.fresh(_frame, rows.source, labels.source, *sources)


def _contents(column: Guarded) -> Any:
    return column if column.proxy_parts is None else column.proxy_parts.values


def _from_columns(columns: dict[Any, Any], rows: Any, labels: Any) -> Any:
    if copies_on_write() and all(type(x) is np.ndarray for x in columns.values()):  # in a quarter of the time
        blocks = [(x[None], np.array([place])) for place, x in enumerate(columns.values())]
        return importlib.import_module("pandas.api.internals").create_dataframe_from_blocks(blocks, rows, labels)
    frame = _pandas().DataFrame(columns, rows, copy=False)
    frame.columns = labels
    return frame


def _frame(rows: Any, labels: Any, base: Any, built: dict[Any, Any], assigned: dict[Any, Any]) -> Any:
    """It takes over the base and the arrays, and copies none."""
    frame = _from_columns(built, rows, labels) if base is None else base
    for name, x in assigned.items():
        frame[name] = _pandas().Series(x, frame.index, copy=False) if type(x) is np.ndarray else x
    return frame


def is_frame(x: object) -> bool:
    return type(x) is Guarded and "pandas" in sys.modules and kind_of(x) is getattr(_pandas(), "DataFrame", None)


def is_series(x: object) -> bool:
    return type(x) is Guarded and kind_of(x) is _pandas().Series


def has_assignments(tracer: Tracer, x: Guarded) -> bool:
    """Whether columns wait to be assigned to a real frame. Call this before any of it is read."""
    return x.proxy_parts is None and is_frame(x) and tracer.journal.stores.is_changed(x.proxy_known)


def _is_ordinary(frame: Any) -> bool:
    has_extras = frame.attrs or not frame.flags.allows_duplicate_labels
    return not has_extras and _are_names(frame.columns) and len(frame.index) > 0


def _are_names(labels: Any) -> bool:
    return labels.nlevels == 1 and labels.is_unique and labels.dtype.kind in "iO" and not hasattr(labels, "categories")


def table_of(tracer: Tracer, x: Guarded) -> Table:
    """A frame as columns. If it is real, it is the base, so the table must not outlive the step."""
    if type(parts := x.proxy_parts) is Table:
        return parts
    if parts is not None:
        rows, labels = parts.axes
        if not (is_constant(parts.miniature.source) or tracer.recorder.no_replay_reason) or not (
            _is_ordinary(parts.miniature.value) and tracer.journal.ask(_are_names, labels)
        ):
            raise Unfused("it has attrs, flags or column labels that are not fused")
        names = enumerate(_pinned(tracer, labels))
        built = {name: series(tracer, parts.values[:, i].copy(), name, rows) for i, name in names}
        return Table(rows, built=built, labels=labels)
    if not tracer.journal.ask(_is_ordinary, x.proxy_known):
        raise Unfused("it has no rows, or has attrs, flags or column labels that are not fused")
    waiting = tracer.journal.stores.waiting_in(x) if has_assignments(tracer, x) else ()
    if not all(map(is_series, waiting)):
        raise Unfused
    return Table(tracer.journal.attribute(x.proxy_known, "index"), x, assigned={_name(each): each for each in waiting})


def _name(column: Guarded) -> Hashable:
    return (column.proxy_value if column.proxy_parts is None else column.proxy_parts.miniature.value).name


def _pinned(tracer: Tracer, labels: Known) -> list[Any]:
    if len(labels.value) > MAX_COLUMNS:
        raise Unfused(f"it has more than {MAX_COLUMNS} columns")
    names, source = tracer.journal.derive(operator.methodcaller("tolist"), labels)
    if not all(type(name) in (str, int) for name in names):
        raise Unfused("its column labels are not all strings or integers")
    tracer.recorder.guard(f"{source} == {tracer.recorder.constant(names)}")
    return list(names)


def _extended(labels: Any, names: tuple[str, ...]) -> Any:
    for name in names:
        labels = labels if name in labels else labels.insert(len(labels), name)
    return labels


def labels_of(tracer: Tracer, table: Table) -> tuple[Known, list[Any]]:
    """The frame's `columns`, and their values, which a replay must find again."""
    if table.base is not None:
        first = tracer.journal.attribute(table.base.proxy_known, "columns")
    else:
        assert table.labels
        first = table.labels
    names = list(dict.fromkeys([*_pinned(tracer, first), *table.assigned]))
    if len(names) > len(first.value):
        return View.of(tracer.journal.derive(_extended, first, tracer.journal.constant(tuple(table.assigned)))), names
    return first, names


def length(tracer: Tracer, rows: Known) -> Any:
    return tracer.wrap(*tracer.journal.derive(len, rows))


def names_in(tracer: Tracer, x: Any) -> list[Any] | None:
    """What a loop over a frame or a short index of names goes through, or None for anything else."""
    with contextlib.suppress(Unfused):
        if is_frame(x):
            return labels_of(tracer, table_of(tracer, x))[1]
        if is_index(x) and kind_of(x) is _pandas().Index and x.proxy_value.dtype.kind == "O":
            return _pinned(tracer, x.proxy_known)
    return None


def series(tracer: Tracer, values: Any, name: Hashable, rows: Known) -> Guarded:
    """A pending Series that takes over an array."""
    if not is_plain(values.dtype):
        raise Unfused(f"it is not fused for {values.dtype}")
    miniature = _pandas().Series(np.ones(2, values.dtype), name=name)
    return Guarded.to_come(tracer, Parts(PANDAS, values, tracer.journal.constant(miniature), (View.of(rows),)))


def _renamed(x: Any, name: Hashable) -> Any:
    return _pandas().Series(x.array, x.index.view(), x.dtype, name, copy=True)


def _has_plain_numbers(x: Any) -> bool:
    return PANDAS.values(x) is not None


def _rows_of(tracer: Tracer, x: Guarded) -> Known:
    return x.proxy_parts.axes[0] if x.proxy_parts else tracer.journal.attribute(x.proxy_known, "index")


def as_column(tracer: Tracer, value: Any, name: Hashable, rows: Known) -> Guarded:
    """A copy of a Series, an array or a number, as a frame with this index would hold it."""
    if is_series(value):
        if (own := _rows_of(tracer, value)).value is not rows.value or own.source != rows.source:
            require(tracer, are_identical, own, rows)
        if value.proxy_parts is None and not tracer.journal.ask(_has_plain_numbers, value.proxy_known):
            return read(tracer, _renamed, value, name)
        return series(tracer, parts_of(tracer, PANDAS, value).values.copy(), name, rows)
    if type(value) is Lazy and value.ndim == 1 and value.shape[0] == length(tracer, rows):
        return series(tracer, value.copy(), name, rows)
    if _is_scalar(value):
        return series(tracer, tracer.call(np.full, (length(tracer, rows), value)), name, rows)
    raise Unfused("a column is neither a Series, nor an array of its length, nor a number")


def _is_scalar(value: Any) -> bool:
    return value.proxy_is_scalar if type(value) is Lazy else type(value) in (Number, bool, *classify.NUMBERS)


def shown_column(tracer: Tracer, table: Table, name: Hashable) -> Guarded:
    """What `frame[name]` gives."""
    if (name in table.built or name in table.assigned) and not copies_on_write():
        raise Unfused("before version 3, a column is a view, through which its frame can change")
    return column(tracer, table, name)


def column(tracer: Tracer, table: Table, name: Hashable) -> Guarded:
    """A column, for reading."""
    if (own := {**table.built, **table.assigned}.get(name)) is not None:
        return as_column(tracer, own, name, table.rows)
    if table.base is None:
        raise Unfused("it has no such column")
    return read_item(tracer, table.base, name)


def read_item(tracer: Tracer, x: Guarded, key: Any) -> Any:
    """`x[key]`, of a real object. For the `+=` of `frame[name] += y`, a column is pending, since that changes it."""
    item = read(tracer, operator.getitem, x, key)
    if is_frame(x) and is_series(item) and bytecode.is_updating(bytecode.user_frame()) and copies_on_write():
        parts = parts_of(tracer, PANDAS, item)
        return Guarded.to_come(tracer, parts._replace(values=parts.values.copy()))
    return item


def select(tracer: Tracer, x: Guarded, key: Any) -> Guarded:
    """`frame[key]`, for a label or a list of them."""
    table = table_of(tracer, x)
    if type(key) in (str, int):
        return shown_column(tracer, table, key)
    names = list(key) if type(trees.specimen(key)) is list else []
    if not names or not all(type(name) is str for name in names) or len(set(names)) < len(names):
        raise Unfused("only its columns are fused, by their labels")
    labels, present = labels_of(tracer, table)
    places = tracer.journal.constant([present.index(name) for name in names])
    built = {name: as_column(tracer, column(tracer, table, name), name, table.rows) for name in names}
    labels = tracer.journal.derive(operator.getitem, labels, places)
    return Guarded.to_come(tracer, Table(View.of(table.rows), None, built, View.of(labels)))


def set_column(tracer: Tracer, x: Guarded, name: Any, value: Any) -> None:
    """`frame[name] = value`. A real frame gets it when the trace commits, like any other store."""
    if type(name) is not str:
        raise Unfused("only a string is fused as the label")
    table = table_of(tracer, x)
    new = as_column(tracer, value, name, table.rows)
    if x.proxy_parts is not None:
        object.__setattr__(x, "proxy_parts", table._replace(assigned={**table.assigned, name: new}))
    elif changes.may_defer(tracer, x, new):
        tracer.journal.stores.set_item(x.proxy_known, name, new)
    else:
        raise Unfused("the assignment cannot wait")


def copied(tracer: Tracer, real: Function, x: Guarded) -> Guarded:
    """What `frame.copy()` gives, or `frame.assign()`, whichever `real` is."""
    table = table_of(tracer, x)
    built, assigned = (
        {name: as_column(tracer, each, name, table.rows) for name, each in columns.items()}
        for columns in (table.built, table.assigned)
    )
    if table.base is None:
        assert table.labels
        return Guarded.to_come(tracer, Table(View.of(table.rows), None, built, View.of(table.labels), assigned))
    base = read(tracer, real, table.base)
    return Guarded.to_come(tracer, Table(_rows_of(tracer, base), base, assigned=assigned))


def can_assign(real: Function, x: Guarded) -> bool:
    """Whether a frame's `assign` is a copy and then some assignments of columns."""
    if type(parts := x.proxy_parts) is Table:
        return classify.package_of(real) == "pandas"
    return classify.package_of(real) == "pandas" and _are_names(parts.axes[1].value if parts else x.proxy_value.columns)


def assign(frame: Any, columns: dict[str, Any]) -> Any:
    """The rest of `assign`, given the copy. A function among the columns may take breaks, so this is no rule."""
    for name, value in columns.items():
        is_pending = type(value) is Guarded and value.proxy_parts is not None
        frame[name] = value(frame) if not is_pending and callable(trees.specimen(value)) else value
    return frame


def _is_kept_by_a_union(index: object) -> bool:
    return type(index) is _pandas().Index or not copies_on_write()


def _index_argument(tracer: Tracer, index: Any, values: list[Any]) -> Known:
    """The index that pandas gives to an object of these values."""
    if is_index(index):
        return index.proxy_known
    if index is None and (labelled := list(filter(is_series, values))):
        rows = _rows_of(tracer, labelled[0])
        return rows if len(labelled) == 1 or tracer.journal.ask(_is_kept_by_a_union, rows) else View.of(rows)
    if index is None and (arrays := [x for x in values if type(x) is Lazy and x.ndim == 1]):
        return View.of(tracer.evaluate(_pandas().RangeIndex, (arrays[0].shape[0],), {}).proxy_known)
    raise Unfused("its index is not fused")


def _operand(tracer: Tracer, value: Any) -> Any:
    return elementwise.operand(tracer, value) if type(value) is np.ndarray else value


def new_frame(tracer: Tracer, kind: type, /, data: Any, index: Any = None) -> Guarded:
    """`pd.DataFrame` of a dict."""
    if type(data) is not dict or not data or not all(type(name) is str for name in data):
        raise Unfused("it is fused only for a dict that the function made, whose keys are strings")
    data = {name: _operand(tracer, value) for name, value in data.items()}
    rows = _nonempty(tracer, _index_argument(tracer, index, list(data.values())))
    built = {name: as_column(tracer, value, name, rows) for name, value in data.items()}
    guard_options(tracer, PANDAS)  # which decide the dtype of the labels
    labels = View.of(tracer.journal.constant(_pandas().Index(list(data))))
    return Guarded.to_come(tracer, Table(rows, None, built, labels))


def new_series(tracer: Tracer, kind: type, /, data: Any, index: Any = None, *, name: Any = None) -> Guarded:
    """`pd.Series` of an array. Before version 3, pandas does not copy it."""
    if type(data) is not Lazy or type(name) not in (str, type(None)) or not copies_on_write():
        raise Unfused("it is fused only for an array")
    rows = _nonempty(tracer, _index_argument(tracer, index, [data]))
    return Guarded.to_come(tracer, as_column(tracer, data, name, rows).proxy_parts._replace(axes=(rows,)))


def _nonempty(tracer: Tracer, rows: Known) -> Known:
    if not length(tracer, rows):
        raise Unfused("it has no rows")
    return rows

"""Steps on a whole frame whose columns are separate arrays. pandas does each on a miniature frame too, to agree."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fuseops.builder.arguments import settled
from fuseops.builder.refusals import Unfused
from fuseops.interop.labelled import frames, steps
from fuseops.interop.labelled.for_pandas import PANDAS, are_identical, is_plain
from fuseops.interop.labelled.parts import Parts, ask, guard_state, parts_of, require, shared_axes
from fuseops.proxies.operators import BINARY, COMPARISONS, Function
from fuseops.proxies.proxy import Guarded, Lazy
from fuseops.proxies.storage import Known
from fuseops.trace.replay.recorder import is_constant
from fuseops.trace.tracer import Tracer

FEW_COLUMNS = 8
"""A replay's cost grows with the columns, and pandas's with the dtypes. A small frame with more is left to pandas."""


class _Split(NamedTuple):
    """A frame of plain numbers."""

    rows: Known
    labels: Known
    columns: dict[Any, Parts]
    miniature: Any

    def parts(self, tracer: Tracer, values: Any = None) -> Parts:
        return Parts(PANDAS, values, tracer.journal.constant(self.miniature), (self.rows, self.labels))


def applies(tracer: Tracer, x: Any) -> bool:
    """Whether this is a frame that has no one array of values."""
    if not frames.is_frame(x):
        return False
    if x.proxy_parts is not None:
        return type(x.proxy_parts) is frames.Table
    return frames.has_assignments(tracer, x) or len(set(x.proxy_value.dtypes)) > 1


def _arrays(frame: Any) -> tuple[Any, ...] | None:
    """The columns' values, if all are plain numbers. A Series for each would take ten times as long."""
    arrays = tuple(frame._iter_column_arrays())
    return arrays if all(type(x) is np.ndarray and is_plain(x.dtype) for x in arrays) else None


def _base_columns(tracer: Tracer, base: Guarded, names: list[Any], rows: Known) -> dict[Any, Guarded]:
    if tracer.pending.has_writes or (arrays := tracer.journal.derive(_arrays, base.proxy_known)).value is None:
        raise Unfused("its columns are not all plain numbers, or a write to an array is pending")
    guard_state(tracer, PANDAS, base.proxy_known)
    return {name: frames.series(tracer, x, name, rows) for name, x in zip(names, tracer.wrap(*arrays), strict=False)}


def _split(tracer: Tracer, x: Guarded) -> _Split:
    table = frames.table_of(tracer, x)
    labels, names = frames.labels_of(tracer, table)
    if len(names) > FEW_COLUMNS:
        tracer.prefer_plain(f"it works on a whole frame of more than {FEW_COLUMNS} separate columns", x)
    own = {} if table.base is None else _base_columns(tracer, table.base, names, table.rows)
    own |= {**table.built, **table.assigned}
    columns = {name: parts_of(tracer, PANDAS, own[name]) for name in names}
    miniature = table.kind({name: each.miniature.value for name, each in columns.items()})
    return _Split(table.rows, labels, columns, miniature)


def _against(tracer: Tracer, x: Any, frame: _Split, broadcasts: bool) -> tuple[Any, list[Any]]:
    """An operand as the miniature frame gets it, and as each column does."""
    if frames.is_frame(x):
        x = _split(tracer, x)
    if type(x) is _Split:
        if x is not frame:
            require(tracer, are_identical, x.rows, frame.rows)
            require(tracer, are_identical, x.labels, frame.labels)
        return x.miniature, [each._replace(axes=(frame.rows,)) for each in x.columns.values()]
    if frames.is_series(x) and broadcasts:
        row = parts_of(tracer, PANDAS, x)
        require(tracer, are_identical, row.axes[0], frame.labels)
        if not (is_constant(row.miniature.source) or tracer.recorder.no_replay_reason) or row.miniature.value.attrs:
            raise Unfused("an operand has attrs")
        small = sys.modules["pandas"].Series(1, frame.miniature.columns, row.values.dtype)
        shapes = [each.values.shape for each in frame.columns.values()]
        return small, [np.broadcast_to(row.values[i : i + 1], shape) for i, shape in enumerate(shapes)]
    if type(x) is Guarded or (type(x) is Lazy and x.ndim):
        raise Unfused("only numbers, frames and their reductions are fused beside a frame of separate columns")
    return steps.small(tracer, PANDAS, x).value, [x] * len(frame.columns)


def mapped(tracer: Tracer, real: Function, method: str | None, args: Sequence[Any], names: Sequence[str]) -> Guarded:
    """An operator or a ufunc, or else the method of this name. The last arguments are keywords, by `names`."""
    place = next(index for index, x in enumerate(args) if frames.is_frame(x))
    frame, broadcasts = _split(tracer, args[place]), real in (*BINARY.values(), *COMPARISONS.values())
    operands = [_against(tracer, frame if i == place else x, frame, broadcasts) for i, x in enumerate(args)]
    whole = functools.partial(steps.with_keywords, real, names)
    answer = ask(tracer, whole, [tracer.journal.constant(small) for small, _ in operands]).value
    if type(answer) is not type(frame.miniature):
        raise Unfused("its result is not a frame")
    of_series = getattr(sys.modules["pandas"].Series, method) if method else real
    built = {}
    for name, dtype, *own in zip(frame.columns, answer.dtypes, *(each for _, each in operands), strict=True):
        values = steps.mapped(tracer, PANDAS, of_series, PANDAS.methods[method] if method else real, own, names).values
        if values.dtype != dtype:
            raise Unfused(f"pandas gives {dtype} for a column, and NumPy does not")
        built[name] = frames.series(tracer, values.copy(), name, frame.rows)
    rows, labels = shared_axes(answer, (frame.rows, frame.labels), [frame.parts(tracer)])
    return Guarded.to_come(tracer, frames.Table(rows, None, built, labels))


def _stacked(frame: _Split) -> Any:
    """The values in the dtype that pandas finds for them all, and in its memory order."""
    if (dtype := frame.miniature.to_numpy().dtype).kind == "O":
        raise Unfused("pandas mixes booleans and numbers as objects")
    return np.stack([each.values.astype(dtype) for each in frame.columns.values()]).T


def values(tracer: Tracer, x: Guarded, is_copy: bool) -> Any:
    """What `np.array` gives. Unless it `is_copy`, that must be what `np.asarray` gives too."""
    if len(set((frame := _split(tracer, x)).miniature.dtypes)) == 1 and not is_copy:
        raise Unfused("whether pandas copies the values depends on how it stores them")
    return _stacked(frame)


def reduced(tracer: Tracer, x: Guarded, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The method of this name, which is one of `steps.FOLDS`."""
    frame, (args, kwargs) = _split(tracer, x), settled(tracer, (args, kwargs))
    if (args[0] if args else kwargs.get("axis", 0)) not in (0, "index"):
        return steps.reduced(tracer, frame.parts(tracer, _stacked(frame)), name, args, kwargs)
    answer = ask(tracer, operator.methodcaller(name, *args, **kwargs), [tracer.journal.constant(frame.miniature)])
    if (small := PANDAS.values(answer.value)) is None:
        raise Unfused("its result is not of plain numbers")
    results = [steps.reduced(tracer, each, name, args, kwargs).astype(small.dtype) for each in frame.columns.values()]
    parts = frames.series(tracer, np.stack(results), None, frame.labels).proxy_parts
    axes = shared_axes(answer.value, [frame.labels], [frame.parts(tracer)])
    return Guarded.to_come(tracer, parts._replace(axes=axes))

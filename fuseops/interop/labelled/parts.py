"""A labelled array taken apart: its values, which are traced, and a miniature, on which its library does each step."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fuseops import faults
from fuseops.builder.refusals import Unfused
from fuseops.proxies.data import is_data
from fuseops.proxies.operators import IN_PLACE, Function
from fuseops.proxies.proxy import Guarded, Lazy
from fuseops.proxies.storage import Known, Source
from fuseops.trace import host, taping
from fuseops.trace.replay.dependence import Role
from fuseops.trace.replay.recorder import is_constant
from fuseops.trace.tracer import Tracer

_copies: dict[int, dict[str, Any]] = {}
"""The latest copy of each of the libraries' dicts of options, by its id."""


class View(Known):
    """The labels of an object that pandas gives an index of its own. That index is made when it is first needed.

    Objects that share an index hold the same View, or else a plain Known of the real one.
    """

    made: Known | None = None

    @classmethod
    def of(cls, labels: Known) -> View:
        return cls(*(labels.made or labels if isinstance(labels, View) else labels))


def index_of(tracer: Tracer, labels: Known) -> Known:
    """The real index of the objects that have these labels."""
    if not isinstance(labels, View):
        return labels
    if labels.made is None:
        labels.made = Known(_view(labels.value), tracer.recorder.fresh(_view, labels.source, role=Role.READ))
    return labels.made


def _view(labels: Any) -> Any:
    return labels.view()


def shared_axes(miniature: Any, axes: Sequence[Known], operands: Sequence[Any]) -> tuple[Known, ...]:
    """The axes of a result. It shares an operand's index where its miniature does."""
    if not axes:
        return ()
    given = [each for each in operands if type(each) is Parts]
    real = {id(small): axis for x in given for small, axis in zip(x.miniature.value.axes, x.axes, strict=True)}
    return tuple(real.get(id(small)) or View.of(axis) for small, axis in zip(miniature.axes, axes, strict=True))


class Parts(NamedTuple):
    library: Library
    values: Any
    miniature: Known
    axes: tuple[Known, ...]
    """The labels of each axis, if the miniature lacks them."""

    @property
    def kind(self) -> type:
        return type(self.miniature.value)

    def assemble(self, tracer: Tracer) -> tuple[Any, Source]:
        """The real object, for a Guarded that stood for it."""
        taping.hand_over(tracer, self.values, self.kind)
        values = Known(self.values.proxy_real(), host.emit_source(tracer, self.values))
        given = (self.miniature, values, *(index_of(tracer, axis) for axis in self.axes))
        whole = self.library.assemble(*(each.value for each in given))
        return whole, tracer.recorder.fresh(self.library.assemble, *(each.source for each in given))


class Library:
    """What sets one library apart. The methods that take no tracer are pure, and a replay calls them too."""

    methods: ClassVar[Mapping[str, Function]]
    """Its methods that keep the shape and the labels, as NumPy functions of the values."""

    def values(self, x: Any) -> Any:
        """The ndarray inside, or None if kernels cannot stand in for the library on it."""
        raise NotImplementedError

    def stamp(self, x: Any) -> Any:
        """What a replay must find again, besides the layout and the dtype of the values."""
        raise NotImplementedError

    def options(self) -> Sequence[dict[str, Any]]:
        """The library's own dicts of the global options that may change a step's result."""
        raise NotImplementedError

    def check_options(self) -> None:
        """Raises Unfused if an option changes the values in a way that the miniatures do not show."""

    def labels(self, tracer: Tracer, x: Known) -> tuple[Known, tuple[Known, ...]]:
        """The miniature, and the axes."""
        raise NotImplementedError

    def assemble(self, miniature: Any, values: Any, *axes: Any) -> Any:
        raise NotImplementedError

    def stand_in(self, array: Lazy) -> Any:
        """What goes with the miniatures in place of a plain array."""
        raise NotImplementedError

    def align(self, tracer: Tracer, function: Any, operands: Sequence[Any]) -> tuple[Known, ...]:
        """The axes of an elementwise result. Raises Unfused unless the operands' labels agree."""
        raise NotImplementedError

    def compute(self, tracer: Tracer, function: Function, operands: Sequence[Any], miniature: Any) -> Any:
        """An elementwise step's values, for which the library has given this miniature."""
        raise NotImplementedError

    def update(self, tracer: Tracer, function: Function, operands: Sequence[Any], miniature: Any) -> Any:
        """The same, for an operator such as `+=`."""
        raise NotImplementedError

    def reduction(self, x: Parts, name: str, /, *args: Any, **kwargs: Any) -> Reduction:
        """Read the arguments of a method such as `sum`. Those that do not fuse raise TypeError."""
        raise NotImplementedError

    def exposed(self, x: Parts) -> Any:
        """What `np.asarray` gives."""
        raise NotImplementedError


class Reduction(NamedTuple):
    values: Any
    axes: tuple[int, ...]
    skips_nan: bool
    ddof: Any
    keywords: dict[str, Any]
    """For the miniature's method."""


def require(tracer: Tracer, agree: Function, *given: Known) -> None:
    answer = tracer.journal.derive(agree, *given)
    if not answer.value:
        raise Unfused("the operands' labels differ")
    tracer.recorder.guard(answer.source)


def ask(tracer: Tracer, function: Function, given: Sequence[Known]) -> Known:
    """The library's result for miniatures. If those are the same in every replay, it is asked only once."""
    try:
        answer = _quietly(function, *(each.value for each in given))
    except Exception as error:
        if faults.is_interruption(error):
            raise
        raise Unfused(f"on miniatures of the operands it raises {type(error).__name__}") from None
    if all(is_constant(each.source) for each in given):
        return tracer.journal.constant(answer)
    sources = (each.source for each in (tracer.journal.constant(function), *given))
    return Known(answer, tracer.recorder.call(_quietly, *sources))


@np.errstate(all="ignore")
def _quietly(function: Function, first: Any, *others: Any) -> Any:
    return function(_copied(first) if function in IN_PLACE.values() else first, *others)


def _copied(miniature: Any) -> Any:
    """A copy with the very same index, so that a step in place shows whether it keeps that."""
    copied = copy.copy(miniature)
    for name, labels in zip(
        ("index", "columns"), miniature.axes if hasattr(type(copied), "axes") else (), strict=False
    ):
        setattr(copied, name, labels)
    return copied


def kind_of(x: Any) -> Any:
    """The class of the object that a Guarded stands for, or None for any other value. It assembles nothing."""
    if type(x) is not Guarded:
        return None
    return type(x.proxy_value) if x.proxy_parts is None else x.proxy_parts.kind


def read(tracer: Tracer, function: Function, x: Guarded, *keys: Any) -> Any:
    """A column, a coordinate, a slice, a size or a copy of a real object. A replay reads it again."""
    if x.proxy_parts is None and is_data(keys) and not tracer.pending.has_writes:
        with faults.suppress(LookupError, AttributeError):
            return tracer.evaluate(function, (x, *keys), {})
    raise Unfused


def values_of(tracer: Tracer, values: Function, x: Guarded) -> Any:
    """The array inside an object from outside. It is one input, though the library makes a new view for each asker."""
    if tracer.pending.has_writes:
        raise Unfused("a write to an array is pending")
    if tracer.recorder.has_effects and x.proxy_value.ndim > 1:  # it may be a copy, which a replay would make too early
        tracer.disable_replay("it reads a table after a step that may write to outside")
    array, source = tracer.journal.derive(values, x.proxy_known)
    if array is None:
        raise Unfused("its dtypes are mixed or are not plain numbers, or it holds no NumPy array with elements")
    place = source or (array.__array_interface__["data"], array.shape, array.strides, array.dtype)
    return tracer.wrap(tracer.identities.unwrapped.setdefault(place, array), source)


def parts_of(tracer: Tracer, library: Library, x: Guarded) -> Parts:
    if type(x.proxy_parts) is Parts:
        return x.proxy_parts
    if x.proxy_parts is not None or tracer.journal.stores.is_changed(x.proxy_known):
        raise Unfused("its columns are separate arrays")
    values = values_of(tracer, library.values, x)
    guard_state(tracer, library, x.proxy_known)
    return Parts(library, values, *library.labels(tracer, x.proxy_known))


def guard_state(tracer: Tracer, library: Library, whole: Known) -> None:
    """Have a replay check an object's stamp, and its library's options."""
    stamp = tracer.journal.derive(library.stamp, whole)
    tracer.recorder.guard(f"{stamp.source} == {tracer.recorder.constant(stamp.value)}")
    guard_options(tracer, library)


def guard_options(tracer: Tracer, library: Library) -> None:
    for options in library.options():
        tracer.recorder.guard(f"{tracer.recorder.constant(options)} == {tracer.recorder.constant(_copy_of(options))}")
    library.check_options()


def _copy_of(options: dict[str, Any]) -> dict[str, Any]:
    """A copy that is never changed. It is one object while the options stay the same, so one guard serves."""
    if _copies.get(id(options)) != options:
        _copies[id(options)] = dict(options)
    return _copies[id(options)]


def bare(operand: Any) -> Any:
    return operand.values if type(operand) is Parts else operand

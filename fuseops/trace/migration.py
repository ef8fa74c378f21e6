"""A trace starts among NumPy's arrays, and moves to the home of the first device array that it meets."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

from fuseops.errors import FusionError
from fuseops.trace import trees
from fuseops.trace.home import Home
from fuseops.trace.phase import Retrace
from fuseops.trace.recorder import Source

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

MAX_SEARCHED = 32
"""How many arguments and items are searched for a device array before the plain function runs."""
_MIXED = "a NumPy array is used with {}: move it to the GPU first"


def meet(tracer: Tracer, value: Any) -> bool:
    """Whether this is a device array. If so, the trace is now in its home."""
    try:
        home = tracer.home.of(value)
    except FusionError as error:
        tracer.fail(str(error))
    if home is not None:
        move(tracer, home)
    return home is not None


def move(tracer: Tracer, home: Home) -> None:
    """If the trace has NumPy arrays already, it starts again, so that those that the function makes move too."""
    former = tracer.home
    if home is former or not (home.is_device or former.is_device):
        return
    if not home.is_device:
        tracer.fail(_MIXED.format(former.name))
    if former.is_device:
        tracer.fail(f"{former.name} and {home.name} are used together: move them to one library and one GPU")
    has_arrays = tracer.pending.has_arrays or tracer.direct
    if has_arrays and not tracer.pure:
        tracer.fail(_MIXED.format(home.name))
    tracer.home = home
    if has_arrays:
        tracer.phase.fail(Retrace())


def admit(tracer: Tracer, array: Any, source: Source) -> None:
    """A GPU's launch takes every kind of array, so a replay has to check that it is given the same kind."""
    if not tracer.home.holds(array):
        tracer.fail(_MIXED.format(tracer.home.name))
    tracer.recorder.guard(f"{tracer.recorder.constant(tracer.home.holds)}({source})")


def home_among(home: Home, tree: Any) -> Home:
    """The home of the first device array among the tree's first parts, or else `home`."""
    return next(filter(None, map(home.of, itertools.islice(trees.walk(tree), MAX_SEARCHED))), home)


def fetched(tracer: Tracer, tree: Any) -> Any:
    """The real values, as NumPy can read them."""
    return trees.substitute(tree, lambda proxy: tracer.home.fetch(proxy.proxy_real()))

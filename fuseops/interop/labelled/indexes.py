"""The one part of a pandas object that changes in place without its knowing: an index, whose name can be set.

Pending objects share their indexes, and give the function views of them. Only pandas knows which real objects would
share one, so such a change leaves the call to it. If it is too late for that, they are assembled first.
"""

from __future__ import annotations

import sys
import weakref
from typing import Any

from fuseops.interop.labelled.parts import kind_of
from fuseops.proxies import classify
from fuseops.proxies.proxy import Guarded
from fuseops.proxies.storage import Known
from fuseops.trace.replay.dependence import Role
from fuseops.trace.tracer import Tracer


def is_index(x: object) -> bool:
    return type(x) is Guarded and issubclass(kind_of(x), _index_class())


def _index_class() -> Any:
    return getattr(sys.modules.get("pandas"), "Index", ())


def view(labels: Any) -> Any:
    return labels.view()


def shown(tracer: Tracer, owner: Guarded, name: str, labels: Known) -> Any:
    """What the function holds for the `index` or the `columns` of an object that does not have them yet."""
    own = view(labels.value)
    tracer.identities.axes[id(own)] = own, name, weakref.ref(owner)
    return tracer.wrap(own, tracer.recorder.fresh(view, labels.source, role=Role.READ))


def before_call(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """If a call changes an index, see to it that the index's owner gets the change, and no other object."""
    if function is setattr and is_index(args[0]):
        index = args[0].proxy_value
    elif "inplace" not in kwargs or not isinstance(index := classify.receiver_of(function), _index_class()):
        return
    if not tracer.identities.to_come:
        return
    tracer.give_up("it changes an index in place")
    tracer.commit()
    for each in tracer.identities.to_come.values():
        each.proxy_real()
    _, name, reference = tracer.identities.axes.pop(id(index), (None, "", lambda: None))
    if (owner := reference()) is not None and getattr(owner.proxy_value, name).identical(index):
        setattr(owner.proxy_value, name, index)

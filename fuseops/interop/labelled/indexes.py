"""The one part of a pandas object that changes in place without its knowing: an index, whose name can be set.

A pending object may still have to take its view of that index, so such a change leaves the call to pandas. If it is too
late for that, they are all assembled first.
"""

from __future__ import annotations

import sys
import weakref
from typing import Any

from fuseops.interop.labelled.parts import index_of, kind_of
from fuseops.proxies import classify
from fuseops.proxies.proxy import Guarded
from fuseops.proxies.storage import Known
from fuseops.trace.tracer import Tracer


def is_index(x: object) -> bool:
    return type(x) is Guarded and issubclass(kind_of(x), _index_class())


def _index_class() -> Any:
    return getattr(sys.modules.get("pandas"), "Index", ())


def shown(tracer: Tracer, owner: Guarded, name: str, labels: Known) -> Any:
    """What the function holds for the `index` or the `columns` of an object that does not have them yet."""
    own = index_of(tracer, labels)
    tracer.identities.axes[id(own.value)] = own.value, name, weakref.ref(owner)
    return tracer.wrap(*own)


def before_call(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """If a call changes an index, see to it that just the objects which pandas would give that index get the change."""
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

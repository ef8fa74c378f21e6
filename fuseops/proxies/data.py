"""Plain data: the numbers and constants that a function passes as options, axes and shapes."""

from __future__ import annotations

from typing import Any

from fuseops.proxies import classify, trees
from fuseops.proxies.proxy import Guarded, Number


def is_data(tree: object, sequences: bool = True) -> bool:
    """Whether the tree holds only numbers and constants, or also lists and tuples of them from outside."""
    for value in trees.walk(tree):
        if type(value) is Guarded:
            outside = () if trees.is_flat(value.proxy_value) else trees.walk(value.proxy_value)
            if not sequences or not all(type(x) in (list, tuple) or classify.is_inert(x) for x in outside):
                return False
        elif type(value) is not Number and not classify.is_inert(value) and trees.children(value) is None:
            return False
    return True


def pin(proxy: Any) -> Any:
    """The value of a Number, or of a sequence from outside, which is guarded item by item."""
    if type(proxy) is Guarded:
        items = [trees.substitute(item, pin) for item in proxy]
        return items if type(proxy.proxy_value) is list else tuple(items)
    return proxy.proxy_real()

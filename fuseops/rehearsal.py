"""Copies a call's arguments, so that `explain` can run the function and leave the caller's as they are."""

from __future__ import annotations

import contextlib
import copy
from typing import Any

import numpy as np

from fuseops import devices
from fuseops.trace import kinds, trees
from fuseops.trace.home import Home


def _device_copies(tree: Any) -> dict[int, Any]:
    """A copy of each device array in the tree and in its objects' attributes, since not all of them have deep ones."""
    copies, seen, stack = {}, {}, [tree]
    while stack:
        if id(value := stack.pop()) not in seen and not kinds.is_code(value):
            seen[id(value)] = value
            if (owner := devices.home_of(value)) and not owner.library.describe(value).requires_grad:
                copies[id(value)] = owner.copy(value)
            else:
                stack += trees.children(value) or getattr(value, "__dict__", {}).values()
    return copies


def rehearsal_copy(home: Home, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Copies that the function may change. Arrays keep their strides, and what cannot be copied is passed as it is."""
    arrays = [part for part in trees.walk((args, kwargs)) if type(part) is np.ndarray and not part.dtype.hasobject]
    memo: dict[int, Any] = {id(array): home.copy(array) if array.flags.writeable else array for array in arrays}
    memo |= _device_copies((args, kwargs))

    def copied(value: Any) -> Any:
        """What holds a lock, a file or a generator has no deep copy, so its parts are copied one by one."""
        if id(value) in memo:
            return memo[id(value)]
        with contextlib.suppress(Exception):
            return copy.deepcopy(value, dict(memo))
        if (parts := trees.children(value)) is not None:
            return trees.assemble(type(value), *map(copied, parts))
        with contextlib.suppress(Exception):
            memo[id(value)] = shallow = copy.copy(value)
            vars(shallow).update({name: copied(part) for name, part in vars(value).items()})
        return memo.get(id(value), value)

    return copied((args, kwargs))

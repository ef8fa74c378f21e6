"""What a traced function holds in place of real values. A proxy hands whatever is done to it to its owner."""

from __future__ import annotations

import functools
import operator
import sys
import types
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fuseops import faults
from fuseops.graph import build
from fuseops.graph.layout import Layout
from fuseops.graph.node import Node
from fuseops.graph.sizes.extent import Extent, pinned, present
from fuseops.proxies import bytecode
from fuseops.proxies.operators import (
    SYMBOLS,
    Function,
    method_of,
)
from fuseops.proxies.storage import Known, PartView, Source, Storage
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.value import part_of


class Owner(ABC):
    """What a proxy hands its operations to. An owner that only builds a graph has no real values to give."""

    wants_symbols = False
    """Whether the sizes that change between calls become symbols."""

    @abstractmethod
    def call(self, function: object, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> Any:
        """Do what `function(*args, **kwargs)` does."""

    @property
    def is_forwarding(self) -> bool:
        """Whether proxies only forward to their real values."""
        return False

    def realize(self, lazy: Lazy) -> Any:
        """The real array or scalar, which may take running the pending work."""
        raise _no_values()

    def expose(self, lazy: Lazy) -> Any:
        """`realize`, for NumPy code that may write to the array unseen."""
        raise _no_values()

    def pick(self, selected: Selected) -> None:
        """Turn `x[mask]` into the Lazy that holds the picked elements."""
        raise _no_values()

    def pin(self, number: Number, only_truth: bool = False, is_text: bool = False) -> None:
        """Note that what follows depends on a number's value, on whether it is 0, or on a text that is made of it."""
        raise _no_values()

    def as_loaded(self, value: object) -> Any:
        """What the function gets for an object that it is loading by a name which `print` or a logger may have."""
        return value

    def field(self, value: Lazy | Number, spec: str, frame: types.FrameType) -> str | None:
        """What stands for a value that a frame is formatting, if that can wait."""
        return None

    def length(self, sized: Any, /) -> Any:
        """`len`, which may give a Number."""
        return len(sized)

    def expect(self, guarded: Guarded) -> None:
        """Note a Guarded whose real object is still to come."""
        raise _no_values()

    def assemble(self, guarded: Guarded) -> None:
        """Give a Guarded that is still to come its real object."""
        raise _no_values()

    def compute(self, number: Number) -> None:
        """Give a Number that a kernel is still to compute its value."""
        raise _no_values()

    def give_up(self, reason: str) -> None:
        """Leave the rest of the call to NumPy."""
        raise _no_values()


def _no_values() -> TypeError:
    return TypeError("the values are not known while a graph is being built")


class Proxy:
    """What a traced function holds in place of a real value.

    Its own attributes begin with `proxy_`, so that no code that looks for a duck type finds them.
    """

    __slots__ = ("__weakref__", "proxy_owner")
    proxy_owner: Owner

    def proxy_real(self) -> Any:
        """The real value. From here on the trace depends on it."""
        raise NotImplementedError

    def proxy_sample(self) -> Any:
        """A value of the right type, dtype and shape, which costs no computation. It pins symbolic extents."""
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        return self.proxy_owner.call(getattr, (self, name))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: object, **kwargs: object) -> Any:
        if type(self) is Guarded and (function := SYMBOLS.get(bytecode.operator_at(sys._getframe(1)))):
            # The real object may make NumPy's operator give way to its own.
            return self.proxy_owner.call(function, args)
        return self.proxy_owner.call(method_of(ufunc, method), args, kwargs)

    def __array_function__(self, function: Function, kinds: object, args: Any, kwargs: Any) -> Any:
        return self.proxy_owner.call(function, args, kwargs)

    def __scalar_op__(self, op: Function, args: tuple[Any, ...]) -> Any:
        return self.proxy_owner.call(op, args)

    def __reduce_ex__(self, protocol: object) -> Any:
        return operator.getitem, ((self.proxy_real(),), 0)

    if TYPE_CHECKING:  # `_forward` adds these, and the other operators

        def __lt__(self, other: object) -> Any: ...


class Number(Proxy):
    """A Python or NumPy scalar that may differ on the next call. Arithmetic on it is replayed on the host."""

    __slots__ = ("proxy_scalar", "proxy_source", "proxy_value")
    proxy_scalar: Lazy | None

    def __init__(self, owner: Owner, value: Any, source: Source) -> None:
        self.proxy_owner, self.proxy_value, self.proxy_source, self.proxy_scalar = owner, value, source, None

    @classmethod
    def to_come(cls, owner: Owner, scalar: Lazy) -> Number:
        """Stands for `scalar.item()`. Asking for its value or its source computes that."""
        number = object.__new__(cls)
        number.proxy_owner, number.proxy_scalar = owner, scalar
        return number

    def __getattr__(self, name: str) -> Any:
        if name not in Number.__slots__:
            return super().__getattr__(name)
        self.proxy_owner.compute(self)
        return getattr(self, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.proxy_value)

    def proxy_real(self) -> Any:
        self.proxy_owner.pin(self)
        return self.proxy_value

    def proxy_sample(self) -> Any:
        return self.proxy_value

    def __bool__(self) -> bool:
        self.proxy_owner.pin(self, only_truth=True)
        return bool(self.proxy_value)

    def __getitem__(self, key: object) -> Any:
        return self.proxy_owner.call(operator.getitem, (self, key))

    def __iter__(self) -> Any:  # these three raise what Python does for the real number
        return iter(self.proxy_value)

    def __len__(self) -> int:
        return len(self.proxy_value)

    def __contains__(self, item: Any) -> bool:
        return item in self.proxy_value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.proxy_real(), dtype)


class Lazy(Proxy):
    """An ndarray, or the NumPy scalar that an operation on one gives.

    It is a window on a Storage. `proxy_views` are the functions that lead there from the storage's real array.
    """

    __slots__ = ("proxy_array", "proxy_is_scalar", "proxy_layout", "proxy_mask", "proxy_storage", "proxy_views")
    proxy_mask: Lazy

    def __init__(
        self, owner: Owner, storage: Storage, layout: Layout, views: tuple[Function, ...] = (), scalar: bool = False
    ) -> None:
        self.proxy_owner, self.proxy_storage, self.proxy_layout = owner, storage, layout
        self.proxy_views, self.proxy_is_scalar = views, scalar
        self.proxy_array = None if views else storage.array

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.dtype.type if self.proxy_is_scalar else np.ndarray

    @property
    def dtype(self) -> np.dtype[Any]:
        if type(self.proxy_array) is np.ndarray:
            return self.proxy_array.dtype
        dtype = self.proxy_storage.node.dtype
        return part_of(dtype) if dtype.kind == "c" and self.proxy_part else dtype

    @property
    def proxy_part(self) -> ScalarOp | None:
        """`REAL` or `IMAG`, for a view of that part. `proxy_layout` is then that of the complex elements."""
        return next((view.op for view in self.proxy_views if type(view) is PartView), None)

    @property
    def proxy_node(self) -> Node:
        """Its value. That has its layout too, unless it is a `proxy_part`."""
        node = self.proxy_storage.node
        if not self.proxy_views:
            return node
        node = build.view(node, self.proxy_layout)
        return build.part(op, node) if node.dtype.kind == "c" and (op := self.proxy_part) else node

    def proxy_real(self) -> Any:
        return self.proxy_owner.realize(self)

    def proxy_sample(self, with_shape: bool = True) -> Any:
        if Extent in map(type, shape := self.proxy_layout.shape):
            shape = pinned(shape) if with_shape else present(shape)
        if self.dtype.kind == "T":  # from NumPy 2.5, strings cannot come from a buffer
            (array := np.broadcast_to(np.ones((), self.dtype), shape)).flags.writeable = True
        else:
            array = np.ndarray(shape, self.dtype, np.ones(1, self.dtype), 0, (0,) * len(shape))
        return array[()] if self.proxy_is_scalar else array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.proxy_owner.expose(self), dtype, copy=copy)


class Selected(Lazy):
    """`x[mask]`, whose length is unknown. It holds all of `x`, and turns into a Lazy when its elements are needed."""

    __slots__ = ()

    def proxy_real(self) -> Any:
        self.proxy_owner.pick(self)
        return self.proxy_real()


class Guarded(Proxy):
    """Any other object from outside the function. What is read from it is guarded."""

    __slots__ = ("proxy_parts", "proxy_source", "proxy_value")
    proxy_parts: Any
    proxy_source: Source
    proxy_value: Any
    __iter__: Function
    __getitem__: Function
    __len__: Function

    def __init__(self, owner: Owner, value: object, source: Source) -> None:
        _set_own(self, "proxy_owner", owner)
        _set_own(self, "proxy_value", value)
        _set_own(self, "proxy_source", source)
        _set_own(self, "proxy_parts", None)

    @classmethod
    def to_come(cls, owner: Owner, parts: object) -> Guarded:
        """Stands for a library's object whose arrays are pending. Asking for its value or its source assembles it."""
        guarded = object.__new__(cls)
        _set_own(guarded, "proxy_owner", owner)
        _set_own(guarded, "proxy_parts", parts)
        owner.expect(guarded)
        return guarded

    def proxy_real(self) -> Any:
        return self.proxy_value

    proxy_sample = proxy_real

    @property
    def proxy_known(self) -> Known:
        return Known(self.proxy_value, self.proxy_source)

    def __getattribute__(self, name: str) -> Any:
        if name in _OWN:
            try:
                return _own_attribute(self, name)
            except AttributeError:  # the value and the source are still to come
                pass
            self.proxy_owner.assemble(self)
            return _own_attribute(self, name)
        if name in ("__array_struct__", "__array_interface__"):  # NumPy then asks for __array__
            raise AttributeError(name)
        if name == "__array__" and hasattr(self.proxy_value, name):
            self.proxy_owner.give_up("NumPy converts an array-like object where no rule stands in")
            return self.proxy_value.__array__
        owner = _own_attribute(self, "proxy_owner")
        value = as_loaded(owner, owner.call(getattr, (self, name)), sys._getframe(1))
        return owner.as_loaded(value) if name in LOG_LEVELS else value

    def __getattr__(self, name: str) -> Any:  # reached when __getattribute__ has already asked, in vain
        raise AttributeError(f"{type(self.proxy_value).__name__!r} object has no attribute {name!r}")

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self.proxy_owner.call(self, args, kwargs)


_own_attribute, _set_own = object.__getattribute__, object.__setattr__
LOG_LEVELS = ("debug", "info", "warning", "error", "critical", "log")
_UNBOUND = (types.MethodDescriptorType, types.WrapperDescriptorType)
_HELD_AS_THEY_ARE = (type, np.ufunc, type(pow))
_OWN = frozenset({*Guarded.__slots__, "proxy_owner", "proxy_real", "proxy_known", "proxy_sample", "__scalar_op__"})
PROXIES = (Lazy, Number, Guarded, Selected)
"""Test with `type(x) in PROXIES`. To `isinstance`, a proxy passes for its value."""


def as_loaded(owner: Owner, value: object, frame: types.FrameType) -> Any:
    """What a function gets for a global or an attribute that `frame` is loading.

    A ufunc or a scalar type stays itself, so that it can be compared, unless it is about to be called: then it is
    wrapped, so that the call goes to the owner.
    """
    if type(value) not in _HELD_AS_THEY_ARE:
        return value
    if value is pow and not owner.is_forwarding and bytecode.loads_callee(frame):  # which asks no proxy but the base
        return lambda base, exp, mod=None: base**exp if mod is None else owner.call(pow, (base, exp, mod))
    if value is len and owner.wants_symbols and bytecode.loads_callee(frame):  # which would make an int of a Number
        return owner.length
    name = bytecode.attribute_after(frame) if type(value) is type else ""
    if name and isinstance(method := getattr(value, name, None), _UNBOUND):
        return types.SimpleNamespace(**{name: functools.partial(_call_unbound, method)})
    is_type = type(value) is type and (value in (int, float, complex, np.ndarray) or issubclass(value, np.generic))
    if (is_type or type(value) is np.ufunc) and not owner.is_forwarding and bytecode.loads_callee(frame):
        return lambda *args, **kwargs: owner.call(value, args, kwargs)
    return value


def _call_unbound(method: Function, /, *args: Any, **kwargs: Any) -> Any:
    """A compiled class's method, as in `np.ndarray.sum(x)`, takes no proxy as its first argument."""
    is_proxy = bool(args) and type(args[0]) in PROXIES
    return args[0].proxy_owner.call(method, args, kwargs) if is_proxy else method(*args, **kwargs)


def is_rejected(error: BaseException | None) -> bool:
    """Whether compiled code has raised this because it was given a proxy. Its message then names the proxy's class."""
    if not isinstance(error, TypeError | AttributeError):
        return False
    return any(kind.__name__ in faults.summary(error) for kind in PROXIES)

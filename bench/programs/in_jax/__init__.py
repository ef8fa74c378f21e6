"""Each program rewritten by hand for `jax.jit`."""

from typing import Any, TypeAlias

Value: TypeAlias = Any
"""A JAX array, or a tuple of them."""

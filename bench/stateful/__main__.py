"""Times a step of each program in NumPy and in fuseops, and its pure rewrite in Numba and in JAX."""

from __future__ import annotations

import statistics
import sys
import timeit
from collections.abc import Callable
from typing import Any

import jax
import numba
import numpy as np
from tabulate import tabulate

import fuseops
from bench.stateful import programs
from bench.stateful.pure import REWRITES, Pure, Step

CHECKED_STEPS, BATCH_SECONDS, TURNS = 5, 0.02, 5


class Keys:
    """JAX's random numbers, behind the methods of a Generator."""

    def __init__(self, key: Any) -> None:
        self.key = key

    def _next(self) -> Any:
        self.key, key = jax.random.split(self.key)
        return key

    def uniform(self, low: float = 0, high: float = 1, size: Any = ()) -> Any:
        return jax.random.uniform(self._next(), np.atleast_1d(size).astype(int), float, low, high)

    def normal(self, loc: float, scale: float, size: Any) -> Any:
        return loc + scale * jax.random.normal(self._next(), np.atleast_1d(size))

    def integers(self, low: int, high: int, size: int) -> Any:
        return jax.random.randint(self._next(), (size,), low, high)

    def random(self, size: Any = ()) -> Any:
        return self.uniform(size=size)

    def standard_normal(self, size: Any) -> Any:
        return self.normal(0, 1, size)


class Stepper:
    """Feeds a pure step its own state, and keeps the latest record."""

    def __init__(self, step: Step, state: tuple[Any, ...], fixed: tuple[Any, ...]) -> None:
        self.step, self.state, self.fixed = step, state, fixed

    def __call__(self) -> None:
        *self.state, self.record = self.step(*self.state, *self.fixed)  # type: ignore[assignment]


def in_numba(pure: Pure, program: Any) -> Stepper:
    """A program with no generator passes None, since Numba takes microseconds to unbox one."""
    step, rng = numba.njit(pure.make(np), error_model="numpy"), getattr(program, "rng", None)
    return Stepper(lambda *args: step(rng, *args), pure.state(program), pure.fixed(program))


def in_jax(pure: Pure, program: Any) -> Stepper:
    step = pure.make(jax.numpy)

    def with_key(key: Any, *args: Any) -> tuple[Any, ...]:
        results = step(keys := Keys(key), *args)
        return keys.key, *results

    state, fixed = jax.device_put((pure.state(program), pure.fixed(program)))
    return Stepper(jax.jit(with_key), (jax.random.PRNGKey(0), *state), fixed)


def measure(name: str) -> list[Any]:
    """A row of the table, in microseconds."""
    kind, pure = getattr(programs, name), REWRITES[name]
    plain, ours, *others = (kind(np.random.default_rng(0)) for _ in range(4))
    fused, compiled, traced = fuseops.fuse(kind.step), in_numba(pure, others[0]), in_jax(pure, others[1])
    forms: list[Callable[[], object]] = [plain.step, lambda: fused(ours), compiled, traced]
    for form in forms * CHECKED_STEPS:
        form()
    for state in (pure.state(ours), compiled.state):
        np.testing.assert_allclose(state[0], pure.state(plain)[0], 1e-7, 1e-9)

    def seconds(form: Callable[[], object], calls: int) -> float:
        """JAX may run ahead of its results, which are awaited only after a batch."""
        wait = timeit.Timer(lambda: jax.block_until_ready(traced.state))
        return (timeit.timeit(form, number=calls) + (wait.timeit(1) if form is traced else 0)) / calls

    calls = [max(3, int(BATCH_SECONDS / seconds(form, 3))) for form in forms]
    turns = [list(map(seconds, forms, calls)) for _ in range(TURNS)]
    numpy, mine, *peers = np.min(turns, axis=0) * 1e6
    return [name, mine, numpy, *peers, min(numpy, *peers) / mine]


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    rows = [measure(name) for name in REWRITES if name in sys.argv[1:] or not sys.argv[1:]]
    names = ["Program", "fuseops", "NumPy", "Numba", "JAX", "Lead"]
    print(tabulate(rows, names, "github", floatfmt=("", *[".1f"] * 4, ".2f")))
    print(f"\nTimes are in us. The geometric mean of the leads is {statistics.geometric_mean(x[5] for x in rows):.2f}.")


main()

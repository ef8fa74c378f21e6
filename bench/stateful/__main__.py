"""Times a step of each program in NumPy and in fuseops, and its pure rewrite in Numba and in JAX."""

from __future__ import annotations

import functools
import statistics
import sys
import timeit
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numba
import numpy as np
from tabulate import tabulate

import fuseops
from bench.stateful import programs
from bench.stateful.loops import LOOPS
from bench.stateful.pure import ONLY_FOR_JAX, REWRITES, Pure, Step

CHECKED_STEPS, BATCH_SECONDS, TURNS = 5, 0.02, 5
PEERS = ("NumPy", "JAX", "Numba", "Numba loops")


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


def in_numba(step: Step, pure: Pure, program: Any, fastmath: bool = False) -> Stepper:
    """The generator goes in a typed list, since Numba takes microseconds to unbox one on each call."""
    inner = numba.njit(step, error_model="numpy", fastmath=fastmath)
    if not hasattr(program, "rng"):
        return Stepper(functools.partial(inner, None), pure.state(program), pure.fixed(program))
    outer, held = numba.njit(lambda held, *args: inner(held[0], *args)), numba.typed.List([program.rng])
    return Stepper(functools.partial(outer, held), pure.state(program), pure.fixed(program))


def in_jax(pure: Pure, program: Any) -> Stepper:
    step = pure.make(jax.numpy)

    def with_key(key: Any, *args: Any) -> tuple[Any, ...]:
        results = step(keys := Keys(key), *args)
        return keys.key, *results

    state, fixed = jax.device_put((pure.state(program), pure.fixed(program)))
    return Stepper(jax.jit(with_key), (jax.random.PRNGKey(0), *state), fixed)


def measure(name: str) -> dict[str, float]:
    """The microseconds that a step takes in each form."""
    kind, pure = getattr(programs, name), REWRITES[name]
    plain, ours, *others = (kind(np.random.default_rng(0)) for _ in range(5))
    compiled = {} if name in ONLY_FOR_JAX else {"Numba": in_numba(pure.make(np), pure, others[0])}
    if name in LOOPS:
        compiled["Numba loops"] = in_numba(LOOPS[name], pure, others[1], fastmath=True)
    fused, traced = functools.partial(fuseops.fuse(kind.step), ours), in_jax(pure, others[2])
    forms: dict[str, Callable[[], object]] = {"fuseops": fused, "NumPy": plain.step, **compiled, "JAX": traced}
    for form in [*forms.values()] * CHECKED_STEPS:
        form()
    for state in (pure.state(ours), *(each.state for each in compiled.values())):
        np.testing.assert_allclose(state[0], pure.state(plain)[0], 1e-7, 1e-9)
    if not hasattr(plain, "rng"):
        np.testing.assert_allclose(traced.state[1], pure.state(plain)[0], 1e-7, 1e-9)

    def seconds(form: Callable[[], object], calls: int) -> float:
        """JAX may run ahead of its results, which are awaited only after a batch."""
        wait = timeit.Timer(lambda: jax.block_until_ready(traced.state))
        return (timeit.timeit(form, number=calls) + (wait.timeit(1) if form is traced else 0)) / calls

    calls = [max(3, int(BATCH_SECONDS / seconds(form, 3))) for form in forms.values()]
    turns = [list(map(seconds, forms.values(), calls)) for _ in range(TURNS)]
    return dict(zip(forms, np.min(turns, axis=0) * 1e6, strict=True))


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    times = {name: measure(name) for name in REWRITES if name in sys.argv[1:] or not sys.argv[1:]}

    def leads(peers: Sequence[str]) -> list[float]:
        return [min(each[peer] for peer in peers if peer in each) / each["fuseops"] for each in times.values()]

    rows = zip(times.items(), leads(PEERS), strict=True)
    table = [[name, *map(each.get, ("fuseops", *PEERS)), lead] for (name, each), lead in rows]
    print(tabulate(table, ["Program", "fuseops", *PEERS, "Lead"], "github", floatfmt=("", *[".1f"] * 5, ".2f")))
    print("\nTimes are in us. The geometric mean of the leads is")
    for peers in (PEERS, PEERS[:-1], PEERS[:1]):
        print(f"  {statistics.geometric_mean(leads(peers)):.2f} over {', '.join(peers)}")


main()

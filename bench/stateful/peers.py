"""A step of each program in NumPy and in fuseops, and its pure rewrite in Numba and in JAX."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from bench.runner.case import OURS, Case, Indirect, Ways, configure_jax
from bench.stateful import programs
from bench.stateful.loops import LOOPS
from bench.stateful.pure import ONLY_FOR_JAX, REWRITES, Pure, Step

CHECKED_STEPS = 5


class Keys:
    """JAX's random numbers, behind the methods of a Generator."""

    def __init__(self, random: Any, key: Any) -> None:
        self.library, self.key = random, key

    def _next(self) -> Any:
        self.key, key = self.library.split(self.key)
        return key

    def uniform(self, low: float = 0, high: float = 1, size: Any = ()) -> Any:
        return self.library.uniform(self._next(), np.atleast_1d(size).astype(int), float, low, high)

    def normal(self, loc: float, scale: float, size: Any) -> Any:
        return loc + scale * self.library.normal(self._next(), np.atleast_1d(size))

    def integers(self, low: int, high: int, size: int) -> Any:
        return self.library.randint(self._next(), (size,), low, high)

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


def _compiled(step: Step, pure: Pure, program: Any, fastmath: bool) -> Indirect:
    """The generator goes in a typed list, since Numba takes microseconds to unbox one on each call."""
    import numba

    inner = numba.njit(step, error_model="numpy", fastmath=fastmath)
    if hasattr(program, "rng"):
        outer = numba.njit(lambda held, *args: inner(held[0], *args))
        step = functools.partial(outer, numba.typed.List([program.rng]))
    else:
        step = functools.partial(inner, None)
    stepper = Stepper(step, pure.state(program), pure.fixed(program))
    return Indirect(stepper, lambda _: stepper.state[0])


def _numba(case: Case, args: list[Any]) -> list[Indirect]:
    """As array expressions, and as loops with fast-math."""
    pure = REWRITES[case.name]
    ways = [] if case.name in ONLY_FOR_JAX else [_compiled(pure.make(np), pure, case.arrays()[0], fastmath=False)]
    if case.name in LOOPS:
        ways.append(_compiled(LOOPS[case.name], pure, args[0], fastmath=True))
    return ways


def _jax(case: Case, args: list[Any]) -> list[Indirect]:
    import jax

    configure_jax()
    pure = REWRITES[case.name]
    step = pure.make(jax.numpy)

    def with_key(key: Any, *args: Any) -> tuple[Any, ...]:
        results = step(keys := Keys(jax.random, key), *args)
        return keys.key, *results

    state, fixed = jax.device_put((pure.state(args[0]), pure.fixed(args[0])))
    stepper = Stepper(jax.jit(with_key), (jax.random.PRNGKey(0), *state), fixed)

    def awaited() -> None:
        stepper()
        stepper.state[1].block_until_ready()

    return [Indirect(awaited, lambda _: stepper.state[1])]


def _stepped(step: Any, case: Case, args: list[Any]) -> list[Indirect]:
    return [Indirect(functools.partial(step, *args), lambda _: REWRITES[case.name].state(args[0])[0])]


def _fuseops(case: Case, args: list[Any]) -> list[Indirect]:
    import fuseops

    return _stepped(fuseops.fuse(type(args[0]).step), case, args)


def _case(kind: Any) -> Case:
    """A few steps on JAX's own random numbers can only be told to be of the right order."""
    draws = ("jax.jit",) if "rng" in kind.__init__.__code__.co_names else ()
    more: dict[str, Any] = {"checked_call": CHECKED_STEPS, "tolerance": 1e-7, "own_draws": draws, "noise": 0.5}
    return Case(kind, "", "float64", lambda _: [kind(np.random.default_rng(0))], **more)


CASES = [_case(getattr(programs, name)) for name in REWRITES]
WAYS: Ways = {
    OURS: _fuseops,
    "numpy": lambda case, args: _stepped(type(args[0]).step, case, args),
    "numba": _numba,
    "jax.jit": _jax,
}

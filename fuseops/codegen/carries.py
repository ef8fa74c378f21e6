"""The code of a recurrence's rounds, for the loop nests of every target. A nest adds the loop, loads and stores."""

from __future__ import annotations

from collections.abc import Iterable

from fuseops.codegen.folds import Values
from fuseops.scalar.composite import Composite
from fuseops.scalar.flow import Variable
from fuseops.scalar.value import Emitter


class Carries:
    """The values that one round of a body hands to the next, in registers.

    `pairs` has the number of the load and of the store of each. `first` has their loads, and all the others that are
    the same in every round. What follows from those others alone is emitted at once, before the loop.
    """

    def __init__(
        self, code: Emitter, body: Composite, pairs: Iterable[tuple[int, int]], first: Values, lanes: int = 1
    ) -> None:
        self._code, self._body, self._stores = code, body, dict(pairs)
        self._held = {load: Variable(first[load].splat(lanes)) for load in self._stores}
        self._steady = self._completed({load: value for load, value in first.items() if load not in self._held})
        self.collected = [store for store in range(len(body.outputs)) if store not in self._stores.values()]
        """The stores that are made in every round."""
        self.carried = list(self._stores.values())
        """The stores that are made after the last."""

    def _completed(self, values: Values) -> Values:
        return self._body.emit_known(self._code, values, range(len(self._body.dtypes)))

    def advance(self, loaded: Values) -> Values:
        """Emit one round from its own loads, and give all its values."""
        values = self._completed(self._steady | loaded | {load: each.value for load, each in self._held.items()})
        for load, variable in self._held.items():
            variable.value = values[self._body.outputs[self._stores[load]]]
        return values

    def last(self) -> Values:
        """The values of the `carried` stores."""
        return {self._body.outputs[store]: self._held[load].value for load, store in self._stores.items()}

"""The tracer that tells the history what sizes it meets. A function's first trace needs no more than this."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from fuseops.graph.layout import Layout
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Guarded, Number
from fuseops.proxies.storage import Known, Source
from fuseops.trace.function_tracer import FunctionTracer
from fuseops.trace.replay.recorder import is_constant
from fuseops.trace.sizes.history import History
from fuseops.trace.sizes.symbols import Symbols


class MeasuringTracer(FunctionTracer):
    """Arrays and integers are known by the order in which they are read, which symbols do not change."""

    def begin(self, history: History) -> None:
        """Call this first."""
        self.history, self.symbols = history, Symbols(self.recorder, history, self.wants_symbols)
        self.reasons: list[str] = []
        """Those of the breaks so far."""
        self.is_general = False
        """Whether some launch takes more than one size."""
        self.has_all_guards = False
        """Whether the replay checks all that was assumed of the sizes. It is known once the trace is closed."""
        self.is_refused = False
        """Whether the trace has ended because it might not go as one with no symbols does."""
        self._is_evaluating = False

    def close(self) -> None:
        self.has_all_guards = self.symbols.close()
        super().close()

    def layout_of(self, array: Known) -> Layout:
        dtype, layout = self.backend.describe(array.value)
        if is_constant(array.source) or self.on_gpu or self.recorder.no_replay_reason:
            return layout
        layout = self.symbols.layout(layout, dtype.itemsize, array.source)
        self.has_symbols |= bool(self.symbols.scope.values)
        return layout

    def wrap(self, value: Any, source: Source = "", fresh: bool = False) -> Any:
        held = super().wrap(value, source, fresh)
        return self.measured(held) if type(held) is Number and source and not is_constant(source) else held

    def measured(self, number: Number) -> Number:
        is_new = isinstance(number.proxy_value, int | np.integer) and not (self._is_evaluating or self.on_gpu)
        if is_new and self.symbols.is_varying(int(number.proxy_value)):
            self._note_varying(number)
        return number

    def _note_varying(self, number: Number) -> None:
        """Takes an integer from outside that is worth a symbol."""

    def evaluate(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outer, self._is_evaluating = self._is_evaluating, not any(map(self._hides_integers, args))
        try:
            return self._evaluate(function, args, kwargs)
        finally:
            self._is_evaluating = outer

    def _hides_integers(self, value: object) -> bool:
        """Whether an integer that is computed from this is as new as one that is read: `len(frame)`, or `int(t)`."""
        if type(value) is not Number or self.is_size(value):
            return type(value) is Guarded
        return not isinstance(value.proxy_value, int | np.integer)

    def _evaluate(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return super().evaluate(function, args, kwargs)

    def _note_break(self, reason: str, allowed: bool = False) -> None:
        self._expect(reason)
        super()._note_break(reason, allowed)

    def fail(self, reason: str) -> NoReturn:
        self._expect(reason)
        super().fail(reason)

    def _expect(self, reason: str) -> None:
        """Start again with no symbols, if those may be the cause of a break."""
        if self.has_symbols and reason not in self.history.reasons and self._phase.is_restartable:
            self.is_refused = True
            self.retrace()
        self.reasons.append(reason)

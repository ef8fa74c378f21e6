"""Decides how much the buffer pool may keep, and empties it when it is idle.

A small pool needs no attention. A launch that has taken much fresh memory calls `Trimmer.review`, which measures the
process, sets the pool's limit and starts a thread. That does the same at intervals, and ends once the pool is idle.
"""

from __future__ import annotations

import os
import threading
import time

from fuseops import faults
from fuseops.cpu.runtime import headroom
from fuseops.cpu.runtime.buffers import Pool
from fuseops.cpu.schedule import tuning


class Trimmer:
    """The policy of one pool. It takes no lock, since a signal handler or a fork may come at any point."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._thread: threading.Thread | None = None
        self._peak = 0
        """The most that the process has been seen to use, apart from the pool, since the thread began."""
        self._quiet_ticks = 0
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._stop)

    def review(self) -> None:
        """Fit the pool to a process that has just allocated buffers, and has not yet touched them."""
        self._quiet_ticks = 0
        try:
            self._fit(self._pool.take_fresh_bytes())
        finally:
            thread = self._thread
            if self._pool.limit > tuning.SMALL_POOL_BYTES and not (thread and thread.is_alive()):
                self._start()

    def _fit(self, untouched: int = 0) -> None:
        (resident, room), pooled = headroom.measure(), self._pool.size
        used = resident - pooled + untouched
        self._peak = max(self._peak, used)
        self._pool.limit = min(tuning.POOL_BYTES, int((room + pooled) * tuning.POOL_SHARE))
        in_proportion = self._peak - used + int(self._peak * tuning.POOL_SHARE) + tuning.SMALL_POOL_BYTES
        self._pool.trim(min(self._pool.limit, in_proportion))

    def _start(self) -> None:
        self._thread = thread = threading.Thread(target=self._watch, name="fuseops-pool", daemon=True)
        with faults.suppress(RuntimeError):  # there is no room for a thread, or Python is exiting
            return thread.start()
        self._stop()

    def _watch(self) -> None:
        try:
            while self._quiet_ticks < tuning.QUIET_TICKS:
                time.sleep(tuning.TICK_SECONDS)
                self._pool.tick()
                self._quiet_ticks += 1
                if self._pool.size > tuning.SMALL_POOL_BYTES:
                    self._quiet_ticks = 0
                    self._fit()
        finally:
            self._stop()

    def _stop(self) -> None:
        """Go back to a small pool, as there is no thread to watch a large one. A child of a fork has none either."""
        self._thread, self._peak, self._pool.limit = None, 0, tuning.SMALL_POOL_BYTES
        self._pool.trim(0)

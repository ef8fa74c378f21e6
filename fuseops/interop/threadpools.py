"""Shows the kernels' threads to threadpoolctl, by which programs limit those of BLAS and OpenMP."""

from __future__ import annotations

import sys

import threadpoolctl

from fuseops.cpu.runtime import threads
from fuseops.cpu.schedule.tuning import MAX_THREADS


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    """threadpoolctl finds a pool by its shared library. Ours has none, so it goes by the one that compiles it."""

    user_api = internal_api = "fuseops"
    filename_prefixes = ("libllvmlite", "llvmlite")
    check_symbols = ("LLVMPY_GetHostCPUName",)

    def get_num_threads(self) -> int:
        return threads.get_num_threads()

    def set_num_threads(self, num_threads: int) -> None:
        """A limit is meant for every library, so one that is out of our range is no error."""
        threads.set_num_threads(min(max(num_threads, 1), MAX_THREADS))

    def get_version(self) -> str:
        return sys.modules["fuseops"].__version__

    def set_additional_attributes(self) -> None:
        """There are none."""


def register() -> None:
    threadpoolctl.register(_Controller)

"""How each library runs the programs on complex numbers: as a workload, but for Numba's and numexpr's rewrites."""

from __future__ import annotations

import functools
from typing import Any

from bench.runner.case import Call, Case, Ways
from bench.workloads.peers import WAYS as FOR_WORKLOADS


def _numba(case: Case, arrays: list[Any]) -> list[Call]:
    from bench.topics.spectral_rewrites import of_numba

    return [functools.partial(of_numba(case.formula, parallel), *arrays) for parallel in (False, True)]


def _numexpr(case: Case, arrays: list[Any]) -> list[Call]:
    from bench.topics.spectral_rewrites import of_numexpr

    return [functools.partial(form, *arrays)] if (form := of_numexpr(case.formula)) else []


WAYS: Ways = {**FOR_WORKLOADS, "numba": _numba, "numexpr": _numexpr}

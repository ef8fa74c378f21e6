"""The table of every case on the CPU."""

from __future__ import annotations

from typing import NamedTuple

from bench.formulas import cases, layers, loss_peers, statement_peers
from bench.formulas import peers as formula_peers
from bench.loops import later, tuned
from bench.products import cases as product_cases
from bench.products import peers as product_peers
from bench.programs import algebra, dynamic, fitting, imaging, molecules, monte_carlo, series, waves, weather
from bench.runner import programs
from bench.runner.case import Case, Ways
from bench.stateful import peers as stateful
from bench.topics import (
    derivatives,
    derivatives_peers,
    numerics,
    numerics_peers,
    ordering,
    ordering_peers,
    spectral,
    spectral_peers,
)
from bench.workloads import peers as workload_peers
from bench.workloads.cases import WORKLOADS


class Suite(NamedTuple):
    cases: list[Case]
    ways: Ways
    quick: str
    """A regular expression for the cases that the quick mode takes."""


FORMULAS = {
    "elementwise": Suite(cases.ELEMENTWISE, formula_peers.WAYS, "(gelu|stencil) medium float32|axpby small float64"),
    "reductions": Suite(cases.REDUCTIONS, formula_peers.WAYS, "softmax 4096x100 float32|variances 1000x300 float64"),
    "statements": Suite(cases.STATEMENTS, statement_peers.WAYS, "black_scholes medium float64"),
    "gradients": Suite(cases.GRADIENTS, loss_peers.WAYS, "layer_norm_grad 512x768 float32"),
    "training": Suite(cases.TRAINING, loss_peers.WAYS, "256x64x128 float32"),
    "scans": Suite(cases.SCANS, layers.WAYS, "moving_average 1000x1000 float64"),
    "convolution": Suite(cases.CONVOLUTION, layers.WAYS, "1x16x16 float32"),
    "workloads": Suite(WORKLOADS, workload_peers.WAYS, "gravity 211 |gray_scott 251x|sobel 5003x|drawdown 199x"),
}
"""The suites behind the figure for single formulas."""
SUITES = FORMULAS | {
    "complex": Suite(spectral.CASES, spectral_peers.WAYS, "impedance 30011 "),
    "linalg": Suite(numerics.CASES, numerics_peers.WAYS, "flat_field 401x"),
    "sorting": Suite(ordering.CASES, ordering_peers.WAYS, "radial_distribution 500 "),
    "transforms": Suite(derivatives.CASES, derivatives_peers.WAYS, "tall_jacobian"),
    "products": Suite(product_cases.CASES, product_peers.WAYS, "attention 12x256x|least_squares 2000x"),
    "loops": Suite(
        programs.cases_in(tuned, later),
        programs.ways("bench.loops.in_numba", "bench.loops.in_jax", fastmath=False),
        "edit_distance|mandelbrot|heat",
    ),
    "stateful": Suite(stateful.CASES, stateful.WAYS, "Langevin|Neurons"),
    "programs": Suite(
        programs.cases_in(
            weather, dynamic, molecules, algebra, monte_carlo, imaging, waves, series, fitting, checked_call=2
        ),
        programs.ways("bench.programs.in_numba.{}", "bench.programs.in_jax.{}", fastmath=True),
        "shallow_water|american_put|polymers|spin_flips",
    ),
}
CASES = {case.name: case for suite in SUITES.values() for case in suite.cases}
SUITE_OF = {case.name: name for name, suite in SUITES.items() for case in suite.cases}

"""Fits a damped oscillation to noisy samples, by handing `value_and_grad` to SciPy's optimiser."""

import numpy as np
from scipy.optimize import minimize

import fuseops


def oscillation(parameters, t):
    amplitude, decay, frequency, phase = parameters
    return amplitude * np.exp(-decay * t) * np.cos(frequency * t + phase)


def misfit(parameters, t, y):
    return np.mean((oscillation(parameters, t) - y) ** 2)


def main():
    truth, t = np.array([2.0, 0.4, 3.0, 0.5]), np.linspace(0, 6, 100_000)
    y = oscillation(truth, t) + np.random.default_rng(0).normal(0, 0.1, t.size)
    fit = minimize(fuseops.value_and_grad(misfit), [1.0, 0.2, 2.8, 0.0], (t, y), "L-BFGS-B", jac=True)
    print(f"fitted {fit.x.round(3)} in {fit.nfev} calls; the samples came from {truth}")
    assert np.allclose(fit.x, truth, atol=0.01)


if __name__ == "__main__":
    main()

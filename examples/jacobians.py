"""Gives SciPy exact Jacobians: for a stiff chemical reaction, and for a fit with error bars."""

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares

import fuseops


def robertson(t, y):
    slow, fast = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
    return np.array([-slow, slow - fast, fast])


def react():
    slopes = fuseops.jacobian(robertson, argnums=1)
    run = solve_ivp(robertson, (0, 40), [1.0, 0, 0], "Radau", jac=slopes, rtol=1e-7, atol=1e-11)
    print(f"the concentrations at t = 40 are {run.y[:, -1]}, after {run.njev} Jacobians")
    assert np.allclose(run.y[:, -1], [0.7158271, 9.185535e-6, 0.2841637], rtol=1e-5, atol=0)


def residuals(parameters, t, y):
    amplitude, decay, floor = parameters
    return amplitude * np.exp(-decay * t) + floor - y


def fit():
    truth, noise, t = np.array([2.0, 0.7, 0.3]), 0.05, np.linspace(0, 6, 2000)
    y = residuals(truth, t, 0) + np.random.default_rng(0).normal(0, noise, t.size)
    best = least_squares(residuals, [1.0, 1.0, 0.0], fuseops.jacobian(residuals), args=(t, y)).x
    curvature = fuseops.hessian(lambda p: np.sum(residuals(p, t, y) ** 2) / (2 * noise**2))(best)
    errors = np.sqrt(np.diag(np.linalg.inv(curvature)))
    print(f"fitted {best.round(3)} with errors of {errors.round(3)}; the samples came from {truth}")
    assert (abs(best - truth) < 4 * errors).all() and (errors < 0.01).all()


if __name__ == "__main__":
    react()
    fit()

"""Whole programs with objects, generators and state, beside NumPy, Numba and JAX."""

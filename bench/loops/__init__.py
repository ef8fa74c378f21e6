"""Twenty programs with Python loops, beside rewrites for Numba and JAX."""

"""Forty whole programs as their fields write them, beside rewrites for Numba and JAX."""

"""Derives the constants of `fuseops.scalar.math`, and writes them to its files that end in `coefficients.py`.

Run `python -m tools.coefficients`. It prints the error of each fit, and always writes the same files.
"""

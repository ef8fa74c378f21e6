"""Kernels that are written by hand, as loops for Numba over the vectors of `vectors.py`."""

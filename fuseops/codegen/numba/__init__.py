"""The part of `njit.py` that needs Numba, and so is imported only when the disk cache misses."""

"""Lets Numba code call ops, Composites, elementwise fused functions and their ufuncs.

`_fuseops_numba.py`, beside the package, imports `calls.py` when Numba first meets one of them.
"""

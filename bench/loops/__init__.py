"""Programs with Python loops, timed beside Numba: python -m bench.loops"""

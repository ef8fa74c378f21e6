"""Programs with Python loops, timed beside Numba and JAX: python -m bench.loops [names]"""

"""The libraries of device arrays: CuPy, PyTorch and Numba."""
